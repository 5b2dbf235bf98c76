"""Modification indices: robust score tests of one further parameter, or one released equality."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import pinvh
from scipy.sparse import csr_array

from pyrelfac.analysis.factor.estimating_functions import EstimatingFunctions
from pyrelfac.analysis.factor.path_model import Entry, PathModel
from pyrelfac.analysis.omega.sum_score import limit_blas_threads
from pyrelfac.analysis.parameters import ReportedParameter
from pyrelfac.common.arrays import Array
from pyrelfac.models.draws import Draws, split_blocks

MODIFICATION_KINDS = ("omitted", "equality", "fixed")
# A candidate is not identified if free parameters leave less than this share of its information.
_MIN_INFORMATION_SHARE = 1e-6
# The same for the share that the missing responses leave.
_MIN_OBSERVED_SHARE = 0.005


@dataclass(frozen=True, eq=False)
class _Group:
    """One group's parameters. `functions` has the scores of `candidates`, then of `free_keys`."""

    model: PathModel
    # Each with its kind of modification.
    candidates: list[tuple[Entry, str]]
    # Parameters with one key are equal.
    free_keys: list[Hashable]
    functions: EstimatingFunctions


def _iterate_groups(
    draws: Draws, rows: Sequence[ReportedParameter], rng: np.random.Generator
) -> Iterator[_Group]:
    models = [
        PathModel(spec, {x.name: x.values.mean() for x in rows if x.block == spec.block_name})
        for spec in draws.spec.block_specs
    ]
    members = defaultdict(list)
    for x in (x for model in models for x in model.entries if x.label):
        members[x.label].append(x)

    def get_kind(x: Entry) -> str | None:
        if len(equal := members.get(x.label, [])) > 1:
            # Releasing either of two equal parameters gives the same model.
            return None if len(equal) == 2 and x is equal[0] else "equality"
        # Stating a variance does not free it.
        is_default_variance = x.status == "omitted" and x.lhs == x.rhs
        return None if x.status == "free" or is_default_variance else x.status

    for g, (block, model) in enumerate(zip(split_blocks(draws), models, strict=True)):
        candidates = [(x, kind) for x in model.entries if (kind := get_kind(x))]
        free = [
            x for x in model.entries if all(y.status == "free" for y in members.get(x.label, [x]))
        ]
        functions = EstimatingFunctions(block, model, [x for x, _ in candidates] + free, rng)
        keys = [x.label or (g, k) for k, x in enumerate(free)]
        keys += [(g, k) for k in range(len(free), len(functions.weighted) - len(candidates))]
        yield _Group(model, candidates, keys, functions)


class _ScoreTests:
    """The tests of all groups' candidates. Arrays by candidate have the groups end to end."""

    def __init__(self, groups: Sequence[_Group]) -> None:
        keys = list(dict.fromkeys(key for group in groups for key in group.free_keys))
        indices, self._groups = {key: k for k, key in enumerate(keys)}, groups
        self._incidences = [
            csr_array(np.eye(len(keys))[[indices[key] for key in x.free_keys]]) for x in groups
        ]
        own, cross, free = self._sum_products(
            [
                [(x.functions.values.shape[1] * x.functions.derivatives.T, x.functions.weighted.T)]
                for x in groups
            ]
        )
        # Scaling makes the rank independent of the data's units.
        scale = np.outer(*[np.sqrt(np.diag(free))] * 2)
        # The regression of each candidate's score on the free parameters' scores.
        self._slopes = cross @ (pinvh(free / scale, rtol=1e-10) / scale)
        self.information = self._project(own, cross, free)
        self.is_identified = self.information > _MIN_INFORMATION_SHARE * own

    def _sum_products(
        self, factors: Sequence[Iterable[tuple[Array, Array]]]
    ) -> tuple[Array, Array, Array]:
        """Sum a'b over each group's (a, b): the candidates' diagonal, cross and free blocks."""
        own, cross, free = [], [], 0.0
        for group, incidence, pairs in zip(self._groups, self._incidences, factors, strict=True):
            count, diagonal, columns = len(group.candidates), np.zeros(1), np.zeros(1)
            for a, b in pairs:
                diagonal = diagonal + np.einsum("pc,pc->c", a[:, :count], b[:, :count])
                columns = columns + a.T @ b[:, count:]
            own.append(diagonal)
            cross.append(columns[:count] @ incidence)
            free = free + incidence.T @ columns[count:] @ incidence
        return np.concatenate(own), np.vstack(cross), np.asarray(free)

    def _project(self, own: Array, cross: Array, free: Array) -> Array:
        return own + np.vecdot(self._slopes, self._slopes @ free - 2 * cross)

    def compute_moments(self, samples: Sequence[Array]) -> tuple[Array, Array]:
        """Compute the mean and the variance of each efficient score, for people like `samples`."""
        totals = [np.zeros(len(group.functions.weighted)) for group in self._groups]

        def iterate_factors(
            group: _Group, values: Array, total: Array
        ) -> Iterator[tuple[Array, Array]]:
            size = group.functions.values.shape[1]
            weight = size / values.shape[1]
            for scores in group.functions.iterate_scores(values):
                total += weight * scores.sum(axis=0)
                yield weight * scores, scores
            yield -total[None] / size, total[None]

        factors = list(map(iterate_factors, self._groups, samples, totals, strict=True))
        variance = self._project(*self._sum_products(factors))
        parts = [
            np.split(t, [len(x.candidates)]) for x, t in zip(self._groups, totals, strict=True)
        ]
        free = sum(x[1] @ incidence for x, incidence in zip(parts, self._incidences, strict=True))
        return np.concatenate([x[0] for x in parts]) - self._slopes @ free, variance


@limit_blas_threads()
def build_modification_table(
    draws: Draws, rows: Sequence[ReportedParameter], seed: int
) -> pd.DataFrame:
    """Build the table of `Fit.suggest_modifications`, with every kind and no minimum."""
    groups = list(_iterate_groups(draws, rows, np.random.default_rng(seed)))
    tests, samples = _ScoreTests(groups), [x.functions.values for x in groups]
    score, empirical = tests.compute_moments(samples)
    complete, masked = zip(*(x.functions.simulate_people() for x in groups), strict=True)
    implied = tests.compute_moments(masked)[1]
    has_missing = any(np.isnan(x).any() for x in samples)
    full = tests.compute_moments(complete)[1] if has_missing else implied
    table = pd.DataFrame(
        [
            (x.lhs, x.op, x.rhs, group.model.spec.block_name, kind, group.model.get_standardizer(x))
            for group in groups
            for x, kind in group.candidates
        ],
        columns=["lhs", "op", "rhs", "group", "kind", "std_change"],
    )
    keep = tests.is_identified & (implied > _MIN_OBSERVED_SHARE * full)
    table = table[keep]
    # The empirical variance allows for non-normal data, but is too small for rare responses.
    table.insert(4, "index", score[keep] ** 2 / np.maximum(empirical, implied)[keep])
    table["std_change"] *= (score * full)[keep] / (tests.information * implied)[keep]
    table = table.sort_values("index", ascending=False, kind="stable")
    # A term with several columns, such as a categorical covariate, keeps its largest index.
    table = table.drop_duplicates(["lhs", "op", "rhs", "group"], ignore_index=True)
    return table[["lhs", "op", "rhs", "group", "index", "std_change", "kind"]]
