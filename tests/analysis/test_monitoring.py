from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from pyrelfac.analysis.factor.monitoring import get_monitored_quantities
from pyrelfac.analysis.omega.draws import compute_omega_draws
from pyrelfac.sampling.diagnostics import compute_diagnostics
from tests.synthetic import make_item_data, make_synthetic_draws

TEXT = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; y ~ g; rel(f) ~ gp(f) + gp(age) + sex"
SAMPLER_STATS = dict.fromkeys(["diverging", "maxdepth_reached"], np.zeros((2, 1000), bool))


def test_gp_is_monitored_by_its_curve():
    draws = make_synthetic_draws(TEXT, make_item_data())
    monitored = get_monitored_quantities(draws)
    assert {p.name for p in draws.spec.parameters} - set(monitored.structural) == {
        f"rel(f) ~ {term}"
        for v in ("f", "age")
        for term in (v, f"gp({v}).amplitude", f"gp({v}).length_scale")
    }
    assert set(monitored.personal) == {"score on f", "score on g", "score on rel(f)", "omega of f"}
    omega = compute_omega_draws(replace(draws), person=True)["f"]
    assert_allclose(monitored.structural["SD of omega of f"], omega.sd)
    assert_allclose(monitored.personal["omega of f"], omega.person, atol=1e-6)


def test_curve_is_invariant_to_rescaling_against_the_loadings():
    draws = make_synthetic_draws(TEXT, make_item_data())
    multipliers = {"rel_loading": 0.5, "rel_path": 2, "rel_slope": 2}
    factors = [multipliers.get(p.kind, 1) for p in draws.spec.parameters]
    rescaled = draws.assign(parameter=draws.parameter * factors, gp_weight=2 * draws.gp_weight)
    before, after = (
        get_monitored_quantities(draws).structural,
        get_monitored_quantities(rescaled).structural,
    )
    points = [name for name in before if name.startswith("the error SD")]
    assert len(points) == 10
    assert_allclose([after[name] for name in points], [before[name] for name in points])


def test_chains_with_different_curves_fail():
    draws = make_synthetic_draws(TEXT, make_item_data(), 1000)
    assert compute_diagnostics(get_monitored_quantities(draws), SAMPLER_STATS).converged
    draws.gp_weight[0, :, 3] += 10
    diagnostics = compute_diagnostics(get_monitored_quantities(draws), SAMPLER_STATS)
    assert not diagnostics.converged and diagnostics.rhat_of.startswith("the error SD of f at")


def test_omega_reuses_the_monitored_draws():
    draws = make_synthetic_draws(TEXT, make_item_data())
    assert (
        get_monitored_quantities(draws).structural["mean omega of f"]
        is compute_omega_draws(draws)["f"].mean
    )
