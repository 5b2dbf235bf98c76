import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyrelfac.analysis.factor.items import build_items_table
from tests.synthetic import ReferenceOmega, make_item_data, make_synthetic_draws

ITEMS = ["x1", "x2", "x3", "x4"]


def test_raw_loadings_and_omega_if_dropped_match_reference():
    data = make_item_data(n_items=7, gaps=0.1)
    draws = make_synthetic_draws(
        "f =~ x1+x2+x3+x4; g =~ x5+x6+x7+x4; rel(f) ~ 1", data, 500, alike=True
    )
    draws.factor_sd[:] = 2
    draws.rel_score[:] = draws.rel_score[0, 0]
    table, reference = build_items_table(draws), ReferenceOmega(draws)
    f = table[table["factor"] == "f"]
    assert table.loc["x4", "factor"].tolist() == ["f", "g"]
    assert f["key"].tolist() == [1, -1, 1, 1]
    assert_allclose(f["loading"], reference.loading[:4, 0] * data[ITEMS].std() / 2)
    assert_allclose(f["rel_loading"], reference.rel_loading[:4, 0])
    assert table.loc[table["factor"] == "g", "rel_loading"].isna().all()
    assert f["n_missing"].tolist() == data[ITEMS].isna().sum().tolist()
    for item in ITEMS:
        remaining_items = [other for other in ITEMS if other != item]
        true, total, _ = np.transpose(
            [reference.compute_linear_variances("f", remaining_items, r) for r in reference.rel]
        )
        assert f.loc[item, "omega_if_dropped"] == pytest.approx(np.mean(true / total), abs=1e-3)


def test_omega_if_dropped_of_ordinal_items_matches_simulation():
    draws = make_synthetic_draws("f =~ x1 + x2 + x3 + x4", make_item_data(categories=4), alike=True)
    expected = ReferenceOmega(draws).simulate_omega("f", ["x1", "x2", "x4"], [])
    assert build_items_table(draws).loc["x3", "omega_if_dropped"] == pytest.approx(
        expected, abs=0.01
    )
