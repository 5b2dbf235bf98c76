"""Simulation-based calibration of the covariance, GP and ordinal models.

    python benchmarks/calibration.py [--priors realistic] [--replicates 200] [--plot FILE]

Each replicate draws parameters from the priors, simulates latent scores and responses, and fits
the responses. For a correct posterior, the true value's rank among the draws is uniform. The
generator uses NumPy and SciPy, and shares no arithmetic with the package.

Replicate k has seed k. Results are cached in the directory --results, so an interrupted run
resumes; empty it to restart. All replicates are included, converged or not.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from cases import PAPER_MODEL
from scipy.special import ndtr
from scipy.stats import binom, halfnorm, lognorm, norm, uniform

import pyrelfac as prf
from pyrelfac.analysis.factor.monitoring import get_monitored_quantities
from pyrelfac.analysis.omega.draws import compute_omega_draws
from pyrelfac.backends.tape.factor.posterior import sample_posterior
from pyrelfac.common.arrays import stack_chains
from pyrelfac.models.factor.equations import build_equations
from pyrelfac.plots import style
from pyrelfac.sampling.settings import Settings

MODELS = {"covariance": "rel(f) ~ 1", "gp": "rel(f) ~ gp(f)", "ordered": "rel(f) ~ 1"}
TITLES = {"covariance": "Covariance", "gp": "Gaussian process", "ordered": "Ordered items"}
PERSON_COUNT, ITEM_COUNT, CATEGORY_COUNT, RANKED_PERSON_COUNT = 80, 5, 4, 3
# Evenly spaced among all draws, so that they are nearly independent.
RANKED_DRAW_COUNT = 99
BOUNDARY, BASIS_COUNT = 7.5, 40
CURVE_POINTS = np.array([-1.5, 0.0, 1.5])
GRID = np.linspace(-7, 7, 1401)
GRID_WEIGHTS = norm.pdf(GRID) / norm.pdf(GRID).sum()


# An independent copy of the package's documented default priors.
DEFAULT = {
    "loading": norm(0, 1),
    "rel_loading": halfnorm(scale=1),
    "intercept": norm(0, 1),
    "log_sd": norm(-0.5, 1),
    "threshold": norm(0, 3),
    "correlation": uniform(-1, 2),
    "rel_path": norm(0, 1),
    "gp_amplitude": halfnorm(scale=1.5),
    "gp_length_scale": lognorm(0.45),
}
DEFAULT_ORDERED = DEFAULT | {"loading": norm(0, 1.5), "rel_loading": halfnorm(scale=0.5)}
# Normal priors, as (mean, SD), typical of real instruments. Magnitudes are truncated at zero.
REALISTIC = {"loading": (0.7, 0.15), "log_sd": (-0.4, 0.2), "rel_loading": (0.0, 0.3)}
REALISTIC |= {"rel_path": (0.0, 0.5), "gp_amplitude": (0.0, 0.75)}
REALISTIC_ORDERED = {"loading": (1.1, 0.25), "threshold": (0.0, 1.5), "rel_loading": (0.0, 0.3)}


def get_prior_overrides(model, priors):
    """Return the priors that replace the defaults."""
    if priors == "default":
        return {}
    return REALISTIC_ORDERED if model == "ordered" else REALISTIC


def build_template(model, priors):
    """Build the spec whose keys, categories and priors all replicates share."""
    rng, ordered = np.random.default_rng(0), model == "ordered"
    responses = rng.normal(size=(PERSON_COUNT, 1)) + 0.7 * rng.normal(
        size=(PERSON_COUNT, ITEM_COUNT)
    )
    if ordered:
        responses = np.digitize(responses, np.linspace(-1, 1, CATEGORY_COUNT - 1))
    data = pd.DataFrame(responses, columns=[f"x{j + 1}" for j in range(ITEM_COUNT)])
    text = f"f =~ {' + '.join(data)}; {MODELS[model]}"
    arguments = {
        k: prf.Prior("Normal", mu=m, sigma=s)
        for k, (m, s) in get_prior_overrides(model, priors).items()
    }
    return prf.Model(
        text, data, ordered=ordered, censored=False, reverse=[], priors=arguments, **PAPER_MODEL
    ).spec


def draw_parameters(model, priors, spec, rng):
    """Draw the parameters from the priors, by kind, in the order of the parameter table."""
    distributions = DEFAULT_ORDERED if model == "ordered" else DEFAULT
    distributions = distributions | {
        kind: norm(*arguments) for kind, arguments in get_prior_overrides(model, priors).items()
    }
    values = {
        k: distribution.rvs(len(spec.get_parameters(k)), rng)
        for k, distribution in distributions.items()
        if spec.get_parameters(k)
    }
    values["rel_loading"] = -abs(values["rel_loading"])
    if model == "gp":
        values["gp_amplitude"] = abs(values["gp_amplitude"])
    if model == "ordered":
        values["threshold"] = np.sort(values["threshold"].reshape(ITEM_COUNT, -1)).ravel()
    return values


def draw_curve(values, rng):
    """Draw a linear term plus an HSGP, centered under the factor's distribution."""
    w = np.pi * np.arange(1, BASIS_COUNT + 1) / (2 * BOUNDARY)
    amplitude, length = values["gp_amplitude"], values["gp_length_scale"]
    spectrum = amplitude**2 * np.sqrt(2 * np.pi) * length * np.exp(-((length * w) ** 2) / 2)
    weights = np.sqrt(spectrum) * rng.normal(size=BASIS_COUNT)

    def evaluate_gp(v):
        return np.sin(np.outer(v + BOUNDARY, w)) @ weights / np.sqrt(BOUNDARY)

    return lambda v: values["rel_path"] * v + evaluate_gp(v) - evaluate_gp(GRID) @ GRID_WEIGHTS


def compute_error_sds(values, rel):
    return np.exp(values.get("log_sd", 0.0) + np.outer(rel, values["rel_loading"]))


def compute_true_omega(values, sd):
    """Compute each person's sum-score reliability; for ordinal items, by quadrature."""
    if "threshold" not in values:
        true = values["loading"].sum() ** 2
        return true / (true + (sd**2).sum(axis=1))
    expected, error = 0.0, 0.0
    for loading, thresholds, item_sd in zip(
        values["loading"], values["threshold"].reshape(ITEM_COUNT, -1), sd.T, strict=True
    ):
        above = ndtr((loading * GRID - thresholds[:, None, None]) / item_sd[:, None])
        mean, square = above.sum(axis=0), np.tensordot(2 * np.arange(len(thresholds)) + 1, above, 1)
        expected, error = expected + mean, error + (square - mean**2) @ GRID_WEIGHTS
    true = (expected - (expected @ GRID_WEIGHTS)[:, None]) ** 2 @ GRID_WEIGHTS
    return true / (true + error)


def compute_log_likelihood(values, responses, score, rel):
    """Compute the log likelihood, whose ranks detect a fit that ignores its data."""
    mean, sd = np.outer(score, values["loading"]), compute_error_sds(values, rel)
    if "threshold" not in values:
        return norm.logpdf(responses, values["intercept"] + mean, sd).sum()
    thresholds = values["threshold"].reshape(ITEM_COUNT, -1)
    edges = np.pad(thresholds, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    lower, upper = (edges[np.arange(ITEM_COUNT), responses.astype(int) + step] for step in (0, 1))
    return np.log(ndtr((upper - mean) / sd) - ndtr((lower - mean) / sd)).sum()


def simulate_replicate(model, priors, spec, seed):
    """Simulate the responses, the true parameters, and the true latent quantities."""
    rng = np.random.default_rng([list(MODELS).index(model), seed])
    values = draw_parameters(model, priors, spec, rng)
    score, u = rng.normal(size=(2, PERSON_COUNT))
    truth = {"score": score}
    if model == "gp":
        curve = draw_curve(values, rng)
        truth |= {"rel": curve(score) + u, "curve": curve(CURVE_POINTS)}
    else:
        truth["rel"] = values["correlation"] * score + np.sqrt(1 - values["correlation"] ** 2) * u
    sd = compute_error_sds(values, truth["rel"])
    responses = np.outer(score, values["loading"]) + sd * rng.normal(size=sd.shape)
    if model == "ordered":
        responses = 1.0 * (responses[:, :, None] > values["threshold"].reshape(ITEM_COUNT, -1)).sum(
            axis=2
        )
    else:
        responses += values["intercept"]
    truth["omega"] = compute_true_omega(values, sd)
    return responses, values, truth


def get_raw_transform(parameter, items):
    """Return the offset and unit that convert a standardized parameter to raw units."""
    if parameter.kind not in ("loading", "intercept", "log_sd"):
        return 0.0, 1.0
    center, scale = items[parameter.row].center, items[parameter.row].scale
    by_kind = {"loading": (0, scale), "intercept": (center, scale), "log_sd": (np.log(scale), 1)}
    return by_kind[parameter.kind]


def build_replicate_spec(spec, responses, anchor_item):
    """Return `spec` with `responses`, standardized as in any fit.

    The priors are converted to the standardized units, so that they equal the generator's.
    """
    items = [
        item if item.response_type.is_ordinal else replace(item, center=x.mean(), scale=x.std())
        for item, x in zip(spec.items, responses.T, strict=True)
    ]
    parameters = []
    for p in spec.parameters:
        if p.kind in ("loading", "intercept", "log_sd"):
            (offset, unit), arguments = get_raw_transform(p, items), p.prior.arguments
            prior = prf.Prior(
                "Normal", mu=(arguments["mu"] - offset) / unit, sigma=arguments["sigma"] / unit
            )
            p = replace(p, prior=prior, sign=int(p.kind == "loading" and p.row == anchor_item))
        parameters.append(p)
    standardized = (responses - [item.center for item in items]) / [item.scale for item in items]
    people = replace(spec.people, responses=standardized)
    return replace(spec, items=tuple(items), parameters=tuple(parameters), people=people)


def orient_factor(responses, values, truth):
    """Reflect the true factor so that the most correlated item has a positive loading.

    The default priors are invariant to this reflection, so the ranks stay uniform. The realistic
    priors give the reflected mode negligible mass. Return the item's index.
    """
    correlation = pd.DataFrame(responses).corr().fillna(0).to_numpy()
    anchor_item = int(np.argmax((correlation**2).sum(axis=0)))
    if values["loading"][anchor_item] < 0:
        for kind in {"loading", "correlation", "rel_path"} & set(values):
            values[kind] = -values[kind]
        truth["score"] = -truth["score"]
        if "curve" in truth:
            truth["curve"] = truth["curve"][::-1]
    return anchor_item


def pair_truth_with_draws(draws, responses, values, truth):
    """Return (true value, thinned draws) by quantity, and all draws of person-level omega."""
    spec, omega = draws.spec, compute_omega_draws(draws, person=True)["f"]
    draw_indices = np.linspace(0, omega.mean.size - 1, RANKED_DRAW_COUNT).astype(int)
    parameter, score, rel, person_omega = (
        stack_chains(array)[draw_indices]
        for array in (draws.parameter, draws.score[..., 0], draws.rel_score[..., 0], omega.person)
    )
    offset, unit = np.transpose([get_raw_transform(p, spec.items) for p in spec.parameters])
    parameter = offset + unit * parameter
    pairs = {
        "mean omega": (truth["omega"].mean(), stack_chains(omega.mean)[draw_indices]),
        "SD of omega": (truth["omega"].std(ddof=1), stack_chains(omega.sd)[draw_indices]),
    }
    columns = {kind: [i for i, _ in spec.get_parameters(kind)] for kind in values}
    for kind, true in values.items():
        for i, value in zip(columns[kind], true, strict=True):
            pairs[spec.parameters[i].name] = (value, parameter[:, i])
    if "curve" in truth:
        curve = build_equations(draws, draw_indices).predict_rel_from_factors(0, [CURVE_POINTS])
        for v, value, column in zip(CURVE_POINTS, truth["curve"], curve.T, strict=True):
            pairs[f"curve at {v:g}"] = (value, column)
    for name, array in {"score": score, "rel": rel, "omega": person_omega}.items():
        for i in range(RANKED_PERSON_COUNT):
            pairs[f"{name} of person {i + 1}"] = (truth[name][i], array[:, i])
    fitted = [
        compute_log_likelihood(
            {kind: row[indices] for kind, indices in columns.items()}, responses, eta, r
        )
        for row, eta, r in zip(parameter, score, rel, strict=True)
    ]
    true = compute_log_likelihood(values, responses, truth["score"], truth["rel"])
    return pairs | {"log likelihood": (true, np.array(fitted))}, stack_chains(omega.person)


def run_replicate(model, priors, spec, seed, draws=None):
    responses, values, truth = simulate_replicate(model, priors, spec, seed)
    spec = build_replicate_spec(spec, responses, orient_factor(responses, values, truth))
    started = time.process_time()
    settings = Settings(random_seed=seed, draws=draws, cores=1, progressbar=False)
    posterior, stats, diagnostics = sample_posterior(spec, settings, get_monitored_quantities)
    seconds = time.process_time() - started
    pairs, omegas = pair_truth_with_draws(posterior, responses, values, truth)
    # Omega is stored as float32, so values near 0 or 1 can tie. Break ties at random.
    rng, ranks = np.random.default_rng(seed), {}
    for name, (true, sample) in pairs.items():
        true = sample.dtype.type(true)
        ranks[name] = int(np.sum(sample < true) + rng.integers(np.sum(sample == true) + 1))
    lower, upper = np.quantile(omegas, [0.025, 0.975], axis=0)
    true = truth["omega"].astype(omegas.dtype)
    return {
        "seed": seed,
        "seconds": seconds,
        "problems": diagnostics.problems,
        "rhat": diagnostics.rhat,
        "ess": diagnostics.ess,
        "divergences": diagnostics.divergences,
        "steps": stats["n_steps"].mean(),
        "coverage": np.mean((lower <= true) & (true <= upper)),
        "ranks": ranks,
    }


def run_model(model, options):
    spec, rows = build_template(model, options.priors), []
    for seed in range(options.replicates):
        path = options.results / f"{options.priors}-{options.draws or 'auto'}-{model}-{seed}.json"
        if not path.exists():
            path.write_text(
                json.dumps(run_replicate(model, options.priors, spec, seed, options.draws))
            )
        rows.append(json.loads(path.read_text()))
    return pd.DataFrame(rows)


def compute_rank_ecdfs(results):
    """Count each quantity's ranks up to 0, 1, .... The columns are the uniform CDF."""
    ranks, steps = pd.DataFrame(list(results["ranks"])), np.arange(RANKED_DRAW_COUNT)
    counts = (ranks.to_numpy().T[:, :, None] <= steps).sum(axis=1)
    return pd.DataFrame(counts, index=ranks.columns, columns=(steps + 1) / (RANKED_DRAW_COUNT + 1))


def compute_band_and_p_values(ecdfs, n):
    """Compute a simultaneous 95% band for `ecdfs`, and each one's adjusted p-value.

    An ECDF's statistic is its smallest binomial tail probability. The null distribution of that is
    simulated, and a Bonferroni correction adjusts for the number of quantities.
    """
    uniform_cdf, possible = ecdfs.columns.to_numpy(), np.arange(n + 1)[:, None]
    tails = np.minimum(binom.cdf(possible, n, uniform_cdf), binom.sf(possible - 1, n, uniform_cdf))
    bins = np.full(RANKED_DRAW_COUNT + 1, 1 / (RANKED_DRAW_COUNT + 1))
    null_counts = np.random.default_rng(0).multinomial(n, bins, 200_000).cumsum(axis=1)[:, :-1]
    null, observed = (
        tails[counts, np.arange(len(uniform_cdf))].min(axis=1)
        for counts in (null_counts, ecdfs.to_numpy())
    )
    inside = tails >= np.quantile(null, 0.05 / len(ecdfs))
    band = inside.argmax(axis=0), n - inside[::-1].argmax(axis=0)
    p_values = np.minimum(len(ecdfs) * (null <= observed[:, None]).mean(axis=1), 1)
    return band, pd.Series(p_values, ecdfs.index)


def print_report(model, results, p_values):
    failed, coverage = results["problems"].map(bool), results["coverage"]
    outside = p_values[p_values < 0.05]
    print(f"\n{TITLES[model]}: {len(results)} replicates, {failed.sum()} not converged")
    print(f"  seeds not converged: {results['seed'][failed].tolist()}")
    print(f"  outside the band: {len(outside)} of {len(p_values)} {outside.index.tolist()}")
    print(f"  smallest adjusted p: {p_values.min():.3f} ({p_values.idxmin()})")
    groups = {"all": coverage, "converged": coverage[~failed], "not converged": coverage[failed]}
    for name, part in groups.items():
        print(f"  coverage of people's omegas, {name}: {part.mean():.1%} ± {part.sem():.1%}")
    seconds = results["seconds"]
    print(f"  CPU seconds per fit: median {seconds.median():.1f}, max {seconds.max():.0f}")


def draw_panel(ax, model, ecdfs, band, n):
    """Draw each ECDF minus the uniform CDF, and return the legend entries."""
    uniform_cdf = ecdfs.columns.to_numpy()
    ends = [end / n - uniform_cdf for end in band]
    entries = {
        "95% band for all lines at once": ax.fill_between(uniform_cdf, *ends, color="#E4E4E4")
    }
    for name, counts in ecdfs.iloc[::-1].iterrows():
        label, color, width = (
            ("Omega: mean, SD, three people", style.VERMILION, 1.0)
            if "omega" in name
            else ("Parameters, scores and the rest", style.BLUE, 0.35)
        )
        (entries[label],) = ax.plot(
            uniform_cdf, counts / n - uniform_cdf, color=color, linewidth=width
        )
    style.set_title(ax, TITLES[model])
    ax.set(xlabel="Rank of the truth among the draws", xlim=(0, 1))
    return entries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--priors", choices=["realistic", "default"], default="realistic")
    parser.add_argument("--draws", type=int, help="fixed number of draws, with no retry")
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--results", type=Path, default=Path("dist/calibration"))
    parser.add_argument("--plot", type=Path, help="output path for the plot")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    figure, axes = style.create_panels(len(options.models), size=(2.9, 2.6), sharey=True)
    for ax, model in zip(axes, options.models, strict=True):
        results = run_model(model, options)
        ecdfs = compute_rank_ecdfs(results)
        band, p_values = compute_band_and_p_values(ecdfs, len(results))
        print_report(model, results, p_values)
        entries = draw_panel(ax, model, ecdfs, band, len(results))
    axes[0].set_ylabel("Cumulative share, less uniform")
    if options.plot:
        style.finalize_figure(figure, axes, entries).savefig(options.plot, dpi=160)


if __name__ == "__main__":
    main()
