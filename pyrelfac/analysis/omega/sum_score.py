"""True-score and error variance of a weighted sum of items, for each draw and person.

Arrays are float32, for which NumPy vectorizes `exp`, and are processed in blocks of draws that fit
the CPU cache. `rel` has shape (draw, person, reliability factor), `observed_mask` has shape (item,
person), and `draw_slice` selects draws.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from pyrelfac.common.arrays import Floats, iterate_draw_blocks

type ObservedMask = NDArray[np.bool_] | None

# The square of an SD beyond e^±30 would overflow or underflow float32 in later products.
_LOG_SD_LIMIT = 30.0
# A decorator. Under CPU contention, BLAS threads slow small matrix products severalfold.
limit_blas_threads = partial(ThreadpoolController().wrap, limits=1, user_api="blas")


@dataclass(frozen=True, eq=False)
class SumScore:
    """Σ_j weight_j y_j, where y = Λ η + σ e and log σ = ν_σ + Λ_σ r.

    Omega is ``true / (true + error)``.
    """

    # (item,), and the raw size of one unit of the weighted sum.
    weight: Floats
    unit: float
    # (draw, item, factor) and (draw, factor, factor).
    loading: Floats
    factor_correlation: Floats
    # (draw, item): loadings on the factor that defines the true score. None uses all factors.
    target: Floats | None
    # Whether the other factors' variance counts as error (omega2) or is excluded (omega1).
    other_factors_are_error: bool
    # (draw, item) and (draw, item, reliability factor).
    log_sd: Floats
    rel_loading: Floats
    # For each residual correlation: two item indices, and its draws with shape (draw, 1).
    residual_pairs: tuple[tuple[int, int, Floats], ...]

    @cached_property
    def reliabilities(self) -> list[int]:
        """The indices of the reliability factors with a nonzero loading on these items."""
        return np.flatnonzero(self.rel_loading.any(axis=(0, 1))).tolist()

    @limit_blas_threads()
    def omega(self, rel: Floats, observed_mask: ObservedMask = None) -> Floats:
        """Compute omega, with shape (draw, person). It is NaN if all responses are missing."""
        omega = np.empty(rel.shape[:2], np.float32)
        for people, mask in self._split_by_missingness(observed_mask):
            size = len(self.weight) * (omega.shape[1] if mask is None else mask.shape[1])
            for draw_slice in iterate_draw_blocks(len(rel), size):
                true, error = self.compute_variances(draw_slice, rel[draw_slice, people], mask)
                with np.errstate(invalid="ignore"):
                    omega[draw_slice, people] = true / (true + error)
        return omega

    @limit_blas_threads()
    def compute_standard_error(
        self, rel: Floats, factors: Floats, covariates: Floats, observed_mask: ObservedMask = None
    ) -> Floats:
        """Compute √Var(sum | η, σ) in raw units, with shape (draw, person).

        `factors` has shape (draw, person, factor), and `covariates` (1, person, covariate).
        """
        weight = self._mask_weights(observed_mask)
        variance = np.empty(rel.shape[:2], np.float32)
        for draw_slice in iterate_draw_blocks(len(rel), len(weight) * rel.shape[1]):
            variance[draw_slice] = self._compute_conditional_error(
                draw_slice, rel[draw_slice], factors[draw_slice], covariates, weight
            )
        return self.unit * np.sqrt(np.maximum(variance, 0), dtype=float)

    def compute_variances(
        self, draw_slice: slice, rel: Floats, observed_mask: ObservedMask
    ) -> tuple[Floats, Floats]:
        """Compute the true-score and error variance, each broadcastable to (draw, person)."""
        weight = self._mask_weights(observed_mask)
        error = self._compute_linear_error(draw_slice, rel, weight)
        if self.target is None:
            return self._compute_common_variance(draw_slice, weight), error
        true = (self.target[draw_slice] @ weight) ** 2
        return true, error + (
            self._compute_common_variance(draw_slice, weight) - true
        ) if self.other_factors_are_error else error

    def _split_by_missingness(
        self, observed_mask: ObservedMask
    ) -> list[tuple[slice | NDArray[np.intp], ObservedMask]]:
        """List (people, mask) passes: everyone unmasked, which is faster, then incomplete rows."""
        passes: list[tuple[slice | NDArray[np.intp], ObservedMask]] = [(slice(None), None)]
        if (
            observed_mask is not None
            and (people := np.flatnonzero(~observed_mask.all(axis=0))).size
        ):
            passes.append((people, observed_mask[:, people]))
        return passes

    def _mask_weights(self, observed_mask: ObservedMask) -> Floats:
        return (
            self.weight[:, None] if observed_mask is None else self.weight[:, None] * observed_mask
        )

    def _compute_common_variance(self, draw_slice: slice, weight: Floats) -> Floats:
        summed = self.loading[draw_slice].mT @ weight
        return (summed * (self.factor_correlation[draw_slice] @ summed)).sum(axis=1)

    def _compute_log_sd_shift(self, draw_slice: slice, rel: Floats) -> Floats:
        """Compute Λ_σ r, with shape (draw, item, person), or (draw, item, 1) if it is zero."""
        terms = (
            self.rel_loading[draw_slice, :, k, None] * np.ascontiguousarray(rel[:, None, :, k])
            for k in self.reliabilities
        )
        shift = next(terms, np.zeros_like(self.log_sd[draw_slice, :, None]))
        for term in terms:
            shift += term
        return shift

    def _compute_error_sd(self, draw_slice: slice, shift: Floats) -> Floats:
        """Compute σ in place, overwriting `shift`."""
        shift += self.log_sd[draw_slice, :, None]
        return np.exp(shift.clip(-_LOG_SD_LIMIT, _LOG_SD_LIMIT, out=shift), out=shift)

    def _compute_conditional_error(
        self, draw_slice: slice, rel: Floats, factors: Floats, covariates: Floats, weight: Floats
    ) -> Floats:
        return self._compute_linear_error(draw_slice, rel, weight)

    def _compute_linear_error(self, draw_slice: slice, rel: Floats, weight: Floats) -> Floats:
        sd = self._compute_error_sd(draw_slice, self._compute_log_sd_shift(draw_slice, rel))
        correlated_errors = [
            2 * weight[j] * weight[k] * correlation[draw_slice] * sd[:, j] * sd[:, k]
            for j, k, correlation in self.residual_pairs
        ]
        sd *= sd
        squares = weight * weight
        independent_error = (
            squares[:, 0] @ sd if weight.shape[1] == 1 else (squares * sd).sum(axis=1)
        )
        return sum(correlated_errors, independent_error)
