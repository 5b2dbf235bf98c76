"""Compare the two-level model's densities with SciPy's."""

from functools import cache

import numpy as np
import pytest

from pyrelfac import Model
from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.backends.tape.factor.cluster_marginal import compute_cluster_log_likelihood
from pyrelfac.backends.tape.factor.target import build_factor_target
from pyrelfac.models.draws import split_blocks
from tests.backends.test_factor_density import compute_implied_log_density
from tests.backends.test_pymc_density import evaluate_points
from tests.reference.cases import draw_positions
from tests.reference.factor import FAMILIES
from tests.reference.groups import get_reported_rows, make_draws
from tests.reference.two_level import (
    FACTOR,
    ITEMS,
    compute_log_densities,
    compute_normal_log_likelihood,
    simulate_clusters,
)

BLOCKS = f"level: 1\n{FACTOR}y1 ~~ y2\nlevel: 2\n{FACTOR}y3 ~~ y4\n"
CASES = {
    "equal loadings": (FACTOR, []),
    "blocks": (BLOCKS, []),
    "reliability": (FACTOR + "rel(f) ~ day + sex; sd(f) ~ sex; f ~ sex", []),
    "ordered": (FACTOR + "rel(f) ~ 1", ITEMS),
}


@cache
def build_case(name):
    text, ordered = CASES[name]
    data = simulate_clusters([1, 2, 3, 4, 2, 1, 3, 2, 2, 3], ordered=ordered)
    data.iloc[::5, 1] = np.nan
    model = Model(text, data, cluster="id", ordered=ordered or False)
    target = build_factor_target(model.spec)
    return data, model, target, ProgramEvaluator(target.generated_quantities)


def evaluate_draws(name, position):
    _, model, _, evaluator = build_case(name)
    evaluator.run(position)
    return make_draws(model.spec, {x: evaluator.get_output(x) for x in evaluator.program.slots})


@pytest.mark.parametrize("name", ["equal loadings", "blocks"])
def test_cluster_likelihood_matches_multivariate_normal(name):
    data, model, target, _ = build_case(name)
    draws = evaluate_draws(name, draw_positions(target, 1, spread=0.1)[0])
    expected = compute_normal_log_likelihood(data, get_reported_rows(draws))
    actual = compute_cluster_log_likelihood(draws, 0, 1).log_likelihood[0, 0]
    np.testing.assert_allclose(actual, expected[model.spec.block_specs[1].people.index], atol=0.05)


@pytest.mark.parametrize("name", CASES)
def test_tape_density_matches_reference_up_to_a_constant(name):
    _, model, target, _ = build_case(name)
    table, labels = model.spec.parameters, [p.label for p in model.spec.parameters]
    free = [i for i, p in enumerate(table) if not p.label or labels.index(p.label) == i]

    def compute_quantities(point):
        draws = evaluate_draws(name, point)
        within, between = split_blocks(draws)
        latent = within.score, within.rel_score, between.score, between.arrays["item_effect"]
        return np.concatenate([draws.parameter[0, 0, free], *map(np.ravel, latent)])

    def compute_offset(position):
        draws = evaluate_draws(name, position)
        expected = sum(compute_log_densities(draws))
        for i in free:
            if (prior := table[i].prior).family != "LKJ":
                value = draws.parameter[0, 0, i] * (-1 if table[i].kind == "rel_loading" else 1)
                expected += FAMILIES[prior.family](**prior.arguments).logpdf(value)
        return compute_implied_log_density(target, position, compute_quantities) - expected

    assert np.ptp([compute_offset(position) for position in draw_positions(target, 3, 0.1)]) < 1e-3


@pytest.mark.parametrize("name", ["reliability", "ordered"])
def test_pymc_likelihood_matches_reference(name):
    graph = build_case(name)[1].pymc_graph
    for log_densities, _, draws in evaluate_points(graph, 1):
        expected = compute_log_densities(draws)[1]
        assert sum(log_densities[x] for x in graph.observations) == pytest.approx(expected)
