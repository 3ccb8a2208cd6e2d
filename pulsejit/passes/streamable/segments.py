"""An order in which several signals of different rates stream as one: a segment of each in turn.

    a0 x0 x1 | a1 x2 x3 | a2 x4

The pieces are ordered within a segment so that the last segment simply stops early. The result then holds just the
pieces' own frames, and no padding that attention would have to be kept from.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, permutations
from typing import NamedTuple

import sympy

from pulsejit.artifact.formula import ENDLESS
from pulsejit.graph import Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Slice

_MOST_PIECES = 5


class Slot(NamedTuple):
    """A piece has `width` frames in each segment, from place `first` on. It is `length` long."""

    first: int
    width: int
    length: Dim


@dataclass(frozen=True)
class Layout:
    slots: tuple[Slot, ...]  # in the order in which the model joins the pieces

    @property
    def period(self) -> int:
        return sum(slot.width for slot in self.slots)

    @property
    def segments(self) -> Dim:
        _, width, length = next(slot for slot in self.slots if slot.first == 0)
        return dims.ceildiv(length, width)

    @property
    def edges(self) -> list[Dim]:
        """Where each piece starts in the model's order, and where the last one ends."""
        return [*map(dims.dim, accumulate((slot.length for slot in self.slots), initial=0))]

    @property
    def length(self) -> Dim:
        return self.edges[-1]

    def fits(self) -> bool:
        """Whether each piece has just the frames that its slots hold, in every signal that has a segment."""
        in_last = self.length - (self.segments - 1) * self.period
        within = dict.fromkeys(dims.symbols(self.length), (dims.first_above_zero(self.segments), ENDLESS))
        for first, width, length in self.slots:
            held = (self.segments - 1) * width + dims.minimum(dims.maximum(in_last - first, 0), width)
            if dims.bounds(held - length, within=within) != (0, 0):
                return False
        return True

    def joined(self, pieces: Sequence[Wire], axis: int) -> Wire:
        """The pieces as one signal, in this order.

        A piece that the last segment never reaches, such as a summary for later segments, is late: its frames exist
        only once the next segment does. So it is built as the start of that one, and its own segment need not wait.
        """
        graph, shortest = pieces[0].graph, dims.first_above_zero(self.segments)
        if any(dims.first_above_zero(slot.length) < shortest for slot in self.slots):
            graph.require(self.segments - 1, f"{graph.blamed} needs a signal of one segment at least")
        late: list[Wire] = []
        others: list[Wire] = []
        for slot, piece in sorted(zip(self.slots, pieces), key=lambda pair: pair[0].first):
            missing = self.segments * slot.width - slot.length
            before = slot.width if dims.same(missing, slot.width) else 0
            padded = graph.pad(piece, axis, before, missing - before)
            (late if before else others).append(graph.split_axis(padded, axis, self.segments, slot.width))
        frames = graph.merge_axes(graph.concat(late + others, axis + 1), axis)
        return _cut(frames, axis, sum(piece.shape[axis + 1] for piece in late), self.length)

    def pieces(self, whole: Wire, axis: int) -> list[Wire]:
        """The inverse of `joined`."""
        graph = whole.graph
        padded = graph.pad(whole, axis, 0, self.segments * self.period - self.length)
        segments = graph.split_axis(padded, axis, self.segments, self.period)
        return [
            _cut(graph.merge_axes(graph.slice(segments, axis + 1, first, width), axis), axis, 0, length)
            for first, width, length in self.slots
        ]


def _cut(x: Wire, axis: int, start: int, count: Dim) -> Wire:
    """A slice whose extent is spelled as `count` is, so that it matches the model's own."""
    return x if (start, count) == (0, x.shape[axis]) else x.graph.add(Slice(axis, start, count), x)


@lru_cache(maxsize=256)
def layout_of(lengths: tuple[Dim, ...]) -> Layout | None:
    """The layout with the shortest segments that fits pieces of these lengths; None if none is found."""
    if len(lengths) > _MOST_PIECES or len(names := dims.symbols(*lengths)) != 1:
        return None
    (time,) = names
    rates = [rate for length in lengths if (rate := dims.slope(length, time, long=True)) and rate > 0]
    if len(rates) < len(lengths):
        return None
    least = math.lcm(*(rate.denominator for rate in rates))
    for multiple in sympy.divisors(math.lcm(least, *map(dims.period, lengths)) // least):
        widths = [int(rate * least * multiple) for rate in rates]
        for order in permutations(range(len(lengths))):
            firsts = dict(zip(order, accumulate((widths[piece] for piece in order), initial=0)))
            layout = Layout(tuple(Slot(firsts[n], widths[n], length) for n, length in enumerate(lengths)))
            if layout.fits():
                return layout
    return None
