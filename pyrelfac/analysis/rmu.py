"""Relative measurement uncertainty: the reliability of any Bayesian person-level estimate."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.analysis.tables import SUMMARY_COLUMNS
from pyrelfac.common.arguments import validate_prob
from pyrelfac.common.errors import DataError
from pyrelfac.common.messages import (
    format_count,
    format_list,
    format_value,
    suggest_name,
    warn_about_data,
)

MIN_PERSON_COUNT = 3  # two people always correlate at +1 or -1
MIN_DRAW_COUNT = 4
_DRAW_DIMENSIONS = ("chain", "draw", "sample")
_BLOCK_SIZE = 2**18  # float64 values per block, sized to fit the CPU cache


@dataclass(frozen=True, eq=False, repr=False)
class RMU:
    """A reliability estimated from posterior draws.

    Attributes
    ----------
    estimate, lower, upper : float
        The mean of `draws`, and their highest-density interval of probability `prob`.
    draws : numpy.ndarray
        Draws of the reliability: one correlation for each pair of posterior draws.
    n_people : int
        The number of people used.
    """

    estimate: float
    lower: float
    upper: float
    draws: NDArray[np.float64]
    prob: float
    n_people: int

    def __repr__(self) -> str:
        return (
            f"RMU {self.estimate:.3f}, {100 * self.prob:g}% HDI [{self.lower:.3f}, "
            f"{self.upper:.3f}] ({self.n_people:,} people, {len(self.draws):,} pairs of draws)"
        )


def rmu(
    draws: Any,
    *,
    var_name: str | None = None,
    dim: str | int | None = None,
    prob: float = 0.95,
    random_seed: int | np.random.Generator | None = None,
) -> RMU | pd.DataFrame:
    """Estimate the reliability of person-level estimates from their posterior draws.

    The draws are paired at random, and each pair is correlated across people (Bignardi, Kievit &
    Bürkner, 2025). The mean estimates the squared correlation of posterior means with true scores.
    A draw in which all people are equal gives 0, and of an odd number of draws one is unused.

    Parameters
    ----------
    draws : array, DataFrame, xarray.DataArray, or the result of PyMC or Bambi
        An array or DataFrame has a row for each person and a column for each draw. People whose
        draws are all missing are excluded, with a warning.
    var_name : str, optional
        The variable to take from a PyMC or Bambi result, such as ``"1|id"``.
    dim : str or int, optional
        The person dimension, if it is ambiguous: a name, or the axis of an array.
    prob : float
        Probability mass of the highest-density interval.
    random_seed : int or numpy.random.Generator, optional
        Seed for the random pairing of draws.

    Returns
    -------
    RMU
        With ``estimate``, ``lower``, ``upper`` and ``draws``. If a variable holds several
        quantities per person, such as an intercept and a slope, a DataFrame with a row for each.

    Examples
    --------
    >>> rmu(idata, var_name="ability")  # doctest: +SKIP
    """
    validate_prob(prob)
    rng = np.random.default_rng(random_seed)
    variable = _select_variable(draws, var_name)
    if not hasattr(variable, "dims"):
        matrix = _convert_to_matrix(variable, dim)
        result = compute_matrix_rmu(matrix, prob, rng)
        if dim is None:
            _warn_if_transposed(matrix)
        return result
    person_dim, extra_dims = _resolve_dimensions(variable, dim)

    def compute_slice_rmu(part: Any) -> RMU:
        values = part.transpose(person_dim, ...).to_numpy()
        return compute_matrix_rmu(_convert_to_matrix(values, 0), prob, rng)

    if not extra_dims:
        return compute_slice_rmu(variable)
    indices = np.ndindex(*(variable.sizes[name] for name in extra_dims))
    results = [
        compute_slice_rmu(variable.isel(dict(zip(extra_dims, coordinate, strict=True))))
        for coordinate in indices
    ]
    index = pd.MultiIndex.from_product(
        [variable[name].values for name in extra_dims], names=extra_dims
    )
    return build_rmu_table(results, index if len(extra_dims) > 1 else index.get_level_values(0))


def build_rmu_table(results: Iterable[RMU], index: pd.Index) -> pd.DataFrame:
    """Build a summary table with a row for each of `results`."""
    rows = [(r.estimate, r.draws.std(ddof=1), r.lower, r.upper) for r in results]
    return pd.DataFrame(rows, index, SUMMARY_COLUMNS)


def compute_matrix_rmu(matrix: NDArray[Any], prob: float, rng: np.random.Generator) -> RMU:
    """Compute the RMU of a numeric (person, draw) `matrix`, without copying it in full."""
    if matrix.shape[1] < MIN_DRAW_COUNT:
        raise DataError(
            f"RMU needs at least {MIN_DRAW_COUNT} posterior draws per person, but found "
            f"{matrix.shape[1]}."
            " Pass all the draws, not their means."
        )
    correlations, n_people = _correlate_draw_pairs(matrix, rng.permutation(matrix.shape[1]))
    # Importing ArviZ is slow, and `import pyrelfac` loads this module.
    from arviz_stats.base import array_stats

    lower, upper = array_stats.hdi(correlations, prob).tolist()
    return RMU(float(correlations.mean()), lower, upper, correlations, prob, n_people)


def _correlate_draw_pairs(
    matrix: NDArray[Any], order: NDArray[np.intp]
) -> tuple[NDArray[np.float64], int]:
    """Correlate column order[i] with column order[half + i], in one pass over blocks of people."""
    row_count, draw_count = matrix.shape
    pair_count = draw_count // 2
    first, second = order[:pair_count], order[pair_count : 2 * pair_count]
    sums, squares, products = np.zeros(draw_count), np.zeros(draw_count), np.zeros(pair_count)
    reference_row, person_count = None, 0
    block_length = max(_BLOCK_SIZE // draw_count, 16)
    for start in range(0, row_count, block_length):
        block = _drop_missing_rows(matrix[start : start + block_length], start).astype(float)
        if len(block) == 0:
            continue
        # Subtracting one row avoids cancellation for a large mean, and zeroes a constant column.
        reference_row = block[0].copy() if reference_row is None else reference_row
        block -= reference_row
        person_count += len(block)
        sums += block.sum(axis=0)
        squares += np.einsum("ij,ij->j", block, block)
        products += np.einsum("ij,ij->j", block[:, first], block[:, second])
    if person_count < MIN_PERSON_COUNT:
        raise DataError(
            f"RMU correlates draws across people, so it needs at least {MIN_PERSON_COUNT} people "
            f"with "
            f"draws, but found {person_count}. Pass a quantity that has a value for each person."
        )
    if person_count < row_count:
        warn_about_data(
            f"Excluded {row_count - person_count:,} of {row_count:,} people, whose draws are all "
            f"missing."
        )
    norms = np.sqrt(np.maximum(squares - sums**2 / person_count, 0))
    scale = norms[first] * norms[second]
    covariance = products - sums[first] * sums[second] / person_count
    return np.divide(covariance, scale, out=np.zeros(pair_count), where=scale != 0).clip(
        -1, 1
    ), person_count


def _drop_missing_rows(block: NDArray[Any], start: int) -> NDArray[Any]:
    """Drop all-missing rows, and raise on other non-finite values. `start` is the row offset."""
    is_finite = np.isfinite(block).all(axis=1)
    if is_finite.all():
        return block
    if (invalid_rows := np.flatnonzero(~is_finite & ~np.isnan(block).all(axis=1))).size:
        invalid_count = int((~np.isfinite(block[invalid_rows[0]])).sum())
        raise DataError(
            f"The person at index {start + invalid_rows[0]} has a missing or infinite value in "
            f"{format_count(invalid_count, 'draw')}. Check the computation, or drop those draws "
            f"or that person."
        )
    return block[is_finite]


def _select_variable(draws: Any, var_name: str | None) -> Any:
    """Select `var_name` from a container of variables. Return any other input unchanged."""
    if not isinstance(draws, pd.DataFrame):
        draws = getattr(draws, "idata", draws)
        # A pyrelfac fit stores its person-level variables in the group "scores".
        group = "scores" if "scores" in getattr(draws, "children", ()) else "posterior"
        draws = getattr(draws, group, draws)
    if not hasattr(draws, "data_vars"):
        if var_name not in (None, getattr(draws, "name", None)):
            raise ValueError(
                f"var_name= selects a variable from a PyMC or Bambi result, but draws is a "
                f"{type(draws).__name__}. Omit var_name."
            )
        return draws
    variables = draws.data_vars
    if var_name in variables:
        return variables[var_name]
    candidates = [name for name in variables if set(variables[name].dims) - set(_DRAW_DIMENSIONS)]
    if not candidates:
        raise DataError("The result has no posterior variable with a value for each person.")
    if var_name is None and len(variables) == 1:
        return variables[candidates[0]]
    message = (
        ("The result has several variables, so var_name is required.")
        if var_name is None
        else f"The result has no variable {format_value(var_name)}."
        f"{suggest_name(str(var_name), candidates)}"
    )
    raise DataError(
        f"{message} Pass var_name= one of {format_list(map(format_value, candidates), 20)}."
    )


def _resolve_dimensions(variable: Any, dim: str | int | None) -> tuple[Hashable, list[Hashable]]:
    """Return the person dimension, and the dimensions that index neither people nor draws."""
    sizes = dict(variable.sizes)
    formatted_sizes = ", ".join(f"{name}: {size:,}" for name, size in sizes.items())
    non_draw_dims = [name for name in sizes if name not in _DRAW_DIMENSIONS]
    candidates = [name for name in non_draw_dims if sizes[name] > 1]
    if dim is not None and dim not in non_draw_dims:
        raise DataError(
            f"dim={dim!r} is not a person dimension. draws has the dimensions ({formatted_sizes})."
        )
    if not candidates:
        raise DataError(
            f"draws has no person dimension among ({formatted_sizes}). Pass a quantity that "
            f"has a value for each person."
        )
    if dim is None and len(candidates) > 1:
        raise DataError(
            f"The person dimension of ({formatted_sizes}) is ambiguous. Specify it with dim=, "
            f"one of {format_list(map(format_value, candidates))}."
        )
    person_dim = candidates[0] if dim is None else dim
    extra_dims = [name for name in candidates if name != person_dim]
    if len(non_draw_dims) < len(sizes):
        return person_dim, extra_dims
    if len(extra_dims) > 1:
        raise DataError(
            f"The draw dimensions of ({formatted_sizes}) are ambiguous. Rename them to "
            f"'chain' and 'draw'."
        )
    return person_dim, []


def _convert_to_matrix(draws: Any, axis: str | int | None) -> NDArray[Any]:
    """Convert `draws` to a (person, draw) matrix: a view, if the memory layout allows."""
    try:
        values = np.asarray(draws)
        if isinstance(draws, np.ma.MaskedArray):
            values = np.where(draws.mask, np.nan, values)
        if values.dtype == object:
            values = np.where(pd.isna(values), np.nan, values).astype(float)
    except (TypeError, ValueError) as error:
        raise DataError(f"The draws must be a people × draws array of numbers: {error}.") from None
    if values.dtype.kind not in "biuf":
        raise DataError(f"The draws must be numbers, but are of type {values.dtype}.")
    if values.ndim < 2 or values.size == 0:
        raise DataError(
            f"RMU needs a people × draws array, but got the shape {values.shape}. Pass every "
            "posterior draw of each person's value."
        )
    if axis is None and values.ndim > 2:
        raise DataError(
            f"The person axis of the shape {values.shape} is ambiguous. Specify it, as in "
            f"dim=2 for (chain, draw, person); all other axes must index draws."
        )
    if axis is not None and axis not in range(-values.ndim, values.ndim):
        raise DataError(f"dim={axis!r} is not an axis of an array of shape {values.shape}.")
    values = np.moveaxis(values, int(axis or 0), 0)
    return values.reshape(len(values), -1)


def _warn_if_transposed(matrix: NDArray[Any]) -> None:
    """Warn if column means vary far more than row means, though draws are exchangeable."""
    submatrix = matrix[:500, :500].astype(float)
    submatrix = submatrix[~np.isnan(submatrix).any(axis=1)]
    if min(submatrix.shape) < 10:
        return
    between_columns, between_rows = submatrix.mean(axis=0).var(), submatrix.mean(axis=1).var()
    if between_columns > max(0.3 * submatrix.var(), 5 * between_rows):
        warn_about_data(
            f"The column means of this {matrix.shape[0]:,} × {matrix.shape[1]:,} array vary "
            f"far more than its row means, so it may be transposed. Pass dim=1 if the "
            f"columns are people, or dim=0 if the rows are."
        )


@dataclass(frozen=True, eq=False)
class PersonDraws:
    """The draws of a quantity with one value for each person, or each level of a grouping."""

    # (chain, draw, person)
    values: NDArray[np.floating]
    labels: pd.Index
    # The axis labels of a plot: of the values, and of the people or levels.
    value_label: str
    unit: str = "People"
