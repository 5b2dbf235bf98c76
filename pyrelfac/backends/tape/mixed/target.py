"""Record a mixed model as the sampler's target."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pyrelfac.backends.tape.mixed.backend import MixedTapeBackend
from pyrelfac.backends.tape.mixed.batches import make_batches
from pyrelfac.backends.tape.mixed.initial_estimates import fit_initial_estimates
from pyrelfac.common.arrays import Index
from pyrelfac.common.linalg import dot
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import define_mixed_model
from pyrelfac.sampling.target import Target
from pyrelfac.spec.mixed.build import find_largest_grouping
from pyrelfac.spec.mixed.types import MixedSpec


@dataclass(frozen=True, eq=False)
class MixedTarget:
    """The posterior, and the levels that each of its generated quantities covers."""

    spec: MixedSpec
    target: Target
    # For each grouping, the levels of the outputs "effect/0", "effect/1" and so on.
    levels: list[list[Index]]

    def collect(self, outputs: Mapping[str, NDArray]) -> Draws[MixedSpec]:
        """Join the generated quantities of `target` into draws."""
        arrays = {name: outputs[name] for name in self.spec.dimensions if name in outputs}
        for name, levels in zip(self.spec.effect_names, self.levels, strict=True):
            arrays[name] = first = outputs[f"{name}/0"]
            if len(levels) > 1:
                shape = (*first.shape[:2], sum(map(len, levels)), first.shape[3])
                arrays[name] = np.empty(shape, first.dtype)
                for k, indices in enumerate(levels):
                    arrays[name][:, :, indices] = outputs[f"{name}/{k}"]
        return Draws(self.spec, arrays)


def build_mixed_target(spec: MixedSpec) -> MixedTarget:
    """Build the posterior, with a conjugate family's largest grouping integrated out."""
    estimates = fit_initial_estimates(spec, find_largest_grouping(spec))
    batches = list(make_batches(estimates.cells.groups[:, estimates.innermost]))
    backend = MixedTapeBackend(estimates, batches, splits_batches=True)
    define_mixed_model(backend, spec, estimates.innermost)
    # Where a batch's levels are all alike, the tape holds one number for them all.
    density = backend.build_density(
        *(x if x.plate else x * length for x, length in backend.plate_totals)
    )
    backend.sample_marginalized()
    outputs = backend.get_outputs(["parameter", "gp_weight"]) | {
        f"{name}/{k}": [dot(row, effects) for row in spec.get_effect_transform(g).tolist()]
        for g, name in enumerate(spec.effect_names)
        for k, (_, effects) in enumerate(backend.pieces[g])
    }
    levels = [[indices for indices, _ in pieces] for pieces in backend.pieces]
    return MixedTarget(spec, backend.build_target(density, outputs), levels)
