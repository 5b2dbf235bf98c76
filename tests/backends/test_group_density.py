"""Compare groups, factor means and constraints with their definitions in the data's units."""

from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from scipy import stats

from pyrelfac import Model
from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.backends.tape.factor.marginal import compute_marginal_log_likelihood
from pyrelfac.backends.tape.factor.target import build_factor_target
from pyrelfac.models.draws import split_blocks
from tests.backends.test_factor_density import compute_implied_log_density
from tests.backends.test_pymc_density import assert_exports_free_values, evaluate_points
from tests.reference.cases import draw_positions
from tests.reference.factor import FAMILIES
from tests.reference.groups import (
    GroupReferenceModel,
    compute_normal_log_likelihood,
    get_reported_rows,
    make_draws,
    simulate_groups,
)

TWO = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6\n"
THREE = TWO + "h =~ x7 + x8 + x9\n"
ALL = ["loadings", "intercepts", "residuals", "residual.covariances", "regressions"]
GROWTH = "i =~ 1*x1 + 1*x2 + 1*x3 + 1*x4; s =~ 1*x2 + 2*x3 + 3*x4; x1 + x2 + x3 + x4 ~ 0\n"


def grouped(*equal, **options):
    return {"group": "school", "group_equal": equal, **options}


NORMAL_CASES = {
    "configural": (TWO + "x1 ~~ x4", grouped()),
    "partial scalar": (TWO, grouped("loadings", "intercepts", group_partial=["x3~1", "f=~x2"])),
    "markers": (TWO + "g ~ f + age", grouped("loadings", "intercepts", std_lv=False)),
    "structural": (THREE + "h ~ f + g + age; y ~ h; x1 ~~ x4; x2 ~ age", grouped(*ALL)),
    "variances": (THREE + "h ~ f + age", grouped(*ALL, "lv.variances", "lv.covariances")),
    "second order": (THREE + "k =~ f + g + h", grouped("loadings", "intercepts")),
    "modifiers": ("f =~ c(a, a, b)*x1 + c(1, NA, 0.9)*x2 + x3; x3 ~ c(k, m, k)*1", grouped()),
    "blocks": (
        "group: a\nf =~ x1 + x2 + x3 + x4\ngroup: c\nf =~ x1 + x2 + x3 + x4; x1 ~~ x2\n"
        "group: b\nf =~ x1 + x2 + x3 + x4; f ~ age",
        grouped(),
    ),
    "growth": (GROWTH + "i + s ~ 1 + age", {}),
    "growth by group": (GROWTH + "i ~ 1; s ~ c(m, m, 0.2)*1", grouped()),
    "fixed structure": (THREE + "h ~ 0.2*f + g; h ~~ 0.5*h; f ~~ 0.3*g; y ~ b*f + b*g", {}),
    "second-order growth": (
        "f =~ 1*x1 + a*x2 + x3; g =~ 1*x4 + a*x5 + x6; h =~ 1*x7 + a*x8 + x9\n"
        "i =~ 1*f + 1*g + 1*h; s =~ 1*g + 2*h; x1 + x4 + x7 ~ 0; i + s ~ 1",
        {},
    ),
}
ORDINAL = ["x1", "x2", "x3", "x4"]
ONE = "f =~ x1 + x2 + x3 + x4\n"
LATENT_CASES = {
    "thresholds": (ONE, grouped("thresholds", "loadings", group_partial="x1|t2"), ORDINAL),
    "style": (ONE + "rel(f) ~ f", grouped("thresholds", "loadings", "intercepts"), ORDINAL),
    "tied curve": (
        ONE + "rel(f) ~ gp(f, m=6)",
        grouped("loadings", "intercepts", "rel_loadings", "rel_regressions"),
        [],
    ),
    "own curves": (ONE + "rel(f) ~ gp(f, m=6)", grouped("loadings", "intercepts"), []),
}


@cache
def build_case(name):
    text, options, *rest = (NORMAL_CASES | LATENT_CASES)[name]
    ordered = rest[0] if rest else []
    model = Model(text, simulate_groups(48, ordered), ordered=ordered or False, **options)
    target = build_factor_target(model.spec)
    return model, target, ProgramEvaluator(target.generated_quantities)


def evaluate_draws(name, position):
    model, _, evaluator = build_case(name)
    evaluator.run(position)
    return make_draws(model.spec, {x: evaluator.get_output(x) for x in evaluator.program.slots})


def compute_log_joint(draws):
    rows, total = get_reported_rows(draws), 0.0
    for block in split_blocks(draws):
        reference = GroupReferenceModel(block, rows)
        for i, (eta, rel) in enumerate(zip(block.score[0, 0], block.rel_score[0, 0], strict=True)):
            total += reference.compute_log_joint(i, eta[None], rel[None])[0]
    return total


@pytest.mark.parametrize("name", NORMAL_CASES)
def test_constraints_and_likelihood_hold_in_raw_units(name):
    model, target, _ = build_case(name)
    draws = evaluate_draws(name, draw_positions(target, 1, spread=0.1)[0])
    rows, by_label = get_reported_rows(draws), defaultdict(list)
    for row in rows:
        by_label[row.label].append(row.values[0])
    for label in by_label.keys() - {None}:
        np.testing.assert_allclose(by_label[label], by_label[label][0], rtol=1e-9, err_msg=label)
    reported = {(row.lhs, row.op, row.rhs, row.block): row.values[0] for row in rows}
    expected = []
    for spec in model.spec.block_specs:
        for row in (row for row in spec.parsed.rows if row.fixed is not None):
            assert reported[row.lhs, row.op, row.rhs, spec.block_name] == pytest.approx(row.fixed)
        own = [row for row in rows if row.block == spec.block_name]
        expected.append(compute_normal_log_likelihood(spec, own))
    actual = compute_marginal_log_likelihood(draws, 0).log_likelihood[0, 0]
    np.testing.assert_allclose(actual, np.concatenate(expected)[model.spec.row_order], rtol=1e-8)


@pytest.mark.parametrize("name", LATENT_CASES)
def test_tape_density_matches_reference_up_to_a_constant(name):
    model, target, _ = build_case(name)
    table, labels = model.spec.parameters, [p.label for p in model.spec.parameters]
    free = [i for i, p in enumerate(table) if not p.label or labels.index(p.label) == i]
    curve_count = 1 if name == "tied curve" else 3

    def compute_offset(position):
        draws = evaluate_draws(name, position)
        rows = get_reported_rows(draws)
        sds = [GroupReferenceModel(x, rows).weight_sds() for x in split_blocks(draws)[:curve_count]]

        def compute_quantities(point):
            own = evaluate_draws(name, point)
            blocks = split_blocks(own)
            weights = [x.gp_weight[0, 0] / sd for x, sd in zip(blocks, sds, strict=False)]
            scores = [y.ravel() for x in blocks for y in (x.score, x.rel_score)]
            return np.concatenate([own.parameter[0, 0, free], *weights, *scores])

        quantities = compute_quantities(position)
        expected = compute_log_joint(draws)
        expected += stats.norm.logpdf(quantities[len(free) :][: sum(map(len, sds))]).sum()
        for i, value in zip(free, quantities, strict=False):
            if (prior := table[i].prior).family != "LKJ":
                size = -value if table[i].kind == "rel_loading" else value
                expected += FAMILIES[prior.family](**prior.arguments).logpdf(size)
        return compute_implied_log_density(target, position, compute_quantities) - expected

    assert np.ptp([compute_offset(position) for position in draw_positions(target, 3, 0.1)]) < 1e-4


@pytest.mark.parametrize("name", ["style", "tied curve"])
def test_pymc_likelihood_matches_reference(name):
    graph = build_case(name)[0].pymc_graph
    for log_densities, free, draws in evaluate_points(graph, 1):
        rows, expected = get_reported_rows(draws), 0.0
        for block in split_blocks(draws):
            reference = GroupReferenceModel(block, rows)
            for i, pair in enumerate(zip(block.score[0, 0], block.rel_score[0, 0], strict=True)):
                expected += reference.compute_log_likelihood(i, *(x[None] for x in pair))[0]
        assert sum(log_densities[x] for x in graph.observations) == pytest.approx(expected)
        assert_exports_free_values(graph, draws, free)
    assert graph.model.named_vars_to_dims["score"] == ("person", "factor")


@pytest.mark.parametrize(
    ("ordered", "censored"), [(ORDINAL, False), (["x1", "x2"], ["x3"])], ids=["ordinal", "mixed"]
)
def test_larger_residual_block_matches_multivariate_normal(ordered, censored):
    data = simulate_groups(30, ordered)
    if censored:
        data["x3"] = data["x3"].clip(lower=data["x3"].quantile(0.4))
    text = "f =~ x1 + x2 + x3 + x4 + x5 + x6; x1 ~~ x2 + x3; x2 ~~ x3; x3 ~~ x4"
    spec = Model(text, data, ordered=ordered, censored=censored).spec
    assert len(spec.auxiliary_items) == (2 if censored else 3)
    target = build_factor_target(spec)
    evaluator = ProgramEvaluator(target.generated_quantities)
    evaluator.run(draw_positions(target, 1, 0.4)[0])
    draws = make_draws(spec, {x: evaluator.get_output(x) for x in evaluator.program.slots})
    reference = GroupReferenceModel(draws, get_reported_rows(draws))
    nodes, step = np.linspace(-4.5, 4.5, 46, retstep=True)
    likelihoods = [
        reference.compute_log_likelihood(i, nodes[:, None], np.empty((46, 0))) for i in (0, 1, 3)
    ]
    expected = np.log(np.exp(likelihoods) @ stats.norm.pdf(nodes) * step)
    actual = compute_marginal_log_likelihood(draws, 0).log_likelihood[0, 0, [0, 1, 3]]
    np.testing.assert_allclose(actual, expected, atol=0.03)


@pytest.mark.parametrize("name", ["partial scalar", "structural", "growth"])
def test_sufficient_statistics_give_the_density_of_all_people(name, monkeypatch):
    text, options = NORMAL_CASES[name]
    data = simulate_groups(900)
    data.loc[::5, "y"] = np.nan
    spec = Model(text, data, **options).spec
    compressed = build_factor_target(spec)
    monkeypatch.setattr(
        "pyrelfac.backends.tape.factor.target.compress_people",
        lambda people, approximation: (people, approximation, np.ones(len(people))),
    )
    whole, position = build_factor_target(spec), draw_positions(compressed, 1, 0.1)[0]
    actual, expected = (
        ProgramEvaluator(x.density).value_and_gradient(position[: x.density.size])
        for x in (compressed, whole)
    )
    np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), rtol=1e-8, atol=1e-8)
    assert compressed.density.plates["length"].sum() < 900 / 5
