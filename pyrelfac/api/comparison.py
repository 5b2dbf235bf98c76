"""`compare_fits`: several fits side by side."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from pyrelfac.api.base_fit import BaseFit, compare_by_loo, mark_unconverged_fits
from pyrelfac.api.factor_fit import Fit
from pyrelfac.api.two_level_fit import TwoLevelFit
from pyrelfac.common.convergence import CONVERGENCE_WARNING, UNCONVERGED_LABEL
from pyrelfac.common.errors import ConvergenceWarning, DataError
from pyrelfac.common.messages import format_count, format_list, format_value
from pyrelfac.reporting.export.writer import render_report
from pyrelfac.reporting.report import Alert, Block, Report, Section
from pyrelfac.storage.atomic_file import replace_file, resolve_output_path


class FitComparison:
    """The result of `compare_fits`. Print it, or leave it as a notebook cell's last line.

    Each table but `loo` has a column of posterior means for each fit, with NaN where a fit lacks
    the row. Tables are computed on first use.

    Attributes
    ----------
    fits : dict of Fit or MixedFit
        By name.
    """

    def __init__(self, fits: Mapping[str, BaseFit]) -> None:
        self.fits = dict(fits)

    @property
    def loo(self) -> pd.DataFrame:
        """The table of `Fit.loo_compare`, with a row for each fit, best first.

        It raises a DataError if the fits model different responses.
        """
        return self._mark_if_unconverged(self._loo, "Row")

    @property
    def estimates(self) -> pd.DataFrame:
        """The parameters in the data's units, by ``lhs, op, rhs`` and any group or level."""
        return self._mark_if_unconverged(self._join_parameters("estimate"))

    @property
    def std_all(self) -> pd.DataFrame:
        """The standardized parameters, with the rows of `estimates`."""
        return self._mark_if_unconverged(self._join_parameters("std_all"))

    @property
    def omega(self) -> pd.DataFrame:
        """The rows of `Fit.omega`."""
        return self._mark_if_unconverged(self._require_rows(self._omega, "omega"))

    @property
    def fit_indices(self) -> pd.DataFrame:
        """The rows of `Fit.compute_fit_indices`, and ``df``."""
        return self._mark_if_unconverged(self._require_rows(self._fit_indices, "fit_indices"))

    @property
    def rmu(self) -> pd.DataFrame:
        """The rows of `Fit.rmu`."""
        return self._mark_if_unconverged(self._require_rows(self._rmu, "rmu"))

    def export_tables(self, path: str | os.PathLike[str], *, decimals: int = 2) -> None:
        """Write the printed tables to a file. The arguments are as for `Fit.export_tables`."""
        target = resolve_output_path(path)
        replace_file(target, render_report(lambda: self._report, path, decimals))
        self._mark_if_unconverged(pd.DataFrame())

    @cached_property
    def _loo(self) -> pd.DataFrame:
        return compare_by_loo(self.fits)

    @cached_property
    def _omega(self) -> pd.DataFrame:
        return self._join(lambda fit: fit.omega()["estimate"], _has_items)

    @cached_property
    def _rmu(self) -> pd.DataFrame:
        return self._join(lambda fit: fit.rmu()["estimate"], _has_scores)

    @cached_property
    def _fit_indices(self) -> pd.DataFrame:
        def get_indices(fit: Fit) -> pd.Series:
            def append_df(values: pd.Series, df: int) -> pd.Series:
                return pd.concat([values, pd.Series({"df": df})]).rename_axis("index")

            table = fit.build_fit_index_table()
            values, df = table["estimate"], table.attrs["df"]
            if not isinstance(fit, TwoLevelFit):
                return append_df(values, df)
            return pd.concat({x: append_df(values.loc[x], df[x]) for x in df}, names=["level"])

        return self._join(get_indices, lambda fit: isinstance(fit, Fit))

    def _join_parameters(self, column: str) -> pd.DataFrame:
        # The first fit that has a covariance decides which of its variables is `lhs`.
        pairs: set[tuple[str, str]] = set()

        def get_values(fit: BaseFit) -> pd.Series:
            table = fit.parameters()
            for i, lhs, rhs in table.loc[table["op"] == "~~", ["lhs", "rhs"]].itertuples():
                if (rhs, lhs) in pairs:
                    table.loc[i, ["lhs", "rhs"]] = rhs, lhs
                else:
                    pairs.add((lhs, rhs))
            keys = [name for name in ("lhs", "op", "rhs", "group", "level") if name in table]
            return table.fillna(dict.fromkeys(keys, "")).set_index(keys)[column]

        return self._join(get_values, lambda _: True)

    def _join(
        self, get_values: Callable[[Any], pd.Series], applies: Callable[[BaseFit], bool]
    ) -> pd.DataFrame:
        """Align the fits for which `applies` holds. A missing index level is empty text."""
        with warnings.catch_warnings():
            # The joined table gives one warning, which names the fits.
            warnings.simplefilter("ignore", ConvergenceWarning)
            columns = {name: get_values(x) for name, x in self.fits.items() if applies(x)}
        if not columns:
            return pd.DataFrame()
        widest = sorted(columns.values(), key=lambda x: -x.index.nlevels)
        levels = list(dict.fromkeys(level for x in widest for level in x.index.names))
        for name, values in columns.items():
            keys = values.index.to_frame(index=False).reindex(columns=levels, fill_value="")
            columns[name] = values.set_axis(keys.set_index(levels).index)
        index = pd.Index(_merge_orders(x.index for x in columns.values())).set_names(levels)
        return pd.DataFrame({name: x.reindex(index) for name, x in columns.items()}).reindex(
            columns=list(self.fits)
        )

    def _require_rows(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        if table.empty:
            raise ValueError(f"None of these fits has {name}. Compare their .loo and .estimates.")
        return table

    def _mark_if_unconverged(self, table: pd.DataFrame, noun: str = "Column") -> pd.DataFrame:
        return mark_unconverged_fits(table.copy(), self.fits, noun)

    def _describe_loo(self) -> list[Block]:
        try:
            table = self._loo[["elpd", "elpd_diff", "dse", "p"]]
        except DataError as error:
            return [str(error)]
        note = (
            "Best first. A model is clearly worse if its elpd_diff is more than about two dse "
            "below 0. p is the effective number of parameters."
        )
        return [note, table]

    @cached_property
    def _report(self) -> Report:
        tables = {
            "Fit indices": self._fit_indices,
            "Omega": self._omega if self._omega.empty else _select_statistics(self._omega),
            "Reliability of the estimated scores (RMU)": self._rmu,
            "Estimates": self._join_parameters("estimate"),
        }
        sections = [Section("Leave-one-out predictive accuracy", self._describe_loo())]
        sections += [
            Section(title, ["Posterior means.", _label_rows(table)])
            for title, table in tables.items()
            if not table.empty
        ]
        title = f"Comparison of {format_count(len(self.fits), 'fit')}"
        if not (unconverged := [name for name, fit in self.fits.items() if not fit.converged]):
            return Report(title, sections)
        alert = Alert(f"{format_list(map(format_value, unconverged))}: {CONVERGENCE_WARNING}")
        sections = [Section(x.title, [alert, *x.blocks]) for x in sections]
        return Report(f"{UNCONVERGED_LABEL}: {format_list(unconverged)}. {title}", sections)

    def __repr__(self) -> str:
        return repr(self._report)

    def _repr_html_(self) -> str:
        return self._report._repr_html_()


def _has_items(fit: BaseFit) -> bool:
    return isinstance(fit, Fit) and bool(fit.draws.spec.items)


def _has_scores(fit: BaseFit) -> bool:
    return not isinstance(fit, Fit) or _has_items(fit)


def _merge_orders(indexes: Iterable[pd.Index]) -> list[Any]:
    """List the union of `indexes`. A new key goes after the one that precedes it in its own."""
    merged: list[Any] = []
    for index in indexes:
        position = len(merged) if set(merged).isdisjoint(index) else 0
        for key in index:
            if key in merged:
                position = merged.index(key)
            else:
                merged.insert(position, key)
            position += 1
    return merged


def _select_statistics(omega: pd.DataFrame) -> pd.DataFrame:
    """Keep only the pooled omega if reliability is constant in every fit."""
    statistics = omega.index.get_level_values(-1)
    return omega if omega[statistics == "sd"].any(axis=None) else omega[statistics == "pooled"]


def _label_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Reduce the index to one label, with any group or level in brackets."""
    keys = table.index.to_frame(index=False).astype(str)
    blocks = [name for name in ("group", "level") if name in keys]
    keys[blocks] = keys[blocks].map(lambda name: name and f"[{name}]")
    keys = keys[[*keys.columns.difference(blocks, sort=False), *blocks]]
    return table.set_axis([" ".join(filter(None, key)) for key in keys.to_numpy()])


def compare_fits(fits: Mapping[str, BaseFit] | None = None, /, **named: BaseFit) -> FitComparison:
    """Put the estimates, omegas, fit indices and LOO of several fits side by side.

    Parameters
    ----------
    fits : dict of Fit or MixedFit
        Two or more, by name, as in ``{"one factor": fit1, "two factors": fit2}``.
    **named : Fit or MixedFit
        The same as keywords.

    Returns
    -------
    FitComparison
        With the tables ``loo``, ``estimates``, ``std_all``, ``omega``, ``fit_indices`` and ``rmu``.
    """
    if fits is not None and not isinstance(fits, Mapping):
        raise TypeError(
            "Give each fit a name, as in compare_fits({'first': fit1, 'second': fit2})."
        )
    if repeated := sorted(set(fits or {}) & set(named)):
        raise ValueError(f"Two fits have the name {format_value(repeated[0])}.")
    fits = {**(fits or {}), **named}
    for name, fit in fits.items():
        if not isinstance(name, str):
            raise TypeError(f"The name of a fit must be a string, not {name!r}.")
        if not isinstance(fit, BaseFit):
            raise TypeError(
                f"{format_value(name)} must be a result of fit(), not {type(fit).__name__}."
            )
    if len(fits) < 2:
        raise ValueError(f"compare_fits() needs at least 2 fits, but got {len(fits)}.")
    return FitComparison(fits)
