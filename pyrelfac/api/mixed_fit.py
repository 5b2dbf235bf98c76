"""The fit of a mixed model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from pyrelfac.analysis.mixed import arrays
from pyrelfac.analysis.mixed.arrays import compute_check_statistics
from pyrelfac.analysis.mixed.curves import build_curve_table
from pyrelfac.analysis.mixed.effects import Contrast, build_contrast
from pyrelfac.analysis.mixed.misfit import describe_misfits
from pyrelfac.analysis.mixed.parameters import compute_reported_parameters
from pyrelfac.analysis.mixed.trial_counts import compute_reliability_curves, validate_not_nested
from pyrelfac.analysis.parameters import ReportedParameter
from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.api.base_fit import ArrayFunctions, BaseFit
from pyrelfac.api.person_effects import PersonEffects
from pyrelfac.api.trial_plan import TrialPlan
from pyrelfac.backends.numpy.mixed import generate_replicates
from pyrelfac.common.arguments import select_names, validate_prob
from pyrelfac.common.arrays import Array, stack_chains
from pyrelfac.models.draws import Draws
from pyrelfac.reporting.mixed import build_mixed_content
from pyrelfac.reporting.summary import SummaryContent
from pyrelfac.spec.mixed.cells import get_row_cells
from pyrelfac.spec.mixed.types import MixedSpec

if TYPE_CHECKING:
    from pyrelfac.plots.style import Axes, Figure
    from pyrelfac.sampling.importance import MarginalLogLikelihood

_PPC_REPLICATE_COUNT, _SUMMARY_REPLICATE_COUNT = 200, 40


def _make_unsupported_method(name: str, hint: str) -> Callable[..., NoReturn]:
    message = f"{name}() is for factor models, and this is a mixed model. {hint}"

    def raise_unsupported(*_: Any, **__: Any) -> NoReturn:
        raise ValueError(message)

    raise_unsupported.__doc__ = message
    return raise_unsupported


class MixedFit(BaseFit[MixedSpec]):
    """A fitted mixed model, from `pyrelfac.fit`, `Model.fit` or `pyrelfac.load`.

    `loo` leaves out a level of the first grouping in the formula or, if another is nested in it, of
    that one. If the fit has not converged, each table and plot warns and is marked.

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
        generate_replicates,
        arrays.get_mean_responses,
        arrays.generate_mean_responses,
    )

    def scores(self, newdata: None = None, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarize each level's random effects, as deviations from the fixed effects.

        Parameters
        ----------
        newdata : None
            A mixed model can't score new people without a refit.
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            By (level, effect): the posterior mean ``score``, its ``score_sd``, and ``lower`` and
            ``upper``. ``scores().xs("1|id", level="effect")`` selects one effect.
        """
        if newdata is not None:
            raise ValueError(
                "newdata= must be None: a mixed model scores only the levels that it was fitted "
                "to. Add the new people's rows to the data, fit again, and call scores()."
            )
        table = pd.concat(self._build_level_scores(prob), names=["effect", "level"])
        return self._mark_if_unconverged(table.swaplevel())

    def _build_level_scores(self, prob: float = 0.95) -> dict[str, pd.DataFrame]:
        return {
            name: summarize_draws(
                stack_chains(effect.values), prob, effect.labels.to_flat_index()
            ).rename(columns={"estimate": "score", "sd": "score_sd"})
            for name, effect in arrays.get_person_draws(self.draws).items()
        }

    def _build_row_scores(self) -> dict[str, pd.DataFrame]:
        codes = {name: g.codes for g in self._spec.groupings for name in g.names}
        return {name: table.iloc[codes[name]] for name, table in self._build_level_scores().items()}

    def compute_effects(
        self,
        column: str | None = None,
        *,
        levels: Sequence[Any] | None = None,
        by: str | None = None,
        group: str | None = None,
        prob: float = 0.95,
    ) -> PersonEffects:
        """Compute each person's effect in the outcome's own units, and its reliability.

        The effect is the change in the expected outcome when `column` is set from one value to
        another in all the person's rows. A binomial outcome's is in proportions, and a cumulative
        one's in the scores of its categories.

        Parameters
        ----------
        column : str, optional
            A covariate with a slope for each person. By default, the result is each person's
            expected outcome itself.
        levels : pair of values, optional
            The baseline, and the value to compare with it. Required unless `column` has two values.
        by : str, optional
            The column of sittings. Each gets its own effects, and each pair a retest correlation.
        group : str, optional
            The grouping of people, if it is not the one that `loo` leaves out.
        prob : float
            The probability of the intervals.

        Returns
        -------
        PersonEffects
            With the tables ``.scores``, ``.average``, ``.spread``, ``.rmu`` and ``.retest``.

        Raises
        ------
        ValueError
            If the formula gives everyone the same effect, or the same order in every sitting.
        """
        contrast = build_contrast(self._spec, column, levels, by, group)
        message = None if self.converged else self._convergence_message
        seed = self._derive_seed("rmu")
        return PersonEffects(self.draws, contrast, validate_prob(prob), seed, message)

    def plan_trials(
        self,
        quantity: str | list[str] | PersonEffects | None = None,
        *,
        target: float = 0.8,
        prob: float = 0.95,
    ) -> TrialPlan:
        """Predict how many trials each person needs for a reliability, with this fit as a pilot.

        It refits nothing: a normal approximation gives the RMU at any number of trials, for each
        posterior draw. It assumes that further trials are like the pilot's, and that the study has
        at least as many people. `pyrelfac.plan` simulates a whole study.

        Parameters
        ----------
        quantity : str, list of str or PersonEffects, optional
            Rows of `rmu`, or a result of `compute_effects`. By default, all effects of the people.
        target : float
            The reliability to reach.
        prob : float
            The probability of the intervals.

        Returns
        -------
        TrialPlan
            With the table ``.required``, the figure ``.plot()``, and ``.predict(trials)``.
        """
        spec, prob = self._spec, validate_prob(prob)
        if not isinstance(target, Real) or not 0 < target < 1:
            raise ValueError(f"target must be a reliability between 0 and 1, not {target!r}.")
        g, quantities, rmu = self._select_planned_quantities(quantity)
        validate_not_nested(spec, g)
        trial_count = get_row_cells(spec).count.sum() / len(spec.groupings[g].labels)
        pilot = pd.DataFrame({"pilot_trials": trial_count, "pilot_rmu": rmu["estimate"]})
        curves = compute_reliability_curves(self.draws, g, quantities)
        message = None if self.converged else self._convergence_message
        return TrialPlan(curves, pilot, float(target), prob, message)

    def _select_planned_quantities(
        self, quantity: str | list[str] | PersonEffects | None
    ) -> tuple[int, dict[str, int | Contrast], pd.DataFrame]:
        """Return the grouping, the quantities of `compute_reliability_curves`, and their RMU."""
        spec = self._spec
        if isinstance(quantity, PersonEffects):
            contrast = quantity.contrast
            if contrast.spec is not spec or contrast.sitting_labels is not None:
                raise ValueError("plan_trials() takes this fit's compute_effects(), without by=.")
            return contrast.grouping, {contrast.name: contrast}, quantity.rmu
        owners = {name: g for g, grouping in enumerate(spec.groupings) for name in grouping.names}
        person = spec.groupings[spec.person]
        names = select_names(quantity or [*person.mean.names, *person.rel.names], owners, "effect")
        if len({owners[name] for name in names}) > 1:
            raise ValueError("plan_trials() takes the effects of one grouping at a time.")
        g = owners[names[0]]
        return g, {x: spec.groupings[g].names.index(x) for x in names}, self._get_rmu_table(0.95)

    def compute_curves(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarize each ``gp()`` term, with its linear part, over the range of its covariate.

        Parameters
        ----------
        prob : float
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            ``estimate, sd, lower, upper``, by (term, value). A curve is in the units of the fixed
            effects, and averages 0 over the rows.
        """
        return self._mark_if_unconverged(build_curve_table(self.draws, prob))

    def plot_curves(self, *, prob: float = 0.95, ax: Axes | list[Axes] | None = None) -> Figure:
        """Plot `compute_curves`, with a panel for each ``gp()`` term.

        Parameters
        ----------
        prob : float
            The probability of the intervals.
        ax : matplotlib.axes.Axes or list of them, optional
            The axes to draw on, one for each panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.mixed import plot_curves

        table, warning = build_curve_table(self.draws, prob), self.warn_if_unconverged()
        return plot_curves(self._spec, table, prob, ax=ax, convergence_warning=warning)

    def plot_ppc(self, *, ax: Axes | list[Axes] | None = None) -> Figure:
        """Plot the data against replicates: the outcome, and each person's mean and SD.

        SDs that vary more than the replicates' call for ``rel(y) ~ 1 + (1 | id)``. A Bernoulli
        outcome has only the panel of means.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            The axes to draw on, one for each panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.ppc import plot_mixed_ppc

        replicates = self._generate_check_replicates()
        return plot_mixed_ppc(
            self._spec, replicates, ax=ax, convergence_warning=self.warn_if_unconverged()
        )

    omega = _make_unsupported_method("omega", "For the reliability of people's effects, use rmu().")
    predict = _make_unsupported_method(
        "predict", "Use scores() for people's effects, or posterior_predictive() for outcomes."
    )
    items = _make_unsupported_method(
        "items", "Use scores() for the effects of a term like (1 | item)."
    )
    residuals = _make_unsupported_method("residuals", "To check the fit, use plot_ppc().")
    plot_conditional_omega = _make_unsupported_method(
        "plot_conditional_omega", "For what predicts error, read the rel() rows of summary()."
    )
    plot_omega_distribution = _make_unsupported_method(
        "plot_omega_distribution", "Use plot_people()."
    )
    plot_item_curves = _make_unsupported_method("plot_item_curves", "Use plot_curves().")
    plot_diagram = _make_unsupported_method("plot_diagram", "For its equations, print fit.model.")

    @cached_property
    def reported_parameters(self) -> list[ReportedParameter]:
        return compute_reported_parameters(self.draws)

    def _build_summary_content(self, prob: float) -> SummaryContent:
        count = min(_SUMMARY_REPLICATE_COUNT, len(stack_chains(self.draws.parameter)))
        misfits = describe_misfits(self._spec, self._generate_replicates(count))
        return build_mixed_content(self._spec, self._get_rmu_table(prob), misfits)

    def _generate_check_replicates(self) -> Array:
        draw_count = len(stack_chains(self.draws.parameter))
        return self._generate_replicates(min(_PPC_REPLICATE_COUNT, draw_count))

    def _compute_check_statistics(self) -> Mapping[tuple[str, str], Array]:
        return compute_check_statistics(self._spec, self._generate_check_replicates())

    def _compute_marginal_log_likelihood(
        self, draws: Draws[MixedSpec], seed: int
    ) -> MarginalLogLikelihood:
        from pyrelfac.backends.tape.mixed.marginal import compute_marginal_log_likelihood

        return compute_marginal_log_likelihood(draws, seed, self.settings.cores)
