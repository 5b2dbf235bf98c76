"""The covariates, groups and clusters of a simulated factor study."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.common.arguments import validate_count
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import format_value
from pyrelfac.data.frame import convert_to_frame, validate_columns
from pyrelfac.spec.factor.groups import MIN_GROUP_SIZE
from pyrelfac.spec.factor.two_level import MIN_CLUSTER_COUNT
from pyrelfac.spec.factor.types import WITHIN
from pyrelfac.syntax.tree import ParsedModel

DEFAULT_GROUP_COUNT = 20


def generate_covariates(
    model: ParsedModel, names: Sequence[str], n: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Generate standard normal covariates, balanced binary ``C()`` terms and balanced groups."""
    group_count = min(DEFAULT_GROUP_COUNT, n // 2)
    levels = {row.rhs: group_count for row in model.rows if row.is_random_intercept}
    for formula in model.scale_formulas.values():
        variables = [v for term in formula.terms for v in term.variables]
        levels |= {v.names[0]: 2 for v in variables if v.transform == "C"}
        levels |= {group.group: group_count for group in formula.groups}
    columns = {
        name: rng.permutation(n) % levels[name] + 1 if name in levels else rng.standard_normal(n)
        for name in names
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(n))


def _select_columns(covariates: Any, names: Sequence[str]) -> pd.DataFrame:
    frame = convert_to_frame(covariates)
    validate_columns(frame, names)
    for name in (name for name in names if frame[name].isna().any()):
        raise DataError(
            f"covariates= has missing values (gaps) in {format_value(name)}. Drop those "
            f"rows, or impute the values."
        )
    return frame[list(names)]


def _resample_indices(count: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """Select `n` of `count` indices, with near-equal repetition counts."""
    return np.arange(n) if count == n else np.resize(rng.permutation(count), n)


def build_people(
    model: ParsedModel, names: Sequence[str], n: int, covariates: Any, rng: np.random.Generator
) -> pd.DataFrame:
    """Build the columns `names` for `n` people, from `covariates` or the defaults."""
    if covariates is None:
        return generate_covariates(model, names, n, rng)
    frame = _select_columns(covariates, names)
    if len(frame) == n:
        return frame.copy()
    return frame.iloc[_resample_indices(len(frame), n, rng)].reset_index(drop=True)


def build_groups(
    model: ParsedModel,
    names: Sequence[str],
    n: int,
    covariates: Any,
    options: Mapping[str, Any],
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, list[Any]]:
    """Build `n` people with the column ``options["group"]``. Also return the groups' labels."""
    group, labels = options["group"], options.get("group_label")
    if labels is not None and (isinstance(labels, str) or not np.iterable(labels)):
        raise TypeError(f"group_label= takes a list of the groups' values, not {labels!r}.")
    if covariates is not None and group in convert_to_frame(covariates):
        source = _select_columns(covariates, list(dict.fromkeys([*names, group])))
        labels = list(source[group].unique() if labels is None else labels)
        if not (is_selected := source[group].isin(labels)).any():
            raise DataError(f"No row of covariates= has one of group_label={labels!r}.")
        frame = build_people(model, list(source), n, source[is_selected], rng)
    else:
        if labels is None:
            count = max(2, *(len(row.by_group) for row in model.rows))
            labels = [block.name for block in model.blocks] or range(1, count + 1)
        labels, frame = list(labels), build_people(model, names, n, covariates, rng)
        frame[group] = [labels[k] for k in np.arange(n) * len(labels) // n]
    for label in (x for x in labels if (frame[group] == x).sum() < MIN_GROUP_SIZE):
        raise ValueError(
            f"With n={n}, group {format_value(label)} has {(frame[group] == label).sum()} people, "
            f"but needs at least {MIN_GROUP_SIZE}. n counts the people of all groups."
        )
    return frame, labels


def build_clusters(
    model: ParsedModel,
    names: Sequence[str],
    n: int,
    covariates: Any,
    cluster: str,
    cluster_size: int | None,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Build the rows of `n` clusters, which the column `cluster` numbers from 1."""
    validate_count("n, the number of clusters,", n, MIN_CLUSTER_COUNT)
    names = [name for name in names if name != cluster]
    if covariates is None:
        if cluster_size is None:
            raise ValueError("cluster= needs cluster_size=, the number of rows in each cluster.")
        codes = np.arange(n).repeat(cluster_size)
        between = [name for name in names if name in _find_between_names(model)]
        frame = generate_covariates(model, [x for x in names if x not in between], len(codes), rng)
        frame[between] = generate_covariates(model, between, n, rng).to_numpy()[codes]
    else:
        source = convert_to_frame(covariates)
        source = _select_columns(source, [*names, *[cluster] * (cluster in source)])
        members = [np.arange(len(source))]
        if cluster in source:
            members = list(source.groupby(cluster, sort=False, observed=True).indices.values())
        rows = [members[k] for k in _resample_indices(len(members), n, rng)]
        if cluster_size is not None:
            rows = [x[np.sort(_resample_indices(len(x), cluster_size, rng))] for x in rows]
        codes = np.arange(n).repeat([len(x) for x in rows])
        frame = source.iloc[np.concatenate(rows)].reset_index(drop=True)
    return frame.assign(**{cluster: codes + 1})[[cluster, *names]]


def _find_between_names(model: ParsedModel) -> set[str]:
    """Find the variables of sd() lines and of the block of level 2."""
    blocks = (block for block in model.blocks if block.name not in ("1", WITHIN))
    names = {name for block in blocks for row in block.rows for name in row.rhs_names}
    return names | {name for formula in model.factor_sds for name in formula.names}
