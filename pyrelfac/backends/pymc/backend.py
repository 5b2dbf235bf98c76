"""The backend that turns a model definition into a generative PyMC model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pyrelfac.backends.pymc.joint_priors import create_joint_prior
from pyrelfac.backends.pymc.ops import as_float, stack_matrix, stack_vector
from pyrelfac.backends.pymc.outcome import observe_outcome
from pyrelfac.backends.pymc.priors import create_prior, split_by_family
from pyrelfac.backends.pymc.responses import observe_block, observe_item
from pyrelfac.backends.pymc.signs import InitialValues
from pyrelfac.common.arrays import make_coords
from pyrelfac.common.linalg import Matrix, Vector, cholesky, dot, select_submatrix, solve_lower
from pyrelfac.common.ops import Value
from pyrelfac.models.backend import Backend
from pyrelfac.models.factor.definition import ScoreSite
from pyrelfac.models.factor.likelihood import ItemSite
from pyrelfac.models.mixed import OutcomeSite
from pyrelfac.models.priors import JointPriorSite, PriorSite
from pyrelfac.models.sites import Deterministic, EffectSite, LatentSite, ObservedSite
from pyrelfac.spec.base import Dimensions, ModelSpec
from pyrelfac.spec.factor.types import FactorSpec, qualify_dim

# An outcome is named before these, and PyMC's results use the last two as dimensions.
_RESERVED_NAMES = ("score", "rel_score", "factor", "rel_factor", "row", "model_id", "chain", "draw")


def get_imputed_name(factor: int) -> str:
    """Name the standard normal variable behind the missing values of an observed factor."""
    return f"missing_outcome_{factor}_z"


def order_scores(site: ScoreSite) -> tuple[list[int], int]:
    """Order the variables of `site` for conditioning, and count those that precede ``score``.

    Outcomes that predict no latent factor come last, so that they are drawn given ``score``.
    """
    factors = site.equations.spec.factors
    end = 1 + max((f for f, factor in enumerate(factors) if not factor.observed), default=-1)
    leading = [*range(end), *range(len(factors), len(site.mean))]
    return [*leading, *range(end, len(factors))], len(leading)


class PymcBackend(Backend):
    """Adds each site to the active ``pm.Model``. `outputs` has a tensor per deterministic."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._spec, self._model, self._starts = spec, pm.modelcontext(None), InitialValues(spec)
        for kind in dict.fromkeys(p.kind for p in spec.parameters):
            self._add_dim(f"{kind}_name", [p.qualified_name for _, p in spec.get_parameters(kind)])

    @contextmanager
    def plate(self, spec: FactorSpec) -> Iterator[None]:
        pooled, self._spec = self._spec, spec
        with super().plate(spec):
            yield
        self._spec = pooled

    def _add_dim(self, name: str, labels: Sequence[Any] | pd.Index) -> str:
        """Add a dimension, unless it exists. Lists of the same parameters share one."""
        name = qualify_dim(name, self._spec) if isinstance(self._spec, FactorSpec) else name
        values = tuple(make_coords(pd.Index(labels), name)[name].tolist())
        for other, known in self._model.coords.items():
            if other == name or (known == values and f"{other}{name}".count("_name") == 2):
                return other
        self._model.add_coord(name, values)
        return name

    def _add_dims(self, dimensions: Dimensions) -> tuple[str, ...]:
        return tuple(self._add_dim(name, labels) for name, labels in dimensions.items())

    def _get_unused_name(self, column: str) -> str:
        """Name a column's variable. A slash would make a path in an ``xarray.DataTree``."""
        name = column.replace("/", "_").replace("::", "_") + self.suffix
        while name in (*_RESERVED_NAMES, *self._model.named_vars, *self._model.coords):
            name += "_observed"
        return name

    def _select_people(self, name: str, labels: pd.Index, mask: np.ndarray) -> tuple[Any, str]:
        """Return an index of the people in `mask`, and their dimension."""
        if mask.all():
            return slice(None), "person" + self.suffix
        coordinates = np.asarray(make_coords(labels)["person"])[mask]
        dim = self._add_dim(self._get_unused_name(f"{name}_person"), coordinates)
        return np.flatnonzero(mask), dim

    def sample(self, site: PriorSite) -> Vector:
        values: Vector = [0.0] * len(site.rows)
        for name, indices in split_by_family(site).items():
            parameters = [site.rows[k][1] for k in indices]
            dim = self._add_dim(f"{name}_name", [p.qualified_name for p in parameters])
            if isinstance(site, JointPriorSite):
                variable = create_joint_prior(site, dim, self._starts.signs)
            else:
                variable = create_prior(name, parameters, dim, self._starts.signs)
            for index, k in enumerate(indices):
                values[k] = variable[index]
        return values

    def sample_effects(self, site: EffectSite) -> list[Vector]:
        if not site.sizes:
            return []
        dims = self._add_dims(self._spec.dimensions[site.name])
        z = pm.Normal(f"{site.name}_z{self.suffix}", dims=dims)
        return [sd * block for sd, block in zip(site.sds, _split(z, site.sizes), strict=True)]

    def sample_latent(self, site: LatentSite) -> Vector:
        if isinstance(site, ScoreSite):
            return self._sample_scores(site)
        z = pm.Normal(f"{site.name}_z{self.suffix}", dims=self._add_dims(site.dimensions))
        values = stack_vector(site.mean) + z @ stack_matrix(site.cholesky_factor).T
        return [values[:, k] for k in range(len(site.mean))]

    def _sample_scores(self, site: ScoreSite) -> Vector:
        """Draw the latent variables, and observe each outcome given those before it."""
        order, leading_count = order_scores(site)
        lower = cholesky(select_submatrix(site.covariance, order, order))
        values = self._sample_leading_scores(site, lower) if leading_count else list(site.mean)
        for i, k in list(enumerate(order))[leading_count:]:
            white = solve_lower(lower, [values[j] - site.mean[j] for j in order[:i]])
            values[k] = self._observe_outcome(
                site, k, dot(lower[i], white, site.mean[k]), lower[i][i]
            )
        return values

    def _sample_leading_scores(self, site: ScoreSite, lower: Matrix) -> Vector:
        """Draw the latent variables, and observe the outcomes that precede any of them."""
        factors, (order, leading_count) = site.equations.spec.factors, order_scores(site)
        outcomes = [f for f, factor in enumerate(factors) if factor.observed]
        latent, names = [k for k in order if k not in outcomes], site.dimensions["latent"]
        starts = self._starts.get_scores(site.equations.spec)[:, latent]
        # As a CustomDist it has a starting point, and unlike initval= that survives pm.do.
        z = pm.CustomDist(
            f"score_z{self.suffix}",
            dist=lambda size: pm.Normal.dist(size=size),
            support_point=lambda rv, size: as_float(starts),
            class_name="StandardNormal",
            dims=self._add_dims(site.dimensions | {"latent": [names[k] for k in latent]}),
        )
        values, white = list(site.mean), list[Value]()
        for i, k in enumerate(order[:leading_count]):
            mean = dot(lower[i], white, site.mean[k])
            if k in outcomes:
                values[k] = self._observe_outcome(site, k, mean, lower[i][i])
                white.append((values[k] - mean) / lower[i][i])
            else:
                white.append(z[:, latent.index(k)])
                values[k] = mean + lower[i][i] * white[-1]
        own = [k for k in latent if k < len(factors)]
        dimensions = {"person": site.people.index, "factor": [names[k] for k in own]}
        score = stack_vector([values[k] for k in own])
        score = pm.Deterministic(
            f"score{self.suffix}", score, dims=self._add_dims(dict(dimensions))
        )
        for column, k in enumerate(own):
            values[k] = score[:, column]
        return values

    def _observe_outcome(self, site: ScoreSite, f: int, mean: Value, sd: Value) -> TensorVariable:
        """Observe factor `f`, whose standardized value has this conditional `mean` and `sd`."""
        factor, column = site.equations.spec.factors[f], site.people.outcomes[:, f]
        name, is_missing = self._get_unused_name(factor.name), np.isnan(column)
        mean, (center, scale) = mean + pt.zeros(len(column)), site.equations.get_outcome_moments(f)
        rows, dim = self._select_people(name, site.people.index, ~is_missing)
        raw = factor.center + factor.scale * column[rows]
        outcome = pm.Normal(name, center + scale * mean[rows], scale * sd, observed=raw, dims=dim)
        if not is_missing.any():
            return (outcome - center) / scale
        name = get_imputed_name(f) + self.suffix
        missing_rows, dim = self._select_people(name, site.people.index, is_missing)
        imputed = mean[missing_rows].inc(sd * pm.Normal(name, dims=dim))
        return imputed[rows].set((outcome - center) / scale)

    def join_scores(self, spec: FactorSpec) -> None:
        """Add ``score`` and ``rel_score`` for all groups' people, in the data's order.

        The factor scores are in units of the reference group's SD, with the groups' means.
        """
        latent = [f for f, factor in enumerate(spec.factors) if not factor.observed]
        if not latent:
            return
        parts: dict[str, list[Value]] = {"score": [], "rel_score": []}
        for suffix in (block.suffix for block in spec.block_specs):
            moments = self.outputs[f"factor_moment{suffix}"].reshape((3, -1))[:, latent]
            parts["score"].append((self._model[f"score{suffix}"] + moments[0]) / moments[2])
            parts["rel_score"].append(self.outputs[f"rel_score{suffix}"])
        person = self._add_dim("person", spec.people.index)
        for name, dim in [
            ("score", "factor"),
            *[("rel_score", "rel_factor")] * bool(spec.rel_names),
        ]:
            pm.Deterministic(name, pt.concatenate(parts[name])[spec.row_order], dims=(person, dim))

    def observe(self, site: ObservedSite) -> None:
        if isinstance(site, OutcomeSite):
            dim = self._add_dim("row", self._spec.data.index)
            observe_outcome(self._get_unused_name(site.outcome.name), site, dim)
            return
        assert isinstance(site, ItemSite)
        for block in site.blocks:
            names = [site.items[j].name for j in block]
            name = self._get_unused_name("_".join(names))
            mask = ~np.isnan([site.columns[j] for j in block]).all(axis=0)
            rows, dim = self._select_people(name, self._spec.data.index, mask)
            if len(block) == 1:
                observe_item(name, site, block[0], rows, dim)
            else:
                item_dim = self._add_dim(self._get_unused_name(f"{name}_item"), names)
                observe_block(name, site, block, rows, (dim, item_dim))

    def deterministic(self, site: Deterministic) -> Vector:
        """Name the values in the data's units, and read them back so that `pm.do` takes effect."""
        name, shape = site.name + self.suffix, tuple(map(len, site.dimensions.values()))
        is_blocks = len(shape) == 1 and any(np.ndim(x) for x in site.values)
        if is_blocks:
            values = pt.concatenate(site.values)
        else:
            values = pt.broadcast_to(stack_vector(site.values), shape)
        is_matrix = isinstance(site.scale, np.ndarray)
        offset, scale = (
            stack_vector(x) if isinstance(x, list) else as_float(x)
            for x in (site.offset, site.scale)
        )
        raw = self.outputs[name] = offset + (values @ scale.T if is_matrix else values * scale)
        is_constant = not any(isinstance(x, TensorVariable) for x in site.values)
        if not site.values or name in self._model.named_vars or (is_constant and len(shape) == 1):
            return site.values
        dims = self._add_dims(site.dimensions)
        if is_constant:
            data = np.column_stack(site.values) * site.scale + site.offset
            raw = pm.Data(name, data, dims=dims, shape=shape)
        else:
            raw = pm.Deterministic(name, raw, dims=dims)
        values = (
            (raw - offset) @ np.linalg.inv(site.scale).T if is_matrix else (raw - offset) / scale
        )
        if is_blocks:
            return _split(values, [x.type.shape[0] for x in site.values])
        return [values[..., k] for k in range(shape[-1])]


def _split(vector: TensorVariable, sizes: Sequence[int]) -> list[TensorVariable]:
    ends = np.cumsum(sizes).tolist()
    pairs = zip(sizes, ends, strict=True)
    return [pt.specify_shape(vector[end - size : end], size) for size, end in pairs]
