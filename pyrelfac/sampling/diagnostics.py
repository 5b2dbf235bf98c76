"""Convergence diagnostics of the quantities that a fit reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pyrelfac.sampling.chain_statistics import (
    compute_bulk_ess,
    compute_rank_rhat,
    compute_split_rhat,
)

MAX_RHAT = 1.02
# The maximum over thousands of people is higher from Monte Carlo error alone.
MAX_PERSON_RHAT = 1.05
MIN_ESS_PER_CHAIN = 100
MAX_DIVERGENCE_RATE = 0.001
MAX_DEPTH_RATE = 0.05


@dataclass(frozen=True, eq=False)
class MonitoredQuantities:
    """The draws that convergence is checked on, keyed by the names that messages show."""

    # Each has shape (chain, draw).
    structural: Mapping[str, NDArray[np.floating]]
    # Each has shape (chain, draw, person).
    personal: Mapping[str, NDArray[np.floating]] = field(default_factory=dict)


@dataclass(frozen=True)
class Diagnostics:
    """The worst value of each convergence diagnostic, and the name of its quantity."""

    chains: int
    draws: int
    rhat: float
    rhat_of: str
    ess: float
    ess_of: str
    person_rhat: float
    person_rhat_of: str
    divergences: int
    at_max_depth: int
    # The thinning interval. `divergences` and `at_max_depth` are counted before thinning.
    thin: int = 1

    @property
    def transitions(self) -> int:
        """The number of iterations after warm-up in all chains, before thinning."""
        return self.chains * self.draws * self.thin

    @property
    def too_divergent(self) -> bool:
        """Whether more than 0.1% of the transitions diverged."""
        return self.divergences > MAX_DIVERGENCE_RATE * self.transitions

    @property
    def shortfall(self) -> float:
        """The estimated factor by which the chain length must grow to pass R-hat and ESS."""
        ratios = [
            MIN_ESS_PER_CHAIN * self.chains / self.ess,
            (self.rhat - 1) / (MAX_RHAT - 1),
            (self.person_rhat - 1) / (MAX_PERSON_RHAT - 1),
        ]
        return float(np.nan_to_num(np.max(ratios), nan=np.inf))

    @property
    def problems(self) -> list[str]:
        """A message with a hint for each failed check. Empty if the fit converged."""
        total, min_ess = self.transitions, MIN_ESS_PER_CHAIN * self.chains
        checks = [
            (
                not self.rhat <= MAX_RHAT,
                f"R-hat for {self.rhat_of} is {self.rhat:.3f}, above the threshold {MAX_RHAT}. "
                "Raise draws= and tune=, or simplify the model.",
            ),
            (
                not self.ess >= min_ess,
                f"Bulk ESS for {self.ess_of} is {self.ess:.0f} effective draws, below the "
                f"threshold {min_ess} (chains={self.chains}). Raise draws=.",
            ),
            (
                not self.person_rhat <= MAX_PERSON_RHAT,
                f"The largest per-person R-hat for {self.person_rhat_of} is "
                f"{self.person_rhat:.3f}, above the threshold {MAX_PERSON_RHAT}. Raise draws=.",
            ),
            (
                self.too_divergent,
                f"{self.divergences} of {total} transitions diverged, above the threshold "
                f"{MAX_DIVERGENCE_RATE:.1%}. Raise target_accept= towards 0.99, or use more "
                "informative priors.",
            ),
            (
                self.at_max_depth > MAX_DEPTH_RATE * total,
                f"{self.at_max_depth} of {total} transitions reached the maximum tree depth, "
                f"above the threshold {MAX_DEPTH_RATE:.0%}. The model may be weakly identified: "
                "simplify it, or use more informative priors.",
            ),
        ]
        return [message for failed, message in checks if failed]

    @property
    def converged(self) -> bool:
        """Whether every check passed."""
        return not self.problems


def compute_diagnostics(
    monitored: MonitoredQuantities, stats: Mapping[str, NDArray[np.generic]]
) -> Diagnostics:
    """Compute the diagnostics of `monitored`, skipping constant quantities.

    `stats` holds the statistics of every iteration after warm-up, with shape (chain, iteration).
    """
    names = [name for name, draws in monitored.structural.items() if np.ptp(draws) != 0]
    # If every quantity is constant, the chains are stuck: keep them all, so that R-hat fails.
    names = names or list(monitored.structural)
    structural = np.stack([monitored.structural[name] for name in names], axis=-1)
    rhat, ess = compute_rank_rhat(structural), compute_bulk_ess(structural)
    personal = {
        name: float(compute_split_rhat(draws).max()) for name, draws in monitored.personal.items()
    }
    worst_name = max(
        personal, key=lambda name: np.nan_to_num(personal[name], nan=np.inf), default=""
    )
    chains, draws = structural.shape[:2]
    return Diagnostics(
        chains=chains,
        draws=draws,
        rhat=float(rhat.max()),
        rhat_of=names[rhat.argmax()],
        ess=float(ess.min()),
        ess_of=names[ess.argmin()],
        person_rhat=personal.get(worst_name, 1.0),
        person_rhat_of=worst_name,
        divergences=int(np.count_nonzero(stats["diverging"])),
        at_max_depth=int(np.count_nonzero(stats["maxdepth_reached"])),
        thin=stats["diverging"].shape[1] // draws,
    )
