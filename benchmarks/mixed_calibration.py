"""Simulation-based calibration of each family of mixed models.

    python benchmarks/mixed_calibration.py [--families student ...] [--replicates 200]

Each replicate draws parameters from fixed priors in the data's units, simulates trials, and fits
them with those priors restated for the standardized outcome. Replicate k has seed k, and all
replicates count, converged or not.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from calibration import RANKED_DRAW_COUNT, compute_band_and_p_values, compute_rank_ecdfs
from mixed_trials import FAMILIES, draw_effects, get_model_text, has_rel, simulate_trials
from scipy import stats

import pyrelfac as prf
from pyrelfac.common.arrays import select_draw_indices, stack_chains

PERSON_COUNT, TRIAL_COUNT, RANKED_PERSON_COUNT = 12, 24, 2
# Normal priors as (mean, SD), and the scales of half normals.
INTERCEPT, SLOPE, LOG_SD, THRESHOLD = (0.5, 0.5), (0.0, 0.3), (-0.7, 0.3), (0.0, 1.0)
GROUP_SD, REL_SD, LKJ_SHAPE, MAX_SHIFT = 0.4, 0.3, 2.0, 2.0


def draw_values(rng, family):
    size, correlation = 3 if has_rel(family) else 2, np.eye(3)
    # An LKJ(η) matrix is the correlation of a Wishart draw with 2η + size - 1 degrees of freedom.
    wishart = stats.wishart(2 * LKJ_SHAPE + size - 1, np.eye(size)).rvs(random_state=rng)
    correlation[:size, :size] = wishart / np.sqrt(np.outer(wishart.diagonal(), wishart.diagonal()))
    return {
        "intercept": rng.normal(*INTERCEPT),
        "slope": rng.normal(*SLOPE),
        "log_sd": rng.normal(*LOG_SD),
        "sds": np.abs(rng.normal(0, [GROUP_SD, GROUP_SD, REL_SD])),
        "correlation": correlation,
        "nu": rng.gamma(2, 10),
        "shift": rng.uniform(0, MAX_SHIFT),
        "tail_ratio": rng.lognormal(0.5, 1),
        "threshold": np.sort(rng.normal(*THRESHOLD, 3)),
    }


def restate_priors(outcome):
    """Return the generator's priors for a standardized outcome. The others are defaults."""
    center, scale = outcome.center, outcome.scale
    return {
        "intercept": prf.Prior(
            "Normal", mu=(INTERCEPT[0] - center) / scale, sigma=INTERCEPT[1] / scale
        ),
        "slope": prf.Prior("Normal", sigma=SLOPE[1] / scale),
        "log_sd": prf.Prior("Normal", mu=LOG_SD[0] - np.log(scale), sigma=LOG_SD[1]),
        "group_sd": prf.Prior("HalfNormal", sigma=GROUP_SD / scale),
        "rel_sd": prf.Prior("HalfNormal", sigma=REL_SD),
        "correlation": prf.Prior("LKJ", eta=LKJ_SHAPE),
        "threshold": prf.Prior("Normal", sigma=THRESHOLD[1]),
        "shift": prf.Prior("Uniform", upper=min(1, MAX_SHIFT / outcome.shape_unit)),
    }


def name_values(values):
    sigma, sds, correlation = np.exp(values["log_sd"]), values["sds"], values["correlation"]
    return {
        "y ~1": values["intercept"],
        "y ~ x": values["slope"],
        "y ~ sd(error)": sigma,
        "error(y) ~ sigma": sigma,
        "error(y) ~ beta": sigma * values["tail_ratio"],
        "error(y) ~ nu": values["nu"],
        "error(y) ~ shift": values["shift"],
        "error(y) ~ shape": sigma**-2,
        "y ~ sd(1|id)": sds[0],
        "y ~ sd(x|id)": sds[1],
        "rel(y) ~ sd(1|id)": sds[2],
        "y ~ cor(1|id, x|id)": correlation[0, 1],
        "y ~ cor(1|id, rel(y) ~ 1|id)": correlation[0, 2],
        "y ~ cor(x|id, rel(y) ~ 1|id)": correlation[1, 2],
    } | {f"y | t{k + 1}": x for k, x in enumerate(values["threshold"])}


def run_replicate(family, seed):
    rng, text = np.random.default_rng(seed), get_model_text(family)
    # Selecting on the data alone, for four observed categories, leaves the posterior as it is.
    while True:
        values = draw_values(rng, family)
        effects = draw_effects(rng, values, PERSON_COUNT)
        data = simulate_trials(rng, family, values, effects, TRIAL_COUNT)
        if family != "cumulative" or data.y.nunique() == 4:
            break
    options = {"family": family, "missing": []}
    priors = restate_priors(prf.Model(text, data, **options).spec.outcome)
    fit = prf.fit(
        text, data, priors=priors, chains=1, random_seed=seed, progressbar=False, **options
    )
    truth = name_values(values)
    pairs = {r.name: (truth[r.name], r.values) for r in fit.reported_parameters if r.op != "~~"}
    names, draws = fit.draws.spec.groupings[0].names, stack_chains(fit.draws.effect)
    for k, name in enumerate(["1|id", "x|id", "rel(y) ~ 1|id"][: len(names)]):
        for i in range(RANKED_PERSON_COUNT):
            pairs[f"{name} of person {i}"] = effects[i, k], draws[:, i, names.index(name)]
    indices = select_draw_indices(RANKED_DRAW_COUNT, len(draws))
    ranks = {name: int(np.sum(sample[indices] < true)) for name, (true, sample) in pairs.items()}
    covered = [np.quantile(x, 0.025) <= true <= np.quantile(x, 0.975) for true, x in pairs.values()]
    return {"ranks": ranks, "coverage": np.mean(covered), "converged": fit.converged}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", prf.ConvergenceWarning)
    for name in arguments.families:
        results = pd.DataFrame([run_replicate(name, seed) for seed in range(arguments.replicates)])
        p_values = compute_band_and_p_values(compute_rank_ecdfs(results), len(results))[1]
        print(
            f"{name}: {(p_values < 0.05).sum()} of {len(p_values)} outside the band; smallest "
            f"adjusted p {p_values.min():.3f} ({p_values.idxmin()}); coverage "
            f"{results.coverage.mean():.1%} ± {100 * results.coverage.sem():.1f}; "
            f"{(~results.converged).sum()} not converged",
            flush=True,
        )
