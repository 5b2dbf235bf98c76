"""Flag respondents whose response patterns are improbable under the fitted model.

Each statistic is compared with its distribution over replicated people, who have new factor scores
and new error SDs. Conditioning on a respondent's own error SD would leave no power, because the
reliability factor absorbs random responding.
"""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from pyrelfac.analysis.omega.scales import get_scales
from pyrelfac.analysis.omega.sum_score import limit_blas_threads
from pyrelfac.backends.numpy.factor import generate_people
from pyrelfac.common.arrays import Array, Index, select_draw_indices, stack_chains
from pyrelfac.models.draws import Draws
from pyrelfac.spec.factor.types import FactorSpec, PersonData

type Mask = NDArray[np.bool_]

# The significance levels of `fit_p`, of a run, and of a contradictory run over all responses.
FIT_ALPHA, RUN_ALPHA, CONSTANT_ROW_ALPHA = 0.02, 0.001, 0.01
MIN_RUN_LENGTH = 3
_REPLICATE_COUNT, _MAX_DRAW_COUNT = 10_000, 200
# Most runs are common, which the first block of replicates is enough to establish.
_RUN_BLOCKS = (slice(500), slice(500, 2500), slice(2500, None))
# A constant seed makes the flags a function of the draws, for tables and plots alike.
_SEED = 0

# The table of the fitted people. An entry expires with its `Draws` key.
_CACHE: WeakKeyDictionary[Draws, pd.DataFrame] = WeakKeyDictionary()


def build_respondents_table(draws: Draws, people: PersonData | None = None) -> pd.DataFrame:
    """Build the table of `Fit.flag_respondents`, for `people` or by default the fitted people."""
    if people is not None and people is not draws.spec.people:
        return _compute_table(draws, people)
    if draws not in _CACHE:
        _CACHE[draws] = _compute_table(draws, draws.spec.people)
    return _CACHE[draws].copy()


def compute_flags(draws: Draws) -> Mask:
    """Compute the ``flagged`` column of `build_respondents_table`."""
    return build_respondents_table(draws)["flagged"].to_numpy(bool)


def assign_flags(table: pd.DataFrame, respondents: pd.DataFrame) -> pd.DataFrame:
    """Add the column ``flagged`` of `respondents` to a `table` by (row label, factor)."""
    flags = respondents["flagged"].to_numpy(bool)
    # By position, since row labels need not be unique.
    return table.assign(flagged=flags.repeat(len(table) // len(flags)))


@limit_blas_threads()
def _compute_table(draws: Draws, people: PersonData) -> pd.DataFrame:
    spec, replicates = draws.spec, _generate_reference_sample(draws)
    fit_test, run_test = _PersonFitTest(spec, replicates), _RunTest(spec, replicates)
    # From here on, arrays of responses are (item, person).
    encoded = people.responses.T
    raw, is_observed = _decode_responses(spec, encoded), ~np.isnan(encoded)
    fit_terms = fit_test.compute_terms(encoded)
    fit_p, longest_run = np.full(len(people), np.nan), np.zeros(len(people), np.int64)
    is_straight_lining = np.zeros(len(people), bool)
    for mask, rows in _iterate_missing_patterns(is_observed):
        fit_p[rows] = fit_test.compute_p_values(fit_terms[..., rows], mask)
        longest_run[rows], is_straight_lining[rows] = run_test.evaluate_runs(raw[:, rows], mask)

    at_low, at_high = _find_extreme_responses(spec, raw)
    is_forward = np.array([[item.key > 0] for item in spec.items])
    # The lowest and the highest possible score are consistent, however rare they are.
    is_floor, is_ceiling = (
        (np.where(is_forward, *ends) | ~is_observed).all(axis=0)
        for ends in ((at_low, at_high), (at_high, at_low))
    )
    is_misfit = (fit_p < FIT_ALPHA) & ~is_floor & ~is_ceiling
    # Both responses to a binary item are extreme, so it says nothing about response style.
    is_counted = is_observed & np.array([[len(item.values) != 2] for item in spec.items])
    response_count = np.where(is_counted.any(axis=0), is_counted.sum(axis=0), np.nan)
    columns = {
        "longest_run": longest_run,
        "extreme_share": ((at_low | at_high) & is_counted).sum(axis=0) / response_count,
        "fit_p": fit_p,
        "flagged": is_straight_lining | is_misfit,
        "reason": np.select([is_straight_lining, is_misfit], ["straight-lining", "misfit"], ""),
    }
    is_unnamed = list(people.index.names) == [None]
    return pd.DataFrame(columns, people.index.rename("person") if is_unnamed else people.index)


def _generate_reference_sample(draws: Draws) -> Array:
    """Generate (item, replicate) encoded responses of new people from the fitted population."""
    spec, rng = draws.spec, np.random.default_rng(_SEED)
    total = len(stack_chains(draws.parameter))
    indices = select_draw_indices(min(total, _MAX_DRAW_COUNT), total)
    rows = rng.integers(len(spec.people), size=(len(indices), _REPLICATE_COUNT // len(indices)))
    responses = generate_people(draws, indices, rows, rng).responses
    return np.array(
        [item.response_type.encode(responses[j].ravel()) for j, item in enumerate(spec.items)]
    )


def _iterate_missing_patterns(is_observed: Mask) -> Iterator[tuple[Mask, Index]]:
    """Yield each non-empty mask of observed items, and the indices of the people who have it."""
    rows_by_pattern: dict[bytes, list[int]] = {}
    for row, mask in enumerate(is_observed.T):
        rows_by_pattern.setdefault(mask.tobytes(), []).append(row)
    for rows in rows_by_pattern.values():
        if (mask := is_observed[:, rows[0]]).any():
            yield mask, np.array(rows)


def _round_responses(spec: FactorSpec, raw: Array) -> Array:
    """Round off the error of standardization, so that equal responses to two items are equal."""
    magnitude = max(max(abs(item.low), abs(item.high)) for item in spec.items)
    return np.round(raw, 11 - int(np.log10(magnitude)))


def _decode_responses(spec: FactorSpec, encoded: Array) -> Array:
    raw = [item.response_type.decode(x) for item, x in zip(spec.items, encoded, strict=True)]
    return _round_responses(spec, np.array(raw))


def _find_extreme_responses(spec: FactorSpec, raw: Array) -> tuple[Mask, Mask]:
    """Return the masks of the responses at the low end, and at the high end, of their scale."""
    ends = _round_responses(spec, np.array([[item.low, item.high] for item in spec.items]))
    return raw <= ends[:, :1], raw >= ends[:, 1:]


class _PersonFitTest:
    """Tests -2 log density of a response pattern, approximated with a Gaussian copula.

    The statistic is ``z' R⁻¹ z + Σ (-2 log p - z²)``, with the sum over ordered items. ``z`` is the
    standardized response or, for a category of probability ``p``, its normal score. The replicates
    give ``p``, the correlation matrix ``R`` and the null distribution, so the approximation affects
    only the power. Without ordered items, the statistic is the squared Mahalanobis distance.
    """

    def __init__(self, spec: FactorSpec, replicates: Array) -> None:
        self._probabilities: dict[int, Array] = {}
        for j, item in enumerate(spec.items):
            if item.response_type.is_ordinal:
                # The pseudocount keeps the statistic finite for a category that no replicate has.
                counts = np.bincount(replicates[j].astype(int), minlength=len(item.values)) + 0.5
                self._probabilities[j] = counts / counts.sum()
        scores, _ = self._compute_normal_scores(replicates)
        self._mean = scores.mean(axis=1, keepdims=True)
        self._sd = np.maximum(scores.std(axis=1, keepdims=True), 1e-3)
        z, self._corrections = self.compute_terms(replicates)
        # The ridge keeps the matrix invertible if an item is constant over the replicates.
        self._precision = np.linalg.inv(z @ z.T / z.shape[1] + 1e-6 * np.eye(len(z)))
        self._weighted = self._precision @ z
        self._complete_statistics = (z * self._weighted + self._corrections).sum(axis=0)

    def compute_terms(self, encoded: Array) -> Array:
        """Compute ``z`` and ``-2 log p - z²`` as (2, item, person), with 0 where missing."""
        scores, deviances = self._compute_normal_scores(encoded)
        z = (scores - self._mean) / self._sd
        terms = np.array([z, deviances - z**2])
        return np.where(np.isnan(terms) | np.isnan(encoded), 0.0, terms)

    def compute_p_values(self, terms: Array, mask: Mask) -> Array:
        """Compute the upper tail probabilities of people who responded to the items in `mask`."""
        z, corrections = terms
        weighted, missing = self._precision @ z, np.flatnonzero(~mask)
        # By the Schur complement, marginalizing an item costs one row and not a new quadratic form.
        covariance = np.linalg.inv(self._precision[np.ix_(missing, missing)])
        observed, reference = (
            total - np.einsum("jp,jp->p", w, covariance @ w)
            for total, w in (
                ((z * weighted + corrections).sum(axis=0), weighted[missing]),
                (self._complete_statistics, self._weighted[missing]),
            )
        )
        reference = np.sort(reference - self._corrections[missing].sum(axis=0))
        # The tolerance counts a replicate with the same responses as a tie, despite rounding.
        tail_count = len(reference) - np.searchsorted(reference, observed - 1e-7)
        return (tail_count + 1) / (len(reference) + 1)

    def _compute_normal_scores(self, encoded: Array) -> tuple[Array, Array]:
        """Compute the unstandardized ``z``, and ``-2 log p``, which is NaN if not ordered."""
        scores, deviances = encoded.copy(), np.full(encoded.shape, np.nan)
        for j, p in self._probabilities.items():
            categories = np.nan_to_num(encoded[j]).astype(int)
            scores[j] = ndtri(p.cumsum() - p / 2)[categories]
            deviances[j] = -2 * np.log(p)[categories]
        return scores, deviances


class _RunTest:
    """Tests runs of identical responses, in the data's column order and skipping missing values.

    Two kinds of run are tested. An *interior* run is not at an end of the response scale. A
    *contradictory* run is at an end, and includes items that one factor keys in opposite
    directions. Any other run is a floor or ceiling response, and is never evidence.
    """

    def __init__(self, spec: FactorSpec, replicates: Array) -> None:
        self._spec, columns = spec, list(spec.data.columns)
        self._order = np.argsort([columns.index(item.name) for item in spec.items])
        keys = np.array([item.key for item in spec.items])
        self._is_opposite = np.zeros((len(keys), len(keys)), bool)
        for scale in get_scales(spec):
            self._is_opposite[np.ix_(scale.items, scale.items)] = True
        self._is_opposite &= keys[:, None] != keys

        # Continuous replicates have no ties. Mapping their ranks to the data's quantiles gives
        # them the data's rounding and heaping.
        replicates = replicates.copy()
        for j, item in enumerate(spec.items):
            if not item.response_type.is_ordinal:
                column = spec.people.responses[:, j]
                values, count = np.sort(column[~np.isnan(column)]), replicates.shape[1]
                quantiles = values[np.arange(count) * len(values) // count]
                replicates[j, np.argsort(replicates[j], kind="stable")] = quantiles
        self._replicates = _decode_responses(spec, replicates)
        self._is_extreme = np.logical_or(*_find_extreme_responses(spec, self._replicates))

    def evaluate_runs(self, raw: Array, mask: Mask) -> tuple[Index, Mask]:
        """Return the longest run of people with the items in `mask`, and who is straight-lining."""
        items = self._order[mask[self._order]]
        is_extreme = np.logical_or(*_find_extreme_responses(self._spec, raw))
        is_opposite = np.tril(self._is_opposite[np.ix_(items, items)])
        # The latest start at which a run that ends at each position includes opposite keys.
        max_start = np.maximum.accumulate(
            np.where(is_opposite, np.arange(len(items)), -1).max(axis=1)
        )
        longest, lengths = _compute_run_lengths(raw[items], is_extreme[items], max_start)

        alpha = np.full(lengths.shape, RUN_ALPHA)
        alpha[1, lengths[1] == len(items)] = CONSTANT_ROW_ALPHA
        max_tail_counts = alpha * self._replicates.shape[1]
        tail_counts, is_significant = np.zeros(lengths.shape), lengths >= MIN_RUN_LENGTH
        for block in _RUN_BLOCKS:
            if not is_significant.any():
                break
            _, reference = _compute_run_lengths(
                self._replicates[items, block], self._is_extreme[items, block], max_start
            )
            for kind, values in enumerate(reference):
                counts = np.bincount(values, minlength=len(items) + 1)
                tail_counts[kind] += counts[::-1].cumsum()[::-1][lengths[kind]]
            is_significant &= tail_counts < max_tail_counts
        return longest, is_significant.any(axis=0)


def _compute_run_lengths(raw: Array, is_extreme: Mask, max_start: Index) -> tuple[Index, Index]:
    """Compute each column's longest run, and its longest interior and contradictory runs."""
    position = np.arange(len(raw), dtype=np.int16)[:, None]
    start = np.zeros(raw.shape, np.int16)
    start[1:] = (raw[1:] != raw[:-1]) * position[1:]
    # A loop over rows is vectorized, and several times faster than accumulate on axis 0.
    for j in range(1, len(start)):
        np.maximum(start[j - 1], start[j], out=start[j])
    length = position - start + 1
    kinds = (~is_extreme, is_extreme & (start <= max_start[:, None].astype(np.int16)))
    return length.max(axis=0), np.array([(length * kind).max(axis=0) for kind in kinds])
