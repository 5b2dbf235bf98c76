"""Replace people by a few weighted ones who have the same sufficient statistics."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from pyrelfac.backends.tape.factor.initial_estimates import GaussianApproximation
from pyrelfac.common.arrays import Array
from pyrelfac.spec.factor.types import PersonData


def compress_people(
    people: PersonData, approximation: GaussianApproximation
) -> tuple[PersonData, GaussianApproximation, Array]:
    """Return substitutes for `people` and their `approximation`, and each substitute's weight.

    People with the same missing values and groups, and k observed values each, become k + 1 with
    the same mean and covariance. So any log density that is quadratic in the data keeps its sum.
    """
    parts = [people.responses, people.covariates, people.outcomes, approximation.site_mean.T]
    values, ends = np.hstack(parts), np.cumsum([part.shape[1] for part in parts[:-1]])
    is_missing = np.isnan(values[:, : ends[-1]])
    patterns = pd.DataFrame(np.hstack([np.packbits(is_missing, axis=1), people.groups]))
    indices, substitutes, weights = [], [], []
    for rows in patterns.groupby(list(patterns)).indices.values():
        own, is_observed = values[rows], ~np.isnan(values[rows[0]])
        count = min(len(rows), int(np.sum(~is_missing[rows[0]])) + 1)
        if count < len(rows):
            mean = own.mean(axis=0)
            # The site means are linear in the responses, so they add no rows to the triangle.
            triangle = np.linalg.qr((own - mean)[:, is_observed], mode="r")[: count - 1]
            own = np.tile(mean, (count, 1))
            own[:, is_observed] += np.sqrt(count / len(rows)) * helmert(count).T @ triangle
        indices.append(rows[:count])
        substitutes.append(own)
        weights.append(np.full(count, len(rows) / count))
    kept = np.concatenate(indices)
    responses, covariates, outcomes, site_mean = np.hsplit(np.vstack(substitutes), ends)
    return (
        replace(people.take(kept), responses=responses, covariates=covariates, outcomes=outcomes),
        replace(approximation.take(kept), site_mean=site_mean.T),
        np.concatenate(weights),
    )
