"""The schedule of a pulsed model: made from tract's properties, and checked against the graph."""

from collections.abc import Sequence
from dataclasses import replace

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.nnef.values import Values
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.indices import all_passed, guarded, guarded_loop, may_stray
from pulsejit.graph.movement import Take
from pulsejit.graph.op import BOOL, Fact, State
from pulsejit.graph.pulsed import PulsePad
from pulsejit.graph.scan import Scan
from pulsejit.graph.timing import Schedule, Timing


def adopt_tract_schedule(values: Values) -> None:
    """tract stores axes and delays, but no lengths. A negative axis marks a port that does not stream."""
    graph, properties = values.graph, values.graph.properties
    delays, input_axes, output_axes = (
        values.convert(properties.get(f"pulse.{name}", []), list[int])
        for name in ("delay", "input_axes", "output_axes")
    )
    if len(input_axes) != len(graph.inputs) or not len(output_axes) == len(delays) == len(graph.outputs):
        raise ModelError("pulse.input_axes, pulse.output_axes and pulse.delay do not give one value per port")
    symbol = values.convert(properties.get("pulse.streaming_symbol", min(graph.symbols(), default="S")), str)
    ports = list(zip(graph.inputs.values(), input_axes))
    pulses = [wire.shape[axis] for wire, axis in ports if axis >= 0]
    if not pulses:
        raise ModelError("no input streams")
    # After blockify, the symbol counts blocks of frames.
    pulse = dims.ceildiv(pulses[0], values.convert(properties.get("blockify.chunk_size", 1), int))
    inputs = tuple(_time_input(wire, axis, symbol, pulse) if axis >= 0 else None for wire, axis in ports)
    outputs = tuple(
        _time_output(graph, name, axis, delay) if axis >= 0 else None
        for name, axis, delay in zip(list(graph.outputs), output_axes, delays)
    )
    graph.schedule = Schedule(symbol, pulse, inputs, outputs)
    properties.update(graph.schedule.properties())


def _time_input(wire: Wire, axis: int, symbol: str, pulse: Dim) -> Timing:
    length = dims.floordiv(dims.symbol(symbol) * wire.shape[axis], pulse)
    wire.timing = Timing(axis, wire.shape[axis], 0, length)
    return wire.timing


def _time_output(graph: Graph, name: str, axis: int, delay: int) -> Timing:
    wire = graph.outputs[name]
    timing = Timing(axis, wire.shape[axis], delay, None)
    if delay:  # a step gives zeros where frames are not real
        with graph.named(f"{name}.output", name):
            wire = graph.outputs[name] = graph.add(PulsePad(axis, timing.pulse, delay, None), wire)
    wire.timing = wire.timing or timing
    return timing


def without_junk_indices(graph: Graph) -> Graph:
    """Format 1 stores a step whose junk frames index tables as they please, which would set the stream's status.

    So the indices of a signal become zero in its junk, and those of a final output are zero until the end.
    Where the file does not show which indices are junk, all are checked.
    """
    schedule = graph.schedule
    assert schedule
    streaming = {*graph.ancestors(w for w, timing in zip(graph.outputs.values(), schedule.outputs) if timing)}

    def translate(new: Graph, node: Node, inputs: list[Wire]) -> Wire | Sequence[Wire] | None:
        op = node.op
        if not may_stray(op, inputs):
            return None
        read = node.inputs[1:] if isinstance(op, Take) else node.inputs
        if not any(n.op.stateful or any(w.timing for w in n.outputs) for n in graph.ancestors(read)):
            return None  # it follows knobs alone
        timings = [wire.timing for wire in (*node.outputs, *node.inputs) if wire.timing]
        if not timings and node not in streaming:
            return guarded(new, op, inputs, all_passed(new, schedule.symbol, schedule.horizons))
        if isinstance(op, Take) and (timing := node.outputs[0].timing):
            if inputs[1].shape[timing.axis] == timing.pulse:
                return new.add(op, inputs[0], _zero_in_junk(inputs[1], timing))
        elif isinstance(op, Scan):
            place = op.carries + op.scanned
            scanned = (*node.outputs[op.carries :], *node.inputs[op.carries : place])
            if timing := next((w.timing for w in scanned if w.timing and w.timing.axis == 0), None):
                is_real = _zero_in_junk(new.full([timing.pulse], True, BOOL), timing)
                loop = guarded_loop(replace(op, scanned=op.scanned + 1), Fact(BOOL, ()), place)
                return new.add(loop, *inputs[:place], is_real, *inputs[place:])
        return None

    return graph.rebuild(translate) if any(may_stray(n.op, n.inputs) for n in graph.live_nodes()) else graph


def _zero_in_junk(wire: Wire, timing: Timing) -> Wire:
    return wire.graph.add(PulsePad(timing.axis, timing.pulse, timing.delay, timing.length), wire)


def check_schedule(graph: Graph) -> None:
    """The runtime sizes its buffers by the schedule, so it must agree with the ports."""
    schedule = graph.schedule
    for node in graph.live_nodes():
        if node.op.stateful and schedule is None:
            raise ModelError(f"node {node.origin!r} is part of a pulsed model, but there is no pulse.delay")
        if isinstance(node.op, State) and node.outputs[0] not in graph.feedback:
            raise ModelError(f"nothing is fed back to the state {node.origin!r}")
    if schedule is None:
        return
    for ports, timings in ((graph.inputs, schedule.inputs), (graph.outputs, schedule.outputs)):
        if len(ports) != len(timings):
            raise ModelError("the schedule does not have one timing per port")
        for (name, wire), timing in zip(ports.items(), timings):
            if timing and not (0 <= timing.axis < wire.rank and wire.shape[timing.axis] == timing.pulse):
                raise ModelError(f"the port {name!r}, {wire.fact}, does not fit its {timing}")
    for timing in filter(None, (*schedule.inputs, *schedule.outputs, *schedule.horizons)):
        if min(dims.bounds(timing.pulse)[0], dims.bounds(schedule.pulse)[0]) < 1:
            raise ModelError(f"the schedule has an empty pulse, at {timing}")
        if not (0 <= timing.delay <= limits.STATE_BYTES and 0 <= schedule.lead <= limits.SETTLE):
            raise ModelError(
                f"the schedule's delay of {timing.delay} or lead of {schedule.lead} is out of range"
            )
