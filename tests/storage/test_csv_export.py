import pandas as pd
import pytest

import pyrelfac as prf
from tests.fits import make_synthetic_fit
from tests.synthetic import make_item_data


def test_no_cell_is_a_formula(tmp_path):
    levels = dict(zip("abcdef", ["=1+1", "+A1", "-A1", "@x", "不安", "-3"], strict=True))
    data = make_item_data().assign(**{"=site": lambda d: d.school.map(levels)})
    fit, path = make_synthetic_fit("f =~ x1 + x2 + x3", data), tmp_path / "table.csv"
    fit.write_csv(expected := fit.parameters(), path)
    actual = pd.read_csv(path)
    assert list(actual) == list(expected) and actual.op[0] == "'=~"
    assert actual.estimate.tolist() == pytest.approx(expected.estimate.tolist(), rel=1e-12)
    table = fit.omega(by="=site").estimate
    fit.write_csv(table, path)
    assert set(pd.read_csv(path)["'=site"]) == {"'=1+1", "'+A1", "'-A1", "'@x", "不安", "-3"}
    fit.write_csv(table.unstack("=site"), path)
    assert "'=1+1" in pd.read_csv(path).columns
    with pytest.raises(ValueError, match=r"ends in \.csv"):
        fit.write_csv(table, tmp_path / "table.xlsx")


def test_a_derived_table_keeps_the_convergence_warning(unconverged_fit, tmp_path):
    with pytest.warns(prf.ConvergenceWarning):
        table = unconverged_fit.omega()[["estimate"]]
        unconverged_fit.write_csv(table, tmp_path / "omega.csv")
    assert pd.read_csv(tmp_path / "omega.csv")["NOT CONVERGED"].all()
    assert list(table) == ["estimate"]
