"""Validation of the arguments of public functions."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import pandas as pd

from pyrelfac.common.messages import format_list, format_value, suggest_name


def validate_prob(prob: float) -> float:
    """Validate that the interval probability `prob` is strictly between 0 and 1."""
    if isinstance(prob, bool) or not isinstance(prob, Real) or not 0 < prob < 1:
        raise ValueError(f"prob must be a number between 0 and 1, such as 0.95, not {prob!r}.")
    return float(prob)


def validate_count(name: str, value: Any, minimum: int) -> int:
    """Validate that the argument `name` is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def validate_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Validate that the argument `name` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def select_names(selection: Any, known_names: Collection[str], noun: str) -> list[str]:
    """Validate and list `selection`: one name, several, or None for all `known_names`."""
    names = (
        list(selection)
        if pd.api.types.is_list_like(selection)
        else []
        if selection is None
        else [selection]
    )
    for name in (name for name in names if not isinstance(name, str) or name not in known_names):
        raise ValueError(
            f"There is no {noun} {format_value(name)}.{suggest_name(str(name), known_names)} "
            f"Choose from {format_list(map(format_value, known_names), 20)}."
        )
    return list(dict.fromkeys(names or known_names))


def is_auto(option: Any) -> bool:
    return isinstance(option, str) and option == "auto"
