"""The families of continuous outcomes, such as reaction times."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy.special import log_ndtr, softmax

from pyrelfac.common.arrays import Array
from pyrelfac.common.linalg import LOG_SQRT_TWO_PI
from pyrelfac.common.ops import Value, log_gamma, log_normal_interval
from pyrelfac.families.base import Family, Information, Predictors, SufficientStatistics, Support
from pyrelfac.families.response_types import UNBOUNDED


class Gaussian(Family):
    """Normal errors, with the identity link."""

    name, title, is_conjugate = "gaussian", "Gaussian", True
    support: ClassVar[Support] = "real"
    equation = "{y} = mu + {scale}*Normal(0, 1)"

    def compute_log_density(self, data: SufficientStatistics, p: Predictors) -> Value:
        error = data.y - p.location
        squares = data.within + error * error
        log_normalizer = p.log_precision - LOG_SQRT_TWO_PI
        return data.count * log_normalizer - 0.5 * np.exp(2.0 * p.log_precision) * squares

    def compute_information(self, p: Predictors) -> Information:
        return np.exp(2.0 * p.log_precision), 0.0, 2.0

    def draw(self, rng: np.random.Generator, p: Predictors, trials: Value) -> Array:
        return rng.normal(p.location, np.exp(-p.log_precision))

    def get_pymc_distribution(self, p: Predictors, trials: Value) -> tuple[str, dict[str, Value]]:
        return "Normal", {"mu": p.location, "sigma": np.exp(-p.log_precision)}

    def report_parameters(self, scale: Value, shape: Sequence[Value]) -> dict[str, Value]:
        return {"sd(error)": scale}

    def read_parameters(self, values: Mapping[str, float]) -> tuple[float, list[float]]:
        return values["sd(error)"], []


class Lognormal(Gaussian):
    """Normal errors of the logarithm. Its sufficient statistics are those of the logarithms."""

    name, title, support, is_log = "lognormal", "Lognormal", "positive", True
    link_units, equation = "log units", "log({y}) = mu + {scale}*Normal(0, 1)"

    def compute_expected_response(self, p: Predictors, scores: Sequence[float]) -> Value:
        return self.transform(p.location + 0.5 * np.exp(-2.0 * p.log_precision), p.shape)


class ShiftedLognormal(Lognormal):
    """A lognormal time after a fixed delay, the shift."""

    name, title, is_conjugate = "shifted_lognormal", "Shifted lognormal", False
    shape_kind, equation = "shift", "log({y} - shift) = mu + {scale}*Normal(0, 1)"

    def compute_log_density(self, data: SufficientStatistics, p: Predictors) -> Value:
        logarithm = np.log(data.y - p.shape[0])
        return data.count * (
            super().compute_log_density(SufficientStatistics(logarithm), p) - logarithm
        )

    def compute_log_constant(self, y: Array, trials: Value) -> Value:
        return 0.0

    def transform(self, x: Value, shape: Sequence[Value]) -> Value:
        return shape[0] + np.exp(x)

    def linearize_shape(self, shape: Sequence[Value], median: float) -> list[Value]:
        return [np.log(median - shape[0])]

    def report_parameters(self, scale: Value, shape: Sequence[Value]) -> dict[str, Value]:
        return {"sigma": scale, "shift": shape[0]}

    def read_parameters(self, values: Mapping[str, float]) -> tuple[float, list[float]]:
        return values["sigma"], [values["shift"]]


class Student(Family):
    """Student's t errors, with `nu` degrees of freedom."""

    name, title, shape_kind = "student", "Student-t", "nu"
    support: ClassVar[Support] = "real"
    equation = "{y} = mu + {scale}*StudentT(nu)"

    def compute_log_density(self, data: SufficientStatistics, p: Predictors) -> Value:
        (nu,), error = p.shape, data.y - p.location
        half = 0.5 * (nu + 1.0)
        log_normalizer = log_gamma(half) - log_gamma(0.5 * nu) - 0.5 * np.log(np.pi * nu)
        kernel = np.log(1.0 + (np.exp(2.0 * p.log_precision) / nu) * (error * error))
        return data.count * (log_normalizer + p.log_precision - half * kernel)

    def compute_information(self, p: Predictors) -> Information:
        (nu,) = p.shape
        return np.exp(2.0 * p.log_precision) * (nu + 1) / (nu + 3), 0.0, 2 * nu / (nu + 3)

    def draw(self, rng: np.random.Generator, p: Predictors, trials: Value) -> Array:
        errors = rng.standard_t(p.shape[0], np.shape(p.location))
        return p.location + np.exp(-p.log_precision) * errors

    def get_pymc_distribution(self, p: Predictors, trials: Value) -> tuple[str, dict[str, Value]]:
        return "StudentT", {"nu": p.shape[0], "mu": p.location, "sigma": np.exp(-p.log_precision)}

    def linearize_shape(self, shape: Sequence[Value], median: float) -> list[Value]:
        return [1.0 / (1.0 + shape[0])]

    def report_parameters(self, scale: Value, shape: Sequence[Value]) -> dict[str, Value]:
        return {"sigma": scale, "nu": shape[0]}

    def read_parameters(self, values: Mapping[str, float]) -> tuple[float, list[float]]:
        return values["sigma"], [values["nu"]]


class LogStudent(Student):
    """Student's t errors of the logarithm. Its mean is infinite, so its median stands in."""

    name, title, support, is_log = "log_student", "Log-Student-t", "positive", True
    link_units, equation = "log units", "log({y}) = mu + {scale}*StudentT(nu)"

    def compute_log_density(self, data: SufficientStatistics, p: Predictors) -> Value:
        return super().compute_log_density(replace(data, y=np.log(data.y)), p)


class ExGaussian(Family):
    """A normal of SD σ plus an exponential of mean β. The location is the mean of their sum.

    The shape is β / σ, so that rel() scales both.
    """

    name, title, support, shape_kind = "exgaussian", "Ex-Gaussian", "real", "tail_ratio"
    equation = "{y} = mu + {scale}*(Normal(0, 1) + tail_ratio*(Exponential(1) - 1))"

    def compute_log_density(self, data: SufficientStatistics, p: Predictors) -> Value:
        (ratio,) = p.shape
        rate = 1.0 / ratio
        z = (ratio - rate) + np.exp(p.log_precision) * (data.y - p.location)
        log_normalizer = p.log_precision + (np.log(rate) - 0.5 * rate * rate)
        return data.count * (log_normalizer + log_normal_interval(-UNBOUNDED, z) - rate * z)

    def compute_information(self, p: Predictors) -> Information:
        (ratio,), precision = p.shape, np.exp(p.log_precision)
        # Quadrature over the error in units of σ, with a finer grid on the normal's range.
        errors = np.r_[np.linspace(-7, 7, 71), 7 + ratio * np.linspace(0.2, 16, 80)] - ratio
        z = errors + ratio - 1 / ratio
        weights = softmax(log_ndtr(z) - z / ratio + np.log(np.gradient(errors)))
        slope = np.exp(-0.5 * z * z - LOG_SQRT_TWO_PI - log_ndtr(z)) - 1 / ratio
        scores = np.array([-slope, 1 + errors * slope])
        (location, both), (_, scale) = scores * weights @ scores.T
        return precision * precision * location, precision * both, scale

    def draw(self, rng: np.random.Generator, p: Predictors, trials: Value) -> Array:
        size = np.shape(p.location)
        errors = rng.standard_normal(size) + p.shape[0] * (rng.standard_exponential(size) - 1)
        return p.location + np.exp(-p.log_precision) * errors

    def get_pymc_distribution(self, p: Predictors, trials: Value) -> tuple[str, dict[str, Value]]:
        sigma, beta = self.report_parameters(np.exp(-p.log_precision), p.shape).values()
        return "ExGaussian", {"mu": p.location - beta, "sigma": sigma, "nu": beta}

    def linearize_shape(self, shape: Sequence[Value], median: float) -> list[Value]:
        return [np.log(1.0 + shape[0] * shape[0])]

    def report_parameters(self, scale: Value, shape: Sequence[Value]) -> dict[str, Value]:
        return {"sigma": scale, "beta": scale * shape[0]}

    def read_parameters(self, values: Mapping[str, float]) -> tuple[float, list[float]]:
        return values["sigma"], [values["beta"] / values["sigma"]]
