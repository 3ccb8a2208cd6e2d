"""Sliding windows: convolutions and pools, and their transposes."""

import math
from collections.abc import Callable, Sequence

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.nnef.interpreter import OPERATIONS, Interpreter, operation
from pulsejit.formats.nnef.operations.movement import one_each, padded, repeated
from pulsejit.graph import Wire, dims
from pulsejit.graph.dims import Dim

Pads = list[tuple[Dim, Dim]]
_ZERO_BORDERS = ("constant", "ignore")  # the same to a sum


def require_near(*reaches: Dim) -> None:
    farthest = max((reach for reach in reaches if isinstance(reach, int)), default=0)
    limits.require("a stride or a window", farthest, limits.SETTLE)


def halves(total: Dim) -> tuple[Dim, Dim]:
    """The larger half is the second. A negative total goes to it whole."""
    before = dims.floordiv(dims.maximum(total, 0), 2)
    return before, dims.dim(total - before)


class _Window:
    """A window's geometry on the last axes of `x`, with the defaults filled in."""

    def __init__(
        self, x: Wire, size: Sequence[Dim], padding: Pads | None,
        stride: list[int] | None, dilation: list[int] | None,
    ) -> None:  # fmt: skip
        self.strides, self.dilations = stride or [1] * len(size), dilation or [1] * len(size)
        one_each(len(size), stride=self.strides, dilation=self.dilations)
        if padding:
            one_each(len(size), padding=padding)
        self._padding, self._extents = padding, x.shape[x.rank - len(size) :]
        self._spans = [(taps - 1) * gap + 1 for taps, gap in zip(size, self.dilations)]
        require_near(*self.strides, *self._spans)

    def pads(self) -> Pads:
        """With no padding given, the output has ceil(extent / stride) positions."""
        return self._padding or [
            halves(dims.maximum(0, (dims.ceildiv(extent, step) - 1) * step + span - extent))
            for extent, step, span in zip(self._extents, self.strides, self._spans)
        ]

    def crops(self, output_shape: list[Dim] | None) -> Pads:
        """What the transposed window drops. By default the output has extent * stride positions."""
        if self._padding and not output_shape:
            return self._padding
        rows = list(zip(self._extents, self.strides, self._spans))
        full = [(extent - 1) * step + span for extent, step, span in rows]
        wanted = output_shape[-len(full) :] if output_shape else [extent * step for extent, step, _ in rows]
        totals = [have - need for have, need in zip(full, wanted, strict=True)]
        if self._padding:
            return [(before, total - before) for (before, _), total in zip(self._padding, totals)]
        return [halves(total) for total in totals]


def _bordered(x: Wire, pads: Pads, border: str) -> Wire:
    for axis, (before, after) in enumerate(pads, x.rank - len(pads)):
        x = padded(x, axis, before, after, border)
    return x


def _biased(nnef: Interpreter, y: Wire, bias: Wire | None) -> Wire:
    if bias is None or (bias.value is not None and not bias.value.any() and not nnef.source.own):
        return y
    return y + nnef.graph.reshape(nnef.graph.cast(bias, y.dtype), [1, -1, *[1] * (y.rank - 2)])


@operation()
def conv(
    nnef: Interpreter, input: Wire, filter: Wire, bias: Wire | None = None, border: str = "constant",
    padding: Pads | None = None, stride: list[int] | None = None, dilation: list[int] | None = None,
    groups: int = 1,
) -> Wire:  # fmt: skip
    graph, window = nnef.graph, _Window(input, filter.shape[2:], padding, stride, dilation)
    pads = window.pads()
    if border not in _ZERO_BORDERS:
        input, pads = _bordered(input, pads, border), [(0, 0)] * len(pads)
    filter, groups = graph.cast(filter, input.dtype), groups or input.shape[1]
    y = graph.conv(
        input, filter, strides=window.strides, dilations=window.dilations, pads=pads, groups=groups
    )
    return _biased(nnef, y, bias)


@operation()
def deconv(
    nnef: Interpreter, input: Wire, filter: Wire, bias: Wire | None = None, border: str = "constant",
    padding: Pads | None = None, stride: list[int] | None = None, dilation: list[int] | None = None,
    output_shape: list[Dim] | None = None, groups: int = 1,
) -> Wire:  # fmt: skip
    graph, window = nnef.graph, _Window(input, filter.shape[2:], padding, stride, dilation)
    if border not in _ZERO_BORDERS:
        raise ModelError(f"the border {border!r} is not supported on deconv")
    pads = window.crops(output_shape)
    # The specification's output_shape has every axis, and tract's only those of the window.
    whole_shape = output_shape if output_shape and len(output_shape) == input.rank else None
    if whole_shape and pads != window.crops(None):
        nnef.refuse_for_tract("an output_shape with a batch and channels")
    groups = groups or (whole_shape or input.shape)[1]
    if nnef.source.tract or filter.shape[0] != input.shape[1]:
        filter = swapped_channels(filter, groups)
    filter = graph.cast(filter, input.dtype)
    y = graph.deconv(
        input, filter, strides=window.strides, dilations=window.dilations, pads=pads, groups=groups
    )
    if whole_shape and not all(map(dims.may_match, y.shape, whole_shape)):
        raise ModelError(f"the result is {y.fact}, but output_shape is {whole_shape}")
    return _biased(nnef, y, bias)


def swapped_channels(weights: Wire, groups: int) -> Wire:
    """Between tract's [out, in / groups, taps...] and the specification's [in, out / groups, taps...]."""
    graph = weights.graph
    return graph.merge_axes(graph.move_axis(graph.split_axis(weights, 0, groups, -1), 1, 2), 0)


@operation()
def separable_conv(
    nnef: Interpreter, input: Wire, plane_filter: Wire, point_filter: Wire, bias: Wire | None = None,
    border: str = "constant", padding: Pads | None = None, stride: list[int] | None = None,
    dilation: list[int] | None = None, groups: int = 1,
) -> Wire:  # fmt: skip
    depthwise = conv(nnef, input, plane_filter, None, border, padding, stride, dilation, groups=0)
    return conv(nnef, depthwise, point_filter, bias, groups=groups)


@operation()
def separable_deconv(
    nnef: Interpreter, input: Wire, plane_filter: Wire, point_filter: Wire, bias: Wire | None = None,
    border: str = "constant", padding: Pads | None = None, stride: list[int] | None = None,
    dilation: list[int] | None = None, output_shape: list[Dim] | None = None, groups: int = 1,
) -> Wire:  # fmt: skip
    mixed = deconv(nnef, input, point_filter, groups=groups)
    return deconv(nnef, mixed, plane_filter, bias, border, padding, stride, dilation, output_shape, groups=0)


def _pool(kind: str) -> Callable[..., Wire]:
    def apply(
        nnef: Interpreter, input: Wire, size: list[int], border: str = "constant",
        padding: Pads | None = None, stride: list[int] | None = None, dilation: list[int] | None = None,
    ) -> Wire:  # fmt: skip
        graph = nnef.graph
        one_each(input.rank, size=size)
        window = _Window(input, size, padding, stride, dilation)
        strides, dilations, pads = window.strides, window.dilations, window.pads()
        if border != "ignore" and not (kind == "max" and border == "constant" and nnef.source.tract):
            input, pads = _bordered(input, pads, border), [(0, 0)] * input.rank
        # The graph's pools leave two axes alone; NNEF's may slide over any.
        plain = input.rank > 2 and size[:2] == strides[:2] == [1, 1] and pads[:2] == [(0, 0), (0, 0)]
        first, added = (2, ()) if plain else (0, (0, 1))
        x, size, pads = graph.unsqueeze(input, *added), size[first:], pads[first:]
        pooled = graph.pool(kind, x, size, strides=strides[first:], dilations=dilations[first:], pads=pads)
        return graph.squeeze(pooled, *added)

    return apply


avg_pool = _pool("mean")
OPERATIONS.update(max_pool=_pool("max"), avg_pool=avg_pool)


@operation()
def box(
    nnef: Interpreter, input: Wire, size: list[int], border: str = "constant", padding: Pads | None = None,
    stride: list[int] | None = None, dilation: list[int] | None = None, normalize: bool = False,
) -> Wire:  # fmt: skip
    return _pool("mean" if normalize else "sum")(nnef, input, size, border, padding, stride, dilation)


@operation()
def rms_pool(
    nnef: Interpreter, input: Wire, size: list[int], border: str = "constant", padding: Pads | None = None,
    stride: list[int] | None = None, dilation: list[int] | None = None,
) -> Wire:  # fmt: skip
    return nnef.graph.map("sqrt", avg_pool(nnef, input * input, size, border, padding, stride, dilation))


@operation()
def debox(
    nnef: Interpreter, input: Wire, size: list[int], border: str = "constant", padding: Pads | None = None,
    stride: list[int] | None = None, dilation: list[int] | None = None, output_shape: list[Dim] | None = None,
    normalize: bool = False,
) -> Wire:  # fmt: skip
    graph = nnef.graph
    one_each(input.rank, size=size)
    if border != "constant":
        raise ModelError(f"the border {border!r} is not supported on debox")
    if normalize:
        nnef.refuse_for_tract("normalize on debox")
    window = _Window(input, size, padding, stride, dilation)
    for axis, (before, after) in enumerate(window.crops(output_shape)):
        if (size[axis], window.strides[axis]) != (1, 1):
            taps = repeated(nnef, graph.unsqueeze(input, axis + 1), axis + 1, size[axis], axis + 1)
            input = graph.overlap_add(taps, axis, window.strides[axis], window.dilations[axis])
        input = graph.pad(input, axis, -before, -after)
    return input / math.prod(size) if normalize else input
