"""Build the model that an edit gives, with the data and the options of the original."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from pyrelfac.api.editing.editor import ModelEditor
from pyrelfac.api.editing.terms import read_edits
from pyrelfac.api.model_types import get_model_type
from pyrelfac.common.errors import DataWarning
from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.factor.invariance import select_tied_names
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.prior_table import find_matching_parameters
from pyrelfac.syntax import parse_model

# The options that default to "auto". All but the last may list items.
_AUTOMATIC_OPTIONS = ("ordered", "censored", "reverse", "errors", "response_style")


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """The arguments of `Model`: all rows of the data, and the options as they were given."""

    text: str
    data: pd.DataFrame
    options: dict[str, Any]


def copy_option(value: Any) -> Any:
    """Copy a collection, so that the caller's later changes to it have no effect."""
    if isinstance(value, Mapping):
        return {key: copy_option(entry) for key, entry in value.items()}
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return list(value) if isinstance(value, Iterable) and not is_scalar else value


def recover_inputs(spec: ModelSpec) -> ModelInputs:
    """Derive the arguments of a loaded model. An option is "auto" if that gives its value."""
    options = {name: value for name, value in spec.options.items() if name != "legacy"}
    shared = spec.preprocessing.shared_missing_codes
    codes = {name: list(shared) for name in spec.data.columns} if shared else {}
    options["missing"] = codes | {k: v for k, v in options["missing"].items() if k in spec.data}
    if isinstance(spec, FactorSpec):
        for name in _AUTOMATIC_OPTIONS:
            # Data that are ambiguous under "auto" need the resolved value.
            with suppress(ValueError):
                automatic = _build_spec(ModelInputs(spec.text, spec.data, options | {name: "auto"}))
                if automatic.options[name] == options[name]:
                    options[name] = "auto"
    return ModelInputs(spec.text, spec.data, options)


def edit_inputs(spec: ModelSpec, inputs: ModelInputs, terms: Any, *, drop: bool) -> ModelInputs:
    """Add or drop `terms`. `inputs` are the arguments that gave `spec`."""
    editor = ModelEditor(spec, inputs.text)
    for header, statement in read_edits(terms):
        editor.apply(header, statement, drop=drop)
    options = dict(inputs.options)
    if editor.group_partial:
        options["group_partial"] = editor.group_partial
    edited = ModelInputs(editor.format_text(), inputs.data, options)
    if not drop:
        return edited
    options |= _restrict_item_lists(edited)
    # These two options refuse the name of a parameter that the model lacks.
    cleared = {name: None for name in ("priors", "group_partial") if name in options}
    new = _build_spec(replace(edited, options=options | cleared))
    if editor.fix_default_covariances(new):
        edited = replace(edited, text=editor.format_text())
        new = _build_spec(replace(edited, options=options | cleared))
    if options.get("priors"):
        options["priors"] = {
            key: prior
            for key, prior in options["priors"].items()
            if find_matching_parameters(key, new.parameters)
            or not find_matching_parameters(key, spec.parameters)
        }
    if editor.group_partial and isinstance(new, FactorSpec):
        equal = new.options["group_equal"]
        options["group_partial"] = select_tied_names(editor.group_partial, equal, new)
    return edited


def _restrict_item_lists(inputs: ModelInputs) -> dict[str, Any]:
    """Remove from the options that list items those that the text no longer has."""
    names = {name for row in parse_model(inputs.text).rows for name in (row.lhs, *row.rhs_names)}
    restricted: dict[str, Any] = {}
    for option in _AUTOMATIC_OPTIONS:
        value = inputs.options.get(option)
        if isinstance(value, dict):
            restricted[option] = {name: x for name, x in value.items() if name in names}
        elif isinstance(value, list):
            restricted[option] = [name for name in value if str(name) in names]
    return restricted


def _build_spec(inputs: ModelInputs) -> ModelSpec:
    parsed = parse_model(inputs.text)
    with warnings.catch_warnings():
        # The final `Model` warns.
        warnings.simplefilter("ignore", DataWarning)
        return get_model_type(parsed).build_spec(parsed, inputs.data, **inputs.options)
