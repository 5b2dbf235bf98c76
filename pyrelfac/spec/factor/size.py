"""Reject large unidentified models by counting, before their parameter table is built."""

import math

from pyrelfac.spec.factor.roles import VariableRoles
from pyrelfac.syntax.tree import ParsedModel

# Up to this many parameters, the rank test is fast, and its message is more specific.
_MAX_UNCOUNTED_PARAMETERS = 200


def validate_parameter_count(model: ParsedModel, roles: VariableRoles) -> None:
    """Validate that a lower bound of the free parameters doesn't exceed the moment count."""
    rows = [*roles.loadings, *roles.paths]
    parameter_count = len({row.label or row for row in rows if row.fixed is None})
    dependent = {row.rhs for row in roles.loadings} | {r.lhs for r in (*roles.paths, *roles.slopes)}
    exogenous = set(roles.latent) - dependent
    parameter_count += math.comb(len(exogenous), 2) - sum(
        row.op == "~~"
        and row.fixed is not None
        and row.lhs != row.rhs
        and {row.lhs, row.rhs} <= exogenous
        for row in model.rows
    )
    variable_count = len(roles.items) + len(roles.outcomes) + len(roles.covariates)
    moment_count = math.comb(variable_count + 1, 2)
    if roles.loadings and parameter_count > max(moment_count, _MAX_UNCOUNTED_PARAMETERS):
        raise roles.loadings[-1].lhs_position.make_error(
            f"The model is not identified: its {len(roles.latent):,} factors have at least "
            f"{parameter_count:,} free parameters, but its {variable_count:,} observed variables "
            f"have only {moment_count:,} variances and covariances.",
            "Remove factors, or add items.",
        )
