"""The compiled C function that computes a program's log density and gradient."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import carray, cfunc, config, njit, types
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.errors import NumbaError

from pyrelfac.autodiff.interpreter import jit_internal, run_backward, run_forward
from pyrelfac.autodiff.layout import HEADER_DTYPE, PLATE_DTYPE, SIMD_WIDTH
from pyrelfac.autodiff.simd import (
    as_float64_pointer,
    as_int32_pointer,
    as_vector_pointer,
    as_void_pointer,
    broadcast,
    load_vector,
    make_pointer_call,
)

_SIGNATURE = types.int64(types.int64, *[types.CPointer(types.float64)] * 3, types.voidptr)
# Compiled code calls the kernel through its function pointer.
call_kernel = make_pointer_call(_SIGNATURE)

# Reassociation lets LLVM vectorize a reduction.
_jit_reduction = njit(
    fastmath={"reassoc", "contract"}, no_cpython_wrapper=True, no_cfunc_wrapper=True
)


@_jit_reduction
def _sum(values: Any, start: int, count: int) -> float:
    total = 0.0
    for i in range(start, start + count):
        total += values[i]
    return total


@_jit_reduction
def _dot(matrix: Any, start: int, vector: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += matrix[start + i] * vector[i]
    return total


@jit_internal
def _load_block(plate: Any, header: Any, position: Any, start: int, count: int) -> None:
    rows, cells = as_vector_pointer(header.rows), as_float64_pointer(header.rows)
    memory, data = as_float64_pointer(header.memory), plate.data + 8 * start * plate.n_data
    for k in range(plate.n_data):
        rows[k] = load_vector(data + 8 * SIMD_WIDTH * k)
    row = plate.n_data
    slots = as_int32_pointer(plate.gathered + 4 * start * plate.n_gathered)
    for cell in range(plate.n_gathered * SIMD_WIDTH):
        cells[row * SIMD_WIDTH + cell] = memory[slots[cell]]
    row += plate.n_gathered
    for k in range(plate.n_variables):
        source, target = as_int32_pointer(plate.variables)[k] + start, (row + k) * SIMD_WIDTH
        for lane in range(count):
            cells[target + lane] = position[source + lane]
        # Padding lanes repeat the last element, so they are finite whenever that element is.
        for lane in range(count, SIMD_WIDTH):
            cells[target + lane] = position[source + count - 1]


@jit_internal
def _store_block_gradient(plate: Any, header: Any, gradient: Any, start: int, count: int) -> None:
    cells = as_float64_pointer(header.rows_adjoint)
    memory = as_float64_pointer(header.memory_adjoint)
    first = plate.n_data
    slots = as_int32_pointer(plate.gathered + 4 * start * plate.n_gathered)
    # With lanes outermost, consecutive additions write to different slots and do not stall.
    for lane in range(count):
        for k in range(plate.n_gathered):
            memory[slots[k * SIMD_WIDTH + lane]] += cells[(first + k) * SIMD_WIDTH + lane]
    row = first + plate.n_gathered
    for k in range(plate.n_variables):
        target = as_int32_pointer(plate.variables)[k] + start
        for lane in range(count):
            gradient[target + lane] = cells[(row + k) * SIMD_WIDTH + lane]


@jit_internal
def _run_plate(plate: Any, header: Any, position: Any, gradient: Any, differentiate: bool) -> float:
    rows, adjoint = as_vector_pointer(header.rows), as_vector_pointer(header.rows_adjoint)
    cells, adjoint_cells = as_float64_pointer(header.rows), as_float64_pointer(header.rows_adjoint)
    memory, memory_adjoint = (
        as_float64_pointer(header.memory),
        as_float64_pointer(header.memory_adjoint),
    )
    code, exports = as_int32_pointer(plate.code), as_int32_pointer(plate.exports)
    total = 0.0
    for start in range(0, plate.length, SIMD_WIDTH):
        count = min(SIMD_WIDTH, plate.length - start)
        _load_block(plate, header, position, start, count)
        run_forward(code, plate.n_code, (rows, memory))
        if plate.total >= 0:
            total += _sum(cells, plate.total * SIMD_WIDTH, count)
        if differentiate:
            for k in range(plate.n_data, plate.n_pinned):
                adjoint[k] = broadcast(0.0)
        for k in range(plate.n_exports):
            cell, slot = exports[2 * k] * SIMD_WIDTH, exports[2 * k + 1] + start
            if differentiate:
                for lane in range(count):
                    adjoint_cells[cell + lane] = memory_adjoint[slot + lane]
            else:
                for lane in range(count):
                    memory[slot + lane] = cells[cell + lane]
        if differentiate:
            for lane in range(count if plate.total >= 0 else 0):
                adjoint_cells[plate.total * SIMD_WIDTH + lane] += 1.0
            run_backward(code, plate.n_code, (rows, memory), (adjoint, memory_adjoint))
            _store_block_gradient(plate, header, gradient, start, count)
    return total


@jit_internal
def _apply_preconditioner(header: Any, values: Any, first_row: int) -> None:
    """Multiply the preconditioned `values` in place by the matrix that starts at `first_row`."""
    preconditioned, scratch, n = (
        as_int32_pointer(header.preconditioned),
        as_float64_pointer(header.scratch),
        header.n_preconditioned,
    )
    for i in range(n):
        scratch[i] = values[preconditioned[i]]
    for i in range(n):
        values[preconditioned[i]] = _dot(
            as_float64_pointer(header.matrix), (first_row + i) * n, scratch, n
        )


@jit_internal
def _evaluate(header: Any, position: Any, gradient: Any, differentiate: bool) -> float:
    memory, adjoint = as_float64_pointer(header.memory), as_float64_pointer(header.memory_adjoint)
    plates = carray(as_void_pointer(header.plates), header.n_plates, PLATE_DTYPE)
    for i in range(header.n_inputs):
        memory[i] = position[i]
    _apply_preconditioner(header, memory, np.int64(0))
    for i in range(header.n_preconditioned):
        memory[as_int32_pointer(header.preconditioned)[i]] += as_float64_pointer(header.offset)[i]
    run_forward(as_int32_pointer(header.code), header.n_code, (memory,))
    total = memory[header.total]
    for k in range(header.n_plates):
        if not differentiate:
            total += _run_plate(plates[k], header, position, gradient, differentiate)
        elif plates[k].feeds_later_plate:
            _run_plate(plates[k], header, position, gradient, not differentiate)
    if not differentiate:
        return total
    for i in range(header.n_memory):
        adjoint[i] = 0.0
    for k in range(header.n_plates - 1, -1, -1):
        total += _run_plate(plates[k], header, position, gradient, differentiate)
    adjoint[header.total] += 1.0
    run_backward(as_int32_pointer(header.code), header.n_code, (memory,), (adjoint,))
    for i in range(header.n_inputs):
        gradient[i] = adjoint[i]
    _apply_preconditioner(header, gradient, header.n_preconditioned)
    return total


class _CompileNotice(event.Listener):
    printed = False

    def on_start(self, _: Any) -> None:
        if not self.printed:
            self.printed = True
            print("pyrelfac is compiling its sampler, once for all models.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


def compile_with_cache(decorator: Callable[[Any], Any], function: Callable[..., Any]) -> Any:
    """Apply an eager numba `decorator` with ``cache=True``. Raise OSError if the cache fails."""
    hint = (
        "set the environment variable NUMBA_CACHE_DIR to a writable directory, and restart Python"
    )
    try:
        directory = FunctionCache(function).cache_path
    except RuntimeError as error:
        directory = config.CACHE_DIR or Path(inspect.getfile(function)).with_name("__pycache__")
        raise OSError(
            f"numba can't cache pyrelfac's sampler, because neither {directory} nor a default "
            f"cache directory is writable. To continue, {hint}."
        ) from error
    try:
        return decorator(function)
    except NumbaError:
        raise
    # Unpickling a damaged file can raise any exception.
    except Exception as error:
        raise OSError(
            f"numba's cache in {directory} is damaged or can't be written ({error!r}). Delete its "
            f".nbi and .nbc files, or {hint}."
        ) from error


@cache
def compile_kernel() -> Any:
    """Compile the C function ``(size, position, gradient, log_density, header) -> status``.

    With a `size` of 0 it skips the gradient. The status is 0, or 1 if the result is not finite,
    which nutpie counts as a divergence.
    """
    # numba's cache key covers this file and the closure, so a digest adds the other sources to it.
    directory = Path(__file__).parent
    sources = [directory / f"{name}.py" for name in ("interpreter", "simd", "layout", "special")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()[:7]
    version = int.from_bytes(digest)

    def log_density(size: int, position: Any, gradient: Any, result: Any, header: Any) -> int:
        _ = version
        result[0] = _evaluate(carray(header, 1, HEADER_DTYPE)[0], position, gradient, size > 0)
        return 0 if np.isfinite(result[0] + _sum(gradient, np.int64(0), size)) else 1

    with event.install_listener("numba:compile", _CompileNotice()):
        return compile_with_cache(cfunc(_SIGNATURE, cache=True, error_model="numpy"), log_density)
