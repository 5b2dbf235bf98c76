"""Compare marginal likelihoods and new scores with numerical integration of the reference."""

from functools import cache

import numpy as np
import pytest

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.backends.tape.factor.marginal import (
    compute_marginal_log_likelihood,
    sample_new_scores,
)
from pyrelfac.backends.tape.factor.target import build_factor_target
from pyrelfac.models.draws import Draws
from tests.reference.cases import CASES, build_model, draw_positions, evaluate_outputs
from tests.reference.factor import ReferenceModel


@cache
def make_draws(name, person_count=45):
    """Make 16 draws with a small spread around a random point near `target.start`."""
    spec = build_model(name, person_count).spec
    target = build_factor_target(spec)
    evaluator, points = (
        ProgramEvaluator(target.generated_quantities),
        draw_positions(target, 16, spread=0.05),
    )
    points[:, : len(target.start)] += (
        draw_positions(target, 1)[0, : len(target.start)] - target.start
    )
    outputs = [evaluate_outputs(evaluator, point) for point in points]
    return Draws(spec, {key: np.array([[o[key] for o in outputs]]) for key in outputs[0]})


def build_reference(draws, draw_index):
    arrays = draws.parameter, draws.gp_weight, draws.group_effect
    return ReferenceModel(draws.spec, *(array[0, draw_index] for array in arrays))


def integrate_reference(draws, draw_index, people):
    reference = build_reference(draws, draw_index)
    point_count = 2 ** min(8 + 2 * (reference.F + reference.R), 16)
    return map(np.array, zip(*(reference.brute_force(i, point_count) for i in people), strict=True))


def repeat_first_draw(draws, count):
    """Repeat the first draw of the shared parameters `count` times."""
    names = ("parameter", "gp_weight", "group_effect", "factor_sd")
    return draws.assign(**{k: getattr(draws, k)[:, [0] * count] for k in names})


@pytest.mark.parametrize("name", CASES)
def test_marginal_likelihood_matches_reference_integral(name):
    draws = make_draws(name)
    expected, _, _ = integrate_reference(draws, 3, range(6))
    actual = compute_marginal_log_likelihood(draws, seed=1).log_likelihood[0, 3, :6]
    np.testing.assert_allclose(actual, expected, atol=0.1)


def test_a_constant_continuous_model_has_no_monte_carlo_error():
    first, second = (
        compute_marginal_log_likelihood(make_draws("constant"), seed) for seed in (1, 2)
    )
    assert first.mc_error == 0
    np.testing.assert_array_equal(first.log_likelihood, second.log_likelihood)


@pytest.mark.parametrize(
    ("name", "person_count"), [("covariance", 1000), ("gp", 45), ("censored", 45), ("linear", 200)]
)
def test_mc_error_matches_sd_across_seeds(name, person_count):
    draws = make_draws(name, person_count)
    runs = [compute_marginal_log_likelihood(draws, seed) for seed in range(12)]
    totals = np.array([run.log_likelihood[0].mean(axis=0).sum() for run in runs])
    reported = np.sqrt(np.mean([run.mc_error**2 for run in runs]))
    # The SD of 12 runs has a relative SE of about 20%. Overestimating mc_error is conservative.
    assert 0.25 < totals.std(ddof=1) / reported < 1.8


@pytest.mark.parametrize("name", ["covariance", "gp", "ordered gp", "censored"])
def test_total_log_likelihood_is_unbiased(name):
    draws = repeat_first_draw(make_draws(name), 8)
    reference, actual = build_reference(draws, 0), compute_marginal_log_likelihood(draws, seed=1)
    expected = sum(reference.brute_force(i, 2**14)[0] for i in range(len(draws.spec.people)))
    assert abs(actual.log_likelihood[0, 0].sum() - expected) < 3 * actual.mc_error + 0.02


@pytest.mark.parametrize("people", [[4], [7, 0, 1, 2, 5]], ids=["one_person", "five_people"])
@pytest.mark.parametrize(
    "name",
    ["constant", "linear", "gp", "groups", "ordered gp", "residual, one ordered", "mediator"],
)
def test_new_scores_match_reference_posterior_moments(name, people):
    draws = repeat_first_draw(make_draws(name), 1000)
    scored = sample_new_scores(draws, draws.spec.people.take(np.array(people)), seed=1)
    latent = np.concatenate([scored.score, scored.rel_score], axis=-1)[0]
    _, mean, sd = integrate_reference(draws, 0, people)
    # Four standard errors of 1,000 draws.
    assert (np.abs(latent.mean(axis=0) - mean) < 0.13 * sd + 1e-4).all()
    np.testing.assert_allclose(latent.std(axis=0), sd, rtol=0.15, atol=1e-4)


def test_scoring_fitted_data_as_newdata_reproduces_scores(visual_fit):
    fitted, rescored = visual_fit.scores(), visual_fit.scores(visual_fit.model.spec.data)
    for name in ("score", "rel_score"):
        standardized_difference = (rescored[name] - fitted[name]) / fitted[f"{name}_sd"]
        assert np.sqrt((standardized_difference**2).mean()) < 0.07
        assert (rescored[f"{name}_sd"] / fitted[f"{name}_sd"]).mean() == pytest.approx(1, abs=0.03)
