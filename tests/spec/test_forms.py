"""Keys, anchors and identification where some variables are never observed together."""

import numpy as np
import pytest

import pyrelfac as prf
from pyrelfac.backends.pymc.signs import InitialValues
from pyrelfac.spec.factor.build import build_factor_spec
from pyrelfac.spec.factor.identification import validate_identification
from tests.scales import simulate_scale, split_into_forms

ONE_FACTOR = "f =~ q1 + q2 + q3 + q4 + q5 + q6; "
TWO_FACTORS = "f =~ q1 + q2 + q3; g =~ q4 + q5 + q6; "


def simulate_forms(signs=(1,) * 6, overlap=0, seed=0):
    data = split_into_forms(simulate_scale(400, 0.75 * np.array(signs), seed), overlap)
    return data.assign(form=np.repeat([0, 1], 200), age=np.arange(400) % 17)


def get_anchors(spec):
    return {p.rhs: p.sign for p in spec.parameters if p.sign}


def test_omega_of_unlinked_forms_is_the_true_omega():
    fit = prf.fit(ONE_FACTOR, simulate_forms(), random_seed=1, progressbar=False)
    assert fit.converged
    # The sampling SD of omega is about 0.012.
    assert fit.omega().estimate["f", "pooled"] == pytest.approx(0.885, abs=0.03)


@pytest.mark.parametrize("overlap", [0, 1, 3, 50])
@pytest.mark.parametrize("std_lv", [True, False])
def test_each_form_is_keyed_and_initialized_by_its_own_majority(overlap, std_lv):
    signs = np.array([-1, 1, 1, 1, -1, 1])
    for seed in range(5):
        spec = build_factor_spec(ONE_FACTOR, simulate_forms(signs, overlap, seed), std_lv=std_lv)
        assert spec.options["reverse"] == ["q1", "q5"]
        # The marker q1 is reversed, so it turns the whole factor.
        expected = dict(zip(spec.data.columns, signs * (1 if std_lv else -1), strict=False))
        assert get_anchors(spec).items() <= expected.items()
        assert len(get_anchors(spec)) == (1 if overlap == 50 else 2)
        assert list(InitialValues(spec).signs.values()) == list(expected.values())


def test_resolved_options_rebuild_the_same_anchors():
    spec = build_factor_spec(ONE_FACTOR, simulate_forms([1, -1, 1, 1, 1, -1]))
    assert build_factor_spec(ONE_FACTOR, spec.data, **spec.options).parameters == spec.parameters


def test_reverse_orients_a_form_of_reversed_items():
    data, names = simulate_forms([1, 1, 1, -1, -1, -1]), ["q4", "q5", "q6"]
    anchors = get_anchors(build_factor_spec(ONE_FACTOR, data, reverse=names))
    assert list(anchors.values()) == [1, -1]


def test_common_variable_aligns_a_form_of_reversed_items():
    data = simulate_forms([1, 1, 1, -1, -1, -1, 1])
    assert build_factor_spec(ONE_FACTOR + "q7 ~ f", data).options["reverse"] == ["q4", "q5", "q6"]


@pytest.mark.parametrize(
    "text", ["f =~ a*q1 + q2 + q3 + a*q4 + q5 + q6", "f =~ 1*q1 + q2 + q3 + 1*q4 + q5 + q6"]
)
def test_forms_tied_by_a_constraint_have_one_anchor(text):
    assert len(get_anchors(build_factor_spec(text, simulate_forms()))) == 1


def test_second_order_factor_has_an_anchor_in_each_form():
    rng = np.random.default_rng(0)
    factors = simulate_scale(400, [0.8] * 6).to_numpy().repeat(3, axis=1)
    data = simulate_scale(400, [0] * 18, seed=1) * rng.uniform(0.5, 0.7, 18) + factors
    data.iloc[200:, :9] = data.iloc[:200, 9:] = np.nan
    text = "".join(f"f{k} =~ {' + '.join(data.columns[3 * k :][:3])}; " for k in range(6))
    spec = build_factor_spec(text + "g =~ f0 + f1 + f2 + f3 + f4 + f5", data)
    assert [int(p.rhs[1]) // 3 for p in spec.parameters if p.lhs == "g" and p.sign > 0] == [0, 1]
    assert set(InitialValues(spec).signs.values()) == {1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO_FACTORS + "g ~ f", "g ~ f, because no row has both 'q1' and 'q4'.*remove g ~ f"),
        (TWO_FACTORS, r"f ~~ g, because no row has both.*write f ~~ 0\*g"),
        (ONE_FACTOR + "q2 ~~ q5", "q2 ~~ q5, because no row has both 'q2' and 'q5'"),
        ("f =~ q1 + q2 + q3 + q4 + q5", "f =~ q4.*no row has both"),
        (ONE_FACTOR + "f ~ form", "f ~ form, because 'form' is constant in the rows"),
        (ONE_FACTOR + "q5 ~ form", "'form' is constant in the rows that have 'q5'"),
        (ONE_FACTOR + "rel(f) ~ form", "'form' is constant among the people"),
        (TWO_FACTORS + "f ~~ 0*g; rel(f) ~ g", "'g' is not measured in any row"),
    ],
)
@pytest.mark.parametrize("ordered", [False, True])
def test_parameters_without_observed_pairs_raise(text, message, ordered):
    data = simulate_forms().round() if ordered else simulate_forms()
    with pytest.raises(prf.DataError, match=f"(?s)^Line 1.*{message}"):
        build_factor_spec(text, data, ordered=ordered, missing=[])


@pytest.mark.parametrize(
    "text",
    [
        TWO_FACTORS + "f ~~ 0*g",
        ONE_FACTOR + "f ~ age; rel(f) ~ f + age",
        # q7 is in both forms.
        ONE_FACTOR + "f =~ q7; f ~ form; rel(f) ~ form",
        TWO_FACTORS + "f =~ q7; g ~ f",
    ],
)
def test_parameters_with_observed_pairs_are_identified(text):
    assert len(build_factor_spec(text, simulate_forms([1] * 7)).people) == 400


def test_legacy_identification_counts_every_pair():
    spec = build_factor_spec(TWO_FACTORS + "g ~ f", simulate_forms(overlap=1))
    spec.people.responses[199, 3:] = np.nan
    validate_identification(spec, spec.parsed, legacy=True)
    with pytest.raises(prf.DataError, match="don't identify g ~ f"):
        validate_identification(spec, spec.parsed)
