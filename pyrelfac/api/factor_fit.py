"""The fit of a factor model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pyrelfac.analysis.blocks import (
    merge_rows,
    select_blocks,
    stack_blocks,
    tabulate_blocks,
    tabulate_people,
)
from pyrelfac.analysis.factor import arrays
from pyrelfac.analysis.factor.item_curves import compute_item_curves
from pyrelfac.analysis.factor.items import build_items_table
from pyrelfac.analysis.factor.mean_differences import compute_mean_differences
from pyrelfac.analysis.factor.modifications import MODIFICATION_KINDS, build_modification_table
from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.analysis.factor.parameters import compute_reported_parameters
from pyrelfac.analysis.factor.predictive import PredictiveChecks
from pyrelfac.analysis.factor.residuals import compute_residual_correlations
from pyrelfac.analysis.factor.respondents import (
    assign_flags,
    build_respondents_table,
    compute_flags,
)
from pyrelfac.analysis.factor.score_moments import build_factor_fit_indices, compare_moments
from pyrelfac.analysis.fit_indices import MomentComparison
from pyrelfac.analysis.fitted_rows import warn_about_duplicate_labels
from pyrelfac.analysis.omega.prediction import build_prediction_table
from pyrelfac.analysis.omega.scores import build_scores_table
from pyrelfac.analysis.omega.tables import build_omega_table, is_by_row
from pyrelfac.analysis.parameters import ReportedParameter
from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.api.base_fit import ArrayFunctions, BaseFit
from pyrelfac.common.arguments import validate_choice, validate_prob
from pyrelfac.common.arrays import Array
from pyrelfac.common.errors import DataError
from pyrelfac.data.frame import convert_to_frame
from pyrelfac.models.draws import Draws, split_blocks, split_groups
from pyrelfac.reporting.factor import build_factor_content, build_path_content
from pyrelfac.reporting.summary import SummaryContent
from pyrelfac.spec.factor.encode import encode_new_data, find_block_rows
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import qualify_name

if TYPE_CHECKING:
    from pyrelfac.plots.style import Axes, Figure
    from pyrelfac.sampling.importance import MarginalLogLikelihood

type Kind = Literal["omega1", "omega2", "total"]
type Scale = Literal["observed", "latent"]

FITTED_ROWS_HINT = "Use fit.attach_scores(data)."
_NEW_ROWS_HINT = "Pass newdata.reset_index()."


class Fit(BaseFit[FactorSpec]):
    """A fitted factor model, from `pyrelfac.fit`, `Model.fit` or `pyrelfac.load`.

    Tables are unrounded DataFrames with the columns ``estimate, sd, lower, upper``: the posterior
    mean, SD and interval. If the fit has not converged, each table and plot warns and is marked.

    Attributes
    ----------
    model : Model
        The model that was fitted.
    settings : Settings
        The sampler settings, including the seed.
    diagnostics : Diagnostics
        The worst R-hat and effective sample size, divergences, and any ``problems``.
    """

    _arrays = ArrayFunctions(
        arrays.get_person_draws,
        arrays.get_observations,
        arrays.get_responses,
        arrays.generate_responses,
        arrays.get_mean_responses,
        arrays.generate_mean_responses,
    )

    def omega(
        self,
        kind: Kind = "omega1",
        *,
        by: str | Sequence[str] | None = None,
        scale: Scale = "observed",
        statistic: Literal["mean", "sd", "typical", "pooled"] = "mean",
        contrast: bool = False,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Compute omega, the reliability of the keyed sum of a factor's items.

        Four statistics describe it: the ``mean`` and ``sd`` of people's own omegas, the
        ``typical`` omega at the mean reliability factor, and the ``pooled`` omega, which is the
        counterpart of the classical one.

        Parameters
        ----------
        kind : {"omega1", "omega2", "total"}
            The factor's variance relative to itself plus error; relative to the sum's total
            variance, which is hierarchical omega for a general factor; or all factors' variance
            relative to the total, in the sum of all items.
        by : str or list of str, optional
            ``"person"`` or ``"row"`` for each row's own omega, over the items that were answered.
            Or any columns of the data, for each level's; rows where one is missing are left out. A
            column named person is ``["person"]``.
        scale : {"observed", "latent"}
            For ordered and censored items: the sum of the item scores, or of the latent responses.
        statistic : {"mean", "sd", "typical", "pooled"}
            The statistic to report for each group.
        contrast : bool
            Whether to return the differences between the levels of `by`, or between the groups of
            a multi-group model, with the probability that each is positive.
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            By (factor, statistic), (row label, factor), (level, factor) or (contrast, factor).
            A multi-group model's is by (group, factor, statistic). The table by person has the
            column ``flagged`` of `flag_respondents`. For a level, ``estimate`` relates its error
            variance to the whole group's true variance, and ``within`` is the reliability among
            the level's own people, with the interval ``within_lower, within_upper``.
        """
        self._require_items("omega")
        try:
            table = build_omega_table(
                self.draws,
                kind,
                by=by,
                scale=scale,
                statistic=statistic,
                contrast=contrast,
                prob=prob,
            )
        except DataError as error:
            names = [by] if isinstance(by, str) else list(by or ())
            if not self._is_loaded or set(names) <= set(self._spec.data.columns):
                raise
            raise DataError(
                f"{error} A saved fit has only the model's columns, and those named in "
                f"fit.save(path, columns={names!r})."
            ) from None
        if is_by_row(self._spec, by):
            warn_about_duplicate_labels(self._spec.people.index, FITTED_ROWS_HINT)
            table = assign_flags(table, self._respondents)
        return self._mark_if_unconverged(table)

    def predict(
        self,
        newdata: Any,
        *,
        new_person: bool = False,
        kind: Kind = "omega1",
        scale: Scale = "observed",
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Predict omega at given factor scores and covariates.

        Parameters
        ----------
        newdata : DataFrame or dict of columns
            Each covariate that reliability depends on, and any factors and groups, as in
            ``{"visual": [-1, 0, 1], "age": 13}``. Omitted factors and groups are integrated out.
            Factor scores are on the scale that the factor is reported with. Without the column of
            ``group=``, each row is predicted in every group.
        new_person : bool
            Whether the interval is for one new person's omega, rather than the expected omega.
        kind, scale, prob
            As for `omega`.

        Returns
        -------
        pandas.DataFrame
            By (row label, factor).
        """
        self._require_items("predict")
        seed = self._derive_seed("predict")
        table = build_prediction_table(
            self.draws, newdata, new_person=new_person, kind=kind, scale=scale, prob=prob, seed=seed
        )
        warn_about_duplicate_labels(convert_to_frame(newdata).index, _NEW_ROWS_HINT)
        return self._mark_if_unconverged(table)

    def scores(self, newdata: Any = None) -> pd.DataFrame:
        """Estimate each person's scores, omega and standard error.

        Parameters
        ----------
        newdata : DataFrame or dict of columns, optional
            New people's responses and covariates, to be scored without refitting.

        Returns
        -------
        pandas.DataFrame
            By (row label, factor): the factor's ``score`` and the reliability factor's
            ``rel_score``, each with its posterior SD; and, for the ``n_items`` items that the
            person answered, their keyed ``sum_score``, its ``omega`` and standard error ``sem``.
            A general factor's omega is the hierarchical one. ``flagged`` is as in
            `flag_respondents`. With a style factor, ``style_score`` and ``style_score_sd`` repeat
            in each of a person's rows; a higher score means more use of the rating scale's ends.
        """
        self._require_items("scores")
        if newdata is None:
            warn_about_duplicate_labels(self._spec.people.index, FITTED_ROWS_HINT)
            return self._mark_if_unconverged(self._build_scores_table())
        from pyrelfac.backends.tape.factor.marginal import sample_new_scores

        people, rows = encode_new_data(self._spec, newdata), find_block_rows(self._spec, newdata)
        tables, seed = [], self._derive_seed("scores")
        for block, own in zip(split_blocks(self.draws), map(people.take, rows), strict=True):
            if len(own):
                draws = sample_new_scores(block, own, seed, self.settings.cores)
                respondents = build_respondents_table(block, own)
                tables.append(assign_flags(build_scores_table(draws, own), respondents))
        warn_about_duplicate_labels(people.index, _NEW_ROWS_HINT)
        return self._mark_if_unconverged(merge_rows(tables, rows))

    def flag_respondents(self) -> pd.DataFrame:
        """Flag respondents whose responses are improbable under the fitted model.

        Flagged respondents stay in the fit. Responses that are all at the floor, or all at the
        ceiling, after keying are never flagged.

        Returns
        -------
        pandas.DataFrame
            By row label: ``longest_run`` of identical responses, in the data's column order;
            ``extreme_share`` of responses at an end of their scale; ``fit_p``, the probability
            that a new person's responses to the same items fit the model at least as badly;
            ``flagged``; and its ``reason``, which is ``"straight-lining"``, ``"misfit"``
            (``fit_p`` below 0.02) or empty.
        """
        self._require_items("flag_respondents")
        warn_about_duplicate_labels(self._spec.people.index, FITTED_ROWS_HINT)
        return self._mark_if_unconverged(self._respondents.copy())

    def items(self) -> pd.DataFrame:
        """Summarize each item's key, loadings and contribution to omega.

        Returns
        -------
        pandas.DataFrame
            By item, with a row for each ``factor`` that it loads on: ``key`` (-1 if reverse-keyed),
            ``loading``, ``rel_loading``, ``n_missing``, and ``omega_if_dropped``, the mean omega of
            the sum of the factor's other items, at the same parameters.
        """
        self._require_items("items")
        return self._mark_if_unconverged(tabulate_blocks(self.draws, build_items_table))

    def residuals(self) -> pd.DataFrame:
        """Compute observed minus model-implied item correlations.

        Both are Pearson correlations of the item scores, for ordered and censored items too.
        A pair that fewer than three people answered is NaN.

        Returns
        -------
        pandas.DataFrame
            Items by items, for each group.
        """
        self._require_items("residuals")
        return self._mark_if_unconverged(stack_blocks(self._spec, self._residuals).copy())

    def compute_fit_indices(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Compute how closely the model reproduces the means and covariances of the item scores.

        For normal data, the indices estimate those of maximum likelihood. The sampling error that
        they subtract is that of replicated data, so it allows for ordered items, missing responses
        and varying reliability. Observed outcomes and the covariates of regressions are included.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            The rows ``rmsea``, ``cfi``, ``tli``, ``srmr`` and ``ppp``, for all groups together.
            ``srmr`` is at the posterior mean, and ``ppp`` is the probability that replicated data
            fit at least as badly; neither has an interval. ``attrs["df"]`` holds the degrees of
            freedom. If they are 0, the first three rows are NaN.
        """
        return self._mark_if_unconverged(self.build_fit_index_table(prob))

    def build_fit_index_table(self, prob: float = 0.95) -> pd.DataFrame:
        """Build the table of `compute_fit_indices`, without a convergence warning."""
        return build_factor_fit_indices(self._spec, self._moment_comparisons, prob)

    def suggest_modifications(
        self, kind: Literal["omitted", "equality", "fixed"] | None = None
    ) -> pd.DataFrame:
        """Test each parameter that could be added or released, one at a time, without refitting.

        The tests cover the means, covariances and thresholds, and not the terms of ``rel()``.

        Parameters
        ----------
        kind : {"omitted", "equality", "fixed"}, optional
            Only the omitted loadings, covariances, regressions and factor means; only the
            equalities of ``group_equal`` and of shared labels, which screens for differential item
            functioning; or only the values that the model text fixes. By default all.

        Returns
        -------
        pandas.DataFrame
            Largest ``index`` first. ``lhs, op, rhs`` is a line of model text, and also the name
            for ``group_partial``. ``group`` is the group in which it would be free. ``index`` is a
            robust score statistic, about χ² with 1 df if the model is correct. ``std_change`` is
            the expected change of the parameter, on the scale of ``std_all``.
        """
        if self._spec.phantom_items:
            raise ValueError(
                "suggest_modifications() is not supported when an item is in a regression or "
                "covaries with a factor. Read residuals(), or fit the measurement model alone."
            )
        table = self._modifications.copy()
        if kind is not None:
            validate_choice("kind", kind, MODIFICATION_KINDS)
            table = table[table["kind"] == kind].reset_index(drop=True)
        return self._mark_if_unconverged(table)

    def compute_mean_differences(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Standardize the path of each binary predictor as a mean difference, d.

        d is the difference between the predictor's two values, or between a category and the
        reference, with the other predictors held constant. Its unit is the outcome's total SD, as
        in lavaan's ``std.nox``. A predictor that is part of an interaction has no d.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            By parameter, such as ``visual ~ sex[male]``.
        """
        if not (differences := self._mean_differences):
            raise ValueError(
                "This model has no binary predictor outside an interaction. Add one, as in f ~ sex."
            )
        index = pd.Index([row.qualified_name for row in differences], name="parameter")
        values = np.transpose(list(differences.values()))
        return self._mark_if_unconverged(summarize_draws(values, validate_prob(prob), index))

    def plot_item_curves(
        self,
        factor: str | list[str] | None = None,
        *,
        items: str | list[str] | None = None,
        y: Literal["response", "probability"] = "response",
        group: str | list[str] | None = None,
        prob: float = 0.8,
        ax: Axes | list[Axes] | None = None,
    ) -> Figure:
        """Plot each item's responses against its factor, at low, typical and high reliability.

        These are the 10th, 50th and 90th percentiles of people's reliability factors. Other factors
        and covariates are at their means, and response style at its median. Curves are posterior
        means. A two-level model's are those of a typical cluster. An item that predicts
        another variable, or covaries with a factor, has no curve.

        Parameters
        ----------
        factor, items : str or list of str, optional
            The factors and the items to show; all by default.
        y : {"response", "probability"}
            The expected response, with a panel for each item. Or an ordered item's category
            probabilities, with a panel for each item and level of reliability.
        group : str or list of str, optional
            The groups to show, in a multi-group model; all by default.
        prob : float
            For continuous and censored items, the share of responses between the dashed lines.
        ax : matplotlib.axes.Axes or list of them, optional
            The axes to draw on, one for each panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.item_curves import plot_item_curves

        self._require_items("plot_item_curves")
        validate_choice("y", y, ("response", "probability"))
        curves = compute_item_curves(self.draws, factor, items, group, validate_prob(prob))
        return plot_item_curves(
            curves, y, prob, ax=ax, convergence_warning=self.warn_if_unconverged()
        )

    def plot_ppc(
        self,
        factor: str | list[str] | None = None,
        *,
        items: bool = True,
        group: str | list[str] | None = None,
        ax: Axes | list[Axes] | None = None,
    ) -> Figure:
        """Plot the data against replicates: people's spreads, their consistency, and each item.

        `ppc` explains the statistics, and gives them as a table.

        Parameters
        ----------
        factor, group, ax
            As for `plot_conditional_omega`.
        items : bool
            Whether each item gets a panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        self._require_items("plot_ppc")
        from pyrelfac.plots.ppc import plot_factor_ppc

        names = [block.spec.block_name for block in select_blocks(self.draws, group)]
        return plot_factor_ppc(
            [checks for checks in self._checks if checks.spec.block_name in names],
            factor,
            items=items,
            ax=ax,
            convergence_warning=self.warn_if_unconverged(),
        )

    def plot_conditional_omega(
        self,
        factor: str | list[str] | None = None,
        *,
        x: str | None = None,
        by: str | None = None,
        y: Literal["omega", "rel", "sem", "score_sd"] = "omega",
        group: str | list[str] | None = None,
        prob: float = 0.95,
        ax: Axes | list[Axes] | None = None,
    ) -> Figure:
        """Plot omega against each factor, with intervals for its mean and for a new person's.

        Covariates that are not shown are at their means, and factors and groups are averaged over.
        The dashed line is the pooled omega, the counterpart of the classical one.

        Parameters
        ----------
        factor : str or list of str, optional
            The factors that get a panel; all by default.
        x : str, optional
            A factor, covariate or grouping of the model; by default each panel's own factor.
        by : str, optional
            Another one, whose levels get a curve each. A number is shown at its 10th, 50th and 90th
            percentiles, and a factor at its mean and one SD either side. In a multi-group model it
            is the group by default, and otherwise each group gets its own panels.
        y : {"omega", "rel", "sem", "score_sd"}
            Omega, the reliability factor, the sum score's standard error, or the posterior SD of
            each person's factor score.
        group : str or list of str, optional
            The groups to show, in a multi-group model; all by default.
        prob : float
            The probability of the intervals.
        ax : matplotlib.axes.Axes or list of them, optional
            The axes to draw on, one for each panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        self._require_items("plot_conditional_omega")
        from pyrelfac.plots.conditional_omega import plot_conditional_omega

        return plot_conditional_omega(
            self.draws,
            factor,
            x=x,
            by=by,
            y=y,
            group=group,
            prob=prob,
            ax=ax,
            seed=self._derive_seed("predict"),
            convergence_warning=self.warn_if_unconverged(),
        )

    def plot_omega_distribution(
        self,
        factor: str | list[str] | None = None,
        *,
        group: str | list[str] | None = None,
        prob: float = 0.95,
        ax: Axes | list[Axes] | None = None,
    ) -> Figure:
        """Plot the distribution of omega over people, with a panel for each factor.

        Parameters
        ----------
        factor, group, prob, ax
            As for `plot_conditional_omega`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        self._require_items("plot_omega_distribution")
        from pyrelfac.plots.omega_distribution import plot_omega_distribution

        return plot_omega_distribution(
            self.draws,
            factor,
            group=group,
            ax=ax,
            prob=prob,
            convergence_warning=self.warn_if_unconverged(),
        )

    def plot_diagram(
        self, *, standardized: bool = True, group: str | None = None, ax: Axes | None = None
    ) -> Figure:
        """Plot the path diagram with the estimates.

        Parameters
        ----------
        standardized : bool
            Whether to show ``std_all``, or the estimates in the data's own units. A binary
            predictor's standardized path is the d of `compute_mean_differences`.
        group : str, optional
            The group to show, in a multi-group model; by default the reference group.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.diagram import plot_diagram

        spec = select_blocks(self.draws, group)[0].spec
        estimates = {
            row.name: float((row.standardized if standardized else row.values).mean())
            for row in self.reported_parameters
            if row.block == spec.block_name
        }
        differences = {
            row.name: float(values.mean())
            for row, values in self._mean_differences.items()
            if standardized and row.block == spec.block_name
        }
        return plot_diagram(
            spec, estimates, differences, ax=ax, convergence_warning=self.warn_if_unconverged()
        )

    @cached_property
    def _mean_differences(self) -> dict[ReportedParameter, Array]:
        return compute_mean_differences(self._spec, self.reported_parameters)

    def _require_items(self, method: str) -> None:
        if not self._spec.items:
            raise ValueError(
                f"{method}() needs a factor with items, and this is a path model. See "
                "parameters(), compute_fit_indices() and suggest_modifications()."
            )

    @cached_property
    def _moments(self) -> list[ImpliedMoments]:
        return [ImpliedMoments(block) for block in split_blocks(self.draws)]

    @cached_property
    def _residuals(self) -> list[pd.DataFrame]:
        seed = self._derive_seed("residuals")
        return [compute_residual_correlations(moments, seed) for moments in self._moments]

    @cached_property
    def _moment_comparisons(self) -> list[MomentComparison]:
        return compare_moments(self.draws, self._derive_seed("fit indices"))

    @cached_property
    def _modifications(self) -> pd.DataFrame:
        seed = self._derive_seed("modifications")
        return build_modification_table(self.draws, self.reported_parameters, seed)

    @cached_property
    def _checks(self) -> list[PredictiveChecks]:
        seed = self._derive_seed("replicates")
        pairs = zip(self._moments, split_groups(self.draws), strict=False)
        return [PredictiveChecks(moments, draws, seed) for moments, draws in pairs]

    @cached_property
    def _respondents(self) -> pd.DataFrame:
        return tabulate_people(self.draws, build_respondents_table)

    @cached_property
    def reported_parameters(self) -> list[ReportedParameter]:
        return compute_reported_parameters(*self._moments)

    def _build_summary_content(self, prob: float) -> SummaryContent:
        if not self._spec.items:
            return build_path_content(self._spec, self.build_fit_index_table(prob))
        rmu, flagged_count = self._get_rmu_table(prob), int(self._respondents["flagged"].sum())
        indices = self.build_fit_index_table(prob)
        return build_factor_content(
            self.draws, self._moments, self._residuals, indices, rmu, flagged_count, prob
        )

    def _get_flags(self, labels: pd.Index) -> NDArray[np.bool_]:
        # A group effect's labels are levels, and not people.
        for block in (x for x in split_blocks(self.draws) if labels is x.spec.people.index):
            return compute_flags(block)
        return super()._get_flags(labels)

    def _build_scores_table(self) -> pd.DataFrame:
        table = tabulate_people(self.draws, lambda x: build_scores_table(x, x.spec.people))
        return assign_flags(table, self._respondents)

    def _build_scores_dataset(self) -> xr.Dataset:
        latent = [f for f, factor in enumerate(self._spec.factors) if factor.is_latent]
        # A slice is a view of the draws, where a list would copy them.
        is_contiguous = latent and latent[-1] - latent[0] == len(latent) - 1
        indexer = slice(latent[0], latent[-1] + 1) if is_contiguous else latent
        return super()._build_scores_dataset().isel(factor=indexer)

    def _compute_check_statistics(self) -> Mapping[tuple[str, str], Array]:
        self._require_items("ppc")
        return {
            (qualify_name(name, checks.spec.block_name), statistic): values
            for checks in self._checks
            for (name, statistic), values in checks.statistics.items()
        }

    def _build_row_scores(self) -> dict[str, pd.DataFrame]:
        self._require_items("attach_scores")
        table = self._build_scores_table()
        # By position, because a level of the data's own index may be named "factor" too.
        factors = table.index.get_level_values(-1)
        return {name: table[factors == name] for name in factors.unique()}

    def _compute_marginal_log_likelihood(self, draws: Draws, seed: int) -> MarginalLogLikelihood:
        from pyrelfac.backends.tape.factor.marginal import compute_marginal_log_likelihood

        return compute_marginal_log_likelihood(draws, seed, self.settings.cores)
