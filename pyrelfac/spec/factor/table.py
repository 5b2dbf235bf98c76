"""The parameter table: a row for everything that the model estimates."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pyrelfac.common.messages import format_list
from pyrelfac.spec.design import Design
from pyrelfac.spec.factor.roles import VariableRoles
from pyrelfac.spec.factor.types import Grouping, Item, Smooth
from pyrelfac.spec.parameters import Parameter, ParameterKind
from pyrelfac.spec.prior_table import DEFAULT_PRIORS
from pyrelfac.syntax.tree import STYLE, ParsedModel, Row


@dataclass(frozen=True)
class ParameterTableBuilder:
    """Everything that decides the table's rows."""

    model: ParsedModel
    structure: VariableRoles
    items: Sequence[Item]
    design: Design
    # For each regressed name and each "rel(f)", its position in the design's formulas.
    formula_of: Mapping[str, int]
    smooths: Sequence[Smooth]
    groupings: Sequence[Grouping]
    anchors: Mapping[tuple[str, str], int]
    # The factors whose disturbance's SD is a parameter.
    free_sd_factors: Sequence[str] = ()
    has_style_mean: bool = False
    block: str | None = None

    def parameters(self) -> list[Parameter]:
        """The rows, kind by kind, with default priors."""
        rows = [
            *self._loadings(),
            *self._item_parameters(),
            *self._build_factor_rows(),
            *self._regressions(),
            *self._correlations(),
            *self._reliabilities(),
            *self._build_style_rows(),
            *self._build_error_shape_rows(),
        ]
        kinds = list(DEFAULT_PRIORS)
        return sorted(
            (replace(p, block=self.block) for p in rows), key=lambda p: kinds.index(p.kind)
        )

    def _index(self, name: str) -> int:
        names = self.structure.factors if name in self.structure.factors else self.structure.items
        return names.index(name)

    def _stated(self, op: str) -> dict[tuple[str, str], Row]:
        return {(row.lhs, row.rhs): row for row in self.model.rows if row.op == op}

    def _make(
        self,
        kind: ParameterKind,
        name: tuple[str, str, str],
        i: int,
        j: int = 0,
        row: Row | None = None,
    ) -> Parameter:
        prior = DEFAULT_PRIORS[kind]
        if kind in ("loading", "rel_loading", "intercept", "log_sd"):
            prior = self.items[i].response_type.default_priors.get(kind, prior)
        sign = self.anchors.get((name[0], name[2]), 0) if row and row.op == "=~" else 0
        label, fixed = (row.label, row.fixed) if row else (None, None)
        return Parameter(kind, *name, i, j, prior, label, fixed, sign)

    def _loadings(self) -> Iterator[Parameter]:
        for row in self.structure.loadings:
            kind: ParameterKind = "path" if row.rhs in self.structure.factors else "loading"
            name = row.lhs, "=~", row.rhs
            yield self._make(kind, name, self._index(row.rhs), self._index(row.lhs), row)

    def _item_parameters(self) -> Iterator[Parameter]:
        means, variances = self._stated("~1"), self._stated("~~")
        thresholds = self._stated("|")
        for j, item in enumerate(self.items):
            x, is_ordinal = item.name, item.response_type.is_ordinal
            for c in range(len(item.values) - 1):
                row = thresholds.get((x, f"t{c + 1}"))
                yield self._make("threshold", (x, "|", f"t{c + 1}"), j, c, row)
            # An ordinal item's latent response has an intercept of 0 and an error variance of 1.
            if not is_ordinal or ((row := means.get((x, ""))) and row.fixed != 0):
                yield self._make("intercept", (x, "~1", ""), j, row=means.get((x, "")))
            if not is_ordinal or ((row := variances.get((x, x))) and row.fixed != 1):
                yield self._make("log_sd", (x, "~~", x), j, row=variances.get((x, x)))
        for y in self.structure.outcomes:
            yield self._make("outcome_mean", (y, "~1", ""), self._index(y), row=means.get((y, "")))
            yield self._make("outcome_sd", (y, "~~", y), self._index(y))

    def _build_factor_rows(self) -> Iterator[Parameter]:
        for (f, _), row in self._stated("~1").items():
            if f in self.structure.latent and row.fixed != 0:
                yield self._make("factor_mean", (f, "~1", ""), self._index(f), row=row)
        for f in self.free_sd_factors:
            yield self._make("disturbance_sd", (f, "~~", f), self._index(f))

    def _regressions(self) -> Iterator[Parameter]:
        for row in self.structure.paths:
            name = row.lhs, "~", row.rhs
            yield self._make("path", name, self._index(row.lhs), self._index(row.rhs), row)
        for lhs in dict.fromkeys(row.lhs for row in self.structure.slopes):
            kind: ParameterKind = "factor_slope" if lhs in self.structure.factors else "item_slope"
            members = self.design.members[self.formula_of[lhs]]
            rows: dict[int, Row] = {}
            for row in (row for row in self.structure.slopes if row.lhs == lhs):
                own = [c for c, term in members.items() if set(term.names) == set(row.rhs_names)]
                if len(own) != 1 and (row.label or row.fixed is not None):
                    modifier = f"label {row.label}" if row.label else f"value {row.fixed:g}"
                    raise row.position.make_error(
                        f"The {modifier} would stand for {len(own)} slopes: "
                        f"{format_list(self.design.covariates[c].name for c in own)}.",
                        "Remove it, or make a 0/1 column for each level and modify those.",
                    )
                rows |= dict.fromkeys(own, row)
            for c in (c for c in members if c in rows):
                name = lhs, "~", self.design.covariates[c].name
                yield self._make(kind, name, self._index(lhs), c, rows[c])

    def _correlations(self) -> Iterator[Parameter]:
        factors = self.structure.factors
        stated = {frozenset(pair): row for pair, row in self._stated("~~").items()}
        pairs = {frozenset(pair): pair for pair in self._correlated_by_default()}
        pairs |= {key: (row.lhs, row.rhs) for key, row in stated.items() if len(key) == 2}
        for key, (a, b) in pairs.items():
            if key not in stated or stated[key].fixed != 0:
                kind: ParameterKind = "correlation" if a in factors else "residual_correlation"
                j, i = sorted(map(self._index, key))
                yield self._make(kind, (a, "~~", b), i, j, stated.get(key))
        formulas = self.model.reliabilities
        for r, formula in enumerate(formulas):
            u, i, named = f"rel({formula.lhs})", len(factors) + r, formula.names
            for factor in () if formula.lhs in named else self.structure.latent:
                if factor not in named:
                    yield self._make("correlation", (factor, "~~", u), i, self._index(factor))
            for s, other in enumerate(formulas[:r]):
                yield self._make("correlation", (f"rel({other.lhs})", "~~", u), i, len(factors) + s)

    def _correlated_by_default(self) -> Iterator[tuple[str, str]]:
        # As in lavaan, a path fixed at 0 still gives its ends their roles.
        rows = [row for row in self.model.rows if not row.is_random_intercept]
        indicators = {row.rhs for row in rows if row.op == "=~"}
        regressed = {row.lhs for row in rows if row.op == "~"}
        predictors = {row.rhs for row in rows if row.op == "~"}
        free = [
            f for f in (*self.structure.latent, *self.structure.outcomes) if f not in indicators
        ]
        yield from itertools.combinations(
            [f for f in free if f not in regressed and f in self.structure.latent], 2
        )
        terminal = [f for f in free if f in regressed and f not in predictors]
        yield from itertools.combinations(terminal, 2)

    def _reliabilities(self) -> Iterator[Parameter]:
        names = list(self.model.scale_formulas)
        factors, covariates = self.structure.factors, self.design.covariates
        for r, (lhs, formula) in enumerate(zip(names, self.model.reliabilities, strict=False)):
            for item in self.structure.get_items(formula.lhs):
                yield self._make("rel_loading", (lhs, "=~", item), self._index(item), r)
            for c in self.design.members[self.formula_of[lhs]]:
                yield self._make("rel_slope", (lhs, "~", covariates[c].name), r, c)
            for factor in (name for name in formula.names if name in factors):
                yield self._make("rel_path", (lhs, "~", factor), r, self._index(factor))
        gps = [gp for formula in self.model.reliabilities for gp in formula.gps]
        for s, (smooth, gp) in enumerate(zip(self.smooths, gps, strict=True)):
            lhs = names[smooth.reliability]
            yield self._make("gp_amplitude", (lhs, "~", f"gp({gp.name}).amplitude"), s)
            yield self._make("gp_length_scale", (lhs, "~", f"gp({gp.name}).length_scale"), s)
        for g, group in enumerate(self.groupings):
            lhs = (
                factors[group.factor or 0]
                if group.reliability is None
                else names[group.reliability]
            )
            yield self._make("group_sd", (lhs, "~", f"sd(1 | {group.column})"), g)

    def _build_style_rows(self) -> Iterator[Parameter]:
        if self.model.style is None:
            return
        r = len(self.model.reliabilities)
        yield self._make("style_loading", (STYLE, "=~", "thresholds"), r)
        if self.has_style_mean:
            yield self._make("style_mean", (STYLE, "~1", ""), r)
        for c in self.design.members[self.formula_of[STYLE]]:
            yield self._make("rel_slope", (STYLE, "~", self.design.covariates[c].name), r, c)
        row = len(self.structure.factors) + r
        for factor in self.structure.latent:
            yield self._make("correlation", (factor, "~~", STYLE), row, self._index(factor))

    def _build_error_shape_rows(self) -> Iterator[Parameter]:
        flexible = [(j, item) for j, item in enumerate(self.items) if item.errors != "normal"]
        # Free thresholds absorb skewness, and leave too little information for a tail per item.
        for j in [j for j, item in flexible if item.response_type.is_ordinal][:1]:
            yield self._make("error_tail", ("error()", "~", "tail"), j)
        for j, item in (pair for pair in flexible if not pair[1].response_type.is_ordinal):
            yield self._make("error_tail", (f"error({item.name})", "~", "tail"), j)
            yield self._make("error_skew", (f"error({item.name})", "~", "skew"), j)
