import numpy as np

from pyrelfac.models.factor.structural import StructuralModel


def test_simulated_factors_have_unit_variance_and_implied_covariances():
    """Use three recursive factors, two covariates and one correlated reliability disturbance."""
    correlation = np.array([[1, 0, 0, 0.3], [0, 1, -0.4, 0.2], [0, -0.4, 1, 0], [0.3, 0.2, 0, 1]])
    covariate_covariance = np.array([[1, 0.5], [0.5, 1]])
    paths, slopes = [[], [0.5], [0.2, 0.6]], [[0.3, 0.0], [0.0, -0.4], [0.2, 0.1]]
    structure = StructuralModel(correlation.tolist(), covariate_covariance.tolist())
    rng = np.random.default_rng(0)
    disturbances = rng.multivariate_normal(np.zeros(4), correlation, 400_000).T
    x = rng.multivariate_normal(np.zeros(2), covariate_covariance, 400_000).T
    eta = np.zeros((3, 400_000))
    for k in range(3):
        structure.add(paths[k], slopes[k])
        eta[k] = paths[k] @ eta[:k] + slopes[k] @ x + structure.disturbance_sd[k] * disturbances[k]
    np.testing.assert_allclose(eta.var(axis=1), 1, atol=0.01)
    np.testing.assert_allclose(structure.compute_factor_correlation(), np.cov(eta), atol=0.01)
    residuals = np.vstack([eta - structure.on_covariates @ x, disturbances[3]])
    np.testing.assert_allclose(structure.compute_latent_covariance(), np.cov(residuals), atol=0.01)
