import numpy as np
import pytest
from scipy import integrate, stats

from pyrelfac.models import hsgp
from pyrelfac.models.factor.equations import arrange_equations
from tests.reference.cases import build_model
from tests.reference.factor import sines

GRID = np.linspace(-3.5, 3.5, 57)


def compute_max_covariance_error(length_scale, m):
    scaled_basis = hsgp.compute_basis(GRID, m, 7.5).T * hsgp.compute_weight_sds(
        1.7, length_scale, m, 7.5
    )
    exact = np.exp(-0.5 * (np.subtract.outer(GRID, GRID) / length_scale) ** 2)
    return np.abs(scaled_basis @ scaled_basis.T / 1.7**2 - exact).max()


# 0.35 and 2.85 are the 1% and 99% quantiles of the default prior.
@pytest.mark.parametrize(
    ("length_scale", "tolerance"),
    [(0.35, 0.01), (0.6, 1e-5), (1, 1e-9), (1.5, 1e-5), (2.85, 0.025)],
)
def test_covariance_approximates_squared_exponential_kernel(length_scale, tolerance):
    assert compute_max_covariance_error(length_scale, 40) < tolerance


def test_ten_basis_functions_are_inaccurate_for_a_short_length_scale():
    assert compute_max_covariance_error(0.35, 10) > 0.3


@pytest.mark.parametrize("m", [1, 2, 7, 40, 200])
def test_basis_matches_reference_sine_functions(m):
    v = np.linspace(-7.49, 7.49, 101)
    np.testing.assert_allclose(hsgp.compute_basis(v, m, 7.5).T, sines(v, m, 7.5), atol=1e-9)


def test_basis_is_zero_outside_the_boundary():
    assert np.abs(hsgp.compute_basis(np.array([-1e6, -7.6, 7.5, 30]), 40, 7.5)).max() < 0.002


def test_basis_means_are_the_integrals_under_a_normal():
    expected, _ = integrate.quad_vec(
        lambda v: sines(np.array(v), 40, 7.5) * stats.norm.pdf(v), -7.5, 7.5
    )
    np.testing.assert_allclose(hsgp.compute_basis_mean_under_normal(40, 7.5), expected, atol=1e-10)


def test_reliability_factor_terms_have_zero_mean():
    spec, rng = build_model("several gps").spec, np.random.default_rng(0)
    weights = rng.normal(size=sum(smooth.m for smooth in spec.smooths))
    equations = arrange_equations(spec, [*rng.normal(size=len(spec.parameters)), *weights])
    nodes, quadrature_weights = np.polynomial.hermite_e.hermegauss(40)
    factor_term = equations.predict_rel_from_factors(0, [nodes[:, None], nodes])
    covariate_term = equations.predict_rel_from_covariates(1, list(spec.people.covariates.T), [])
    assert min(factor_term.std(), covariate_term.std()) > 0.1
    assert quadrature_weights @ factor_term @ quadrature_weights == pytest.approx(0, abs=1e-8)
    assert covariate_term.mean() == pytest.approx(0, abs=1e-12)
