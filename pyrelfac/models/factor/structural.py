"""The structural model η = B η + Γ X + ζ, in which every factor has unit total variance."""

import numpy as np

from pyrelfac.common.linalg import Matrix, Vector, dot, identity, quadratic_form
from pyrelfac.common.ops import Value


class StructuralModel:
    """Each factor as a linear function of the standardized disturbances and the covariates.

    Factors are added in order, each after its predictors.

    Parameters
    ----------
    correlation
        Of the factors' disturbances, and then of each reliability factor's u.
    covariate_covariance
        In the sample.
    """

    def __init__(self, correlation: Matrix, covariate_covariance: Matrix) -> None:
        self._correlation, self._covariate_covariance = correlation, covariate_covariance
        self.on_disturbances: Matrix = []
        self.on_covariates: Matrix = []
        self.disturbance_sd: Vector = []

    def _compute_total_effects(self, paths: Vector, slopes: Vector) -> tuple[Vector, Vector]:
        def sum_paths(rows: Matrix, column: int, direct: Value) -> Value:
            return dot(paths, [row[column] for row in rows], direct)

        return (
            [sum_paths(self.on_disturbances, k, 0.0) for k in range(len(self._correlation))],
            [sum_paths(self.on_covariates, k, slope) for k, slope in enumerate(slopes)],
        )

    def compute_moments(self, paths: Vector, slopes: Vector) -> tuple[Value, Value]:
        """Compute the next factor's explained variance, and that part's covariance with its ζ."""
        disturbances, covariates = self._compute_total_effects(paths, slopes)
        variance = quadratic_form(disturbances, self._correlation, disturbances)
        variance = variance + quadratic_form(covariates, self._covariate_covariance, covariates)
        return variance, dot(disturbances, self._correlation[len(self.disturbance_sd)])

    def compute_disturbance_sd(self, paths: Vector, slopes: Vector) -> Value:
        """Compute the SD that gives the next factor unit total variance."""
        variance, covariance = self.compute_moments(paths, slopes)
        return np.sqrt(covariance * covariance + 1.0 - variance) - covariance

    def add(self, paths: Vector, slopes: Vector) -> None:
        """Add the next factor."""
        disturbances, covariates = self._compute_total_effects(paths, slopes)
        sd = disturbances[len(self.disturbance_sd)] = self.compute_disturbance_sd(paths, slopes)
        self.on_disturbances.append(disturbances)
        self.on_covariates.append(covariates)
        self.disturbance_sd.append(sd)

    def compute_latent_covariance(self, disturbances: Matrix | None = None) -> Matrix:
        """Compute the covariance of every factor and then every u, given the covariates.

        `disturbances` is the covariance of the standardized ζ and u, if not their correlation.
        """
        rows = self.on_disturbances + identity(len(self._correlation))[len(self.disturbance_sd) :]
        return [
            [quadratic_form(a, disturbances or self._correlation, b) for b in rows] for a in rows
        ]

    def compute_factor_correlation(self) -> Matrix:
        """Compute Ψ, the factors' correlation with the part that covariates explain."""
        given, rows = self.compute_latent_covariance(), list(enumerate(self.on_covariates))
        return [
            [given[i][j] + quadratic_form(a, self._covariate_covariance, b) for j, b in rows]
            for i, a in rows
        ]
