"""The sites of latent variables, derived quantities and responses."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pyrelfac.common.arrays import Array
from pyrelfac.common.linalg import Matrix, Vector
from pyrelfac.common.ops import Value
from pyrelfac.spec.base import Dimensions


@dataclass(frozen=True)
class EffectSite:
    """Independent normal effects of mean 0, in blocks. `sds` has a number or a vector a block."""

    name: str
    sizes: list[int]
    sds: list[Value]


@dataclass(frozen=True)
class LatentSite:
    """For each element of a plate, ``mean + cholesky_factor @ z`` with z ~ N(0, I)."""

    name: str
    # The plate, and then the variables.
    dimensions: Dimensions
    mean: Vector
    cholesky_factor: Matrix


@dataclass(frozen=True)
class Deterministic:
    """A named function of other sites. In the data's units it is ``offset + scale·values``."""

    name: str
    dimensions: Dimensions
    values: Vector
    offset: Value = 0.0
    # A factor for each value, or a matrix.
    scale: Value = 1.0


class ObservedSite(Protocol):
    """Responses, and their distribution given every parameter and latent variable."""

    def compute_log_density(self) -> Value:
        """Compute the log density of each plate element's responses, in raw units."""

    def draw(self, rng: np.random.Generator) -> dict[str, list[Array]]:
        """Draw new responses. The key ``"responses"`` holds them in raw units."""
