"""Fit the RMU tutorial's designs with pyrelfac, and with Bambi and nutpie, in one run.

    python benchmarks/mixed_models.py [--people 5000] [--designs reliable noisy binary stroop]

It needs Bambi. Both libraries run 4 chains of 1,000 draws at their own defaults. ESS is the
smallest bulk ESS over the fixed effects, the group SDs and the error SD. CPU seconds count all
threads, from the model text to the draws. Each library first fits a small sample, so the
timings exclude imports and cacheable compilation. A ratio is printed only if both fits converged.
"""

import argparse
import logging
import time
import warnings

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
from scipy.special import expit, logit

import pyrelfac as prf
from pyrelfac.sampling.diagnostics import MAX_RHAT


def simulate_measurements(rng, person_count, trial_count, true_variance, error_variance):
    truth = rng.normal(0, np.sqrt(true_variance), person_count)
    person = np.repeat(np.arange(person_count), trial_count)
    y = truth[person] + rng.normal(0, np.sqrt(error_variance), len(person))
    data = pd.DataFrame({"id": person, "y": y})
    return data, "alpha", lambda _: prf.alpha(y.reshape(person_count, trial_count)).estimate


def simulate_binary(rng, person_count):
    truth = logit(rng.beta(3, 3, person_count))
    data = pd.DataFrame(
        {"id": np.repeat(np.arange(person_count), rng.integers(3, 10, person_count))}
    )
    data["trial"] = data.groupby("id").cumcount()
    data["y"] = rng.binomial(1, expit(truth[data.id] + 0.1 * data.trial))
    return data, "squared correlation with the truth", lambda x: np.corrcoef(x, truth)[0, 1] ** 2


def simulate_stroop(rng, person_count):
    data = pd.DataFrame(
        {"id": np.repeat(np.arange(person_count), 40), "condition": [0, 1] * 20 * person_count}
    )
    speed, effect = rng.normal(600, 80, person_count), rng.normal(60, 30, person_count)
    data["y"] = rng.normal(speed[data.id] + effect[data.id] * data.condition, 100)
    return data, "squared correlation with the truth", lambda x: np.corrcoef(x, effect)[0, 1] ** 2


# The formula, the family, the effect whose RMU is shown, and the simulation.
DESIGNS = {
    "reliable": (
        "y ~ 1 + (1 | id)",
        "gaussian",
        "1|id",
        lambda *a: simulate_measurements(*a, 5, 3, 2),
    ),
    "noisy": (
        "y ~ 1 + (1 | id)",
        "gaussian",
        "1|id",
        lambda *a: simulate_measurements(*a, 3, 1, 10),
    ),
    "binary": ("y ~ 1 + trial + (1 | id)", "bernoulli", "1|id", simulate_binary),
    "stroop": (
        "y ~ 1 + condition + (1 + condition | id)",
        "gaussian",
        "condition|id",
        simulate_stroop,
    ),
}


def time_call(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def fit_pyrelfac(text, family, data, seed):
    return prf.fit(text, data, family=family, random_seed=seed, progressbar=False)


def fit_bambi(text, family, data, seed):
    model = bmb.Model(text, data, family=family)
    return model.fit(inference_method="nutpie", chains=4, random_seed=seed, progressbar=False)


def compare_design(name, person_count, seed):
    text, family, effect, simulate = DESIGNS[name]
    data, reference_name, reliability = simulate(np.random.default_rng(seed), person_count)
    with warnings.catch_warnings(action="ignore"):
        for sampler in (fit_pyrelfac, fit_bambi):
            sampler(text, family, data[data.id < 20], seed)
    pyrelfac_fit, pyrelfac_seconds = time_call(fit_pyrelfac, text, family, data, seed)
    bambi_fit, bambi_seconds = time_call(fit_bambi, text, family, data, seed)

    table = pyrelfac_fit.parameters().set_index("rhs")
    keys = {"Intercept": "", "sigma": "sd(error)"}
    rows, converged = {}, pyrelfac_fit.converged
    for variable, draws in bambi_fit.posterior.data_vars.items():
        if draws.ndim == 2:
            is_sd = variable.endswith("_sigma")
            row = table.loc[f"sd({variable[:-6]})" if is_sd else keys.get(variable, variable)]
            ess = float(az.ess(draws.to_numpy()))
            converged &= bool(az.rhat(draws.to_numpy()) <= MAX_RHAT)
            rows[variable] = [row.estimate, draws.mean(), row.sd, draws.std(), row.ess, ess]
    columns = pd.MultiIndex.from_product([["mean", "sd", "ess"], ["pyrelfac", "Bambi"]])
    comparison = pd.DataFrame.from_dict(rows, "index").astype(float).set_axis(columns, axis=1)
    rates = comparison["ess"].min() / [pyrelfac_seconds, bambi_seconds]
    pyrelfac_rmu = pyrelfac_fit.rmu().estimate[effect]
    bambi_rmu = prf.rmu(bambi_fit, var_name=effect, random_seed=seed).estimate
    scores = pyrelfac_fit.scores().xs(effect, level="effect").score

    print(f"\n{name}: {text}, {person_count:,} people\n{comparison.round(3)}")
    print(
        f"RMU {pyrelfac_rmu:.3f}, from Bambi {bambi_rmu:.3f}; {reference_name} "
        f"{reliability(scores):.3f}"
    )
    print(f"CPU seconds: pyrelfac {pyrelfac_seconds:.1f}, Bambi {bambi_seconds:.1f}")
    print(
        f"ESS per CPU second: pyrelfac {rates.pyrelfac:.0f}, Bambi {rates.Bambi:.1f}; "
        + (f"ratio {rates.pyrelfac / rates.Bambi:.1f}" if converged else "not converged")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--people", type=int, default=5000)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS)[:3])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", category=FutureWarning, module="bambi")
    for library in ("pymc", "bambi"):
        logging.getLogger(library).setLevel(logging.ERROR)
    for design in options.designs:
        compare_design(design, options.people, options.seed)
