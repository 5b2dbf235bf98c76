"""Derive from fixed values and labels what sets each factor's scale."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from pyrelfac.common.messages import format_value
from pyrelfac.spec.factor.roles import VariableRoles
from pyrelfac.spec.factor.types import Factor, Item
from pyrelfac.syntax.tree import ParsedModel, Row

# The typical standardized loading, for guessing a factor's units.
_TYPICAL_LOADING = 0.7


def resolve_factor_scales(
    model: ParsedModel,
    roles: VariableRoles,
    factors: Sequence[Factor],
    items: Sequence[Item],
    earlier_models: Sequence[ParsedModel],
) -> tuple[tuple[Factor, ...], list[str]]:
    """Set the variances and units of `factors`, and list those whose SD is a parameter.

    `earlier_models` are those of the preceding blocks. In the first block, unless it constrains its
    structural model, a marker's standardized loading is the parameter instead of its factor's SD.
    """
    variance_rows = {row.lhs: row for row in model.rows if row.op == "~~" and row.lhs == row.rhs}
    resolved, free_names = {factor.name: factor for factor in factors}, []
    earlier_labels = {row.label for x in earlier_models for row in x.rows if row.label}
    own_labels: set[str] = set()
    for name in (*roles.latent, *roles.outcomes):
        row = variance_rows.get(name)
        loadings = [x for x in roles.loadings if x.lhs == name]
        labels = {x.label for x in loadings if x.label and x.fixed is None}
        is_scaled = any(x.fixed is not None for x in loadings) or bool(labels & own_labels)
        own_labels |= labels
        if row and row.fixed is not None and roles.is_exogenous(name) and name in roles.latent:
            resolved[name] = replace(resolved[name], variance=row.fixed)
        elif row and row.fixed is not None:
            resolved[name] = replace(resolved[name], variance=None, residual_variance=row.fixed)
        elif name in roles.outcomes:
            continue
        elif row and _is_tied_variance(row, variance_rows, roles, earlier_labels):
            resolved[name] = replace(resolved[name], variance=None)
        elif is_scaled or (row and (row.free_na or not labels.isdisjoint(earlier_labels))):
            _validate_scale(name, row, loadings, is_scaled or bool(earlier_models))
            resolved[name] = replace(resolved[name], variance=None)
            free_names.append(name)
    has_sd_parameters = bool(earlier_models) or _has_structural_constraint(model, roles)
    return _set_units(model, roles, resolved, items), free_names if has_sd_parameters else []


def _is_tied_variance(
    row: Row, variance_rows: dict[str, Row], roles: VariableRoles, earlier_labels: Collection[str]
) -> bool:
    preceding = roles.factors[: roles.factors.index(row.lhs)]
    labels = [variance_rows[name].label for name in preceding if name in variance_rows]
    return row.label is not None and row.label in (*earlier_labels, *labels)


def _validate_scale(name: str, row: Row | None, loadings: Sequence[Row], is_scaled: bool) -> None:
    if row and not is_scaled:
        raise row.position.make_error(
            f"With a free variance and no marker, the scale of {format_value(name)} is not "
            "identified.",
            f"Fix a loading, as in 1*{loadings[0].rhs}, or remove this term.",
        )


def _has_structural_constraint(model: ParsedModel, roles: VariableRoles) -> bool:
    """Return whether a relation among factors is constrained, other than by a sole marker."""
    structural = [
        row
        for row in model.rows
        if row.op in ("=~", "~", "~~") and row.fixed != 0
        if (row.rhs if row.op == "=~" else row.lhs) in roles.factors
    ]
    label_counts = Counter(row.label for row in structural if row.label)
    loading_counts = Counter(row.label for row in roles.loadings if row.label)
    scale_setters = Counter(
        row.lhs
        for row in model.rows
        if (row.op == "=~" and (row.fixed or loading_counts[row.label or ""] > 1))
        or (row.op == "~~" and row.lhs == row.rhs and row.fixed)
    )

    def is_constraint(row: Row) -> bool:
        if row.fixed is None:
            return label_counts[row.label or ""] > 1
        if row.op == "=~":
            # Items' loadings are resolved before the paths, so a path can't be their marker.
            return scale_setters[row.lhs] > 1 or bool(roles.get_items(row.lhs))
        return not (row.lhs == row.rhs and row.lhs in roles.latent and roles.is_exogenous(row.lhs))

    return any(map(is_constraint, structural))


def _set_units(
    model: ParsedModel, roles: VariableRoles, factors: dict[str, Factor], items: Sequence[Item]
) -> tuple[Factor, ...]:
    """Guess each latent factor's SD and, where item intercepts are fixed, its mean."""
    indices = {item.name: j for j, item in enumerate(items)}
    scales = {item.name: item.scale for item in items}
    effects = {item.name: row for item, row in zip(items, np.eye(len(items)), strict=True)}
    for name in (name for name in reversed(roles.factors) if name in roles.latent):
        loadings = [row for row in roles.loadings if row.lhs == name and row.rhs in scales]
        sizes = [scales[row.rhs] / abs(row.fixed) for row in loadings if row.fixed]
        variance = factors[name].variance or factors[name].residual_variance
        scales[name] = float(np.sqrt(variance)) if variance else min(sizes, default=1.0)
        effects[name] = np.zeros(len(items))
        for row in loadings:
            key = items[indices[row.rhs]].key if row.rhs in indices else 1
            guess = _TYPICAL_LOADING * key * scales[row.rhs] / scales[name]
            effects[name] += (row.fixed or guess) * effects[row.rhs]

    means = {row.lhs: row for row in model.rows if row.op == "~1"}
    free = [name for name in roles.latent if name in means and means[name].fixed is None]
    gaps = {
        j: item.center - fixed
        for j, item in enumerate(items)
        if item.name in means and (fixed := means[item.name].fixed) is not None
    }
    centers = dict.fromkeys(roles.latent, 0.0)
    if free and gaps:
        design = np.transpose([effects[name][list(gaps)] for name in free])
        centers |= zip(free, np.linalg.lstsq(design, list(gaps.values()))[0].tolist(), strict=True)
    for name, center in centers.items():
        # A guessed loading makes the center uncertain in proportion to its size.
        is_guess = not any(row.fixed for row in roles.loadings if row.lhs == name)
        scale = max(scales[name], 0.3 * abs(center) * is_guess)
        factors[name] = replace(factors[name], center=center, scale=scale)
    return tuple(factors.values())
