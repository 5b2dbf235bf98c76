"""The forward and backward passes over a list of instructions.

`values` and `adjoints` are (memory,) for a program's scalars, and (rows, memory) for a plate.
"""

from typing import Any

from numba import njit
from numba.extending import overload

from pyrelfac.autodiff import special
from pyrelfac.autodiff.layout import FIRST_WRITE, INSTRUCTION_SIZE, NO_ADJOINT, Op
from pyrelfac.autodiff.simd import broadcast, reduce_sum, select_greater, sqrt

jit_internal = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _load(values: Any, location: int) -> Any:
    """Read the value at `location`. Only compiled code can call this."""


def _accumulate(adjoints: Any, location: int, increment: Any) -> None:
    """Add `increment` to the adjoint at `location`. Only compiled code can call this."""


@overload(_load, jit_options={"forceinline": True})
def _overload_load(values: Any, location: int) -> Any:
    def scalar_implementation(values: Any, location: int) -> Any:
        return values[0][location]

    def plate_implementation(values: Any, location: int) -> Any:
        return values[0][location] if location >= 0 else broadcast(values[1][~location])

    return scalar_implementation if len(values) == 1 else plate_implementation


@overload(_accumulate, jit_options={"forceinline": True})
def _overload_accumulate(adjoints: Any, location: int, increment: Any) -> Any:
    def scalar_implementation(adjoints: Any, location: int, increment: Any) -> None:
        adjoints[0][location] += increment

    def plate_implementation(adjoints: Any, location: int, increment: Any) -> None:
        rows, memory = adjoints
        if location >= FIRST_WRITE:
            rows[location - FIRST_WRITE] = increment
        elif location >= 0:
            rows[location] = rows[location] + increment
        elif location != NO_ADJOINT:
            memory[~location] += reduce_sum(increment)

    return scalar_implementation if len(adjoints) == 1 else plate_implementation


@jit_internal
def run_forward(code: Any, n_code: int, values: Any) -> None:
    """Compute the result of each instruction."""
    rows = values[0]
    for step in range(n_code):
        offset = INSTRUCTION_SIZE * step
        op, extra, out, b, c = (
            code[offset],
            code[offset + 1],
            code[offset + 2],
            code[offset + 6],
            code[offset + 8],
        )
        x = _load(values, code[offset + 4])
        if op == Op.MULTIPLY_ADD.value:
            rows[out] = _load(values, c) + x * _load(values, b)
        elif op == Op.MULTIPLY_SUBTRACT.value:
            rows[out] = _load(values, c) - x * _load(values, b)
        elif op == Op.MULTIPLY.value:
            rows[out] = x * _load(values, b)
        elif op == Op.ADD.value:
            rows[out] = x + _load(values, b)
        elif op == Op.SUBTRACT.value:
            rows[out] = x - _load(values, b)
        elif op == Op.RECIPROCAL.value:
            rows[out] = 1.0 / x
        elif op == Op.EXP.value:
            rows[out] = special.exp(x)
        elif op == Op.LOG.value:
            rows[out] = special.log(x)
        elif op == Op.SQRT.value:
            rows[out] = sqrt(x)
        elif op == Op.MAXIMUM.value:
            y = _load(values, b)
            rows[out] = select_greater(x, y, x, y)
        elif op == Op.SIN.value:
            rows[out] = special.sin(x)
        elif op == Op.SOFTPLUS.value:
            rows[out] = special.softplus(x)
        elif op == Op.LOG_INTERVAL.value:
            rows[out], rows[extra], rows[extra + 1] = special.log_interval(x, _load(values, b))
        else:
            # Clenshaw's recurrence.
            two_x = 2.0 * x
            total = previous = 0.0 * two_x
            for k in range(c - 1, -1, -1):
                total, previous = two_x * total + (values[-1][code[b + k]] - previous), total
            rows[out] = total


@jit_internal
def run_backward(code: Any, n_code: int, values: Any, adjoints: Any) -> None:
    """Propagate each result's adjoint to its operands, in the order a, b, c."""
    rows = values[0]
    for step in range(n_code):
        offset = INSTRUCTION_SIZE * (n_code - 1 - step)
        op, extra, out, a, b = (
            code[offset],
            code[offset + 1],
            code[offset + 2],
            code[offset + 4],
            code[offset + 6],
        )
        adjoint_a, adjoint_b, adjoint_c = code[offset + 5], code[offset + 7], code[offset + 9]
        seed = adjoints[0][code[offset + 3]]
        if op <= Op.MULTIPLY.value:
            signed_seed = 0.0 - seed if op == Op.MULTIPLY_SUBTRACT.value else seed
            if adjoint_a != NO_ADJOINT:
                _accumulate(adjoints, adjoint_a, signed_seed * _load(values, b))
            if adjoint_b != NO_ADJOINT:
                _accumulate(adjoints, adjoint_b, signed_seed * _load(values, a))
            if op != Op.MULTIPLY.value:
                _accumulate(adjoints, adjoint_c, seed)
        elif op == Op.ADD.value:
            _accumulate(adjoints, adjoint_a, seed)
            _accumulate(adjoints, adjoint_b, seed)
        elif op == Op.SUBTRACT.value:
            _accumulate(adjoints, adjoint_a, seed)
            _accumulate(adjoints, adjoint_b, 0.0 - seed)
        elif op == Op.RECIPROCAL.value:
            _accumulate(adjoints, adjoint_a, 0.0 - seed * rows[out] * rows[out])
        elif op == Op.EXP.value:
            _accumulate(adjoints, adjoint_a, seed * rows[out])
        elif op == Op.LOG.value:
            _accumulate(adjoints, adjoint_a, seed / _load(values, a))
        elif op == Op.SQRT.value:
            _accumulate(adjoints, adjoint_a, 0.5 * seed / rows[out])
        elif op == Op.MAXIMUM.value:
            seed_a = select_greater(_load(values, a), _load(values, b), seed, 0.0)
            _accumulate(adjoints, adjoint_a, seed_a)
            _accumulate(adjoints, adjoint_b, seed - seed_a)
        elif op == Op.SIN.value:
            _accumulate(adjoints, adjoint_a, seed * sqrt(1.0 - rows[out] * rows[out]))
        elif op == Op.SOFTPLUS.value:
            _accumulate(adjoints, adjoint_a, seed * special.exp(_load(values, a) - rows[out]))
        elif op == Op.LOG_INTERVAL.value:
            _accumulate(adjoints, adjoint_a, seed * rows[extra])
            _accumulate(adjoints, adjoint_b, seed * rows[extra + 1])
        else:
            # The derivative is a Chebyshev series: U_k' = 2 (k U_{k-1} + (k - 2) U_{k-3} + ...).
            two_x, n_weights = 2.0 * _load(values, a), code[offset + 8]
            derivative = previous = 0.0 * seed
            suffix_sum = next_suffix_sum = 0.0
            for k in range(n_weights - 1, 0, -1):
                suffix_sum, next_suffix_sum = next_suffix_sum + values[-1][code[b + k]], suffix_sum
                derivative, previous = (
                    two_x * derivative + (2.0 * k * suffix_sum - previous),
                    derivative,
                )
            _accumulate(adjoints, adjoint_a, seed * derivative)
            previous = 0.0 * seed
            for k in range(n_weights):
                adjoints[-1][code[b + k]] += reduce_sum(seed)
                seed, previous = two_x * seed - previous, seed
