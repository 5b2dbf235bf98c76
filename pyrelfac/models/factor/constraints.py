"""The parameters, factor SDs and factor means that fixed values and labels determine.

Parameters are standardized, and constraints hold in the data's units. A derived value may leave its
support, such as a correlation beyond 1. The log density is then NaN, which truncates the prior.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from pyrelfac.common.linalg import Vector, dot, identity
from pyrelfac.common.ops import Value
from pyrelfac.models.factor.equations import compute_covariate_covariance, compute_own_sds
from pyrelfac.models.factor.structural import StructuralModel
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.parameters import Parameter, ParameterKind

STRUCTURAL_KINDS: tuple[ParameterKind, ...] = ("correlation", "path", "factor_slope")

# An error variance fixed at 0 is computed with this SD, in units of the item's. The model's moments
# change by a millionth, and the item keeps a density.
EXACT_ITEM_SD = 1e-3

# The value in the data's units of each label so far.
type LabelValues = dict[str | None, Value]


def get_raw_units(spec: FactorSpec, p: Parameter, factor_sds: Vector) -> tuple[Value, Value]:
    """Return the offset and scale that take the standardized value of `p` to the data's units."""
    match p.kind:
        case "intercept" | "outcome_mean" | "factor_mean":
            variable = spec.items[p.row] if p.kind == "intercept" else spec.factors[p.row]
            return variable.center, variable.scale
        case "log_sd":
            return np.log(spec.items[p.row].scale), 1.0
        case "outcome_sd" | "disturbance_sd":
            return 0.0, spec.factors[p.row].scale
        case "gp_length_scale" if (c := spec.smooths[p.row].covariate) is not None:
            return 0.0, spec.covariates[c].scale
        case "loading" | "path" | "rel_path":
            predictor_sd = factor_sds[p.column]
        case "item_slope" | "factor_slope" | "rel_slope":
            predictor_sd = spec.covariates[p.column].scale
        case _:
            return 0.0, 1.0
    if p.kind in ("loading", "item_slope"):
        return 0.0, spec.items[p.row].scale / predictor_sd
    return 0.0, (factor_sds[p.row] if p.kind in ("path", "factor_slope") else 1.0) / predictor_sd


def find_free_rows(spec: FactorSpec, known_labels: set[str | None]) -> dict[int, Parameter]:
    """Find the rows of one block that are sampled, and add their labels to `known_labels`."""
    marker_rows = _order_marker_rows(spec)
    free, covered = {i: p for i, p, is_free in marker_rows if is_free}, {x[0] for x in marker_rows}
    known_labels.update(p.label for p in free.values())
    tied_outcomes = _find_tied_factors(spec, known_labels)
    signs = {p.label: p.sign for p in spec.parameters if p.label and p.sign}
    # A label's first row, in the order of `resolve_block`, is its free one.
    for i, p in sorted(enumerate(spec.parameters), key=lambda row: _get_rank(row[1])):
        is_derived = p.fixed is not None or (p.label is not None and p.label in known_labels)
        if i not in covered and not is_derived:
            if not (p.kind == "outcome_sd" and p.row in tied_outcomes):
                free[i] = replace(p, sign=signs.get(p.label or "", p.sign))
            known_labels.add(p.label)
    return free


def _get_rank(p: Parameter) -> int:
    return p.row if p.kind in STRUCTURAL_KINDS else 0


def _find_tied_factors(spec: FactorSpec, known_labels: set[str | None]) -> set[int]:
    """Find the factors whose disturbance's variance is fixed, or equal to an earlier one."""
    tied = {f for f, factor in enumerate(spec.factors) if factor.residual_variance is not None}
    for f, label in spec.variance_labels.items():
        tied |= {f} if label in known_labels else set()
        known_labels.add(label)
    return tied


def _order_marker_rows(spec: FactorSpec) -> list[tuple[int, Parameter, bool]]:
    """Order the loadings that set their factors' SDs, or follow from them, and mark the free ones.

    A raw loading is the standardized one times the indicator's SD over the factor's. The
    standardized one is free unless both the raw loading and the factor's SD are known.
    """
    if not spec.has_marker_parameters:
        return []
    pending = sorted(spec.get_parameters("loading"), key=lambda row: not row[1].sign)
    known_sds = {f for f, factor in enumerate(spec.factors) if factor.variance is not None}
    known_labels: set[str | None] = set()
    ordered = []
    while pending:
        i, p = row = next(
            (i, p)
            for i, p in pending
            if p.fixed is not None or p.label in known_labels or p.column in known_sds
        )
        pending.remove(row)
        if p.column not in known_sds:
            # It sets its factor's SD, which is positive, so only its size is free.
            p = replace(p, sign=p.sign or spec.items[p.row].key)
        is_known = p.fixed is not None or p.label in known_labels
        ordered.append((i, p, not (is_known and p.column in known_sds)))
        known_sds.add(p.column)
        known_labels |= {p.label} - {None}
    paths = [(i, p) for i, p in spec.get_parameters("path") if p.op == "=~" and p.fixed is not None]
    return ordered + [(i, p, True) for i, p in paths[::-1] if p.column not in known_sds]


@dataclass
class BlockValues:
    """One group's standardized `values`, a value for each row of ``spec.parameters``."""

    spec: FactorSpec
    values: Vector
    # In the data's units.
    factor_sds: Vector = field(default_factory=list)
    # The `FACTOR_MOMENTS`, end to end.
    moments: Vector = field(default_factory=list)


def resolve_block(block: BlockValues, free: Iterable[int], labels: LabelValues) -> None:
    """Fill in the rows of `block` that are not `free`, and its factor SDs."""
    _Resolver(block, set(free), labels).resolve()


def compute_factor_moments(block: BlockValues, reference: BlockValues) -> Vector:
    """Compute the `FACTOR_MOMENTS` of `block`. Those of `reference` must be known, unless equal."""
    spec, sds = block.spec, block.factor_sds
    means: Vector = [0.0] * len(sds)
    rows = spec.get_parameters("factor_mean", "outcome_mean", "path", "factor_slope")
    for i, p in sorted(rows, key=lambda row: row[1].row):
        if p.kind in ("path", "factor_slope"):
            predictors = means if p.kind == "path" else spec.covariate_means
            means[p.row] = dot([block.values[i]], [predictors[p.column]], means[p.row])
        else:
            # An outcome's mean is measured from the pooled sample's.
            factor = spec.factors[p.row]
            intercept = factor.scale * block.values[i] + (0.0 if factor.observed else factor.center)
            means[p.row] = means[p.row] + intercept / sds[p.row]
    if block is reference:
        return [*means, *means, *[1.0] * len(means)]
    ratios = [other / sd for other, sd in zip(reference.factor_sds, sds, strict=True)]
    shifted = [dot([mean], [x]) for mean, x in zip(reference.moments, ratios, strict=False)]
    return [*means, *shifted, *ratios]


class _Resolver:
    def __init__(self, block: BlockValues, free: set[int], labels: LabelValues) -> None:
        self._spec, self._values, self._free, self._labels = block.spec, block.values, free, labels
        self._sds = block.factor_sds
        self._sds += [x.variance and float(np.sqrt(x.variance)) for x in self._spec.factors]

    def resolve(self) -> None:
        spec = self._spec
        self._resolve_markers()
        self._resolve_structure()
        for i, p in enumerate(spec.parameters):
            if p.kind not in (*STRUCTURAL_KINDS, "outcome_sd", "residual_correlation"):
                self._resolve_row(i, p, *get_raw_units(spec, p, self._sds))
        log_sds = {p.row: self._values[i] for i, p in spec.get_parameters("log_sd")}
        for i, p in spec.get_parameters("residual_correlation"):
            sds = [spec.items[j].scale * np.exp(log_sds.get(j, 0.0)) for j in (p.row, p.column)]
            self._resolve_row(i, p, 0.0, sds[0] * sds[1])
        self._require_ordered_thresholds()

    def _get_raw(self, p: Parameter) -> Value:
        if p.fixed is None:
            return self._labels[p.label]
        if p.kind != "log_sd":
            return p.fixed
        return np.log(np.sqrt(p.fixed) or EXACT_ITEM_SD * self._spec.items[p.row].scale)

    def _resolve_row(self, i: int, p: Parameter, offset: Value, scale: Value) -> None:
        if i not in self._free:
            self._values[i] = (self._get_raw(p) - offset) / scale
        elif p.label and p.label not in self._labels:
            self._labels[p.label] = offset + scale * self._values[i]

    def _resolve_markers(self) -> None:
        for i, p, is_free in _order_marker_rows(self._spec):
            if self._sds[p.column] is None:
                unit = self._sds[p.row] if p.kind == "path" else self._spec.items[p.row].scale
                self._sds[p.column] = abs(self._values[i] * unit / self._get_raw(p))
                self._values[i] = self._get_raw(p) * self._sds[p.column] / unit
            elif is_free:
                self._resolve_row(i, p, *get_raw_units(self._spec, p, self._sds))

    def _resolve_structure(self) -> None:
        """Take each factor in turn: its SD, its paths, and its correlations with earlier ones."""
        spec = self._spec
        correlation = identity(len(spec.factors) + len(spec.rel_names))
        for i, p in spec.get_parameters("group_sd"):
            self._resolve_row(i, p, 0.0, 1.0)
        shares = compute_own_sds(spec, self._values)

        def set_correlation(i: int, p: Parameter) -> None:
            value = self._values[i] * (shares[p.row] * shares[p.column])
            correlation[p.row][p.column] = correlation[p.column][p.row] = value

        for i, p in spec.get_parameters("correlation"):
            set_correlation(i, p)
        structure = StructuralModel(correlation, compute_covariate_covariance(spec))
        own_sds = {p.row: i for i, p in spec.get_parameters("disturbance_sd", "outcome_sd")}
        disturbance_sds: Vector = []
        for f, factor in enumerate(spec.factors):
            rows = [x for x in spec.get_parameters("path", "factor_slope") if x[1].row == f]
            own, label = own_sds.get(f), spec.variance_labels.get(f)
            if factor.observed and own in self._free:
                self._sds[f] = factor.scale * self._values[own_sds[f]]
            elif own in self._free:
                sd = factor.scale * self._values[own_sds[f]]
                self._sds[f] = self._compute_total_sd(structure, rows, sd)
            elif factor.observed or self._sds[f] is None:
                sd = np.sqrt(factor.residual_variance or self._labels[label])
                self._sds[f] = self._compute_total_sd(structure, rows, sd)
                if own is not None:
                    self._values[own] = self._sds[f] / factor.scale
            for i, p in rows:
                self._resolve_row(i, p, *get_raw_units(spec, p, self._sds))
            structure.add(*self._arrange((p, self._values[i]) for i, p in rows))
            disturbance_sds.append(self._sds[f] * structure.disturbance_sd[f])
            if label:
                self._labels.setdefault(label, disturbance_sds[f] * disturbance_sds[f])
            for i, p in (x for x in spec.get_parameters("correlation") if x[1].row == f):
                first, second = (disturbance_sds[k] * shares[k] for k in (f, p.column))
                self._resolve_row(i, p, 0.0, first * second)
                set_correlation(i, p)

    def _arrange(self, pairs: Iterable[tuple[Parameter, Value]]) -> tuple[Vector, Vector]:
        paths, slopes = [0.0] * len(self._spec.factors), [0.0] * len(self._spec.covariates)
        for p, value in pairs:
            (paths if p.kind == "path" else slopes)[p.column] = value
        return paths, slopes

    def _compute_total_sd(
        self, structure: StructuralModel, rows: list[tuple[int, Parameter]], disturbance_sd: Value
    ) -> Value:
        """Solve for the SD of a factor whose free paths are standardized, and the others raw."""
        if not rows:
            return disturbance_sd
        unit_sds = [1.0 if f == rows[0][1].row else sd for f, sd in enumerate(self._sds)]
        standardized = [(p, self._values[i]) for i, p in rows if i in self._free]
        raw = [
            (p, self._get_raw(p) / get_raw_units(self._spec, p, unit_sds)[1])
            for i, p in rows
            if i not in self._free
        ]
        (share, slope), (variance, covariance), (joint, _) = (
            structure.compute_moments(*self._arrange(pairs))
            for pairs in (standardized, raw, standardized + raw)
        )
        # sd² = Var(sd·standardized + raw + disturbance) is a quadratic in sd.
        linear = 0.5 * (joint - share - variance) + disturbance_sd * slope
        constant = variance + disturbance_sd * (2.0 * covariance + disturbance_sd)
        return (linear + np.sqrt(linear * linear + (1.0 - share) * constant)) / (1.0 - share)

    def _require_ordered_thresholds(self) -> None:
        """Make a threshold NaN if a constraint has put it below the one before."""
        values, rows = self._values, self._spec.get_parameters("threshold")
        for i, p in rows:
            if p.column and not self._free.issuperset((i - 1, i)):
                root = np.sqrt(values[i] - values[i - 1])
                values[i] = values[i] + (root - np.sqrt(root * root))
