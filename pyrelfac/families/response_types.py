"""How an item's latent response is observed: exactly, censored at a limit, or as a category.

A response has three forms. *Raw* is the score in the data's units. *Encoded* is what the model
reads: the standardized value, or the category's index. *Latent* is the standardized value before
any censoring or thresholding.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pyrelfac.common.arrays import Array, Floats
from pyrelfac.common.linalg import Vector
from pyrelfac.common.ops import Value
from pyrelfac.common.priors import Prior
from pyrelfac.families.item_scores import CensoredItemScore, OrdinalItemScore

# The open end of an interval. Infinity would turn a zero derivative into NaN.
UNBOUNDED = 1e8
# Standardizing rounds, so equality with a censoring limit needs a tolerance.
_LIMIT_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class ItemResponses:
    """One item's column, as the likelihood reads it. The masks are 0 or 1."""

    # The standardized value; 0 where it is not exact.
    value: Value
    exact: Value
    bounded: Value
    # Indices of the interval's limits in `get_edges`. Without an interval, the two open ends.
    lower: Value
    upper: Value
    # The standardized censoring limits; an ordinal item has thresholds instead.
    limits: tuple[float, ...] = ()

    def get_edges(self, thresholds: Vector) -> Vector:
        """Return every limit that an interval can have, in increasing order."""
        return [-UNBOUNDED, *thresholds, *self.limits, UNBOUNDED]


@dataclass(frozen=True)
class ContinuousResponse:
    """Observed exactly, except at a raw `floor` or `ceiling`, where it is censored."""

    center: float
    scale: float
    floor: float | None = None
    ceiling: float | None = None

    # The item has no thresholds.
    is_ordinal: ClassVar[bool] = False
    default_priors: ClassVar[Mapping[str, Prior]] = {}

    @property
    def is_exact(self) -> bool:
        """Whether the score always equals the latent response."""
        return self.floor is None and self.ceiling is None

    @property
    def _limits(self) -> tuple[float, float]:
        return (
            -UNBOUNDED if self.floor is None else self.encode(self.floor),
            UNBOUNDED if self.ceiling is None else self.encode(self.ceiling),
        )

    def encode(self, raw: Value) -> Value:
        """Convert raw scores to encoded responses."""
        return (raw - self.center) / self.scale

    def decode(self, encoded: Value) -> Value:
        """Convert encoded responses to raw scores."""
        return self.center + self.scale * encoded

    def score(self, latent: Array, thresholds: Vector) -> Array:
        """Convert latent responses to raw scores."""
        return np.clip(self.decode(latent), self.floor, self.ceiling)

    def split(self, encoded: Value, observed: Array) -> ItemResponses:
        """Separate exact responses from intervals. `encoded` is 0 where `observed` is."""
        if self.is_exact:
            zeros = (observed < 0) * 0
            return ItemResponses(encoded, observed, 0 * observed, zeros, zeros + 1)
        floor, ceiling = self._limits
        below = (encoded <= floor + _LIMIT_TOLERANCE) * (observed > 0) * 1
        above = (encoded >= ceiling - _LIMIT_TOLERANCE) * (observed > 0) * 1
        exact = observed - below - above
        return ItemResponses(
            encoded * exact, exact, observed - exact, 2 * above, 3 - 2 * below, self._limits
        )

    def build_score(self, thresholds: Floats, intercept: Floats) -> CensoredItemScore:
        """Build the score's moments, given (threshold, draw, 1) and (draw, 1) arrays."""
        return CensoredItemScore(np.array(self._limits)[:, None, None] - intercept)


@dataclass(frozen=True)
class OrdinalResponse:
    """Observed as the category between two thresholds. `values` are the raw scores, increasing."""

    values: tuple[float, ...]

    is_ordinal: ClassVar[bool] = True
    is_exact: ClassVar[bool] = False
    # The latent response has an error SD of 1, rather than a total SD of 1.
    default_priors: ClassVar[Mapping[str, Prior]] = {
        "loading": Prior("Normal", sigma=1.5),
        "rel_loading": Prior("HalfNormal", sigma=0.5),
        "intercept": Prior("Normal", sigma=2),
        "log_sd": Prior("Normal", sigma=0.5),
    }

    def encode(self, raw: Value) -> Array:
        """Convert raw scores to category indices."""
        return np.where(np.isnan(raw), np.nan, np.searchsorted(self.values, raw))

    def decode(self, encoded: Array) -> Array:
        """Convert category indices to raw scores."""
        return np.interp(encoded, range(len(self.values)), self.values)

    def score(self, latent: Array, thresholds: Vector) -> Array:
        """Convert latent responses to raw scores."""
        return np.take(self.values, sum(latent > threshold for threshold in thresholds))

    def split(self, encoded: Value, observed: Array) -> ItemResponses:
        """Find each response's interval. `encoded` is 0 where `observed` is."""
        lower, zeros = encoded.astype("int64"), 0 * observed
        upper = lower + 1 + (observed < 1) * (len(self.values) - 1)
        return ItemResponses(zeros, zeros, observed, lower, upper)

    def build_score(self, thresholds: Floats, intercept: Floats) -> OrdinalItemScore:
        """Build the score's moments, given (threshold, draw, 1) and (draw, 1) arrays."""
        return OrdinalItemScore(thresholds - intercept, np.diff(self.values).astype(np.float32))


type ResponseType = ContinuousResponse | OrdinalResponse
