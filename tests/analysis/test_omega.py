import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pyrelfac.analysis.omega.draws import compute_omega_draws
from pyrelfac.analysis.omega.scales import get_scales
from pyrelfac.analysis.omega.tables import build_omega_table
from pyrelfac.common.errors import DataError
from tests.synthetic import ReferenceOmega, make_item_data, make_synthetic_draws


def make_item_names(*numbers):
    return [f"x{j}" for j in numbers]


ONE_FACTOR = "f =~ x1 + x2 + x3 + x4; rel(f) ~ 1"
THREE_FACTORS = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9"
ITEMS_BY_FACTOR = {
    "a": make_item_names(1, 2, 3),
    "b": make_item_names(4, 5, 6),
    "c": make_item_names(7, 8, 9),
}
MODELS = {
    "one": (ONE_FACTOR, {"f": make_item_names(1, 2, 3, 4)}),
    "constant": ("f =~ x1 + x2 + x3 + x4", {"f": make_item_names(1, 2, 3, 4)}),
    "crossed": (
        "f =~ x1 + x2 + x3 + x7 + x6; g =~ x4 + x5 + x6 + x8; x1 ~~ x3; x2 ~~ x4; "
        "rel(f) + rel(g) ~ 1",
        {"f": make_item_names(1, 2, 3, 6, 7), "g": make_item_names(4, 5, 6, 8)},
    ),
    "second order": (
        f"{THREE_FACTORS}; g =~ a + b + c; rel(a) + rel(b) ~ age",
        ITEMS_BY_FACTOR | {"g": make_item_names(*range(1, 10))},
    ),
    "bifactor": (
        f"{THREE_FACTORS}; g =~ {' + '.join(make_item_names(*range(1, 10)))}; g ~~ 0*a + 0*b + "
        f"0*c; a ~~ 0*b + 0*c; "
        "b ~~ 0*c; rel(g) ~ g",
        ITEMS_BY_FACTOR | {"g": make_item_names(*range(1, 10))},
    ),
    "outcome": (f"{ONE_FACTOR}; y ~ f", {"f": make_item_names(1, 2, 3, 4)}),
}


def get_expected_scales(name, kind):
    items_by_factor = MODELS[name][1]
    return (
        {"total": sorted({i for items in items_by_factor.values() for i in items})}
        if kind == "total"
        else items_by_factor
    )


@pytest.mark.parametrize("kind", ["omega1", "omega2", "total"])
@pytest.mark.parametrize("name", MODELS)
def test_continuous_omega_matches_matrix_formulas(name, kind):
    data = make_item_data(n_items=9, gaps=0.15)
    draws = make_synthetic_draws(MODELS[name][0], data)
    reference, omegas = ReferenceOmega(draws, 1, 2), compute_omega_draws(draws, kind, person=True)
    assert list(omegas) == list(get_expected_scales(name, kind))
    for factor, items in get_expected_scales(name, kind).items():
        true, total, _ = np.transpose(
            [reference.compute_linear_variances(factor, items, r, kind) for r in reference.rel]
        )
        typical = reference.compute_linear_variances(
            factor, items, reference.rel.mean(axis=0), kind
        )
        omega = omegas[factor]
        assert_allclose(
            [omega.mean[1, 2], omega.sd[1, 2], omega.typical[1, 2], omega.pooled[1, 2]],
            [
                np.mean(true / total),
                np.std(true / total, ddof=1),
                typical[0] / typical[1],
                true.mean() / total.mean(),
            ],
            atol=2e-6,
        )
        for i, (_, row) in enumerate(data[items].iterrows()):
            variances = reference.compute_linear_variances(
                factor, row.dropna().index, reference.rel[i], kind
            )
            assert_allclose(
                omega.person[1, 2, i],
                variances[0] / variances[1] if variances[1] else np.nan,
                atol=2e-6,
            )


def assert_matches_simulation(draws, items_by_scale, kind, levels=(-2.0, 1.0)):
    """Set the first people's `rel_score` to `levels`, and compare omega on their observed items."""
    draws.rel_score[:, :, : len(levels)] = np.array(levels)[:, None]
    reference, omegas = ReferenceOmega(draws), compute_omega_draws(draws, kind, person=True)
    for factor, items in items_by_scale.items():
        for i in range(len(levels)):
            observed_items = draws.spec.data[items].iloc[i].dropna().index
            expected = reference.simulate_omega(factor, observed_items, reference.rel[i], kind)
            assert omegas[factor].person[0, 0, i] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("name", "kind", "factor"),
    [
        ("one", "omega1", "f"),
        ("constant", "omega1", "f"),
        ("crossed", "omega1", "f"),
        ("crossed", "omega2", "g"),
        ("crossed", "total", "total"),
        ("second order", "omega2", "g"),
        ("bifactor", "omega2", "g"),
        ("bifactor", "omega1", "a"),
    ],
)
def test_ordinal_omega_matches_simulation(name, kind, factor):
    data = make_item_data(200, 9, categories=4)
    data.iloc[1, 1] = np.nan
    assert_matches_simulation(
        make_synthetic_draws(MODELS[name][0], data),
        {factor: get_expected_scales(name, kind)[factor]},
        kind,
    )


@pytest.mark.parametrize("categories", [2, 7])
@pytest.mark.parametrize("floor", [0.0, 1.8])
def test_ordinal_omega_is_accurate_for_extreme_error_sds(categories, floor):
    values = {"rel_loading": -0.8}
    values |= {f"x{j} | t{c + 1}": floor + 0.3 * c for j in range(1, 7) for c in range(6)}
    text = "f =~ x1 + x3 + x4 + x5 + x6; rel(f) ~ 1"
    draws = make_synthetic_draws(text, make_item_data(300, categories=categories), values=values)
    assert_matches_simulation(
        draws, {"f": make_item_names(1, 3, 4, 5, 6)}, "omega1", (-3.0, 1.5, 3.0, 5.0, 9.0)
    )


def test_mixed_response_types_match_simulation():
    data = make_item_data(300)
    data["x1"] = data["x1"].clip(lower=10)
    data["x2"] = data["x2"].clip(8.5, 11)
    data["x3"] = np.select([data["x3"] < 8, data["x3"] < 12], [0, 1], 5)
    draws = make_synthetic_draws(f"{ONE_FACTOR}; x1 ~~ x4", data, ordered=["x3"])
    assert [i.kind for i in draws.spec.items] == ["censored", "censored", "ordered", "continuous"]
    assert_matches_simulation(
        draws, {"f": make_item_names(1, 2, 3, 4)}, "omega1", (-2.0, 0.0, 2.0, 5.0)
    )


@pytest.mark.parametrize("kind", ["omega1", "omega2"])
@pytest.mark.parametrize("cross_loading", [0.4, -0.6])
def test_ordinal_omega_with_cross_loading_approaches_linear_formula(cross_loading, kind):
    thresholds = np.linspace(-4, 4, 19)
    values = {f"x{j} | t{c + 1}": x for j in range(1, 9) for c, x in enumerate(thresholds)}
    values |= {"loading": 0.8, "g =~ x5": cross_loading, "f ~~ g": 0.7}
    text = "f =~ x1 + x3 + x4 + x5; g =~ x6 + x7 + x8 + x5; rel(f) ~ 1"
    draws = make_synthetic_draws(text, make_item_data(400, 8, 20), 1, values, ordered=True)
    draws.rel_score[:, :, :4, 0] = [-1, 0, 2, 6]
    observed, latent = (
        compute_omega_draws(draws, kind, scale, person=True)["f"].person[..., :4]
        for scale in ("observed", "latent")
    )
    # Rounding adds an error variance of 0.44² / 12 per item, which is up to 1% of the total.
    assert_allclose(observed, latent, rtol=0.015)


def test_latent_scale_matches_linear_formula():
    draws = make_synthetic_draws(ONE_FACTOR, make_item_data(categories=4))
    reference = ReferenceOmega(draws)
    true, total, _ = reference.compute_linear_variances(
        "f", make_item_names(1, 2, 3, 4), reference.rel[5]
    )
    latent = compute_omega_draws(draws, scale="latent", person=True)["f"]
    assert latent.person[0, 0, 5] == pytest.approx(true / total, abs=1e-6)
    assert (latent.mean > compute_omega_draws(draws)["f"].mean).all()


@pytest.mark.parametrize("categories", [0, 4])
def test_extreme_draws_give_omega_in_unit_interval(categories):
    draws = make_synthetic_draws(
        MODELS["crossed"][0], make_item_data(100, 9, categories, 0.1), values={"rel_loading": -4}
    )
    draws.rel_score[:] *= 8
    for omega in compute_omega_draws(draws, person=True).values():
        for values in (omega.mean, omega.pooled, omega.typical, omega.person[..., :5]):
            assert ((values >= 0) & (values <= 1)).all()


def test_omega_is_invariant_to_common_rescaling():
    data = make_item_data()
    rescaled = data.assign(**{name: data[name] * 1e25 for name in make_item_names(1, 2, 3, 4)})
    assert_allclose(
        build_omega_table(make_synthetic_draws(ONE_FACTOR, rescaled)),
        build_omega_table(make_synthetic_draws(ONE_FACTOR, data)),
        atol=1e-6,
    )


def test_general_factors_are_detected():
    for name, expected in {"crossed": [], "second order": ["g"], "bifactor": ["g"]}.items():
        spec = make_synthetic_draws(MODELS[name][0], make_item_data(n_items=9)).spec
        assert [of.name for of in get_scales(spec) if of.is_general] == expected


def test_person_table_keeps_row_labels():
    data = make_item_data(n_items=9, gaps=0.1).rename(index={"p1": "p2"})
    draws = make_synthetic_draws(MODELS["crossed"][0], data, 20)
    table = build_omega_table(draws, by="person", prob=0.8)
    assert table.index.tolist() == [(label, f) for label in data.index for f in "fg"]
    person_omega = compute_omega_draws(draws, person=True)["g"].person.reshape(40, -1)
    assert_allclose(
        table.xs("g", level="factor")["upper"], np.quantile(person_omega, 0.9, axis=0), 1e-6
    )


@pytest.mark.parametrize("categories", [0, 4])
def test_group_statistics_and_contrasts(categories):
    data = make_item_data(categories=categories).assign(person=[8, 7, np.nan] * 20)
    draws = make_synthetic_draws(ONE_FACTOR, data, 20)
    person_omega = compute_omega_draws(draws, person=True)["f"].person.reshape(40, -1)
    first, second = person_omega[:, 1::3], person_omega[:, ::3]
    means = build_omega_table(draws, by=["person"])
    assert means.index.tolist() == [(7, "f"), (8, "f")]
    assert_allclose(means["estimate"], [first.mean(), second.mean()], 1e-5)
    sd = build_omega_table(draws, by=["person"], statistic="sd").loc[(8, "f"), "estimate"]
    assert sd == pytest.approx(second.std(axis=1, ddof=1).mean(), 1e-5)
    difference = second.mean(axis=1) - first.mean(axis=1)
    contrast = build_omega_table(draws, by=["person"], contrast=True).loc[("8 - 7", "f")]
    assert contrast["sd"] == pytest.approx(difference.std(ddof=1), 1e-4)
    assert contrast["prob_positive"] == np.mean(difference > 0)
    assert len(build_omega_table(draws, by="row")) == 60
    with pytest.raises(ValueError, match=r"ambiguous.*by=\['person'\]"):
        build_omega_table(draws, by="person")
    assert len(build_omega_table(draws, by=["person", "sex"], contrast=True)) == 6


def test_groups_follow_category_order_and_constant_contrast_has_no_sign():
    data = make_item_data()
    data["sex"] = pd.Categorical(data["sex"], ["male", "other", "female"])
    table = build_omega_table(
        make_synthetic_draws(MODELS["constant"][0], data), by="sex", contrast=True
    )
    assert table.index.tolist() == [("female - male", "f")]
    assert table["estimate"].item() == 0 and table["prob_positive"].isna().all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kind": "alpha"}, ValueError, "kind must be one of"),
        ({"scale": "raw"}, ValueError, "scale must be one of"),
        ({"prob": 95}, ValueError, "between 0 and 1"),
        ({"by": "Sex"}, DataError, "Did you mean 'sex'"),
        ({"by": np.arange(60)}, TypeError, "a column name"),
        ({"contrast": True}, ValueError, "needs a column"),
        ({"by": "person", "statistic": "sd"}, ValueError, "needs a column"),
        ({"by": "age", "contrast": True}, ValueError, "has 120"),
    ],
)
def test_invalid_arguments_raise(options, error, message):
    with pytest.raises(error, match=message):
        build_omega_table(make_synthetic_draws(ONE_FACTOR, make_item_data(120)), **options)


def test_large_data_use_thinned_draws(monkeypatch):
    draws = make_synthetic_draws(MODELS["crossed"][0], make_item_data(100, 9, categories=4), 20)
    unthinned = compute_omega_draws(draws, "total", person=True)["total"]
    monkeypatch.setattr("pyrelfac.analysis.omega.scales._MAX_UNTHINNED_SIZE", 0)
    monkeypatch.setattr("pyrelfac.analysis.omega.scales.THINNED_DRAW_COUNT", 10)
    mean = build_omega_table(draws, "total").loc[("total", "mean"), "estimate"]
    assert mean == pytest.approx(unthinned.mean[:, ::4].mean(), abs=1e-6)
    people = build_omega_table(draws, "total", by="person")["estimate"]
    assert_allclose(people, unthinned.person[:, ::4].mean(axis=(0, 1)), atol=1e-6)


def test_cache_holds_weak_reference_to_draws():
    draws = make_synthetic_draws(ONE_FACTOR, make_item_data())
    assert compute_omega_draws(draws, person=True)["f"].mean is compute_omega_draws(draws)["f"].mean
    assert compute_omega_draws(draws)["f"].person is None
    weak_reference = weakref.ref(draws)
    del draws
    gc.collect()
    assert weak_reference() is None
