"""Small models that between them use every feature, alone and mixed."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from pyrelfac import Model, Prior

ITEMS = [f"x{j}" for j in range(1, 10)]
ONE = "a =~ x1 + x2 + x3 + x4; "
TWO = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; "
THREE = TWO + "c =~ x7 + x8 + x9; "
WIDE = "a =~ x1 + x2 + x3 + x4 + x5 + x6 + x7; "
AUTO = {"errors": "auto", "response_style": "auto"}


@dataclass(frozen=True)
class Case:
    text: str
    ordered: str = ""
    censored: str = ""
    gaps: bool = False
    # The parameters that follow from others, and so have no prior of their own.
    derived: tuple = ()
    options: dict = field(default_factory=dict)


def simulate_case(case, n):
    rng = np.random.default_rng(0)
    age, general = rng.normal(size=(2, n))
    eta = 0.8 * general[:, None] + 0.6 * rng.normal(size=(n, 3))
    errors = 0.6 * np.exp(0.3 * rng.normal(size=(n, 1))) * rng.normal(size=(n, 9))
    responses = (np.repeat(eta, 3, axis=1) + errors) * [1, 1, -1, 1, 1, 1, 1, -1, 1]
    data = pd.DataFrame(responses * np.linspace(0.8, 1.7, 9) + np.linspace(1, 2, 9), columns=ITEMS)
    data["m"] = 3 + 2 * (eta[:, 0] + rng.normal(size=n))
    data["y"] = 0.1 * (data.m + eta[:, 1] + 2 * rng.normal(size=n))
    for k, name in enumerate(case.ordered.split()):
        shares = [[0, 0.2, 0.5, 0.8, 1], [0, 0.3, 0.6, 1], [0, 0.4, 1]][k % 3]
        data[name] = 1.0 + pd.qcut(data[name], shares, labels=False)
    for k, name in enumerate(case.censored.split()):
        shares = [[0.27, 1], [0.27, 0.73], [0, 0.73]][k % 3]
        data[name] = data[name].clip(*data[name].quantile(shares))
    if case.gaps:
        gaps = rng.random(data.shape) < 0.2
        gaps[np.arange(n), rng.integers(4, size=n)] = False
        data = data.mask(gaps)
    school, site = rng.choice(list("pqrst"), n, p=[0.4, 0.2, 0.2, 0.1, 0.1]), np.arange(n) % 3
    return data.assign(age=40 + 9 * age, sex=rng.choice(["f", "m"], n), school=school, site=site)


CASES = {
    "constant": Case(TWO),
    "covariance": Case(ONE + "rel(a) ~ 1"),
    "cross-loading": Case(TWO + "a =~ x6; rel(a) + rel(b) ~ 1"),
    "one factor of two has rel": Case(TWO + "rel(b) ~ age * sex", gaps=True),
    "linear": Case(TWO + "rel(a) ~ a + age; rel(b) ~ a", gaps=True),
    "zero correlations": Case(THREE + "a ~~ 0*c; rel(a) ~ b; rel(b) ~ b; rel(c) ~ 1"),
    "gp": Case(ONE + "rel(a) ~ gp(a)"),
    "gp of a covariate": Case(ONE + "rel(a) ~ gp(age, m=12) + sex"),
    "several gps": Case(
        TWO + "rel(a) ~ gp(a, m=9) + gp(b, m=7); rel(b) ~ b + gp(age, m=8)", gaps=True
    ),
    "groups": Case(ONE + "rel(a) ~ age + (1 | school) + (1 | site)"),
    "ordered": Case(ONE + "rel(a) ~ 1", ordered="x1 x2 x3 x4"),
    "ordered, constant": Case(TWO, ordered="x1 x2 x3 x4 x5 x6", gaps=True),
    "ordered gp": Case(ONE + "rel(a) ~ gp(a, m=15) + age", ordered="x1 x2 x3 x4", gaps=True),
    "censored": Case(ONE + "rel(a) ~ 1", censored="x1 x2 x4", gaps=True),
    "residual block": Case(
        WIDE + "x1 ~~ x2 + x3; x3 ~~ x5; x2 ~~ x5; x6 ~~ x7; rel(a) ~ 1", gaps=True
    ),
    "residual, one ordered": Case(WIDE + "x1 ~~ x2 + x3; rel(a) ~ 1", ordered="x1", gaps=True),
    "residual, two ordered": Case(
        WIDE + "x1 ~~ x2; x4 ~~ x6; rel(a) ~ 1", ordered="x1 x2 x4 x5 x6", gaps=True
    ),
    "residual, two censored": Case(WIDE + "x1 ~~ x2; rel(a) ~ a", censored="x1 x2", gaps=True),
    "residual, every kind": Case(
        WIDE + "x1 ~~ x2 + x3; x2 ~~ x3; rel(a) ~ 1", ordered="x3", censored="x1", gaps=True
    ),
    "regressions": Case(THREE + "b ~ a + age; c ~ a + b + age + sex; rel(a) ~ 1; rel(c) ~ b"),
    "correlated disturbances": Case(THREE + "b ~ a; c ~ a + age; x2 ~ age; rel(b) ~ 1", gaps=True),
    "instrument": Case(THREE + "b ~ a; c ~ b; b ~~ c; rel(c) ~ gp(b, m=8)"),
    "mediator": Case(ONE + "m ~ a + age; y ~ m + a; rel(a) ~ 1", gaps=True),
    "outcome, constant": Case(ONE + "y ~ a + sex"),
    "mediator before a factor": Case(
        TWO + "m ~ a; b ~ m; rel(b) ~ gp(b, m=8)", ordered="x1 x4", gaps=True
    ),
    "second order": Case(THREE + "g =~ a + b + c; g ~ age; rel(a) + rel(c) ~ 1"),
    "bifactor": Case(
        THREE + f"g =~ {' + '.join(ITEMS)}; g ~~ 0*a + 0*b + 0*c; a ~~ 0*b + 0*c; b ~~ 0*c; "
        "rel(g) ~ 1; rel(a) ~ g",
        gaps=True,
    ),
    "markers": Case(THREE + "g =~ a + b + c; rel(a) ~ a", options={"std_lv": False}),
    "negative marker": Case("a =~ x1 + x2 + -2*x3 + x4; rel(a) ~ 1", ordered="x2"),
    "ties": Case("a =~ k*x1 + k*x2 + x3; b =~ x4 + k*x5 + x6; rel(a) ~ 1", derived=("a =~ x1",)),
    "fixed and equal levels": Case(
        "a =~ 1*x1 + 1.2*x2 + x3 + x4; x1 ~~ v*x1; x2 ~~ v*x2; x4 ~~ 0.7*x4; "
        "x1 ~ n*1; x3 ~ n*1; x2 ~ 1.1*1",
        derived=("a =~ x2", "x2 ~~ x2", "x4 ~~ x4", "x3 ~1", "x2 ~1"),
    ),
    "priors": Case(
        THREE
        + "c ~ a + age; y ~ b; x1 ~~ x4 + x7; x5 ~~ x8; rel(a) ~ gp(a, m=6) + sex + (1 | school)",
        ordered="x9",
        options={
            "priors": {
                "a =~ x1": Prior("Gamma", alpha=6, beta=10),
                "a =~ x2": Prior("Uniform", lower=-0.5, upper=2),
                "b =~ x4": Prior("Beta", alpha=3, beta=2),
                "loading": Prior("StudentT", nu=4, mu=0.2, sigma=0.8),
                "intercept": Prior("Cauchy", alpha=0.3, beta=2),
                "log_sd": Prior("Laplace", mu=-0.4, b=0.7),
                "x5 ~~ x5": Prior("Uniform", lower=-2, upper=0.5),
                "threshold": Prior("StudentT", nu=5, sigma=2),
                "path": Prior("Laplace", mu=0.1, b=0.5),
                "factor_slope": Prior("Normal", mu=0.2, sigma=0.3),
                "outcome_sd": Prior("HalfCauchy", beta=2),
                "correlation": Prior("LKJ", eta=3),
                "residual_correlation": Prior("LKJ", eta=0.7),
                "rel_loading": Prior("LogNormal", mu=-1, sigma=0.6),
                "rel_slope": Prior("HalfNormal", sigma=0.4),
                "rel_path": Prior("Uniform", lower=-1, upper=2),
                "gp_amplitude": Prior("HalfStudentT", nu=3, sigma=2),
                "gp_length_scale": Prior("InverseGamma", alpha=5, beta=4),
                "group_sd": Prior("Exponential", lam=2),
            }
        },
    ),
    "everything": Case(
        THREE + "b =~ x3; c ~ a + sex; y ~ c; x1 ~~ x4; x2 ~~ x7; x5 ~ age; "
        "rel(a) ~ gp(a, m=8) + (1 | school); rel(b) ~ 1; rel(c) ~ gp(age, m=6) + b",
        ordered="x1 x4 x5",
        censored="x7 x9",
        gaps=True,
    ),
    "johnson su": Case(ONE + "x1 ~~ x2; rel(a) ~ 1", gaps=True, options=AUTO),
    "johnson su, censored": Case(
        ONE + "x1 ~~ x3; rel(a) ~ a", censored="x1 x2", gaps=True, options=AUTO
    ),
    "style": Case(ONE + "rel(a) ~ age + (1 | site)", ordered="x1 x2 x3 x4", options=AUTO),
    "style without rel": Case(
        ONE + "style() ~ sex", ordered="x1 x2 x3 x4", gaps=True, options=AUTO
    ),
    "style, every kind": Case(
        TWO + "x1 ~~ x5; rel(a) ~ gp(a, m=6)",
        ordered="x1 x4 x2",
        censored="x6",
        gaps=True,
        options=AUTO,
    ),
}


@cache
def build_model(name, n=45):
    case = CASES[name]
    kinds = {"ordered": case.ordered.split() or False, "censored": case.censored.split() or False}
    options = {"errors": "normal", "response_style": False} | case.options
    return Model(case.text, simulate_case(case, n), **kinds, **options)


def draw_positions(target, count, spread=0.25):
    """Points around the start, each with the noise that stands for what is integrated out."""
    rng, n = np.random.default_rng(1), len(target.start)
    points = rng.normal(size=(count, target.generated_quantities.size))
    points[:, :n] = target.start + spread * points[:, :n]
    return points


def evaluate_outputs(runner, position):
    runner.run(position)
    outputs = {name: runner.get_output(name) for name in runner.program.slots}
    outputs["rel_score"] = outputs["rel_score"].reshape(len(outputs["score"]), -1)
    return outputs
