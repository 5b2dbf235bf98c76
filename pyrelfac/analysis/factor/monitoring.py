"""The quantities that a factor model's convergence diagnostics monitor."""

import numpy as np

from pyrelfac.analysis.omega.draws import compute_scale_omega
from pyrelfac.analysis.omega.scales import MeasurementModel, get_scales
from pyrelfac.common.arrays import Floats
from pyrelfac.common.linalg import Vector
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.models.factor.equations import FactorEquations
from pyrelfac.sampling.diagnostics import MonitoredQuantities
from pyrelfac.spec.factor.types import Smooth
from pyrelfac.spec.parameters import qualify_name

# All people's scores are monitored. Their omegas would double the memory, so they are monitored
# for at most this many people.
_MAX_PERSON_OMEGA_COUNT = 1000
_FACTOR_POINTS = np.array([-1.5, -0.75, 0.0, 0.75, 1.5])
_COVARIATE_QUANTILES = [0.07, 0.25, 0.5, 0.75, 0.93]


def get_monitored_quantities(draws: Draws) -> MonitoredQuantities:
    """Return the parameters, the curves of ``gp()`` terms, omega, and each person's values."""
    structural: dict[str, Floats] = {}
    personal: dict[str, Floats] = {}
    for block in split_blocks(draws):
        own, name = _get_block_quantities(block), block.spec.block_name
        structural |= {qualify_name(key, name): x for key, x in own.structural.items()}
        personal |= {qualify_name(key, name): x for key, x in own.personal.items()}
    return MonitoredQuantities(structural, personal)


def _get_block_quantities(draws: Draws) -> MonitoredQuantities:
    spec, shape, model = draws.spec, draws.parameter.shape[:2], MeasurementModel(draws)
    structural: dict[str, Floats] = {
        parameter.name: draws.parameter[:, :, i]
        for i, parameter in enumerate(spec.parameters)
        # These are not identified where the curve is linear, so its values are monitored instead.
        if not spec.is_gp_parameter(parameter)
    }
    for smooth in spec.smooths:
        structural |= {
            k: v.reshape(shape) for k, v in _compute_curve_values(model.equations, smooth).items()
        }
    personal: dict[str, Floats] = {
        f"score on {factor.name}": draws.score[..., f]
        for f, factor in enumerate(spec.factors)
        if factor.is_latent
    }
    for k, name in enumerate(spec.rel_names):
        personal[f"score on {name}"] = draws.rel_score[..., k]
    if spec.groupings:
        personal["group effect"] = draws.group_effect
    subsample = slice(None, None, -(-draws.score.shape[2] // _MAX_PERSON_OMEGA_COUNT))
    for scale in get_scales(spec):
        sum_score = model.build_sum_score(scale, "omega1")
        varies = bool(sum_score.reliabilities)
        omega = compute_scale_omega(
            draws, sum_score, (scale.name, "omega1", "observed"), subsample if varies else slice(0)
        )
        structural[f"mean omega of {scale.name}"] = omega.mean
        if varies and omega.person is not None:
            structural[f"SD of omega of {scale.name}"] = omega.sd
            personal[f"omega of {scale.name}"] = omega.person
    return MonitoredQuantities(structural, personal)


def _compute_curve_values(model: FactorEquations, smooth: Smooth) -> dict[str, Floats]:
    """Compute the items' mean log error SD along a GP's input, with other inputs at their means.

    The scales of the curve and of the reliability loadings are weakly identified; their product is
    well identified.
    """
    spec, k = model.spec, smooth.reliability
    factors: Vector = [0.0] * len(spec.factors)
    covariates: Vector = [0.0] * len(spec.covariates)
    if smooth.factor is not None:
        factors[smooth.factor] = _FACTOR_POINTS
        labels = [f"{spec.factors[smooth.factor].name} = {v:g} SD" for v in _FACTOR_POINTS]
    elif smooth.covariate is not None:
        column, covariate = (
            spec.people.covariates[:, smooth.covariate],
            spec.covariates[smooth.covariate],
        )
        covariates[smooth.covariate] = points = np.unique(np.quantile(column, _COVARIATE_QUANTILES))
        labels = [
            f"{covariate.name} = {covariate.center + covariate.scale * v:.6g}" for v in points
        ]
    rel: Vector = [0.0] * len(spec.rel_names)
    rel[k] = model.predict_rel_from_factors(k, factors)
    rel[k] = rel[k] + model.predict_rel_from_covariates(k, covariates, [0.0] * len(spec.groupings))
    items = [p.row for _, p in spec.get_parameters("rel_loading") if p.column == k]
    log_sd = np.mean([model.predict_item_log_sd(j, rel) for j in items], axis=0)
    name = spec.factors[spec.reliabilities[k]].name
    return {f"the error SD of {name} at {label}": log_sd[:, i] for i, label in enumerate(labels)}
