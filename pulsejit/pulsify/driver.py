"""From a whole-signal graph to a pulsed graph with its schedule."""

import math
from dataclasses import replace
from typing import NamedTuple

from pulsejit import limits
from pulsejit.artifact import formula
from pulsejit.errors import UsageError
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import State
from pulsejit.graph.pulsed import DeconvDelay, Delay
from pulsejit.graph.timing import JOINED_PULSES, Schedule, Timing
from pulsejit.passes.rewriting import checked
from pulsejit.pulsify.clock import Clock, rate_of, shortfall_of
from pulsejit.pulsify.lengths import LegalLengths
from pulsejit.pulsify.signals import Signal, Value, refuse, wire_of
from pulsejit.pulsify.start import EndlessSilence, Start
from pulsejit.pulsify.translate import translate


def smallest_pulse(graph: Graph, symbol: str) -> tuple[int, Node | None]:
    """For a streamable graph: the least pulse that gives every wire whole frames, and the node that sets it."""
    smallest, culprit = 1, None
    for node in graph.live_nodes():
        for wire in node.outputs:
            lengths = [extent for extent in wire.shape if dims.symbols(extent)]
            if len(lengths) > 1:
                refuse(node, f"{wire.fact} has two time axes", "restrict it to a band with a mask")
            for length in lengths:
                rate = rate_of(length, symbol)
                if rate is None:
                    reason = f"pulsejit cannot show that its length {length} grows evenly with time"
                    refuse(node, reason, "keep lengths proportional to the input's")
                if rate <= 0:
                    reason = f"its extent {length} changes with the length of time, but does not grow with it"
                    refuse(node, reason, "give it a fixed extent, or one that is proportional to the input's")
                if smallest % rate.denominator:
                    smallest, culprit = math.lcm(smallest, rate.denominator), node
    return smallest, culprit


def _legal(given: Dim | str, smallest: int, culprit: Node | None) -> Dim:
    if isinstance(given, bool | float) or dims.bounds(dims.dim(given))[0] < 1:
        raise UsageError(f"pulse={given!r} is not a positive integer; the smallest legal pulse is {smallest}")
    pulse = dims.dim(given)
    if culprit and not dims.same(dims.mod(pulse, smallest), 0):
        nearest = dims.ceildiv(pulse, smallest) * smallest if isinstance(pulse, int) else f'"{smallest}*P"'
        raise UsageError(
            f"cannot stream with pulse={pulse}: node {culprit.origin!r} would get a fraction of a frame. "
            f"The pulse must be a multiple of {smallest}; try pulse={nearest}"
        )
    limits.require("the pulse", pulse if isinstance(pulse, int) else smallest, limits.PULSE)
    return pulse


def pulsify(source: Graph, pulse: Dim | str | None = None, settle: int | None = None) -> Graph:
    """The graph of one step, from a streamable graph whose first `settle` frames are silence."""
    smallest, culprit = smallest_pulse(source, source.time_symbol())
    pulse = _legal(smallest if pulse is None else pulse, smallest, culprit)
    if settle and not isinstance(pulse, int):
        raise UsageError("settle= needs a pulse that is a number")
    start = Start(source, dims.ceildiv(settle, _input_frames(source, pulse)) if settle else 0, smallest)
    pulsed, schedule = _scheduled(source, pulse, smallest, start)
    if start.lead and start.missing_steps and any(schedule.latencies):
        start.lead += start.missing_steps
        with_longer_lead = _scheduled(source, pulse, smallest, start)
        if with_longer_lead[1].latencies != schedule.latencies:
            pulsed, schedule = with_longer_lead
    pulsed.schedule, pulsed.initial = schedule, dict(source.initial)
    if schedule.lead:
        _require_no_remembered_knob(pulsed)
    pulsed.properties = {**source.properties, **schedule.properties()}
    return checked(pulsed.rebuild(), "pulsify")


class StartDelays(NamedTuple):
    cold: list[int]  # each output's delay with no silence
    least: list[int]  # and with enough
    settle: int  # how much is enough


def start_delays(source: Graph, pulse: int) -> StartDelays:
    """What `settle` can gain, for a streamable graph that has no silence in front."""
    smallest, _ = smallest_pulse(source, source.time_symbol())
    trial = EndlessSilence(source, smallest)
    cold, settled = (
        _scheduled(source, pulse, smallest, start)[1] for start in (Start(source, 0, smallest), trial)
    )
    return StartDelays(cold.latencies, settled.latencies, trial.steps_needed * _input_frames(source, pulse))


def _input_lengths(source: Graph) -> list[Dim]:
    return [extent for wire in source.inputs.values() for extent in wire.shape if dims.symbols(extent)]


def _input_frames(source: Graph, pulse: int) -> int:
    """The first streamed input's frames on each step."""
    return int(pulse * (rate_of(_input_lengths(source)[0], source.time_symbol()) or 1))


def _scheduled(source: Graph, pulse: Dim, smallest: int, start: Start) -> tuple[Graph, Schedule]:
    symbol = source.time_symbol()
    shortfall = min(shortfall_of(length, symbol, smallest) for length in _input_lengths(source))
    clock = Clock(Graph(), symbol, pulse, smallest, shortfall, start, LegalLengths(symbol))
    clock.joined = source.notes.get(JOINED_PULSES, 1)
    lengths = [extent for wire in source.outputs.values() for extent in wire.shape if dims.symbols(extent)]
    clock.lengths.adopt(source.requirements, lengths)
    inputs = [_input(clock, name, wire) for name, wire in source.inputs.items()]
    values = translate(clock, source, inputs)
    outputs = {
        name: _output(clock, name, wire, value) for (name, wire), value in zip(source.outputs.items(), values)
    }
    return clock.graph, Schedule(
        symbol,
        pulse,
        inputs=tuple(value.timing if isinstance(value, Signal) else None for value in inputs),
        outputs=tuple(outputs.values()),
        finals=tuple(name for name, timing in outputs.items() if timing is None),
        horizons=tuple(clock.horizons),
        requirements=tuple(clock.lengths.requirements),
        lead=start.lead,
        smallest_pulse=smallest,
        short_signals_raise=clock.lengths.short_signals_raise,
    )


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
