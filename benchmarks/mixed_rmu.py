"""Compare RMU, and plan_trials()'s prediction of it, with the truth in each family.

    python benchmarks/mixed_rmu.py [--families student ...] [--replicates 8]
    python benchmarks/mixed_rmu.py --families --small-pilots 60

The truth is the squared correlation of people's estimates with their true values. Each replicate
fits a pilot, and then new people with three times the trials. Fits are one chain of 400 draws.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from mixed_trials import (
    FAMILIES,
    TYPICAL,
    compute_outcome_effects,
    draw_effects,
    get_model_text,
    simulate_trials,
)

import pyrelfac as prf

PERSON_COUNT, TRIAL_COUNT, FOLLOW_UP_FACTOR = 300, 30, 3
SMALL_PERSON_COUNT, MAX_TRIAL_COUNT = 50, 2000
OUTCOME_EFFECT = "effect on the outcome"


def fit_study(rng, family, trial_count, person_count=PERSON_COUNT):
    """Return the fit, its effect on the outcome, and each quantity's RMU and truth."""
    effects = draw_effects(rng, TYPICAL, person_count)
    data = simulate_trials(rng, family, TYPICAL, effects, trial_count)
    options = {"chains": 1, "draws": 400, "random_seed": rng, "progressbar": False}
    fit = prf.fit(get_model_text(family), data, family=family, missing=[], **options)
    outcome, scores = fit.compute_effects("x"), fit.scores()["score"].unstack("effect")
    scores[OUTCOME_EFFECT] = outcome.scores["estimate"]
    truth = pd.DataFrame(effects, columns=["1|id", "x|id", "rel(y) ~ 1|id"])
    truth[OUTCOME_EFFECT] = compute_outcome_effects(family, TYPICAL, effects)
    rmu = pd.concat([fit.rmu(), outcome.rmu.set_axis([OUTCOME_EFFECT])])["estimate"]
    return (
        fit,
        outcome,
        pd.DataFrame({"rmu": rmu, "truth": scores.corrwith(truth[scores.columns]) ** 2}),
    )


def run_replicate(family, seed):
    rng, count = np.random.default_rng(seed), FOLLOW_UP_FACTOR * TRIAL_COUNT
    fit, outcome, table = fit_study(rng, family, TRIAL_COUNT)
    # A binomial row is several trials.
    plan = fit.plan_trials(outcome)
    planned = round(FOLLOW_UP_FACTOR * plan.required["pilot_trials"].iloc[0])
    predicted = fit.plan_trials().predict(planned)["estimate"].droplevel("trials")
    predicted[OUTCOME_EFFECT] = plan.predict(planned)["estimate"].iloc[0]
    follow_up = fit_study(rng, family, count)[2]["truth"]
    return table.assign(
        error=table.rmu - table.truth, follow_up=follow_up, plan_error=predicted - follow_up
    )


def run_small_pilot(seed):
    """Plan for 0.8 from a small lognormal pilot, and run that study with as many new people."""
    rng = np.random.default_rng(seed)
    fit, outcome, _ = fit_study(rng, "lognormal", TRIAL_COUNT, SMALL_PERSON_COUNT)
    count = int(min(fit.plan_trials(outcome).required["trials"].iloc[0], MAX_TRIAL_COUNT))
    follow_up = fit_study(rng, "lognormal", count + count % 2, SMALL_PERSON_COUNT)[2]
    return {"trials": count, **follow_up.loc[OUTCOME_EFFECT]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--families", nargs="*", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--replicates", type=int, default=8)
    parser.add_argument("--small-pilots", type=int, default=0, help="the number of small pilots")
    parser.add_argument("--intercept", type=float, default=TYPICAL["intercept"])
    arguments = parser.parse_args()
    TYPICAL["intercept"] = arguments.intercept
    warnings.simplefilter("ignore", prf.ConvergenceWarning)
    for name in arguments.families:
        tables = pd.concat([run_replicate(name, seed) for seed in range(arguments.replicates)])
        groups = tables.groupby(level=0)
        summary = groups.mean().join(groups.sem()[["error", "plan_error"]].add_suffix("_se"))
        print(f"\n{name}\n{summary.round(3).to_string()}", flush=True)
    if arguments.small_pilots:
        pilots = pd.DataFrame(map(run_small_pilot, range(arguments.small_pilots)))
        print(pilots.describe(percentiles=[0.1, 0.5, 0.9]).round(3))
