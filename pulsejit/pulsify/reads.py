"""Ops that reach along time, each as a read: which input frames an output frame needs.

A rule takes the clock, the whole-signal node and its inputs' pulsed values. It is called when the op
touches a time axis, and returns the output's value.
"""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np

from pulsejit.graph import Node, Wire, dims
from pulsejit.graph.compute import DimValue, OverlapAdd, Range
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice, Window, overshoots
from pulsejit.graph.pulsed import DeconvDelay, positions
from pulsejit.graph.timing import Timing
from pulsejit.pulsify import carries
from pulsejit.pulsify.clock import Clock
from pulsejit.pulsify.signals import Border, Final, Signal, Value, latest, picked, refuse, wire_of


def _strided(clock: Clock, node: Node, x: Signal, first: int, span: int, stride: int) -> tuple[Wire, Timing]:
    """The frames for an output whose frame j needs `span` frames from `j*stride + first`, and its timing."""
    timing = clock.timing(node.outputs[0], clock.earliest(x, first + span - 1, stride))
    return clock.read(x, timing.delay * stride - first, span - stride), timing


def window(clock: Clock, node: Node[Window], x: Signal) -> Value:
    frames, timing = _strided(clock, node, x, 0, node.op.span, node.op.stride)
    return Signal(clock.graph.add(node.op, frames), timing)


def slice_(clock: Clock, node: Node[Slice], x: Signal | Wire) -> Value:
    op = node.op
    if isinstance(x, Signal) and isinstance(op.count, int):
        return carries.fixed_frames(clock, node, x)
    if not isinstance(op.start, int) or (op.step < 0 and isinstance(x, Signal)):
        refuse(
            node,
            f"it reads along time from index {op.start} in steps of {op.step}, which needs the total length",
            "slice from a fixed start, forward",
        )
    return _slice_of_signal(clock, node, x) if isinstance(x, Signal) else _slice_of_table(clock, node, x)


def _slice_of_signal(clock: Clock, node: Node[Slice], x: Signal) -> Signal:
    op, border = node.op, x.border
    length = node.inputs[0].shape[op.axis]
    if clock.grows(length - op.count * op.step):
        refuse(
            node,
            f"it takes {op.count} of {length} frames, so where it stops depends on the total length",
            "cut a bounded number of frames from the end",
        )
    last = op.start + (op.count - 1) * op.step
    clock.lengths.require(
        op.slack(length), f"node {node.origin!r} takes frames {op.start} to {last} of {length}"
    )
    clock.lengths.short_signals_raise |= overshoots(op.count, length)
    # A slice that cuts into a pending border only narrows it.
    if border and (op.start, op.count, op.step) == (border.before, x.timing.length, 1):
        return clock.plain(replace(x, border=None), node.outputs[0], clock.timing(node.outputs[0]).delay)
    if border and border.mode == "constant" and op.step == 1 and op.start <= border.before:
        return replace(x, border=replace(border, before=border.before - op.start))
    frames, timing = _strided(clock, node, x, op.start, 1, op.step)
    return Signal(clock.graph.slice(frames, op.axis, 0, timing.pulse, op.step), timing)


def _slice_of_table(clock: Clock, node: Node[Slice], table: Wire) -> Signal:
    op = node.op
    size = table.shape[op.axis]
    clock.lengths.require(op.slack(size), f"node {node.origin!r} reads a table of {size} positions")
    return _of_position(
        clock, node, lambda index: picked(clock.graph, table, index * op.step + op.start, op.axis)
    )


def _of_position(
    clock: Clock, node: Node, function: Callable[[Wire], Wire], delay: int | None = None
) -> Signal:
    """A signal that is a function of its frames' indices."""
    timing, rank = clock.timing(node.outputs[0], delay), node.outputs[0].rank

    @cache
    def at(delay: int) -> Wire:
        return function(positions(clock.graph, timing.axis, rank, timing.pulse, delay, timing.pulse))

    return Signal(at(timing.delay), timing, recompute=at)


def range_(clock: Clock, node: Node[Range]) -> Value:
    op = node.op
    if isinstance(op.count, int):
        return Final(clock.graph.add(op), node.origin, "a range that starts from the length of time")
    if not isinstance(op.start, int):
        refuse(
            node, f"it counts time from {op.start}, which is unknown until the end", "count from the start"
        )
    return _of_position(clock, node, lambda index: index * op.step + op.start)


def broadcast(clock: Clock, node: Node[Broadcast], x: Wire) -> Value:
    timing = clock.timing(node.outputs[0])
    wire = clock.graph.add(replace(node.op, extent=timing.pulse), x)
    return Signal(wire, timing, recompute=lambda delay: wire)


def dim_value(clock: Clock, node: Node[DimValue]) -> Value:
    return Final(clock.graph.add(node.op), node.origin, "the total length of time")


def _placed(clock: Clock, node: Node[Pad], x: Wire | Final) -> Value:
    """Fixed frames near either end of time, padded out to its length."""
    op, graph, fixed = node.op, clock.graph, wire_of(x)
    length, count = node.outputs[0].shape[op.axis], fixed.shape[op.axis]
    from_end = not isinstance(op.before, int)
    if from_end and (op.mode not in ("constant", "edge") or clock.grows(op.after)):
        refuse(node, "where it puts its frames depends on the total length", "put them at either end of time")
    for width in (op.before, op.after):
        clock.lengths.require(width, f"node {node.origin!r} places {count} frames in {length}")

    def frames(index: Wire) -> Wire:
        place = index - graph.dim_value(op.before)
        if op.mode == "wrap":
            place = graph.map("mod", place, count)
        elif op.mode == "reflect" and count > 1:
            place = count - 1 - graph.map("abs", graph.map("mod", place, 2 * count - 2) - (count - 1))
        return picked(graph, fixed, place, op.axis, op.value if op.mode == "constant" else None)

    if not from_end:
        return _of_position(clock, node, frames)
    # The last frames wait until the length, and with it their place, is known.
    timing = clock.timing(node.outputs[0])
    delay = timing.delay + dims.bounds(length - op.before)[1]
    if isinstance(x, Final):
        delay = max(delay, clock.delay_for(x, op.before, timing.pulse))
    return _of_position(clock, node, frames, delay)


def pad(clock: Clock, node: Node[Pad], x: Value) -> Value:
    op = node.op
    if not isinstance(x, Signal):
        return _placed(clock, node, x)
    if not isinstance(op.before, int):
        how = "" if clock.grows(op.before) else " modulo the stride"
        refuse(
            node,
            f"its padding before the start of time is {op.before}, which depends on the total length{how}",
            "use explicit padding that is the same for every length",
        )
    if clock.grows(op.after):
        refuse(node, f"its padding of {op.after} frames grows with time", "pad by a bounded amount")
    if op.mode == "wrap":
        reason = "circular padding puts the end of time before its start"
        unknown = f"pulsejit cannot wrap around by {op.after} frames, which is not a fixed number"
        refuse(node, reason if op.before else unknown, "pad with zeros or by reflection")
    length = node.inputs[0].shape[op.axis]
    reason = f"node {node.origin!r} pads {length} frames, and needs {op.shortest}"
    clock.lengths.require(length - op.shortest, reason)
    clock.lengths.require(op.after, f"node {node.origin!r} pads by {op.after} frames")
    x, border = clock.plain(x, node.inputs[0]), Border(op.before, op.after, op.mode, op.value)
    return _with_silent_start(clock, node, x, border) or clock.bordered(x, border)


def _with_silent_start(clock: Clock, node: Node[Pad], x: Signal, border: Border) -> Signal | None:
    """The padded signal with constants in front, if the frames that it would wait for come from the silence."""
    copied = border.last_copied
    if copied is None or clock.start_rule(x.timing, copied) <= max(0, x.delay - border.before):
        return None
    if (padded := clock.start.in_silence(node, x.timing, copied)) is None:
        return None
    prefix = clock.graph.const(padded.take(np.arange(border.before), x.axis), padded.dtype)
    if border.after != 0:
        length = node.inputs[0].shape[x.axis] + border.after
        x = clock.plain_of_length(clock.bordered(x, replace(border, before=0)), dims.dim(length))
    return clock.bordered(x, Border(border.before, 0, "given", prefix=prefix))


def concat(clock: Clock, node: Node[Concat], *pieces: Value) -> Value:
    axis = node.op.axis
    (middle, x), *others = [(index, piece) for index, piece in enumerate(pieces) if isinstance(piece, Signal)]
    if others:
        refuse(
            node, "it joins two streams end to end in time", "join them on another axis, or stream each alone"
        )
    prefix, suffix = (
        clock.graph.concat([*map(wire_of, group)], axis) if group else None
        for group in (pieces[:middle], pieces[middle + 1 :])
    )
    before, after = (0 if piece is None else piece.shape[axis] for piece in (prefix, suffix))
    length = node.inputs[middle].shape[axis]
    clock.lengths.require(length, f"node {node.origin!r} extends {length} frames")
    finals = [piece for piece in pieces if isinstance(piece, Final)]
    delay = clock.delay_for(latest(finals), length, x.pulse) if finals else None
    x = clock.plain(x, node.inputs[middle], delay)
    return clock.bordered(x, Border(before, after, "given", 0, prefix, suffix))


def _reshape_remedy(clock: Clock, source: Wire, result: Wire) -> str:
    """A layer may merge channels with time and split them again. A cut between the two leaves a port merged."""
    graph = source.graph
    remedy = "transpose so that time is outermost among the axes that are merged or split"
    rows_before, rows_after = (dims.product(wire.shape[: clock.time_axis(wire)]) for wire in (source, result))
    merges = rows_after < rows_before
    merged, ports = (result, graph.outputs) if merges else (source, graph.inputs)
    if all(port.shape != merged.shape for port in ports.values()):
        return remedy
    option, side = ("outputs=", "before") if merges else ("inputs=", "after")
    return f"if {option} cuts inside a layer such as a group norm, cut {side} this node; otherwise {remedy}"


def reshape(clock: Clock, node: Node[Reshape], x: Signal) -> Value:
    op, source, result = node.op, node.inputs[0], node.outputs[0]
    axis = clock.time_axis(result)
    if axis is None or any(d != 1 for d in source.shape[op.axis : x.axis] + result.shape[op.axis : axis]):
        refuse(
            node,
            f"reshaping {source.fact} to {result.fact} lays all of time out once per index of an outer axis",
            _reshape_remedy(clock, source, result),
        )
    inner = dims.product(source.shape[x.axis + 1 : op.axis + op.count])
    ratio = Fraction(inner, dims.product(result.shape[axis + 1 : op.axis + len(op.extents)]))
    surplus = source.shape[x.axis] * ratio.numerator - result.shape[axis] * ratio.denominator
    clock.lengths.require(
        surplus, f"node {node.origin!r} reshapes {source.fact} to {result.fact}", exact=True
    )
    # Whole groups of input frames become whole groups of output frames.
    groups = clock.earliest(x, ratio.denominator - 1, ratio.denominator)
    groups = dims.ceildiv(clock.timing(result, groups * ratio.numerator).delay, ratio.numerator)
    timing = clock.timing(result, groups * ratio.numerator)
    extents = tuple(timing.pulse if index == axis else d for index, d in enumerate(op.extents, op.axis))
    frames = clock.read(x, groups * ratio.denominator)
    return Signal(clock.graph.add(replace(op, extents=extents), frames), timing)


def overlap_add(clock: Clock, node: Node[OverlapAdd], x: Signal) -> Value:
    op, graph = node.op, clock.graph
    count = node.inputs[0].shape[op.axis]
    clock.lengths.require(count - 1, f"node {node.origin!r} overlap-adds {count} frames, and needs one")
    delay = dims.ceildiv(clock.timing(node.outputs[0]).delay, op.stride)
    x = clock.plain(x, node.inputs[0], delay)
    overlap = op.span(x.wire.shape[op.axis + 1]) - op.stride
    sums = graph.pad(graph.add(op, clock.masked(x, 0)), op.axis, 0, max(0, -overlap))
    frames = graph.add(DeconvDelay(op.axis, overlap), sums) if overlap > 0 else sums
    return Signal(frames, clock.timing(node.outputs[0], x.delay * op.stride))


RULES: dict[type, Callable[..., Value]] = {
    Broadcast: broadcast,
    Concat: concat,
    DimValue: dim_value,
    OverlapAdd: overlap_add,
    Pad: pad,
    Range: range_,
    Reshape: reshape,
    Slice: slice_,
    Window: window,
}
