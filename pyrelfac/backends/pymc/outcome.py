"""A mixed model's outcome as an observed PyMC variable, in the data's units."""

from dataclasses import replace

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from pyrelfac.backends.pymc.ops import as_float, stack_vector
from pyrelfac.common.ops import Value
from pyrelfac.families.base import Predictors
from pyrelfac.models.mixed import OutcomeSite, compute_log_constants


def observe_outcome(name: str, site: OutcomeSite, dim: str) -> None:
    """Add the outcome. One of categories is observed as their indices, from 0."""
    outcome, family = site.outcome, site.outcome.family
    options = {"observed": outcome.values if outcome.levels else outcome.raw, "dims": dim}

    def build_site(location: Value, log_precision: Value, *shape: Value) -> OutcomeSite:
        return replace(site, predictors=Predictors(location, log_precision, shape))

    def describe(given: OutcomeSite) -> tuple[type[pm.Distribution], dict[str, Value]]:
        class_name, arguments = family.get_pymc_distribution(given.raw_predictors, given.data.count)
        stacked = {k: stack_vector(x) if isinstance(x, list) else x for k, x in arguments.items()}
        return getattr(pm, class_name), stacked

    def build_variable(*arguments: Value) -> TensorVariable:
        given = build_site(*arguments[:-1])
        distribution, parameters = describe(given)
        variable = distribution.dist(**parameters, size=arguments[-1])
        return family.transform(variable, given.raw_predictors.shape)

    def compute_log_density(value: Value, *arguments: Value) -> TensorVariable:
        y = value
        if family.is_conjugate:
            y = ((np.log(value) if family.is_log else value) - outcome.center) / outcome.scale
        given = replace(build_site(*arguments), data=replace(site.data, y=y))
        return given.compute_log_density() + compute_log_constants(outcome, value)

    # PyMC has no distribution for a transformed response, or for one with a variance of rounding.
    if not (family.is_log or np.any(site.data.within)):
        distribution, parameters = describe(site)
        distribution(name, **parameters, **options)
        return
    p = site.predictors
    pm.CustomDist(
        name,
        *map(as_float, (p.location, p.log_precision, *p.shape)),
        logp=compute_log_density,
        dist=build_variable,
        class_name=type(family).__name__ if family.is_log else "Rounded",
        **options,
    )
