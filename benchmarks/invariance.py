"""Do multi-group models, fit indices and modification indices find the truth, and nothing else?

The generator uses NumPy alone. Run ``python -m benchmarks.invariance STUDY``, with the study
``errors`` (group differences in error variance), ``indices`` (fit and modification indices) or
``speed``. Each takes a few CPU minutes.
"""

import argparse
import time
import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.stats import chi2

import pyrelfac as prf

ITEMS = [f"x{j}" for j in range(1, 7)]
FACTOR = f"f =~ {' + '.join(ITEMS)}"
LOADING, ERROR_SD = 0.8, 0.6
# Items that differ in difficulty separate response style from error.
INTERCEPTS = np.linspace(-0.8, 0.8, len(ITEMS))
THRESHOLDS = np.array([-1.3, -0.45, 0.45, 1.3])
SCALAR = {"group": "group", "group_equal": ["thresholds", "loadings", "intercepts"]}


@dataclass(frozen=True)
class Design:
    person_count: int = 600
    group_count: int = 2
    # The numbers of categories of the items, in rotation; 0 is continuous.
    categories: tuple[int, ...] = (0,)
    rel_loading: float = 0.0
    style_loading: float = 0.0
    # Whether x2 to x6 are missing, in 20% of cases and more often where x1 is high.
    has_missing: bool = False
    # The correlation of the factor of x1 to x3 with that of x4 to x6.
    factor_correlation: float = 1.0
    # Of every group but the first.
    mean: float = 0.0
    sd: float = 1.0
    error_ratio: float = 1.0
    style_mean: float = 0.0
    x3_shift: float = 0.0
    text: str = FACTOR
    options: dict = field(default_factory=lambda: SCALAR)


def simulate_data(design, seed):
    rng, n = np.random.default_rng(seed), design.person_count
    group = np.arange(n) % design.group_count
    is_focal = (group > 0)[:, None]
    age, first, second, rel, style = rng.standard_normal((5, n, 1))
    first = 0.4 * age + np.sqrt(1 - 0.4**2) * first
    second = design.factor_correlation * first + np.sqrt(1 - design.factor_correlation**2) * second
    factor = np.hstack([first, second]).repeat(3, axis=1)
    factor = np.where(is_focal, design.mean + design.sd * factor, factor)
    sd = ERROR_SD * np.exp(-design.rel_loading * rel) * np.where(is_focal, design.error_ratio, 1)
    values = INTERCEPTS + LOADING * factor + sd * rng.standard_normal(factor.shape)
    values[:, 2:3] += design.x3_shift * is_focal
    stretch = np.exp(-design.style_loading * (style + design.style_mean * is_focal))
    for j, count in enumerate(np.resize(design.categories, len(ITEMS))):
        if count:
            cuts = stretch * (THRESHOLDS if count == 5 else 0.0)
            values[:, j] = 1 + (values[:, j, None] > cuts).sum(axis=1)
    if design.has_missing:
        chance = np.where(values[:, :1] > np.median(values[:, 0]), 0.3, 0.1)
        values[:, 1:][rng.random((n, len(ITEMS) - 1)) < chance] = np.nan
    outcome = 0.5 * factor[:, 0] + rng.standard_normal(n)
    return pd.DataFrame(values, columns=ITEMS).assign(group=group, age=age, y=outcome)


def fit_design(design, seed, **settings):
    data = simulate_data(design, seed)
    settings |= {"random_seed": seed, "cores": 1, "progressbar": False}
    return prf.fit(design.text, data, **design.options, **settings)


LIKERT, VARYING = Design(categories=(5,)), Design(rel_loading=0.4, text=f"{FACTOR}; rel(f) ~ 1")
STYLED = replace(LIKERT, style_loading=0.35, style_mean=1.0)
ERROR_DESIGNS = {
    "Continuous, error SD x 1.4": Design(error_ratio=1.4),
    "Continuous, mean + 1": Design(mean=1.0),
    "Continuous, factor SD x 1.5": Design(sd=1.5),
    "Ordered, error SD x 1.4": replace(LIKERT, error_ratio=1.4),
    "Ordered, mean + 1": replace(LIKERT, mean=1.0),
    "Ordered, factor SD x 1.5": replace(LIKERT, sd=1.5),
    "Style + 1 SD, not modeled": STYLED,
    "Style + 1 SD": replace(STYLED, options=SCALAR | {"response_style": True}),
    "rel(), error SD x 1.4": replace(VARYING, error_ratio=1.4),
}
INDEX_DESIGNS = {
    "Continuous": Design(mean=0.5),
    "Missing at random": Design(mean=0.5, has_missing=True),
    "Ordered": replace(LIKERT, mean=0.5),
    "Mixed, missing": Design(categories=(0, 5, 2), mean=0.5, has_missing=True),
    "Covariate and outcome": Design(mean=0.5, text=f"{FACTOR}; f ~ age; y ~ f"),
    "Varying reliability": replace(VARYING, person_count=300, group_count=1, options={}),
    "Varying reliability, no rel()": Design(rel_loading=0.4),
    "Ordered, reliability and style": replace(
        VARYING, person_count=300, group_count=1, categories=(5,), style_loading=0.3, options={}
    ),
}


def compute_log_error_ratio(fit):
    """Draw the log ratio of the groups' error SDs, averaged over the items."""
    rows = [row for row in fit.reported_parameters if row.group == "error_variance"]
    first, second = (
        np.mean([np.log(row.values) for row in rows if row.block == name], axis=0) for name in "01"
    )
    return (second - first) / 2


def study_errors(design, seed):
    fit = fit_design(design, seed, chains=2)
    draws, truth = compute_log_error_ratio(fit), np.log(design.error_ratio)
    lower, upper = np.quantile(draws, [0.025, 0.975])
    return {
        "ratio": np.exp(draws.mean()),
        "log_sd": draws.std(),
        "covers": lower < truth < upper,
        "excludes_1": not lower < 0 < upper,
        "converged": fit.converged,
    }


def study_indices(design, seed):
    fit = fit_design(design, seed, chains=2, draws=500)
    indices, table = fit.compute_fit_indices()["estimate"], fit.suggest_modifications()
    return {
        **indices[["rmsea", "cfi", "ppp"]],
        "poor": "fits poorly" in str(fit.summary()),
        "mean_index": table["index"].mean(),
        "above_3.84": (table["index"] > chi2.isf(0.05, 1)).mean(),
        "converged": fit.converged,
    }


def study_speed(design, seed):
    start = time.process_time()
    fit = fit_design(design, seed)
    middle = time.process_time()
    fit.compute_fit_indices()
    share = (time.process_time() - middle) / (middle - start)
    return {"fit_seconds": middle - start, "indices_share": share, "converged": fit.converged}


SPEED_DESIGNS = {
    f"{kind}, {name}": replace(design, **changes)
    for kind, design in {"Continuous": Design(), "Ordered": LIKERT}.items()
    for name, changes in {
        "600 rows, 1 group": {"options": {}},
        "600 rows, 2 groups": {},
        "5 groups of 100": {"person_count": 500, "group_count": 5},
        "20 groups of 100": {"person_count": 2000, "group_count": 20},
    }.items()
} | {"Missing, 600 rows, 1 group": Design(has_missing=True, options={})}
STUDIES = {
    "errors": (study_errors, ERROR_DESIGNS),
    "indices": (study_indices, INDEX_DESIGNS),
    "speed": (study_speed, SPEED_DESIGNS),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--replicates", type=int, default=1)
    parser.add_argument("--match", default="", help="run the designs whose name contains this")
    parser.add_argument("--factor-correlation", type=float, default=1.0, help="misfit if below 1")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", prf.ConvergenceWarning)
    # The first fit of a process loads the compiled kernel.
    fit_design(Design(), 0, draws=8, tune=20, chains=1)
    run, designs = STUDIES[arguments.study]
    for name in (name for name in designs if arguments.match in name):
        design = replace(designs[name], factor_correlation=arguments.factor_correlation)
        results = pd.DataFrame([run(design, seed) for seed in range(1, arguments.replicates + 1)])
        print(f"{name}: {results.mean().round(3).to_dict()}", flush=True)


if __name__ == "__main__":
    main()
