"""Synthetic data and draws, and an unoptimized reference implementation of omega."""

import numpy as np
import pandas as pd

from pyrelfac.models.draws import Draws
from pyrelfac.spec.factor.build import build_factor_spec
from tests.reference.errors import (
    build_error_distributions,
    compute_styled_thresholds,
    convert_from_normal,
)

RANGES = {
    "loading": (0.5, 0.9),
    "intercept": (-0.2, 0.2),
    "log_sd": (-0.8, -0.3),
    "item_slope": (0.1, 0.3),
    "residual_correlation": (-0.45, -0.35),
    "path": (0.4, 0.6),
    "factor_slope": (0.2, 0.4),
    "outcome_mean": (0, 0.1),
    "outcome_sd": (0.9, 1.1),
    "correlation": (0.2, 0.3),
    "rel_loading": (-0.6, -0.3),
    "rel_slope": (0.3, 0.6),
    "rel_path": (-0.6, -0.4),
    "gp_amplitude": (0.5, 1),
    "gp_length_scale": (0.5, 1),
    "group_sd": (0.7, 0.9),
    "style_loading": (0.3, 0.5),
    "error_tail": (0.4, 0.6),
    "error_skew": (-1.5, 1.5),
}


def make_item_data(n=60, n_items=6, categories=0, gaps=0.0):
    """Simulate items x1, x2, ... of one factor, in unequal units. x2 is reverse-keyed."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(n, 1)) + 0.7 * rng.normal(size=(n, n_items))
    latent[:, 1] *= -1
    if categories:
        values = 1.0 + np.digitize(latent, np.linspace(-1.2, 1.2, categories + 1)[1:-1])
    else:
        values = 10 + latent * (1 + np.arange(n_items) % 3)
    values[:, 1:][rng.random((n, n_items - 1)) < gaps] = np.nan
    data = pd.DataFrame(values, columns=[f"x{j + 1}" for j in range(n_items)])
    return data.assign(
        age=rng.normal(40, 10, n),
        sex=rng.choice(["male", "female"], n),
        school=rng.choice(list("abcdef"), n),
        y=latent[:, 0] + rng.normal(size=n),
    ).set_axis([f"p{i}" for i in rng.permutation(n)])


def make_synthetic_draws(text, data, n_draws=3, values=None, alike=False, **options):
    """Make two chains of plausible draws. `values` sets parameters, by name or by kind."""
    spec = build_factor_spec(text, data, **options)
    rng, values = np.random.default_rng(1), values or {}
    shape = (2, n_draws)

    def sample(draw, *shape_suffix):
        return np.broadcast_to(
            draw((1, 1, *shape_suffix) if alike else (*shape, *shape_suffix)),
            (*shape, *shape_suffix),
        )

    columns = []
    for p in spec.parameters:
        low, high = RANGES.get(p.kind, (0.7 * p.column - 0.7, 0.7 * p.column - 0.4))
        key = spec.items[p.row].key if p.kind == "loading" else 1
        column = key * (low + (high - low) * sample(rng.random))
        override = values.get(p.name, values.get(p.kind))
        columns.append(column if override is None else np.broadcast_to(override, shape))
    decay = np.concatenate([[], *(np.exp(-((np.arange(s.m) / 10) ** 2)) for s in spec.smooths)])
    person_count = len(spec.people)
    arrays = {
        "parameter": np.stack(columns, axis=-1).astype(float),
        "gp_weight": sample(rng.standard_normal, len(decay)) * decay,
        "group_effect": sample(
            rng.standard_normal, sum(len(g.levels) for g in spec.groupings)
        ).copy(),
        "factor_sd": np.ones((*shape, len(spec.factors))),
        "score": rng.standard_normal((*shape, person_count, len(spec.factors)), np.float32),
        "rel_score": rng.standard_normal((*shape, person_count, len(spec.rel_names)), np.float32),
    }
    return Draws(spec, arrays)


class ReferenceOmega:
    """The model's matrices at one draw, for models whose factors have no covariates."""

    def __init__(self, draws, chain=0, draw=0):
        self.spec = spec = draws.spec
        self.values, self.rel = draws.parameter[chain, draw], draws.rel_score[chain, draw]
        n_items, n_factors = len(spec.items), len(spec.factors)
        self.loading = self.build_matrix("loading", n_items, n_factors)
        self.rel_loading = self.build_matrix("rel_loading", n_items, len(spec.rel_names))
        self.log_sd = self.build_matrix("log_sd", n_items, 1)[:, 0]
        self.intercept = self.build_matrix("intercept", n_items, 1)[:, 0]
        self.thresholds = self.build_matrix("threshold", n_items, 12)
        self.style_loading = self.build_matrix("style_loading", len(spec.rel_names), 1)[:, 0]
        self.errors = build_error_distributions(spec, self.values)
        lower = self.build_matrix("residual_correlation", n_items, n_items)
        self.residual = np.eye(n_items) + lower + lower.T
        lower = self.build_matrix("correlation", 12, 12)[:n_factors, :n_factors]
        self.total_effect = np.linalg.inv(
            np.eye(n_factors) - self.build_matrix("path", *lower.shape)
        )
        disturbances = np.eye(n_factors) + lower + lower.T
        for f in range(n_factors):
            effect = self.total_effect[f]
            disturbances[f, f] += 1 - effect @ disturbances @ effect
        self.psi = self.total_effect @ disturbances @ self.total_effect.T

    def build_matrix(self, kind, *shape):
        matrix = np.zeros(shape)
        for i, p in self.spec.get_parameters(kind):
            matrix[p.row, p.column] = self.values[i]
        return matrix

    def get_weights(self, items):
        return np.array([x.key * x.scale * (x.name in items) for x in self.spec.items])

    def get_factor_index(self, name):
        return [f.name for f in self.spec.factors].index(name)

    def compute_linear_variances(self, factor, items, r, kind="omega1"):
        """Compute omega's numerator and denominator, and the error variance, by matrix algebra."""
        k, sd = self.get_weights(items), np.diag(np.exp(self.log_sd + self.rel_loading @ r))
        error = k @ sd @ self.residual @ sd @ k
        common = k @ self.loading @ self.psi @ self.loading.T @ k
        if kind == "total":
            return common, common + error, error
        loading = self.loading[:, self.get_factor_index(factor)]
        if not loading.any():
            loading = self.loading @ self.total_effect[:, self.get_factor_index(factor)]
        true = (k @ loading) ** 2
        return true, (true if kind == "omega1" else common) + error, error

    def simulate_sum_scores(self, items, eta, r, rng):
        """Simulate one sum score, up to an additive constant, for each row of `eta`."""
        return self._score_responses(items, eta @ self.loading.T, r, rng)

    def _score_responses(self, items, common, r, rng):
        noise = rng.standard_normal(common.shape)
        noise = noise @ np.linalg.cholesky(self.residual).T
        for j, distribution in self.errors.items():
            noise[:, j] = convert_from_normal(distribution, noise[:, j])
        y = self.intercept + common + noise * np.exp(self.log_sd + self.rel_loading @ r)
        for j, x in enumerate(self.spec.items):
            if x.kind == "ordered":
                thresholds = compute_styled_thresholds(
                    x, self.thresholds[j], self.style_loading @ r
                )
                y[:, j] = np.take(x.values, np.digitize(y[:, j], thresholds))
            elif x.kind == "censored":
                raw = np.clip(x.center + x.scale * y[:, j], x.floor, x.ceiling)
                y[:, j] = raw / x.scale
        return y @ self.get_weights(items)

    def simulate_omega(self, factor, items, r, kind="omega1", n=200_000):
        """Estimate omega from parallel forms, whose covariance is the true-score variance."""
        rng = np.random.default_rng(2)
        eta = rng.standard_normal((n, len(self.psi))) @ np.linalg.cholesky(self.psi).T
        first, second = (self.simulate_sum_scores(items, eta, r, rng) for _ in range(2))
        error = np.var(first - second) / 2
        if kind == "total":
            return 1 - error / first.var()
        f = self.get_factor_index(factor)
        loading = (
            self.loading[:, f]
            if self.loading[:, f].any()
            else self.loading @ self.total_effect[:, f]
        )
        # Two forms that share only the factor's own part. The rest of each item's common variance
        # is independent noise, which leaves its marginal distribution unchanged.
        rest = np.diag(self.loading @ self.psi @ self.loading.T) - loading**2
        noises = rng.standard_normal((2, n, len(rest))) * np.sqrt(np.maximum(rest, 0))
        a, b = (
            self._score_responses(items, np.outer(eta[:, f], loading) + x, r, rng) for x in noises
        )
        true = a.var() - np.var(a - b) / 2
        return true / (true + error if kind == "omega1" else first.var())
