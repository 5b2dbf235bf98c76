import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pytest import approx

import pyrelfac as prf
from tests.fits import get_parameters_by_name, make_synthetic_fit
from tests.synthetic import make_item_data


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_arviz_reads_the_free_parameters(visual_fit):
    idata, expected = visual_fit.idata, get_parameters_by_name(visual_fit).dropna()
    actual = az.summary(idata, round_to="none")
    assert actual["mean"].tolist() == approx(expected.estimate.tolist())
    assert actual["r_hat"].tolist() == approx(expected.rhat.tolist())
    assert az.plot_trace(idata).viz["plot"]["loading"].size == 3
    assert idata.sample_stats["diverging"].dtype == bool


def test_scores_are_not_copied_and_responses_are_raw(visual_fit):
    idata, data = visual_fit.idata, prf.load_data("holzinger_swineford")
    assert np.shares_memory(idata["scores/score"].to_numpy(), visual_fit._draws.score)
    assert idata["observed_data/answers"].to_numpy() == approx(data[["x1", "x2", "x3"]].to_numpy())
    rmu = prf.rmu(idata["scores/score"], random_seed=1)
    assert rmu.estimate == approx(visual_fit.rmu().estimate["visual"], abs=0.005)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize(
    "index",
    [pd.Index(["a", "b"] * 30), pd.MultiIndex.from_product([range(30), [*"ab"]]), [1, *"b" * 59]],
)
def test_reserved_names_and_non_unique_labels_round_trip(index, tmp_path):
    names = {"x1": "chain", "x2": "draw", "x3": "a/b", "x4": "項目", "age": "person"}
    data = make_item_data().rename(columns=names).set_axis(index)
    text = "不安 =~ chain + draw + `a/b` + 項目; rel(不安) ~ person; y ~ 不安"
    fit = make_synthetic_fit(text, data, 50)
    assert fit.loo().n_data_points == 60
    assert "loading[不安 =~ a/b]" in az.summary(fit.idata).index
    assert list(fit.idata["scores"].factor) == ["不安"]
    fit.idata.to_netcdf(tmp_path / "idata.nc")
    assert xr.load_datatree(tmp_path / "idata.nc")["log_likelihood"].sizes["person"] == 60
    fit.save(tmp_path / "fit.nc")
    loaded = prf.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.attach_scores(data), fit.attach_scores(data))
    pd.testing.assert_index_equal(loaded.model.spec.people.index, data.index)
