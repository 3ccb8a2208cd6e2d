"""Walking a whole-signal graph, node by node, into the pulsed one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from pulsejit.graph import Graph, Node, Op, Wire
from pulsejit.graph.compute import Einsum, Reduce
from pulsejit.graph.movement import REARRANGING, Concat, Pad, Take
from pulsejit.graph.op import as_tuple
from pulsejit.graph.scan import Scan
from pulsejit.graph.wires import has_op
from pulsejit.pulsify import carries, reads
from pulsejit.pulsify.clock import Clock
from pulsejit.pulsify.indices import without_junk_indices
from pulsejit.pulsify.signals import Final, Signal, Value, latest, refuse, wire_of

_RULES: dict[type, Callable[..., Value]] = {
    **reads.RULES,
    Reduce: carries.reduce_over_time,
    Einsum: carries.product_over_time,
}


def translate(clock: Clock, graph: Graph, inputs: Sequence[Value], in_loop: bool = False) -> list[Value]:
    """The pulsed values of the outputs of `graph`, given those of its inputs."""
    values = dict(zip(graph.inputs.values(), inputs))
    readers, free = graph.readers(), graph.data_free()
    for node in graph.ancestors(graph.outputs.values()):
        if node.outputs[0] in values:
            continue
        operands = [values[wire] for wire in node.inputs]
        with clock.graph.named(node.name, node.origin):
            if has_op(node, Take) and node.inputs[1] in free and isinstance(operands[1], Signal):
                clock.lengths.limit_to_table(node)
            if not in_loop:  # a loop's body is guarded along with the loop
                node, operands = without_junk_indices(clock, node, operands)
            results = _translate_node(clock, node, operands, readers)
        for wire, value in zip(node.outputs, results, strict=True):
            values[wire] = value
            if isinstance(value, Signal):
                value.wire.timing = value.wire.timing or value.timing
    return [values[wire] for wire in graph.outputs.values()]


def _translate_node(
    clock: Clock, node: Node, operands: list[Value], readers: Mapping[Wire, Sequence[Node | None]]
) -> Sequence[Value]:
    op = node.op
    signals = [value for value in operands if isinstance(value, Signal)]
    finals = [value for value in operands if isinstance(value, Final)]
    final = latest(finals) if finals else None
    if final and (signals or any(clock.time_axis(wire) is not None for wire in node.outputs)):
        at_the_end = _put_at_the_end(clock, node, operands)
        early = {
            index: v for index, v in enumerate(operands) if isinstance(v, Final) and index not in at_the_end
        }
        if not early:
            return [_RULES[type(op)](clock, node, *operands)]
        with clock.not_before(_step_that_brings(latest([*early.values()]), node)):
            known = [early[index].wire if index in early else value for index, value in enumerate(operands)]
            return _translate_node(clock, node, known, readers)
    if not signals and clock.symbol not in op.symbols():
        wires = clock.graph.copy_node(node, [wire_of(value) for value in operands])
        return [replace(final, wire=wire) for wire in wires] if final else wires
    if has_op(node, Scan) and signals:
        if any(isinstance(value, Signal) and value.axis == 0 for value in node.op.split(operands)[1]):
            last_is_read = any(readers[wire] for wire in node.outputs[: node.op.carries])
            return carries.scan_over_time(clock, node, operands, last_is_read)
        return carries.scan_across_time(clock, node, operands, partial(translate, in_loop=True))
    if signals and _keeps_frames_apart(clock, node, operands):
        return [_frame_by_frame(clock, node, operands)]
    if type(op) not in _RULES or final:
        reason = f"pulsejit knows no bound on how far {op} reaches along time"
        remedy = "use a convolution, pool or slice instead"
        if isinstance(op, Take):
            remedy += (
                ". If it is a moving delay, clamp it, pad by as much, and subtract it from integer positions"
            )
        refuse(node, reason, remedy)
    return as_tuple(_RULES[type(op)](clock, node, *operands))


def _put_at_the_end(clock: Clock, node: Node, operands: Sequence[Value]) -> range:
    """The operands that only the last frames of the output are made of, which can wait for the end of the signal."""
    op = node.op
    if not isinstance(clock.pulse, int) or not isinstance(op, Concat | Pad):
        return range(0)
    if op.axis != clock.time_axis(node.outputs[0]):
        return range(0)
    if isinstance(op, Pad):
        return range(op.mode == "constant" and not isinstance(op.before, int))
    return range(max(index for index, v in enumerate(operands) if isinstance(v, Signal)) + 1, len(operands))


def _step_that_brings(final: Final, reader: Node) -> int:
    if final.ready is None:
        who = "the same node" if reader.origin == final.cause else f"node {reader.origin!r}"
        refuse(
            final.cause,
            f"it computes {final.what}, which is known only at the end, yet {who} needs that from the first frame on",
            "use a causal form, such as a cumulative or per-frame statistic, or keep the value only as an output",
        )
    return final.ready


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


def _commutes(op: Op, x: Signal) -> bool:
    """Whether the border can wait until after `op`, for a reader that it then costs no latency."""
    assert x.border
    if isinstance(op, Pad):
        return op.mode != "constant" or x.border.mode != "constant" or op.value == x.border.value
    return isinstance(op, REARRANGING)
