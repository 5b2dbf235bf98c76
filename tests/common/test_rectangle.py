import itertools

import numpy as np
import pytest
from scipy import special, stats

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.autodiff.program import Program
from pyrelfac.autodiff.tape import Tape
from pyrelfac.common.rectangle import log_normal_rectangle
from pyrelfac.families.response_types import UNBOUNDED

CENTRAL_INTERVALS = [
    (-UNBOUNDED, -1),
    (-UNBOUNDED, 1.5),
    (-0.3, 0.4),
    (0.8, 0.9),
    (-2, 2),
    (0.2, UNBOUNDED),
    (-3, UNBOUNDED),
]
TAIL_INTERVALS = [
    (-UNBOUNDED, -9),
    (-6, -5),
    (-0.3, 0.4),
    (4, 4.1),
    (7, UNBOUNDED),
    (20, 25),
    (0.5, UNBOUNDED),
]


@pytest.fixture(scope="module")
def evaluator():
    tape = Tape()
    a, b, c, d, correlation = (tape.create_input() for _ in range(5))
    return ProgramEvaluator(Program(tape, [log_normal_rectangle([a, b], [c, d], correlation)]))


def compute_reference_log_probability(first, second, correlation):
    """Apply the midpoint rule on the log scale, since SciPy's CDF loses precision in the tails."""
    edges = np.linspace(*np.clip(first, -45, 45), 40_001)
    t = (edges[1:] + edges[:-1]) / 2
    low, high = ((limit - correlation * t) / np.sqrt(1 - correlation**2) for limit in second)
    log_cdf_lower, log_cdf_upper = special.log_ndtr(np.where(low > 0, [-high, -low], [low, high]))
    log_integrand = (
        stats.norm.logpdf(t) + log_cdf_upper + np.log1p(-np.exp(log_cdf_lower - log_cdf_upper))
    )
    return special.logsumexp(log_integrand) + np.log(edges[1] - edges[0])


@pytest.mark.parametrize(
    ("correlation", "tolerance"),
    [(0, 1e-7), (0.3, 1e-7), (-0.6, 1e-6), (0.9, 1e-4), (-0.97, 0.005)],
)
def test_rectangle_probability_matches_scipy(evaluator, correlation, tolerance):
    normal = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]])
    for first, second in itertools.product(CENTRAL_INTERVALS, repeat=2):
        lower, upper = np.clip([first, second], -40, 40).T
        actual = np.exp(evaluator.run([*first, *second, correlation]))
        assert actual == pytest.approx(
            normal.cdf(upper, lower_limit=lower), rel=tolerance, abs=1e-12
        )


@pytest.mark.parametrize("correlation", [0.3, -0.6, 0.9])
def test_tail_rectangle_has_accurate_log_probability_and_finite_gradient(evaluator, correlation):
    for first, second in itertools.product(TAIL_INTERVALS, repeat=2):
        actual, gradient = evaluator.value_and_gradient([*first, *second, correlation])
        assert actual == pytest.approx(
            compute_reference_log_probability(first, second, correlation), rel=1e-4
        )
        assert np.isfinite(gradient).all()
