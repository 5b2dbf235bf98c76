"""Each structure, simulated with a reliability factor, converges and recovers the true values."""

import numpy as np
import pytest
from pytest import approx

from tests.acceptance.common import fit_model, format_factor, get_omegas, make_item_frame
from tests.fits import get_parameters_by_name

pytestmark = pytest.mark.slow

PERSON_COUNT = 500


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def scale_errors(rel, noise):
    return 0.6 * np.exp(-0.4 * rel) * noise


def expand_names(template, first, last, value):
    return {template.format(j): value for j in range(first, last + 1)}


def assert_recovers(result, truth):
    table = get_parameters_by_name(result).loc[list(truth)]
    z = (table.estimate - list(truth.values())) / table.sd
    assert z.abs().max() < 3.5, z.round(1).to_dict()
    assert (z**2).mean() < 2.5
    # Wide posteriors would pass the checks above trivially.
    assert table.sd.max() < 0.15


def test_recovers_a_negative_residual_correlation(rng):
    eta, rel = rng.normal(size=(2, PERSON_COUNT, 1))
    noise = rng.normal(size=(PERSON_COUNT, 6))
    noise[:, 1] = -0.4 * noise[:, 0] + np.sqrt(0.84) * noise[:, 1]
    data = make_item_frame(0.7 * eta + scale_errors(rel, noise))
    result = fit_model(format_factor("f", 1, 6) + "x1 ~~ x2; rel(f) ~ 1", data)
    truth = expand_names("f =~ x{}", 1, 6, 0.7) | expand_names("rel(f) =~ x{}", 1, 6, -0.4)
    assert_recovers(result, truth | {"x1 ~~ x2": -0.4 * 0.36 * np.exp(0.32)})
    assert get_parameters_by_name(result).std_all["x1 ~~ x2"] == approx(-0.4, abs=0.12)


def test_recovers_a_mediation(rng):
    x, first, second, rel = rng.normal(size=(4, PERSON_COUNT, 1))
    m = 0.5 * x + np.sqrt(0.75) * first
    y = 0.4 * m + 0.2 * x + np.sqrt(0.72) * second
    errors = scale_errors(
        np.repeat(np.hstack([0 * rel, rel]), 4, axis=1), rng.normal(size=(PERSON_COUNT, 8))
    )
    data = make_item_frame(0.7 * np.repeat(np.hstack([m, y]), 4, axis=1) + errors).assign(dose=x)
    text = format_factor("m", 1, 4) + format_factor("y", 5, 8)
    result = fit_model(text + "m ~ a*dose; y ~ b*m + dose; ab := a*b; rel(y) ~ 1", data)
    truth = {"m ~ dose": 0.5, "y ~ m": 0.4, "y ~ dose": 0.2, "ab := a*b": 0.2}
    assert_recovers(result, truth | expand_names("rel(y) =~ x{}", 5, 8, -0.4))


def test_recovers_a_second_order_factor(rng):
    paths = np.array([0.8, 0.7, 0.6])
    eta = paths * rng.normal(size=(PERSON_COUNT, 1)) + np.sqrt(1 - paths**2) * rng.normal(
        size=(PERSON_COUNT, 3)
    )
    errors = scale_errors(
        np.repeat(rng.normal(size=(PERSON_COUNT, 3)), 4, axis=1),
        rng.normal(size=(PERSON_COUNT, 12)),
    )
    text = format_factor("a", 1, 4) + format_factor("b", 5, 8) + format_factor("c", 9, 12)
    text += "g =~ a + b + c; rel(a) + rel(b) + rel(c) ~ 1"
    result = fit_model(text, make_item_frame(0.7 * np.repeat(eta, 4, axis=1) + errors))
    truth = {"g =~ a": 0.8, "g =~ b": 0.7, "g =~ c": 0.6} | expand_names("b =~ x{}", 5, 8, 0.7)
    assert_recovers(result, truth | expand_names("rel(c) =~ x{}", 9, 12, -0.4))
    general = (2.8 * paths.sum()) ** 2
    total = general + 2.8**2 * (1 - paths**2).sum() + 12 * 0.36 * np.exp(0.32)
    assert get_omegas(result, "pooled", "omega2").g == approx(general / total, abs=0.06)


def test_recovers_a_bifactor_structure(rng):
    general, rel = rng.normal(size=(2, PERSON_COUNT, 1))
    true = 0.7 * general + 0.5 * np.repeat(rng.normal(size=(PERSON_COUNT, 3)), 4, axis=1)
    text = (
        format_factor("g", 1, 12)
        + format_factor("a", 1, 4)
        + format_factor("b", 5, 8)
        + format_factor("c", 9, 12)
    )
    text += "g ~~ 0*a + 0*b + 0*c; a ~~ 0*b + 0*c; b ~~ 0*c; rel(g) ~ 1"
    result = fit_model(
        text, make_item_frame(true + scale_errors(rel, rng.normal(size=(PERSON_COUNT, 12))))
    )
    truth = expand_names("g =~ x{}", 1, 12, 0.7) | expand_names("a =~ x{}", 1, 4, 0.5)
    assert_recovers(result, truth | expand_names("rel(g) =~ x{}", 1, 12, -0.4))
    hierarchical = 8.4**2 / (8.4**2 + 3 * 2.0**2 + 12 * 0.36 * np.exp(0.32))
    assert get_omegas(result, "pooled", "omega2").g == approx(hierarchical, abs=0.05)


def test_recovers_group_effects(rng):
    school, effects = rng.integers(30, size=PERSON_COUNT), 0.7 * rng.normal(size=30)
    eta, u = rng.normal(size=(2, PERSON_COUNT, 1))
    errors = scale_errors(effects[school, None] + u, rng.normal(size=(PERSON_COUNT, 6)))
    data = make_item_frame(0.7 * eta + errors).assign(school=school)
    result = fit_model(format_factor("f", 1, 6) + "rel(f) ~ (1 | school)", data)
    assert_recovers(
        result, expand_names("f =~ x{}", 1, 6, 0.7) | expand_names("rel(f) =~ x{}", 1, 6, -0.4)
    )
    table = get_parameters_by_name(result)
    group_sd = table.loc["rel(f) ~ sd(1 | school)"]
    # The factor gets a random intercept too, though the truth has none.
    assert table.upper["f ~ sd(1 | school)"] < 0.4
    assert group_sd.estimate == approx(effects.std(), abs=3 * group_sd.sd)
    assert group_sd.lower > 0.2
    assert np.corrcoef(result.omega(by="school").estimate, effects)[0, 1] > 0.75
