"""The accuracy and the speed of two-level models.

    python benchmarks/two_level.py coverage [--replicates 8]    # of clusters' own omegas
    python benchmarks/two_level.py null [--replicates 60]       # a null school-level predictor
    python benchmarks/two_level.py speed [--size 12]            # against pm.sample, for 30 clusters
    python benchmarks/two_level.py large --clusters 50 500      # of 100 rows and 6 items

Replicate k has seed k, and all replicates count, converged or not.
"""

import argparse
import resource
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from two_level_data import TYPICAL, get_model_text, simulate_clusters

import pyrelfac as prf

OPTIONS = {"cores": 1, "progressbar": False}
# A higher reliability factor means less error, so the SDs rise together at a negative correlation.
DESIGNS = {
    "independent SDs": {},
    "SDs rise together": {"correlation": [[1, 0, 0], [0, 1, -0.9], [0, -0.9, 1]]},
}


def run_coverage(options):
    for name, changes in DESIGNS.items():
        rows = []
        for seed in range(options.replicates or 8):
            rng = np.random.default_rng(seed)
            data, _, truth = simulate_clusters(rng, TYPICAL | changes, rng.integers(1, 25, 40), 4)
            fit = prf.fit(get_model_text(4), data, cluster="id", random_seed=seed, **OPTIONS)
            table = fit.omega(by="cluster")
            rows.append((np.mean((table.lower < truth) & (truth < table.upper)), fit.converged))
        coverage, converged = pd.DataFrame(rows).T.to_numpy(float)
        print(
            f"{name}: coverage {coverage.mean():.1%} ± {pd.Series(coverage).sem():.1%}; "
            f"{converged.sum():.0f} of {len(rows)} converged",
            flush=True,
        )


def run_null(options):
    """Simulate 30 schools of 20 pupils, with an intraclass correlation of 0.25 in the factor."""
    values = TYPICAL | {"sds": [np.sqrt(1 / 3), 0.5, 0.0]}
    text, count = get_model_text(4, "f ~ w; rel(f) ~ (1 | id)"), 0
    for seed in range(options.replicates or 60):
        rng = np.random.default_rng(seed)
        data = simulate_clusters(rng, values, [20] * 30, 4)[0]
        data["w"] = rng.normal(size=30)[data.id]
        fit = prf.fit(text, data, errors="normal", chains=1, draws=600, random_seed=seed, **OPTIONS)
        row = fit.parameters().query("lhs == 'f' and rhs == 'w'").iloc[0]
        count += row.lower > 0 or row.upper < 0
        print(f"{count} of {seed + 1} intervals exclude zero (ESS {row.ess:.0f})", flush=True)


def run_speed(options):
    import pymc as pm

    data = simulate_clusters(np.random.default_rng(0), TYPICAL, [options.size] * 30, 4)[0]
    model, rates = prf.Model(get_model_text(4), data, cluster="id"), {}

    def sample_in_pymc(**arguments):
        return model.create_fit(pm.sample(model=model.pymc, **arguments))

    for name, sample in {"fit": model.fit, "pm.sample": sample_in_pymc}.items():
        sample = partial(sample, random_seed=1, cores=2, progressbar=False)
        # The first call fills the caches. The second times what each call spends on compiling.
        sample(chains=1, tune=20, draws=10)
        start = time.process_time()
        sample(chains=1, tune=20, draws=10)
        middle = time.process_time()
        # PyMC needs more than its default number of draws to converge.
        fit = sample(chains=4, draws=None if name == "fit" else options.draws or 6000)
        seconds, d = time.process_time() - middle, fit.diagnostics
        seconds -= 0 if name == "fit" else middle - start
        # A run that has not converged has no reliable ESS.
        rates[name] = d.ess / seconds if fit.converged else np.nan
        print(f"{name}: {seconds:.1f} CPU s, ESS {d.ess:.0f}, converged {fit.converged}")
        print(fit.omega().round(3), flush=True)
    print(f"Ratio of the smallest ESS per CPU second: {rates['fit'] / rates['pm.sample']:.1f}")


def run_large(options):
    for count in sorted(options.clusters):
        data = simulate_clusters(np.random.default_rng(1), TYPICAL, [100] * count, 6)[0]
        start = time.process_time()
        length = {"chains": options.chains, "draws": options.draws}
        fit = prf.fit(get_model_text(6), data, cluster="id", random_seed=1, **length, **OPTIONS)
        middle, d = time.process_time(), fit.diagnostics
        fit.summary()
        print(
            f"{len(data):,} rows: fit {middle - start:.0f} CPU s, summary "
            f"{time.process_time() - middle:.0f} s, peak "
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB; converged "
            f"{fit.converged}, R-hat {d.rhat:.3f}, ESS {d.ess:.0f} ({d.ess_of}), "
            f"{fit._stats['n_steps'].mean():.1f} steps",
            flush=True,
        )


if __name__ == "__main__":
    studies = {"coverage": run_coverage, "null": run_null, "speed": run_speed, "large": run_large}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    parser.add_argument("--replicates", type=int)
    parser.add_argument("--clusters", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--size", type=int, default=12)
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--draws", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", prf.ConvergenceWarning)
    studies[arguments.study](arguments)
