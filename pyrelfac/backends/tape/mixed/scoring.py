"""Fisher scoring for any family, with the derivatives of its log density taken numerically."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtri

from pyrelfac.backends.tape.mixed.regression import WorkingRegression
from pyrelfac.backends.transforms import Transforms
from pyrelfac.common.arrays import Array
from pyrelfac.families.base import Predictors, SufficientStatistics
from pyrelfac.models.mixed import OutcomeSite, get_shape_site
from pyrelfac.models.priors import JointPriorSite, compute_log_prior, get_bounds
from pyrelfac.spec.mixed.cells import Cells, rank_distinct_rows
from pyrelfac.spec.mixed.types import MixedSpec

# Keeps the working response finite where a response has almost no information.
_MIN_INFORMATION = 0.005
_STEP, _SHAPE_STEP = 1e-4, -1e-6
_SHAPE_UPDATE_INTERVAL, _SHAPE_ITERATION_COUNT = 3, 6
_INITIAL_SHAPES = {"nu": 8.0, "shift": 0.5, "tail_ratio": 1.0}


class FisherScoring:
    """Fits the working regressions `mean` and `rel` in place, and the family's `shape`.

    The quadratic approximation in (location, log precision) is factored: `rel` has the log
    precision's marginal likelihood, and `mean` the location's likelihood given it.
    """

    def __init__(
        self, spec: MixedSpec, cells: Cells, mean: WorkingRegression, rel: WorkingRegression
    ) -> None:
        self._outcome, self._family, self._cells = spec.outcome, spec.outcome.family, cells
        self._mean, self._rel, self._site = mean, rel, get_shape_site(spec)
        self._strata = rank_distinct_rows([cells.groups])
        self.shape = [_INITIAL_SHAPES.get(p.kind, 0.0) for _, p in self._site.rows]
        if self._family.has_thresholds:
            counts = np.bincount(cells.y.astype(int), cells.count)
            self.shape = ndtri(counts.cumsum()[:-1] / counts.sum()).tolist()

    def fit(self, iteration_count: int) -> Array:
        """Iterate, and return each cell's trade-off between the location and the log precision."""
        location, log_precision = np.zeros((2, len(self._cells.y)))
        if self._family.support == "count":
            # From below, a step on the log scale would overshoot.
            location = np.log(self._cells.y + 0.5) - self._outcome.center - self._cells.offset
        for i in range(1, iteration_count + 1):
            if self.shape and i % _SHAPE_UPDATE_INTERVAL == 0 and i < iteration_count:
                location, log_precision = self._update_shape(location, log_precision)
            tradeoff = self._step(location, log_precision)
            location, log_precision = self._mean.fitted, self._rel.fitted
        self._set_shape_slopes(location, log_precision, tradeoff)
        return tradeoff

    def _build_site(self, location: Array, log_precision: Array, shape: list[float]) -> OutcomeSite:
        data = SufficientStatistics(self._cells.y, self._cells.count)
        predictors = Predictors(location + self._cells.offset, log_precision, shape)
        return OutcomeSite(self._outcome, data, predictors)

    def _compute_scores(self, location: Array, log_precision: Array, shape: list[float]) -> Array:
        """Differentiate each cell's log density by its location and by its log precision."""
        scores = np.zeros((2, len(location)))
        for score, (a, b) in zip(
            scores, _STEP * np.eye(2)[: 1 + self._family.has_scale], strict=False
        ):
            above, below = (
                self._build_site(
                    location + k * a, log_precision + k * b, shape
                ).compute_log_density()
                for k in (1, -1)
            )
            score[:] = (above - below) / (2 * _STEP)
        return scores

    def _step(self, location: Array, log_precision: Array) -> Array:
        count, mean, rel = self._cells.count, self._mean, self._rel
        first, both, second = self._build_site(location, log_precision, self.shape).information
        first = np.maximum(first, _MIN_INFORMATION)
        tradeoff, second = both / first, np.maximum(second - both * both / first, _MIN_INFORMATION)
        location_score, rel_score = self._compute_scores(location, log_precision, self.shape)
        # Fitting the location uses up degrees of freedom, as in REML.
        rel_score = rel_score - tradeoff * location_score - 0.5 * second * mean.leverage
        weight = count * second
        # No combination of levels moves by more than 1 in a step.
        size = np.abs(np.bincount(self._strata, rel_score)) / np.bincount(self._strata, weight)
        damping = np.maximum(size, 1.0)[self._strata]
        rel.step(weight, log_precision + rel_score / (weight * damping))
        step = location_score / (count * first) - tradeoff * (rel.fitted - log_precision)
        mean.step(count * first, location + step)
        return tradeoff

    def _constrain_shape(self, coordinates: Array | None) -> tuple[list[float], float, list[float]]:
        """Return the shape, its log prior, and `coordinates`, which default to the current ones."""
        used: list[float] = []

        def create_coordinate(name: str, start: float) -> float:
            used.append(start if coordinates is None else coordinates[len(used)])
            return used[-1]

        transforms, rows = Transforms(create_coordinate), [p for _, p in self._site.rows]
        if isinstance(self._site, JointPriorSite):
            shape = transforms.create_joint(self._site, self.shape)
        else:
            shape = [transforms.create_bounded("", get_bounds(rows[0]), self.shape[0], None)]
        priors = map(compute_log_prior, (p.prior for p in rows), shape, strict=True)
        return shape, sum(transforms.terms) + sum(priors), used

    def _update_shape(self, location: Array, log_precision: Array) -> tuple[Array, Array]:
        """Improve the shape together with the intercepts, which trade off against it."""
        has_intercepts, total = not self._family.has_thresholds, self._cells.count.sum()

        def compute_loss(x: Array) -> float:
            shape, log_prior, _ = self._constrain_shape(x[2:])
            a, b = x[:2] * has_intercepts
            site = self._build_site(location + a, log_precision + b, shape)
            return -(site.compute_log_density().sum() + log_prior) / total

        start = np.r_[0.0, 0.0, self._constrain_shape(None)[2]]
        bounds, options = np.c_[start - 2, start + 2], {"maxiter": _SHAPE_ITERATION_COUNT}
        x = minimize(compute_loss, start, method="L-BFGS-B", bounds=bounds, options=options).x
        self.shape = self._constrain_shape(x[2:])[0]
        return location + x[0], log_precision + x[1]

    def _set_shape_slopes(self, location: Array, log_precision: Array, tradeoff: Array) -> None:
        """Record how both working responses move with the family's linearized shape."""
        if not self.shape:
            return
        linear = np.array(self._outcome.linearize_shape(self.shape))
        scores, slopes = self._compute_scores(location, log_precision, self.shape), []
        for k, step in enumerate(_SHAPE_STEP * np.eye(len(linear))):
            moved = (self.shape + step).tolist()
            change = self._compute_scores(location, log_precision, moved) - scores
            first, second = change / (self._outcome.linearize_shape(moved)[k] - linear[k])
            slopes.append(
                [first / self._mean.weight, (second - tradeoff * first) / self._rel.weight]
            )
        for fit, own in zip((self._mean, self._rel), np.transpose(slopes, (1, 2, 0)), strict=True):
            fit.shape_slopes, fit.response = own, fit.response - own @ linear
