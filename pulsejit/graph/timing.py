"""Where the frames of a pulsed graph lie in time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pulsejit.artifact.formula import Formula
from pulsejit.graph import dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.requirements import Requirement

# The note on a graph whose pulse joins this many of another program's. It then has that one's delays and memories.
JOINED_PULSES = "joined_pulses"


@dataclass(frozen=True)
class Timing:
    """Step `n` carries `pulse` frames from `n*pulse - delay` on. Those in [0, length) are real."""

    axis: int
    pulse: Dim
    delay: int
    length: Dim | None  # None where a file that was already pulsed does not say


@dataclass(frozen=True)
class Schedule:
    """The timing of a pulsed graph's ports. A port that does not stream has None."""

    symbol: str
    pulse: Dim
    inputs: tuple[Timing | None, ...]
    outputs: tuple[Timing | None, ...]
    finals: tuple[str, ...] = ()  # the outputs that arrive at the flush
    horizons: tuple[Timing, ...] = ()  # the signals that a flush must run to their ends, for the finals
    requirements: tuple[Requirement, ...] = ()
    lead: int = 0  # steps of silence run before the signal; every delay above includes them
    smallest_pulse: int = 1
    short_signals_raise: bool = False  # rather than give nothing, since the lengths can be wrong for them

    def latency(self, timing: Timing | None) -> int:
        """A port's delay as its user sees it, in its own frames."""
        return dims.dim(timing.delay - self.lead * timing.pulse) if timing else 0

    @property
    def latencies(self) -> list[int]:
        return [self.latency(timing) for timing in self.outputs]

    def in_length(self, value: Dim) -> Formula:
        """A dim as a formula of "length", which is the time symbol's name at run time."""
        return dims.to_formula(dims.substitute(value, {self.symbol: dims.symbol("length")}))

    def properties(self) -> dict[str, list[int] | str]:
        """The schedule's summary, under the names that pulsed NNEF files use."""
        return {
            "pulse.delay": self.latencies,
            "pulse.input_axes": [timing.axis if timing else -1 for timing in self.inputs],
            "pulse.output_axes": [timing.axis if timing else -1 for timing in self.outputs],
            "pulse.streaming_symbol": self.symbol,
        }

    def substitute(self, values: Mapping[str, Dim]) -> "Schedule":
        """With a symbolic pulse bound."""

        def bound(timing: Timing) -> Timing:
            return replace(timing, pulse=dims.substitute(timing.pulse, values))

        return replace(
            self,
            pulse=dims.substitute(self.pulse, values),
            inputs=tuple(timing and bound(timing) for timing in self.inputs),
            outputs=tuple(timing and bound(timing) for timing in self.outputs),
            horizons=tuple(map(bound, self.horizons)),
        )
