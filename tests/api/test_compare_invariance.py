import pytest
from pytest import approx

import pyrelfac as prf
from benchmarks.invariance import FACTOR, Design, simulate_data
from pyrelfac.api.invariance import _iterate_models


def test_comparison_finds_the_step_that_fails(capsys):
    data = simulate_data(Design(300, mean=0.5, error_ratio=1.5), 1)
    result = prf.compare_invariance(FACTOR, data, group="group", chains=2, random_seed=1)
    table = result.table
    assert list(table.index) == list(result.fits) == ["configural", "metric", "scalar", "strict"]
    assert table.df.tolist() == [18, 23, 28, 34] and table.converged.all()
    assert (table.elpd_diff < -2 * table.dse).tolist() == [False, False, False, True]
    assert (table.cfi < 0.95).tolist() == [False, False, False, True]
    expected = result.fits["strict"].loo_compare(scalar=result.fits["scalar"]).loc["model"]
    for column in ("elpd", "elpd_diff", "dse"):
        assert table.loc["strict", column] == approx(expected[column], rel=0.01)
    assert "Fitting 4 invariance models" in capsys.readouterr().out
    assert "strict ties residuals" in str(result) and "<table>" in result._repr_html_()


@pytest.mark.filterwarnings("ignore:LOO in the row")
def test_unconverged_fits_are_named_in_one_warning():
    options = {"draws": 30, "chains": 1, "random_seed": 1, "progressbar": False}
    with pytest.warns(prf.ConvergenceWarning, match="Row 'configural'.*Row 'strict'") as record:
        result = prf.compare_invariance(
            FACTOR, simulate_data(Design(100), 1), group="group", **options
        )
    assert sum(x.category is prf.ConvergenceWarning for x in record) == 1
    assert not result.table.converged.any() and "! Row 'configural'" in str(result)


def test_each_model_releases_the_partial_parameters_that_it_ties():
    data, partial = simulate_data(Design(200, categories=(5,)), 1), ["x2|t1", "x3~1", "rel(f)=~x1"]
    models = dict(
        _iterate_models(f"{FACTOR}; rel(f) ~ 1", data, "group", {"group_partial": partial})
    )
    assert list(models) == ["configural", "thresholds", "metric", "scalar", "strict", "reliability"]
    assert [len(x.spec.options["group_partial"]) for x in models.values()] == [0, 1, 1, 2, 2, 3]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"group_equal": "loadings"}, TypeError, "sets group_equal="),
        ({"group": None}, TypeError, "column of the groups"),
        ({"seed": 1}, TypeError, "Write random_seed="),
        ({"group_partial": "x33 ~ 1"}, ValueError, "no parameter of this model"),
        ({"group": "age"}, prf.DataError, "continuous"),
    ],
)
def test_bad_input_is_refused_before_sampling(options, error, message, monkeypatch):
    monkeypatch.delattr(prf.Model, "sample_posterior")
    with pytest.raises(error, match=message):
        prf.compare_invariance(FACTOR, simulate_data(Design(), 1), **{"group": "group"} | options)
