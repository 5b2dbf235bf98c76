"""Restrict a specification's data to what a saved file may hold."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from pyrelfac.analysis.fitted_rows import get_model_columns
from pyrelfac.data.frame import validate_columns
from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.factor.types import FactorSpec


def restrict_data[S: ModelSpec](spec: S, columns: str | Sequence[str]) -> S:
    """Keep the model's columns and `columns`, with only the categories that the rows use."""
    extra_names = [columns] if isinstance(columns, str) else list(map(str, columns))
    validate_columns(spec.data, extra_names)
    data = spec.data.loc[:, spec.data.columns.isin([*get_model_columns(spec), *extra_names])].copy()
    # An item's categories are its scale points, and their positions are its scores.
    items = [item.name for item in spec.items] if isinstance(spec, FactorSpec) else []
    for name in data.columns.difference(items):
        if isinstance(data[name].dtype, pd.CategoricalDtype):
            data[name] = data[name].cat.remove_unused_categories()
    missing = {name: codes for name, codes in spec.options["missing"].items() if name in data}
    return replace(spec, data=data, options=spec.options | {"missing": missing})
