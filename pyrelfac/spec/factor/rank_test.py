"""Find the parameters that can vary jointly without changing the implied moments."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pyrelfac.common.arrays import Array
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import Parameter, ParameterKind

# A parameter and its entry in the RAM matrices: (is directed path, row, column).
type _MatrixEntry = tuple[Parameter, tuple[bool, int, int]]
# By block name, the pairs of variables whose covariance the data can estimate.
type ObservedPairs = Mapping[str | None, NDArray[np.bool_]]

_SINGULAR_VALUE_TOLERANCE = 1e-11
LOCATION_KINDS: tuple[ParameterKind, ...] = (
    "intercept",
    "threshold",
    "factor_mean",
    "outcome_mean",
)


def find_unidentified_parameters(
    spec: FactorSpec, observed_pairs: ObservedPairs | None = None
) -> list[Parameter]:
    """Return the parameters with nonzero weight in the null space of the moments' Jacobian.

    It is evaluated at a random point. Only the covariances in `observed_pairs` count, which by
    default are all.
    """
    first, *others = blocks = spec.block_specs
    # Groups that are each identified beside the reference group are identified together.
    if len(others) > 1 and not any(_test_rank([first, x], observed_pairs) for x in others):
        return []
    return _test_rank(blocks, observed_pairs)


def _get_key(p: Parameter) -> Hashable:
    return p.label or (p.block, p.name)


def _test_rank(blocks: Sequence[FactorSpec], pairs: ObservedPairs | None) -> list[Parameter]:
    jacobian = _Jacobian(blocks)
    for block in blocks:
        jacobian.add_block(block, pairs[block.block_name] if pairs else None)
    matrix = np.array(list(jacobian.derivatives.values()))
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    # Normalizing would turn the rounding error of a zero row into a direction.
    matrix /= np.where(norms > _SINGULAR_VALUE_TOLERANCE * np.median(norms), norms, np.inf)
    if np.linalg.svd(matrix, compute_uv=False)[-1] > _SINGULAR_VALUE_TOLERANCE:
        return []
    vectors, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    weights = np.abs(vectors[:, singular_values <= _SINGULAR_VALUE_TOLERANCE]).max(axis=1)
    keys = {key for key, weight in zip(jacobian.derivatives, weights, strict=True) if weight > 1e-6}
    parameters = [p for block in blocks for p in block.parameters]
    unidentified = [p for p in parameters if _get_key(p) in keys and p.fixed is None]
    # List the items' own parameters last, since they are rarely the cause.
    item_kinds = ("loading", "log_sd", "intercept", "threshold")
    return sorted(unidentified or parameters[:1], key=lambda p: p.kind in item_kinds)


class _Jacobian:
    """The derivatives of random linear functions of the moments, for each free parameter.

    With more functions than parameters, this has the rank of the far larger Jacobian of the moments
    themselves. Each function sums terms u'Σv and, where means matter, w'μ and t'τ.
    """

    def __init__(self, blocks: Sequence[FactorSpec]) -> None:
        self._rng, self._values = np.random.default_rng(0), dict[Hashable, float]()
        # Free intercepts and thresholds absorb the means, unless something else moves them too.
        self._has_means = any(
            p.kind == "factor_mean" or bool(block.items[p.row].values)
            for block in blocks
            for _, p in block.get_parameters("factor_mean", "intercept", "log_sd")
        )
        self._count = 10 + sum(
            len(_get_matrix_entries(block))
            + len(block.factors)
            + sum(bool(item.values) for item in block.items) * (1 + self._has_means)
            + len(block.get_parameters(*LOCATION_KINDS)) * self._has_means
            for block in blocks
        )
        self.derivatives: dict[Hashable, Array] = defaultdict(lambda: np.zeros(self._count))

    def _draw_value(self, key: Hashable, low: float, high: float, is_signed: bool = True) -> float:
        sign = self._rng.choice([-1, 1]) if is_signed else 1
        return self._values.setdefault(key, sign * self._rng.uniform(low, high))

    def add_block(self, spec: FactorSpec, pairs: NDArray[np.bool_] | None) -> None:
        """Add the moments of one group."""
        item_count, entries = len(spec.items), _get_matrix_entries(spec)
        size = item_count + len(spec.factors) + len(spec.covariates)
        pairs = np.ones((size, size), bool) if pairs is None else pairs
        variance_keys = {
            item_count + f: spec.variance_labels.get(f, (spec.block_name, f"{x.name} ~~ {x.name}"))
            for f, x in enumerate(spec.factors)
            if x.residual_variance is None
        }
        effects, residual_covariance = self._draw_point(entries, variance_keys, size)
        # A cluster's reliability and factor SD have no indicators here, and count as observed.
        latent = {
            item_count + f: factor
            for f, factor in enumerate(spec.factors)
            if not factor.observed and f not in spec.unmeasured_factors
        }
        is_observed = ~np.isin(np.arange(size), list(latent))
        # There is a term for each distinct row of `pairs`: u covers the variables with that row,
        # and v the variables observed with them.
        masks = [
            ((pairs == pattern).all(axis=1) & is_observed, pattern & is_observed)
            for pattern in np.unique(pairs, axis=0)
        ]
        # A fixed variance constrains the parameters as an observed one does.
        masks += [(np.arange(size) == i,) * 2 for i, x in latent.items() if x.variance is not None]
        scale, covariance = np.linalg.norm(effects, axis=1), residual_covariance @ effects.T
        ordinal = [j for j, item in enumerate(spec.items) if item.values]
        for pair in masks:
            u, v = (self._rng.standard_normal((self._count, size)) * mask / scale for mask in pair)
            u_left, v_left = u @ effects, v @ effects
            u_right, v_right = u_left @ covariance, v_left @ covariance
            for p, (is_path, i, j) in (entry for entry in entries if entry[0].fixed is None):
                x, y = (u_right, v_right) if is_path else (u_left, v_left)
                self.derivatives[_get_key(p)] += u_left[:, i] * y[:, j] + v_left[:, i] * x[:, j]
            for i, key in variance_keys.items():
                self.derivatives[key] += u_left[:, i] * v_left[:, i]
            # An ordinal item's latent response is known only up to its scale and its location.
            for j in ordinal:
                scale_derivative = u[:, j] * v_right[:, j] + v[:, j] * u_right[:, j]
                self.derivatives[spec.block_name, "scale", j] += scale_derivative
        if self._has_means:
            self._add_means(spec, entries, effects, is_observed)

    def _draw_point(
        self, entries: list[_MatrixEntry], variance_keys: Mapping[int, Hashable], size: int
    ) -> tuple[Array, Array]:
        """Draw the total effects and the residual covariance matrix of all variables."""
        paths, covariance = np.zeros((size, size)), np.diag(self._rng.uniform(0.7, 1.3, size))
        in_degrees = Counter(i for _, (is_path, i, _) in entries if is_path)
        for p, (is_path, i, j) in entries:
            if is_path:
                # Scaling by in-degree keeps variances comparable along a chain of factors.
                low, high = np.array([0.4, 0.9]) / in_degrees[i] ** 0.5
                paths[i, j] = p.fixed or self._draw_value(_get_key(p), low, high)
            else:
                low, high = (0.7, 1.3) if i == j else (0.2, 0.45)
                covariance[i, j] = self._draw_value(_get_key(p), low, high, is_signed=i != j)
                covariance[j, i] = covariance[i, j]
        for i, key in variance_keys.items():
            covariance[i, i] = self._draw_value(key, 0.7, 1.3, is_signed=False)
        return np.linalg.inv(np.eye(size) - paths), covariance

    def _add_means(
        self,
        spec: FactorSpec,
        entries: list[_MatrixEntry],
        effects: Array,
        is_observed: NDArray[np.bool_],
    ) -> None:
        w = self._rng.standard_normal((self._count, len(effects))) * is_observed
        w_left, intercepts = w @ effects, np.zeros(len(effects))
        for _, p in spec.get_parameters(*LOCATION_KINDS):
            i = p.row + len(spec.items) * p.kind.endswith("mean")
            value = self._draw_value(_get_key(p), 0.3, 1.5) if p.fixed is None else p.fixed
            if p.kind == "threshold":
                derivative = self._rng.standard_normal(self._count)
                self.derivatives[spec.block_name, "scale", i] += derivative * value
                self.derivatives[spec.block_name, "location", i] += derivative
            else:
                derivative, intercepts[i] = w_left[:, i], value
            if p.fixed is None:
                self.derivatives[_get_key(p)] += derivative
        means = effects @ intercepts
        for p, (is_path, i, j) in entries:
            if is_path and p.fixed is None:
                self.derivatives[_get_key(p)] += w_left[:, i] * means[j]
        for j in (j for j, item in enumerate(spec.items) if item.values):
            self.derivatives[spec.block_name, "scale", j] += w[:, j] * means[j]
            self.derivatives[spec.block_name, "location", j] += w[:, j]


def _get_matrix_entries(spec: FactorSpec) -> list[_MatrixEntry]:
    """Locate each parameter in the path or covariance matrix of items, factors, covariates."""
    factor_offset, covariate_offset = len(spec.items), len(spec.items) + len(spec.factors)
    offsets = {
        "loading": (True, 0, factor_offset),
        "item_slope": (True, 0, covariate_offset),
        "path": (True, factor_offset, factor_offset),
        "factor_slope": (True, factor_offset, covariate_offset),
        "residual_correlation": (False, 0, 0),
        "correlation": (False, factor_offset, factor_offset),
    }
    entries = []
    for p in spec.parameters:
        if p.kind == "log_sd":
            entries.append((p, (False, p.row, p.row)))
        elif p.kind in offsets and not (p.kind == "correlation" and p.row >= len(spec.factors)):
            is_path, row_offset, column_offset = offsets[p.kind]
            entries.append((p, (is_path, row_offset + p.row, column_offset + p.column)))
    return entries
