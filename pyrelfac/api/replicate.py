"""One replicate of a planned study: fit simulated data, and compare them with the true values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.analysis.loo import compare_loo
from pyrelfac.analysis.omega.scales import Scale, get_scales
from pyrelfac.analysis.omega.tables import build_omega_table
from pyrelfac.analysis.simulation.template import build_placeholder_spec
from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.analysis.two_level.omega import TwoLevelOmega
from pyrelfac.analysis.two_level.tables import iterate_level_statistics
from pyrelfac.api.base_fit import BaseFit
from pyrelfac.api.factor_fit import Fit
from pyrelfac.api.mixed_fit import MixedFit
from pyrelfac.api.mixed_simulation import MixedSimulation
from pyrelfac.api.model import Model
from pyrelfac.api.options import GROUP_OPTIONS
from pyrelfac.api.simulation import Simulation
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.sampling.settings import Settings
from pyrelfac.spec.factor.types import WITHIN, FactorSpec
from pyrelfac.spec.parameters import qualify_name

LOO_ROW = "varying reliability"
_DIFFERENCE_PREFIX = "difference in pooled omega"
# Varying reliability is detected by a LOO gain of this many standard errors.
_MIN_GAIN_IN_STANDARD_ERRORS = 2
# Reported classes whose prior allows either sign, so that an interval without 0 is evidence.
_SIGNED_CLASSES = (
    *("regression", "covariance", "residual_covariance"),
    *("rel_regression", "style_regression", "defined"),
    *("slope", "rel_slope", "correlation"),
)


@dataclass(frozen=True, eq=False)
class Job:
    """The inputs of one replicate, as plain data that any executor can serialize."""

    text: str
    data: pd.DataFrame
    options: dict[str, Any]
    settings: Settings
    # The true value of each parameter.
    truth: dict[str, float]
    # The true values of each quantity of `_summarize_omegas`.
    omegas: dict[str, np.ndarray] = field(default_factory=dict)
    # A mixed model's true effects, by (level, effect).
    effects: pd.Series | None = None


def validate_fit_options(
    simulation: Simulation | MixedSimulation, options: Mapping[str, Any]
) -> None:
    """Raise if `options` are invalid for the model, whatever the simulated responses."""
    if isinstance(simulation, MixedSimulation):
        template = simulation.draws.spec
        Model(template.text, template.data, **template.options | dict(options))
        return
    spec = simulation.draws.spec
    counts = {x.name: len(x.values) for x in spec.items if x.response_type.is_ordinal}
    build_placeholder_spec(spec.text, spec.data, counts, **_get_structure(spec), **options)


def _get_structure(spec: FactorSpec) -> dict[str, Any]:
    """Return the options of the groups or clusters."""
    return {name: spec.options[name] for name in GROUP_OPTIONS if spec.options.get(name)}


def _create_mixed_job(
    simulation: MixedSimulation, fit_options: Mapping[str, Any], settings: Settings
) -> Job:
    spec = simulation.draws.spec
    options = {"family": spec.outcome.family.name, "missing": [], **fit_options}
    # Thresholds are renumbered if a category goes unused, and one curve has no true length scale.
    rows = (
        r for r in simulation.reported_parameters if not r.group.startswith(("threshold", "gp_"))
    )
    truth = {row.name: row.values[0] for row in rows}
    return Job(
        spec.text, simulation.data, options, settings, truth, effects=simulation.truth["score"]
    )


def create_job(
    simulation: Simulation | MixedSimulation, fit_options: Mapping[str, Any], settings: Settings
) -> Job:
    """Create the job for `simulation`. Passing the true keys fixes the sign of each factor."""
    if isinstance(simulation, MixedSimulation):
        return _create_mixed_job(simulation, fit_options, settings)
    spec = simulation.draws.spec
    options = {
        "ordered": [item.name for item in spec.items if item.response_type.is_ordinal],
        "reverse": [item.name for item in spec.items if item.key < 0],
        "censored": False,
        "missing": [],
        **_get_structure(spec),
        **fit_options,
    }
    omegas = {name: x["estimate"].to_numpy() for name, x in _summarize_omegas(simulation.draws)}
    # Thresholds are renumbered if a category goes unused, and a curve has no one true slope.
    excluded = {p.name for p in spec.parameters if p.kind == "threshold" or spec.is_gp_parameter(p)}
    rows = (row for row in simulation.reported_parameters if row.name not in excluded)
    truth = {row.qualified_name: row.values[0] for row in rows}
    return Job(spec.text, simulation.data, options, settings, truth, omegas)


def run_job(job: Job) -> pd.DataFrame | str:
    """Fit `job`. Return a row for each quantity, or the problems of an unconverged fit."""
    fit = Model(job.text, job.data, **job.options).sample_posterior(job.settings)
    if not fit.converged:
        return " ".join(fit.diagnostics.problems)
    rows = {}
    if fit.draws.spec.parsed.reliabilities:
        if not fit.constant_fit.converged:
            return " ".join(["In the constant model:", *fit.constant_fit.diagnostics.problems])
        rows[LOO_ROW] = _compute_loo_row(fit)
    rows |= (
        _iterate_rmu_rows(fit, job) if isinstance(fit, MixedFit) else _iterate_omega_rows(fit, job)
    )
    rows |= _iterate_parameter_rows(fit, job)
    return pd.DataFrame.from_dict(rows, orient="index", dtype=float)


def _compute_loo_row(fit: BaseFit) -> dict[str, Any]:
    """Compute the LOO gain. Record high Pareto k, where `loo_compare` would warn."""
    results = {"model": fit.loo_result, "constant": fit.constant_fit.loo_result}
    comparison = compare_loo(results, {})
    gain = comparison["elpd"]["model"] - comparison["elpd"]["constant"]
    return {
        "estimate": gain,
        "detection": gain > _MIN_GAIN_IN_STANDARD_ERRORS * comparison["dse"].max(),
        "high_pareto_k": any((loo.pareto_k > loo.good_k).any() for loo in results.values()),
    }


def _compare_with_truth(summary: Any, truth: Any) -> dict[str, Any]:
    """Compute the error and coverage of one quantity, or their means over people."""
    error = summary["estimate"] - truth
    return {
        "truth": np.mean(truth),
        "estimate": np.mean(summary["estimate"]),
        "bias": np.mean(error),
        "squared_error": np.mean(error**2),
        "coverage": np.mean((summary["lower"] <= truth) & (truth <= summary["upper"])),
        "width": np.mean(summary["upper"] - summary["lower"]),
    }


def _iterate_rmu_rows(fit: MixedFit, job: Job) -> Iterator[tuple[str, dict[str, Any]]]:
    scores = pd.DataFrame({"estimate": fit.scores()["score"], "truth": job.effects})
    for name, summary in fit.rmu().iterrows():
        truth = scores.xs(name, level="effect").corr().iloc[0, 1] ** 2
        yield f"RMU of {name}", _compare_with_truth(summary, truth)


def _has_varying_omega(spec: FactorSpec, scale: Scale) -> bool:
    return any(p.row in scale.items for _, p in spec.get_parameters("rel_loading"))


def _summarize_omegas(draws: Draws) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each omega's summary: one row, or a row for each person or cluster."""
    if draws.spec.cluster_column:
        yield from _summarize_level_omegas(draws)
        return
    for block in split_blocks(draws):
        build = cache(partial(build_omega_table, block))
        for scale in get_scales(block.spec):
            name, kind = qualify_name(scale.name, block.spec.block_name), scale.default_kind
            yield f"mean omega of {name}", build(kind).loc[[(scale.name, "mean")]]
            if _has_varying_omega(block.spec, scale):
                yield f"SD of omega of {name}", build(kind).loc[[(scale.name, "sd")]]
                yield f"own omega of {name}", build(kind, by="row").xs(scale.name, level=-1)
    for scale in get_scales(draws.spec) if draws.spec.group_column else ():
        table = build_omega_table(draws, scale.default_kind, contrast=True)
        for contrast in table.index.unique("contrast")[: len(draws.spec.blocks) - 1]:
            name = f"{_DIFFERENCE_PREFIX} of {qualify_name(scale.name, contrast)}"
            yield name, table.loc[[(contrast, scale.name, "pooled")]]


def _summarize_level_omegas(draws: Draws) -> Iterator[tuple[str, pd.DataFrame]]:
    omega, within = TwoLevelOmega(draws), draws.spec.block_specs[0]
    varying = [scale for scale in get_scales(within) if _has_varying_omega(within, scale)]
    prefixes = {"mean": "mean omega", "sd": "SD of omega", "pooled": "pooled omega"}
    for (level, name, statistic), x in iterate_level_statistics(
        omega, draws.spec, None, "observed"
    ):
        if statistic == "pooled" or name in (scale.name for scale in varying):
            yield f"{prefixes[statistic]} of {qualify_name(name, level)}", summarize_draws(x)
    for scale in varying:
        own = omega.compute_cluster_omegas(scale, scale.default_kind, "observed")
        yield f"own omega of {qualify_name(scale.name, WITHIN)}", summarize_draws(own)


def _iterate_omega_rows(fit: Fit, job: Job) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, summary in _summarize_omegas(fit.draws):
        row = _compare_with_truth(summary, job.omegas[name])
        if name.startswith(_DIFFERENCE_PREFIX):
            row["detection"] = not summary["lower"].item() <= 0 <= summary["upper"].item()
        yield name, row


def _iterate_parameter_rows(fit: BaseFit, job: Job) -> Iterator[tuple[str, dict[str, Any]]]:
    rows = [
        row
        for row in fit.reported_parameters
        if row.qualified_name in job.truth and not row.is_fixed
    ]
    table = summarize_draws(np.transpose([row.values for row in rows]))
    # The class style_regression also holds the SDs of style's group effects.
    group_sds = {p.name for _, p in fit.draws.spec.get_parameters("group_sd")}
    factor_means = {p.qualified_name for _, p in fit.draws.spec.get_parameters("factor_mean")}
    for row, summary in zip(rows, table.to_dict("records"), strict=True):
        detected = not summary["lower"] <= 0 <= summary["upper"]
        is_signed = row.group in _SIGNED_CLASSES and row.name not in group_sds
        # In a later group, a factor's mean is its difference from the reference group's.
        is_signed |= row.qualified_name in factor_means
        is_testable = is_signed and np.isfinite(summary["estimate"])
        detection = {"detection": detected if is_testable else np.nan}
        name = row.qualified_name
        yield name, _compare_with_truth(summary, job.truth[name]) | detection
