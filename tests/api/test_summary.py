import numpy as np
import pandas as pd
import pytest
from pytest import approx

import pyrelfac as prf
from pyrelfac.reporting.report import Alert, Report, Section
from tests.fits import make_synthetic_fit
from tests.scales import (
    format_factor,
    name_items,
    simulate_exact_correlations,
    simulate_scale,
    split_into_forms,
)
from tests.synthetic import make_item_data


def get_sections(fit):
    return {section.title: section.blocks for section in fit.summary().sections}


def test_constant_model_shows_classical_omega_and_suggests_rel(constant_fit):
    sections = get_sections(constant_fit)
    assert list(sections)[:2] == ["Data", "Convergence"]
    assert sections["Omega"][-1].estimate.tolist() == approx([0.625, 0.885, 0.688], abs=0.01)
    assert "rel(visual) ~ 1" in str(constant_fit.summary())
    assert "The model fits poorly: RMSEA 0.09" in str(constant_fit.summary())


def test_summary_values_match_the_tables(visual_fit):
    text = " ".join(str(visual_fit.summary()).split())
    for table in (visual_fit.omega(), visual_fit.rmu(), visual_fit.parameters().head(3)):
        for row in table.itertuples():
            assert f"{row.estimate:.3f} {row.sd:.3f} {row.lower:.3f} {row.upper:.3f}" in text
    assert "not separately identified" in text
    assert "NOT CONVERGED" not in text


@pytest.mark.parametrize(
    "general",
    [
        "g =~ a + b + c",
        "g =~ x1+x2+x3+x4+x5+x6+x7+x8+x9; g ~~ 0*a + 0*b + 0*c; a+b ~~ 0*c; a ~~ 0*b",
    ],
)
def test_a_general_factor_gets_hierarchical_and_total_omega(general):
    text = f"a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9; {general}"
    fit = make_synthetic_fit(text, make_item_data(n_items=9))
    sections = get_sections(fit)
    title = "Omega subscale" if "x1" in general else "Omega"
    assert list(sections[title][-1].index) == ["a", "b", "c"]
    assert (
        sections["Hierarchical omega"][-1].estimate["g"]
        == fit.omega("omega2").estimate["g"]["pooled"]
    )
    assert sections["Total omega"][-1].estimate.item() == fit.omega("total").estimate.iloc[-1]


def test_groups_ordered_items_and_definitions_have_their_sections():
    text = "f =~ a*x1 + x2 + x3 + x4; rel(f) ~ (1 | school); twice := 2*a"
    fit = make_synthetic_fit(text, make_item_data(categories=4))
    assert {"Spread between groups", "Thresholds", "Defined parameters"} <= set(get_sections(fit))
    assert "Ordered items: x1, x2, x3, x4" in str(fit.summary())
    assert list(fit.rmu().index) == ["f", "rel(f)", "rel(f) ~ 1|school", "f ~ 1|school"]


def test_order_of_labeled_categories_is_shown():
    data, text = make_item_data(categories=3), "f =~ x1 + x2 + x3 + x4"
    assert "Category order" not in str(prf.Model(text, data))
    for name in ("x1", "x2"):
        codes = pd.factorize(data[name], sort=True)[0]
        data[name] = pd.Categorical.from_codes(codes, ["no", "maybe", "yes"], ordered=True)
    assert "Category order of x1, x2: no < maybe < yes." in str(prf.Model(text, data))


def test_names_are_escaped_in_html():
    data = make_item_data().rename(columns={"x1": "<b>x</b>", "x3": "$a$"})
    fit = make_synthetic_fit("f =~ `<b>x</b>` + x2 + `$a$`", data)
    for html in (fit.summary()._repr_html_(), fit.model._repr_html_()):
        assert "<b>" not in html and "$a$" not in html
        assert "&lt;b&gt;x&lt;/b&gt;" in html


def test_text_aligns_wide_characters_and_keeps_small_values():
    table = pd.DataFrame({"estimate": [1.0, 1.234e-5]}, index=["項目", "abcd"])
    lines = str(Report("t", [Section("s", [table])])).splitlines()
    assert lines[-2:] == ["  項目     1.000", "  abcd  1.23e-05"]


def test_rmu_of_a_factor_is_the_reliability_of_its_best_score():
    data = prf.load_data("holzinger_swineford")
    fit = prf.fit("f =~ x4 + x5 + x6", data, random_seed=1, progressbar=False)
    squared = fit.parameters().std_all[:3] ** 2
    information = (squared / (1 - squared)).sum()
    assert fit.rmu().estimate["f"] == approx(information / (1 + information), abs=0.01)


def get_alerts(fit):
    """Join the alerts about convergence and the estimates. Those about misfit are left out."""
    blocks = (x for title, blocks in get_sections(fit).items() if title != "Fit" for x in blocks)
    return " ".join(block.text for block in blocks if isinstance(block, Alert))


@pytest.mark.parametrize("categories", [0, 4])
@pytest.mark.parametrize("rel_line", ["", "rel(g) ~ 1"])
def test_bifactor_summary_names_subscale_reliability_and_omega_subscale(categories, rel_line):
    data = simulate_scale(2000, [0.7] * 6)
    data = name_items(np.digitize(data, [-0.8, 0, 0.8])) if categories else data / data.std()
    values = {f"g =~ {x}": 0.7 for x in data} | {f"s =~ q{j}": 0.48 for j in (4, 5, 6)}
    values |= {"log_sd": np.log(0.64), "rel_loading": -1e-4}
    text = f"g =~ {' + '.join(data)}; s =~ q4 + q5 + q6; g ~~ 0*s; {rel_line}"
    fit = make_synthetic_fit(text, data, n_draws=4, values=values, alike=True)
    content = fit._build_summary_content(0.95)
    actual = {x.title: x.blocks[-1].estimate.iloc[-1] for x in content.results[:2]}
    if categories:
        # The same subscale, with one factor for both.
        values = {"loading": np.hypot(0.7, 0.48)} | {
            p.name: fit.draws.parameter[0, 0, i]
            for i, p in fit.draws.spec.get_parameters("threshold")
        }
        subscale = make_synthetic_fit("f =~ q4 + q5 + q6", data, values=values, alike=True)
        assert actual["Omega"] == approx(subscale.omega().estimate.iloc[-1], abs=0.002)
        assert actual["Omega subscale"] == fit.omega("omega2").estimate["s", "pooled"]
    else:
        general, specific, error = 2.1**2, 1.44**2, 3 * 0.64**2
        expected = np.array([general + specific, specific]) / (general + specific + error)
        assert [actual["Omega"], actual["Omega subscale"]] == approx(expected, abs=0.002)


@pytest.mark.parametrize("ordered", [False, True])
def test_heywood_case_is_named(ordered):
    data = simulate_exact_correlations(300, [[1, 0.7, 0.7], [0.7, 1, 0.35], [0.7, 0.35, 1]])
    data = name_items(np.digitize(data, [-1.1, -0.4, 0.4, 1.1])) if ordered else data
    alerts = get_alerts(prf.fit(format_factor(data), data, random_seed=1, progressbar=False))
    assert alerts.count("Heywood") == 1 and "Heywood case: the error variance of 'q1'" in alerts


@pytest.mark.parametrize("ordered", [False, True])
def test_small_error_variances_are_not_heywood_cases(ordered):
    data = simulate_scale(300, [0.97] * 4)
    data = name_items(np.digitize(data, [-1.1, -0.4, 0.4, 1.1])) if ordered else data
    assert get_alerts(prf.fit(format_factor(data), data, random_seed=1, progressbar=False)) == ""


def test_ordinary_fits_have_no_alerts(constant_fit, visual_fit):
    assert get_alerts(constant_fit) == get_alerts(visual_fit) == ""


@pytest.mark.parametrize(
    ("line", "name", "message"),
    [("", "a ~~ b", "correlation a ~~ b is at"), ("b ~ a", "b ~ a", "residual variance of 'b'")],
)
def test_structural_heywood_case_is_named(line, name, message):
    values = {name: 1 - np.random.default_rng(0).exponential(0.01, (2, 20))}
    text = f"a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; {line}"
    assert message in get_alerts(make_synthetic_fit(text, make_item_data(), values=values))


def test_marker_near_zero_and_opposed_key_are_named():
    values = {"f =~ x1": np.random.default_rng(0).exponential(0.1, (2, 20)), "f =~ x3": -0.2}
    fit = make_synthetic_fit("f =~ 1*x1 + x2 + x3 + x4", make_item_data(), values=values)
    assert "marker f =~ x1 is within 3 SDs" in get_alerts(fit)
    assert "As keyed, x3 loads on 'f' against" in get_alerts(fit)


@pytest.mark.parametrize("overlap", [0, 50])
def test_summary_says_whether_forms_are_linked(overlap):
    data = split_into_forms(simulate_scale(400, [0.75] * 6), overlap)
    text = " ".join(get_sections(make_synthetic_fit(format_factor(data), data))["Data"])
    assert ("not linked" in text) == ("(q1, q2, q3), (q4, q5, q6)" in text) == (overlap == 0)


def test_reports_are_ascii(visual_fit):
    mixed = prf.Model("y ~ age + (age | school); rel(y) ~ age + (1 | school)", make_item_data())
    structural = prf.Model("f =~ x1 + x2 + x3; y ~ f; x1 ~ age", make_item_data(categories=4))
    for report in (visual_fit.model, visual_fit, visual_fit.summary(), mixed, structural):
        assert str(report).isascii()
