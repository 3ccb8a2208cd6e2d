"""Rewrites that bring a graph to its plainest form."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from weakref import WeakSet

from pulsejit.graph import Graph, Node, Op, Wire, dims
from pulsejit.graph.composite import CumSum
from pulsejit.graph.composite.scatter import Scatter
from pulsejit.graph.compute import Cast, Map, Range, Reduce
from pulsejit.graph.movement import REARRANGING, Broadcast, Concat, Pad, Reshape, Slice, Take, Transpose
from pulsejit.graph.scan import Scan
from pulsejit.passes.rewriting import Rewrites, apply, rewrite
from pulsejit.passes.simplify import comparisons, counts, delay_lines, gathers, loops, scatters

REWRITES: Rewrites = {
    CumSum: [counts.count_periodic],
    Map: [comparisons.decided_comparison],
    Scan: [loops.inline_single_iteration, loops.shed_ports, loops.hoist],
    Scatter: [scatters.scatter_as_views],
    Take: [gathers.take_as_view, delay_lines.read_delay_line],
}

_UNITS = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1, "and": True, "or": False}
_MOST_SPLICED = 16  # pieces of an inner concatenation
_WIDEST_PADDING = 1 << 20
_PLAIN_BODIES: WeakSet[Graph] = WeakSet()  # of loops, which most passes hand on untouched


def declutter(graph: Graph) -> Graph:
    return apply(_with_plain_bodies(scatters.join_taps(graph)), REWRITES)


def _with_plain_bodies(graph: Graph) -> Graph:
    cluttered = {n for n in graph.nodes if isinstance(n.op, Scan) and n.op.body not in _PLAIN_BODIES}

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Sequence[Wire] | None:
        if isinstance(node.op, Scan) and node in cluttered:
            _PLAIN_BODIES.add(body := declutter(node.op.body))
            target.take_requirements(body)
            return target.add(replace(node.op, body=body), *inputs)
        return None

    return graph.rebuild(translate) if cluttered else graph


def uniform_value(wire: Wire) -> float | None:
    """The one value that fills `wire`, or None."""
    value = wire.behind(*REARRANGING).value
    if value is None or value.size == 0:
        return None
    first = value.flat[0]
    return first.item() if first == value.flat[-1] and (value == first).all() else None


def _shape(op: Op, inputs: Sequence[Wire]) -> tuple[dims.Dim, ...]:
    return op.infer(*(wire.fact for wire in inputs)).shape


@rewrite(REWRITES, Transpose)
def join_transposes(graph: Graph, op: Transpose, x: Wire) -> Wire | None:
    if isinstance(x.op, Transpose):
        return graph.transpose(x.node.inputs[0], [x.op.order[axis] for axis in op.order])
    return None


@rewrite(REWRITES, Reshape)
def cancel_reshapes(graph: Graph, op: Reshape, x: Wire) -> Wire | None:
    shape = op.infer(x.fact).shape
    while x.shape != shape and isinstance(x.op, Reshape):
        x = x.node.inputs[0]
    return x if x.shape == shape else None


@rewrite(REWRITES, Broadcast)
def drop_unit_broadcast(graph: Graph, op: Broadcast, x: Wire) -> Wire | None:
    return x if op.extent == 1 else None


@rewrite(REWRITES, Slice)
def join_slices(graph: Graph, op: Slice, x: Wire) -> Wire | None:
    if op.start == 0 and op.step == 1 and op.count == x.shape[op.axis]:
        return x
    # A fixed number of frames must be seen to lie within the inner slice, which a short signal may not allow.
    unchecked = isinstance(op.count, int) and dims.symbols(x.shape[op.axis])
    inner, extent = x.op, x.shape[op.axis]
    if not isinstance(inner, Slice | Range):
        return None
    reason = f"{graph.blamed} takes {op.count} frames from {op.start} on, of {extent}"
    if isinstance(inner, Slice) and inner.axis == op.axis and not unchecked:
        # Joined, neither would notice an index that the other lacks.
        graph.require(op.slack(extent), reason)
        graph.require(inner.slack(x.node.inputs[0].shape[op.axis]), reason)
        start = inner.start + op.start * inner.step
        return graph.slice(x.node.inputs[0], op.axis, start, op.count, op.step * inner.step)
    if isinstance(inner, Range):
        graph.require(op.slack(extent), reason)
        return graph.range(inner.start + op.start * inner.step, op.count, op.step * inner.step)
    return None


@rewrite(REWRITES, Slice)
def slice_the_pieces(graph: Graph, op: Slice, x: Wire) -> Wire | None:
    """A slice of a concatenation needs only the pieces that it meets."""
    if not (isinstance(x.op, Concat) and x.op.axis == op.axis and op.step == 1):
        return None
    if dims.symbols(op.start, op.count, x.shape[op.axis]):
        return None
    pieces, start = [], op.start
    for piece in x.node.inputs:
        first, stop = max(start, 0), min(start + op.count, piece.shape[op.axis])
        if first < stop:
            pieces.append(graph.slice(piece, op.axis, first, stop - first))
        start -= piece.shape[op.axis]
    return graph.concat(pieces, op.axis)


@rewrite(REWRITES, Concat)
def concat_as_broadcast(graph: Graph, op: Concat, first: Wire, *others: Wire) -> Wire | None:
    copies = first.shape[op.axis] == 1 and all(other is first for other in others)
    return graph.add(Broadcast(op.axis, 1 + len(others)), first) if copies else None


@rewrite(REWRITES, Concat)
def flatten_concat(graph: Graph, op: Concat, *inputs: Wire) -> Wire | None:
    """Splice in inner concatenations, drop empty pieces and rejoin neighbouring slices."""
    pieces: list[Wire] = []
    # Where several signals are joined, an inner concatenation shows which of them a few frames belong to.
    is_one_signal = sum(dims.grows(wire.shape[op.axis]) for wire in inputs) < 2
    for wire in inputs:
        is_spliced = is_one_signal and wire.op == op and len(wire.node.inputs) <= _MOST_SPLICED
        for piece in wire.node.inputs if is_spliced else [wire]:
            if pieces and (joined := _rejoined(graph, pieces[-1], piece, op.axis)):
                pieces[-1] = joined
            elif piece.shape[op.axis] != 0:
                pieces.append(piece)
    changed = pieces and (tuple(pieces) != inputs or len(pieces) == 1)
    return graph.concat(pieces, op.axis) if changed else None


def _rejoined(graph: Graph, a: Wire, b: Wire, axis: int) -> Wire | None:
    """One slice for two of the same wire, if the second goes on where the first stops."""
    first, second = a.op, b.op
    if not (isinstance(first, Slice) and isinstance(second, Slice)) or a.node.inputs != b.node.inputs:
        return None
    if any((op.axis, op.step) != (axis, 1) or op.symbols() for op in (first, second)):
        return None
    if first.start + first.count != second.start:
        return None
    return graph.slice(a.node.inputs[0], axis, first.start, first.count + second.count)


@rewrite(REWRITES, Concat)
def concat_as_padding(graph: Graph, op: Concat, *pieces: Wire) -> Wire | None:
    """An end piece that is one value, or copies of its neighbour's outer frames, is padding."""
    for index, (left, right) in enumerate(pairwise(pieces)):
        for in_front in (True, False):
            piece, signal = (left, right) if in_front else (right, left)
            width = piece.shape[op.axis]
            outermost = index == (0 if in_front else len(pieces) - 2)
            value = uniform_value(piece) if outermost and dims.bounds(width)[1] < _WIDEST_PADDING else None
            before, after = (width, 0) if in_front else (0, width)
            if value is not None:
                others = graph.concat(pieces[1:] if in_front else pieces[:-1], op.axis)
                return graph.pad(others, op.axis, before, after, value=value)
            if dims.symbols(signal.shape[op.axis]) and (
                mode := _copied_border(piece, signal, op.axis, in_front)
            ):
                padded = graph.pad(signal, op.axis, before, after, mode)
                return graph.concat([*pieces[:index], padded, *pieces[index + 2 :]], op.axis)
    return None


def _copied_border(piece: Wire, signal: Wire, axis: int, in_front: bool) -> str | None:
    """The padding mode by which `piece` extends `signal`, if there is one."""
    width = piece.shape[axis]
    if isinstance(piece.op, Broadcast) and piece.op.axis == axis:
        piece = piece.node.inputs[0]
    if not (isinstance(piece.op, Slice) and piece.op.axis == axis):
        return None
    source, padded = piece.node.inputs[0], False
    while signal is not source and isinstance(signal.op, Pad) and signal.op.axis == axis:
        near = signal.op.before if in_front else signal.op.after
        if near != 0 and signal.op.mode != "edge":
            return None
        signal, padded = signal.node.inputs[0], padded or near != 0
    if signal is not source:
        return None
    last = source.shape[axis] - 1
    if piece.op.count == 1 and dims.same(piece.op.start, 0 if in_front else last):
        return "edge"
    mirrored = (piece.op.step == -1 or width == 1) and piece.op.count == width and not padded
    return "reflect" if mirrored and dims.same(piece.op.start, width if in_front else last - 1) else None


@rewrite(REWRITES, Pad)
def join_pads(graph: Graph, op: Pad, x: Wire) -> Wire | None:
    inner = x.op
    if op.before == 0 and op.after == 0:
        return x
    if not isinstance(inner, Pad) or (inner.axis, inner.mode, inner.value) != (op.axis, op.mode, op.value):
        return None
    other_ends = 0 in (op.before, inner.before) and 0 in (op.after, inner.after)
    if op.mode in ("constant", "edge") or (op.mode == "reflect" and other_ends):
        joined = replace(
            op, before=dims.dim(op.before + inner.before), after=dims.dim(op.after + inner.after)
        )
        return graph.add(joined, x.node.inputs[0])
    return None


def untouched_operand(op: Map, inputs: Sequence[Wire]) -> Wire | None:
    """The operand that `op` only broadcasts: in x + 0, x * 1, or a choice that is already made."""
    if op.function == "where" and (condition := uniform_value(inputs[0])) is not None:
        return inputs[1 if condition else 2]
    if op.function not in _UNITS or (op.function in ("and", "or") and inputs[0].dtype != bool):
        return None
    for x, other in [inputs] if op.function in ("sub", "div", "pow") else [inputs, inputs[::-1]]:
        if uniform_value(other) == _UNITS[op.function]:
            return x
    return None


@rewrite(REWRITES, Map)
def drop_identity(graph: Graph, op: Map, *inputs: Wire) -> Wire | None:
    x = untouched_operand(op, inputs)
    return x and graph.broadcast(x, _shape(op, inputs))


@rewrite(REWRITES, Map)
def simple_power(graph: Graph, op: Map, *inputs: Wire) -> Wire | None:
    if op.function != "pow" or inputs[0].dtype.kind != "f" or set(inputs[1].shape) - {1}:
        return None
    x, exponent = inputs[0], uniform_value(inputs[1])
    if exponent is None or abs(exponent) not in (0.5, 1, 2, 3, 4):
        return None
    result = graph.map("sqrt", x) if abs(exponent) == 0.5 else x
    for _ in range(int(abs(exponent)) - 1):
        result = result * x
    return result if exponent > 0 else 1 / result


@rewrite(REWRITES, Reduce)
def count_uniform(graph: Graph, op: Reduce, x: Wire) -> Wire | None:
    """The sum of a mask that is all ones is its length, which is how models recover that."""
    if op.kind != "sum" or x.fact.concrete or (value := uniform_value(x)) is None or not math.isfinite(value):
        return None
    count = graph.dim_value(dims.product(x.shape[axis] for axis in op.over))
    return graph.broadcast(graph.cast(count, x.dtype) * value, op.infer(x.fact).shape)


@rewrite(REWRITES, CumSum)
def count_along_uniform(graph: Graph, op: CumSum, x: Wire) -> Wire | None:
    """The running sum of a mask that is all ones is the position."""
    if op.reverse or x.fact.concrete or (value := uniform_value(x)) is None:
        return None
    ordinals = graph.along(graph.range(1, x.shape[op.axis]), op.axis, x.rank)
    return graph.broadcast(graph.cast(ordinals, x.dtype) * value, x.shape)


@rewrite(REWRITES, Map, Cast)
def broadcast_last(graph: Graph, op: Op, *inputs: Wire) -> Wire | None:
    """Pointwise ops broadcast by themselves, so they can work on the smaller tensor."""
    bare = [wire.node.inputs[0] if isinstance(wire.op, Broadcast) else wire for wire in inputs]
    if bare == list(inputs):
        return None
    return graph.broadcast(graph.add(op, *bare), _shape(op, inputs))
