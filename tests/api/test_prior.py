import numpy as np
from pytest import approx
from scipy import stats

import pyrelfac as prf
from pyrelfac import Prior
from tests.fits import PAPER_MODEL

ONE_FACTOR = "f =~ x1 + x2 + x3 + x4"
QUANTILE_LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


def sample_prior(text, categories=None, **options):
    data = prf.simulate(text, 100, categories=categories, random_seed=1).data
    prior = prf.Model(text, data, **PAPER_MODEL | options).prior_predictive(random_seed=1)
    spec, values = prior._draws.spec, prior._draws.parameter[0]
    return prior, {p.name: values[:, i] for i, p in enumerate(spec.parameters)}, data


def assert_distribution(draws, distribution):
    empirical_cdf = np.mean(draws[:, None] < distribution.ppf(QUANTILE_LEVELS), axis=0)
    assert empirical_cdf == approx(QUANTILE_LEVELS, abs=0.05)


def test_omega_matches_independent_prior_draws():
    prior, _, data = sample_prior(ONE_FACTOR + "; rel(f) ~ 1")
    rng, n, scale = np.random.default_rng(0), 10_000, data.std().to_numpy()
    loading = rng.normal(size=(n, 4))
    true_variance = (loading @ scale)[
        :, None
    ] ** 2  # The sign constraint leaves the square unchanged.
    log_sd = rng.normal(-0.5, 1, (n, 4, 1))
    log_sd = log_sd - abs(rng.normal(size=(n, 4, 1))) * rng.normal(size=(n, 1, 100))
    omega = true_variance / (true_variance + np.sum((scale[:, None] * np.exp(log_sd)) ** 2, axis=1))
    table = prior.omega(prob=0.5).loc["f", ["estimate", "lower", "upper"]]
    for name, values in {"mean": omega.mean(axis=1), "sd": omega.std(axis=1, ddof=1)}.items():
        expected = [values.mean(), *np.quantile(values, [0.25, 0.75])]
        assert table.loc[name].to_numpy() == approx(expected, abs=0.03)
    assert "pooled" in repr(prior) and "<table" in prior._repr_html_()
    assert [ax.get_xlabel() for ax in prior.plot().axes] == [
        "Mean ω over people",
        "SD of ω over people",
    ]


def test_custom_priors_and_equality_constraints():
    priors = {
        "loading": Prior("Gamma", alpha=6, beta=10),
        "intercept": Prior("Cauchy"),
        "rel_loading": Prior("HalfCauchy", beta=0.2),
        "correlation": Prior("LKJ", eta=3),
    }
    _, draws, data = sample_prior("f =~ x1 + x2 + a*x3 + a*x4; rel(f) ~ 1", priors=priors)
    assert_distribution(draws["f =~ x2"], stats.gamma(6, scale=0.1))
    assert_distribution(draws["x1 ~1"], stats.cauchy())
    assert_distribution(draws["x1 ~~ x1"], stats.norm(-0.5))
    assert_distribution(-draws["rel(f) =~ x1"], stats.halfcauchy(scale=0.2))
    assert_distribution(draws["f ~~ rel(f)"], stats.beta(3, 3, -1, 2))
    assert draws["f =~ x3"] * data.x3.std() == approx(draws["f =~ x4"] * data.x4.std())


def test_threshold_gp_and_group_priors():
    prior, draws, _ = sample_prior(ONE_FACTOR + "; rel(f) ~ gp(f, m=10) + (1 | site)", categories=3)
    # The lower of two normal thresholds.
    assert_distribution(stats.norm.cdf(draws["x1 | t1"], scale=3), stats.beta(1, 2))
    assert_distribution(draws["rel(f) ~ gp(f).amplitude"], stats.halfnorm(scale=1.5))
    assert_distribution(draws["rel(f) ~ gp(f).length_scale"], stats.lognorm(0.45))
    assert_distribution(draws["rel(f) ~ sd(1 | site)"], stats.halfnorm())
    responses = prior.data(20)
    assert responses.sizes == {"draw": 20, "person": 100, "item": 4}
    assert set(np.unique(responses)) == {1, 2, 3}
