"""The syntax tree of a model, independent of any data.

The entry point is::

    from pyrelfac.syntax import parse_model

    parse_model(text: str) -> ParsedModel      # or raises ModelSyntaxError

Every node has a `position`: ``position.make_error(message, hint)`` is a ModelSyntaxError
with line, column and caret, and ``position.format_error(message, hint)`` returns the same text.
Equality ignores positions. Names are stored without their backticks.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from pyrelfac.syntax.expressions import (
    Call,
    Expression,
    Name,
    Node,
    Number,
    find_names,
    format_expression,
    quote,
)
from pyrelfac.syntax.position import Position

# The name of the response-style factor.
STYLE = "style()"


@dataclass(frozen=True)
class GroupModifier:
    """One group's entries of the ``c(...)`` modifiers of a row."""

    fixed: float | None = None
    label: str | None = None
    free_na: bool = False


@dataclass(frozen=True)
class Row(Node):
    """A row of lavaan's parameter table. No two rows specify the same parameter.

    ``~~`` pairs keep their source order. An intercept has op ``~1`` and an empty `rhs`. A
    threshold has op ``|`` and a `rhs` such as ``t2``.
    """

    lhs: str
    op: Literal["=~", "~~", "~", "~1", "|"]
    rhs: str
    fixed: float | None = None
    label: str | None = None
    free_na: bool = False
    # ("age", "sex") for `g ~ age:sex`, whose rhs is "age:sex". Empty for a plain name.
    interaction: tuple[str, ...] = ()
    # The span of the left-hand name. `position` is that of the right-hand term with its modifiers.
    lhs_position: Position = field(default=Position(), compare=False, repr=False)
    # With a ``c(...)`` modifier, each group's `fixed`, `label` and `free_na`.
    by_group: tuple[GroupModifier, ...] = ()
    # True for ``f ~ (1 | site)``, whose rhs is "site".
    is_random_intercept: bool = False

    @property
    def rhs_names(self) -> tuple[str, ...]:
        """The factors or columns on the right-hand side."""
        return self.interaction or (() if self.op in ("~1", "|") else (self.rhs,))

    @property
    def key(self) -> Hashable:
        """A key that is equal for rows that specify the same parameter."""
        if self.op == "~~":
            return frozenset((self.lhs, self.rhs))
        return (
            self.lhs,
            self.op,
            frozenset(self.interaction or (self.rhs,)),
            self.is_random_intercept,
        )

    @property
    def labels(self) -> set[str]:
        """The row's labels, in any group."""
        return {label for label in (self.label, *(x.label for x in self.by_group)) if label}


@dataclass(frozen=True)
class RowBlock(Node):
    """The rows after a header such as ``group: Pasteur`` or ``level: 2``."""

    kind: Literal["group", "level"]
    name: str
    rows: tuple[Row, ...] = ()


@dataclass(frozen=True)
class Variable:
    """A name, or a transform of names: ``age``, ``C(sex)``, ``I(age^2)``, ``poly(x, 2)``."""

    expression: Name | Call

    @property
    def position(self) -> Position:
        return self.expression.position

    @property
    def name(self) -> str | None:
        """The name, or None if the variable is a transform."""
        return self.expression.name if isinstance(self.expression, Name) else None

    @property
    def transform(self) -> str | None:
        """The outermost function, if any. ``C`` is always outermost, with one name as argument."""
        return self.expression.function if isinstance(self.expression, Call) else None

    @property
    def names(self) -> tuple[str, ...]:
        """The distinct names that it references."""
        return tuple(dict.fromkeys(node.name for node in find_names(self.expression)))

    def code(self, aliases: Mapping[str, str]) -> str:
        """Generate code for formulae, replacing each name by its alias to exclude user text.

        The code may call formulae's C, I, scale, center, poly and bs, and `expressions.FUNCTIONS`.
        """
        return format_expression(self.expression, aliases)

    def __str__(self) -> str:
        return format_expression(self.expression)


@dataclass(frozen=True)
class Term:
    """One variable, or the interaction of several distinct variables."""

    variables: tuple[Variable, ...]

    @property
    def position(self) -> Position:
        return self.variables[0].position

    @property
    def name(self) -> str | None:
        """The name, if the whole term is one untransformed name (as a latent factor must be)."""
        return self.variables[0].name if len(self.variables) == 1 else None

    @property
    def names(self) -> tuple[str, ...]:
        """The distinct names that it references."""
        return tuple(dict.fromkeys(name for v in self.variables for name in v.names))

    def __str__(self) -> str:
        return ":".join(map(str, self.variables))


@dataclass(frozen=True)
class GPTerm(Node):
    """A ``gp(name, m=20)`` term, never part of an interaction. `m` is None if omitted."""

    name: str
    m: int | None = None

    def __str__(self) -> str:
        return f"gp({quote(self.name)}{'' if self.m is None else f', m={self.m}'})"


@dataclass(frozen=True)
class GroupTerm(Node):
    """A ``(1 + x | group)`` term: correlated random effects of a grouping column.

    Only a mixed model has ``||``, ``a:b`` and ``a/b``, which is one term for ``a`` and one for
    ``a:b``. A formula has at most one term per `group`.
    """

    group: str
    intercept: bool = True
    terms: tuple[Term, ...] = ()
    is_correlated: bool = True
    # ("a", "b") for `a:b`, whose `group` is "a:b". Empty for one column.
    combination: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The grouping columns."""
        return self.combination or (self.group,)

    def __str__(self) -> str:
        effects = " + ".join([str(int(self.intercept)), *map(str, self.terms)])
        bar = "|" if self.is_correlated else "||"
        return f"({effects} {bar} {':'.join(map(quote, self.columns))})"


@dataclass(frozen=True)
class Formula(Node):
    """``rel(lhs) ~ ...``, or a mixed model's ``lhs ~ ...``, expanded and deduplicated.

    A name may occur in both `terms` and `gps`. `intercept` is False only after ``0 +`` or ``- 1``,
    which is invalid in a rel() line. `position` is the span of `lhs`.
    """

    lhs: str
    intercept: bool = True
    terms: tuple[Term, ...] = ()
    gps: tuple[GPTerm, ...] = ()
    groups: tuple[GroupTerm, ...] = ()
    # Only in a mixed model: its offset() calls, and whether the left is log(y) or k | trials(n).
    offsets: tuple[Call, ...] = ()
    is_log: bool = False
    trials: Name | Number | None = None

    @property
    def left_text(self) -> str:
        """The left-hand side of a mixed model, as text."""
        name = f"log({quote(self.lhs)})" if self.is_log else quote(self.lhs)
        return f"{name} | trials({format_expression(self.trials)})" if self.trials else name

    @property
    def linear_terms(self) -> list[Term]:
        """The distinct linear terms: that of each GP, and then `terms`."""
        of_gps = [Term((Variable(Name(gp.name, position=gp.position)),)) for gp in self.gps]
        return list(dict.fromkeys([*of_gps, *self.terms]))

    @property
    def names(self) -> dict[str, Position]:
        """Each right-hand name, grouping column and column of trials, with one of its positions."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms)]
        nodes = [node for t in terms for v in t.variables for node in find_names(v.expression)]
        nodes += [node for x in (*self.offsets, self.trials) if x for node in find_names(x)]
        return (
            {node.name: node.position for node in nodes}
            | {gp.name: gp.position for gp in self.gps}
            | {name: group.position for group in self.groups for name in group.columns}
        )


@dataclass(frozen=True)
class Definition(Node):
    """A ``name := expression`` statement over row labels and earlier definitions."""

    name: str
    expression: Expression

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels and earlier definitions that it uses."""
        return tuple(dict.fromkeys(node.name for node in find_names(self.expression)))

    @property
    def text(self) -> str:
        """The expression without spaces, as lavaan prints it."""
        return format_expression(self.expression)


@dataclass(frozen=True)
class ParsedModel:
    """A factor model (`rows`, `definitions`) or a mixed model (`outcome`), with its rel() lines.

    The parser guarantees that each rel() names a factor (or the outcome) and has one formula, that
    no factor directly indicates or predicts itself, and that each definition's labels exist.
    Detecting a label that is also a column (``g ~ age*sex``) requires the data, so callers do that.
    """

    # With `blocks`, one row for each parameter that any of them has.
    rows: tuple[Row, ...] = ()
    reliabilities: tuple[Formula, ...] = ()
    # In dependency order.
    definitions: tuple[Definition, ...] = ()
    # Set if and only if the text is a mixed model; then there are no rows or definitions.
    outcome: Formula | None = None
    # The predictors of the response-style factor. Its `lhs` is `STYLE`.
    style: Formula | None = None
    text: str = field(default="", compare=False, repr=False)
    blocks: tuple[RowBlock, ...] = ()
    # The ``sd(f) ~ ...`` lines of a two-level model.
    factor_sds: tuple[Formula, ...] = ()
    # Columns that are modeled because a row states their mean, variance or covariance. The
    # specification sets them, and the parser does not.
    modeled_columns: tuple[str, ...] = ()

    @property
    def scale_formulas(self) -> dict[str, Formula]:
        """The formulas of the factors that scale responses: each ``rel(f)``, then ``style()``."""
        formulas = {f"rel({formula.lhs})": formula for formula in self.reliabilities}
        return formulas | ({STYLE: self.style} if self.style else {})

    @property
    def factors(self) -> tuple[str, ...]:
        """The latent factors, in order of first definition."""
        return tuple(dict.fromkeys(row.lhs for row in self.rows if row.op == "=~"))
