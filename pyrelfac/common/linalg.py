"""Linear algebra on small matrices whose entries are numbers, arrays or traced nodes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pyrelfac.common.ops import Value, is_zero

type Vector = list[Value]
type Matrix = list[Vector]

LOG_SQRT_TWO_PI = 0.5 * float(np.log(2 * np.pi))


def zeros(n_rows: int, n_columns: int) -> Matrix:
    """Create an `n_rows` × `n_columns` matrix of structural zeros."""
    return [[0.0] * n_columns for _ in range(n_rows)]


def identity(n: int) -> Matrix:
    """Create the `n` × `n` identity matrix."""
    return [[float(i == j) for j in range(n)] for i in range(n)]


def transpose(matrix: Matrix) -> Matrix:
    """Transpose `matrix`."""
    return [list(column) for column in zip(*matrix, strict=True)]


def select_submatrix(matrix: Matrix, rows: Sequence[int], columns: Sequence[int]) -> Matrix:
    """Select the submatrix of `matrix` at the indices `rows` and `columns`."""
    return [[matrix[i][j] for j in columns] for i in rows]


def dot(left: Sequence[Value], right: Sequence[Value], start: Value = 0.0) -> Value:
    """Compute start + Σ left·right, over the length of the shorter vector."""
    for a, b in zip(left, right, strict=False):
        if not (is_zero(a) or is_zero(b)):
            start = start + a * b
    return start


def subtract_dot(start: Value, left: Sequence[Value], right: Sequence[Value]) -> Value:
    """Compute start - Σ left·right, over the length of the shorter vector."""
    for a, b in zip(left, right, strict=False):
        if not (is_zero(a) or is_zero(b)):
            start = start - a * b
    return start


def quadratic_form(left: Vector, matrix: Matrix, right: Vector) -> Value:
    """Compute leftᵀ · matrix · right."""
    rows = zip(left, matrix, strict=False)
    return dot(left, [0.0 if is_zero(weight) else dot(row, right) for weight, row in rows])


def cholesky(matrix: Matrix) -> Matrix:
    """Compute the lower Cholesky factor of `matrix`, reading only its lower triangle."""
    lower = zeros(len(matrix), len(matrix))
    for i, row in enumerate(lower):
        for j in range(i):
            rest = subtract_dot(matrix[i][j], row[:j], lower[j])
            row[j] = 0.0 if is_zero(rest) else rest / lower[j][j]
        row[i] = np.sqrt(subtract_dot(matrix[i][i], row[:i], row))
    return lower


def solve_lower(lower: Matrix, vector: Sequence[Value]) -> Vector:
    """Solve lower · x = vector by forward substitution."""
    solution: Vector = []
    for i, entry in enumerate(vector):
        rest = subtract_dot(entry, lower[i], solution)
        solution.append(0.0 if is_zero(rest) else rest / lower[i][i])
    return solution


def solve_upper(lower: Matrix, vector: Vector) -> Vector:
    """Solve lowerᵀ · x = vector by back substitution."""
    flipped = [column[::-1] for column in transpose(lower)[::-1]]
    return solve_lower(flipped, vector[::-1])[::-1]


def inverse(matrix: Matrix) -> Matrix:
    """Invert the positive-definite `matrix`."""
    lower = cholesky(matrix)
    columns = [solve_lower(lower, unit) for unit in identity(len(matrix))]
    return [[dot(a, b) for b in columns] for a in columns]


def condition_normal(
    covariance: Matrix, wanted: Sequence[int], given: Sequence[int]
) -> tuple[Matrix, Matrix]:
    """Return the regression coefficients and conditional covariance of `wanted` on `given`."""
    lower = cholesky(select_submatrix(covariance, given, given))
    shared = [solve_lower(lower, row) for row in select_submatrix(covariance, wanted, given)]
    pairs = list(zip(wanted, shared, strict=True))
    remaining = [[subtract_dot(covariance[i][j], a, b) for j, b in pairs] for i, a in pairs]
    return [solve_upper(lower, row) for row in shared], remaining


def sum_log_diagonal(lower: Matrix) -> Value:
    """Compute the log determinant of the triangular matrix `lower`."""
    product = 1.0
    for i, row in enumerate(lower):
        product = product * row[i]
    return np.log(product)


def normal_log_density(deviation: Vector, covariance: Matrix) -> Value:
    """Compute the log density of Normal(0, `covariance`) at `deviation`."""
    lower = cholesky(covariance)
    white = solve_lower(lower, deviation)
    return -0.5 * dot(white, white) - (sum_log_diagonal(lower) + len(white) * LOG_SQRT_TWO_PI)


def stack_matrix(matrix: Matrix, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Stack the entries of `matrix` into one array of shape (*shape, rows, columns)."""
    stacked = np.zeros((*shape, len(matrix), len(matrix[0]) if matrix else 0))
    for i, row in enumerate(matrix):
        for j, entry in enumerate(row):
            stacked[..., i, j] = entry
    return stacked
