"""Ops with static scales. Each dequantises its operands, applies the float op, and quantises the result."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule, runtime_rule
from pulsejit.formats.onnx.ops.convolution import CONV_ATTRIBUTES, POOL_ATTRIBUTES
from pulsejit.formats.onnx.storage import dtype_of
from pulsejit.formats.quantisation import Grid
from pulsejit.graph import Graph, Wire, dims

# The ranges of the integers that a graph holds in a wider type.
_NARROW = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1), "UINT2": (0, 3)}


def grid_of(node: Call, scale: int | str, zero: int | str, axis: int | None = None) -> Grid:
    return Grid(node.wire(scale), node.optional(zero) or 0, axis=axis)


def _operand(node: Call, position: int, axis: int | None = None) -> Wire:
    """The input at `position`, dequantised by the scale and the zero point that follow it."""
    return grid_of(node, position + 1, position + 2, axis).dequantize(node.wire(position))


def _result(node: Call, y: Wire, position: int, like: int = 0) -> Wire:
    """Quantised by the scale at `position`. With no zero point after that, it has the type of the input `like`."""
    zero = node.optional(position + 1)
    dtype = (zero or node.wire(like)).dtype
    return Grid.of(dtype, node.wire(position), zero or 0).quantize(y, dtype)


def _converted(node: Call, grid: Grid, convert: Callable[[Grid, Wire], Wire]) -> Wire:
    """Applies `grid` to the first input. With `block_size`, each block along the axis has its own scale."""
    x, block = node.wire(), node.get("block_size")
    if not block:
        return convert(replace(grid, axis=node["axis"] if node.has("axis") else 1), x)
    graph, axis = x.graph, node.axis(x.rank)
    extent = x.shape[axis]
    blocks = graph.split_axis(graph.pad(x, axis, 0, dims.mod(-extent, block)), axis, -1, block)
    scale, zero = (graph.with_rank(graph.wire(value), x.rank) for value in (grid.scale, grid.zero))
    grid = replace(grid, scale=graph.unsqueeze(scale, axis + 1), zero=graph.unsqueeze(zero, axis + 1))
    return graph.slice(graph.merge_axes(convert(grid, blocks), axis), axis, 0, extent)


@rule("DequantizeLinear")
@runtime_rule("DequantizeLinear", "x x_scale x_zero_point?", axis=1)
def dequantize(graph: Graph, node: Call) -> Wire:
    return _converted(node, grid_of(node, 1, 2), Grid.dequantize)


@rule("QuantizeLinear")
@runtime_rule("QuantizeLinear", "x y_scale y_zero_point?", axis=1)
def quantize(graph: Graph, node: Call) -> Wire:
    zero = node.optional(2)
    code = node.get("output_dtype") or (node.stored_types[2] if zero else TensorProto.UINT8)
    dtype = zero.dtype if zero else dtype_of(code, stored=True)
    if dtype.kind == "f":
        raise ModelError("signals quantised to float8 or float4 are not supported: quantise to integers")
    grid = Grid.of(dtype, node.wire(1), zero or 0)
    low, high = _NARROW.get(TensorProto.DataType.Name(code), (grid.low, grid.high))
    return _converted(node, replace(grid, low=low, high=high), lambda grid, x: grid.quantize(x, dtype))


def _with_channels_first(node: Call, x: Wire, compute: Callable[[Wire], Wire]) -> Wire:
    if not node.get("channels_last"):
        return compute(x)
    return x.graph.move_axis(compute(x.graph.move_axis(x, -1, 1)), 1, -1)


def _bias(node: Call, position: int, scales: tuple[int, int]) -> Wire | None:
    """An int32 bias is in the units of the product: those of its operands' `scales`, multiplied."""
    bias = node.optional(position)
    return bias and Grid(node.wire(scales[0]) * node.wire(scales[1])).dequantize(bias)


@rule("QLinearConv")
@runtime_rule(
    "QLinearConv", "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?",
    **CONV_ATTRIBUTES, channels_last=0,
)  # fmt: skip
def conv(graph: Graph, node: Call) -> Wire:
    weights, bias = _operand(node, 3, axis=0), _bias(node, 8, (1, 4))
    y = _with_channels_first(node, _operand(node, 0), lambda x: node.delegate("Conv", [x, weights, bias]))
    return _result(node, y, 6)


@rule("QLinearMatMul")
def matmul(graph: Graph, node: Call) -> Wire:
    return _result(node, graph.matmul(_operand(node, 0, axis=-2), _operand(node, 3, axis=-1)), 6)


@runtime_rule(
    "QGemm", "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?",
    alpha=1.0, transA=0, transB=0,
)  # fmt: skip
def gemm(graph: Graph, node: Call) -> Wire:
    """The bias is scaled by alpha too. Without `y_scale`, the result is a float."""
    operands = [_operand(node, 0), _operand(node, 3, axis=0 if node["transB"] else 1), _bias(node, 6, (1, 4))]
    y = node.delegate("Gemm", operands, {**node.attributes, "beta": node["alpha"]})
    return _result(node, y, 7) if node.has("y_scale") else y


_ONE_OPERAND = "X X_scale X_zero_point? Y_scale Y_zero_point?"
_TWO_OPERANDS = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?"


@runtime_rule("QLinearAdd", _TWO_OPERANDS)
@runtime_rule("QLinearMul", _TWO_OPERANDS)
def binary(graph: Graph, node: Call) -> Wire:
    y = node.delegate(node.op.removeprefix("QLinear"), [_operand(node, 0), _operand(node, 3)])
    return _result(node, y, 6)


@runtime_rule("QLinearLeakyRelu", _ONE_OPERAND, alpha=0.01)
@runtime_rule("QLinearSigmoid", _ONE_OPERAND)
@runtime_rule("QLinearSoftmax", _ONE_OPERAND, axis=-1, opset=13)
@runtime_rule("QLinearGlobalAveragePool", _ONE_OPERAND, channels_last=0)
@runtime_rule("QLinearAveragePool", _ONE_OPERAND, **POOL_ATTRIBUTES, channels_last=0)
def unary(graph: Graph, node: Call) -> Wire:
    def compute(x: Wire) -> Wire:
        return node.delegate(node.op.removeprefix("QLinear"), [x], opset=max(node.get("opset", 13), 11))

    return _result(node, _with_channels_first(node, _operand(node, 0), compute), 3)


@runtime_rule("QLinearConcat", "Y_scale Y_zero_point X X_scale X_zero_point rest*", axis=int)
def concat(graph: Graph, node: Call) -> Wire:
    pieces = [_result(node, _operand(node, position), 0) for position in range(2, len(node.inputs), 3)]
    return graph.concat(pieces, node["axis"])


@runtime_rule("QLinearWhere", "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point")
def where(graph: Graph, node: Call) -> Wire:
    return _result(node, graph.where(node.wire(0), _operand(node, 1), _operand(node, 4)), 7)


def _unpacked(packed: np.ndarray, rows: int, bits: int) -> np.ndarray:
    """The integers in each row of bytes, from the low bits up."""
    fields = packed.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
    return (fields & (2**bits - 1)).reshape(rows, -1)


@runtime_rule(
    "MatMulNBits", "A B scales zero_points? g_idx? bias?",
    K=int, N=int, bits=4, block_size=int, accuracy_level=0, weight_prepacked=0,
)  # fmt: skip
def matmul_by_blocks(graph: Graph, node: Call) -> Wire:
    """Each of the N columns has K packed weights, with a scale and a zero point for each block of them."""
    bits, columns = node.choice("bits", 4, 2, 8), node["N"]
    node.choice("weight_prepacked", 0)
    if node.has("g_idx"):
        raise ModelError("MatMulNBits with g_idx is not supported: quantise without reordering the weights")
    integers = _unpacked(node.constant("B"), columns, bits).reshape(columns, -1, node["block_size"])
    blocks = integers.shape[1]
    zero = (
        node.constant("zero_points") if node.has("zero_points") else np.full((columns, 1), 2.0 ** (bits - 1))
    )
    zero = _unpacked(zero, columns, bits)[:, :blocks] if zero.dtype == np.uint8 else zero
    grid = Grid(graph.reshape(node.wire("scales"), (columns, blocks, 1)), zero.reshape(columns, -1, 1))
    weights = graph.slice(graph.merge_axes(grid.dequantize(graph.const(integers)), 1), 1, 0, node["K"])
    return node.plus("bias", graph.matmul(node.wire("A"), graph.transpose(weights, (1, 0))))
