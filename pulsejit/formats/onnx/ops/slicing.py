"""Slice. Its bounds are resolved as they are for long signals; a signal that would read otherwise raises."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pulsejit.artifact import formula
from pulsejit.errors import ModelError
from pulsejit.formats.onnx import symbolic
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.sources import fixed_distance
from pulsejit.formats.onnx.symbolic import long_maximum, long_minimum
from pulsejit.formats.onnx.target import Target, counters
from pulsejit.graph import Composite, Graph, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import INT, AxisOp

_TO_THE_END = (1 << 31) - 1
_SHORT_LENGTHS = np.concatenate([np.arange(1, 1 << 12), np.geomspace(1 << 12, 1 << 22, 256, dtype=INT)])


class Bounds(NamedTuple):
    """One axis of a Slice, as the model gives it."""

    start: Dim
    end: Dim
    step: int


@dataclass(frozen=True)
class LongEnough(AxisOp, Composite):
    """Its input, unchanged. The reference raises if `slack` is negative."""

    slack: Dim

    def expand(self, graph: Graph, x: Wire) -> Wire:
        return x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if self.slack < 0:
            raise ValueError("the signal is too short for the computed bounds of this slice")
        return x


@rule("Slice")
def slice_(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    if node.has(1) and node.target.items(node.value(1)) is None and (span := fixed_distance(node, 1, 2)):
        step = node.integer("steps", 1)
        index = graph.range(0, dims.ceildiv(span, step), step) + graph.cast(node.wire(1), INT)
        return graph.gather(x, index, node.integer("axes", 0))
    starts, ends = node.dims("starts"), node.dims("ends")
    axes, steps = node.axes(x.rank, range(len(starts))), node.ints("steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step == 0:
            raise ModelError("a Slice has a step of 0")
        bounds = Bounds(start, end, max(-_TO_THE_END, min(step, _TO_THE_END)))
        if counters(start, end):
            x = _moving(node.target, x, axis, bounds)
        elif x.shape[axis] != 0:
            x = _fixed(graph, x, axis, bounds)
    return x


def _fixed(graph: Graph, x: Wire, axis: int, bounds: Bounds) -> Wire:
    extent, back = x.shape[axis], int(bounds.step < 0)
    first = _position(bounds.start, extent, 0, extent - back)
    last = _position(bounds.end, extent, -back, extent - back)
    count = dims.ceildiv(first - last if back else last - first, abs(bounds.step))
    count = count if isinstance(extent, int) and symbolic.grows(count) else long_maximum(count, 0)
    least = _least_right_count(extent, bounds, first, count)
    if least is None or not _is_signal(graph, x, axis):
        return graph.slice(x, axis, 0 if count == 0 else first, count, bounds.step)
    y = graph.slice(graph.add(LongEnough(axis, dims.dim(count - least)), x), axis, first, count, bounds.step)
    # A stream raises if it lacks the frames that a padding copies. A padding that is cut off costs nothing.
    mode = {0: "constant", 1: "edge"}.get(least, "reflect")
    return graph.slice(graph.pad(y, axis, 0, max(1, least - 1), mode), axis, 0, count)


def _position(index: Dim, extent: Dim, least: int, most: Dim) -> Dim:
    """A Slice's start or end, counted from the front and clamped as it is for long signals."""
    if isinstance(index, int) and abs(index) >= _TO_THE_END:
        return dims.dim(most) if index > 0 else least
    if isinstance(extent, int) and symbolic.grows(index):
        # A table is assumed to be long enough. A falling index counts from the back, as in table[-T:],
        # unless it sets out from well inside, as in table[centre-T:].
        return dims.dim(index + (extent if 4 * dims.bounds(index)[1] < extent else 0))
    return long_minimum(long_maximum(index + extent * symbolic.less(index, 0), least), most)


def _least_right_count(extent: Dim, bounds: Bounds, first: Dim, count: Dim) -> int | None:
    """The `count` from which the elements from `first` on are those that ONNX takes; None if they always are.

    On a short signal, a computed bound may have the other sign, or be clamped where it otherwise is not.
    """
    names = dims.symbols(extent, bounds.start, bounds.end)
    if len(names) != 1 or not dims.symbols(bounds.start, bounds.end) or not symbolic.grows(count):
        return None
    lengths, back = dict.fromkeys(names, _SHORT_LENGTHS), int(bounds.step < 0)
    extent, start, end, first, count = (
        formula.evaluate(dims.to_formula(value), lengths)
        for value in (extent, bounds.start, bounds.end, first, count)
    )
    start = np.clip(start + extent * (start < 0), 0, extent - back)
    end = np.clip(end + extent * (end < 0), -back, extent - back)
    taken = np.maximum(0, -((start - end) // bounds.step))
    differs = (taken != np.maximum(count, 0)) | ((taken > 0) & (start != first))
    last = first + (count - 1) * bounds.step
    raises = (count > 0) & ((np.minimum(first, last) < 0) | (np.maximum(first, last) >= extent))
    wrong = count[differs & ~raises & (extent > 0)]
    return max(0, int(wrong.max()) + 1) if wrong.size else None


def _is_signal(graph: Graph, x: Wire, axis: int) -> bool:
    """Whether `x` comes from an input, and only `axis` grows with time. Tables, masks and scores do not."""
    time = dims.symbols(x.shape[axis])
    growing = [index for index, extent in enumerate(x.shape) if dims.symbols(extent) & time]
    return growing == [axis] and x not in graph.data_free()


def _moving(target: Target, x: Wire, axis: int, bounds: Bounds) -> Wire:
    start, end, step = bounds
    count = dims.ceildiv(end - start, step)
    at_first = (dims.substitute(bound, dict.fromkeys(counters(bound), 1)) for bound in (start, end))
    from_the_back = {symbolic.less(bound, 0) for bound in at_first}
    if counters(count) or len(from_the_back) > 1:
        raise ModelError("the length of a slice changes from one iteration of a loop to the next")
    return follow_counter(target, x, axis, start, count, step)


def follow_counter(target: Target, x: Wire, axis: int, start: Dim, count: Dim, step: int) -> Wire:
    """A slice that moves with a loop. Of an outer tensor, it is a scanned input, and so it can stream."""
    first, second = (dims.substitute(start, {target.counter: number}) for number in (1, 2))
    hop = dims.dim(second - first)
    even = dims.dim(first + hop * (dims.symbol(target.counter) - 1)) == start and not counters(first)
    forward = isinstance(hop, int) and hop > 0 and step > 0 and dims.bounds(first)[0] >= 0
    if target.parent is None or x not in target.captured or not (even and forward and isinstance(count, int)):
        return target.graph.gather(x, target.graph.range(0, count, step) + target.dim_wire(start), axis)
    outer, source = target.parent.graph, target.captured[x]

    def frames(trips: Dim) -> Wire:
        windows = outer.strided(source, axis, first, (hop, step), (trips, count))
        assert windows is not None
        return outer.move_axis(windows, axis, 0)

    return target.scan(x.fact.spliced(axis, 1, count).shape, x.dtype, frames)
