"""The sites of parameters: their prior densities and their supports."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyrelfac.common.graphs import find_connected_components
from pyrelfac.common.linalg import Matrix, Vector, cholesky, identity, sum_log_diagonal
from pyrelfac.common.ops import Value
from pyrelfac.common.priors import Prior
from pyrelfac.spec.parameters import POSITIVE_KINDS, Parameter

# A correlation matrix's size, and for each free (row, column) the index of its value in a site.
type CorrelationBlock = tuple[int, dict[tuple[int, int], int]]


def compute_log_prior(prior: Prior, x: Value) -> Value:
    """Compute the log density, up to a constant, for `x` within the support of `prior`."""
    given = prior.arguments
    match prior.family:
        case "Normal" | "HalfNormal":
            z = (x - given.get("mu", 0.0)) / given["sigma"]
            return -0.5 * (z * z)
        case "StudentT" | "HalfStudentT":
            z = (x - given.get("mu", 0.0)) / given["sigma"]
            return -0.5 * (given["nu"] + 1) * np.log(1.0 + z * z / given["nu"])
        case "Cauchy" | "HalfCauchy":
            z = (x - given.get("alpha", 0.0)) / given["beta"]
            return -np.log(1.0 + z * z)
        case "Laplace":
            return -abs(x - given["mu"]) / given["b"]
        case "Exponential":
            return -given["lam"] * x
        case "Gamma":
            return (given["alpha"] - 1) * np.log(x) - given["beta"] * x
        case "InverseGamma":
            return -(given["alpha"] + 1) * np.log(x) - given["beta"] / x
        case "LogNormal":
            z = (np.log(x) - given["mu"]) / given["sigma"]
            return -0.5 * (z * z) - np.log(x)
        case "Beta":
            return (given["alpha"] - 1) * np.log(x) + (given["beta"] - 1) * np.log(1.0 - x)
    # Uniform is constant, and LKJ has no factor for a single correlation.
    return 0.0


def get_bounds(p: Parameter) -> tuple[float, float]:
    """Return the support of the prior of `p`, truncated to the parameter's own range."""
    low, high = p.prior.support
    is_positive = p.sign > 0 or p.kind in POSITIVE_KINDS
    return max(low, 0.0) if is_positive else low, min(high, 0.0) if p.sign < 0 else high


@dataclass(frozen=True, eq=False)
class PriorSite:
    """Independent parameters, each within `get_bounds`. `rows` has their indices in the table."""

    name: str
    rows: list[tuple[int, Parameter]]


class JointPriorSite(PriorSite):
    """Parameters whose priors are truncated jointly.

    An item's thresholds increase, correlations form a positive-definite matrix, and standardized
    paths leave each factor a disturbance of positive variance.
    """

    def compute_log_density(self, values: Vector) -> Value:
        """Compute the log density, up to a constant, for `values` within the support."""
        pairs = zip(self.rows, values, strict=True)
        total = sum(compute_log_prior(p.prior, value) for (_, p), value in pairs)
        for block in self.correlation_blocks:
            shape = self.rows[min(block[1].values())][1].prior.arguments["eta"]
            if shape != 1:
                total += 2 * (shape - 1) * sum_log_diagonal(cholesky(fill_block(block, values)))
        return total

    @cached_property
    def is_first_threshold(self) -> list[bool]:
        """Whether each row is the first in the site of its item and group."""
        keys = [(p.block, p.row) for _, p in self.rows]
        return [key != previous for key, previous in zip(keys, [None, *keys], strict=False)]

    @cached_property
    def correlation_blocks(self) -> list[CorrelationBlock]:
        """The diagonal blocks of the correlation matrices."""
        rows = {k: p for k, (_, p) in enumerate(self.rows) if p.prior.family == "LKJ"}
        ends = {
            k: [(p.block or "", p.grouping, j) for j in (p.row, p.column)] for k, p in rows.items()
        }
        nodes = sorted({node for pair in ends.values() for node in pair})
        cells = {(nodes.index(a), nodes.index(b)): k for k, (a, b) in ends.items()}
        return [
            (len(own), {(own.index(i), own.index(j)): k for (i, j), k in cells.items() if i in own})
            for own in (find_connected_components(len(nodes), cells) if cells else [])
        ]


def fill_block(block: CorrelationBlock, values: Vector) -> Matrix:
    """Build the correlation matrix of `block` from a site's `values`."""
    matrix = identity(block[0])
    for (i, j), k in block[1].items():
        matrix[i][j] = matrix[j][i] = values[k]
    return matrix
