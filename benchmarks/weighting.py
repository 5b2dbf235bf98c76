"""Measure whether modeling person-level reliability improves the other estimates.

    python benchmarks/weighting.py [--replicates 40] [--people 200] [--spreads 0 0.3 0.6]

Two factors have five items each, and one predicts the other. A person's log error SD on a factor's
items is normal, with SD `spread`. The mean error variance, and so classical omega, is the same at
every spread. Each sample is fitted with and without reliability factors, at the default settings.

Replicate k has seed k. Results are cached in the directory --results, so an interrupted run
resumes; empty it to restart. All replicates are included, converged or not.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cases import PAPER_MODEL

import pyrelfac as prf

LOADINGS, PATH = np.array([0.6, 0.65, 0.7, 0.75, 0.8]), 0.5
ITEMS = {factor: [f"{factor}{j + 1}" for j in range(len(LOADINGS))] for factor in "fg"}
CONSTANT = "".join(f"{f} =~ {' + '.join(items)}; " for f, items in ITEMS.items()) + "g ~ f"
MODELS = {"constant": CONSTANT, "varying": CONSTANT + "; rel(f) + rel(g) ~ 1"}


def simulate_data(person_count, spread, rng):
    """Simulate the responses, and the true scores with shape (person, factor)."""
    f, disturbance = rng.normal(size=(2, person_count))
    scores, data = {"f": f, "g": PATH * f + np.sqrt(1 - PATH**2) * disturbance}, {}
    for factor, items in ITEMS.items():
        residual_scale = np.exp(-spread * rng.normal(size=person_count) - spread**2)
        for item, loading in zip(items, LOADINGS, strict=True):
            error = np.sqrt(1 - loading**2) * residual_scale * rng.normal(size=person_count)
            data[item] = loading * scores[factor] + error
    return pd.DataFrame(data), pd.DataFrame(scores)


def compute_accuracy(estimate, lower, upper, truth):
    return {
        "bias": np.mean(estimate - truth),
        "squared": np.mean((estimate - truth) ** 2),
        "covered": np.mean((lower <= truth) & (truth <= upper)),
    }


def evaluate_fit(fit, true_scores):
    """Compute the accuracy of the loadings, scores and regression of `fit`."""
    table, scores = fit.parameters(), fit.scores()
    table = table[table["lhs"].isin(ITEMS)].set_index("op")[["estimate", "lower", "upper"]]
    score, sd = (scores[name].unstack()[list(ITEMS)].to_numpy() for name in ("score", "score_sd"))
    return {
        "loadings": compute_accuracy(*table.loc["=~"].to_numpy().T, np.tile(LOADINGS, len(ITEMS))),
        "scores": compute_accuracy(
            score, score - 1.96 * sd, score + 1.96 * sd, true_scores.to_numpy()
        ),
        "regression": compute_accuracy(*table.loc["~"].to_numpy(), PATH),
    }


def run_replicate(person_count, spread, seed):
    data, true_scores = simulate_data(person_count, spread, np.random.default_rng(seed))
    rows = []
    for model, text in MODELS.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", prf.ConvergenceWarning)
            fit = prf.fit(
                text, data, reverse=[], random_seed=seed, cores=1, progressbar=False, **PAPER_MODEL
            )
        failed = any(warning.category is prf.ConvergenceWarning for warning in caught)
        common = {"spread": spread, "seed": seed, "model": model, "failed": failed}
        rows += [
            common | {"quantity": quantity} | row
            for quantity, row in evaluate_fit(fit, true_scores).items()
        ]
    return rows


def compare_models(rows):
    """Compare the models' accuracy, with delta-method Monte Carlo errors over paired samples."""
    wide = rows.pivot(index="seed", columns="model", values=["bias", "squared", "covered"])
    mean, sem = wide.mean(), wide.sem()
    rmse, relative = np.sqrt(mean["squared"]), wide["squared"] / mean["squared"]
    ratio = rmse["varying"] / rmse["constant"]
    ratio_error = ratio / 2 * (relative["varying"] - relative["constant"]).sem()
    cells = {f"RMSE {m}": f"{rmse[m]:.4f} ± {rmse[m] / 2 * relative[m].sem():.4f}" for m in MODELS}
    cells["ratio"] = f"{ratio:.3f} ± {ratio_error:.3f}"
    cells |= {f"bias {m}": f"{mean['bias', m]:+.3f} ± {sem['bias', m]:.3f}" for m in MODELS}
    cells |= {f"covers {m}": f"{mean['covered', m]:.1%} ± {sem['covered', m]:.1%}" for m in MODELS}
    return pd.Series(cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=40)
    parser.add_argument("--people", type=int, default=200)
    parser.add_argument("--spreads", type=float, nargs="+", default=[0.0, 0.3, 0.6])
    parser.add_argument("--results", type=Path, default=Path("dist/weighting"))
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    rows = []
    for seed in range(options.replicates):
        for spread in options.spreads:
            path = options.results / f"{options.people}-{spread}-{seed}.json"
            if not path.exists():
                path.write_text(json.dumps(run_replicate(options.people, spread, seed)))
            rows += json.loads(path.read_text())
    results = pd.DataFrame(rows)
    print(results.groupby(["spread", "quantity"]).apply(compare_models).to_string())
    failed = results.loc[results["failed"], ["spread", "model", "seed"]].drop_duplicates()
    print(f"\n{len(failed)} fits did not converge:", failed.to_numpy().tolist())


if __name__ == "__main__":
    main()
