"""Shared model options, and a Fit built from synthetic draws, without sampling."""

import arviz_stats
import numpy as np
from scipy.special import softmax

from pyrelfac import Fit, Model
from pyrelfac.api.model_types import get_model_type
from pyrelfac.models.draws import Draws
from pyrelfac.sampling.diagnostics import Diagnostics
from pyrelfac.sampling.settings import Settings
from tests.synthetic import make_synthetic_draws

# The options that select the model of Martin and Rast (2022).
PAPER_MODEL = {"errors": "normal", "response_style": False}


def make_fit(draws):
    chain_count, draw_count = draws.parameter.shape[:2]
    diagnostics = Diagnostics(chain_count, draw_count, 1.0, "x", 1000.0, "x", 1.0, "x", 0, 0)
    stats = {
        "diverging": np.zeros((chain_count, draw_count), bool),
        "energy": np.ones((chain_count, draw_count)),
    }
    return Fit(Model.from_spec(draws.spec), Settings(random_seed=1), draws, stats, diagnostics)


def make_synthetic_fit(text, data, n_draws=20, **options):
    return make_fit(make_synthetic_draws(text, data, n_draws, **options))


def get_parameters_by_name(fit):
    table = fit.parameters()
    return table.set_axis((table.lhs + " " + table.op + " " + table.rhs).str.strip())


def assert_loo_matches_arviz(fit):
    """`mc_error` covers the integration. The finite number of draws adds an error of its own."""
    actual, expected = fit.loo(), arviz_stats.loo(fit.idata)
    log_likelihood = fit.idata["log_likelihood"]["mean_response"].to_numpy()
    # By the delta method, the error of elpd is that of the mean of the summed relative weights.
    weights = softmax(-log_likelihood, axis=(0, 1)).sum(axis=2) * expected.n_samples
    thinned = weights[:, :: round(expected.n_samples / actual.n_samples)]
    draw_error = float(arviz_stats.mcse(thinned))
    assert abs(actual.elpd - expected.elpd) < 3 * np.hypot(actual.mc_error, draw_error) < 3
    assert not expected.warning


def make_uniform_fit(text, data, draw_count=15, **options):
    """Make a fit of any model type, with every array of draws uniform on (0.2, 0.4)."""
    model, rng = Model(text, data, **options), np.random.default_rng(1)
    arrays = {
        name: rng.uniform(0.2, 0.4, (2, draw_count, *map(len, dimensions.values())))
        for name, dimensions in model.spec.dimensions.items()
    }
    fit = make_fit(Draws(model.spec, arrays))
    fit_class = get_model_type(model.spec.parsed).load_fit_class(model.spec)
    return fit_class(model, fit.settings, fit.draws, fit._stats, fit.diagnostics)
