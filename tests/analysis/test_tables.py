import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyrelfac.analysis.tables import concat_by_factor, summarize_draws


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(2, 500), st.integers(1, 700), st.floats(0.01, 0.999))
def test_summaries_match_numpy(n_draws, n_quantities, prob):
    draws = np.random.default_rng(0).gamma(2, size=(n_draws, n_quantities))
    interval = np.quantile(draws, [0.5 - prob / 2, 0.5 + prob / 2], axis=0)
    assert_allclose(
        summarize_draws(draws, prob).T, [draws.mean(0), draws.std(0, ddof=1), *interval]
    )


def test_constant_is_exact_and_nan_affects_only_its_row():
    draws = np.full((1000, 2), 0.1)
    draws[3, 1] = np.nan
    table = summarize_draws(draws)
    assert table.iloc[0].tolist() == [0.1, 0, 0.1, 0.1]
    assert table.iloc[1].isna().all()


@pytest.mark.parametrize("prob", [0, 1, 95, np.nan, "0.9", True, None])
def test_invalid_prob_raises(prob):
    with pytest.raises(ValueError, match="between 0 and 1"):
        summarize_draws(np.zeros(5), prob)


def test_concat_preserves_multiindex():
    rows = pd.MultiIndex.from_tuples([("b", 2), ("a", 1)], names=["site", "id"])
    tables = {"g": pd.DataFrame({"v": [1, 2]}), "f": pd.DataFrame({"v": [3, 4]})}
    joined = concat_by_factor(tables, rows, "person")
    assert joined.index.names == ["site", "id", "factor"]
    assert joined.loc[("b", 2, "f"), "v"] == 3
