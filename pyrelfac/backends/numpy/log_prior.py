"""The log prior density of a model's parameters, at each posterior draw."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pyrelfac.backends.numpy.backend import NumpyBackend
from pyrelfac.common.arrays import Array
from pyrelfac.common.linalg import Vector
from pyrelfac.models.backend import Backend
from pyrelfac.models.draws import Draws
from pyrelfac.models.priors import JointPriorSite, PriorSite, compute_log_prior
from pyrelfac.models.sites import LatentSite, ObservedSite


def compute_log_priors(
    define: Callable[[Backend, Any], None], draws: Draws[Any]
) -> dict[str, Array]:
    """Compute each prior site's (chain, draw) log density, up to a constant.

    The distributions of scores and of effects are part of the model, and not included.
    """
    rng = np.random.default_rng(0)
    collector = _PriorSiteCollector(rng, list(draws.parameter[0, 0]))
    define(collector, draws.spec)
    backend = NumpyBackend(rng, values=np.unstack(draws.parameter, axis=-1))
    log_priors = {}
    for site in collector.sites:
        values = backend.sample(site)
        if isinstance(site, JointPriorSite):
            total = site.compute_log_density(values)
        else:
            pairs = zip(site.rows, values, strict=True)
            total = sum(compute_log_prior(p.prior, value) for (_, p), value in pairs)
        log_priors[site.name] = total + np.zeros(draws.parameter.shape[:2])
    return log_priors


class _PriorSiteCollector(NumpyBackend):
    """Runs a definition at one draw, to list its prior sites."""

    def __init__(self, rng: np.random.Generator, values: Vector) -> None:
        super().__init__(rng, values=values)
        self.sites: list[PriorSite] = []

    def sample(self, site: PriorSite) -> Vector:
        self.sites.append(site)
        return super().sample(site)

    def sample_latent(self, site: LatentSite) -> Vector:
        plate = next(iter(site.dimensions.values()))
        return list(np.zeros((len(site.mean), len(plate))))

    def observe(self, site: ObservedSite) -> None:
        """Skip the responses, which have no prior."""
