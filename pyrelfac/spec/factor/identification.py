"""Validate that a factor model's parameters are locally identified by the observed data."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from pyrelfac.common.errors import DataError
from pyrelfac.common.graphs import find_connected_components
from pyrelfac.common.messages import format_count, format_list, format_value
from pyrelfac.spec.factor.rank_test import LOCATION_KINDS, find_unidentified_parameters
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import Parameter
from pyrelfac.syntax.expressions import quote
from pyrelfac.syntax.tree import ParsedModel

# With fewer people in common, the data barely determine the relative sign of two forms.
MIN_LINKING_COUNT = 10


def find_forms(observed_mask: NDArray[np.bool_]) -> list[list[int]]:
    """Partition the columns of a (person, item) mask into forms that too few people link."""
    counts = observed_mask.T.astype(float) @ observed_mask
    np.fill_diagonal(counts, 0)
    # In a sparse design every pair has few people, so the limit is relative to the largest count.
    limits = np.clip(counts.max(axis=1, keepdims=True) / 2, 1, MIN_LINKING_COUNT)
    return find_connected_components(len(counts), map(tuple, np.argwhere(counts >= limits)))


def validate_rank(spec: FactorSpec, model: ParsedModel) -> None:
    """Raise if complete data would not identify the means and covariances' parameters."""
    if unidentified := find_unidentified_parameters(spec):
        factor, message, hint = _explain_constraints(spec, unidentified) or (
            _explain_nonidentification(_get_block(spec, unidentified[0]), unidentified)
        )
        row = next(row for row in model.rows if factor in (row.lhs, row.rhs))
        position = row.lhs_position if row.lhs == factor else row.position
        raise position.make_error(f"The model is not identified: {message}", hint)


def validate_identification(spec: FactorSpec, model: ParsedModel, *, legacy: bool = False) -> None:
    """Raise if the model or a rel() line is not identified. `legacy` applies the rules of 0.2.1."""
    validate_rank(spec, model)
    if not legacy:
        _validate_observed_pairs(spec, model)
        _validate_reliability_predictors(spec, model)
    for r, formula in enumerate(model.reliabilities):
        rows = {p.row for _, p in spec.get_parameters("rel_loading") if p.column == r}
        items = [spec.items[j] for j in rows]
        category_counts = [len(item.values) for item in items]
        # Compare free response-pattern probabilities with parameters: the thresholds, two loadings
        # per item, and one association between the factor and its reliability factor.
        has_too_few_patterns = (
            all(category_counts)
            and math.prod(category_counts) - 1 < sum(category_counts) + len(category_counts) + 1
        )
        if len(items) == 1 or has_too_few_patterns:
            kind = (
                "binary item"
                if set(category_counts) == {2}
                else "ordered item"
                if all(category_counts)
                else "item"
            )
            raise formula.position.make_error(
                f"rel({formula.lhs}) is not identified: with {format_count(len(items), kind)}, "
                "there are too few response patterns to separate a person's error SD from their "
                "factor score.",
                "Add items, or remove this rel() line.",
            )


def _get_block(spec: FactorSpec, p: Parameter) -> FactorSpec:
    return next(block for block in spec.block_specs if block.block_name == p.block)


def _get_variable_names(spec: FactorSpec) -> list[str]:
    return [x.name for group in (spec.items, spec.factors, spec.covariates) for x in group]


def _get_observed_mask(spec: FactorSpec) -> NDArray[np.bool_]:
    """Return the (person, variable) mask of items and factors. A latent factor's is all False."""
    return ~np.isnan(np.hstack([spec.people.responses, spec.people.outcomes]))


def _find_observed_pairs(spec: FactorSpec) -> NDArray[np.bool_]:
    """Mark the pairs of items, factors and covariates whose covariance the data can estimate."""
    mask, covariates = _get_observed_mask(spec), spec.people.covariates
    size = mask.shape[1]
    pairs = np.ones((size + covariates.shape[1],) * 2, bool)
    pairs[:size, :size] = mask.T.astype(float) @ mask > 0
    for j in np.flatnonzero(mask.any(axis=0)):
        pairs[j, size:] = pairs[size:, j] = np.ptp(covariates[mask[:, j]], axis=0) > 0
    # Latent factors have no moments to mask.
    latent = np.flatnonzero(~mask.any(axis=0))
    pairs[latent] = pairs[:, latent] = True
    return pairs


def _validate_observed_pairs(spec: FactorSpec, model: ParsedModel) -> None:
    """Validate that the model is identified by the pairs of variables observed together."""
    by_block = {block.block_name: _find_observed_pairs(block) for block in spec.block_specs}
    incomplete = [name for name, pairs in by_block.items() if not pairs.all()]
    if not incomplete or not (unidentified := find_unidentified_parameters(spec, by_block)):
        return
    first = next((p for p in unidentified if p.block in incomplete), unidentified[0])
    block = first.block if first.block in incomplete else incomplete[0]
    pairs, location = by_block[block], "" if block is None else f" of group {format_value(block)}"
    names = _get_variable_names(spec)
    left, right = (_find_observed_descendants(spec, name) for name in (first.lhs, first.rhs))
    a, b = max(
        ((names[i], names[j]) for i, j in np.argwhere(~pairs)),
        key=lambda pair: (pair[0] in left) + (pair[1] in right) + (pair[1] in left) / 2,
    )
    a, b = sorted((a, b), key=names.index)
    if names.index(b) < len(spec.items) + len(spec.factors):
        cause = f"no row{location} has both {format_value(a)} and {format_value(b)}"
    else:
        cause = f"{format_value(b)} is constant in the rows{location} that have {format_value(a)}"
    rows = [row for row in model.rows if first.lhs in (row.lhs, row.rhs)]
    row = max(rows, key=lambda row: (row.op == first.op, first.rhs in (row.lhs, row.rhs)))
    if first.kind in ("loading", "log_sd"):
        hint = "Add rows that link these variables, or remove the items that are not linked"
    elif first.kind == "correlation":
        hint = f"Add rows that have both, or write {quote(first.lhs)} ~~ 0*{quote(first.rhs)}"
    else:
        hint = f"Add rows that link these variables, or remove {first.name}"
    raise DataError(
        row.position.format_error(
            f"These data don't identify {_format_names(unidentified)}, because {cause}.",
            f"{hint}.",
        )
    )


def _find_observed_descendants(spec: FactorSpec, name: str) -> set[str]:
    """Return the items that indicate the factor `name` at any order, or else `name` itself."""
    indicators = [p.rhs for p in spec.parameters if (p.lhs, p.op) == (name, "=~")]
    return {x for child in indicators for x in _find_observed_descendants(spec, child)} or {name}


def _validate_reliability_predictors(spec: FactorSpec, model: ParsedModel) -> None:
    """Validate that each predictor of rel() or style() varies among an item's respondents."""
    pooled, names = spec, _get_variable_names(spec)
    for _, p in pooled.get_parameters("rel_slope", "rel_path"):
        # A tied coefficient is estimated from all groups.
        spec = pooled if p.label else _get_block(pooled, p)
        mask = _get_observed_mask(spec)
        masks = [mask[:, q.row] for _, q in spec.get_parameters("rel_loading") if q.column == p.row]
        if is_style := p.row == spec.style_index:
            masks = [mask[:, j] for j, item in enumerate(spec.items) if item.has_style]
        if p.kind == "rel_slope":
            is_identified = any(
                len(set(spec.people.covariates[rows, p.column])) > 1 for rows in masks
            )
            cause = "is constant among the people who answered each item of"
        else:
            columns = [names.index(x) for x in _find_observed_descendants(spec, p.rhs)]
            is_identified = any(mask[np.ix_(rows, columns)].any() for rows in masks)
            cause = "is not measured in any row that has an item of"
        if not is_identified:
            formula = list(model.scale_formulas.values())[p.row]
            hint = "write a style() line without this term" if is_style else "remove this term"
            raise DataError(
                formula.position.format_error(
                    f"These data don't identify {p.qualified_name}, because "
                    f"{format_value(p.rhs)} {cause} "
                    f"{format_value(formula.lhs)}.",
                    f"Add rows that link these variables, or {hint}.",
                )
            )


def _format_names(parameters: list[Parameter]) -> str:
    return format_list((p.qualified_name for p in parameters), 6)


def _explain_constraints(
    spec: FactorSpec, unidentified: list[Parameter]
) -> tuple[str, str, str] | None:
    """Explain, as `_explain_nonidentification` does, a mean or a scale that nothing sets."""
    ordinal_names = {item.name for item in spec.items if item.values}
    message = f"the data can't separate {_format_names(unidentified)}."
    has_thresholds = any(p.kind == "threshold" for p in unidentified)
    for p in unidentified:
        if p.kind == "factor_mean" and spec.blocks:
            tie = "'thresholds' and 'intercepts'" if has_thresholds else "'intercepts'"
            hint = f"A group's factor mean needs {tie} in group_equal, for at least one item."
        elif p.kind == "factor_mean":
            tie = "thresholds" if has_thresholds else "intercepts"
            hint = (
                f"A free factor mean needs {tie} that are fixed, or equal to those of a factor "
                f"whose mean is 0. Constrain them, or remove {quote(p.lhs)} ~ 1."
            )
        elif p.kind == "disturbance_sd" and p.block not in (None, spec.parameters[0].block):
            hint = "A group's factor variance needs a marker, or loadings that are tied."
        elif p.kind in ("log_sd", *LOCATION_KINDS) and p.lhs in ordinal_names:
            hint = (
                "An ordered item's intercept needs a fixed or tied threshold, and its error "
                "variance a second one. Constrain them, or remove NA*."
            )
        else:
            continue
        return p.lhs, message, hint
    return None


def _explain_nonidentification(
    spec: FactorSpec, unidentified: list[Parameter]
) -> tuple[str, str, str]:
    """Return the factor most likely to be responsible, an error message and a hint."""
    indicators: dict[str, list[str]] = defaultdict(list)
    for p in spec.parameters:
        if p.op == "=~" and p.kind in ("loading", "path") and not spec.is_phantom_link(p):
            indicators[p.lhs].append(p.rhs)
    names = {name for p in unidentified for name in (p.lhs, p.rhs)}
    affected_factors = [
        f
        for f, indicator_names in indicators.items()
        if f in names or names.intersection(indicator_names)
    ]
    affected_factors.sort(key=lambda f: len(indicators[f]))
    correlations = [p for p in unidentified if p.kind == "correlation"]
    for p in correlations:
        a, b = (set(indicators.get(name, [name])) for name in (p.lhs, p.rhs))
        if a <= b or b <= a:
            general = p.lhs if b <= a else p.rhs
            indicator_names = set(indicators[general])
            bifactor_factors = [
                general,
                *(f for f in indicators if f != general and indicator_names >= {*indicators[f]}),
            ]
            zero_constraints = "; ".join(
                f"{f} ~~ " + " + ".join(f"0*{g}" for g in bifactor_factors[i + 1 :])
                for i, f in enumerate(bifactor_factors[:-1])
            )
            message = (
                f"in a bifactor model, {format_value(general)} can't correlate with the other "
                "factors."
            )
            return general, message, f"Fix the correlations at zero: {zero_constraints}"
    message = f"the data can't separate {_format_names(unidentified)}."
    factor = affected_factors[0] if affected_factors else unidentified[0].lhs
    factor_indicators = indicators.get(factor, [])
    are_items = set(factor_indicators) <= {item.name for item in spec.items}
    if len(factor_indicators) == 1 and are_items:
        x = factor_indicators[0]
        return (
            factor,
            f"{format_value(factor)} has one item, so its error variance can't be separated from "
            "the factor variance.",
            f"Add items, or fix the error variance, as in {x} ~~ 0.3*{x}.",
        )
    if len(factor_indicators) == 2 and not any(
        p.kind.endswith("correlation") for p in unidentified
    ):
        x, y = factor_indicators
        equality_hint = f"make the loadings equal: {factor} =~ a*{x} + a*{y}"
        return (
            factor,
            f"{format_value(factor)} has only two {'items' if are_items else 'factors'} as "
            f"indicators, so {message}",
            f"Add a third, or {equality_hint if are_items else f'replace it by {x} ~~ {y}'}.",
        )
    remedy = "add items" if spec.items else "add a predictor"
    return factor, message, f"Remove one of these parameters, fix it at 0 with 0*, or {remedy}."
