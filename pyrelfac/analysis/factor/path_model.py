"""One group's linear model of the latent responses at the posterior mean, and its extensions.

Values are in the data's units, in which equality constraints hold. The variables are the
covariates, the items and the factors, as in the RAM notation.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Literal

import numpy as np

from pyrelfac.analysis.factor.score_moments import select_covariates
from pyrelfac.common.arrays import Array
from pyrelfac.models.factor.equations import compute_covariate_covariance
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.syntax.expressions import quote

type Matrix = Literal["path", "covariance", "intercept", "threshold"]


@dataclass(frozen=True)
class Entry:
    """A cell of one of the model's matrices, named as in model text."""

    lhs: str
    op: str
    rhs: str
    matrix: Matrix
    row: int
    # A path's predictor, a covariance's second variable, or a threshold's index.
    column: int = 0
    value: float = 0.0
    # "omitted" is fixed by default, and "fixed" by the model text.
    status: Literal["free", "fixed", "omitted"] = "omitted"
    # Entries with one label are equal.
    label: Hashable = None


class PathModel:
    """The matrices of `spec`, given the posterior `means` of its reported parameters by name."""

    def __init__(self, spec: FactorSpec, means: Mapping[str, float]) -> None:
        self.spec, self._means = spec, means
        self._names = [x.name for x in spec.covariates] + [quote(x.name) for x in spec.items]
        self._names += [quote(x.name) for x in spec.factors]
        first_item = len(spec.covariates)
        self.items = range(first_item, first_item + len(spec.items))
        self._factors = range(self.items.stop, len(self._names))
        outcomes = [i for i, x in zip(self._factors, spec.factors, strict=True) if x.observed]
        self._latent = [i for i in self._factors if i not in outcomes]
        # In the order of `get_variables`.
        self.observed = [*select_covariates(spec), *self.items, *outcomes]
        for members in spec.design.members:
            for c, term in members.items():
                self._names[c] = str(term)
        self.entries = [*self._iterate_parameters(), *self._iterate_factor_variances()]
        self._fill_matrices()
        self.entries += self._list_omitted_entries()

    def _fill_matrices(self) -> None:
        spec, size = self.spec, len(self._names)
        scales, count = np.array([x.scale for x in spec.covariates]), len(spec.covariates)
        self._paths, self._residuals = np.zeros((2, size, size))
        self._residuals[:count, :count] = np.outer(scales, scales) * np.reshape(
            compute_covariate_covariance(spec), (count, count)
        )
        self._residuals[self.items, self.items] = [
            self._means[f"{x.name} ~~ {x.name}"] for x in spec.items
        ]
        intercepts = np.pad(scales * spec.covariate_means, (0, size - count))
        # An outcome predicts other variables by its deviation from the pooled mean.
        intercepts[self._factors] = [-x.center * x.observed for x in spec.factors]
        for x in self.entries:
            if x.matrix == "path":
                self._paths[x.row, x.column] = x.value
            elif x.matrix == "covariance":
                self._residuals[x.row, x.column] = self._residuals[x.column, x.row] = x.value
            elif x.matrix == "intercept":
                intercepts[x.row] += x.value
        self._effects = np.linalg.inv(np.eye(size) - self._paths)
        self.mean = self._effects @ intercepts
        self.covariance = self._effects @ self._residuals @ self._effects.T
        self.sd = np.sqrt(np.diag(self.covariance))

    def _iterate_parameters(self) -> Iterator[Entry]:
        item, factor = self.items.start, self._factors.start
        cells: dict[str, tuple[Matrix, int, int]] = {
            "loading": ("path", item, factor),
            "item_slope": ("path", item, 0),
            "path": ("path", factor, factor),
            "factor_slope": ("path", factor, 0),
            "residual_correlation": ("covariance", item, item),
            "log_sd": ("covariance", item, item),
            "correlation": ("covariance", factor, factor),
            "intercept": ("intercept", item, 0),
            "outcome_mean": ("intercept", factor, 0),
            "factor_mean": ("intercept", factor, 0),
            "threshold": ("threshold", item, 0),
        }
        for p in (p for p in self.spec.parameters if p.kind in cells):
            matrix, row, column = cells[p.kind]
            row, column = row + p.row, column + (p.row if p.kind == "log_sd" else p.column)
            if row < len(self._names):
                rhs = self._names[column] if p.op == "~" else p.rhs and quote(p.rhs)
                yield Entry(
                    *(quote(p.lhs), p.op, rhs, matrix, row, column, self._means[p.name]),
                    status="free" if p.fixed is None else "fixed",
                    label=p.label if p.fixed is None else None,
                )

    def _iterate_factor_variances(self) -> Iterator[Entry]:
        for f, (i, x) in enumerate(zip(self._factors, self.spec.factors, strict=True)):
            is_free = x.residual_variance is None and (x.observed or x.variance is None)
            yield replace(
                self._make_covariance(i, i),
                value=self._means[f"{x.name} ~~ {x.name}"],
                status="free" if is_free else self._get_status(self._make_covariance(i, i)),
                label=self.spec.variance_labels.get(f),
            )

    def _make_covariance(self, i: int, j: int) -> Entry:
        return Entry(self._names[i], "~~", self._names[j], "covariance", j, i)

    def _get_status(self, x: Entry) -> Literal["fixed", "omitted"]:
        names = {(x.lhs, x.rhs), (x.rhs, x.lhs)} if x.op == "~~" else {(x.lhs, x.rhs)}
        return "fixed" if any((a, x.op, b) in self._fixed_rows for a, b in names) else "omitted"

    @cached_property
    def _fixed_rows(self) -> set[tuple[str, str, str]]:
        rows = (row for row in self.spec.parsed.rows if row.fixed is not None)
        return {(quote(x.lhs), x.op, ":".join(map(quote, x.rhs_names))) for x in rows}

    def _list_omitted_entries(self) -> list[Entry]:
        names, items, factors = self._names, self.items, self._factors
        entries = [
            Entry(names[f], "=~", names[j], "path", j, f) for f, j in product(self._latent, items)
        ]
        # An error of variance 0 can't covary.
        errors = [j for j in items if self._residuals[j, j] > 0]
        entries += [
            self._make_covariance(*pair) for x in (errors, factors) for pair in combinations(x, 2)
        ]
        # A first predictor would also remove a factor's default covariances.
        regressed = [f for f in factors if self._paths[f].any()]
        covariates = [i for i in self.observed if i < items.start]
        ancestors = np.linalg.matrix_power(
            np.eye(len(names), dtype=bool) | (self._paths != 0), len(names)
        )
        regressions = [*product([*items, *regressed], covariates), *product(regressed, factors)]
        entries += [
            Entry(names[i], "~", names[j], "path", i, j)
            for i, j in regressions
            if not ancestors[j, i]
        ]
        # Each of these is 0 or 1 in every group, if `group_equal` has its option.
        defaults = [("means", Entry(names[f], "~1", "", "intercept", f)) for f in self._latent]
        for j in items:
            variance = replace(self._make_covariance(j, j), value=self._residuals[j, j])
            defaults += [("intercepts", Entry(names[j], "~1", "", "intercept", j))]
            defaults += [("residuals", variance)]
        for option, x in defaults:
            is_tied = option in self.spec.options.get("group_equal", ())
            is_default = self._get_status(x) == "omitted"
            entries.append(replace(x, label=(option, x.lhs)) if is_tied and is_default else x)
        present = {(x.matrix, x.row, x.column) for x in self.entries}
        return [
            replace(x, status=self._get_status(x))
            for x in entries
            if (x.matrix, x.row, x.column) not in present
        ]

    def differentiate(self, x: Entry) -> tuple[Array, Array, float]:
        """Return (u, v, c): `x` adds u v' + v u' to `covariance` and c u to `mean`, per unit."""
        u = self._effects[:, x.row]
        if x.matrix == "path":
            return u, self.covariance[:, x.column], self.mean[x.column]
        if x.matrix == "covariance":
            return u, self._effects[:, x.column] / (1 + (x.row == x.column)), 0.0
        return u, np.zeros_like(u), float(x.matrix == "intercept")

    def get_standardizer(self, x: Entry) -> float:
        """Return the factor that takes a change in `x` to the scale of ``std_all``."""
        if x.matrix == "path":
            return float(self.sd[x.column] / self.sd[x.row])
        if x.matrix != "covariance" or x.row == x.column:
            return float(self.sd[x.row] ** -(1.0 + (x.matrix == "covariance")))
        return float((self._residuals[x.row, x.row] * self._residuals[x.column, x.column]) ** -0.5)
