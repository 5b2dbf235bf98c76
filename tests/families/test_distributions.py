"""Each family's density, generator, mean and information agree with SciPy and with each other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.autodiff.program import Program
from pyrelfac.autodiff.tape import Tape
from pyrelfac.common.ops import log_gamma
from pyrelfac.families.base import Predictors, SufficientStatistics
from pyrelfac.families.distributions import FAMILIES
from tests.reference.mixed import compute_family_log_density

SHAPES = {None: [], "nu": [6.0], "shift": [0.7], "tail_ratio": [2.0], "threshold": [-1, 0.2, 1.5]}
SCORES = (1.0, 2.0, 3.0, 7.0)


def get_trials(family):
    return 7.0 if family.name == "binomial" else 1.0


def draw_responses(family, p, count, seed=0):
    spread = Predictors(np.full(count, p.location), p.log_precision, p.shape)
    values = family.draw(np.random.default_rng(seed), spread, get_trials(family))
    return family.transform(values, p.shape)


def compute_log_density(family, y, p):
    trials = get_trials(family)
    encoded = np.log(y) if family.name == "lognormal" else y / trials
    kernel = family.compute_log_density(SufficientStatistics(encoded, trials), p)
    return kernel + family.compute_log_constant(y, trials)


def compute_expected_log_density(family, y, p):
    scale = np.exp(-p.log_precision)
    shape = family.report_parameters(scale, p.shape) | {"thresholds": p.shape}
    y = y + family.has_thresholds
    return compute_family_log_density(family.name, y, p.location, scale, shape, get_trials(family))


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.floats(-3, 3), st.floats(-0.7, 2), st.floats(0.3, 4))
def test_log_density_equals_scipy(family, location, log_precision, stretch):
    p = Predictors(location, log_precision, [stretch * x for x in SHAPES[family.shape_kind]])
    y = draw_responses(family, p, 20)
    expected = compute_expected_log_density(family, y, p)
    np.testing.assert_allclose(compute_log_density(family, y, p), expected, atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_draws_have_the_stated_mean_and_information(family):
    p = Predictors(0.8, 0.5, SHAPES[family.shape_kind])
    y = draw_responses(family, p, 100_000)
    scores = (
        np.array(
            [
                compute_expected_log_density(family, y, Predictors(0.8 + a, 0.5 + b, p.shape))
                - compute_expected_log_density(family, y, Predictors(0.8 - a, 0.5 - b, p.shape))
                for a, b in 1e-5 * np.eye(2)
            ]
        )
        / 2e-5
    )
    # Scores average 0 only if the draws follow SciPy's density.
    assert np.all(np.abs(scores.mean(axis=1)) <= 4 * stats.sem(scores, axis=1))
    information = scores @ scores.T / (len(y) * get_trials(family))
    location, both, scale = family.compute_information(p)
    np.testing.assert_allclose([location, both], information[0], rtol=0.03, atol=0.03)
    assert scale == pytest.approx(
        information[1, 1], rel=0.3 if family.name == "negbinomial" else 0.04
    )
    values = np.take(SCORES, y.astype(int)) if family.has_thresholds else y / get_trials(family)
    average = np.median(values) if family.name == "log_student" else values.mean()
    assert family.compute_expected_response(p, SCORES) == pytest.approx(
        average, abs=4 * stats.sem(values)
    )


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_reported_parameters_convert_back(family):
    shape = SHAPES[family.shape_kind]
    if reported := family.report_parameters(0.4, shape):
        assert family.read_parameters(reported) == (pytest.approx(0.4), pytest.approx(shape))
    else:
        assert family.has_thresholds or not family.has_scale


def test_tape_log_gamma_equals_scipy():
    tape = Tape()
    evaluator = ProgramEvaluator(Program(tape, [log_gamma(tape.create_input())]))
    points = np.geomspace(1e-8, 1e8, 65)
    values, gradients = zip(*(evaluator.value_and_gradient([x]) for x in points), strict=True)
    np.testing.assert_allclose(values, special.gammaln(points), rtol=1e-12, atol=1e-9)
    np.testing.assert_allclose(np.ravel(gradients), special.digamma(points), rtol=1e-9, atol=1e-9)
