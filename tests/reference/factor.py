"""The factor model in plain NumPy and SciPy, sharing no arithmetic with the package."""

import numpy as np
from scipy import optimize, stats
from scipy.sparse.csgraph import connected_components

from tests.reference.errors import (
    build_error_distributions,
    compute_styled_thresholds,
    convert_to_normal,
)

FAMILIES = {
    "Normal": lambda mu, sigma: stats.norm(mu, sigma),
    "StudentT": lambda nu, mu, sigma: stats.t(nu, mu, sigma),
    "Cauchy": lambda alpha, beta: stats.cauchy(alpha, beta),
    "Laplace": lambda mu, b: stats.laplace(mu, b),
    "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "HalfNormal": lambda sigma: stats.halfnorm(0, sigma),
    "HalfStudentT": lambda nu, sigma: stats.t(nu, 0, sigma),
    "HalfCauchy": lambda beta: stats.halfcauchy(0, beta),
    "Exponential": lambda lam: stats.expon(0, 1 / lam),
    "Gamma": lambda alpha, beta: stats.gamma(alpha, 0, 1 / beta),
    "InverseGamma": lambda alpha, beta: stats.invgamma(alpha, 0, beta),
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)),
    "Beta": lambda alpha, beta: stats.beta(alpha, beta),
}


def sines(v, m, boundary):
    angles = np.multiply.outer(v + boundary, np.pi * np.arange(1, m + 1) / (2 * boundary))
    return np.sin(angles) / np.sqrt(boundary) * (np.abs(v) < boundary)[..., None]


def log_box(lower, upper, covariance):
    """The log probability of each row's box, under a normal of mean zero."""
    total = 0.0
    n_groups, group = connected_components(np.abs(covariance) > 1e-13)
    for members in (np.flatnonzero(group == g) for g in range(n_groups)):
        low, high, part = lower[:, members], upper[:, members], covariance[members][:, members]
        if len(members) == 1:
            low, high = (end[:, 0] / np.sqrt(part[0, 0]) for end in (low, high))
            low, high = np.where(low > 0, [-high, -low], [low, high])
            mass = stats.norm.cdf(high) - stats.norm.cdf(low)
        else:
            mass = stats.multivariate_normal(cov=part).cdf(high, lower_limit=low)
        total = total + np.log(np.maximum(mass, 1e-300))
    return total


class ReferenceModel:
    """The model at one value of the parameters, GP weights and centered group effects."""

    def __init__(self, spec, parameter, gp_weight, group_effect):
        self.spec, self.parameter = spec, parameter
        self.weights = np.split(gp_weight, np.cumsum([s.m for s in spec.smooths]))[:-1]
        ends = np.cumsum([len(g.levels) for g in spec.groupings])
        self.effects = np.split(group_effect, ends)[:-1]
        self.J, self.F, self.R = len(spec.items), len(spec.factors), len(spec.rel_names)
        self.C = len(spec.covariates)
        self.errors = build_error_distributions(spec, parameter)
        self.omega = self.correlations("residual_correlation", self.J)
        self.phi = self.correlations("correlation", self.F + self.R)
        # A factor's standardized disturbance is the sum of an own part and its random intercepts.
        self.loads_on = np.equal.outer(range(self.F + self.R), [g.factor for g in spec.groupings])
        self.own = (1 + self.loads_on @ self.vector("group_sd", len(self.effects)) ** 2) ** -0.5
        self.through = np.linalg.inv(np.eye(self.F) - self.matrix("path", self.F, self.F))
        self.factor_slope = self.through @ self.matrix("factor_slope", self.F, self.C)
        x = spec.people.covariates - spec.people.covariates.mean(axis=0)
        explained = np.mean((x @ self.factor_slope.T) ** 2, axis=0)

        sds = np.ones(self.F)

        def excess(sd, k):
            sds[k] = sd
            return self.covariance(sds)[k, k] + explained[k] - 1

        # From above, since a disturbance that opposes its predictors can give two solutions.
        for k in range(self.F):
            sds[k] = optimize.newton(excess, 5.0, args=(k,), tol=1e-13, maxiter=200)
        assert (sds > 0).all()
        self.disturbance_sds = sds
        self.latent_covariance = self.covariance(sds, given_groups=True)

    def matrix(self, kind, n_rows, n_columns):
        matrix = np.zeros((n_rows, n_columns))
        for value, p in zip(self.parameter, self.spec.parameters, strict=True):
            if p.kind == kind:
                matrix[p.row, p.column] = value
        return matrix

    def vector(self, kind, size):
        return self.matrix(kind, size, 1)[:, 0]

    def correlations(self, kind, size):
        lower = self.matrix(kind, size, size)
        return lower + lower.T + np.eye(size)

    def covariance(self, disturbance_sds, given_groups=False):
        """Of η and u, given the covariates."""
        mapping = np.eye(self.F + self.R)
        mapping[: self.F, : self.F] = self.through * disturbance_sds
        phi = self.phi * np.outer(self.own, self.own)
        return mapping @ (phi if given_groups else phi + np.diag(1 - self.own**2)) @ mapping.T

    def weight_sds(self):
        amplitudes = self.vector("gp_amplitude", len(self.weights))
        scales = self.vector("gp_length_scale", len(self.weights))
        sds = [np.zeros(0)]
        for smooth, a, ell in zip(self.spec.smooths, amplitudes, scales, strict=True):
            w = np.pi * np.arange(1, smooth.m + 1) / (2 * smooth.boundary)
            sds.append(np.sqrt(a**2 * np.sqrt(2 * np.pi) * ell * np.exp(-(ell**2) * w**2 / 2)))
        return np.concatenate(sds)

    def log_prior(self, derived):
        """Up to a constant: of the parameters, the standardised GP weights, and all centered group
        effects but each grouping's last. `derived` names the parameters that follow from others."""
        total, shapes = 0.0, {}
        for value, p in zip(self.parameter, self.spec.parameters, strict=True):
            if p.prior.family == "LKJ":
                shapes[p.kind] = p.prior.arguments["eta"]
            elif p.name not in derived:
                size = -value if p.kind == "rel_loading" else value
                total += FAMILIES[p.prior.family](**p.prior.arguments).logpdf(size)
        for kind, matrix in (("correlation", self.phi), ("residual_correlation", self.omega)):
            total += (
                (shapes.get(kind, 1) - 1) * 2 * np.log(np.diag(np.linalg.cholesky(matrix))).sum()
            )
        total += stats.norm.logpdf(np.concatenate([[], *self.weights]) / self.weight_sds()).sum()
        sds = self.vector("group_sd", len(self.effects))
        for effects, sd, member in zip(self.effects, sds, self.spec.people.groups.T, strict=True):
            centring = (np.eye(len(effects)) - np.bincount(member) / len(member))[:-1]
            total += stats.multivariate_normal.logpdf(
                effects[:-1], cov=sd**2 * centring @ centring.T
            )
        return total

    def f(self, i, eta):
        """f(η, X) of person i, for each row of η."""
        spec, x = self.spec, self.spec.people.covariates
        total = eta @ self.matrix("rel_path", self.R, self.F).T
        total += self.matrix("rel_slope", self.R, self.C) @ (x[i] - x.mean(axis=0))
        for smooth, weights in zip(spec.smooths, self.weights, strict=True):
            if smooth.factor is None:
                at, over, share = x[i, smooth.covariate], x[:, smooth.covariate], None
            else:
                at, over = eta[:, smooth.factor], np.linspace(-7, 7, 281)
                share = np.exp(-(over**2) / 2)
            here, there = (sines(v, smooth.m, smooth.boundary) @ weights for v in (at, over))
            total[:, smooth.reliability] += here - np.average(there, weights=share)
        for grouping, effects, g in zip(
            spec.groupings, self.effects, spec.people.groups[i], strict=True
        ):
            if grouping.factor is None:
                total[:, grouping.reliability] += effects[g]
        return total

    def latent_mean(self, i):
        effects = [x[g] for x, g in zip(self.effects, self.spec.people.groups[i], strict=True)]
        shifts = (self.own * (self.loads_on @ np.array(effects)))[: self.F] * self.disturbance_sds
        mean = self.factor_slope @ self.spec.people.covariates[i] + self.through @ shifts
        return np.r_[mean, np.zeros(self.R)]

    def outcomes(self, i):
        """The factors that person i's outcomes reveal, their values, and the log Jacobian."""
        raw = {
            k: self.spec.data[f.name].iloc[i] for k, f in enumerate(self.spec.factors) if f.observed
        }
        known = [k for k in raw if not np.isnan(raw[k])]
        center = np.array([self.spec.factors[k].center for k in known])
        scale = np.array([self.spec.factors[k].scale for k in known])
        mean = center + scale * self.vector("outcome_mean", self.F)[known]
        sd = scale * self.vector("outcome_sd", self.F)[known]
        return known, (np.array([raw[k] for k in known]) - mean) / sd, -np.log(sd).sum()

    def compute_log_likelihood(self, i, eta, rel):
        """Of person i's raw answers, for each row of η and r."""
        spec, J = self.spec, self.J
        center, scale = np.array([(item.center, item.scale) for item in spec.items]).T
        mean = self.vector("intercept", J) + eta @ self.matrix("loading", J, self.F).T
        mean += self.matrix("item_slope", J, self.C) @ spec.people.covariates[i]
        mean = center + scale * mean
        sd = scale * np.exp(
            self.vector("log_sd", J) + rel @ self.matrix("rel_loading", J, self.R).T
        )
        thresholds, ends = self.matrix("threshold", J, 10), np.zeros((2, len(eta), J))
        log_extremity = rel @ self.vector("style_loading", self.R)
        for j, item in enumerate(spec.items):
            x = spec.data[item.name].iloc[i]
            if item.kind == "ordered" and not np.isnan(x):
                own = compute_styled_thresholds(item, thresholds[j], log_extremity)
                cuts = np.pad(own, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
                ends[:, :, j] = cuts.T[item.values.index(x) :][:2]
            else:
                ends[0, :, j] = -np.inf if x == item.floor else x
                ends[1, :, j] = np.inf if x == item.ceiling else x
        exact, bounded = ends[0, 0] == ends[1, 0], ends[0, 0] < ends[1, 0]
        lower, upper = ((end - mean) / sd for end in ends)
        given, across = self.omega[exact][:, exact], self.omega[exact][:, bounded]
        total = -np.log(sd[:, exact]).sum(axis=1)
        for j, distribution in self.errors.items():
            error = lower[:, j].copy()
            for end in (lower, upper):
                end[:, j] = convert_to_normal(distribution, end[:, j])
            if exact[j]:
                density = np.maximum(distribution.pdf(error), 1e-300)
                total += np.log(density) - stats.norm.logpdf(lower[:, j])
        if exact.any():
            total += stats.multivariate_normal.logpdf(lower[:, exact], cov=given)
        slopes = np.linalg.solve(given, across)
        shift, left = lower[:, exact] @ slopes, self.omega[bounded][:, bounded] - across.T @ slopes
        return total + log_box(lower[:, bounded] - shift, upper[:, bounded] - shift, left)

    def compute_log_joint(self, i, eta, rel):
        """Of person i's answers, outcomes and latent variables."""
        latent = np.hstack([eta, rel - self.f(i, eta)])
        prior = stats.multivariate_normal.logpdf(
            latent, self.latent_mean(i), self.latent_covariance
        )
        return prior + self.outcomes(i)[2] + self.compute_log_likelihood(i, eta, rel)

    def brute_force(self, i, n_points):
        """Person i's log marginal likelihood, and the posterior means and SDs of their η and r."""
        known, values, log_jacobian = self.outcomes(i)
        mean, covariance = self.latent_mean(i), self.latent_covariance
        rest = np.setdiff1d(np.arange(len(mean)), known)
        given, across = covariance[known][:, known], covariance[known][:, rest]
        slopes = np.linalg.solve(given, across)
        latent = np.empty((n_points, len(mean)))
        latent[:, known] = values
        root = np.linalg.cholesky(covariance[rest][:, rest] - across.T @ slopes)
        # Wider than the prior, to reach people in its tails.
        z = 1.3 * stats.norm.ppf(stats.qmc.Sobol(len(rest), rng=i).random(n_points))
        latent[:, rest] = mean[rest] + (values - mean[known]) @ slopes + z @ root.T
        eta = latent[:, : self.F]
        rel = latent[:, self.F :] + self.f(i, eta)
        logs = self.compute_log_likelihood(i, eta, rel) + log_jacobian
        logs += np.sum(np.log(1.3) - z**2 / 2 * (1 - 1.3**-2), axis=1)
        if known:
            logs += stats.multivariate_normal.logpdf(values, mean[known], given)
        weights, points = np.exp(logs - logs.max()), np.hstack([eta, rel])
        first, second = (np.average(points**k, axis=0, weights=weights) for k in (1, 2))
        return logs.max() + np.log(weights.mean()), first, np.sqrt(np.abs(second - first**2))
