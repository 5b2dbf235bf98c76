"""The conditional reparameterization of each person's latent variables.

The posterior of η and r shifts and narrows with the parameters, so the sampler moves z instead,
where (η, r) = mean + scale·z under a normal approximation to that person's conditional posterior.
With much information this is the centered parameterization, and with little the non-centered one.
Where the approximation is exact for η, η is integrated out.
"""

from collections.abc import Sequence

import numpy as np

from pyrelfac.autodiff.tape import Tape
from pyrelfac.backends.tape.backend import (
    add_observation,
    compute_standard_normal_log_density,
    transform_to_normal,
)
from pyrelfac.backends.tape.factor.boundary_transform import apply_boundary_transform
from pyrelfac.backends.tape.factor.initial_estimates import GaussianApproximation, InitialEstimates
from pyrelfac.backends.tape.factor.units import ResponseUnits
from pyrelfac.common.linalg import (
    LOG_SQRT_TWO_PI,
    Matrix,
    Vector,
    cholesky,
    condition_normal,
    dot,
    identity,
    inverse,
    quadratic_form,
    select_submatrix,
    subtract_dot,
    sum_log_diagonal,
    transpose,
)
from pyrelfac.common.ops import Value, fold_constant, is_zero
from pyrelfac.models.factor.definition import ScoreSite
from pyrelfac.models.factor.likelihood import (
    compute_masked_cholesky,
    find_residual_blocks,
    get_interval_limits,
    split_responses,
)
from pyrelfac.spec.factor.types import FactorSpec


def has_factor_gp(spec: FactorSpec) -> bool:
    """Return whether any GP has a factor as its input."""
    return any(smooth.factor is not None for smooth in spec.smooths)


def can_marginalize_factors(spec: FactorSpec) -> bool:
    """Return whether η is exactly normal, given r and the responses."""
    is_normal = all(x.response_type.is_exact and x.errors == "normal" for x in spec.items)
    return is_normal and not has_factor_gp(spec)


class ScoreReparameterizer:
    """Creates the variables of `site` in the tape's active plate. Those of η come last.

    Attributes
    ----------
    factor_variables
        The z of each factor that is sampled, by the factor's index.
    """

    def __init__(
        self, tape: Tape, site: ScoreSite, items: InitialEstimates, people: GaussianApproximation
    ) -> None:
        self._tape, self._site, self._people = tape, site, people
        equations = self.equations = site.equations
        spec = self._spec = equations.spec
        self._responses = split_responses(spec.items, site.people.responses.T)
        self._covariates = list(site.people.covariates.T)
        self._factors = range(len(spec.factors))
        self._rels = range(len(spec.factors), len(site.mean))
        self._nonlinear = {s.reliability for s in spec.smooths if s.factor is not None}
        self.factor_variables: dict[int, Value] = {}
        columns = site.people.outcomes.T
        self._is_known = [fold_constant(1.0 - np.isnan(column)) for column in columns]
        moments = zip(equations.outcome_mean, equations.outcome_sd, strict=True)
        self._outcomes = [
            0.0 if is_zero(known) else (np.nan_to_num(column) - mean) / sd * known
            for known, column, (mean, sd) in zip(self._is_known, columns, moments, strict=True)
        ]
        self._units = ResponseUnits(equations, items)
        self._linearize_prior()
        self._sample_reliabilities()

    def _linearize_prior(self) -> None:
        """Find the joint normal prior of η and r, without the GPs of η."""
        equations, site, factor_count = self.equations, self._site, len(self._factors)
        rows, self._linear_means = identity(len(site.mean)), list(site.rel_offsets)
        for k, paths in enumerate(equations.rel_path):
            if k not in self._nonlinear:
                rows[factor_count + k][:factor_count] = paths
                self._linear_means[k] = dot(paths, site.mean, site.rel_offsets[k])
        self._covariance = [[quadratic_form(a, site.covariance, b) for b in rows] for a in rows]

    def _sample_reliabilities(self) -> None:
        """Set r from z, given approximate factor scores and each person's residual scale."""
        equations, people = self.equations, self._people
        noisy = [list(row) for row in self._covariance]
        for k in self._factors:
            noisy[k][k] = noisy[k][k] + people.score_variance[k]
        scores = [people.score[k] - self._site.mean[k] for k in self._factors]
        slopes, covariance = condition_normal(noisy, self._rels, self._factors)
        means = [dot(row, scores, m) for row, m in zip(slopes, self._linear_means, strict=True)]
        self._rel_prior_precision = inverse(covariance)
        information_vector: Vector = [0.0] * len(means)
        scale_slopes: Matrix = []
        for k in range(len(means)):
            items = [j for j, row in enumerate(equations.rel_loading) if not is_zero(row[k])]
            level, row = self._units.linearize_log_scale(k)
            scale_slopes.append(row)
            common = people.information_vector[k] - people.information[k] * dot(row, means, level)
            pairs = zip(row, information_vector, strict=True)
            information_vector = [dot([slope], [common], x) for slope, x in pairs]
            excess = [equations.rel_loading[j][k] - row[k] for j in items]
            information_vector[k] = dot(excess, list(people.gradient[items]), information_vector[k])
        mean_loadings = [slopes[k] for k, slopes in enumerate(scale_slopes)]
        # In this basis each residual scale depends on one coordinate, so it keeps its value while
        # the parameters trade style against reliability.
        self._basis, order = identity(len(means)), list(range(len(means)))
        if (style := self._spec.style_index) is not None:
            for k in range(style):
                self._basis[style][k] = -scale_slopes[k][style] / mean_loadings[k]
            order = [style, *range(style)]
            self._basis = [self._basis[k] for k in order]
        prior = self._rel_prior_precision
        precision = [[quadratic_form(a, prior, b) for b in self._basis] for a in self._basis]
        for i, k in enumerate(order):
            information = (mean_loadings[k] * mean_loadings[k]) * people.information[k]
            precision[i][i] = precision[i][i] + information
        self._rel_cholesky = cholesky(precision)
        z = [self._tape.create_variable() for _ in means]
        steps = self._transform_rels(information_vector, z)
        self._linear_rels = [mean + step for mean, step in zip(means, steps, strict=True)]
        # A GP of η is unknown until η is set, so an informative residual scale replaces it.
        self._approximate_rels = list(self._linear_rels)
        noise = self._transform_rels([0.0] * len(z), z)
        for k in filter(people.is_informative, sorted(self._nonlinear)):
            inverse_loading = mean_loadings[k] / (mean_loadings[k] * mean_loadings[k] + 0.005)
            deviation = people.log_scale[k] - people.log_scale_mean[k]
            self._approximate_rels[k] = deviation * inverse_loading + noise[k]

    def _transform_rels(self, information_vector: Vector, z: Vector) -> Vector:
        """Map `z` to the normal distribution of r and s that has this `information_vector`."""
        projected = [dot(row, information_vector) for row in self._basis]
        values = transform_to_normal(self._rel_cholesky, projected, z)
        return [dot(column, values) for column in transpose(self._basis)]

    def _apply_style(self, j: int, values: Vector) -> tuple[Vector, Value]:
        """Move `values` as the person's style moves item `j`'s thresholds; also return w."""
        log_extremity = self.equations.predict_log_extremity(j, self._approximate_rels)
        if is_zero(log_extremity):
            return values, 1.0
        midpoint, width = self.equations.compute_midpoint(j), np.exp(-log_extremity)
        return [midpoint + width * (value - midpoint) for value in values], width

    def _get_working_response(self, j: int) -> tuple[Value, Value]:
        """Return item `j` as if it were exact, less its mean at η = 0, and one over its SD."""
        equations, people, sd = self.equations, self._people, self._units.sds[j]
        value = self._units.convert(j, people.site_mean[j])
        (value,), width = self._apply_style(j, [value])
        if self._responses[j].bounded.any():
            variance = np.exp(equations.predict_item_log_sd(j, self._approximate_rels, power=2.0))
            site_variance = (sd * sd) * people.site_variance[j] * (width * width)
            precision = 1.0 / np.sqrt(variance + site_variance)
        else:
            precision = np.exp(equations.predict_item_log_sd(j, self._approximate_rels, power=-1.0))
        return value - equations.predict_item_mean(j, [], self._covariates), precision

    def _condition_factors(self) -> tuple[Matrix, Vector]:
        """Compute the precision and the information vector of η, given r and the responses."""
        joint, correlation = inverse(self._covariance), self.equations.residual_correlation
        precision = select_submatrix(joint, self._factors, self._factors)
        deviations = [r - m for r, m in zip(self._linear_rels, self._linear_means, strict=True)]
        vector = [
            subtract_dot(dot(joint[k], self._site.mean), joint[k][len(precision) :], deviations)
            for k in self._factors
        ]
        for block in find_residual_blocks(correlation):
            masks = [
                fold_constant(self._responses[j].exact + self._responses[j].bounded) for j in block
            ]
            lower, rows = compute_masked_cholesky(correlation, block, masks), []
            for j, mask in zip(block, masks, strict=True):
                value, weight = self._get_working_response(j)
                rows.append(
                    [dot([x], [weight * mask]) for x in (*self.equations.loading[j], value)]
                )
            add_observation(precision, vector, lower, [x[:-1] for x in rows], [x[-1] for x in rows])
        return precision, vector

    def _sample_factors(self, marginalize: bool) -> tuple[Vector, Matrix, Value]:
        """Set η from z; also return its precision's Cholesky factor, and the log Jacobian."""
        precision, vector = self._condition_factors()
        is_free = [fold_constant(1.0 - known) for known in self._is_known]
        for k in self._factors:
            vector[k] = subtract_dot(vector[k], precision[k], self._outcomes) * is_free[k]
            pairs = zip(precision[k], is_free, strict=True)
            precision[k] = [x * fold_constant(is_free[k] * other) for x, other in pairs]
            precision[k][k] = precision[k][k] + self._is_known[k]
        lower = cholesky(precision)
        log_jacobian, noise = -sum_log_diagonal(lower), [0.0] * len(lower)
        for k in self._factors:
            if marginalize or is_zero(is_free[k]):
                log_jacobian = log_jacobian + is_free[k] * LOG_SQRT_TWO_PI
            else:
                z = self.factor_variables[k] = self._tape.create_variable()
                # Where the outcome is observed, z is unused and stays standard normal.
                unused = self._is_known[k] * compute_standard_normal_log_density([z])
                step, log_slope = self._match_error_shapes(k, z, lower[k][k])
                noise[k], log_jacobian = step * is_free[k], log_jacobian + unused + log_slope
        # When η is integrated out, the density is still evaluated at its mode. Expanding it
        # around 0 is cheaper, but cancels catastrophically for a tiny error SD.
        values = transform_to_normal(lower, vector, noise)
        return [a + b for a, b in zip(values, self._outcomes, strict=True)], lower, log_jacobian

    def _match_error_shapes(self, k: int, z: Value, root_precision: Value) -> tuple[Value, Value]:
        """Give `z` the skewness and tails that factor `k` inherits from its items' errors.

        Returns the transformed value and the log of its derivative.
        """
        tail_squared, skewness = 0.0, 0.0
        for j, error in enumerate(self.equations.errors):
            loading, is_exact = (
                self.equations.loading[j][k],
                fold_constant(self._responses[j].exact),
            )
            if not (error.is_normal or is_zero(loading) or is_zero(is_exact)):
                weight = loading * (self._get_working_response(j)[1] * is_exact) / root_precision
                share, growth = weight * weight, np.exp(2.0 * error.skew)
                tail_squared = dot([error.tail * error.tail], [share * share], tail_squared)
                skew = error.tail * (1.0 - growth) / (1.0 + growth)
                skewness = dot([skew], [share * weight], skewness)
        if is_zero(tail_squared):
            return z, 0.0
        # |skewness| < tail, since the shares sum to less than 1. So the map increases.
        tail = np.sqrt(tail_squared + 1e-4)
        growth, ratio = np.exp(tail * z), skewness / tail
        rising, falling = (0.5 + 0.5 * ratio) * growth, (0.5 - 0.5 * ratio) / growth
        return (rising - falling - ratio) / tail - 0.5 * skewness, np.log(rising + falling)

    def _transform_boundaries(self, items: Sequence[int], factors: Vector, lower: Matrix) -> Value:
        """Apply each item's boundary transform to `factors` in place; return the log Jacobian."""
        equations, jacobian = self.equations, 1.0
        for j in items:
            k = max(k for k in self._factors if not is_zero(equations.loading[j][k]))
            others = [0.0 if m == k else factor for m, factor in enumerate(factors)]
            offset = equations.predict_item_mean(j, others, self._covariates)
            limits = get_interval_limits(self._responses[j], equations.thresholds[j])
            limits = self._apply_style(j, limits)[0]
            factors[k], derivative = apply_boundary_transform(
                factors[k],
                1.0 / lower[k][k],
                equations.loading[j][k],
                np.exp(equations.predict_item_log_sd(j, self._approximate_rels)),
                [limit - offset for limit in limits],
            )
            jacobian = jacobian * derivative
        return np.log(jacobian)

    def sample(self, marginalize: bool, boundary_items: Sequence[int]) -> tuple[Vector, Value]:
        """Return the site's values, η and then u, and the log Jacobian of their map from z."""
        factors, lower, log_jacobian = self._sample_factors(marginalize)
        log_jacobian = log_jacobian + self._transform_boundaries(boundary_items, factors, lower)
        terms = [
            self.equations.predict_rel_from_factors(k, factors) for k in range(len(self._rels))
        ]
        # r follows a GP of η as far as the responses leave it free to.
        nonlinear = [term if k in self._nonlinear else 0.0 for k, term in enumerate(terms)]
        vector = [dot(row, nonlinear) for row in self._rel_prior_precision]
        steps = self._transform_rels(vector, [0.0] * len(vector))
        parts = zip(self._linear_rels, steps, self._site.rel_offsets, terms, strict=True)
        disturbances = [r + step - offset - term for r, step, offset, term in parts]
        return factors + disturbances, log_jacobian - sum_log_diagonal(self._rel_cholesky)
