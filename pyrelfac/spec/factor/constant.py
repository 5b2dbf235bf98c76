"""The constant-reliability counterpart of a factor model."""

from dataclasses import replace

from pyrelfac.spec.base import drop_reliabilities
from pyrelfac.spec.factor.level_rows import get_sd_formulas
from pyrelfac.spec.factor.nuisance import build_default_style
from pyrelfac.spec.factor.two_level import build_spec
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.prior_table import (
    DEFAULT_PRIORS,
    assign_priors,
    find_matching_parameters,
    read_priors,
)


def build_constant_factor_spec(spec: FactorSpec) -> FactorSpec:
    """Drop the rel() lines, and keep the rows, items, priors and all else that varies."""
    parsed = spec.parsed
    if spec.style_index is not None and parsed.style is None:
        parsed = replace(parsed, style=build_default_style(parsed, [f.name for f in spec.factors]))
    if spec.cluster_column:
        parsed = replace(parsed, factor_sds=get_sd_formulas(parsed))
    options = {name: value for name, value in spec.options.items() if name != "priors"}
    # A saved fit may omit columns outside the model.
    options["missing"] = {k: v for k, v in options["missing"].items() if k in spec.data.columns}
    if partial := options.get("group_partial"):
        options["group_partial"] = [
            name for name in partial if not name.lstrip().startswith("rel(")
        ]
    constant = build_spec(drop_reliabilities(parsed), spec.data, validate_data=False, **options)
    priors = {
        key: prior
        for key, prior in spec.options["priors"].items()
        if key in DEFAULT_PRIORS or find_matching_parameters(key, constant.parameters)
    }
    references = constant.preprocessing.reference_levels
    return replace(
        constant,
        parameters=assign_priors(constant.parameters, read_priors(priors), {}),
        options=constant.options | {"priors": priors},
        preprocessing=replace(spec.preprocessing, reference_levels=references),
    )
