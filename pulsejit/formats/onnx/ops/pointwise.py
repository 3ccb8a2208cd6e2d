"""Arithmetic, activations and casts."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.formats import functions
from pulsejit.formats.onnx.call import RULES, Call, rule
from pulsejit.formats.onnx.storage import dtype_of
from pulsejit.formats.onnx.target import Value
from pulsejit.graph import Graph, Wire
from pulsejit.graph.op import DOUBLE
from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.graph.ranges import value_range


def _apply(function: str, graph: Graph, node: Call) -> Wire:
    return graph.map(function, *node.wires())


def _fold(function: str, graph: Graph, node: Call) -> Wire:
    return reduce(partial(graph.map, function), node.wires())


_ALIASES = {
    "Expm1": "expm1",
    "Log1p": "log1p",
    **{f"Bitwise{n.title()}": n for n in ("and", "or", "xor", "not")},
}
RULES.update({function.onnx: partial(_apply, name) for name, function in FUNCTIONS.items() if function.onnx})
RULES.update({op: partial(_apply, name) for op, name in _ALIASES.items()})
RULES.update({op: partial(_fold, name) for op, name in {"Sum": "add", "Min": "min", "Max": "max"}.items()})


def as_float(graph: Graph, x: Wire) -> Wire:
    """Integers as float64, for an op that computes in floats and then truncates its result."""
    return x if x.dtype.kind == "f" else graph.cast(x, DOUBLE)


def _shrink(x: Wire, bias: float, lambd: float) -> Wire:
    graph = x.graph
    real = as_float(graph, x)
    shrunk = graph.where(real < -lambd, real + bias, graph.where(real > lambd, real - bias, 0))
    return graph.cast(shrunk, x.dtype)


def _gelu(x: Wire, approximate: str) -> Wire:
    if approximate not in ("none", "tanh"):
        raise ModelError(f"approximate={approximate!r} is not supported")
    return functions.gelu(x) if approximate == "none" else functions.tanh_gelu(x)


# Functions of one tensor. Their further parameters are the op's attributes.
UNARY: dict[str, Callable[..., Wire]] = {
    **{name.title(): function for name, function in functions.TRIGONOMETRY.items()},
    "Celu": lambda x, alpha: x.graph.where(x > 0, x, x.graph.map("expm1", x / alpha) * alpha),
    "Elu": functions.elu,
    "Gelu": _gelu,
    "HardSigmoid": lambda x, alpha, beta: x.graph.clip(x * alpha + beta, 0, 1),
    "HardSwish": functions.hard_swish,
    "LeakyRelu": functions.leaky_relu,
    "Mish": lambda x: x * x.graph.map("tanh", functions.softplus(x)),
    "Reciprocal": lambda x: 1 / x,
    "Relu": functions.relu,
    "Selu": lambda x, alpha, gamma: functions.elu(x, alpha) * gamma,
    "Shrink": _shrink,
    "Softplus": functions.softplus,
    "Softsign": functions.softsign,
    "Swish": functions.swish,
    "ThresholdedRelu": lambda x, alpha: x.graph.where(x > alpha, x, 0),
}


@rule(*UNARY)
def unary(graph: Graph, node: Call) -> Wire:
    return UNARY[node.op](node.wire(), **node.attributes)


@rule("SwiGLU", "GeGLU")
def gated(graph: Graph, node: Call) -> Wire:
    activation = UNARY["Swish" if node.op == "SwiGLU" else "Gelu"]
    return activation(node.wire(0), **node.attributes) * node.wire(1)


@rule("Greater", "GreaterOrEqual")
def greater(graph: Graph, node: Call) -> Wire:
    return graph.map("less" if node.op == "Greater" else "less_equal", node.wire(1), node.wire(0))


@rule("Mean")
def mean(graph: Graph, node: Call) -> Wire:
    return _fold("add", graph, node) / len(node.inputs)


@rule("Mod")
def mod(graph: Graph, node: Call) -> Wire:
    return _apply("fmod" if node["fmod"] else "mod", graph, node)


@rule("Pow")
def power(graph: Graph, node: Call) -> Wire:
    base, exponent = node.wires()
    dtype = DOUBLE if base.dtype.kind != "f" and exponent.dtype.kind == "f" else base.dtype
    return graph.cast(graph.cast(base, dtype) ** graph.cast(exponent, dtype), base.dtype)


@rule("PRelu")
def prelu(graph: Graph, node: Call) -> Wire:
    return functions.leaky_relu(*node.wires())


@rule("Clip")
def clip(graph: Graph, node: Call) -> Wire:
    """A bound that is left out is the last finite number, so it matters only where `x` can be infinite."""
    x = node.wire()
    for end, function, infinity in (("min", "max", -math.inf), ("max", "min", math.inf)):
        if node.has(end):
            x = graph.map(function, x, graph.cast(node.wire(end), x.dtype))
        elif x.dtype.kind == "f" and (x not in graph.data_free() or infinity in value_range(x)):
            x = graph.map(function, x, getattr(np.finfo(x.dtype), end))
    return x


@rule("BitShift")
def bit_shift(graph: Graph, node: Call) -> Wire:
    x, places = node.wires()
    factor = 2**places  # zero once every bit is shifted out
    if node.choice("direction", "LEFT", "RIGHT") == "LEFT":
        return x * factor
    negative = x < 0  # its bits are inverted around the division, so that ones are shifted in
    shifted = graph.where(graph.map("equal", factor, 0), 0, graph.where(negative, ~x, x) / factor)
    return graph.where(negative, ~shifted, shifted)


@rule("IsInf")
def is_inf(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    ends = [sign * math.inf for sign, name in ((1, "positive"), (-1, "negative")) if node[f"detect_{name}"]]
    return reduce(partial(graph.map, "or"), [graph.map("equal", x, end) for end in ends or [math.nan]])


@rule("Cast")
def cast(graph: Graph, node: Call) -> Wire:
    return graph.cast(node.wire(), dtype_of(node["to"]))


@rule("CastLike")
def cast_like(graph: Graph, node: Call) -> Wire:
    return graph.cast(node.wire(0), node.wire(1).dtype)


@rule("Identity")
def identity(graph: Graph, node: Call) -> Value | None:
    return node.inputs[0]


@rule("Dropout")
def dropout(graph: Graph, node: Call) -> tuple[Wire, Wire]:
    if node.has("training_mode") and node.constant("training_mode").any():
        raise ModelError("Dropout is in training mode: export the model after calling eval()")
    return node.wire(), graph.full(node.shape(), True, bool)
