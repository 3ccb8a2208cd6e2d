"""The pointwise functions on exact formulas, which is how values that come from sizes and positions are followed.

An integer is a dim, a boolean is a dim that is 0 or 1, and a float is a ratio of dims. Every result holds for
every value of the symbols.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, reduce
from itertools import islice
from typing import TypeAlias

import numpy as np
import sympy

from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import BOOL

Ratio: TypeAlias = int | sympy.Expr

_MOST_PARTS = 400
_HIGHEST_POWER = 8


def of_number(number: np.generic) -> Ratio | None:
    """A NumPy scalar. A float is the simple ratio that rounds to it, if there is one."""
    value = number.item()
    if not isinstance(value, float):
        return int(value)
    if not math.isfinite(value) or abs(value) >= 1 << 62:
        return None
    for digits in range(7):
        simple = Fraction(value).limit_denominator(10**digits)
        if number.dtype.type(float(simple)) == number:
            return tidy(sympy.Rational(simple))
    return None


def has_more_parts(value: Ratio, most: int) -> bool:
    return not isinstance(value, int) and any(
        True for _ in islice(sympy.preorder_traversal(value), most, None)
    )


def tidy(value: Ratio) -> Ratio:
    """The canonical form. Raises if repeated arithmetic has made the formula too large to work with."""
    if has_more_parts(value, _MOST_PARTS):
        raise ModelError(f"a shape's formula is too large: it has more than {_MOST_PARTS} parts")
    value = dims.dim(value)
    parts = sympy.S(value).atoms(sympy.Rational, sympy.Pow)
    if any(abs(part.exp) > _HIGHEST_POWER for part in parts if part.is_Pow):
        raise ModelError(f"a shape's formula is too large: it has a power above {_HIGHEST_POWER}")
    if any(max(abs(part.p), part.q) > 1 << 63 for part in parts if part.is_Rational):
        raise ModelError("a shape's formula is too large: it overflows 64 bits")
    return value


def ratio(a: Ratio, b: Ratio) -> Ratio:
    if b == 0:
        raise ModelError("a dimension is divided by zero")
    quotient = sympy.S.One * a / b
    return tidy(quotient if sympy.S(b).is_Rational else sympy.cancel(quotient))


@lru_cache(maxsize=4096)
def fraction(value: Ratio) -> tuple[Dim, Dim]:
    """Numerator and denominator."""
    if isinstance(value, int):
        return value, 1
    if not value.has(sympy.Pow):  # no symbol divides it, which is usual, and far quicker
        value = dims.dim(value)
        common = math.lcm(*(factor.q for factor in sympy.S(value).as_coefficients_dict().values()))
        return dims.dim(value * common), common
    above, below = sympy.fraction(sympy.together(value))
    return dims.dim(above), dims.dim(below)


def signed_like(value: Ratio) -> Dim:
    """A dim with the sign of `value`."""
    above, below = fraction(value)
    return above if dims.bounds(below)[0] >= 0 else dims.dim(above * below)


def floor(value: Ratio) -> Dim:
    return dims.floordiv(*fraction(value))


def ceil(value: Ratio) -> Dim:
    return dims.dim(-floor(-value)) if dims.symbols(fraction(value)[1]) else dims.ceildiv(*fraction(value))


def truncate(value: Ratio, long: bool = False) -> Dim:
    """Round toward zero. With `long`, the result holds only where the sign is that of long signals."""
    above, below = fraction(value)
    if below == 1:
        return above
    low, high = dims.bounds(signed_like(value), long)
    if low >= 0 or high <= 0:
        return floor(value) if low >= 0 else ceil(value)
    # The floor is the nearer to zero above it, and the ceiling below.
    return dims.maximum(floor(value), dims.minimum(ceil(value), 0))


def rounded(value: Ratio) -> Dim:
    """Round to the nearest integer, and ties to the even one."""
    above, below = fraction(value)
    up = dims.floordiv(2 * above + below, 2 * below)
    odd_tie = 1 - dims.minimum(1, dims.mod(2 * above - below, 4 * below))
    return dims.dim(up - odd_tie)


def less(a: Ratio, b: Ratio) -> Dim:
    gap = signed_like(b - a)
    low, high = dims.bounds(gap)
    return 1 if low > 0 else 0 if high <= 0 else dims.minimum(1, dims.maximum(0, gap))


def differs(a: Ratio, b: Ratio) -> Dim:
    return dims.dim(less(a, b) + less(b, a))


def minimum(*values: Ratio) -> Ratio:
    return reduce(lambda a, b: _picked(dims.minimum, a, b), values)


def maximum(*values: Ratio) -> Ratio:
    return reduce(lambda a, b: _picked(dims.maximum, a, b), values)


def _picked(pick: Callable[[Dim, Dim], Dim], a: Ratio, b: Ratio) -> Ratio:
    (p, q), (r, s) = fraction(a), fraction(b)
    sign = 1 - 2 * less(q * s, 0)
    return ratio(pick(sign * p * s, sign * r * q), sign * q * s)


def where(condition: Dim, chosen: Ratio, otherwise: Ratio) -> Ratio:
    return otherwise + condition * (chosen - otherwise)


def cast(value: Ratio, dtype: np.dtype, long: bool = False) -> Ratio:
    return differs(value, 0) if dtype == BOOL else value if dtype.kind == "f" else truncate(value, long)


# By the names of `pointwise.FUNCTIONS`. The result is then cast to its type, which makes "div" truncate integers.
FUNCTIONS: dict[str, Callable[..., Ratio | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": ratio,
    "floordiv": lambda a, b: floor(ratio(a, b)),
    "mod": lambda a, b: a - b * floor(ratio(a, b)),
    "fmod": lambda a, b: a - b * truncate(ratio(a, b)),
    "pow": lambda a, b: a**b if isinstance(b, int) and 0 <= b <= 4 else None,
    "min": minimum,
    "max": maximum,
    "neg": operator.neg,
    "abs": lambda a: maximum(a, -a),
    "sign": lambda a: less(0, a) - less(a, 0),
    "floor": floor,
    "ceil": ceil,
    "round": rounded,
    "equal": lambda a, b: 1 - differs(a, b),
    "less": less,
    "less_equal": lambda a, b: 1 - less(b, a),
    "where": where,
}
# These are for booleans only: on integers, the same names work bit by bit.
LOGIC: dict[str, Callable[..., Ratio | None]] = {
    "not": lambda a: 1 - a,
    "and": dims.minimum,
    "or": dims.maximum,
    "xor": lambda a, b: dims.maximum(a, b) - dims.minimum(a, b),
}


def apply(function: str, dtype: np.dtype, *operands: Ratio) -> Ratio | None:
    """A pointwise function whose result is of `dtype`; None if it has no exact form."""
    known = FUNCTIONS.get(function) or (LOGIC.get(function) if dtype == BOOL else None)
    result = known(*operands) if known else None
    if result is None:
        return None
    return tidy(result if dtype == BOOL else cast(tidy(result), dtype))
