"""Independent priors as PyMC distributions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from scipy.special import ndtr

from pyrelfac.common.ops import fold_constant
from pyrelfac.models.priors import JointPriorSite, PriorSite, get_bounds
from pyrelfac.spec.parameters import Parameter


def split_by_family(site: PriorSite) -> dict[str, list[int]]:
    """Name the variables of `site`, each with the indices in `site` of its parameters.

    A PyMC variable has one family, so a site that mixes families has a variable for each.
    """
    indices = defaultdict(list)
    for k, (_, p) in enumerate(site.rows):
        indices[p.prior.family].append(k)
    if len(indices) == 1 or isinstance(site, JointPriorSite):
        return {site.name: list(range(len(site.rows)))}
    return {f"{site.name}_{family}": own for family, own in indices.items()}


def create_prior(
    name: str, parameters: Sequence[Parameter], dim: str, start_signs: Mapping[str, float]
) -> TensorVariable:
    """Add a variable for `parameters`, whose priors share a family, truncated to their bounds."""
    family, arguments = parameters[0].prior.family, _collect_arguments(parameters)
    lower, upper = np.transpose([get_bounds(p) for p in parameters])
    if family == "Uniform":
        return pm.Uniform(name, lower, upper, dims=dim)
    if all(get_bounds(p) == p.prior.support for p in parameters):
        return getattr(pm, family)(name, **arguments, dims=dim)
    # Every other truncation is at zero. PyMC's own support point and transform fail where only
    # some elements are truncated, so these are replaced.
    starts = [start_signs.get(p.qualified_name, 0.0) for p in parameters]
    signs = 1.0 * (lower == 0) - (upper == 0)

    def build(size: Any = None) -> TensorVariable:
        return pm.Truncated.dist(build_distribution(parameters), lower, upper)

    return pm.CustomDist(
        name,
        dist=partial(_draw_truncated_normal, signs, **arguments) if family == "Normal" else build,
        logp=lambda value: pm.logp(build(), value),
        support_point=lambda rv, size: pt.constant(np.where(signs == 0, starts, 0.5 * signs)),
        default_transform=_SignTransform(signs),
        class_name=f"Truncated{family}",
        dims=dim,
    )


def _draw_truncated_normal(signs: np.ndarray, size: Any, mu: Any, sigma: Any) -> TensorVariable:
    """Invert the distribution function; PyMC's own generator warns at every compilation."""
    mass = np.where(signs == 0, 1.0, ndtr(signs * mu / sigma))
    z = np.sqrt(2) * pt.erfcinv(2 * mass * pm.Uniform.dist(shape=len(signs)))
    return mu + sigma * np.where(signs == 0, 1.0, signs) * z


class _SignTransform(Transform):
    """The log of the absolute value where `signs` is +1 or -1, and the identity where it is 0."""

    name, ndim_supp = "signed", 0

    def __init__(self, signs: np.ndarray) -> None:
        self._signs = signs

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.where(self._signs == 0, value, pt.log(value * self._signs))

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.where(self._signs == 0, value, self._signs * pt.exp(value))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return value * np.abs(self._signs)


def build_distribution(parameters: Sequence[Parameter]) -> TensorVariable:
    """Build the unnamed, untruncated distribution of `parameters`, which share a family."""
    return getattr(pm, parameters[0].prior.family).dist(
        **_collect_arguments(parameters), shape=len(parameters)
    )


def _collect_arguments(parameters: Sequence[Parameter]) -> dict[str, np.ndarray]:
    names = parameters[0].prior.arguments
    columns = {name: np.array([p.prior.arguments[name] for p in parameters]) for name in names}
    # A shared value prints as a number.
    return {name: np.array(fold_constant(column)) for name, column in columns.items()}
