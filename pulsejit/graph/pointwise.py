"""Every pointwise function: its types, its NumPy reference, its native recipe and its ONNX name.

A recipe takes a namespace `m` of machine operations (`recipes.Operations`) and vectors that
have the usual operators. Calling `m.tanh(x)` applies another entry of this table. A function
without a recipe is itself a machine operation. The transcendental recipes are in `series`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pulsejit.graph import series
from pulsejit.graph.op import BOOL, FLOAT
from pulsejit.graph.recipes import Operations, V

NUMBERS, FLOATS, BITS, ANY = "fiu", "f", "biu", "fiub"
_LARGEST_EXPONENT = 63  # of an integer. Past it or below zero, only powers of 1 and -1 are kept; others are 0


@dataclass(frozen=True)
class Function:
    arity: int
    kinds: str  # of the dtype that the operands share
    reference: Callable[..., np.ndarray]
    onnx: str | None  # the ONNX op of the same meaning, with no attributes
    recipe: Callable[..., Any] | None = None  # gives the kind of operand that it is given
    cost: int = 1  # roughly, in vector instructions
    test: bool = False  # gives booleans
    selects: bool = False  # the first operand is a boolean

    def result(self, dtypes: Sequence[np.dtype]) -> np.dtype | None:
        """The result's dtype, or None for operands that the function does not take."""
        shared = set(dtypes[self.selects :])
        if len(dtypes) != self.arity or len(shared) != 1 or (self.selects and dtypes[0] != BOOL):
            return None
        dtype = shared.pop()
        return None if dtype.kind not in self.kinds else BOOL if self.test else dtype


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return np.power(a, b)
    vanishes = ((b < 0) | (b > _LARGEST_EXPONENT)) & (np.abs(a) != 1)
    return np.where(vanishes, 0, np.power(a, b & _LARGEST_EXPONENT))


def _integer_pow(m: Operations[V], a: V, b: V) -> V:
    """By repeated squaring."""
    vanishes = ((b < 0) | (b > _LARGEST_EXPONENT)) & ~m.equal(m.abs(a), 1)
    total = m.like(1, a)
    for bit in range(_LARGEST_EXPONENT.bit_length()):
        total = m.where(m.equal(b & (1 << bit), 0), total, total * a)
        a = a * a
    return m.where(vanishes, 0, total)


def _pow(m: Operations[V], a: V, b: V) -> V:
    if a.dtype.kind != "f":
        return _integer_pow(m, a, b)
    size = series.power_of_positive(m, m.abs(a), b)
    is_whole, is_even = m.equal(m.floor(b), b), m.equal(m.floor(b * 0.5) * 2.0, b)
    of_negative = m.where(is_whole, m.where(is_even, size, -size), math.nan)
    return m.where(m.equal(b, 0.0) | m.equal(a, 1.0), 1.0, m.where(a < 0.0, of_negative, size))


def _floordiv(m: Operations[V], a: V, b: V) -> V:
    if a.dtype.kind == "f":
        return m.floor(a / b)
    quotient = a / b
    return m.where(~m.equal(quotient * b, a) & ((a < 0) ^ (b < 0)), quotient - 1, quotient)


def _fmod(m: Operations[V], a: V, b: V) -> V:
    if a.dtype.kind != "f":
        return a - a / b * b
    rest, divisor = m.double(m.abs(a)), m.double(m.abs(b))
    for _ in range(2):  # each round takes off 53 bits of the quotient
        rest = m.fma(-m.trunc(rest / divisor), divisor, rest)
    rest = m.where(rest < 0.0, rest + divisor, rest)  # the quotient was rounded up
    return m.where(m.abs(a) < m.abs(b), a, m.copysign(m.like(rest, a), a))  # an infinite divisor leaves `a`


def _mod(m: Operations[V], a: V, b: V) -> V:
    rest = m.fmod(a, b)
    return m.where(~m.equal(rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _sign(m: Operations[V], x: V) -> V:
    return m.where(x > 0, 1, m.where(x < 0, -1, x))


FUNCTIONS: dict[str, Function] = {
    "add": Function(2, NUMBERS, np.add, "Add"),
    "sub": Function(2, NUMBERS, np.subtract, "Sub"),
    "mul": Function(2, NUMBERS, np.multiply, "Mul"),
    "div": Function(2, NUMBERS, _divide, "Div", cost=6),  # integers round toward zero
    "floordiv": Function(2, NUMBERS, np.floor_divide, None, _floordiv, 10),
    "mod": Function(2, NUMBERS, np.mod, None, _mod, 24),
    "fmod": Function(2, NUMBERS, np.fmod, None, _fmod, 20),
    "pow": Function(2, NUMBERS, _power, "Pow", _pow, 50),
    "min": Function(2, ANY, np.minimum, "Min"),
    "max": Function(2, ANY, np.maximum, "Max"),
    "neg": Function(1, NUMBERS, np.negative, "Neg"),
    "abs": Function(1, NUMBERS, np.abs, "Abs"),
    "sign": Function(1, NUMBERS, np.sign, "Sign", _sign, 4),
    "sqrt": Function(1, FLOATS, np.sqrt, "Sqrt", cost=8),
    "floor": Function(1, FLOATS, np.floor, "Floor"),
    "ceil": Function(1, FLOATS, np.ceil, "Ceil"),
    "round": Function(1, FLOATS, np.rint, "Round"),
    "exp": Function(1, FLOATS, np.exp, "Exp", series.exp, 16),
    "expm1": Function(1, FLOATS, np.expm1, None, series.expm1, 16),
    "log": Function(1, FLOATS, np.log, "Log", series.log, 26),
    "log1p": Function(1, FLOATS, np.log1p, None, series.log1p, 34),
    "tanh": Function(1, FLOATS, np.tanh, "Tanh", series.tanh, 16),
    "sigmoid": Function(1, FLOATS, lambda x: 1 / (1 + np.exp(-x)), "Sigmoid", series.sigmoid, 20),
    "erf": Function(1, FLOATS, np.vectorize(math.erf, otypes=[float]), "Erf", series.erf, 18),
    "sin": Function(1, FLOATS, np.sin, "Sin", lambda m, x: series.sine(m, x, 0.0, x.dtype), 30),
    "cos": Function(1, FLOATS, np.cos, "Cos", lambda m, x: series.sine(m, x, 0.5, x.dtype), 30),
    # For a float64 angle whose sine is then narrowed: these are only as precise as float32, and as quick.
    "single_sin": Function(1, FLOATS, np.sin, None, lambda m, x: series.sine(m, x, 0.0, FLOAT), 30),
    "single_cos": Function(1, FLOATS, np.cos, None, lambda m, x: series.sine(m, x, 0.5, FLOAT), 30),
    "atan": Function(1, FLOATS, np.arctan, "Atan", series.atan, 34),
    "equal": Function(2, ANY, np.equal, "Equal", test=True),
    "less": Function(2, NUMBERS, np.less, "Less", test=True),
    "less_equal": Function(2, NUMBERS, np.less_equal, "LessOrEqual", test=True),
    "isnan": Function(1, FLOATS, np.isnan, "IsNaN", lambda m, x: ~m.equal(x, x), test=True),
    "and": Function(2, BITS, np.bitwise_and, "And"),
    "or": Function(2, BITS, np.bitwise_or, "Or"),
    "xor": Function(2, BITS, np.bitwise_xor, "Xor"),
    "not": Function(1, BITS, np.invert, "Not"),
    "where": Function(3, ANY, np.where, "Where", selects=True),
}
