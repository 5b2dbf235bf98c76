"""Translate a tape to the arrays that the kernel reads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyrelfac.autodiff.encoding import Step, encode_plate, encode_scalars
from pyrelfac.autodiff.layout import PLATE_DTYPE, SIMD_WIDTH, Op
from pyrelfac.autodiff.tape import Node, Plate, Tape
from pyrelfac.common.ops import Value


def _is_leaf(node: Node, kind: str) -> bool:
    return node.op is None and node.source[0] == kind


def _find_dependencies(roots: Sequence[Node]) -> tuple[list[Node], Counter[Node]]:
    """Return the nodes that `roots` depend on, in recording order, and their use counts."""
    use_counts: Counter[Node] = Counter()
    pending = list(roots)
    while pending:
        node = pending.pop()
        use_counts[node] += 1
        if use_counts[node] == 1:
            pending += node.operands
            if _is_leaf(node, "gather"):
                table = node.source[1]
                pending += [table] if isinstance(table, Node) else table
    return sorted(use_counts, key=lambda node: node.order), use_counts


def _fuse_multiply_add(nodes: Sequence[Node], use_counts: Counter[Node]) -> list[Step]:
    """Convert `nodes` to steps, fusing each single-use product with the sum that uses it."""
    steps: dict[Node, Step] = {}
    for node in nodes:
        if node.op is None:
            continue
        steps[node] = (node, node.op, node.operands)
        for side in {Op.ADD: (1, 0), Op.SUBTRACT: (1,)}.get(node.op, ()):
            product = node.operands[side]
            if (
                product.op == Op.MULTIPLY
                and use_counts[product] == 1
                and product.plate is node.plate
            ):
                fused = Op.MULTIPLY_ADD if node.op == Op.ADD else Op.MULTIPLY_SUBTRACT
                steps[node] = (node, fused, (*product.operands, node.operands[1 - side]))
                del steps[product]
                break
    return list(steps.values())


def _sort_by_depth(steps: Sequence[Step]) -> list[Step]:
    """Group independent steps with the same opcode, for instruction-level parallelism."""
    depth: dict[Node, int] = {}
    for result, _, operands in steps:
        depth[result] = 1 + max(depth.get(node, 0) for node in operands)
    return sorted(steps, key=lambda step: (depth[step[0]], step[1]))


def _arrange_in_blocks(columns: Sequence[NDArray[Any]], length: int, dtype: type) -> NDArray[Any]:
    """Arrange `columns` as (block, column, lane), padding with the last element."""
    n_blocks = -(-length // SIMD_WIDTH)
    blocks: NDArray[Any] = np.empty((n_blocks, len(columns), SIMD_WIDTH), dtype)
    index = np.minimum(np.arange(n_blocks * SIMD_WIDTH), length - 1).reshape(n_blocks, SIMD_WIDTH)
    for k, column in enumerate(columns):
        blocks[:, k] = column[index]
    return blocks


class Program:
    """The encoded form of a tape. Evaluation does not modify it, so threads may share it.

    Parameters
    ----------
    tape
        The tape that recorded `terms` and `outputs`.
    terms
        The summands of the log density. A term in a plate is summed over the plate's elements.
    outputs
        Named lists of values to compute. The non-scalar values of a list must share one plate.
    """

    def __init__(
        self,
        tape: Tape,
        terms: Sequence[Value],
        outputs: Mapping[str, Sequence[Value]] | None = None,
    ) -> None:
        totals: dict[Plate | None, Value] = dict.fromkeys([None, *tape.plates], 0.0)
        for term in map(tape.as_node, terms):
            totals[term.plate] = totals[term.plate] + term
        totals = {plate: tape.as_node(total) for plate, total in totals.items()}
        lifted = {name: list(map(tape.as_node, values)) for name, values in (outputs or {}).items()}
        output_nodes = [node for nodes in lifted.values() for node in nodes]
        nodes, use_counts = _find_dependencies([*totals.values(), *output_nodes])

        constants = [node for node in nodes if _is_leaf(node, "constant")]
        self._slot_by_node = {node: i for i, node in enumerate(tape.inputs + constants)}
        steps = _fuse_multiply_add([node for node in nodes if node.plate is None], use_counts)
        self.code, self.n_memory = encode_scalars(_sort_by_depth(steps), self._slot_by_node)
        self.n_code, self.total = len(steps), self._slot_by_node[totals[None]]
        self.constants = np.array([node.source[1] for node in constants])
        self.n_inputs = self.size = len(tape.inputs)

        # By a variable's `order`, the index in the position of its first element.
        self.variable_offsets: dict[int, int] = {}
        lengths = {node.order: plate.length for plate in tape.plates for node in plate.variables}
        for order, length in sorted(lengths.items()):
            self.variable_offsets[order] = self.size
            self.size += length

        tables = [
            n.source[1] for n in nodes if _is_leaf(n, "gather") and isinstance(n.source[1], Node)
        ]
        # Per plate, the arrays whose addresses an evaluator writes to its copy of `plates`.
        self.arrays: list[dict[str, NDArray[Any]]] = [{} for _ in tape.plates]
        self.plates = np.zeros(len(tape.plates), dtype=PLATE_DTYPE)
        for k, plate in enumerate(tape.plates):
            exported = [
                node for node in dict.fromkeys(tables + output_nodes) if node.plate is plate
            ]
            plate_nodes = [node for node in nodes if node.plate is plate]
            self._encode_plate(k, plate, plate_nodes, use_counts, totals[plate], exported)
            self.plates[k]["feeds_later_plate"] = any(table.plate is plate for table in tables)
        self.slots = {name: self._get_slots(nodes) for name, nodes in lifted.items()}
        self._slot_by_node = {}  # Release the nodes, so that the tape can be freed.

    def _get_slots(self, nodes: Sequence[Node]) -> NDArray[np.int64]:
        """Return memory slots, with shape (node,) for scalars and (element, node) for a plate."""
        first = np.array([self._slot_by_node[node] for node in nodes], dtype=np.int64)
        plate = next((node.plate for node in nodes if node.plate), None)
        if plate is None:
            return first
        return first + np.outer(np.arange(plate.length), [n.plate is not None for n in nodes])

    def _encode_plate(
        self,
        index: int,
        plate: Plate,
        nodes: list[Node],
        use_counts: Counter[Node],
        total: Node,
        exported: list[Node],
    ) -> None:
        record, steps = self.plates[index], _fuse_multiply_add(nodes, use_counts)
        data = [node for node in nodes if _is_leaf(node, "data")]
        gathered = [node for node in nodes if _is_leaf(node, "gather")]
        pinned = data + gathered + plate.variables + exported + [total] * (total.plate is plate)
        row_by_node = {node: i for i, node in enumerate(dict.fromkeys(pinned))}
        code, record["n_rows"] = encode_plate(steps, row_by_node, self._slot_by_node)
        # A plate that only another program uses is skipped.
        record["length"], record["n_pinned"] = plate.length * bool(pinned), len(row_by_node)
        record["total"] = row_by_node.get(total, -1)
        for node in exported:
            self._slot_by_node[node] = self.n_memory
            self.n_memory += plate.length

        def store(name: str, count: int, array: NDArray[Any]) -> None:
            self.arrays[index][name], record[f"n_{name}"] = array, count

        def store_integers(name: str, values: Any) -> None:
            store(name, len(values), np.array(values, dtype=np.int32))

        store("code", len(steps), code)
        store_integers(
            "exports", [(row_by_node[node], self._slot_by_node[node]) for node in exported]
        )
        store_integers("variables", [self.variable_offsets[x.order] for x in plate.variables])
        columns = [node.source[1] for node in data]
        store("data", len(data), _arrange_in_blocks(columns, plate.length, np.float64))
        columns = [
            self._slot_by_node[table] + index
            if isinstance(table, Node)
            else self._get_slots(table)[index]
            for _, table, index in (node.source for node in gathered)
        ]
        store("gathered", len(gathered), _arrange_in_blocks(columns, plate.length, np.int32))
