import numpy as np

from pyrelfac.backends.tape.factor.initial_estimates import Estimates, estimate_block
from pyrelfac.common.arrays import Array
from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.factor.types import FactorSpec


class InitialValues:
    """The starting signs and scores of `spec`, from one set of estimates for each group.

    Attributes
    ----------
    signs
        +1 or -1 for each first- and second-order loading, by qualified name.
    """

    def __init__(self, spec: ModelSpec) -> None:
        blocks = spec.block_specs if isinstance(spec, FactorSpec) else ()
        self._estimates = {block: estimate_block(block) for block in blocks}
        self.signs = {
            name: float(np.copysign(1.0, x))
            for block, estimates in self._estimates.items()
            for name, x in _estimate_loadings(block, estimates).items()
        }

    def get_scores(self, spec: FactorSpec) -> Array:
        """Return shrunk factor scores, then zeros for each of `rel_names`, as (person, latent)."""
        people = self._estimates[spec][1]
        scores = people.score.T / (1 + people.score_variance)
        return np.pad(scores, [(0, 0), (0, len(spec.rel_names))])


def _estimate_loadings(spec: FactorSpec, estimates: Estimates) -> dict[str, float]:
    loading, scores = estimates[0].loading, estimates[1].score
    values = {p.qualified_name: loading[p.row, p.column] for _, p in spec.get_parameters("loading")}
    paths = [p for _, p in spec.get_parameters("path") if p.op == "=~"]
    for p in paths:
        # A factor has an anchor for each form, and other forms' products are near 0.
        anchors = (q for q in paths if q.sign and q.column == p.column)
        if products := [q.sign * (scores[p.row] @ scores[q.row] or 1e-9) for q in anchors]:
            values[p.qualified_name] = p.sign or max(products, key=abs)
    return values
