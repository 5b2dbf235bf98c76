import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pyrelfac import DataWarning
from pyrelfac.analysis.alpha import alpha
from pyrelfac.datasets import load_data

HS = load_data("holzinger_swineford")
VISUAL = HS[["x1", "x2", "x3"]]


def test_alpha_matches_semtools():
    fits = json.loads((Path(__file__).parents[1] / "data/lavaan_fits.json").read_text())["fits"]
    for factor, first in [("visual", 1), ("textual", 4), ("speed", 7)]:
        result = alpha(HS[[f"x{first + j}" for j in range(3)]])
        assert result.estimate == pytest.approx(fits["hs_3f"]["reliability"][factor]["alpha"])
    assert repr(result).startswith("Alpha 0.688, 95% Feldt interval [")


def test_interval_matches_anova():
    x = VISUAL.to_numpy()
    n, k = x.shape
    residual = x - x.mean(0) - x.mean(1, keepdims=True) + x.mean()
    ratio = k * x.mean(1).var(ddof=1) / ((residual**2).sum() / ((n - 1) * (k - 1)))
    result = alpha(x, prob=0.9)
    assert result.lower == pytest.approx(1 - stats.f.ppf(0.95, n - 1, (n - 1) * (k - 1)) / ratio)
    assert result.upper == pytest.approx(
        1 - 1 / ratio / stats.f.ppf(0.95, (n - 1) * (k - 1), n - 1)
    )


def test_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(400, 25, 1)) + rng.normal(size=(400, 25, 4))
    results = [alpha(x, prob=0.8, missing=[], reverse=[]) for x in samples]
    assert np.mean([r.lower < 0.8 < r.upper for r in results]) == pytest.approx(0.8, abs=0.06)


def test_input_types_give_equal_estimates():
    likert = pd.read_csv(Path(__file__).parents[1] / "data/likert_constant.csv")
    label_dtype = pd.CategoricalDtype(
        ["never", "rarely", "sometimes", "often", "always"], ordered=True
    )
    labeled = likert.apply(lambda column: pd.Categorical.from_codes(column - 1, dtype=label_dtype))
    for items in (likert.astype(str), likert.astype("Int64"), likert.to_dict("list"), labeled):
        assert alpha(items).estimate == pytest.approx(alpha(likert.to_numpy()).estimate)


def test_reverse_keyed_items_warn_and_can_be_reversed():
    flipped = VISUAL.assign(x1=-VISUAL.x1)
    with pytest.warns(DataWarning, match=r"reverse=\['x1'\]"):
        unreversed = alpha(flipped)
    assert unreversed == alpha(flipped, reverse=[])
    assert alpha(flipped, reverse="x1").estimate == pytest.approx(alpha(VISUAL).estimate)


def test_missing_values_and_codes_are_excluded():
    coded = VISUAL.copy()
    coded.loc[0, "x1"], coded.loc[1, "x2"] = -99, np.nan
    with pytest.warns(DataWarning, match="2 of 301 rows"):
        assert alpha(coded, missing=[-99]) == alpha(VISUAL[2:])
    with pytest.raises(ValueError, match="-99"):
        alpha(coded)


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        (HS.x1, {}, "at least 2 items"),
        (VISUAL[:2], {}, "at least 3 people"),
        (HS[["x1", "school"]], {}, "'school' must hold numbers"),
        (VISUAL.assign(x3=1), {}, "'x3' is constant"),
        (VISUAL.assign(x3=-HS.x1 - HS.x2), {"reverse": []}, "same sum"),
        (np.zeros((3, 3, 3)), {}, "people × items"),
        (VISUAL, {"reverse": ["x4"]}, "no column 'x4'"),
        (VISUAL, {"prob": 0}, "between 0 and 1"),
    ],
)
def test_invalid_input_raises(items, options, message):
    with pytest.raises(ValueError, match=message):
        alpha(items, **options)
