"""Convolutions, pools and Col2Im."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.schemas import Declaration
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.composite import Pool
from pulsejit.graph.compute import neutral
from pulsejit.graph.dims import Dim

Pads = list[tuple[Dim, Dim]]

# For those of onnxruntime's own ops that wrap a Conv or an AveragePool.
_SLIDING: dict[str, Declaration] = {
    "auto_pad": "NOTSET",
    **dict.fromkeys(("kernel_shape", "pads", "strides"), list[int]),
}
CONV_ATTRIBUTES: dict[str, Declaration] = {**_SLIDING, "dilations": list[int], "group": 1}
POOL_ATTRIBUTES: dict[str, Declaration] = {**_SLIDING, "ceil_mode": 0, "count_include_pad": 0}


class _Options(TypedDict):
    strides: list[int]
    dilations: list[int]
    pads: Pads


@dataclass(frozen=True)
class Geometry:
    """One entry per spatial axis. `spans` are the kernel's extents once dilated."""

    strides: list[int]
    dilations: list[int]
    spans: list[int]
    pads: Pads
    auto_pad: str

    @classmethod
    def of(cls, node: Call, kernel: Sequence[Dim]) -> "Geometry":
        count = len(kernel)
        if (declared := node.ints("kernel_shape")) and declared != list(kernel):
            raise ModelError(f"kernel_shape={declared} does not fit weights whose kernel is {list(kernel)}")
        strides, dilations = (node.ints(name) or [1] * count for name in ("strides", "dilations"))
        pads = node.ints("pads") or [0] * 2 * count
        if not len(strides) == len(dilations) == count == len(pads) / 2 or dims.symbols(*kernel):
            raise ModelError(f"strides {strides}, dilations {dilations} and pads {pads} do not fit {kernel}")
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
        limits.require(
            "a stride, pad or kernel", max(map(abs, strides + pads + spans), default=0), limits.SETTLE
        )
        auto_pad = node.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
        pairs = [(0, 0)] * count if auto_pad == "VALID" else list(zip(pads, pads[count:]))
        return cls(strides, dilations, spans, pairs, auto_pad)

    def halves(self, total: Dim) -> tuple[Dim, Dim]:
        half = dims.floordiv(total, 2)
        return (half, total - half) if self.auto_pad == "SAME_UPPER" else (total - half, half)

    def pads_for(self, x: Wire) -> Pads:
        if not self.auto_pad.startswith("SAME"):
            return self.pads
        return [
            self.halves(dims.maximum(0, (dims.ceildiv(extent, stride) - 1) * stride + span - extent))
            for extent, stride, span in zip(x.shape[2:], self.strides, self.spans, strict=True)
        ]

    def options(self, pads: Pads) -> _Options:
        return {"strides": self.strides, "dilations": self.dilations, "pads": pads}


@rule("Conv")
def conv(graph: Graph, node: Call) -> Wire:
    x, weights = node.wire(0), node.wire(1)
    geometry = Geometry.of(node, weights.shape[2:])
    return graph.conv(
        x, weights, node.optional(2), groups=node["group"], **geometry.options(geometry.pads_for(x))
    )


@rule("ConvTranspose")
def conv_transpose(graph: Graph, node: Call) -> Wire:
    x, weights = node.wire(0), node.wire(1)
    geometry, count = Geometry.of(node, weights.shape[2:]), x.rank - 2
    extras, wanted = node.ints("output_padding") or [0] * count, node.ints("output_shape")[-count:]
    pads = []
    for axis, (extent, stride, span) in enumerate(zip(x.shape[2:], geometry.strides, geometry.spans)):
        before, after = geometry.pads[axis]
        if wanted or geometry.auto_pad.startswith("SAME"):
            size = wanted[axis] if wanted else extent * stride
            total = dims.dim((extent - 1) * stride + span + extras[axis] - size)
            before = dims.maximum(0, geometry.halves(total)[0])
            after = total - before
        pads.append((before, after - extras[axis]))
    return graph.deconv(x, weights, node.optional(2), groups=node["group"], **geometry.options(pads))


@rule("CausalConvWithState")
def causal_conv(graph: Graph, node: Call) -> tuple[Wire, Wire]:
    x, weights, dilation = node.wire(0), node.wire(1), node.get("dilation", 1)
    reach, past = (weights.shape[2] - 1) * dilation, node.optional("past_state")
    padded = graph.pad(x, 2, reach, 0) if past is None else graph.concat([past, x], 2)
    y = graph.conv(padded, weights, node.optional("bias"), dilations=dilation, groups=x.shape[1])
    if node.choice("activation", "none", "silu", "swish") != "none":
        y = y * graph.map("sigmoid", y)
    return y, graph.slice(padded, 2, x.shape[2], reach)


@rule("MaxPool", "AveragePool", "LpPool")
def pool(graph: Graph, node: Call) -> Wire | tuple[Wire, Wire]:
    x, kernel = node.wire(), node.ints("kernel_shape")
    geometry = Geometry.of(node, kernel)
    pads = declared = geometry.pads_for(x)
    if node.get("ceil_mode") and not geometry.auto_pad.startswith("SAME"):
        # Rounding up is stride - 1 more padding, short of a window that would start in the padding.
        reach = zip(declared, geometry.strides, geometry.spans)
        pads = [(before, min(after + stride - 1, span - 1)) for (before, after), stride, span in reach]
    if node.op == "MaxPool":
        y = graph.pool("max", x, kernel, **geometry.options(pads))
        if not node.wants_more_outputs() or node["storage_order"]:
            return y
        op = Pool(tuple(geometry.strides), tuple(geometry.dilations), tuple(pads), "max", tuple(kernel))
        return y, _max_indices(graph, op, x, y)
    if node.op == "LpPool":
        total = graph.pool("sum", graph.map("abs", x) ** node["p"], kernel, **geometry.options(pads))
        return total ** (1 / node["p"])
    if node["count_include_pad"]:
        for axis, (before, after) in enumerate(declared, 2):
            x = graph.pad(x, axis, before, after)
        pads = [(0, after - counted) for (_, after), (_, counted) in zip(pads, declared)]
    return graph.pool("mean", x, kernel, **geometry.options(pads))


def _max_indices(graph: Graph, op: Pool, x: Wire, y: Wire) -> Wire:
    """Where in the flattened `x` the first maximum of each window lies, given the pool's output `y`."""
    index = graph.const(0)
    for axis, extent in enumerate(x.shape):
        if extent != 1:
            step = graph.dim_value(dims.product(x.shape[axis + 1 :]))
            index = index + graph.along(graph.range(0, extent) * step, axis, x.rank)
    beyond = 1 << 62
    values = op.windows(graph, x, op.kernel, neutral("max", x.dtype))
    places = op.windows(graph, graph.with_rank(index, x.rank), op.kernel, beyond)
    taps = range(3, values.rank, 2)
    found = graph.map("equal", values, graph.unsqueeze(y, *taps))
    found = found | graph.map("isnan", values) if x.dtype.kind == "f" else found
    return graph.reduce("min", graph.where(found, places, beyond), taps, keepdims=False)


@rule("Col2Im")
def col2im(graph: Graph, node: Call) -> Wire:
    image, block = node.extents("image_shape"), node.ints("block_shape")
    geometry, count = Geometry.of(node, block), len(block)
    covered = [size + before + after for size, (before, after) in zip(image, geometry.pads, strict=True)]
    positions = [
        dims.floordiv(size - span, stride) + 1
        for size, span, stride in zip(covered, geometry.spans, geometry.strides)
    ]
    x = graph.split_axis(graph.split_axis(node.wire(), 2, *positions), 1, -1, *block)
    x = graph.transpose(x, [0, 1, *(2 + axis + part for axis in range(count) for part in (count, 0))])
    for axis, (before, _) in enumerate(geometry.pads):
        x = graph.overlap_add(x, 2 + axis, geometry.strides[axis], geometry.dilations[axis])
        x = graph.pad(x, 2 + axis, -before, image[axis] + before - x.shape[2 + axis])
    return x
