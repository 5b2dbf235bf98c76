"""Draws of any model's parameters and latent variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.factor.types import FactorSpec


@dataclass(frozen=True, eq=False)
class Draws[S: ModelSpec = FactorSpec]:
    """Named arrays, each with the axes (chain, draw) and then those of ``spec.dimensions``.

    Each array is also an attribute, as in ``draws.parameter``. Its last axis may be empty.
    """

    spec: S
    arrays: Mapping[str, NDArray[Any]]

    def __getattr__(self, name: str) -> NDArray[Any]:
        # Unpickling asks for attributes before `arrays` is set.
        if name not in vars(self).get("arrays", ()):
            raise AttributeError(name)
        return self.arrays[name]

    def assign(self, **arrays: NDArray[Any]) -> Self:
        """Return the draws with these arrays added or replaced."""
        return type(self)(self.spec, {**self.arrays, **arrays})

    def thin(self, interval: int) -> Self:
        """Return every `interval`-th draw of each chain."""
        return self.assign(**{name: array[:, ::interval] for name, array in self.arrays.items()})


# Analyses cache their results by `Draws`, so each block must keep its identity.
_BLOCKS: WeakKeyDictionary[Draws, list[Draws]] = WeakKeyDictionary()


def split_blocks(draws: Draws) -> list[Draws]:
    """Return views of `draws` for each of ``draws.spec.block_specs``."""
    if not draws.spec.blocks:
        return [draws]
    if draws not in _BLOCKS:
        _BLOCKS[draws], start = [], 0
        for block in draws.spec.block_specs:
            names = (name for name in block.dimensions if name + block.suffix in draws.arrays)
            arrays = {name: draws.arrays[name + block.suffix] for name in names}
            arrays["parameter"] = draws.parameter[..., start : start + len(block.parameters)]
            _BLOCKS[draws].append(Draws(block, arrays))
            start += len(block.parameters)
    return _BLOCKS[draws]


def split_groups(draws: Draws) -> list[Draws]:
    """Return the draws of each group. The levels of a two-level model stay together."""
    return split_blocks(draws) if draws.spec.group_column else [draws]
