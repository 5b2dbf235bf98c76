"""Find where a mixed model's replicates contradict its outcome, and name a family to try."""

import numpy as np
import pandas as pd

from pyrelfac.common.arrays import Array
from pyrelfac.data.missing import MAX_SCALE_POINTS
from pyrelfac.spec.mixed.types import MixedSpec, Outcome

# The share of replicated responses that may be impossible.
_MAX_IMPOSSIBLE_SHARE = 0.005
# A statistic is missed by this many SDs of its replicates, and by its own tolerance.
_MIN_Z_SCORE = 3.5
_SKEW_TOLERANCE, _LOG_TAIL_TOLERANCE, _LOG_SPREAD_TOLERANCE = 0.08, 0.1, 0.05
# The share by which the replicates may miss a covariate's association with the outcome.
_SLOPE_TOLERANCE = 0.1
_ZERO_TOLERANCE = 0.02
# Whole numbers that start above this are measurements, such as milliseconds, and not counts.
_MAX_SMALLEST_COUNT = 10

# By family: what to try if the data have a longer right tail, and if they have a shorter one.
_SKEW_ALTERNATIVES = {
    "gaussian": (["exgaussian", "shifted_lognormal"], []),
    "student": (["exgaussian", "shifted_lognormal"], []),
    "lognormal": (["shifted_lognormal", "exgaussian"], ["exgaussian", "student"]),
    "log_student": (["shifted_lognormal", "exgaussian"], ["exgaussian", "student"]),
    "shifted_lognormal": (["exgaussian"], ["exgaussian", "student"]),
    "exgaussian": (["shifted_lognormal"], ["student"]),
}
_TAIL_ALTERNATIVES = {"gaussian": "student", "lognormal": "log_student"}


def describe_misfits(spec: MixedSpec, replicates: Array) -> list[str]:
    """Describe how the (replicate, row) `replicates` miss the outcome's distribution and slopes."""
    outcome = spec.outcome
    if outcome.levels:
        return []
    codes, values = spec.groupings[spec.person].codes, np.vstack([outcome.raw, replicates])
    if outcome.trials is not None:
        values /= outcome.trials
    by_person = pd.DataFrame(values.T).groupby(codes)
    deviations = values - by_person.mean().to_numpy().T[:, codes]
    if outcome.family.is_continuous:
        centered = values - by_person.median().to_numpy().T[:, codes]
        distribution = _describe_range(outcome, replicates) or _describe_shape(outcome, centered)
        messages = [distribution, _describe_slopes(spec, deviations)]
    else:
        messages = [_describe_zeros(outcome, values) or _describe_dispersion(outcome, deviations)]
    return [message for message in messages if message]


def _get_direction(statistics: Array, tolerance: float) -> int:
    """Return +1 or -1 if the data's statistic, the first, lies above or below the replicates'."""
    difference = statistics[0] - statistics[1:].mean()
    is_missed = abs(difference) > max(tolerance, _MIN_Z_SCORE * statistics[1:].std())
    return int(np.sign(difference)) if is_missed else 0


def _suggest(*names: str) -> str:
    return f"Try {' or '.join(f'family={name!r}' for name in names)}"


def _describe_range(outcome: Outcome, replicates: Array) -> str | None:
    y, points = outcome.name, np.unique(outcome.raw)
    is_whole = np.allclose(points, np.round(points), rtol=0, atol=1e-6)
    low, high = points[[0, -1]].round(6)
    if is_whole and high - low < MAX_SCALE_POINTS:
        share = np.mean((replicates < low - 0.5) | (replicates > high + 0.5))
        hint = f"{_suggest('cumulative')} if it is a rating, and 'poisson' if it is a count."
        problem = f"lie outside {low + 0:g} to {high:g}"
    elif low >= 0:
        share, problem = np.mean(replicates < 0), "are negative, which no observed value is"
        if is_whole and low <= _MAX_SMALLEST_COUNT:
            hint = f"{_suggest('negbinomial')} if it is a count."
        elif low > 0:
            hint = f"{_suggest('lognormal', 'shifted_lognormal')}."
        else:
            hint = f"{_suggest('lognormal')} on the rows above 0."
    else:
        return None
    if share <= _MAX_IMPOSSIBLE_SHARE:
        return None
    return f"{share:.1%} of the model's replicates of {y} {problem}. {hint}"


def _describe_shape(outcome: Outcome, deviations: Array) -> str | None:
    """Compare quantiles of the deviations from people's medians, which heavy tails leave stable."""
    name, y = outcome.family.name, outcome.name
    quantiles = np.quantile(deviations, [0.005, 0.025, 0.25, 0.5, 0.75, 0.975, 0.995], axis=1)
    lowest, low, first, median, third, high, highest = quantiles
    if np.any(third <= first):
        return None
    skew = (high + low - 2 * median) / (high - low)
    if direction := _get_direction(skew, _SKEW_TOLERANCE):
        names = _SKEW_ALTERNATIVES[name][direction < 0]
        names = [x for x in names if outcome.raw.min() > 0 or "log" not in x]
        hint = f"{_suggest(*names)}." if names else ""
        if skew[0] < -_SKEW_TOLERANCE:
            hint = f"{_suggest('exgaussian')} on a column that holds -{y}."
        return (
            f"{y} is {'more' if direction > 0 else 'less'} right-skewed than the model's "
            f"replicates "
            f"(quantile skewness {skew[0]:.2f} against {skew[1:].mean():.2f}). {hint}"
        ).strip()
    tails = np.log((highest - lowest) / (third - first))
    if name in _TAIL_ALTERNATIVES and _get_direction(tails, _LOG_TAIL_TOLERANCE) > 0:
        hint = _suggest(_TAIL_ALTERNATIVES[name])
        return f"{y} has heavier tails than the model's replicates. {hint}, or a rel() line."
    return None


def _describe_slopes(spec: MixedSpec, deviations: Array) -> str | None:
    """Find a covariate whose effect on the mean is missed, as when it also lengthens the tail."""
    for name, products in zip(spec.mean.names, (deviations @ spec.mean.values).T, strict=True):
        tolerance = max(_SLOPE_TOLERANCE * abs(products[0]), 1e-9 * np.abs(deviations[0]).sum())
        if _get_direction(products, tolerance):
            y = spec.outcome.name
            return (
                f"The replicates have {products[1:].mean() / products[0]:.0%} of the data's "
                f"association "
                f"of {y} with {name}, within people. If that covariate changes the spread or the "
                f"tail too, add it to rel({y})."
            )
    return None


def _describe_zeros(outcome: Outcome, values: Array) -> str | None:
    """Find excess zeros where the family has a dispersion, which would otherwise explain them."""
    shares = np.mean(values == 0, axis=1)
    if not outcome.family.has_scale or _get_direction(shares, _ZERO_TOLERANCE) <= 0:
        return None
    return (
        f"{outcome.name} is 0 in {shares[0]:.0%} of the rows, but in {shares[1:].mean():.0%} of "
        f"the "
        f"model's replicates. No family has extra zeros: fit whether {outcome.name} is 0 as a "
        "Bernoulli outcome of its own."
    )


def _describe_dispersion(outcome: Outcome, deviations: Array) -> str | None:
    spreads = deviations.std(axis=1)
    if not spreads.all() or not (
        direction := _get_direction(np.log(spreads), _LOG_SPREAD_TOLERANCE)
    ):
        return None
    if direction < 0:
        hint = f"{_suggest('cumulative')}, or trials() if the counts have a maximum."
    elif outcome.family.name == "poisson":
        hint = f"{_suggest('negbinomial')}."
    else:
        hint = "Add a group term for whatever else varies between a person's rows."
    return (
        f"{outcome.name} varies {spreads[0] / spreads[1:].mean():.2f} times as much within a "
        f"person "
        f"as in the model's replicates, so RMU may be too {'high' if direction > 0 else 'low'}. "
        f"{hint}"
    )
