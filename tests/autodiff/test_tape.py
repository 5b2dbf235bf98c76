import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pyrelfac.autodiff.evaluator import AffinePreconditioner, ProgramEvaluator
from pyrelfac.autodiff.layout import SIMD_WIDTH
from pyrelfac.autodiff.program import Program
from pyrelfac.autodiff.tape import Tape
from pyrelfac.common.ops import evaluate_chebyshev, log_normal_interval, softplus
from tests.numerics import finite_differences


def evaluate_elementwise(function, *columns):
    """Trace `function`, and return its value and partial derivatives at each element."""
    tape = Tape()
    with tape.plate(len(columns[0])):
        result = function(*(tape.create_variable() for _ in columns))
    evaluator = ProgramEvaluator(Program(tape, [result], {"result": [result]}))
    position = np.concatenate(columns)
    evaluator.run(position)
    values = evaluator.get_output("result")[:, 0]
    return values, evaluator.value_and_gradient(position)[1].reshape(len(columns), -1)


@pytest.mark.parametrize(
    ("function", "derivative", "x"),
    [
        (np.exp, np.exp, np.linspace(-300, 600, 1001)),
        (np.log, np.reciprocal, np.geomspace(1e-200, 1e200, 1001)),
        (np.log, np.reciprocal, np.linspace(0.3, 3, 1001)),
        (np.sin, np.cos, np.linspace(-1.5, 1.5, 101)),
        (np.sqrt, lambda x: 0.5 / np.sqrt(x), np.geomspace(1e-9, 1e9, 50)),
        (np.arcsinh, lambda x: 1 / np.hypot(1, x), np.geomspace(0.01, 1e9, 50)),
        (np.arcsinh, lambda x: 1 / np.hypot(1, x), -np.geomspace(0.01, 1e9, 50)),
        (np.arcsinh, np.ones_like, np.zeros(2)),
        (softplus, special.expit, np.linspace(-200, 200, 1001)),
        (abs, np.sign, np.linspace(-1, 1, 10)),
    ],
)
def test_functions_match_numpy(function, derivative, x):
    values, (derivatives,) = evaluate_elementwise(function, x)
    np.testing.assert_allclose(values, function(x), rtol=1e-12, atol=1e-300)
    np.testing.assert_allclose(derivatives, derivative(x), rtol=1e-11)


def test_log_and_exp_handle_domain_errors_and_overflow():
    values, _ = evaluate_elementwise(np.log, np.array([-1.0, 0.0, np.inf, np.nan]))
    assert not np.isfinite(values).any()
    values, _ = evaluate_elementwise(np.exp, np.array([1e4, np.nan, -1e9]))
    np.testing.assert_array_equal(values, [np.inf, np.nan, 0])


def test_sin_and_its_derivative_are_nan_outside_the_domain():
    x = np.array([np.pi / 2 + 1e-9, 2.0, np.pi, 7.0, 1e6, np.inf])
    values, derivatives = evaluate_elementwise(np.sin, np.r_[x, -x])
    assert np.isnan(values).all() and np.isnan(derivatives).all()
    values, _ = evaluate_elementwise(np.sin, np.array([-np.pi / 2, np.pi / 2]))
    np.testing.assert_allclose(values, [-1, 1], rtol=1e-12)


@pytest.mark.parametrize("convert", [bool, float, operator.not_, lambda x: max(x, 0.0)])
def test_conversion_to_a_python_value_raises(convert):
    with pytest.raises(TypeError, match="no value while tracing"):
        convert(Tape().create_input())


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge])
def test_ordering_comparison_raises(compare):
    tape = Tape()
    x, y = tape.create_input(), tape.create_input()
    for operands in [(x, y), (x, 0.0), (0.0, x), (np.zeros(2), x)]:
        with pytest.raises(TypeError, match=r"no value while tracing|cannot differentiate"):
            compare(*operands)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.cos, "'cos'"),
        (lambda x: np.minimum(0.0, x), "'minimum'"),
        (np.add.reduce, "method='reduce'"),
        (lambda x: np.multiply.outer(np.ones(2), x), "method='outer'"),
        (lambda x: np.exp(x, where=False), r"keywords=\['where'\]"),
        (lambda x: operator.iadd(np.ones(2), x), r"keywords=\['out'\]"),
    ],
)
def test_unsupported_ufunc_call_raises(function, message):
    with pytest.raises(TypeError, match=f"cannot differentiate.*{message}"):
        function(Tape().create_input())


def test_nodes_are_hashed_and_compared_by_identity():
    tape = Tape()
    x, y = tape.create_input(), tape.create_input()
    assert [0.0, x, y].index(y) == 2 and y not in [0.0, x]
    assert {x: "x", y: "y"}[y] == "y"


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.floats(-60, 60), st.floats(1e-3, 100))
def test_interval_probability_is_accurate_in_the_tails(lower, width):
    limits = np.array([lower, lower + width])
    near, far = limits if limits.sum() > 0 else -limits[::-1]
    tails = stats.norm.logsf([near, far])
    expected_value = tails[0] + np.log(-np.expm1(tails[1] - tails[0]))
    (value,), derivatives = evaluate_elementwise(log_normal_interval, limits[:1], limits[1:])
    assert value == pytest.approx(expected_value, rel=1e-9, abs=1e-9)
    expected = np.exp(stats.norm.logpdf(limits) - expected_value) * [-1, 1]
    np.testing.assert_allclose(derivatives[:, 0], expected, rtol=1e-8, atol=1e-100)


@pytest.mark.parametrize(
    "n_people", [1, SIMD_WIDTH - 1, SIMD_WIDTH, SIMD_WIDTH + 1, 3 * SIMD_WIDTH + 4]
)
def test_plates_gathers_and_preconditioner_match_numpy_at_block_boundaries(n_people):
    rng = np.random.default_rng(n_people)
    n_rows = 3 * n_people + 1
    person, level = rng.integers(n_people, size=n_rows), rng.integers(3, size=n_rows)
    y, x = rng.normal(size=n_rows), rng.uniform(-1, 1, n_people)
    preconditioner = AffinePreconditioner(
        np.array([3, 0]), rng.normal(size=2), rng.normal(size=(2, 2))
    )

    def compute_reference(position):
        inputs, index = position.copy(), preconditioner.index
        inputs[index] = preconditioner.offset + preconditioner.matrix @ position[index]
        a, b, c, d, *z = inputs
        series = sum(w * special.eval_chebyu(k, x / (1 + d * d)) for k, w in enumerate([a, b, c]))
        effect = np.exp(a) * np.array(z) + series
        residual = y - effect[person] - np.array([b, c, 0])[level]
        return a * d - np.sum(np.square(z)) - np.sum(residual**2)

    tape = Tape()
    a, b, c, d = (tape.create_input() for _ in range(4))
    with tape.plate(n_people):
        z = tape.create_variable()
        effect = np.exp(a) * z + evaluate_chebyshev(x / (1 + d * d), [a, b, c])
        prior = -z * z
    with tape.plate(n_rows):
        residual = y - tape.gather(effect, person) - tape.gather([b, c, 0.0], level)
        likelihood = -residual * residual
    evaluator = ProgramEvaluator(Program(tape, [a * d, prior, likelihood]), preconditioner)

    # An overflow must not affect the next evaluation.
    evaluator.value_and_gradient(np.full(4 + n_people, 1e200))
    position = rng.normal(size=4 + n_people) / 2
    value, gradient = evaluator.value_and_gradient(position)
    assert value == pytest.approx(compute_reference(position), rel=1e-12)
    assert evaluator.run(position) == pytest.approx(value, rel=1e-12)
    np.testing.assert_allclose(
        gradient, finite_differences(compute_reference, position), rtol=1e-5, atol=1e-5
    )
