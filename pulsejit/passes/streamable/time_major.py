"""Merging [rows, time] into one axis cannot stream, but models often do it only to treat each element alike.

Then the order along the merged axis does not matter, so it is merged as [time, rows] instead, and put
back in order where it is split again. Where the order does matter, the original merge is still read.
"""

from dataclasses import dataclass
from fractions import Fraction

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.compute import Reduce
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast, Reshape
from pulsejit.graph.op import Source
from pulsejit.graph.scan import Scan
from pulsejit.passes.simplify.declutter import uniform_value


@dataclass(frozen=True)
class _Reordered:
    """The original's `axis` runs over `factors`, (rows, time, inner); that of `wire` has time first."""

    wire: Wire
    axis: int
    factors: tuple[Dim, ...]


def merge_time_first(graph: Graph) -> Graph:
    time_first: dict[Wire, _Reordered] = {}  # for a wire of `graph`, the same elements with time first

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        op, output = node.op, node.outputs[0]
        reordered = {index: time_first[wire] for index, wire in enumerate(node.inputs) if wire in time_first}
        swapped = next(iter(reordered.values()), None)
        if isinstance(op, Reshape) and (swapped is None or op.axis <= swapped.axis < op.axis + op.count):
            x = inputs[0] if swapped is None else _in_order(target, swapped)
            if found := _merged(target, x, output.shape):
                time_first[output] = found
            return target.reshape(x, output.shape) if swapped else None
        if swapped is None:
            return None
        operands = [
            reordered[index].wire if index in reordered else wire for index, wire in enumerate(inputs)
        ]
        if isinstance(op, Reduce) and swapped.axis in op.over:
            return target.add(op, *operands)
        if isinstance(op, Scan):
            if _loops_over_another_axis(op, node, reordered):
                merged = swapped.wire.shape[swapped.axis]
                for old, new in zip(node.outputs, target.add(op, *operands)):
                    if merged in old.shape:
                        time_first[old] = _Reordered(new, old.shape.index(merged), swapped.factors)
        elif (axis := _carried_axis(node, reordered)) is not None:
            time_first[output] = _Reordered(target.add(op, *operands), axis, swapped.factors)
        return None

    return graph.rebuild(translate).rebuild()


def _time_axes(shape: tuple[Dim, ...]) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if dims.symbols(extent)]


def _merged(graph: Graph, x: Wire, shape: tuple[Dim, ...]) -> _Reordered | None:
    """`x` reshaped with time first, if the reshape merges time with axes outside it."""
    before, after = _time_axes(x.shape), _time_axes(shape)
    if len(before) != 1 or len(after) != 1:
        return None
    (time,), (axis,) = before, after
    outside, outside_after = dims.product(x.shape[:time]), dims.product(shape[:axis])
    inside, inside_after = dims.product(x.shape[time + 1 :]), dims.product(shape[axis + 1 :])
    if outside <= outside_after or not outside_after * inside_after or outside % outside_after:
        return None
    # The reshape may also cut time into chunks, if each row holds whole ones.
    inner, chunk = Fraction(inside, inside_after).as_integer_ratio()
    if not dims.same(dims.mod(x.shape[time], chunk), 0):
        return None
    factors = (outside // outside_after, dims.floordiv(x.shape[time], chunk), inner)
    spread = graph.reshape(x, (*shape[:axis], *factors, *shape[axis + 1 :]))
    return _Reordered(graph.merge_axes(graph.move_axis(spread, axis + 1, axis), axis, 3), axis, factors)


def _in_order(graph: Graph, swapped: _Reordered) -> Wire:
    """The original elements in their order, with the merged axis left as its factors."""
    rows, time, inner = swapped.factors
    return graph.move_axis(
        graph.split_axis(swapped.wire, swapped.axis, time, rows, inner), swapped.axis, swapped.axis + 1
    )


def _carried_axis(node: Node, reordered: dict[int, _Reordered]) -> int | None:
    """Where the reordered axis comes out, if the node treats each index alone and all operands agree."""
    axes, (first, swapped) = node.axes(), next(iter(reordered.items()))
    label = axes.inputs[first][swapped.axis]
    if label is None or label not in axes.outputs[0]:
        return None
    for index, (wire, labels) in enumerate(zip(node.inputs, axes.inputs)):
        other = reordered.get(index)
        alike = other and other.factors == swapped.factors and labels[other.axis] == label
        if not alike and (other or (label in labels and uniform_value(wire) is None)):
            return None
    return axes.outputs[0].index(label)


def _loops_over_another_axis(op: Scan, node: Node, reordered: dict[int, _Reordered]) -> bool:
    """Whether a Scan treats each index of the reordered axis alone, and all its operands agree."""
    agree = all(
        index in reordered or not _time_axes(wire.shape) or uniform_value(wire) is not None
        for index, wire in enumerate(node.inputs)
    )
    across = not dims.symbols(node.inputs[op.carries].shape[0])
    alike = len({swapped.factors for swapped in reordered.values()}) == 1
    return agree and across and alike and all(map(_keeps_order_free, op.body.live_nodes()))


def _keeps_order_free(node: Node) -> bool:
    """Whether reordering time in the node's inputs only reorders it in its outputs."""
    found = [_time_axes(wire.shape) for wire in node.inputs + node.outputs]
    if any(len(axes) > 1 for axes in found):
        return False
    if isinstance(node.op, Source | Broadcast):
        return True
    mapping = node.axes()
    labels = {labels[axis] for labels, axes in zip(mapping.inputs + mapping.outputs, found) for axis in axes}
    passes = len(labels) == 1 and None not in labels and all(found[len(node.inputs) :])
    return not node.op.symbols() and (passes or not labels)
