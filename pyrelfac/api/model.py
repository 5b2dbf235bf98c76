"""`Model`, `fit` and `load`, the entry points from text and data to results."""

import os
import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pyrelfac.api.editing.rebuild import ModelInputs, copy_option, edit_inputs, recover_inputs
from pyrelfac.api.model_types import get_model_type
from pyrelfac.api.options import FIT_OPTIONS, MODEL_OPTIONS, validate_option_names
from pyrelfac.common.messages import format_list
from pyrelfac.common.priors import Prior
from pyrelfac.data.frame import convert_to_frame
from pyrelfac.reporting.report import Report
from pyrelfac.sampling.diagnostics import compute_diagnostics
from pyrelfac.sampling.settings import Settings
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.syntax import parse_model

if TYPE_CHECKING:
    from pyrelfac.api.any_fit import AnyFit
    from pyrelfac.api.prior_predictive import MixedPriorPredictive, PriorPredictive
    from pyrelfac.backends.pymc.graph import PymcGraph, PymcModel
    from pyrelfac.plots.style import Axes, Figure


class Model:
    """A model that is validated against its data. Constructing one compiles and samples nothing.

    Printing it shows how the data were preprocessed, the equations and the priors.

    Parameters
    ----------
    text : str
        The model in lavaan's syntax, with a ``rel()`` line for each factor whose reliability may
        differ between people: ``"f =~ x1 + x2 + x3; rel(f) ~ gp(f) + age"``. With no ``=~``
        line it is a mixed model: ``"y ~ 1 + trial + (1 | id)"``.
    data : pandas.DataFrame, polars.DataFrame or dict of columns
        A row for each person or, in a mixed model, each trial. It is copied, never modified.
    ordered : "auto", bool or list of str
        The items to treat as ordered categories. By default, those of at most 11 integer
        values, ordered Categoricals and booleans.
    censored : "auto", False or list of str
        The continuous items with a floor or ceiling effect. By default, in a model with
        ``rel()``, those with 20% of their responses at the minimum or the maximum.
    reverse : "auto" or list of str
        The reverse-keyed items. ``[]`` sums the items as they are.
    missing : "check", list or dict
        The missing-value codes, for all columns or by column. ``"check"`` raises on values that
        look like such codes, and ``[]`` declares that all values are valid.
    errors : "auto", "normal", "johnson_su" or list of str
        The items with Johnson SU errors, which may be skewed and heavy-tailed. By default, those
        with a reliability factor, which would otherwise absorb the shape of their errors.
    response_style : "auto" or bool
        Whether a style factor models each person's preference for the ends of a rating scale. By
        default it does if ordered items with 3 or more categories have a reliability factor.
        ``errors="normal", response_style=False`` gives the model of Martin and Rast (2022).
    group : str, optional
        The column of a multi-group model. Each group has its own copy of every parameter, unless
        it is tied. Rows without a group are left out.
    group_equal : str or list of str, optional
        What is tied across groups: ``"loadings"``, ``"thresholds"``, ``"intercepts"``,
        ``"residuals"``, ``"residual_covariances"``, ``"means"``, ``"lv_variances"``,
        ``"lv_covariances"``, ``"regressions"``, ``"rel_loadings"`` or ``"rel_regressions"``.
    group_partial : str or list of str, optional
        The parameters that `group_equal` leaves free, such as ``"x3 ~ 1"``.
    group_label : list, optional
        The groups to fit, starting with the reference. By default all, in order of appearance.
    cluster : str, optional
        The column of a two-level model's clusters, such as people in a diary or schools. Without
        ``level:`` blocks, each factor exists at both levels, with equal loadings.
    std_lv : bool
        Whether factors have unit variance. If False, each one's first item is its marker.
    orthogonal : bool
        Whether to fix at 0 each covariance of latent factors that the text does not state.
    family : str
        The outcome's distribution in a mixed model: ``"gaussian"``, ``"student"``,
        ``"lognormal"``, ``"log_student"``, ``"shifted_lognormal"``, ``"exgaussian"``,
        ``"bernoulli"``, ``"binomial"``, ``"poisson"``, ``"negbinomial"`` or ``"cumulative"``. By
        default it is Bernoulli for two values, cumulative for an ordered Categorical, binomial
        with ``trials()``, lognormal for ``log(y)``, and otherwise Gaussian.
    priors : dict of Prior, optional
        By class (``"loading"``) or by parameter (``"f =~ x1"``), for standardized items.

    Raises
    ------
    ModelSyntaxError
        If the text can't be parsed, or the model is not supported or not identified.
    DataError
        If the data are invalid for the model, or ambiguous.

    Examples
    --------
    >>> data = pyrelfac.load_data("holzinger_swineford")
    >>> model = pyrelfac.Model("visual =~ x1 + x2 + x3; rel(visual) ~ age", data)
    >>> fit = model.fit(random_seed=1)  # doctest: +SKIP
    """

    def __init__(
        self,
        text: str,
        data: Any,
        *,
        ordered: Literal["auto"] | bool | Sequence[str] = "auto",
        censored: Literal["auto", False] | Sequence[str] = "auto",
        reverse: Literal["auto"] | Sequence[str] = "auto",
        missing: Literal["check"] | Sequence[Any] | Mapping[str, Any] = "check",
        errors: Literal["auto", "normal", "johnson_su"] | Sequence[str] = "auto",
        response_style: Literal["auto"] | bool = "auto",
        group: str | None = None,
        group_equal: str | Sequence[str] | None = None,
        group_partial: str | Sequence[str] | None = None,
        group_label: Sequence[Any] | None = None,
        cluster: str | None = None,
        std_lv: bool = True,
        orthogonal: bool = False,
        family: str = "auto",
        priors: Mapping[str, Prior] | None = None,
        **unknown: Any,
    ) -> None:
        validate_option_names(unknown, MODEL_OPTIONS, "Model()")
        parsed = parse_model(text)
        self._type = get_model_type(parsed)
        options = {
            "ordered": ordered,
            "censored": censored,
            "reverse": reverse,
            "missing": missing,
            "errors": errors,
            "response_style": response_style,
            "group": group,
            "group_equal": group_equal,
            "group_partial": group_partial,
            "group_label": group_label,
            "cluster": cluster,
            "std_lv": std_lv,
            "orthogonal": orthogonal,
            "family": family,
            "priors": priors,
        }
        self._inputs = ModelInputs(text, convert_to_frame(data).copy(), copy_option(options))
        self.spec: FactorSpec | MixedSpec = self._type.build_spec(
            parsed, self._inputs.data, **self._inputs.options
        )

    @classmethod
    def from_spec(cls, spec: FactorSpec | MixedSpec) -> Model:
        """Wrap a specification that is already validated."""
        model = cls.__new__(cls)
        model.spec, model._type = spec, get_model_type(spec.parsed)
        return model

    @cached_property
    def _inputs(self) -> ModelInputs:
        # Only a model from `from_spec` gets here.
        return recover_inputs(self.spec)

    @property
    def text(self) -> str:
        """The model text."""
        return self.spec.text

    def add_terms(self, terms: Any) -> Model:
        """Return a new model with `terms` added, and the same data and options.

        A parameter that the model has already takes the new modifier, as in ``f =~ 1*x2``. With no
        modifier, it is released from its fixed value, its shared label or ``group_equal``.

        Parameters
        ----------
        terms : str, row or DataFrame of `Fit.suggest_modifications`, or list of these
            Such as ``"x1 ~~ x2; rel(f) ~ age"``. Text after a header such as ``group: Pasteur``
            or ``level: 2``, and a row that names a group, apply to that group or level alone.

        Returns
        -------
        Model

        Raises
        ------
        ModelSyntaxError
            If the model text has a term already, or the new model is invalid.

        Examples
        --------
        >>> data = pyrelfac.load_data("holzinger_swineford")
        >>> model = pyrelfac.Model("visual =~ x1 + x2 + x3", data)
        >>> print(model.add_terms("visual =~ x9; rel(visual) ~ age").text)
        visual =~ x1 + x2 + x3 + x9
        rel(visual) ~ age
        """
        inputs = edit_inputs(self.spec, self._inputs, terms, drop=False)
        return Model(inputs.text, inputs.data, **inputs.options)

    def drop_terms(self, terms: Any) -> Model:
        """Return a new model without `terms`, and with the same data and options.

        An item that loses its last loading leaves the model, with its other terms and its entries
        in the options. A covariance that the model has by default is fixed at 0.

        Parameters
        ----------
        terms : str, row or DataFrame, or list of these
            As for `add_terms`; modifiers are ignored. ``rel(f) ~ age`` drops that predictor, and
            ``rel(f) ~ 1`` the whole line. ``y ~ (0 + x | id)`` drops one random slope.

        Returns
        -------
        Model

        Raises
        ------
        ModelSyntaxError
            If the model lacks a term, or the new model is invalid.
        """
        inputs = edit_inputs(self.spec, self._inputs, terms, drop=True)
        return Model(inputs.text, inputs.data, **inputs.options)

    def drop_reliabilities(self) -> Model:
        """Return the model without its ``rel()`` lines, with the same rows, errors and style."""
        return self.from_spec(self._type.build_constant_spec(self.spec))

    def _require_factor_spec(self, method: str) -> FactorSpec:
        if not isinstance(self.spec, FactorSpec):
            raise ValueError(
                f"{method}() is for factor models, and this is a mixed model. Print the model for "
                "its equations and priors."
            )
        return self.spec

    def build_description(self) -> Report:
        """Build the report that printing the model shows."""
        return self._type.describe(self.spec)

    def __repr__(self) -> str:
        return repr(self.build_description())

    def _repr_html_(self) -> str:
        return self.build_description()._repr_html_()

    @cached_property
    def pymc_graph(self) -> PymcGraph:
        """The PyMC model, with the record of its own variables."""
        from pyrelfac.backends.pymc.graph import PymcGraph

        return PymcGraph(self.spec, self._type.define)

    @property
    def pymc(self) -> PymcModel:
        """The generative ``pymc.Model``: named priors, latent scores and observed items.

        Sample or extend it with PyMC, and pass the draws to `create_fit`. To extend a copy, and
        leave this one as it is, use ``model.pymc.copy()``.
        """
        return self.pymc_graph.model

    def __getstate__(self) -> dict[str, Any]:
        # A PyMC model needs cloudpickle, and is rebuilt on demand.
        return {name: value for name, value in vars(self).items() if name != "pymc_graph"}

    def create_fit(
        self, idata: Any, *, random_seed: int | np.random.Generator | None = 0
    ) -> AnyFit:
        """Create a fit from PyMC's draws of `pymc`, or of an extension of it.

        Parameters
        ----------
        idata : xarray.DataTree
            The result of ``pymc.sample``, with any sampler. It must hold every free variable.
        random_seed : int or numpy.random.Generator, optional
            Seeds what the fit derives from the draws, such as replicates and `Fit.loo`.

        Returns
        -------
        Fit, TwoLevelFit or MixedFit
            Its convergence checks also cover the variables of an extension.

        Raises
        ------
        ValueError
            If the draws are of a model with other variables, priors or data.

        Warns
        -----
        ConvergenceWarning
            As for `fit`.
        """
        from pyrelfac.backends.pymc.conversion import import_draws

        imported = import_draws(self.pymc_graph, idata)
        monitored = imported.extend(self._type.get_monitored_quantities(imported.draws))
        settings = Settings(
            _resolve_seed(random_seed), sampler="PyMC", added_likelihoods=imported.added_likelihoods
        )
        diagnostics = compute_diagnostics(monitored, imported.stats)
        result = self._type.load_fit_class(self.spec)(
            self, settings, imported.draws, imported.stats, diagnostics
        )
        result.warn_if_unconverged()
        return result

    def fit(
        self,
        *,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        target_accept: float | None = None,
        random_seed: int | np.random.Generator | None = None,
        progressbar: bool = True,
        **unknown: Any,
    ) -> AnyFit:
        """Sample the posterior.

        Parameters
        ----------
        draws, tune : int, optional
            The number of draws to keep and of warm-up iterations, per chain. By default they
            depend on the model.
        chains : int
            The number of chains.
        cores : int, optional
            The number of chains to run in parallel. By default, one per core.
        target_accept : float, optional
            The target acceptance probability. Raise it towards 0.99 if there are divergences.
        random_seed : int or numpy.random.Generator, optional
            Makes the fit and all derived results reproducible. The summary shows the seed used.
        progressbar : bool
            Whether to show progress.

        Returns
        -------
        Fit, TwoLevelFit or MixedFit

        Warns
        -----
        ConvergenceWarning
            If a convergence check fails. The message names the check and a remedy.
        """
        validate_option_names(unknown, FIT_OPTIONS, "Model.fit()")
        if "pymc_graph" in vars(self) and (changes := self.pymc_graph.find_changes()):
            raise ValueError(
                f"fit() samples the model text, and would ignore your changes to .pymc: "
                f"{format_list(changes)}. To include them, call "
                "model.create_fit(pymc.sample(model=model.pymc)). To leave them out, create the "
                "Model again."
            )
        settings = Settings(
            random_seed=_resolve_seed(random_seed),
            draws=draws,
            tune=tune,
            chains=chains,
            cores=cores,
            target_accept=target_accept,
            progressbar=bool(progressbar),
        )
        result = self.sample_posterior(settings)
        result.warn_if_unconverged()
        return result

    def sample_posterior(self, settings: Settings) -> AnyFit:
        """Fit the model with `settings`, without a convergence warning."""
        sampled = self._type.sample(self.spec, settings)
        return self._type.load_fit_class(self.spec)(self, settings, *sampled)

    def prior_predictive(
        self, *, random_seed: int | np.random.Generator | None = None
    ) -> PriorPredictive | MixedPriorPredictive:
        """Sample the prior predictive distribution of omega and of the responses.

        Parameters
        ----------
        random_seed : int or numpy.random.Generator, optional
            Makes the result reproducible.

        Returns
        -------
        PriorPredictive or MixedPriorPredictive
            With the table ``.omega()``, the figure ``.plot()`` and the responses ``.data()``.
            A mixed model has ``.parameters()`` in place of ``.omega()``.
        """
        from pyrelfac.api.prior_predictive import MixedPriorPredictive, PriorPredictive

        seed = int(np.random.default_rng(random_seed).integers(2**32))
        if isinstance(self.spec, MixedSpec):
            return MixedPriorPredictive(self.spec, seed)
        return PriorPredictive(self.spec, seed)

    def plot_diagram(self, *, ax: Axes | None = None) -> Figure:
        """Plot the path diagram, including the reliability factors.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pyrelfac.plots.diagram import plot_diagram

        return plot_diagram(self._require_factor_spec("plot_diagram").block_specs[0], ax=ax)


def _resolve_seed(random_seed: int | np.random.Generator | None) -> int:
    if isinstance(random_seed, np.random.Generator):
        return int(random_seed.integers(2**32))
    return secrets.randbits(32) if random_seed is None else random_seed


def fit(text: str, data: Any, **options: Any) -> AnyFit:
    """Validate a model against its data, and sample its posterior.

    Parameters
    ----------
    text : str
        The model, such as ``"visual =~ x1 + x2 + x3; rel(visual) ~ gp(visual) + age"``.
    data : pandas.DataFrame, polars.DataFrame or dict of columns
        A row for each person or, in a mixed model, each trial.
    **options
        The options of `Model`, such as ``ordered``, ``group`` and ``priors``, and those of
        `Model.fit`, such as ``random_seed``.

    Returns
    -------
    Fit, TwoLevelFit or MixedFit
    """
    validate_option_names(options, (*MODEL_OPTIONS, *FIT_OPTIONS), "fit()")
    fit_options = {name: options.pop(name) for name in FIT_OPTIONS if name in options}
    return Model(text, data, **options).fit(**fit_options)


def load(path: str | os.PathLike[str]) -> AnyFit:
    """Load a fit that `Fit.save` wrote. It runs no code from the file, and no data check.

    Parameters
    ----------
    path : str or path
        The file, which is closed before this function returns.

    Returns
    -------
    Fit, TwoLevelFit or MixedFit

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved fit, or needs a newer pyrelfac.
    """
    from pyrelfac.storage.netcdf import read_fit

    saved = read_fit(path)
    model = Model.from_spec(saved.draws.spec)
    result = model._type.load_fit_class(model.spec)(
        model, saved.settings, saved.draws, saved.stats, saved.diagnostics
    )
    result._is_loaded = True
    result.warn_if_unconverged()
    return result
