"""Apply lavaan's ``orthogonal=`` option to a parsed model."""

from dataclasses import replace
from itertools import combinations

from pyrelfac.syntax.printing import format_model
from pyrelfac.syntax.rows import merge_rows
from pyrelfac.syntax.tree import ParsedModel, Row


def fix_factor_covariances(model: ParsedModel) -> ParsedModel:
    """Fix at 0 each default covariance of two latent factors. Stated covariances are kept."""
    blocks = tuple(replace(block, rows=_add_zero_rows(block.rows)) for block in model.blocks)
    rows = merge_rows(row for block in blocks for row in block.rows) or _add_zero_rows(model.rows)
    model = replace(model, rows=rows, blocks=blocks)
    return replace(model, text=format_model(model))


def _add_zero_rows(rows: tuple[Row, ...]) -> tuple[Row, ...]:
    indicators = {row.rhs for row in rows if row.op == "=~"}
    positions = {r.lhs: r.lhs_position for r in rows if r.op == "=~" and r.lhs not in indicators}
    regressions = [row for row in rows if row.op == "~" and not row.is_random_intercept]
    regressed, predictors = {row.lhs for row in regressions}, {row.rhs for row in regressions}
    exogenous = [name for name in positions if name not in regressed]
    terminal = [name for name in positions if name in regressed - predictors]
    zero_rows = (
        Row(a, "~~", b, 0.0, position=positions[b], lhs_position=positions[a])
        for names in (exogenous, terminal)
        for a, b in combinations(names, 2)
    )
    return merge_rows([*rows, *zero_rows])
