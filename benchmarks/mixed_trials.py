"""Trials from each family, generated with NumPy and SciPy alone, for the other benchmarks."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

FAMILIES = [
    *("student", "lognormal", "shifted_lognormal", "exgaussian"),
    *("binomial", "poisson", "negbinomial", "cumulative"),
]
BINOMIAL_SIZE = 4
# `sds` are those of the intercept, of the slope of x and of rel.
TYPICAL = {"intercept": 0.0, "slope": 0.2, "log_sd": -0.7, "sds": [0.4, 0.15, 0.25]}
TYPICAL |= {"nu": 4.0, "shift": 0.8, "tail_ratio": 2.0, "threshold": [-0.9, 0.0, 0.9]}
TYPICAL |= {"correlation": np.eye(3)}


def has_rel(family):
    return family not in ("binomial", "poisson")


def get_model_text(family, *, bar="|", rel=True):
    left = f"y | trials({BINOMIAL_SIZE})" if family == "binomial" else "y"
    return f"{left} ~ x + (1 + x {bar} id)" + "; rel(y) ~ (1 | id)" * (rel and has_rel(family))


def draw_effects(rng, values, person_count):
    covariance = np.outer(values["sds"], values["sds"]) * values["correlation"]
    return rng.multivariate_normal(np.zeros(3), covariance, person_count)


def compute_predictors(family, values, effects, x):
    """Return the location and the scale, for a row of `effects` and a value of `x` each."""
    location = values["intercept"] + effects[:, 0] + (values["slope"] + effects[:, 1]) * x
    if family == "cumulative":
        return location - values["intercept"], np.exp(-effects[:, 2])
    return location, np.exp(values["log_sd"] - effects[:, 2])


def simulate_trials(rng, family, values, effects, trial_count):
    """Simulate `trial_count` rows for each person. x has two values, a mean of 0 and an SD of 1."""
    person = np.repeat(np.arange(len(effects)), trial_count)
    n = len(person)
    x = np.resize([-1.0, 1.0], n) * np.sqrt((n - 1) / n)
    mu, scale = compute_predictors(family, values, effects[person], x)
    match family:
        case "student":
            y = mu + scale * rng.standard_t(values["nu"], n)
        case "lognormal" | "shifted_lognormal":
            y = rng.lognormal(mu, scale) + values["shift"] * (family != "lognormal")
        case "exgaussian":
            beta = scale * values["tail_ratio"]
            y = rng.normal(mu - beta, scale) + rng.exponential(beta)
        case "binomial":
            y = rng.binomial(BINOMIAL_SIZE, expit(mu))
        case "poisson":
            y = rng.poisson(np.exp(mu))
        case "negbinomial":
            y = rng.negative_binomial(scale**-2, 1 / (1 + np.exp(mu) * scale**2))
        case "cumulative":
            y = np.digitize(rng.normal(mu, scale), values["threshold"]) + 1
    return pd.DataFrame({"id": person, "x": x, "y": y})


def compute_outcome_effects(family, values, effects):
    """Compute each person's expected outcome at x = 1, minus that at x = -1."""

    def compute_mean(x):
        mu, scale = compute_predictors(family, values, effects, x)
        match family:
            case "lognormal" | "shifted_lognormal":
                return np.exp(mu + scale**2 / 2)
            case "binomial":
                return expit(mu)
            case "poisson" | "negbinomial":
                return np.exp(mu)
            case "cumulative":
                return sum(ndtr((mu - threshold) / scale) for threshold in values["threshold"])
        return mu

    return compute_mean(1.0) - compute_mean(-1.0)
