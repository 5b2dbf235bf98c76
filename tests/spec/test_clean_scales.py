"""The checks of duplicates, markers and identification accept clean scales, and only those."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pyrelfac.common.errors import DataError
from pyrelfac.spec.factor.build import build_factor_spec
from pyrelfac.spec.factor.degenerate import validate_no_duplicates
from pyrelfac.spec.factor.keys import compute_pairwise_correlations
from tests.scales import format_factor, name_items, simulate_scale

SEEDS = st.integers(0, 2**32 - 1)


def keep_random_items(data, count, seed):
    ranks = np.random.default_rng([seed, 1]).random(data.shape).argsort(axis=1)
    return data.where(ranks < count)


def validate_columns(data):
    values = data.to_numpy(float)
    validate_no_duplicates(list(data), values, *compute_pairwise_correlations(values))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    person_count=st.sampled_from([8, 15, 30, 60, 150, 500, 2000]),
    sizes=st.lists(st.floats(0.6, 0.85), min_size=3, max_size=20),
    category_count=st.sampled_from([None, 2, 3, 5, 7]),
    skew=st.floats(-1.8, 1.8),
    missing_rate=st.sampled_from([0, 0.2]),
    std_lv=st.booleans(),
    seed=SEEDS,
)
def test_clean_scales_are_accepted(
    person_count, sizes, category_count, skew, missing_rate, std_lv, seed
):
    rng = np.random.default_rng([seed, 1])
    data = simulate_scale(person_count, sizes, seed)
    if category_count:
        cutpoints = skew + np.linspace(-1.5, 1.5, category_count + 1)[1:-1]
        data = name_items(np.digitize(data, cutpoints) + 1.0)
        top = category_count + 1
    else:
        data, top = data + np.sign(skew) * np.exp(skew * data / 3), 0
    reversed_items = data.columns[rng.random(len(sizes)) < 0.4]
    data[reversed_items] = top - data[reversed_items]
    data.iloc[5:] = data.iloc[5:].mask(rng.random((person_count - 5, len(sizes))) < missing_rate)
    data = data.dropna(how="all")
    assume((data.nunique() > 1).all())
    options = {"ordered": bool(category_count), "missing": [], "std_lv": std_lv}
    assert len(build_factor_spec(format_factor(data), data, **options).items) == len(sizes)


@pytest.mark.parametrize("seed", range(10))
def test_sparse_binary_item_bank_is_accepted_and_not_reversed(seed):
    latent = simulate_scale(290, [0.7] * 55, seed)
    data = keep_random_items(1.0 * (latent > np.linspace(-1.5, 1.5, 55)), 15, seed)
    spec = build_factor_spec(format_factor(data), data)
    assert spec.options["reverse"] == []
    assert sum(bool(p.sign) for p in spec.parameters) == 1


def test_rare_responses_that_coincide_are_accepted():
    data = 1.0 * (simulate_scale(200, [0.7] * 7) > 0)
    data[["q1", "q2", "q3", "q4"]] = 0.0
    data.loc[0, ["q1", "q2", "q4"]] = data.loc[1, ["q3", "q4"]] = 1.0
    assert len(build_factor_spec(format_factor(data), data).items) == 7
    with pytest.raises(DataError, match="q5', 'q6', 'q7', 'total', one is a linear combination"):
        validate_columns(data.assign(total=data.q5 + data.q6 + data.q7))


@pytest.mark.parametrize(
    ("person_count", "cutpoints"), [(6, None), (25, [-1.1, -0.4, 0.4, 1.1]), (100, [0])]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_copied_column_raises(person_count, cutpoints, sign):
    data = simulate_scale(person_count, [0.7] * 5)
    data = name_items(np.digitize(data, cutpoints)) if cutpoints else data
    with pytest.raises(DataError, match="'q2' and 'copy' are duplicates"):
        validate_columns(data.assign(copy=sign * data.q2))
