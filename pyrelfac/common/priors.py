"""Backend-independent specifications of prior distributions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from pyrelfac.common.arguments import validate_choice

_REAL_SUPPORT = (-math.inf, math.inf)
_POSITIVE_SUPPORT = (0.0, math.inf)

# Each family's arguments with their defaults (None where one is required), and its support.
_FAMILIES: dict[str, tuple[dict[str, float | None], tuple[float, float]]] = {
    "Normal": ({"mu": 0, "sigma": 1}, _REAL_SUPPORT),
    "StudentT": ({"nu": None, "mu": 0, "sigma": 1}, _REAL_SUPPORT),
    "Cauchy": ({"alpha": 0, "beta": 1}, _REAL_SUPPORT),
    "Laplace": ({"mu": 0, "b": 1}, _REAL_SUPPORT),
    "Uniform": ({"lower": 0, "upper": 1}, _REAL_SUPPORT),
    "HalfNormal": ({"sigma": 1}, _POSITIVE_SUPPORT),
    "HalfStudentT": ({"nu": None, "sigma": 1}, _POSITIVE_SUPPORT),
    "HalfCauchy": ({"beta": 1}, _POSITIVE_SUPPORT),
    "Exponential": ({"lam": 1}, _POSITIVE_SUPPORT),
    "Gamma": ({"alpha": None, "beta": None}, _POSITIVE_SUPPORT),
    "InverseGamma": ({"alpha": None, "beta": None}, _POSITIVE_SUPPORT),
    "LogNormal": ({"mu": 0, "sigma": 1}, _POSITIVE_SUPPORT),
    "Beta": ({"alpha": None, "beta": None}, (0.0, 1.0)),
    "LKJ": ({"eta": 1}, (-1.0, 1.0)),
}


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """A prior distribution, named and parameterized as in PyMC.

    It applies on the scale of standardized items and covariates, and is truncated to the
    parameter's support.

    Parameters
    ----------
    family : str
        ``Normal(mu, sigma)``, ``StudentT(nu, mu, sigma)``, ``Cauchy(alpha, beta)``,
        ``Laplace(mu, b)``, ``Uniform(lower, upper)``, ``HalfNormal(sigma)``,
        ``HalfStudentT(nu, sigma)``, ``HalfCauchy(beta)``, ``Exponential(lam)``,
        ``Gamma(alpha, beta)``, ``InverseGamma(alpha, beta)``, ``LogNormal(mu, sigma)``,
        ``Beta(alpha, beta)`` or ``LKJ(eta)``.
    **arguments : float
        The family's arguments. Locations default to 0 and scales to 1.

    Examples
    --------
    >>> Prior("Normal", sigma=0.5)
    Normal(mu=0, sigma=0.5)
    """

    family: str
    arguments: dict[str, float]

    def __init__(self, family: str, **arguments: float) -> None:
        validate_choice("family", family, tuple(_FAMILIES))
        defaults = _FAMILIES[family][0]
        if unknown := [name for name in arguments if name not in defaults]:
            raise ValueError(
                f"A {family} prior has no argument {unknown[0]!r}. It takes {', '.join(defaults)}."
            )
        values = {k: _validate_argument(family, k, v) for k, v in (defaults | arguments).items()}
        if family == "Uniform" and values["lower"] >= values["upper"]:
            raise ValueError(
                f"A Uniform prior requires lower < upper, but has lower={values['lower']:g} and "
                f"upper={values['upper']:g}."
            )
        object.__setattr__(self, "family", family)
        object.__setattr__(self, "arguments", values)

    @property
    def support(self) -> tuple[float, float]:
        """The lower and upper bounds of the distribution's support."""
        if self.family == "Uniform":
            return self.arguments["lower"], self.arguments["upper"]
        return _FAMILIES[self.family][1]

    def to_dict(self) -> dict[str, Any]:
        """Convert the prior to a JSON-serializable dict."""
        return {"family": self.family, **self.arguments}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Prior:
        """Create a prior from the output of `to_dict`."""
        return cls(**fields)

    def __hash__(self) -> int:
        return hash((self.family, *self.arguments.values()))

    def __repr__(self) -> str:
        return f"{self.family}({', '.join(f'{k}={v:g}' for k, v in self.arguments.items())})"


def _validate_argument(family: str, name: str, value: object) -> float:
    if value is None:
        raise ValueError(f"A {family} prior requires a value for {name}.")
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} of a {family} prior must be a finite number, not {value!r}.")
    is_location = name in ("mu", "lower", "upper") or (family, name) == ("Cauchy", "alpha")
    if not is_location and value <= 0:
        raise ValueError(f"{name} of a {family} prior must be positive, not {value!r}.")
    return float(value)
