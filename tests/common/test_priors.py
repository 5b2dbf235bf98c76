import json
import math

import pytest

from pyrelfac.common.priors import Prior


def test_prior_applies_default_arguments():
    prior = Prior("Normal", sigma=0.5)
    assert prior.arguments == {"mu": 0, "sigma": 0.5}
    assert repr(prior) == "Normal(mu=0, sigma=0.5)"
    assert len({prior, Prior("Normal", sigma=0.5, mu=0)}) == 1


@pytest.mark.parametrize(
    ("prior", "support"),
    [
        (Prior("StudentT", nu=3, mu=-1), (-math.inf, math.inf)),
        (Prior("Cauchy", alpha=-2, beta=1), (-math.inf, math.inf)),
        (Prior("Uniform", lower=-2, upper=3), (-2, 3)),
        (Prior("Gamma", alpha=6, beta=10), (0, math.inf)),
        (Prior("Beta", alpha=2, beta=2), (0, 1)),
        (Prior("LKJ", eta=2), (-1, 1)),
    ],
)
def test_prior_support_and_json_round_trip(prior, support):
    assert prior.support == support
    assert Prior.from_dict(json.loads(json.dumps(prior.to_dict()))) == prior


@pytest.mark.parametrize(
    ("family", "arguments", "message"),
    [
        ("normal", {}, "family must be one of 'Normal'.*not 'normal'"),
        ("Normal", {"sd": 1}, "no argument 'sd'.*mu, sigma"),
        ("Normal", {"sigma": 0}, "must be positive"),
        ("Normal", {"mu": math.nan}, "finite number"),
        ("Normal", {"mu": "1"}, "finite number"),
        ("Normal", {"mu": [0, 1]}, "finite number"),
        ("Gamma", {"alpha": 2}, "requires a value for beta"),
        ("Gamma", {"alpha": -2, "beta": 1}, "must be positive"),
        ("Uniform", {"lower": 1, "upper": 1}, "lower < upper"),
    ],
)
def test_prior_rejects_invalid_arguments(family, arguments, message):
    with pytest.raises(ValueError, match=message):
        Prior(family, **arguments)
