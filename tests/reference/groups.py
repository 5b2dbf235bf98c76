"""Models with groups or factor means, from their reported parameters in the data's units."""

import numpy as np
import pandas as pd
from scipy import stats

from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.analysis.factor.parameters import compute_reported_parameters
from pyrelfac.models.draws import Draws, split_blocks
from tests.reference.cases import ITEMS
from tests.reference.factor import ReferenceModel, sines


def simulate_groups(n=60, ordered=()):
    """Simulate three interleaved groups that differ in their factors' means and variances."""
    rng = np.random.default_rng(0)
    group = np.resize([1, 0, 2], n)
    age = rng.normal(size=n) + 0.5 * group
    general = 0.4 * group + (1 + 0.2 * group) * rng.normal(size=n)
    eta = 0.8 * general[:, None] + 0.6 * rng.normal(size=(n, 3))
    latent = np.repeat(eta, 3, axis=1) + 0.6 * rng.normal(size=(n, 9))
    data = pd.DataFrame(latent * np.linspace(0.8, 1.7, 9) + np.linspace(1, 2, 9), columns=ITEMS)
    for name in ordered:
        data[name] = pd.qcut(data[name], 4, labels=False) + 1.0
    data.iloc[::7, 1] = np.nan
    y = 5 + 2 * (eta[:, 0] + rng.normal(size=n))
    return data.assign(age=40 + 10 * age, y=y, school=np.array(["a", "b", "c"])[group])


def make_draws(spec, outputs):
    """Wrap the tape's outputs at one position as one draw."""
    arrays = {}
    for name, dimensions in spec.dimensions.items():
        shape = (1, 1, *map(len, dimensions.values()))
        arrays[name] = np.reshape(outputs[name], shape) if all(shape) else np.empty(shape)
    return Draws(spec, arrays)


def get_reported_rows(draws):
    return compute_reported_parameters(*map(ImpliedMoments, split_blocks(draws)))


def compute_normal_log_likelihood(spec, rows):
    """Compute each person's log-likelihood in lavaan's RAM form, for one group's `rows`."""
    covariates = [covariate.name for covariate in spec.covariates]
    names = [x.name for x in (*spec.items, *spec.factors)] + covariates
    paths, covariance = np.zeros((2, len(names), len(names)))
    intercepts = np.zeros(len(names))
    for row in rows:
        i, value = names.index(row.lhs), row.values[0]
        if row.op == "~1":
            intercepts[i] = value
        elif row.op == "~~":
            covariance[i, names.index(row.rhs)] = covariance[names.index(row.rhs), i] = value
        else:
            paths[(i, names.index(row.rhs))[:: 1 if row.op == "~" else -1]] = value
    # Intercepts hold at the pooled means of the observed predictors.
    pooled = spec.pooled.data
    intercepts -= paths @ [pooled[x].mean() if x in pooled and x not in ITEMS else 0 for x in names]
    effects = np.linalg.inv(np.eye(len(names)) - paths)
    covariance, values = effects @ covariance @ effects.T, []
    for _, person in spec.data.iterrows():
        intercepts[len(names) - len(covariates) :] = person[covariates]
        kept = [k for k, x in enumerate(names) if x in person.dropna() and x not in covariates]
        normal = stats.multivariate_normal((effects @ intercepts)[kept], covariance[kept][:, kept])
        values.append(normal.logpdf(person[np.take(names, kept)].to_numpy(float)))
    return np.array(values)


class GroupReferenceModel(ReferenceModel):
    """One group of a model without covariates, whose scores are centered and standardized."""

    def __init__(self, draws, rows):
        spec = draws.spec
        super().__init__(spec, draws.parameter[0, 0], draws.gp_weight[0, 0], np.zeros(0))

        def get_values(op, block):
            by_name = {
                r.lhs: r.values[0]
                for r in rows
                if (r.op, r.block) == (op, block) and r.rhs in ("", r.lhs)
            }
            return np.array([by_name.get(factor.name, 0.0) for factor in spec.factors])

        self.sd = np.sqrt(get_values("~~", spec.block_name))
        self.mean = get_values("~1", spec.block_name) / self.sd
        self.reference_sd = np.sqrt(get_values("~~", rows[0].block))

    def vector(self, kind, size):
        values = super().vector(kind, size)
        if kind == "intercept":
            return values + self.matrix("loading", self.J, self.F) @ self.mean
        return values

    def f(self, i, eta):
        total = (eta + self.mean) @ self.matrix("rel_path", self.R, self.F).T
        total += self.vector("style_mean", self.R)
        over = np.linspace(-7, 7, 281)
        for smooth, weights in zip(self.spec.smooths, self.weights, strict=True):
            at = ((eta + self.mean) * self.sd / self.reference_sd)[:, smooth.factor]
            here, there = (sines(v, smooth.m, smooth.boundary) @ weights for v in (at, over))
            total[:, smooth.reliability] += here - np.average(there, weights=np.exp(-(over**2) / 2))
        return total
