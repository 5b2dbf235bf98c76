"""The methods that the fits of all model types share."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pyrelfac.analysis.fitted_rows import attach_columns
from pyrelfac.analysis.loo import (
    Loo,
    Observations,
    compare_loo,
    compute_at_all_draws,
    compute_loo,
    match_rows,
    warn_about_pareto_k,
)
from pyrelfac.analysis.parameters import (
    ReportedParameter,
    build_parameter_table,
    compute_parameter_diagnostics,
)
from pyrelfac.analysis.predictive import build_check_table, label_replicates
from pyrelfac.analysis.rmu import MIN_PERSON_COUNT, PersonDraws, build_rmu_table, compute_matrix_rmu
from pyrelfac.api.model_types import get_model_type
from pyrelfac.backends.numpy.log_prior import compute_log_priors
from pyrelfac.common import convergence
from pyrelfac.common.arguments import select_names, validate_prob
from pyrelfac.common.arrays import Array, make_coords, stack_chains
from pyrelfac.common.messages import format_list, format_value
from pyrelfac.models.draws import Draws
from pyrelfac.reporting.report import Report
from pyrelfac.reporting.summary import SummaryContent, build_summary
from pyrelfac.sampling.diagnostics import Diagnostics
from pyrelfac.sampling.settings import Settings
from pyrelfac.spec.base import ModelSpec
from pyrelfac.storage import idata as groups
from pyrelfac.storage.atomic_file import replace_file, resolve_output_path
from pyrelfac.syntax.tree import STYLE

if TYPE_CHECKING:
    from pyrelfac.api.model import Model
    from pyrelfac.plots.style import Axes, Figure
    from pyrelfac.sampling.importance import MarginalLogLikelihood

# The groups of `BaseFit.idata` that are slow to compute, with the attribute that caches each.
_LAZY_GROUPS = {"log_likelihood": "_log_likelihood", "posterior_predictive": "_predicted_means"}


@dataclass(frozen=True)
class ArrayFunctions[S: ModelSpec]:
    """The functions that label one model type's draws and responses."""

    # By the name of the quantity's row in `rmu`.
    get_person_draws: Callable[[Draws[S]], dict[str, PersonDraws]]
    get_observations: Callable[[S], Observations]
    get_responses: Callable[[S], xr.DataArray]
    # Returns the given number of replicates of `get_responses`.
    generate_responses: Callable[[Draws[S], int, np.random.Generator], Array]
    # The people whom LOO leaves out, with the mean of each one's responses.
    get_mean_responses: Callable[[S], pd.Series]
    # Returns `get_mean_responses` for new people like them, as (stacked draw, person).
    generate_mean_responses: Callable[[Draws[S], np.random.Generator], Array]


class BaseFit[S: ModelSpec](ABC):
    """A fitted model. Results are computed from its draws on first use.

    Attributes
    ----------
    model : Model
        The model that was fitted.
    settings : Settings
        The sampler settings, including the seed.
    diagnostics : Diagnostics
        The worst R-hat and effective sample size, divergences, and any ``problems``.
    """

    _arrays: ClassVar[ArrayFunctions[Any]]
    # The plural noun for what LOO leaves out.
    _loo_unit = "people"
    # Set by `load`: the data may then lack columns that the model does not use.
    _is_loaded = False

    def __init__(
        self,
        model: Model,
        settings: Settings,
        draws: Draws[S],
        stats: Mapping[str, NDArray],
        diagnostics: Diagnostics,
    ) -> None:
        self.model, self.settings, self.diagnostics = model, settings, diagnostics
        self.draws = self._draws = draws
        self._spec, self._stats = draws.spec, stats
        self._rmu_tables: dict[float, pd.DataFrame] = {}

    def __repr__(self) -> str:
        status = "converged" if self.converged else convergence.UNCONVERGED_LABEL
        title = self.model.build_description().title
        return f"<{type(self).__name__}. {title}; {status}. See .summary()>"

    @cached_property
    @abstractmethod
    def reported_parameters(self) -> list[ReportedParameter]:
        """The rows of `parameters`, with their draws."""

    @abstractmethod
    def _build_summary_content(self, prob: float) -> SummaryContent:
        """Build the sections of `summary` that are specific to the model type."""

    @abstractmethod
    def _compute_check_statistics(self) -> Mapping[tuple[str, str], Array]:
        """Compute the statistics of `ppc`, for the data and then for each replicate."""

    @abstractmethod
    def _build_row_scores(self) -> dict[str, pd.DataFrame]:
        """Build a table of scores for each factor or effect, with a row for each fitted row."""

    @abstractmethod
    def _compute_marginal_log_likelihood(self, draws: Draws[S], seed: int) -> MarginalLogLikelihood:
        """Compute each person's log-likelihood, with their latent variables integrated out."""

    @property
    def converged(self) -> bool:
        """Whether the draws passed every check. If not, ``diagnostics.problems`` says why."""
        return self.diagnostics.converged

    @property
    def _convergence_message(self) -> str:
        return " ".join([convergence.CONVERGENCE_WARNING, *self.diagnostics.problems])

    def warn_if_unconverged(self) -> str | None:
        """Warn if the fit has not converged, and then return the short warning for a figure."""
        if self.converged:
            return None
        convergence.warn_at_caller(self._convergence_message)
        return convergence.CONVERGENCE_WARNING

    def _mark_if_unconverged(self, table: pd.DataFrame) -> pd.DataFrame:
        """Warn and mark `table` if the fit has not converged. Every public table needs this."""
        message = None if self.converged else self._convergence_message
        return convergence.mark_unconverged(table, message)

    def _get_flags(self, labels: pd.Index) -> NDArray[np.bool_]:
        """Return the mask of flagged respondents among `labels`, a person-level index."""
        return np.zeros(len(labels), bool)

    def _derive_seed(self, purpose: str) -> int:
        """Derive a seed from the fit's, so that results don't depend on the order of calls."""
        entropy = [self.settings.random_seed, zlib.crc32(purpose.encode())]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def summary(self, *, prob: float = 0.95) -> Report:
        """Summarize the data, convergence, the parameters, RMU and a factor model's omega.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        Report
            Text when printed, and HTML in a notebook.
        """
        prob = validate_prob(prob)
        differences = [
            np.mean(self._mean_differences.get(row, np.nan)) for row in self.reported_parameters
        ]
        return build_summary(
            self.model.build_description(),
            self._build_summary_content(prob),
            self.reported_parameters,
            self._build_parameter_table(prob).assign(d=differences),
            self.diagnostics,
            settings=self.settings,
            prob=prob,
        )

    @cached_property
    def _mean_differences(self) -> dict[ReportedParameter, Array]:
        """The draws of d, for each row that is the path of a binary predictor."""
        return {}

    def parameters(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarize the parameters in the data's units, or in log odds, named as in lavaan.

        In a factor model, ``x1 ~~ x1`` is an error variance, averaged over people, and ``f ~~ f``
        a factor's variance or, if anything predicts it, its disturbance's. Other ``~~`` rows are
        covariances, whose ``std_all`` is the correlation. ``rel(f) =~ x1`` is the change in x1's
        log error SD for one unit of the reliability factor, and its ``std_all`` that for one SD.
        Intercepts and thresholds hold at the covariates' means. ``style()`` rows describe response
        style, and ``error(x1)`` rows the Johnson SU parameters of x1's error.

        In a mixed model, the intercept ``y ~1`` and ``sd(1|id)`` hold where all covariates are 0,
        as in lme4 and Bambi. ``sd(error)`` and its square ``y ~~ y`` hold where ``rel(y)`` is 0:
        for a typical level, at the covariates' means. ``std_all`` is for one SD of the covariate
        and, if the outcome is continuous, in its SDs. ``error(y)`` rows are other families'
        parameters, such as ``sigma`` and ``beta``.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            ``lhs, op, rhs, estimate, sd, lower, upper, std_all, rhat, ess``, and ``label`` if the
            model has any. A fixed parameter has no ``rhat`` or ``ess``.
        """
        return self._mark_if_unconverged(self._build_parameter_table(validate_prob(prob)))

    @cached_property
    def _parameter_diagnostics(self) -> pd.DataFrame:
        return compute_parameter_diagnostics(self.reported_parameters, len(self.draws.parameter))

    def _build_parameter_table(self, prob: float) -> pd.DataFrame:
        column = "level" if "cluster" in self._spec.options else "group"
        return build_parameter_table(
            self.reported_parameters, self._parameter_diagnostics, prob, column
        )

    def attach_scores(self, data: Any) -> pd.DataFrame:
        """Return a copy of the fitted table, with each row's scores as further columns.

        Rows are matched by their values in the model's columns, so the result is right for any
        index and any order of the rows.

        Parameters
        ----------
        data : pandas.DataFrame, polars.DataFrame or dict of columns
            The table that was fitted. Its other columns may have changed.

        Returns
        -------
        pandas.DataFrame
            `data`, and the columns of `scores` for each factor or random effect, such as
            ``visual_score`` and ``visual_omega``. They are NaN in rows that the fit left out.

        Raises
        ------
        DataError
            If `data` has other rows or values than the fitted table, or a score's column already.
        """
        return self._mark_if_unconverged(attach_columns(self._spec, data, self._build_row_scores()))

    def export_tables(
        self, path: str | os.PathLike[str], *, prob: float = 0.95, decimals: int = 2
    ) -> None:
        """Write the tables of `summary` for a paper: numbered, with titles and notes.

        The file starts with the data, convergence and model text. If the fit has not converged,
        its title and every table say so.

        Parameters
        ----------
        path : str or path
            Its suffix selects the format: ``.docx``, ``.xlsx``, ``.tex``, ``.html`` or ``.md``.
            The first two need the extra ``pyrelfac[office]``. An existing file is replaced.
        prob : float
            The probability of the intervals.
        decimals : int
            The decimals to show. Fit indices get at least 3. Excel's cells stay unrounded.
        """
        from pyrelfac.reporting.export.writer import render_report

        target, prob = resolve_output_path(path), validate_prob(prob)
        replace_file(target, render_report(partial(self.summary, prob=prob), path, decimals, prob))
        self.warn_if_unconverged()

    def write_csv(self, table: pd.DataFrame | pd.Series, path: str | os.PathLike[str]) -> None:
        """Write a table of results as a CSV file that a spreadsheet opens without evaluating it.

        Text that starts with ``=``, ``+``, ``-`` or ``@``, such as the operator ``=~``, gets a
        leading apostrophe. If the fit has not converged, a column says so.

        Parameters
        ----------
        table : pandas.DataFrame or pandas.Series
            Such as ``fit.parameters().round(3)``. Its index is written, unless it is unnamed
            and of integers.
        path : str or path
            Such as ``"parameters.csv"``. An existing file is replaced.
        """
        from pyrelfac.storage.csv_export import write_csv

        frame = pd.DataFrame(table)
        if self.warn_if_unconverged():
            frame[convergence.UNCONVERGED_LABEL] = True
        write_csv(frame, path)

    def posterior_predictive(self, draws: int = 100) -> xr.DataArray:
        """Draw replicated responses from the posterior predictive distribution.

        A factor model draws new people with the same covariates, groups and missing values. A
        mixed model draws the fitted rows again, conditional on their levels' random effects.

        Parameters
        ----------
        draws : int
            The number of replicates, each from another posterior draw.

        Returns
        -------
        xarray.DataArray
            In the data's units. For a factor model, (draw, person, item), with observed outcomes
            after the items. For a mixed model, (draw, row); a Bernoulli outcome is 0 or 1.
        """
        return label_replicates(
            self._generate_replicates(draws),
            self._arrays.get_responses(self._spec),
            self.warn_if_unconverged() and self._convergence_message,
        )

    def _generate_replicates(self, count: int) -> Array:
        rng = np.random.default_rng(self._derive_seed("replicates"))
        return self._arrays.generate_responses(self.draws, count, rng)

    def ppc(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Run posterior predictive checks: compare statistics of the data and of replicates.

        A factor model uses 400 replicates. A person's *spread* is the SD of their standardized
        responses about those that their own level predicts. Each factor has its ``spread_mean``
        and ``spread_sd`` over people and, with four or more items, ``spread_consistency``: the
        correlation of people's spreads on two halves of the items. If that is lower than in the
        replicates, the model mistakes skewed or heavy-tailed items for varying reliability. Each
        item has ``skewness`` and ``kurtosis``.

        A mixed model uses 200 replicates. Its statistics are the SD of people's means and, unless
        the outcome is binary, the mean and SD of people's own SDs (``spread_mean``, ``spread_sd``),
        and the outcome's skewness and kurtosis.

        Parameters
        ----------
        prob : float
            The probability of the replicates' intervals.

        Returns
        -------
        pandas.DataFrame
            By (variable, statistic): the ``observed`` value, the replicates' ``estimate, sd,
            lower, upper``, and ``p_value``, the proportion of replicates above the observed value.
            A ``p_value`` near 0 or 1 indicates misfit.
        """
        prob = validate_prob(prob)
        return self._mark_if_unconverged(build_check_table(self._compute_check_statistics(), prob))

    @property
    def idata(self) -> xr.DataTree:
        """The draws as an ``xarray.DataTree``, for ArviZ.

        ``posterior`` has the free parameters by class, in the data's units. Person-level draws
        are in a separate group, ``scores``, so that summaries and trace plots stay short.
        A style factor is the entry ``style()`` of its ``rel_score``.
        ``log_likelihood`` and ``posterior_predictive`` are by person, with the scores integrated
        out, and are computed when they are first read. ``log_likelihood`` has every draw, where
        `loo` thins them, so ``arviz.loo`` is slower and agrees with it within Monte Carlo error.
        """
        self.warn_if_unconverged()
        return self._tree

    def to_pymc_idata(self) -> xr.DataTree:
        """Convert the draws to those of every free variable of `Model.pymc`.

        Returns
        -------
        xarray.DataTree
            As ``pymc.sample`` returns, for ``pymc.sample_posterior_predictive`` and
            ``pymc.compute_log_likelihood``. Both then condition on each person's own scores.
        """
        from pyrelfac.backends.pymc.export import export_draws

        rng = np.random.default_rng(self._derive_seed("pymc"))
        tree = export_draws(self.model.pymc_graph, self.draws, self._stats, rng)
        if self.warn_if_unconverged():
            tree.attrs["caution"] = self._convergence_message
        return tree

    def _build_scores_dataset(self) -> xr.Dataset:
        return groups.build_scores_dataset(self.draws)

    @cached_property
    def _posterior(self) -> xr.Dataset:
        return groups.build_posterior_dataset(self.reported_parameters, len(self.draws.parameter))

    @cached_property
    def _tree(self) -> xr.DataTree:
        return self._build_tree([] if self.settings.added_likelihoods else [*_LAZY_GROUPS])

    def _build_tree(self, lazy_groups: Sequence[str]) -> xr.DataTree:
        means = self._arrays.get_mean_responses(self._spec)
        log_priors = compute_log_priors(get_model_type(self._spec.parsed).define, self.draws)
        datasets = {
            "posterior": self._posterior,
            "scores": self._build_scores_dataset(),
            "sample_stats": groups.build_stats_dataset(self._stats),
            "log_prior": groups.build_draws_dataset(log_priors),
            "observed_data": groups.build_observed_dataset(
                means, self._arrays.get_responses(self._spec)
            ),
        }
        for name in lazy_groups:
            compute = partial(getattr, self, _LAZY_GROUPS[name])
            sample_shape = self.draws.parameter.shape[:2]
            datasets[name] = groups.build_lazy_dataset(compute, sample_shape, means.index)
        return groups.build_tree(datasets, None if self.converged else self._convergence_message)

    @cached_property
    def _predicted_means(self) -> Array:
        rng = np.random.default_rng(self._derive_seed("mean responses"))
        means = self._arrays.generate_mean_responses(self.draws, rng)
        return means.reshape(*self.draws.parameter.shape[:2], -1)

    @cached_property
    def _log_likelihood(self) -> Array:
        seed = self._derive_seed("loo")
        return compute_at_all_draws(self._compute_marginal_log_likelihood, self.draws, seed)

    @cached_property
    def loo_result(self) -> Loo:
        """The result of `loo`, without its warnings."""
        if added := self.settings.added_likelihoods:
            raise ValueError(
                f"These draws also condition on {format_list(added)}, which was added in PyMC, so "
                "LOO can't leave a person out of them. Compare the models without that extension."
            )
        marginal = self._compute_marginal_log_likelihood(self.draws, self._derive_seed("loo"))
        warning = None if self.converged else convergence.CONVERGENCE_WARNING
        people = self._arrays.get_mean_responses(self._spec).index
        log_likelihood = xr.DataArray(
            marginal.log_likelihood, make_coords(people), ("chain", "draw", "person")
        )
        datasets = {
            # ArviZ computes r_eff from the posterior, so it needs the same draws.
            "posterior": self._posterior.isel(draw=slice(None, None, marginal.thin)),
            "log_likelihood": log_likelihood.to_dataset(name=groups.OBSERVED_NAME),
        }
        return compute_loo(groups.build_tree(datasets, None), marginal.mc_error, warning)

    def loo(self) -> Loo:
        """Estimate leave-one-person-out predictive accuracy with PSIS-LOO.

        Each person's scores are integrated out, which keeps the importance sampling valid. The
        draws are thinned first, because that integration is slow.

        Returns
        -------
        arviz_stats.ELPDData
            With ``elpd``, ``se``, ``p``, and ``elpd_i`` and ``pareto_k`` for each person.
            ``mc_error`` is the Monte Carlo SE that the integration adds to ``elpd``.
        """
        self.warn_if_unconverged()
        warn_about_pareto_k(self.loo_result, unit=self._loo_unit)
        return self.loo_result

    @cached_property
    def constant_fit(self) -> BaseFit:
        """The fit of the model without its ``rel()`` lines, with the same settings."""
        parameters = self._spec.get_parameters("rel_loading", "rel_slope", "rel_sd")
        if all(parameter.lhs == STYLE for _, parameter in parameters):
            raise ValueError(
                "This model has constant reliability already, so it has no rel() term to drop. "
                "Call loo_compare() on a model that has one, or name another fit to the same "
                "rows: fit.loo_compare(other=fit2)."
            )
        return self.model.drop_reliabilities().sample_posterior(
            replace(self.settings, sampler="pyrelfac", added_likelihoods=())
        )

    def loo_compare(self, *unnamed: BaseFit, **others: BaseFit) -> pd.DataFrame:
        """Compare fits by their leave-one-person-out predictive accuracy.

        Parameters
        ----------
        **others : Fit
            Fits to the same responses, each keyed by the name of its row. With none, the model
            is refitted without its ``rel()`` lines, as the row ``"constant"``. That model keeps
            the error shapes and the style factor, so the comparison tests reliability alone.

        Returns
        -------
        pandas.DataFrame
            ArviZ's table, best first, with this fit as the row ``"model"``. A model is clearly
            worse if its ``elpd_diff`` is more than about two ``dse`` below 0.

        Raises
        ------
        DataError
            If the fits differ in their rows, items, values or likelihoods.
        """
        if unnamed:
            raise TypeError("Give each fit a name for its row, as in fit.loo_compare(other=fit2).")
        if "model" in others:
            raise ValueError("This fit takes the row 'model'. Give the other fit another name.")
        for name, other in others.items():
            if not isinstance(other, BaseFit):
                raise TypeError(
                    f"{name}= must be a result of pyrelfac.fit(), not {type(other).__name__}."
                )
        others = others or {"constant": self.constant_fit}
        fits = {"model": self, **others}
        return mark_unconverged_fits(compare_by_loo(fits), fits, "Row")

    def rmu(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Estimate each person-level quantity's reliability (relative measurement uncertainty).

        It estimates the squared correlation between people's estimates and their true values.
        The row ``rel(f)`` measures how well people's own omegas can be distinguished, and the
        row ``style()`` how well their response styles can.

        Parameters
        ----------
        prob : float
            The probability of the highest-density interval.

        Returns
        -------
        pandas.DataFrame
            A row for each factor, reliability factor, style factor and group effect of three or
            more levels.
        """
        return self._mark_if_unconverged(self._get_rmu_table(validate_prob(prob)).copy())

    def _get_rmu_table(self, prob: float) -> pd.DataFrame:
        if prob not in self._rmu_tables:
            seed = self._derive_seed("rmu")
            results = {
                name: compute_matrix_rmu(
                    stack_chains(q.values).T, prob, np.random.default_rng(seed)
                )
                for name, q in self._arrays.get_person_draws(self.draws).items()
                if len(q.labels) >= MIN_PERSON_COUNT
            }
            index = pd.Index(list(results), name="quantity")
            self._rmu_tables[prob] = build_rmu_table(results.values(), index)
        return self._rmu_tables[prob]

    def plot_people(
        self,
        quantity: str | list[str] | None = None,
        *,
        prob: float = 0.95,
        ax: Axes | list[Axes] | None = None,
    ) -> Figure:
        """Plot each person's estimate and interval, in increasing order.

        Parameters
        ----------
        quantity : str or list of str, optional
            Rows of `rmu`, such as ``"visual"`` or ``"rel(visual)"``. By default all, a panel each.
        prob : float
            The probability of the intervals.
        ax : matplotlib.axes.Axes or list of them, optional
            The axes to draw on, one for each panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.people import plot_people

        quantities = self._arrays.get_person_draws(self.draws)
        names = select_names(quantity, quantities, "person-level quantity")
        selected = {name: quantities[name] for name in names}
        flags = {name: self._get_flags(quantities[name].labels) for name in names}
        return plot_people(
            selected, prob, flags=flags, ax=ax, convergence_warning=self.warn_if_unconverged()
        )

    def save(self, path: str | os.PathLike[str], *, columns: str | Sequence[str] = ()) -> None:
        """Write the fit to one netCDF file, which `pyrelfac.load` and ArviZ read.

        The file holds the model's columns of the rows that were used, with their row labels.

        Parameters
        ----------
        path : str or path
            Such as ``"fit.nc"``. A saved fit there is replaced atomically, and keeps its mode.
        columns : str or list of str
            Other columns of the data to store, for ``omega(by=...)`` on the loaded fit.

        Raises
        ------
        OSError
            If the write fails, or `path` is a file that is not a saved fit. It is left unchanged.
        DataError
            If the data lack one of `columns`, or a column's or the index's type can't be stored.
        """
        from pyrelfac.storage.columns import restrict_data
        from pyrelfac.storage.netcdf import write_fit
        from pyrelfac.storage.saved_fit import SavedFit

        draws = Draws(restrict_data(self._spec, columns), self.draws.arrays)
        computed = [group for group, attribute in _LAZY_GROUPS.items() if attribute in vars(self)]
        saved = SavedFit(self.settings, draws, self._stats, self.diagnostics)
        write_fit(saved, self._build_tree(computed), path)


def compare_by_loo(fits: Mapping[str, BaseFit]) -> pd.DataFrame:
    """Build the table of `BaseFit.loo_compare`. The first fit's rows are the reference."""
    observations = {name: fit._arrays.get_observations(fit._spec) for name, fit in fits.items()}
    (_, reference), *others = observations.items()
    orders = {name: match_rows(reference, other, name) for name, other in others}
    table = compare_loo({name: fit.loo_result for name, fit in fits.items()}, orders)
    for name, fit in fits.items():
        warn_about_pareto_k(fit.loo_result, name, fit._loo_unit)
    return table


def mark_unconverged_fits(
    table: pd.DataFrame, fits: Mapping[str, BaseFit], noun: str
) -> pd.DataFrame:
    """Warn and mark `table` if any of `fits`, each a `noun` of it, has not converged."""
    unconverged = [name for name, fit in fits.items() if not fit.converged]
    message = " ".join(
        f"{noun} {format_value(name)}: {fits[name]._convergence_message}" for name in unconverged
    )
    mark = f"{convergence.UNCONVERGED_LABEL}: {format_list(unconverged)}"
    return convergence.mark_unconverged(table, message or None, mark)
