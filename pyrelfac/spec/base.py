"""What the specification of every model type holds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from pyrelfac.data.rows import PreprocessingSummary
from pyrelfac.spec.parameters import Parameter, ParameterKind
from pyrelfac.syntax import format_model
from pyrelfac.syntax.tree import ParsedModel

# The labels along each dimension of an array, by the dimension's name.
type Dimensions = dict[str, Sequence[Any] | pd.Index]


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSpec(ABC):
    """A model that has been validated against its data."""

    parsed: ParsedModel = field(repr=False)
    parameters: tuple[Parameter, ...]
    # The user's whole table, as given, restricted to the rows used.
    data: pd.DataFrame = field(repr=False)
    # JSON-serializable, with nothing left automatic: these options rebuild the specification.
    options: dict[str, Any] = field(repr=False)
    preprocessing: PreprocessingSummary

    @property
    def text(self) -> str:
        """The model text."""
        return self.parsed.text

    @property
    @abstractmethod
    def dimensions(self) -> dict[str, Dimensions]:
        """For each array of `Draws`, its dimensions after (chain, draw)."""

    def get_parameters(self, *kinds: ParameterKind) -> list[tuple[int, Parameter]]:
        """Return the parameters of these kinds, each with its index in the table."""
        return [(i, p) for i, p in enumerate(self.parameters) if p.kind in kinds]


def drop_reliabilities(parsed: ParsedModel) -> ParsedModel:
    """Return the parsed model without its rel() lines."""
    constant = replace(parsed, reliabilities=())
    return replace(constant, text=format_model(constant))
