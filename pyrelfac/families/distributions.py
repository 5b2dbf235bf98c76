"""The families, by name."""

from pyrelfac.families import continuous, discrete
from pyrelfac.families.base import Family

GAUSSIAN = continuous.Gaussian()
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        GAUSSIAN,
        continuous.Student(),
        continuous.Lognormal(),
        continuous.LogStudent(),
        continuous.ShiftedLognormal(),
        continuous.ExGaussian(),
        discrete.Bernoulli(),
        discrete.Binomial(),
        discrete.Poisson(),
        discrete.NegativeBinomial(),
        discrete.Cumulative(),
    )
}
