"""Build a two-level model from a model of the rows and a model of their clusters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.common.arguments import is_auto
from pyrelfac.common.arrays import Array, Index
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_value
from pyrelfac.common.priors import Prior
from pyrelfac.data.columns import Column, encode_levels, get_levels, validate_level_spelling
from pyrelfac.data.frame import convert_to_frame
from pyrelfac.data.missing import read_columns
from pyrelfac.spec.design import build_design
from pyrelfac.spec.factor.block_tables import BlockTable, validate_constraints
from pyrelfac.spec.factor.build import build_factor_spec, build_factors
from pyrelfac.spec.factor.factor_scales import resolve_factor_scales
from pyrelfac.spec.factor.groups import split_model
from pyrelfac.spec.factor.identification import validate_rank
from pyrelfac.spec.factor.level_rows import (
    iterate_scale_rows,
    split_levels,
    validate_constant_column,
)
from pyrelfac.spec.factor.modifiers import (
    add_default_markers,
    propagate_fixed_values,
    validate_modifiers,
)
from pyrelfac.spec.factor.roles import VariableRoles, assign_variable_roles
from pyrelfac.spec.factor.table import ParameterTableBuilder
from pyrelfac.spec.factor.terms import add_random_intercepts, collect_covariate_formulas
from pyrelfac.spec.factor.types import BETWEEN, WITHIN, Block, FactorSpec, Item, PersonData
from pyrelfac.spec.prior_table import assign_priors, read_priors
from pyrelfac.syntax import parse_model
from pyrelfac.syntax.rows import merge_rows
from pyrelfac.syntax.tree import ParsedModel, Row

MIN_CLUSTER_COUNT = 10
# Items' cluster effects are usually small, beside the item's whole SD.
_ITEM_EFFECT_PRIOR = Prior("Normal", mu=-1.5)
# The unit of the priors of each cluster's reliability and log factor SD.
_SCALE_UNITS = {"rel": 0.5, "sd": 0.25}


def build_spec(
    text: str | ParsedModel, data: Any, cluster: Any = None, **options: Any
) -> FactorSpec:
    """Build any factor model. The `options` are those of `build_factor_spec`."""
    parsed = text if isinstance(text, ParsedModel) else parse_model(text)
    if cluster is not None:
        return _build_two_level_spec(parsed, convert_to_frame(data), cluster, **options)
    for node in (*(x for x in parsed.blocks if x.kind == "level"), *parsed.factor_sds):
        raise node.position.make_error(
            "level: blocks and sd() lines need the column of the clusters.",
            "Pass it, as in cluster='school'.",
        )
    return build_factor_spec(parsed, data, **options)


def _build_two_level_spec(
    parsed: ParsedModel,
    frame: pd.DataFrame,
    cluster: Any,
    *,
    priors: Mapping[str, Any] | None = None,
    response_style: Any = False,
    **options: Any,
) -> FactorSpec:
    _validate_options(parsed, cluster, response_style, options)
    given_priors, std_lv = read_priors(priors), options.get("std_lv", True)
    names = [name for row in parsed.rows for name in (row.lhs, *row.rhs_names)]
    names += [name for formula in parsed.factor_sds for name in formula.names]
    names = [name for name in dict.fromkeys(names) if name not in parsed.factors]
    missing = options.get("missing", "check")
    columns, _ = read_columns(frame, [cluster, *names], missing, validate=False)
    constant = _find_constant_columns(columns, cluster)
    levels = split_levels(parsed, cluster, constant)
    within_model, between_model = propagate_fixed_values(
        [add_default_markers(split_model(level, [])[0], std_lv) for level in levels]
    )
    scale_rows = list(iterate_scale_rows(parsed, cluster, between_model.factors))
    regressions = [row for row in scale_rows if row.op == "~"]
    for row in regressions:
        for name in row.rhs_names:
            validate_constant_column(row, name, constant)
    roles = assign_variable_roles(between_model, set(frame.columns))
    predictors = [name for row in regressions for name in row.rhs_names]
    required = [cluster, *roles.covariates, *predictors]
    within = build_factor_spec(
        add_random_intercepts(within_model), frame, required=required, is_level=True, **options
    )
    columns, codes = read_columns(within.data, [cluster, *names], missing, validate=False)
    cluster_codes = _encode_clusters(columns[cluster])
    between = _build_between_spec(
        within, between_model, scale_rows, columns, cluster_codes, cluster
    )
    # The items' intercepts belong to the between level.
    parameters = [
        replace(p, block=WITHIN)
        for p in within.parameters
        if p.kind != "intercept" or within.items[p.row].values
    ]
    rows = np.arange(len(within.people))
    spec = replace(
        within,
        parsed=parsed,
        parameters=assign_priors([*parameters, *between.parameters], given_priors, {}),
        people=replace(within.people, clusters=cluster_codes),
        options=within.options
        | {"cluster": cluster, "missing": codes | within.options["missing"]}
        | {"priors": {key: prior.to_dict() for key, prior in given_priors.items()}},
        blocks=(
            Block(WITHIN, within.parsed, within.factors, rows),
            Block(BETWEEN, between.parsed, between.factors, rows[: len(between.people)], between),
        ),
    )
    validate_modifiers(
        [*within_model.rows, *between_model.rows],
        _join_roles(within, roles),
        {item.name: len(item.values) for item in spec.items},
    )
    validate_rank(spec, replace(parsed, rows=(*between.parsed.rows, *within.parsed.rows)))
    return spec


def _join_roles(within: FactorSpec, between: VariableRoles) -> VariableRoles:
    factors = (*(factor.name for factor in within.factors), *between.factors)
    return replace(between, items=tuple(item.name for item in within.items), factors=factors)


def _validate_options(
    parsed: ParsedModel, cluster: Any, response_style: Any, options: Mapping[str, Any]
) -> None:
    if not isinstance(cluster, str):
        raise TypeError(f"cluster= takes the name of a column, not {type(cluster).__name__}.")
    if not parsed.factors:
        raise ValueError("cluster= needs a model with a factor, such as f =~ x1 + x2 + x3.")
    if options.get("group") is not None:
        raise ValueError(
            "group= and cluster= can't be combined. Use the group as a covariate, as in "
            f"rel(f) ~ {options['group']}, or fit each group separately."
        )
    if parsed.style or not (is_auto(response_style) or response_style in (False, np.False_)):
        raise ValueError(
            "A two-level model has no style factor, which could not be told from each cluster's "
            "own factor SD and reliability. Remove response_style= and any style() line."
        )


def _find_constant_columns(columns: Mapping[str, Column], cluster: str) -> set[str]:
    """Find the columns with at most one value in each cluster, and validate the clusters."""
    codes = pd.DataFrame({name: x.to_identifiers().codes for name, x in columns.items()})
    codes = codes.mask(codes < 0)
    if codes[cluster].isna().all():
        raise DataError(
            f"{format_value(cluster)}, the column of cluster=, is missing in every row."
        )
    if codes[cluster].dropna().is_unique:
        raise DataError(
            f"Each row has its own value of {format_value(cluster)}, so there are no clusters. "
            "Pass the data in long format, with a row for each occasion or member."
        )
    return {name for name, count in codes.groupby(cluster).nunique().max().items() if count <= 1}


def _encode_clusters(column: Column) -> Index:
    column = column.to_identifiers()
    validate_level_spelling(column)
    if len(levels := get_levels(column)) < MIN_CLUSTER_COUNT:
        raise DataError(
            f"{format_value(column.name)} has {len(levels)} clusters with usable rows, but a "
            f"two-level model needs at least {MIN_CLUSTER_COUNT}. Pass "
            f"group={format_value(column.name)} instead."
        )
    return encode_levels(column, levels)


def _build_between_spec(
    within: FactorSpec,
    model: ParsedModel,
    scale_rows: list[Row],
    columns: Mapping[str, Column],
    codes: Index,
    cluster: str,
) -> FactorSpec:
    """Build the model of the clusters, whose items are the cluster means of latent responses."""
    roles = assign_variable_roles(model, set(within.data.columns))
    scale_names = tuple(row.lhs for row in scale_rows if row.lhs == row.rhs)
    roles = replace(
        roles,
        items=tuple(item.name for item in within.items),
        latent=(*roles.latent, *scale_names),
        factors=(*roles.factors, *scale_names),
        slopes=(*roles.slopes, *(row for row in scale_rows if row.op == "~")),
    )
    model = replace(
        model, rows=merge_rows([*model.rows, *_list_default_rows(within, model), *scale_rows])
    )
    # A cluster takes its first value that is not missing.
    first = {name: _find_first_rows(column, codes) for name, column in columns.items()}
    own = {name: column.select_rows(first[name]) for name, column in columns.items()}
    items = [
        Item(x.name, "continuous", x.key, x.center, x.scale, x.low, x.high) for x in within.items
    ]
    factors, outcomes = build_factors(roles, own)
    factors, free_names = resolve_factor_scales(model, roles, factors, items, [within.parsed])
    factors = tuple(
        replace(x, scale=_SCALE_UNITS[x.name.partition("(")[0]]) if x.name in scale_names else x
        for x in factors
    )
    formulas = collect_covariate_formulas(model, roles)
    design, matrix = build_design(list(formulas.values()), own, len(outcomes))
    means = pd.DataFrame(within.people.responses).groupby(codes).mean().to_numpy()
    indices = {name: i for i, name in enumerate(formulas)}
    anchors = _choose_anchors(roles, items, means)
    parameters = ParameterTableBuilder(
        model, roles, items, design, indices, (), (), anchors, free_names, block=BETWEEN
    ).parameters()
    validate_constraints([BlockTable(model, factors, parameters)])
    labels = pd.Index(within.data[cluster].iloc[first[cluster]].tolist(), name=cluster)
    return FactorSpec(
        parsed=model,
        parameters=tuple(
            replace(p, prior=_ITEM_EFFECT_PRIOR) if p.kind == "log_sd" else p for p in parameters
        ),
        data=pd.DataFrame(index=labels),
        options={},
        preprocessing=within.preprocessing,
        items=tuple(items),
        factors=factors,
        reliabilities=(),
        covariates=design.covariates,
        smooths=(),
        groupings=(),
        people=PersonData(means, matrix, np.empty((len(means), 0), np.int64), outcomes, labels),
        design=design,
    )


def _list_default_rows(within: FactorSpec, model: ParsedModel) -> list[Row]:
    """Fix ordinal items' intercepts, and free the variance of a factor with tied loadings."""
    position, labels = (
        model.rows[0].lhs_position,
        {row.label for row in within.parsed.rows} - {None},
    )
    rows = [Row(item.name, "~1", "", 0.0) for item in within.items if item.values]
    tied = (row.lhs for row in model.rows if row.op == "=~" and row.label in labels)
    rows += [Row(name, "~~", name, free_na=True) for name in tied]
    return [replace(row, position=position, lhs_position=position) for row in rows]


def _find_first_rows(column: Column, codes: Index) -> Index:
    order = np.lexsort((column.is_missing, codes))
    return order[np.unique(codes[order], return_index=True)[1]]


def _choose_anchors(
    roles: VariableRoles, items: list[Item], means: Array
) -> dict[tuple[str, str], int]:
    """Point each factor the way of its keyed items, through the one most like their sum."""
    keyed = pd.DataFrame(means * [item.key for item in items], columns=roles.items)
    anchors = {}
    for factor in roles.latent:
        rows = [row for row in roles.loadings if row.lhs == factor]
        if rows and not any(row.fixed for row in rows):
            own = keyed[roles.get_items(factor)]
            name = (
                own.corrwith(own.mean(axis=1)).fillna(0).idxmax() if own.shape[1] else rows[0].rhs
            )
            anchors[factor, str(name)] = items[roles.items.index(name)].key if own.shape[1] else 1
    return anchors
