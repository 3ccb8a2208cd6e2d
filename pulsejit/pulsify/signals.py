"""Streamed wires, and the one rule that schedules every read of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from pulsejit.artifact import formula
from pulsejit.errors import StreamError
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.pulsed import Delay, PulsePad, positions
from pulsejit.graph.requirements import Requirement
from pulsejit.graph.timing import Timing

_STEADY_TURNS = 1 << 10  # by when every length follows its slope and period


@dataclass(frozen=True)
class Border:
    """Frames around a signal. They are made by whoever reads it, which costs no latency."""

    before: int = 0
    after: Dim = 0
    mode: str = "constant"  # or "edge", "reflect", or "given": the frames of `prefix` and `suffix`
    value: float = 0
    prefix: Wire | None = None
    suffix: Wire | None = None
    ready: int = 0  # the first turn on which they are known


@dataclass(frozen=True)
class Signal:
    """A wire of the pulsed graph. `timing` describes it without its border."""

    wire: Wire
    timing: Timing
    border: Border | None = None
    # For a function of position alone: makes the pulse at any delay, so that nothing is buffered.
    recompute: Callable[[int], Wire] | None = None

    @property
    def axis(self) -> int:
        return self.timing.axis

    @property
    def pulse(self) -> Dim:
        return self.timing.pulse

    @property
    def delay(self) -> int:
        """Counting the border's frames; negative where they could leave before the first turn."""
        return self.timing.delay - (self.border.before if self.border else 0)


@dataclass(frozen=True)
class Final:
    """A wire whose value is right only once the stream has ended. `cause` is the node that made it so."""

    wire: Wire
    cause: str
    what: str
    ready: int | None = None  # if it depends on the first frames alone: the turn that brings the last of them


Value = Signal | Final | Wire  # a plain wire does not stream


def refuse(node: Node | str, reason: str, remedy: str) -> NoReturn:
    name = node if isinstance(node, str) else node.origin
    raise StreamError(f"cannot stream node {name!r}: {reason}; {remedy}")


@lru_cache(maxsize=1024)
def _unsure(length: Dim, symbol: str, step: int, doubt: int) -> int:
    """End rule: the least delay at which no frame leaves before it is known to exist, on any turn.

    The symbol grows by `step` a turn, and the signal may yet end `doubt` short of that.
    """
    rate, cycle = dims.slope(length, symbol), dims.period(length)
    assert rate is not None
    count = min(cycle, dims.MOST_SAMPLES)
    fed = _STEADY_TURNS * step + np.arange(2 * count)
    lengths = formula.evaluate(dims.to_formula(length), {symbol: fed - doubt})
    certain = np.minimum.accumulate(lengths[::-1])[::-1]
    return int((fed * rate.numerator // rate.denominator - certain)[: count : math.gcd(step, cycle)].max())


@dataclass
class Clock:
    """The pulsed graph under construction, and what its turns mean in frames."""

    graph: Graph
    symbol: str
    pulse: Dim
    unit: int  # the smallest legal pulse
    doubt: int = 0  # how far short of what whole pulses suggest the symbol may turn out to be
    lead: int = 0  # turns of silence before the signal
    first_turn: int = 0
    crops: bool = False
    requirements: list[Requirement] = field(default_factory=list)
    horizons: list[Timing] = field(default_factory=list)
    _masks: dict[Wire, dict[PulsePad, Wire]] = field(default_factory=dict)

    def time_axis(self, wire: Wire) -> int | None:
        return wire.fact.axis_with(self.symbol)

    def frames(self, length: Dim, growth: Dim) -> Dim:
        """How many frames a wire of this length gains when the symbol grows by `growth`."""
        rate = dims.slope(length, self.symbol)
        assert rate is not None
        return dims.floordiv(growth * rate.numerator, rate.denominator)

    def doubt_of(self, length: Dim) -> int:
        """How far the symbol may fall short of what has been fed, for all that an input of `length` tells."""
        fed = _STEADY_TURNS * self.unit
        return fed - formula.solve(dims.to_formula(length), self.symbol, self.frames(length, fed))

    @contextmanager
    def not_before(self, turn: int) -> Iterator[None]:
        """No wire scheduled in this block has a real frame before `turn`."""
        self.first_turn = turn
        yield
        self.first_turn = 0

    def lead_frames(self, pulse: Dim) -> int:
        """The frames of the turns that run before the signal; there are none if the pulse is symbolic."""
        return dims.dim(self.lead * pulse)

    def timing(self, original: Wire, delay: int = 0) -> Timing:
        """The timing of the pulsed form of `original`, no earlier than `delay` or than the end rule."""
        axis = self.time_axis(original)
        assert axis is not None
        length = original.shape[axis]
        pulse = self.frames(length, self.pulse)
        step = self.pulse if isinstance(self.pulse, int) else self.unit
        unsure = _unsure(length, self.symbol, step, self.doubt)
        delay = max(delay, 0, unsure + self.lead_frames(pulse), dims.dim(self.first_turn * pulse))
        return Timing(axis, pulse, delay, length)

    def require(self, slack: Dim, reason: str, exact: bool = False) -> None:
        low, high = dims.bounds(slack)
        requirement = Requirement(dims.dim(slack), exact, reason)
        runs_out = dims.substitute(requirement.slack, {self.symbol: formula.ENDLESS}) < 0
        can_fail = low < 0 or runs_out or (exact and high > 0)
        if can_fail and all(other.slack != requirement.slack for other in self.requirements):
            self.requirements.append(requirement)

    def earliest(self, signal: Signal, reach: int = 0, stride: int = 1) -> int:
        """The least delay of an output whose frame j needs `signal` up to frame `j*stride + reach`."""
        delay, border, timing = (signal.delay + reach) // stride, signal.border, signal.timing
        if border and border.ready:
            delay = max(delay, border.ready * timing.pulse // stride)
        if border and border.before and border.mode in ("edge", "reflect"):
            # Start rule: nothing leaves before the frame that the left border copies has come.
            needed = timing.delay + (border.before if border.mode == "reflect" else 0)
            whole_turns = needed // timing.pulse * timing.pulse if isinstance(timing.pulse, int) else needed
            delay = max(delay, whole_turns // stride)
        return delay

    def read(self, signal: Signal, delay: int, overlap: int = 0) -> Wire:
        """`pulse + overlap` frames of `signal`, border included, from frame `turn*pulse - delay`."""
        graph, timing, border = self.graph, signal.timing, signal.border
        if border is None and signal.recompute and overlap == 0:
            return signal.recompute(delay)
        delay += border.before if border else 0
        history, count = delay - timing.delay, timing.pulse + overlap
        assert history >= overlap, "a read cannot precede its frames"
        if border is None or border.mode == "given":
            twin = self._masked_twin(signal) if history > 0 else signal.wire
            frames = self._delayed(twin, signal.axis, history, overlap)
            return self._given(frames, timing, delay, border) if border else frames
        if border.mode == "constant":
            masked = self.masked(signal, border.value, border.before != 0, border.after != 0)
            return self._delayed(masked, signal.axis, history, overlap, border.value)
        # A copied border looks back as far as it is wide, or twice that to reflect.
        extra = max(-history, dims.bounds(border.after)[1] * (2 if border.mode == "reflect" else 1))
        span = self._delayed(signal.wire, signal.axis, history + extra, history + extra)
        length = timing.length if border.after != 0 else None
        filled = graph.add(PulsePad(signal.axis, timing.pulse, delay + extra, length, border.mode), span)
        return graph.slice(filled, signal.axis, extra, count)

    def masked(self, signal: Signal, value: Any, start: bool = True, end: bool = True) -> Wire:
        """The pulse of a signal with `value` in the junk before its start, after its end, or both."""
        timing = signal.timing
        if not end and not (start and timing.delay):
            return signal.wire
        pad = PulsePad(signal.axis, timing.pulse, timing.delay, timing.length if end else None, value=value)
        masks = self._masks.setdefault(signal.wire, {})
        if pad not in masks:
            masks[pad] = self.graph.add(pad, signal.wire)
            masks[pad].timing = timing
        return masks[pad]

    def _masked_twin(self, signal: Signal) -> Wire:
        """The signal with zeros for junk, if another reader has that: the two then share one history."""
        timing = signal.timing
        for pad, wire in self._masks.get(signal.wire, {}).items():
            if pad.delay == timing.delay and pad.length in (None, timing.length) and pad.value == 0:
                return wire
        return signal.wire

    def _delayed(self, wire: Wire, axis: int, history: int, overlap: int, fill: Any = 0) -> Wire:
        count = wire.shape[axis] + overlap
        if history > 0:
            wire = self.graph.add(Delay(axis, history - max(overlap, 0), max(overlap, 0), fill), wire)
        return self.graph.slice(wire, axis, max(-history, 0), count)

    def _given(self, frames: Wire, timing: Timing, delay: int, border: Border) -> Wire:
        graph, axis = self.graph, timing.axis
        index = positions(graph, axis, frames.rank, timing.pulse, delay, frames.shape[axis])
        for piece, start in ((border.prefix, -border.before), (border.suffix, timing.length)):
            if piece is not None:
                frames = picked(graph, piece, index - graph.dim_value(start), axis, frames)
        return frames

    def plain(self, signal: Signal, original: Wire, delay: int = 0) -> Signal:
        """`signal` with its border made real, at least `delay` late."""
        timing = self.timing(original, max(delay, self.earliest(signal)))
        if signal.border is None and timing.delay == signal.delay:
            return signal
        return Signal(self.read(signal, timing.delay), timing)

    def synced(self, node: Node, values: Sequence[Value]) -> tuple[list[Value], int]:
        """The inputs of `node` with all signals at one delay, which is returned too."""
        signals = [(value, wire) for value, wire in zip(values, node.inputs) if isinstance(value, Signal)]
        delay = max(self.timing(wire, self.earliest(signal)).delay for signal, wire in signals)
        first, *others = (wire.shape[signal.axis] for signal, wire in signals)
        for other in others:
            if dims.slope(other, self.symbol) != dims.slope(first, self.symbol):
                refuse(node, f"it joins time axes of lengths {first} and {other}", "resample one of them")
            self.require(first - other, f"node {node.origin!r} needs {first} to equal {other}", exact=True)
        synced = [
            self.plain(v, w, delay) if isinstance(v, Signal) else v for v, w in zip(values, node.inputs)
        ]
        return synced, delay

    def bordered(self, signal: Signal, original: Wire, border: Border) -> Signal:
        return replace(self.plain(signal, original), border=replace(border, ready=self.first_turn))


def picked(graph: Graph, frames: Wire, places: Wire, axis: int, otherwise: Any = None) -> Wire:
    """`frames` at `places` along `axis`. A place outside them gives `otherwise`, or else the nearest frame."""
    last = graph.dim_value(frames.shape[axis] - 1)
    nearest = graph.take(frames, graph.clip(places, 0, last), axis)
    return nearest if otherwise is None else graph.where((places >= 0) & (places <= last), nearest, otherwise)


def wire_of(value: Value) -> Wire:
    return value if isinstance(value, Wire) else value.wire
