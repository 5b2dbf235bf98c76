"""Encode steps as instructions, allocating a slot or row to each value and adjoint."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pyrelfac.autodiff.layout import EXTRA_ROWS, FIRST_WRITE, INSTRUCTION_SIZE, NO_ADJOINT, Op
from pyrelfac.autodiff.tape import Node

type Step = tuple[Node, Op, tuple[Node, ...]]
# The encoded locations of a value and of its adjoint.
type _Locations = tuple[int, int]

_MULTIPLY_OPS = (Op.MULTIPLY, Op.MULTIPLY_ADD, Op.MULTIPLY_SUBTRACT)


def _needs_gradient(node: Node) -> bool:
    return node.op is not None or node.source[0] not in ("constant", "data")


def _get_backward_dependencies(step: Step) -> Sequence[Node]:
    """Return the nodes whose values the backward pass of `step` reads."""
    result, op, operands = step
    if op in _MULTIPLY_OPS:
        return [a for a, b in (operands[:2], operands[1::-1]) if _needs_gradient(b)]
    if op in (Op.ADD, Op.SUBTRACT, Op.LOG_INTERVAL):
        return []
    if op in (Op.RECIPROCAL, Op.EXP, Op.SQRT, Op.SIN):
        return [result]
    return [result, *operands]


def _assemble_instructions(
    steps: Sequence[Step], locations: Sequence[Sequence[_Locations]], n_rows: int
) -> tuple[NDArray[np.int32], int]:
    """Return the code and the row count, with `EXTRA_ROWS` allocated after the first `n_rows`."""
    code: list[int] = []
    weight_slots: list[int] = []
    for (_, op, _), pairs in zip(steps, locations, strict=True):
        fields = [location for pair in pairs for location in pair]
        if op == Op.CHEBYSHEV:
            start = INSTRUCTION_SIZE * len(steps) + len(weight_slots)
            weight_slots += [max(location, ~location) for location in fields[4::2]]
            fields[4:] = [start, 0, len(pairs) - 2]
        code += [op, n_rows, *fields, 0, 0, 0, 0][:INSTRUCTION_SIZE]
        n_rows += EXTRA_ROWS.get(op, 0)
    return np.array(code + weight_slots, dtype=np.int32), n_rows


def encode_scalars(
    steps: Sequence[Step], slot_by_node: dict[Node, int]
) -> tuple[NDArray[np.int32], int]:
    """Add each result to `slot_by_node`, and return the code and the slot count."""
    for result, _, _ in steps:
        slot_by_node[result] = len(slot_by_node)
    locations = [
        [(slot_by_node[node],) * 2 for node in (result, *operands)] for result, _, operands in steps
    ]
    return _assemble_instructions(steps, locations, len(slot_by_node))


class _RowAllocator:
    """A row allocator that reuses the most recently released row, which is still in cache."""

    def __init__(self, pinned: Mapping[Node, int]) -> None:
        self.row_by_node, self.count = dict(pinned), len(pinned)
        self._n_pinned = len(pinned)
        self._free_rows: list[int] = []

    def allocate(self, node: Node) -> None:
        if self._free_rows:
            self.row_by_node[node] = self._free_rows.pop()
        else:
            self.row_by_node[node], self.count = self.count, self.count + 1

    def release(self, node: Node) -> None:
        if self.row_by_node[node] >= self._n_pinned:
            self._free_rows.append(self.row_by_node[node])


def _allocate_value_rows(steps: Sequence[Step], pinned: Mapping[Node, int]) -> _RowAllocator:
    rows = _RowAllocator(pinned)
    backward_dependencies = {node for step in steps for node in _get_backward_dependencies(step)}
    last_use = {node: result for result, _, operands in steps for node in operands}
    for result, _, operands in steps:
        for node in dict.fromkeys(operands):
            if node.plate and last_use[node] is result and node not in backward_dependencies:
                rows.release(node)
        if result not in pinned:
            rows.allocate(result)
    return rows


def encode_plate(
    steps: Sequence[Step], pinned: Mapping[Node, int], slot_by_node: Mapping[Node, int]
) -> tuple[NDArray[np.int32], int]:
    """Return the code and the row count. Rows outside `pinned` are reused after their last read."""
    values, adjoints = _allocate_value_rows(steps, pinned), _RowAllocator(pinned)

    def locate(node: Node) -> _Locations:
        value = values.row_by_node[node] if node.plate else ~slot_by_node[node]
        if not _needs_gradient(node):
            return value, NO_ADJOINT
        if not node.plate:
            return value, value
        if node in adjoints.row_by_node:
            return value, adjoints.row_by_node[node]
        adjoints.allocate(node)
        return value, FIRST_WRITE + adjoints.row_by_node[node]

    locations = []
    for result, _, operands in reversed(steps):
        adjoints.release(result)
        locations.append([locate(node) for node in (result, *operands)])
    return _assemble_instructions(steps, locations[::-1], max(values.count, adjoints.count))
