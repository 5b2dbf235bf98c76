"""`simulate`: data from a model, with the true values that generated them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyrelfac.analysis.blocks import tabulate_people
from pyrelfac.analysis.factor.moments import ImpliedMoments
from pyrelfac.analysis.factor.parameters import compute_reported_parameters
from pyrelfac.analysis.omega.scores import build_scores_table
from pyrelfac.analysis.omega.tables import build_omega_table
from pyrelfac.analysis.parameters import ReportedParameter, build_value_table
from pyrelfac.analysis.simulation.template import build_template_spec
from pyrelfac.analysis.simulation.truth import draw_truth
from pyrelfac.analysis.simulation.values import get_thresholds
from pyrelfac.analysis.two_level import tables
from pyrelfac.analysis.two_level.omega import TwoLevelOmega
from pyrelfac.api.mixed_simulation import MixedSimulation, read_parameter_table, simulate_trials
from pyrelfac.backends.numpy.factor import generate_people, get_response_names
from pyrelfac.common.messages import format_count
from pyrelfac.models.draws import Draws, split_blocks, split_groups
from pyrelfac.syntax import parse_model


class Simulation:
    """Simulated responses and their true values, as returned by `pyrelfac.simulate`.

    Attributes
    ----------
    data : pandas.DataFrame
        The items, outcomes and covariates, ready for `pyrelfac.fit`.
    """

    def __init__(self, data: pd.DataFrame, draws: Draws) -> None:
        self.data, self.draws = data, draws

    def __repr__(self) -> str:
        size = f"{len(self.data):,} people and {format_count(len(self.draws.spec.items), 'item')}"
        return f"<Simulation of {size}. See .data, .truth, .omega() and .parameters()>"

    @cached_property
    def truth(self) -> pd.DataFrame:
        """Each person's ``score``, ``rel_score`` and ``omega``, indexed as `Fit.scores` is."""
        table = tabulate_people(self.draws, lambda x: build_scores_table(x, x.spec.people))
        return table.filter(["score", "rel_score", "omega", "style_score"])

    def omega(self, kind: str = "omega1", *, scale: str = "observed") -> pd.Series:
        """Compute the true values of `Fit.omega` for these people, with the same index."""
        return build_omega_table(self.draws, kind, scale=scale)["estimate"].rename("value")

    def parameters(self) -> pd.DataFrame:
        """Return the true values of `Fit.parameters`: ``lhs, op, rhs, value, std_all``."""
        block_column = "level" if self.draws.spec.cluster_column else "group"
        return build_value_table(self.reported_parameters, block_column)

    @cached_property
    def reported_parameters(self) -> list[ReportedParameter]:
        return compute_reported_parameters(*map(ImpliedMoments, split_blocks(self.draws)))


class TwoLevelSimulation(Simulation):
    """A `Simulation` with ``cluster=``, whose `truth` is that of the rows."""

    def __repr__(self) -> str:
        count = len(self.draws.spec.block_specs[1].people)
        return (
            f"<Simulation of {len(self.data):,} rows in {count:,} clusters. See .data, .truth, "
            ".cluster_truth, .omega() and .parameters()>"
        )

    @cached_property
    def _omega(self) -> TwoLevelOmega:
        return TwoLevelOmega(self.draws)

    @cached_property
    def truth(self) -> pd.DataFrame:
        """Each row's ``score``, ``rel_score`` and ``omega``, indexed as `TwoLevelFit.scores` is."""
        return tables.build_row_scores(self._omega, self.draws)[["score", "rel_score", "omega"]]

    @cached_property
    def cluster_truth(self) -> pd.DataFrame:
        """The true values of ``TwoLevelFit.scores(level="between")``."""
        table = tables.build_cluster_scores(self._omega, self.draws)
        return table.drop(columns=["score_sd", "rel_score_sd", "log_sd_sd"])

    def omega(self, kind: str = "omega1", *, scale: str = "observed") -> pd.Series:
        """Compute the true values of `TwoLevelFit.omega` for these clusters."""
        table = tables.build_level_summary(self._omega, self.draws.spec, kind, scale, 0.95)
        return table["estimate"].rename("value")


def simulate(
    text: str,
    n: int,
    *,
    values: Mapping[str, Any] | pd.DataFrame | None = None,
    covariates: Any = None,
    categories: int | Mapping[str, int] | None = None,
    trials: int | None = None,
    family: str = "auto",
    cluster: str | None = None,
    cluster_size: int | None = None,
    group: str | None = None,
    group_equal: str | Sequence[str] | None = None,
    group_partial: str | Sequence[str] | None = None,
    group_label: Sequence[Any] | None = None,
    random_seed: int | np.random.Generator | None = None,
) -> Simulation | MixedSimulation:
    """Simulate people and their responses from a factor model, or their trials from a mixed one.

    Parameters
    ----------
    text : str
        The model, as for `pyrelfac.fit`.
    n : int
        The number of people, in all groups together. With `cluster`, the number of clusters; in a
        mixed model, of the levels of its first grouping column.
    values : dict, optional
        True values by class (``"loading"``), parameter (``"f =~ x1"``) or label. Paths and
        correlations are standardized, and slopes are for one SD of a numeric covariate.
        ``"x1 ~~ x1"`` is an error variance, ``"threshold"`` takes a list, and
        ``"rel(f) ~ gp(f)"`` a function. By default, loadings are 0.7 (1.2 for ordered items),
        ``log_sd`` -0.5, reliability loadings -0.3, and paths, slopes and factor correlations 0.3.
        Errors are normal unless ``"error_tail"`` or ``"error_skew"`` is given, and there is no
        response style unless ``"style_loading"`` or a ``style()`` line is.
        A group or level follows a parameter's name, as in ``"f ~~ f [between]"``.

        A mixed model's values are named and scaled as in its ``parameters()``, and that table of a
        pilot fit may be passed whole. ``"y ~ gp(trial)"`` takes a function, which is centered. By
        default, slopes and ``rel_sd`` are 0.3, ``group_sd`` 0.5, ``error_sd`` 1, and
        intercepts and correlations 0.
    covariates : DataFrame or dict of columns, optional
        The covariates and groups. A table without exactly `n` rows is sampled or repeated. By
        default, covariates are standard normal, a ``C()`` has two levels, and a grouping 20.

        For a mixed model, the trials of one person or, with the people's column, of several. They
        are sampled or repeated to `n` people and `trials` rows each. Absent columns get the
        defaults above, and that of a ``gp()`` counts the trials.
    categories : int or dict of int, optional
        Makes all items, or the named ones, ordered, with responses from 1 to this number.
    trials : int, optional
        A mixed model's number of rows for each person. By default, as in `covariates`.
    family : str
        A mixed model's outcome distribution, as for `pyrelfac.Model`.
    cluster : str, optional
        The name of the column of a two-level model's clusters.
    cluster_size : int, optional
        The number of rows in each cluster. By default as in `covariates`, which holds the rows of
        one cluster or, with the column `cluster`, of several.
    group, group_equal, group_partial, group_label
        As for `pyrelfac.Model`. The groups are equally large, unless `covariates` has their column.
        By default they are the ``group:`` blocks, or else 1, 2 and as many more as a ``c()`` has.
    random_seed : int or numpy.random.Generator, optional
        Makes the result reproducible.

    Returns
    -------
    Simulation or MixedSimulation
        With ``.data``, and each person's scores and omega, or effects, in ``.truth``.

    Raises
    ------
    ValueError
        If a key is unknown, the values are inadmissible, or the model could not be fitted.

    Examples
    --------
    >>> text = "f =~ x1 + x2 + x3 + x4; rel(f) ~ 1"
    >>> pyrelfac.simulate(text, 300, values={"rel_loading": -0.5}, random_seed=1).data.shape
    (300, 4)
    >>> pyrelfac.simulate("y ~ C(task) + (1 | id)", 50, trials=20, family="poisson").data.shape
    (1000, 3)
    """
    model, values = parse_model(text), {} if values is None else values
    if model.outcome and isinstance(values, pd.DataFrame):
        values = read_parameter_table(values)
    if not isinstance(values, Mapping):
        raise ValueError("values= takes a dict, such as {'loading': 0.7, 'f =~ x1': 0.4}.")
    if categories is None and "threshold" in values:
        categories = len(get_thresholds(values)) + 1
    rng = np.random.default_rng(random_seed)
    structure: dict[str, Any] = {"cluster": cluster, "group": group, "group_label": group_label}
    structure |= {"group_equal": group_equal, "group_partial": group_partial}
    structure = {name: value for name, value in structure.items() if value is not None}
    if model.outcome:
        if structure or cluster_size is not None:
            raise ValueError(
                f"{next(iter(structure), 'cluster_size')}= is for factor models, which have a =~ "
                "line. A mixed model takes trials= and terms such as (1 | id)."
            )
        design = {"covariates": covariates, "categories": categories, "trials": trials}
        return simulate_trials(model, n, values, design | {"family": family}, rng)
    if trials is not None or family != "auto":
        raise ValueError("trials= and family= are for mixed models, which have no =~ line.")
    spec = build_template_spec(
        text, n, covariates, categories, values, rng, structure, cluster_size
    )
    return _generate_study(draw_truth(spec, values, rng), rng)


def _generate_study(draws: Draws, rng: np.random.Generator) -> Simulation:
    """Draw the people, or the clusters and their rows, at the one draw of `draws`."""
    spec, parts = draws.spec, []
    for block in split_groups(draws):
        with np.errstate(over="ignore"):
            people = generate_people(block, np.arange(1), np.arange(len(block.spec.people)), rng)
        if not np.all(np.abs(people.latent_responses) < 1e15):
            raise ValueError(
                "values= makes some error SDs too large to represent. Pass smaller reliability "
                "loadings, or smaller effects on the reliability factor."
            )
        parts.append(np.concatenate(people.responses).T)
        scores = people.get_scores(block.spec.block_specs[0].suffix)
        draws = draws.assign(**{name: x[None] for name, x in scores.items()})
    responses = np.concatenate(parts)[spec.row_order]
    data = pd.DataFrame(responses, index=spec.people.index, columns=get_response_names(spec))
    data = data.astype({item.name: int for item in spec.items if item.response_type.is_ordinal})
    data = data.assign(**{name: x[0, spec.people.clusters] for name, x in people.outcomes.items()})
    data = pd.concat([data, spec.data], axis="columns")
    return (TwoLevelSimulation if spec.cluster_column else Simulation)(data, draws)
