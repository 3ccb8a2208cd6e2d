"""The recipes of exp, log and their kin: each reduces its argument to a short range, then sums a series.

They are good to a few units in the last place of their operand's type, and NaN goes through all of them. Models
wait on the float32 forms, so those use the shortest fitted polynomials. The float64 forms favour plainness.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pulsejit.graph.op import DOUBLE, FLOAT
from pulsejit.graph.recipes import Operations, V

# Constants as sums of parts. All but the last are so short that their products with a whole number are exact.
_LOG_2_SINGLE = (0.693359375, -2.12194440e-4)
_LOG_2 = (0.6931471228599548, 5.7699990475432854e-08)
_PI = (3.141592502593994, 1.5099578831723193e-07, 1.078060505991553e-14, 6.564007085747001e-22)

_LOG2_E = math.log2(math.e)
_SMALLEST_NORMAL_DOUBLE = float(np.finfo(DOUBLE).smallest_normal)


def _polynomial(m: Operations[V], x: V, coefficients: Sequence[float]) -> V:
    """The coefficients are in rising powers."""
    total = m.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = m.fma(x, total, coefficient)
    return total


def _minus_multiple(m: Operations[V], x: V, count: V, parts: Sequence[float]) -> V:
    """x - count * sum(parts), which keeps its precision when the two nearly cancel."""
    for part in parts:
        x = m.fma(count, -part, x)
    return x


# Exponentials

_EXP_SINGLE = (0.49999994, 0.16666521, 0.041668389, 0.0083687100, 0.0013814613)  # (exp(r) - 1 - r) / r**2
_EXP_DOUBLE = [1 / math.factorial(k) for k in range(2, 18)]


def _exp_single(m: Operations[V], x: V, minus_one: bool = False) -> tuple[V, V]:
    """A power of two, and the factor near 1 that makes it exp(x). The power is 0 or infinite at the extremes."""
    x = m.clamp(x, -88.0, 88.8)
    exponent, power = m.nearest_power(x, _LOG2_E)
    r = _minus_multiple(m, x, exponent, _LOG_2_SINGLE)
    return power, m.fma(r * r, _polynomial(m, r, _EXP_SINGLE), r if minus_one else r + 1.0)


def _exp_double(m: Operations[V], x: V) -> tuple[V, V]:
    """`root` and `rest` with exp(x) = root * root * (1 + rest). A root stays finite where its square would not."""
    x = m.clamp(x, -750.0, 710.0)
    exponent, root = m.nearest_power(x, _LOG2_E / 2)
    r = _minus_multiple(m, x, exponent * 2.0, _LOG_2)
    return root, m.fma(r * r, _polynomial(m, r, _EXP_DOUBLE), r)


def exp(m: Operations[V], x: V) -> V:
    if x.dtype == FLOAT:
        power, factor = _exp_single(m, x)
        return power * factor
    root, rest = _exp_double(m, x)
    return m.fma(root, rest, root) * root


def expm1(m: Operations[V], x: V) -> V:
    if x.dtype == FLOAT:
        power, rest = _exp_single(m, x, minus_one=True)
        return m.where(x > 88.3, math.inf, m.fma(power, rest, power - 1.0))
    root, rest = _exp_double(m, x)
    power = root * root
    return m.where(x > 700.0, m.fma(root, rest, root) * root, m.fma(power, rest, power - 1.0))


def sigmoid(m: Operations[V], x: V) -> V:
    if x.dtype == FLOAT:
        power, factor = _exp_single(m, -x)
        return 1.0 / m.fma(power, factor, 1.0)
    return 1.0 / (m.exp(-x) + 1.0)


# Logarithms and powers


def _log_parts(m: Operations[V], x: V) -> tuple[V, V]:
    """`exponent` and `rest` with log(x) = exponent * log(2) + rest, for a positive, finite x."""
    if x.dtype == FLOAT:
        mantissa, exponent = m.frexp(x)
    else:
        denormal = x < _SMALLEST_NORMAL_DOUBLE
        mantissa, exponent = m.frexp(m.where(denormal, x * 2.0**64, x))
        exponent = m.where(denormal, exponent - 64.0, exponent)
    s = (mantissa - 1.0) / (mantissa + 1.0)  # log(mantissa) is 2 * atanh(s)
    terms = 5 if x.dtype == FLOAT else 11
    return exponent, s * _polynomial(m, s * s, [2 / (2 * k + 1) for k in range(terms)])


def log(m: Operations[V], x: V) -> V:
    exponent, rest = _log_parts(m, x)
    special = m.where(m.equal(x, 0.0), -math.inf, m.where(x < 0.0, math.nan, x))
    return m.where((x > 0.0) & (x < math.inf), m.fma(exponent, math.log(2), rest), special)


def log1p(m: Operations[V], x: V) -> V:
    rounded = x + 1.0
    rounding_error = x - (rounded - 1.0)
    return m.log(rounded) + m.where(m.abs(x) < 0.9, rounding_error / rounded, 0.0)


def power_of_positive(m: Operations[V], a: V, b: V) -> V:
    """a ** b, for an `a` that is not negative."""
    product = b * m.log(a)
    result = m.exp(product)
    if a.dtype == FLOAT:
        return result
    # exp magnifies the product's rounding error up to 700 times, so that error is worked out and put back.
    exponent, rest = _log_parts(m, a)
    error = m.fma(b, m.fma(exponent, _LOG_2[1], rest), m.fma(b, exponent * _LOG_2[0], -product))
    result = result * m.where(m.abs(error) < 1e-9, error + 1.0, 1.0)
    whole = m.equal(m.floor(a), a) & m.equal(m.floor(b), b) & (b >= 0.0)
    return m.where(whole, m.round(result), result)


# Functions that level off at -1 and 1


@dataclass(frozen=True)
class _OddRatio:
    """x * above(x*x) / below(x*x), a minimax fit in float32, for x clamped to `reach`.

    Near 1 the ratio's rounding wanders by a few units in the last place. `reach` is a float32 at which it gives
    exactly 1, and before which it never gives more, with fused multiply-adds and without. So the limits are exact
    with no second clamp. A change to any number here needs a new search for it; a test tries every float32.
    """

    reach: float
    above: Sequence[float]
    below: Sequence[float]

    def __call__(self, m: Operations[V], x: V) -> V:
        x = m.clamp(x, -self.reach, self.reach)
        # With a top coefficient of one, the polynomial starts with an addition.
        above, below = ([c / self.above[-1] for c in side] for side in (self.above, self.below))
        square = x * x
        return x * _polynomial(m, square, above) / _polynomial(m, square, below)


_TANH_SINGLE = _OddRatio(
    reach=8.06439,
    above=(1.0, 0.133839808, 3.49899673e-3, 2.06612725e-5, 1.34198341e-8),
    below=(1.0, 0.467173023, 2.58902089e-2, 3.29103941e-4, 7.8047347e-7),
)
_ERF_SINGLE = _OddRatio(
    reach=3.6852748,
    above=(1.12837917, 0.189879251, 5.26792717e-2, 3.74282709e-3, 2.84338902e-4, 2.05388647e-6),
    below=(1.0, 0.501609041, 0.113891269, 1.49239834e-2, 1.15692886e-3, 3.81022907e-5),
)
_ERF_NEAR_ZERO = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(18)]
# exp(x*x) * (1 - erf(x)) for x from 1 to 6, as a Chebyshev fit in (x - 2.5) / (x + 2.5).
_ERF_TAIL = (
    0.21080636406114356, -0.3717367339489732, 0.251713193217456, -0.12503305237885554,
    0.0399225390747838, -0.0039937011641469865, -0.002642365927759658, 0.0008759154019168855,
    0.00022837955896605415, -0.00012887649615317198, -3.4172229273553035e-05, 1.8609712314617464e-05,
    7.484801178526281e-06, -2.2842173094341345e-06, -1.562525850774316e-06, 8.134380709229634e-08,
)  # fmt: skip


def tanh(m: Operations[V], x: V) -> V:
    if x.dtype == FLOAT:
        return _TANH_SINGLE(m, x)
    grown = m.expm1(m.min(m.abs(x), 20.0) * 2.0)
    return m.copysign(grown / (grown + 2.0), x)


def erf(m: Operations[V], x: V) -> V:
    if x.dtype == FLOAT:
        return _ERF_SINGLE(m, x)
    size = m.min(m.abs(x), 6.0)
    near = size * _polynomial(m, size * size, _ERF_NEAR_ZERO)
    far = 1.0 - m.exp(-(size * size)) * _polynomial(m, (size - 2.5) / (size + 2.5), _ERF_TAIL)
    return m.copysign(m.where(size < 1.0, near, far), x)


# Trigonometry

_SINE_SINGLE = (
    1.0,
    -0.166666667,
    0.00833333277,
    -0.00019841086,
    2.75364202e-06,
    -2.40791862e-08,
)  # sin(r) / r, in r**2
_SINE_DOUBLE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(12)]


def sine(m: Operations[V], x: V, half_turns: float, precision: np.dtype) -> V:
    """sin(x + half_turns * pi), as precise as the type `precision`.

    The angle is always reduced in float64, so that the positions of a long stream stay right.
    """
    angle = m.double(x)
    count = m.round(m.fma(angle, 1 / math.pi, half_turns))
    r = _minus_multiple(m, angle, count - half_turns, (math.pi,) if precision == FLOAT else _PI)
    # Past 2**53 an angle has no fraction of a turn left to find. The clamp keeps its sine bounded.
    r = m.clamp(m.cast(r, precision), -1.6, 1.6)
    is_odd = m.fma(m.floor(count * 0.5), -2.0, count)
    sign = m.fma(m.cast(is_odd, precision), -2.0, 1.0)
    coefficients = _SINE_SINGLE if precision == FLOAT else _SINE_DOUBLE
    return m.like(sign * r * _polynomial(m, r * r, coefficients), x)


def atan(m: Operations[V], x: V) -> V:
    size = m.abs(x)
    far, middle = size > 1 + math.sqrt(2), size > math.sqrt(2) - 1
    r = m.where(far, -1.0 / size, m.where(middle, (size - 1.0) / (size + 1.0), size))
    base = m.where(far, m.like(math.pi / 2, x), m.where(middle, m.like(math.pi / 4, x), 0.0))
    terms = 9 if x.dtype == FLOAT else 21
    taylor = [(-1) ** k / (2 * k + 1) for k in range(terms)]
    return m.copysign(m.fma(r, _polynomial(m, r * r, taylor), base), x)
