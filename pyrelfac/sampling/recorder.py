"""Record a chain's draws in compiled code, so that parallel chains do not contend for the GIL."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numba import carray, cfunc, types
from numpy.typing import NDArray

from pyrelfac.autodiff.evaluator import ProgramEvaluator
from pyrelfac.autodiff.kernel import call_kernel, compile_kernel, compile_with_cache
from pyrelfac.autodiff.layout import HEADER_DTYPE
from pyrelfac.autodiff.simd import (
    as_float32_pointer,
    as_float64_pointer,
    as_int32_pointer,
    as_void_pointer,
    make_pointer_call,
)
from pyrelfac.common.arrays import Array
from pyrelfac.sampling.schedule import RunConfig

# One output: the addresses of its slot indices and of its draws, its size and its precision.
_BUFFER_DTYPE = np.dtype([(name, np.int64) for name in ("slots", "size", "draws", "is_float32")])
_INTEGER_FIELDS = (
    "iteration_count",
    "max_iterations",
    "tune",
    "thin",
    "seed",
    "n_output_buffers",
    "report_size",
)
_ADDRESS_FIELDS = (
    "kernel",
    "position",
    "output_buffers",
    "report",
    "report_position",
    "report_memory",
)
# nutpie passes the same user data pointer to the kernel, so the kernel's header must come first.
_STATE_DTYPE = np.dtype(
    [("density", HEADER_DTYPE), *((name, np.int64) for name in _INTEGER_FIELDS + _ADDRESS_FIELDS)]
)

_FLOAT_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.int64(types.int64, types.int64, _FLOAT_POINTER, _FLOAT_POINTER, types.voidptr)
call_recorder = make_pointer_call(_SIGNATURE)


@cache
def compile_recorder() -> Any:
    """Compile the per-iteration callback ``(size, _, position, scratch, state) -> status``.

    The status is 0, or -1 if the chain's output buffers are full.
    """
    # The dtype depends on another file. Closing over it adds it to numba's cache key.
    state_dtype = _STATE_DTYPE

    def record_iteration(size: int, _: int, source: Any, scratch: Any, pointer: Any) -> int:
        state = carray(pointer, 1, state_dtype)[0]
        if state.iteration_count >= state.max_iterations:
            return -1
        position, memory = (
            as_float64_pointer(state.report_position),
            as_float64_pointer(state.report_memory),
        )
        for i in range(size):
            as_float64_pointer(state.position)[i] = position[i] = source[i]
        sampling_index = state.iteration_count - state.tune
        state.iteration_count += 1
        if sampling_index == 0:
            # numba's random state is thread-local, and each chain runs on one thread.
            np.random.seed(state.seed)  # noqa: NPY002
        if sampling_index < 0 or (sampling_index + 1) % state.thin:
            return 0
        for i in range(size, state.report_size):
            position[i] = np.random.standard_normal()  # noqa: NPY002
        call_kernel(state.kernel, (0, position, scratch, scratch, as_void_pointer(state.report)))
        for buffer in carray(
            as_void_pointer(state.output_buffers), state.n_output_buffers, _BUFFER_DTYPE
        ):
            slots, offset = (
                as_int32_pointer(buffer.slots),
                sampling_index // state.thin * buffer.size,
            )
            for i in range(buffer.size):
                if buffer.is_float32:
                    as_float32_pointer(buffer.draws)[offset + i] = memory[slots[i]]
                else:
                    as_float64_pointer(buffer.draws)[offset + i] = memory[slots[i]]
        return 0

    return compile_with_cache(cfunc(_SIGNATURE, cache=True, error_model="numpy"), record_iteration)


class ChainRecorder:
    """State of one run of one chain: its `position`, `iteration_count` and output buffers.

    Parameters
    ----------
    density, report
        Evaluators of the target's log density and of its outputs.
    position
        The initial position, which is updated in place.
    config
        The warm-up length and thinning interval.
    output_buffers
        For each output of `report`, a contiguous array with one row per draw.
    seed
        The seed for drawing the variables that `density` marginalizes.
    """

    def __init__(
        self,
        density: ProgramEvaluator,
        report: ProgramEvaluator,
        position: Array,
        config: RunConfig,
        output_buffers: Mapping[str, NDArray[Any]],
        seed: int,
    ) -> None:
        self.position, self.config = position, config
        # An array, so that compiled code can poll it.
        self.stop_flag = np.zeros(1, np.bool_)
        slots = [report.program.slots[name].astype(np.int32, order="C") for name in output_buffers]
        rows = [
            (
                output_slots.ctypes.data,
                output_slots.size,
                buffer.ctypes.data,
                buffer.dtype == np.float32,
            )
            for output_slots, buffer in zip(slots, output_buffers.values(), strict=True)
        ]
        table = np.array(rows, _BUFFER_DTYPE)
        # `state` holds raw addresses, so keep their owners from being garbage collected.
        self._keep_alive = density, report, slots, output_buffers, table
        fields = {
            "density": density.header,
            "max_iterations": config.tune + config.thin * min(map(len, output_buffers.values())),
            "tune": config.tune,
            "thin": config.thin,
            "seed": seed,
            "n_output_buffers": len(table),
            "report_size": len(report.position),
            "kernel": compile_kernel().address,
            "position": position.ctypes.data,
            "output_buffers": table.ctypes.data,
            "report": report.header.ctypes.data,
            "report_position": report.position.ctypes.data,
            "report_memory": report.memory.ctypes.data,
        }
        self.state = np.zeros(1, _STATE_DTYPE)
        for name, value in fields.items():
            self.state[name] = value

    @property
    def iteration_count(self) -> int:
        """The number of recorded iterations, including warm-up."""
        return int(self.state["iteration_count"][0])

    def stop(self) -> None:
        """Make the chain's sampler raise RuntimeError soon. This method is thread-safe."""
        self.stop_flag[0] = True
