"""Where the frames of a pulsed graph lie in time."""

from dataclasses import dataclass

from pulsejit.graph.dims import Dim


@dataclass(frozen=True)
class Timing:
    """Turn `n` carries frames `n*pulse - delay` up to `(n+1)*pulse - delay`; those in [0, length) are real."""

    axis: int
    pulse: Dim
    delay: int
    length: Dim | None  # None where a file that was already pulsed does not say


@dataclass(frozen=True)
class Requirement:
    """A signal has a whole-signal output only if `slack` is zero (`exact`) or at least zero."""

    slack: Dim
    exact: bool
    reason: str


@dataclass(frozen=True)
class Schedule:
    """The timing of a pulsed graph's ports. A port that does not stream has None."""

    symbol: str
    pulse: Dim
    inputs: tuple[Timing | None, ...]
    outputs: tuple[Timing | None, ...]
    finals: tuple[str, ...] = ()  # the outputs that arrive at the flush
    horizons: tuple[Timing, ...] = ()  # wires that must run out before the finals are known
    requirements: tuple[Requirement, ...] = ()
    lead: int = 0  # turns of silence run before the signal; every delay above includes them
    smallest_pulse: int = 1
