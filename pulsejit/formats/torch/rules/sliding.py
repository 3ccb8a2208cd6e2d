"""Convolutions, pools, frames and interpolation."""

import math
from collections.abc import Callable, Sequence
from functools import wraps

from pulsejit.errors import ModelError
from pulsejit.formats.torch.call import Call, Counts, Operand, Sizes, linear_rule, per_axis, rule
from pulsejit.formats.torch.lengths import formula_of
from pulsejit.graph import Wire, dims, exact
from pulsejit.graph.dims import Dim
from pulsejit.graph.resampling import Interpolation, resize


def _axis_count(call: Call) -> int:
    """2 for conv2d."""
    return int(call.name[-2])


def _batched(function: Callable[..., Wire]) -> Callable[..., Wire]:
    """Lets a rule for [batch, channel, ..] take an input with no batch."""

    @wraps(function)
    def with_batch(call: Call, input: Wire, *arguments: object, **named: object) -> Wire:
        missing = _axis_count(call) + 2 - input.rank
        y = function(call, call.graph.unsqueeze(input, *range(missing)), *arguments, **named)
        return call.graph.squeeze(y, *range(missing))

    return with_batch


def _settings(call: Call, *settings: Counts) -> list[list[int]]:
    return [[call.fixed(item) for item in per_axis(setting, _axis_count(call))] for setting in settings]


@rule("conv1d conv2d conv3d")
@_batched
def conv(
    call: Call, input: Wire, weight: Wire, bias: Wire | None = None, stride: Counts = 1,
    padding: Counts | str = 0, dilation: Counts = 1, groups: int = 1,
) -> Wire:  # fmt: skip
    strides, dilations = _settings(call, stride, dilation)
    if isinstance(padding, str):
        totals = [(size - 1) * gap * (padding == "same") for size, gap in zip(weight.shape[2:], dilations)]
        pads = [(total // 2, total - total // 2) for total in totals]
    else:
        pads = [(width, width) for width in _settings(call, padding)[0]]
    if dims.symbols(count := call.dim(groups)) and input.rank == 3:
        y = _filtered_by_groups(call.graph.pad(input, 2, *pads[0]), weight, count, *strides, *dilations)
        return y + call.graph.unsqueeze(bias, 1) if bias else y
    return call.graph.conv(
        input, weight, bias, strides=strides, dilations=dilations, pads=pads, groups=call.fixed(groups)
    )


def _filtered_by_groups(x: Wire, weights: Wire, groups: Dim, stride: int, dilation: int) -> Wire:
    """A convolution with a group for each frame, which is how models give every frame a filter of its own."""
    graph = x.graph
    windows = graph.window(graph.split_axis(x, 1, groups, -1), 3, weights.shape[2], stride, dilation)
    return graph.merge_axes(
        graph.einsum("bgipt,goit->bgop", windows, graph.split_axis(weights, 0, groups, -1)), 1
    )


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
@_batched
def deconv(
    call: Call, input: Wire, weight: Wire, bias: Wire | None = None, stride: Counts = 1, padding: Counts = 0,
    output_padding: Counts = 0, groups: int = 1, dilation: Counts = 1,
) -> Wire:  # fmt: skip
    strides, dilations, crops = _settings(call, stride, dilation, padding)
    extras = call.shape(per_axis(output_padding, _axis_count(call)))
    pads = [(crop, crop - extra) for crop, extra in zip(crops, extras)]
    return call.graph.deconv(
        input, weight, bias, strides=strides, dilations=dilations, pads=pads, groups=groups
    )


def _pool(
    call: Call, kind: str, x: Wire, settings: Sequence[Counts], ceil_mode: bool, padding_counts: bool = False
) -> Wire:
    """`settings` are the kernel, stride, padding and dilation."""
    kernel, strides, widths, dilations = _settings(
        call, settings[0], settings[1] or settings[0], *settings[2:]
    )
    pads = []
    for axis, (size, stride, width, gap) in enumerate(zip(kernel, strides, widths, dilations), 2):
        overhang, span, extent = 0, (size - 1) * gap + 1, x.shape[axis]
        if ceil_mode:  # a last, partial window counts if it starts inside the input
            last = dims.minimum(
                dims.ceildiv(extent + 2 * width - span, stride), dims.floordiv(extent + width - 1, stride)
            )
            overhang = dims.maximum(0, last * stride + span - extent - 2 * width)
        if padding_counts:
            x, width = call.graph.pad(x, axis, width, width), 0
        pads.append((width, width + overhang))
    return call.graph.pool(kind, x, kernel, strides=strides, dilations=dilations, pads=pads)


@rule("max_pool1d max_pool2d max_pool3d")
@_batched
def max_pool(
    call: Call, input: Wire, kernel_size: Counts, stride: Counts = (), padding: Counts = 0, dilation: Counts = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Wire:  # fmt: skip
    return _pool(call, "max", input, (kernel_size, stride, padding, dilation), ceil_mode)


@rule("avg_pool1d avg_pool2d avg_pool3d")
@_batched
def average_pool(
    call: Call, input: Wire, kernel_size: Counts, stride: Counts = (), padding: Counts = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Wire:  # fmt: skip
    kind = "sum" if divisor_override else "mean"
    y = _pool(call, kind, input, (kernel_size, stride, padding, 1), ceil_mode, count_include_pad)
    return y / divisor_override if divisor_override else y


@rule("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool1d adaptive_max_pool2d")
def adaptive_pool(
    call: Call, input: Wire, output_size: Operand | Sequence[Operand | None], return_indices: bool = False
) -> list[Wire | ModelError]:
    graph, kind = call.graph, "max" if "max" in call.name else "mean"
    sizes: list[Operand | None] = per_axis(output_size, _axis_count(call))
    for axis, given in enumerate(sizes, input.rank - len(sizes)):
        extent = input.shape[axis]
        if given is None or dims.same(size := call.dim(given), extent):
            continue
        if size != 1 and dims.symbols(size, extent):
            raise ModelError(
                f"cannot stream {call.name} to {size} frames: its windows stretch with the signal's length"
            )
        edges = (
            [(0, extent)]
            if size == 1
            else [(n * extent // size, -(-(n + 1) * extent // size)) for n in range(size)]
        )
        input = graph.concat(
            [graph.reduce(kind, graph.slice(input, axis, a, b - a), [axis]) for a, b in edges], axis
        )
    return [
        input,
        *[ModelError("the indices of an adaptive pool are not supported")] * isinstance(call.result, tuple),
    ]


@linear_rule("unfold")
def unfold(call: Call, input: Wire, dimension: int, size: int, step: int) -> Wire:
    axis = dimension % input.rank
    return call.graph.move_axis(
        call.graph.window(input, axis, call.fixed(size), call.fixed(step)), axis + 1, -1
    )


@linear_rule("im2col")
def patches(
    call: Call, input: Wire, kernel_size: Counts, dilation: Counts, padding: Counts, stride: Counts
) -> Wire:
    """`F.unfold`: [.., channel, height, width] to [.., channel * taps, positions]."""
    graph, first = call.graph, input.rank - 2
    settings = (per_axis(setting, 2) for setting in (kernel_size, dilation, padding, stride))
    for axis, size, gap, width, hop in zip((first, first + 2), *settings):
        input = graph.pad(input, axis, width, width)
        if gap == 1 and dims.same(call.dim(size), input.shape[axis]):  # as all of time may be
            input = graph.unsqueeze(input, axis)
        else:
            input = graph.window(input, axis, call.fixed(size), call.fixed(hop), gap)
    y = graph.transpose(input, [*range(first), first + 1, first + 3, first, first + 2])
    return graph.merge_axes(graph.merge_axes(y, -2), first - 1, 3)


@linear_rule("col2im")
def fold(
    call: Call,
    input: Wire,
    output_size: Sizes,
    kernel_size: Counts,
    dilation: Counts,
    padding: Counts,
    stride: Counts,
) -> Wire:
    """`F.fold`, which adds up what `patches` cuts out."""
    graph, first = call.graph, input.rank - 1
    extents, kernel, gaps, widths, hops = (
        call.shape(per_axis(setting, 2)) for setting in (output_size, kernel_size, dilation, padding, stride)
    )
    counts = [
        dims.floordiv(extent + 2 * width - (size - 1) * gap - 1, hop) + 1
        for extent, size, gap, width, hop in zip(extents, kernel, gaps, widths, hops)
    ]
    y = graph.split_axis(graph.split_axis(input, -1, *counts), first - 1, -1, *kernel)
    y = graph.transpose(y, [*range(first), first + 2, first, first + 3, first + 1])
    for axis, extent, gap, width, hop in zip((first, first + 1), extents, gaps, widths, hops):
        single = y.shape[axis] == 1 and gap == 1
        y = graph.squeeze(y, axis) if single else graph.overlap_add(y, axis, call.fixed(hop), gap)
        y = graph.pad(y, axis, -width, extent + width - y.shape[axis])
    return y


@rule("upsample_nearest1d upsample_nearest2d _upsample_nearest_exact1d _upsample_nearest_exact2d")
def nearest(
    call: Call, input: Wire, output_size: Sequence[Operand] | None, scale_factors: Sequence[float] | None
) -> Wire:
    how = Interpolation("nearest", "tf_half_pixel_for_nn" if "exact" in call.name else "asymmetric")
    return _resized(call, input, output_size, scale_factors, how)


@rule("upsample_linear1d upsample_bilinear2d upsample_bicubic2d")
def interpolate(
    call: Call,
    input: Wire,
    output_size: Sequence[Operand] | None,
    align_corners: bool,
    scale_factors: Sequence[float] | None,
) -> Wire:
    how = Interpolation(
        "cubic" if "cubic" in call.name else "linear", "align_corners" if align_corners else "half_pixel"
    )
    return _resized(call, input, output_size, scale_factors, how)


def _resized(
    call: Call, x: Wire, sizes: Sequence[Operand] | None, scales: Sequence[float] | None, how: Interpolation
) -> Wire:
    for index, axis in enumerate(range(2, x.rank)):
        factor = scales[index] if scales else 1
        size = call.dim(sizes[index] if sizes else math.floor(call.extent(x, axis) * factor))
        scale = formula_of(factor) if scales else exact.ratio(size, x.shape[axis])
        x = resize(call.graph, x, axis, size, scale, how)
    return x
