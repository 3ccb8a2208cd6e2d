"""Pointwise operations. NNEF broadcasts by adding axes at the end, where NumPy adds them in front."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from pulsejit.formats import functions
from pulsejit.formats.nnef.interpreter import OPERATIONS, Interpreter, operation
from pulsejit.formats.nnef.values import is_dim, promoted
from pulsejit.graph import Wire, dims
from pulsejit.graph.compute import Map
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import BOOL, FLOAT
from pulsejit.graph.pointwise import FUNCTIONS

Number = Dim | float

# The operations that are one function of `pulsejit.graph.pointwise`; the writer uses the first of each.
_SAME_NAMES = (
    "add sub mul div pow min max and or not neg abs sign sqrt floor ceil exp log tanh sigmoid sin cos"
)
FUNCTION_OF = {name: name for name in [*_SAME_NAMES.split(), "atan"]} | {
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "tract_core_xor": "xor",
    "tract_core_erf": "erf",
    "tract_core_is_nan": "isnan",
    "tract_core_round_even": "round",
    "tract_core_bitand": "and",
    "tract_core_bitor": "or",
    "tract_core_bitxor": "xor",
    "tract_core_bitnot": "not",
}


def _quotient(a: Number, b: Number) -> Number:
    if isinstance(a, float) or isinstance(b, float):
        return float(np.float64(a) / b)
    if isinstance(a, int) and isinstance(b, int) and a * b < 0:
        return -(-a // b)
    return dims.floordiv(a, b)


_ON_DIMS: dict[str, Callable[[Number, Number], Number]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _quotient,
    "min": dims.minimum,
    "max": dims.maximum,
}


def aligned(nnef: Interpreter, *wires: Wire) -> list[Wire]:
    rank = max(wire.rank for wire in wires)
    return [nnef.graph.unsqueeze(wire, *range(wire.rank, rank)) for wire in wires]


def _tract_dtype(nnef: Interpreter, a: Wire, b: Wire) -> np.dtype | None:
    """tract casts a constant operand to the type of the other one. None if neither gives way."""
    varying = [wire for wire in (a, b) if wire.value is None and nnef.lengths.of(wire) is None]
    if len(varying) != 1 or varying[0].dtype == BOOL or a.dtype == b.dtype:
        return None
    leading, constant = (a, b) if varying[0] is a else (b, a)
    # Of two constants, only a single number gives way.
    if dims.product(constant.shape) != 1 and nnef.graph.constant_value(leading) is not None:
        return None
    return leading.dtype


def _operands(nnef: Interpreter, x: object, y: object, function: str) -> list[Wire]:
    a, b = nnef.tensor(x), nnef.tensor(y)
    dtype = promoted([a, b])
    # Integers of any width compare by their values.
    by_value = function == "where" or (FUNCTIONS[function].test and dtype.kind != "f")
    if nnef.source.tract and not by_value:
        dtype = _tract_dtype(nnef, a, b) or dtype
    return [nnef.tensor(x, dtype), nnef.tensor(y, dtype)]


def _is_one(x: Wire) -> bool:
    return x.value is not None and x.value.size == 1 and x.value.item() == 1


def _binary(function: str) -> Callable[..., Wire | Number]:
    def apply(nnef: Interpreter, x: object, y: object) -> Wire | Number:
        if function in _ON_DIMS and is_dim(x) and is_dim(y):
            return dims.dim(_ON_DIMS[function](x, y))
        if function in ("add", "sub", "mul", "div") and {type(x), type(y)} <= {int, float}:
            return _ON_DIMS[function](x, y)
        a, b = aligned(nnef, *_operands(nnef, x, y, function))
        if function == "sub" and a.op == Map("exp") and _is_one(b) and not nnef.source.own:
            return nnef.graph.map("expm1", *a.node.inputs)  # how tract spells the low half of an ELU
        return nnef.graph.map(function, a, b)

    return apply


def _floating(x: Wire) -> Wire:
    return x if x.dtype.kind == "f" else x.graph.cast(x, FLOAT)


def _apply(function: str, x: Wire) -> Wire:
    if function in ("floor", "ceil", "round") and x.dtype.kind != "f":
        return x
    return x.graph.map(function, _floating(x) if FUNCTIONS[function].kinds == "f" else x)


def _unary(function: Callable[[Wire], Wire]) -> Callable[..., Wire]:
    def apply(nnef: Interpreter, x: Wire) -> Wire:
        return function(x)

    return apply


def _of_floats(function: Callable[[Wire], Wire]) -> Callable[[Wire], Wire]:
    return lambda x: function(_floating(x))


_COMPOSED: dict[str, Callable[[Wire], Wire]] = {
    "copy": lambda x: x,
    "sqr square": lambda x: x * x,
    "rcp recip": lambda x: 1 / _floating(x),
    "rsqr": lambda x: 1 / (x * x),
    "rsqrt": lambda x: 1 / _apply("sqrt", x),
    "log2": lambda x: _apply("log", x) / math.log(2),
    **{name: _of_floats(function) for name, function in functions.TRIGONOMETRY.items()},
    "relu": functions.relu,
    "softplus": _of_floats(functions.softplus),
    "gelu": _of_floats(partial(functions.swish, alpha=1.702)),  # the approximation by which NNEF defines it
    "tract_core_gelu_exact": _of_floats(functions.gelu),
    "silu tract_core_silu tract_transformers_silu": _of_floats(functions.swish),
    "tract_core_hard_swish": _of_floats(functions.hard_swish),
}

for _name, _function in FUNCTION_OF.items():
    _arity = FUNCTIONS[_function].arity
    OPERATIONS[_name] = _binary(_function) if _arity == 2 else _unary(partial(_apply, _function))
for _names, _composed in _COMPOSED.items():
    operation(*_names.split())(_unary(_composed))


@operation()
def gt(nnef: Interpreter, x: object, y: object) -> Wire:
    return nnef.tensor(nnef.apply("lt", y, x))


@operation()
def ge(nnef: Interpreter, x: object, y: object) -> Wire:
    return nnef.tensor(nnef.apply("le", y, x))


@operation()
def ne(nnef: Interpreter, x: object, y: object) -> Wire:
    return ~nnef.tensor(nnef.apply("eq", x, y))


@operation("round")
def round_(nnef: Interpreter, x: Wire) -> Wire:
    """Halves go up by the specification, and away from zero in tract."""
    if x.dtype.kind != "f":
        return x
    nearest = _apply("round", x)
    halves = nnef.graph.map("equal", _apply("abs", x - nearest), 0.5)
    return nnef.graph.where(halves, x + _apply("sign", x) / 2 if nnef.source.tract else x + 0.5, nearest)


@operation()
def select(nnef: Interpreter, condition: Wire, true_value: object, false_value: object) -> Wire:
    branches = _operands(nnef, true_value, false_value, "where")
    return nnef.graph.where(*aligned(nnef, nnef.graph.cast(condition, BOOL), *branches))


@operation()
def clamp(nnef: Interpreter, x: object, a: object, b: object) -> Wire:
    return nnef.tensor(nnef.apply("max", nnef.apply("min", x, b), a))


@operation("prelu", "leaky_relu")
def prelu(nnef: Interpreter, x: Wire, alpha: object) -> Wire:
    return select(nnef, x < 0, nnef.apply("mul", x, alpha), x)


@operation()
def elu(nnef: Interpreter, x: Wire, alpha: float = 1.0) -> Wire:
    if alpha != 1:
        nnef.refuse_for_tract("alpha on elu")
    return functions.elu(x, alpha)


@operation()
def selu(nnef: Interpreter, x: Wire, alpha: float = 1.67326319, lambda_: float = 1.05070102) -> Wire:
    return functions.elu(x, alpha) * lambda_


@operation()
def softabs(nnef: Interpreter, x: Wire, epsilon: float) -> Wire:
    return _apply("sqrt", x * x + epsilon)


@operation()
def add_n(nnef: Interpreter, x: list[Wire]) -> Wire:
    return reduce(operator.add, aligned(nnef, *x)) if x else nnef.tensor(0.0)


@operation("tract_core_gelu_approx", "tract_transformers_gelu_approx")
def gelu_approx(nnef: Interpreter, input: Wire, fast_impl: bool = False) -> Wire:
    return functions.tanh_gelu(input, cubic=not fast_impl)


@operation()
def tract_core_pow_const(nnef: Interpreter, input: Wire, exponent: float) -> Wire:
    return input**exponent


@operation()
def tract_core_is_inf(
    nnef: Interpreter, input: Wire, detect_positive: bool = True, detect_negative: bool = True
) -> Wire:
    high, low = (nnef.graph.map("equal", _floating(input), limit) for limit in (math.inf, -math.inf))
    return (high & detect_positive) | (low & detect_negative)
