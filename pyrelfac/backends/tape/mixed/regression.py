"""A weighted linear mixed model, which approximates the likelihood of one predictor."""

from dataclasses import dataclass

import numpy as np

from pyrelfac.common.arrays import Array, Index
from pyrelfac.spec.mixed.cells import rank_distinct_rows

# Weak priors that keep each step finite, whatever the data.
_COEFFICIENT_PRECISION = 0.2
_EFFECT_VARIANCE = 0.1


@dataclass(frozen=True, eq=False)
class QuadraticLikelihood:
    """The log likelihood b'(information_vector - slope·coefficients) - b'·information·b/2.

    The coefficients are the fixed ones, and then the linearized shape.
    """

    information: Array
    information_vector: Array
    slope: Array


def _sum_by_code(codes: Index, values: Array) -> Array:
    """Sum the rows that have each code."""
    totals = np.empty((codes.max() + 1, *values.shape[1:]))
    for index in np.ndindex(values.shape[1:]):
        totals[:, *index] = np.bincount(codes, values[:, *index])
    return totals


def _outer(a: Array, b: Array) -> Array:
    return a[:, :, None] * b[:, None, :]


class WorkingRegression:
    """A linear mixed model of a working response with known weights, fitted by EM steps.

    At a family's linearized shape, the working response is ``response + shape_slopes @ shape``.
    """

    def __init__(self, columns: list[Array], groups: Index) -> None:
        *self._varying, self._fixed = columns
        self._codes = list(np.ascontiguousarray(groups.T))
        self.coefficients = np.zeros(self._fixed.shape[1])
        self.covariances = [_EFFECT_VARIANCE * np.eye(z.shape[1]) for z in self._varying]
        self.weight, self.response, self.leverage = np.zeros((3, len(groups)))
        self.shape_slopes = np.zeros((len(groups), 0))
        self._parts = np.zeros((len(self._varying), len(groups)))
        self._posteriors: dict[int, Array] = {}

    @property
    def fitted(self) -> Array:
        return self._fixed @ self.coefficients + self._parts.sum(axis=0)

    def step(self, weight: Array, response: Array) -> None:
        """Update the coefficients, and then each grouping's effects and their covariance."""
        self.weight, self.response, self.leverage = weight, response, np.zeros(len(weight))
        weighted = self._fixed.T * weight
        precision = weighted @ self._fixed + _COEFFICIENT_PRECISION * np.eye(len(weighted))
        self.coefficients = np.linalg.solve(precision, weighted @ (response - self._parts.sum(0)))
        for g, (z, codes) in enumerate(zip(self._varying, self._codes, strict=True)):
            residual = response - self.fitted + self._parts[g]
            squares = _outer(z * weight[:, None], z)
            posterior = np.linalg.inv(
                _sum_by_code(codes, squares) + np.linalg.inv(self.covariances[g])
            )
            effects = np.einsum(
                "lij,lj->li", posterior, _sum_by_code(codes, z * (weight * residual)[:, None])
            )
            moments = effects.T @ effects + posterior.sum(axis=0)
            moments += _EFFECT_VARIANCE * np.eye(len(moments))
            self.covariances[g], self._posteriors[g] = moments / (len(effects) + 1), posterior
            self._parts[g] = np.einsum("ci,ci->c", z, effects[codes])
            self.leverage += np.einsum("cij,cij->c", squares, posterior[codes])

    def approximate(self, g: int, innermost: int) -> QuadraticLikelihood:
        """Approximate the likelihood of grouping `g`, with `innermost` integrated out."""
        codes, weighted = self._codes[g], self._varying[g] * self.weight[:, None]
        others = np.delete(self._parts, [g, innermost], axis=0).sum(axis=0)
        right_hand_sides = np.column_stack(
            [self.response - others, self._fixed, -self.shape_slopes]
        )
        information = _sum_by_code(codes, _outer(weighted, self._varying[g]))
        if g != innermost:
            z, people, posterior = (
                self._varying[innermost],
                self._codes[innermost],
                self._posteriors[innermost],
            )
            absorbed = posterior @ _sum_by_code(
                people, _outer(z * self.weight[:, None], right_hand_sides)
            )
            right_hand_sides = right_hand_sides - np.einsum("ci,cij->cj", z, absorbed[people])
            pairs = rank_distinct_rows([codes, people])
            first = np.unique(pairs, return_index=True)[1]
            shared = _sum_by_code(pairs, _outer(weighted, z))
            information -= _sum_by_code(codes[first], shared @ posterior[people[first]] @ shared.mT)
        totals = _sum_by_code(codes, _outer(weighted, right_hand_sides))
        return QuadraticLikelihood(information, totals[..., 0], totals[..., 1:])

    def approximate_fixed(self, first: int, innermost: int) -> tuple[Array, Array]:
        """Return the information matrix and vector of the fixed coefficients from index `first`.

        The earlier ones, and the effects of `innermost`, are integrated out.
        """
        others = np.delete(self._parts, innermost, axis=0).sum(axis=0)
        columns = np.column_stack([self._fixed, self.response - others])
        weighted = columns * self.weight[:, None]
        shared = _sum_by_code(self._codes[innermost], _outer(self._varying[innermost], weighted))
        products = columns.T @ weighted - (shared.mT @ self._posteriors[innermost] @ shared).sum(0)
        leading = products[:first, :first] + _COEFFICIENT_PRECISION * np.eye(first)
        products -= products[:, :first] @ np.linalg.solve(leading, products[:first])
        return products[first:-1, first:-1], products[first:-1, -1]
