"""Convert a specification to JSON-serializable data and a list of arrays, and back.

Decoding only calls the constructors of an allowlist of dataclasses. A field that a file lacks takes
its default, so a new field needs a default that describes the models saved without it.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyrelfac.common.priors import Prior
from pyrelfac.families.base import Family
from pyrelfac.families.distributions import FAMILIES
from pyrelfac.sampling.diagnostics import Diagnostics
from pyrelfac.sampling.settings import Settings
from pyrelfac.storage import frame_json
from pyrelfac.syntax import parse_model
from pyrelfac.syntax.tree import Term, Variable

_PACKAGES = ("spec", "syntax", "data", "families")
_COLLECTIONS = {cls.__name__: cls for cls in (tuple, set, frozenset)}
# Fields of earlier files that are now derived, or no longer used.
REMOVED_FIELDS = ("same_answer_throughout", "variance_labels")
# Longer strings are stored once: every node of the syntax tree refers to the model text.
_MAX_INLINE_STRING_LENGTH = 80


class UnknownFeatureError(Exception):
    """A file names a class, field or family that this release does not have."""


def _get_class_key(cls: type) -> str:
    """Name `cls` by its package, so that it may move between the package's modules."""
    return ".".join([*cls.__module__.split(".")[1:-1], cls.__name__])


@cache
def get_allowed_classes() -> dict[str, type[Any]]:
    """Return the frozen dataclasses that a file may hold, by their name in the file."""
    classes: set[type] = {Settings, Diagnostics}
    for package in (import_module(f"pyrelfac.{name}") for name in _PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            classes |= {
                cls
                for cls in vars(import_module(module.name)).values()
                if isinstance(cls, type) and is_dataclass(cls) and cls.__module__ == module.name
                if vars(cls)["__dataclass_params__"].frozen
            }
    by_key = {_get_class_key(cls): cls for cls in classes}
    assert len(by_key) == len(classes), "Two dataclasses of one package have the same name."
    return by_key


@dataclass
class Encoder:
    """Encodes values, and collects the `arrays` and long `strings` that they refer to by index."""

    arrays: list[NDArray] = field(default_factory=list)
    strings: dict[str, int] = field(default_factory=dict)

    def encode(self, value: Any) -> Any:
        """Encode `value`. Anything but a JSON scalar or a list becomes a dict with a ``type``."""
        match value:
            case str() if len(value) > _MAX_INLINE_STRING_LENGTH:
                index = self.strings.setdefault(value, len(self.strings))
                return {"type": "string", "index": index}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(element) for element in value]
            case tuple() | set() | frozenset() if type(value) in _COLLECTIONS.values():
                return {"type": type(value).__name__, "items": self.encode(list(value))}
            case Mapping():
                return {"type": "dict", "items": self.encode([list(x) for x in value.items()])}
            case np.ndarray():
                return self._encode_array(value)
            case pd.DataFrame():
                return {"type": "frame", **frame_json.frame_to_json(value)}
            case pd.Index():
                return {"type": "index", **frame_json.index_to_json(value)}
            case Prior():
                return {"type": "prior", "arguments": value.to_dict()}
            case _ if (
                is_dataclass(value)
                and (key := _get_class_key(type(value))) in get_allowed_classes()
            ):
                own = {f.name: self.encode(getattr(value, f.name)) for f in fields(value) if f.init}
                return {"type": key, "fields": own}
            case Family():
                return {"type": "family", "name": value.name}
        return {"type": "scalar", "value": frame_json.encode_value(value)}

    def _encode_array(self, array: NDArray) -> dict[str, Any]:
        encoded = {"type": "array", "dtype": array.dtype.str, "shape": array.shape}
        # netCDF has no empty axes, and no Python objects.
        if array.size == 0 or array.dtype.kind not in "biuf":
            return encoded | {"items": self.encode(array.ravel().tolist())}
        self.arrays.append(array)
        return encoded | {"index": len(self.arrays) - 1}


@dataclass(frozen=True)
class Decoder:
    """Decodes the output of an `Encoder`, given its arrays and strings."""

    read_array: Callable[[int], NDArray]
    strings: list[str]

    def decode(self, encoded: Any) -> Any:
        """Decode one value."""
        if isinstance(encoded, list):
            return [self.decode(element) for element in encoded]
        if not isinstance(encoded, dict):
            return encoded
        match key := encoded["type"]:
            case "string":
                return self.strings[encoded["index"]]
            case "tuple" | "set" | "frozenset":
                return _COLLECTIONS[key](self.decode(encoded["items"]))
            case "dict":
                return dict(self.decode(encoded["items"]))
            case "array" if "index" in encoded:
                return np.asarray(self.read_array(encoded["index"]), encoded["dtype"])
            case "array":
                elements = self.decode(encoded["items"])
                return np.fromiter(elements, encoded["dtype"]).reshape(encoded["shape"])
            case "frame":
                return frame_json.frame_from_json(encoded)
            case "index":
                return frame_json.index_from_json(encoded)
            case "prior":
                return Prior.from_dict(encoded["arguments"])
            case "scalar":
                return frame_json.decode_value(encoded["value"])
            case "family" if encoded["name"] in FAMILIES:
                return FAMILIES[encoded["name"]]
            case "family":
                raise UnknownFeatureError(f"the family {encoded['name']!r}")
        return self._decode_dataclass(key, encoded)

    def _decode_dataclass(self, key: str, encoded: dict[str, Any]) -> Any:
        if (cls := get_allowed_classes().get(key)) is None:
            raise UnknownFeatureError(f"the type {key!r}")
        stored = {name: x for name, x in encoded["fields"].items() if name not in REMOVED_FIELDS}
        if unknown := sorted(set(stored) - {f.name for f in fields(cls)}):
            raise UnknownFeatureError(f"the field {unknown[0]!r} of {key}")
        instance = cls(**{name: self.decode(x) for name, x in stored.items()})
        if isinstance(instance, Variable) and instance.name is None:
            _validate_transform(instance)
        return instance


def _validate_transform(variable: Variable) -> None:
    """Require that the parser accepts `variable`, because formulae will evaluate it."""
    outcome = parse_model(f"`saved outcome` ~ {variable} + (1 | `saved grouping`)").outcome
    if outcome is None or outcome.terms != (Term((variable,)),):
        raise ValueError(f"{str(variable)!r} is not a transform")
