"""The interface between a log density and the sampler."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pyrelfac.autodiff.program import Program

DEFAULT_TARGET_ACCEPT = 0.85


@dataclass(frozen=True, eq=False)
class MetropolisUpdates:
    """The plate variables with multimodal conditionals, which get Metropolis-Hastings updates."""

    # Maps a position of the target to each person's log density, in one output for each plate.
    people: Program
    # (variable, person): the index in the position, with the people in the order of the outputs.
    indices: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Target:
    """A log density and its outputs, as the sampler takes them.

    `generated_quantities` maps a position to named outputs. Its position may be longer than
    that of `density`.
    The extra coordinates are standard normal draws for the variables that `density` marginalizes.
    """

    density: Program
    generated_quantities: Program
    # The name and initial value of each scalar input.
    names: tuple[str, ...]
    start: NDArray[np.float64]
    # The indices of the inputs that the dense preconditioner covers.
    preconditioned_indices: NDArray[np.int64]
    # The default for the first run, which is higher for a posterior with regions of high curvature.
    target_accept: float
    metropolis_updates: MetropolisUpdates | None
