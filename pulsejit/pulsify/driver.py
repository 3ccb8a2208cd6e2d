"""From a whole-signal graph to a pulsed graph with its schedule."""

import math
from dataclasses import replace
from typing import Any

from pulsejit import limits
from pulsejit.artifact import formula
from pulsejit.errors import UsageError
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import State
from pulsejit.graph.pulsed import DeconvDelay, Delay
from pulsejit.graph.timing import Schedule, Timing
from pulsejit.passes.rewriting import checked
from pulsejit.pulsify.signals import Clock, Signal, Value, refuse, wire_of
from pulsejit.pulsify.translate import translate


def smallest_pulse(graph: Graph, symbol: str) -> tuple[int, Node | None]:
    """For a streamable graph: the least pulse that gives every wire whole frames, and the node that sets it."""
    unit, culprit = 1, None
    for node in graph.live_nodes():
        for wire in node.outputs:
            lengths = [extent for extent in wire.shape if dims.symbols(extent)]
            if len(lengths) > 1:
                refuse(node, f"{wire.fact} has two time axes", "restrict it to a band with a mask")
            for length in lengths:
                rate = dims.slope(length, symbol)
                if rate is None or rate <= 0:
                    reason = f"its length {length} does not grow evenly with time"
                    refuse(node, reason, "keep lengths proportional to the input's")
                if unit % rate.denominator:
                    unit, culprit = math.lcm(unit, rate.denominator), node
    return unit, culprit


def _legal(pulse: Any, unit: int, culprit: Node | None) -> Dim:
    if isinstance(pulse, bool | float) or dims.bounds(dims.dim(pulse))[0] < 1:
        raise UsageError(f"pulse={pulse!r} is not a positive integer; the smallest legal pulse is {unit}")
    pulse = dims.dim(pulse)
    if culprit and not dims.same(dims.mod(pulse, unit), 0):
        nearest = dims.ceildiv(pulse, unit) * unit if isinstance(pulse, int) else f'"{unit}*P"'
        raise UsageError(
            f"cannot stream with pulse={pulse}: node {culprit.origin!r} would get a fraction of a frame. "
            f"The pulse must be a multiple of {unit}; try pulse={nearest}"
        )
    limits.require("the pulse", pulse if isinstance(pulse, int) else unit, limits.PULSE)
    return pulse


def pulsify(source: Graph, pulse: Any = None, settle: int | None = None) -> Graph:
    """The graph of one step, from a streamable graph whose first `settle` frames are silence."""
    symbol = source.time_symbol()
    unit, culprit = smallest_pulse(source, symbol)
    pulse = _legal(unit if pulse is None else pulse, unit, culprit)
    clock = _clock(source, symbol, pulse, unit, settle)
    inputs = [_input(clock, name, wire) for name, wire in source.inputs.items()]
    values = translate(clock, source, inputs)
    outputs = {
        name: _output(clock, name, wire, value) for (name, wire), value in zip(source.outputs.items(), values)
    }
    pulsed = clock.graph
    pulsed.schedule = Schedule(
        symbol,
        pulse,
        inputs=tuple(value.timing if isinstance(value, Signal) else None for value in inputs),
        outputs=tuple(outputs.values()),
        finals=tuple(name for name, timing in outputs.items() if timing is None),
        horizons=tuple(clock.horizons),
        requirements=tuple(clock.requirements),
        lead=clock.lead,
        smallest_pulse=unit,
        crops=clock.crops,
    )
    pulsed.initial = dict(source.initial)
    if clock.lead:
        _require_no_remembered_knob(pulsed)
    pulsed.properties = {**source.properties, **pulsed.schedule.properties()}
    return checked(pulsed.rebuild(), "pulsify")


def _clock(source: Graph, symbol: str, pulse: Dim, unit: int, settle: int | None) -> Clock:
    clock = Clock(Graph(), symbol, pulse, unit)
    lengths = [extent for wire in source.inputs.values() for extent in wire.shape if dims.symbols(extent)]
    clock.doubt = min(map(clock.doubt_of, lengths))
    if settle:
        if not isinstance(pulse, int):
            raise UsageError("settle= needs a pulse that is a number")
        clock.lead = dims.ceildiv(settle, clock.frames(lengths[0], pulse))
    for requirement in source.requirements:
        clock.require(requirement.slack, requirement.reason, requirement.exact)
    return clock


def _require_no_remembered_knob(pulsed: Graph) -> None:
    """The silence runs with each knob at its starting value. One that has none must not affect the state."""
    memories = [node for node in pulsed.live_nodes() if isinstance(node.op, Delay | DeconvDelay | State)]
    remembered = set(pulsed.ancestors(node.outputs[0] for node in memories))
    for name, wire in pulsed.inputs.items():
        if wire.timing is None and wire.node in remembered and name not in pulsed.initial:
            raise UsageError(
                f"settle= needs a value for input {name!r}, on which the model's state depends: "
                "give it one with initial=, or pin it with constants="
            )


def _input(clock: Clock, name: str, wire: Wire) -> Value:
    if clock.time_axis(wire) is None:
        return clock.graph.input(name, wire.shape, wire.dtype)
    timing = clock.timing(wire)
    timing = replace(timing, delay=clock.lead_frames(timing.pulse))
    port = clock.graph.input(name, wire.fact.spliced(timing.axis, 1, timing.pulse).shape, wire.dtype)
    port.timing = timing
    return Signal(port, timing)


def _output(clock: Clock, name: str, original: Wire, value: Value) -> Timing | None:
    """Declare an output that is zero wherever it is not real. Returns its timing, if it streams."""
    graph = clock.graph
    with graph.named(f"{name}.output", name):
        if isinstance(value, Signal):
            signal = clock.plain(value, original, clock.lead_frames(value.pulse))
            graph.output(name, clock.masked(signal, 0))
            return signal.timing
        ended = graph.dim_value(dims.symbol(clock.symbol)) < formula.ENDLESS
        graph.output(name, graph.where(ended, wire_of(value), 0))
        return None
