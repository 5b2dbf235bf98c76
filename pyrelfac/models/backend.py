"""The interface between a model definition and the backends that interpret it.

A definition states each distribution once, as a *site*. The PyMC backend turns sites into random
variables, the tape backend into a log density, and the NumPy backend into random draws.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyrelfac.common.linalg import Vector
from pyrelfac.models.priors import PriorSite
from pyrelfac.models.sites import Deterministic, EffectSite, LatentSite, ObservedSite
from pyrelfac.spec.factor.types import FactorSpec


class Backend(ABC):
    """Interprets the sites of a model definition.

    Attributes
    ----------
    outputs
        The values of each deterministic so far, by name.
    suffix
        What the names of the current group's sites end with.
    """

    def __init__(self) -> None:
        self.outputs: dict[str, Any] = {}
        self.suffix = ""

    @abstractmethod
    def sample(self, site: PriorSite) -> Vector:
        """Return a value for each parameter of `site`."""

    @abstractmethod
    def sample_effects(self, site: EffectSite) -> list[Vector]:
        """Return each block of effects, which all people share."""

    @abstractmethod
    def sample_latent(self, site: LatentSite) -> Vector:
        """Return each variable of `site`, with a value for each element of the plate."""

    @abstractmethod
    def observe(self, site: ObservedSite) -> None:
        """Condition on the responses of `site`, or generate them."""

    def deterministic(self, site: Deterministic) -> Vector:
        """Record `site`, and return the values that the rest of the model must read."""
        self.outputs[site.name + self.suffix] = site.values
        return site.values

    @contextmanager
    def plate(self, spec: FactorSpec) -> Iterator[None]:
        """Enclose the sites of one group's people, and of the effects that they share."""
        self.suffix = spec.suffix
        yield
        self.suffix = ""

    def iterate_plates[T](self, data: T) -> Iterator[T]:
        """Yield `data` in parts whose people are independent, given the parameters."""
        yield data
