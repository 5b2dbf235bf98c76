"""Resolve ``group_equal=`` and ``group_partial=``: what groups share, and what that frees."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyrelfac.common.messages import format_list, suggest_name
from pyrelfac.spec.factor.roles import VariableRoles, assign_variable_roles
from pyrelfac.spec.factor.types import FactorSpec, Item
from pyrelfac.spec.parameters import Parameter
from pyrelfac.spec.prior_table import DEFAULT_PRIORS, find_matching_parameters
from pyrelfac.syntax.tree import STYLE, ParsedModel, Row

# The kinds of parameter that each value of ``group_equal`` ties.
_TIED_KINDS = {
    "loadings": ("loading",),
    "thresholds": ("threshold",),
    "intercepts": ("intercept", "outcome_mean"),
    "residuals": ("log_sd", "outcome_sd"),
    "residual_covariances": ("residual_correlation",),
    "means": ("factor_mean",),
    "lv_variances": ("disturbance_sd",),
    "lv_covariances": ("correlation",),
    "regressions": ("path", "factor_slope", "item_slope"),
    "rel_loadings": ("rel_loading",),
    "rel_regressions": ("rel_slope", "rel_path", "gp_amplitude", "gp_length_scale", "group_sd"),
}
_VARIANCE_KINDS = ("disturbance_sd", "outcome_sd")


def read_group_equal(value: Any) -> list[str]:
    """Validate ``group_equal=``. lavaan's spellings, with dots, are accepted."""
    names = [name.replace(".", "_") for name in read_strings("group_equal", value)]
    for name in (name for name in names if name not in _TIED_KINDS):
        raise ValueError(
            f"group_equal= has {name!r}.{suggest_name(name, _TIED_KINDS)} It takes "
            f"{format_list(map(repr, _TIED_KINDS), 20)}."
        )
    return [name for name in _TIED_KINDS if name in names]


def read_strings(option: str, value: Any) -> list[str]:
    """Read an option that takes None, a string or several."""
    values = [] if value is None else [value] if isinstance(value, str) else value
    if not np.iterable(values) or not all(isinstance(x, str) for x in values):
        raise TypeError(f"{option}= takes a string or a list of strings, not {value!r}.")
    return [x for x in values if x]


@dataclass(frozen=True)
class Ties:
    """The parameters that `equal`, the value of ``group_equal``, ties across groups."""

    equal: Collection[str]
    # By parameter name, lavaan's label for its row of the table.
    labels: dict[str, str]

    def is_tied(self, lhs: str, op: str, rhs: str = "") -> bool:
        return f"{lhs} {op} {rhs}".strip() in self.labels

    @property
    def frees_style_mean(self) -> bool:
        """Whether a difference in mean response style is identified, and would otherwise bias."""
        return "thresholds" in self.equal and not {"intercepts", "residuals"}.isdisjoint(self.equal)

    def label_parameters(self, table: Sequence[Parameter]) -> list[Parameter]:
        """Label the tied rows of one group's `table`. The user's own labels take precedence."""
        return [
            replace(p, label=self.labels.get(p.name))
            if not p.label and p.fixed is None and p.kind not in _VARIANCE_KINDS
            else p
            for p in table
        ]

    def complete_model(
        self, model: ParsedModel, roles: VariableRoles, items: Sequence[Item], is_reference: bool
    ) -> ParsedModel:
        """Add to one group's `model` the rows that tie variances, and that the ties free."""
        position, rows = model.rows[0].lhs_position, {row.key: row for row in model.rows}
        added = [] if is_reference else list(self._iterate_freed_rows(roles, items))
        for name in roles.factors:
            if label := self.labels.get(f"{name} ~~ {name}"):
                added.append(Row(name, "~~", name, label=label))
        for row in added:
            own = rows.setdefault(row.key, replace(row, position=position, lhs_position=position))
            if own.fixed is None:
                label, is_free = own.label or row.label, own.free_na or row.free_na
                rows[row.key] = replace(own, label=label, free_na=is_free)
        return replace(model, rows=tuple(rows.values()))

    def _iterate_freed_rows(self, roles: VariableRoles, items: Sequence[Item]) -> Iterator[Row]:
        """Yield what is free outside the reference group. Ordinal items follow Wu and Estabrook."""
        for f in roles.latent:
            indicators = roles.get_indicators(f)
            if any(self.is_tied(f, "=~", x) for x in indicators) and not self.is_tied(f, "~~", f):
                yield Row(f, "~~", f, free_na=True)
            has_tied_intercept = any(self.is_tied(x, "~1") for x in roles.get_items(f))
            if has_tied_intercept and not self.is_tied(f, "~1"):
                yield Row(f, "~1", "", free_na=True)
        for item in items:
            x = item.name
            tied_count = sum(self.is_tied(x, "|", f"t{c}") for c in range(1, len(item.values)))
            if tied_count and not self.is_tied(x, "~1"):
                yield Row(x, "~1", "", free_na=True)
            # One threshold sets the scale only together with the intercept and a loading.
            has_loading = any(self.is_tied(f, "=~", x) for f in roles.latent)
            is_identified = tied_count > 1 or (tied_count and self.is_tied(x, "~1") and has_loading)
            if is_identified and not self.is_tied(x, "~~", x):
                yield Row(x, "~~", x, free_na=True)


def _list_candidates(table: Sequence[Parameter], roles: VariableRoles) -> list[Parameter]:
    """List the rows of `table`, and every intercept and variance, including the fixed ones."""
    candidates = [p for p in table if p.kind not in ("factor_mean", "intercept", "log_sd")]
    prior = DEFAULT_PRIORS["intercept"]
    for name in (*roles.items, *roles.latent):
        is_item = name in roles.items
        candidates += [
            Parameter("intercept" if is_item else "factor_mean", name, "~1", "", 0, 0, prior),
            Parameter("log_sd" if is_item else "disturbance_sd", name, "~~", name, 0, 0, prior),
        ]
    return candidates


def select_tied_names(names: Sequence[str], equal: Collection[str], spec: FactorSpec) -> list[str]:
    """Select the `names` that denote a parameter of `spec` which `equal` would tie."""
    roles = assign_variable_roles(spec.block_specs[0].parsed, spec.data.columns)
    tied = [p for p in _list_candidates(spec.parameters, roles) if _get_option(p, roles) in equal]
    return [name for name in names if find_matching_parameters(name, tied)]


def find_ties(
    equal: Collection[str],
    partial: Sequence[str],
    table: Sequence[Parameter],
    roles: VariableRoles,
) -> Ties:
    """Find the rows of the pooled `table` that `equal` covers and `partial` doesn't release."""
    candidates = _list_candidates(table, roles)
    tied = [p for p in candidates if _get_option(p, roles) in equal]
    released: set[int] = set()
    for name in partial:
        if not (found := find_matching_parameters(name, tied)):
            raise _make_partial_error(name, candidates, roles)
        released |= set(found)
        if any(_is_part_of_curve(tied[i], table) for i in found):
            raise ValueError(f"group_partial= can't release {name!r}: a curve is tied as a whole.")
    labels = {p.name: f".p{i + 1}." for i, p in enumerate(tied) if i not in released}
    return Ties(equal, labels)


def _is_part_of_curve(p: Parameter, table: Sequence[Parameter]) -> bool:
    amplitude = f"{p.lhs} ~ gp({p.rhs}).amplitude"
    return p.kind.startswith("gp_") or any(other.name == amplitude for other in table)


def _get_option(p: Parameter, roles: VariableRoles) -> str | None:
    """Return the value of ``group_equal`` that ties `p`."""
    if p.kind == "path" and p.op == "=~":
        return "loadings"
    if p.kind == "group_sd" and p.lhs in roles.factors:
        return "lv_variances"
    if STYLE in (p.lhs, p.rhs) or (p.kind == "correlation" and p.row >= len(roles.factors)):
        return None
    return next((option for option, kinds in _TIED_KINDS.items() if p.kind in kinds), None)


def _make_partial_error(name: str, table: Sequence[Parameter], roles: VariableRoles) -> ValueError:
    if found := find_matching_parameters(name, table):
        option = _get_option(table[found[0]], roles)
        hint = f"Add {option!r} to group_equal, or remove it." if option else "Remove it."
        return ValueError(f"group_partial= has {name!r}, which group_equal= doesn't tie. {hint}")
    return ValueError(
        f"group_partial= has {name!r}, which is no parameter of this model."
        f"{suggest_name(name, [p.name for p in table])} Parameters are named like "
        f"{table[0].name!r} and '{(roles.items or roles.outcomes)[0]} ~ 1'."
    )
