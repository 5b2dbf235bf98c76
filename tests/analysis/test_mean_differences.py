"""A binary predictor's path as a mean difference."""

import numpy as np
import pytest

from tests.fits import get_parameters_by_name, make_synthetic_fit
from tests.synthetic import make_item_data

FACTOR = "f =~ x1 + x2 + x3 + x4; "
DATA = make_item_data(120).assign(dose=np.resize([-1, -1, 3], 120))


def test_d_is_the_raw_difference_on_a_factor_of_unit_variance():
    fit = make_synthetic_fit(FACTOR + "f ~ sex + dose + age", DATA, values={"factor_slope": 0.3})
    raw, d = get_parameters_by_name(fit), fit.compute_mean_differences().estimate
    # The two doses are 4 units apart.
    expected = {"f ~ sex[male]": raw.estimate["f ~ sex[male]"]}
    assert d.to_dict() == pytest.approx(expected | {"f ~ dose": 4 * raw.estimate["f ~ dose"]})
    assert raw.std_all["f ~ sex[male]"] == pytest.approx(0.3 * np.std(DATA.sex == "male"))
    labels = {text.get_text() for text in fit.plot_diagram().axes[0].texts}
    assert {"d = 0.30", f"d = {d['f ~ dose']:.2f}", "0.30"} <= labels
    raw_labels = fit.plot_diagram(standardized=False).axes[0].texts
    assert not any(text.get_text().startswith("d =") for text in raw_labels)
    tables = {section.title: section.blocks[-1] for section in fit.summary().sections}
    np.testing.assert_allclose(tables["Regressions"]["d"], [*d, np.nan])
    assert "d" not in tables["Latent variables"]


def test_a_predictor_in_an_interaction_has_no_d():
    fit = make_synthetic_fit(FACTOR + "f ~ sex + age + sex:age", DATA)
    with pytest.raises(ValueError, match="no binary predictor"):
        fit.compute_mean_differences()
