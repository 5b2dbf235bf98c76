import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pyrelfac import DataError, DataWarning
from pyrelfac.analysis.rmu import rmu
from tests.fits import make_synthetic_fit
from tests.synthetic import make_item_data


def simulate_posterior(reliability=0.7, people=200, draws=400):
    """Simulate exact posterior draws of standard normal true scores, and return both."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=people)
    observed = truth + rng.normal(size=people) * np.sqrt(1 / reliability - 1)
    noise = rng.normal(size=(people, draws)) * np.sqrt(1 - reliability)
    return reliability * observed[:, None] + noise, truth


MATRIX = simulate_posterior()[0]
ARRAY = xr.DataArray(MATRIX.T.reshape(4, 100, 200), dims=("chain", "draw", "id"), name="ability")
TREE = xr.DataTree.from_dict({"posterior": xr.Dataset({"ability": ARRAY, "mu": ARRAY.mean("id")})})


@pytest.mark.parametrize("reliability", [0.23, 0.88])
def test_rmu_estimates_squared_correlation_with_true_scores(reliability):
    draws, truth = simulate_posterior(reliability, people=5000)
    result = rmu(draws, random_seed=1)
    assert result.estimate == pytest.approx(reliability, abs=0.02)
    assert result.estimate == pytest.approx(np.corrcoef(draws.mean(1), truth)[0, 1] ** 2, abs=0.03)


@pytest.mark.parametrize("n_draws", [400, 401])
def test_draws_are_correlations_of_disjoint_pairs(n_draws):
    draws = simulate_posterior(people=1500, draws=n_draws)[0]
    order = np.random.default_rng(3).permutation(n_draws)
    pairs = zip(order[:200], order[200:400], strict=True)
    expected = [np.corrcoef(draws[:, a], draws[:, b])[0, 1] for a, b in pairs]
    np.testing.assert_allclose(rmu(draws, random_seed=3).draws, expected, atol=1e-12)


def test_interval_is_hdi():
    result = rmu(MATRIX, prob=0.8, random_seed=1)
    values = result.draws
    covered_count = ((values >= result.lower) & (values <= result.upper)).sum()
    assert covered_count == 161
    widths = [np.sort(values[values >= v])[160] - v for v in values if (values >= v).sum() > 160]
    assert result.upper - result.lower == min(widths)
    assert f"80% HDI [{result.lower:.3f}, {result.upper:.3f}] (200 people" in repr(result)


@pytest.mark.parametrize(
    ("draws", "options"),
    [
        (MATRIX.tolist(), {}),
        (pd.DataFrame(MATRIX).astype("Float64"), {}),
        (MATRIX + 1e7, {}),
        (MATRIX.T, {"dim": 1}),
        (ARRAY.values, {"dim": -1}),
        (ARRAY, {}),
        (ARRAY.expand_dims("effect", -1), {}),
        (ARRAY.stack(sample=("chain", "draw")), {}),
        (xr.DataArray(MATRIX.T, dims=("iteration", "id")), {"dim": "id"}),
        (ARRAY.to_dataset(), {}),
        (TREE, {"var_name": "ability"}),
        (TREE["posterior"], {"var_name": "ability"}),
    ],
)
def test_input_types_give_equal_results(draws, options):
    expected = rmu(MATRIX, random_seed=1).draws
    np.testing.assert_allclose(rmu(draws, random_seed=1, **options).draws, expected, atol=1e-7)


def test_extra_dimension_returns_table():
    noise = ARRAY.copy(data=np.random.default_rng(1).normal(size=ARRAY.shape))
    stacked = xr.concat([ARRAY, noise], pd.Index(["level", "slope"], name="effect"))
    with pytest.raises(DataError, match=r"dim=, one of 'effect', 'id'"):
        rmu(stacked)
    table = rmu(stacked, dim="id", random_seed=1)
    assert table.estimate["level"] == pytest.approx(rmu(ARRAY, random_seed=1).estimate)
    assert table.estimate["slope"] == pytest.approx(0, abs=0.02)


def test_constant_column_has_zero_correlation():
    draws = MATRIX.copy()
    draws[:, 7] = 0.1
    assert (rmu(draws, random_seed=1).draws == 0).sum() == 1
    assert rmu(np.full((30, 40), 0.1)).estimate == 0


def test_all_missing_rows_are_excluded():
    padded = np.vstack([np.full((2, 400), np.nan), MATRIX])
    for draws in (padded, np.ma.masked_equal(np.nan_to_num(padded, nan=-99), -99)):
        with pytest.warns(DataWarning, match="2 of 202 people"):
            result = rmu(draws, random_seed=1)
        assert result.estimate == pytest.approx(rmu(MATRIX, random_seed=1).estimate)


def test_transposed_array_warns():
    with pytest.warns(DataWarning, match="dim=1"):
        rmu(MATRIX.T)


@pytest.mark.parametrize(
    ("draws", "options", "message"),
    [
        (MATRIX[:2], {}, "at least 3 people"),
        (MATRIX[:, :1], {}, "at least 4 posterior draws"),
        (MATRIX[:, 0], {}, "people × draws"),
        (np.where(MATRIX[5, 5] == MATRIX, np.nan, MATRIX), {}, "index 5 .* 1 draw"),
        (np.where(MATRIX[5, 5] == MATRIX, np.inf, MATRIX), {}, "infinite"),
        (MATRIX.astype(str), {}, "must be numbers"),
        ([[1, 2], [3]], {}, "array of numbers"),
        (ARRAY.values, {}, "person axis .* is ambiguous"),
        (MATRIX, {"dim": "id"}, "not an axis"),
        (MATRIX, {"var_name": "a"}, "Omit var_name"),
        (MATRIX, {"prob": 95}, "between 0 and 1"),
        (ARRAY, {"dim": "chain"}, "not a person dimension"),
        (TREE, {}, "var_name= one of 'ability'"),
        (TREE, {"var_name": "abilty"}, "Did you mean 'ability'"),
        (TREE, {"var_name": "mu"}, "no person dimension"),
    ],
)
def test_invalid_input_raises(draws, options, message):
    with pytest.raises(ValueError, match=message):
        rmu(draws, **options)


def test_large_draws_are_not_copied():
    values = np.random.default_rng(0).random((4, 500, 8000), dtype=np.float32)
    draws = xr.DataArray(values, dims=("chain", "draw", "id"))
    tracemalloc.start()
    rmu(draws)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4


def test_import_does_not_load_sampling_libraries():
    code = (
        "import sys, pyrelfac.analysis.rmu, pyrelfac.analysis.alpha, pyrelfac.syntax;"
        "print(sorted({'pymc', 'pytensor', 'arviz', 'arviz_stats', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_warning_is_attributed_to_caller():
    values = np.random.default_rng(0).normal(size=(20, 10))
    values[0] = np.nan
    with pytest.warns(DataWarning, match="Excluded 1 of 20") as caught:
        rmu(xr.DataArray(values, dims=("person", "draw")))
    assert caught[0].filename == __file__


def test_fit_input_exposes_only_person_level_variables():
    fit = make_synthetic_fit("f =~ x1 + x2 + x3; rel(f) ~ 1", make_item_data())
    expected = rmu(fit.idata["scores/score"], random_seed=1)
    assert rmu(fit, var_name="score", random_seed=1).estimate == expected.estimate
    with pytest.raises(DataError, match="one of 'score'"):
        rmu(fit, var_name="loading")
