"""The one rule that schedules every read of a signal, and the two bounds that can make it later.

Step `n` of a signal carries the frames from `n*pulse - delay` on. An output whose frame `j` needs its input up
to frame `j*stride + reach` has the delay `(delay + reach) // stride`, unless one of these asks for more:

- The start rule: nothing leaves before the frame has come that a border at the start copies.
- The end rule: no frame leaves before it is known to exist.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache

from pulsejit.artifact import formula
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.pulsed import Delay, PulsePad, positions
from pulsejit.graph.timing import Timing
from pulsejit.pulsify.lengths import LegalLengths
from pulsejit.pulsify.signals import Border, Final, Signal, Value, picked, refuse
from pulsejit.pulsify.start import Start


def rate_of(length: Dim, symbol: str) -> Fraction | None:
    """The frames that a wire of this length gains per unit of the time symbol, once the signal is long."""
    return dims.slope(dims.dim(length), symbol, long=True)


@lru_cache(maxsize=1024)
def _end_rule(length: Dim, symbol: str, pulse: int, shortfall: int) -> int:
    """The least delay at which a wire of this length never gives a frame that turns out not to exist.

    After some steps the time symbol seems to be `seen`, and a wire with no delay has given `rate * seen` frames.
    But the signal may end right there, or even `shortfall` earlier. A wire of length T - 3 would then have
    given three frames too many, so it must wait for three. One of length T + 3 gets -3, which is no bound.
    """
    time, rate = dims.symbol(symbol), rate_of(length, symbol)
    assert rate is not None
    # Only the remainder of `seen` by the length's period matters, and steps reach every multiple of this.
    spacing = math.gcd(pulse, dims.period(length))
    most_given = int(rate * spacing) * dims.floordiv(time + shortfall, spacing)
    return dims.bounds(most_given - length)[1]


def shortfall_of(length: Dim, symbol: str, smallest_pulse: int) -> int:
    """By how much the time symbol may be less than it seems, after whole pulses of an input of this length.

    An input of (T + 3) // 4 frames that has brought 10 makes T seem 40, but T may be as low as 37.
    """
    rate = rate_of(length, symbol)
    assert rate is not None
    seen = dims.LONG[0] * smallest_pulse
    return seen - formula.solve(dims.to_formula(length), symbol, int(rate * seen))


@dataclass
class Clock:
    """The pulsed graph under construction, and what its steps mean in frames."""

    graph: Graph
    symbol: str
    pulse: Dim
    smallest_pulse: int
    shortfall: int  # see `shortfall_of`; the least of any input
    start: Start
    lengths: LegalLengths
    joined: int = 1  # the delays are those of a pulse this many times shorter
    first_step: int = 0  # see `not_before`
    horizons: list[Timing] = field(default_factory=list)  # the signals that a flush must run to their ends
    _masks: dict[Wire, dict[PulsePad, Wire]] = field(default_factory=dict)

    def time_axis(self, wire: Wire) -> int | None:
        return wire.fact.axis_with(self.symbol)

    def grows(self, value: Dim) -> bool:
        return rate_of(value, self.symbol) != 0

    def pulse_of(self, length: Dim) -> Dim:
        """The frames that a wire of this length carries on each step."""
        rate = rate_of(length, self.symbol)
        assert rate is not None
        return dims.floordiv(self.pulse * rate.numerator, rate.denominator)

    @contextmanager
    def not_before(self, step: int) -> Iterator[None]:
        """No wire scheduled in this block has a real frame before `step`."""
        self.first_step = step
        yield
        self.first_step = 0

    def lead_frames(self, pulse: Dim) -> int:
        """The frames of the steps that run before the signal; there are none if the pulse is symbolic."""
        return dims.dim(self.start.lead * pulse)

    def timing(self, original: Wire, delay: int | None = None) -> Timing:
        """The timing of the pulsed form of `original`, no earlier than `delay` or than the end rule."""
        axis = self.time_axis(original)
        assert axis is not None
        return self.timing_along(axis, original.shape[axis], delay)

    def timing_along(self, axis: int, length: Dim, delay: int | None = None) -> Timing:
        pulse = self.pulse_of(length)
        growth = self.pulse // self.joined if isinstance(self.pulse, int) else self.smallest_pulse
        least = _end_rule(length, self.symbol, growth, self.shortfall) + self.lead_frames(pulse)
        if delay is not None:
            least = max(least, delay)
            self.start.note_delay(least, pulse)
        return Timing(axis, pulse, max(least, dims.dim(self.first_step * pulse)), length)

    def earliest(self, signal: Signal, reach: int = 0, stride: int = 1) -> int:
        """The least delay of an output whose frame j needs `signal` up to frame `j*stride + reach`."""
        delay, border, timing = (signal.delay + reach) // stride, signal.border, signal.timing
        if border and border.ready:
            delay = max(delay, border.ready * timing.pulse // stride)
        if border and border.last_copied is not None:
            delay = max(delay, self.start_rule(timing, border.last_copied) // stride)
        return delay

    def start_rule(self, timing: Timing, frame: int) -> int:
        """The least delay at which the first frame leaves no sooner than the step that brings `frame`."""
        position = timing.delay + frame
        return (
            position - position % (timing.pulse // self.joined) if isinstance(timing.pulse, int) else position
        )

    def delay_for(self, final: Final, first_reader: Dim, pulse: int) -> int:
        """The least delay at which frame `first_reader` of a signal leaves no sooner than `final` is known."""
        last_steps = [
            dims.floordiv(h.length - 1 + h.delay, h.pulse) for h in final.horizons if h.length is not None
        ]
        return max((dims.bounds(step * pulse - first_reader)[1] for step in last_steps), default=0)

    def read(self, signal: Signal, delay: int, overlap: int = 0) -> Wire:
        """`pulse + overlap` frames of `signal`, border included, from frame `step*pulse - delay`."""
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

    def masked(self, signal: Signal, value: float, start: bool = True, end: bool = True) -> Wire:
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

    def _delayed(self, wire: Wire, axis: int, history: int, overlap: int, fill: float = 0) -> Wire:
        count = wire.shape[axis] + overlap
        if history > 0:
            wire = self.graph.add(Delay(axis, history - max(overlap, 0), max(overlap, 0), fill), wire)
        return self.graph.slice(wire, axis, max(-history, 0), count)

    def _given(self, frames: Wire, timing: Timing, delay: int, border: Border) -> Wire:
        graph, axis = self.graph, timing.axis
        index = positions(graph, axis, frames.rank, timing.pulse, delay, frames.shape[axis])
        for piece, start in ((border.prefix, -border.before), (border.suffix, timing.length)):
            if piece is not None and start is not None:
                frames = picked(graph, piece, index - graph.dim_value(start), axis, frames)
        return frames

    def plain(self, signal: Signal, original: Wire, delay: int | None = None) -> Signal:
        """`signal`, which is the pulsed form of `original`, with its border made real and at least `delay` late."""
        return self.plain_of_length(signal, original.shape[signal.axis], delay)

    def plain_of_length(self, signal: Signal, length: Dim, delay: int | None = None) -> Signal:
        earliest = self.earliest(signal)
        timing = self.timing_along(signal.axis, length, earliest if delay is None else max(delay, earliest))
        if signal.border is None and timing.delay == signal.delay:
            return signal
        return Signal(self.read(signal, timing.delay), timing)

    def synced(self, node: Node, values: Sequence[Value]) -> tuple[list[Value], int]:
        """The inputs of `node` with all signals at one delay, which is returned too."""
        signals = [(value, wire) for value, wire in zip(values, node.inputs) if isinstance(value, Signal)]
        delay = max(self.timing(wire, self.earliest(signal)).delay for signal, wire in signals)
        first, *others = (wire.shape[signal.axis] for signal, wire in signals)
        for other in others:
            if self.grows(first - other):
                refuse(node, f"it joins time axes of lengths {first} and {other}", "resample one of them")
            self.lengths.require(
                first - other, f"node {node.origin!r} needs {first} to equal {other}", exact=True
            )
        synced = [
            self.plain(v, w, delay) if isinstance(v, Signal) else v for v, w in zip(values, node.inputs)
        ]
        return synced, delay

    def bordered(self, signal: Signal, border: Border) -> Signal:
        """A signal that has no border yet, with this one."""
        return replace(signal, border=replace(border, ready=self.first_step))
