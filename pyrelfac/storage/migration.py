"""Migrate the files of formats 1 and 2, which store a model's text and data but no specification.

Their variables are ``draws_*``, ``stats_*`` and ``header``. The header is UTF-8 JSON with the model
text, options, data, settings and diagnostics; the labels along the last axis of each array of draws
(``names``); the preprocessing summary (``decisions``); and the centers, scales and codings that the
standardized draws depend on (``facts``). Format 1 lacks the diagnostics' ``thin``, which is then 1.
"""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import h5netcdf
import numpy as np

from pyrelfac.common.messages import format_list
from pyrelfac.data.rows import PreprocessingSummary
from pyrelfac.models.draws import Draws
from pyrelfac.sampling.diagnostics import Diagnostics
from pyrelfac.sampling.settings import Settings
from pyrelfac.spec.base import ModelSpec
from pyrelfac.spec.factor.build import build_factor_spec
from pyrelfac.spec.factor.types import FactorSpec
from pyrelfac.spec.mixed.build import build_mixed_spec
from pyrelfac.spec.mixed.types import MixedSpec
from pyrelfac.storage.frame_json import frame_from_json
from pyrelfac.storage.saved_fit import SavedFit, assemble_draws
from pyrelfac.storage.serialization import REMOVED_FIELDS
from pyrelfac.syntax import parse_model


def read_legacy_contents(file: h5netcdf.File) -> dict[str, Any]:
    """Read the header, with its ``data``, ``draws`` and ``stats`` decoded."""
    header = json.loads(file["header"][...].tobytes())
    for prefix in ("draws", "stats"):
        header[prefix] = {
            key: np.asarray(file[f"{prefix}_{key}"][...], dtype)
            if all(shape)
            else np.empty(shape, dtype)
            for key, (dtype, shape) in header[prefix].items()
        }
    return header | {"data": frame_from_json(header["data"])}


def migrate_fit(contents: dict[str, Any]) -> SavedFit:
    """Resolve the specification as the release that wrote `contents` did."""
    parsed = parse_model(contents["text"])
    build_spec = build_mixed_spec if parsed.outcome else build_factor_spec
    spec = build_spec(parsed, contents["data"], **contents["options"], legacy=True)
    # The data have only the rows used, so the counts of the others can't be recomputed.
    counts = {k: x for k, x in contents["decisions"].items() if k not in REMOVED_FIELDS}
    spec = replace(spec, preprocessing=PreprocessingSummary(**counts))
    return SavedFit(
        Settings(**contents["settings"]),
        _restore_draws(spec, contents),
        contents["stats"],
        Diagnostics(**contents["diagnostics"]),
    )


def _restore_draws[S: ModelSpec](spec: S, contents: dict[str, Any]) -> Draws[S]:
    """Return the saved draws in the order of `spec`, or raise if the two don't match."""
    encoding, saved_encoding, arrays = _get_encoding_metadata(spec), contents["facts"], {}
    _validate_no_mismatch(
        set(encoding) ^ set(saved_encoding)
        or [name for name in encoding if not _is_close(encoding[name], saved_encoding[name])]
    )
    for name, key, labels in _iterate_layout(spec):
        if key not in contents["draws"]:
            continue
        saved_labels, arrays[name] = contents["names"][key], contents["draws"][key]
        _validate_no_mismatch(set(labels) ^ set(saved_labels))
        if labels != saved_labels:
            indices = {label: i for i, label in enumerate(saved_labels)}
            arrays[name] = np.take(arrays[name], [indices[label] for label in labels], axis=-1)
    return assemble_draws(spec, arrays)


def _iterate_layout(spec: ModelSpec) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each array's name in `Draws`, its key in the file, and the labels of its last axis."""
    # The file numbers a mixed model's effects by grouping, and sorts the two sides of `~~`.
    effect_names = spec.effect_names if isinstance(spec, MixedSpec) else []
    keys = {name: f"effects{g}" for g, name in enumerate(effect_names)}
    parameters = [
        " ~~ ".join(sorted([p.lhs, p.rhs])) if p.op == "~~" else p.name for p in spec.parameters
    ]
    for name, dimensions in spec.dimensions.items():
        labels = parameters if name == "parameter" else list([*dimensions.values()][-1])
        yield name, keys.get(name, name), labels


def _get_encoding_metadata(spec: ModelSpec) -> dict[str, list[Any]]:
    """Return the centers, scales and codings that the standardized draws depend on."""
    match spec:
        case FactorSpec():
            smooths = zip(spec.smooth_names, spec.smooths, strict=True)
            items = {
                f"item {x.name}": [x.kind, x.key, x.center, x.scale, x.floor, x.ceiling, *x.values]
                for x in spec.items
            }
            return {
                "the number of people": [len(spec.people)],
                **items,
                **{f"outcome {f.name}": [f.center, f.scale] for f in spec.factors if f.observed},
                **{f"covariate {c.name}": [c.center, c.scale] for c in spec.covariates},
                **{name: [smooth.boundary] for name, smooth in smooths},
            }
        case MixedSpec(outcome=y):
            groupings = {
                f"grouping {grouping.column}": np.bincount(grouping.codes).tolist()
                + spec.get_effect_transform(g).ravel().tolist()
                for g, grouping in enumerate(spec.groupings)
            }
            return {
                f"outcome {y.name}": [y.family.name, y.center, y.scale, *y.levels],
                "the covariates": np.append(spec.mean.to_raw, spec.rel.to_raw).tolist(),
                **groupings,
            }
    raise TypeError(f"{type(spec).__name__} has no saved format.")


def _is_close(actual: Any, expected: Any) -> bool:
    if isinstance(actual, list):
        return len(actual) == len(expected) and all(map(_is_close, actual, expected, strict=True))
    if isinstance(actual, float) and isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12)
    return bool(actual == expected)


def _validate_no_mismatch(mismatched_names: Iterable[str]) -> None:
    if names := sorted(mismatched_names):
        raise ValueError(
            f"The saved draws don't match the saved model and data, in {format_list(names)}. "
            "Load the file with the release of pyrelfac that saved it, or fit the model again."
        )
