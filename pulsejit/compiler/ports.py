"""Describing a pulsed graph's inputs and outputs as the ports that callers see."""

from dataclasses import replace

from pulsejit.artifact.artifact import Port
from pulsejit.errors import UsageError
from pulsejit.graph import Graph, Node, Op, Wire
from pulsejit.graph.compute import Cast
from pulsejit.graph.movement import Reshape, Slice, Take, Transpose
from pulsejit.graph.pulsed import PulsePad
from pulsejit.graph.timing import Timing
from pulsejit.lower import Plan
from pulsejit.lower.expressions import Buffer


def describe_ports(graph: Graph, plan: Plan) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    """The inputs and the outputs."""
    schedule, readers = graph.schedule, graph.readers()
    assert schedule
    inputs = tuple(
        replace(
            _port(graph, name, wire, timing, buffer),
            indices=_table_size(wire, readers),
            has_initial=name in graph.initial,
        )
        for (name, wire), timing, buffer in zip(graph.inputs.items(), schedule.inputs, plan.inputs.values())
    )
    for port in inputs:
        if port.has_initial and port.frames:
            raise UsageError(f"initial= is for knobs and states, but input {port.name!r} streams")
    outputs = tuple(
        replace(_port(graph, name, wire, timing, buffer), final=name in schedule.finals)
        for (name, wire), timing, buffer in zip(
            graph.outputs.items(), schedule.outputs, plan.outputs.values()
        )
    )
    return inputs, outputs


def _port(graph: Graph, name: str, wire: Wire, timing: Timing | None, buffer: Buffer) -> Port:
    schedule = graph.schedule
    assert schedule
    port = Port(name, wire.shape, wire.dtype, None, address=buffer.address)
    if timing is None:
        return port
    rate = graph.rate  # that of the first streamed input
    if rate:
        rate = rate * timing.pulse / next(filter(None, schedule.inputs), timing).pulse
        rate = int(rate) if rate % 1 == 0 else rate
    length = None if timing.length is None else schedule.in_length(timing.length)
    return replace(port, axis=timing.axis, delay=schedule.latency(timing), rate=rate, length=length)


def _table_size(wire: Wire, readers: dict[Wire, list[Node | None]]) -> int | None:
    """The largest table that an integer input indexes directly."""
    if wire.dtype.kind not in "iu":
        return None
    sizes = []
    for node in filter(None, readers[wire]):
        if isinstance(node.op, Take) and node.inputs[1] is wire:
            sizes.append(node.inputs[0].shape[node.op.axis])
        elif isinstance(node.op, Reshape | Transpose | Cast | Slice) or _masks_only_the_end(node.op):
            sizes.append(_table_size(node.outputs[0], readers))
    return max(filter(None, sizes), default=None)


def _masks_only_the_end(op: Op) -> bool:
    """Indices are zeroed past the end of the signal, which leaves all those that a caller gives."""
    return isinstance(op, PulsePad) and op.delay == 0
