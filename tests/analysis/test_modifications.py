import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import pyrelfac as prf
from benchmarks.invariance import FACTOR, ITEMS, Design, simulate_data
from tests.fits import make_fit, make_synthetic_fit
from tests.synthetic import make_item_data, make_synthetic_draws

QUICK = {"draws": 100, "chains": 1, "random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::pyrelfac.ConvergenceWarning")


def get_lines(table):
    return (table.lhs + " " + table.op + " " + table.rhs).str.strip().tolist()


def test_each_omitted_row_is_valid_model_text():
    data = make_item_data(200).rename(columns={"x1": "item 1"})
    text = "f =~ `item 1` + x2 + x3; g =~ x4 + x5 + x6; f ~ sex; g ~ f; y ~ g + age"
    lines = get_lines(make_synthetic_fit(text, data).suggest_modifications())
    expected = {"g =~ `item 1`", "`item 1` ~~ x4", "x4 ~ sex", "y ~ f", "g ~ age", "f ~~ y"}
    assert expected <= set(lines) and not {"f ~ g", "f ~ y", "f ~ sex", "f ~1"} & set(lines)
    count = len(prf.Model(text, data).spec.parameters)
    for line in lines:
        assert len(prf.Model(f"{text}; {line}", data).spec.parameters) == count + 1, line


def test_each_equality_is_valid_for_group_partial():
    data = simulate_data(Design(240, 3, categories=(0, 5)), 1)
    equal = ["thresholds", "loadings", "intercepts", "residuals", "means", "lv_variances"]
    options = {"group": "group", "group_equal": equal}
    fit = prf.fit(FACTOR, data, **options, **QUICK)
    table = fit.suggest_modifications("equality")
    lines = set(get_lines(table))
    assert {
        "f =~ x1",
        "x1 ~1",
        "x2 ~1",
        "x2 | t4",
        "x1 ~~ x1",
        "x2 ~~ x2",
        "f ~1",
        "f ~~ f",
    } <= lines
    assert len(table) == 3 * len(lines)

    def count_free_parameters(spec):
        return len({p.label or p.qualified_name for p in spec.parameters if p.fixed is None})

    for line in lines:
        spec = prf.Model(FACTOR, data, **options, group_partial=line).spec
        assert count_free_parameters(spec) > count_free_parameters(fit.model.spec), line


def test_fixed_values_and_labels_are_tested():
    data = simulate_data(Design(), 1).assign(x6=lambda x: 1.5 * x.x6)
    text = "f =~ 1*x1 + x2 + x3 + a*x4 + a*x5 + a*x6; x2 ~~ 0*x3"
    fit = prf.fit(text, data, **QUICK)
    assert get_lines(fit.suggest_modifications("equality"))[0] == "f =~ x6"
    # A sole marker only sets the scale.
    assert get_lines(fit.suggest_modifications("fixed")) == ["x2 ~~ x3"]
    with pytest.raises(ValueError, match="'omitted', 'equality'"):
        fit.suggest_modifications("equal")


def test_saturated_model_has_no_modifications():
    assert make_synthetic_fit("f =~ x1 + x3 + x4", make_item_data()).suggest_modifications().empty


def test_expected_change_allows_for_missing_responses():
    rng = np.random.default_rng(1)
    errors = rng.normal(size=(3000, 6))
    errors[:, 1] = 0.25 * errors[:, 0] + np.sqrt(1 - 0.25**2) * errors[:, 1]
    data = pd.DataFrame(0.8 * rng.normal(size=(3000, 1)) + 0.6 * errors, columns=ITEMS)
    data.loc[:1500, "x2"] = np.nan
    top = prf.fit(FACTOR, data, **QUICK).suggest_modifications().iloc[0]
    assert (top.lhs, top.rhs, top.std_change) == ("x1", "x2", approx(0.25, abs=0.08))


@settings(max_examples=3, derandomize=True, deadline=None)
@given(st.floats(1e-3, 1e3), st.floats(-1e3, 1e3))
def test_indices_do_not_depend_on_units(scale, shift):
    data = make_item_data(100, gaps=0.1)
    first, second = (
        make_fit(make_synthetic_draws(f"{FACTOR}; f ~ age", x, ordered=False))
        for x in (data, data.assign(x3=shift + scale * data.x3, age=shift + scale * data.age))
    )
    for method in (prf.Fit.compute_fit_indices, prf.Fit.suggest_modifications):
        pd.testing.assert_frame_equal(method(first), method(second), atol=1e-4)
