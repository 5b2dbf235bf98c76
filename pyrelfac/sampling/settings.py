"""Sampler options."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from pyrelfac.common.arguments import validate_count


@dataclass(frozen=True)
class Settings:
    """The sampler options of ``fit()``. None selects the default."""

    random_seed: int
    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    target_accept: float | None = None
    progressbar: bool = True
    # "PyMC" for the draws of `Model.create_fit`, with the likelihood terms that a user added.
    sampler: str = "pyrelfac"
    added_likelihoods: Sequence[str] = ()

    def __post_init__(self) -> None:
        minimums = {"random_seed": 0, "draws": 8, "tune": 20, "chains": 1, "cores": 1}
        for name, minimum in minimums.items():
            value = getattr(self, name)
            if value is not None or name not in ("draws", "tune", "cores"):
                object.__setattr__(self, name, validate_count(f"{name}=", value, minimum))
        accept = self.target_accept
        if accept is not None and not (isinstance(accept, Real) and 0 < float(accept) < 1):
            raise ValueError(f"target_accept= must lie between 0 and 1, not {accept!r}.")
