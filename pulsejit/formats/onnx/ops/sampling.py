"""Reading an axis at another rate. A pattern of taps that repeats is a window, and so it streams."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from pulsejit import formula
from pulsejit.formats.onnx import symbolic
from pulsejit.formats.onnx.ops.layout import repeat
from pulsejit.formats.onnx.target import Target
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.compute import Cast, DimValue, Map, Range
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Reshape
from pulsejit.graph.pointwise import FUNCTIONS

_MOST_WEIGHTS = 1 << 20
_MOST_NODES = 64
_LONGEST_PERIOD = 1 << 12
_POSITION = "position in the index"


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
    needed = (dims.ceildiv(size + early, phases) - 1) * stride + start + taps
    x = graph.pad(x, axis, max(0, -start), max(0, dims.bounds(needed - x.shape[axis])[1]), "edge")
    x = graph.pad(x, axis, min(0, -start), 0)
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


def gather(target: Target, x: Wire, index: Wire, axis: int) -> Wire | None:
    """`graph.gather` as a window, if the indices spell out a sampling, as PyTorch's do for interpolation."""
    found = _spelled_out(target, index, x.shape[axis]) if dims.symbols(x.shape[axis]) else None
    if found is None:
        return None
    sampling, least = found
    rest = target.graph.pad(x, axis, -least, least, "edge")
    sampling = replace(sampling, offset=sampling.offset - least * sampling.unit)
    return by_windows(target.graph, rest, axis, index.shape[0], sampling)


def _spelled_out(target: Target, index: Wire, extent: Dim) -> tuple[Sampling, int] | None:
    """The sampling of a vector of indices, and the least index, at which it is clamped."""
    names = dims.symbols(extent, *index.shape)
    place = _formula(target, index, {}) if index.rank == len(names) == 1 else None
    if place is None or dims.symbols(place) - names != {_POSITION} or dims.period(place) > _LONGEST_PERIOD:
        return None
    (time,), period, far = names, dims.period(place), 1 << 24

    def value(of: Dim, length: int, positions: Any = 0) -> Any:
        return formula.evaluate(dims.to_formula(of), {time: length, _POSITION: positions})

    inside = far + np.arange(period + 1)
    read = value(place, far << 12, inside)
    slope = int(read[-1] - read[0])
    sampling = Sampling(slope, int((read * period - slope * inside).max()), period)
    if not sampling.repeats() or abs(sampling.offset) > period * _LONGEST_PERIOD:
        return None
    first = int(value(place, far))
    least = first if first > sampling.offset // period else 0
    # The guess is from the middle of a long signal. It must hold at both ends too, whatever the length.
    reach = 2 * period * (1 + abs(least) + abs(sampling.offset) // slope) + 16
    for length in (*range(1, 65), *range(far, far + 64)):
        count, last = value(index.shape[0], length), value(extent, length) - 1
        ends = np.arange(min(count, reach, 1 << 16))
        positions = np.concatenate([ends, count - 1 - ends])
        guess = np.clip((slope * positions + sampling.offset) // period, least, last)
        if last >= 0 and (value(place, length, positions) != guess).any():
            return None
    return (sampling, least) if least >= 0 else None


def _formula(target: Target, wire: Wire, seen: dict[Wire, Any]) -> symbolic.Item | None:
    """A vector's element as a formula of its position, if only Ranges and sizes go into it."""
    if wire in seen or len(seen) > _MOST_NODES or sum(extent != 1 for extent in wire.shape) > 1:
        return seen.get(wire)
    seen[wire], op = None, wire.op
    if (items := target.items(wire, 1)) is not None and items.size:
        seen[wire] = items.item()
    elif isinstance(op, Range | DimValue):
        seen[wire] = op.value if isinstance(op, DimValue) else op.start + op.step * dims.symbol(_POSITION)
    elif isinstance(op, Map | Cast | Reshape):
        functions = symbolic.ARITHMETIC | symbolic.BOUNDS
        function = functions.get(FUNCTIONS[op.function].onnx or "") if isinstance(op, Map) else symbolic.tidy
        operands = [_formula(target, source, seen) for source in wire.node.inputs]
        if (
            function
            and all(item is not None for item in operands)
            and (item := function(*operands)) is not None
        ):
            exact = wire.dtype.kind == "f"
            seen[wire] = symbolic.tidy(item if exact else symbolic.truncate_exactly(item))
    return seen[wire]
