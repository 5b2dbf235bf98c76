"""Johnson SU errors and their normal mixtures, against SciPy and quadrature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from pyrelfac.families.errors import JohnsonSUError, NormalError, compute_pearson_correlation
from pyrelfac.families.mixtures import build_normal_mixture
from tests.reference.errors import build_johnson_su

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
Z_GRID = np.linspace(-5, 5, 201)
skews = st.floats(-4, 4)
errors = st.builds(JohnsonSUError, st.floats(0, 1.5), skews)
property_settings = settings(derandomize=True, deadline=None, max_examples=40)


@property_settings
@given(errors)
def test_error_has_mean_zero_and_unit_variance(error):
    values = error.from_normal(NODES)
    assert_allclose([WEIGHTS @ values, WEIGHTS @ values**2], [0, 1], atol=1e-8)


@property_settings
@given(errors)
def test_to_normal_inverts_from_normal(error):
    assert_allclose(error.to_normal(error.from_normal(Z_GRID)), Z_GRID, atol=1e-8)


@property_settings
@given(errors)
def test_density_and_kurtosis_match_scipy(error):
    distribution, values = build_johnson_su(error.tail, error.skew), error.from_normal(Z_GRID)
    actual = stats.norm.logpdf(error.to_normal(values)) + error.compute_log_jacobian(values)
    assert_allclose(actual, distribution.logpdf(values), atol=1e-6)
    kurtosis = JohnsonSUError(np.array([[error.tail]]), np.array([[error.skew]])).compute_kurtosis()
    assert_allclose(kurtosis, 3 + distribution.stats("k"), rtol=1e-3)


@property_settings
@given(st.floats(0, 1e-3), skews)
def test_error_approaches_the_normal_as_tail_approaches_zero(tail, skew):
    error = JohnsonSUError(tail, skew)
    # The leading term of the difference is slope · tanh(skew) · (z² - 1) / 2, with slope < 0.0015.
    assert (np.abs(error.from_normal(Z_GRID) - Z_GRID) < 0.00075 * (Z_GRID**2 + 1)).all()
    assert np.abs(error.compute_log_jacobian(Z_GRID)).max() < 0.0015 * Z_GRID.max()


@property_settings
@given(errors, errors | st.just(NormalError()), st.floats(-0.99, 0.99))
def test_pearson_correlation_matches_quadrature(first, second, correlation):
    correlated = correlation * NODES[:, None] + np.sqrt(1 - correlation**2) * NODES
    products = first.from_normal(NODES)[:, None] * second.from_normal(correlated)
    actual = compute_pearson_correlation(first, second, correlation)
    assert actual == pytest.approx(WEIGHTS @ products @ WEIGHTS, abs=1e-6)


@pytest.mark.parametrize("skew", [None, 0.0, 0.5, -1.5, 4.0])
@pytest.mark.parametrize("tail", [0.0, 0.2, 0.4, 0.6])
def test_mixture_matches_moments_and_cdf(tail, skew):
    """A `skew` of None is the structural zero of ordered items, which has its own mixture."""
    error = JohnsonSUError(np.array([[tail]]), 0.0 if skew is None else np.array([[skew]]))
    mixture, grid = build_normal_mixture(error, 1), np.linspace(-6, 6, 601)
    weights, means, sds = mixture.weights, mixture.means[:, 0], mixture.sds[:, 0]
    assert_allclose([weights @ means, weights @ (means**2 + sds**2)], [[0], [1]], atol=1e-5)
    expected = build_johnson_su(tail, skew or 0.0).cdf(grid)
    assert_allclose(weights @ stats.norm.cdf(grid, means, sds), expected, atol=0.006)
