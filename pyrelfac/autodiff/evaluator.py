"""Evaluate a program with the compiled kernel."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyrelfac.autodiff.kernel import compile_kernel
from pyrelfac.autodiff.layout import HEADER_DTYPE, SIMD_WIDTH
from pyrelfac.autodiff.program import Program
from pyrelfac.common.arrays import Array

# (size, position, gradient, log density, header), with the pointers passed as integers.
_KERNEL_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 4)


@dataclass(frozen=True, eq=False)
class AffinePreconditioner:
    """A change of coordinates: ``inputs[index] = offset + matrix @ position[index]``."""

    index: NDArray[np.integer]
    offset: Array
    matrix: Array

    def to_position(self, inputs: Array) -> Array:
        """Map the program's `inputs` to a position."""
        position = inputs.copy()
        position[self.index] = np.linalg.solve(self.matrix, inputs[self.index] - self.offset)
        return position


IDENTITY_PRECONDITIONER = AffinePreconditioner(
    np.zeros(0, dtype=int), np.zeros(0), np.zeros((0, 0))
)


def _allocate_aligned(size: int) -> Array:
    """Allocate `size` zeros, aligned to the size of a SIMD vector."""
    padded = np.zeros(size + SIMD_WIDTH)
    start = -padded.ctypes.data % (8 * SIMD_WIDTH) // 8
    return padded[start : start + size]


class ProgramEvaluator:
    """A program and its working memory. Each thread needs its own evaluator."""

    def __init__(
        self, program: Program, preconditioner: AffinePreconditioner = IDENTITY_PRECONDITIONER
    ) -> None:
        self.program = program
        n_cells = SIMD_WIDTH * program.plates["n_rows"].max(initial=0)
        self.memory = np.zeros(program.n_memory)
        self.memory[program.n_inputs :][: len(program.constants)] = program.constants
        plates = program.plates.copy()
        for record, arrays in zip(plates, program.arrays, strict=True):
            for name, array in arrays.items():
                record[name] = array.ctypes.data
        self._arrays: dict[str, NDArray[Any]] = {
            "memory": self.memory,
            "memory_adjoint": np.zeros(program.n_memory),
            "rows": _allocate_aligned(n_cells),
            "rows_adjoint": _allocate_aligned(n_cells),
            "code": program.code,
            "plates": plates,
            "preconditioned": preconditioner.index.astype(np.int32),
            "offset": preconditioner.offset.copy(),
            "matrix": np.concatenate(
                [preconditioner.matrix.ravel(), preconditioner.matrix.T.ravel()]
            ),
            "scratch": np.zeros(len(preconditioner.index)),
        }
        self.header = np.zeros(1, dtype=HEADER_DTYPE)
        for name, array in self._arrays.items():
            self.header[name] = array.ctypes.data
        for name in ("n_inputs", "n_memory", "n_code", "total"):
            self.header[name] = getattr(program, name)
        self.header["n_plates"] = len(program.plates)
        self.header["n_preconditioned"] = len(preconditioner.index)

        # Callers may write to `position` directly, which avoids a copy in `run`.
        self.position = np.zeros(program.size)
        self._gradient, self._result = np.zeros(program.size), np.zeros(1)
        arguments = (self.position, self._gradient, self._result, self.header)
        self._addresses = [array.ctypes.data for array in arguments]
        self._kernel = _KERNEL_TYPE(compile_kernel().address)

    def run(self, position: Array | None = None) -> float:
        """Return the log density at `position`, which defaults to `self.position`."""
        if position is not None:
            self.position[:] = position
        self._kernel(0, *self._addresses)
        return float(self._result[0])

    def get_output(self, name: str, elements: slice | NDArray[np.integer] = slice(None)) -> Array:
        """Return the values of output `name` from the last `run`."""
        return self.memory.take(self.program.slots[name][elements])

    def value_and_gradient(self, position: Array) -> tuple[float, Array]:
        """Return the log density and its gradient at `position`."""
        self.position[:] = position
        self._kernel(self.program.size, *self._addresses)
        return float(self._result[0]), self._gradient.copy()
