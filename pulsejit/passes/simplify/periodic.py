"""Indices along time that repeat with a period. A gather by them is a window, and so it streams.

PyTorch spells interpolation that way, and models splice neighbouring frames, or hold one frame of each chunk.
The index of output p is a formula of p and of the length. It is proved to equal

    clip(pattern[p % period] + p // period * stride, lowest, highest)

at every position of every signal, where `lowest` is a number, and `highest` is a fixed distance from the end.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy

from pulsejit.artifact import formula
from pulsejit.graph import Graph, Wire, dims, exact
from pulsejit.graph.dims import Dim
from pulsejit.graph.resampling import Sampling, by_pattern, by_windows
from pulsejit.passes.simplify.strides import index_reason

POSITION = dims.position("along time")

_FRAMES_LEFT = dims.position("frames left")
_BEYOND = formula.ENDLESS << 32  # further than any position, or any length, at any rate
_LONGEST_PERIOD = 1 << 12
_LONGEST_UNEVEN_PERIOD = 1 << 8
_FURTHEST = 1 << 16  # of a tap from its position, and of the first position from which the pattern holds
_MOST_LENGTHS_TRIED = 64


class _Repeating(NamedTuple):
    """The parts of the formula above."""

    pattern: tuple[int, ...]
    stride: int
    lowest: int
    cropped: int | None  # how far `highest` is from the last frame; None if there is no upper clamp
    unclamped: Dim  # the index as a formula of its position, without the upper clamp

    def at(self, places: np.ndarray) -> np.ndarray:
        """The indices without either clamp."""
        periods, phases = np.divmod(places, len(self.pattern))
        return np.array(self.pattern)[phases] + periods * self.stride

    def as_sampling(self) -> Sampling | None:
        """The pattern as a resize to the nearest frame, if it rises as evenly as that does."""
        period = len(self.pattern)
        line = self.stride * np.arange(period)
        offset = int((np.array(self.pattern) * period - line).max())
        sampling = Sampling(self.stride, offset, period)
        return sampling if sampling.repeats() and ((line + offset) // period == self.pattern).all() else None


def read_periodically(graph: Graph, x: Wire, axis: int, count: Dim, columns: Sequence[Dim]) -> Wire | None:
    """Replace `axis` by [count, column], where each column is an index as a formula of `POSITION`."""
    extent, found = x.shape[axis], []
    for column in columns:
        if (repeating := _repeating(column, count, extent)) is None:
            return None
        found.append(repeating)
    first, period = found[0], math.lcm(*(len(column.pattern) for column in found))
    crops = {column.cropped for column in found}
    sampling = first.as_sampling() if len(found) == 1 else None
    if sampling is None and (period > _LONGEST_UNEVEN_PERIOD or any(column.lowest for column in found)):
        return None
    if len(crops) > 1 and not crops <= {0, None}:
        return None
    for column in found:
        _require_inside(graph, column, count, extent, index_reason(graph, extent))
    x = graph.pad(x, axis, 0, -(first.cropped or 0))
    if sampling:
        # Cropping the frames before `lowest` makes it the first, which the edge then repeats.
        sampling = replace(sampling, offset=sampling.offset - first.lowest * sampling.unit)
        cropped = graph.pad(x, axis, -first.lowest, first.lowest, "edge")
        return graph.unsqueeze(by_windows(graph, cropped, axis, count, sampling), axis + 1)
    pattern = np.stack([column.at(np.arange(period)) for column in found], 1)
    return by_pattern(graph, x, axis, count, pattern, first.stride * period // len(first.pattern))


def _require_inside(graph: Graph, index: _Repeating, count: Dim, extent: Dim, reason: str) -> None:
    """The windows repeat the signal's last frame, so an index that the model does not clamp must be checked."""
    if index.cropped is not None:
        graph.require(dims.maximum(extent - 1 - index.cropped, -count), reason)
        return
    # The greatest index is among the last period's, and is the last if they never fall.
    rises = np.diff(index.at(np.arange(len(index.pattern) + 1)))
    for back in range(1 if rises.min() >= 0 else len(index.pattern)):
        place = dims.substitute(index.unclamped, {POSITION.name: count - 1 - back})
        graph.require(dims.maximum(extent - 1 - place, back - count), reason)


@lru_cache(maxsize=4096)
def _repeating(index: Dim, count: Dim, extent: Dim) -> _Repeating | None:
    """`index` taken apart, for `count` positions that read from `extent` frames."""
    names = dims.symbols(extent)
    if len(names) != 1 or dims.symbols(count) != names or dims.symbols(index) - names != {POSITION.name}:
        return None
    (time,) = names
    unclamped, cropped = dims.substitute(index, {time: _BEYOND}), None
    stretches = dims.stretches(unclamped)
    if not stretches:
        return None
    steady = stretches[-1]
    stride, period = steady.rises[0], steady.period
    if len(set(steady.rises)) > 1 or stride < 1 or period > _LONGEST_PERIOD or steady.first > _FURTHEST:
        return None
    outputs_rate, inputs_rate = dims.slope(count, time), dims.slope(extent, time)
    if not outputs_rate or outputs_rate < 0 or outputs_rate * stride != (inputs_rate or 0) * period:
        return None
    periods, phases = np.divmod(np.arange(period) - steady.first, period)
    pattern = steady.values[phases] + periods * stride
    if max(map(abs, pattern)) > _FURTHEST or stride > _FURTHEST:
        return None
    if time in dims.symbols(index):
        cropped = dims.bounds(extent - 1 - dims.substitute(index, {POSITION.name: _BEYOND}), long=True)[0]
        if not 0 <= cropped <= _FURTHEST or not _is_clamped(index, unclamped, extent - 1 - cropped, count):
            return None
    result = _Repeating(tuple(pattern), stride, 0, cropped, unclamped)
    # From the second period of the steady stretch on, each index is higher than one that is checked here.
    start = np.arange(steady.first + period)
    actual = formula.evaluate(dims.to_formula(unclamped), {POSITION.name: start})
    lowest = max(0, int(actual[0])) if actual[0] > pattern[0] else 0
    return result._replace(lowest=lowest) if (actual == np.maximum(result.at(start), lowest)).all() else None


def _is_clamped(index: Dim, unclamped: Dim, highest: Dim, count: Dim) -> bool:
    """Whether `index` is min(unclamped, highest) at each of `count` positions, wherever `highest` is a frame.

    That is a claim about two symbols, position and length, and proofs are exact only for one. So each position
    is paired with the lengths that hold it, from the shortest up, until the rest are too long to matter.
    """
    error = dims.dim(index - dims.minimum(unclamped, highest))
    if dims.same(error, 0):
        return True
    error, highest, count = _in_own_frames(error, highest, count)
    (time,) = dims.symbols(count)
    rate = dims.slope(count, time)
    if not rate:
        return False
    reaching = dims.ceildiv(POSITION * rate.denominator, rate.numerator)  # about the length that ends there
    least = dims.bounds(dims.symbol(time) - dims.substitute(reaching, {POSITION.name: count - 1}))[0]
    for surplus in range(least, least + _MOST_LENGTHS_TRIED):
        length = dims.dim(reaching + surplus)
        if dims.same(dims.substitute(error, {time: length + _FRAMES_LEFT}), 0):
            return True
        wrong, top, size = (dims.substitute(value, {time: length}) for value in (error, highest, count))
        exists = exact.less(0, length) * exact.less(POSITION, size) * exact.less(-1, top)
        if not dims.same(wrong * exists, 0):
            return False
    return False


def _in_own_frames(*values: Dim) -> tuple[Dim, ...]:
    """The dims with a length such as T//256 renamed to T - 1, if that is the only way in which T enters them."""
    (time,) = dims.symbols(values[-1])
    spare = dims.position("renamed")
    for rounded in sympy.S(values[-1]).atoms(dims.FloorDiv):
        renamed = [dims.dim(sympy.S(value).xreplace({rounded: spare})) for value in values]
        if time not in dims.symbols(*renamed) and dims.bounds(rounded)[0] >= 0:
            return tuple(dims.substitute(value, {spare.name: dims.symbol(time) - 1}) for value in renamed)
    return values
