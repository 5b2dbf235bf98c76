"""The functions that differ between factor models and mixed models, as one table.

Samplers are imported on first use, so that validating a model is fast. Fit classes import ArviZ,
so they are imported only after the chains have run.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyrelfac.analysis.factor import monitoring
from pyrelfac.analysis.mixed import parameters as mixed_parameters
from pyrelfac.api.options import GROUP_OPTIONS
from pyrelfac.models.backend import Backend
from pyrelfac.models.draws import Draws
from pyrelfac.models.factor.definition import define_factor_model
from pyrelfac.models.mixed import define_mixed_model
from pyrelfac.reporting.factor import describe_factor_model
from pyrelfac.reporting.mixed import describe_mixed_model
from pyrelfac.reporting.report import Report
from pyrelfac.sampling.diagnostics import Diagnostics, MonitoredQuantities
from pyrelfac.sampling.settings import Settings
from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.factor.constant import build_constant_factor_spec
from pyrelfac.spec.factor.two_level import build_spec
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.mixed import build as mixed_build
from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.syntax.orthogonal import fix_factor_covariances
from pyrelfac.syntax.tree import ParsedModel

# The draws, the sampler statistics and the diagnostics.
type Sampled[S: ModelSpec] = tuple[Draws[S], Mapping[str, NDArray], Diagnostics]


@dataclass(frozen=True)
class ModelType[S: ModelSpec]:
    """The steps from parsed text to a fit, for one type of model."""

    # Takes the parsed text, the data and any options of `Model`.
    build_spec: Callable[..., S]
    build_constant_spec: Callable[[S], S]
    define: Callable[[Backend, S], None]
    describe: Callable[[S], Report]
    get_monitored_quantities: Callable[[Draws[S]], MonitoredQuantities]
    sample: Callable[[S, Settings], Sampled[S]]
    get_fit_class_name: Callable[[S], str]

    def load_fit_class(self, spec: S) -> Any:
        """Import the class of the fits of `spec`."""
        return resolve_name(f"pyrelfac:{self.get_fit_class_name(spec)}")


def get_model_type(parsed: ParsedModel) -> ModelType[Any]:
    """Return the type of model that `parsed` defines."""
    return _MIXED if parsed.outcome else _FACTOR


def _build_factor_spec(
    parsed: ParsedModel, data: Any, family: str = "auto", orthogonal: Any = False, **options: Any
) -> FactorSpec:
    if not isinstance(orthogonal, bool | np.bool_):
        raise ValueError(f"orthogonal= takes True or False, not {orthogonal!r}.")
    if family != "auto":
        raise ValueError(
            "family= is for mixed models, which have no =~ line. In a factor model, choose "
            "the items' likelihood with ordered= and censored=."
        )
    return build_spec(fix_factor_covariances(parsed) if orthogonal else parsed, data, **options)


def _build_mixed_spec(
    parsed: ParsedModel,
    data: Any,
    ordered: Any = "auto",
    censored: Any = "auto",
    reverse: Any = "auto",
    std_lv: bool = True,
    errors: Any = "auto",
    response_style: Any = "auto",
    **options: Any,
) -> MixedSpec:
    if errors not in ("auto", "normal") or response_style not in ("auto", False):
        raise ValueError(
            "errors= and response_style= are for factor models. A mixed model's outcome has the "
            "distribution that family= names."
        )
    for name in (name for name in GROUP_OPTIONS if options.pop(name, None) is not None):
        raise ValueError(
            f"{name}= is for factor models. In a mixed model, write the column as a term, as in "
            "y ~ condition + (1 | id). To fit one regression as a path model, add y ~~ y."
        )
    if options.pop("orthogonal", False):
        raise ValueError("orthogonal= is for factor models. In a mixed model, write (x || id).")
    mixed_build.validate_no_factor_options(ordered, censored, reverse, std_lv)
    return mixed_build.build_mixed_spec(parsed, data, **options)


def _sample_factor_model(spec: FactorSpec, settings: Settings) -> Sampled[FactorSpec]:
    from pyrelfac.backends.tape.factor.posterior import sample_posterior

    return sample_posterior(spec, settings, _FACTOR.get_monitored_quantities)


def _sample_mixed_model(spec: MixedSpec, settings: Settings) -> Sampled[MixedSpec]:
    from pyrelfac.backends.tape.mixed.target import build_mixed_target
    from pyrelfac.sampling.sampler import sample_target

    posterior = build_mixed_target(spec)
    return sample_target(
        posterior.target, settings, posterior.collect, _MIXED.get_monitored_quantities
    )


# Not lambdas, which would make a `Model` unpicklable.
def _get_factor_fit_name(spec: FactorSpec) -> str:
    return "TwoLevelFit" if spec.cluster_column else "Fit"


def _get_mixed_fit_name(_: MixedSpec) -> str:
    return "MixedFit"


_FACTOR: ModelType[FactorSpec] = ModelType(
    build_spec=_build_factor_spec,
    build_constant_spec=build_constant_factor_spec,
    define=define_factor_model,
    describe=describe_factor_model,
    get_monitored_quantities=monitoring.get_monitored_quantities,
    sample=_sample_factor_model,
    get_fit_class_name=_get_factor_fit_name,
)
_MIXED: ModelType[MixedSpec] = ModelType(
    build_spec=_build_mixed_spec,
    build_constant_spec=mixed_build.build_constant_mixed_spec,
    define=define_mixed_model,
    describe=describe_mixed_model,
    get_monitored_quantities=mixed_parameters.get_monitored_quantities,
    sample=_sample_mixed_model,
    get_fit_class_name=_get_mixed_fit_name,
)
