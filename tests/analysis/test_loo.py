from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from pytest import approx

import pyrelfac as prf
from pyrelfac.analysis.loo import compute_loo, warn_about_pareto_k
from tests.fits import assert_loo_matches_arviz, make_synthetic_fit
from tests.reference.mixed import make_trial_data
from tests.storage.fits import make_synthetic_mixed_fit
from tests.synthetic import make_item_data

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")
TEXT = "f =~ x1 + x2 + x3"


def test_loo_of_a_cfa_is_near_lavaans_aic(constant_fit):
    result = constant_fit.loo()
    assert result.elpd == approx(-3737.745 - 30, abs=5)
    assert result.n_data_points == 301 and result.mc_error == 0
    assert result.pareto_k.max() < 0.7


def test_the_constant_counterpart_is_fitted_once(visual_fit):
    table = visual_fit.loo_compare()
    assert table.elpd["model"] == visual_fit.loo().elpd
    assert table.elpd["constant"] == approx(-1356.977 - 9, abs=2)
    assert visual_fit.constant_fit is visual_fit.constant_fit
    assert table.equals(visual_fit.loo_compare())


def test_arviz_computes_the_same_loo_from_idata(visual_fit):
    assert_loo_matches_arviz(visual_fit)
    result = visual_fit.loo()
    assert result.n_samples < visual_fit.draws.parameter[..., 0].size
    assert (result.mc_error > 0) == ("Monte Carlo SE" in str(result))


@pytest.mark.parametrize(
    "rearrange", [lambda data: data.iloc[::-1], lambda data: data.reset_index(drop=True)]
)
def test_people_are_paired_regardless_of_order_or_labels(rearrange):
    data = make_item_data(gaps=0.1)
    fit, other = (make_synthetic_fit(TEXT, rows, 100) for rows in (data, rearrange(data)))
    table = fit.loo_compare(other=other)
    assert table[["elpd_diff", "dse"]].to_numpy() == approx(0, abs=0.05)


@pytest.mark.parametrize(
    ("text", "change", "options", "message"),
    [
        ("f =~ x1 + x2 + x4", lambda d: d, {}, "only one of the fits models x3, x4"),
        (TEXT + "; y ~ f", lambda d: d, {}, "only one of the fits models y"),
        (TEXT, lambda d: d.head(50), {}, "60 rows and that one 50"),
        (TEXT, lambda d: d.assign(x2=2 * d.x2), {}, "values of x2 differ"),
        (TEXT, lambda d: d.assign(x3=d.x3.mask(d.index == "p1")), {}, "values of x3 differ"),
        (TEXT, lambda d: d.iloc[::-1].set_axis(np.arange(60)), {}, "has no row 'p"),
        (TEXT, lambda d: d, {"ordered": False}, "x1 is ordered here and continuous there"),
    ],
)
def test_loo_compare_raises_on_different_data(text, change, options, message):
    data = make_item_data(categories=5)
    with pytest.raises(prf.DataError, match=message):
        make_synthetic_fit(TEXT, data).loo_compare(
            other=make_synthetic_fit(text, change(data), **options)
        )


def test_invalid_calls_raise_with_a_hint(constant_fit):
    with pytest.raises(ValueError, match="constant reliability already"):
        constant_fit.loo_compare()
    with pytest.raises(TypeError, match="a name for its row"):
        constant_fit.loo_compare(constant_fit)
    with pytest.raises(ValueError, match="another name"):
        constant_fit.loo_compare(model=constant_fit)
    with pytest.raises(TypeError, match="not Model"):
        constant_fit.loo_compare(other=constant_fit.model)
    with pytest.raises(ValueError, match="at least 25 draws"):
        make_synthetic_fit(TEXT, make_item_data(), 10).loo()


def test_influential_people_are_named():
    """Weights of exp(3z) have a heavy tail, and those of exp(0.1z) don't."""
    values = np.random.default_rng(1).normal(size=(4, 500, 3)) * [0.1, 3, 0.1] - 20
    people = {"person": ["p1", "p2", "p3"]}
    dataset = xr.Dataset({"y": (("chain", "draw", "person"), values)}, people)
    idata = xr.DataTree.from_dict({"posterior": dataset, "log_likelihood": dataset})
    result = compute_loo(idata, 0, None)
    with pytest.warns(UserWarning, match=r"row 'wide' is unreliable for 1 of 3 .* labels: 'p2'\."):
        warn_about_pareto_k(result, "wide")


def test_loo_and_new_scores_use_the_fits_cores(monkeypatch):
    thread_counts = []

    def record_thread_count(tasks, thread_count, *args, **kwargs):
        thread_counts.append(thread_count)
        return [task() for task in tasks]

    monkeypatch.setattr("pyrelfac.sampling.importance.run_in_threads", record_thread_count)
    data, trials = make_item_data(), make_trial_data([8] * 12)
    fits = make_synthetic_fit(TEXT, data), make_synthetic_mixed_fit("y ~ (1 | id)", trials)
    for fit in fits:
        fit.settings = replace(fit.settings, cores=1)
        assert fit.loo_result.n_samples == 40
    fits[0].scores(data.head(3))
    assert len(thread_counts) >= 3 and set(thread_counts) == {1}
