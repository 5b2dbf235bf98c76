"""Sample a factor model."""

from collections.abc import Callable

from pyrelfac.backends.tape.factor.boundary_transform import find_high_curvature_items
from pyrelfac.backends.tape.factor.target import build_factor_target
from pyrelfac.models.draws import Draws, split_blocks
from pyrelfac.sampling.chains import Arrays
from pyrelfac.sampling.diagnostics import Diagnostics, MonitoredQuantities
from pyrelfac.sampling.sampler import sample_target
from pyrelfac.sampling.settings import Settings
from pyrelfac.sampling.target import Target
from pyrelfac.spec.factor.types import FactorSpec


def sample_posterior(
    spec: FactorSpec, settings: Settings, monitor: Callable[[Draws], MonitoredQuantities]
) -> tuple[Draws, Arrays, Diagnostics]:
    """Return the draws, the sampler statistics, and the diagnostics of what `monitor` selects."""

    def collect(outputs: Arrays) -> Draws:
        for suffix in (block.suffix for block in spec.block_specs if not block.rel_names):
            outputs[f"rel_score{suffix}"] = outputs[f"score{suffix}"][..., :0]
        return Draws(spec, outputs)

    def build_fallback_target(divergent: Draws) -> Target:
        items = (j for block in split_blocks(divergent) for j in find_high_curvature_items(block))
        return build_factor_target(spec, list(dict.fromkeys(items)))

    return sample_target(
        build_factor_target(spec), settings, collect, monitor, build_fallback_target
    )
