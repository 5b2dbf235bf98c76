import matplotlib.pyplot as plt
import numpy as np
import pytest
from pytest import approx

from tests.fits import make_synthetic_fit
from tests.synthetic import make_item_data


def test_small_sample_is_labeled_in_rank_order():
    fit = make_synthetic_fit("f =~ x1 + x2 + x3", make_item_data(30))
    ax = fit.plot_people(prob=0.8).axes[0]
    scores = fit.scores().score.xs("f", level="factor").sort_values()
    assert [label.get_text() for label in ax.get_xticklabels()] == list(scores.index)
    assert ax.lines[-1].get_ydata() == approx(scores.to_numpy(), abs=1e-6)
    lowest = fit.idata["scores/score"].sel(person=scores.index[0])
    assert ax.collections[0].get_segments()[0][:, 1] == approx(np.quantile(lowest, [0.1, 0.9]))


def test_large_sample_plots_all_estimates_and_a_subset_of_intervals():
    fit = make_synthetic_fit("f =~ x1 + x2 + x3; rel(f) ~ 1", make_item_data(5000))
    figure, ax = plt.subplots()
    assert fit.plot_people("rel(f)", ax=ax) is figure
    assert len(ax.lines[-1].get_ydata()) == 5000
    assert len(ax.collections[0].get_segments()) == 150
    with pytest.raises(ValueError, match=r"Did you mean 'rel\(f\)'"):
        fit.plot_people("rel_f)")


def test_rmu_index_selects_panels():
    fit = make_synthetic_fit("f =~ x1 + x2 + x3; rel(f) ~ 1", make_item_data(30))
    figure = fit.plot_people(fit.rmu().index[::-1])
    assert [ax.get_title("left") for ax in figure.axes] == ["rel(f)", "f"]
    with pytest.raises(ValueError, match=r"no person-level quantity 3\. Choose from 'f'"):
        fit.plot_people(3)
