"""A specification's PyMC model, and the changes that a user has made to it."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.backends.arviz import find_observations

from pyrelfac.backends.pymc.backend import PymcBackend
from pyrelfac.models.backend import Backend
from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.factor.types import FactorSpec

type PymcModel = pm.Model
type Definition = Callable[[Backend, Any], None]


class PymcGraph:
    """The generative model that `define` gives for `spec`.

    Attributes
    ----------
    model
        The ``pm.Model``, which users may extend.
    outputs
        The tensor of each array of `Draws`.
    names, free_variables, deterministics, observations, data
        The model's own, before any extension.
    """

    def __init__(self, spec: ModelSpec, define: Definition) -> None:
        # By default PyTensor stores a Python number in the smallest type that holds it.
        with (
            pm.Model(model=None) as model,
            pytensor.config.change_flags(cast_policy="numpy+floatX"),
        ):
            backend = PymcBackend(spec)
            define(backend, spec)
            if isinstance(spec, FactorSpec) and spec.group_column:
                backend.join_scores(spec)
            pm.Data("model_id", np.float64(_compute_model_id(spec)))
        self.spec, self.define, self.model = spec, define, model
        self.outputs = {name: backend.outputs[name] for name in spec.dimensions}
        self.free_variables = list(model.free_RVs)
        self.deterministics = list(model.deterministics)
        self.observations = find_observations(model)
        self.data = {variable.name: variable.get_value() for variable in model.data_vars}
        self.names = set(model.named_vars)

    def find_changes(self) -> list[str]:
        """List the variables that have been added to `model`, or whose data have been set."""
        added = [name for name in self.model.named_vars if name not in self.names]
        return added + [
            name
            for name, values in self.data.items()
            if not np.array_equal(self.model[name].get_value(), values)
        ]


def _compute_model_id(spec: ModelSpec) -> int:
    """Hash the parameter table, so that draws reveal other priors, fixed values or labels."""
    rows = [
        (p.qualified_name, p.prior.to_dict(), p.fixed, p.label, p.sign) for p in spec.parameters
    ]
    return zlib.crc32(repr(rows).encode())
