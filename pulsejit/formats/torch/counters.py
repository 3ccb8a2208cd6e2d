"""Sizes that a module of one step computes from a counter in its state.

A cache that is still filling is often read as `keys[-min(30, count.item()):]`. The trace follows such a count as
it follows a length, so the size becomes the formula min(30, T - 1). Here each such axis gets its largest extent.
The real elements stay at its front, and whatever sums over the axis masks the rest:

    count = 2    | k0 k1 junk .. junk |
    count = 30   | k0 k1 k2   .. k29  |

Every size and position is looked up in a table by the count, so a step costs the same from the first on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.formats.torch.lengths import TIME, over
from pulsejit.formats.torch.sites import Refusal, Site
from pulsejit.graph import Composite, Graph, Node, Wire, dims
from pulsejit.graph.compute import DimValue, Einsum, Elementwise, Range, Reduce, neutral
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from pulsejit.graph.op import INT, as_tuple

_COUNTS = np.arange(1 << 12)  # by the last of these, every size must have stopped changing
_UNBOUNDED = (
    "Python reads a number from an input here and acts on it, so the graph would keep the example's value for "
    "ever: keep it in a tensor. Only the size of a cache may follow such a number, up to a limit, as in min(30, count)"
)


class Counter(NamedTuple):
    """A whole number that Python read from an input. It governs the nodes from `first_node` to the next counter."""

    wire: Wire
    input: str
    first_node: int
    site: Site | None


def with_fixed_sizes(graph: Graph, counters: Sequence[Counter]) -> Graph:
    result = Graph()
    wires = {wire: result.input(name, wire.shape, wire.dtype) for name, wire in graph.inputs.items()}
    needed = set(graph.ancestors([*graph.outputs.values(), *(counter.wire for counter in counters)]))
    counter, starts = counters[0], {counter.first_node: counter for counter in counters}
    for index, node in enumerate(graph.nodes):
        counter = starts.get(index, counter)
        if node in needed and node.outputs[0] not in wires:
            try:
                _Fixer(result, wires.get(counter.wire)).copy(node, wires)
            except ModelError as error:
                raise Refusal(_UNBOUNDED, counter.site) from error
    if graph.requirements:
        raise Refusal(_UNBOUNDED, counter.site)
    result.outputs = {name: wires[wire] for name, wire in graph.outputs.items()}
    return result


def _table(value: Dim) -> np.ndarray:
    """A dim for each count, up to that from which it stays the same."""
    table, (low, high) = over(value, _COUNTS + 1), dims.bounds(value, within={TIME: (len(_COUNTS), 1 << 40)})
    if low != high:
        raise ModelError(f"{value} keeps changing")
    return table[: np.flatnonzero(table != low).max(initial=-1) + 2]


def _largest(extent: Dim) -> int:
    return extent if isinstance(extent, int) else int(_table(extent).max())


def _rows_before_each_open_axis(wire: Wire) -> list[int]:
    extents = [*map(_largest, wire.shape)]
    return [int(np.prod(extents[:axis])) for axis, extent in enumerate(wire.shape) if dims.symbols(extent)]


class _Fixer:
    def __init__(self, graph: Graph, count: Wire | None) -> None:
        self.graph, self.count = graph, count

    def copy(self, node: Node, wires: dict[Wire, Wire]) -> None:
        inputs = [wires[wire] for wire in node.inputs]
        extents = [extent for wire in (*node.inputs, *node.outputs) for extent in wire.shape]
        with self.graph.named(node.name, node.origin):
            is_open = dims.symbols(*extents) or node.op.symbols()
            outputs = self._fixed(node, *inputs) if is_open else self.graph.add(node.op, *inputs)
        wires.update(zip(node.outputs, as_tuple(outputs)))

    def _value(self, value: Dim) -> Wire:
        if isinstance(value := dims.dim(value), int):
            return self.graph.const(value, INT)
        assert self.count is not None
        table, count = _table(value), self.graph.cast(self.graph.reshape(self.count, ()), INT)
        return self.graph.gather(self.graph.const(table, INT), self.graph.clip(count, 0, len(table) - 1), 0)

    def _masked(self, x: Wire, shape: Sequence[Dim], axes: Sequence[int], fill: float) -> Wire:
        for axis in axes:
            if dims.symbols(shape[axis]):
                is_real = self.graph.const(np.arange(x.shape[axis])) < self._value(shape[axis])
                x = self.graph.where(self.graph.along(is_real, axis, x.rank), x, fill)
        return x

    def _gathered(self, x: Wire, positions: Wire, axis: int) -> Wire:
        x = x if x.shape[axis] else self.graph.pad(x, axis, 0, 1)  # all junk
        return self.graph.gather(x, self.graph.clip(positions, 0, x.shape[axis] - 1), axis)

    def _fixed(self, node: Node, *inputs: Wire) -> Wire | Sequence[Wire]:
        graph, op, shapes = self.graph, node.op, [wire.shape for wire in node.inputs]
        shape = [*map(_largest, node.outputs[0].shape)]
        match op:
            case Composite():
                return self._expanded(op, node, inputs)
            case Elementwise() | Transpose():
                return graph.add(op, *inputs)
            case Broadcast():
                return graph.broadcast(inputs[0], shape)
            case Reshape() if (
                len({tuple(_rows_before_each_open_axis(w)) for w in (*node.inputs, *node.outputs)}) == 1
            ):
                return graph.reshape(inputs[0], shape)
            case DimValue():
                return self._value(op.value)
            case Range():
                return graph.range(0, shape[0], op.step) + self._value(op.start)
            case Slice() if isinstance(op.start, int):
                return graph.slice(inputs[0], op.axis, op.start, shape[op.axis], op.step)
            case Slice():
                positions = graph.range(0, shape[op.axis], op.step) + self._value(op.start)
                return self._gathered(inputs[0], positions, op.axis)
            case Pad(mode="constant"):
                positions = graph.range(0, shape[op.axis]) - self._value(op.before)
                is_real = (positions >= 0) & (positions < self._value(shapes[0][op.axis]))
                moved = self._gathered(inputs[0], positions, op.axis)
                return graph.where(graph.along(is_real, op.axis, moved.rank), moved, op.value)
            case Concat():
                return self._joined(inputs, [each[op.axis] for each in shapes], op.axis, shape[op.axis])
            case Reduce():
                return graph.add(
                    op, self._masked(inputs[0], shapes[0], op.over, neutral(op.kind, inputs[0].dtype))
                )
            case Einsum():
                summed = [
                    [n for n, label in enumerate(term) if label not in op.result]
                    for term in (op.left, op.right)
                ]
                return graph.add(op, *(self._masked(*operand, 0) for operand in zip(inputs, shapes, summed)))
        raise ModelError(f"{op} cannot be given fixed sizes")

    def _joined(self, pieces: Sequence[Wire], extents: Sequence[Dim], axis: int, count: int) -> Wire:
        """Each position skips the junk of every piece that ends before it."""
        joined = self.graph.concat(pieces, axis)
        if not dims.symbols(*extents[:-1]):
            return joined
        positions = places = self.graph.const(np.arange(count))
        for number, (piece, extent) in enumerate(zip(pieces[:-1], extents), 1):
            is_later = places >= self._value(sum(extents[:number]))
            positions = positions + self.graph.where(is_later, self._value(piece.shape[axis] - extent), 0)
        return self._gathered(joined, positions, axis)

    def _expanded(self, op: Composite, node: Node, inputs: Sequence[Wire]) -> list[Wire]:
        inner = Graph()
        sources = [inner.input(f"input{n}", wire.shape, wire.dtype) for n, wire in enumerate(node.inputs)]
        with inner.named(node.name, node.origin):
            outputs, wires = as_tuple(op.expand(inner, *sources)), dict(zip(sources, inputs))
        for part in inner.ancestors(outputs, stop=wires):
            self.copy(part, wires)
        return [wires[wire] for wire in outputs]
