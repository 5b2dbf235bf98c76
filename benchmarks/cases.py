"""The models and data that the speed benchmarks share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import pyrelfac as prf

# The options that select the model of Martin and Rast (2022).
PAPER_MODEL = {"errors": "normal", "response_style": False}
HOLZINGER = {
    "visual": ["x1", "x2", "x3"],
    "textual": ["x4", "x5", "x6"],
    "speed": ["x7", "x8", "x9"],
}


@dataclass(frozen=True)
class Case:
    """One model, as pyrelfac text and as input arrays for Stan and PyMC."""

    name: str
    data: pd.DataFrame
    factors: dict[str, list[str]]
    with_covariates: bool
    # The number of HSGP basis functions in Stan and PyMC, or 0 for no GP. pyrelfac uses its
    # default, 40.
    basis_count: int

    @property
    def text(self) -> str:
        lines = []
        for factor, items in self.factors.items():
            terms = [f"gp({factor})"] * bool(self.basis_count) + [
                "age",
                "sex",
            ] * self.with_covariates
            lines += [
                f"{factor} =~ {' + '.join(items)}",
                f"rel({factor}) ~ {' + '.join(terms) or 1}",
            ]
        return "\n".join(lines)

    @property
    def raw(self) -> np.ndarray:
        return self.data[[item for items in self.factors.values() for item in items]].to_numpy()

    @property
    def responses(self) -> np.ndarray:
        return (self.raw - self.raw.mean(axis=0)) / self.raw.std(axis=0, ddof=1)

    @property
    def factor_of(self) -> np.ndarray:
        return np.repeat(range(len(self.factors)), [len(items) for items in self.factors.values()])

    @property
    def covariates(self) -> np.ndarray:
        if not self.with_covariates:
            return np.zeros((len(self.data), 0))
        columns = np.column_stack([self.data.age / self.data.age.std(), self.data.sex == "male"])
        return columns - columns.mean(axis=0)


def load_paper_cases() -> list[Case]:
    """Return the four cases of the comparison with Stan."""
    wavy, holzinger = prf.load_data("wavy"), prf.load_data("holzinger_swineford")
    wavy_factors = {"f": [f"x{j}" for j in range(1, 9)]}
    return [
        Case("wavy, ~ 1", wavy, wavy_factors, False, 0),
        Case("wavy, ~ gp(f)", wavy, wavy_factors, False, 40),
        Case("Holzinger-Swineford, ~ age + sex", holzinger, HOLZINGER, True, 0),
        Case("Holzinger-Swineford, ~ gp(f) + age + sex", holzinger, HOLZINGER, True, 20),
    ]


def simulate_case(n: int, n_items: int, *, ordered: bool) -> tuple[str, pd.DataFrame]:
    """Simulate one factor with varying reliability, and continuous or five-point items."""
    text = f"f =~ {' + '.join(f'x{j}' for j in range(n_items))}; rel(f) ~ 1"
    return text, prf.simulate(text, n, categories=5 if ordered else None, random_seed=n).data
