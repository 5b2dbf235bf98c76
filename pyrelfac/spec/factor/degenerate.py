"""Detect data with an unbounded likelihood: duplicate columns and tied response patterns."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from pyrelfac.common.arrays import Array
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.spec.design import find_dependent_columns
from pyrelfac.spec.factor.types import FactorSpec

# At this SD of log error SDs, error SDs one SD above and below the mean differ 55-fold.
_MAX_LOG_ERROR_SD = 2.0
_MAX_PERSON_COUNT = 3000
# Two columns are duplicates only if, with this latent correlation, any of the model's pairs would
# agree so often with less than this probability.
_MAX_DISTINCT_CORRELATION, _DUPLICATE_ALPHA = 0.9, 1e-3


def validate_no_duplicates(
    names: list[str], values: Array, correlations: Array, pair_counts: Array
) -> None:
    """Validate that no column duplicates another, or is a linear combination of others."""
    has_enough_rows = pair_counts >= np.minimum(
        10, np.maximum.outer(np.diag(pair_counts), np.diag(pair_counts))
    )
    max_chance = _DUPLICATE_ALPHA / max(len(names) * (len(names) - 1) / 2, 1)
    for i, j in np.argwhere(np.triu((np.abs(correlations) > 1 - 1e-10) & has_enough_rows, 1)):
        if (
            _compute_agreement_chance(values[~np.isnan(values[:, i] + values[:, j]), i])
            < max_chance
        ):
            raise DataError(
                f"Columns {format_value(names[i])} and {format_value(names[j])} are duplicates: "
                f"their correlation is {correlations[i, j]:.0f}. Remove one from the model."
            )
    complete = values[~np.isnan(values).any(axis=1)]
    if len(complete) < 2 * len(names) + 20:
        return
    varying = {name: x for name, x in zip(names, complete.T, strict=True) if np.ptp(x) > 0}
    while collinear := find_dependent_columns(varying):
        columns = np.column_stack([varying[name] for name in collinear])
        # Rows that repeat the modal pattern add no evidence, and rare responses leave few others.
        modal_count = np.unique(columns, axis=0, return_counts=True)[1].max()
        if len(columns) - modal_count >= len(collinear) + 20 and (
            len(collinear) > 2 or _compute_agreement_chance(columns[:, 0]) < max_chance
        ):
            raise DataError(
                f"Among the columns {format_list(map(format_value, collinear), 12)}, one is a "
                "linear combination of the others, such as a total score. Remove it from the model."
            )
        del varying[min(collinear, key=lambda name: _count_nonmodal_values(varying[name]))]


def _count_nonmodal_values(column: Array) -> int:
    return len(column) - int(np.unique(column, return_counts=True)[1].max())


def _compute_agreement_chance(column: Array) -> float:
    """Compute the probability that a distinct item with these margins repeats `column` exactly."""
    counts = np.unique(column, return_counts=True)[1]
    if counts.max() == 1 and np.any(column % 1):
        return 0.0
    # Given their common factor, the two items are independent.
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    edges = ndtri(np.r_[0, np.cumsum(counts)] / len(column))[:, None]
    correlation = _MAX_DISTINCT_CORRELATION
    cumulative = ndtr((edges - np.sqrt(correlation) * nodes) / np.sqrt(1 - correlation))
    agreement = np.sum(np.diff(cumulative, axis=0) ** 2 @ weights) / weights.sum()
    return float(agreement ** len(column))


def validate_bounded_likelihood(spec: FactorSpec) -> None:
    """Validate that no reliability factor drives some people's error variance to zero.

    If many people's continuous responses can be fitted exactly, the likelihood is unbounded. The
    fit is still usable if a non-degenerate local mode exists, so run EM on a simplified model.
    """
    for r, f in enumerate(spec.reliabilities):
        item_indices = [p.row for _, p in spec.get_parameters("rel_loading") if p.column == r]
        item_indices = [j for j in item_indices if spec.items[j].kind != "ordered"]
        responses = (
            np.array([_get_uncensored_responses(spec, j) for j in item_indices])
            .reshape(-1, len(spec.people))
            .T
        )
        responses = responses[np.sum(~np.isnan(responses), axis=1) > 1]
        if len(responses) > _MAX_PERSON_COUNT:
            responses = np.random.default_rng(0).permutation(responses)[:_MAX_PERSON_COUNT]
        if len(responses) == 0:
            continue
        patterns, counts = np.unique(
            np.nan_to_num(responses, nan=np.inf), axis=0, return_counts=True
        )
        patterns[np.isinf(patterns)] = np.nan
        if counts.max() < max(3, 0.01 * len(responses)) or not _has_divergent_em(patterns, counts):
            continue
        items = [spec.items[j] for j in item_indices]
        modal_pattern = patterns[counts.argmax()] * [i.scale for i in items] + [
            i.center for i in items
        ]
        raise DataError(
            f"rel({spec.factors[f].name}) can't be fitted with "
            f"{format_list(i.name for i in items)} as continuous items, because too many people "
            f"share a response pattern: {counts.max() / counts.sum():.0%} gave "
            f"({format_list(f'{round(x, 9) + 0.0:g}' for x in modal_pattern)}). Their error "
            "variance would collapse to zero. Treat rating scales as ordered (ordered=True), list "
            "items with floor or ceiling effects in censored=, or drop invalid response patterns."
        )


def _get_uncensored_responses(spec: FactorSpec, item_index: int) -> Array:
    """Return an item's responses, with NaN for censored ones, whose likelihood is bounded."""
    item, responses = spec.items[item_index], spec.people.responses[:, item_index]
    limits = [(e - item.center) / item.scale for e in (item.floor, item.ceiling) if e is not None]
    return np.where(np.isin(responses, limits), np.nan, responses)


def _has_divergent_em(patterns: Array, counts: NDArray[np.intp]) -> bool:
    """Return whether the SD of log error SDs diverges under EM for a one-factor model."""
    observed_mask = (~np.isnan(patterns)).astype(float)
    x, proportions = np.nan_to_num(patterns), counts / counts.sum()
    eigenvalues, eigenvectors = np.linalg.eigh((x.T * proportions) @ x)
    means, loadings = np.zeros(x.shape[1]), 0.8 * eigenvectors[:, -1] * np.sqrt(eigenvalues[-1])
    variances = np.maximum(1 - loadings**2, 0.1)
    # Quadrature grid for a person's negative log error SD.
    grid = np.arange(-3, 9, 0.25)
    precision, grid_mean, grid_sd = np.exp(2 * grid), 0.0, 0.5
    for _ in range(150):
        residuals = (x - means) * observed_mask
        posterior_precision = np.outer(observed_mask @ (loadings**2 / variances), precision) + 1
        information_vector = np.outer(residuals @ (loadings / variances), precision)
        posterior_mean = information_vector / posterior_precision
        log_weight = (
            np.outer(observed_mask.sum(axis=1), grid)
            - 0.5
            * (
                np.outer(residuals**2 @ (1 / variances), precision)
                - information_vector * posterior_mean
            )
            - 0.5 * (np.log(posterior_precision) + ((grid - grid_mean) / grid_sd) ** 2)
        )
        weight = np.exp(log_weight - log_weight.max(axis=1, keepdims=True))
        weight *= (proportions / weight.sum(axis=1))[:, None]
        mass, previous_sd = weight.sum(axis=0), grid_sd
        grid_mean = mass @ grid
        grid_sd = max(np.sqrt(mass @ (grid - grid_mean) ** 2), 0.15)
        if grid_sd > _MAX_LOG_ERROR_SD or abs(grid_sd - previous_sd) < 1e-4:
            break
        # M step: regress each item on the factor, weighting people by their precision.
        w0, w1, w2 = (
            (weight * m) @ precision
            for m in (1, posterior_mean, posterior_mean**2 + 1 / posterior_precision)
        )
        s0, s1, s2 = w0 @ observed_mask + 1e-12, w1 @ observed_mask, w2 @ observed_mask + 1e-12
        loadings = (s0 * (w1 @ x) - s1 * (w0 @ x)) / (s0 * s2 - s1**2)
        means = (w0 @ x - loadings * s1) / s0
        residual_squares = w0 @ x**2 - means * (w0 @ x) - loadings * (w1 @ x)
        variances = np.maximum(residual_squares / (proportions @ observed_mask + 1e-12), 1e-6)
    return bool(grid_sd > _MAX_LOG_ERROR_SD)
