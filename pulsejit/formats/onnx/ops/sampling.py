"""Reading an axis at another rate. A pattern of taps that repeats is a window, and so it streams."""

from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from pulsejit.formats.onnx.ops.layout import repeat
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim

_MOST_WEIGHTS = 1 << 20


@dataclass(frozen=True)
class Sampling:
    """Output j reads from input (slope*j + offset) // unit on, and the remainder sets the weights."""

    slope: Dim
    offset: Dim
    unit: Dim
    mode: str = "nearest"
    cubic: float = 0

    def hop(self) -> Fraction:
        return Fraction(self.slope, self.unit)

    def repeats(self) -> bool:
        """Whether the pattern of taps is the same at any length, and short enough to write out."""
        if dims.symbols(self.slope, self.offset, self.unit) or self.slope <= 0:
            return False
        return self.hop().denominator * (self.hop().numerator + 4) <= _MOST_WEIGHTS

    def weights(self, t: Any) -> list[Any]:
        """Of consecutive taps, for a point `t` of the way between the middle two."""
        if self.mode != "cubic":
            return [1 - t, t] if self.mode == "linear" else [1]
        a = self.cubic
        near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
        far = [(((d - 5) * d + 8) * d - 4) * a for d in (1 + t, 2 - t)]
        return [far[0], *near, far[1]]


def by_index(graph: Graph, x: Wire, axis: int, size: Dim, sampling: Sampling) -> Wire:
    slope, offset, unit = map(graph.dim_value, (sampling.slope, sampling.offset, sampling.unit))
    place, last = graph.range(0, size) * slope + offset, graph.dim_value(x.shape[axis] - 1)
    if sampling.mode == "nearest":
        return graph.gather(x, graph.clip(place // unit, 0, last), axis)
    weights = sampling.weights(graph.cast(place % unit, x.dtype) / graph.cast(unit, x.dtype))
    terms = [
        graph.gather(x, graph.clip(place // unit + tap, 0, last), axis) * graph.along(weight, axis, x.rank)
        for tap, weight in enumerate(weights)
    ]
    return reduce(lambda a, b: a + b, terms)


def _covering(graph: Graph, x: Wire, axis: int, start: int, stop: Dim) -> Wire:
    """`x` from index `start` until `stop` at least, with its edges repeated where it has none."""
    x = graph.pad(x, axis, max(0, -start), max(0, dims.bounds(stop - x.shape[axis])[1]), "edge")
    return graph.pad(x, axis, min(0, -start), 0)


def by_pattern(graph: Graph, x: Wire, axis: int, size: Dim, pattern: np.ndarray, stride: int) -> Wire:
    """Each block of outputs reads the indices `pattern`, `stride` further on than the block before."""
    start, taps = int(pattern.min()), int(np.ptp(pattern)) + 1
    x = _covering(graph, x, axis, start, (dims.ceildiv(size, len(pattern)) - 1) * stride + start + taps)
    blocks = graph.gather(graph.window(x, axis, taps, stride), pattern - start, axis + 1)
    return graph.slice(graph.merge_axes(blocks, axis), axis, 0, size)


def by_windows(graph: Graph, x: Wire, axis: int, size: Dim, sampling: Sampling) -> Wire:
    """For a sampling that repeats: every `stride` inputs give a block of `phases` outputs."""
    stride, phases = sampling.hop().as_integer_ratio()
    # Blocks begin where the taps move on, `early` outputs before the first, so none waits for a later tap.
    early = sampling.offset % sampling.unit // sampling.slope
    firsts, rests = np.divmod(
        np.arange(-early, phases - early) * sampling.slope + sampling.offset, sampling.unit
    )
    weights = sampling.weights(rests / sampling.unit)
    start, firsts = int(firsts[0]), firsts - firsts[0]
    taps = int(firsts[-1]) + len(weights)
    x = _covering(graph, x, axis, start, (dims.ceildiv(size + early, phases) - 1) * stride + start + taps)
    if sampling.mode == "nearest" and stride == taps == 1:
        return graph.slice(repeat(graph, x, axis, phases), axis, early, size)
    windows = graph.window(x, axis, taps, stride)
    if sampling.mode == "nearest":
        blocks = graph.gather(windows, firsts, axis + 1) if taps > 1 else windows
    else:
        matrix = np.zeros((taps, phases))
        for tap, weight in enumerate(weights):
            matrix[firsts + tap, np.arange(phases)] = weight
        mixed = graph.matmul(graph.move_axis(windows, axis + 1, -1), graph.const(matrix, x.dtype))
        blocks = graph.move_axis(mixed, -1, axis + 1)
    return graph.slice(graph.merge_axes(blocks, axis), axis, early, size)
