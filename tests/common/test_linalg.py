import numpy as np
import pytest
from scipy import stats

from pyrelfac.common import linalg


@pytest.fixture(params=["dense", "sparse"])
def matrix(request):
    """Return a positive definite matrix, with or without structural zeros."""
    factor = np.random.default_rng(0).normal(size=(5, 8))
    matrix = factor @ factor.T
    if request.param == "sparse":
        matrix = matrix * (np.add.outer(range(5), range(5)) % 2 == 0)
    return matrix


def test_cholesky_solve_and_inverse_match_numpy(matrix):
    vector, lower = [0.0, 1.0, -2.0, 0.0, 3.0], np.linalg.cholesky(matrix)
    rows = matrix.tolist()
    for actual, expected in [
        (linalg.cholesky(rows), lower),
        (linalg.inverse(rows), np.linalg.inv(matrix)),
        (linalg.solve_lower(lower.tolist(), vector), np.linalg.solve(lower, vector)),
        (linalg.solve_upper(lower.tolist(), vector), np.linalg.solve(lower.T, vector)),
        (linalg.quadratic_form(vector, rows, vector[::-1]), vector @ matrix @ vector[::-1]),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_condition_normal_matches_precision_matrix(matrix):
    target_indices, given_indices = [3, 0], [4, 1, 2]
    slopes, conditional_covariance = linalg.condition_normal(
        matrix.tolist(), target_indices, given_indices
    )
    precision = np.linalg.inv(matrix)[target_indices]
    np.testing.assert_allclose(
        conditional_covariance, np.linalg.inv(precision[:, target_indices]), atol=1e-12
    )
    np.testing.assert_allclose(
        slopes, -(conditional_covariance @ precision[:, given_indices]), atol=1e-12
    )


def test_vectorized_normal_log_density_matches_scipy(matrix):
    points = np.random.default_rng(1).normal(size=(7, 5))
    actual = linalg.normal_log_density(list(points.T), matrix.tolist())
    np.testing.assert_allclose(actual, stats.multivariate_normal.logpdf(points, cov=matrix))
