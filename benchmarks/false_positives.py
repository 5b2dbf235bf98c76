"""How often does `loo_compare()` find varying reliability, with and without its look-alikes?

The generator and the true omegas use NumPy and SciPy alone. Each result is appended to `--output`,
and a rerun resumes from that file. At the defaults the study takes several CPU hours.
"""

import argparse
import json
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr

import pyrelfac as prf

ERRORS = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "t(5)": lambda rng, size: rng.standard_t(5, size) / np.sqrt(5 / 3),
    "t(4)": lambda rng, size: rng.standard_t(4, size) / np.sqrt(2),
    "gamma": lambda rng, size: (rng.gamma(2, size=size) - 2) / np.sqrt(2),
    # 3% of the errors have five times the SD.
    "contaminated": lambda rng, size: (
        rng.standard_normal(size) * np.where(rng.random(size) < 0.03, 5, 1) / np.sqrt(1.72)
    ),
}
THRESHOLDS = np.array([-1.9, -0.65, 0.65, 1.9])


@dataclass(frozen=True)
class Design:
    person_count: int
    item_count: int
    scale_count: int = 1
    is_ordered: bool = False
    errors: str = "normal"
    factor: str = "normal"
    rel_loading: float = 0.0
    style_loading: float = 0.0
    # The effect of a covariate on style. If it is not 0, the covariate is in each rel() line.
    style_slope: float = 0.0


DESIGNS = {
    "t(5) errors": Design(300, 6, errors="t(5)"),
    "Gamma(2) errors": Design(300, 6, errors="gamma"),
    "3% contaminated errors": Design(300, 6, errors="contaminated"),
    "Gamma(2) factor": Design(300, 6, factor="gamma"),
    "Ordered, t(4) errors": Design(600, 8, is_ordered=True, errors="t(4)"),
    "Style, one scale": Design(600, 8, is_ordered=True, style_loading=0.4),
    "Style, three scales": Design(600, 6, 3, True, style_loading=0.35),
    "Style from a covariate": Design(600, 6, 3, True, style_loading=0.35, style_slope=0.5),
    "Varying, continuous": Design(400, 7, rel_loading=0.4),
    "Varying with style, three scales": Design(
        600, 6, 3, True, rel_loading=0.4, style_loading=0.35
    ),
}


def compute_ordered_omega(loading, sd, thresholds):
    """Integrate each person's sum score over the factor. `thresholds` is (person, item, cut)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(121)
    weights = weights / weights.sum()
    above = ndtr(
        (np.multiply.outer(nodes, loading)[:, None, :, None] - thresholds) / sd[:, None, None]
    )
    mean = above.sum(axis=3)
    error = weights @ (above @ (2 * np.arange(above.shape[3]) + 1) - mean**2).sum(axis=2)
    true = weights @ mean.sum(axis=2) ** 2 - (weights @ mean.sum(axis=2)) ** 2
    return true / (true + error)


def generate_data(design, rng):
    """Return the model's text, the data, and each scale's true omegas under normal errors."""
    size = design.person_count, design.item_count
    age = rng.standard_normal(size[0])
    width = np.exp(
        -design.style_loading * (design.style_slope * age + rng.standard_normal(size[0]))
    )
    shared, columns, lines, omegas = rng.standard_normal(size[0]), {"age": age}, [], {}
    for name in "fgh"[: design.scale_count]:
        factor = ERRORS[design.factor](rng, size[0])
        if design.scale_count > 1:
            factor = np.sqrt(0.3) * shared + np.sqrt(0.7) * factor
        sd = np.exp(-design.rel_loading * rng.standard_normal(size[0]))
        loading = np.linspace(0.9, 1.5, size[1])
        responses = factor[:, None] * loading + sd[:, None] * ERRORS[design.errors](rng, size)
        omegas[name] = loading.sum() ** 2 / (loading.sum() ** 2 + size[1] * sd**2)
        if design.is_ordered:
            midpoints = rng.permutation(np.linspace(-0.8, 0.8, size[1]))
            thresholds = midpoints[:, None] + width[:, None, None] * THRESHOLDS
            responses = 1 + (responses[:, :, None] > thresholds).sum(axis=2)
            omegas[name] = compute_ordered_omega(loading, sd, thresholds)
        items = [f"{name}{j + 1}" for j in range(size[1])]
        columns |= dict(zip(items, responses.T, strict=True))
        lines += [
            f"{name} =~ {' + '.join(items)}",
            f"rel({name}) ~ {'age' if design.style_slope else 1}",
        ]
    return "\n".join(lines), pd.DataFrame(columns), omegas


def run_replicate(name, replicate, options):
    design, start = DESIGNS[name], time.process_time()
    rng = np.random.default_rng([list(DESIGNS).index(name), replicate])
    text, data, omegas = generate_data(design, rng)
    fit = prf.fit(text, data, random_seed=replicate, progressbar=False, **options)
    difference = (fit.loo().elpd_i - fit.constant_fit.loo().elpd_i).to_numpy()
    gain, standard_error = difference.sum(), difference.std() * np.sqrt(difference.size)
    coverage = np.nan
    if design.rel_loading:
        table, truth = fit.omega(by="person"), pd.DataFrame(omegas).stack()
        coverage = truth.between(
            table["lower"].reindex(truth.index), table["upper"].reindex(truth.index)
        ).mean()
    return {
        "design": name,
        "replicate": replicate,
        "gain": float(gain),
        "z": float(gain / standard_error),
        "coverage": float(coverage),
        "converged": bool(fit.converged and fit.constant_fit.converged),
        "divergences": fit.diagnostics.divergences,
        "seconds": time.process_time() - start,
    }


def summarize_results(path):
    results = pd.read_json(path, lines=True).assign(detected=lambda x: x["z"] > 2)
    return results.groupby("design", sort=False).agg(
        data_sets=("z", "size"),
        detected=("detected", "sum"),
        min_gain=("gain", "min"),
        max_gain=("gain", "max"),
        max_z=("z", "max"),
        coverage=("coverage", "mean"),
        converged=("converged", "sum"),
        seconds=("seconds", "median"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="a JSON Lines file")
    parser.add_argument("--replicates", type=int, default=30)
    parser.add_argument("--designs", type=int, nargs="+", default=range(len(DESIGNS)))
    parser.add_argument("--short", action="store_true", help="one chain of 500 draws for each fit")
    parser.add_argument("--paper", action="store_true", help="normal errors and no style factor")
    arguments = parser.parse_args()
    options = {"chains": 1, "draws": 500} if arguments.short else {}
    options |= {"errors": "normal", "response_style": False} if arguments.paper else {}
    arguments.output.touch()
    results = map(json.loads, arguments.output.read_text().splitlines())
    finished = {(result["design"], result["replicate"]) for result in results}
    names = [list(DESIGNS)[index] for index in arguments.designs]
    # Convergence is recorded with each result.
    warnings.simplefilter("ignore", UserWarning)
    for job in ((name, r) for r in range(arguments.replicates) for name in names):
        if job not in finished:
            result = run_replicate(*job, options | {"cores": 1})
            with arguments.output.open("a") as file:
                print(json.dumps(result), file=file)
    print(summarize_results(arguments.output).round(2).to_string())


if __name__ == "__main__":
    main()
