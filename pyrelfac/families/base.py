"""The interface of a mixed model's outcome distribution."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from pyrelfac.common.arrays import Array
from pyrelfac.common.ops import Value

type Support = Literal["real", "positive", "binary", "successes", "count", "ordinal"]
type ShapeKind = Literal["nu", "shift", "tail_ratio", "threshold"]
# The expected information of one response: of the location, of both, and of the log precision.
type Information = tuple[Value, Value, Value]


@dataclass(frozen=True)
class SufficientStatistics:
    """`count` responses that share their predictors.

    For a conjugate family, their squared errors sum to ``within + (y - location)²``. For a family
    that `is_linear`, their mean is `y`. Otherwise each of them equals `y`.
    """

    y: Value
    count: Value = 1.0
    within: Value = 0.0


@dataclass(frozen=True)
class Predictors:
    """The arguments of a family. `log_precision` is minus the log of the scale."""

    location: Value
    log_precision: Value = 0.0
    shape: Sequence[Value] = ()


class Family(ABC):
    """The distribution of a response, given its `Predictors`.

    Attributes
    ----------
    name, title
        The value of ``family=``, and the name in reports.
    support
        The values that a response can have.
    has_scale
        Whether there is a scale that ``rel()`` may model.
    is_conjugate
        Whether the log density is quadratic in the location, so that normal effects on the
        location integrate out in closed form.
    is_linear
        Whether the log density is linear in the response, apart from `compute_log_constant`.
    is_log
        Whether the location is that of the response's logarithm.
    shape_kind
        The class of the parameters in ``Predictors.shape``.
    link_units
        The units of the location, if they are not the response's own.
    equation
        The distribution as text, with the fields ``y`` and ``scale``.
    scale_name
        The scale's name in `equation`.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    support: ClassVar[Support]
    has_scale: ClassVar[bool] = True
    is_conjugate: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False
    is_log: ClassVar[bool] = False
    shape_kind: ClassVar[ShapeKind | None] = None
    link_units: ClassVar[str | None] = None
    equation: ClassVar[str]
    scale_name: ClassVar[str] = "sigma"

    @property
    def is_continuous(self) -> bool:
        """Whether responses have units and a density, rather than probabilities."""
        return self.support in ("real", "positive")

    @property
    def has_thresholds(self) -> bool:
        """Whether thresholds replace the intercepts of the location and of the log precision."""
        return self.shape_kind == "threshold"

    @abstractmethod
    def compute_log_density(self, data: SufficientStatistics, p: Predictors) -> Value:
        """Compute the log density of `data`, without `compute_log_constant`."""

    def compute_log_constant(self, y: Array, trials: Value) -> Value:
        """Compute the term of each raw response's log density that no parameter affects."""
        return -np.log(y) if self.is_log else 0.0

    @abstractmethod
    def compute_information(self, p: Predictors) -> Information:
        """Compute the expected information, given arrays of predictors and one value of shape."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, p: Predictors, trials: Value) -> Array:
        """Draw a value for each element of ``p.location``, which `transform` makes a response."""

    def transform(self, x: Value, shape: Sequence[Value]) -> Value:
        """Convert values of `draw` or of `get_pymc_distribution` to responses."""
        return np.exp(x) if self.is_log else x

    def compute_expected_response(self, p: Predictors, scores: Sequence[float]) -> Value:
        """Compute the mean of one trial. `scores` are those of ordered categories."""
        return self.transform(p.location, p.shape)

    @abstractmethod
    def get_pymc_distribution(self, p: Predictors, trials: Value) -> tuple[str, dict[str, Value]]:
        """Return the name and the arguments of the PyMC distribution that equals `draw`."""

    def linearize_shape(self, shape: Sequence[Value], median: float) -> list[Value]:
        """Transform `shape` so that the best predictors of a `median` response are linear in it."""
        return list(shape)

    def report_parameters(self, scale: Value, shape: Sequence[Value]) -> dict[str, Value]:
        """Convert the scale and the shape to the parameters that tables show, by name."""
        return {}

    def read_parameters(self, values: Mapping[str, float]) -> tuple[float, list[float]]:
        """Invert `report_parameters`."""
        return 1.0, []
