import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, stats

import pyrelfac as prf
from benchmarks.invariance import FACTOR, Design, simulate_data
from pyrelfac.analysis.factor.score_moments import compare_moments
from pyrelfac.analysis.fit_indices import compute_baseline_discrepancy, compute_discrepancy
from pyrelfac.analysis.sample_moments import MomentEstimator, Moments, compute_moments
from pyrelfac.common.errors import ConvergenceWarning
from pyrelfac.reporting.fit_indices import describe_fit_indices
from pyrelfac.reporting.report import Alert
from tests.fits import make_synthetic_fit
from tests.synthetic import ReferenceOmega, make_item_data, make_synthetic_draws

SIX_ITEMS = "f =~ x1 + x2 + x3 + x4 + x5 + x6"


def compute_log_likelihood(values, mean, covariance):
    """Sum the normal log density of the observed cells of `values` (variable, person)."""
    is_observed, total = ~np.isnan(values), 0.0
    for pattern in np.unique(is_observed, axis=1).T:
        own = values[pattern][:, (pattern == is_observed.T).all(axis=1)]
        normal = stats.multivariate_normal(mean[pattern], covariance[np.ix_(pattern, pattern)])
        total += normal.logpdf(own.T).sum()
    return total


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(2, 6), st.floats(1e-4, 1e4))
def test_discrepancy_is_the_likelihood_ratio_in_any_units(seed, size, unit):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(size, 40)) + rng.normal(size=40)
    sample, implied = compute_moments(values), compute_moments(rng.normal(size=(size, 20)))
    saturated, restricted = (
        compute_log_likelihood(values, x.mean, x.covariance) for x in (sample, implied)
    )
    units = unit ** rng.random(size)
    scaled = (
        Moments(x.mean * units, x.covariance * np.outer(units, units)) for x in (sample, implied)
    )
    assert compute_discrepancy(*scaled, 40) == approx(2 * (saturated - restricted))
    baseline = -40 * np.linalg.slogdet(np.corrcoef(values))[1]
    assert compute_baseline_discrepancy(sample, 40, 0) == approx(baseline)


@pytest.mark.parametrize(("size", "missing_count"), [(3, 1), (3, 2)])
def test_em_matches_direct_maximization(size, missing_count):
    """The two cases invert the missing and the observed block."""
    rng = np.random.default_rng(0)
    values = 5 + rng.normal(size=(size, 300)) + rng.normal(size=300)
    for i in np.flatnonzero(values[0] > 5.3):
        values[1 + rng.permutation(size - 1)[:missing_count], i] = np.nan
    lower = np.tril_indices(size)

    def unpack(x):
        root = np.zeros((size, size))
        root[lower] = x[size:]
        return x[:size], root @ root.T

    start = np.concatenate([np.full(size, 5.0), np.eye(size)[lower]])
    best = optimize.minimize(lambda x: -compute_log_likelihood(values, *unpack(x)), start)
    actual = MomentEstimator(np.isnan(values)).estimate(values[None], Moments(*unpack(start)))[0]
    assert actual.mean == approx(unpack(best.x)[0], abs=0.02)
    assert actual.covariance == approx(unpack(best.x)[1], abs=0.03)


def test_implied_moments_match_the_formula_at_each_draw():
    draws = make_synthetic_draws(f"{SIX_ITEMS}; x1 ~~ x3", make_item_data(2000), n_draws=1)
    (comparison,), scales = compare_moments(draws, 0), np.array([x.scale for x in draws.spec.items])
    actual = comparison.implied.covariance / np.outer(scales, scales)
    for chain in (0, 1):
        model = ReferenceOmega(draws, chain)
        sd = np.exp(model.log_sd)
        expected = model.loading @ model.loading.T + np.outer(sd, sd) * model.residual
        assert (np.abs(actual - expected).max(axis=(1, 2)) < 0.03).mean() == approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("text", "categories", "expected"),
    [
        (SIX_ITEMS, 0, 9),
        (f"{SIX_ITEMS}; rel(f) ~ age", 0, 9),
        (f"{SIX_ITEMS}; rel(f) ~ 1; x1 ~~ x3", 5, 8),
        (SIX_ITEMS, 2, 9),
        ("f =~ a*x1 + a*x3 + a*x4 + x5", 0, 4),
        (f"{SIX_ITEMS}; f ~ age + sex; x1 ~ age", 0, 18),
        (f"{SIX_ITEMS}; f ~ age; y ~ f", 0, 20),
    ],
)
def test_degrees_of_freedom(text, categories, expected):
    fit = make_synthetic_fit(text, make_item_data(200, categories=categories))
    assert fit.compute_fit_indices().attrs["df"] == expected


def test_pairs_that_nobody_answered_are_not_moments():
    data = make_item_data(200)
    data.loc[data.index[:100], "x5"] = data.loc[data.index[100:], "x6"] = np.nan
    table = make_synthetic_fit(SIX_ITEMS, data).compute_fit_indices()
    assert table.attrs["df"] == 8 and table.estimate.notna().all()


def test_saturated_model_is_not_called_a_close_fit():
    fit = make_synthetic_fit("f =~ x1 + x3 + x4", make_item_data())
    assert fit.compute_fit_indices().estimate[["rmsea", "cfi", "tli"]].isna().all()
    assert "can't be tested" in " ".join(str(fit.summary()).split())


def test_singular_sample_has_only_the_srmr():
    data = make_item_data(60, 12).assign(site=["a"] * 50 + ["b"] * 10)
    text, options = f"f =~ {' + '.join(data.columns[:12])}", {"chains": 1, "draws": 20}
    with pytest.warns(ConvergenceWarning):
        fit = prf.fit(text, data, group="site", random_seed=1, progressbar=False, **options)
    assert fit.build_fit_index_table().estimate.dropna().index.tolist() == ["srmr"]
    assert "Only the SRMR is defined" in str(fit.summary())


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0.12, 0.87, 0.059, 0.0), "fits poorly: RMSEA 0.120 is above 0.08, CFI 0.870 is below"),
        ((0.07, 0.96, 0.04, 0.0), "not close: RMSEA 0.070 is above 0.06"),
        ((0.12, 0.96, 0.04, 0.3), "undetermined"),
        ((0.03, 0.99, 0.03, 0.0), "within the conventional limits"),
    ],
)
def test_interpretation_uses_every_index(values, expected):
    table = pd.DataFrame({"estimate": values}, ["rmsea", "cfi", "srmr", "ppp"])
    table.attrs["df"] = 9
    verdict = describe_fit_indices(table, False)[-1]
    assert expected in str(verdict) and isinstance(verdict, Alert) == ("poorly" in expected)


def test_rare_categories_do_not_imply_misfit():
    data = simulate_data(Design(), 1).assign(x1=lambda x: x.x1 > 1.5, x2=lambda x: x.x2 > 1.6)
    fit = prf.fit(FACTOR, data, group="group", chains=2, random_seed=1, progressbar=False)
    estimates = fit.compute_fit_indices().estimate
    assert estimates["rmsea"] < 0.08 and estimates["ppp"] > 0.05
