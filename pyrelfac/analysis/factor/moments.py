"""Model-implied variances and covariances at each draw, on the standardized scale."""

from functools import cached_property

import numpy as np

from pyrelfac.analysis.omega.scales import MeasurementModel
from pyrelfac.common.arrays import Array, iterate_draw_blocks
from pyrelfac.common.linalg import stack_matrix
from pyrelfac.models.factor.equations import compute_covariate_covariance


class ImpliedMoments(MeasurementModel):
    """Moments with the stacked draws on axis 0. Ordinal items enter as their latent responses."""

    _dtype = np.float64

    @cached_property
    def disturbance_sd(self) -> Array:
        """The disturbance SDs, with shape (draw, factor). An exogenous factor has 1."""
        return self.stack_matrix([self.equations.structure.disturbance_sd])[:, 0]

    @cached_property
    def rel_sd(self) -> Array:
        """The SDs over people, with shape (draw, reliability factor); 1 for ``rel(f) ~ 1``."""
        spec, scores = self.spec, self.rel_score
        with_predictors = {p.row for p in spec.parameters if p.kind in ("rel_slope", "rel_path")}
        sd = np.ones((self.draw_count, len(spec.rel_names)))
        with_predictors |= {g.reliability for g in spec.groupings if g.reliability is not None}
        for r in range(sd.shape[1]) if spec.cluster_column else with_predictors:
            for block in iterate_draw_blocks(self.draw_count, len(spec.people)):
                sd[block, r] = np.ascontiguousarray(scores[block, :, r]).std(axis=1, ddof=1)
        return sd

    def _average_sd_products(self, first: list[int], second: list[int]) -> Array:
        """Average σ_j σ_k over people, for the item pairs in `first` and `second`."""
        log_sd = self.stack_matrix([self.equations.log_sd])[:, 0]
        products = np.exp(log_sd[:, first] + log_sd[:, second])
        loading = self.stack_matrix(self.equations.rel_loading)
        loading = (loading[:, first] + loading[:, second]).astype(np.float32)
        scores = self.rel_score
        if not (self.spec.reliabilities and first):
            return products
        for block in iterate_draw_blocks(self.draw_count, len(self.spec.people) * len(first)):
            # NumPy's matmul is slow when the shared axis has length 1.
            if scores.shape[2] == 1:
                log_products = loading[block] * scores[block].swapaxes(1, 2)
            else:
                log_products = loading[block] @ scores[block].swapaxes(1, 2)
            products[block] *= np.exp(log_products, out=log_products).mean(axis=2)
        return products

    @cached_property
    def error_variance(self) -> Array:
        """The error variances averaged over people, with shape (draw, item)."""
        items = list(range(len(self.spec.items)))
        return self._average_sd_products(items, items)

    @cached_property
    def error_covariance(self) -> dict[tuple[int, int], Array]:
        """The residual covariances averaged over people, by pair of item indices."""
        pairs = self.spec.get_parameters("residual_correlation")
        products = self._average_sd_products(
            [p.row for _, p in pairs], [p.column for _, p in pairs]
        )
        return {
            (p.row, p.column): self.compute_error_correlation(p)[:, 0] * products[:, k]
            for k, (_, p) in enumerate(pairs)
        }

    @cached_property
    def _variance_components(self) -> list[tuple[Array, Array]]:
        """The items' (coefficients, covariance matrix) for disturbances, then for covariates."""
        if not self.spec.items:
            return []
        equations, structure = self.equations, self.equations.structure
        loading = self.stack_matrix(equations.loading)
        slopes = loading @ self.stack_matrix(structure.on_covariates) + self.stack_matrix(
            equations.item_slope
        )
        return [
            (
                loading @ self.stack_matrix(structure.on_disturbances),
                self.stack_matrix(equations.correlation),
            ),
            (slopes, stack_matrix(compute_covariate_covariance(self.spec), ())),
        ]

    @cached_property
    def item_variance(self) -> Array:
        """The total variances, with shape (draw, item)."""
        return sum(
            (((w @ c) * w).sum(axis=2) for w, c in self._variance_components), self.error_variance
        )

    def compute_mean_item_correlation(self) -> Array:
        """Compute the posterior mean of the items' correlation matrix."""
        sd = np.sqrt(self.item_variance)
        total = np.zeros((sd.shape[1], sd.shape[1]))
        for weights, covariance in self._variance_components:
            scaled = weights / sd[:, :, None]
            total += np.tensordot(scaled @ covariance, scaled, ([0, 2], [0, 2])) / self.draw_count
        for (j, k), covariance in self.error_covariance.items():
            total[[j, k], [k, j]] += np.mean(covariance / (sd[:, j] * sd[:, k]))
        np.fill_diagonal(total, 1)
        return total
