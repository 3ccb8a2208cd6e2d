"""Reads that are written from the end of time, but need no more than a bounded look-ahead.

Models flip time to reuse a causal layer in the other direction, or to take the last frames, and then flip it back.
A flip cannot stream, so each is moved toward the outputs, through every op that can work on the unflipped signal:

    flip(conv(pad(flip(x), 2, 0), w))  =  conv(pad(x, 0, 2), flip(w))

Two flips that meet cancel. One that reaches an output, or an op that it cannot pass, is left for the scheduler.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeGuard

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.compute import Reduce
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice, Window
from pulsejit.graph.scan import Scan


class _Flipped(NamedTuple):
    """A wire that is `forward` with its time axis flipped, by the model's node `origin`."""

    forward: Wire
    origin: str


def _time(wire: Wire) -> int | None:
    return next((axis for axis, extent in enumerate(wire.shape) if dims.symbols(extent)), None)


def _flips_time(node: Node) -> TypeGuard[Node[Slice]]:
    op = node.op
    if not isinstance(op, Slice):
        return False
    return op.step < 0 and not isinstance(op.count, int) and _time(node.inputs[0]) == op.axis


def cancel_flips(graph: Graph) -> Graph:
    if not any(map(_flips_time, graph.live_nodes())):
        return graph
    flipped: dict[Wire, _Flipped] = {}  # by the wires of the new graph

    def translate(new: Graph, node: Node, inputs: list[Wire]) -> list[Wire] | None:
        origins = [flipped[wire].origin for wire in inputs if wire in flipped]
        if origins:
            forward = [flipped[wire].forward if wire in flipped else _reversed(new, wire) for wire in inputs]
            if (results := _on_forward(new, node, forward)) is None:
                return None
        elif _flips_time(node):
            op = node.op
            results = [new.slice(inputs[0], op.axis, _last_read(op), op.count, -op.step)]
        else:
            return None
        if origins and _flips_time(node):
            return results
        origin = origins[0] if origins else node.origin
        with new.named(node.name, origin):
            outputs = [_reversed(new, wire) for wire in results]
        flipped.update(
            {out: _Flipped(wire, origin) for out, wire in zip(outputs, results) if out is not wire}
        )
        return outputs

    return graph.rebuild(translate).rebuild()


def _last_read(op: Slice) -> Dim:
    return dims.dim(op.start + (op.count - 1) * op.step)


def _reversed(graph: Graph, wire: Wire) -> Wire:
    """With time flipped, where that makes a difference."""
    time = _time(wire)
    return (
        wire
        if time is None or (isinstance(wire.op, Broadcast) and wire.op.axis == time)
        else graph.flip(wire, time)
    )


def _on_forward(graph: Graph, node: Node, inputs: Sequence[Wire]) -> list[Wire] | None:
    """The outputs of `node` with time flipped, from its inputs with time flipped. For a flip, just its output."""
    op, x = node.op, inputs[0]
    if isinstance(op, Scan):
        carries, scanned, full = op.split(inputs)
        if op.symbols() or any(_time(wire) is not None for wire in carries + full):
            return None
        return (
            list(graph.add(replace(op, reverse=not op.reverse), *inputs)) if _time(scanned[0]) == 0 else None
        )
    axes, output = node.axes(), node.outputs[0]
    labels = {own[time] for own, wire in zip(axes.inputs, inputs) if (time := _time(wire)) is not None}
    time = _time(output)
    if time is not None and None not in labels and labels == {axes.outputs[0][time]}:
        return [graph.add(op, *inputs)]  # it treats each frame alone
    match op:
        case Reduce():
            return [graph.add(op, x)]
        case Slice(axis=axis):
            last = x.shape[axis] - 1
            if isinstance(op.count, int) or op.step < 0:
                return [graph.slice(x, axis, last - op.start, op.count, -op.step)]
            return [graph.slice(x, axis, last - _last_read(op), op.count, op.step)]
        case Pad():
            return [graph.add(replace(op, before=op.after, after=op.before), x)]
        case Concat(axis=axis):
            return [
                graph.concat([graph.flip(w, axis) if _time(w) is None else w for w in inputs[::-1]], axis)
            ]
        case Window(axis=axis):
            unread = dims.mod(x.shape[axis] - op.span, op.stride)
            return [graph.flip(graph.add(op, graph.slice(x, axis, unread, x.shape[axis] - unread)), axis + 1)]
        case Reshape(axis=axis):
            # Flipping every axis of the group on one side flips every axis of it on the other.
            y = graph.add(op, _flip_others(graph, x, range(axis, axis + op.count)))
            return [_flip_others(graph, y, range(axis, axis + len(op.extents)))]
    return None


def _flip_others(graph: Graph, x: Wire, axes: range) -> Wire:
    for axis in axes:
        x = x if axis == _time(x) else graph.flip(x, axis)
    return x


def join_remainders(graph: Graph) -> Graph:
    """Frames that are put after the end of a signal, in forms that the scheduler does not take as they are."""
    if not any(_wraps_at_the_end(node) or _ends_with_remainder(node) for node in graph.live_nodes()):
        return graph

    def translate(new: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        op = node.op
        if isinstance(op, Pad) and _wraps_at_the_end(node):
            return new.concat([inputs[0], new.slice(inputs[0], op.axis, 0, op.after)], op.axis)
        if isinstance(op, Concat) and _ends_with_remainder(node):
            return _with_remainder(new, new.concat(inputs[:-1], op.axis), inputs[-1], op.axis)
        return None

    return graph.rebuild(translate).rebuild()


def _wraps_at_the_end(node: Node) -> bool:
    op = node.op
    if not (isinstance(op, Pad) and op.mode == "wrap" and _time(node.inputs[0]) == op.axis):
        return False
    return op.before == 0 and isinstance(op.after, int)


def _ends_with_remainder(node: Node) -> bool:
    """Whether it is like concat(f(x[:n]), x[n:]), where the last piece is short but of no fixed length."""
    if not isinstance(node.op, Concat):
        return False
    axis, last = node.op.axis, node.inputs[-1].op
    if not (isinstance(last, Slice) and (last.axis, last.step) == (axis, 1)):
        return False
    offset = dims.dim(last.start + last.count - node.outputs[0].shape[axis])
    return (
        not isinstance(last.count, int)
        and not dims.grows(last.count)
        and isinstance(offset, int)
        and offset >= 0
    )


def _with_remainder(graph: Graph, head: Wire, remainder: Wire, axis: int) -> Wire:
    """Each frame comes from the head while that lasts, and then from the signal that the remainder is cut from."""
    length, count = head.shape[axis], remainder.shape[axis]
    if not isinstance(remainder.op, Slice):
        return graph.concat([head, remainder], axis)
    whole = graph.slice(remainder.node.inputs[0], axis, remainder.op.start - length, length + count)
    in_head = graph.pad(graph.full([length], True, bool), 0, 0, count)
    return graph.where(graph.along(in_head, axis, head.rank), graph.pad(head, axis, 0, count), whole)
