"""The prior predictive distribution of a factor model's omega and responses, or of trials."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from pyrelfac.analysis.factor.arrays import generate_responses, get_responses
from pyrelfac.analysis.mixed import arrays as mixed_arrays
from pyrelfac.analysis.mixed.parameters import compute_reported_parameters
from pyrelfac.analysis.omega.tables import build_omega_table
from pyrelfac.analysis.predictive import label_replicates
from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.analysis.two_level.omega import TwoLevelOmega
from pyrelfac.analysis.two_level.tables import build_level_summary, iterate_level_statistics
from pyrelfac.backends.numpy.mixed import draw_effects, generate_replicates
from pyrelfac.backends.tape.factor.prior import sample_prior
from pyrelfac.backends.tape.prior import sample_shared_prior
from pyrelfac.common import convergence
from pyrelfac.common.arguments import select_names
from pyrelfac.common.arrays import Floats, select_draw_indices
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import sample_coefficients
from pyrelfac.sampling.diagnostics import Diagnostics
from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.factor.types import WITHIN, FactorSpec
from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.spec.parameters import qualify_name

if TYPE_CHECKING:
    from pyrelfac.plots.style import Axes, Figure

_CONVERGENCE_WARNING = "The draws from the prior have not converged: don't rely on these numbers."
_MIXED_TARGET_ACCEPT, _PLOT_REPLICATE_COUNT = 0.9, 200


class _PriorDraws[S: ModelSpec]:
    """Draws from the priors, which warn wherever they are used if they have not converged."""

    def __init__(self, draws: Draws[S], diagnostics: Diagnostics, seed: int) -> None:
        self._draws, self.diagnostics, self._seed = draws, diagnostics, seed
        self._convergence_warning = None if diagnostics.converged else _CONVERGENCE_WARNING
        self._warn_if_unconverged()

    def _warn_if_unconverged(self) -> None:
        if self._convergence_warning:
            convergence.warn_at_caller(
                f"{self._convergence_warning} Priors with lighter tails are easier to sample."
            )


class PriorPredictive(_PriorDraws[FactorSpec]):
    """Draws from a model's prior predictive distribution. Printing it shows `omega`.

    The items' keys, means, SDs and categories, and the covariates, are those of the data.

    Attributes
    ----------
    diagnostics : Diagnostics
        The diagnostics of the sampler, which draws from the priors under all their constraints.
    """

    def __init__(self, spec: FactorSpec, seed: int) -> None:
        super().__init__(*sample_prior(spec, seed), seed)

    @cached_property
    def _level_omega(self) -> TwoLevelOmega:
        return TwoLevelOmega(self._draws)

    def _list_level_quantities(
        self, factor: str | list[str] | None
    ) -> list[tuple[str, str, Floats, float]]:
        """List the arguments of each histogram of a two-level model."""
        spec = self._draws.spec
        statistics = dict(iterate_level_statistics(self._level_omega, spec, None, "observed"))
        names = select_names(factor, dict.fromkeys(name for _, name, _ in statistics), "factor")
        labels = {
            "mean": "Mean ω over clusters",
            "sd": "SD of ω over clusters",
            "pooled": "Reliability (ω)",
        }
        return [
            (
                qualify_name(name, level),
                labels[statistic],
                values,
                0.5 if statistic == "sd" else 1.0,
            )
            for (level, name, statistic), values in statistics.items()
            if name in names and values.any() and (level, statistic) != (WITHIN, "pooled")
        ]

    def __repr__(self) -> str:
        if not self._draws.spec.items:
            return "<PriorPredictive of a path model. See .data()>"
        return f"Omega under the priors\n{self.omega().round(3)}"

    def _require_items(self, method: str) -> None:
        if not self._draws.spec.items:
            raise ValueError(
                f"{method}() needs a factor with items, and this is a path model. See data()."
            )

    def _repr_html_(self) -> str | None:
        if not self._draws.spec.items:
            return None
        return f"<p><b>Omega under the priors</b></p>{self.omega().round(3).to_html()}"

    def omega(
        self, kind: str = "omega1", *, scale: str = "observed", prob: float = 0.95
    ) -> pd.DataFrame:
        """Compute the prior mean, SD and interval of omega.

        Parameters
        ----------
        kind, scale, prob
            As for `Fit.omega`.

        Returns
        -------
        pandas.DataFrame
            ``estimate, sd, lower, upper``, by (factor, statistic), after any group or level.
        """
        self._require_items("omega")
        with np.errstate(over="ignore"):
            if (spec := self._draws.spec).cluster_column:
                table = build_level_summary(self._level_omega, spec, kind, scale, prob)
            else:
                table = build_omega_table(self._draws, kind, scale=scale, prob=prob)
        return convergence.mark_unconverged(table, self._convergence_warning)

    def plot(
        self, factor: str | list[str] | None = None, *, ax: Axes | Sequence[Axes] | None = None
    ) -> Figure:
        """Plot the prior of each factor's mean omega and, where it varies, of its SD over people.

        Parameters
        ----------
        factor : str or list of str, optional
            The factors to show; all by default.
        ax : matplotlib.axes.Axes or list of them, optional
            The axes to draw on, one for each panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.omega_distribution import plot_prior, plot_prior_histograms

        self._require_items("plot")
        self._warn_if_unconverged()
        with np.errstate(over="ignore"):
            if self._draws.spec.cluster_column:
                quantities = self._list_level_quantities(factor)
                return plot_prior_histograms(quantities, ax, self._convergence_warning)
            return plot_prior(
                self._draws, factor, ax=ax, convergence_warning=self._convergence_warning
            )

    def data(self, draws: int = 100) -> xr.DataArray:
        """Draw new people's responses, with the data's covariates and missing values.

        Parameters
        ----------
        draws : int
            The number of data sets, each from another draw of the prior.

        Returns
        -------
        xarray.DataArray
            (draw, person, item), in the data's own units.
        """
        self._warn_if_unconverged()
        replicates = generate_responses(self._draws, draws, np.random.default_rng(self._seed))
        return label_replicates(
            replicates, get_responses(self._draws.spec), self._convergence_warning
        )


class MixedPriorPredictive(_PriorDraws[MixedSpec]):
    """Draws from a mixed model's prior predictive distribution. Printing it shows `parameters`.

    The covariates and groups, and the outcome's center, SD and categories, are those of the data.

    Attributes
    ----------
    diagnostics : Diagnostics
        The diagnostics of the sampler, which draws from the priors under all their constraints.
    """

    def __init__(self, spec: MixedSpec, seed: int) -> None:
        define = partial(sample_coefficients, spec=spec)
        super().__init__(*sample_shared_prior(spec, define, seed, _MIXED_TARGET_ACCEPT), seed)

    def __repr__(self) -> str:
        return f"Parameters under the priors\n{self.parameters().round(3)}"

    def _repr_html_(self) -> str:
        return f"<p><b>Parameters under the priors</b></p>{self.parameters().round(3).to_html()}"

    def parameters(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarize the priors in the data's units.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            ``estimate, sd, lower, upper``, by the name of each row of `MixedFit.parameters`.
        """
        rows = compute_reported_parameters(self._draws)
        index = pd.Index([row.name for row in rows], name="parameter")
        table = summarize_draws(np.transpose([row.values for row in rows]), prob, index)
        return convergence.mark_unconverged(table, self._convergence_warning)

    def data(self, draws: int = 100) -> xr.DataArray:
        """Draw the outcome of every row, with new effects for all levels.

        Parameters
        ----------
        draws : int
            The number of data sets, each from another draw of the prior.

        Returns
        -------
        xarray.DataArray
            (draw, row), in the data's own units.
        """
        self._warn_if_unconverged()
        spec, rng = self._draws.spec, np.random.default_rng(self._seed)
        indices = select_draw_indices(draws, self._draws.parameter.shape[1])
        selected = Draws(spec, {name: x[:, indices] for name, x in self._draws.arrays.items()})
        with np.errstate(over="ignore"):
            replicates = generate_replicates(draw_effects(selected, rng), draws, rng)
        responses = mixed_arrays.get_responses(spec)
        return label_replicates(replicates, responses, self._convergence_warning)

    def plot(self, *, ax: Axes | Sequence[Axes] | None = None) -> Figure:
        """Plot the data against draws of `data`, as `MixedFit.plot_ppc` does for the posterior.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            The axes to draw on, one for each panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.ppc import plot_mixed_ppc

        replicates = self.data(_PLOT_REPLICATE_COUNT).to_numpy()
        return plot_mixed_ppc(
            self._draws.spec, replicates, ax=ax, convergence_warning=self._convergence_warning
        )
