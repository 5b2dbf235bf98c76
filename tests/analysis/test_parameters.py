import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import pyrelfac as prf
from tests.fits import get_parameters_by_name, make_fit, make_synthetic_fit
from tests.synthetic import make_item_data, make_synthetic_draws

LAVAAN = json.loads((Path(__file__).parents[1] / "data" / "lavaan_fits.json").read_text())["fits"]


def load_lavaan_table(name):
    table = pd.DataFrame(LAVAAN[name]["parameters"])
    table = table[(table.op != "~1") | (table.est != 0)]
    return table.set_axis((table.lhs + " " + table.op + " " + table.rhs.fillna("")).str.strip())


def test_cfa_matches_lavaan(constant_fit):
    actual, reference = get_parameters_by_name(constant_fit), load_lavaan_table("hs_3f")
    assert list(actual) == "lhs op rhs estimate sd lower upper std_all rhat ess".split()  # noqa: SIM905
    assert sorted(actual.index) == sorted(reference.index)
    assert (actual.estimate - reference.est).abs().max() < 0.05
    assert (actual.std_all - reference.std_all)[actual.op != "~1"].abs().max() < 0.05
    assert (actual.std_all / reference.std_all)[actual.op == "~1"].to_numpy() == approx(1, abs=0.02)
    assert list(actual.index[actual.rhat.isna()]) == [
        f"{f} ~~ {f}" for f in actual.lhs.unique()[:3]
    ]
    narrow = constant_fit.parameters(prob=0.5)
    assert (narrow.upper - narrow.lower).sum() / (actual.upper - actual.lower).sum() == approx(
        0.6745 / 1.96, abs=0.02
    )


def test_markers_paths_and_residual_covariances_match_lavaan():
    text = LAVAAN["pd_sem"]["model"]
    data = prf.load_data("political_democracy")
    actual = get_parameters_by_name(
        prf.fit(text, data, std_lv=False, random_seed=1, progressbar=False)
    )
    reference = load_lavaan_table("pd_sem")
    assert sorted(actual.index) == sorted(reference.index)
    assert (actual.std_all - reference.std_all)[actual.op != "~1"].abs().max() < 0.1
    assert tuple(actual.loc["ind60 =~ x1", ["estimate", "sd"]]) == (1, 0)
    unit, est = (
        reference.est[["ind60 =~ x1", "dem60 =~ y1", "dem65 =~ y5"]].to_numpy(),
        reference.est,
    )
    expected = {
        "ind60 =~ x2": est["ind60 =~ x2"] / unit[0],
        "dem60 ~ ind60": est["dem60 ~ ind60"] * unit[1] / unit[0],
        "dem65 ~ dem60": est["dem65 ~ dem60"] * unit[2] / unit[1],
        "ind60 ~~ ind60": unit[0] ** 2,
        "dem60 ~~ dem60": unit[1] ** 2,
        "y2 ~~ y6": est["y2 ~~ y6"],
    }
    for name, value in expected.items():
        assert actual.estimate[name] == approx(value, abs=actual.sd[name]), name


def test_slopes_outcomes_and_definitions_are_recovered_in_raw_units():
    rng, n = np.random.default_rng(0), 1500
    age, treated = rng.normal(400, 100, n), rng.random(n) < 0.3
    f = 0.02 * age + rng.normal(0, 3, n)
    data = {"age": age, "treated": treated.astype(int), "y": 5 * f + rng.normal(7, 20, n)}
    for j, slope in enumerate([1, -20, 0.05, 2], start=1):
        data[f"x{j}"] = slope * (f + rng.normal(0, 2, n))
    data["x4"] += 3 * treated
    text = "f =~ 1*x1 + x2 + x3 + x4; f ~ a*age; y ~ b*f; x4 ~ treated; f ~~ v*f; ab := a*b"
    actual = get_parameters_by_name(
        prf.fit(text + "; s := sqrt(v)", data, random_seed=1, progressbar=False)
    )
    truth = {
        "f =~ x2": (-20, -np.sqrt(13 / 17)),
        "f ~ age": (0.02, 2 / np.sqrt(13)),
        "y ~ f": (5, np.sqrt(325 / 725)),
        "x4 ~ treated": (3, 3 * np.sqrt(0.21 / (68 + 9 * 0.21))),
        "x3 ~~ x3": (0.01, 4 / 17),
        "f ~~ f": (9, 9 / 13),
        "y ~~ y": (400, 400 / 725),
        "y ~1": (47, None),
        "ab := a*b": (0.1, 10 / np.sqrt(725)),
        "s := sqrt(v)": (3, 3 / np.sqrt(13)),
    }
    for name, (raw, std) in truth.items():
        assert actual.estimate[name] == approx(raw, abs=3.3 * actual.sd[name]), name
        assert actual.sd[name] < 0.1 * abs(raw), name
        assert std is None or actual.std_all[name] == approx(std, abs=0.05), name


def test_reliability_parameters_match_closed_form():
    data = make_item_data()
    text = "f =~ x1 + x2 + x3 + x4; x1 ~~ x3; rel(f) ~ gp(age) + f + (1 | school)"
    values = {"loading": 0.8, "log_sd": -0.5, "rel_loading": -0.4, "residual_correlation": 0.3}
    values |= {"rel_slope": 0.5, "rel_path": 0.6, "gp_length_scale": 0.7, "group_sd": 0.9}
    draws = make_synthetic_draws(text, data, 10, values)
    r = np.linspace(-3, 3, len(data), dtype="f4")
    draws.rel_score[:] = r[:, None]
    actual = get_parameters_by_name(make_fit(draws.assign(factor_sd=2 * draws.factor_sd)))
    error, sd, sd_r = (
        np.mean(np.exp(-0.5 - 0.4 * r) ** 2),
        data.std(numeric_only=True),
        r.std(ddof=1),
    )
    expected = {
        "f =~ x3": (0.8 * sd.x3 / 2, 0.8 / np.sqrt(0.64 + error)),
        "x3 ~~ x3": (error * sd.x3**2, error / (0.64 + error)),
        "x1 ~~ x3": (0.3 * error * sd.x1 * sd.x3, 0.3),
        "f ~~ f": (4, 1),
        "rel(f) =~ x1": (-0.4, -0.4 * sd_r),
        "rel(f) ~ age": (0.5 / sd.age, 0.5 / sd_r),
        "rel(f) ~ f": (0.3, 0.6 / sd_r),
        "rel(f) ~ gp(age).length_scale": (0.7 * sd.age, 0.7),
        "rel(f) ~ sd(1 | school)": (0.9, 0.9 / sd_r),
    }
    for name, (raw, std) in expected.items():
        assert actual.estimate[name] == approx(raw, rel=1e-5), name
        assert actual.std_all[name] == approx(std, rel=0.01), name


def test_ordinal_items_have_thresholds_and_fixed_error_variance():
    values = {"loading": 0.75, "x1 | t1": -0.5}
    actual = get_parameters_by_name(
        make_synthetic_fit("f =~ x1 + x2 + x3", make_item_data(categories=3), values=values)
    )
    assert actual.loc["x1 | t1", ["estimate", "std_all"]].tolist() == approx([-0.5, -0.4])
    assert actual.loc["x1 ~~ x1", ["estimate", "sd", "std_all"]].tolist() == approx([1, 0, 0.64])
    assert "~1" not in set(actual.op)


def test_fixed_zeros_are_listed_and_shared_label_has_no_standardized_value():
    text = "f =~ a*x1 + x2 + a*x3; g =~ x4 + b*x5 + x6; f ~~ 0*g; d := a - b; e := log(-b)"
    actual = get_parameters_by_name(make_synthetic_fit(text, make_item_data()))
    assert actual.estimate["f ~~ g"] == 0
    assert np.isfinite(actual.estimate["d := a-b"]) and np.isnan(actual.std_all["d := a-b"])
    assert np.isnan(actual.estimate["e := log(-b)"])
    assert actual.label["g =~ x5"] == "b"


@pytest.mark.parametrize("prob", [0, 95, "0.9"])
def test_invalid_prob_raises(constant_fit, prob):
    for call in (constant_fit.parameters, constant_fit.summary, constant_fit.rmu):
        with pytest.raises(ValueError, match="prob must"):
            call(prob=prob)
