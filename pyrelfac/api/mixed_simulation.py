"""Trials from a mixed model, with the true values that generated them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.analysis.mixed.arrays import get_person_draws
from pyrelfac.analysis.mixed.parameters import compute_reported_parameters
from pyrelfac.analysis.parameters import ReportedParameter, build_value_table
from pyrelfac.analysis.simulation.mixed_template import build_mixed_template, build_trial_design
from pyrelfac.analysis.simulation.mixed_truth import draw_mixed_truth
from pyrelfac.backends.numpy.mixed import generate_replicates
from pyrelfac.common.arguments import validate_count
from pyrelfac.models.draws import Draws
from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.syntax.tree import ParsedModel

_MAX_RESPONSE = 1e15


class MixedSimulation:
    """Simulated trials and their true values, as returned by `pyrelfac.simulate`.

    Attributes
    ----------
    data : pandas.DataFrame
        A row for each trial, ready for `pyrelfac.fit`.
    """

    def __init__(self, data: pd.DataFrame, draws: Draws[MixedSpec]) -> None:
        self.data, self.draws = data, draws

    def __repr__(self) -> str:
        size = f"{len(self.data):,} {self.draws.spec.outcome.family.title} trials"
        return f"<Simulation of {size}. See .data, .truth and .parameters()>"

    @cached_property
    def truth(self) -> pd.DataFrame:
        """Each level's true effects as ``score``, indexed as `MixedFit.scores` is."""
        tables = {
            name: pd.DataFrame({"score": x.values[0, 0]}, x.labels.to_flat_index())
            for name, x in get_person_draws(self.draws).items()
        }
        return pd.concat(tables, names=["effect", "level"]).swaplevel()

    def parameters(self) -> pd.DataFrame:
        """Return the true values of `MixedFit.parameters`: ``lhs, op, rhs, value``."""
        return build_value_table(self.reported_parameters).drop(columns="std_all")

    @cached_property
    def reported_parameters(self) -> list[ReportedParameter]:
        return compute_reported_parameters(self.draws)


def read_parameter_table(table: pd.DataFrame) -> dict[str, float]:
    """Convert a mixed fit's or simulation's ``parameters()`` to ``values=``."""
    column = "estimate" if "estimate" in table else "value"
    if not {"lhs", "op", "rhs", column} <= set(table):
        raise ValueError("values= takes a dict, or the table that a fit's parameters() returns.")
    # An error variance repeats the row of its SD.
    rows = table.loc[table["op"] != "~~", ["lhs", "op", "rhs", column]].to_numpy()
    return {f"{lhs} {op} {rhs}".strip(): value for lhs, op, rhs, value in rows}


def simulate_trials(
    model: ParsedModel,
    n: int,
    values: Mapping[str, Any],
    design: Mapping[str, Any],
    rng: np.random.Generator,
) -> MixedSimulation:
    """Simulate a mixed model. `design` has the other arguments of `pyrelfac.simulate`."""
    categories = design["categories"]
    if categories is None and (count := sum(" | t" in str(key) for key in values)):
        categories = count + 1
    categories = None if categories is None else validate_count("categories", categories, 2)
    rows = build_trial_design(model, n, design["trials"], design["covariates"], rng)
    spec = build_mixed_template(model, rows, design["family"], categories)
    draws, family = draw_mixed_truth(spec, values, rng), spec.outcome.family
    with np.errstate(over="ignore"):
        (responses,) = generate_replicates(draws, 1, rng)
    if not np.all(np.abs(responses) < _MAX_RESPONSE):
        raise ValueError(
            f"values= makes {spec.outcome.name} too large to represent. Effects on the mean are in "
            f"{family.link_units or 'its own units'}, and those on rel() in log units."
        )
    column = responses if family.is_continuous else responses.astype(int)
    if categories:
        column = pd.Categorical(column, range(1, categories + 1), ordered=True)
    return MixedSimulation(rows.assign(**{spec.outcome.name: column}), draws)
