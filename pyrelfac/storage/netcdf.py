"""Read and write a fit as one netCDF file: ArviZ's groups, and the group ``pyrelfac``.

That group has ``header``, which is UTF-8 JSON from `Encoder`, and the arrays that it refers to.
Draws that the group ``scores`` holds are not stored again. docs/saving.md describes the format.
"""

import json
import math
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pyrelfac.models.draws import Draws
from pyrelfac.storage.atomic_file import replace_file, resolve_output_path
from pyrelfac.storage.migration import migrate_fit, read_legacy_contents
from pyrelfac.storage.saved_fit import SavedFit, assemble_draws
from pyrelfac.storage.serialization import Decoder, Encoder, UnknownFeatureError

FORMAT = "pyrelfac fit"
FORMAT_VERSION = 3
_GROUP = "pyrelfac"
_HDF_SIGNATURE = b"\x89HDF"
_CHUNK_SIZE = 2**20
_READ_ERRORS = (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError)


def write_fit(saved: SavedFit, idata: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write `saved` with the groups of `idata`. Only an empty file or a saved fit is replaced."""
    target = resolve_output_path(path)
    if target.exists() and target.stat().st_size and not _is_saved_fit(target):
        raise FileExistsError(
            f"{path} exists and is not a saved fit, so save() won't replace it. Pass another file "
            "name, such as 'fit.nc', or delete the file."
        )
    tree = idata.copy()
    tree[_GROUP] = _build_private_group(saved, idata["scores"].to_dataset())
    tree.attrs = idata.attrs | {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "pyrelfac_version": version("pyrelfac"),
    }
    encoding = {
        node.path: {name: _get_encoding(x) for name, x in node.data_vars.items()}
        for node in tree.subtree
    }
    # HDF5 crashes the interpreter after a failed write, so it writes only to memory.
    replace_file(target, tree.to_netcdf(engine="h5netcdf", encoding=encoding))


def _is_saved_fit(path: Path) -> bool:
    try:
        with path.open("rb") as stream, h5netcdf.File(stream, "r") as file:
            return bool(file.attrs.get("format") == FORMAT)
    except _READ_ERRORS:
        return False


def _build_private_group(saved: SavedFit, scores: xr.Dataset) -> xr.Dataset:
    arrays, masks = _exclude_scores(saved.draws, scores)
    encoder = Encoder()
    contents = {
        "spec": saved.draws.spec,
        "settings": saved.settings,
        "diagnostics": saved.diagnostics,
        "stats": saved.stats,
        "draws": arrays,
        "score_masks": masks,
    }
    header = {key: encoder.encode(value) for key, value in contents.items()}
    text = json.dumps(header | {"strings": list(encoder.strings)})
    variables = {
        f"array_{i}": ([f"array_{i}_{axis}" for axis in range(array.ndim)], array)
        for i, array in enumerate(encoder.arrays)
    }
    return xr.Dataset(variables | {"header": (["byte"], np.frombuffer(text.encode(), np.uint8))})


def _exclude_scores(
    draws: Draws[Any], scores: xr.Dataset
) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """Return the draws that `scores` lacks, and masks of those it has along each last axis."""
    arrays, masks = dict(draws.arrays), {}
    for name in map(str, scores.data_vars):
        dim, labels = [*draws.spec.dimensions[name].items()][-1]
        masks[name] = np.ones(len(labels), bool)
        if scores.sizes[dim] < len(labels):
            masks[name] = np.isin(labels, scores[dim])
        arrays[name] = arrays[name][..., ~masks[name]]
    return arrays, masks


def _get_encoding(variable: xr.DataArray) -> dict[str, Any]:
    if not (variable.ndim and variable.size):
        return {}
    # Chunks of whole draws are written and read without reordering.
    chunks = variable.shape
    if variable.size > _CHUNK_SIZE and variable.ndim > 2:
        # A partial chunk occupies its full size on disk, so each chain is split evenly.
        chunk_count = math.ceil(variable.size / len(variable) / _CHUNK_SIZE)
        chunks = (1, math.ceil(chunks[1] / chunk_count), *chunks[2:])
    return {"fletcher32": True, "chunksizes": chunks, "zlib": variable.name == "header"}


def read_fit(path: str | os.PathLike[str]) -> SavedFit:
    """Read a file of any format version into memory, and close it."""
    with Path(path).expanduser().open("rb") as stream:
        if stream.read(4) != _HDF_SIGNATURE:
            raise ValueError(f"{path} is not a fit saved by pyrelfac's Fit.save().")
        try:
            with h5netcdf.File(stream, "r") as file:
                is_fit = file.attrs.get("format") == FORMAT
                legacy_contents = None
                if is_fit and (file_version := int(file.attrs["format_version"])) > FORMAT_VERSION:
                    raise UnknownFeatureError(f"format {file_version}")
                if is_fit and file_version == FORMAT_VERSION:
                    return _read_contents(file)
                if is_fit:
                    legacy_contents = read_legacy_contents(file)
        except UnknownFeatureError as error:
            raise ValueError(
                f"{path} was saved by a newer pyrelfac: it has {error}, which pyrelfac "
                f"{version('pyrelfac')} can't read. Upgrade pyrelfac."
            ) from None
        except _READ_ERRORS as error:
            raise ValueError(
                f"{path} is damaged or incomplete ({error}). Copy it again, or fit the model again."
            ) from error
    if legacy_contents is None:
        raise ValueError(
            f"{path} is not a fit saved by pyrelfac's Fit.save(). Open other netCDF files with "
            "xarray.open_datatree."
        )
    return migrate_fit(legacy_contents)


def _read_contents(file: h5netcdf.File) -> SavedFit:
    group = file[_GROUP]
    header = json.loads(group["header"][...].tobytes())
    decoder = Decoder(lambda index: group[f"array_{index}"][...], header.pop("strings"))
    contents = {key: decoder.decode(value) for key, value in header.items()}
    arrays = contents["draws"]
    for name, mask in contents["score_masks"].items():
        values = file["scores"][name][...]
        if not mask.all():
            merged = np.empty((*values.shape[:-1], len(mask)), values.dtype)
            merged[..., mask], merged[..., ~mask] = values, arrays[name]
            values = merged
        arrays[name] = values
    draws = assemble_draws(contents["spec"], arrays)
    return SavedFit(contents["settings"], draws, contents["stats"], contents["diagnostics"])
