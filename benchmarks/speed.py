"""Compare pyrelfac with Stan and plain PyMC: ESS per CPU second, and time to the first draw.

Needs CmdStan (`conda install -c conda-forge cmdstan`) and cmdstanpy. Run on an idle machine:

    python benchmarks/speed.py [sampling] [startup] [cores]

CASES=02 limits "sampling" to the first and third cases. A ratio is printed only if both of its
runs converged.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from cases import PAPER_MODEL, load_paper_cases
from peers import run_pymc, run_pyrelfac, run_stan

import pyrelfac as prf

SEEDS = (1, 2, 3)

# Prints the seconds from interpreter start to the first draw, and the same for a second fit.
_PYRELFAC_SCRIPT = """
import pyrelfac, pyrelfac.sampling.chains as chains, cases
class SamplerStarted(Exception): pass
def abort_sampling(*_):
    raise SamplerStarted(time.perf_counter())
chains.run_nuts = chains.run_warmup = abort_sampling
case = cases.load_paper_cases()[{index}]
for rows in ({row_count}, {row_count} - 10):
    try:
        pyrelfac.fit(case.text, case.data[:rows], cores=1, progressbar=False, **cases.PAPER_MODEL)
    except SamplerStarted as started:
        print(started.args[0] - start)
    start = time.perf_counter()
"""
# Prints the seconds of compilation, excluding imports.
_PYMC_SCRIPT = """
import dataclasses, nutpie, pymc, peers, cases
case = cases.load_paper_cases()[{index}]
case = dataclasses.replace(case, data=case.data[:{row_count}])
start = time.perf_counter()
nutpie.compile_pymc_model(peers.build_pymc_model(case))
print(time.perf_counter() - start)
"""


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def benchmark_sampling() -> None:
    print_header("case", "sampler", "CPU s", "ESS", "R-hat", "divergences", "ESS / s", "speedup")
    cases = load_paper_cases()
    prf.fit(cases[2].text, cases[2].data, progressbar=False, **PAPER_MODEL)
    for case in (cases[int(index)] for index in os.environ.get("CASES", "0123")):
        # Stan takes up to half an hour on a GP.
        samplers = [
            ("pyrelfac", run_pyrelfac(case, SEEDS)),
            ("plain PyMC", run_pymc(case, SEEDS)),
            ("Stan", run_stan(case, SEEDS[:1] if case.basis_count else SEEDS)),
        ]
        baseline = None
        for name, runs in samplers:
            ranked = sorted(runs, key=lambda run: run.ess_per_second)
            run = ranked[len(ranked) // 2]
            baseline = baseline or run
            rhat = f"{run.rhat:.3f}" + " (not converged)" * (not run.converged)
            is_comparable = run is not baseline and run.converged and baseline.converged
            speedup = (
                f"{baseline.ess_per_second / run.ess_per_second:,.0f}×" if is_comparable else ""
            )
            print_row(
                case.name,
                name,
                f"{run.cpu_seconds:.1f}",
                f"{run.ess:,.0f}",
                rhat,
                run.divergences,
                f"{run.ess_per_second:.2f}",
                speedup,
            )


def _run_timing_script(program: str, cache: str, index: int, row_count: int) -> list[float]:
    code = "import time; start = time.perf_counter()\n" + program.format(
        index=index, row_count=row_count
    )
    caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, env=os.environ | caches, text=True
    )
    return [float(word) for word in output.split()]


def benchmark_startup() -> None:
    """Time each case in a new process. Only the first case starts with empty caches."""
    print_header("model", "pyrelfac, s", "plain PyMC, s", "ratio", "pyrelfac's next fit, s")
    with tempfile.TemporaryDirectory() as cache:
        for index, case in enumerate(load_paper_cases()):
            first_fit_seconds, second_fit_seconds = _run_timing_script(
                _PYRELFAC_SCRIPT, cache, index, 299 - index
            )
            (pymc_seconds,) = _run_timing_script(_PYMC_SCRIPT, cache, index, 299 - index)
            name = case.name + " (empty caches)" * (index == 0)
            print_row(
                name,
                f"{first_fit_seconds:.2f}",
                f"{pymc_seconds:.1f}",
                f"{pymc_seconds / first_fit_seconds:.1f}×",
                f"{second_fit_seconds:.2f}",
            )


def benchmark_cores() -> None:
    print_header("case", "one core, s", "two cores, s", "ratio")
    for case in load_paper_cases():
        wall_times: dict[int, list[float]] = {1: [], 2: []}
        converged = True
        for seed in SEEDS:
            for core_count, times in wall_times.items():
                start = time.perf_counter()
                fit = prf.fit(
                    case.text,
                    case.data,
                    cores=core_count,
                    random_seed=seed,
                    progressbar=False,
                    **PAPER_MODEL,
                )
                times.append(time.perf_counter() - start)
                converged &= fit.converged
        one_core, two_cores = map(median, wall_times.values())
        print_row(
            case.name,
            f"{one_core:.2f}",
            f"{two_cores:.2f}",
            f"{one_core / two_cores:.2f}×" if converged else "not converged",
        )


if __name__ == "__main__":
    logging.getLogger("cmdstanpy").disabled = True
    benchmarks = {
        "sampling": benchmark_sampling,
        "startup": benchmark_startup,
        "cores": benchmark_cores,
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
