"""The equivalences of docs/lavaan.md, against lavaan 0.7.2 and semTools 0.5.7."""

import numpy as np
import pytest
from pytest import approx

import pyrelfac as prf
from tests.conftest import THREE_FACTORS
from tests.fits import PAPER_MODEL, get_parameters_by_name, make_synthetic_fit


def fit_model(text, **options):
    data = prf.load_data("holzinger_swineford")
    return prf.fit(text, data, random_seed=1, progressbar=False, **PAPER_MODEL | options)


def get_pooled_omegas(fit, kind):
    return fit.omega(kind).estimate.xs("pooled", level="statistic").tolist()


def test_omega_is_over_the_model_variance():
    # compRelSEM gives 0.738 with obs.var = FALSE, and 0.630 by default.
    fit = fit_model("f =~ " + " + ".join(f"x{j}" for j in range(1, 10)))
    assert get_pooled_omegas(fit, "omega2") == approx([0.738], abs=0.01)


def test_omega2_matches_comp_rel_sem_under_a_cross_loading():
    fit = fit_model(THREE_FACTORS + "; visual =~ x9")
    assert get_pooled_omegas(fit, "omega2") == approx([0.603, 0.885, 0.619], abs=0.015)
    # The row omega of reliability().
    assert get_pooled_omegas(fit, "omega1") == approx([0.660, 0.885, 0.688], abs=0.015)


def test_second_order_omegas_match_sem_tools_at_lavaan_estimates():
    loadings = [0.772, 0.424, 0.581, 0.852, 0.855, 0.838, 0.570, 0.723, 0.665]
    values = {"g =~ visual": 0.873, "g =~ textual": 0.525, "g =~ speed": 0.539}
    for j, loading in enumerate(loadings, 1):
        values[f"{('visual', 'textual', 'speed')[(j - 1) // 3]} =~ x{j}"] = loading
        values[f"x{j} ~~ x{j}"] = np.log(1 - loading**2) / 2
    text, data = (
        THREE_FACTORS + "; g =~ visual + textual + speed",
        prf.load_data("holzinger_swineford"),
    )
    fit = make_synthetic_fit(text, data, values=values, alike=True)
    assert get_pooled_omegas(fit, "omega2") == approx([0.625, 0.885, 0.688, 0.554], abs=0.001)
    assert get_pooled_omegas(fit, "total") == approx([0.845], abs=0.001)
    # partialOmegaL1 of reliabilityL2().
    assert get_pooled_omegas(fit, "omega1")[-1] == approx(0.782, abs=0.001)


@pytest.mark.parametrize(
    ("line", "expected"), [("", [1, 0.778, 1.107, 0.524]), ("f ~~ 1*f", [1, 0.532, 0.705, 1])]
)
def test_fixed_loading_frees_the_factor_variance_unless_that_is_fixed(line, expected):
    # lavaan gives the first with std.lv = FALSE, and the second with std.lv = TRUE.
    table = get_parameters_by_name(fit_model(f"f =~ 1*x1 + x2 + x3; {line}"))
    rows = table.loc[["f =~ x1", "f =~ x2", "f =~ x3", "f ~~ f"]]
    assert ((rows.estimate - expected).abs() <= 0.5 * rows["sd"] + 1e-9).all()


def test_alpha_matches_comp_rel_sem_with_equal_loadings():
    data = prf.load_data("holzinger_swineford")
    assert prf.alpha(data[["x1", "x2", "x3"]]).estimate == approx(0.626, abs=0.001)


def test_scores_and_residuals_match_lavaan(constant_fit):
    expected = [-0.909, -0.139, 0.099, 0.055, -1.023, 1.010]
    assert constant_fit.scores().score.iloc[:6].tolist() == approx(expected, abs=0.06)
    residuals = constant_fit.residuals().loc["x7", ["x1", "x2", "x3"]]
    assert residuals.tolist() == approx([-0.140, -0.189, -0.084], abs=0.015)
