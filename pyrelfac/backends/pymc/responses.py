"""Items and outcomes as observed PyMC variables, in the data's units."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pyrelfac.backends.pymc.ops import as_float, stack_matrix, stack_vector
from pyrelfac.common.arrays import Array, split_by_sizes
from pyrelfac.common.linalg import select_submatrix
from pyrelfac.common.ops import Value
from pyrelfac.families.errors import ErrorDistribution, JohnsonSUError, NormalError
from pyrelfac.models.factor.likelihood import ItemSite
from pyrelfac.spec.factor.types import Item


def get_observed_values(item: Item, encoded: Array) -> Array:
    """Return what PyMC observes: the raw value or, for an ordinal item, the category's index."""
    if item.response_type.is_ordinal:
        return encoded
    raw = item.response_type.decode(encoded)
    # pm.Censored compares with its limits exactly, and decoding rounds.
    for limit in (limit for limit in (item.floor, item.ceiling) if limit is not None):
        raw = np.where(encoded == item.response_type.encode(limit), limit, raw)
    return raw


def observe_item(name: str, site: ItemSite, j: int, rows: Any, dim: str) -> None:
    """Add item `j`, whose error is independent, for the people in `rows`."""
    item, people = site.items[j], np.zeros(len(site.columns[j]))
    mean, sd = ((x + people)[rows] for x in (site.means[j], np.exp(-site.log_precisions[j])))
    options = {"observed": get_observed_values(item, site.columns[j][rows]), "dims": dim}
    if not site.errors[j].is_normal:
        _observe_custom(name, site, [j], rows, options)
        return
    if item.response_type.is_ordinal:
        thresholds = stack_vector(site.thresholds[j])
        pm.OrderedProbit(name, mean, thresholds, sd, compute_p=False, **options)
        return
    arguments = {"mu": item.center + item.scale * mean, "sigma": item.scale * sd}
    if item.response_type.is_exact:
        pm.Normal(name, **arguments, **options)
    else:
        pm.Censored(name, pm.Normal.dist(**arguments), item.floor, item.ceiling, **options)


def observe_block(
    name: str, site: ItemSite, block: list[int], rows: Any, dims: tuple[str, str]
) -> None:
    """Add items whose errors correlate, as a (person, item) variable that is NaN where missing."""
    observed = np.column_stack([get_observed_values(site.items[j], site.columns[j]) for j in block])
    # As a constant, its NaNs are not imputed.
    _observe_custom(name, site, block, rows, {"observed": as_float(observed[rows]), "dims": dims})


def _observe_custom(
    name: str, site: ItemSite, block: list[int], rows: Any, options: dict[str, Any]
) -> None:
    """Add the items in `block` with the site's own density. One item has no item axis."""
    items, people = [site.items[j] for j in block], np.zeros((len(site.columns[0]), 1))
    sizes, size = [len(site.thresholds[j]) for j in block], len(block)

    def build_errors(shapes: Value) -> list[ErrorDistribution]:
        return [
            NormalError()
            if site.errors[j].is_normal
            else JohnsonSUError(*shapes.reshape((size, 2))[k])
            for k, j in enumerate(block)
        ]

    def compute_log_density(
        value: Value,
        means: Value,
        log_precisions: Value,
        correlation: Value,
        thresholds: Value,
        shapes: Value,
        noise: Value,
    ) -> TensorVariable:
        value = value if size > 1 else value[:, None].astype(float)
        is_observed, responses = 1.0 - pt.isnan(value).astype(float), []
        for j, item in enumerate(items):
            column, response_type = value[:, j], item.response_type
            encoded = column if response_type.is_ordinal else response_type.encode(column)
            encoded = pt.where(is_observed[:, j], encoded, 0.0)
            responses.append(response_type.split(encoded, is_observed[:, j]))
        correlation, thresholds = correlation.reshape((size, size)), thresholds.ravel()
        return replace(
            site,
            items=items,
            means=[means[:, j] for j in range(size)],
            log_precisions=[log_precisions[:, j] for j in range(size)],
            thresholds=split_by_sizes([thresholds[k] for k in range(sum(sizes))], sizes),
            correlation=[[correlation[i, j] for j in range(size)] for i in range(size)],
            errors=build_errors(shapes),
            noise={k: noise[:, k] for k, j in enumerate(block) if j in site.noise},
        ).compute_log_density(responses)

    def draw(
        means: Value,
        log_precisions: Value,
        correlation: Value,
        thresholds: Value,
        shapes: Value,
        *_: Value,
    ) -> TensorVariable:
        lower = pt.linalg.cholesky(correlation.reshape((size, size)))
        normals = pm.Normal.dist(shape=means.shape) @ lower.T
        errors = stack_vector(
            [x.from_normal(normals[:, j]) for j, x in enumerate(build_errors(shapes))]
        )
        latent, columns = means + pt.exp(-log_precisions) * errors, []
        for j, (item, end) in enumerate(zip(items, np.cumsum(sizes), strict=True)):
            if item.response_type.is_ordinal:
                own = thresholds.ravel()[end - sizes[j] : end]
                columns.append((latent[:, j, None] > own).sum(axis=1).astype(float))
            else:
                low = as_float(-np.inf if item.floor is None else item.floor)
                high = as_float(np.inf if item.ceiling is None else item.ceiling)
                columns.append(pt.clip(item.response_type.decode(latent[:, j]), low, high))
        return stack_vector(columns) if size > 1 else columns[0]

    pm.CustomDist(
        name,
        (stack_vector([site.means[j] for j in block]) + people)[rows],
        (stack_vector([site.log_precisions[j] for j in block]) + people)[rows],
        stack_matrix(select_submatrix(site.correlation, block, block)),
        stack_vector([x for j in block for x in site.thresholds[j]] or [0.0]),
        stack_matrix([[site.errors[j].tail, site.errors[j].skew] for j in block]),
        (stack_vector([site.noise.get(j, 0.0) for j in block]) + people)[rows],
        logp=compute_log_density,
        dist=draw,
        signature=f"(k),(k),(k,k),(t),(k,p),(k)->{'(k)' if size > 1 else '()'}",
        class_name="CorrelatedItems" if size > 1 else "JohnsonSUItem",
        **options,
    )
