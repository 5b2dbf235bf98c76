"""The backend that records a log density on a tape, for every model type."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from pyrelfac.autodiff.program import Program
from pyrelfac.autodiff.tape import Node, Tape
from pyrelfac.backends.transforms import Transforms
from pyrelfac.common.linalg import (
    LOG_SQRT_TWO_PI,
    Matrix,
    Vector,
    dot,
    solve_lower,
    solve_upper,
    transpose,
)
from pyrelfac.common.ops import Value
from pyrelfac.models.backend import Backend
from pyrelfac.models.priors import JointPriorSite, PriorSite, compute_log_prior, get_bounds
from pyrelfac.models.sites import EffectSite, LatentSite, ObservedSite
from pyrelfac.sampling.target import DEFAULT_TARGET_ACCEPT, MetropolisUpdates, Target
from pyrelfac.spec.parameters import Parameter


class TapeBackend(Backend):
    """Records every site in non-centered coordinates. Subclasses reparameterize for speed.

    A reparameterization is a change of variables with its Jacobian, so it alters how fast the
    sampler mixes and never the posterior.

    Attributes
    ----------
    terms
        The log priors and log Jacobians of all that the people share.
    plate_terms
        The log densities of the people's coordinates and responses.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tape, self.transforms = Tape(), Transforms(self.create_coordinate)
        self.terms, self.plate_terms = self.transforms.terms, list[Value]()
        self._coordinates: list[tuple[str, float, bool]] = []

    def create_coordinate(self, name: str, start: float = 0.0, preconditioned: bool = True) -> Node:
        """Create an unconstrained coordinate, without a prior."""
        self._coordinates.append((name, start, preconditioned))
        return self.tape.create_input()

    def create_standard_normal(self, name: str, preconditioned: bool = False) -> Node:
        """Create a coordinate with a standard normal prior."""
        z = self.create_coordinate(name, 0.0, preconditioned)
        self.terms.append(-0.5 * (z * z))
        return z

    def create_parameter(self, p: Parameter, start: float = 0.0, **options: Value) -> Value:
        """Create `p` with its prior. `options` are those of `Transforms.create_bounded`."""
        value = self.transforms.create_bounded(p.qualified_name, get_bounds(p), start, **options)
        self.terms.append(compute_log_prior(p.prior, value))
        return value

    def sample_parameter(self, p: Parameter) -> Value:
        """Create one independent parameter."""
        return self.create_parameter(p)

    def get_initial_threshold(self, p: Parameter) -> float:
        """Return an initial value that increases with ``p.column``."""
        return float(p.column)

    def sample(self, site: PriorSite) -> Vector:
        if not isinstance(site, JointPriorSite):
            return [self.sample_parameter(p) for _, p in site.rows]
        starts = [self.get_initial_threshold(p) for _, p in site.rows if p.kind == "threshold"]
        values = self.transforms.create_joint(site, starts)
        self.terms.append(site.compute_log_density(values))
        return values

    def sample_effects(self, site: EffectSite) -> list[Vector]:
        create = partial(self.create_standard_normal, site.name)
        return [
            [sd * create() for sd in (sds if isinstance(sds, list) else [sds] * size)]
            for size, sds in zip(site.sizes, site.sds, strict=True)
        ]

    def sample_latent(self, site: LatentSite) -> Vector:
        noise = [self.tape.create_variable() for _ in site.mean]
        self.plate_terms.append(compute_standard_normal_log_density(noise))
        return [dot(row, noise, m) for row, m in zip(site.cholesky_factor, site.mean, strict=True)]

    def observe(self, site: ObservedSite) -> None:
        self.plate_terms.append(site.compute_log_density())

    def get_outputs(self, names: Iterable[str]) -> dict[str, Vector]:
        """Return those of the named deterministics that exist, with any blocks joined."""
        return {
            name: [x for block in values for x in (block if isinstance(block, list) else [block])]
            for name in names
            if (values := self.outputs.get(name)) is not None
        }

    def build_density(self, *terms: Value) -> Program:
        """Build the log density of the shared terms and these further `terms`."""
        return Program(self.tape, [*self.terms, *terms])

    def build_target(
        self,
        density: Program,
        outputs: Mapping[str, Sequence[Value]],
        target_accept: float = DEFAULT_TARGET_ACCEPT,
        updates: MetropolisUpdates | None = None,
    ) -> Target:
        """Bundle `density` with a program for the generated quantities `outputs`."""
        names, starts, preconditioned = zip(*self._coordinates, strict=True)
        generated, indices = Program(self.tape, [], outputs), np.flatnonzero(preconditioned)
        return Target(density, generated, names, np.array(starts), indices, target_accept, updates)


def compute_standard_normal_log_density(z: Vector) -> Value:
    """Compute the log density of independent standard normals."""
    return -0.5 * dot(z, z) - len(z) * LOG_SQRT_TWO_PI


def transform_to_normal(cholesky_factor: Matrix, information_vector: Vector, z: Vector) -> Vector:
    """Map `z` to the normal with this information vector and Cholesky factor of the precision."""
    whitened_mean = solve_lower(cholesky_factor, information_vector)
    return solve_upper(cholesky_factor, [a + b for a, b in zip(whitened_mean, z, strict=True)])


def add_observation(
    precision: Matrix, vector: Vector, lower: Matrix, design: Matrix, values: Vector
) -> None:
    """Condition in place on `values` ~ Normal(design·x, lower·lowerᵀ)."""
    columns = [solve_lower(lower, column) for column in transpose(design)]
    white = solve_lower(lower, values)
    for k, column in enumerate(columns):
        vector[k] = dot(column, white, vector[k])
        for m in range(k + 1):
            precision[k][m] = precision[m][k] = dot(column, columns[m], precision[k][m])
