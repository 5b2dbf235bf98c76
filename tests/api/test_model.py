import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import pyrelfac as prf

TEXT = "visual =~ x1 + x2 + x3"
HS = prf.load_data("holzinger_swineford")


def test_validating_and_printing_a_model_imports_no_sampler():
    code = (
        "import sys, pyrelfac as prf; assert 'pandas' not in sys.modules\n"
        "model = prf.Model('f =~ x1 + x2 + x3; rel(f) ~ x4', prf.load_data('wavy'))\n"
        "repr(model), model._repr_html_(), prf.parse, prf.rmu, prf.alpha\n"
        "print({'pymc', 'pytensor', 'nutpie', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "set()", result.stderr


def test_every_public_name_resolves():
    assert all(getattr(prf, name).__name__ == name for name in prf.__all__)
    assert set(prf._MODULES) < set(prf.__all__) < set(dir(prf))
    with pytest.raises(AttributeError, match=r"pyrelfac\.fit"):
        _ = prf.cfa


def test_repr_shows_preprocessing_equations_and_priors():
    data = HS.assign(x1=-HS.x1, x2=HS.x2.mask(HS.index < 3, -99))
    priors = {"visual =~ x3": prf.Prior("Normal", sigma=0.25)}
    with pytest.warns(prf.DataWarning):
        model = prf.Model(
            f"{TEXT}; rel(visual) ~ gp(age) + sex + grade", data, missing=[-99], priors=priors
        )
    for line in (
        "Rows used: 300 of 301",
        "1 row (grade in 1)",
        "Read as missing: -99",
        "Missing answers: 3",
        "Reverse-keyed items: x1",
        "sex = female",
        "GP(age[i])",
        "Normal(mu=0, sigma=0.25)",
        "-HalfNormal(sigma=1)",
    ):
        assert line in repr(model)
        assert line in model._repr_html_()


@pytest.mark.parametrize(
    ("option", "hint"),
    [
        ("group.equal", "Write group_equal="),
        ("sampling.weights", "weights are not supported"),
        ("estimator", "ordered=True"),
        ("std.lv", "std_lv="),
        ("seed", "random_seed="),
        ("orderd", "Did you mean 'ordered'"),
        ("chain", "Did you mean 'chains'"),
        ("zzz", "Its options are ordered"),
    ],
)
def test_unknown_option_raises_with_a_hint(option, hint):
    with pytest.raises(TypeError, match=hint):
        prf.fit(TEXT, HS, **{option: 1})


def test_misplaced_option_names_the_call_that_accepts_it():
    with pytest.raises(TypeError, match=r"model's \.fit"):
        prf.Model(TEXT, HS, draws=10)
    with pytest.raises(TypeError, match=r"to Model\(\)"):
        prf.Model(TEXT, HS).fit(ordered=True)
    with pytest.raises(ValueError, match="family= is for mixed models"):
        prf.Model(TEXT, HS, family="bernoulli")


def test_generated_seed_reproduces_the_fit():
    model, options = prf.Model(TEXT, HS), {"draws": 20, "tune": 50, "progressbar": False}
    with pytest.warns(prf.ConvergenceWarning) as caught:
        first = model.fit(**options)
        repeated = model.fit(**options, random_seed=first.settings.random_seed)
        other = model.fit(**options, random_seed=np.random.default_rng(0))
        pd.testing.assert_frame_equal(first.parameters(), repeated.parameters())
        assert not first.parameters().equals(other.parameters())
    assert caught.pop(prf.ConvergenceWarning).filename == __file__
