"""The contents of a saved fit, in any format version."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyrelfac.models.draws import Draws
from pyrelfac.sampling.diagnostics import Diagnostics
from pyrelfac.sampling.settings import Settings
from pyrelfac.spec.base import ModelSpec


@dataclass(frozen=True, eq=False)
class SavedFit:
    """All that is needed to construct a fit. `draws` holds the specification."""

    settings: Settings
    draws: Draws[Any]
    stats: Mapping[str, NDArray]
    diagnostics: Diagnostics


def assemble_draws[S: ModelSpec](spec: S, arrays: Mapping[str, NDArray]) -> Draws[S]:
    """Validate the shapes of `arrays`, and add the empty ones that an older file lacks."""
    complete = {}
    for name, dimensions in spec.dimensions.items():
        shape = (*arrays["parameter"].shape[:2], *map(len, dimensions.values()))
        complete[name] = (
            np.empty(shape, np.float32) if name not in arrays and 0 in shape else arrays[name]
        )
        if complete[name].shape != shape:
            raise ValueError(f"{name!r} has shape {complete[name].shape}, expected {shape}")
    return Draws(spec, complete)
