"""Which prior each parameter gets: by default, by class or by name."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyrelfac.common.messages import format_list, suggest_name
from pyrelfac.common.priors import Prior
from pyrelfac.spec.parameters import POSITIVE_KINDS, Parameter

_NORMAL, _HALF_NORMAL, _LKJ = Prior("Normal"), Prior("HalfNormal"), Prior("LKJ")
DEFAULT_PRIORS = {
    "loading": _NORMAL,
    "intercept": _NORMAL,
    "log_sd": Prior("Normal", mu=-0.5),
    "threshold": Prior("Normal", sigma=3),
    "item_slope": _NORMAL,
    "residual_correlation": _LKJ,
    "path": _NORMAL,
    "factor_slope": _NORMAL,
    "factor_mean": Prior("Normal", sigma=2.5),
    "disturbance_sd": Prior("HalfNormal", sigma=2),
    "outcome_mean": _NORMAL,
    "outcome_sd": Prior("LogNormal", sigma=0.5),
    "correlation": _LKJ,
    "rel_loading": _HALF_NORMAL,
    "rel_slope": _NORMAL,
    "rel_path": _NORMAL,
    "gp_amplitude": Prior("HalfNormal", sigma=1.5),
    "gp_length_scale": Prior("LogNormal", sigma=0.45),
    "group_sd": _HALF_NORMAL,
    "style_loading": Prior("HalfNormal", sigma=0.5),
    "style_mean": _NORMAL,
    "error_tail": Prior("HalfNormal", sigma=0.5),
    # About uniform in tanh(skew), the share of the largest skewness that the tail weight allows.
    "error_skew": _NORMAL,
}
# A mixed model's classes. Its location may be in log odds, so those priors are wider.
MIXED_DEFAULT_PRIORS = {
    "intercept": Prior("Normal", sigma=2.5),
    "slope": Prior("Normal", sigma=2.5),
    "group_sd": Prior("HalfNormal", sigma=2.5),
    "rel_sd": _HALF_NORMAL,
    "nu": Prior("Gamma", alpha=2, beta=0.1),
    "shift": Prior("Uniform"),
    "tail_ratio": Prior("LogNormal", mu=0.5),
    "gp_amplitude": Prior("HalfNormal", sigma=0.5),
} | {
    kind: DEFAULT_PRIORS[kind]
    for kind in ("log_sd", "rel_slope", "correlation", "threshold", "gp_length_scale")
}
# These are jointly constrained, which needs a prior on the whole real line.
_UNBOUNDED_KINDS = ("threshold", "path", "factor_slope")


def find_matching_parameters(key: str, parameters: Sequence[Parameter]) -> list[int]:
    """Find the indices of the parameters that a name or label denotes, equal ones included."""
    # Whitespace is ignored, unless it distinguishes two names, as `item 1` from item1.
    named = _find_by_name(key, parameters, _strip_operands) or _find_by_name(
        key, parameters, _remove_whitespace
    )
    labels = {parameters[i].label for i in named} - {None}
    return [i for i, p in enumerate(parameters) if i in named or p.label in labels]


def _find_by_name(
    key: str, parameters: Sequence[Parameter], normalize: Callable[[str], str]
) -> set[int]:
    expected = normalize(key)
    return {
        i
        for i, p in enumerate(parameters)
        if expected in (normalize(p.name), normalize(p.qualified_name))
        or (p.label and expected == normalize(p.label))
        or (p.op == "~~" and expected == normalize(f"{p.rhs}~~{p.lhs}"))
    }


def _strip_operands(name: str) -> str:
    return "~".join(part.strip() for part in name.replace("`", "").replace("=~", "~=~").split("~"))


def _remove_whitespace(name: str) -> str:
    return "".join(name.replace("`", "").split())


def resolve_keys[T](
    given: Mapping[str, T],
    parameters: Sequence[Parameter],
    option: str = "priors",
    classes: Collection[str] = DEFAULT_PRIORS,
) -> dict[int, T]:
    """Map each parameter's index in the table to the value that `given` has for it.

    A key is a class (``"loading"``), a parameter (``"visual =~ x1"``) or a label. The last two win
    over a class. A class that this model lacks is allowed, so that one dict serves several models.
    `option` is the argument's name in messages.
    """
    if not isinstance(given, Mapping):
        raise ValueError(f"{option}= takes a dict, keyed like 'loading' or 'visual =~ x1'.")
    by_name: dict[int, str] = {}
    for key in (key for key in given if key not in classes):
        found = find_matching_parameters(key, parameters) if isinstance(key, str) else []
        if not found:
            names = [p.name for p in parameters]
            raise ValueError(
                f"{option}= has the key {key!r}, which is no class or parameter of this model."
                f"{suggest_name(str(key), [*classes, *names])} Its classes are "
                f"{format_list(dict.fromkeys(p.kind for p in parameters), 20)}, and its "
                f"parameters are "
                f"named like {names[0]!r}."
            )
        for i in found:
            if given[by_name.setdefault(i, key)] != given[key]:
                raise ValueError(
                    f"{option}= gives {by_name[i]!r} and {key!r} different values, but they are "
                    "one parameter. Keep one of them."
                )
    keys = {i: by_name.get(i, p.kind) for i, p in enumerate(parameters)}
    return {i: given[key] for i, key in keys.items() if key in given}


def read_priors(priors: Any) -> dict[str, Prior]:
    """Read the option ``priors=``, whose values may be Priors or what `Prior.to_dict` wrote."""
    if priors is not None and not isinstance(priors, Mapping):
        raise ValueError("priors= takes a dict, such as {'loading': Prior('Normal', sigma=0.5)}.")
    result = {}
    for key, value in (priors or {}).items():
        stored = isinstance(value, Mapping) and "family" in value
        if not stored and not isinstance(value, Prior):
            raise ValueError(
                f"The prior for {key!r} must be a pyrelfac.Prior, such as "
                f"Prior('Normal', mu=0, sigma=1), not {value!r}."
            )
        result[key] = Prior.from_dict(value) if stored else value
    return result


def assign_priors(
    parameters: Sequence[Parameter],
    priors: Mapping[str, Prior],
    expected_signs: Mapping[tuple[str, str], int],
    classes: Collection[str] = DEFAULT_PRIORS,
) -> tuple[Parameter, ...]:
    """Return the table with the user's priors. `expected_signs` is for loadings, by (lhs, rhs)."""
    table = list(parameters)
    for key in (key for key in priors if isinstance(key, str) and key not in classes):
        for p in (table[i] for i in find_matching_parameters(key, table)):
            if p.prior.family == "LKJ":
                raise ValueError(
                    f"Correlations share one prior, so {key!r} can't have its own. Use "
                    f"priors={{{p.kind!r}: Prior('LKJ', eta=2)}}."
                )
    for i, prior in resolve_keys(priors, table, classes=classes).items():
        p = table[i]
        sign = p.sign or (expected_signs.get((p.lhs, p.rhs), 0) if p.kind == "loading" else 0)
        if reason := _find_support_conflict(p, prior, sign):
            raise ValueError(f"{prior} can't be the prior of {p.name}: {reason}")
        table[i] = replace(p, prior=prior)
    return tuple(table)


def _find_support_conflict(p: Parameter, prior: Prior, sign: int) -> str | None:
    low, high = prior.support
    if (p.prior.family == "LKJ") != (prior.family == "LKJ"):
        return "LKJ is the prior of correlations, and they take no other."
    if p.kind in _UNBOUNDED_KINDS and (low, high) != (-math.inf, math.inf):
        return "it needs a family on the whole real line: Normal, StudentT, Cauchy or Laplace."
    has_negative_mean = prior.family != "LogNormal" and prior.arguments.get("mu", 0) < 0
    if p.kind == "rel_loading" and (high <= 0 or has_negative_mean):
        return "the prior is on the loading's size, which is positive. Drop the minus sign."
    if p.kind in POSITIVE_KINDS and high <= 0:
        return "the parameter is positive, but the prior allows no such value."
    if p.kind == "shift" and (low < 0 or high > 1):
        return "the prior is on the shift as a fraction of the smallest response. Use Beta."
    if p.kind == "log_sd" and low >= 0:
        return (
            "the prior is on the log of a standardized error SD, which is negative. Use a family "
            "such as Normal(mu=-0.5, sigma=1)."
        )
    if (sign > 0 and high <= 0) or (sign < 0 and low >= 0):
        return (
            f"this loading is {'positive' if sign > 0 else 'negative'}, and the prior allows no "
            "such value. Use a family such as Normal, or recode reverse-keyed items in the data."
        )
    return None
