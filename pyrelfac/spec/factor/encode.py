"""Encode new rows with the fitted model's preprocessing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_count, format_list, format_value
from pyrelfac.data.columns import Column, encode_levels, get_levels, get_numeric_values, read_column
from pyrelfac.data.frame import convert_to_frame
from pyrelfac.data.labels import align_labels
from pyrelfac.data.missing import read_columns, validate_new_values
from pyrelfac.spec.factor.items import encode_new_responses
from pyrelfac.spec.factor.types import FactorSpec, PersonData

# How far a new value may lie beyond the fitted range, in multiples of that range.
MAX_EXTRAPOLATION = 3


def encode_new_data(
    spec: FactorSpec,
    newdata: Any,
    *,
    responses: bool = True,
    covariates: Iterable[int] | None = None,
) -> PersonData:
    """Encode `newdata` on the fitted model's scales, without dropping any row.

    Parameters
    ----------
    responses
        Whether to read the items, which are then required, and any observed outcomes.
        If False, they are NaN.
    covariates
        The indices of the covariates to compute; all by default. Only their columns are required,
        and the other covariates are 0, their mean. A group that is absent or missing is -1.
    """
    spec, frame = spec.pooled, convert_to_frame(newdata)
    covariate_indices = list(range(len(spec.covariates)) if covariates is None else covariates)
    predictors = list(spec.get_source_columns(covariate_indices))
    observed = [f.name for f in spec.factors if f.observed and f.name in frame.columns]
    response_names = [*(item.name for item in spec.items), *observed] if responses else []
    groups = [group.column for group in spec.groupings if group.column in frame.columns]
    names = [*response_names, *predictors, *groups]
    codes = {name: spec.options["missing"][name] for name in names}
    columns, _ = read_columns(
        frame,
        names,
        {k: v for k, v in codes.items() if k in frame.columns},
        validate=False,
        legacy=spec.design.legacy,
    )
    _validate_known_identifiers(spec, frame, columns, [*spec.design.levels, *groups])
    _validate_no_missing_values(columns[name] for name in predictors)

    row_count = len(frame)
    people = PersonData(
        responses=np.full((row_count, len(spec.items)), np.nan),
        covariates=spec.design.encode(columns, covariate_indices, row_count),
        groups=np.full((row_count, len(spec.groupings)), -1, dtype=np.int64),
        outcomes=np.full((row_count, len(spec.factors)), np.nan),
        index=frame.index,
    )
    _validate_gp_boundaries(spec, people.covariates, columns)
    for c in covariate_indices:
        sources = [columns[name] for name in spec.covariates[c].columns]
        _validate_range(people.covariates[:, c], spec.people.covariates[:, c], sources)
    for g, group in enumerate(spec.groupings):
        if group.column in groups:
            people.groups[:, g] = encode_levels(columns[group.column], group.levels)
    if responses:
        _encode_responses(people, spec, columns)
    return people


def find_block_rows(spec: FactorSpec, newdata: Any) -> list[NDArray[np.int64]]:
    """Find the indices of the rows of `newdata` that belong to each of ``spec.block_specs``."""
    frame, name = convert_to_frame(newdata), spec.group_column
    if name is None:
        return [np.arange(len(frame))]
    missing = {name: spec.options["missing"][name]} if name in frame.columns else {}
    columns, _ = read_columns(frame, [name], missing, validate=False)
    _validate_known_identifiers(spec, frame, columns, [name])
    _validate_no_missing_values(columns.values())
    codes = encode_levels(columns[name], [block.name for block in spec.blocks])
    return [np.flatnonzero(codes == g) for g in range(len(spec.blocks))]


def _encode_responses(people: PersonData, spec: FactorSpec, columns: Mapping[str, Column]) -> None:
    fitted = {
        name: read_column(spec.data[name], name).mask_values(spec.options["missing"][name])
        for name in columns
    }
    for name, column in columns.items():
        validate_new_values(column, fitted[name])
    item_columns = [fitted[item.name] for item in spec.items]
    if not spec.design.legacy:
        loadings = [p for _, p in spec.get_parameters("loading")]
        scales = [[p.row for p in loadings if p.lhs == name] for name in spec.parsed.factors]
        item_columns = align_labels(item_columns, scales)
    for j, item in enumerate(spec.items):
        people.responses[:, j] = encode_new_responses(item, columns[item.name], item_columns[j])
        _validate_range(people.responses[:, j], spec.people.responses[:, j], [columns[item.name]])
    for f, factor in enumerate(spec.factors):
        if factor.observed and factor.name in columns:
            values = get_numeric_values(columns[factor.name])
            people.outcomes[:, f] = (values - factor.center) / factor.scale
            _validate_range(
                people.outcomes[:, f], spec.people.outcomes[:, f], [columns[factor.name]]
            )


def _validate_known_identifiers(
    spec: FactorSpec, frame: pd.DataFrame, columns: Mapping[str, Column], names: Iterable[str]
) -> None:
    """Validate that a text level is spelled as in the fitted text: "1.10" is not "1.1"."""
    for name in (name for name in names if name in columns and not spec.design.legacy):
        fitted = read_column(spec.data[name], name) if _is_text(spec.data[name]) else None
        if fitted and (columns[name].verbatim or (fitted.verbatim and _is_text(frame[name]))):
            encode_levels(columns[name], get_levels(fitted), exact=True)


def _is_text(series: pd.Series) -> bool:
    return all(isinstance(value, str) for value in series.dropna().unique())


def _validate_range(
    values: NDArray[np.float64], fitted: NDArray[np.float64], sources: Sequence[Column]
) -> None:
    """Validate that `values`, computed from `sources`, are not far outside the `fitted` range."""
    low, high = np.nanmin(fitted), np.nanmax(fitted)
    distances = np.maximum(low - values, values - high) / (high - low)
    if (rows := np.flatnonzero(distances > MAX_EXTRAPOLATION)).size:
        location = format_list(
            f"{format_value(x.name)} has {x.format_occurrences(x.get_value(rows[0]))}"
            for x in sources
        )
        raise DataError(
            f"Column {location} of the new data, far outside the fitted range: the model's term "
            f"lies {distances[rows[0]]:,.1f} times that range beyond it, above the limit of "
            f"{MAX_EXTRAPOLATION}. Use the units of the fitted data, or drop those rows."
        )


def _validate_no_missing_values(columns: Iterable[Column]) -> None:
    for column in columns:
        if (missing_mask := column.is_missing).any():
            raise DataError(
                f"Column {format_value(column.name)} is missing in "
                f"{format_count(int(missing_mask.sum()), 'row')} of the new data (first in row "
                f"{format_value(column.index[missing_mask].tolist()[0])}). Supply the values, or "
                "drop those rows."
            )


def _validate_gp_boundaries(
    spec: FactorSpec, matrix: NDArray[np.float64], columns: Mapping[str, Column]
) -> None:
    for smooth in spec.smooths:
        if smooth.covariate is None:
            continue
        if (rows := np.flatnonzero(np.abs(matrix[:, smooth.covariate]) > smooth.boundary)).size:
            covariate = spec.covariates[smooth.covariate]
            column, half_width = columns[covariate.name], smooth.boundary * covariate.scale
            raise DataError(
                f"Column {format_value(column.name)} has "
                f"{column.format_occurrences(column.get_value(rows[0]))}, "
                f"beyond the boundary of gp({column.name}), which is defined from "
                f"{covariate.center - half_width:.4g} to {covariate.center + half_width:.4g}. Use "
                "values within that range."
            )
