import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.backends.tape.mixed.batches import make_batches, split_batch
from pyrelfac.backends.tape.mixed.target import build_mixed_target
from pyrelfac.spec.mixed.build import build_mixed_spec
from pyrelfac.spec.mixed.cells import aggregate_cells, get_row_cells, triangularize_strata
from tests.numerics import finite_differences
from tests.reference.mixed import FAMILY_MODELS, compute_posterior_terms, make_trial_data

MODELS = [
    "y ~ 1 + (1 | id)",
    "y ~ x*cond + age + (1 + x + cond | id)",
    "y ~ 0 + cond + x + (0 + cond | id)",
    "y ~ 0 + x + (0 + x | id)",
    "y ~ x + (1 + x | id); rel(y) ~ age + (1 | id)",
    "y ~ x + (1 | id); rel(y) ~ x + (1 + cond | id)",
    "y ~ x; rel(y) ~ (1 | id)",
    "y ~ cond + (1 + cond | item) + (1 | id); rel(y) ~ (1 | item) + (1 | id)",
    "y ~ 1 + (1 | school) + (1 | id) + (1 | item)",
    "y ~ 1 + (1 | item); rel(y) ~ (1 | id)",
    "hit ~ 1 + (1 | id)",
    "hit ~ x + cond + (1 + cond | id) + (1 | item)",
    "y ~ gp(x, m=5) + offset(x / 10) + (1 + cond || id)",
]
SHORT_SIZES = np.random.default_rng(1).integers(1, 9, size=37)
# Long enough that the tape evaluates the cells in a plate of their own.
LONG_SIZES = [3, 50, 28, 9, 41, 17, 33]


def _evaluate_draw(posterior, output_evaluator, position):
    output_evaluator.run(position)
    return posterior.collect(
        {
            name: output_evaluator.get_output(name)[None, None]
            for name in output_evaluator.program.slots
        }
    )


@pytest.mark.parametrize(
    ("text", "family", "sizes"),
    [
        *((text, "auto", SHORT_SIZES) for text in MODELS),
        *((text, family, LONG_SIZES) for text, family in FAMILY_MODELS),
        ("rt ~ gp(x, m=4) + (1 | id); rel(rt) ~ gp(age, m=3)", "exgaussian", SHORT_SIZES),
    ],
)
def test_log_density_matches_reference_after_change_of_variables(text, family, sizes):
    """`generated_quantities` must draw marginalized effects from their exact conditional."""
    posterior = build_mixed_target(build_mixed_spec(text, make_trial_data(sizes), family=family))
    target, rng = posterior.target, np.random.default_rng(2)
    density, output_evaluator = (
        ProgramEvaluator(target.density),
        ProgramEvaluator(target.generated_quantities),
    )

    def compute_flat_draw(position):
        draws = _evaluate_draw(posterior, output_evaluator, position)
        return np.concatenate([x.ravel() for x in draws.arrays.values()])

    offsets = []
    for _ in range(3):
        position = 0.4 * rng.normal(size=target.generated_quantities.size)
        position[: len(target.start)] += target.start
        sampled, noise = np.split(position, [target.density.size])
        log_jacobian = np.linalg.slogdet(finite_differences(compute_flat_draw, position))[1]
        draws = _evaluate_draw(posterior, output_evaluator, position)
        expected = sum(compute_posterior_terms(draws)[:2]) + log_jacobian
        offsets.append(density.run(sampled) + stats.norm.logpdf(noise).sum() - expected)
    assert np.ptp(offsets) < 1e-5
    gradient = density.value_and_gradient(sampled)[1]
    np.testing.assert_allclose(gradient, finite_differences(density.run, sampled), atol=1e-4)


def test_gaussian_random_effects_are_marginalized():
    spec = build_mixed_spec("y ~ cond + (1 + cond | id)", make_trial_data([60] * 50))
    assert build_mixed_target(spec).target.density.size == len(spec.parameters)
    assert len(aggregate_cells(get_row_cells(spec), spec.outcome.family).y) == 2 * 50


def test_batch_of_identical_people_sums_over_all_people():
    data = make_trial_data([4] * 32 + [1] * 3)
    data.loc[data.id >= 32, ["x", "y"]] = [3.0, 20.0]
    perturbed = data.assign(y=data.y + 1e-9 * data.id)
    targets = [
        build_mixed_target(build_mixed_spec("y ~ x + (1 | id)", d)).target
        for d in (data, perturbed)
    ]
    identical_log_density, perturbed_log_density = (
        ProgramEvaluator(target.density).run(targets[0].start) for target in targets
    )
    assert identical_log_density == pytest.approx(perturbed_log_density, abs=1e-6)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(1, 8), min_size=1, max_size=6), st.integers(0, 99))
def test_triangularization_preserves_gram_matrix_of_each_stratum(sizes, seed):
    rng = np.random.default_rng(seed)
    strata = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = rng.integers(2, size=(len(strata), 2))
    matrix = np.column_stack([np.ones(len(x)), x, x.sum(axis=1), rng.normal(size=len(x))])
    group_indices, rows, residual = triangularize_strata(strata, matrix)
    for s in range(len(sizes)):
        original, reduced = matrix[strata == s], rows[group_indices == s]
        gram_matrix = reduced.T @ reduced
        gram_matrix[-1, -1] += residual[s]
        np.testing.assert_allclose(gram_matrix, original.T @ original, atol=1e-9)
        assert len(reduced) == np.linalg.matrix_rank(original[:, :-1])


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=150))
def test_batches_partition_the_cells(sizes):
    group_indices = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    batches = list(make_batches(group_indices))
    batched_cells = np.concatenate([batch.cells[batch.present] for batch in batches])
    assert sorted(batched_cells) == list(range(len(group_indices)))
    for batch in batches:
        runs = split_batch(batch, 8)
        assert (group_indices[batch.cells] == batch.people).all()
        assert (group_indices[runs.cells] == batch.people[runs.people]).all()
        assert sorted(runs.cells[runs.present]) == sorted(batch.cells[batch.present])
