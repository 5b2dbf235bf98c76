"""A few real fits, shared by all tests. Tests must not modify them."""

import matplotlib
import matplotlib.pyplot as plt
import pytest

import pyrelfac as prf
from tests.fits import PAPER_MODEL

matplotlib.use("agg")

THREE_FACTORS = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def constant_fit():
    """Holzinger and Swineford's three factors, as an ordinary CFA."""
    data = prf.load_data("holzinger_swineford")
    return prf.fit(THREE_FACTORS, data, random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def visual_fit():
    """The README's example, with normal errors."""
    text = "visual =~ x1 + x2 + x3; rel(visual) ~ gp(visual) + age + sex"
    data = prf.load_data("holzinger_swineford")
    return prf.fit(text, data, random_seed=1, progressbar=False, **PAPER_MODEL)


@pytest.fixture(scope="session")
def unconverged_fit():
    """A fit with too few draws to converge."""
    data = prf.load_data("wavy").head(80)
    model = prf.Model("f =~ x1 + x2 + x3 + x4; rel(f) ~ 1", data, **PAPER_MODEL)
    with pytest.warns(prf.ConvergenceWarning):
        return model.fit(draws=30, tune=100, chains=2, random_seed=1, progressbar=False)
