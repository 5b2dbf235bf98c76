"""Conditional omega at the factor scores and covariates of new rows."""

from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.analysis.blocks import merge_rows, select_blocks, stack_blocks
from pyrelfac.analysis.omega.conditional import ConditionalPredictor, Conditions
from pyrelfac.analysis.omega.scales import get_factor_units, get_scales
from pyrelfac.analysis.tables import concat_by_factor
from pyrelfac.common.arguments import validate_prob
from pyrelfac.common.arrays import Array, Index
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_list, format_value, normalize_name
from pyrelfac.data.columns import get_numeric_values, read_column
from pyrelfac.data.frame import convert_to_frame, validate_columns
from pyrelfac.models.draws import Draws
from pyrelfac.spec.factor.encode import encode_new_data, find_block_rows
from pyrelfac.spec.factor.types import FactorSpec


def build_prediction_table(
    draws: Draws,
    newdata: Any,
    *,
    new_person: bool = False,
    kind: str = "omega1",
    scale: str = "observed",
    prob: float = 0.95,
    seed: int = 0,
) -> pd.DataFrame:
    """Build the table of `Fit.predict`. `seed` is used only if `new_person` is true."""
    validate_prob(prob)
    spec = draws.spec.block_specs[0] if draws.spec.cluster_column else draws.spec
    frame = convert_to_frame(newdata)
    _validate_column_names(spec, frame)
    blocks = select_blocks(draws, None)
    factors = {
        f: _read_factor_scores(blocks[0], f, frame)
        for f, factor in enumerate(spec.factors)
        if factor.name in frame.columns
    }
    people = encode_new_data(
        spec, frame, responses=False, covariates=_find_required_covariates(spec, set(factors))
    )
    conditions = Conditions(factors, people.covariates, people.groups)

    def predict_rows(block: Draws, rows: Index | slice) -> pd.DataFrame:
        tables = {
            subscale.name: ConditionalPredictor(block, subscale, kind, scale).predict(
                conditions.select_rows(rows), new_person=new_person, prob=prob, seed=seed
            )
            for subscale in get_scales(block.spec, kind)
        }
        return concat_by_factor(tables, frame.index[rows], "row")

    if spec.group_column is None:
        return predict_rows(blocks[0], slice(None))
    if spec.group_column not in frame.columns:
        return stack_blocks(spec, [predict_rows(block, slice(None)) for block in blocks])
    rows = find_block_rows(spec, frame)
    pairs = zip(blocks, rows, strict=True)
    return merge_rows([predict_rows(block, own) for block, own in pairs if own.size], rows)


def _find_required_covariates(spec: FactorSpec, conditioned: set[int]) -> list[int]:
    """List the covariates that affect a reliability factor, directly or through a factor's mean."""
    factor_count = len(spec.factors)
    required = {p.column for _, p in spec.get_parameters("rel_slope")}
    rel_predictors = {p.column for _, p in spec.get_parameters("rel_path")}
    pairs = [(p.row, p.column) for _, p in spec.get_parameters("correlation")]
    predicts_disturbance = bool(conditioned) and any(
        row >= factor_count > column for row, column in pairs
    )
    relevant_factors = (
        conditioned | rel_predictors
        if predicts_disturbance or rel_predictors - conditioned
        else set()
    )
    for _, path in sorted(spec.get_parameters("path"), key=lambda pair: -pair[1].row):
        if path.row in relevant_factors:
            relevant_factors.add(path.column)
    return sorted(
        required
        | {p.column for _, p in spec.get_parameters("factor_slope") if p.row in relevant_factors}
    )


def _validate_column_names(spec: FactorSpec, frame: pd.DataFrame) -> None:
    """Reject misspelled optional columns, which would otherwise be integrated out silently."""
    optional = [*(f.name for f in spec.factors), *(g.column for g in spec.groupings)]
    optional += [spec.group_column] if spec.group_column else []
    valid_names = [*optional, *spec.get_source_columns(range(len(spec.covariates)))]
    absent = {normalize_name(name): name for name in optional if name not in frame.columns}
    for column in frame.columns:
        if normalize_name(column) in absent and column not in (*valid_names, *spec.data.columns):
            raise DataError(
                f"newdata has a column {format_value(column)}. Did you mean "
                f"{format_value(absent[normalize_name(column)])}? Rename it, or drop it."
            )
    if len(frame.columns) and frame.columns.intersection(valid_names).empty:
        raise DataError(
            f"newdata has none of the predictors of omega: "
            f"{format_list(map(format_value, valid_names))}. To compute omega from item "
            f"responses, call scores(newdata)."
        )


def _read_factor_scores(reference: Draws, index: int, frame: pd.DataFrame) -> Array:
    factor = reference.spec.factors[index]
    validate_columns(frame, [factor.name])
    column = read_column(frame[factor.name], factor.name)
    values = get_numeric_values(column)
    if (missing_mask := np.isnan(values)).any():
        raise DataError(
            f"Column {format_value(factor.name)} is missing in row "
            f"{format_value(frame.index[missing_mask].tolist()[0])} "
            "of newdata. Supply a value, or drop the column to marginalize over the factor."
        )
    # A curve's input is on the reference group's scale.
    center, unit = (float(x.mean()) for x in get_factor_units(reference, index))
    for smooth in (smooth for smooth in reference.spec.smooths if smooth.factor == index):
        half_width = smooth.boundary * unit
        if (out_of_range := values[np.abs(values - center) > half_width]).size:
            raise DataError(
                f"Column {format_value(factor.name)} has "
                f"{column.format_occurrences(float(out_of_range[0]))}, beyond the boundary of "
                f"gp({factor.name}), whose domain is {center - half_width:.4g} to "
                f"{center + half_width:.4g}. Pass values inside it: the scores have mean "
                f"{center:.4g} and SD {unit:.4g}."
            )
    return values
