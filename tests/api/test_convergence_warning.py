import pytest
from matplotlib.text import Text

import pyrelfac as prf

TABLES = {
    "parameters": lambda fit: fit.parameters(),
    "omega": lambda fit: fit.omega(),
    "omega by person": lambda fit: fit.omega(by="person"),
    "flags": lambda fit: fit.flag_respondents(),
    "predict": lambda fit: fit.predict({"f": [0]}),
    "scores": lambda fit: fit.scores(),
    "new scores": lambda fit: fit.scores(prf.load_data("wavy").tail(2)),
    "attached": lambda fit: fit.attach_scores(prf.load_data("wavy").head(80)),
    "items": lambda fit: fit.items(),
    "residuals": lambda fit: fit.residuals(),
    "fit indices": lambda fit: fit.compute_fit_indices(),
    "modifications": lambda fit: fit.suggest_modifications(),
    "rmu": lambda fit: fit.rmu(),
    "loo": lambda fit: fit.loo(),
}


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("call", TABLES.values(), ids=TABLES)
def test_every_table_warns_and_is_marked(unconverged_fit, call):
    with pytest.warns(prf.ConvergenceWarning, match="Raise draws="):
        assert "not converged" in repr(call(unconverged_fit)).lower()


@pytest.mark.parametrize("name", [name for name in TABLES if name != "loo"])
def test_the_mark_survives_export(unconverged_fit, name):
    with pytest.warns(prf.ConvergenceWarning):
        table = TABLES[name](unconverged_fit)
    assert "NOT CONVERGED" in table.round(3).to_csv(index=name == "residuals")
    assert name != "residuals" or table.shape == (4, 4)


@pytest.mark.parametrize("plot", [name for name in dir(prf.Fit) if name.startswith("plot_")])
def test_every_plot_is_marked(unconverged_fit, plot):
    with pytest.warns(prf.ConvergenceWarning):
        figure = getattr(unconverged_fit, plot)()
    assert any("not converged" in " ".join(t.get_text().split()) for t in figure.findobj(Text))


def test_summary_repr_and_idata_are_marked(unconverged_fit):
    summary = unconverged_fit.summary()
    assert str(summary).startswith("NOT CONVERGED") and "Raise draws=" in summary._repr_html_()
    assert "NOT CONVERGED" in repr(unconverged_fit)
    with pytest.warns(prf.ConvergenceWarning):
        assert "not converged" in unconverged_fit.idata.attrs["caution"]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_compare_names_each_unconverged_row(unconverged_fit):
    with pytest.warns(prf.ConvergenceWarning, match="Row 'constant'"):
        assert "NOT CONVERGED: model, constant" in repr(unconverged_fit.loo_compare())
