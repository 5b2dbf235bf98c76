"""The two-level model in plain NumPy and SciPy, and data with known omegas."""

import numpy as np
import pandas as pd
from scipy import stats

from pyrelfac.models.draws import split_blocks
from tests.reference.factor import ReferenceModel

FACTOR = "f =~ y1 + y2 + y3 + y4\n"
ITEMS = ["y1", "y2", "y3", "y4"]


def simulate_clusters(sizes, *, varying=True, ordered=(), seed=0):
    """Simulate shuffled rows. ``attrs["omega"]`` lists each cluster's true within omega."""
    rng, count = np.random.default_rng(seed), len(sizes)
    cluster = np.repeat(np.arange(count), sizes)
    level, rel, log_sd = rng.normal(size=(3, count, 1)) * [[[0.8]], [[0.9]], [[0.35]]]
    slope, sd = -0.35 * varying, 0.7 * np.exp(log_sd * varying)
    row_score, row_rel = rng.normal(size=(2, len(cluster), 1))
    means = 3 + 0.8 * level + 0.25 * rng.normal(size=(count, 4))
    errors = np.exp(-0.5 + slope * (rel[cluster] + row_rel)) * rng.normal(size=(len(cluster), 4))
    data = pd.DataFrame(means[cluster] + sd[cluster] * row_score + errors, columns=ITEMS)
    for name in ordered:
        data[name] = pd.qcut(data[name], 4, labels=False) + 1.0
    data = data.assign(id=cluster + 100, sex=cluster % 2, day=rng.normal(size=len(cluster)))
    data = data.sample(frac=1, random_state=seed)
    true, error = 16 * sd**2, 4 * np.exp(-1 + 2 * slope * rel + 2 * slope**2)
    data.attrs["omega"] = (true / (true + error)).ravel().tolist()
    return data


class _RowModel(ReferenceModel):
    intercepts = None

    def vector(self, kind, size):
        return self.intercepts if kind == "intercept" else super().vector(kind, size)


def compute_log_densities(draws):
    """Compute the log density of one draw's latent variables, and of the responses given those.

    The within level must have one factor, without predictors.
    """
    within, between = split_blocks(draws)
    rows = _RowModel(within.spec, within.parameter[0, 0], within.gp_weight[0, 0], np.zeros(0))
    clusters = ReferenceModel(between.spec, between.parameter[0, 0], np.zeros(0), np.zeros(0))
    J, names = rows.J, [factor.name for factor in between.spec.factors]
    total_sds = clusters.vector("disturbance_sd", clusters.F) / clusters.disturbance_sds
    total_sds = total_sds * [factor.scale for factor in between.spec.factors]
    effect_sds = np.exp(clusters.vector("log_sd", J))
    effect_covariance = clusters.omega * np.outer(effect_sds, effect_sds)
    prior = likelihood = 0.0
    for k, score in enumerate(between.score[0, 0]):
        effect = between.arrays["item_effect"][0, 0, k]
        prior += stats.multivariate_normal.logpdf(effect, cov=effect_covariance)
        prior += stats.multivariate_normal.logpdf(
            score, clusters.latent_mean(k), clusters.latent_covariance
        )
        loadings = clusters.matrix("loading", J, clusters.F)
        rows.intercepts = clusters.vector("intercept", J) + loadings @ score + effect
        values = dict(zip(names, score * total_sds, strict=True))
        sds = np.r_[np.exp(values.get("sd(f)", 0.0)), np.ones(rows.R)]
        for i in np.flatnonzero(within.spec.people.clusters == k):
            eta, rel = within.score[0, 0, [i]], within.rel_score[0, 0, [i]]
            residual = np.hstack([eta, rel - rows.f(i, eta) - values.get("rel(f)", 0.0)])
            prior += stats.multivariate_normal.logpdf(residual, cov=rows.phi * np.outer(sds, sds))
            likelihood += rows.compute_log_likelihood(i, eta, rel)[0]
    return prior, likelihood


def compute_normal_log_likelihood(data, rows):
    """Compute each cluster's log-likelihood from the reported `rows` of a one-factor model."""
    values = {(row.block, row.lhs, row.op, row.rhs): row.values[0] for row in rows}
    covariances = []
    for level in ("within", "between"):
        loadings = np.array([values[level, "f", "=~", x] for x in ITEMS])
        errors = [
            [values.get((level, min(a, b), "~~", max(a, b)), 0.0) for a in ITEMS] for b in ITEMS
        ]
        covariances.append(values[level, "f", "~~", "f"] * np.outer(loadings, loadings) + errors)
    means, totals = [values["between", x, "~1", ""] for x in ITEMS], {}
    for label, cluster in data.groupby("id"):
        size, responses = len(cluster), (cluster[ITEMS] - means).to_numpy().ravel()
        covariance = np.kron(np.eye(size), covariances[0])
        covariance += np.kron(np.ones((size, size)), covariances[1])
        kept = ~np.isnan(responses)
        totals[label] = stats.multivariate_normal.logpdf(
            responses[kept], cov=covariance[kept][:, kept]
        )
    return pd.Series(totals)
