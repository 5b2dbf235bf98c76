"""Convert `Draws` to draws of the free variables of the PyMC model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pyrelfac.backends.numpy.backend import NumpyBackend
from pyrelfac.backends.pymc.backend import get_imputed_name, order_scores
from pyrelfac.backends.pymc.graph import PymcGraph
from pyrelfac.backends.pymc.priors import split_by_family
from pyrelfac.common.arrays import Array, Index, iterate_draw_blocks, split_by_sizes, stack_chains
from pyrelfac.common.linalg import Vector, cholesky, select_submatrix, solve_lower
from pyrelfac.models.draws import Draws
from pyrelfac.models.factor.definition import ScoreSite
from pyrelfac.models.mixed import GroupingSite, get_standardized_effects
from pyrelfac.models.priors import PriorSite
from pyrelfac.models.sites import EffectSite, LatentSite, ObservedSite

# A GP weight with a smaller prior SD has underflowed, and says nothing about its z.
_MIN_SD = 1e-140


def export_draws(
    graph: PymcGraph, draws: Draws[Any], stats: Mapping[str, NDArray], rng: np.random.Generator
) -> xr.DataTree:
    """Return `draws` and `stats` as `pm.sample` would for the model of `graph`."""
    shape, model = draws.parameter.shape[:2], graph.model
    indices, blocks = np.arange(shape[0] * shape[1]), []
    for block in iterate_draw_blocks(len(indices), len(draws.spec.data)):
        backend = _InverseBackend(draws, indices[block], rng)
        graph.define(backend, draws.spec)
        blocks.append(backend.free_values)

    def build_dataset(arrays: Mapping[str, NDArray], *leading: str) -> xr.Dataset:
        dims = {name: (*leading, *model.named_vars_to_dims.get(name, ())) for name in arrays}
        labels = model.coords | {"chain": range(shape[0]), "draw": range(shape[1])}
        coords = {dim: list(labels[dim]) for own in dims.values() for dim in own}
        return xr.Dataset({name: (dims[name], x) for name, x in arrays.items()}, coords)

    posterior = {
        name: np.concatenate([block[name] for block in blocks]).reshape(*shape, *first.shape[1:])
        for name, first in blocks[0].items()
    }
    groups = {
        "posterior": build_dataset(posterior, "chain", "draw"),
        "sample_stats": build_dataset(stats, "chain", "draw"),
        "observed_data": build_dataset(graph.observations),
        "constant_data": build_dataset(graph.data),
    }
    return xr.DataTree.from_dict(groups)


class _InverseBackend(NumpyBackend):
    """Runs a definition at some stacked draws, and solves each site for its free variables."""

    def __init__(self, draws: Draws[Any], indices: Index, rng: np.random.Generator) -> None:
        self._draws, self._indices = draws, indices
        super().__init__(rng, values=list(stack_chains(draws.parameter)[indices].T[:, :, None]))
        self.free_values: dict[str, Array] = {}

    def _select(self, name: str) -> Array:
        return stack_chains(self._draws.arrays[name + self.suffix])[self._indices].astype(float)

    def sample(self, site: PriorSite) -> Vector:
        values = super().sample(site)
        for name, indices in split_by_family(site).items():
            self.free_values[name] = np.hstack([values[k] for k in indices])
        return values

    def sample_effects(self, site: EffectSite) -> list[Vector]:
        blocks, scaled = split_by_sizes(list(self._select(site.name).T[:, :, None]), site.sizes), []
        for block, sds in zip(blocks, site.sds, strict=True):
            effects, sds = np.hstack(block), np.hstack(sds) if isinstance(sds, list) else sds
            z = self.rng.standard_normal(effects.shape)
            if site.name == "group_effect":
                # Centering removed the effects' mean, which the data say nothing about.
                deviations = effects - effects.mean(axis=1, keepdims=True)
                scaled.append(deviations / sds + z.mean(axis=1, keepdims=True))
            else:
                scaled.append(np.divide(effects, sds, out=z, where=sds > _MIN_SD))
        if scaled:
            self.free_values[f"{site.name}_z{self.suffix}"] = np.hstack(scaled)
        return blocks

    def sample_latent(self, site: LatentSite) -> Vector:
        if isinstance(site, ScoreSite):
            return self._invert_scores(site)
        if isinstance(site, GroupingSite):
            effects = get_standardized_effects(self._draws, site.grouping, self._indices)
        else:
            effects = self._select(site.name)
        values = list(np.unstack(effects, axis=-1))
        white = solve_lower(site.cholesky_factor, values)
        self.free_values[f"{site.name}_z{self.suffix}"] = np.stack(white, axis=-1)
        return values

    def _invert_scores(self, site: ScoreSite) -> Vector:
        scores, rel_scores = (
            list(np.unstack(self._select(x), axis=-1)) for x in ("score", "rel_score")
        )
        values = scores + [
            r - offset - site.equations.predict_rel_from_factors(k, scores)
            for k, (r, offset) in enumerate(zip(rel_scores, site.rel_offsets, strict=True))
        ]
        order = order_scores(site)[0]
        lower = cholesky(select_submatrix(site.covariance, order, order))
        white = solve_lower(lower, [values[k] - site.mean[k] for k in order])
        z = dict(zip(order, white, strict=True))
        for f in (f for f, factor in enumerate(site.equations.spec.factors) if factor.observed):
            imputed = z.pop(f)[:, np.isnan(site.people.outcomes[:, f])]
            if imputed.size:
                self.free_values[get_imputed_name(f) + self.suffix] = imputed
        if z:
            self.free_values[f"score_z{self.suffix}"] = np.stack(list(z.values()), axis=-1)
        return values

    def observe(self, site: ObservedSite) -> None:
        """Skip the responses, which are no free variables."""
