"""Ops that carry a value through time. A carry advances only on real frames."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.compute import REDUCTIONS, Einsum, Reduce, neutral
from pulsejit.graph.movement import Slice
from pulsejit.graph.op import BOOL, DOUBLE
from pulsejit.graph.pulsed import positions
from pulsejit.graph.scan import Scan
from pulsejit.pulsify.clock import Clock
from pulsejit.pulsify.signals import Final, Signal, Value, latest, picked, refuse, wire_of


def scan_over_time(
    clock: Clock, node: Node[Scan], values: Sequence[Value], last_is_read: bool
) -> list[Value]:
    op, graph = node.op, clock.graph
    if op.reverse and op.carries:
        refuse(
            node,
            "it runs backward in time, so every output waits for the end of the signal",
            "make the recurrence one-directional",
        )
    if op.symbols():
        refuse(
            node,
            "each iteration over time is given the whole signal or its length, and pulsejit knows no bound on "
            "what it reads",
            "give the body one frame at a time",
        )
    values, delay = clock.synced(node, values)
    initial, frames, full = op.split([wire_of(value) for value in values])
    timing = clock.timing(node.inputs[op.carries], delay)
    states, current = [], []
    for wire in initial:
        value = graph.constant_value(wire)
        states.append(graph.state(np.zeros(wire.shape, wire.dtype) if value is None else value))
        started = graph.squeeze(positions(graph, 0, 1, timing.pulse, delay, 1) > 0, 0)
        current.append(states[-1] if value is not None else graph.where(started, states[-1], wire))
    if op.carries and (delay or last_is_read):
        every_frame = Signal(graph.full([timing.pulse], True, BOOL), timing)

        def body(inner: Graph, *wires: Wire) -> list[Wire]:
            old, real, rest = wires[: op.carries], wires[op.carries], wires[op.carries + 1 :]
            new = inner.call(op.body, *old, *rest)
            return [*(inner.where(real, *pair) for pair in zip(new, old)), *new[op.carries :]]

        results = graph.loop(
            body, current, [clock.masked(every_frame, False, end=last_is_read), *frames], full
        )
    else:
        results = graph.add(op, *current, *frames, *full)
    graph.feedback.update(zip(states, results))
    if last_is_read:
        clock.horizons.append(timing)
    last = [
        Final(wire, node.origin, "its last state in time", horizons=(timing,))
        for wire in results[: op.carries]
    ]
    return [*last, *(Signal(wire, timing) for wire in results[op.carries :])]


def _accumulated(clock: Clock, node: Node, kind: str, part: Wire, x: Signal) -> Final:
    graph = clock.graph
    dtype = DOUBLE if part.dtype.kind == "f" and kind in ("sum", "prod") else part.dtype
    total = graph.state(np.full(part.shape, neutral(kind, dtype), dtype))
    graph.feedback[total] = graph.map(REDUCTIONS[kind], total, graph.cast(part, dtype))
    clock.horizons.append(x.timing)
    result = graph.cast(graph.feedback[total], part.dtype)
    return Final(result, node.origin, f"a {kind} over all of time", horizons=(x.timing,))


def _reduced(clock: Clock, node: Node, op: Reduce, x: Signal, original: Wire) -> Final:
    x = clock.plain(x, original)
    part = clock.graph.add(op, clock.masked(x, neutral(op.kind, x.wire.dtype)))
    return _accumulated(clock, node, op.kind, part, x)


def reduce_over_time(clock: Clock, node: Node[Reduce], x: Signal) -> Value:
    return _reduced(clock, node, node.op, x, node.inputs[0])


def product_over_time(clock: Clock, node: Node[Einsum], a: Value, b: Value) -> Value:
    op = node.op
    if clock.time_axis(node.outputs[0]) is not None:
        refuse(node, "each of its frames is a sum over all of time", "use a running sum, or mask a band")
    if isinstance(a, Signal) and isinstance(b, Signal) and op.left[a.axis] != op.right[b.axis]:
        # Every frame of one meets every frame of the other, which is the product of their sums.
        sums = [
            _reduced(clock, node, Reduce("sum", (x.axis,)), x, wire) for x, wire in zip((a, b), node.inputs)
        ]
        return replace(latest(sums), wire=clock.graph.add(op, *map(wire_of, sums)))
    values, _ = clock.synced(node, (a, b))
    masked = [clock.masked(value, 0) if isinstance(value, Signal) else wire_of(value) for value in values]
    signal = next(value for value in values if isinstance(value, Signal))
    return _accumulated(clock, node, "sum", clock.graph.add(op, *masked), signal)


def fixed_frames(clock: Clock, node: Node[Slice], x: Signal) -> Value:
    """A fixed number of frames near either end, caught as they pass."""
    op, graph, length = node.op, clock.graph, node.inputs[0].shape[x.axis]
    reach = (op.count - 1) * op.step
    first, last = op.start + min(0, reach), op.start + max(0, reach)
    from_end = not isinstance(op.start, int)
    if from_end and clock.grows(length - first):
        reason = f"which frame it takes, {op.start}, is known only at the end, and that may be long after it"
        refuse(node, reason, "index from either end")
    for slack in (first, length - 1 - last):
        clock.lengths.require(slack, f"node {node.origin!r} takes frames {first} to {last} of {length}")
    x = clock.plain(x, node.inputs[0])
    if not from_end and (known := clock.start.in_silence(node, x.timing, last)) is not None:
        return graph.const(known, known.dtype)
    # Frames that are counted from the end stay in a history until the length is known.
    history = dims.bounds(length - first)[1] if from_end else 0
    recent = clock.read(x, x.delay + history, history)
    wanted = graph.along(graph.dim_value(op.start) + graph.range(0, op.count, op.step), x.axis, x.wire.rank)
    place = wanted - positions(graph, x.axis, x.wire.rank, x.pulse, x.delay + history, 1)
    caught = graph.state(np.zeros(node.outputs[0].shape, x.wire.dtype))
    graph.feedback[caught] = picked(graph, recent, place, x.axis, caught)
    clock.horizons.append(x.timing)
    final = Final(
        graph.feedback[caught], node.origin, "frames from a fixed place in time", horizons=(x.timing,)
    )
    if from_end:
        return final
    if not isinstance(x.pulse, int):
        return replace(final, what="the first frames, whose step a symbolic pulse leaves open")
    return replace(final, ready=(x.delay + last) // x.pulse)


def scan_across_time(
    clock: Clock, node: Node[Scan], values: Sequence[Value], translate: Callable[..., list[Value]]
) -> list[Value]:
    """A loop over another axis runs whole on every step, which needs a body that treats frames alone."""
    op = node.op
    values, delay = clock.synced(node, values)

    def body(inner: Graph, *wires: Wire) -> list[Wire]:
        nested = replace(clock, graph=inner)
        inputs = [
            wire if clock.time_axis(source) is None else Signal(wire, clock.timing(source, delay))
            for source, wire in zip(op.body.inputs.values(), wires)
        ]
        results = [
            nested.plain(value, wire, delay) if isinstance(value, Signal) else value
            for value, wire in zip(translate(nested, op.body, inputs), op.body.outputs.values())
        ]
        late = any(isinstance(value, Final) or getattr(value, "delay", delay) != delay for value in results)
        if late or any(found.op.stateful for found in inner.ancestors(map(wire_of, results))):
            reason = (
                "its loop over another axis mixes frames of time, and pulsejit keeps no history per iteration"
            )
            refuse(node, reason, "unroll the loop")
        return [wire_of(value) for value in results]

    initial, scanned, full = op.split([wire_of(value) for value in values])
    results = clock.graph.loop(body, initial, scanned, full, op.reverse)
    return [
        wire if clock.time_axis(original) is None else Signal(wire, clock.timing(original, delay))
        for wire, original in zip(results, node.outputs)
    ]
