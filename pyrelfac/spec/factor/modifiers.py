"""Complete and validate fixed values and labels."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from pyrelfac.common.arrays import Array
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_value
from pyrelfac.spec.factor.roles import VariableRoles
from pyrelfac.syntax.expressions import quote
from pyrelfac.syntax.tree import ParsedModel, Row

# A marker is refused if its z statistic is below the first limit, and if a loading like the best
# indicator's would raise it by more than the second. The second keeps small samples from failing.
MIN_MARKER_Z, _MAX_MARKER_Z_DEFICIT = 3.0, 3.5


def add_default_markers(model: ParsedModel, std_lv: bool) -> ParsedModel:
    """Add lavaan's default markers unless `std_lv`."""
    rows = list(model.rows)
    for factor in () if std_lv else model.factors:
        loading_indices = [
            i for i, r in enumerate(rows) if (r.lhs, r.op) == (factor, "=~") and r.fixed != 0
        ]
        if (
            loading_indices
            and rows[loading_indices[0]].fixed is None
            and not rows[loading_indices[0]].free_na
        ):
            rows[loading_indices[0]] = replace(rows[loading_indices[0]], fixed=1.0)
    return replace(model, rows=tuple(rows))


def propagate_fixed_values(models: Sequence[ParsedModel]) -> list[ParsedModel]:
    """Fix each row that shares a label with a fixed row of any of `models`."""
    fixed_by_label: dict[str | None, float] = {}
    for row in (row for model in models for row in model.rows):
        if not row.label or row.fixed is None:
            continue
        if (value := fixed_by_label.setdefault(row.label, row.fixed)) != row.fixed:
            raise row.position.make_error(
                f"The label {row.label} is fixed at both {value:g} and {row.fixed:g}.",
                "Give it one value, or use two labels.",
            )

    def propagate(row: Row) -> Row:
        return replace(row, fixed=fixed_by_label.get(row.label, row.fixed))

    return [replace(model, rows=tuple(map(propagate, model.rows))) for model in models]


def fix_ordinal_scales(
    models: Sequence[ParsedModel], ordered: Collection[str]
) -> list[ParsedModel]:
    """Fix the stated intercept at 0 and error variance at 1, for items with free thresholds.

    Only constrained thresholds identify these, so a label alone can't free them. ``NA*`` does.
    """
    label_counts = Counter(row.label for model in models for row in model.rows if row.label)

    def fix_rows(rows: Sequence[Row]) -> Iterator[Row]:
        thresholds = (row for row in rows if row.op == "|")
        constrained = {
            x.lhs for x in thresholds if x.fixed is not None or label_counts[x.label or ""] > 1
        }
        for row in rows:
            is_scale = row.op == "~1" or (row.op == "~~" and row.lhs == row.rhs)
            is_default = row.fixed is None and not row.free_na and row.lhs not in constrained
            is_fixed = is_scale and is_default and row.lhs in ordered
            yield replace(row, fixed=float(row.op == "~~")) if is_fixed else row

    return propagate_fixed_values([replace(x, rows=tuple(fix_rows(x.rows))) for x in models])


def validate_modifiers(
    rows: Iterable[Row],
    roles: VariableRoles,
    category_counts: Mapping[str, int],
    exact_items: Collection[str] = (),
) -> None:
    """Validate that every fixed value, label, threshold and ``~~`` pair is supported."""
    kinds: dict[str, str] = {}
    for row in rows:
        kind = _classify_row(row, roles)
        if not (kind == "error variance" and row.fixed == 0 and row.lhs in exact_items):
            _validate_fixed_value(row, kind)
        if kind == "threshold":
            _validate_threshold(row, category_counts.get(row.lhs, 0))
        if row.label and (first_kind := kinds.setdefault(row.label, kind)) != kind:
            raise row.position.make_error(
                f"The label {row.label} makes this {kind} equal to an earlier {first_kind}. Only "
                "parameters of the same kind can be constrained equal.",
                "Use two labels, and estimate their difference with a line such as d := a - b.",
            )


def _validate_threshold(row: Row, category_count: int) -> None:
    if not category_count:
        raise row.lhs_position.make_error(
            f"{format_value(row.lhs)} is not an ordered item, so it has no thresholds.",
            "Remove the line, or name the item in ordered=.",
        )
    if int(row.rhs[1:]) >= category_count:
        raise row.position.make_error(
            f"{format_value(row.lhs)} has {category_count} categories in the data, so its last "
            f"threshold is t{category_count - 1}.",
            f"Remove {row.rhs}.",
        )


def _classify_row(row: Row, roles: VariableRoles) -> str:
    if row.op == "=~":
        return "second-order loading" if row.rhs in roles.factors else "loading"
    if row.op == "~":
        return "item's slope" if row.lhs in roles.items else "regression coefficient"
    for name in (row.lhs, *row.rhs_names):
        if name not in roles.items and name not in roles.factors:
            raise (row.lhs_position if name == row.lhs else row.position).make_error(
                f"{format_value(name)} is not an item, a factor or an outcome. The model "
                "conditions on covariates, so it has no parameters for their means, variances or "
                "covariances.",
                f"Remove this term, or use a regression such as {roles.latent[0]} ~ {name}.",
            )
    is_item = row.lhs in roles.items
    if row.op == "|":
        return "threshold"
    if row.op == "~1":
        return "intercept" if is_item else "mean"
    if row.lhs == row.rhs:
        return "error variance" if is_item else "variance"
    if is_item != (row.rhs in roles.items) and row.fixed != 0:
        raise row.position.make_error(
            "A covariance between an item's error and a factor or an outcome is not supported.",
            "Use ~~ between two items or two factors, or add a loading with =~.",
        )
    return "residual covariance" if is_item else "covariance"


def _validate_fixed_value(row: Row, kind: str) -> None:
    name, fixed = row.lhs, row.fixed
    if fixed is None or row.op in ("~1", "|"):
        return
    if kind in ("error variance", "variance") and fixed <= 0:
        raise row.position.make_error(
            f"The variance of {format_value(name)} is fixed at {fixed:g}, but must be positive.",
            "Use a positive value: for an item, (1 - reliability) times its variance.",
        )
    if fixed == 0 and row.label:
        raise row.position.make_error(
            f"This {kind} is fixed at 0, which removes it, so it can't have a label.",
            f"Remove the label {row.label}.",
        )


def validate_marker(
    roles: VariableRoles, rows: Sequence[Row], scores: Array, rest_correlations: Array
) -> None:
    """Validate that a factor's only marker has a loading that is distinguishable from 0.

    `rows` are loadings of one factor. Each has a column of `scores`, and that column's correlation
    with a weighted sum of the others.
    """
    factor = rows[0].lhs
    markers = [row for row in roles.loadings if row.lhs == factor and row.fixed]
    if len(markers) != 1 or markers[0] not in rows:
        return
    marker, sizes = markers[0], np.abs(rest_correlations)
    index, best = rows.index(marker), int(sizes.argmax())
    counts = np.unique(scores[~np.isnan(scores[:, index]), index], return_counts=True)[1]
    shares, root_count = counts / counts.sum(), np.sqrt(counts.sum())
    # Few or rare categories attenuate a correlation by about the SD of their normal scores.
    attenuation = np.sqrt(shares @ ndtri(np.cumsum(shares) - shares / 2) ** 2)
    z, expected_z = sizes[index] * root_count, attenuation * sizes[best] * root_count
    if z < MIN_MARKER_Z and expected_z - z > _MAX_MARKER_Z_DEFICIT:
        name, better = marker.rhs, rows[best].rhs
        raise DataError(
            marker.position.format_error(
                f"The marker {format_value(name)} can't set the scale of {format_value(factor)}: "
                f"its correlation with the other indicators is {sizes[index]:.2f} in size, so the "
                "other loadings would be ratios to a value near 0.",
                f"Use {format_value(better)} ({sizes[best]:.2f}) as the marker, as in {factor} =~ "
                f"NA*{quote(name)} + 1*{quote(better)} + ..., or use std_lv=True with no marker.",
            )
        )
