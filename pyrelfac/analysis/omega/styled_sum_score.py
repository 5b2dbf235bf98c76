"""Variances of a sum of ordinal items whose thresholds depend on the person's response style."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from pyrelfac.analysis.omega.bounded_sum_score import BoundedSumScore
from pyrelfac.analysis.omega.sum_score import ObservedMask
from pyrelfac.common.arrays import Floats
from pyrelfac.families.item_scores import ItemScore

# The log variances are polynomials in √w, where w = exp(-γ s). For large w they fall like -w²,
# which a polynomial in s can't approximate. Style scores are clipped to ±6, and w to a limit at
# which nearly all responses are in the middle category.
_SCORE_LIMIT, _MAX_WIDTH = 6.0, 8.0
_NODES = np.polynomial.chebyshev.chebpts1(7)
_LAGRANGE_MATRIX = np.linalg.inv(np.vander(_NODES, increasing=True)).T.astype(np.float32)


@dataclass(frozen=True, eq=False)
class StyledSumScore(BoundedSumScore):
    """A sum score conditional on the style score, which is the last column of `rel`."""

    # γ and, for each item that style applies to, c. Each has shape (draw, 1).
    style_loading: Floats
    midpoints: tuple[Floats | None, ...]

    @cached_property
    def reliabilities(self) -> list[int]:
        """The indices of the reliability factors of these items, and that of the style factor."""
        return [*self._at_nodes[0].reliabilities, self.rel_loading.shape[2] - 1]

    def compute_variances(
        self, draw_slice: slice, rel: Floats, observed_mask: ObservedMask
    ) -> tuple[Floats, Floats]:
        """Compute the true-score and error variance, each with shape (draw, person)."""
        rate, center, radius = (x[draw_slice] for x in self._node_mapping)
        t = ((np.expm1(np.minimum(rate * rel[:, :, -1], 15)) - center) / radius).clip(-1, 1)
        powers = np.ones((len(_NODES), *t.shape), np.float32)
        for n in range(1, len(_NODES)):
            np.multiply(powers[n - 1], t, out=powers[n])
        logs = np.zeros((2, *t.shape), np.float32)
        weights = np.tensordot(_LAGRANGE_MATRIX, powers, 1)
        for weight, sum_score in zip(weights, self._at_nodes, strict=True):
            logs += weight * sum_score.compute_log_variances(draw_slice, rel, observed_mask)
        return self._decode_variances(logs)

    @cached_property
    def _node_mapping(self) -> tuple[Floats, Floats, Floats]:
        """Each draw's -γ / 2, and the center and radius of its interval of √w - 1."""
        rate = -0.5 * np.maximum(self.style_loading, 1e-6)
        low = np.expm1(rate * _SCORE_LIMIT)
        high = np.expm1(np.minimum(-rate * _SCORE_LIMIT, 0.5 * math.log(_MAX_WIDTH)))
        return rate, 0.5 * (high + low), 0.5 * (high - low)

    @cached_property
    def _at_nodes(self) -> list[BoundedSumScore]:
        """The sum score of a person with each node's style score."""
        unstyled = BoundedSumScore(
            **{x.name: getattr(self, x.name) for x in fields(BoundedSumScore)}
        )
        rate, center, radius = self._node_mapping
        styles = [np.log1p(center + radius * node) / rate for node in _NODES.tolist()]
        return [replace(unstyled, scores=self._apply_style(slice(None), s)) for s in styles]

    def _apply_style(self, draw_slice: slice, style: Floats | float) -> tuple[ItemScore, ...]:
        """Return the items' scores at `draw_slice`, with the thresholds that `style` gives."""
        width = np.exp(np.clip(-self.style_loading[draw_slice] * style, -15, 15))
        scores = super()._select_scores(draw_slice)
        return tuple(
            x
            if c is None
            else replace(x, cutpoints=c[draw_slice] + width * (x.cutpoints - c[draw_slice]))
            for x, c in zip(scores, self.midpoints, strict=True)
        )

    def _select_person_scores(self, draw_slice: slice, rel: Floats) -> tuple[ItemScore, ...]:
        return self._apply_style(draw_slice, rel[:, :, -1])
