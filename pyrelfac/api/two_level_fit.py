"""The fit of a two-level factor model."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.analysis.factor.items import build_items_table
from pyrelfac.analysis.factor.respondents import assign_flags
from pyrelfac.analysis.fitted_rows import warn_about_duplicate_labels
from pyrelfac.analysis.omega.scales import Scale, select_scales
from pyrelfac.analysis.omega.tables import is_by_row, parse_column_names
from pyrelfac.analysis.rmu import PersonDraws
from pyrelfac.analysis.two_level import fit_indices, tables
from pyrelfac.analysis.two_level.omega import TwoLevelOmega
from pyrelfac.api import factor_fit
from pyrelfac.api.factor_fit import FITTED_ROWS_HINT, Fit, Kind
from pyrelfac.common.arguments import validate_choice, validate_prob
from pyrelfac.common.arrays import Floats
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.reporting.summary import SummaryContent
from pyrelfac.reporting.two_level import build_fit_sections, build_two_level_content
from pyrelfac.spec.factor.types import BETWEEN, WITHIN

if TYPE_CHECKING:
    from pyrelfac.plots.style import Axes, Figure
    from pyrelfac.sampling.importance import MarginalLogLikelihood

type Level = Literal["within", "between"]


class TwoLevelFit(Fit):
    """A fitted two-level factor model, from `pyrelfac.fit` with ``cluster=``.

    It has the methods of `Fit`, whose people are its rows. `loo` leaves out a cluster. `predict`,
    `items` and `plot_conditional_omega` describe the rows of a typical cluster.
    """

    _loo_unit = "clusters"

    @cached_property
    def _omega(self) -> TwoLevelOmega:
        return TwoLevelOmega(self.draws)

    def omega(
        self,
        kind: Kind = "omega1",
        *,
        by: str | Sequence[str] | None = None,
        scale: factor_fit.Scale = "observed",
        statistic: Literal["mean", "sd", "typical", "pooled"] = "mean",
        contrast: bool = False,
        prob: float = 0.95,
        level: Level = "within",
    ) -> pd.DataFrame:
        """Compute omega within clusters, between them and overall.

        ``within`` is the reliability of a row's deviation from its cluster's mean, with the
        ``mean`` and ``sd`` of the clusters' own omegas. ``between`` is that of a cluster's observed
        mean, and ``overall`` that of one row's sum score. Each level has a ``pooled`` value.

        Parameters
        ----------
        by : str or list of str, optional
            ``"cluster"`` or the column of the clusters, for each cluster's own omega. ``"row"`` for
            each row's. Or other columns, for the mean omega of each level's rows.
        level : {"within", "between"}
            For a cluster: the reliability of its rows' deviations, or of its mean.
        kind, scale, statistic, contrast, prob
            As for `Fit.omega`. The only `statistic` is the mean.

        Returns
        -------
        pandas.DataFrame
            By (level, factor, statistic), (cluster label, factor), (row label, factor),
            (the columns' level, factor) or (contrast, factor).
        """
        spec, prob = self._spec, validate_prob(prob)
        validate_choice("statistic", statistic, ("mean",))
        validate_choice("level", level, (WITHIN, BETWEEN))
        is_by_cluster = isinstance(by, str) and by in ("cluster", spec.cluster_column)
        is_by_column = by is not None and not is_by_cluster and not is_by_row(spec, by)
        if (level == BETWEEN and not is_by_cluster) or (contrast and not is_by_column):
            raise ValueError(
                "level= needs by='cluster', and contrast=True needs a column, as in by='sex'."
            )
        if by is None:
            table = tables.build_level_summary(self._omega, spec, kind, scale, prob)
        elif is_by_cluster:
            table = tables.build_cluster_table(self._omega, spec, kind, scale, level, prob)
        else:
            columns = parse_column_names(by) if is_by_column else []
            table = tables.build_row_table(self._omega, spec, kind, scale, columns, contrast, prob)
            if not columns:
                warn_about_duplicate_labels(spec.people.index, FITTED_ROWS_HINT)
                table = assign_flags(table, self._respondents)
        return self._mark_if_unconverged(table)

    def scores(self, newdata: Any = None, *, level: Level = "within") -> pd.DataFrame:
        """Estimate each row's or each cluster's scores and omega.

        Parameters
        ----------
        newdata
            Not supported, since a new row's scores depend on its cluster's other rows.
        level : {"within", "between"}
            Whether to score the rows or the clusters.

        Returns
        -------
        pandas.DataFrame
            Within, as `Fit.scores`; a ``score`` is the deviation from the cluster's. Between, by
            (cluster label, factor): its ``score``, its mean ``rel_score`` and ``log_sd``, the log
            of its own SD of the factor, each with a posterior SD; ``omega_within``,
            ``omega_between`` and ``n_rows``.
        """
        validate_choice("level", level, (WITHIN, BETWEEN))
        if newdata is not None:
            raise ValueError(
                "A two-level fit can't score newdata, because a row's scores depend on the other "
                "rows of its cluster. Add the rows to the data, and fit again."
            )
        if level == WITHIN:
            return super().scores()
        return self._mark_if_unconverged(tables.build_cluster_scores(self._omega, self.draws))

    def items(self) -> pd.DataFrame:
        """Summarize each item within a typical cluster. See `Fit.items`."""
        return self._mark_if_unconverged(build_items_table(split_blocks(self.draws)[0]))

    def plot_cluster_omegas(
        self,
        factor: str | list[str] | None = None,
        *,
        level: Level = "within",
        prob: float = 0.95,
        ax: Axes | list[Axes] | None = None,
    ) -> Figure:
        """Plot each cluster's own omega and its interval, in increasing order.

        Parameters
        ----------
        level : {"within", "between"}
            As for `omega`.
        factor, prob, ax
            As for `Fit.plot_conditional_omega`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.people import plot_people

        validate_choice("level", level, (WITHIN, BETWEEN))
        blocks = self._spec.block_specs
        labels, unit = blocks[1].people.index, f"Clusters of {self._spec.cluster_column}"
        quantities = {
            x.name: PersonDraws(
                self._compute_own_omegas(x, level)[None], labels, f"Reliability (ω {level})", unit
            )
            for x in select_scales(blocks[level == BETWEEN], factor)
        }
        flags = dict.fromkeys(quantities, np.zeros(len(labels), bool))
        return plot_people(
            quantities, prob, flags=flags, ax=ax, convergence_warning=self.warn_if_unconverged()
        )

    def plot_omega_distribution(
        self,
        factor: str | list[str] | None = None,
        *,
        group: str | list[str] | None = None,
        prob: float = 0.95,
        ax: Axes | list[Axes] | None = None,
    ) -> Figure:
        """Plot the distribution of within omega over clusters. The arguments are as for `Fit`."""
        from pyrelfac.plots.omega_distribution import plot_omega_distribution

        return plot_omega_distribution(
            self.draws,
            factor,
            group=group,
            ax=ax,
            prob=prob,
            convergence_warning=self.warn_if_unconverged(),
            get_cluster_omegas=self._compute_own_omegas,
        )

    def residuals(self) -> pd.DataFrame:
        """Compute observed minus model-implied correlations of the item scores, at each level.

        Those between clusters are corrected for the sampling error of the clusters' means.

        Returns
        -------
        pandas.DataFrame
            (level, item) by item.
        """
        return super().residuals()

    def compute_fit_indices(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Compute `Fit.compute_fit_indices` for each level, with the other level saturated.

        With missing responses, each covariance is that of the rows with both variables.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            By (level, index). ``srmr`` is that of the residual correlations, as are lavaan's
            ``srmr_within`` and ``srmr_between``. ``attrs["df"]`` is a dict by level; a parameter
            that both levels share counts within.
        """
        return super().compute_fit_indices(prob=prob)

    def build_fit_index_table(self, prob: float = 0.95) -> pd.DataFrame:
        """Build the table of `compute_fit_indices`, without a convergence warning."""
        return fit_indices.build_level_fit_indices(self._spec, self._level_comparisons, prob)

    @cached_property
    def _level_comparisons(self) -> list[fit_indices.LevelComparison]:
        return fit_indices.compare_levels(self.draws, self._derive_seed("fit indices"))

    @cached_property
    def _residuals(self) -> list[pd.DataFrame]:
        return fit_indices.build_residual_tables(self._spec, self._level_comparisons)

    @cached_property
    def _modifications(self) -> pd.DataFrame:
        raise ValueError("suggest_modifications() is for single-level models. Use residuals().")

    def _compute_own_omegas(self, subscale: Scale, level: str = WITHIN) -> Floats:
        kind = subscale.default_kind
        return tables.compute_own_omegas(self._omega, subscale, kind, "observed", level)

    def _build_scores_table(self) -> pd.DataFrame:
        return assign_flags(tables.build_row_scores(self._omega, self.draws), self._respondents)

    def _build_row_scores(self) -> dict[str, pd.DataFrame]:
        table = tables.build_cluster_scores(self._omega, self.draws)
        factors = table.index.get_level_values(-1)
        return super()._build_row_scores() | {
            f"{name}_cluster": table[factors == name].iloc[self._spec.people.clusters]
            for name in factors.unique()
        }

    def _get_flags(self, labels: pd.Index) -> NDArray[np.bool_]:
        is_rows = labels is self._spec.block_specs[0].people.index
        return self._respondents["flagged"].to_numpy() if is_rows else np.zeros(len(labels), bool)

    def _build_summary_content(self, prob: float) -> SummaryContent:
        omega = tables.build_level_summary(self._omega, self._spec, None, "observed", prob)
        flagged_count = int(self._respondents["flagged"].sum())
        note = f"Flagged rows: {flagged_count:,} (kept); see flag_respondents()."
        sections = build_fit_sections(self._spec, self.build_fit_index_table(prob), self._residuals)
        return build_two_level_content(
            self._spec, self._moments, omega, self._get_rmu_table(prob), sections, note, prob
        )

    def _compute_marginal_log_likelihood(self, draws: Draws, seed: int) -> MarginalLogLikelihood:
        from pyrelfac.backends.tape.factor.cluster_marginal import compute_cluster_log_likelihood

        return compute_cluster_log_likelihood(draws, seed, self.settings.cores)
