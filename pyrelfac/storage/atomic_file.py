"""Replace a file atomically."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory


def resolve_output_path(path: str | os.PathLike[str]) -> Path:
    """Resolve `path`, and validate that a file can be written there."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Can't save to {path}: there is no directory {target.parent}.")
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Pass a file name.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError(f"{path} is not a writable file. Pass another file name.")
    return target


def replace_file(target: Path, content: bytes | memoryview) -> None:
    """Write `content`. An existing file keeps its mode and, on failure, its content."""
    with TemporaryDirectory(dir=target.parent, prefix=".pyrelfac-") as directory:
        temporary_path = Path(directory) / target.name
        with temporary_path.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
