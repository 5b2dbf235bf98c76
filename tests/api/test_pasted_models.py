"""Observed variables in the structural model, path models and constraints, against lavaan."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import pyrelfac as prf
from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.backends.tape.factor.marginal import compute_marginal_log_likelihood
from pyrelfac.backends.tape.factor.target import build_factor_target
from pyrelfac.syntax import parse_model
from tests.backends.test_pymc_density import evaluate_points
from tests.fits import get_parameters_by_name
from tests.reference.cases import draw_positions
from tests.reference.groups import get_reported_rows, make_draws

# The tolerances allow for the Monte Carlo error of these short chains.
pytestmark = pytest.mark.filterwarnings("ignore::pyrelfac.ConvergenceWarning")

LAVAAN = json.loads((Path(__file__).parents[1] / "data/lavaan_pasted.json").read_text())["fits"]
DATA = prf.load_data("holzinger_swineford")
RATINGS = DATA.assign(**{f"x{j}": pd.qcut(DATA[f"x{j}"], 4, labels=False) + 1 for j in range(1, 7)})
TWO_FACTORS = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; "
SAMPLING = {"chains": 2, "draws": 500, "cores": 1, "random_seed": 1, "progressbar": False}
OBSERVED_CASES = ["exact", "structural_items", "path"]


@cache
def fit_case(name):
    data, options = RATINGS if name == "ordered" else DATA, {"orthogonal": name == "constraints"}
    return prf.fit(LAVAAN[name]["model"], data, std_lv=False, **options, **SAMPLING)


def normalize_name(name):
    lhs, op, rhs = name.split()
    return " ~~ ".join(sorted([lhs, rhs])) if op == "~~" else name


def compute_ram_log_likelihood(values, data):
    """Compute each row's log-likelihood from the parameter `values`, by (lhs, op, rhs)."""
    names = list(dict.fromkeys(name for key in values for name in key[::2] if name))
    paths, covariance = np.zeros((2, len(names), len(names)))
    intercepts = np.zeros((len(data), len(names)))
    for (lhs, op, rhs), value in values.items():
        i, j = names.index(lhs), names.index(rhs or lhs)
        if op == "~1":
            intercepts[:, i] += value
        elif op == "~~":
            covariance[i, j] = covariance[j, i] = value
        elif op == "=~":
            paths[j, i] = value
        else:
            paths[i, j] = value
    is_modeled = np.array([(name, "~~", name) in values for name in names])
    # Intercepts hold where the predictors are at their means: a modeled one's is its intercept.
    observed = data.reindex(columns=names)
    origins = [values.get((x, "~1", ""), observed[x].mean()) for x in names]
    intercepts += np.where(is_modeled, 0, observed) - paths @ np.nan_to_num(origins)
    effects = np.linalg.inv(np.eye(len(names)) - paths)
    deviations, covariance = (
        observed.to_numpy() - intercepts @ effects.T,
        effects @ covariance @ effects.T,
    )
    masks = is_modeled & ~np.isnan(deviations)
    return np.array(
        [
            stats.multivariate_normal(cov=covariance[m][:, m]).logpdf(x[m])
            for x, m in zip(deviations, masks, strict=True)
        ]
    )


@pytest.mark.parametrize("name", LAVAAN)
def test_estimates_match_lavaan(name):
    table = get_parameters_by_name(fit_case(name)).query("op != '~1'").rename(normalize_name)
    expected = pd.DataFrame(LAVAAN[name]["parameters"], ["estimate", "se", "std_all"]).T
    expected = expected.rename(normalize_name)
    assert sorted(table.query("op != ':='").index) == sorted(
        x for x in expected.index if ":=" not in x
    )
    table = table.loc[expected.index]
    # lavaan fits ordered items by least squares, which is another estimator.
    se_count, std_tolerance = (1.0, 0.08) if name == "ordered" else (0.6, 0.05)
    errors = (table.estimate - expected.estimate).abs() - se_count * expected.se
    assert errors.max() < 1e-4, errors.idxmax()
    np.testing.assert_allclose(table.std_all, expected.std_all, atol=std_tolerance)


@pytest.mark.parametrize("name", [*OBSERVED_CASES, "constraints"])
def test_degrees_of_freedom_match_lavaan(name):
    assert fit_case(name).compute_fit_indices().attrs["df"] == LAVAAN[name]["df"]


@pytest.mark.parametrize("name", OBSERVED_CASES)
def test_likelihood_with_missing_values_matches_ram_form(name):
    data = DATA.head(80).copy()
    for k, column in enumerate(["x4", "x5", "x9", "x2", "x8"]):
        data.loc[k::9, column] = np.nan
    spec = prf.Model(LAVAAN[name]["model"], data, std_lv=False).spec
    target = build_factor_target(spec)
    evaluator = ProgramEvaluator(target.generated_quantities)
    evaluator.run(draw_positions(target, 1, spread=0.1)[0])
    draws = make_draws(spec, {x: evaluator.get_output(x) for x in evaluator.program.slots})
    values = {(x.lhs, x.op, x.rhs): x.values[0] for x in get_reported_rows(draws) if x.op != ":="}
    actual = compute_marginal_log_likelihood(draws, 0).log_likelihood[0, 0]
    np.testing.assert_allclose(actual, compute_ram_log_likelihood(values, data), atol=1e-3)


@pytest.mark.parametrize("name", OBSERVED_CASES)
def test_public_calls_use_the_names_of_the_text(name, tmp_path):
    fit = fit_case(name)
    fit.save(tmp_path / "fit.nc")
    loaded = prf.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.parameters(), fit.parameters())
    assert "item x1" not in str(loaded.summary())
    labels = [text.get_text() for text in fit.plot_diagram().axes[0].texts]
    assert labels.count("x1") == labels.count("x9") == 1
    # Without LOO's penalty, the log predictive density is close to the maximum log-likelihood.
    loo = fit.loo()
    assert loo.elpd + loo.p == approx(LAVAAN[name]["log_likelihood"], abs=3)


def test_omega_includes_items_in_regressions():
    fit = fit_case("structural_items")
    estimates = {name: x[0] for name, x in LAVAAN["structural_items"]["parameters"].items()}
    items = ["x1", "x2", "x3"]
    true = sum(estimates[f"visual =~ {x}"] for x in items) ** 2 * estimates["visual ~~ visual"]
    expected = true / (true + sum(estimates[f"{x} ~~ {x}"] for x in items))
    assert fit.omega().estimate["visual", "pooled"] == approx(expected, abs=0.02)
    scores = fit.scores().xs("visual", level="factor")
    np.testing.assert_allclose(scores.sum_score, DATA[items].sum(axis=1))
    loadings = get_parameters_by_name(fit).estimate[[f"visual =~ {x}" for x in items]]
    np.testing.assert_allclose(fit.items().loading[items], loadings)


def test_single_indicator_equals_its_factor():
    fit = fit_case("exact")
    scores = fit.scores().xs("speed", level="factor")
    np.testing.assert_allclose(scores.score, DATA.x9 - DATA.x9.mean(), atol=0.02)
    assert fit.omega().estimate["speed", "pooled"] == approx(1, abs=1e-4)
    assert "Error variance fixed at 0: x9, x8." in str(fit.model)
    assert np.isfinite(fit.suggest_modifications().std_change).all()


def test_reversed_item_in_a_regression_keeps_its_key():
    spec = prf.Model(TWO_FACTORS + "x9 ~ x5", DATA.assign(x5=-DATA.x5)).spec
    assert [item.name for item in spec.items if item.key < 0] == ["x5"]


def test_exact_ratings_are_continuous_unless_declared():
    text = "visual =~ x1 + x2 + x3; textual =~ x4"
    assert prf.Model(text, RATINGS).spec.options["ordered"] == ["x1", "x2", "x3"]
    with pytest.raises(prf.DataError, match="'x4' can't be ordered"):
        prf.Model(text, RATINGS, ordered=["x4"])


def test_pymc_likelihood_of_a_path_model_matches_ram_form():
    graph = prf.Model(LAVAAN["path"]["model"], DATA.head(40)).pymc_graph
    for log_densities, _, draws in evaluate_points(graph, 1):
        rows = (row for row in get_reported_rows(draws) if row.op != ":=")
        values = {(row.lhs, row.op, row.rhs): row.values[0] for row in rows}
        expected = compute_ram_log_likelihood(values, DATA.head(40)).sum()
        assert sum(log_densities[x] for x in graph.observations) == approx(expected)


@pytest.mark.parametrize("method", ["omega", "scores", "items", "residuals", "ppc", "plot_people"])
def test_path_model_refuses_calls_that_need_a_factor(method):
    with pytest.raises(ValueError, match=rf"{method}\(\) needs a factor"):
        getattr(fit_case("path"), method)()


def test_unsupported_combinations_are_refused():
    text = LAVAAN["structural_items"]["model"]
    with pytest.raises(ValueError, match="group_equal= is not supported"):
        prf.Model(text, DATA, group="school", group_equal="loadings")
    with pytest.raises(ValueError, match=r"suggest_modifications\(\) is not supported"):
        fit_case("structural_items").suggest_modifications()
    with pytest.raises(ValueError, match="Simulation needs a factor"):
        prf.simulate(LAVAAN["path"]["model"], 50)
    with pytest.raises(ValueError, match="cluster= needs a model with a factor"):
        prf.Model(LAVAAN["path"]["model"], DATA, cluster="school")


@pytest.mark.parametrize(
    ("text", "is_path_model"),
    [
        ("x4 ~ x1", False),
        ("x4 ~ x1; x4 ~ x2", False),
        ("x4 ~ x1; x4 ~~ x4", True),
        ("x4 + x5 ~ x1", True),
    ],
)
def test_one_regression_is_a_mixed_model(text, is_path_model):
    assert (parse_model(text).outcome is None) == is_path_model


def test_orthogonal_keeps_stated_covariances():
    text = TWO_FACTORS + "speed =~ x7 + x8 + x9; visual ~~ speed"
    spec = prf.Model(text, DATA, orthogonal=True).spec
    assert [p.name for _, p in spec.get_parameters("correlation")] == ["visual ~~ speed"]
