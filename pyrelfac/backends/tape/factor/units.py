"""Convert the initial estimates' latent responses, of unit variance, to the model's units."""

import numpy as np

from pyrelfac.backends.tape.factor.initial_estimates import InitialEstimates
from pyrelfac.common.linalg import Vector, quadratic_form
from pyrelfac.common.ops import Value, is_zero
from pyrelfac.models.factor.equations import FactorEquations


class ResponseUnits:
    """The conversion at the parameters of `equations`.

    Attributes
    ----------
    sds
        The SD of each item's latent response in the model.
    """

    def __init__(self, equations: FactorEquations, items: InitialEstimates) -> None:
        self._equations, self._items = equations, items
        psi = equations.structure.compute_factor_correlation()
        self.sds = [
            np.sqrt(np.exp(2.0 * equations.log_sd[j]) + quadratic_form(row, psi, row))
            if equations.spec.items[j].response_type.is_ordinal
            else float(items.scale[j])
            for j, row in enumerate(equations.loading)
        ]

    def convert(self, j: int, value: Value) -> Value:
        """Convert a latent response to item `j`."""
        if thresholds := self._equations.thresholds[j]:
            middle = sum(thresholds) / len(thresholds)
            return self.sds[j] * (value - self._items.thresholds[j].mean()) + middle
        return self.sds[j] * value + self._items.center[j]

    def linearize_log_scale(self, k: int) -> tuple[Value, Vector]:
        """Return the intercept and the slopes on r and s of the `k`-th log residual scale."""
        equations, spec = self._equations, self._equations.spec
        if k == spec.style_index:
            return 0.0, equations.style_loading
        items = [j for j, row in enumerate(equations.rel_loading) if not is_zero(row[k])]
        level = sum(
            equations.log_sd[j] - np.log(self.sds[j] * self._items.error_sd[j]) for j in items
        )
        style_share = np.mean([spec.items[j].has_style for j in items]).item()
        slopes = [loading * style_share for loading in equations.style_loading]
        slopes[k] = sum(equations.rel_loading[j][k] for j in items) / len(items)
        return level / len(items), slopes
