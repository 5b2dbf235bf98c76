"""The specification of a model for simulation, built without observed responses."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.analysis.simulation.design import build_clusters, build_groups, build_people
from pyrelfac.common.arguments import validate_count
from pyrelfac.data.rows import MIN_ROW_COUNT
from pyrelfac.spec.factor.groups import validate_group_column
from pyrelfac.spec.factor.items import MAX_CATEGORIES, parse_item_names
from pyrelfac.spec.factor.observed import rewrite_observed_variables
from pyrelfac.spec.factor.roles import VariableRoles, assign_variable_roles
from pyrelfac.spec.factor.two_level import build_spec
from pyrelfac.spec.factor.types import Factor, FactorSpec, Item
from pyrelfac.syntax import parse_model
from pyrelfac.syntax.tree import STYLE, ParsedModel

MAX_RESPONSE_COUNT = 50_000_000
# With this many rows, placeholder responses contain every category and pass data validation.
_MIN_PLACEHOLDER_ROW_COUNT = 100


def build_template_spec(
    text: str,
    n: int,
    covariates: Any,
    categories: Any,
    keys: Collection[str],
    rng: np.random.Generator,
    structure: Mapping[str, Any],
    cluster_size: int | None = None,
) -> FactorSpec:
    """Build the spec for `n` people, with unscaled items and only the covariates as `data`.

    `build_spec` runs on placeholder responses, so simulation and fitting interpret `text`
    identically. Errors are normal and there is no style factor, unless the `keys` of ``values=``
    name their parameters. `structure` holds the options of groups or clusters. With clusters, `n`
    counts those.
    """
    model, n = parse_model(text), validate_count("n", n, MIN_ROW_COUNT)
    roles = _get_variable_roles(model)
    if cluster_size is not None:
        cluster_size = validate_count("cluster_size", cluster_size, 2)
    _validate_response_count(n, n * (cluster_size or 1), roles)
    counts = _parse_category_counts(categories, roles.items)
    names = [*roles.covariates, *(name for x in model.factor_sds for name in x.names)]
    names = list(dict.fromkeys(names))
    for option in (x for x in ("group", "cluster") if not isinstance(structure.get(x, ""), str)):
        raise TypeError(f"{option}= takes the name of a column, not {structure[option]!r}.")
    if "cluster" in structure:
        if structure["cluster"] in (*roles.items, *roles.factors):
            raise ValueError(f"cluster={structure['cluster']!r} is a variable of the model.")
        frame = build_clusters(model, names, n, covariates, structure["cluster"], cluster_size, rng)
        _validate_response_count(n, len(frame), roles)
    elif cluster_size is not None:
        raise ValueError("cluster_size= needs a name for the clusters' column, as in cluster='id'.")
    elif "group" in structure:
        validate_group_column(structure["group"], roles)
        frame, labels = build_groups(model, names, n, covariates, structure, rng)
        structure = {**structure, "group_label": labels}
    else:
        frame = build_people(model, names, n, covariates, rng)
    spec = build_placeholder_spec(
        text,
        frame,
        counts,
        **structure,
        errors="johnson_su"
        if any(key.startswith(("error_", "error(")) for key in map(str, keys))
        else "normal",
        response_style=bool(model.style)
        or any(key.startswith(("style_", STYLE)) for key in map(str, keys)),
    )
    blocks = [
        replace(x, base=x.base and _remove_units(x.base), rows=x.rows[x.rows < len(frame)])
        for x in spec.blocks
    ]
    return replace(
        _remove_units(spec),
        people=replace(spec.people.take(np.arange(len(frame))), index=frame.index),
        data=frame,
        blocks=tuple(replace(x, factors=_reset_scales(x.factors)) for x in blocks),
    )


def _validate_response_count(n: int, row_count: int, roles: VariableRoles) -> None:
    if row_count * len(roles.items) > MAX_RESPONSE_COUNT:
        raise ValueError(
            f"n={n:,} with {len(roles.items)} items exceeds the limit of "
            f"{MAX_RESPONSE_COUNT:,} responses. Simulate fewer people per call."
        )


def _reset_scales[T: (Item, Factor)](variables: Sequence[T]) -> tuple[T, ...]:
    return tuple(replace(x, center=0.0, scale=1.0) for x in variables)


def _remove_units(spec: FactorSpec) -> FactorSpec:
    return replace(spec, items=_reset_scales(spec.items), factors=_reset_scales(spec.factors))


def build_placeholder_spec(
    text: str, covariates: pd.DataFrame, category_counts: Mapping[str, int], **options: Any
) -> FactorSpec:
    """Call `build_spec` with `options`, on `covariates` and valid placeholder responses."""
    size, roles = len(covariates), _get_variable_roles(parse_model(text))
    if (group := options.get("group")) in covariates:
        size = int(covariates.groupby(group, observed=True).size().min())
    rows = np.tile(np.arange(len(covariates)), -(-_MIN_PLACEHOLDER_ROW_COUNT // size))
    frame = covariates.iloc[rows].reset_index(drop=True)
    responses = _generate_placeholders(roles, category_counts, len(frame))
    if cluster := options.get("cluster"):
        outcomes = list(roles.outcomes)
        responses[outcomes] = responses[outcomes].groupby(frame[cluster]).transform("first")
    return build_spec(
        text,
        frame.join(responses),
        ordered=list(category_counts),
        censored=False,
        reverse=[],
        missing=[],
        std_lv=True,
        **options,
    )


def _get_variable_roles(model: ParsedModel) -> VariableRoles:
    rewritten, phantoms = rewrite_observed_variables(model, ())
    if not model.factors or phantoms or rewritten.modeled_columns:
        raise ValueError(
            "Simulation needs a factor, and supports neither an item in a structural relation nor "
            "a covariate with a stated mean, variance or covariance. For data from a fitted model, "
            "call fit.posterior_predictive()."
        )
    names = {name for row in model.rows for name in (row.lhs, *row.rhs_names)}
    names |= {name for formula in model.scale_formulas.values() for name in formula.names}
    return assign_variable_roles(model, names - set(model.factors))


def _parse_category_counts(categories: Any, items: Sequence[str]) -> dict[str, int]:
    """Validate `categories`, and return the category count of each ordinal item."""
    if categories is None:
        return {}
    counts = categories if isinstance(categories, Mapping) else dict.fromkeys(items, categories)
    parse_item_names("categories", list(counts), items, "a number, a dict of numbers by item,")
    for count in counts.values():
        if validate_count("The number of categories", count, 2) > MAX_CATEGORIES:
            raise ValueError(
                f"categories must be at most {MAX_CATEGORIES} for an ordered item, not {count}."
            )
    return dict(counts)


def _generate_placeholders(roles: VariableRoles, counts: Mapping[str, int], n: int) -> pd.DataFrame:
    rng, names = np.random.default_rng(0), [*roles.items, *roles.outcomes]
    values = rng.standard_normal((n, 1)) + rng.standard_normal((n, len(names)))
    frame = pd.DataFrame(values, columns=names)
    for name, count in counts.items():
        frame[name] = pd.qcut(frame[name], count, labels=False) + 1
    return frame
