"""Simulation-based calibration of the two-level model with ``rel(f) ~ 1``.

    python benchmarks/two_level_calibration.py [--replicates 200]

Each replicate draws parameters from fixed priors in the data's units, and fits its data with those
priors restated for the standardized items. Replicate k has seed k, and all replicates count.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from calibration import RANKED_DRAW_COUNT, compute_band_and_p_values, compute_rank_ecdfs
from scipy import stats
from two_level_data import get_model_text, simulate_clusters

import pyrelfac as prf
from pyrelfac.analysis.omega.scales import get_scales
from pyrelfac.common.arrays import select_draw_indices, stack_chains
from pyrelfac.models.draws import split_blocks
from pyrelfac.sampling.settings import Settings

SIZES, ITEM_COUNT = [1, 3, 6, 10] * 3, 4
# Normal priors as (mean, SD), and the scales of half normals.
NORMAL = {
    "loading": (0.7, 0.15),
    "log_sd": (-0.4, 0.2),
    "intercept": (0.0, 0.5),
    "effect_log_sd": (-1.5, 0.5),
}
REL_LOADING_SCALE, SD_SCALES = 0.3, np.array([1.0, 0.8, 0.3])


def draw_values(rng):
    # An LKJ(1) matrix is the correlation of a Wishart draw with size + 1 degrees of freedom.
    wishart = stats.wishart(4, np.eye(3)).rvs(random_state=rng)
    return {name: rng.normal(*moments, ITEM_COUNT) for name, moments in NORMAL.items()} | {
        "rel_loading": -np.abs(rng.normal(0, REL_LOADING_SCALE, ITEM_COUNT)),
        "within_correlation": rng.uniform(-1, 1),
        "sds": np.abs(rng.normal(0, SD_SCALES)),
        "correlation": wishart / np.sqrt(np.outer(wishart.diagonal(), wishart.diagonal())),
    }


def restate_parameter(spec, p, values):
    """Return the generator's prior and the true value of `p`, on the standardized scale."""
    is_between = p.block == "between"
    if p.kind == "correlation":
        true = (
            values["correlation"][p.row, p.column] if is_between else values["within_correlation"]
        )
        return p.prior, true
    if p.kind == "rel_loading":
        return prf.Prior("HalfNormal", sigma=REL_LOADING_SCALE), values[p.kind][p.row]
    if p.kind == "disturbance_sd":
        unit = spec.block_specs[1].factors[p.row].scale
        return prf.Prior("HalfNormal", sigma=SD_SCALES[p.row] / unit), values["sds"][p.row] / unit
    item, name = spec.items[p.row], "effect_log_sd" if is_between and p.op == "~~" else p.kind
    offset, unit = {
        "loading": (0, item.scale),
        "intercept": (item.center, item.scale),
        "log_sd": (np.log(item.scale), 1),
    }[p.kind]
    prior = prf.Prior("Normal", mu=(NORMAL[name][0] - offset) / unit, sigma=NORMAL[name][1] / unit)
    return prior, (values[name][p.row] - offset) / unit


def run_replicate(seed):
    rng = np.random.default_rng(seed)
    values = draw_values(rng)
    data, latent, omega = simulate_clusters(rng, values, SIZES, ITEM_COUNT)
    options = {"errors": "normal", "reverse": [], "missing": [], "censored": False}
    spec = prf.Model(get_model_text(ITEM_COUNT), data, cluster="id", **options).spec
    priors, truth = zip(*(restate_parameter(spec, p, values) for p in spec.parameters), strict=True)
    table = tuple(replace(p, prior=x) for p, x in zip(spec.parameters, priors, strict=True))
    settings = Settings(random_seed=seed, chains=1, draws=800, cores=1, progressbar=False)
    fit = prf.Model.from_spec(replace(spec, parameters=table)).sample_posterior(settings)
    pairs = {
        f"{p.name} [{p.block}]": (true, sample)
        for p, true, sample in zip(table, truth, fit.draws.parameter[0].T, strict=True)
        if (p.kind, p.block) != ("loading", "between")
    }
    scores = stack_chains(split_blocks(fit.draws)[1].score)
    true, error = fit._omega.compute_cluster_variances(
        get_scales(spec.block_specs[0])[0], "omega1", "observed"
    )
    for k in range(4):
        pairs[f"omega of cluster {k}"] = omega[k], (true / (true + error))[:, k]
        for f, name in enumerate(["score", "rel", "log SD"]):
            pairs[f"{name} of cluster {k}"] = latent[k, f] / values["sds"][f], scores[:, k, f]
    ranks = {
        name: int(np.sum(sample[select_draw_indices(RANKED_DRAW_COUNT, len(sample))] < true))
        for name, (true, sample) in pairs.items()
    }
    covered = [np.quantile(x, 0.025) <= true <= np.quantile(x, 0.975) for true, x in pairs.values()]
    return {
        "ranks": ranks,
        "coverage": np.mean(covered),
        "divergences": fit.diagnostics.divergences,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=200)
    results = pd.DataFrame(map(run_replicate, range(parser.parse_args().replicates)))
    p_values = compute_band_and_p_values(compute_rank_ecdfs(results), len(results))[1]
    print(
        f"{(p_values < 0.05).sum()} of {len(p_values)} outside the band; smallest adjusted p "
        f"{p_values.min():.3f} ({p_values.idxmin()}); coverage {results.coverage.mean():.1%} ± "
        f"{100 * results.coverage.sem():.1f}; {(results.divergences > 0).sum()} with divergences"
    )
