"""Each item's responses along a factor, at several levels of reliability."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from pyrelfac.analysis.blocks import select_blocks
from pyrelfac.analysis.omega.scales import get_factor_units, get_thinning_slice
from pyrelfac.common.arguments import select_names
from pyrelfac.common.arrays import Array, stack_chains
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.models.factor.equations import FactorEquations, build_equations
from pyrelfac.spec.factor.types import FactorSpec, Item
from pyrelfac.spec.parameters import Parameter

# By level of reliability, its quantile over people.
RELIABILITY_QUANTILES = {"Low": 0.1, "Typical": 0.5, "High": 0.9}
_DRAW_COUNT = 200
_STANDARD_SCORES = np.linspace(-3, 3, 61)
# The normal quadrature for the mean of a censored response, whose kinks rule out Gauss-Hermite.
_ERROR_NODES = np.linspace(-6, 6, 121)


@dataclass(frozen=True, eq=False)
class Curves:
    """Posterior means at one level of reliability. The last axis is the factor's."""

    expected: Array
    # Ordinal: each category's probability. Otherwise: the two limits of the responses' interval.
    details: Array


@dataclass(frozen=True, eq=False)
class ItemCurves:
    """One item along one of its factors, in one group."""

    item: Item
    factor: str
    group: str | None
    # On the scale that the factor is reported with.
    scores: Array
    # By the keys of `RELIABILITY_QUANTILES`. Only "Typical" if reliability is constant.
    levels: dict[str, Curves]


def compute_item_curves(
    draws: Draws,
    factor: str | list[str] | None,
    items: str | list[str] | None,
    group: str | list[str] | None,
    prob: float,
) -> list[ItemCurves]:
    """Compute the curves of the selected loadings. `prob` is that of the responses' interval."""
    blocks = select_blocks(draws, group)
    loadings = [p for x in blocks for p in _list_loadings(x.spec)]
    if not loadings:
        raise ValueError("No item has a curve, because each is part of the structural model.")
    factors = select_names(
        factor, dict.fromkeys(p.lhs for p in loadings), "factor with items named"
    )
    names = select_names(items, dict.fromkeys(p.rhs for p in loadings if p.lhs in factors), "item")
    curves = [x for block in blocks for x in _iterate_curves(draws, block, factors, names, prob)]
    return sorted(curves, key=lambda x: (factors.index(x.factor), names.index(x.item.name)))


def _list_loadings(spec: FactorSpec) -> list[Parameter]:
    loadings = (p for _, p in spec.get_parameters("loading"))
    return [p for p in loadings if p.op == "=~" and p.column not in spec.phantom_items]


def _iterate_curves(
    draws: Draws, block: Draws, factors: list[str], items: list[str], prob: float
) -> Iterator[ItemCurves]:
    spec, indices = block.spec, get_thinning_slice(block, _DRAW_COUNT)
    equations = build_equations(block, indices)
    if draws.spec.cluster_column:
        # A typical cluster has the intercepts of the between level.
        between = build_equations(split_blocks(draws)[1], indices)
        equations = equations.condition_on_clusters(between.intercept, equations.rel_intercept, [])
    rel_scores = stack_chains(block.rel_score)[indices]
    quantiles = np.quantile(rel_scores, list(RELIABILITY_QUANTILES.values()), axis=1)
    if spec.style_index is not None:
        quantiles[:, :, spec.style_index] = quantiles[1, :, spec.style_index]
    rel_by_level = dict(zip(RELIABILITY_QUANTILES, quantiles.mT[..., None], strict=True))
    varying = {p.row for _, p in spec.get_parameters("rel_loading")}
    for p in _list_loadings(spec):
        if p.lhs not in factors or p.rhs not in items:
            continue
        j, item = p.row, spec.items[p.row]
        center, sd = (x[indices] for x in get_factor_units(block, p.column))
        scores = center.mean() + sd.mean() * _STANDARD_SCORES
        values = [
            (scores - center) / sd if f == p.column else 0.0 for f in range(len(spec.factors))
        ]
        levels = {}
        for level in RELIABILITY_QUANTILES if j in varying else ["Typical"]:
            mean, log_precision = equations.predict_item(
                j, values, list(rel_by_level[level]), list(spec.covariate_means)
            )
            levels[level] = _compute_curves(equations, j, mean, np.exp(-log_precision), prob)
        yield ItemCurves(item, p.lhs, spec.block_name, scores, levels)


def _compute_curves(
    equations: FactorEquations, j: int, mean: Array, sd: Array, prob: float
) -> Curves:
    """Average item `j` over the draws, given the `mean` and `sd` of its latent response."""
    item, error = equations.spec.items[j], equations.errors[j]
    if item.values:
        cdf = [ndtr(error.to_normal((t - mean) / sd)) for t in equations.thresholds[j]]
        probabilities = np.diff(np.mean(cdf, axis=1), axis=0, prepend=0, append=1)
        return Curves(np.array(item.values) @ probabilities, probabilities)

    def compute_responses(z: Array) -> Array:
        latent = mean + sd * error.from_normal(z[:, None, None])
        return item.response_type.score(latent, []).mean(axis=1)

    limits = compute_responses(ndtri(0.5 + np.array([-prob, prob]) / 2))
    if item.response_type.is_exact:
        return Curves(item.response_type.decode(mean).mean(axis=0), limits)
    return Curves(softmax(-0.5 * _ERROR_NODES**2) @ compute_responses(_ERROR_NODES), limits)
