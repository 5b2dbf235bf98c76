import json
import subprocess
import sys
from dataclasses import fields, is_dataclass, replace
from datetime import date, time
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID

import arviz as az
import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr

import pyrelfac as prf
from pyrelfac.storage.frame_json import frame_from_json, frame_to_json
from pyrelfac.storage.saved_fit import assemble_draws
from tests.fits import make_synthetic_fit
from tests.reference.mixed import make_trial_data
from tests.storage.fits import make_synthetic_mixed_fit
from tests.synthetic import make_item_data

TEXT = "f =~ x1 + x2 + x3; rel(f) ~ log(age)"


@pytest.fixture
def path(tmp_path):
    make_synthetic_fit(TEXT, make_item_data()).save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def read_header(path):
    with h5py.File(path) as file:
        return file["pyrelfac/header"][...].tobytes().decode()


def write_header(path, text):
    tree = xr.load_datatree(path)
    header = ("byte", np.frombuffer(text.encode(), np.uint8))
    tree["pyrelfac"] = tree["pyrelfac"].to_dataset().drop_vars("header").assign(header=header)
    tree.to_netcdf(path)


def assert_identical(actual, expected):
    assert type(actual) is type(expected) or isinstance(expected, np.generic | pd.Index)
    if is_dataclass(expected):
        for field in fields(expected):
            assert_identical(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict):
        assert_identical(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    elif isinstance(expected, pd.Index):
        pd.testing.assert_index_equal(actual, expected)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_loaded_fit_gives_the_same_results(visual_fit, tmp_path):
    path = tmp_path / "résumé 不安.nc"
    visual_fit.save(path, columns=["school"])
    loaded = prf.load(str(path))
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
    new = prf.load_data("holzinger_swineford").head(3)
    for call in (
        lambda fit: fit.loo_compare(),
        lambda fit: fit.scores(new),
        lambda fit: fit.predict(new, new_person=True),
        lambda fit: fit.omega(by="school", contrast=True),
        lambda fit: fit.parameters(),
        lambda fit: fit.rmu(),
    ):
        pd.testing.assert_frame_equal(call(loaded), call(visual_fit), check_exact=True)
    assert str(loaded.summary()) == str(visual_fit.summary())
    assert loaded.idata["sample_stats"].identical(visual_fit.idata["sample_stats"])
    assert xr.load_dataset(path).attrs["format_version"] == 3


def test_preprocessing_and_priors_round_trip(tmp_path):
    data = make_item_data(categories=4, gaps=0.1).fillna(-99)
    data.loc["p1", "age"] = np.nan
    options = {"missing": [-99], "priors": {"loading": prf.Prior("Normal", sigma=2)}}
    with pytest.warns(prf.DataWarning):
        fit = make_synthetic_fit("f =~ x1 + x2 + x3; f ~ age", data, std_lv=False, **options)
    fit.save(tmp_path / "fit.nc")
    loaded = prf.load(tmp_path / "fit.nc")
    assert "59 of 60" in repr(loaded.model) and repr(loaded.model) == repr(fit.model)
    assert str(loaded.summary()) == str(fit.summary())


def test_data_keep_their_dtypes_and_index():
    frame = pd.DataFrame(
        {
            "float": [0.1 + 0.2, np.nan, np.inf],
            "small": np.array([0.1, 2, 3], "float32"),
            "big": np.array([2**63 + 1, 1, 2], "uint64"),
            "nullable": pd.array([1, None, 2**60 + 1], "Int64"),
            "boolean": pd.array([True, None, False], "boolean"),
            "text": ["a", None, "不安"],
            "string": pd.array(["1", None, ""], "string"),
            "mixed": [1, "1", Decimal("2.50")],
            "levels": pd.Categorical(["lo", None, "hi"], ["lo", "mid", "hi"], ordered=True),
            "bands": pd.cut([1, 5, 9], 2),
            "time": pd.to_datetime(["2020-01-01", None, "2020-07-01"]).tz_localize("Europe/Oslo"),
            "day": [date(2020, 1, 1), None, date(2021, 1, 1)],
            "wait": pd.to_timedelta([1, None, 3], unit="s"),
            "uuid": [UUID(int=1), None, UUID(int=2)],
            "extended": np.array([1, 2, np.nan], np.longdouble) / 3,
            "objects": [b"\x00", time(9, 30), Fraction(1, 3)],
            "month": pd.period_range("2020-01", periods=3, freq="M"),
        }
    )
    duplicate_columns = frame.rename(columns={"small": "float"})
    for original in (
        duplicate_columns,
        frame.set_index(["text", "bands"]),
        frame.set_index("time"),
        frame.set_index("uuid"),
        frame.set_index("nullable"),
    ):
        restored = frame_from_json(json.loads(json.dumps(frame_to_json(original))))
        pd.testing.assert_frame_equal(restored, original, check_exact=True)


@pytest.mark.parametrize(
    ("make", "text", "data"),
    [
        (
            make_synthetic_fit,
            "f =~ x1 + a*x2 + b*x3; g =~ x4 + x5 + x6; y ~ f; g ~ y; d := -(a - b)^2 / 2\n"
            "rel(f) ~ gp(f) + bs(age, df=4) + C(sex):I(-age^5 + 1) + (1 | school)",
            make_item_data(categories=4, gaps=0.1),
        ),
        (
            make_synthetic_mixed_fit,
            "y ~ poly(x, 2, raw=True) + cond + (1 + x | id) + (1 | item); rel(y) ~ (1 | id)",
            make_trial_data([8] * 12),
        ),
        (make_synthetic_mixed_fit, "hit ~ x + (1 | id)", make_trial_data([8] * 12)),
    ],
    ids=["factor", "gaussian", "bernoulli"],
)
def test_load_restores_every_field_without_building_the_model(
    make, text, data, tmp_path, monkeypatch
):
    fit = make(text, data)
    fit.settings = replace(fit.settings, sampler="PyMC", added_likelihoods=("extra",))
    fit.save(tmp_path / "fit.nc", columns=data.columns)
    for module in ("factor", "mixed"):
        monkeypatch.delattr(f"pyrelfac.spec.{module}.build.read_columns")
    loaded = prf.load(tmp_path / "fit.nc")
    assert_identical(loaded.draws, fit.draws)
    assert (loaded.settings, loaded.diagnostics) == (fit.settings, fit.diagnostics)
    assert type(loaded) is type(fit)
    assert set(loaded.model.pymc.named_vars) == set(fit.model.pymc.named_vars)


def test_arviz_opens_a_saved_fit(tmp_path):
    fit = make_synthetic_fit(TEXT, make_item_data(), 100)
    fit.save(tmp_path / "before.nc")
    assert "log_likelihood" not in az.from_netcdf(tmp_path / "before.nc")
    fit.idata["log_likelihood"].load()
    fit.save(tmp_path / "fit.nc")
    idata = az.from_netcdf(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(az.summary(idata), az.summary(fit.idata))
    assert az.loo(idata).elpd == az.loo(fit.idata).elpd
    assert idata["scores"].identical(fit.idata["scores"])
    assert idata["sample_stats"]["diverging"].dtype == bool


def test_scores_are_stored_once(tmp_path):
    fit = make_synthetic_fit(TEXT + "; y ~ f", make_item_data(1000), 250)
    fit.save(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 1.1 * sum(
        x.nbytes for x in fit.draws.arrays.values()
    )


def test_a_field_that_the_file_lacks_takes_its_default(path):
    header, expected = read_header(path), prf.load(path).model.spec
    assert ', "floor": null' in header
    write_header(path, header.replace(', "floor": null', ""))
    assert prf.load(path).model.spec.items == expected.items


def test_an_array_that_the_file_lacks_must_be_empty(path):
    draws = prf.load(path).draws
    arrays = {name: x for name, x in draws.arrays.items() if x.size}
    assert assemble_draws(draws.spec, arrays).gp_weight.shape == (2, 20, 0)
    with pytest.raises(ValueError, match="'score' has shape"):
        assemble_draws(draws.spec, arrays | {"score": draws.score[:, :, 1:]})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"floor": null', '"future": null', "newer pyrelfac.*field 'future'"),
        ('"spec.factor.Item"', '"pathlib.Path"', "type 'pathlib.Path'"),
        ('"function": "log"', '"function": "print"', "damaged.*print"),
    ],
)
def test_load_rejects_unknown_fields_classes_and_functions(path, old, new, message):
    write_header(path, read_header(path).replace(old, new))
    with pytest.raises(ValueError, match=message):
        prf.load(path)


def test_only_the_models_columns_and_used_levels_are_saved(tmp_path):
    data = make_item_data(categories=4).assign(email="secret@example.org")
    data["school"] = pd.Categorical(data.school, [*"abcdef", "secret school"])
    data["sex"] = pd.Categorical(data.sex, ["female", "male", "secret sex"])
    data["x1"] = pd.Categorical(data.x1, [0, 1, 2, 3, 4], ordered=True)
    data.index = pd.CategoricalIndex(data.index, [*data.index, "secret person"])
    trials = make_trial_data([8] * 12).assign(email="secret@example.org")
    trials["id"] = pd.Categorical(trials.id, [*range(12), "secret person"])
    mixed = make_synthetic_mixed_fit("y ~ x + (1 | id)", trials, missing=[-99])
    factor = make_synthetic_fit(TEXT + " + (1 | school)", data, missing=[-99])
    path = tmp_path / "fit.nc"
    for fit, columns in [(mixed, []), (factor, ["sex"])]:
        fit.save(path, columns=columns)
        for private in ("secret", "email"):
            assert private not in read_header(path) and private.encode() not in path.read_bytes()
    loaded = prf.load(path)
    assert list(loaded.model.spec.data) == ["x1", "x2", "x3", "age", "sex", "school"]
    assert loaded.model.drop_reliabilities().spec.items == factor.model.spec.items
    assert loaded.omega(by="sex").estimate.tolist() == factor.omega(by="sex").estimate.tolist()
    with pytest.raises(prf.DataError, match=r"save\(path, columns=\['email'\]\)"):
        loaded.omega(by="email")
    with pytest.raises(prf.DataError, match="no column 'emial'"):
        factor.save(path, columns="emial")


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([UUID(int=i) for i in range(60)]),
        pd.Index([None, *range(59)], dtype="Int64"),
        pd.Index([2**70 + i for i in range(60)]),
        pd.Index([f"a\0{i}\udc80" for i in range(60)], dtype=object),
        pd.period_range("2020-01", periods=60, freq="M"),
    ],
    ids=["uuid", "nullable", "big", "control characters", "period"],
)
def test_row_labels_and_a_longdouble_item_round_trip(index, tmp_path):
    data = make_item_data().set_axis(index)[["x1", "x2", "x3", "age"]]
    data["x1"] = data.x1.astype(np.longdouble) / 3
    make_synthetic_fit(TEXT, data).save(tmp_path / "fit.nc")
    spec = prf.load(tmp_path / "fit.nc").model.spec
    assert_identical(spec.data, data)
    assert_identical(spec.people.index, index)


def test_an_unsupported_type_is_rejected_by_name(tmp_path):
    data = make_item_data().assign(file=[Path(str(i)) for i in range(60)])
    with pytest.raises(prf.DataError, match=r"column 'file'.*Path"):
        make_synthetic_fit(TEXT, data).save(tmp_path / "fit.nc", columns="file")
    with pytest.raises(prf.DataError, match=r"the index 'file'.*Path"):
        make_synthetic_fit(TEXT, data.set_index("file")).save(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())


def test_load_raises_on_corrupt_foreign_and_newer_files(path):
    valid_bytes = path.read_bytes()
    with h5py.File(path, "r+") as file:
        offset = file["scores/score"].id.get_chunk_info(0).byte_offset + 9
        file.attrs["format_version"] = 4
    with pytest.raises(ValueError, match="newer pyrelfac"):
        prf.load(path)
    corrupted = valid_bytes[:offset] + bytes([valid_bytes[offset] ^ 1]) + valid_bytes[offset + 1 :]
    for content, message in [
        (valid_bytes[:9000], "damaged"),
        (corrupted, "damaged"),
        (b"", "not a fit"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            prf.load(path)
    xr.Dataset({"a": ("x", [1])}).to_netcdf(path)
    with pytest.raises(ValueError, match="not a fit"):
        prf.load(path)
    with pytest.raises(FileNotFoundError):
        prf.load(path.with_name("absent.nc"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_a_failed_write_raises_and_leaves_the_fit_and_the_old_file(path):
    before = path.read_bytes()
    script = f"""
import resource, pyrelfac
fit = pyrelfac.load({str(path)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    fit.save({str(path)!r})
except OSError as error:
    print(error.strerror, len(fit.parameters()))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert result.stdout == f"File too large {len(prf.load(path).parameters())}\n"
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_save_replaces_only_a_saved_fit_or_an_empty_file(path):
    fit, other = prf.load(path), path.with_name("survey.csv")
    for write in (make_item_data().to_csv, xr.Dataset({"a": ("x", [1])}).to_netcdf):
        write(other)
        before = other.read_bytes()
        with pytest.raises(FileExistsError, match="not a saved fit"):
            fit.save(other)
        assert other.read_bytes() == before
    other.write_bytes(b"")
    fit.save(other)
    assert prf.load(other).settings == fit.settings
    with pytest.raises(FileNotFoundError, match="no directory"):
        fit.save(path.parent / "absent" / "fit.nc")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
def test_save_keeps_the_mode_and_follows_a_link(path):
    path.chmod(0o600)
    (link := path.with_name("link.nc")).symlink_to(path)
    prf.load(path).save(link)
    assert path.stat().st_mode & 0o777 == 0o600 and link.is_symlink()


def test_a_setting_may_be_a_numpy_number(tmp_path):
    fit = make_synthetic_fit("f =~ x1 + x2 + x3", make_item_data())
    fit.settings = replace(fit.settings, target_accept=np.float32(0.875))
    fit.save(tmp_path / "fit.nc")
    assert prf.load(tmp_path / "fit.nc").settings.target_accept == 0.875
