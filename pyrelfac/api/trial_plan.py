"""`TrialPlan`: the number of trials that a reliability needs, predicted from a pilot fit."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyrelfac.analysis.mixed.trial_counts import MAX_TRIAL_COUNT, ReliabilityCurve
from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.common import convergence
from pyrelfac.common.arguments import validate_count
from pyrelfac.reporting.report import Report, Section

if TYPE_CHECKING:
    from pyrelfac.plots.style import Axes, Figure

_GRID_SIZE = 60


class TrialPlan:
    """The trials for each person that a target reliability needs, from `MixedFit.plan_trials`.

    Trials are counted over all conditions together, in the pilot's proportions.

    Attributes
    ----------
    required : pandas.DataFrame
        By quantity: the ``trials`` at which the expected RMU reaches the target, an interval
        (``lower``, ``upper``) for what the pilot leaves uncertain, and the pilot's own mean
        ``pilot_trials`` and ``pilot_rmu``. A count above a million is infinite.
    """

    def __init__(
        self,
        curves: Mapping[str, ReliabilityCurve],
        pilot: pd.DataFrame,
        target: float,
        prob: float,
        convergence_message: str | None,
    ) -> None:
        pilot = pilot.reindex(list(curves))
        self._curves = {name: curve.calibrate(*pilot.loc[name]) for name, curve in curves.items()}
        self._target, self._prob = target, prob
        self._message, tails = convergence_message, [(1 - prob) / 2, (1 + prob) / 2]
        rows = [
            [
                *curve.solve(target, pooled=True),
                *np.quantile(curve.solve(target, pooled=False), tails, method="nearest"),
            ]
            for curve in self._curves.values()
        ]
        index = pd.Index(list(curves), name="quantity")
        self._required = pd.DataFrame(rows, index, ["trials", "lower", "upper"]).join(pilot)
        self.required = convergence.mark_unconverged(self._required.copy(), convergence_message)

    def _build_report(self) -> Report:
        table = self._required.astype(object)
        for name in table.columns.drop("pilot_rmu"):
            counts = [round(x) if np.isfinite(x) else x for x in table[name]]
            table[name] = np.array(counts, object)
        prefix = f"{convergence.UNCONVERGED_LABEL}. " if self._message else ""
        note = f"Over all conditions together, with {100 * self._prob:g}% intervals from the pilot."
        title = f"{prefix}Trials for an RMU of {self._target:g}"
        return Report(title, [Section("Trials for each person", [note, table])])

    def __repr__(self) -> str:
        return repr(self._build_report())

    def _repr_html_(self) -> str:
        return self._build_report()._repr_html_()

    def predict(self, trials: int | Sequence[int]) -> pd.DataFrame:
        """Predict the RMU of a study with these numbers of trials for each person.

        Parameters
        ----------
        trials : int or list of int

        Returns
        -------
        pandas.DataFrame
            ``estimate, sd, lower, upper``, by (quantity, trials).
        """
        counts = [validate_count("trials", x, 1) for x in np.ravel(np.array(trials, object))]
        if not counts:
            raise ValueError("trials needs at least one count, such as [100, 200].")
        table = self._summarize(dict.fromkeys(self._curves, counts))
        return convergence.mark_unconverged(table, self._message)

    def _summarize(self, counts: Mapping[str, Sequence[float]]) -> pd.DataFrame:
        tables = {
            name: summarize_draws(
                np.transpose([self._curves[name].evaluate(n) for n in own]),
                self._prob,
                pd.Index(own),
            )
            for name, own in counts.items()
        }
        return pd.concat(tables, names=["quantity", "trials"])

    def plot(self, *, ax: Axes | Sequence[Axes] | None = None) -> Figure:
        """Plot the expected RMU against the number of trials, with a panel for each quantity.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            The axes to draw on, one for each panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.mixed import plot_trial_plan

        grids = {}
        for name, row in self._required.iterrows():
            low, high = sorted([row["pilot_trials"], min(row["trials"], MAX_TRIAL_COUNT)])
            grids[str(name)] = np.geomspace(max(low / 5, 1), 4 * high, _GRID_SIZE).tolist()
        return plot_trial_plan(
            self._summarize(grids),
            self._required,
            self._target,
            self._prob,
            ax=ax,
            convergence_warning=self._message and convergence.CONVERGENCE_WARNING,
        )
