"""The importance sampler, on y = mean + slope·z + error, whose integral is known."""

import numpy as np
from scipy import stats

from pyrelfac.autodiff.program import Program
from pyrelfac.autodiff.tape import Tape
from pyrelfac.common.linalg import LOG_SQRT_TWO_PI
from pyrelfac.sampling.importance import ImportanceSampler

Y = np.r_[np.random.default_rng(0).normal(size=699), 7.0]
DRAWS = np.random.default_rng(1).normal([0, 1], 0.1, (200, 2)) @ np.eye(2, 3)


def build_program(person_indices, y=Y):
    tape = Tape()
    mean, slope, shift = tape.create_input(), tape.create_input(), tape.create_input()
    with tape.plate(len(person_indices)):
        z = tape.create_variable()
        error = y[person_indices] - mean - slope * z - shift * (person_indices == 0).astype(float)
        log_density = -0.5 * (z * z + error * error) - 2 * LOG_SQRT_TWO_PI
        return Program(tape, [], {"log_density": [log_density], "z": [z]})


def test_most_influential_person_is_refined():
    actual = ImportanceSampler(build_program, DRAWS, len(Y), 16).integrate(np.random.default_rng(2))
    expected = stats.norm(DRAWS[:, :1], np.hypot(1, DRAWS[:, 1:2])).logpdf(Y)
    error = np.sqrt(np.mean((actual.values - expected) ** 2, axis=0))
    assert error.max() < 0.02
    # With only 16 points, the outlier's error would be the largest.
    assert error[-1] < np.median(error)
    assert abs(np.mean(actual.values - expected, axis=0).sum()) < 4 * actual.mc_error


def test_person_with_a_low_likelihood_at_one_draw_is_refined():
    # Twenty outliers' likelihoods vary more between draws, but none has so large a LOO weight.
    y, draws = np.r_[0.0, Y[1:-20], np.full(20, 9.0)], DRAWS.copy()
    draws[50, 2] = 8.0
    sampler = ImportanceSampler(
        lambda person_indices: build_program(person_indices, y), draws, len(y), 16
    )
    actual = sampler.integrate(np.random.default_rng(2))
    expected = stats.norm(draws[:, 0] + draws[:, 2], np.hypot(1, draws[:, 1])).logpdf(0.0)
    assert np.abs(actual.values[:, 0] - expected).max() < 0.02


def test_resample_matches_each_conditional_posterior():
    draws, z = np.tile([0.0, 1.0, 0.0], (200, 1)), np.empty((200, len(Y), 1))
    ImportanceSampler(build_program, draws, len(Y), 16).resample("z", z, np.random.default_rng(2))
    standardized = (z[..., 0] - Y / 2) * 2**0.5
    assert np.abs(standardized.mean(axis=0)).max() < 4.5 / 200**0.5
    assert abs(standardized.std() - 1) < 0.02
