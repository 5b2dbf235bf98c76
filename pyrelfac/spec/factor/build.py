"""Build the validated specification of a factor model from its text and data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyrelfac.common.arguments import is_auto
from pyrelfac.common.errors import DataError, ModelSyntaxError
from pyrelfac.common.messages import format_value
from pyrelfac.common.priors import Prior
from pyrelfac.data.columns import (
    Column,
    compute_center_and_scale,
    encode_levels,
    get_numeric_values,
    validate_variation,
)
from pyrelfac.data.frame import convert_to_frame, validate_columns
from pyrelfac.data.labels import align_labels, validate_no_labeled_numbers, warn_about_unused_labels
from pyrelfac.data.missing import MAX_SCALE_POINTS, get_exempt_names, get_shared_codes, read_columns
from pyrelfac.data.rows import PreprocessingSummary, select_usable_rows, warn_about_dropped_rows
from pyrelfac.data.scales import validate_category_order
from pyrelfac.spec.design import build_design, find_untyped_columns
from pyrelfac.spec.factor.block_tables import build_block_tables, validate_constraints
from pyrelfac.spec.factor.degenerate import validate_bounded_likelihood
from pyrelfac.spec.factor.groups import (
    select_groups,
    split_model,
    validate_group_column,
    validate_group_sizes,
    validate_variation_in_group,
)
from pyrelfac.spec.factor.identification import validate_identification
from pyrelfac.spec.factor.invariance import find_ties, read_group_equal, read_strings
from pyrelfac.spec.factor.items import parse_item_names, read_items
from pyrelfac.spec.factor.keys import (
    orient_factors,
)
from pyrelfac.spec.factor.modifiers import (
    add_default_markers,
    propagate_fixed_values,
    validate_modifiers,
)
from pyrelfac.spec.factor.nuisance import find_johnson_su_items, resolve_style
from pyrelfac.spec.factor.observed import (
    find_exact_items,
    orient_phantoms,
    remove_phantoms,
    restore_item_names,
    rewrite_observed_variables,
)
from pyrelfac.spec.factor.residuals import (
    drop_unneeded_censoring,
)
from pyrelfac.spec.factor.roles import VariableRoles, assign_variable_roles
from pyrelfac.spec.factor.size import validate_parameter_count
from pyrelfac.spec.factor.table import ParameterTableBuilder
from pyrelfac.spec.factor.terms import (
    add_random_intercepts,
    collect_covariate_formulas,
    find_groupings,
    find_smooths,
)
from pyrelfac.spec.factor.types import Block, Factor, FactorSpec, Item, PersonData
from pyrelfac.spec.prior_table import (
    assign_priors,
    read_priors,
)
from pyrelfac.syntax import parse_model
from pyrelfac.syntax.rows import merge_rows
from pyrelfac.syntax.tree import ParsedModel


def build_factor_spec(
    text: str | ParsedModel,
    data: Any,
    *,
    ordered: Any = "auto",
    censored: Any = "auto",
    reverse: Any = "auto",
    missing: Any = "check",
    std_lv: bool = True,
    priors: Mapping[str, Any] | None = None,
    errors: Any = "normal",
    response_style: Any = False,
    group: Any = None,
    group_equal: Any = None,
    group_partial: Any = None,
    group_label: Any = None,
    required: Sequence[str] = (),
    is_level: bool = False,
    legacy: bool = False,
    validate_data: bool = True,
) -> FactorSpec:
    """Validate a factor model against its data, and resolve every automatic option.

    The arguments are those of `pyrelfac.Model`, and the following. `errors` and `response_style`
    default to the model of Martin and Rast.

    Parameters
    ----------
    required
        Further columns that a row needs, or is left out.
    is_level
        Whether this is a level of a two-level model, in which every item has an error.
    legacy
        Whether to code the data as release 0.2.1 did, and skip the checks added since.
    validate_data
        False skips the checks of rows, labels and codes, for data that have passed them.

    Raises
    ------
    ModelSyntaxError
        If the model is not supported, or not identified.
    DataError
        If the data are invalid for the model, or ambiguous.
    ValueError
        If an option or a prior is invalid.
    """
    if not isinstance(std_lv, bool | np.bool_):
        raise ValueError(f"std_lv= takes True or False, not {std_lv!r}.")
    parsed = text if isinstance(text, ParsedModel) else parse_model(text)
    parsed = parsed if legacy else add_random_intercepts(parsed)
    frame = convert_to_frame(data)
    rewritten, phantoms, exact_items = parsed, dict[str, str](), set[str]()
    if not is_level:
        rewritten, phantoms = rewrite_observed_variables(parsed, frame.columns)
        exact_items = find_exact_items(rewritten)
    model = add_default_markers(rewritten, std_lv)
    if model.outcome is not None:
        raise ModelSyntaxError("A factor model needs a line such as f =~ x1 + x2 + x3.")
    given_priors = read_priors(priors)
    equal, partial = read_group_equal(group_equal), read_strings("group_partial", group_partial)
    if equal and phantoms:
        raise ValueError(
            f"group_equal= is not supported when an item, here {format_value(min(phantoms))}, is "
            "in a regression or covaries with a factor. Use its factor in its place."
        )
    structure = assign_variable_roles(model, set(frame.columns))
    if group is not None:
        validate_group_column(group, structure)
    elif equal or partial or group_label is not None:
        raise ValueError(
            "group_equal=, group_partial= and group_label= need the column of the groups, as in "
            "group='school'."
        )
    required_names = (*structure.covariates, *required, *([] if group is None else [group]))
    if not legacy:
        validate_parameter_count(model, structure)
    validate_data = validate_data and not legacy
    response_names = (*structure.items, *structure.outcomes)
    declared_columns = [
        name for row in model.rows if row.op != "~" for name in (row.lhs, *row.rhs_names)
    ]
    validate_columns(
        frame, (name for name in declared_columns if name and name not in structure.latent)
    )
    untyped_names = find_untyped_columns(
        model, (name for r in structure.slopes for name in r.rhs_names)
    )
    columns, codes = read_columns(
        frame,
        (*response_names, *required_names),
        missing,
        structure.items,
        covariates=[name for name in untyped_names if name in structure.covariates],
        validate=validate_data,
        legacy=legacy,
    )
    keep_mask, preprocessing = select_usable_rows(
        columns, structure.items or structure.outcomes, required_names
    )
    group_names, group_codes = list[str](), np.zeros(0, np.int64)
    if group is not None:
        group_names, group_codes, preprocessing = _select_group_rows(
            columns[group], group_label, keep_mask, preprocessing
        )
    columns = {name: column.select_rows(keep_mask) for name, column in columns.items()}
    models = propagate_fixed_values(
        [add_default_markers(own, std_lv) for own in split_model(rewritten, group_names)]
    )
    model = replace(models[0], rows=merge_rows(row for own in models for row in own.rows))
    structure = assign_variable_roles(model, set(frame.columns))

    scales = _get_scale_indices(structure)
    item_columns = [columns[name] for name in structure.items]
    item_columns = item_columns if legacy else align_labels(item_columns, scales)
    if validate_data:
        for column in item_columns:
            validate_no_labeled_numbers(column, MAX_SCALE_POINTS)
    items, raw = _build_items(model, structure, item_columns, ordered, censored, exact_items)
    raw = raw.reshape(preprocessing.rows_used, len(items))
    if validate_data:
        _validate_categories(item_columns, scales, items, ordered, get_exempt_names(missing, codes))
    category_counts = {item.name: len(item.values) for item in items}
    validate_modifiers(
        (row for own in models for row in own.rows), structure, category_counts, exact_items
    )
    factors, outcomes = build_factors(structure, columns)
    written = remove_phantoms(structure, phantoms)
    orientation = orient_factors(model, written, raw, outcomes, reverse, legacy=legacy)
    orientation = orient_phantoms(orientation, phantoms)
    flexible = set(find_johnson_su_items(errors, model, structure)) - exact_items
    items = [
        replace(
            x, key=orientation.keys[x.name], errors="johnson_su" if x.name in flexible else "normal"
        )
        for x in items
    ]
    model = resolve_style(response_style, model, structure, items)

    formulas = collect_covariate_formulas(model, structure)
    design, matrix = build_design(list(formulas.values()), columns, len(raw), legacy=legacy)
    smooths, groupings = (
        find_smooths(model, structure, design),
        find_groupings(model, structure, columns),
    )
    formula_indices = {name: i for i, name in enumerate(formulas)}
    table = ParameterTableBuilder(
        model, structure, items, design, formula_indices, smooths, groupings, orientation.anchors
    )
    ties = find_ties(equal, partial, table.parameters() if group_names else [], structure)
    tables = list(build_block_tables(table, factors, models, group_names, ties, set(frame.columns)))
    validate_constraints(tables)
    tables = [restore_item_names(own, phantoms, structure.items) for own in tables]
    parameters = [p for own in tables for p in own.parameters]
    groups = [encode_levels(columns[grouping.column], grouping.levels) for grouping in groupings]
    group_options = {
        "group": group,
        "group_equal": equal,
        "group_partial": partial,
        "group_label": group_names,
    }
    used_rows = frame.iloc[np.flatnonzero(keep_mask)].copy()
    spec = FactorSpec(
        parsed=parsed,
        items=tuple(items),
        factors=tables[0].factors,
        reliabilities=tuple(structure.factors.index(f.lhs) for f in model.reliabilities),
        covariates=design.covariates,
        smooths=smooths,
        groupings=groupings,
        parameters=assign_priors(parameters, given_priors, orientation.expected),
        people=PersonData(
            responses=np.column_stack(
                [raw[:, :0], *(x.response_type.encode(raw[:, j]) for j, x in enumerate(items))]
            ),
            covariates=matrix,
            groups=np.column_stack([np.empty((len(raw), 0), dtype=np.int64), *groups]),
            outcomes=outcomes,
            index=used_rows.index,
        ),
        data=used_rows,
        options=_get_resolved_options(items, given_priors)
        | {"missing": codes, "std_lv": bool(std_lv), "response_style": bool(model.style)}
        | (group_options if group_names else {})
        | ({"legacy": True} if legacy else {}),
        preprocessing=replace(
            preprocessing,
            missing_answers={name: int(columns[name].is_missing.sum()) for name in response_names},
            missing_codes={name: codes[name] for name in columns if codes[name]},
            shared_missing_codes=get_shared_codes(missing),
            reference_levels={name: levels[0] for name, levels in design.levels.items()},
        ),
        design=design,
        blocks=tuple(
            Block(name, own.model, own.factors, np.flatnonzero(group_codes == g))
            for g, (name, own) in enumerate(zip(group_names, tables, strict=False))
        ),
    )
    for block in spec.block_specs if spec.blocks else ():
        validate_variation_in_group(block)
    validate_identification(
        spec, replace(model, rows=(*parsed.rows, *model.rows)) if phantoms else model, legacy=legacy
    )
    for block in spec.block_specs:
        validate_bounded_likelihood(block)
    warn_about_dropped_rows(spec.preprocessing)
    return spec


def _select_group_rows(
    column: Column, labels: Any, keep_mask: NDArray[np.bool_], preprocessing: PreprocessingSummary
) -> tuple[list[str], NDArray[np.int64], PreprocessingSummary]:
    """Return the groups' names and each row's group, and drop other groups from `keep_mask`."""
    names, codes = select_groups(column.select_rows(keep_mask), labels)
    keep_mask[keep_mask] = is_selected = codes >= 0
    validate_group_sizes(column.select_rows(keep_mask), names, codes[is_selected])
    used_count, other_count = int(is_selected.sum()), int(np.sum(~is_selected))
    counted = replace(preprocessing, rows_used=used_count, rows_of_other_groups=other_count)
    return names, codes[is_selected], counted


def _get_scale_indices(structure: VariableRoles) -> list[list[int]]:
    """Return the indices of each latent factor's items."""
    indices = {name: j for j, name in enumerate(structure.items)}
    return [[indices[name] for name in structure.get_items(f)] for f in structure.latent]


def _validate_categories(
    columns: Sequence[Column],
    scales: Sequence[Sequence[int]],
    items: Sequence[Item],
    ordered: Any,
    exempt_names: set[str],
) -> None:
    """Validate the category order. For items that `ordered` declares, a violation only warns."""
    declared_names = {
        item.name
        for item in items
        if isinstance(ordered, bool | np.bool_) or (item.kind == "ordered" and not is_auto(ordered))
    }
    validate_category_order(columns, scales, exempt_names, declared_names)
    warn_about_unused_labels([column for column in columns if column.name not in exempt_names])


def _build_items(
    model: ParsedModel,
    structure: VariableRoles,
    columns: Sequence[Column],
    ordered: Any,
    censored: Any,
    exact_items: set[str],
) -> tuple[list[Item], NDArray[np.float64]]:
    ordered, censored = (bool(x) if isinstance(x, np.bool_) else x for x in (ordered, censored))
    if not isinstance(ordered, bool) and not is_auto(ordered):
        choices = "'auto', True, False"
        ordered = parse_item_names(
            "ordered", ordered, [*structure.items, *structure.outcomes], choices
        )
        for name in (name for name in ordered if name in structure.outcomes):
            raise DataError(
                f"ordered= names the outcome {format_value(name)}, but ordered outcomes are not "
                "supported. Remove it from ordered=, to treat it as a number."
            )
    scales = _get_scale_indices(structure)
    items, raw = read_items(
        columns, scales, ordered, censored, bool(model.reliabilities), exact_items
    )
    return drop_unneeded_censoring(items, model, structure) if is_auto(censored) else items, raw


def build_factors(
    structure: VariableRoles, columns: Mapping[str, Column]
) -> tuple[tuple[Factor, ...], NDArray[np.float64]]:
    """Build the factors, and the standardized values of the observed ones."""
    row_count = len(columns[(structure.items or structure.outcomes)[0]].codes)
    factors, outcomes = [], np.full((row_count, len(structure.factors)), np.nan)
    for f, name in enumerate(structure.factors):
        if name in structure.latent:
            factors.append(Factor(name))
            continue
        values = get_numeric_values(
            columns[name], " An outcome of a regression can't be categorical."
        )
        validate_variation(columns[name])
        center, scale = compute_center_and_scale(values, name)
        factors.append(Factor(name, observed=True, center=center, scale=scale))
        outcomes[:, f] = (values - center) / scale
    return tuple(factors), outcomes


def _get_resolved_options(items: Sequence[Item], priors: Mapping[str, Prior]) -> dict[str, Any]:
    return {
        "ordered": [item.name for item in items if item.kind == "ordered"],
        "censored": {x.name: [x.floor, x.ceiling] for x in items if x.kind == "censored"},
        "errors": [item.name for item in items if item.errors == "johnson_su"],
        "reverse": [item.name for item in items if item.key < 0],
        "priors": {key: prior.to_dict() for key, prior in priors.items()},
    }
