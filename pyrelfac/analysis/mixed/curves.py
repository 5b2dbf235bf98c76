"""The fitted curves of a mixed model's gp() terms."""

import numpy as np
import pandas as pd

from pyrelfac.analysis.tables import summarize_draws
from pyrelfac.common.arrays import stack_chains
from pyrelfac.models.draws import Draws
from pyrelfac.models.mixed import arrange_coefficients
from pyrelfac.models.smooths import evaluate_smooths, get_smooth_unit
from pyrelfac.spec.mixed.counterfactual import read_fitted_columns
from pyrelfac.spec.mixed.types import MixedSpec

_POINT_COUNT = 101


def build_curve_table(draws: Draws[MixedSpec], prob: float) -> pd.DataFrame:
    """Summarize each gp() term with its linear part, as a departure from its mean over the rows."""
    spec, tables = draws.spec, {}
    if not spec.smooths:
        raise ValueError("This model has no gp() term. Add one, as in y ~ gp(trial) + (1 | id).")
    coefficients = arrange_coefficients(spec, list(stack_chains(draws.parameter).T))
    for smooth, x, values in evaluate_smooths(draws, _POINT_COUNT):
        slope = (coefficients.rel if smooth.is_rel else coefficients.mean)[smooth.column]
        curves = np.outer(x, slope) + values
        column = read_fitted_columns(spec, [smooth.covariate])[smooth.covariate]
        raw = column.to_floats()[column.codes].min() + (x - x[0]) / get_smooth_unit(spec, smooth)
        unit = 1.0 if smooth.is_rel else spec.outcome.scale
        tables[smooth.name] = summarize_draws(unit * curves.T, prob, pd.Index(raw))
    return pd.concat(tables, names=["term", "value"])
