"""Walking a whole-signal graph, node by node, into the pulsed one."""

import bisect
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.compute import Einsum, Reduce
from pulsejit.graph.movement import REARRANGING, Pad, Take
from pulsejit.graph.op import as_tuple
from pulsejit.graph.scan import Scan
from pulsejit.pulsify import carries, reads
from pulsejit.pulsify.indices import without_junk_indices
from pulsejit.pulsify.signals import Clock, Final, Signal, Value, refuse, wire_of

_RULES: dict[type, Any] = {**reads.RULES, Reduce: carries.reduce_over_time, Einsum: carries.product_over_time}


def translate(clock: Clock, graph: Graph, inputs: Sequence[Value], in_loop: bool = False) -> list[Value]:
    """The pulsed values of the outputs of `graph`, given those of its inputs."""
    values = dict(zip(graph.inputs.values(), inputs))
    readers, free = graph.readers(), graph.data_free()
    for node in graph.ancestors(graph.outputs.values()):
        if node.outputs[0] in values:
            continue
        operands = [values[wire] for wire in node.inputs]
        with clock.graph.named(node.name, node.origin):
            if isinstance(node.op, Take) and node.inputs[1] in free and isinstance(operands[1], Signal):
                _limit_to_table(clock, graph, node)
            if not in_loop:  # a loop's body is guarded along with the loop
                node, operands = without_junk_indices(clock, node, operands)
            results = _translate_node(clock, node, operands, readers)
        for wire, value in zip(node.outputs, results, strict=True):
            values[wire] = value
            if isinstance(value, Signal):
                value.wire.timing = value.wire.timing or value.timing
    return [values[wire] for wire in graph.outputs.values()]


def _translate_node(
    clock: Clock, node: Node, operands: list[Value], readers: dict[Wire, Any]
) -> Sequence[Value]:
    op = node.op
    signals = [value for value in operands if isinstance(value, Signal)]
    finals = [value for value in operands if isinstance(value, Final)]
    final = max(finals, key=lambda value: (value.ready is None, value.ready), default=None)
    if final and (signals or any(clock.time_axis(wire) is not None for wire in node.outputs)):
        if final.ready is None:
            reader = "it" if node.origin == final.cause else f"node {node.origin!r}"
            refuse(
                final.cause,
                f"it gives {final.what}, which is known only at the end, yet {reader} needs it on every frame",
                "use a causal form, such as a cumulative or per-frame statistic, or make the value an output",
            )
        known: list[Value] = [value.wire if isinstance(value, Final) else value for value in operands]
        with clock.not_before(final.ready):
            return _translate_node(clock, node, known, readers)
    if not signals and clock.symbol not in op.symbols():
        wires = clock.graph.copy_node(node, [wire_of(value) for value in operands])
        return [replace(final, wire=wire) for wire in wires] if final else wires
    if isinstance(op, Scan) and signals:
        if any(isinstance(value, Signal) and value.axis == 0 for value in op.split(operands)[1]):
            last_is_read = any(readers[wire] for wire in node.outputs[: op.carries])
            return carries.scan_over_time(clock, node, operands, last_is_read)
        return carries.scan_across_time(clock, node, operands, partial(translate, in_loop=True))
    if signals and _keeps_frames_apart(clock, node, operands):
        return [_frame_by_frame(clock, node, operands)]
    if type(op) not in _RULES or final:
        refuse(
            node, f"{op} reaches along time without a known bound", "use a convolution, pool or slice instead"
        )
    return as_tuple(_RULES[type(op)](clock, node, *operands))


def _keeps_frames_apart(clock: Clock, node: Node, operands: Sequence[Value]) -> bool:
    axes, axis = node.axes(), clock.time_axis(node.outputs[0])
    labels = {labels[v.axis] for labels, v in zip(axes.inputs, operands) if isinstance(v, Signal)}
    if axis is None or None in labels or labels != {axes.outputs[0][axis]}:
        return False
    if clock.symbol in node.op.symbols():
        refuse(node, f"{node.op} depends on the total length of time", "make it the same for every length")
    return True


def _frame_by_frame(clock: Clock, node: Node, operands: Sequence[Value]) -> Signal:
    graph, op, x = clock.graph, node.op, operands[0]
    if isinstance(x, Signal) and x.border and _commutes(op, x):
        prefix, suffix = (piece and graph.add(op, piece) for piece in (x.border.prefix, x.border.suffix))
        timing = replace(x.timing, axis=clock.timing(node.outputs[0]).axis)
        return Signal(graph.add(op, x.wire), timing, replace(x.border, prefix=prefix, suffix=suffix))
    values, delay = clock.synced(node, operands)

    @cache
    def at(delay: int) -> Wire:
        return graph.add(
            op, *(clock.read(v, delay) if isinstance(v, Signal) else wire_of(v) for v in operands)
        )

    timeless = all(v.recompute and not v.border for v in operands if isinstance(v, Signal))
    wire = at(delay) if timeless else graph.add(op, *map(wire_of, values))
    return Signal(wire, clock.timing(node.outputs[0], delay), recompute=at if timeless else None)


def _commutes(op: Any, x: Signal) -> bool:
    """Whether the border can wait until after `op`, for a reader that it then costs no latency."""
    assert x.border
    if isinstance(op, Pad):
        return op.mode != "constant" or x.border.mode != "constant" or op.value == x.border.value
    return isinstance(op, REARRANGING)


def _limit_to_table(clock: Clock, graph: Graph, node: Node) -> None:
    """Indices computed from position run off their table at some length, unless they are bounded."""
    table, index = node.inputs
    size = table.shape[node.op.axis]
    if not isinstance(size, int):
        return

    def exhausted(length: int) -> bool:
        (values,) = graph.evaluator([index], {clock.symbol: length})({})
        return bool(values.size and (values.max() >= size or values.min() < -size))

    growth = dims.slope(index.shape[clock.time_axis(index) or 0], clock.symbol) or 1
    lengths = range(0, int(max(1 << 16, 64 * size) / growth), clock.unit)
    if exhausted(lengths[-1]):
        after = lengths[bisect.bisect_left(lengths, True, key=exhausted)]
        near = range(max(0, after - clock.unit), after + 1)
        longest = near[bisect.bisect_left(near, True, key=exhausted)] - 1
        clock.require(
            longest - dims.symbol(clock.symbol), f"node {node.origin!r} reads a table of {size} positions"
        )
