"""Fit large reaction-time data at the default settings, on one core.

    python benchmarks/mixed_large.py --flanker flanker.csv    # four families, and their LOO
    python benchmarks/mixed_large.py --trials 25000 250000    # simulated ex-Gaussian trials

The flanker file is that of Hedge, Powell and Sumner (2018) in the R package vICC, with the columns
id, cond and rt. Give --trials in increasing order, since the peak memory is the process's.
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
from mixed_trials import FAMILIES, TYPICAL, draw_effects, get_model_text, simulate_trials

import pyrelfac as prf

TRIALS_PER_PERSON = 500


def fit_and_report(label, text, data, family):
    start = time.process_time()
    fit = prf.fit(text, data, family=family, cores=1, random_seed=1, progressbar=False)
    seconds, d = time.process_time() - start, fit.diagnostics
    alerts = [
        x.text for s in fit.summary().sections for x in s.blocks if type(x).__name__ == "Alert"
    ]
    print(
        f"{label}: {seconds:.1f} CPU s, peak "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB; "
        f"converged {fit.converged}, R-hat {d.rhat:.3f}, ESS {d.ess:.0f}, {d.divergences} "
        f"divergences, thinning {d.thin}, "
        f"{float(fit.idata['sample_stats']['n_steps'].mean()):.1f} steps",
        *alerts,
        sep="\n  ",
        flush=True,
    )
    return fit


def run_flanker(path):
    data, fits = pd.read_csv(path), {}
    text = "rt ~ C(cond) + (C(cond) | id); rel(rt) ~ (1 | id)"
    for family in FAMILIES[:4]:
        fits[family] = fit = fit_and_report(family, text, data, family)
        print(fit.compute_effects("cond", levels=(0, 2)), flush=True)
    start = time.process_time()
    print(fits.pop("student").loo_compare(**fits)[["elpd", "elpd_diff", "dse", "mc_error"]])
    print(f"LOO of all four: {time.process_time() - start:.0f} CPU s; the row 'model' is student")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--flanker")
    parser.add_argument("--trials", type=int, nargs="+", default=[])
    arguments = parser.parse_args()
    if arguments.flanker:
        run_flanker(arguments.flanker)
    for count in arguments.trials:
        rng = np.random.default_rng(1)
        effects = draw_effects(rng, TYPICAL, count // TRIALS_PER_PERSON)
        trials = simulate_trials(rng, "exgaussian", TYPICAL, effects, TRIALS_PER_PERSON)
        fit_and_report(f"{count:,} trials", get_model_text("exgaussian"), trials, "exgaussian")
