from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import pyrelfac as prf
from pyrelfac.backends.tape.mixed.marginal import compute_marginal_log_likelihood
from pyrelfac.families.distributions import FAMILIES
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import get_effects
from tests.reference.mixed import ReferenceMixedModel, column, make_trial_data

DATA = make_trial_data(np.random.default_rng(1).integers(1, 9, size=40))


def make_synthetic_draws(text, draw_count=50, family="auto"):
    """Make `draw_count` arbitrary valid draws per chain, near plausible parameter values."""
    spec, rng = prf.Model(text, DATA, family=family).spec, np.random.default_rng(0)
    mean_by_kind = {"log_sd": -0.6, "group_sd": 0.7, "rel_sd": 0.4, "nu": 5, "tail_ratio": 1}
    parameter = [
        p.column - 1 if p.kind == "threshold" else mean_by_kind.get(p.kind, 0.2)
        for p in spec.parameters
    ]
    parameter = parameter + rng.uniform(-0.1, 0.1, (2, draw_count, len(parameter)))
    effects = [
        rng.normal(0, 0.2, (2, draw_count, len(g.labels), len(g.names)))
        @ spec.get_effect_transform(k).T
        for k, g in enumerate(spec.groupings)
    ]
    return Draws(spec, dict(zip(spec.dimensions, [parameter, *effects], strict=True)))


def get_non_person_effects(draws, draw):
    return {
        name: get_effects(draws)[g][0, draw, grouping.codes, k]
        for g, grouping in enumerate(draws.spec.groupings)
        for k, name in enumerate(grouping.names)
        if g != draws.spec.person
    }


@pytest.mark.parametrize(
    "text",
    [
        "y ~ x*cond + (1 + x + cond | id); rel(y) ~ x",
        "y ~ x + (1 + x | id) + (1 | item); rel(y) ~ (1 | item)",
        "y ~ x + (1 | item) + (1 | id)",
    ],
)
def test_gaussian_marginal_likelihood_is_multivariate_normal(text):
    draws = make_synthetic_draws(text)
    actual, person = (
        compute_marginal_log_likelihood(draws, 1),
        draws.spec.groupings[draws.spec.person],
    )
    reference = ReferenceMixedModel.at(draws, 3 * actual.thin)
    mean, rel = reference.predictors(get_non_person_effects(draws, 3 * actual.thin))
    z = np.column_stack([column(DATA, name.split("|")[0]) for name in person.names])
    error_covariance = np.eye(len(DATA)) * (reference.value["y ~ sd(error)"] * np.exp(-rel)) ** 2
    covariance = z @ reference.covariance(person.names) @ z.T + error_covariance
    expected = [
        stats.multivariate_normal(mean[row_mask], covariance[row_mask][:, row_mask]).logpdf(
            DATA.y[row_mask]
        )
        for row_mask in ((DATA[person.column] == label).to_numpy() for label in person.labels)
    ]
    np.testing.assert_allclose(actual.log_likelihood[0, 3], expected, atol=1e-4)
    assert actual.mc_error == 0


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("y ~ x + (1 | id); rel(y) ~ age + (1 | id)", "auto"),
        ("hit ~ x + (1 | id)", "auto"),
        ("hit ~ x + (1 + cond | id) + (1 | item)", "auto"),
        *(("rt ~ x + (1 | id)", name) for name in FAMILIES if FAMILIES[name].is_continuous),
        ("k | trials(n) ~ x + (1 | id)", "auto"),
        ("events ~ offset(log(time)) + (1 | id)", "poisson"),
        ("events ~ offset(log(time)) + (1 | id)", "negbinomial"),
        ("rating ~ x + (1 | id)", "cumulative"),
    ],
)
def test_marginal_likelihood_matches_grid_quadrature_in_raw_units(text, family):
    draws = make_synthetic_draws(text, family=family)
    actual, person = (
        compute_marginal_log_likelihood(draws, 1),
        draws.spec.groupings[draws.spec.person],
    )
    axes = np.meshgrid(
        *[np.linspace(-6, 6, 401 if len(person.names) == 1 else 101)] * len(person.names)
    )
    standard_normal_grid = np.array([axis.ravel() for axis in axes])
    log_weight = special.log_softmax(-0.5 * (standard_normal_grid**2).sum(axis=0))
    errors = []
    for draw in range(4):
        reference = ReferenceMixedModel.at(draws, draw * actual.thin)
        person_effects = (
            np.linalg.cholesky(reference.covariance(person.names)) @ standard_normal_grid
        )
        effects = dict(zip(person.names, person_effects[..., None], strict=True))
        by_row = reference.log_likelihood(
            effects | get_non_person_effects(draws, draw * actual.thin)
        )
        by_person = by_row @ np.equal.outer(DATA.id.to_numpy(), person.labels.to_numpy())
        expected = special.logsumexp(by_person + log_weight[:, None], axis=0)
        errors.append(actual.log_likelihood[0, draw] - expected)
    assert np.sqrt(np.mean(np.square(errors))) < 0.05
    assert abs(np.mean(errors)) < 0.01


def test_marginal_likelihood_is_invariant_to_row_order():
    text = "y ~ x + (1 + x | id) + (1 | item)"
    draws = make_synthetic_draws(text)
    reversed_draws = replace(draws, spec=prf.Model(text, DATA.iloc[::-1]).spec)
    original, reordered = (
        compute_marginal_log_likelihood(d, 1).log_likelihood for d in (draws, reversed_draws)
    )
    np.testing.assert_allclose(original, reordered, atol=1e-8)
