"""The backend that draws from a model definition, at given values of its parameters."""

from collections.abc import Mapping, Sequence

import numpy as np

from pyrelfac.common.linalg import Vector, dot
from pyrelfac.common.ops import Value
from pyrelfac.models.backend import Backend
from pyrelfac.models.priors import PriorSite, get_bounds
from pyrelfac.models.sites import EffectSite, LatentSite, ObservedSite


class NumpyBackend(Backend):
    """Draws latent variables and responses, each of the given `shape`.

    Parameters
    ----------
    values
        A value for each row of the parameter table.
    effects
        The blocks of shared effects that are given and not drawn, by (site name, block index).
    """

    def __init__(
        self,
        rng: np.random.Generator,
        shape: tuple[int, ...] = (),
        values: Sequence[Value] = (),
        effects: Mapping[tuple[str, int], Vector] | None = None,
    ) -> None:
        super().__init__()
        self.rng, self._shape, self._values, self._effects = rng, shape, values, effects or {}
        # By suffix, the shape of any block that has another one.
        self.shapes: dict[str, tuple[int, ...]] = {}

    def sample(self, site: PriorSite) -> Vector:
        # Where a site has only a parameter's size, the definition sets the sign.
        signs = [(get_bounds(p)[0] >= 0) - (get_bounds(p)[1] <= 0) for _, p in site.rows]
        pairs = zip(site.rows, signs, strict=True)
        return [sign * abs(self._values[i]) if sign else self._values[i] for (i, _), sign in pairs]

    def sample_effects(self, site: EffectSite) -> list[Vector]:
        return [
            self._effects.get((site.name, k)) or list(self.rng.normal(0, sds, size))
            for k, (size, sds) in enumerate(zip(site.sizes, site.sds, strict=True))
        ]

    def sample_latent(self, site: LatentSite) -> Vector:
        shape = self.shapes.get(self.suffix, self._shape)
        noise = list(self.rng.standard_normal((len(site.mean), *shape)))
        return [m + dot(row, noise) for row, m in zip(site.cholesky_factor, site.mean, strict=True)]

    def observe(self, site: ObservedSite) -> None:
        self.outputs |= site.draw(self.rng)
