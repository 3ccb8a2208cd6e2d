"""Products, convolutions, pools, reductions, normalisations and Fourier transforms."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.nnef.interpreter import OPERATIONS, Interpreter, operation
from pulsejit.formats.nnef.operations.movement import mode_of, one_each, repeated
from pulsejit.formats.nnef.operations.pointwise import aligned
from pulsejit.formats.nnef.operations.sources import dtype_of
from pulsejit.graph import Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.composite import FFT
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import common_extent

Pads = list[tuple[Dim, Dim]]


@operation()
def matmul(nnef: Interpreter, A: Wire, B: Wire, transposeA: bool = False, transposeB: bool = False) -> Wire:
    if A.rank != B.rank or A.rank < 2:
        raise ModelError(f"cannot multiply the matrices {A.fact} and {B.fact}")
    common_extent([A.shape[-1 - transposeA], B.shape[-2 + transposeB]], broadcast=False)
    batch = string.ascii_uppercase[: A.rank - 2]
    left, right = "km" if transposeA else "mk", "nk" if transposeB else "kn"
    return nnef.graph.einsum(f"{batch}{left},{batch}{right}->{batch}mn", A, nnef.graph.cast(B, A.dtype))


@operation()
def linear(nnef: Interpreter, input: Wire, filter: Wire, bias: object = 0.0) -> Wire:
    return nnef.apply("add", matmul(nnef, input, filter, transposeB=True), bias)


@operation()
def tract_core_einsum(nnef: Interpreter, inputs: list[Wire], expr: str, acc: str, output: str = "") -> Wire:
    graph, (operands, arrow, result) = nnef.graph, expr.replace(" ", "").partition("->")
    terms, wires = operands.split(","), [graph.cast(wire, dtype_of(acc)) for wire in inputs]
    if not arrow or output or len(terms) != len(wires):
        raise ModelError(f"the equation {expr!r} does not fit {len(wires)} operands that are not quantised")
    if len(wires) == 1:
        terms, wires = [*terms, ""], [*wires, graph.const(1, wires[0].dtype)]
    labels, total = terms[0], wires[0]
    for index in range(1, len(wires)):
        wanted = dict.fromkeys(result + "".join(terms[index + 1 :]))
        kept = "".join(label for label in wanted if label in labels + terms[index])
        labels, total = kept, graph.einsum(f"{labels},{terms[index]}->{kept}", total, wires[index])
    # A label that only the result has is a new axis of extent 1.
    return graph.unsqueeze(total, *(axis for axis, label in enumerate(result) if label not in labels))


def _require_near(*reaches: Dim) -> None:
    farthest = max((reach for reach in reaches if isinstance(reach, int)), default=0)
    limits.require("a stride or a window", farthest, limits.SETTLE)


def _geometry(sizes: Sequence[Dim], stride: Any, dilation: Any) -> tuple[list[int], list[int], list[Dim]]:
    """The strides, the dilations and the span of the window."""
    stride, dilation = stride or [1] * len(sizes), dilation or [1] * len(sizes)
    one_each(len(sizes), stride=stride, dilation=dilation)
    spans = [(size - 1) * gap + 1 for size, gap in zip(sizes, dilation)]
    _require_near(*stride, *spans)
    return stride, dilation, spans


def _halves(total: Dim) -> tuple[Dim, Dim]:
    before = dims.floordiv(dims.maximum(total, 0), 2)
    return before, dims.dim(total - before)


def _pads(padding: Pads | None, extents: Sequence[Dim], stride: list[int], spans: list[Dim]) -> Pads:
    """With no padding given, the output has ceil(extent / stride) positions."""
    padding = padding or [
        _halves(dims.maximum(0, (dims.ceildiv(extent, step) - 1) * step + span - extent))
        for extent, step, span in zip(extents, stride, spans)
    ]
    one_each(len(extents), padding=padding)
    return padding


def _crops(
    padding: Pads | None,
    extents: Sequence[Dim],
    stride: list[int],
    spans: list[Dim],
    wanted: list[Dim] | None,
) -> Pads:
    """What a transposed window drops. With no padding given, the output has extent * stride positions."""
    full = [(extent - 1) * step + span for extent, step, span in zip(extents, stride, spans)]
    if not padding:
        wanted = wanted or [extent * step for extent, step in zip(extents, stride)]
        return [_halves(have - need) for have, need in zip(full, wanted[-len(full) :], strict=True)]
    one_each(len(extents), padding=padding)
    if not wanted:
        return padding
    rows = zip(padding, full, wanted[-len(full) :], strict=True)
    return [(before, have - before - need) for (before, _), have, need in rows]


def _bordered(nnef: Interpreter, x: Wire, pads: Pads, border: str) -> Wire:
    return nnef.apply("pad", x, [(0, 0)] * (x.rank - len(pads)) + pads, border)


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
    stride, dilation, spans = _geometry(filter.shape[2:], stride, dilation)
    pads: Pads | None = _pads(padding, input.shape[2:], stride, spans)
    if border not in ("constant", "ignore"):
        input, pads = _bordered(nnef, input, pads or [], border), None
    filter, groups = nnef.graph.cast(filter, input.dtype), groups or input.shape[1]
    y = nnef.graph.conv(input, filter, strides=stride, dilations=dilation, pads=pads, groups=groups)
    return _biased(nnef, y, bias)


@operation()
def deconv(
    nnef: Interpreter, input: Wire, filter: Wire, bias: Wire | None = None, border: str = "constant",
    padding: Pads | None = None, stride: list[int] | None = None, dilation: list[int] | None = None,
    output_shape: list[Dim] | None = None, groups: int = 1,
) -> Wire:  # fmt: skip
    graph, groups = nnef.graph, groups or input.shape[1]
    if border not in ("constant", "ignore"):
        raise ModelError(f"the border {border!r} is not supported on deconv")
    if nnef.source.tract or filter.shape[0] != input.shape[1]:
        filter = swapped_channels(filter, groups)
    stride, dilation, spans = _geometry(filter.shape[2:], stride, dilation)
    pads = _crops(padding, input.shape[2:], stride, spans, output_shape)
    filter = graph.cast(filter, input.dtype)
    y = graph.deconv(input, filter, strides=stride, dilations=dilation, pads=pads, groups=groups)
    return _biased(nnef, y, bias)


def swapped_channels(weights: Wire, groups: int) -> Wire:
    """Between tract's [out, in / groups, taps...] and the specification's [in, out / groups, taps...]."""
    graph = weights.graph
    return graph.merge_axes(graph.move_axis(graph.split_axis(weights, 0, groups, -1), 1, 2), 0)


def _pool(kind: str) -> Callable[..., Wire]:
    def apply(
        nnef: Interpreter, input: Wire, size: list[int], border: str = "constant",
        padding: Pads | None = None, stride: list[int] | None = None, dilation: list[int] | None = None,
        normalize: bool = False,
    ) -> Wire:  # fmt: skip
        graph = nnef.graph
        one_each(input.rank, size=size)
        stride, dilation, spans = _geometry(size, stride, dilation)
        pads = _pads(padding, input.shape, stride, spans)
        if border != "ignore" and not (kind == "max" and border == "constant" and nnef.source.tract):
            input, pads = _bordered(nnef, input, pads, border), [(0, 0)] * input.rank
        # The graph's pools leave two axes alone; NNEF's may slide over any.
        plain = input.rank > 2 and [*size[:2], *stride[:2], *pads[:2]] == [1, 1, 1, 1, (0, 0), (0, 0)]
        first, added = (2, ()) if plain else (0, (0, 1))
        options = {"strides": stride[first:], "dilations": dilation[first:], "pads": pads[first:]}
        pooled = graph.pool(
            "mean" if normalize else kind, graph.unsqueeze(input, *added), size[first:], **options
        )
        return graph.squeeze(pooled, *added)

    return apply


OPERATIONS.update(max_pool=_pool("max"), box=_pool("sum"), avg_pool=_pool("mean"))


@operation()
def debox(
    nnef: Interpreter, input: Wire, size: list[int], border: str = "constant", padding: Pads | None = None,
    stride: list[int] | None = None, dilation: list[int] | None = None, output_shape: list[Dim] | None = None,
    normalize: bool = False,
) -> Wire:  # fmt: skip
    graph = nnef.graph
    one_each(input.rank, size=size)
    if mode_of(border) != "constant":
        raise ModelError(f"the border {border!r} is not supported on debox")
    stride, dilation, spans = _geometry(size, stride, dilation)
    for axis, (before, after) in enumerate(_crops(padding, input.shape, stride, spans, output_shape)):
        if (size[axis], stride[axis]) != (1, 1):
            taps = repeated(nnef, graph.unsqueeze(input, axis + 1), axis + 1, size[axis], axis + 1)
            input = graph.overlap_add(taps, axis, stride[axis], dilation[axis])
        input = graph.pad(input, axis, -before, -after)
    return input / math.prod(size) if normalize else input


@operation()
def nearest_upsample(nnef: Interpreter, input: Wire, factor: list[int]) -> Wire:
    for axis, count in enumerate(factor, input.rank - len(factor)):
        input = repeated(nnef, input, axis, count, axis + 1)
    return input


@operation()
def multilinear_upsample(
    nnef: Interpreter, input: Wire, factor: list[int], method: str = "symmetric", border: str = "replicate"
) -> Wire:
    if mode_of(border) != "edge":
        raise ModelError(f"the border {border!r} is not supported on multilinear_upsample")
    scales: list[float] = [*[1] * (input.rank - len(factor)), *factor]
    return tract_core_resize(nnef, input, scales, "half_pixel" if method == "symmetric" else method, "linear")


_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


@operation()
def tract_core_resize(
    nnef: Interpreter, input: Wire, scales: list[float] | None = None, coord_transformer: str = "half_pixel",
    interpolator: str = "nearest", nearest_mode: str = "floor", sizes: list[Dim] | None = None,
) -> Wire:  # fmt: skip
    graph = nnef.graph
    choices = (("half_pixel", "pytorch_half_pixel", "asymmetric"), ("nearest", "linear"), _ROUNDINGS)
    for choice, known in zip((coord_transformer, interpolator, nearest_mode), choices):
        if choice not in known:
            raise ModelError(f"resizing by {choice!r} is not supported")
    scales = scales or [float(new / old) for new, old in zip(sizes or [], input.shape)]
    one_each(input.rank, scales=scales)
    for axis, scale in enumerate(scales):
        if scale % 1 or not 1 <= scale <= 1 << 16:
            raise ModelError(f"resizing by {scale} is not supported: the factor must be a whole number")
        # Each input element becomes `scale` outputs, which lie this far from it.
        places = np.arange(scale) / scale + (coord_transformer != "asymmetric") * (0.5 / scale - 0.5)
        places = places if interpolator == "linear" else _ROUNDINGS[nearest_mode](places)
        if not places.any():
            input = repeated(nnef, input, axis, int(scale), axis + 1)
            continue
        before, after = int(places.min() < 0), int(places.max() > 0)
        weights = np.maximum(0, 1 - abs(places - np.arange(-before, after + 1)[:, None]))
        windows = graph.window(graph.pad(input, axis, before, after, "edge"), axis, len(weights))
        labels = string.ascii_uppercase[: input.rank]
        taps, phases = (labels[: axis + 1] + extra + labels[axis + 1 :] for extra in "tp")
        input = graph.merge_axes(graph.einsum(f"{taps},tp->{phases}", windows, weights), axis)
    return input


def _reduction(kind: str) -> Callable[..., Wire]:
    def apply(nnef: Interpreter, input: Wire, axes: list[int], normalize: bool = False) -> Wire:
        return nnef.graph.reduce("mean" if normalize else kind, input, axes)

    return apply


def _arg_reduction(kind: str, among_ties: str) -> Callable[..., Wire]:
    def apply(nnef: Interpreter, input: Wire, axes: tuple[int]) -> Wire:
        graph, extent = nnef.graph, input.shape[axis_of(axes[0], input.rank)]
        best = graph.map("equal", input, graph.reduce(kind, input, axes))
        index = graph.along(graph.range(0, extent), axes[0], input.rank)
        unwanted = graph.dim_value(extent - 1 if among_ties == "min" else 0)
        return graph.reduce(among_ties, graph.where(best, index, unwanted), axes)

    return apply


REDUCTION_OF = {f"{kind}_reduce": kind for kind in ("sum", "max", "min", "mean")}
REDUCTION_OF |= {"tract_core_product_reduce": "prod", "any_reduce": "max", "all_reduce": "min"}
OPERATIONS.update({name: _reduction(kind) for name, kind in REDUCTION_OF.items()})
for _kind in ("max", "min"):
    OPERATIONS[f"arg{_kind}_reduce"] = _arg_reduction(_kind, "min")
    OPERATIONS[f"tract_core_arg{_kind}_reduce_last"] = _arg_reduction(_kind, "max")


@operation()
def moments(nnef: Interpreter, input: Wire, axes: list[int]) -> tuple[Wire, Wire]:
    mean = nnef.graph.reduce("mean", input, axes)
    centred = input - mean
    return mean, nnef.graph.reduce("mean", centred * centred, axes)


@operation()
def batch_normalization(
    nnef: Interpreter, input: Wire, mean: Wire, variance: Wire, offset: Wire, scale: Wire, epsilon: float
) -> Wire:
    input, mean, variance, offset, scale = aligned(nnef, input, mean, variance, offset, scale)
    gain = scale / nnef.graph.map("sqrt", variance + epsilon)
    return input * gain + (offset - mean * gain)


@operation()
def l1_normalization(
    nnef: Interpreter, input: Wire, axes: list[int], bias: float = 0, epsilon: float = 0
) -> Wire:
    graph = nnef.graph
    return input / graph.map("max", graph.reduce("sum", graph.map("abs", input), axes) + bias, epsilon)


@operation()
def l2_normalization(
    nnef: Interpreter, input: Wire, axes: list[int], bias: float = 0, epsilon: float = 0
) -> Wire:
    graph = nnef.graph
    return input / graph.map(
        "max", graph.map("sqrt", graph.reduce("sum", input * input, axes)) + bias, epsilon
    )


@operation("tract_core_rms_norm", "tract_transformers_rms_norm")
def rms_norm(nnef: Interpreter, input: Wire, axis: int, eps: float = 1e-6) -> Wire:
    return input / nnef.graph.map("sqrt", nnef.graph.reduce("mean", input * input, [axis]) + eps)


@operation()
def tract_core_scaled_rms_norm(
    nnef: Interpreter, input: Wire, scale: Wire, axis: int, eps: float = 1e-6, out_dt: str = ""
) -> Wire:
    graph = nnef.graph
    result = rms_norm(nnef, input, axis, eps) * graph.along(graph.reshape(scale, [-1]), axis, input.rank)
    return graph.cast(result, dtype_of(out_dt)) if out_dt else result


@operation()
def tract_core_fft(nnef: Interpreter, input: Wire, axis: int, inverse: bool) -> Wire:
    graph, size = nnef.graph, input.shape[axis_of(axis, input.rank - 1)]
    result = graph.move_axis(graph.add(FFT(size, inverse), graph.move_axis(input, axis, -2)), -2, axis)
    return result * size if inverse else result  # tract does not divide by the size


@operation()
def tract_core_stft(
    nnef: Interpreter, input: Wire, axis: int, frame: int, stride: int, window: object = False
) -> Wire:
    graph, axis = nnef.graph, axis_of(axis, input.rank - 1)
    _require_near(frame, stride)
    frames = graph.window(input, axis, frame, stride)
    if window is not False:
        shape = graph.reshape(nnef.tensor(window, input.dtype), [-1])
        frames = frames * graph.along(
            graph.pad(shape, 0, *_halves(frame - shape.shape[0])), axis + 1, frames.rank
        )
    return tract_core_fft(nnef, frames, axis + 1, inverse=False)
