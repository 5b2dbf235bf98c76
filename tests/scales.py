"""Simulate one-factor scales, with and without missing-by-design responses."""

import numpy as np
import pandas as pd


def simulate_scale(person_count, loadings, seed=0):
    """Simulate items q1, q2, ... of unit variance."""
    rng, loadings = np.random.default_rng(seed), np.array(loadings, float)
    errors = rng.normal(size=(person_count, len(loadings))) * np.sqrt(1 - loadings**2)
    return name_items(rng.normal(size=(person_count, 1)) * loadings + errors)


def simulate_exact_correlations(person_count, correlations):
    """Simulate items whose sample correlation matrix is `correlations`."""
    noise = np.random.default_rng(0).normal(size=(person_count, len(correlations)))
    orthonormal = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(person_count)
    return name_items(orthonormal @ np.linalg.cholesky(correlations).T)


def name_items(values):
    return pd.DataFrame(values, columns=[f"q{j + 1}" for j in range(values.shape[1])])


def split_into_forms(data, overlap=0):
    """Give q1-q3 to the first half of the people, and q4-q6 to the rest and to `overlap` more."""
    data, half = data.copy(), len(data) // 2
    data.iloc[half:, :3] = data.iloc[: half - overlap, 3:6] = np.nan
    return data


def format_factor(data):
    return "f =~ " + " + ".join(data.columns)
