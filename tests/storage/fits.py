"""A mixed fit from synthetic draws, without sampling."""

import numpy as np

import pyrelfac as prf
from pyrelfac.models.draws import Draws
from tests.fits import make_fit


def make_synthetic_mixed_fit(text, data, draw_count=20, **options):
    spec, rng = prf.Model(text, data, **options).spec, np.random.default_rng(1)
    arrays = {
        name: rng.uniform(0.1, 0.3, (2, draw_count, *map(len, dimensions.values())))
        for name, dimensions in spec.dimensions.items()
    }
    fit = make_fit(Draws(spec, arrays))
    return prf.MixedFit(fit.model, fit.settings, fit.draws, fit._stats, fit.diagnostics)
