"""The tape backend of a factor model, which reparameterizes each group's sites."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from pyrelfac.autodiff.tape import Plate
from pyrelfac.backends.tape.backend import TapeBackend
from pyrelfac.backends.tape.factor.clusters import ClusterReparameterizer, ClusterStatistics
from pyrelfac.backends.tape.factor.coordinates import BlockCoordinates
from pyrelfac.backends.tape.factor.initial_estimates import Estimates
from pyrelfac.backends.tape.factor.latent import ScoreReparameterizer
from pyrelfac.common.arrays import Array
from pyrelfac.common.linalg import Vector
from pyrelfac.common.ops import Value
from pyrelfac.models.factor.definition import ClusterScoreSite, ItemEffectSite, ScoreSite
from pyrelfac.models.sites import EffectSite, LatentSite
from pyrelfac.spec.factor.types import BETWEEN, WITHIN, FactorSpec
from pyrelfac.spec.parameters import Parameter


@dataclass
class TapeBlock:
    """The state of one group's recording."""

    spec: FactorSpec
    estimates: Estimates
    coordinates: BlockCoordinates
    plate: Plate
    # The reparameterizer of people's scores, once they have been sampled.
    scores: ScoreReparameterizer | None = None
    # The terms of each person's log density.
    terms: Vector = field(default_factory=list)


class FactorTapeBackend(TapeBackend):
    """Records a factor model in coordinates whose posterior is close to a standard normal.

    Attributes
    ----------
    marginalize
        Whether η is integrated out, which `can_marginalize_factors` must allow.
    blocks
        By the name of each of the specifications in `estimates`.
    """

    def __init__(
        self,
        estimates: Mapping[FactorSpec, Estimates],
        marginalize: bool,
        boundary_items: Sequence[int] = (),
        cluster_statistics: ClusterStatistics | None = None,
    ) -> None:
        super().__init__()
        self._cluster_statistics = cluster_statistics
        self.marginalize, self._boundary_items = marginalize, boundary_items
        self.blocks: dict[str | None, TapeBlock] = {}
        reference = None
        for spec, own in estimates.items():
            coordinates = BlockCoordinates(self, spec, own, reference)
            plate = Plate(own[1].score.shape[1])
            self.blocks[spec.block_name] = self._block = TapeBlock(spec, own, coordinates, plate)
            reference = reference or coordinates
        if cluster_statistics:
            # The rows gather from the clusters, whose plate must be evaluated first.
            self.tape.plates.append(self.blocks[BETWEEN].plate)

    @contextmanager
    def plate(self, spec: FactorSpec) -> Iterator[None]:
        self._block = self.blocks[spec.block_name]
        self.plate_terms = self._block.terms
        with super().plate(spec), self.tape.plate(self._block.plate):
            yield

    @cached_property
    def _initial_thresholds(self) -> dict[tuple[str | None, int], Array]:
        known: dict[str | None, float] = {}
        return {
            (name, j): block.coordinates.estimate_thresholds(j, known)
            for name, block in self.blocks.items()
            for j in range(len(block.spec.items))
        }

    def get_initial_threshold(self, p: Parameter) -> float:
        return self._initial_thresholds[p.block, p.row][p.column]

    def sample_parameter(self, p: Parameter) -> Value:
        return self.blocks[p.block].coordinates.create_parameter(p)

    def sample_effects(self, site: EffectSite) -> list[Vector]:
        return self._block.coordinates.create_effects(site)

    def sample_latent(self, site: LatentSite) -> Vector:
        block = self._block
        if isinstance(site, ItemEffectSite):
            assert isinstance(block.scores, ClusterReparameterizer)
            values, log_density = block.scores.sample_item_effects(site)
            self.plate_terms.append(log_density)
            return values
        if isinstance(site, ClusterScoreSite):
            assert self._cluster_statistics
            estimates = block.estimates, self.blocks[WITHIN].estimates, self._cluster_statistics
            block.scores = ClusterReparameterizer(self.tape, site, *estimates)
            values, log_jacobian = block.scores.sample(False, ())
        elif isinstance(site, ScoreSite):
            # A second pass, for the generated quantities, keeps the coordinates of r.
            block.scores = block.scores or ScoreReparameterizer(self.tape, site, *block.estimates)
            values, log_jacobian = block.scores.sample(self.marginalize, self._boundary_items)
        else:
            return super().sample_latent(site)
        self.plate_terms.append(site.compute_log_density(values) + log_jacobian)
        return values
