"""Dynamic quantisation, in which only the weights have fixed scales, and products of integers.

As ONNX defines it, a signal is scaled by its peak over all of time, which a stream cannot know. So no scale here ever
spans two frames. Where the integers serve only a product that is scaled back, as every quantiser writes it, the
signal is not rounded at all: it passes as floats, with a scale of 1. That is the nearest to the float model, and no
rounding is left to make the result depend on the pulse. Where the model reads the integers themselves, each frame
gets its own scale.
"""

from collections.abc import Callable

import numpy as np
from onnx import NodeProto, TensorProto

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule, runtime_rule
from pulsejit.formats.onnx.ops.quantised import grid_of
from pulsejit.formats.onnx.topology import MOVES, Readers
from pulsejit.formats.quantisation import Grid
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.op import FLOAT

_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
_TAKING_FLOATS_TOO = ("DequantizeLinear", "MatMulIntegerToFloat", "Shape", "Size")
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _only_becomes_float(name: str, readers: Readers) -> bool:
    def casts(node: NodeProto) -> bool:
        return node.op_type == "Cast" and any(a.name == "to" and a.i in _FLOATS for a in node.attribute)

    return all(node is not None and casts(node) for node in readers.get(name, ()))


def _only_scaled_back(name: str, readers: Readers) -> bool:
    """Whether these integers, or their zero point, reach nothing but ops that make floats of them again."""
    pending = [name]
    while pending:
        for node in readers.get(pending.pop(), ()):
            if node is None:
                return False
            if node.op_type in MOVES:
                pending.append(node.output[0])
            elif node.op_type in _INTEGER_PRODUCTS:
                if not _only_becomes_float(node.output[0], readers):
                    return False
            elif node.op_type not in _TAKING_FLOATS_TOO:
                return False
    return True


@rule("DynamicQuantizeLinear")
def dynamic_quantize(graph: Graph, node: Call) -> tuple[Wire, Wire, Wire]:
    x = node.wire()
    integers, scale_name, zero_name = node.output_names
    # A model that ignores the scale or the zero point sees the integers as they are.
    is_undone = scale_name in node.readers and zero_name in node.readers
    is_shown = None in node.readers.get(scale_name, ())
    if (
        is_undone
        and not is_shown
        and all(_only_scaled_back(name, node.readers) for name in (integers, zero_name))
    ):
        return x, graph.const(1.0), graph.const(0.0)
    frame = [axis for axis, extent in enumerate(x.shape) if not dims.symbols(extent)]
    low, high = (
        graph.map(end, graph.reduce(end, x, frame, not x.fact.concrete), 0) for end in ("min", "max")
    )
    scale = graph.where(high > low, (high - low) / 255, 1)
    zero = graph.map("round", graph.clip(-low / scale, 0, 255))
    return Grid.of(np.uint8, scale, zero).quantize(x, np.uint8), scale, graph.cast(zero, np.uint8)


def _integer_product(
    node: Call, axes: tuple[int | None, int], multiply: Callable[[Wire, Wire], Wire]
) -> Wire:
    """The product of the first two inputs less their zero points, which lie along `axes` if they are vectors."""
    graph = node.target.graph
    dtype = FLOAT if _only_becomes_float(node.output_names[0], node.readers) else np.dtype("int32")
    operands = []
    for position, axis in enumerate(axes):
        x, zero = node.wire(position), node.optional(position + 2)
        has_frames = zero is not None and not zero.fact.concrete
        if has_frames and (position or axis is None or dims.symbols(x.shape[-1])):
            raise ModelError(
                f"cannot stream: {node.op} sums over frames that each have their own dynamic scale. "
                "Cast its result straight to float, as onnxruntime's quantiser does"
            )
        operands.append(graph.cast(Grid(1, zero or 0, axis=axis).dequantize(x), dtype))
    return multiply(*operands)


@rule("MatMulInteger")
def matmul_integer(graph: Graph, node: Call) -> Wire:
    return _integer_product(node, (-2, -1), graph.matmul)


@rule("ConvInteger")
def conv_integer(graph: Graph, node: Call) -> Wire:
    return _integer_product(node, (None, 0), lambda x, weights: node.delegate("Conv", [x, weights]))


@runtime_rule("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias?")
@runtime_rule("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?")
def matmul_to_float(graph: Graph, node: Call) -> Wire:
    a, b = node.wire("A"), grid_of(node, "b_scale", "b_zero_point", -1).dequantize(node.wire("B"))
    if not node.has("a_scale"):
        return node.plus("bias", graph.matmul(a, b))
    # onnxruntime's optimiser may swap the two scales, so a vector here belongs to the columns too.
    y = graph.matmul(Grid(1, node.optional("a_zero_point") or 0, axis=-2).dequantize(a), b)
    return node.plus("bias", y * node.wire("a_scale"))


@runtime_rule(
    "DynamicQuantizeLSTM",
    "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point",
    direction="forward", hidden_size=int, input_forget=0, clip=float,
    activations=list[str], activation_alpha=list[float], activation_beta=list[float],
)  # fmt: skip
def lstm(graph: Graph, node: Call) -> tuple[Wire, ...]:
    """Its weights are [direction, input, gates], and have a scale per direction, or per direction and gate."""

    def weights(name: str) -> Wire:
        integers = graph.transpose(node.wire(name), (0, 2, 1))
        scale, zero = (node.wire(f"{name}_{part}") for part in ("scale", "zero_point"))
        shape = (integers.shape[0], -1, 1)
        return Grid(graph.reshape(scale, shape), graph.reshape(zero, shape)).dequantize(integers)

    return node.delegate("LSTM", [node.inputs[0], weights("W"), weights("R"), *node.inputs[3:8]])
