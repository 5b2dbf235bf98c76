"""The families of binary, count and ordered outcomes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import ClassVar

import numpy as np
from scipy.special import expit, gammaln, ndtr

from pyrelfac.common.arrays import Array
from pyrelfac.common.linalg import LOG_SQRT_TWO_PI
from pyrelfac.common.ops import Value, log_gamma, log_normal_interval, softplus, take
from pyrelfac.families.base import Family, Information, Predictors, SufficientStatistics, Support
from pyrelfac.families.response_types import UNBOUNDED

# NumPy can't draw a count with a mean near 2⁶³, which the tail of a prior may have.
_MAX_POISSON_MEAN = 1e18


class Bernoulli(Family):
    """Binary responses, with the logit link."""

    name, title, has_scale, is_linear = "bernoulli", "Bernoulli", False, True
    support: ClassVar[Support] = "binary"
    link_units, equation = "log odds", "logit P({y}) = mu"

    def compute_log_density(self, data: SufficientStatistics, p: Predictors) -> Value:
        return (data.count * data.y) * p.location - data.count * softplus(p.location)

    def compute_information(self, p: Predictors) -> Information:
        return expit(p.location) * expit(-p.location), 0.0, 0.0

    def draw(self, rng: np.random.Generator, p: Predictors, trials: Value) -> Array:
        return rng.binomial(np.asarray(trials, int), expit(p.location)).astype(float)

    def compute_expected_response(self, p: Predictors, scores: Sequence[float]) -> Value:
        return expit(p.location)

    def get_pymc_distribution(self, p: Predictors, trials: Value) -> tuple[str, dict[str, Value]]:
        return "Bernoulli", {"logit_p": p.location}


class Binomial(Bernoulli):
    """The number of successes in a known number of trials, with the logit link."""

    name, title, support = "binomial", "Binomial", "successes"
    equation = "{y} ~ Binomial(trials, p)\nlogit p = mu"

    def compute_log_constant(self, y: Array, trials: Value) -> Value:
        return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)

    def get_pymc_distribution(self, p: Predictors, trials: Value) -> tuple[str, dict[str, Value]]:
        return "Binomial", {"n": np.asarray(trials, int), "logit_p": p.location}


class Poisson(Family):
    """Counts whose variance is their mean, with the log link."""

    name, title, support, has_scale, is_linear = "poisson", "Poisson", "count", False, True
    link_units, equation = "log units", "{y} ~ Poisson(exp(mu))"

    def compute_log_density(self, data: SufficientStatistics, p: Predictors) -> Value:
        return (data.count * data.y) * p.location - data.count * np.exp(p.location)

    def compute_log_constant(self, y: Array, trials: Value) -> Value:
        return -gammaln(y + 1)

    def compute_information(self, p: Predictors) -> Information:
        return np.exp(p.location), 0.0, 0.0

    def draw(self, rng: np.random.Generator, p: Predictors, trials: Value) -> Array:
        return np.asarray(rng.poisson(np.fmin(np.exp(p.location), _MAX_POISSON_MEAN)), float)

    def compute_expected_response(self, p: Predictors, scores: Sequence[float]) -> Value:
        return np.exp(p.location)

    def get_pymc_distribution(self, p: Predictors, trials: Value) -> tuple[str, dict[str, Value]]:
        return "Poisson", {"mu": np.exp(p.location)}


class NegativeBinomial(Poisson):
    """Counts of mean μ and variance μ + μ² / shape. The scale is 1 / √shape."""

    name, title, has_scale, is_linear = "negbinomial", "Negative binomial", True, False
    equation = "{y} ~ NegativeBinomial(mean=exp(mu), shape=1/{scale}^2)"
    scale_name = "dispersion"

    def compute_log_density(self, data: SufficientStatistics, p: Predictors) -> Value:
        shape, log_odds = np.exp(2.0 * p.log_precision), p.location - 2.0 * p.log_precision
        total = data.y + shape
        kernel = data.y * log_odds - total * softplus(log_odds)
        return data.count * (kernel + (log_gamma(total) - log_gamma(shape)))

    def compute_information(self, p: Predictors) -> Information:
        # The scale's has no closed form. This is its limit both for large and for small means.
        share = expit(p.location - 2.0 * p.log_precision)
        return np.exp(2.0 * p.log_precision) * share, 0.0, 2.0 * share * share

    def draw(self, rng: np.random.Generator, p: Predictors, trials: Value) -> Array:
        shape = np.exp(2.0 * p.log_precision)
        with np.errstate(divide="ignore"):
            log_mean = p.location + np.log(rng.gamma(shape, 1 / shape, np.shape(p.location)))
        return super().draw(rng, Predictors(log_mean), trials)

    def get_pymc_distribution(self, p: Predictors, trials: Value) -> tuple[str, dict[str, Value]]:
        arguments = {"mu": np.exp(p.location), "alpha": np.exp(2.0 * p.log_precision)}
        return "NegativeBinomial", arguments

    def report_parameters(self, scale: Value, shape: Sequence[Value]) -> dict[str, Value]:
        return {"shape": scale**-2.0}

    def read_parameters(self, values: Mapping[str, float]) -> tuple[float, list[float]]:
        return values["shape"] ** -0.5, []


class Cumulative(Family):
    """The index of the interval between thresholds in which a normal latent response lies."""

    name, title, support, shape_kind = "cumulative", "Cumulative", "ordinal", "threshold"
    link_units = "latent error SDs"
    equation = "P({y} is in category k or below) = Phi((t[k] - mu)/{scale})"

    def compute_log_density(self, data: SufficientStatistics, p: Predictors) -> Value:
        edges, index = [-UNBOUNDED, *p.shape, UNBOUNDED], np.asarray(data.y).astype(np.int64)
        precision = np.exp(p.log_precision)
        lower, upper = (
            precision * ((take(edges, k) if k.ndim else edges[k]) - p.location)
            for k in (index, index + 1)
        )
        return data.count * log_normal_interval(lower, upper)

    def compute_information(self, p: Predictors) -> Information:
        precision = np.exp(p.log_precision)
        limits = [precision * (edge - p.location) for edge in (-UNBOUNDED, *p.shape, UNBOUNDED)]
        location = both = scale = 0.0
        for lower, upper in pairwise(limits):
            log_mass = log_normal_interval(lower, upper)
            # Each density over the root of the category's probability.
            a, b = (np.exp(-0.5 * (z * z + log_mass) - LOG_SQRT_TWO_PI) for z in (lower, upper))
            first, second = precision * (a - b), upper * b - lower * a
            location, both, scale = location + first**2, both + first * second, scale + second**2
        return location, both, scale

    def draw(self, rng: np.random.Generator, p: Predictors, trials: Value) -> Array:
        latent = rng.normal(p.location, np.exp(-p.log_precision))
        return np.sum([latent > threshold for threshold in p.shape], axis=0, dtype=float)

    def compute_expected_response(self, p: Predictors, scores: Sequence[float]) -> Value:
        precision, steps = np.exp(p.log_precision), zip(np.diff(scores), p.shape, strict=True)
        return scores[0] + sum(step * ndtr(precision * (p.location - t)) for step, t in steps)

    def get_pymc_distribution(self, p: Predictors, trials: Value) -> tuple[str, dict[str, Value]]:
        arguments = {"eta": p.location, "cutpoints": list(p.shape), "compute_p": False}
        return "OrderedProbit", arguments | {"sigma": np.exp(-p.log_precision)}
