"""Only the first fit compiles, wherever the package is installed."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import pyrelfac
from pyrelfac.autodiff.kernel import compile_with_cache

SCRIPT = """
import sys
from numba.core import event
import pyrelfac as prf
with event.install_recorder("numba:compile") as compiled:
    fit = prf.fit("f =~ x1 + x2 + x3 + x4" + sys.argv[1], prf.load_data("wavy"), draws=20, tune=50)
print("from", prf.__file__, "compiled", bool(compiled.buffer))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets the cache directory with XDG_CACHE_HOME")
def test_concurrent_first_fits_from_a_read_only_directory_fill_the_cache(tmp_path):
    package_copy = tmp_path / "pyrelfac"
    shutil.copytree(Path(pyrelfac.__file__).parent, package_copy, ignore=lambda *_: ["__pycache__"])
    # A file named __pycache__ blocks writes even for root, unlike permissions.
    for module in package_copy.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}

    def start_fit(rel_line):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [sys.executable, "-c", SCRIPT, rel_line]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes)

    first_outputs = [
        process.communicate()[0] for process in (start_fit(""), start_fit("; rel(f) ~ 1"))
    ]
    assert all(f"from {package_copy}" in output for output in first_outputs), first_outputs
    assert any("is compiling" in output and "compiled True" in output for output in first_outputs)
    later_output = start_fit("; rel(f) ~ gp(f)").communicate()[0]
    assert "compiled False" in later_output and "is compiling" not in later_output, later_output


def compile_module(directory):
    path = directory / "module.py"
    if not path.exists():
        path.write_text("def increment(x):\n    return x + 1\n")
    spec = importlib.util.spec_from_file_location("module", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return compile_with_cache(numba.cfunc("int64(int64)", cache=True), module.increment)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("size", [0, 40])
def test_damaged_cache_raises_with_its_directory(suffix, size, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    assert compile_module(tmp_path).ctypes(1) == 2
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(OSError, match=f"{re.escape(str(path.parent))} is damaged.*NUMBA_CACHE_DIR"):
        compile_module(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="sets the cache directory with XDG_CACHE_HOME")
def test_no_writable_cache_raises_with_its_directory(tmp_path, monkeypatch):
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    with pytest.raises(OSError, match=f"{re.escape(str(blocked))}.*NUMBA_CACHE_DIR"):
        compile_module(tmp_path)
