"""The PyMC model's log density, against the independent SciPy reference."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pyrelfac as prf
from pyrelfac.backends.pymc.export import export_draws
from pyrelfac.models.draws import Draws
from tests.backends.test_mixed_density import MODELS
from tests.numerics import finite_differences
from tests.reference.cases import CASES, build_model
from tests.reference.factor import ReferenceModel
from tests.reference.mixed import (
    FAMILY_MODELS,
    ReferenceMixedModel,
    compute_posterior_terms,
    make_trial_data,
)

pytestmark = pytest.mark.slow

# Without compiling, a graph is quicker to evaluate at a few points.
MODE = "FAST_COMPILE"


def draw_points(model, count):
    """Return unconstrained points around the initial one."""
    rng, start = np.random.default_rng(0), model.initial_point()
    return [
        {name: x + 0.3 * rng.normal(size=x.shape) for name, x in start.items()}
        for _ in range(count)
    ]


def evaluate_points(graph, count=3):
    """Yield the log densities of the variables, their values and `Draws`, at random points."""
    model, variables = graph.model, graph.model.basic_RVs
    terms = dict(zip(variables, model.logp(variables, jacobian=False, sum=False), strict=True))
    values = model.replace_rvs_by_values([*graph.free_variables, *graph.outputs.values()])
    outputs = [*(terms[x].sum() for x in variables), *values]
    function = model.compile_fn(outputs, inputs=model.value_vars, mode=MODE)
    for point in draw_points(model, count):
        results = iter(function(point))
        log_densities = {x.name: float(next(results)) for x in variables}
        free = {x.name: next(results) for x in graph.free_variables}
        arrays = {name: next(results)[None, None] for name in graph.outputs}
        yield log_densities, free, Draws(graph.spec, arrays)


def assert_exports_free_values(graph, draws, free):
    posterior = export_draws(graph, draws, {}, np.random.default_rng(0))["posterior"]
    assert set(posterior.data_vars) == set(free)
    for name, expected in free.items():
        actual = posterior[name].to_numpy()[0, 0]
        if name == "group_effect_z":
            # Each grouping's mean is drawn anew; differences within it are kept.
            ends = np.cumsum([len(g.levels) for g in graph.spec.groupings])[:-1] - 1
            actual, expected = (np.delete(np.diff(x), ends) for x in (actual, expected))
        np.testing.assert_allclose(actual, expected, atol=1e-7, err_msg=name)


def compute_log_jacobian(reference, spec, log_densities, free):
    """Return what turns the density of the non-centered variables into that of the reference's."""
    total = 0.0
    order = list(range(reference.F + reference.R))
    for i in range(len(spec.people)):
        total -= 0.5 * np.linalg.slogdet(reference.latent_covariance)[1]
        # An observed outcome's conditional SD is already in its own density.
        last = max(f for f, factor in enumerate(spec.factors) if not factor.observed)
        for k in reference.outcomes(i)[0]:
            given = order[:k] + (order[reference.F :] if k > last else [])
            covariance = reference.latent_covariance[np.ix_([*given, k], [*given, k])]
            total += np.log(np.linalg.cholesky(covariance)[-1, -1])
    if spec.groupings:
        # The reference has the marginal density of the centered effects, without their means.
        sizes = [len(grouping.levels) for grouping in spec.groupings]
        blocks = np.split(free["group_effect_z"], np.cumsum(sizes)[:-1])
        for z, sd in zip(blocks, reference.vector("group_sd", len(sizes)), strict=True):
            total -= (len(z) - 1) * np.log(sd) + stats.norm.logpdf(z.mean(), 0, len(z) ** -0.5)
    return total


# The omitted cases add nothing to the PyMC graphs of "johnson su, censored" and "style".
@pytest.mark.parametrize("name", [x for x in CASES if x not in ("johnson su", "style without rel")])
def test_factor_log_density_equals_the_reference(name):
    graph, differences = build_model(name).pymc_graph, []
    spec = graph.spec
    for log_densities, free, draws in evaluate_points(graph):
        at = {key: x[0, 0] for key, x in draws.arrays.items()}
        reference = ReferenceModel(spec, at["parameter"], at["gp_weight"], at["group_effect"])
        people = [(i, at["score"][[i]], at["rel_score"][[i]]) for i in range(len(spec.people))]
        outcomes = [factor.name for factor in spec.factors if factor.observed]
        items = sum(log_densities[x] for x in graph.observations if x not in outcomes)
        assert items == pytest.approx(
            sum(reference.compute_log_likelihood(*x)[0] for x in people), abs=1e-3
        )

        expected = reference.log_prior(CASES[name].derived)
        expected += sum(reference.compute_log_joint(*x)[0] for x in people)
        actual = sum(log_densities.values())
        actual += compute_log_jacobian(reference, spec, log_densities, free)
        differences.append(actual - expected)
        assert_exports_free_values(graph, draws, free)
    # Truncated priors leave a constant.
    assert np.ptp(differences) < 1e-3


@pytest.mark.parametrize(("text", "family"), [*((x, "auto") for x in MODELS), *FAMILY_MODELS])
def test_mixed_log_density_equals_the_reference(text, family):
    sizes = np.random.default_rng(1).integers(1, 9, size=37)
    graph, differences = prf.Model(text, make_trial_data(sizes), family=family).pymc_graph, []
    for log_densities, free, draws in evaluate_points(graph):
        likelihood, *terms = compute_posterior_terms(draws)
        assert log_densities[graph.spec.outcome.name] == pytest.approx(likelihood, abs=1e-8)
        differences.append(sum(log_densities.values()) - sum(terms) - likelihood)
        assert_exports_free_values(graph, draws, free)
    assert np.ptp(differences) < 1e-8


def test_a_level_without_error_has_the_variance_of_rounding():
    data = make_trial_data([5] * 12).round({"y": 0})
    data.loc[data.id == 0, "y"] = 50.0
    graph = prf.Model("y ~ 1 + (1 | id); rel(y) ~ (1 | id)", data).pymc_graph
    ((log_densities, _, draws),) = evaluate_points(graph, 1)
    reference, grouping = ReferenceMixedModel.at(draws), graph.spec.groupings[0]
    effects = dict(zip(grouping.names, draws.effect[0, 0, grouping.codes].T, strict=True))
    sd = reference.value["y ~ sd(error)"] * np.exp(-reference.predictors(effects)[1])
    expected = reference.log_likelihood(effects) - 0.5 * (data.id == 0) / 12 / sd**2
    assert log_densities["y"] == pytest.approx(expected.sum(), abs=1e-8)


@pytest.mark.parametrize("name", ["zero correlations", "instrument", "second order", "everything"])
def test_joint_transforms_invert_and_have_the_right_jacobian(name):
    model = build_model(name).pymc
    (point,) = draw_points(model, 1)
    names = {"threshold", "residual_correlation", "correlation", "structure_std"}
    for variable in (x for x in model.free_RVs if x.name in names):
        transform, x = model.rvs_to_transforms[variable], model.rvs_to_values[variable]
        value = transform.backward(x)
        outputs = [value, transform.forward(value), transform.log_jac_det(x)]
        function, position = pm.compile([x], outputs, mode=MODE), point[x.name]
        _, inverse, log_jacobian = function(position)
        np.testing.assert_allclose(inverse, position, atol=1e-9)
        jacobian = finite_differences(lambda at, f=function: f(at)[0], position)
        assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-6)


@pytest.mark.parametrize("name", ["gp", "residual, every kind", "second order"])
def test_gradient_equals_finite_differences(name):
    model, rng = build_model(name).pymc, np.random.default_rng(1)
    (point,) = draw_points(model, 1)
    # PyTensor's Python mode can't add the more than 32 terms of the second-order gradient.
    mode = None if name == "second order" else MODE
    function = model.compile_fn([model.logp(), model.dlogp()], mode=mode)
    direction = {key: rng.normal(size=point[key].shape) for key in point}
    ahead, behind = (
        function({key: x + step * direction[key] for key, x in point.items()})[0]
        for step in (1e-6, -1e-6)
    )
    flat = np.concatenate([direction[x.name].ravel() for x in model.value_vars])
    assert function(point)[1] @ flat == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)
