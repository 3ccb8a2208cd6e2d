"""Resize, one axis at a time. Where the pattern of taps repeats, it is a window, and so it streams."""

from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import sympy

from pulsejit.errors import ModelError
from pulsejit.formats.onnx import symbolic
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.layout import repeat
from pulsejit.formats.onnx.symbolic import Item
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim

_MOST_WEIGHTS = 1 << 20
_TRANSFORMS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_TRANSFORMS += ("asymmetric", "align_corners")  # type: ignore[assignment]


@dataclass(frozen=True)
class Sampling:
    """Output j reads from input (slope*j + offset) // unit on, and the remainder sets the weights."""

    slope: Dim
    offset: Dim
    unit: Dim
    mode: str
    cubic: float

    def weights(self, t: Any) -> list[Any]:
        """Of consecutive taps, for a point `t` of the way between the middle two."""
        if self.mode != "cubic":
            return [1 - t, t] if self.mode == "linear" else [1]
        a = self.cubic
        near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
        far = [(((d - 5) * d + 8) * d - 4) * a for d in (1 + t, 2 - t)]
        return [far[0], *near, far[1]]


@rule("Resize", "Upsample")
def resize(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    node.choice("exclude_outside", 0)
    axes = node.axes(x.rank, range(x.rank))
    for axis, (scale, size) in zip(axes, _sizes(node, [x.shape[axis] for axis in axes]), strict=True):
        if scale == 1 and dims.same(size, x.shape[axis]):
            continue
        sampling = _sampling(node, x.shape[axis], size, scale)
        repeats = not dims.symbols(sampling.slope, sampling.offset, sampling.unit) and sampling.slope > 0
        hop = Fraction(sampling.slope, sampling.unit) if repeats else None
        short = hop is not None and hop.denominator * (hop.numerator + 4) <= _MOST_WEIGHTS
        if hop and short and (hop.numerator == 1 or dims.symbols(size)):
            x = _by_windows(graph, x, axis, size, sampling, hop)
        else:
            x = _by_index(graph, x, axis, size, sampling)
    return x


def _sizes(node: Call, extents: list[Dim]) -> list[tuple[Item, Dim]]:
    """The scale and the new extent of each axis."""
    if sizes := node.extents("sizes"):
        scales = [symbolic.ratio(size, extent) for size, extent in zip(sizes, extents, strict=True)]
        policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        if policy == "stretch":
            return list(zip(scales, sizes))
        scale = symbolic.ORDERED["Min" if policy == "not_larger" else "Max"](*scales)
        return [(scale, symbolic.floor(scale * extent + sympy.S.Half)) for extent in extents]
    scales = node.dims("scales")
    if "scales" in node.attributes:
        scales = [symbolic.exact(np.float32(scale)) for scale in scales]
    return [(scale, symbolic.floor(scale * extent)) for scale, extent in zip(scales, extents, strict=True)]


def _sampling(node: Call, extent: Dim, size: Dim, scale: Item) -> Sampling:
    mode = node.choice("mode", "nearest", "linear", "cubic")
    transform = node.choice("coordinate_transformation_mode", "asymmetric", *_TRANSFORMS)
    p, q = symbolic.fraction(scale)
    if dims.bounds(p, long=True)[0] <= 0:
        raise ModelError(f"a scale of {scale} is not positive")
    if mode != "nearest" and dims.bounds(p - q, long=True)[0] < 0:
        node.choice("antialias", 0)
    offsets = {
        "asymmetric": 0,
        "tf_half_pixel_for_nn": q,
        "half_pixel_symmetric": q - p + extent * p - size * q,
    }
    slope, offset, unit = 2 * q, offsets.get(transform, q - p), 2 * p
    if transform == "align_corners":
        slope, offset, unit = 2 * (extent - 1), 0, 2 * dims.maximum(size - 1, 1)
    if transform == "pytorch_half_pixel" and size == 1:
        offset = 0
    if mode == "nearest":
        half = dims.floordiv(unit, 2)
        shifts = {"floor": 0, "ceil": unit - 1, "round_prefer_floor": half - 1, "round_prefer_ceil": half}
        offset += shifts[node.choice("nearest_mode", *shifts)]
    offset -= unit * (mode == "cubic")
    return Sampling(dims.dim(slope), dims.dim(offset), dims.dim(unit), mode, node.get("cubic_coeff_a", 0))


def _by_index(graph: Graph, x: Wire, axis: int, size: Dim, sampling: Sampling) -> Wire:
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


def _by_windows(graph: Graph, x: Wire, axis: int, size: Dim, sampling: Sampling, hop: Fraction) -> Wire:
    """Each `hop.numerator` inputs give a block of `hop.denominator` outputs."""
    stride, phases = hop.numerator, hop.denominator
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
