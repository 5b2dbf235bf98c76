from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyrelfac.datasets import load_data
from pyrelfac.datasets.make_questionnaire import simulate_questionnaire


def test_holzinger_swineford_columns_and_values():
    data = load_data("holzinger_swineford")
    assert list(data) == ["id", "sex", "age", "school", "grade", *(f"x{j}" for j in range(1, 10))]
    assert data.sex.value_counts().to_dict() == {"female": 155, "male": 146}
    assert data.age[0] == pytest.approx(13 + 1 / 12)
    assert data.isna().sum().sum() == data.grade.isna().sum() == 1


def test_political_democracy_shape():
    assert load_data("political_democracy").shape == (75, 11)


def test_wavy_correlates_with_true_scores():
    true_scores = pd.read_csv(Path(__file__).parents[1] / "data/wavy_truth.csv")
    assert np.corrcoef(load_data("wavy").mean(axis=1), true_scores.eta)[0, 1] > 0.9


def test_questionnaire_matches_its_generator():
    expected = simulate_questionnaire()[0].convert_dtypes()
    pd.testing.assert_frame_equal(load_data("questionnaire").convert_dtypes(), expected)


def test_questionnaire_has_raw_codes_and_varying_reliability():
    data, true_scores = load_data("questionnaire"), simulate_questionnaire()[1]
    items = data.drop(columns=["age", "language"])
    assert set(items.stack().dropna()) == {-99, 1, 2, 3, 4, 5}
    assert items.isna().any().all()
    items = items.mask(items == -99)
    assert [name for name in items if items[name].corr(true_scores[name[:3]]) < 0] == [
        "anx3",
        "soc4",
    ]
    within_person_sd = items.filter(like="anx").drop(columns="anx3").std(axis=1)
    assert within_person_sd.corr(true_scores["rel(anx)"]) < -0.4


def test_unknown_name_error_lists_datasets():
    with pytest.raises(ValueError, match="holzinger_swineford"):
        load_data("hs")
