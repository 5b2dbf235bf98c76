"""The fit indices of a summary, with their interpretation."""

import math

import pandas as pd

from pyrelfac.common.messages import format_list
from pyrelfac.reporting.report import Alert, Block

# By index, the conventional limits of a close fit and of an acceptable one.
_UPPER_LIMITS = {"rmsea": (0.06, 0.08), "srmr": (0.08, 0.10)}
_LOWER_LIMITS = {"cfi": (0.95, 0.90)}
# Below this ppp, the misfit exceeds sampling error.
_MIN_PPP = 0.05


def describe_fit_indices(
    table: pd.DataFrame, has_ordered_items: bool, unit: str = "people", level: str | None = None
) -> list[Block]:
    """Present `table`, the result of ``compute_fit_indices()`` or its rows for one `level`."""
    scope, method = (f" {level} clusters", "residuals") if level else ("", "suggest_modifications")
    note = (
        f"Fit indices{scope}, with df = {table.attrs['df']}. ppp is the probability that data "
        "from the model would fit at least as badly."
    )
    if has_ordered_items:
        note += (
            " They describe the item scores, and not polychoric correlations, so they differ from "
            "those of WLSMV."
        )
    return [
        note,
        table,
        _interpret_indices(table["estimate"], table.attrs["df"], unit, scope, method),
    ]


def _list_violations(estimates: pd.Series, level: int) -> str:
    above = [(x, "above", y[level]) for x, y in _UPPER_LIMITS.items() if estimates[x] > y[level]]
    below = [(x, "below", y[level]) for x, y in _LOWER_LIMITS.items() if estimates[x] < y[level]]
    return format_list(
        f"{name.upper()} {estimates[name]:.3f} is {side} {limit:.2f}"
        for name, side, limit in above + below
    )


def _interpret_indices(estimates: pd.Series, df: int, unit: str, scope: str, method: str) -> Block:
    if math.isnan(estimates["ppp"]):
        return (
            "Only the SRMR is defined, because a covariance matrix of the data is singular: "
            f"{'the level' if scope else 'a group'} has no more {unit} than variables, or its "
            f"items are collinear."
        )
    if df == 0:
        return "With df = 0 the model can reproduce any covariances, so its fit can't be tested."
    severe, mild = (_list_violations(estimates, level) for level in (1, 0))
    if mild and estimates["ppp"] >= _MIN_PPP:
        return (
            f"The fit is undetermined: {severe or mild}, but by ppp this may be sampling error. "
            f"More {unit} would decide it."
        )
    if severe:
        return Alert(
            f"The model fits poorly{scope}: {severe}. Omega assumes that the model holds. See "
            f"{method}()."
        )
    if mild:
        return f"The fit is not close{scope}: {mild}. See {method}()."
    if math.isnan(estimates["cfi"]):
        return "CFI and TLI are undefined, because the items correlate no more than by chance."
    return "RMSEA, CFI and SRMR are within the conventional limits of a close fit."
