"""Test whether items' categories are in the order that the responses imply.

On an ordinal scale, the mean rest score is monotonic in an item's category, whatever the item's
key. So a significant increase together with a significant decrease violates the order.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pyrelfac.common.arrays import Array, Index
from pyrelfac.data.rest_scores import compute_optimal_rest_scores, compute_rank_rest_scores

# A significant difference exceeds this many SDs of the rest score, and this z statistic.
MIN_DIFFERENCE = 0.5
MIN_Z_SCORE = 4.0
# For one item, or a rest score that omits a category: careless responses alone reach 0.7 there.
_STRICT_MIN_DIFFERENCE = 0.9
# A category that fewer people chose is not tested.
_MIN_PERSON_COUNT = 5
# Omitting a more frequent category from the rest score would distort the items' keys.
_MAX_MASKED_SHARE = 0.25
# The most categories at one end that are reported as missing-value codes.
_MAX_OUTLIER_COUNT = 3


@dataclass(frozen=True)
class OrderViolation:
    """Non-monotonic rest scores of items that share their categories."""

    items: tuple[int, ...]
    # The categories in use, sorted by mean rest score.
    order: tuple[int, ...]
    # The end categories without which the order is monotonic; empty if there are none.
    outliers: tuple[int, ...]
    # The largest significant difference against the scale's direction, in SDs.
    decrease: float


def find_order_violations(
    codes: Index, groups: Sequence[Sequence[int]], alphabetical_items: Collection[int] = ()
) -> list[OrderViolation]:
    """Return at most one violation for each of `groups`.

    Parameters
    ----------
    codes
        (people, items): each response's category from 0, or -1 if it is missing.
    groups
        Indices of items whose codes have the same meaning. Items in no group contribute only to
        the rest scores.
    alphabetical_items
        The items whose categories are in alphabetical order, which is no evidence of a true order.
    """
    ranked = compute_rank_rest_scores(codes)
    get_optimal = cache(lambda: compute_optimal_rest_scores(codes, groups))

    def test_group(items: list[int]) -> Iterator[OrderViolation | None]:
        counts = np.sum(codes[:, items, None] == np.arange(codes.max() + 1), axis=0)
        categories = np.flatnonzero(counts.sum(axis=0))
        if len(categories) < 3:
            return
        # Where reliability varies, the optimal scores may contrast both ends with the middle. So
        # they must change direction twice, unless the given order is arbitrary.
        if items[0] in alphabetical_items:
            yield _Contrasts(codes, get_optimal(), items).find_violation()
        elif len(categories) > 3:
            yield _Contrasts(codes, get_optimal(), items).find_violation(min_reversal_count=2)
        if len(items) == 1:
            yield _Contrasts(codes, ranked, items).find_violation(_STRICT_MIN_DIFFERENCE)
            return
        yield _Contrasts(codes, ranked, items).find_violation()
        # People who choose a code for many items make its rest score extreme, unless the rest
        # score omits that code.
        for end in categories[[0, -1]].tolist():
            if np.all(counts[:, end] <= _MAX_MASKED_SHARE * counts.sum(axis=1)):
                masked = codes.copy()
                masked[:, items] = np.where(codes[:, items] == end, -1, codes[:, items])
                contrasts = _Contrasts(codes, compute_rank_rest_scores(masked), items)
                violation = contrasts.find_violation(_STRICT_MIN_DIFFERENCE)
                yield violation if violation and violation.outliers == (end,) else None
        for j in items if len(categories) > 3 else ():
            yield _Contrasts(codes, get_optimal(), [j]).find_violation(min_reversal_count=2)

    return [x for group in groups if (x := next(filter(None, test_group(list(group))), None))]


class _Contrasts:
    """Differences in mean rest score between categories, taken within items and then pooled.

    Pooling the means instead would confound a category with the difficulty of the items.
    """

    def __init__(self, codes: Index, rest_scores: Array, items: list[int]) -> None:
        self.items = tuple(items)
        rest = rest_scores[:, items]
        self.codes = np.where(np.isnan(rest), -1, codes[:, items])
        is_observed, size = self.codes >= 0, int(codes.max()) + 1
        cells, shape = self.codes + size * np.arange(len(items)), (len(items), size)
        self.counts, sums = (
            np.bincount(cells[is_observed], weights, size * len(items)).reshape(shape)
            for weights in (None, rest[is_observed])
        )
        means = sums / np.maximum(self.counts, 1)
        self.residuals = np.where(is_observed, rest - means.ravel()[cells], 0.0)
        residual_count = is_observed.sum() - np.count_nonzero(self.counts)
        self.variance = np.sum(self.residuals**2) / residual_count if residual_count else 1.0
        first, second = self.counts[:, :, None], self.counts[:, None, :]
        self.item_weights = first * second / np.maximum(first + second, 1)
        self.weights = self.item_weights.sum(axis=0)
        # [a, b]: the mean of category b minus that of category a.
        self.differences = np.sum(self.item_weights * (means[:, None] - means[:, :, None]), axis=0)
        self.differences /= np.where(self.weights > 0, self.weights, 1)

    def find_violation(
        self, min_difference: float = MIN_DIFFERENCE, min_reversal_count: int = 1
    ) -> OrderViolation | None:
        """Return a violation if the means change direction `min_reversal_count` times or more."""
        signs = self._test_differences(min_difference, MIN_Z_SCORE, min_reversal_count)
        if _count_reversals(signs) < min_reversal_count:
            return None
        return self._build_violation(signs, self._find_outliers())

    def _test_differences(
        self, min_difference: float, min_z_score: float, min_reversal_count: int = 0
    ) -> NDArray[np.int64]:
        """Return the sign of each significant difference [a, b] with a < b, and 0 elsewhere."""
        # Treating responses as independent bounds z, and avoids most standard errors.
        is_candidate = (np.abs(self.differences) > min_difference) & (
            self.differences**2 * self.weights > min_z_score**2 * self.variance
        )
        signs = np.triu(np.sign(self.differences) * is_candidate).astype(np.int64)
        if _count_reversals(signs) >= min_reversal_count:
            for a, b in np.argwhere(signs):
                signs[a, b] *= abs(self.differences[a, b]) > min_z_score * self._compute_se(a, b)
        return signs

    def _compute_se(self, a: int, b: int) -> float:
        """Compute the standard error of a difference, clustered by person."""
        coefficients = (self.codes == b) / np.maximum(self.counts[:, b], 1)
        coefficients -= (self.codes == a) / np.maximum(self.counts[:, a], 1)
        coefficients *= self.item_weights[:, a, b] / self.weights[a, b]
        if min(np.any(self.codes == c, axis=1).sum() for c in (a, b)) < _MIN_PERSON_COUNT:
            return np.inf
        # The sandwich estimate is too small for a rare category, so the model's is a lower bound.
        sandwich = np.sum(np.sum(coefficients * self.residuals, axis=1) ** 2)
        return float(np.sqrt(max(sandwich, self.variance * np.sum(coefficients.sum(axis=1) ** 2))))

    def _find_outliers(self) -> tuple[int, ...]:
        """Return the fewest end categories without which not even a weak violation remains."""
        signs = self._test_differences(MIN_DIFFERENCE / 2, MIN_Z_SCORE / 2)
        used = np.flatnonzero(self.counts.sum(axis=0))
        for count in range(1, min(_MAX_OUTLIER_COUNT, len(used) - 2) + 1):
            candidates = []
            for low_count in range(count + 1):
                kept = used[low_count : len(used) - count + low_count]
                pairs = np.ix_(kept, kept)
                if not _count_reversals(signs[pairs]):
                    candidates.append((np.abs(self.differences[pairs]).max(), kept.tolist()))
            if candidates:
                return tuple(np.setdiff1d(used, max(candidates)[1]).tolist())
        return ()

    def _build_violation(
        self, signs: NDArray[np.int64], outliers: tuple[int, ...]
    ) -> OrderViolation:
        # The weighted least-squares means that reproduce the pairwise differences.
        laplacian = np.diag(self.weights.sum(axis=1)) - self.weights
        means = np.linalg.lstsq(laplacian, np.sum(self.weights * self.differences, axis=0))[0]
        used = np.flatnonzero(self.counts.sum(axis=0))
        kept = np.setdiff1d(used, outliers)
        direction = 1 if means[kept[-1]] >= means[kept[0]] else -1
        return OrderViolation(
            self.items,
            tuple(used[np.argsort(direction * means[used])].tolist()),
            outliers,
            float(np.abs(self.differences[signs == -direction]).max()),
        )


def _count_reversals(signs: NDArray[np.int64]) -> int:
    """Count the changes of direction in the longest sequence of non-overlapping differences."""
    if not ((signs > 0).any() and (signs < 0).any()):
        return 0
    # Per direction and category: the longest alternating sequence that ends there or earlier.
    lengths = {1: np.zeros(len(signs), dtype=int), -1: np.zeros(len(signs), dtype=int)}
    for a, b in np.argwhere(signs):
        sign = int(signs[a, b])
        lengths[sign][b:] = np.maximum(lengths[sign][b:], lengths[-sign][a] + 1)
    return max(1, int(max(lengths[1][-1], lengths[-1][-1])) - 1)
