"""Posterior predictive replicates and test statistics of a factor model."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.analysis.factor.residuals import get_raw_responses
from pyrelfac.analysis.predictive import compute_shape_statistics
from pyrelfac.backends.numpy.factor import generate_replicates
from pyrelfac.common.arrays import Array, Index
from pyrelfac.models.draws import Draws
from pyrelfac.spec.factor.types import Item

MAX_REPLICATE_COUNT = 400
_MAX_BIN_COUNT = 30
# A residual SD needs two items, so a split-half correlation needs four.
MIN_SPLIT_HALF_ITEM_COUNT = 4
_SPLIT_COUNT = 8


@dataclass(frozen=True, eq=False)
class Histogram:
    """Bin `edges`, and the `counts` of the observed data followed by those of each replicate."""

    edges: Array
    counts: list[Index]


class PredictiveChecks:
    """Test statistics of the data and of replicates, which are generated in batches.

    Attributes
    ----------
    statistics
        By (item or factor, statistic): the observed value, followed by each replicate's.
    histograms
        By item, of its responses; by factor, of the within-person residual SDs on its items.
    """

    def __init__(self, moments: ImpliedMoments, draws: Draws, seed: int) -> None:
        spec = moments.spec
        self.spec, data = spec, get_raw_responses(spec)
        self._center, self._scale = (x.to_numpy()[:, None] for x in (data.mean(), data.std()))
        loading = moments.stack_matrix(moments.equations.loading)
        loading = np.mean(loading / np.sqrt(moments.item_variance)[:, :, None], axis=0)
        loadings = {f.name: loading[:, k] for k, f in enumerate(spec.factors) if not f.observed}
        self._loadings = {f: x for f, x in loadings.items() if np.count_nonzero(x) > 1}
        self.histograms: dict[str, Histogram] = {}
        values = defaultdict(list)
        replicate_count = min(MAX_REPLICATE_COUNT, moments.draw_count)
        replicates = generate_replicates(draws, replicate_count, np.random.default_rng(seed))
        for responses in chain([data.to_numpy().T[None]], replicates):
            for key, value in self._compute_statistics(responses[:, : len(spec.items)]):
                values[key].append(value)
        self.statistics = {key: np.concatenate(parts) for key, parts in values.items()}

    def _compute_statistics(self, responses: Array) -> Iterator[tuple[tuple[str, str], Array]]:
        standardized = (responses - self._center) / self._scale
        for name, loadings in self._loadings.items():
            item_responses, loading = standardized[:, loadings != 0], loadings[loadings != 0]
            spreads = compute_spreads(item_responses, loading)
            spreads = spreads[:, ~np.isnan(spreads[0])]
            if spreads.size:
                self._update_histogram(name, spreads, None)
                yield (name, "spread_mean"), spreads.mean(axis=1)
                yield (name, "spread_sd"), spreads.std(axis=1)
                if len(loading) >= MIN_SPLIT_HALF_ITEM_COUNT:
                    yield (
                        (name, "spread_consistency"),
                        compute_consistency(item_responses, loading),
                    )
        for item, values in zip(self.spec.items, responses.swapaxes(0, 1), strict=True):
            values = values[:, ~np.isnan(values[0])]
            self._update_histogram(item.name, values, item)
            yield from compute_shape_statistics(item.name, values)

    def _update_histogram(self, name: str, values: Array, item: Item | None) -> None:
        """Append each row's bin counts. The first row, the observed data, determines the edges."""
        if name not in self.histograms:
            self.histograms[name] = Histogram(_compute_bin_edges(values[0], item), [])
        histogram = self.histograms[name]
        histogram.counts.extend(np.histogram(row, histogram.edges)[0] for row in values)


def _compute_bin_edges(values: Array, item: Item | None) -> Array:
    """Compute one bin per category, or equal-width bins that extend past the range of `values`."""
    if item is not None and item.response_type.is_ordinal:
        scores, half_widths = np.array(item.values), np.diff(item.values) / 2
        return np.r_[
            scores[0] - half_widths[0], scores[:-1] + half_widths, scores[-1] + half_widths[-1]
        ]
    width = np.ptp(values) / min(_MAX_BIN_COUNT, int(np.sqrt(len(values))) + 2) or 1.0
    start = 0.0 if item is None else values.min() - 2 * width
    if item is not None and np.all(values == np.round(values)):
        # An integer width avoids aliasing, since each bin then covers equally many integers.
        width = np.ceil(width)
        start = values.min() - 0.5 - 2 * width
    return np.arange(start, values.max() + 3 * width, width)


def compute_spreads(responses: Array, loading: Array) -> Array:
    """Compute the residual SD from regressing each person's `responses` on `loading`.

    `responses` is centered, has shape (data set, item, person) and is NaN where missing. The result
    has shape (data set, person), and is NaN for a person with fewer than two responses.
    """
    return _compute_subset_spreads(responses, loading, np.ones((1, len(loading))))[:, 0]


def compute_consistency(responses: Array, loading: Array) -> Array:
    """Compute the split-half correlation of the residual SDs, for each data set.

    Neither half's residual SD depends on the factor score, so the correlation is 0 for independent
    errors, whatever their skewness or kurtosis. It is positive only if a person's error SD is
    shared across items. A square-root transform limits the influence of outliers.
    """
    item_count = len(loading)
    permutations = np.random.default_rng(0).permuted(
        np.tile(np.arange(item_count), (4 * _SPLIT_COUNT, 1)), axis=1
    )
    halves = permutations < item_count // 2
    splits = np.array(list(dict.fromkeys(map(tuple, halves == halves[:, :1])))[:_SPLIT_COUNT])
    first, second = (
        np.sqrt(_compute_subset_spreads(responses, loading, 1.0 * s)) for s in (splits, ~splits)
    )
    is_complete = ~np.isnan(first + second)
    person_count = np.maximum(is_complete.sum(axis=2, keepdims=True), 1)
    a, b = (np.where(is_complete, x, 0) for x in (first, second))
    a, b = ((x - x.sum(axis=2, keepdims=True) / person_count) * is_complete for x in (a, b))
    # Pooling the sums weights each split by its number of people with both halves observed.
    with np.errstate(invalid="ignore"):
        return np.sum(a * b, (1, 2)) / np.sqrt(np.sum(a * a, (1, 2)) * np.sum(b * b, (1, 2)))


def _compute_subset_spreads(responses: Array, loading: Array, subsets: Array) -> Array:
    """Compute residual SDs, with shape (data set, subset, person), for 0/1 item masks `subsets`.

    All data sets must have the same missing values.
    """
    observed = 1.0 * ~np.isnan(responses[0])
    filled = np.where(observed, responses, 0)
    explained_squares = ((subsets * loading) @ filled) ** 2 / (
        (subsets * loading**2) @ observed + 1e-12
    )
    degrees_of_freedom = subsets @ observed - 1
    residual_squares = np.maximum(subsets @ filled**2 - explained_squares, 0)
    return np.sqrt(residual_squares / np.where(degrees_of_freedom > 0, degrees_of_freedom, np.nan))
