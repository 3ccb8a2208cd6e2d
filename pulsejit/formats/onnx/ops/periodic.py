"""Gathers whose indices are a formula of position that repeats. They become windows, which stream.

PyTorch spells interpolation that way, and models splice neighbouring frames or hold one frame of each block.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pulsejit.artifact import formula
from pulsejit.errors import ModelError
from pulsejit.formats.onnx import symbolic
from pulsejit.formats.onnx.ops.sampling import Sampling, by_pattern, by_windows
from pulsejit.formats.onnx.symbolic import Item
from pulsejit.formats.onnx.target import Target
from pulsejit.formats.ratios import floor, fraction, truncate_exactly
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.compute import Cast, DimValue, Map, Range
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast, Reshape, Slice, Transpose
from pulsejit.graph.op import BOOL
from pulsejit.graph.pointwise import FUNCTIONS

_MOST_NODES = 64
_MOST_COLUMNS = 64
_LONGEST_PERIOD = 1 << 12
_FAR = 1 << 24
_POSITION = "position in the index"


def gather(target: Target, x: Wire, index: Wire, axis: int) -> Wire | None:
    """`graph.gather` as windows. Besides time, the indices may vary along one short axis of columns."""
    graph, layout = target.graph, _layout(index)
    if layout is None or len(dims.symbols(x.shape[axis])) != 1:
        return None
    count, columns = layout
    if not dims.symbols(count) or dims.symbols(count) != dims.symbols(x.shape[axis]):
        return None
    picked = []
    for column in range(columns):
        try:
            place = _formula(target, index, column, {})
        except ModelError:  # too long a formula, or a division by zero: the plain gather stands
            return None
        if place is None or (y := _read(graph, x, axis, count, place)) is None:
            return None
        picked.append(y)
    column_axis = axis + (_long_extents(index)[0] == count)
    joined = graph.concat([graph.unsqueeze(y, column_axis) for y in picked], column_axis)
    return graph.reshape(joined, x.fact.spliced(axis, 1, *index.shape).shape)


def _read(graph: Graph, x: Wire, axis: int, count: Dim, place: Dim) -> Wire | None:
    """The `count` elements of `x` at `place`, if that repeats and is clamped at most to the ends of `x`."""
    extent, period = x.shape[axis], dims.period(place)
    (time,) = dims.symbols(extent)
    if dims.symbols(place) - {time} != {_POSITION} or period > _LONGEST_PERIOD:
        return None

    def value(of: Dim, length: int, positions: Any = 0) -> Any:
        return formula.evaluate(dims.to_formula(of), {time: length, _POSITION: positions})

    inside = _FAR * period + np.arange(period + 1)
    read = value(place, _FAR << 24, inside)
    stride = int(read[-1] - read[0])
    pattern = read[:-1] - _FAR * stride
    sampling = Sampling(stride, int((read * period - stride * inside).max()), period)
    if not sampling.repeats() or np.abs(pattern).max() > _LONGEST_PERIOD:
        return None
    even = (pattern == (stride * np.arange(period) + sampling.offset) // period).all()
    first = int(value(place, _FAR))
    least = max(first, 0) if even and first > pattern[0] else 0
    # The pattern is from the middle of a long signal. It must hold at both ends too, whatever the length.
    reach = 2 * period * (2 + least + int(np.abs(pattern).max()) // stride) + 16
    for length in (*range(1, 65), *range(_FAR, _FAR + 64)):
        size, last = value(count, length), value(extent, length) - 1
        ends = np.arange(min(size, reach, dims.MOST_SAMPLES))
        positions = np.concatenate([ends, size - 1 - ends])
        guess = np.clip(pattern[positions % period] + positions // period * stride, least, last)
        if last >= 0 and (value(place, length, positions) != guess).any():
            return None
    if not even:
        return by_pattern(graph, x, axis, count, pattern, stride)
    sampling = replace(sampling, offset=sampling.offset - least * period)
    return by_windows(graph, graph.pad(x, axis, -least, least, "edge"), axis, count, sampling)


def _long_extents(wire: Wire) -> list[Dim]:
    return [extent for extent in wire.shape if extent != 1]


def _layout(wire: Wire) -> tuple[Dim, int] | None:
    """The wire's positions and columns, each 1 if it has no such axis. None if it has other axes."""
    columns = [extent for extent in _long_extents(wire) if isinstance(extent, int)] or [1]
    positions = [extent for extent in wire.shape if dims.symbols(extent)] or [1]
    fits = len(columns) == len(positions) == 1 and 0 < columns[0] <= _MOST_COLUMNS
    return (positions[0], columns[0]) if fits else None


def _less(a: Item, b: Item) -> Item:
    """0 or 1. Of position alone, it is a number if it is the same at every position from 0."""
    gap = fraction(b - a)[0]
    if dims.symbols(gap) <= {_POSITION}:
        low, high = dims.bounds(dims.substitute(gap, {_POSITION: dims.symbol(_POSITION) - 1}))
        if low > 0 or high <= 0:
            return int(low > 0)
    return symbolic.BOUNDS["Min"](1, symbolic.BOUNDS["Max"](0, gap))


_BY_ONNX_NAME = symbolic.ARITHMETIC | symbolic.BOUNDS
_FUNCTIONS: dict[str, Callable[..., Item | None]] = {
    **{name: _BY_ONNX_NAME[f.onnx] for name, f in FUNCTIONS.items() if f.onnx in _BY_ONNX_NAME},
    "floordiv": lambda a, b: floor(symbolic.ratio(a, b)),
    "mod": lambda a, b: symbolic.remainder(a, b, floor),
    "fmod": lambda a, b: symbolic.remainder(a, b, _truncated),
    "less": _less,
    "less_equal": lambda a, b: 1 - _less(b, a),
    "equal": lambda a, b: 1 - _less(a, b) - _less(b, a),
    "where": symbolic.ORDERED["Where"],
}
_LOGIC: dict[str, Callable[..., Item]] = {
    "not": lambda a: 1 - a,
    "and": lambda a, b: a * b,
    "or": lambda a, b: a + b - a * b,
    "xor": lambda a, b: a + b - 2 * a * b,
}


def _truncated(item: Item) -> Dim:
    return floor(item) if _less(item, 0) == 0 else truncate_exactly(item)


def _formula(target: Target, wire: Wire, column: int, seen: dict[Wire, Any]) -> Item | None:
    """An element of one column as a formula of its position, if only Ranges and sizes go into it."""
    layout = _layout(wire)
    if wire in seen or len(seen) > _MOST_NODES or layout is None:
        return seen.get(wire)
    seen[wire], op = None, wire.op
    if (items := target.items(wire, _MOST_COLUMNS)) is not None:
        seen[wire] = items.flat[column % layout[1]]
    elif isinstance(op, DimValue):
        seen[wire] = op.value
    elif isinstance(op, Range):
        seen[wire] = op.start + op.step * (dims.symbol(_POSITION) if dims.symbols(op.count) else column)
    elif function := _function(wire):
        operands = [_formula(target, source, column, seen) for source in wire.node.inputs]
        if all(item is not None for item in operands) and (item := function(*operands)) is not None:
            seen[wire] = symbolic.tidy(item if wire.dtype.kind == "f" else _truncated(item))
    return seen[wire]


def _function(wire: Wire) -> Callable[..., Item | None] | None:
    """What the wire's op does to one element."""
    op = wire.op
    if isinstance(op, Map):
        return (_FUNCTIONS | _LOGIC if wire.dtype == BOOL else _FUNCTIONS).get(op.function)
    if isinstance(op, Slice) and dims.symbols(op.count):
        return lambda a: dims.substitute(a, {_POSITION: op.start + op.step * dims.symbol(_POSITION)})
    if op == Cast(BOOL):
        return lambda a: _less(a, 0) + _less(0, a)
    regroups = isinstance(op, Reshape) and _long_extents(wire) != _long_extents(wire.node.inputs[0])
    return symbolic.tidy if isinstance(op, Cast | Reshape | Broadcast | Transpose) and not regroups else None
