"""Omega as a function of a factor or covariate: the data of `plot_conditional_omega`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyrelfac.analysis.omega.conditional import ConditionalPredictor, Conditions
from pyrelfac.analysis.omega.groups import get_fitted_column
from pyrelfac.analysis.omega.scales import Scale, get_factor_units, select_scales
from pyrelfac.analysis.omega.scores import compute_factor_scores
from pyrelfac.common.arguments import validate_choice, validate_prob
from pyrelfac.common.arrays import Array
from pyrelfac.common.messages import format_list, format_value, suggest_name
from pyrelfac.data.columns import encode_levels, get_numeric_values
from pyrelfac.models.draws import Draws
from pyrelfac.spec.factor.encode import encode_new_data
from pyrelfac.spec.factor.types import FactorSpec

_GRID_POINT_COUNT = 61
MAX_CURVE_COUNT = 8
_MAX_AVERAGED_ROW_COUNT = 500


@dataclass(frozen=True, eq=False)
class CurveVariable:
    """A factor, covariate or grouping used as the `x` or `by` variable of a curve."""

    name: str
    # One value per person: a factor's posterior mean, a covariate's value, or a level's index.
    people: Array
    levels: tuple[str, ...] = ()
    factor: int | None = None
    # A latent factor's SD. Shrinkage makes the posterior means understate its range.
    sd: float | None = None
    mean: float = 0.0

    def make_grid(self) -> Array:
        """Make a grid that covers the range of `people`."""
        if self.levels:
            return np.unique(self.people)
        low, high = self.people.min(), self.people.max()
        if self.sd is not None:
            limits = self.mean + self.sd * np.array([[-4, 2.5], [-2.5, 4]])
            low, high = np.clip([low, high], *limits)
        return np.linspace(low, high, _GRID_POINT_COUNT)

    def select_by_values(self) -> Array:
        """Select the values that get one curve each when this is the `by` variable."""
        if self.sd is not None:
            sd = float(f"{self.sd:.2g}")
            return round(self.mean, 1 - int(np.floor(np.log10(sd)))) + sd * np.array([-1, 0, 1])
        if self.levels and len(np.unique(self.people)) > MAX_CURVE_COUNT:
            raise ValueError(
                f"{format_value(self.name)} has {len(self.levels)} levels, and by= draws at most "
                f"{MAX_CURVE_COUNT}. Use x={format_value(self.name)} instead."
            )
        if self.levels or len(np.unique(self.people)) <= 4:
            return np.unique(self.people)
        return np.unique(np.quantile(self.people, [0.1, 0.5, 0.9], method="nearest"))

    def decode(self, values: Array) -> Array | pd.Categorical:
        """Convert level indices to labels. Return numeric `values` unchanged."""
        if not self.levels:
            return values
        return pd.Categorical.from_codes(values.astype(int), pd.Index(self.levels))


def get_curve_variable(draws: Draws, name: str) -> CurveVariable:
    """Look up a factor, covariate or grouping of the model by `name`."""
    spec = draws.spec
    factors = [factor.name for factor in spec.factors]
    levels = spec.design.levels | {grouping.column: grouping.levels for grouping in spec.groupings}
    if spec.group_column:
        levels[spec.group_column] = tuple(block.name for block in spec.pooled.blocks)
    valid_names = list(
        dict.fromkeys([*factors, *spec.get_source_columns(range(len(spec.covariates))), *levels])
    )
    if not isinstance(name, str) or name not in valid_names:
        hint = suggest_name(str(name), valid_names)
        if isinstance(name, str) and name in spec.data.columns:
            hint = f" Add it to a rel() formula, or use omega(by={format_value(name)})."
        raise ValueError(
            f"{format_value(name)} is not a factor or covariate of the model, which has "
            f"{format_list(map(format_value, valid_names))}.{hint}"
        )
    if name in factors:
        f = factors.index(name)
        mean, sd = (float(x.mean()) for x in get_factor_units(draws, f))
        scores, latent_sd = (
            compute_factor_scores(draws, f)[0],
            None if spec.factors[f].observed else sd,
        )
        return CurveVariable(name, scores, factor=f, sd=latent_sd, mean=mean)
    column = get_fitted_column(spec, name)
    if name in levels:
        return CurveVariable(name, encode_levels(column, levels[name]).astype(float), levels[name])
    return CurveVariable(name, get_numeric_values(column))


def build_conditional_omega_table(
    draws: Draws,
    factor: str | list[str] | None = None,
    *,
    x: str | None = None,
    by: str | None = None,
    y: str = "omega",
    prob: float = 0.95,
    seed: int = 0,
) -> pd.DataFrame:
    """Build one group's part of what `plot_conditional_omega` draws for the same arguments.

    Returns
    -------
    pandas.DataFrame
        ``factor``, ``x`` and, if given, ``by``; the expected value's ``estimate, sd, lower,
        upper``; and a new person's interval, ``new_lower, new_upper``. For ``y="score_sd"``, it has
        a row for each person, with only an ``estimate``.
    """
    validate_prob(prob)
    validate_choice("y", y, ("omega", "rel", "sem", "score_sd"))
    by_variable = None if by is None else get_curve_variable(draws, by)
    tables = []
    for subscale in _select_plotted_scales(draws.spec, factor, y):
        x_variable = get_curve_variable(draws, subscale.name if x is None else x)
        if x_variable.name == by:
            raise ValueError(
                f"{format_value(by)} is already the x variable, so by= needs another variable."
            )
        axes = {"x": x_variable} if by_variable is None else {"x": x_variable, "by": by_variable}
        table = (
            _build_score_sd_table(draws, subscale, axes)
            if y == "score_sd"
            else _build_curve_table(draws, subscale, axes, y, prob, seed)
        )
        table.insert(0, "factor", subscale.name)
        tables.append(table)
    return pd.concat(tables, ignore_index=y != "score_sd")


def _select_plotted_scales(spec: FactorSpec, factor: str | list[str] | None, y: str) -> list[Scale]:
    scales = select_scales(spec, factor)
    constant_scales = [
        subscale for subscale in scales if y == "rel" and subscale.factor not in spec.reliabilities
    ]
    if constant_scales and (factor is not None or constant_scales == scales):
        name = constant_scales[0].name
        raise ValueError(
            f"{format_value(name)} has no reliability factor to plot: no rel({name}) line."
        )
    return [subscale for subscale in scales if subscale not in constant_scales]


def _build_score_sd_table(
    draws: Draws, subscale: Scale, axes: dict[str, CurveVariable]
) -> pd.DataFrame:
    columns = {"x": axes["x"].decode(axes["x"].people)}
    if by_variable := axes.get("by"):
        values = by_variable.select_by_values()
        columns["by"] = by_variable.decode(
            values[np.abs(by_variable.people[:, None] - values).argmin(axis=1)]
        )
    assert subscale.factor is not None
    columns["estimate"] = compute_factor_scores(draws, subscale.factor)[1]
    return pd.DataFrame(columns, index=draws.spec.people.index)


def _build_curve_table(
    draws: Draws, subscale: Scale, axes: dict[str, CurveVariable], y: str, prob: float, seed: int
) -> pd.DataFrame:
    grids = [
        axis.make_grid() if role == "x" else axis.select_by_values() for role, axis in axes.items()
    ]
    points = dict(zip(axes.values(), (mesh.ravel() for mesh in np.meshgrid(*grids)), strict=True))
    conditions = _build_conditions(draws.spec, points)
    predictor = ConditionalPredictor(draws, subscale, subscale.default_kind, quantity=y)
    expected = predictor.predict(conditions, new_person=False, prob=prob, seed=seed)
    new_person = predictor.predict(conditions, new_person=True, prob=prob, seed=seed)
    coordinates = pd.DataFrame({role: axis.decode(points[axis]) for role, axis in axes.items()})
    return coordinates.join(expected).assign(
        new_lower=new_person["lower"], new_upper=new_person["upper"]
    )


def _build_conditions(spec: FactorSpec, points: dict[CurveVariable, Array]) -> Conditions:
    """Encode `points`, with other covariates at their means and interactions sample-averaged."""
    point_count = len(next(iter(points.values())))
    columns = {v.name: v.decode(values) for v, values in points.items() if v.factor is None}
    varied_covariates = [
        c
        for c, covariate in enumerate(spec.covariates)
        if not columns.keys().isdisjoint(covariate.columns)
    ]
    other_columns = [
        name for name in spec.get_source_columns(varied_covariates) if name not in columns
    ]
    row_count = min(len(spec.data), _MAX_AVERAGED_ROW_COUNT) if other_columns else 1
    rows = np.linspace(0, len(spec.data) - 1, row_count).round().astype(int)
    frame = spec.data[other_columns].iloc[np.tile(rows, point_count)].reset_index(drop=True)
    for name, values in columns.items():
        frame[name] = values.repeat(row_count)
    people = encode_new_data(spec, frame, responses=False, covariates=varied_covariates)
    return Conditions(
        {v.factor: values for v, values in points.items() if v.factor is not None},
        people.covariates.reshape(point_count, row_count, len(spec.covariates)).mean(axis=1),
        people.groups[::row_count],
    )
