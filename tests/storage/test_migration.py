"""Never regenerate the files that these tests read: they represent users' files."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import pyrelfac as prf
from pyrelfac.storage.migration import migrate_fit, read_legacy_contents
from tests.fits import get_parameters_by_name

pytestmark = pytest.mark.filterwarnings("ignore::pyrelfac.ConvergenceWarning")
DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def contents():
    with h5py.File(DATA / "fit_format_2.nc") as file:
        return read_legacy_contents(file)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_format_version_loads_with_the_expected_results(version):
    """All three files hold one simulated fit."""
    expected = json.loads((DATA / "saved_fit.json").read_text())
    with pytest.warns(prf.ConvergenceWarning):
        fit = prf.load(DATA / f"fit_format_{version}.nc")
    assert fit.diagnostics.thin == 1
    assert fit.model.spec.preprocessing.rows_given == 41
    assert get_parameters_by_name(fit).estimate.to_dict() == approx(
        expected["parameters"], rel=1e-5
    )
    assert fit.omega().estimate.tolist() == approx(expected["omega"], abs=0.002)
    assert fit.scores().score.tolist() == approx(expected["scores"], abs=1e-5)
    predicted = fit.predict(expected["newdata"]).estimate.tolist()
    assert predicted == approx(expected["predict"], abs=0.005)


@pytest.mark.parametrize(("version", "name"), [(2, "mixed"), (3, "mixed"), (2, "misordered")])
def test_a_fit_gives_the_results_of_the_release_that_sampled_it(version, name):
    expected = json.loads((DATA / "fit_format_2_expected.json").read_text())[name]
    fit = prf.load(DATA / f"fit_format_{version}_{name}.nc")
    assert get_parameters_by_name(fit).estimate.to_dict() == approx(
        expected["parameters"], rel=1e-5
    )
    assert fit.scores().score.tolist() == approx(expected["scores"], abs=1e-5)


@pytest.mark.parametrize("is_converted", [False, True])
def test_data_that_a_new_model_would_reject_remain_usable(is_converted, tmp_path):
    """The items are words in alphabetical order, and the sites "1.1" and "1.10" are one level."""
    fit = prf.load(DATA / "fit_format_2_misordered.nc")
    if is_converted:
        fit.save(tmp_path / "fit.nc")
        fit = prf.load(tmp_path / "fit.nc")
    spec = fit.model.spec
    with pytest.raises(prf.DataError, match="order"):
        prf.Model(spec.text, spec.data)
    new = spec.data[spec.data.site.isin(["1.1", "1.2"])].head(3)
    assert np.isfinite(fit.scores(new).score).all()
    assert fit.predict(new).estimate.between(0, 1).all()
    assert fit.model.drop_reliabilities().spec.items == spec.items
    assert len(fit.model.pymc.observed_RVs) > 0


def test_unused_columns_are_migrated(tmp_path):
    old = prf.load(shutil.copy(DATA / "fit_format_2_misordered.nc", tmp_path))
    old.save(tmp_path / "fit_format_2_misordered.nc", columns="wave")
    new = prf.load(tmp_path / "fit_format_2_misordered.nc")
    pd.testing.assert_frame_equal(new.omega(by="wave"), old.omega(by="wave"))
    assert "note" in prf.load(DATA / "fit_format_2_mixed.nc").model.spec.data


def test_draws_are_matched_by_label(contents):
    expected = migrate_fit(contents).draws.parameter
    contents["draws"]["parameter"] = contents["draws"]["parameter"][..., ::-1]
    contents["names"]["parameter"].reverse()
    np.testing.assert_array_equal(migrate_fit(contents).draws.parameter, expected)


def test_migration_raises_if_the_model_does_not_match_the_draws(contents):
    data, text = contents["data"], contents["text"]
    for change, message in [
        ({"data": data.assign(x1=data.x1 + 1)}, "item x1"),
        ({"text": text + "\nx1 ~~ x3"}, "x1 ~~ x3"),
        ({"text": text + "\nrel(f) ~ open('x')"}, "open"),
    ]:
        with pytest.raises(ValueError, match=message):
            migrate_fit(contents | change)
