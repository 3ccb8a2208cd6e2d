"""Resize, one axis at a time."""

from dataclasses import replace

import numpy as np
import sympy

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.graph import Graph, Wire, dims, exact, resampling
from pulsejit.graph.dims import Dim
from pulsejit.graph.exact import Ratio


@rule("Resize", "Upsample")
def resize(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    node.choice("exclude_outside", 0)
    how = resampling.Interpolation(
        node.choice("mode", *resampling.MODES),
        node.choice("coordinate_transformation_mode", *resampling.TRANSFORMS),
        node.choice("nearest_mode", *resampling.ROUNDINGS),
        node.get("cubic_coeff_a", 0),
    )
    axes = node.axes(x.rank, range(x.rank))
    for axis, (scale, size) in zip(axes, _sizes(node, [x.shape[axis] for axis in axes]), strict=True):
        x = resampling.resize(graph, x, axis, size, scale, _for_scale(graph, node, how, scale))
    return x


def _for_scale(
    graph: Graph, node: Call, how: resampling.Interpolation, scale: Ratio
) -> resampling.Interpolation:
    """Two rules hold only where an axis shrinks.

    Opset 10 has no nearest_mode, and there onnxruntime rounds up. And antialiasing, which is refused, begins.
    """
    if not (node.opset < 11 if how.mode == "nearest" else node.get("antialias")):
        return how
    growth = exact.signed_like(scale - 1)
    shrinks = dims.bounds(growth, long=True)[0] < 0
    # At a scale of exactly 1 the rules agree.
    reason = f"{graph.blamed} {'shrinks' if shrinks else 'stretches'} its axis"
    graph.require(-growth if shrinks else growth, reason)
    if shrinks:
        node.choice("antialias", 0)
    return replace(how, rounding="ceil") if shrinks else how


def _sizes(node: Call, extents: list[Dim]) -> list[tuple[Ratio, Dim]]:
    """The scale and the new extent of each axis."""
    if sizes := node.extents("sizes"):
        scales = [exact.ratio(size, extent) for size, extent in zip(sizes, extents, strict=True)]
        policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        if policy == "stretch":
            return list(zip(scales, sizes))
        scale = (exact.minimum if policy == "not_larger" else exact.maximum)(*scales)
        return [(scale, exact.floor(scale * extent + sympy.S.Half)) for extent in extents]
    scales = node.dims("scales")
    if "scales" in node.attributes:
        scales = [exact.of_number(np.float32(scale)) for scale in scales]
    if None in scales:
        raise ModelError(f"the scales {node['scales']} are not simple ratios")
    return [(scale, exact.floor(scale * extent)) for scale, extent in zip(scales, extents, strict=True)]
