"""Draws of the parameters and shared effects of any model from their priors.

Priors are truncated jointly and tied by labels, so the model's own definition is sampled with NUTS,
without its people.
"""

from collections.abc import Callable

import numpy as np

from pyrelfac.backends.tape.backend import TapeBackend
from pyrelfac.common.arrays import select_draw_indices, stack_chains
from pyrelfac.common.ops import Value
from pyrelfac.models.backend import Backend
from pyrelfac.models.draws import Draws
from pyrelfac.models.priors import compute_log_prior, get_bounds
from pyrelfac.sampling.chains import Arrays
from pyrelfac.sampling.diagnostics import Diagnostics, MonitoredQuantities
from pyrelfac.sampling.sampler import sample_target
from pyrelfac.sampling.settings import Settings
from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.parameters import Parameter

_DRAW_COUNT = 2000
_HEAVY_TAILED = ("Cauchy", "HalfCauchy", "StudentT", "HalfStudentT", "LogNormal", "InverseGamma")


class _PriorBackend(TapeBackend):
    """Compresses heavy tails, which in a fit the likelihood removes."""

    def sample_parameter(self, p: Parameter) -> Value:
        start = -0.5 if get_bounds(p)[1] <= 0 else 0.5
        if p.prior.family not in _HEAVY_TAILED:
            return self.create_parameter(p, start, softplus_scale=0.3)
        if np.isfinite(get_bounds(p)).any():
            return self.create_parameter(p, start, softplus_scale=None)
        growth = np.exp(self.create_coordinate(p.name))
        value = 0.5 * (growth - 1.0 / growth)
        self.terms.append(compute_log_prior(p.prior, value) + np.log(growth + 1.0 / growth))
        return value


def sample_shared_prior[S: ModelSpec](
    spec: S, define: Callable[[Backend], object], seed: int, target_accept: float
) -> tuple[Draws[S], Diagnostics]:
    """Draw the sites that `define` states, as one chain."""

    def monitor(outputs: Arrays) -> MonitoredQuantities:
        columns = zip(spec.parameters, np.unstack(outputs["parameter"], axis=-1), strict=True)
        # A value that constraints derive is NaN outside its support.
        return MonitoredQuantities(
            {p.qualified_name: x for p, x in columns if np.isfinite(x).all()}
        )

    backend = _PriorBackend()
    define(backend)
    density, generated = backend.build_density(), backend.get_outputs(spec.dimensions)
    target = backend.build_target(density, generated, target_accept)
    outputs, _, diagnostics = sample_target(
        target, Settings(seed, progressbar=False), dict, monitor
    )
    indices = select_draw_indices(_DRAW_COUNT, len(stack_chains(outputs["parameter"])))
    draws = Draws(spec, {name: stack_chains(x)[None, indices] for name, x in outputs.items()})
    return draws, diagnostics
