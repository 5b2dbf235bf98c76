"""`plan`: simulation-based sample size planning."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, as_completed
from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from pyrelfac.api.replicate import Job, create_job, run_job, validate_fit_options
from pyrelfac.api.simulation import simulate
from pyrelfac.common import convergence
from pyrelfac.common.arguments import validate_count
from pyrelfac.common.priors import Prior
from pyrelfac.data.rows import MIN_ROW_COUNT
from pyrelfac.sampling.progress import show_progress
from pyrelfac.sampling.settings import Settings

# A replicate's sample size, any cluster size, and its index.
type Key = tuple[int, ...]
# A replicate's results, its convergence problems, or the exception that it raised.
type Outcome = pd.DataFrame | str | Exception

_AVERAGED_COLUMNS = [
    "truth",
    "estimate",
    "bias",
    "squared_error",
    "coverage",
    "width",
    "detection",
    "high_pareto_k",
]


def plan(
    text: str,
    n: int | Sequence[int],
    *,
    values: Mapping[str, Any] | pd.DataFrame | None,
    replicates: int,
    executor: Executor | None = None,
    covariates: Any = None,
    categories: int | Mapping[str, int] | None = None,
    trials: int | None = None,
    family: str = "auto",
    cluster: str | None = None,
    cluster_size: int | Sequence[int] | None = None,
    group: str | None = None,
    group_equal: str | Sequence[str] | None = None,
    group_partial: str | Sequence[str] | None = None,
    group_label: Sequence[Any] | None = None,
    errors: Literal["auto", "normal", "johnson_su"] | Sequence[str] = "auto",
    response_style: Literal["auto"] | bool = "auto",
    priors: Mapping[str, Prior] | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Estimate bias, coverage and detection rate at each sample size, by simulating and fitting.

    Parameters
    ----------
    text : str
        The model that generates the data, and that is fitted to them.
    n : int or list of int
        The sample sizes: with `cluster`, the numbers of clusters.
    values, covariates, categories, trials, family
        The true values and the design, as for `pyrelfac.simulate`.
    cluster, group, group_equal, group_partial, group_label
        As for `pyrelfac.simulate`. They apply to the fits too.
    cluster_size : int or list of int, optional
        The numbers of rows in each cluster. Each is combined with each `n`.
    replicates : int
        The number of studies of each size.
    executor : concurrent.futures.Executor, optional
        Runs the replicates, each on one core. For Dask, pass ``client.get_executor()``. By default
        they run serially in this process. The result is the same.
    errors, response_style, priors
        The options of the fits, as for `pyrelfac.Model`. They don't affect the simulated data.
    random_seed : int or numpy.random.Generator, optional
        Makes the result reproducible. Adding sizes or replicates leaves the others unchanged.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    pandas.DataFrame
        By (n, quantity), or (n, cluster_size, quantity) if that is given:
        ``truth, estimate, bias, rmse``, the ``coverage`` and ``width`` of 95%
        intervals, and ``detection``, over the ``used`` replicates; and how many were
        ``unconverged`` or ``failed``, whose reasons are in ``attrs["problems"]``. The row
        ``"varying reliability"`` is the LOO gain over the constant model, detected at two
        standard errors; its ``high_pareto_k`` is the proportion of replicates where LOO was
        unreliable for any person. A slope or covariance is detected when its interval excludes 0.
        A mixed model has a row such as ``"RMU of 1|id"`` for each effect, whose ``truth`` is the
        squared correlation of the estimated effects with the true ones.

    Warns
    -----
    ConvergenceWarning
        If any replicate failed or did not converge.
    """
    grid = {"n": _parse_sizes("n", n, MIN_ROW_COUNT, [200, 400])}
    if cluster_size is not None:
        grid["cluster_size"] = _parse_sizes("cluster_size", cluster_size, 2, [7, 14])
    sizes = list(product(*grid.values()))
    replicates = validate_count("replicates", replicates, 1)
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor= takes a concurrent.futures.Executor, not a {type(executor).__name__}. For "
            "a Dask client, pass client.get_executor()."
        )
    entropy = int(np.random.default_rng(random_seed).integers(2**63))

    options = {"errors": errors, "response_style": response_style, "priors": priors}
    design: dict[str, Any] = {"values": values, "covariates": covariates, "categories": categories}
    design |= {"trials": trials, "family": family, "cluster": cluster, "group": group}
    design |= {
        "group_equal": group_equal,
        "group_partial": group_partial,
        "group_label": group_label,
    }

    def build_job(key: Key) -> Job:
        rng = np.random.default_rng([entropy, *key])
        arguments: dict[str, Any] = design | dict(zip(grid, key, strict=False))
        simulation = simulate(text, random_seed=rng, **arguments)
        # Raise on invalid options here, so that they don't count as failed replicates.
        validate_fit_options(simulation, options)
        cores = None if executor is None else 1
        settings = Settings(int(rng.integers(2**32)), cores=cores, progressbar=False)
        return create_job(simulation, options, settings)

    keys = [(*size, i) for i in range(replicates) for size in sizes]
    outcomes: dict[Key, Outcome] = {}
    with show_progress("Replicates", len(keys), outcomes.__len__, show=progressbar):
        _run_jobs(keys, build_job, executor, outcomes)
    return _build_plan_table(
        {size: [outcomes[*size, i] for i in range(replicates)] for size in sizes}, list(grid)
    )


def _parse_sizes(name: str, value: Any, minimum: int, example: list[int]) -> list[int]:
    requested = value if pd.api.types.is_list_like(value) else [value]
    if not (sizes := sorted({validate_count(name, size, minimum) for size in requested})):
        raise ValueError(f"{name} needs at least one sample size, such as {example}.")
    return sizes


def _run_jobs(
    keys: list[Key],
    build_job: Callable[[Key], Job],
    executor: Executor | None,
    outcomes: dict[Key, Outcome],
) -> None:
    """Fill `outcomes`. Jobs are built in this process, so no user function is serialized."""
    if executor is None:
        for key in keys:
            outcomes[key] = _capture_outcome(partial(run_job, build_job(key)))
        return
    futures: dict[Future[Any], Key] = {}
    try:
        for key in keys:
            futures[executor.submit(run_job, build_job(key))] = key
        for future in as_completed(futures):
            outcomes[futures[future]] = _capture_outcome(future.result)
    finally:
        # After a KeyboardInterrupt, pending jobs must not start.
        for future in futures:
            future.cancel()


def _capture_outcome(get_result: Callable[[], pd.DataFrame | str]) -> Outcome:
    try:
        return get_result()
    except Exception as error:
        return error


def _build_plan_table(outcomes: Mapping[Key, list[Outcome]], names: list[str]) -> pd.DataFrame:
    table = pd.concat(
        {n: _summarize_outcomes(results) for n, results in outcomes.items()},
        names=[*names, "quantity"],
    )
    problems = [
        dict(zip(names, n, strict=True))
        | {"replicate": i, "reason": x if isinstance(x, str) else f"{type(x).__name__}: {x}"}
        for n, results in outcomes.items()
        for i, x in enumerate(results)
        if not isinstance(x, pd.DataFrame)
    ]
    if problems:
        most_common = Counter(problem["reason"] for problem in problems).most_common(1)[0][0]
        convergence.warn_at_caller(
            f"{len(problems)} of {sum(map(len, outcomes.values()))} replicates failed or did not "
            "converge, and the rates describe only the others. See the columns unconverged and "
            f"failed, and attrs['problems']. One reason: {most_common}"
        )
    table.attrs["problems"] = problems
    return table


def _summarize_outcomes(outcomes: list[Outcome]) -> pd.DataFrame:
    used = [x for x in outcomes if isinstance(x, pd.DataFrame)]
    rows = (
        pd.concat(used)
        if used
        else pd.DataFrame(np.nan, ["no usable replicate"], _AVERAGED_COLUMNS)
    )
    means = rows.groupby(level=0, sort=False).mean().reindex(columns=_AVERAGED_COLUMNS)
    means["squared_error"] **= 0.5
    return means.rename(columns={"squared_error": "rmse"}).assign(
        used=len(used),
        unconverged=sum(isinstance(x, str) for x in outcomes),
        failed=sum(isinstance(x, Exception) for x in outcomes),
    )
