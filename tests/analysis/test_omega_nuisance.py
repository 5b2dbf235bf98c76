"""Omega and the standard error under Johnson SU errors and response style, against simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.analysis.factor.scatter import compute_scatter_variances
from pyrelfac.analysis.omega.draws import compute_omega_draws
from pyrelfac.analysis.omega.prediction import build_prediction_table
from pyrelfac.analysis.omega.scores import build_scores_table
from tests.reference.errors import compute_styled_thresholds
from tests.synthetic import ReferenceOmega, make_item_data, make_synthetic_draws

ITEMS = ["x1", "x2", "x3", "x4"]
ONE_FACTOR = "f =~ x1 + x2 + x3 + x4; rel(f) ~ 1"
TWO_FACTORS = "f =~ x1 + x2 + x3 + x4; g =~ x5 + x6 + x4; x1 ~~ x3; rel(f) + rel(g) ~ 1"
AUTO = {"errors": "auto", "response_style": "auto"}


def make_data(item_type):
    """Make six items of `item_type`. The second person's response to x2 is missing."""
    data = make_item_data(200, categories=5 if item_type == "ordered" else 0)
    if item_type in ("censored", "mixed"):
        data = data.assign(x1=data.x1.clip(lower=10), x2=data.x2.clip(8.5, 11))
    if item_type == "mixed":
        data = data.assign(x3=make_item_data(200, categories=5).x3, x4=1 + (data.x4 > 10))
    data.iloc[1, 1] = np.nan
    return data


def make_draws(item_type, text=TWO_FACTORS):
    """Make identical draws whose first three people have given reliability and style scores."""
    options = AUTO | ({"ordered": ["x3", "x4"]} if item_type == "mixed" else {})
    draws = make_synthetic_draws(text, make_data(item_type), 1, alike=True, **options)
    draws.score[:] = draws.score[0, 0]
    draws.rel_score[:, :, :3] = np.array([[-1.5], [0.5], [2.0]])
    if draws.spec.style_index is not None:
        draws.rel_score[:, :, :3, -1] = [2.0, -2.0, 0.0]
    return draws


def get_observed_items(draws, items, person_index):
    return draws.spec.data[items].iloc[person_index].dropna().index


@pytest.mark.parametrize(
    ("item_type", "kind"),
    [
        ("continuous", "omega1"),
        ("censored", "omega1"),
        ("mixed", "omega1"),
        ("ordered", "omega2"),
        ("ordered", "total"),
    ],
)
def test_omega_matches_simulation(item_type, kind):
    draws = make_draws(item_type)
    name, items = ("total", [*ITEMS, "x5", "x6"]) if kind == "total" else ("f", ITEMS)
    reference = ReferenceOmega(draws)
    expected = [
        reference.simulate_omega(name, get_observed_items(draws, items, i), r, kind)
        for i, r in enumerate(reference.rel[:2])
    ]
    actual = compute_omega_draws(draws, kind, person=True)[name].person[0, 0, :2]
    assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("item_type", ["continuous", "censored", "mixed", "ordered"])
def test_standard_error_matches_simulation(item_type):
    draws, rng = make_draws(item_type), np.random.default_rng(0)
    reference = ReferenceOmega(draws)
    expected = [
        reference.simulate_sum_scores(
            get_observed_items(draws, ITEMS, i), np.tile(draws.score[0, 0, i], (100_000, 1)), r, rng
        ).std()
        for i, r in enumerate(reference.rel[:3])
    ]
    table = build_scores_table(draws, draws.spec.people).xs("f", level="factor")
    assert_allclose(table["sem"].iloc[:3], expected, rtol=0.02)


def integrate_omega(reference, rel, style):
    """Integrate the omega of one factor's ordered items with normal errors, on a grid of η."""
    eta, spec = np.linspace(-6, 6, 241), reference.spec
    weights, true_score, error = stats.norm.pdf(eta) / stats.norm.pdf(eta).sum(), 0.0, 0.0
    for j, item in enumerate(spec.items):
        log_extremity = reference.style_loading[-1] * style
        thresholds = compute_styled_thresholds(item, reference.thresholds[j], log_extremity)
        sd = np.exp(reference.rel_loading[j, 0] * rel)
        cdf = stats.norm.cdf(thresholds[:, None], reference.loading[j, 0] * eta, sd)
        probabilities = np.diff(cdf, axis=0, prepend=0, append=1)
        mean = item.values @ probabilities
        true_score += item.key * mean
        error += np.sum(probabilities * np.subtract.outer(item.values, mean) ** 2, axis=0)
    true = weights @ (true_score - weights @ true_score) ** 2
    return true / (true + weights @ error)


@pytest.mark.parametrize("style_loading", [0.0, 0.4, 0.9])
@pytest.mark.parametrize("categories", [3, 4, 5])
def test_omega_matches_quadrature_for_extreme_style_scores(categories, style_loading):
    data = make_item_data(100, 4, categories)
    values = {"style_loading": style_loading}
    draws = make_synthetic_draws(ONE_FACTOR, data, 1, values, response_style=True)
    scores = [(rel, style) for rel in (-2, 0, 2) for style in (-2, -1, 0, 1, 3, 6)]
    draws.rel_score[:, :, : len(scores)] = scores
    reference = ReferenceOmega(draws)
    actual = compute_omega_draws(draws, person=True)["f"].person[0, 0, : len(scores)]
    assert_allclose(actual, [integrate_omega(reference, *x) for x in scores], atol=0.01)


def test_conditional_omega_integrates_over_style():
    data = make_item_data(100, 4, 5)
    values = {"f ~~ rel(f)": -0.4, "f ~~ style()": 0.6, "style() ~ age": -0.7, "rel(f) ~ age": 0.3}
    text = "f =~ x1 + x2 + x3 + x4; rel(f) ~ age"
    draws = make_synthetic_draws(text, data, 1, values, alike=True, response_style=True)
    age, reference = (55 - data.age.mean()) / data.age.std(), ReferenceOmega(draws)
    # Given f = 1.5, the disturbances of rel(f) and style() are bivariate normal.
    slopes = np.array([-0.4, 0.6])
    mean = 1.5 * slopes + age * np.array([0.3, -0.7])
    lower = np.linalg.cholesky(np.eye(2) - np.outer(slopes, slopes))
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    omega = [[integrate_omega(reference, *(mean + lower @ [a, b])) for a in nodes] for b in nodes]
    actual = build_prediction_table(draws, pd.DataFrame({"f": [1.5], "age": [55]}))["estimate"]
    assert actual.item() == pytest.approx(weights @ omega @ weights / weights.sum() ** 2, abs=0.005)


def test_scatter_variances_sum_to_the_log_kurtosis_of_simulated_errors():
    values = {"rel_loading": -0.25, "style_loading": 0.2, "error_tail": 0.4}
    draws = make_synthetic_draws(ONE_FACTOR, make_item_data(100, 4, 5), 1, values, **AUTO)
    variances = {k: x[0] for k, x in compute_scatter_variances(ImpliedMoments(draws)).items()}
    rng = np.random.default_rng(0)
    rel, style, z = stats.norm.ppf(stats.qmc.Sobol(3, rng=rng).random(2**19)).T
    sources = {
        "reliability": z * np.exp(-0.25 * rel),
        "response style": z * np.exp(0.2 * style),
        "error shape": np.sinh(0.4 * z),
        "all": np.sinh(0.4 * z) * np.exp(0.2 * style - 0.25 * rel),
    }
    expected = {k: np.log(stats.kurtosis(x, fisher=False) / 3) / 4 for k, x in sources.items()}
    assert variances | {"all": sum(variances.values())} == pytest.approx(expected, rel=0.05)
