import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pyrelfac.analysis.omega.curves import build_conditional_omega_table
from pyrelfac.analysis.omega.prediction import build_prediction_table
from pyrelfac.common.errors import DataError
from tests.synthetic import ReferenceOmega, make_item_data, make_synthetic_draws

ITEMS = ["x1", "x2", "x3"]
TWO_FACTORS = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6"
SAMPLE_SIZE = 400_000


def get_parameter_value(draws, name):
    return draws.parameter[0, 0, [p.name for p in draws.spec.parameters].index(name)]


def evaluate_gp(draws, v, smooth=0):
    """Evaluate the HSGP sine basis directly, centered under a standard normal by quadrature."""
    m, boundary = 40, draws.spec.smooths[smooth].boundary
    grid = np.linspace(-7, 7, 4001)
    basis = np.sin(np.outer(grid + boundary, np.arange(1, m + 1)) * np.pi / (2 * boundary))
    curve = basis @ draws.gp_weight[0, 0, smooth * m : (smooth + 1) * m] / np.sqrt(boundary)
    return np.interp(v, grid, curve - np.average(curve, weights=np.exp(-(grid**2) / 2)))


def assert_prediction_matches(draws, row, r):
    """Assert that predictions at `row` match the omegas at the reliability scores `r`."""
    reference, grid = ReferenceOmega(draws), np.linspace(-12, 12, 1201)
    true, total, _ = np.transpose(
        [reference.compute_linear_variances("f", ITEMS, [v]) for v in grid]
    )
    omega = np.interp(r, grid, true / total)
    newdata = pd.DataFrame(row, index=["here"])
    expected = build_prediction_table(draws, newdata).loc[("here", "f")]
    assert_allclose(expected[["estimate", "lower", "upper"]], omega.mean(), atol=0.003)
    if row:
        assert_allclose(build_prediction_table(draws, row).loc[(0, "f")], expected)
    new = build_prediction_table(draws, newdata, new_person=True, prob=0.8).loc[("here", "f")]
    assert_allclose(new, [omega.mean(), omega.std(), *np.quantile(omega, [0.1, 0.9])], atol=0.005)


@pytest.fixture
def z():
    return np.random.default_rng(3).standard_normal((3, SAMPLE_SIZE))


def test_rel_disturbance_is_conditioned_on_factors(z):
    values = {"f ~~ g": 0.5, "f ~~ rel(f)": -0.6, "g ~~ rel(f)": 0.1}
    draws = make_synthetic_draws(
        f"{TWO_FACTORS}; rel(f) ~ 1", make_item_data(), 500, values, alike=True
    )
    assert_prediction_matches(draws, {"f": 1.5}, -0.9 + 0.8 * z[0])
    assert_prediction_matches(draws, {}, z[0])
    slopes = np.linalg.solve([[1, 0.5], [0.5, 1]], [-0.6, 0.1])
    assert_prediction_matches(
        draws, {"g": -1, "f": 1}, slopes @ [1, -1] + np.sqrt(1 - slopes @ [-0.6, 0.1]) * z[0]
    )
    draws.factor_sd[:] = 4
    assert_prediction_matches(draws, {"f": 6}, -0.9 + 0.8 * z[0])


def test_gp_is_evaluated_at_given_factor_or_marginalized(z):
    data = make_item_data()
    draws = make_synthetic_draws(
        f"{TWO_FACTORS}; rel(f) ~ gp(f) + age + g", data, 500, {"f ~~ g": 0.6}, alike=True
    )
    age = get_parameter_value(draws, "rel(f) ~ age") * (55 - data["age"].mean()) / data["age"].std()

    def compute_rel(f, g):
        paths = (
            get_parameter_value(draws, "rel(f) ~ f") * f
            + get_parameter_value(draws, "rel(f) ~ g") * g
        )
        return paths + evaluate_gp(draws, f) + age + z[0]

    assert_prediction_matches(draws, {"age": 55, "f": 0.7, "g": -1}, compute_rel(0.7, -1))
    assert_prediction_matches(draws, {"age": 55, "f": 0.7}, compute_rel(0.7, 0.42 + 0.8 * z[1]))
    assert_prediction_matches(draws, {"age": 55, "g": -1}, compute_rel(-0.6 + 0.8 * z[1], -1))
    assert_prediction_matches(draws, {"age": 55}, compute_rel(z[1], 0.6 * z[1] + 0.8 * z[2]))


def test_omitted_group_is_treated_as_new(z):
    draws = make_synthetic_draws(
        f"{TWO_FACTORS}; rel(f) ~ (1 | school)", make_item_data(), 500, alike=True
    )
    assert_prediction_matches(draws, {"school": "c"}, draws.group_effect[0, 0, 2] + z[0])
    for row in ({}, {"school": None}):
        assert_prediction_matches(
            draws, row, get_parameter_value(draws, "rel(f) ~ sd(1 | school)") * z[1] + z[0]
        )


def test_covariates_affect_reliability_through_factor_mean(z):
    data, values = make_item_data(), {"f ~ age": 0.6, "f ~~ rel(f)": -0.5}
    draws = make_synthetic_draws(
        "f =~ x1 + x2 + x3; f ~ age; rel(f) ~ 1", data, 500, values, alike=True
    )
    age = data["age"].mean() + 2 * data["age"].std()
    assert_prediction_matches(
        draws, {"f": 0, "age": age}, -0.5 * (0 - 1.2) / 0.8 + np.sqrt(0.75) * z[0]
    )
    assert_prediction_matches(draws, {}, z[0])
    with pytest.raises(DataError, match="no column 'age'"):
        build_prediction_table(draws, {"f": [0]})


@pytest.mark.parametrize("categories", [0, 4])
@pytest.mark.parametrize("new_person", [False, True])
def test_prediction_is_independent_of_other_rows(categories, new_person):
    text = f"{TWO_FACTORS}; rel(f) + rel(g) ~ gp(f) + gp(g) + bs(age, df=4) + sex"
    draws = make_synthetic_draws(text, make_item_data(100, categories=categories), 10)
    grid = pd.DataFrame({"f": np.linspace(-5, 5, 30), "age": np.linspace(30, 50, 30)})
    grid["sex"] = ["male", "female"] * 15
    grid_table = build_prediction_table(draws, grid, new_person=new_person)
    row_table = build_prediction_table(draws, grid.iloc[[17]], new_person=new_person)
    assert row_table.index.tolist() == [(17, "f"), (17, "g")]
    assert_allclose(row_table, grid_table.loc[[17]], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"f": [8.0]}, r"beyond the boundary of gp\(f\)"),
        ({"age": [400.0]}, r"beyond the boundary of gp\(age\)"),
        ({"sex": ["boy"]}, "'boy'"),
        ({"f": [np.nan]}, "'f' is missing in row 0"),
        ({"f": ["high"]}, "must hold numbers"),
        ({"F": [1.0]}, "Did you mean 'f'"),
    ],
)
def test_invalid_rows_raise(change, message):
    draws = make_synthetic_draws(f"{TWO_FACTORS}; rel(f) ~ gp(f) + gp(age) + sex", make_item_data())
    with pytest.raises(DataError, match=message):
        build_prediction_table(draws, {"age": [40.0], "sex": ["male"]} | change)


def test_item_responses_as_newdata_raise():
    with pytest.raises(DataError, match=r"scores\(newdata\)"):
        build_prediction_table(
            make_synthetic_draws(f"{TWO_FACTORS}; rel(f) ~ 1", make_item_data()), make_item_data()
        )


def test_curves_match_predictions_at_covariate_means():
    data = make_item_data()
    draws = make_synthetic_draws(f"{TWO_FACTORS}; rel(f) ~ gp(f) + age + sex", data, 10)
    table = build_conditional_omega_table(draws, "f", by="sex")
    newdata = {"f": table["x"], "sex": table["by"], "age": data["age"].mean()}
    for new_person, column in ((False, "lower"), (True, "new_lower")):
        predicted = build_prediction_table(draws, newdata, new_person=new_person).xs(
            "f", level="factor"
        )
        assert_allclose(table[column], predicted["lower"], atol=1e-6)


def test_interaction_is_averaged_over_sample():
    data = make_item_data()
    draws = make_synthetic_draws(f"{TWO_FACTORS}; rel(f) ~ age * sex", data, alike=True)
    table = build_conditional_omega_table(draws, x="age", y="rel")
    by_sex = build_conditional_omega_table(draws, x="age", by="sex", y="rel")
    proportions = by_sex["by"].astype(str).map(data["sex"].value_counts(normalize=True))
    averaged = (by_sex["estimate"] * proportions).groupby(by_sex["x"]).sum()
    assert_allclose(table["estimate"], averaged, atol=1e-5)


def test_ordinal_sem_depends_on_factor_score():
    draws = make_synthetic_draws("f =~ x1 + x2 + x3", make_item_data(categories=4), alike=True)
    table, rng = build_conditional_omega_table(draws, y="sem").iloc[::20], np.random.default_rng(4)
    expected = [
        ReferenceOmega(draws)
        .simulate_sum_scores(ITEMS, np.full((SAMPLE_SIZE // 4, 1), f), [], rng)
        .std()
        for f in table["x"]
    ]
    assert_allclose(table["estimate"], expected, atol=0.01)
