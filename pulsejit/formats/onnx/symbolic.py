"""Shape arithmetic: small tensors whose items are formulas of the symbols.

An item is a dim, or in a float tensor an exact ratio of dims. A boolean is a dim that is 0 or 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import sympy

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.ratios import ceil, floor, fraction, most, truncate
from pulsejit.graph import dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import BOOL

Item = Any
MOST_ITEMS = 2 * limits.RANK  # a pair of pads for each axis
_MOST_PARTS = 400
_GROWN = 1 << 12  # the magnitude, for long signals, of a dim that grows without bound is above this


@dataclass(frozen=True, eq=False)
class Symbolic:
    items: np.ndarray  # of objects
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.items.shape


def objects(items: Sequence[Item], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def exact(number: Any) -> Item | None:
    """A NumPy scalar as an item: a float is the simple ratio that rounds to it, if there is one."""
    if number.dtype.kind != "f":
        return int(number)
    if not math.isfinite(number) or abs(number) >= 1 << 62:
        return None
    for digits in range(7):
        ratio = Fraction(float(number)).limit_denominator(10**digits)
        if number.dtype.type(float(ratio)) == number:
            return tidy(sympy.Rational(ratio))
    return None


def tidy(item: Item) -> Item:
    if not isinstance(item, int) and list(
        islice(sympy.preorder_traversal(item), _MOST_PARTS, _MOST_PARTS + 1)
    ):
        raise ModelError(f"a shape's formula has more than {_MOST_PARTS} parts")
    item = dims.dim(item)
    if isinstance(item, int) and abs(item) > 1 << 63:
        raise ModelError("shape arithmetic overflows 64 bits")
    return item


def ratio(a: Item, b: Item) -> Item:
    if b == 0:
        raise ModelError("a dimension is divided by zero")
    return tidy(sympy.cancel(sympy.S.One * a / b))


def grows(value: Dim) -> bool:
    """Whether a dim is unbounded, in either direction."""
    return dims.grows(value)


def long_minimum(a: Dim, b: Dim) -> Dim:
    """The lesser dim for long signals; a formula only where the order keeps alternating."""
    low, high = dims.bounds(a - b, long=True)
    return dims.dim(a) if high <= 0 else dims.dim(b) if low >= 0 else dims.minimum(a, b)


def long_maximum(a: Dim, b: Dim) -> Dim:
    low, high = dims.bounds(a - b, long=True)
    return dims.dim(a) if low >= 0 else dims.dim(b) if high <= 0 else dims.maximum(a, b)


def unclamped(extent: Dim) -> Dim:
    """An extent without the max(0, ..) or max(1, ..) that only keeps short signals from going negative."""
    if isinstance(extent, dims.Most):
        least, other = sorted(map(dims.dim, extent.args), key=lambda part: not isinstance(part, int))
        if least in (0, 1) and dims.bounds(other, long=True)[0] > _GROWN:
            return unclamped(other)
    return extent


def less(a: Item, b: Item) -> Dim:
    """Tests against 1 or less ask about signs and broadcasting, and are decided for long signals."""
    gap = fraction(b - a)[0]
    low, high = dims.bounds(gap, long=any(isinstance(side, int) and side <= 1 for side in (a, b)))
    return 1 if low > 0 else 0 if high <= 0 else dims.minimum(1, dims.maximum(0, gap))


def _differs(a: Item, b: Item) -> Dim:
    return less(a, b) + less(b, a)


def _pick(choose: Callable[[Dim, Dim], Dim]) -> Callable[..., Item]:
    def pair(a: Item, b: Item) -> Item:
        (p, q), (r, s) = fraction(a), fraction(b)
        return ratio(choose(p * s, r * q), q * s)

    return lambda *items: reduce(pair, items)


def _power(a: Item, b: Item) -> Item | None:
    return a**b if isinstance(b, int) and 0 <= b <= 4 else None


def _round(item: Item) -> Dim:
    above, below = fraction(item)
    up = dims.floordiv(2 * above + below, 2 * below)
    odd_tie = 1 - dims.minimum(1, dims.mod(2 * above - below, 4 * below))
    return up - odd_tie


def cast(item: Item, dtype: np.dtype) -> Item:
    return _differs(item, 0) if dtype == BOOL else item if dtype.kind == "f" else truncate(item)


def remainder(a: Item, b: Item, rounding: Callable[[Item], Dim]) -> Item:
    return a - b * rounding(ratio(a, b))


# ONNX ops on items. The result is cast to the output's type, which makes Div on integers truncate.
ARITHMETIC: dict[str, Callable[..., Item | None]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": ratio,
    "Reciprocal": lambda a: ratio(1, a),
    "Neg": lambda a: -a,
    "Sum": lambda *items: sum(items),
    "Pow": _power,
    "Floor": floor,
    "Ceil": ceil,
    "Round": _round,
}
# Those that depend on an order, which is known for lengths but not for a loop's counter.
ORDERED: dict[str, Callable[..., Item | None]] = {
    "Abs": lambda a: a * (1 - 2 * less(a, 0)),
    "Sign": lambda a: less(0, a) - less(a, 0),
    "Relu": lambda a: _pick(dims.maximum)(a, 0),
    "Min": _pick(dims.minimum),
    "Max": _pick(dims.maximum),
    "Where": lambda condition, a, b: b + condition * (a - b),
}
# Min and Max with nothing decided, for formulas of positions.
BOUNDS: dict[str, Callable[..., Item | None]] = {
    "Min": _pick(lambda a, b: -most(-a, -b)),
    "Max": _pick(most),
}
TESTS: dict[str, Callable[..., Item | None]] = {
    "Less": less,
    "Greater": lambda a, b: less(b, a),
    "LessOrEqual": lambda a, b: 1 - less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - less(a, b),
    "Equal": lambda a, b: 1 - _differs(a, b),
    "Not": lambda a: 1 - a,
    "And": dims.minimum,
    "Or": dims.maximum,
    "Xor": lambda a, b: dims.maximum(a, b) - dims.minimum(a, b),
}
