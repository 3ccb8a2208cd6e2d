"""What a wire of the whole-signal graph becomes in the graph of one step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from pulsejit.errors import StreamError
from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.dims import Dim
from pulsejit.graph.timing import Timing
from pulsejit.graph.wires import WireLike


@dataclass(frozen=True)
class Border:
    """Frames around a signal. They are made by whoever reads it, which costs no latency."""

    before: int = 0
    after: Dim = 0
    mode: str = "constant"  # or "edge", "reflect", or "given": the frames of `prefix` and `suffix`
    value: float = 0
    prefix: Wire | None = None
    suffix: Wire | None = None
    ready: int = 0  # the first step on which the prefix is known

    @property
    def last_copied(self) -> int | None:
        """The latest frame of the signal that the frames before its start are copies of."""
        if not self.before or self.mode not in ("edge", "reflect"):
            return None
        return self.before if self.mode == "reflect" else 0


@dataclass(frozen=True)
class Signal:
    """A wire that carries a pulse of frames on each step. `timing` describes it without its border."""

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
        """Counting the border's frames; negative where they could leave before the first step."""
        return self.timing.delay - (self.border.before if self.border else 0)


@dataclass(frozen=True)
class Final:
    """A wire without a time axis, whose value is right only once the stream has ended.

    `cause` is the node that made it so, and `what` is that node's output in words, for refusals.
    """

    wire: Wire
    cause: str
    what: str
    ready: int | None = None  # if it depends on the first frames alone: the step that brings the last of them
    horizons: tuple[Timing, ...] = ()  # the signals whose last frames it waits for


Value = Signal | Final | Wire  # a plain wire is the same on every step, or follows a knob


def latest(finals: Sequence[Final]) -> Final:
    """The one that is known last, waiting for all that any of them waits for."""
    last = max(finals, key=lambda final: (final.ready is None, final.ready or 0))
    return replace(
        last, horizons=tuple(dict.fromkeys(timing for final in finals for timing in final.horizons))
    )


def wire_of(value: Value) -> Wire:
    return value if isinstance(value, Wire) else value.wire


def refuse(node: Node | str, reason: str, remedy: str) -> NoReturn:
    name = node if isinstance(node, str) else node.origin
    raise StreamError(f"cannot stream node {name!r}: {reason}; {remedy}")


def picked(graph: Graph, frames: Wire, places: Wire, axis: int, otherwise: WireLike | None = None) -> Wire:
    """`frames` at `places` along `axis`. A place outside them gives `otherwise`, or else the nearest frame."""
    last = graph.dim_value(frames.shape[axis] - 1)
    nearest = graph.take(frames, graph.clip(places, 0, last), axis)
    return nearest if otherwise is None else graph.where((places >= 0) & (places <= last), nearest, otherwise)
