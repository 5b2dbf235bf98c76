"""Divide the variation in the size of errors between reliability, style and the errors' shape.

Each source multiplies the errors' kurtosis by exp(4 v), where v is the variance of a log scale.
So the three variances add, and an error distribution has the v of a scale mixture like it.
"""

import numpy as np

from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.common.arrays import Array


def compute_scatter_variances(moments: ImpliedMoments) -> dict[str, Array]:
    """Compute the draws of each source's v, averaged over the items with a reliability factor."""
    spec, equations, rel_sd = moments.spec, moments.equations, moments.rel_sd
    items = sorted({p.row for _, p in spec.get_parameters("rel_loading")})
    if not items:
        return {}
    loading = moments.stack_matrix([equations.rel_loading[j] for j in items]) * rel_sd[:, None]
    variances = {"reliability": np.square(loading).sum(axis=2).mean(axis=1)}
    style_share = np.mean([spec.items[j].has_style for j in items])
    if spec.style_index is not None and style_share:
        style = equations.style_loading[-1][:, 0] * rel_sd[:, -1]
        variances["response style"] = style_share * np.square(style)
    if errors := [equations.errors[j] for j in items if not equations.errors[j].is_normal]:
        logs = [np.log(error.compute_kurtosis()[:, 0] / 3) for error in errors]
        variances["error shape"] = np.maximum(sum(logs), 0) / (4 * len(items))
    return variances
