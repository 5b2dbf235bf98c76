"""Item curves match responses simulated by the reference model."""

import numpy as np
import pytest
from scipy.stats import norm

from tests.fits import make_synthetic_fit, make_uniform_fit
from tests.reference.two_level import simulate_clusters
from tests.synthetic import ReferenceOmega, make_item_data

TEXT = "f =~ x1 + x2 + x3 + x4; rel(f) ~ 1"
# A factor score of 1.
POINT = 40


def simulate_responses(fit, item, quantile):
    """Simulate `item` at a factor score of 1, a quantile of reliability and the median style."""
    reference, j = ReferenceOmega(fit.draws), int(item[1:]) - 1
    rel = [np.quantile(x, q) for x, q in zip(reference.rel.T, (quantile, 0.5), strict=False)]
    rng, own = np.random.default_rng(0), reference.spec.items[j]
    scores = own.key * reference.simulate_sum_scores([item], np.ones((60_000, 1)), rel, rng)
    return scores + own.center * (own.kind == "continuous")


def make_fit(data, **options):
    fit = make_synthetic_fit(TEXT, data, 2, alike=True, errors="johnson_su", **options)
    fit.draws.rel_score[:] = fit.draws.rel_score[0, 0]
    return fit


def get_values(ax):
    assert ax.lines[0].get_xdata()[POINT] == pytest.approx(1)
    return [line.get_ydata()[POINT] for line in ax.lines]


def test_ordered_curves_match_simulated_responses():
    fit = make_fit(make_item_data(200, categories=5), response_style=True)
    panels = fit.plot_item_curves(items="x2", y="probability").axes
    means = get_values(fit.plot_item_curves(items="x2").axes[0])
    for ax, mean, quantile in zip(panels, means, (0.1, 0.5, 0.9), strict=True):
        responses = simulate_responses(fit, "x2", quantile)
        expected = [np.mean(responses == value) for value in range(1, 6)]
        np.testing.assert_allclose(get_values(ax), expected, atol=0.008)
        assert mean == pytest.approx(responses.mean(), abs=0.02)
    assert panels[0].get_title("left") == "x2\nLow reliability"


def test_continuous_limits_match_simulated_responses():
    fit = make_fit(make_item_data(200))
    low, typical, high = (simulate_responses(fit, "x3", q) for q in (0.1, 0.5, 0.9))
    limits = [np.quantile(x, [0.1, 0.9]) for x in (low, typical, high)]
    expected = [*limits[0], typical.mean(), *limits[1], *limits[2]]
    actual = get_values(fit.plot_item_curves(items="x3").axes[0])
    np.testing.assert_allclose(actual, expected, atol=0.025 * low.std())


def test_a_censored_mean_matches_simulated_responses():
    data = make_item_data(200)
    fit = make_fit(data.assign(x1=data.x1.clip(upper=10.5)), censored=["x1"])
    low = simulate_responses(fit, "x1", 0.1)
    actual = get_values(fit.plot_item_curves(items="x1").axes[0])[0]
    assert actual == pytest.approx(low.mean(), abs=0.015)


def test_constant_reliability_gives_the_regression_line(constant_fit):
    table = constant_fit.parameters().query("rhs == 'x4' or lhs == 'x4'").set_index("op").estimate
    figure = constant_fit.plot_item_curves("textual")
    assert [ax.get_title("left") for ax in figure.axes] == ["x4", "x5", "x6"]
    offsets = norm.ppf([0.5, 0.1, 0.9]) * np.sqrt(table["~~"])
    expected = table["~1"] + table["=~"] + offsets
    np.testing.assert_allclose(get_values(figure.axes[0]), expected, atol=0.03)


def test_groups_and_levels_give_their_own_regression_lines():
    text, data = "f =~ y1 + y2 + y3 + y4", simulate_clusters([5] * 20)
    for options, column, name in [
        ({"group": "sex"}, "group", None),
        ({"cluster": "id"}, "level", "between"),
    ]:
        fit = make_uniform_fit(text, data, 1, **options)
        table, ax = fit.parameters(), fit.plot_item_curves(items="y2").axes[-1]
        block = ax.get_title("left").removeprefix("y2 [").removesuffix("]")
        estimates = table.set_index([column, "lhs", "op", "rhs"]).estimate
        x, y = ax.lines[0].get_data()
        intercept, loading = (
            estimates[name or block, "y2", "~1", ""],
            estimates[block, "f", "=~", "y2"],
        )
        np.testing.assert_allclose(y, intercept + loading * x, rtol=1e-6)


def test_an_item_in_the_structural_model_has_no_curve():
    data = make_item_data()
    figure = make_uniform_fit("f =~ x1 + x3 + x4; y ~ x1", data).plot_item_curves()
    assert [ax.get_title("left") for ax in figure.axes] == ["x3", "x4"]
    with pytest.raises(ValueError, match="path model"):
        make_uniform_fit("x2 ~ x1; x3 ~ x2", data).plot_item_curves()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"y": "probability"}, "needs ordered items"), ({"items": "x9"}, "x9"), ({"y": "x"}, "y")],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        make_fit(make_item_data()).plot_item_curves(**options)
