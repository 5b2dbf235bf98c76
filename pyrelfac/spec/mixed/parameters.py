"""The rows of a mixed model's parameter table."""

from collections.abc import Iterator

from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.spec.parameters import Parameter, ParameterKind
from pyrelfac.spec.prior_table import MIXED_DEFAULT_PRIORS


def list_parameters(spec: MixedSpec) -> Iterator[Parameter]:
    """Yield every parameter that the terms of `spec` need, with its default prior."""
    y, family = spec.outcome.name, spec.outcome.family

    def make_row(
        kind: ParameterKind, rhs: str, i: int, j: int = 0, g: int | None = None, op: str = "~"
    ) -> Parameter:
        lhs = f"rel({y})" if kind.startswith("rel_") else y
        return Parameter(kind, lhs, op, rhs, i, j, MIXED_DEFAULT_PRIORS[kind], grouping=g)

    for i, name in enumerate(spec.mean.names):
        if (i, name) != (0, "1"):
            yield make_row("slope", name, i)
        elif not family.has_thresholds:
            yield make_row("intercept", "", i, op="~1")
    for i, name in enumerate(spec.rel.names):
        if i or not family.has_thresholds:
            yield make_row("rel_slope", name, i) if i else make_row("log_sd", y, i, op="~~")
    if family.has_thresholds:
        for k in range(len(spec.outcome.levels) - 1):
            yield make_row("threshold", f"t{k + 1}", 0, k, op="|")
    elif kind := family.shape_kind:
        yield Parameter(kind, f"error({y})", "~", kind, 0, 0, MIXED_DEFAULT_PRIORS[kind])
    for i, smooth in enumerate(spec.smooths):
        lhs, rhs = f"rel({y})" if smooth.is_rel else y, f"gp({smooth.covariate})"
        for gp_kind in ("gp_amplitude", "gp_length_scale"):
            name, prior = f"{rhs}.{gp_kind.removeprefix('gp_')}", MIXED_DEFAULT_PRIORS[gp_kind]
            yield Parameter(gp_kind, lhs, "~", name, i, 0, prior)
    for g, grouping in enumerate(spec.groupings):
        for i, name in enumerate(grouping.names):
            sd_kind: ParameterKind = "rel_sd" if i < len(grouping.rel) else "group_sd"
            yield make_row(sd_kind, f"sd({name.removeprefix(f'rel({y}) ~ ')})", i, i, g)
        correlated = [x for x in enumerate(grouping.names) if x[1] not in grouping.uncorrelated]
        for k, (i, name) in enumerate(correlated):
            for j, other in correlated[:k]:
                pair = (name, other) if j < len(grouping.rel) <= i else (other, name)
                yield make_row("correlation", "cor({}, {})".format(*pair), i, j, g)
