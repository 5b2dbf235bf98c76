"""The generative definition of a mixed model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyrelfac.common.arrays import Array, Floats, Index, split_by_sizes, stack_chains
from pyrelfac.common.linalg import Matrix, Vector, cholesky, dot, identity
from pyrelfac.common.ops import Value, fold_constant, take
from pyrelfac.families.base import Information, Predictors, SufficientStatistics
from pyrelfac.models.backend import Backend
from pyrelfac.models.draws import Draws
from pyrelfac.models.hsgp import compute_weight_sds
from pyrelfac.models.priors import JointPriorSite, PriorSite
from pyrelfac.models.sites import Deterministic, EffectSite, LatentSite
from pyrelfac.models.smooths import add_smooth_columns
from pyrelfac.spec.mixed.cells import Cells, get_row_cells
from pyrelfac.spec.mixed.types import MixedSpec, Outcome
from pyrelfac.spec.parameters import ParameterKind


@dataclass(frozen=True)
class Coefficients:
    """One value of each parameter, arranged for the equations."""

    # The fixed coefficients of each formula, and then the weights of its gp() terms.
    mean: Vector
    rel: Vector
    shape: Vector
    # For each grouping, the lower Cholesky factor of its effects' covariance.
    cholesky_factors: list[Matrix]


@dataclass(frozen=True)
class GroupingSite(LatentSite):
    """The effects of each level of one grouping, with what has been sampled before them."""

    grouping: int
    coefficients: Coefficients
    other_effects: Mapping[int, Vector]


@dataclass(frozen=True)
class OutcomeSite:
    """The outcome in some cells, given their standardized predictors."""

    outcome: Outcome
    data: SufficientStatistics
    predictors: Predictors

    @property
    def raw_predictors(self) -> Predictors:
        """The predictors in the data's units."""
        outcome, p = self.outcome, self.predictors
        return Predictors(
            outcome.center + outcome.scale * p.location,
            p.log_precision - float(np.log(outcome.scale)),
            [outcome.shape_unit * x for x in p.shape],
        )

    @property
    def information(self) -> Information:
        """One response's expected information about the standardized predictors."""
        location, both, scale = self.outcome.family.compute_information(self.raw_predictors)
        return self.outcome.scale**2 * location, self.outcome.scale * both, scale

    def compute_log_density(self) -> Value:
        """Compute each cell's log density, without `compute_log_constants`."""
        family = self.outcome.family
        predictors = self.predictors if family.is_conjugate else self.raw_predictors
        return family.compute_log_density(self.data, predictors)

    def compute_expected_response(self) -> Value:
        """Compute the mean of one trial of each cell, in the data's units."""
        outcome = self.outcome
        return outcome.family.compute_expected_response(self.raw_predictors, outcome.scores)

    def draw(self, rng: np.random.Generator) -> dict[str, list[Array]]:
        """Draw the raw ``responses``, one for each row."""
        family, p, scores = self.outcome.family, self.raw_predictors, self.outcome.scores
        p = replace(p, location=p.location + np.zeros(len(self.outcome.values)))
        values = family.transform(family.draw(rng, p, self.data.count), p.shape)
        return {"responses": [np.take(scores, values.astype(int)) if scores else values]}


def compute_log_constants(outcome: Outcome, y: Value) -> Value:
    """Compute the part of each row's log density that no parameter affects, for raw values `y`."""
    log_unit = np.log(outcome.scale) if outcome.family.is_conjugate else 0.0
    return outcome.family.compute_log_constant(y, outcome.trials) - np.full(
        len(outcome.values), log_unit
    )


def build_row_cells(spec: MixedSpec) -> Cells:
    """Build a cell for each row of the data, with every column that `predict_cells` reads."""
    return add_smooth_columns(spec, get_row_cells(spec))


def get_shape_site(spec: MixedSpec) -> PriorSite:
    """Return the site of the family's shape parameters, which may have no rows."""
    kind = spec.outcome.family.shape_kind
    return _create_prior_site(spec, kind) if kind else PriorSite("", [])


def define_mixed_model(backend: Backend, spec: MixedSpec, innermost: int | None = None) -> None:
    """Define the whole model. The effects of grouping `innermost` are sampled last."""
    innermost = spec.person if innermost is None else innermost
    coefficients = sample_coefficients(backend, spec)
    others = {
        g: _sample_grouping(backend, spec, coefficients, g, {})
        for g in range(len(spec.groupings))
        if g != innermost
    }
    define_levels(backend, spec, coefficients, others, innermost, build_row_cells(spec))


def define_levels(
    backend: Backend,
    spec: MixedSpec,
    coefficients: Coefficients,
    others: Mapping[int, Vector],
    innermost: int,
    rows: Cells,
) -> None:
    """Define the effects of grouping `innermost`, and the outcome, given the `others`' effects."""
    for parts in backend.iterate_plates([rows]):
        own = _sample_grouping(backend, spec, coefficients, innermost, others)
        for cells in parts:
            backend.observe(predict_cells(spec, coefficients, {**others, innermost: own}, cells))


def predict_cells(
    spec: MixedSpec, coefficients: Coefficients, effects: Mapping[int, Vector], cells: Cells
) -> OutcomeSite:
    """Sum the offset, the fixed terms and the terms of the groupings in `effects`."""
    location, slopes = fold_constant(cells.offset), list(coefficients.mean)
    log_precision = dot(split_columns(cells.rel[-1]), coefficients.rel)
    for g, by_level in effects.items():
        own = [take(effect, cells.groups[:, g]) for effect in by_level]
        log_precision = dot(split_columns(cells.rel[g]), own, log_precision)
        on_mean = own[cells.rel[g].shape[1] :]
        for column, j, effect in zip(cells.mean[g].T, spec.fixed_twins[g], on_mean, strict=True):
            # A level's whole slope is the same in all its cells, so the tape adds it up once.
            if j is None:
                location = dot([fold_constant(column)], [effect], location)
            else:
                slopes[j] = slopes[j] + effect
    location = dot(split_columns(cells.mean[-1]), slopes, location)
    data = SufficientStatistics(*map(fold_constant, (cells.y, cells.count, cells.within)))
    return OutcomeSite(spec.outcome, data, Predictors(location, log_precision, coefficients.shape))


def split_columns(matrix: Array) -> Vector:
    """Return the columns of `matrix`, each as a float if it is constant."""
    return [fold_constant(column) for column in matrix.T]


def _create_prior_site(spec: MixedSpec, kind: ParameterKind) -> PriorSite:
    site_class = JointPriorSite if kind in ("correlation", "threshold") else PriorSite
    return site_class(f"{kind}_std", spec.get_parameters(kind))


def sample_coefficients(backend: Backend, spec: MixedSpec) -> Coefficients:
    """Sample the parameters, and the weights of gp() terms."""
    values: dict[int, Value] = {}
    for kind in dict.fromkeys(p.kind for p in spec.parameters):
        site = _create_prior_site(spec, kind)
        values |= zip((i for i, _ in site.rows), backend.sample(site), strict=True)
    table = [values[i] for i in range(len(values))]
    backend.deterministic(Deterministic("parameter", spec.dimensions["parameter"], table))
    if fixed := [p for _, p in spec.get_parameters("intercept", "slope")]:
        outcome, rows = spec.outcome, [p.row for p in fixed]
        fixed_effects = Deterministic(
            "fixed_effect",
            {"fixed_effect_name": [p.name for p in fixed]},
            table[: len(fixed)],
            outcome.center * spec.mean.constant[rows],
            outcome.scale * spec.mean.to_raw[np.ix_(rows, rows)],
        )
        table = backend.deterministic(fixed_effects) + table[len(fixed) :]
    return arrange_coefficients(spec, table, _sample_gp_weights(backend, spec, table))


def _sample_gp_weights(backend: Backend, spec: MixedSpec, table: Vector) -> Vector:
    if not spec.smooths:
        return []
    amplitudes, length_scales = (
        [table[i] for i, _ in spec.get_parameters(kind)]
        for kind in ("gp_amplitude", "gp_length_scale")
    )
    terms = zip(amplitudes, length_scales, spec.smooths, strict=True)
    sds = [compute_weight_sds(a, length, smooth.m, smooth.boundary) for a, length, smooth in terms]
    sizes = [smooth.m for smooth in spec.smooths]
    blocks = backend.sample_effects(EffectSite("gp_weight", sizes, sds))
    blocks = backend.deterministic(Deterministic("gp_weight", spec.dimensions["gp_weight"], blocks))
    return [block[k] for block, size in zip(blocks, sizes, strict=True) for k in range(size)]


def _sample_grouping(
    backend: Backend,
    spec: MixedSpec,
    coefficients: Coefficients,
    g: int,
    others: Mapping[int, Vector],
) -> Vector:
    name, lower = spec.effect_names[g], coefficients.cholesky_factors[g]
    dimensions, mean = spec.dimensions[name], [0.0] * len(lower)
    effects = backend.sample_latent(
        GroupingSite(name, dimensions, mean, lower, g, coefficients, others)
    )
    to_raw = spec.get_effect_transform(g)
    return backend.deterministic(Deterministic(name, dimensions, effects, scale=to_raw))


def arrange_coefficients(
    spec: MixedSpec, values: Sequence[Value], gp_weights: Sequence[Value] = ()
) -> Coefficients:
    """Arrange a number, an array or a symbolic value for each parameter and any GP weight."""
    mean, rel, shape = [0.0] * len(spec.mean), [0.0] * len(spec.rel), []
    sds: list[Vector] = [[] for _ in spec.groupings]
    correlations = [identity(len(grouping.names)) for grouping in spec.groupings]
    for p, value in zip(spec.parameters, values, strict=True):
        if p.grouping is not None and p.kind == "correlation":
            correlations[p.grouping][p.row][p.column] = value
        elif p.grouping is not None:
            sds[p.grouping].append(value)
        elif p.kind in ("intercept", "slope"):
            mean[p.row] = value
        elif p.kind in ("log_sd", "rel_slope"):
            rel[p.row] = -value if p.kind == "log_sd" else value
        elif p.kind == spec.outcome.family.shape_kind:
            shape.append(value)
    blocks = split_by_sizes(gp_weights, [smooth.m for smooth in spec.smooths])
    for smooth, weights in zip(spec.smooths, blocks, strict=True):
        (rel if smooth.is_rel else mean).extend(weights)
    cholesky_factors = [
        [[dot([sd], [x]) for x in row] for sd, row in zip(own, cholesky(matrix), strict=True)]
        for own, matrix in zip(sds, correlations, strict=True)
    ]
    return Coefficients(mean, rel, shape, cholesky_factors)


def get_effects(draws: Draws[MixedSpec]) -> list[Floats]:
    """Return each grouping's effects, as (chain, draw, level, effect) in the data's units."""
    return [draws.arrays[name] for name in draws.spec.effect_names]


def get_standardized_effects(draws: Draws[MixedSpec], g: int, indices: int | Index) -> Array:
    """Return grouping `g`'s effects at some stacked draws, as coefficients of its design matrix."""
    to_raw = draws.spec.get_effect_transform(g)
    return stack_chains(get_effects(draws)[g])[indices] @ np.linalg.inv(to_raw).T


def get_coefficients(draws: Draws[MixedSpec], indices: int | Index) -> Coefficients:
    """Arrange one stacked draw as numbers, or several as arrays of shape (draw, 1)."""
    names = ["parameter", *["gp_weight"] * bool(draws.spec.smooths)]
    selected = (stack_chains(draws.arrays[name])[indices].astype(float).T for name in names)
    return arrange_coefficients(
        draws.spec, *(list(x[..., None] if x.ndim > 1 else x) for x in selected)
    )


def select_effects(draws: Draws[MixedSpec], indices: int | Index) -> dict[int, Vector]:
    """Return every grouping's standardized effects at `indices`, as `predict_cells` takes them."""
    return {
        g: list(np.unstack(get_standardized_effects(draws, g, indices), axis=-1))
        for g in range(len(draws.spec.groupings))
    }
