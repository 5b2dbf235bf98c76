import numpy as np
import pandas as pd
import pytest
from pytest import approx

from pyrelfac.analysis.factor.moments import ImpliedMoments
from tests.fits import make_fit, make_synthetic_fit
from tests.synthetic import make_item_data, make_synthetic_draws


def test_srmr_matches_lavaan(constant_fit):
    # lavaan's tutorial reports 0.065 for this model.
    residuals = constant_fit.residuals()
    assert np.sqrt(np.mean(residuals.to_numpy()[np.tril_indices(9)] ** 2)) == approx(
        0.065, abs=0.005
    )
    assert residuals.to_numpy() == approx(residuals.T.to_numpy())
    assert np.diag(residuals) == approx(0)


def test_binary_items_use_observed_score_correlations():
    data = make_item_data(200, categories=2)
    values = {"loading": 1.5, "threshold": 0.0, "residual_correlation": 0.5}
    fit = make_synthetic_fit("f =~ x1 + x3 + x4 + x5; x4 ~~ x5", data, values=values)
    implied = data[["x1", "x3", "x4", "x5"]].corr() - fit.residuals()
    # Sheppard's formula for a median split.
    latent = np.array([2.25, 2.75]) / 3.25
    assert [implied.x1.x3, implied.x4.x5] == approx(2 / np.pi * np.arcsin(latent), abs=0.008)


@pytest.mark.parametrize("rel", ["", "; rel(f) ~ 1"])
def test_censored_items_use_observed_score_correlations(rel):
    rng, n = np.random.default_rng(0), 1_000_000
    f, r = rng.normal(size=(2, n, 1))
    response = 0.8 * f + np.exp(-0.5 - 0.3 * r * bool(rel)) * rng.normal(size=(n, 3))
    population = pd.DataFrame(response.clip(0), columns=["x1", "x2", "x3"])
    data = population.head(300)
    values = {"rel_loading": -0.3, "correlation": 0.0}
    for x, column in data.items():
        values[f"f =~ {x}"] = 0.8 / column.std()
        values[f"{x} ~1"] = -column.mean() / column.std()
        values[f"{x} ~~ {x}"] = -0.5 - np.log(column.std())
    draws = make_synthetic_draws("f =~ x1 + x2 + x3" + rel, data, 20, values, censored=list(data))
    implied = data.corr() - make_fit(draws).residuals()
    assert implied.to_numpy() == approx(population.corr().to_numpy(), abs=0.008)
    assert ImpliedMoments(draws).compute_mean_item_correlation()[0, 1] - implied.x1.x2 > 0.04
