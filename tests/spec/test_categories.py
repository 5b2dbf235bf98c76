"""Categories that are not scale points raise an error, and ordinal scales never do."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pyrelfac as prf
from pyrelfac.common.errors import DataError, DataWarning
from pyrelfac.data.columns import read_column
from pyrelfac.data.foreign_rows import validate_no_summary_rows
from pyrelfac.data.scales import validate_category_order
from pyrelfac.spec.factor.build import build_factor_spec
from pyrelfac.spec.factor.constant import build_constant_factor_spec
from pyrelfac.spec.factor.encode import encode_new_data

TEXT = "f =~ q1 + q2 + q3 + q4 + q5"
LABELS = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


def simulate_items(row_count=300):
    rng = np.random.default_rng(0)
    latent = 0.8 * rng.normal(size=(row_count, 1)) + 0.6 * rng.normal(size=(row_count, 5))
    responses = np.digitize(latent, [-1.1, -0.4, 0.4, 1.1]) + 1
    return pd.DataFrame(responses, columns=[f"q{j}" for j in range(1, 6)])


def insert_code(data, code, share=0.05):
    return data.mask(np.random.default_rng(1).random(data.shape) < share, code)


def convert_to_labels(data, categories=LABELS):
    words = data.replace(dict(enumerate(LABELS, 1)))
    return words.apply(lambda x: pd.Categorical(x, categories, ordered=True))


def read_through_stata(data, directory):
    labels = dict(enumerate(LABELS, 1)) | {9: "Don't know"}
    path = directory / "items.dta"
    data.to_stata(path, write_index=False, value_labels=dict.fromkeys(data, labels))
    return pd.read_stata(path)


def assert_same_responses(spec, data):
    expected = build_factor_spec(TEXT, data)
    assert_array_equal(spec.people.responses, expected.people.responses)
    for actual_item, item in zip(spec.items, expected.items, strict=True):
        assert (actual_item.values, actual_item.low, actual_item.high) == (item.values, 1, 5)


@pytest.fixture
def stata_items(tmp_path):
    return read_through_stata(insert_code(simulate_items(), 9), tmp_path)


def test_label_outside_scale_raises_until_declared(stata_items):
    for analyze in (lambda data: prf.Model(TEXT, data), prf.alpha):
        with pytest.raises(DataError, match=r"""'q1', 'q2'.*missing=\["Don't know"\]"""):
            analyze(stata_items)
    spec = build_factor_spec(TEXT, stata_items, missing=["Don't know"])
    assert_same_responses(spec, insert_code(simulate_items(), np.nan))


@pytest.mark.parametrize("missing", [[9], {"q1": [9]}, ["Dont know"]])
def test_code_that_matches_no_label_raises(stata_items, missing):
    with pytest.raises(DataError, match=r"matches no value.*'q1' holds labels.*Don't know"):
        build_factor_spec(TEXT, stata_items, missing=missing)


def test_absent_code_is_valid_for_numeric_items():
    data = simulate_items().assign(sex=pd.Categorical(["f", "m"] * 150))
    assert len(build_factor_spec(TEXT + "; f ~ sex", data, missing=[-99]).people) == 300


@pytest.mark.parametrize("row_count", [300, 50_000])
@pytest.mark.parametrize("code", [0, 6, 7])
def test_numeric_code_next_to_scale_raises_with_mixed_keys(code, row_count):
    data = simulate_items(row_count).assign(q2=lambda x: 6 - x.q2, q4=lambda x: 6 - x.q4)
    with pytest.raises(DataError, match=rf"missing=\{{'q1': \[{code}\], 'q2': \[{code}\]"):
        build_factor_spec(TEXT, insert_code(data, code))


def test_code_in_one_item_names_only_that_item():
    data = simulate_items(1000)
    with pytest.raises(DataError, match=r"In 'q3', the scale.*missing=\{'q3': \[6\]\}"):
        build_factor_spec(TEXT, data.assign(q3=insert_code(data.q3, 6, 0.1)))


def test_code_that_few_people_choose_often_raises():
    data = simulate_items(2000)
    data.iloc[:200] = insert_code(data.iloc[:200], 6, 0.5)
    with pytest.raises(DataError, match=r"'q1': \[6\]"):
        build_factor_spec(TEXT, data)


def test_alphabetical_order_raises_with_implied_order():
    with pytest.raises(DataError, match="alphabetical order") as error:
        build_factor_spec(TEXT, convert_to_labels(simulate_items(), None))
    assert any(f"suggest the order {x}" in str(error.value) for x in (LABELS, LABELS[::-1]))


def test_permuted_numeric_codes_raise_with_implied_order():
    with pytest.raises(DataError, match=r"order \[(5, 2, 3, 1, 4|4, 1, 3, 2, 5)\]"):
        build_factor_spec(TEXT, simulate_items().replace({1: 5, 4: 1, 5: 4}))


def test_options_override_order_check(stata_items):
    for options in ({"missing": []}, {"missing": {x: [] for x in stata_items}}, {"legacy": True}):
        spec = build_factor_spec(TEXT, stata_items, **options)
        assert spec.items[0].labels[-1] == "Don't know"
    for ordered in (True, False, list(stata_items)):
        with pytest.warns(DataWarning, match="Don't know"):
            spec = build_factor_spec(TEXT + "; rel(f) ~ 1", stata_items, ordered=ordered)
        assert build_constant_factor_spec(spec).items == spec.items


@pytest.mark.parametrize(
    "changes",
    [
        {"q1": lambda x: x.q1.clip(lower=2)},
        {"q1": lambda x: x.q1.replace(3, 2)},
        {f"q{j}": lambda x, j=j: x[f"q{j}"].clip(1 + j % 2, 4 + j % 2) for j in range(1, 6)},
    ],
)
def test_items_that_share_labels_share_codes(tmp_path, changes):
    data = simulate_items().assign(**changes)
    labeled = read_through_stata(data, tmp_path)
    assert len(labeled.q1.cat.categories) == 4
    assert_same_responses(build_factor_spec(TEXT, labeled), data)
    assert prf.alpha(labeled).estimate == pytest.approx(prf.alpha(data).estimate)
    for legacy, maximum in ((False, 5), (True, 4)):
        spec = build_factor_spec(TEXT, labeled, ordered=False, legacy=legacy)
        assert spec.items[0].high == maximum
        assert_allclose(encode_new_data(spec, labeled).responses, spec.people.responses)
        assert build_constant_factor_spec(spec).items == spec.items


def test_labels_align_in_reverse_order_but_not_on_one_shared_label():
    numbers = simulate_items()
    data = convert_to_labels(numbers)
    data["q1"] = convert_to_labels(numbers.clip(upper=4), LABELS[3::-1]).q1
    data["q2"] = pd.cut(numbers.q2, [0, 2, 3, 5], labels=["Bad", "Neutral", "Good"])
    first, second, *_ = build_factor_spec(TEXT, data).items
    assert (first.values, second.values) == ((2, 3, 4, 5), (1, 2, 3))


def test_misspelled_category_warns():
    data = convert_to_labels(simulate_items().replace(3, np.nan))
    with pytest.warns(DataWarning, match="No response to 'q1'.* is 'Neutral'"):
        build_factor_spec(TEXT, data)


@pytest.mark.parametrize("prefixes", [*"ACENO", "ACENO"])
def test_real_scales_pass(bfi, prefixes):
    names = [f"{prefix}{j}" for prefix in prefixes for j in range(1, 6)]
    for data in (bfi, bfi.iloc[:300], bfi.iloc[-60:]):
        spec = build_factor_spec("f =~ " + " + ".join(names), data)
        assert {item.kind for item in spec.items} == {"ordered"}


@st.composite
def draw_ordinal_scales(draw):
    """Draw the responses to a one-factor scale whose reliability may vary between people."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    row_count = draw(st.sampled_from([5, 12, 30, 100, 400, 2000, 8000]))
    item_count, category_count = draw(st.integers(2, 18)), draw(st.integers(2, 11))
    keys = np.where(rng.random(item_count) < draw(st.floats(0, 0.5)), -1, 1)
    loadings = draw(st.floats(0, 0.95)) * rng.uniform(0.6, 1, item_count)
    factor, log_sd = rng.normal(size=(2, row_count, 1))
    errors = np.exp(draw(st.floats(0, 0.4)) * log_sd) * rng.normal(size=(row_count, item_count))
    latent = loadings * factor + np.sqrt(1 - loadings**2) * errors
    latent += draw(st.floats(-2, 2)) + draw(st.floats(0, 1)) * rng.normal(size=item_count)
    responses = np.digitize(keys * latent, np.sort(rng.uniform(-2, 2, category_count - 1))) + 1.0
    responses[rng.random(responses.shape) < draw(st.floats(0, 0.6))] = np.nan
    return pd.DataFrame(responses).add_prefix("q")


@settings(max_examples=150, deadline=None, derandomize=True)
@given(draw_ordinal_scales(), st.booleans())
def test_ordinal_scales_are_never_refused(data, has_labels):
    if has_labels:
        # These labels are alphabetical and in the right order, which takes the stricter test.
        dtype = pd.CategoricalDtype(list("abcdefghijk"), ordered=True)
        data = data.apply(
            lambda x: pd.Categorical.from_codes(x.fillna(0).astype(int) - 1, dtype=dtype)
        )
    columns = [read_column(data[name], name) for name in data]
    try:
        validate_no_summary_rows(columns)
        validate_category_order(columns, [range(len(columns))])
    except DataError as error:
        pytest.fail(f"A valid scale was refused: {error}")
