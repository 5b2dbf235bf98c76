import numpy as np
import pandas as pd
import polars as pl
import pytest

import pyrelfac as prf
from tests.fits import make_synthetic_fit
from tests.reference.mixed import make_trial_data
from tests.storage.fits import make_synthetic_mixed_fit
from tests.synthetic import make_item_data

TEXT = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; rel(f) ~ 1"


@pytest.fixture(scope="module")
def waves():
    """Two waves with the same labels. Row 7 has no response, and many rows have equal responses."""
    data = make_item_data(120, categories=3, gaps=0.05).assign(number=range(120))
    data.iloc[7, :6] = np.nan
    return data.set_axis([*range(60)] * 2)


@pytest.fixture(scope="module")
def fit(waves):
    return make_synthetic_fit(TEXT, waves)


def test_each_row_gets_its_own_scores(fit, waves, tmp_path):
    expected = np.insert(fit.draws.score.mean(axis=(0, 1), dtype=float), 7, np.nan, axis=0)
    fit.save(tmp_path / "fit.nc")
    for actual in (
        fit.attach_scores(waves),
        fit.attach_scores(waves.reset_index(drop=True)),
        fit.attach_scores(pl.from_pandas(waves)),
        prf.load(tmp_path / "fit.nc").attach_scores(waves),
    ):
        np.testing.assert_allclose(actual[["f_score", "g_score"]], expected, atol=1e-6)
    attached = fit.attach_scores(waves)
    pd.testing.assert_frame_equal(attached[waves.columns], waves)
    assert "f_rel_score" in attached and "g_rel_score" not in attached
    assert attached.f_flagged.dtype == "boolean" and attached.f_flagged.isna().sum() == 1


def test_rows_may_be_reordered(waves):
    data = waves.set_index(["number", "sex"]).rename_axis(["number", "factor"])
    fit, shuffled = make_synthetic_fit(TEXT, data), data.sample(frac=1, random_state=1)
    expected = fit.attach_scores(data).loc[shuffled.index]
    pd.testing.assert_frame_equal(fit.attach_scores(shuffled), expected)
    relabeled = fit.attach_scores(shuffled.reset_index(drop=True))
    np.testing.assert_array_equal(relabeled.f_sum_score, expected.f_sum_score)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.head(100), "lacks 20 fitted rows"),
        (lambda d: d.assign(x2=4 - d.x2), "other values"),
        (lambda d: pd.concat([d, d.head(1)]), r"121 rows.*scores\(newdata\)"),
        (lambda d: d.drop(columns="x1"), "no column 'x1'"),
        (lambda d: d.assign(f_score=0), "duplicate the column 'f_score'"),
    ],
)
def test_other_data_are_rejected(fit, waves, change, message):
    with pytest.raises(prf.DataError, match=message):
        fit.attach_scores(change(waves))


def test_tables_by_row_warn_about_duplicate_labels(fit, waves):
    new = waves.iloc[[0, 60]]
    for call, hint in [
        (fit.scores, "attach_scores"),
        (fit.flag_respondents, "attach_scores"),
        (lambda: fit.omega(by="person"), "attach_scores"),
        (lambda: fit.scores(new), "reset_index"),
        (lambda: fit.predict(new.assign(f=0.0)), "reset_index"),
    ]:
        with pytest.warns(UserWarning, match=f"duplicate row labels.*{hint}"):
            call()


def test_each_trial_gets_the_effects_of_its_levels():
    data = make_trial_data([8] * 12).set_axis([0] * 96)
    fit = make_synthetic_mixed_fit("y ~ x + (1 + x | id) + (1 | item)", data)
    attached, scores = fit.attach_scores(data), fit.scores().score
    for effect, column in [("1|id", "id"), ("x|id", "id"), ("1|item", "item")]:
        expected = data[column].map(scores.xs(effect, level="effect"))
        np.testing.assert_array_equal(attached[f"{effect}_score"], expected)
