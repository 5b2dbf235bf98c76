import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyrelfac.analysis.omega.scores import build_scores_table
from pyrelfac.analysis.omega.tables import build_omega_table
from pyrelfac.spec.factor.encode import encode_new_data
from tests.synthetic import ReferenceOmega, make_item_data, make_synthetic_draws

TEXT = "f =~ x1 + x2 + x3 + x4; g =~ x5 + x6 + x7; x1 ~~ x3; rel(f) ~ 1"
ITEMS = ["x1", "x2", "x3", "x4"]


def test_scores_are_on_reported_scale():
    draws = make_synthetic_draws(TEXT, make_item_data(n_items=7), 20)
    draws.factor_sd[1] = 3
    table = build_scores_table(draws, draws.spec.people)
    f, g = (table.xs(name, level="factor") for name in "fg")
    scaled = (draws.score[..., 1] * draws.factor_sd[..., 1, None]).reshape(40, -1)
    assert_allclose(g[["score", "score_sd"]].T, [scaled.mean(0), scaled.std(0, ddof=1)], atol=1e-6)
    assert_allclose(f["rel_score_sd"], draws.rel_score.reshape(40, -1).std(0, ddof=1), atol=1e-6)
    assert g[["rel_score", "rel_score_sd"]].isna().all(axis=None)
    assert_allclose(table["omega"], build_omega_table(draws, by="person")["estimate"], atol=1e-6)


@pytest.mark.parametrize("categories", [0, 5])
def test_sum_score_and_sem_use_observed_items(categories):
    data = make_item_data(100, 7, categories, gaps=0.3)
    draws = make_synthetic_draws(TEXT, data, alike=True)
    draws.rel_score[:], draws.score[:] = draws.rel_score[0, 0], draws.score[0, 0]
    table = build_scores_table(draws, draws.spec.people)
    f = table.xs("f", level="factor")
    keyed = data[ITEMS].assign(x2=data["x2"].min() + data["x2"].max() - data["x2"])
    assert_allclose(f["sum_score"], keyed.sum(axis=1))
    assert f["n_items"].equals(keyed.count(axis=1))
    reference, rng = ReferenceOmega(draws), np.random.default_rng(5)
    for i in range(8):
        eta = np.tile(draws.score[0, 0, i], (100_000, 1))
        sums = reference.simulate_sum_scores(
            keyed.iloc[i].dropna().index, eta, reference.rel[i], rng
        )
        assert f["sem"].iloc[i] == pytest.approx(sums.std(), rel=0.02, abs=0.005)
    all_missing = table[table["n_items"] == 0]
    assert len(all_missing) and all_missing[["omega", "sum_score", "sem"]].isna().all(axis=None)


def test_new_person_matches_in_sample_row():
    data = make_item_data(100, 7, 5, gaps=0.1)
    draws = make_synthetic_draws(TEXT, data)
    single_person_draws = draws.assign(
        score=draws.score[:, :, [4]], rel_score=draws.rel_score[:, :, [4]]
    )
    actual = build_scores_table(single_person_draws, encode_new_data(draws.spec, data.iloc[[4]]))
    assert_allclose(
        actual, build_scores_table(draws, draws.spec.people).loc[actual.index], atol=1e-5
    )
