"""Reading an axis at another rate. A pattern of taps that repeats is a window, and so it streams."""

from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from operator import add
from typing import TypeVar

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph import dims, exact
from pulsejit.graph.builder import Builder
from pulsejit.graph.dims import Dim
from pulsejit.graph.exact import Ratio
from pulsejit.graph.wires import Wire

# The names are those of ONNX's Resize. The first of each is the default.
MODES = ("nearest", "linear", "cubic")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
TRANSFORMS = (
    "asymmetric",
    "align_corners",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
)

_MOST_WEIGHTS = 1 << 20

Distance = TypeVar("Distance", np.ndarray, Wire)


@dataclass(frozen=True)
class Interpolation:
    """How a resize finds and mixes the inputs of each output."""

    mode: str = MODES[0]
    transform: str = TRANSFORMS[0]  # where among the inputs an output lies
    rounding: str = ROUNDINGS[0]  # which input is the "nearest"
    cubic_coefficient: float = -0.75
    border: str = "edge"  # the padding mode for taps outside the axis; any other needs a whole scale

    def __post_init__(self) -> None:
        for choice, known in ((self.mode, MODES), (self.transform, TRANSFORMS), (self.rounding, ROUNDINGS)):
            if choice not in known:
                raise ModelError(f"resizing by {choice!r} is not supported: choose from {', '.join(known)}")

    def weights(self, t: Distance) -> list[Distance | int]:
        """Of consecutive taps, for a point `t` of the way between the middle two."""
        if self.mode != "cubic":
            return [1 - t, t] if self.mode == "linear" else [1]
        a = self.cubic_coefficient

        def near(d: Distance) -> Distance:
            return ((a + 2) * d - (a + 3)) * d * d + 1

        def far(d: Distance) -> Distance:
            return (((d - 5) * d + 8) * d - 4) * a

        return [far(1 + t), near(t), near(1 - t), far(2 - t)]


@dataclass(frozen=True)
class Sampling:
    """Output j reads from input (slope*j + offset) // unit on, and the remainder sets the weights."""

    slope: Dim
    offset: Dim
    unit: Dim
    interpolation: Interpolation = Interpolation()

    def hop(self) -> Fraction:
        """Inputs per output."""
        return Fraction(self.slope, self.unit)

    def repeats(self) -> bool:
        """Whether the pattern of taps is the same at any length, and short enough to write out."""
        if dims.symbols(self.slope, self.offset, self.unit) or self.slope <= 0:
            return False
        return self.hop().denominator * (self.hop().numerator + 4) <= _MOST_WEIGHTS


def resize(graph: Builder, x: Wire, axis: int, size: Dim, scale: Ratio, how: Interpolation) -> Wire:
    """`size` elements along `axis`, `scale` times as dense as those of `x`."""
    extent = x.shape[axis]
    if scale == 1 and dims.same(size, extent):
        return x
    if dims.bounds(exact.signed_like(scale), long=True)[0] <= 0:
        raise ModelError(f"a scale of {scale} is not positive")
    if how.mode != "nearest" and x.dtype.kind != "f":
        raise ModelError(f"nothing says how to round when {x.fact} is interpolated: cast it to floats")
    sampling = _sampling(how, extent, size, scale)
    windowed = sampling.repeats() and (bool(dims.symbols(size)) or sampling.hop().numerator == 1)
    if how.transform == "pytorch_half_pixel" and dims.symbols(size) and exact.less(scale, 1) != 0:
        reason = f"{graph.blamed} resizes to {size} frames, and has another rule for just one"
        graph.require(dims.maximum(size - 2, -size), reason)
    return (by_windows if windowed else _by_index)(graph, x, axis, size, sampling)


def _sampling(how: Interpolation, extent: Dim, size: Dim, scale: Ratio) -> Sampling:
    outputs, inputs = exact.fraction(scale)  # so many outputs for so many inputs
    # Everything is doubled, so that half a pixel is a whole number.
    slope, unit = 2 * inputs, 2 * outputs
    match how.transform:
        case "asymmetric":
            offset = 0
        case "align_corners":
            slope, offset, unit = 2 * (extent - 1), 0, 2 * dims.maximum(size - 1, 1)
        case "half_pixel_symmetric":
            offset = inputs - outputs + extent * outputs - size * inputs
        case "pytorch_half_pixel" if size == 1:
            offset = 0
        case "tf_half_pixel_for_nn":
            offset = inputs
        case _:
            offset = inputs - outputs
    if how.mode == "nearest":
        half = dims.floordiv(unit, 2)
        shifts = {"floor": 0, "ceil": unit - 1, "round_prefer_floor": half - 1, "round_prefer_ceil": half}
        offset += shifts[how.rounding]
    if how.mode == "cubic":  # its first tap is one further back
        offset -= unit
    return Sampling(dims.dim(slope), dims.dim(offset), dims.dim(unit), how)


def _by_index(graph: Builder, x: Wire, axis: int, size: Dim, sampling: Sampling) -> Wire:
    """For any sampling: a gather for each tap."""
    slope, offset, unit = map(graph.dim_value, (sampling.slope, sampling.offset, sampling.unit))
    place, last = graph.range(0, size) * slope + offset, graph.dim_value(x.shape[axis] - 1)
    if sampling.interpolation.mode == "nearest":
        return graph.gather(x, graph.clip(place // unit, 0, last), axis)
    weights = sampling.interpolation.weights(graph.cast(place % unit, x.dtype) / graph.cast(unit, x.dtype))
    terms = [
        graph.gather(x, graph.clip(place // unit + tap, 0, last), axis) * graph.along(weight, axis, x.rank)
        for tap, weight in enumerate(weights)
    ]
    return reduce(add, terms)


def _windows(
    graph: Builder, x: Wire, axis: int, start: int, taps: int, stride: int, count: Dim, border: str = "edge"
) -> Wire:
    """At least `count` windows of `x`, the first from index `start`. Outside `x` they read its border."""
    missing = dims.bounds((count - 1) * stride + start + taps - x.shape[axis])[1]
    x = graph.pad(x, axis, max(0, -start), max(0, missing), border)
    return graph.window(graph.pad(x, axis, min(0, -start), 0), axis, taps, stride)


def by_pattern(graph: Builder, x: Wire, axis: int, size: Dim, pattern: np.ndarray, stride: int) -> Wire:
    """Output j is x[pattern[j % period] + j // period * stride], with that index clamped to the ends of `x`.

    The period is `len(pattern)`. Further axes of `pattern` come out after `axis`.
    """
    start, taps = int(pattern.min()), int(np.ptp(pattern)) + 1
    windows = _windows(graph, x, axis, start, taps, stride, dims.ceildiv(size, len(pattern)))
    periods = graph.gather(windows, pattern - start, axis + 1)
    return graph.slice(graph.merge_axes(periods, axis), axis, 0, size)


def by_windows(graph: Builder, x: Wire, axis: int, size: Dim, sampling: Sampling) -> Wire:
    """For a sampling that repeats: every `stride` inputs give a period of `phases` outputs."""
    stride, phases = sampling.hop().as_integer_ratio()
    how = sampling.interpolation
    # Periods begin where the taps move on, `early` outputs before the first, so none waits for a later tap.
    early = sampling.offset % sampling.unit // sampling.slope
    places = np.arange(-early, phases - early) * sampling.slope + sampling.offset
    firsts, remainders = np.divmod(places, sampling.unit)
    weights = how.weights(remainders / sampling.unit)
    start, firsts = int(firsts[0]), firsts - firsts[0]
    taps = int(firsts[-1]) + len(weights)
    windows = _windows(graph, x, axis, start, taps, stride, dims.ceildiv(size + early, phases), how.border)
    if how.mode != "nearest":
        matrix = np.zeros((taps, phases))
        for tap, weight in enumerate(weights):
            matrix[firsts + tap, np.arange(phases)] = weight
        mixed = graph.matmul(graph.move_axis(windows, axis + 1, -1), graph.const(matrix, x.dtype))
        periods = graph.move_axis(mixed, -1, axis + 1)
    elif taps > 1:
        periods = graph.gather(windows, firsts, axis + 1)
    else:
        periods = graph.broadcast(windows, windows.fact.spliced(axis + 1, 1, phases).shape)
    return graph.slice(graph.merge_axes(periods, axis), axis, early, size)
