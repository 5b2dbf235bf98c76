"""Fit each family with pyrelfac, and with nutpie on Bambi's model, in one run.

    python benchmarks/mixed_families.py [--people 30] [--trials 60] [--families student ...]

It needs Bambi. Bambi has no shifted lognormal, so that peer is `Model.pymc`. Both libraries run 2
chains of 1,000 draws. ESS is the smallest bulk ESS over the slope and the group SDs, which both
name alike. pyrelfac is timed from the model text to the draws, and the peer for sampling alone,
without its compilation.
"""

import argparse
import logging
import warnings

import arviz as az
import bambi as bmb
import numpy as np
import nutpie
import pandas as pd
from mixed_models import time_call
from mixed_trials import (
    BINOMIAL_SIZE,
    FAMILIES,
    TYPICAL,
    draw_effects,
    get_model_text,
    simulate_trials,
)

import pyrelfac as prf

CHAIN_COUNT = 2
# Bambi's outcome and options. Its group effects are uncorrelated, as those of || are.
BAMBI_MODELS = {
    "student": ("y", {"family": "t"}),
    "lognormal": ("log(y)", {"family": "gaussian"}),
    "exgaussian": ("y", {"family": "exgaussian"}),
    "binomial": (f"p(y, {BINOMIAL_SIZE})", {"family": "binomial"}),
    "poisson": ("y", {"family": "poisson"}),
    "negbinomial": ("y", {"family": "negativebinomial"}),
    "cumulative": ("y", {"family": "cumulative", "link": "probit"}),
}
NAMES = {"y ~ x": "x", "y ~ sd(1|id)": "1|id_sigma", "y ~ sd(x|id)": "x|id_sigma"}


def get_draws(fit):
    rows = (row for row in fit.reported_parameters if row.name in NAMES)
    return {row.name: row.values.reshape(CHAIN_COUNT, -1) for row in rows}


def sample_peer(model, family, data, seed):
    """Return the peer's draws of `NAMES`, and its CPU seconds."""
    if family in BAMBI_MODELS:
        outcome, options = BAMBI_MODELS[family]
        if family == "cumulative":
            data = data.assign(y=pd.Categorical(data.y, ordered=True))
        peer = bmb.Model(f"{outcome} ~ x + (1 + x | id)", data, **options)
        peer.build()
        compiled = nutpie.compile_pymc_model(peer.backend.model, var_names=list(NAMES.values()))
    else:
        compiled = nutpie.compile_pymc_model(model.pymc)
    trace, seconds = time_call(
        lambda: nutpie.sample(compiled, chains=CHAIN_COUNT, cores=1, seed=seed, progress_bar=False)
    )
    if family in BAMBI_MODELS:
        return {name: trace["posterior"][x].to_numpy() for name, x in NAMES.items()}, seconds
    return get_draws(model.create_fit(trace)), seconds


def compare_family(family, person_count, trial_count, seed):
    rng, text = np.random.default_rng(seed), get_model_text(family, bar="||", rel=False)
    effects = draw_effects(rng, TYPICAL, person_count) * [1, 1, 0]
    data = simulate_trials(rng, family, TYPICAL, effects, trial_count)

    def fit_pyrelfac():
        options = {"chains": CHAIN_COUNT, "cores": 1, "random_seed": seed, "progressbar": False}
        return prf.fit(text, data, family=family, missing=[], **options)

    fit_pyrelfac()
    fit, seconds = time_call(fit_pyrelfac)
    own, (peer, peer_seconds) = get_draws(fit), sample_peer(fit.model, family, data, seed)
    rate, peer_rate = (
        min(map(az.ess, draws.values())) / elapsed
        for draws, elapsed in ((own, seconds), (peer, peer_seconds))
    )
    difference = max(abs(own[x].mean() - peer[x].mean()) / own[x].std() for x in NAMES)
    print(
        f"{family}: CPU s {seconds:.2f}, {peer_seconds:.1f}; ESS/s {rate:.0f}, {peer_rate:.1f}; "
        f"ratio {rate / peer_rate:.0f}; largest difference {difference:.2f} SD; converged "
        f"{fit.converged}; peer's R-hat {max(map(az.rhat, peer.values())):.3f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--people", type=int, default=30)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="bambi")
    for library in ("pymc", "bambi"):
        logging.getLogger(library).setLevel(logging.ERROR)
    for name in arguments.families:
        compare_family(name, arguments.people, arguments.trials, arguments.seed)
