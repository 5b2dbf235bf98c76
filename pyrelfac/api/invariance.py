"""`compare_invariance`: fit and compare the sequence of measurement invariance models."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from pyrelfac.analysis.loo import warn_about_pareto_k
from pyrelfac.api.factor_fit import Fit
from pyrelfac.api.model import Model
from pyrelfac.api.options import FIT_OPTIONS, MODEL_OPTIONS, validate_option_names
from pyrelfac.common.convergence import CONVERGENCE_WARNING, UNCONVERGED_LABEL, mark_unconverged
from pyrelfac.common.errors import ConvergenceWarning, DataWarning
from pyrelfac.common.messages import format_list
from pyrelfac.reporting.report import Alert, Block, Report, Section
from pyrelfac.sampling.progress import show_progress
from pyrelfac.spec.factor.invariance import read_strings, select_tied_names
from pyrelfac.spec.factor.types import FactorSpec

# Each model's name, and what it ties in addition to the model before.
_STEPS = {
    "thresholds": ["thresholds"],
    "metric": ["loadings"],
    "scalar": ["intercepts"],
    "strict": ["residuals"],
    "reliability": ["rel_loadings", "rel_regressions"],
}


@dataclass(frozen=True, eq=False, repr=False)
class InvarianceComparison:
    """The result of `compare_invariance`. Print it, or leave it as a notebook cell's last line.

    Attributes
    ----------
    table : pandas.DataFrame
        By model, from the least to the most constrained: LOO's ``elpd``; ``elpd_diff``, its
        difference from the row above, with the standard error ``dse``; ``df`` and the estimates of
        `Fit.compute_fit_indices`; and whether the fit ``converged``.
    fits : dict of Fit
        By the model's name.
    """

    table: pd.DataFrame
    fits: dict[str, Fit]

    def _build_report(self) -> Report:
        table = self.table[[x for x in self.table if not x.startswith(UNCONVERGED_LABEL)]]
        rounded = {
            name: table[name].map("{:z9.1f}".format, na_action="ignore").fillna("")
            for name in ("elpd", "elpd_diff", "dse")
        }
        blocks: list[Block] = [
            f"Each model adds equalities to the one above: "
            f"{'; '.join(f'{x} ties {" and ".join(_STEPS[x])}' for x in table.index[1:])}.",
            table.assign(**rounded),
            "The data contradict a model's added equalities if its elpd_diff is more than about "
            "two dse below 0, or if its cfi falls by more than 0.01. To find which, call "
            "fits[name].suggest_modifications('equality').",
        ]
        if "caution" in self.table.attrs:
            blocks.insert(0, Alert(self.table.attrs["caution"]))
        column = self.fits["configural"].model.spec.options["group"]
        return Report(f"Invariance across the groups of {column}", [Section("Models", blocks)])

    def __repr__(self) -> str:
        return repr(self._build_report())

    def _repr_html_(self) -> str:
        return self._build_report()._repr_html_()


def compare_invariance(text: str, data: Any, *, group: str, **options: Any) -> InvarianceComparison:
    """Fit a factor model with ever more parameters equal across groups, and compare the fits.

    The models are ``configural`` (nothing is tied), ``thresholds`` (if there are ordered items),
    ``metric`` (loadings), ``scalar`` (intercepts), ``strict`` (error variances) and, with a
    ``rel()`` line, ``reliability`` (its loadings and regressions).

    Parameters
    ----------
    text, data
        As for `fit`.
    group : str
        The column of the groups.
    **options
        Those of `fit`, except ``group_equal``. Each parameter in ``group_partial`` is free in every
        model that would otherwise tie it.

    Returns
    -------
    InvarianceComparison
        With the ``table`` of the comparison and the ``fits``.

    Warns
    -----
    ConvergenceWarning
        If a fit has not converged. The table's column ``converged`` shows which.
    """
    validate_option_names(options, (*MODEL_OPTIONS, *FIT_OPTIONS), "compare_invariance()")
    if "group_equal" in options:
        raise TypeError(
            "compare_invariance() sets group_equal= for each of its models. Remove it, or call "
            "fit() for one choice of ties."
        )
    if group is None:
        raise TypeError("compare_invariance() needs the column of the groups, as in group='sex'.")
    fit_options = {name: options.pop(name) for name in FIT_OPTIONS if name in options}
    show = fit_options.pop("progressbar", True)
    # Every model is validated before the first is sampled.
    models, fits = dict(_iterate_models(text, data, group, options)), dict[str, Fit]()
    title = f"Fitting {len(models)} invariance models"
    with show_progress(title, len(models), lambda: len(fits), show=show), warnings.catch_warnings():
        # The table gives one warning, which names the models.
        warnings.simplefilter("ignore", ConvergenceWarning)
        for name, model in models.items():
            fit = cast(Fit, model.fit(**fit_options, progressbar=False))
            warn_about_pareto_k(fit.loo_result, name)
            fits[name] = fit
    return InvarianceComparison(_build_table(fits), fits)


def _iterate_models(
    text: str, data: Any, group: str, options: dict[str, Any]
) -> Iterator[tuple[str, Model]]:
    partial = read_strings("group_partial", options.pop("group_partial", None))
    configural = Model(text, data, group=group, **options)
    if not configural.spec.parsed.factors:
        raise ValueError(
            "compare_invariance() needs a factor. For a path model, pass group= and group_equal= "
            "to fit()."
        )
    yield "configural", configural
    spec, equal = cast(FactorSpec, configural.spec), list[str]()
    applies = {"thresholds": any(x.values for x in spec.items), "reliability": spec.reliabilities}
    names = [name for name in _STEPS if applies.get(name, True)]
    for name in names:
        equal = equal + _STEPS[name]
        # The last model takes all of `partial`, and so refuses a name that no model ties.
        own = partial if name == names[-1] else select_tied_names(partial, equal, spec)
        with warnings.catch_warnings():
            # The configural model has warned about the same data.
            warnings.simplefilter("ignore", DataWarning)
            model = Model(text, data, group=group, group_equal=equal, group_partial=own, **options)
        yield name, model


def _build_table(fits: dict[str, Fit]) -> pd.DataFrame:
    pointwise = pd.DataFrame({name: fit.loo_result.elpd_i.to_numpy() for name, fit in fits.items()})
    differences = pointwise.diff(axis="columns")
    indices = {name: fit.build_fit_index_table() for name, fit in fits.items()}
    table = pd.DataFrame(
        {
            "elpd": pointwise.sum(),
            "elpd_diff": differences.sum(min_count=1),
            "dse": differences.std(ddof=0) * np.sqrt(len(pointwise)),
            "df": {name: x.attrs["df"] for name, x in indices.items()},
        }
    ).join(pd.DataFrame({name: x["estimate"] for name, x in indices.items()}).T)
    table = table.assign(converged=[fit.converged for fit in fits.values()]).rename_axis("model")
    unconverged = {name: fit for name, fit in fits.items() if not fit.converged}
    message = " ".join(
        f"Row {name!r}: {' '.join([CONVERGENCE_WARNING, *fit.diagnostics.problems])}"
        for name, fit in unconverged.items()
    )
    mark = f"{UNCONVERGED_LABEL}: {format_list(unconverged)}"
    return mark_unconverged(table, message or None, mark)
