"""`compare_fits` aligns each fit's own results."""

from dataclasses import replace

import numpy as np
import pytest

import pyrelfac as prf
from tests.fits import get_parameters_by_name, make_synthetic_fit, make_uniform_fit
from tests.reference.two_level import simulate_clusters
from tests.synthetic import make_item_data

pytestmark = pytest.mark.filterwarnings("ignore:LOO.* is unreliable")

DATA, FACTOR = make_item_data(80), "f =~ x1 + x2 + x3 + x4 + x5"


@pytest.fixture(scope="module")
def fits():
    texts = {"one factor": FACTOR + "; x1 ~~ x2", "<b>": FACTOR + "; x2 ~~ x1; x3 ~~ x4"}
    return {name: make_synthetic_fit(text, DATA) for name, text in texts.items()}


def test_tables_have_each_fits_own_values(fits):
    comparison = prf.compare_fits(fits)
    for name, fit in fits.items():
        np.testing.assert_allclose(comparison.estimates[name].dropna(), fit.parameters().estimate)
        np.testing.assert_allclose(comparison.omega[name], fit.omega().estimate)
        indices = fit.compute_fit_indices()
        expected = [*indices.estimate, indices.attrs["df"]]
        np.testing.assert_allclose(comparison.fit_indices[name], expected)
        assert comparison.loo.elpd[name] == pytest.approx(fit.loo().elpd)
    row = comparison.std_all.loc["x1", "~~", "x2"]
    assert row["<b>"] == get_parameters_by_name(fits["<b>"]).std_all["x2 ~~ x1"]
    assert comparison.estimates.isna().sum().to_dict() == {"one factor": 1, "<b>": 0}
    assert "<b>" in repr(comparison) and "<b>" not in comparison._repr_html_()


def test_fits_of_other_responses_have_every_table_but_loo(fits, tmp_path):
    clusters = simulate_clusters([5] * 20)
    comparison = prf.compare_fits(
        single=fits["one factor"],
        grouped=make_uniform_fit(FACTOR, DATA, group="sex"),
        levels=make_uniform_fit("f =~ y1 + y2 + y3 + y4", clusters, cluster="id"),
        mixed=make_uniform_fit("y1 ~ day + (1 | id)", clusters),
    )
    with pytest.raises(prf.DataError, match="Can't compare with 'levels'"):
        _ = comparison.loo
    counts = {name: len(fit.parameters()) for name, fit in comparison.fits.items()}
    assert comparison.estimates.count().to_dict() == counts
    assert comparison.omega.columns[comparison.omega.isna().all()].tolist() == ["mixed"]
    comparison.export_tables(tmp_path / "tables.html")
    text = (tmp_path / "tables.html").read_text("utf-8")
    assert all(x in text for x in ("compare with", "SRMR [between]", "f =~ x1 [male]"))


def test_path_models_have_no_omega():
    texts = {"full": "x2 ~ x1; x3 ~ x2", "partial": "x2 ~ x1; x3 ~ x2 + x1"}
    comparison = prf.compare_fits({name: make_uniform_fit(x, DATA) for name, x in texts.items()})
    assert comparison.fit_indices.loc["df"].tolist() == [1, 0]
    assert "x3 ~ x1" in repr(comparison) and "Omega" not in repr(comparison)
    with pytest.raises(ValueError, match="None of these fits has omega"):
        _ = comparison.omega


def test_an_unconverged_fit_is_named(fits, tmp_path):
    good = fits["one factor"]
    diagnostics = replace(good.diagnostics, rhat=1.5)
    bad = prf.Fit(good.model, good.settings, good.draws, good._stats, diagnostics)
    comparison = prf.compare_fits(good=good, bad=bad)
    for name in ("loo", "estimates", "omega", "fit_indices"):
        with pytest.warns(prf.ConvergenceWarning, match="'bad'"):
            assert "NOT CONVERGED: bad" in getattr(comparison, name)
    with pytest.warns(prf.ConvergenceWarning):
        comparison.export_tables(tmp_path / "tables.md")
    _, *tables = (tmp_path / "tables.md").read_text("utf-8").split("## Table")
    assert len(tables) == 5 and all("'bad': This fit has not converged" in x for x in tables)


def test_invalid_arguments_are_refused(fits):
    fit = fits["one factor"]
    with pytest.raises(TypeError, match="Give each fit a name"):
        prf.compare_fits([fit, fit])
    with pytest.raises(TypeError, match="not Model"):
        prf.compare_fits(a=fit, b=fit.model)
    with pytest.raises(ValueError, match="at least 2"):
        prf.compare_fits(a=fit)
