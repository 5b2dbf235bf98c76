"""A numba vector type of `SIMD_WIDTH` floats, whose operations compile to SIMD instructions.

LLVM does not auto-vectorize loops over rows that may alias, or calls to `exp` and `log`. The
arithmetic here also accepts scalars, so one interpreter serves both scalars and plates.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from pyrelfac.autodiff.layout import SIMD_WIDTH

_VECTOR = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="SimdVector")


vector_type = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _splat(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    index = ir.IntType(32)
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, index(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(index, SIMD_WIDTH), None))


def _build_intrinsic(
    emit: Callable[..., Any], *argument_types: Any
) -> tuple[Any, Callable[..., Any]]:
    """Return the signature and code generator of `emit`, broadcast if any argument is a vector."""
    is_vector = vector_type in argument_types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *(_splat(builder, a) if is_vector else a for a in arguments))

    parameter_types = [t if t == vector_type else types.float64 for t in argument_types]
    return (vector_type if is_vector else types.float64)(*parameter_types), generate


def _define_operator(function: Any, instruction: str) -> None:
    @intrinsic
    def apply(context: Any, a: Any, b: Any) -> Any:
        # "contract" allows fused multiply-add, and no other fast-math transformation.
        return _build_intrinsic(
            lambda builder, x, y: getattr(builder, instruction)(x, y, flags=["contract"]), a, b
        )

    @overload(function)
    def implement(a, b):  # type: ignore[no-untyped-def]  # numba compares it with the lambda's
        return (lambda a, b: apply(a, b)) if vector_type in (a, b) else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def select_greater(context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Select `then` where a > b, and `otherwise` elsewhere."""
    return _build_intrinsic(
        lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(">", a, b), x, y),
        a,
        b,
        then,
        otherwise,
    )


@intrinsic
def sqrt(context: Any, x: Any) -> Any:
    """Compute the square root."""

    def emit(builder: Any, value: Any) -> Any:
        name = f"llvm.sqrt.v{SIMD_WIDTH}f64" if value.type == _VECTOR else "llvm.sqrt.f64"
        function_type = ir.FunctionType(value.type, [value.type])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, name), [value]
        )

    return _build_intrinsic(emit, x)


def _make_bitwise_intrinsic(*steps: tuple[str, int]) -> Any:
    """Make an intrinsic that applies integer instructions to the bit pattern of a float."""

    def emit(builder: Any, value: Any) -> Any:
        is_vector = value.type == _VECTOR
        integer = ir.VectorType(ir.IntType(64), SIMD_WIDTH) if is_vector else ir.IntType(64)
        bits = builder.bitcast(value, integer)
        for instruction, constant in steps:
            operand = ir.Constant(integer, [constant] * SIMD_WIDTH if is_vector else constant)
            bits = getattr(builder, instruction)(bits, operand)
        return builder.bitcast(bits, value.type)

    return intrinsic(lambda context, x: _build_intrinsic(emit, x))


# Adding this constant, R, rounds a float to an integer held in the low mantissa bits.
ROUNDING_CONSTANT = 1.5 * 2.0**52
power_of_two = _make_bitwise_intrinsic(("add", 1023), ("shl", 52))  # R + k -> 2^k
# m 2^k -> R + k
get_exponent = _make_bitwise_intrinsic(("lshr", 52), ("add", 0x4338000000000000 - 1023))
# m 2^k -> m, in [1, 2)
get_mantissa = _make_bitwise_intrinsic(("and_", 2**52 - 1), ("or_", 1023 << 52))


@intrinsic
def broadcast(context: Any, x: Any) -> Any:
    """Copy a scalar to every lane of a vector."""
    return vector_type(types.float64), lambda _, builder, __, arguments: _splat(
        builder, arguments[0]
    )


@intrinsic
def reduce_sum(context: Any, x: Any) -> Any:
    """Sum the lanes of a vector. Return a scalar unchanged."""
    if x != vector_type:
        return _build_intrinsic(lambda _, value: value, x)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _VECTOR])
        name = f"llvm.vector.reduce.fadd.v{SIMD_WIDTH}f64"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [ir.DoubleType()(-0.0), *arguments], fastmath=["reassoc"])

    return types.float64(vector_type), generate


@intrinsic
def load_vector(context: Any, address: Any) -> Any:
    """Load a vector from `address`, which needs only 8-byte alignment."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], _VECTOR.as_pointer()), align=8)

    return vector_type(types.int64), generate


def _make_pointer_cast(element: Any) -> Any:
    result = types.CPointer(element)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return intrinsic(lambda context, address: (result(types.int64), generate))


# Casts from an integer address to a pointer. A vector must be aligned to its size.
as_vector_pointer = _make_pointer_cast(vector_type)
as_float64_pointer = _make_pointer_cast(types.float64)
as_float32_pointer = _make_pointer_cast(types.float32)
as_int32_pointer = _make_pointer_cast(types.int32)


@intrinsic
def as_void_pointer(context: Any, address: Any) -> Any:
    """Cast `address` to the untyped pointer that `numba.carray` takes."""
    return types.voidptr(types.int64), lambda _, builder, __, a: builder.inttoptr(
        a[0], cgutils.voidptr_t
    )


def make_pointer_call(callee_signature: Any) -> Any:
    """Make ``call(address, arguments)``, which calls a C function with `callee_signature`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result, *parameter_types = map(
            context.get_value_type, (callee_signature.return_type, *callee_signature.args)
        )
        function = builder.inttoptr(
            arguments[0], ir.FunctionType(result, parameter_types).as_pointer()
        )
        return builder.call(function, cgutils.unpack_tuple(builder, arguments[1]))

    signature = callee_signature.return_type(types.int64, types.Tuple(callee_signature.args))
    return intrinsic(lambda context, address, arguments: (signature, generate))
