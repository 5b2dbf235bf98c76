"""Error distributions and style thresholds from SciPy, sharing no arithmetic with the package."""

import numpy as np
from scipy import stats


def build_johnson_su(tail, skew):
    """Return SciPy's Johnson SU distribution of ``sinh(tail·z + skew)``, standardized."""
    slope = np.sqrt(tail**2 + 1e-6)
    shapes = -skew / slope, 1 / slope
    mean, variance = stats.johnsonsu.stats(*shapes)
    return stats.johnsonsu(*shapes, -mean / np.sqrt(variance), 1 / np.sqrt(variance))


def build_error_distributions(spec, parameter):
    """Map each item's index to its Johnson SU distribution. Items with normal errors are absent."""
    values = dict(zip((p.name for p in spec.parameters), parameter, strict=True))
    return {
        j: build_johnson_su(values["error() ~ tail"], 0.0)
        if item.kind == "ordered"
        else build_johnson_su(*(values[f"error({item.name}) ~ {x}"] for x in ("tail", "skew")))
        for j, item in enumerate(spec.items)
        if item.errors == "johnson_su"
    }


def convert_to_normal(distribution, error):
    """Return the normal scores of `error`, using the smaller tail probability for precision."""
    lower, upper = (np.maximum(f(error), 1e-300) for f in (distribution.cdf, distribution.sf))
    return np.where(lower < upper, stats.norm.ppf(lower), stats.norm.isf(upper))


def convert_from_normal(distribution, z):
    """Return the quantiles of `distribution` at the normal scores `z`."""
    return distribution.ppf(stats.norm.cdf(z))


def compute_styled_thresholds(item, thresholds, log_extremity):
    """Compute c + w (τ - c), with a row for each value of γ s.

    c is the mean of the thresholds nearest to the middle of the item's response scale.
    """
    thresholds = thresholds[: len(item.values) - 1]
    distances = np.abs(np.add(item.values[:-1], item.values[1:]) - item.low - item.high)
    midpoint = thresholds[distances == distances.min()].mean()
    return midpoint + np.multiply.outer(np.exp(-log_extremity), thresholds - midpoint)
