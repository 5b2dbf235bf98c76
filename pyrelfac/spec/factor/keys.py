"""Infer reverse-keyed items and each factor's orientation from the item correlations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from pyrelfac.common.arguments import is_auto
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_value
from pyrelfac.spec.factor.degenerate import validate_no_duplicates
from pyrelfac.spec.factor.identification import MIN_LINKING_COUNT, find_forms
from pyrelfac.spec.factor.items import parse_item_names
from pyrelfac.spec.factor.modifiers import validate_marker
from pyrelfac.spec.factor.residuals import find_residual_pairs
from pyrelfac.spec.factor.roles import VariableRoles
from pyrelfac.syntax.tree import ParsedModel, Row

type Vector = NDArray[np.float64]

# The z statistic of a correlation that merges two clusters of items: one-sided 5%.
_MIN_MERGE_Z = 1.645
# The z statistic with which two forms must both correlate with a third variable, to be aligned.
_MIN_INDIRECT_Z = 3.3
# A bound on the probability that independent items give a significant cluster of a given size.
_CLUSTER_ALPHA = 0.05
# Loadings above this size count equally toward a factor's orientation.
_FULL_WEIGHT_LOADING = 0.3


@dataclass(frozen=True)
class Orientation:
    """The item keys, and the sign constraints that identify each factor's orientation."""

    keys: dict[str, int]
    # (factor, indicator): the sign constraint on an anchor loading, one per factor and form.
    anchors: dict[tuple[str, str], int]
    # (factor, item): the sign that the item's key implies for its primary loading.
    expected: dict[tuple[str, str], int]


def compute_pairwise_correlations(values: NDArray[np.float64]) -> tuple[Vector, Vector]:
    """Compute pairwise-complete correlations (0 if undefined) and their row counts."""
    columns = _split_missing(_standardize(values))
    return _correlate_columns(columns, columns)


def _standardize(values: Vector) -> Vector:
    return (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)


def _split_missing(values: Vector) -> Vector:
    """Stack the observed mask, the values and their squares, each 0 where a value is missing."""
    filled = np.nan_to_num(values)
    return np.array([~np.isnan(values), filled, filled**2])


def _correlate_columns(
    left: Vector, right: Vector, error_products: Vector | float = 0.0
) -> tuple[Vector, Vector]:
    """Correlate two results of `_split_missing`, less the cross-products `error_products`."""
    counts, left_sums, right_sums = left[0].T @ right[0], left[1].T @ right[0], left[0].T @ right[1]
    with np.errstate(all="ignore"):
        left_squares = left[2].T @ right[0] - left_sums**2 / counts
        right_squares = left[0].T @ right[2] - right_sums**2 / counts
        products = left[1].T @ right[1] - left_sums * right_sums / counts - error_products
        correlations = products / np.sqrt(left_squares * right_squares)
    is_defined = (counts > 2) & (np.minimum(left_squares, right_squares) > 1e-9)
    return np.where(is_defined, correlations, 0.0), counts


def _compute_z_statistics(
    left: Vector, right: Vector, error_products: Vector | float = 0.0
) -> Vector:
    """Compute correlations in units of their permutation SD."""
    correlations, counts = _correlate_columns(left, right, error_products)
    return correlations * np.sqrt(np.maximum(counts - 1, 0))


def _sum_observed(values: Vector, weights: Vector) -> Vector:
    """Compute a sum for each row of `weights`, which is NaN where all its terms are missing."""
    is_observed = ~np.isnan(values) @ np.abs(weights).T > 0
    return np.where(is_observed, np.nan_to_num(values) @ weights.T, np.nan)


def determine_orientation(
    roles: VariableRoles,
    values: Vector,
    residual_pairs: Sequence[tuple[int, int]],
    reverse: Sequence[str] | None,
    *,
    legacy: bool = False,
) -> Orientation:
    """Infer the item keys, unless `reverse` lists the reversed items, and orient each factor.

    `values` has a column for each item, then for each outcome. `residual_pairs` has the index pairs
    of items with correlated residuals. Given the keys, the anchors don't depend on `reverse`.
    """
    values = _standardize(values)
    responses = values[:, : len(roles.items)]
    correlations, pair_counts = compute_pairwise_correlations(responses)
    common_correlations = correlations.copy()
    for pair in residual_pairs:
        common_correlations[pair] = common_correlations[pair[::-1]] = correlations[pair] / 10
    error_products = (correlations - common_correlations) * pair_counts
    item_indices = {name: j for j, name in enumerate(roles.items)}
    primary_factors = _find_primary_factors(roles, np.abs(common_correlations), item_indices)
    keys = {name: -1 if name in (reverse or ()) else 1 for name in roles.items}
    # Represent items and factors as weighted sums of items, so one loop handles factors of any
    # order.
    weights = dict(zip(roles.items, np.eye(len(item_indices)), strict=True))
    explained = np.zeros((len(item_indices), len(roles.latent)))
    estimates: dict[str, dict[str, float]] = {}
    form_names: dict[str, list[list[str]]] = {}
    anchors, expected = {}, {}
    for f, factor in enumerate(_sort_factors_for_estimation(roles, primary_factors)):
        rows = {row.rhs: row for row in roles.loadings if row.lhs == factor}
        primary_indicators = sorted(
            name for name in rows if primary_factors.get(name, factor) == factor
        )
        names = primary_indicators or sorted(rows)
        composites = np.array([weights[name] for name in names])
        scale = np.sqrt(np.maximum(np.sum(composites @ correlations * composites, axis=1), 1e-9))
        composites /= scale[:, None]
        scores = _sum_observed(responses, composites)
        target = common_correlations - (0 if primary_indicators else explained @ explained.T)
        target = composites @ target @ composites.T
        forms = [list(range(len(names)))] if legacy else find_forms(~np.isnan(scores))
        loadings = np.zeros(len(names))
        for form in forms:
            loadings[form] = _estimate_principal_axis_loadings(target[np.ix_(form, form)])
        signs = np.where(loadings < 0, -1, 1)
        if primary_indicators and reverse is None:
            if legacy:
                inferred_keys = signs * _get_majority_sign(signs)
            else:
                others = np.delete(values, np.flatnonzero(composites.any(axis=0)), axis=1)
                products = composites @ error_products @ composites.T
                inferred_keys = _infer_keys(scores, products, others)
            keys |= {x: int(key) for x, key in zip(names, inferred_keys, strict=True) if x in keys}
        votes = signs if legacy else loadings.clip(-_FULL_WEIGHT_LOADING, _FULL_WEIGHT_LOADING)
        votes = votes * [keys.get(name, 1) for name in names]
        for form in forms:
            loadings[form] *= _get_majority_sign(votes[form])
            if not legacy and len(form) > 2:
                rest_correlations, _ = _correlate_with_rest(scores[:, form], loadings[form])
                form_rows = [rows[names[j]] for j in form]
                validate_marker(roles, form_rows, scores[:, form], rest_correlations)
        form_names[factor] = [[names[j] for j in form] for form in forms]
        estimates[factor] = dict(zip(names, loadings.tolist(), strict=True))
        anchor, sign = _select_anchor(rows, estimates[factor], keys, roles)
        anchors[factor, anchor] = sign
        direction = -1 if sign * estimates[factor].get(anchor, sign) < 0 else 1
        weights[factor] = direction * loadings @ composites
        for name in (name for name in primary_indicators if name in item_indices):
            explained[item_indices[name], f] = estimates[factor][name]
            expected[factor, name] = direction * keys[name]
    _propagate_label_signs(roles, estimates, anchors, expected)
    anchors |= _select_form_anchors(roles, form_names, estimates, keys, anchors)
    return Orientation(keys, anchors, expected)


def _infer_keys(scores: Vector, error_products: Vector, others: Vector) -> NDArray[np.int64]:
    """Reverse the minority sign of each significant cluster of the columns of `scores`.

    `others` holds the model's other variables, which can align forms that no one answered together.
    """
    keys, columns = np.ones(scores.shape[1], np.int64), _split_missing(scores)
    correlations, counts = _correlate_columns(columns, columns, error_products)
    candidates = sorted(_cluster_columns(columns, error_products), key=np.count_nonzero)
    largest = candidates.pop()
    clusters = [x for x in candidates if _is_significant_cluster(x, correlations, counts)]
    extended = _extend_cluster(largest, scores) * ~np.any([np.zeros(len(keys)), *clusters], axis=0)
    # Without evidence of a common factor, negative correlations are not evidence of keys.
    if any(_is_significant_cluster(x, correlations, counts) for x in (largest, extended)):
        clusters.append(extended)
    clusters += list(np.eye(len(keys))[~np.any([np.zeros(len(keys)), *clusters], axis=0)])
    clusters.sort(key=np.count_nonzero, reverse=True)
    sums = _split_missing(_sum_observed(scores, np.array(clusters)))
    overlaps = sums[0].T @ sums[0, :, 0]
    indirect_z = _compute_z_statistics(sums, _split_missing(others))
    for c in reversed(range(1, len(clusters))):
        strength = np.minimum(np.abs(indirect_z[0]), np.abs(indirect_z[c]))
        if overlaps[c] < MIN_LINKING_COUNT and strength.max(initial=0) > _MIN_INDIRECT_Z:
            sign = np.sign(indirect_z[[0, c], strength.argmax()].prod())
            clusters[0] = clusters[0] + sign * clusters.pop(c)
    for cluster in clusters:
        signs = cluster[cluster != 0]
        keys[cluster != 0] = signs * _get_majority_sign(signs)
    return keys


def _cluster_columns(columns: Vector, error_products: Vector) -> list[Vector]:
    """Merge the two clusters whose signed sums correlate most significantly, while any do.

    Each cluster holds +1 or -1 for its members, and 0 for the other columns.
    """
    clusters, sums = np.eye(columns.shape[2]), columns.copy()
    z = _compute_z_statistics(sums, sums, error_products)
    np.fill_diagonal(z, 0)
    while np.abs(z).max() > _MIN_MERGE_Z:
        a, b = np.unravel_index(np.abs(z).argmax(), z.shape)
        sign = np.sign(z[a, b])
        clusters[a] += sign * clusters[b]
        total = sums[1, :, a] + sign * sums[1, :, b]
        sums[:, :, a] = np.maximum(sums[0, :, a], sums[0, :, b]), total, total**2
        clusters[b] = sums[:, :, b] = z[b] = z[:, b] = 0
        products = clusters[a] @ error_products @ clusters.T
        z[a] = z[:, a] = _compute_z_statistics(sums[:, :, [a]], sums, products)[0]
        z[a, a] = 0
    return [cluster for cluster in clusters if cluster.any()]


def _correlate_with_rest(scores: Vector, weights: Vector) -> tuple[Vector, Vector]:
    """Correlate each column with the weighted sum of the others, and count the rows used."""
    rest_scores = _sum_observed(scores, weights * (1 - np.eye(len(weights))))
    correlations, counts = _correlate_columns(_split_missing(scores), _split_missing(rest_scores))
    return np.diag(correlations), np.diag(counts)


def _extend_cluster(cluster: Vector, scores: Vector) -> Vector:
    """Give a sign to each column whose correlation with the cluster is like that of a member.

    In a small sample, many valid items fall short of `_MIN_MERGE_Z`. A third of the members' median
    z statistic is about where a valid item becomes more probable than an unrelated one.
    """
    correlations, counts = _correlate_with_rest(scores, cluster)
    z = correlations * np.sqrt(counts) * (counts >= MIN_LINKING_COUNT)
    limit = min(np.median(np.abs(z[cluster != 0])) / 3, _MIN_MERGE_Z)
    return np.where(np.abs(z) > limit, np.sign(z), cluster)


def _is_significant_cluster(cluster: Vector, correlations: Vector, counts: Vector) -> bool:
    """Apply Feldt's test of alpha = 0, with a Bonferroni bound over signed subsets of this size."""
    weights = np.triu(np.outer(cluster, cluster) * np.maximum(counts - 1, 0), 1)
    if not weights.any():
        return False
    size, total = int(np.count_nonzero(cluster)), np.abs(weights).sum()
    mean, df = min(np.sum(weights * correlations) / total, 1 - 1e-9), total / math.comb(size, 2)
    p_value = fdtrc(df, df * (size - 1), max(1 + (size - 1) * mean, 0) / (1 - mean))
    log_subset_count = math.log(math.comb(len(cluster), size) * 2 ** (size - 1))
    return bool(p_value <= _CLUSTER_ALPHA * math.exp(-log_subset_count))


def _find_primary_factors(
    roles: VariableRoles, absolute_correlations: Vector, item_indices: Mapping[str, int]
) -> dict[str, str]:
    """Map each item to its general factor, if any, or else to its most correlated factor."""
    members = {factor: set(roles.get_items(factor)) for factor in sorted(roles.latent)}
    # Loadings that are all fixed or all equal indicate a method factor, which can't determine keys.
    method_factors = {
        factor
        for factor in members
        for rows in [[row for row in roles.loadings if row.lhs == factor]]
        if len({row.fixed or row.label or (row.rhs,) for row in rows}) == 1
    }
    primary_factors = {}
    for item in roles.items:
        candidates = [factor for factor in members if item in members[factor]]
        candidates = [factor for factor in candidates if factor not in method_factors] or candidates
        candidates = [
            f for f in candidates if not any(members[f] < members[other] for other in candidates)
        ]
        mean_correlations = [
            absolute_correlations[
                item_indices[item], sorted(item_indices[k] for k in members[f] - {item})
            ].sum()
            / max(len(members[f]) - 1, 1)
            for f in candidates
        ]
        primary_factors[item] = candidates[int(np.argmax(mean_correlations))]
    return primary_factors


def _sort_factors_for_estimation(
    roles: VariableRoles, primary_factors: Mapping[str, str]
) -> list[str]:
    """Order the factors: primary factors, other first-order factors, higher-order factors."""
    latent = [factor for factor in reversed(roles.factors) if factor in roles.latent]
    first_order = [f for f in latent if roles.get_items(f) == roles.get_indicators(f)]
    primary = set(primary_factors.values())
    return [
        *sorted(first_order, key=lambda f: f not in primary),
        *(f for f in latent if f not in first_order),
    ]


def _estimate_principal_axis_loadings(correlations: Vector) -> Vector:
    """Estimate one-factor loadings by principal axis factoring, up to their sign."""
    reduced = correlations - np.diag(np.diag(correlations))
    communalities = np.maximum(np.abs(reduced).max(axis=1), 1e-3)
    for _ in range(4):
        eigenvalues, eigenvectors = np.linalg.eigh(reduced + np.diag(communalities))
        loadings = eigenvectors[:, -1] * np.sqrt(eigenvalues[-1])
        communalities = np.minimum(loadings**2, 1)
    # Normalize eigh's arbitrary sign, so that an item with a zero loading gets a stable key.
    return loadings * np.sign(loadings[np.argmax(np.abs(loadings))])


def _get_majority_sign(votes: NDArray[Any]) -> int:
    """Return the sign of the sum of `votes`, or that of the first vote in a tie."""
    return -1 if (round(votes.sum(), 9) or votes[0]) < 0 else 1


def _select_anchor(
    rows: Mapping[str, Row],
    estimates: dict[str, float],
    keys: dict[str, int],
    roles: VariableRoles,
) -> tuple[str, int]:
    """Return a factor's marker, or else its strongest indicator, and that loading's sign."""
    for name, row in rows.items():
        if row.fixed:
            return name, 1 if row.fixed > 0 else -1

    def score_indicator(name: str) -> float:
        is_cross_loading = sum(row.rhs == name for row in roles.loadings) > 1
        return estimates[name] * keys.get(name, 1) / (2 if is_cross_loading else 1)

    best = max(estimates, key=score_indicator)
    return best, keys.get(best, 1)


def _select_form_anchors(
    roles: VariableRoles,
    form_names: Mapping[str, list[list[str]]],
    estimates: dict[str, dict[str, float]],
    keys: dict[str, int],
    anchors: Mapping[tuple[str, str], int],
) -> dict[tuple[str, str], int]:
    """Anchor each form whose sign no anchor, fixed value or label determines."""
    form_anchors = {}
    known_labels = {row.label for row in roles.loadings if (row.lhs, row.rhs) in anchors}
    for (factor, anchor), sign in anchors.items():
        rows = {row.rhs: row for row in roles.loadings if row.lhs == factor}
        direction = -1 if sign * estimates[factor].get(anchor, sign) < 0 else 1
        for form in sorted(form_names[factor], key=lambda form: anchor not in form):
            labels = {rows[name].label for name in form} - {None}
            is_determined = anchor in form or any(rows[name].fixed for name in form)
            if len(form_names[factor]) > 1 and not is_determined and not labels & known_labels:
                best, key = _select_anchor({}, {x: estimates[factor][x] for x in form}, keys, roles)
                form_anchors[factor, best] = direction * key
            known_labels |= labels
    return form_anchors


def _propagate_label_signs(
    roles: VariableRoles,
    estimates: dict[str, dict[str, float]],
    anchors: dict[tuple[str, str], int],
    expected: dict[tuple[str, str], int],
) -> None:
    """Orient each factor that shares a loading label consistently with the earlier factor."""
    signs: dict[str | None, int] = {}
    for factor in roles.latent:
        rows = [row for row in roles.loadings if row.lhs == factor]
        loadings = estimates[factor]
        anchor = next(pair for pair in anchors if pair[0] == factor)
        shared_rows = [row for row in rows if row.label in signs]
        if shared_rows and not any(row.fixed for row in rows):
            strongest = max(shared_rows, key=lambda row: abs(loadings.get(row.rhs, 0)))
            del anchors[anchor]
            anchor = factor, strongest.rhs
            anchors[anchor] = signs[strongest.label]
            if expected.get(anchor, anchors[anchor]) != anchors[anchor]:
                expected |= {pair: -sign for pair, sign in expected.items() if pair[0] == factor}
        direction = anchors[anchor] * loadings.get(anchor[1], anchors[anchor])
        for row in (row for row in rows if row.label):
            signs.setdefault(row.label, -1 if direction * loadings.get(row.rhs, 1) < 0 else 1)


def validate_equal_loading_signs(
    roles: VariableRoles, correlations: Vector, pair_counts: Vector
) -> None:
    """Validate that a factor's items with equal loadings are not negatively correlated."""
    item_indices = {name: j for j, name in enumerate(roles.items)}
    indicators = [row.rhs for row in roles.loadings]
    first_items: dict[tuple[str, str], str] = {}
    for row in roles.loadings:
        if row.label and row.rhs in item_indices and indicators.count(row.rhs) == 1:
            other = first_items.setdefault((row.lhs, row.label), row.rhs)
            pair = item_indices[other], item_indices[row.rhs]
            if correlations[pair] * np.sqrt(pair_counts[pair]) < -4:
                raise DataError(
                    row.position.format_error(
                        f"{format_value(other)} and {format_value(row.rhs)} are constrained to "
                        f"equal loadings, but their correlation is {correlations[pair]:.2f}: one "
                        "is reverse-keyed.",
                        "Recode it in the data (lowest + highest - response), or use two labels.",
                    )
                )


def orient_factors(
    model: ParsedModel,
    structure: VariableRoles,
    raw: NDArray[np.float64],
    outcomes: NDArray[np.float64],
    reverse: Any,
    *,
    legacy: bool = False,
) -> Orientation:
    """Validate the correlations, and orient each factor. `legacy` applies the rules of 0.2.1."""
    items = structure.items
    observed = [structure.factors.index(name) for name in structure.outcomes]
    values = np.column_stack([raw, outcomes[:, observed]])
    correlations, overlap = compute_pairwise_correlations(values)
    validate_no_duplicates([*items, *structure.outcomes], values, correlations, overlap)
    validate_equal_loading_signs(structure, correlations, overlap)
    if not items and is_auto(reverse):
        return Orientation({}, {}, {})
    correlated = list(find_residual_pairs(model, structure))
    named = None if is_auto(reverse) else parse_item_names("reverse", reverse, items, "'auto', []")
    return determine_orientation(structure, values, correlated, named, legacy=legacy)
