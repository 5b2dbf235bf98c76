import io

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose

from pyrelfac.analysis.omega.curves import build_conditional_omega_table
from pyrelfac.analysis.omega.distribution import build_omega_distribution_table
from pyrelfac.analysis.omega.draws import compute_omega_draws
from pyrelfac.plots.conditional_omega import plot_conditional_omega
from pyrelfac.plots.omega_distribution import plot_omega_distribution
from tests.synthetic import make_item_data, make_synthetic_draws

TEXT = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; y ~ f; rel(f) ~ gp(f) + age * sex + (1 | school)"


@pytest.fixture(scope="module")
def draws():
    return make_synthetic_draws(TEXT, make_item_data(), 10)


def test_conditional_plot_matches_table_and_pooled_omega(draws):
    rc_params = dict(mpl.rcParams)
    figure = plot_conditional_omega(draws)
    assert [ax.get_title("left") for ax in figure.axes] == ["f", "g"]
    curve, pooled_line = figure.axes[0].lines
    assert_allclose(
        curve.get_xydata(), build_conditional_omega_table(draws, "f")[["x", "estimate"]]
    )
    assert pooled_line.get_ydata()[0] == compute_omega_draws(draws)["f"].pooled.mean()
    assert plt.fignum_exists(figure.number)
    assert dict(mpl.rcParams) | {"backend": None} == rc_params | {"backend": None}


@pytest.mark.parametrize(
    "options",
    [
        {"x": "age", "by": "sex"},
        {"x": "school", "by": "f"},
        {"x": "y", "y": "sem"},
        {"by": "age", "y": "rel"},
        {"by": "sex", "y": "score_sd"},
    ],
)
def test_estimates_are_within_axis_limits(draws, options):
    ax = plot_conditional_omega(draws, "f", **options).axes[0]
    table = build_conditional_omega_table(draws, "f", **options)
    assert table["estimate"].between(*ax.get_ylim()).all()
    if "by" in options:
        labels = [text.get_text() for text in ax.figure.legends[0].texts]
        assert sum(s.startswith(f"{options['by']} = ") for s in labels) == table["by"].nunique()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factor": "F"}, "Did you mean 'f'"),
        ({"x": "x1"}, r"omega\(by='x1'\)"),
        ({"x": "age", "by": "age"}, "needs another variable"),
        ({"y": "alpha"}, "y must be one of"),
        ({"factor": "g", "y": "rel"}, "no reliability factor"),
    ],
)
def test_invalid_arguments_leave_no_open_figure(draws, options, message):
    with pytest.raises(ValueError, match=message):
        plot_conditional_omega(draws, **options)
    assert not plt.get_fignums()


@pytest.mark.parametrize("plot", [plot_conditional_omega, plot_omega_distribution])
def test_user_axes_and_convergence_warning(draws, plot):
    figure, axes = plt.subplots(1, 2)
    with pytest.raises(ValueError, match="2 panels, but ax has 1"):
        plot(draws, ax=axes[0])
    assert plot(draws, ax=axes, convergence_warning="Not converged") is figure
    for plotted_figure in (figure, plot(draws, convergence_warning="Not converged")):
        assert "Not converged" in [text.get_text() for text in plotted_figure.findobj(Text)]


def test_user_text_is_not_parsed_as_mathtext():
    data = make_item_data().assign(**{"$b$": [r"$\bad$", "_low"] * 30})
    draws = make_synthetic_draws("`$a$` =~ x1 + x2 + x3; rel(`$a$`) ~ `$b$`", data)
    for options, texts in (({"by": "$b$"}, [r"$b$ = $\bad$"]), ({"x": "$b$"}, ["$b$", r"$\bad$"])):
        svg = io.StringIO()
        with mpl.rc_context({"svg.fonttype": "none"}):
            plot_conditional_omega(draws, **options).savefig(svg, format="svg")
        assert all(f">{text}<" in svg.getvalue() for text in ["$a$", *texts])


def test_distribution_matches_histogram_of_person_omegas(draws):
    table, omega = (
        build_omega_distribution_table(draws, "f"),
        compute_omega_draws(draws, person=True)["f"].person,
    )
    edges = np.append(table["start"], table["end"].iloc[-1])
    assert_allclose(table["estimate"], np.histogram(omega, edges)[0] / omega.size)
    assert table["share_of_estimates"].sum() == pytest.approx(1)
    plotted = plot_omega_distribution(draws, "f").axes[0].patches[1].get_data().values
    assert_allclose(plotted, table["estimate"])


def test_shared_axis_limits_cover_both_plots(visual_fit):
    separate_limits = [
        visual_fit.plot_conditional_omega(x=x).axes[0].get_ylim() for x in ("visual", "age")
    ]
    _, (left, right) = plt.subplots(1, 2, sharey=True)
    visual_fit.plot_conditional_omega(x="visual", ax=left)
    visual_fit.plot_conditional_omega(x="age", ax=right)
    assert left.get_ylim() == pytest.approx((np.min(separate_limits), np.max(separate_limits)))
