"""Record a computation graph by running NumPy-style code on `Node` objects.

Operands may be nodes, numbers or arrays. Constant folding of zeros and ones, and common
subexpression elimination, keep the graph small for a sparse model or complete data.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from pyrelfac.autodiff.layout import Op
from pyrelfac.common.linalg import LOG_SQRT_TWO_PI
from pyrelfac.common.ops import (
    Value,
    evaluate_chebyshev,
    fold_constant,
    is_zero,
    log_gamma,
    log_normal_interval,
    softplus,
    take,
)


@dataclass(eq=False)
class Plate:
    """A vectorized loop that applies the same operations to `length` people, groups or rows."""

    length: int
    variables: list[Node] = field(default_factory=list)


class Node:
    """A recorded value: a scalar, or one value per element of `plate`.

    A leaf has no `op`, and its `source` is ("input",), ("constant", number), ("variable",),
    ("data", array) or ("gather", table, index).
    """

    __slots__ = ("op", "operands", "order", "plate", "source", "tape")

    def __init__(
        self,
        tape: Tape,
        plate: Plate | None,
        op: Op | None = None,
        operands: tuple[Node, ...] = (),
        source: tuple[Any, ...] = (),
    ) -> None:
        self.tape, self.plate, self.op = tape, plate, op
        self.operands, self.source = operands, source
        self.order = tape.n_nodes
        tape.n_nodes += 1

    def __add__(self, other: Value) -> Value:
        other = fold_constant(other)
        # A model that rebuilds a reparameterized value then shares the work done on that value.
        if self.op == Op.SUBTRACT and self.operands[1] is other:
            return self.operands[0]
        return self if is_zero(other) else self.tape.record(Op.ADD, self, other)

    def __sub__(self, other: Value) -> Value:
        other = fold_constant(other)
        return self if is_zero(other) else self.tape.record(Op.SUBTRACT, self, other)

    def __rsub__(self, other: Value) -> Value:
        return self.tape.record(Op.SUBTRACT, other, self)

    def __mul__(self, other: Value) -> Value:
        other = fold_constant(other)
        if isinstance(other, float) and other in (0.0, 1.0):
            return self if other else 0.0
        return self.tape.record(Op.MULTIPLY, self, other)

    def __truediv__(self, other: Value) -> Value:
        # Multiplication is faster than division, and the reciprocal is often reused.
        return self * (1.0 / other)

    def __rtruediv__(self, other: Value) -> Value:
        return self.tape.record(Op.RECIPROCAL, self) * other

    def __neg__(self) -> Value:
        return self * -1.0

    def __abs__(self) -> Value:
        return self.tape.record(Op.MAXIMUM, self, -self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A tape node has no value while tracing, so it does not support bool(), float() or "
            "ordering comparisons. Use np.maximum or a mask in place of a branch."
        )

    def __lt__(self, other: Value) -> NoReturn:
        self.__bool__()

    # `==` keeps comparing by identity, which dictionaries, `in` and `list.index` need.
    __le__ = __gt__ = __ge__ = __lt__
    __float__ = __bool__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Value, **kwargs: Any) -> Value:
        if method != "__call__" or kwargs or not (ufunc in _UFUNC_OPS or ufunc in _UFUNC_METHODS):
            raise TypeError(
                f"The tape cannot differentiate ufunc {ufunc.__name__!r} (method={method!r}, "
                f"keywords={list(kwargs)}). It supports calls without keywords to "
                f"{', '.join(supported.__name__ for supported in _UFUNC_METHODS | _UFUNC_OPS)}."
            )
        if ufunc in _UFUNC_OPS:
            return self.tape.record(_UFUNC_OPS[ufunc], *inputs)
        if inputs[0] is self:
            return _UFUNC_METHODS[ufunc][0](*inputs)
        return _UFUNC_METHODS[ufunc][1](self, inputs[0])


def _compute_arcsinh(x: Value) -> Value:
    """Compute log(x + √(1 + x²)) in a form without cancellation for negative `x`."""
    twice_positive = 2.0 * np.maximum(x, 0.0)
    return np.log(twice_positive + 1.0 / (np.sqrt(1.0 + x * x) + (twice_positive - x)))


_UFUNC_OPS: dict[np.ufunc, Op] = {
    np.exp: Op.EXP,
    np.log: Op.LOG,
    np.sqrt: Op.SQRT,
    np.maximum: Op.MAXIMUM,
    np.sin: Op.SIN,
}
_UFUNC_METHODS: dict[np.ufunc, tuple[Callable[..., Value], Callable[..., Value]]] = {
    np.add: (Node.__add__, Node.__add__),
    np.subtract: (Node.__sub__, Node.__rsub__),
    np.multiply: (Node.__mul__, Node.__mul__),
    np.divide: (Node.__truediv__, Node.__rtruediv__),
    np.arcsinh: (_compute_arcsinh, _compute_arcsinh),
}


class Tape:
    """The computation graph of one function of a position vector.

    The position holds the inputs in creation order, followed by the plates' variables in creation
    order.
    """

    def __init__(self) -> None:
        self.n_nodes = 0
        self.inputs: list[Node] = []
        self.plates: list[Plate] = []
        self.active_plate: Plate | None = None
        self._node_cache: dict[Any, Node] = {}

    def create_input(self) -> Node:
        """Create a scalar coordinate of the position."""
        self.inputs.append(Node(self, None, source=("input",)))
        return self.inputs[-1]

    @contextmanager
    def plate(self, length: int | Plate) -> Iterator[Plate]:
        """Open a plate, in which an array of shape (`length`,) holds one datum per element.

        Given an earlier plate, reopen it.
        """
        self.active_plate = length if isinstance(length, Plate) else Plate(length)
        if self.active_plate not in self.plates:
            self.plates.append(self.active_plate)
        yield self.active_plate
        self.active_plate = None

    def create_variable(self) -> Node:
        """Create one coordinate of the position per element of the active plate."""
        assert self.active_plate is not None
        self.active_plate.variables.append(Node(self, self.active_plate, source=("variable",)))
        return self.active_plate.variables[-1]

    def gather(self, table: Node | Sequence[Value], index: NDArray[np.integer]) -> Node:
        """Record ``table[index]``. `table` is a list of scalars, or a node of an earlier plate."""
        entries = table if isinstance(table, Node) else tuple(map(self.as_node, table))
        key = (self.active_plate, entries, index.tobytes())
        if key not in self._node_cache:
            self._node_cache[key] = Node(self, self.active_plate, source=("gather", entries, index))
        return self._node_cache[key]

    def as_node(self, value: Value) -> Node:
        """Convert a number or a data array to a node. Return a node unchanged."""
        value = fold_constant(value)
        if isinstance(value, Node):
            return value
        key: Any
        if isinstance(value, float):
            key, plate, source = value, None, ("constant", value)
        else:
            assert self.active_plate is not None and value.shape == (self.active_plate.length,)
            value = value.astype(float)
            key, plate, source = (
                (self.active_plate, value.tobytes()),
                self.active_plate,
                ("data", value),
            )
        if key not in self._node_cache:
            self._node_cache[key] = Node(self, plate, source=source)
        return self._node_cache[key]

    def record(self, op: Op, *values: Value) -> Node:
        """Return the node for `op` applied to `values`, reusing an identical node if one exists."""
        operands = tuple(v if isinstance(v, Node) else self.as_node(v) for v in values)
        if op in (Op.ADD, Op.MULTIPLY) and operands[0].order > operands[1].order:
            operands = operands[::-1]
        key = (op, operands)
        if key not in self._node_cache:
            plate = next((node.plate for node in operands if node.plate), None)
            self._node_cache[key] = Node(self, plate, op, operands)
        return self._node_cache[key]


def _record(op: Op, *values: Value) -> Node:
    return next(value.tape for value in values if isinstance(value, Node)).record(op, *values)


def _take(table: Node | list[Value], index: NDArray[np.integer]) -> Node:
    if isinstance(table, list):
        return next(x.tape for x in table if isinstance(x, Node)).gather(table, index)
    # A scalar, or a node of the active plate, already has a value for each element.
    is_aligned = table.plate in (None, table.tape.active_plate)
    return table if is_aligned else table.tape.gather(table, index)


def _compute_log_gamma(x: Node) -> Node:
    """Apply Stirling's series at x + 6, where its error is below 1e-10, and recur down to `x`."""
    shifted, pair = x + 6.0, x * (x + 5.0)
    inverse = 1.0 / shifted
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680))))
    stirling = (x + 5.5) * np.log(shifted) - (x + (6.0 - LOG_SQRT_TWO_PI)) + series
    return stirling - np.log(pair * (pair + 4.0) * (pair + 6.0))


take.register(Node, _take)
log_gamma.register(Node, _compute_log_gamma)
softplus.register(Node, partial(_record, Op.SOFTPLUS))
log_normal_interval.register(Node, partial(_record, Op.LOG_INTERVAL))
evaluate_chebyshev.register(Node, lambda x, weights: _record(Op.CHEBYSHEV, x, *weights))
