"""Small designs, and their likelihoods written out row by row in the data's own units."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special, stats

from pyrelfac.analysis.mixed.parameters import compute_reported_parameters


def make_trial_data(sizes, seed=0):
    """Unequal numbers of trials, in a shuffled order, with covariates far from zero."""
    rng = np.random.default_rng(seed)
    person = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    n = len(person)
    data = pd.DataFrame(
        {
            "id": person,
            "item": rng.integers(3, size=n),
            "school": person % 3,
            "x": rng.normal(3, 2, n),
            "age": rng.normal(30, 5, len(sizes))[person],
            "cond": rng.choice(["easy", "hard"], n),
        }
    )
    data["y"] = 50 + 8 * rng.normal(size=len(sizes))[person] + data.x + rng.normal(0, 5, n)
    data["hit"] = (data.y + rng.normal(0, 10, n) > 53).astype(int)
    data["rt"] = 200 + 5 * np.round(np.exp(data.y / 20 + 1.5))
    data["n"], data["time"] = rng.integers(3, 9, n), rng.choice([30.0, 60.0], n)
    data["k"] = rng.binomial(data.n, special.expit(data.y / 10 - 5))
    data["events"] = rng.poisson(data.time * np.exp(data.y / 20 - 5))
    return data.assign(rating=np.digitize(data.y + rng.normal(0, 5, n), [46, 53, 60]) + 1)


# A model for each family, with its `family=`, between them with every kind of term.
FAMILY_MODELS = [
    ("y ~ x + (1 + x || id); rel(y) ~ cond + (1 | id)", "student"),
    ("log(rt) ~ cond + offset(log(time)) + (1 + cond | id); rel(rt) ~ (1 | id)", "auto"),
    ("log(rt) ~ x + (1 | school/id)", "student"),
    ("rt ~ cond + (1 + cond | id); rel(rt) ~ (1 | id)", "shifted_lognormal"),
    ("rt ~ cond + (1 | id) + (1 | item); rel(rt) ~ x + (1 | id)", "exgaussian"),
    ("k | trials(n) ~ cond + offset(x / 10) + (0 + cond || id)", "auto"),
    ("events ~ cond + offset(log(time)) + (1 | id)", "poisson"),
    ("events ~ x + offset(log(time)) + (1 | id); rel(events) ~ (1 | id)", "negbinomial"),
    ("rating ~ x + cond + (1 | id); rel(rating) ~ age + (1 | id)", "cumulative"),
]


def compute_family_log_density(family, y, location, scale, shape, trials=1):
    """Each family in SciPy's terms. `shape` has the family's own parameters, by reported name."""
    match family:
        case "gaussian":
            return stats.norm.logpdf(y, location, scale)
        case "student":
            return stats.t.logpdf(y, shape["nu"], location, scale)
        case "log_student":
            return stats.t.logpdf(np.log(y), shape["nu"], location, scale) - np.log(y)
        case "lognormal" | "shifted_lognormal":
            return stats.lognorm.logpdf(y, scale, shape.get("shift", 0), np.exp(location))
        case "exgaussian":
            ratio = shape["beta"] / shape["sigma"]
            return stats.exponnorm.logpdf(y, ratio, location - ratio * scale, scale)
        case "bernoulli" | "binomial":
            return stats.binom.logpmf(y, trials, special.expit(location))
        case "poisson":
            return stats.poisson.logpmf(y, np.exp(location))
        case "negbinomial":
            return stats.nbinom.logpmf(y, scale**-2, 1 / (1 + np.exp(location) * scale**2))
    edges = np.r_[-np.inf, shape["thresholds"], np.inf]
    lower, upper = ((edges[np.asarray(y, int) + k] - location) / scale for k in (-1, 0))
    with np.errstate(divide="ignore"):
        return np.log(
            np.where(
                lower > 0,
                *(k * (special.ndtr(k * upper) - special.ndtr(k * lower)) for k in (-1, 1)),
            )
        )


def column(data, name):
    """The raw column that a term's name stands for."""
    parts = {"1": 1.0, "cond": data.cond == "hard"}
    parts |= {f"cond[{level}]": data.cond == level for level in ("easy", "hard")}
    product = np.ones(len(data))
    for part in name.split(":"):
        product = product * np.asarray(parts[part] if part in parts else data[part])
    return product


@dataclass
class ReferenceMixedModel:
    """A model at one draw, known only through its reported parameters."""

    data: pd.DataFrame
    y: str
    value: dict = field(default_factory=dict)
    family: str = "gaussian"
    text: str = ""

    @classmethod
    def at(cls, draws, index=0):
        values = {row.name: row.values[index] for row in compute_reported_parameters(draws)}
        spec = draws.spec
        return cls(spec.data, spec.outcome.name, values, spec.outcome.family.name, spec.text)

    def covariance(self, names):
        def sd(name):
            lhs, _, effect = name.rpartition(" ~ ")
            return self.value[f"{lhs or self.y} ~ sd({effect})"]

        def cor(a, b):
            keys = [f"{self.y} ~ cor({a}, {b})", f"{self.y} ~ cor({b}, {a})"]
            return 1.0 if a == b else sum(self.value.get(key, 0.0) for key in keys)

        return np.array([[sd(a) * sd(b) * cor(a, b) for a in names] for b in names])

    def predictors(self, effects):
        """The mean and rel of each row, given each effect's value in each row."""
        mean, rel = self.value.get(f"{self.y} ~1", 0.0), 0.0
        for name, value in self.value.items():
            lhs, _, rhs = name.partition(" ~ ")
            if rhs and not rhs.startswith(("sd(", "cor(", "gp(")) and not lhs.startswith("error("):
                x = column(self.data, rhs)
                if lhs == self.y:
                    mean = mean + value * x
                else:
                    rel = rel + value * (x - x.mean())
        for name, value in effects.items():
            lhs, _, effect = name.rpartition(" ~ ")
            term = value * column(self.data, effect.split("|")[0])
            mean, rel = (mean, rel + term) if lhs else (mean + term, rel)
        for call, offset in (
            ("offset(log(time))", np.log(self.data.time)),
            ("offset(x / 10)", self.data.x / 10),
        ):
            mean = mean + (call in self.text) * offset.to_numpy()
        return mean, rel

    def log_likelihood(self, effects, curves=(0.0, 0.0)):
        """`curves` has the sum of the gp() terms in each row: of the mean, and of rel."""
        mean, rel = (x + curve for x, curve in zip(self.predictors(effects), curves, strict=True))
        shape = {k.split(" ~ ")[1]: x for k, x in self.value.items() if k.startswith("error(")}
        shape["thresholds"] = [x for name, x in self.value.items() if " | t" in name]
        scale = self.value.get(
            f"{self.y} ~ sd(error)", shape.get("sigma", shape.get("shape", 1) ** -0.5)
        )
        y, trials = self.data[self.y].to_numpy(), self.data.n.to_numpy() if self.y == "k" else 1
        return compute_family_log_density(self.family, y, mean, scale * np.exp(-rel), shape, trials)


def compute_log_prior(prior, x):
    """A default prior's log density, up to a constant. A half normal is a normal on its support."""
    given = prior.arguments
    match prior.family:
        case "Normal" | "HalfNormal":
            return stats.norm.logpdf(x, given.get("mu", 0), given["sigma"])
        case "LogNormal":
            return stats.lognorm.logpdf(x, given["sigma"], scale=np.exp(given["mu"]))
        case "Gamma":
            return stats.gamma.logpdf(x, given["alpha"], scale=1 / given["beta"])
    assert prior.family == "Uniform" or given == {"eta": 1}
    return 0.0


def compute_curves(draws, reference):
    """Return each row's gp() terms of the mean and of rel, and the weights' posterior terms."""
    spec, curves, log_prior = draws.spec, [0.0, 0.0], 0.0
    start, log_jacobian = 0, 0.0
    for smooth in spec.smooths:
        weights, start = draws.gp_weight[0, 0, start : start + smooth.m], start + smooth.m
        raw, unit = spec.data[smooth.covariate], 1.0 if smooth.is_rel else spec.outcome.scale
        x, limit = ((raw - raw.mean()) / raw.std()).to_numpy(), smooth.boundary
        frequencies = np.pi * np.arange(1, smooth.m + 1) / (2 * limit)
        curve = unit * np.sin(np.outer(x + limit, frequencies)) @ weights / np.sqrt(limit)
        curves[smooth.is_rel] += curve - np.polyval(np.polyfit(x, curve, 1), x)
        amplitude = reference.value[f"{smooth.name}.amplitude"] / unit
        length = reference.value[f"{smooth.name}.length_scale"] / raw.std()
        density = np.sqrt(2 * np.pi) * length * np.exp(-0.5 * (length * frequencies) ** 2)
        log_prior += stats.norm.logpdf(weights, 0, amplitude * np.sqrt(density)).sum()
        log_jacobian += np.log(amplitude * np.sqrt(density)).sum()
    return curves, log_prior, log_jacobian


def compute_posterior_terms(draws):
    """The first draw's log likelihood, its log prior up to a constant, and the log Jacobian that
    takes standard normals to its effects."""
    spec, reference, effects = draws.spec, ReferenceMixedModel.at(draws), {}
    curves, total, log_jacobian = compute_curves(draws, reference)
    for p, value in zip(spec.parameters, draws.parameter[0, 0], strict=True):
        total += compute_log_prior(p.prior, value)
    for grouping, name in zip(spec.groupings, spec.effect_names, strict=True):
        values, covariance = draws.arrays[name][0, 0], reference.covariance(grouping.names)
        total += stats.multivariate_normal(cov=covariance).logpdf(values).sum()
        log_jacobian += 0.5 * len(values) * np.linalg.slogdet(covariance)[1]
        labels = spec.data[grouping.column.split(":")].astype(str).agg(":".join, axis=1)
        rows = grouping.labels.astype(str).get_indexer(labels)
        effects |= dict(zip(grouping.names, values[rows].T, strict=True))
    return reference.log_likelihood(effects, curves).sum(), total, log_jacobian
