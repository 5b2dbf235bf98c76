"""The parameter table that every model type shares."""

from dataclasses import dataclass
from typing import Literal

from pyrelfac.common.priors import Prior

type ParameterKind = Literal[
    "loading",  # row: item, column: factor
    "intercept",  # row: item; an ordinal one only if its thresholds are constrained
    "slope",  # a mixed model's fixed effect
    "log_sd",  # row: as for an intercept
    "threshold",  # row: ordinal item, column: 0, 1, ... in increasing order
    "item_slope",  # row: item, column: covariate
    "residual_correlation",  # row > column, both items
    "path",  # row: factor, column: an earlier factor; also second-order loadings
    "factor_slope",  # row: factor, column: covariate
    "factor_mean",  # row: latent factor; its intercept
    "disturbance_sd",  # row: latent factor, if its scale follows from constraints
    "outcome_mean",  # row: observed factor; its intercept
    "outcome_sd",  # row: observed factor; its total SD
    "correlation",  # row > column: the disturbances and then each u, or a grouping's effects
    "rel_loading",  # row: item, column: reliability factor; negative
    "rel_slope",  # row: reliability or style factor, column: covariate
    "rel_path",  # row: reliability factor, column: factor
    "gp_amplitude",  # row: smooth
    "gp_length_scale",  # row: smooth
    "group_sd",  # row: a factor model's grouping, or a mixed model's effect on the mean
    "rel_sd",  # row: a mixed model's effect on reliability
    "style_loading",  # row: the style factor, which has the index after the reliability factors
    "style_mean",  # row: the style factor, outside the reference group
    "error_tail",  # row: an item; the first of the ordinal items, which share one
    "error_skew",  # row: an item that is not ordinal
    "nu",  # the degrees of freedom of a Student-t outcome
    "shift",  # a shifted lognormal outcome's shift, as a fraction of the smallest response
    "tail_ratio",  # an ex-Gaussian outcome's beta / sigma
]
# The prior of these kinds is on a positive value; for rel_loading, its absolute value.
POSITIVE_KINDS = (
    "disturbance_sd",
    "outcome_sd",
    "rel_loading",
    "gp_amplitude",
    "gp_length_scale",
    "group_sd",
    "rel_sd",
    "style_loading",
    "error_tail",
    "nu",
    "tail_ratio",
)


@dataclass(frozen=True)
class Parameter:
    """One row of the parameter table. A parameter without a row is zero.

    Its draws and its prior are on the standardized scale: standardized items and covariates, and
    factors of unit total variance. `fixed` and equal labels hold in the data's own units.
    """

    kind: ParameterKind
    lhs: str
    op: str
    rhs: str
    row: int
    column: int
    prior: Prior
    label: str | None = None
    # For a log_sd, the variance.
    fixed: float | None = None
    # +1 or -1 on the one loading or path that sets a factor's direction, else 0.
    sign: int = 0
    # In a mixed model, the grouping that an SD or a correlation belongs to.
    grouping: int | None = None
    # The name of its group or level, in a model that has several.
    block: str | None = None

    @property
    def name(self) -> str:
        """The parameter as users write it, such as ``visual =~ x1``."""
        return f"{self.lhs} {self.op} {self.rhs}".strip()

    @property
    def qualified_name(self) -> str:
        """The name with any group or level, such as ``visual =~ x1 [Pasteur]``."""
        return qualify_name(self.name, self.block)


def qualify_name(name: str, block: str | None) -> str:
    """Append the name of a group or level, if there is one."""
    return name if block is None else f"{name} [{block}]"
