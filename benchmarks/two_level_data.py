"""Simulate clustered data in NumPy, sharing no arithmetic with the package."""

import numpy as np
import pandas as pd

TYPICAL = {
    "loading": 0.7,
    "log_sd": -0.5,
    "rel_loading": -0.35,
    "intercept": 0.0,
    "effect_log_sd": -1.4,
    "within_correlation": 0.0,
    # Of a cluster's factor, reliability factor and log factor SD.
    "sds": [1.0, 0.9, 0.35],
    "correlation": np.eye(3),
}


def get_model_text(item_count, line="rel(f) ~ 1"):
    return f"f =~ {' + '.join(f'y{j + 1}' for j in range(item_count))}; {line}"


def simulate_clusters(rng, values, sizes, item_count):
    """Return the data, each cluster's latent values, and its true within omega."""
    loading, log_sd, rel_loading, intercept, effect_log_sd = (
        np.broadcast_to(values[name], item_count) for name in list(TYPICAL)[:5]
    )
    cluster, rho = np.repeat(np.arange(len(sizes)), sizes), values["within_correlation"]
    latent = rng.multivariate_normal(np.zeros(3), values["correlation"], len(sizes)) * values["sds"]
    level, rel, log_factor_sd = latent.T[:, :, None]
    effects = np.exp(effect_log_sd) * rng.normal(size=(len(sizes), item_count))
    score, u = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], len(cluster)).T[:, :, None]
    mean = (intercept + loading * level + effects)[cluster]
    mean = mean + loading * np.exp(log_factor_sd)[cluster] * score
    responses = rng.normal(mean, np.exp(log_sd + rel_loading * (rel[cluster] + u)))
    data = pd.DataFrame(responses, columns=[f"y{j + 1}" for j in range(item_count)])
    true = (loading.sum() * np.exp(log_factor_sd[:, 0])) ** 2
    error = np.exp(2 * (log_sd + rel_loading * rel + rel_loading**2)).sum(axis=1)
    return data.assign(id=cluster), latent, true / (true + error)
