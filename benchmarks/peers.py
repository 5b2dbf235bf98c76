"""Fit a case in pyrelfac, Stan and plain PyMC, and compute the same metrics for each."""

import resource
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cases import PAPER_MODEL, Case

import pyrelfac as prf
from pyrelfac.sampling.diagnostics import MAX_RHAT

BOUNDARY = 7.5


@dataclass(frozen=True)
class Run:
    """The smallest bulk ESS and largest R-hat over loadings, intercepts and omega's mean and SD."""

    cpu_seconds: float
    ess: float
    rhat: float
    divergences: int

    @property
    def ess_per_second(self) -> float:
        return self.ess / self.cpu_seconds

    @property
    def converged(self) -> bool:
        return bool(self.rhat <= MAX_RHAT)


def summarize_run(
    case: Case, cpu_seconds: float, divergences: int, draws: dict[str, np.ndarray]
) -> Run:
    """Summarize standardized (chain, draw, ...) `draws`, in which ``rel_loading`` is positive."""
    from arviz_stats.base import array_stats

    scale, monitored = case.raw.std(axis=0, ddof=1), [draws["loading"], draws["intercept"]]
    for k in range(len(case.factors)):
        items = np.flatnonzero(case.factor_of == k)
        true = (draws["loading"][..., items] @ scale[items])[..., None] ** 2
        log_sd, slope = draws["log_sd"][..., None, items], draws["rel_loading"][..., None, items]
        error = np.exp(2 * (log_sd - slope * draws["rel"][..., k, None])) @ scale[items] ** 2
        omega = true / (true + error)
        monitored += [omega.mean(axis=-1, keepdims=True), omega.std(axis=-1, keepdims=True)]
    stacked, axes = np.concatenate(monitored, axis=-1), {"chain_axis": 0, "draw_axis": 1}
    ess, rhat = array_stats.ess(stacked, **axes), array_stats.rhat(stacked, **axes)
    return Run(cpu_seconds, ess.min(), rhat.max(), divergences)


def run_pyrelfac(case: Case, seeds: Sequence[int]) -> Iterator[Run]:
    """Time all of `fit` at its defaults: validation, warmup, sampling, diagnostics and retries."""
    for seed in seeds:
        start = time.process_time()
        fit = prf.fit(case.text, case.data, random_seed=seed, progressbar=False, **PAPER_MODEL)
        cpu_seconds, standardized = time.process_time() - start, fit.draws
        draws = {
            kind: standardized.parameter[
                ..., [i for i, _ in standardized.spec.get_parameters(kind)]
            ]
            for kind in ("loading", "intercept", "log_sd", "rel_loading")
        }
        draws |= {"rel_loading": -draws["rel_loading"], "rel": standardized.rel_score}
        yield summarize_run(case, cpu_seconds, fit.diagnostics.divergences, draws)


def run_stan(case: Case, seeds: Sequence[int]) -> Iterator[Run]:
    """Time Stan's chains at omegad's defaults, excluding compilation and reading the draws."""
    import cmdstanpy

    def get_child_cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    (person_count, item_count), factor_count = case.responses.shape, len(case.factors)
    data = {
        "N": person_count,
        "J": item_count,
        "F": factor_count,
        "P": case.covariates.shape[1],
        "M": case.basis_count,
    }
    data |= {"x": case.responses, "factor_of": case.factor_of + 1, "covariates": case.covariates}
    build_directory = Path(tempfile.gettempdir())
    source = shutil.copy2(Path(__file__).with_name("textbook.stan"), build_directory)
    model = cmdstanpy.CmdStanModel(stan_file=source)
    for seed in seeds:
        start = get_child_cpu_seconds()
        fit = model.sample(
            data, chains=4, inits=0, adapt_delta=0.95, seed=seed, show_progress=False
        )
        cpu_seconds, draws = get_child_cpu_seconds() - start, {}
        for name in ("loading", "intercept", "log_sd", "rel_loading", "latent"):
            values = fit.stan_variable(name)
            draws[name] = values.reshape(4, -1, *values.shape[1:])
        draws["rel"] = draws["latent"][..., factor_count:]
        yield summarize_run(case, cpu_seconds, int(fit.divergences.sum()), draws)


def build_pymc_model(case: Case) -> Any:
    """Build the non-centered PyMC model directly from its equations, with pyrelfac's priors."""
    import pymc as pm
    import pytensor.tensor as pt

    (person_count, item_count), factor_count, factor_indices = (
        case.responses.shape,
        len(case.factors),
        case.factor_of,
    )
    with pm.Model() as model:
        size = factor_count if case.basis_count else 2 * factor_count
        latent = pm.Normal("z", shape=(person_count, 2 * factor_count))
        if size > 1:
            latent = latent[:, :size].set(
                latent[:, :size] @ pm.LKJCorr("cholesky_factor", n=size, eta=1).T
            )
        factor, rel = latent[:, :factor_count], latent[:, factor_count:]
        if case.with_covariates:
            rel += case.covariates @ pm.Normal("beta", shape=(2, factor_count))
        if case.basis_count:
            frequency = np.pi * np.arange(1, case.basis_count + 1) / (2 * BOUNDARY)
            amplitude = pm.HalfNormal("amplitude", 1.5, shape=factor_count)[:, None]
            length = pm.LogNormal("length_scale", 0, 0.45, shape=factor_count)[:, None]
            sd = amplitude * pt.sqrt(
                np.sqrt(2 * np.pi) * length * pt.exp(-((length * frequency) ** 2) / 2)
            )
            weights = sd * pm.Normal("weights", shape=(factor_count, case.basis_count))
            basis = pt.sin((factor[..., None] + BOUNDARY) * frequency)
            basis -= np.sin(BOUNDARY * frequency) * np.exp(-(frequency**2) / 2)
            rel += pm.Normal("gamma", shape=factor_count) * factor
            rel += (basis * weights).sum(axis=-1) / np.sqrt(BOUNDARY)
        rel = pm.Deterministic("rel", rel)
        mean = (
            pm.Normal("intercept", shape=item_count)
            + pm.HalfNormal("loading", shape=item_count) * factor[:, factor_indices]
        )
        log_sd = (
            pm.Normal("log_sd", -0.5, 1, shape=item_count)
            - pm.HalfNormal("rel_loading", shape=item_count) * rel[:, factor_indices]
        )
        pm.Normal("x", mean, pt.exp(log_sd), observed=case.responses)
    return model


def run_pymc(case: Case, seeds: Sequence[int]) -> Iterator[Run]:
    """Time sampling at nutpie's defaults, excluding compilation."""
    import nutpie

    compiled = nutpie.compile_pymc_model(build_pymc_model(case))
    for seed in seeds:
        start = time.process_time()
        trace = nutpie.sample(compiled, chains=4, seed=seed, progress_bar=False, save_warmup=False)
        cpu_seconds = time.process_time() - start
        draws = {name: values.to_numpy() for name, values in trace.posterior.items()}
        yield summarize_run(case, cpu_seconds, int(trace.sample_stats.diverging.sum()), draws)
