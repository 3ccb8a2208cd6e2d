"""Signals that a model joins end to end in time, only to treat their frames as a set.

Block-wise attention does that. It gives each segment a few more tokens, such as a summary or a copy of the next
frames, and puts all those in front of the signal. That order cannot stream, but another can, and attention does not
care about the order as long as its mask follows:

    as written      a0 a1 a2 | x0 x1 x2 x3 x4
    interleaved     a0 x0 x1 | a1 x2 x3 | a2 x4

Every node is copied. Beside the copy, a joined wire gets an interleaved twin, through every op that treats frames
alone or sums over them. Where the model slices a piece out again, it is taken from the twin. If nothing else reads a
joined wire, the copies are left dead. Otherwise the scheduler refuses the concatenation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Einsum, Reduce
from pulsejit.graph.movement import Concat, Slice
from pulsejit.graph.picking import NoElements, Picker, Position, coordinates
from pulsejit.passes.streamable.segments import Layout, layout_of


class Twin(NamedTuple):
    """A wire of the new graph, interleaved along each axis that has a layout. With none, it is in the model's order."""

    wire: Wire
    layouts: Mapping[int, Layout]  # by axis


def interleave(graph: Graph) -> Graph:
    if not any(map(_joins_signals, graph.live_nodes())):
        return graph
    return graph.rebuild(_Interleaver().translate).rebuild()


def _joins_signals(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Concat) or node.outputs[0] in node.outputs[0].graph.data_free():
        return False
    return sum(dims.grows(wire.shape[op.axis]) for wire in node.inputs) > 1


class _Interleaver:
    def __init__(self) -> None:
        self._twins: dict[Wire, Twin] = {}  # by the wires of the old graph
        # Layers take their pieces apart and join them again, and all read one mask. None of that is done twice.
        self._parts: dict[tuple[Wire, int], list[Wire]] = {}
        self._wholes: dict[tuple[tuple[Wire, ...], int], Twin] = {}
        self._masks: dict[tuple[Wire, tuple[tuple[int, Layout], ...]], Wire | None] = {}

    def translate(self, graph: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        operands = [self._twins.get(old, Twin(wire, {})) for old, wire in zip(node.inputs, inputs)]
        if not (_joins_signals(node) or any(operand.layouts for operand in operands)):
            return None
        twin = self._twin(graph, node, operands)
        if twin and twin.layouts:
            self._twins[node.outputs[0]] = twin
        return twin.wire if twin and not twin.layouts else None

    def _twin(self, graph: Graph, node: Node, operands: Sequence[Twin]) -> Twin | None:
        op = node.op
        if isinstance(op, Concat) and _joins_signals(node):
            if any(operand.layouts.keys() - {op.axis} for operand in operands):
                return None
            return self._joined(
                [piece for each in operands for piece in self._pieces(each, op.axis)], op.axis
            )
        if isinstance(op, Slice) and op.axis in operands[0].layouts:
            return self._sliced(graph, op, operands[0]) if op.step == len(operands[0].layouts) == 1 else None
        return self._in_any_order(graph, node, operands) if len(node.outputs) == 1 else None

    def _sliced(self, graph: Graph, op: Slice, twin: Twin) -> Twin | None:
        """Whole pieces, or one piece less a few frames at its ends."""
        edges, pieces = twin.layouts[op.axis].edges, self._pieces(twin, op.axis)
        for first, stop in combinations(range(len(edges)), 2):
            head, tail = dims.bounds(op.start - edges[first]), dims.bounds(edges[stop] - op.start - op.count)
            if head == tail == (0, 0):
                return self._joined(pieces[first:stop], op.axis)
            if stop == first + 1 and all(0 <= low == high for low, high in (head, tail)):
                return Twin(graph.add(replace(op, start=head[0]), pieces[first]), {})
        return None

    def _joined(self, pieces: Sequence[Wire], axis: int) -> Twin | None:
        if len(pieces) == 1:
            return Twin(pieces[0], {})
        if (key := (tuple(pieces), axis)) not in self._wholes:
            if (layout := layout_of(tuple(piece.shape[axis] for piece in pieces))) is None:
                return None
            self._wholes[key] = Twin(layout.joined(pieces, axis), {axis: layout})
        return self._wholes[key]

    def _pieces(self, twin: Twin, axis: int) -> list[Wire]:
        if axis not in twin.layouts:
            return [twin.wire]
        if (twin.wire, axis) not in self._parts:
            self._parts[twin.wire, axis] = pieces = twin.layouts[axis].pieces(twin.wire, axis)
            self._wholes[tuple(pieces), axis] = twin
        return self._parts[twin.wire, axis]

    def _in_any_order(self, graph: Graph, node: Node, operands: Sequence[Twin]) -> Twin | None:
        """The node itself on the twins, if the order along their joined axes makes no difference to it."""
        op, axes = node.op, node.axes()
        by_label: dict[int | None, Layout] = {}
        for operand, labels in zip(operands, axes.inputs):
            for axis, layout in operand.layouts.items():
                label = labels[axis]
                treats_frames_alone = label is not None and label in axes.outputs[0]
                if not (treats_frames_alone or isinstance(op, Einsum | Reduce | Softmax)):
                    return None
                if label is not None and by_label.setdefault(label, layout) != layout:
                    return None

        def layouts_of(labels: Sequence[int | None]) -> dict[int, Layout]:
            return {axis: by_label[label] for axis, label in enumerate(labels) if label in by_label}

        wires = []
        for old, operand, labels in zip(node.inputs, operands, axes.inputs):
            layouts = layouts_of(labels)
            wire = (
                operand.wire if layouts.keys() <= operand.layouts.keys() else self._mask(graph, old, layouts)
            )
            if wire is None:
                return None
            wires.append(wire)
        return Twin(
            graph.add(op, *wires),
            operands[0].layouts if isinstance(op, Softmax) else layouts_of(axes.outputs[0]),
        )

    def _mask(self, graph: Graph, old: Wire, layouts: Mapping[int, Layout]) -> Wire | None:
        if (key := (old, tuple(layouts.items()))) not in self._masks:
            self._masks[key] = _reordered(graph, old, layouts) if old in old.graph.data_free() else None
        return self._masks[key]


def _reordered(graph: Graph, mask: Wire, layouts: Mapping[int, Layout]) -> Wire | None:
    """A data-free wire in the interleaved order, block by block. Within a block, the length cancels out."""
    places, result = coordinates(mask.rank), None
    for block in product(*(zip(layout.slots, layout.edges) for layout in layouts.values())):
        index = [dims.position(f"in a block, on axis {axis}") for axis in range(mask.rank)]
        positions = {at.name: Position(place, size) for at, place, size in zip(index, places, mask.shape)}
        margins = []  # all are positive inside the block
        for (axis, layout), (slot, edge) in zip(layouts.items(), block):
            in_slot = dims.mod(places[axis], layout.period) - slot.first
            in_piece = dims.floordiv(places[axis], layout.period) * slot.width + in_slot
            positions[index[axis].name] = Position(in_piece, slot.length)
            index[axis] += edge
            margins += [in_slot + 1, slot.width - in_slot]
        picker = Picker(graph, mask.shape, positions)
        try:
            picked = picker.at(mask, index)
        except NoElements:
            return None
        if result is not None:
            for margin in margins:
                picked = graph.where(picker.is_positive(margin), picked, result)
        result = picked
    return result and graph.broadcast(result, mask.shape)
