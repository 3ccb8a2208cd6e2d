"""Ops that exist only in pulsed graphs. Each has an expansion into States and stateless ops."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from pulsejit_kernels.pad import source_frame

from pulsejit.errors import ModelError
from pulsejit.graph.composite import Composite
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import INT, Fact, Op
from pulsejit.graph.wires import Wire

if TYPE_CHECKING:
    from pulsejit.graph.builder import Builder
    from pulsejit.graph.graph import Graph


@dataclass(frozen=True)
class StepIndex(Op):
    """The stream's clock: how many steps came before this one, as an int64 scalar."""

    stateful = True

    def infer(self) -> Fact:
        return Fact(INT, ())


def positions(graph: "Builder", axis: int, rank: int, pulse: Dim, delay: int, count: Dim) -> Wire:
    """The indices of `count` frames from this step's first, along `axis` of a tensor of rank `rank`."""
    indices = graph.add(StepIndex()) * graph.dim_value(pulse) + graph.range(-delay, count)
    return graph.along(indices, axis, rank)


def copied_frames(graph: "Graph", index: Wire, last: Wire | None, mode: str) -> Wire:
    """The frames that an "edge" or a "reflect" puts at `index`, for a signal that ends with frame `last`."""
    larger = partial(graph.map, "max")
    if last is None:  # it has no end, so nothing is made smaller
        return source_frame(index, index, mode == "reflect", lambda frame, _: frame, larger)
    return source_frame(index, last, mode == "reflect", partial(graph.map, "min"), larger)


@dataclass(frozen=True)
class AcrossSteps(Composite):
    """An op on the time axis of a pulse. It has no whole-signal reference."""

    axis: int
    stateful = True
    evaluate = Op.evaluate

    def check(self, x: Fact, fields_are_sound: bool) -> None:
        if not fields_are_sound or not 0 <= self.axis < x.rank:
            raise ModelError(f"{self} does not fit {x}")


@dataclass(frozen=True)
class Delay(AcrossSteps):
    """Join the history and the pulse; give the first `pulse + overlap` frames, and keep the rest.

    | history: delay + overlap frames, `fill` at first | pulse |
    | output: pulse + overlap frames           | delay |
    """

    delay: int
    overlap: int = 0
    fill: float = 0

    @property
    def history(self) -> int:
        return self.delay + self.overlap

    def infer(self, x: Fact) -> Fact:
        self.check(x, min(self.delay, self.overlap) >= 0)
        return x.spliced(self.axis, 1, x.shape[self.axis] + self.overlap)

    def expand(self, graph: "Graph", x: Wire) -> Wire:
        pulse = x.shape[self.axis]
        past = graph.state(np.full(x.fact.spliced(self.axis, 1, self.history).shape, self.fill, x.dtype))
        joined = graph.concat([past, x], self.axis)
        graph.feedback[past] = graph.slice(joined, self.axis, pulse, self.history)
        return graph.slice(joined, self.axis, 0, pulse + self.overlap)


@dataclass(frozen=True)
class PulsePad(AcrossSteps):
    """Replace the frames outside [0, length). On step `n`, the first frame is `n*pulse - delay`.

    An "edge" or "reflect" copies from the frames it is given, so a Delay before it must hold them.
    A `length` of None leaves the end alone.
    """

    pulse: Dim
    delay: int
    length: Dim | None
    mode: str = "constant"
    value: float = 0

    def infer(self, x: Fact) -> Fact:
        self.check(x, self.mode in ("constant", "edge", "reflect"))
        return Fact(x.dtype, x.shape)

    def expand(self, graph: "Graph", x: Wire) -> Wire:
        count = x.shape[self.axis]
        index = positions(graph, self.axis, x.rank, self.pulse, self.delay, count)
        last = None if self.length is None else graph.dim_value(self.length - 1)
        if self.mode == "constant":
            return graph.where(index >= 0 if last is None else (index >= 0) & (index <= last), x, self.value)
        place = copied_frames(graph, index, last, self.mode) - graph.slice(index, self.axis, 0, 1)
        return graph.take(x, graph.clip(place, 0, graph.dim_value(count - 1)), self.axis)


@dataclass(frozen=True)
class DeconvDelay(AcrossSteps):
    """Overlap-add across steps: add the last step's final `overlap` frames onto the first, and keep ours."""

    overlap: int

    def infer(self, x: Fact) -> Fact:
        self.check(x, self.overlap >= 0)
        return x.spliced(self.axis, 1, x.shape[self.axis] - self.overlap)

    def expand(self, graph: "Graph", x: Wire) -> Wire:
        pulse = x.shape[self.axis] - self.overlap
        tail = graph.state(np.zeros(x.fact.spliced(self.axis, 1, self.overlap).shape, x.dtype))
        total = x + graph.pad(tail, self.axis, 0, pulse)
        graph.feedback[tail] = graph.slice(total, self.axis, pulse, self.overlap)
        return graph.slice(total, self.axis, 0, pulse)
