"""`PersonEffects`: a mixed model's person-level results in the outcome's own units."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyrelfac.analysis.mixed.effects import (
    Contrast,
    compute_contrast_draws,
    compute_retest_correlations,
)
from pyrelfac.analysis.rmu import MIN_PERSON_COUNT, PersonDraws, build_rmu_table, compute_matrix_rmu
from pyrelfac.analysis.tables import SUMMARY_COLUMNS, summarize_draws
from pyrelfac.common import convergence
from pyrelfac.models.draws import Draws
from pyrelfac.reporting.report import Report, Section
from pyrelfac.spec.mixed.types import MixedSpec

if TYPE_CHECKING:
    from pyrelfac.plots.style import Axes, Figure


class PersonEffects:
    """People's effects in the outcome's units, from `MixedFit.compute_effects`.

    Each table has the columns ``estimate, sd, lower, upper``. With ``by=``, each has a row, or a
    first index level, for each sitting. Printing shows all but `scores`.

    Attributes
    ----------
    scores : pandas.DataFrame
        Each person's own effect, which includes the fixed effects.
    average, spread : pandas.DataFrame
        The mean and the SD of these people's true effects.
    rmu : pandas.DataFrame
        The reliability of `scores`.
    retest : pandas.DataFrame
        For each pair of sittings, the correlation of these people's true effects. Trial noise does
        not attenuate it. It is empty without ``by=``.
    """

    def __init__(
        self,
        draws: Draws[MixedSpec],
        contrast: Contrast,
        prob: float,
        seed: int,
        convergence_message: str | None,
    ) -> None:
        self.contrast, self._prob, self._message = contrast, prob, convergence_message
        values, grouping = (
            compute_contrast_draws(draws, contrast),
            draws.spec.groupings[contrast.grouping],
        )
        labels = contrast.sitting_labels
        index = pd.Index([contrast.name], name="quantity") if labels is None else labels
        units = [contrast.sittings == s for s in range(len(index))]
        if min(map(np.count_nonzero, units)) < MIN_PERSON_COUNT:
            raise ValueError(
                f"compute_effects() needs at least {MIN_PERSON_COUNT} levels of {grouping.column}"
                f"{'' if labels is None else f' at each value of {labels.name}'}."
            )
        self._people = {
            contrast.name if labels is None else f"{labels.name} = {label}": PersonDraws(
                values[None, :, mask],
                grouping.labels[contrast.people[mask]],
                f"{'Mean' if len(contrast.terms) == 1 else 'Effect on'} {draws.spec.outcome.name}",
                f"Levels of {grouping.column}",
            )
            for label, mask in zip(index, units, strict=True)
        }
        people = grouping.labels[contrast.people]
        rows = (
            people
            if labels is None
            else pd.MultiIndex.from_arrays([labels[contrast.sittings], people])
        )
        parts, rng = [values[:, mask] for mask in units], np.random.default_rng(seed)
        retest = pd.DataFrame(columns=SUMMARY_COLUMNS, dtype=float)
        if correlations := compute_retest_correlations(contrast, values):
            pairs = pd.MultiIndex.from_tuples(list(correlations), names=["first", "second"])
            retest = summarize_draws(np.transpose(list(correlations.values())), prob, pairs)
        tables = [
            summarize_draws(values, prob, rows),
            summarize_draws(np.transpose([x.mean(axis=1) for x in parts]), prob, index),
            summarize_draws(np.transpose([x.std(axis=1, ddof=1) for x in parts]), prob, index),
            build_rmu_table([compute_matrix_rmu(x.T, prob, rng) for x in parts], index),
            retest,
        ]
        self.scores, self.average, self.spread, self.rmu, self.retest = (
            convergence.mark_unconverged(table, convergence_message) for table in tables
        )

    def _build_report(self) -> Report:
        tables = {"Average": self.average, "SD between people": self.spread, "RMU": self.rmu}
        if self.contrast.sitting_labels is None:
            table = pd.concat(tables).droplevel(1)
            sections = [Section("Summary", [table[SUMMARY_COLUMNS]])]
        else:
            tables |= (
                {"Retest correlation of the true values": self.retest} if len(self.retest) else {}
            )
            sections = [Section(title, [x[SUMMARY_COLUMNS]]) for title, x in tables.items()]
        prefix = f"{convergence.UNCONVERGED_LABEL}. " if self._message else ""
        return Report(f"{prefix}Each person's {self.contrast.name}", sections)

    def __repr__(self) -> str:
        return repr(self._build_report())

    def _repr_html_(self) -> str:
        return self._build_report()._repr_html_()

    def plot(self, *, ax: Axes | Sequence[Axes] | None = None) -> Figure:
        """Plot each person's effect and interval in increasing order, with a panel per sitting.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            The axes to draw on, one for each panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.people import plot_people

        flags = {name: np.zeros(len(x.labels), bool) for name, x in self._people.items()}
        warning = self._message and convergence.CONVERGENCE_WARNING
        return plot_people(
            self._people, self._prob, flags=flags, ax=ax, convergence_warning=warning
        )
