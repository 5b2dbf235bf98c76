"""Fit the paper's model to the hardest designs on five seeds, and print a Markdown table.

Run ``python benchmarks/convergence.py``. R-hat and ESS are the worst over all monitored quantities,
which include the loadings, the intercepts, and the mean and SD of omega.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import pyrelfac as prf

SEEDS = (1, 2, 3, 4, 5)
EXAMPLE_3 = """
visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9
rel(visual) ~ gp(visual) + gp(age) + sex
rel(textual) ~ gp(textual) + gp(age) + sex
rel(speed) ~ gp(speed) + gp(age) + sex
"""
WAVY = "f =~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8"
FLOOR = "f =~ q1 + q2 + q3 + q4 + q5; rel(f) ~ gp(f)"
WAVY_TRUTH = Path(__file__).parents[1] / "tests" / "data" / "wavy_truth.csv"
# The SD of -0.6 η - 3 sin(2η) + N(0, 1), for a standard normal η.
_WAVY_SD = np.sqrt(0.36 + 4.5 * (1 - np.exp(-8)) + 7.2 * np.exp(-2) + 1)


def compute_wavy_omega(eta: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Compute the true omega in the design of Martin and Rast's first two examples."""
    rel = (-0.6 * eta - 3 * np.sin(2 * eta) + u) / _WAVY_SD
    return 5.6**2 / (5.6**2 + 8 * np.exp(-0.5 - 0.6 * rel) ** 2)


def simulate_floor_effect(rng: np.random.Generator, n: int = 800) -> pd.DataFrame:
    """Simulate five four-point items, with a third of the people at the floor on all five."""
    eta, rel = rng.normal(size=(2, n, 1))
    response = 1.7 * eta + np.exp(-0.3 * rel) * rng.normal(size=(n, 5))
    responses = 1 + np.digitize(response, [0.45, 1.7, 2.9])
    return pd.DataFrame(responses, columns=[f"q{j}" for j in range(1, 6)])


def coverage(fit: prf.Fit) -> tuple[float, float]:
    """Compute the 95% intervals' coverage of true omegas, in the wavy sample and for new people."""
    eta, u = np.random.default_rng(0).normal(size=(2, 1000))
    pairs = [
        (fit.omega(by="person"), pd.read_csv(WAVY_TRUTH).omega.to_numpy()),
        (fit.predict({"f": eta}, new_person=True), compute_wavy_omega(eta, u)),
    ]
    in_sample, new = (((t.lower <= truth) & (truth <= t.upper)).mean() for t, truth in pairs)
    return in_sample, new


def compute_curve_rmse(fit: prf.Fit) -> float:
    """Compute the RMSE of the expected omega, for wavy factor scores from -2 to 2."""
    grid, u = np.linspace(-2, 2, 41), np.random.default_rng(0).normal(size=(20_000, 1))
    errors = fit.predict({"f": grid}).estimate - compute_wavy_omega(grid, u).mean(axis=0)
    return float(np.sqrt((errors**2).mean()))


def _run_case(case: str, text: str, data: pd.DataFrame, seed: int) -> dict[str, str]:
    start = time.process_time()
    fit = prf.fit(
        text, data, random_seed=seed, progressbar=False, errors="normal", response_style=False
    )
    assert isinstance(fit, prf.Fit)
    seconds, diagnostics = time.process_time() - start, fit.diagnostics
    omega, is_wavy = fit.omega().estimate.unstack(sort=False), text.startswith(WAVY)
    return {
        "case": case,
        "seed": str(seed),
        "converged": "yes" if fit.converged else "NO",
        "R-hat": f"{diagnostics.rhat:.3f}",
        "ESS": f"{diagnostics.ess:.0f}",
        "divergences": str(diagnostics.divergences),
        "mean ω": ", ".join(f"{value:.3f}" for value in omega["mean"]),
        "SD of ω": ", ".join(f"{value:.3f}" for value in omega["sd"]),
        "coverage: sample, new": ", ".join(f"{c:.1%}" for c in coverage(fit)) if is_wavy else "",
        "curve RMSE": f"{compute_curve_rmse(fit):.3f}" if is_wavy else "",
        "CPU s": f"{seconds:.1f}",
    }


def main() -> None:
    """Print each row when its fit finishes."""
    cases = [
        ("Example 3", EXAMPLE_3, prf.load_data("holzinger_swineford")),
        ("Wavy, `~ 1`", WAVY + "; rel(f) ~ 1", prf.load_data("wavy")),
        ("Wavy, `~ gp(f)`", WAVY + "; rel(f) ~ gp(f)", prf.load_data("wavy")),
        ("Floor effect", FLOOR, simulate_floor_effect(np.random.default_rng(0))),
    ]
    for index, row in enumerate(_run_case(*case, seed) for case in cases for seed in SEEDS):
        lines = [row, ["---"] * len(row), row.values()] if index == 0 else [row.values()]
        print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


if __name__ == "__main__":
    main()
