"""Products, convolutions, pools and resizing. An image is [batch, height, width, channel]."""

from collections.abc import Sequence

import tflite

from pulsejit.errors import ModelError
from pulsejit.formats.tflite.arithmetic import activated
from pulsejit.formats.tflite.dilation import SPREAD
from pulsejit.formats.tflite.interpreter import Call, rule
from pulsejit.formats.tflite.layout import pairs_of
from pulsejit.graph import Graph, Wire, dims, exact, resampling
from pulsejit.graph.dims import Dim

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)

Pads = list[tuple[Dim, Dim]]


def _finished(y: Wire, call: Call, bias: int) -> Wire:
    return activated(y + call.wire(bias) if call.has(bias) else y, call)


def _strides(call: Call) -> list[int]:
    return [call.option("StrideH"), call.option("StrideW")]


def _pads(call: Call, extents: Sequence[Dim], spans: Sequence[Dim]) -> Pads:
    """SAME pads so that there is an output for every stride that is begun, with the odd element at the end."""
    if call.option("Padding") == tflite.Padding.VALID:
        return [(0, 0)] * 2
    pads = []
    for extent, span, stride in zip(extents, spans, _strides(call)):
        total = dims.maximum(0, (dims.ceildiv(extent, stride) - 1) * stride + span - extent)
        pads.append((dims.floordiv(total, 2), dims.ceildiv(total, 2)))
    return pads


@rule("FULLY_CONNECTED")
def fully_connected(graph: Graph, call: Call) -> Wire:
    if call.option("WeightsFormat"):
        raise ModelError("shuffled weights are not supported")
    x, weights = call.wire(), call.weights(1, (1, 0))
    rows = x if call.option("KeepNumDims") else graph.reshape(x, (-1, weights.shape[0]))
    return _finished(graph.matmul(rows, weights), call, 2)


@rule("BATCH_MATMUL")
def batch_matmul(graph: Graph, call: Call) -> Wire:
    def operand(position: int, flipped: int) -> Wire:
        *batch, rows, columns = range(call.wire(position).rank)
        return call.weights(position, (*batch, columns, rows)) if flipped else call.wire(position)

    return graph.matmul(operand(0, call.option("AdjX")), operand(1, call.option("AdjY")))


def _convolved(graph: Graph, call: Call, x: Wire, dilations: Sequence[int], pads: Pads | None = None) -> Wire:
    # The weights are [out, height, width, in / groups], or for a depthwise convolution [1, height, width, out].
    weights = call.weights(1, (3, 0, 1, 2) if "DEPTHWISE" in call.operator.name else _CHANNELS_FIRST)
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(weights.shape[2:], dilations)]
    y = graph.conv(
        graph.transpose(x, _CHANNELS_FIRST),
        weights,
        strides=_strides(call),
        dilations=dilations,
        pads=pads or _pads(call, x.shape[1:3], spans),
        groups=int(x.shape[3] // weights.shape[1]),
    )
    return _finished(graph.transpose(y, _CHANNELS_LAST), call, 2)


@rule("CONV_2D", "DEPTHWISE_CONV_2D")
def conv(graph: Graph, call: Call) -> Wire:
    dilations = [call.option("DilationHFactor", 1), call.option("DilationWFactor", 1)]
    return _convolved(graph, call, call.wire(), dilations)


@rule(SPREAD + "CONV_2D", SPREAD + "DEPTHWISE_CONV_2D")
def spread_conv(graph: Graph, call: Call) -> Wire:
    """What `with_dilations` makes. Its further inputs are the block, the pads and the crops."""
    x, dilations, widths = (
        call.wire(),
        call.integers(3),
        zip(pairs_of(call, 4), pairs_of(call, 5), strict=True),
    )
    pads = [(dims.dim(pad[0] - crop[0]), dims.dim(pad[1] - crop[1])) for pad, crop in widths]
    if x.rank == 4:
        return _convolved(graph, call, x, dilations, pads)
    return graph.squeeze(_convolved(graph, call, graph.unsqueeze(x, 1), [1, *dilations], [(0, 0), *pads]), 1)


@rule("TRANSPOSE_CONV")
def transpose_conv(graph: Graph, call: Call) -> Wire:
    """The first input is the result's shape. The pads are those of the convolution that would undo it."""
    x, weights, extents = call.wire(2), call.weights(1, (3, 0, 1, 2)), call.sizes(0)[1:3]
    befores = [before for before, _ in _pads(call, extents, weights.shape[2:])]
    whole = [
        (n - 1) * stride + taps for n, stride, taps in zip(x.shape[1:3], _strides(call), weights.shape[2:])
    ]
    crops = [(before, full - before - extent) for before, full, extent in zip(befores, whole, extents)]
    y = graph.deconv(graph.transpose(x, _CHANNELS_FIRST), weights, strides=_strides(call), pads=crops)
    return _finished(graph.transpose(y, _CHANNELS_LAST), call, 3)


@rule("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(graph: Graph, call: Call) -> Wire:
    x, kernel = call.wire(), [call.option("FilterHeight"), call.option("FilterWidth")]
    kind, pads = "max" if call.operator.name == "MAX_POOL_2D" else "mean", _pads(call, x.shape[1:3], kernel)
    y = graph.pool(kind, graph.transpose(x, _CHANNELS_FIRST), kernel, strides=_strides(call), pads=pads)
    if kind == "mean" and (grid := call.output.quantisation):
        # A mean often lies just between two levels, and LiteRT takes the one further from the integer 0.
        # This nudge decides that, and is too small to move any other mean past a half.
        scale, zero = float(grid.scale[0]), int(grid.zero[0])
        y = y + graph.map("sign", y + zero * scale) * (scale / (4 * kernel[0] * kernel[1]))
    return activated(graph.transpose(y, _CHANNELS_LAST), call)


@rule("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")
def resize(graph: Graph, call: Call) -> Wire:
    if call.option("AlignCorners") and call.option("HalfPixelCenters"):
        raise ModelError("align_corners together with half_pixel_centers is not supported")
    x, transform = call.wire(), "half_pixel" if call.option("HalfPixelCenters") else "asymmetric"
    transform = "align_corners" if call.option("AlignCorners") else transform
    mode = "linear" if call.operator.name == "RESIZE_BILINEAR" else "nearest"
    how = resampling.Interpolation(
        mode, transform, "floor" if transform == "asymmetric" else "round_prefer_ceil"
    )
    for axis, size in zip((1, 2), call.sizes(1), strict=True):
        x = resampling.resize(graph, x, axis, size, exact.ratio(size, x.shape[axis]), how)
    return x
