"""Responses drawn with Johnson SU errors and response style, against the SciPy reference."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pyrelfac.backends.numpy.factor import generate_people
from tests.backends.test_factor_marginal import build_reference, make_draws
from tests.reference.cases import build_model
from tests.reference.errors import compute_styled_thresholds
from tests.reference.factor import ReferenceModel


def compute_normal_scores(reference, responses, eta, rel, rng):
    """Transform raw `responses`, with shape (item, row), by their reference CDFs to normals.

    A response that stands for an interval gets a uniformly random probability within it.
    """
    item_count, scores = reference.J, []
    means = (
        reference.vector("intercept", item_count)
        + eta @ reference.matrix("loading", item_count, reference.F).T
    )
    log_sds = (
        reference.vector("log_sd", item_count)
        + rel @ reference.matrix("rel_loading", item_count, reference.R).T
    )
    log_extremity = rel @ reference.vector("style_loading", reference.R)
    for j, (item, x) in enumerate(zip(reference.spec.items, responses, strict=True)):
        if item.kind == "ordered":
            thresholds = reference.matrix("threshold", item_count, 10)[j]
            cuts = compute_styled_thresholds(item, thresholds, log_extremity)
            cuts = np.pad(cuts, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
            limits = cuts[np.arange(len(x)), np.searchsorted(item.values, x) + np.array([[0], [1]])]
        else:
            is_floor, is_ceiling = (
                np.isclose(x, np.nan if end is None else end) for end in (item.floor, item.ceiling)
            )
            limits = np.where(
                [is_floor, is_ceiling], [[-np.inf], [np.inf]], (x - item.center) / item.scale
            )
        errors = (limits - means[:, j]) / np.exp(log_sds[:, j])
        low, high = reference.errors.get(j, stats.norm).cdf(errors)
        scores.append(stats.norm.ppf(low + (high - low) * rng.random(len(x))))
    return np.array(scores)


def assert_standard_normal(scores):
    # A Bonferroni correction for the items.
    assert stats.kstest(scores, "norm", axis=1).pvalue.min() > 1e-3 / len(scores)


def get_test_value(parameter):
    """Return a value of `parameter` that makes its effect large, or None to keep the start."""
    values = {
        "error_tail": 0.8,
        "error_skew": 1.2,
        "style_loading": 0.6,
        "residual_correlation": 0.6,
    }
    return values.get(parameter.kind)


@pytest.mark.parametrize("name", ["johnson su", "style, every kind"])
def test_numpy_responses_follow_the_reference(name):
    draws = make_draws(name)
    parameter = draws.parameter.copy()
    for i, p in enumerate(draws.spec.parameters):
        parameter[..., i] = get_test_value(p) or parameter[..., i]
    draws = draws.assign(parameter=parameter)
    people = generate_people(draws, np.array([0]), np.zeros(20_000, int), np.random.default_rng(1))
    responses, eta, rel = (
        np.array(x)[:, 0] for x in (people.responses, people.score, people.rel_score)
    )
    reference = build_reference(draws, 0)
    scores = compute_normal_scores(reference, responses, eta.T, rel.T, np.random.default_rng(2))
    assert_standard_normal(scores)
    if name == "johnson su":
        np.testing.assert_allclose(np.corrcoef(scores), reference.omega, atol=0.03)


@pytest.mark.parametrize("name", ["johnson su, censored", "style"])
def test_pymc_prior_predictive_responses_follow_the_reference(name):
    graph = build_model(name).pymc_graph
    model, spec, rng = graph.model, graph.spec, np.random.default_rng(2)
    names = ["parameter", "gp_weight", "group_effect", "score", "rel_score"]
    variables = [*(graph.outputs[x] for x in names), *model.observed_RVs]
    values, scores = pm.draw(variables, 40, random_seed=1, mode="FAST_COMPILE"), []
    for parameter, gp_weight, group_effect, eta, rel, *observed in zip(*values, strict=True):
        responses = np.full((len(spec.items), len(eta)), np.nan)
        for variable, value in zip(model.observed_RVs, observed, strict=True):
            rows = spec.people.index.get_indexer(
                model.coords[model.named_vars_to_dims[variable.name][0]]
            )
            columns = value.reshape(len(rows), -1).T
            for item_name, column in zip(variable.name.split("_"), columns, strict=True):
                j = [item.name for item in spec.items].index(item_name)
                categories = spec.items[j].values
                responses[j, rows] = (
                    np.take(categories, column.astype(int)) if categories else column
                )
        rows = ~np.isnan(responses).any(axis=0)
        reference = ReferenceModel(spec, parameter, gp_weight, group_effect)
        scores.append(
            compute_normal_scores(reference, responses[:, rows], eta[rows], rel[rows], rng)
        )
    assert_standard_normal(np.hstack(scores))
    assert all(x.name in model.str_repr() for x in model.observed_RVs)
    assert "JohnsonSUItem" in pm.model_to_graphviz(model).source
