"""Pointwise operators, reductions, and the Fourier transform."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import tflite

from pulsejit.errors import ModelError
from pulsejit.formats import functions
from pulsejit.formats.tflite.interpreter import Call, Complex, rule
from pulsejit.graph import Graph, Wire, dsp
from pulsejit.graph.builder import axis_of

_NORM_FLOOR = 1e-6


def _mapped(function: str, *operands: Wire) -> Wire:
    return operands[0].graph.map(function, *operands)


def _atan2(y: Wire, x: Wire) -> Wire:
    graph = y.graph
    quadrant = graph.where(x < 0, graph.where(y < 0, graph.const(-math.pi), math.pi), 0)
    on_axis = graph.map("sign", y) * (math.pi / 2)
    return graph.where(graph.map("equal", x, 0), on_axis, graph.map("atan", y / x) + quadrant)


_NAMED = {
    "ABS": "abs", "ADD": "add", "BITWISE_XOR": "xor", "CEIL": "ceil", "COS": "cos", "DIV": "div",
    "EQUAL": "equal", "EXP": "exp", "FLOOR": "floor", "FLOOR_DIV": "floordiv", "FLOOR_MOD": "mod",
    "LESS": "less", "LESS_EQUAL": "less_equal", "LOG": "log", "LOGICAL_AND": "and", "LOGICAL_NOT": "not",
    "LOGICAL_OR": "or", "LOGISTIC": "sigmoid", "MAXIMUM": "max", "MINIMUM": "min", "MUL": "mul", "NEG": "neg",
    "POW": "pow", "ROUND": "round", "SELECT_V2": "where", "SIGN": "sign", "SIN": "sin", "SQRT": "sqrt",
    "SUB": "sub", "TANH": "tanh",
}  # fmt: skip
_POINTWISE: dict[str, Callable[..., Wire]] = {
    **{name: partial(_mapped, function) for name, function in _NAMED.items()},
    "ADD_N": lambda *terms: reduce(operator.add, terms),
    "ATAN2": _atan2,
    "DEQUANTIZE": lambda x: x,
    "ELU": lambda x: functions.elu(x, 1),
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "HARD_SWISH": functions.hard_swish,
    "NOT_EQUAL": lambda a, b: ~_mapped("equal", a, b),
    "PRELU": functions.leaky_relu,
    "QUANTIZE": lambda x: x,  # every result is rounded to its tensor's grid
    "RELU": functions.relu,
    "RELU6": lambda x: x.graph.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: x.graph.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: x.graph.clip(x, -1, 1),
    "RSQRT": lambda x: 1 / _mapped("sqrt", x),
    "SQUARE": lambda x: x * x,
    "SQUARED_DIFFERENCE": lambda a, b: _POINTWISE["SQUARE"](a - b),
    "ZEROS_LIKE": lambda x: x.graph.full(x.shape, 0, x.dtype),
}
_FUSED = {
    getattr(tflite.ActivationFunctionType, name): name for name in ("RELU", "RELU_N1_TO_1", "RELU6", "TANH")
}
_REDUCTIONS = {
    "MEAN": "mean", "REDUCE_ALL": "min", "REDUCE_ANY": "max", "REDUCE_MAX": "max", "REDUCE_MIN": "min",
    "REDUCE_PROD": "prod", "SUM": "sum",
}  # fmt: skip


def activated(x: Wire, call: Call) -> Wire:
    """Apply the activation that is fused into an operator."""
    code = call.option("FusedActivationFunction")
    if code and code not in _FUSED:
        raise ModelError(f"the fused activation number {code} is not supported")
    if _FUSED.get(code) == "TANH" and not call.operator.name.endswith(("LSTM", "RNN", "SVDF")):
        raise ModelError("a fused TANH is not supported here: the file asks for it, but LiteRT leaves it out")
    return _POINTWISE[_FUSED[code]](x) if code else x


@rule(*_POINTWISE)
def pointwise(graph: Graph, call: Call) -> Wire:
    return activated(_POINTWISE[call.operator.name](*call.wires()), call)


@rule("SELECT")
def select(graph: Graph, call: Call) -> Wire:
    """Unlike in SELECT_V2, a vector of conditions lies along the first axis."""
    condition, chosen, otherwise = call.wires()
    return graph.where(
        graph.along(condition, 0, chosen.rank) if condition.rank == 1 else condition, chosen, otherwise
    )


@rule("LEAKY_RELU")
def leaky_relu(graph: Graph, call: Call) -> Wire:
    return functions.leaky_relu(call.wire(), call.number("Alpha"))


@rule("GELU")
def gelu(graph: Graph, call: Call) -> Wire:
    return (functions.tanh_gelu if call.option("Approximate") else functions.gelu)(call.wire())


@rule("CAST")
def cast(graph: Graph, call: Call) -> Wire:
    if call.tensor(0).quantisation or call.output.quantisation:
        raise ModelError("a cast of quantised values is not supported")
    return graph.cast(call.wire(), call.output.dtype)


@rule(*_REDUCTIONS)
def reduction(graph: Graph, call: Call) -> Wire:
    x = call.wire()
    axes = {axis_of(axis, x.rank) for axis in call.integers(1)}
    return graph.reduce(_REDUCTIONS[call.operator.name], x, axes, bool(call.option("KeepDims")))


@rule("ARG_MAX", "ARG_MIN")
def position(graph: Graph, call: Call) -> Wire:
    x = call.wire()
    axis = axis_of(call.integer(1), x.rank)
    found = functions.position_of("max" if call.operator.name == "ARG_MAX" else "min", x, axis)
    return graph.cast(graph.squeeze(found, axis), call.output.dtype)


@rule("CUMSUM")
def cumsum(graph: Graph, call: Call) -> Wire:
    x, axis, reverse = call.wire(), call.integer(1), bool(call.option("Reverse"))
    if call.option("Exclusive"):
        x = graph.pad(x, axis, -1, 1) if reverse else graph.pad(x, axis, 1, -1)
    return graph.cumsum(x, axis, reverse)


@rule("SOFTMAX")
def softmax(graph: Graph, call: Call) -> Wire:
    beta = call.number("Beta")
    return graph.softmax(call.wire() if beta == 1 else call.wire() * beta)


@rule("LOG_SOFTMAX")
def log_softmax(graph: Graph, call: Call) -> Wire:
    shifted = call.wire() - graph.reduce("max", call.wire(), [-1])
    return shifted - graph.map("log", graph.reduce("sum", graph.map("exp", shifted), [-1]))


@rule("L2_NORMALIZATION")
def l2_normalization(graph: Graph, call: Call) -> Wire:
    x = call.wire()
    return x / graph.map("max", graph.map("sqrt", graph.reduce("sum", x * x, [-1])), _NORM_FLOOR)


@rule("RFFT2D")
def rfft2d(graph: Graph, call: Call) -> Complex:
    """The converter spells a transform of one axis as one of two, with a height of 1."""
    x, (height, width) = call.wire(), call.integers(1)
    if height != 1:
        raise ModelError(
            f"a transform of {height} by {width} is not supported: only its last axis may be long"
        )
    row = graph.pad(graph.slice(x, -2, 0, 1), -1, 0, width - x.shape[-1])
    return Complex(*dsp.parts(graph.rfft(row)))


@rule("REAL", "IMAG", "COMPLEX_ABS")
def from_complex(graph: Graph, call: Call) -> Wire:
    z = call.value(0)
    if not isinstance(z, Complex):
        raise ModelError("its input is not complex")
    if call.operator.name == "COMPLEX_ABS":
        return graph.map("sqrt", z.real * z.real + z.imaginary * z.imaginary)
    return z.real if call.operator.name == "REAL" else z.imaginary
