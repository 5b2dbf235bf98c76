"""Compare the tape's log density of a factor model with the SciPy reference."""

from functools import cache

import numpy as np
import pytest
from scipy import linalg, stats

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.backends.tape.factor.target import build_factor_target
from tests.numerics import finite_differences
from tests.reference.cases import CASES, build_model, draw_positions, evaluate_outputs
from tests.reference.factor import ReferenceModel

parametrize_cases = pytest.mark.parametrize("name", CASES)


@cache
def build_case_target(name):
    return build_factor_target(build_model(name).spec)


def has_interval_items(name):
    return any(item.kind != "continuous" for item in build_model(name).spec.items)


def build_reference(spec, outputs):
    return ReferenceModel(spec, outputs["parameter"], outputs["gp_weight"], outputs["group_effect"])


def compute_implied_log_density(target, position, compute_quantities):
    """Compute the log density that `target` implies for `compute_quantities(position)`."""
    evaluator, n = ProgramEvaluator(target.density), target.density.size

    def compute_log_joint(point):
        return evaluator.run(point[:n]) + stats.norm.logpdf(point[n:]).sum()

    def compute_gradient(point):
        return np.r_[evaluator.value_and_gradient(point[:n])[1], -point[n:]]

    _, singular_values, singular_vectors = linalg.svd(
        finite_differences(compute_quantities, position).T
    )
    assert singular_values.min() > 1e-6, "the Jacobian of compute_quantities is rank deficient"
    # The Jacobian's null space holds the common shift of group effects, and the z of an observed
    # outcome. The density is normal in that subspace, so its integral has a closed form.
    null_space = singular_vectors[len(singular_values) :]
    null_gradient = null_space @ compute_gradient(position)
    null_precision = (
        np.array(
            [
                null_gradient - null_space @ compute_gradient(position + 0.01 * direction)
                for direction in null_space
            ]
        )
        / 0.01
    )
    null_precision = null_precision.reshape(len(null_space), len(null_space))
    marginal_term = (
        null_gradient @ np.linalg.solve(null_precision, null_gradient)
        - np.linalg.slogdet(null_precision)[1]
    )
    return compute_log_joint(position) + marginal_term / 2 - np.log(singular_values).sum()


def compute_log_density_offset(spec, target, position, derived):
    output_evaluator = ProgramEvaluator(target.generated_quantities)
    outputs = evaluate_outputs(output_evaluator, position)
    reference = build_reference(spec, outputs)
    is_free = [p.name not in derived for p in spec.parameters]
    sds, is_latent = reference.weight_sds(), np.isnan(spec.people.outcomes)
    last_levels = np.cumsum([len(grouping.levels) for grouping in spec.groupings], dtype=int) - 1

    def compute_quantities(point):
        point_outputs = evaluate_outputs(output_evaluator, point)
        effects = np.delete(point_outputs["group_effect"], last_levels)
        person_values = [point_outputs["score"][is_latent], point_outputs["rel_score"].ravel()]
        return np.concatenate(
            [
                point_outputs["parameter"][is_free],
                point_outputs["gp_weight"] / sds,
                effects,
                *person_values,
            ]
        )

    expected = reference.log_prior(derived)
    for i, (eta, rel) in enumerate(zip(outputs["score"], outputs["rel_score"], strict=True)):
        observed_indices, values, _ = reference.outcomes(i)
        np.testing.assert_allclose(eta[observed_indices], values, atol=1e-10)
        expected += reference.compute_log_joint(i, eta[None], rel[None])[0]
    return compute_implied_log_density(target, position, compute_quantities) - expected


@parametrize_cases
def test_log_density_matches_reference_up_to_a_constant(name):
    spec, target = build_model(name).spec, build_case_target(name)
    offsets = [
        compute_log_density_offset(spec, target, position, CASES[name].derived)
        for position in draw_positions(target, 3)
    ]
    assert np.ptp(offsets) < 1e-4


@pytest.mark.parametrize("name", list(filter(has_interval_items, CASES)))
def test_boundary_transform_preserves_log_density(name):
    spec = build_model(name).spec
    interval_items = [j for j, item in enumerate(spec.items) if item.kind != "continuous"]
    target, (first, second) = (
        build_factor_target(spec, interval_items),
        draw_positions(build_case_target(name), 2),
    )
    untransformed, transformed = (
        evaluate_outputs(ProgramEvaluator(t.generated_quantities), first)
        for t in (build_case_target(name), target)
    )
    assert np.abs(untransformed["score"] - transformed["score"]).max() > 0.01
    expected = compute_log_density_offset(spec, build_case_target(name), first, CASES[name].derived)
    offset = compute_log_density_offset(spec, target, second, CASES[name].derived)
    assert offset == pytest.approx(expected, abs=1e-4)


@parametrize_cases
def test_gradient_matches_finite_differences(name):
    target = build_case_target(name)
    evaluator = ProgramEvaluator(target.density)
    for position in draw_positions(target, 2, spread=0.5)[:, : target.density.size]:
        gradient = evaluator.value_and_gradient(position)[1]
        assert np.isfinite(gradient).all()
        expected = finite_differences(evaluator.run, position, step=1e-6)
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-5)


@parametrize_cases
def test_every_position_satisfies_parameter_constraints(name):
    spec, target = build_model(name).spec, build_case_target(name)
    for position in draw_positions(target, 10, spread=1.0):
        outputs = evaluate_outputs(ProgramEvaluator(target.generated_quantities), position)
        values, sd, value_by_label = outputs["parameter"], outputs["factor_sd"], {}
        for i, (value, p) in enumerate(zip(values, spec.parameters, strict=True)):
            assert value * p.sign >= 0
            assert p.kind != "rel_loading" or value < 0
            assert p.kind != "threshold" or p.column == 0 or value > values[i - 1]
            assert not p.kind.startswith(("gp_", "group_sd", "outcome_sd")) or value > 0
            if p.label or p.fixed is not None:
                raw = convert_to_raw_units(spec, p, value, sd)
                assert raw == pytest.approx(value_by_label.setdefault(p.label or i, p.fixed or raw))
        for factor, reported in zip(spec.factors, sd, strict=True):
            assert reported**2 == pytest.approx(factor.variance or reported**2)
        reference = build_reference(spec, outputs)
        assert min(np.linalg.eigvalsh(m).min() for m in (reference.phi, reference.omega)) > 0
        for effects, level_indices in zip(reference.effects, spec.people.groups.T, strict=True):
            assert effects[level_indices].mean() == pytest.approx(0, abs=1e-12)


def convert_to_raw_units(spec, p, value, factor_sd):
    if p.kind == "path":
        return value * factor_sd[p.row] / factor_sd[p.column]
    item = spec.items[p.row]
    if p.kind == "loading":
        return value * item.scale / factor_sd[p.column]
    if p.kind == "intercept":
        return item.center + item.scale * value
    return (item.scale * np.exp(value)) ** 2
