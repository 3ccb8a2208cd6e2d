"""Slice. Its bounds are resolved as they are for long signals; a signal that would read otherwise raises."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.sources import fixed_distance
from pulsejit.formats.onnx.symbolic import long_maximum, long_minimum, number_if_long
from pulsejit.formats.onnx.target import Target, counters
from pulsejit.formats.slices import Span, checked_slice
from pulsejit.graph import Graph, Wire, dims, exact
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Slice, overshoots
from pulsejit.graph.op import INT

_TO_THE_END = (1 << 31) - 1


class Bounds(NamedTuple):
    """One axis of a Slice, as the model gives it."""

    start: Dim
    end: Dim
    step: int


@rule("Slice")
def slice_(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    if node.has(1) and node.target.symbolic(node.value(1)) is None and (span := fixed_distance(node, 1, 2)):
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
            x = _fixed(node.target, x, axis, bounds)
    return x


def _fixed(target: Target, x: Wire, axis: int, bounds: Bounds) -> Wire:
    moves = bool(dims.symbols(bounds.start, bounds.end))
    chosen, defined = _spans(x.shape[axis], bounds, moves and _is_table(x, axis))
    target.root.has_overshot |= overshoots(chosen.size, x.shape[axis])
    return checked_slice(target.graph, x, axis, bounds.step, chosen, defined)


def _is_table(x: Wire, axis: int) -> bool:
    """Whether an axis is fixed, and is not just a few frames of the signal or one that broadcasts."""
    extent = x.shape[axis]
    if not isinstance(extent, int) or extent == 1:
        return False
    slices = [node for node in x.graph.ancestors([x]) if isinstance(node.op, Slice) and node.op.axis == axis]
    return all(isinstance(node.inputs[0].shape[axis], int) for node in slices)


@lru_cache(maxsize=1024)
def _spans(extent: Dim, bounds: Bounds, of_a_table: bool) -> tuple[Span, Span]:
    """The elements that a long signal gives, and those that ONNX takes at any length."""
    back = int(bounds.step < 0)  # a backward slice starts on the last element at most, and may end at -1

    def span(position: Callable[[Dim, Dim, int, Dim], Dim], extent: Dim) -> Span:
        first = position(bounds.start, extent, 0, extent - back)
        last = position(bounds.end, extent, -back, extent - back)
        return Span(first, dims.ceildiv(first - last if back else last - first, abs(bounds.step)))

    first, count = span(_table_position if of_a_table else _long_position, extent)
    chosen = Span(first, count if of_a_table and dims.grows(count) else long_maximum(count, 0))
    return chosen, span(_defined_position, dims.maximum(extent, 0))


def _defined_position(index: Dim, extent: Dim, least: int, most: Dim) -> Dim:
    """A Slice's start or end, counted from the front and clamped."""
    if isinstance(index, int) and abs(index) >= _TO_THE_END:
        return dims.dim(most) if index > 0 else dims.minimum(least, most)
    return dims.minimum(dims.maximum(index + extent * exact.less(index, 0), least), most)


def _long_position(index: Dim, extent: Dim, least: int, most: Dim) -> Dim:
    """The same, as it is for long signals."""
    if isinstance(index, int) and abs(index) >= _TO_THE_END:
        return dims.dim(most) if index > 0 else least
    return long_minimum(long_maximum(index + extent * number_if_long(exact.less(index, 0)), least), most)


def _table_position(index: Dim, extent: Dim, least: int, most: Dim) -> Dim:
    """The same in a table, which is taken to be long enough for an index that grows with the signal."""
    if not dims.grows(index):
        return _long_position(index, extent, least, most)
    # A falling index counts from the back, as in table[-T:], unless it sets out from well inside, as in
    # table[centre-T:].
    return dims.dim(index + (extent if 4 * dims.bounds(index)[1] < extent else 0))


def _moving(target: Target, x: Wire, axis: int, bounds: Bounds) -> Wire:
    start, end, step = bounds
    count = dims.ceildiv(end - start, step)
    at_first = (dims.substitute(bound, dict.fromkeys(counters(bound), 0)) for bound in (start, end))
    from_the_back = {number_if_long(exact.less(bound, 0)) for bound in at_first}
    if counters(count) or len(from_the_back) > 1:
        raise ModelError("the length of a slice changes from one iteration of a loop to the next")
    return follow_counter(target, x, axis, start, count, step)


def follow_counter(target: Target, x: Wire, axis: int, start: Dim, count: Dim, step: int) -> Wire:
    """A slice that moves with a loop. Of an outer tensor, it is a scanned input, and so it can stream."""
    first, second = (dims.substitute(start, dict.fromkeys(dims.symbols(target.counter), n)) for n in (0, 1))
    hop = dims.dim(second - first)
    even = dims.dim(first + hop * target.counter) == start and not counters(first)
    forward = isinstance(hop, int) and hop > 0 and step > 0 and dims.bounds(first)[0] >= 0
    if target.parent is None or x not in target.captured or not (even and forward and isinstance(count, int)):
        return target.graph.gather(x, target.graph.range(0, count, step) + target.dim_wire(start), axis)
    outer, source = target.parent.graph, target.captured[x]

    def frames(trips: Dim) -> Wire:
        windows = outer.strided(source, axis, first, (hop, step), (trips, count))
        assert windows is not None
        return outer.move_axis(windows, axis, 0)

    return target.scan(x.fact.spliced(axis, 1, count).shape, x.dtype, frames)
