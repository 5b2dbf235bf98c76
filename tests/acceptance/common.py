"""Fits of the paper's model at default sampler settings. A convergence warning fails its test."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import pyrelfac as prf
from tests.fits import PAPER_MODEL

DATA = Path(__file__).parents[1] / "data"
LAVAAN = json.loads((DATA / "lavaan_fits.json").read_text())["fits"]
OMEGAD = json.loads((DATA / "omegad.json").read_text())["fits"]


def fit_model(text, data, **options):
    result = prf.fit(text, data, random_seed=1, progressbar=False, **PAPER_MODEL | options)
    diagnostics = result.diagnostics
    assert diagnostics.rhat <= 1.02 and diagnostics.ess >= 400
    assert diagnostics.divergences <= 0.001 * diagnostics.chains * diagnostics.draws
    return result


def get_omegas(result, statistic, kind="omega1"):
    return result.omega(kind).estimate.xs(statistic, level="statistic")


def compute_gain_in_standard_errors(result):
    """Compute the LOO gain of the reliability factor over constant reliability."""
    table = result.loo_compare()
    return (table.elpd_diff["model"] - table.elpd_diff["constant"]) / table.dse.max()


def make_item_frame(values, prefix="x"):
    return pd.DataFrame(values, columns=1 + np.arange(values.shape[1])).add_prefix(prefix)


def format_factor(factor, first, last, prefix="x"):
    return f"{factor} =~ {' + '.join(f'{prefix}{j}' for j in range(first, last + 1))}; "
