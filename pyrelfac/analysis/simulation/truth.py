"""The true parameters and shared effects of a simulated study."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pyrelfac.analysis.simulation.values import assign_keys, resolve_parameter_values
from pyrelfac.backends.numpy.backend import NumpyBackend
from pyrelfac.common.arrays import Array
from pyrelfac.models import hsgp
from pyrelfac.models.draws import Draws
from pyrelfac.models.factor.definition import sample_shared_effects
from pyrelfac.spec.factor.types import FactorSpec, Smooth
from pyrelfac.spec.prior_table import find_matching_parameters

type Curve = Callable[[Array], Any]

# A curve is fitted over this many SDs of a factor, with a root mean square error below this
# share of its own SD.
_FACTOR_RANGE, _TOLERANCE = 4.5, 0.05


def draw_truth(spec: FactorSpec, values: Mapping[str, Any], rng: np.random.Generator) -> Draws:
    """Return one draw without people: the given `values`, and random shared effects."""
    curves, numbers = _split_curves(spec, values)
    # A given curve has its own linear part, so that slope defaults to 0.
    zeros = {(p.kind, p.row, p.column) for p in spec.parameters if spec.find_smooth(p) in curves}
    blocks = resolve_parameter_values(spec, numbers, set(zeros))
    given = {
        ("gp_weight", s): _fit_weights(spec, spec.smooths[s], curve, spec.smooth_names[s]).tolist()
        for s, curve in curves.items()
    }
    arrays = {"parameter": np.concatenate([block.values for block in blocks])}
    backend, reference = NumpyBackend(rng, effects=given), None
    for block in blocks:
        with backend.plate(block.spec):
            equations = sample_shared_effects(backend, block, reference)
        reference = reference or equations
        pairs = zip(block.spec.factors, block.factor_sds, strict=True)
        backend.outputs[f"factor_sd{block.spec.suffix}"] = [
            1.0 if x.observed else sd for x, sd in pairs
        ]
    arrays |= {name: np.hstack([[], *values]) for name, values in backend.outputs.items()}
    return Draws(assign_keys(spec, blocks[0]), {name: x[None, None] for name, x in arrays.items()})


def _split_curves(
    spec: FactorSpec, values: Mapping[str, Any]
) -> tuple[dict[int, Curve], dict[str, Any]]:
    """Separate the functions under keys such as ``rel(f) ~ gp(f)``, by smooth, from numbers."""
    amplitudes, curves, numbers = (
        [p for _, p in spec.block_specs[0].get_parameters("gp_amplitude")],
        {},
        {},
    )
    for key, value in values.items():
        if matches := find_matching_parameters(f"{key}.amplitude", amplitudes):
            if not callable(value):
                raise ValueError(
                    f"values= needs a function for {key!r}, such as numpy.sin, not {value!r}. "
                    "For a random curve, set 'gp_amplitude' and 'gp_length_scale'."
                )
            curves[matches[0]] = value
        elif callable(value):
            raise ValueError(
                f"values= has a function for {key!r}, but only a gp() term of the model takes "
                "one, under a key such as 'rel(f) ~ gp(f)'."
            )
        else:
            numbers[key] = value
    return curves, numbers


def _fit_weights(spec: FactorSpec, smooth: Smooth, curve: Curve, name: str) -> Array:
    """Fit `curve` by least squares. It takes a standardized factor, or a raw covariate."""
    grid = raw = np.linspace(-_FACTOR_RANGE, _FACTOR_RANGE, 20 * smooth.m)
    if smooth.covariate is not None:
        column = spec.people.covariates[:, smooth.covariate]
        grid = np.linspace(column.min(), column.max(), len(grid))
        covariate = spec.covariates[smooth.covariate]
        raw = covariate.center + covariate.scale * grid
    expected = np.asarray(curve(raw.copy()), float)
    if expected.shape != grid.shape or not np.isfinite(expected).all():
        raise ValueError(
            f"The function for {name} must take an array, and give a finite number for each "
            f"value from {raw[0]:.4g} to {raw[-1]:.4g}."
        )
    expected = expected - expected.mean()
    basis = hsgp.compute_basis(grid, smooth.m, smooth.boundary).T
    weights = np.linalg.lstsq(basis, expected, rcond=1e-6)[0]
    if np.std(basis @ weights - expected) > _TOLERANCE * expected.std() + 1e-9:
        raise ValueError(
            f"The function for {name} changes too sharply for {smooth.m} basis functions. Use a "
            "smoother one, or raise m in gp(..., m=)."
        )
    return weights
