"""The numbers that a module computes from the signal's length.

`x.shape[-1]` gives a `Length`, which holds its value for the signal being traced and its formula in T.
Arithmetic keeps both. Python needs a plain answer to compare one, or to turn it into an `int`, and those
answers go through `Answers`, which records them.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import sympy
import torch

from pulsejit.artifact import formula
from pulsejit.formats.torch.readings import Reading
from pulsejit.graph import dims, exact
from pulsejit.graph.dims import Dim

if TYPE_CHECKING:
    from pulsejit.formats.torch.answers import Answers

TIME = "T"
ITERATION = dims.position("iteration")  # the number of the running iteration, in a loop over the signal
_Operation = Callable[[Any, Any], Any]  # on two Python numbers, or on two formulas


def at(value: Dim, length: int) -> int:
    """A dim's value where T is `length`."""
    return int(formula.evaluate(dims.to_formula(value), {TIME: length}))


def over(value: Dim, lengths: np.ndarray) -> np.ndarray:
    """Its values at many lengths."""
    return np.broadcast_to(formula.evaluate(dims.to_formula(value), {TIME: lengths}), lengths.shape)


def moves(value: Dim) -> bool:
    """Whether a dim depends on the iteration of a loop."""
    return ITERATION.name in dims.symbols(value)


def in_iteration(value: Dim, number: Dim) -> Dim:
    return dims.substitute(dims.dim(value), {ITERATION.name: number})


def possible_outcomes(test: Callable[[int, int], bool], low: int, high: int) -> set[bool]:
    """Those that `test(gap, 0)` can have for a gap from `low` to `high`."""
    return {bool(test(gap, 0)) for gap in (low, high, min(max(0, low), high))}


def formula_of(number: object) -> sympy.Expr | None:
    """A number as an exact ratio of dims. None for what is not a number, or is too large or fine to be one."""
    if isinstance(number, Quantity):
        return number.formula
    if not isinstance(number, numbers.Real) or not abs(float(number)) < 1 << 63:
        return None
    if isinstance(number, numbers.Integral):
        return sympy.Integer(int(number))
    for digits in range(10):
        ratio = Fraction(float(number)).limit_denominator(10**digits)
        if (np.float32 if isinstance(number, np.float32) else float)(ratio) == number:
            return sympy.Rational(ratio)
    return None


def plain(number: object) -> Any:
    """A quantity's value for the signal being traced. Anything else is left as it is."""
    if isinstance(number, Reading):
        return number.plain()
    return number.value if isinstance(number, Quantity) else number


def _arithmetic(
    on_values: _Operation, on_formulas: _Operation | None = None
) -> tuple[_Operation, _Operation]:
    """The method for a Python operator, and its reflected twin."""

    def apply(self: Quantity, a: Number, b: Number) -> Number:
        if not isinstance(a, numbers.Real) or not isinstance(b, numbers.Real):
            return NotImplemented
        left, right = formula_of(a), formula_of(b)
        result = None if left is None or right is None else (on_formulas or on_values)(left, right)
        if result is None:
            return on_values(*(x.frozen() if isinstance(x, Quantity) else x for x in (a, b)))
        return self.answers.number(result, on_values(plain(a), plain(b)))

    return lambda self, other: apply(self, self, other), lambda self, other: apply(self, other, self)


def _comparison(test: _Operation) -> _Operation:
    def method(self: Quantity, other: Number) -> bool:
        if not isinstance(other, numbers.Real):
            return NotImplemented
        if (bound := formula_of(other)) is None:
            # Infinity compares alike with every length, and any other bound is near enough to a ratio.
            if not abs(float(other)) < 1 << 63:
                return test(self.value, other)
            bound = sympy.Rational(Fraction(float(other)).limit_denominator(10**9))
        return self.answers.compare(exact.signed_like(self.formula - bound), test)

    return method


def _floor_of_ratio(a: sympy.Expr, b: sympy.Expr) -> Dim:
    return exact.floor(a / b)


class Quantity:
    """A number that depends on the signal's length."""

    def __init__(self, answers: Answers, exact_value: sympy.Expr, value: float) -> None:
        self.answers, self.formula, self.value = answers, exact_value, value

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, _floor_of_ratio)
    __mod__, __rmod__ = _arithmetic(operator.mod, lambda a, b: a - b * _floor_of_ratio(a, b))
    __pow__, __rpow__ = _arithmetic(operator.pow, lambda a, b: a**b if b in (1, 2) else None)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, lambda a, b: a * 2**b if b.is_Integer else None)
    __rshift__, __rrshift__ = _arithmetic(
        operator.rshift, lambda a, b: _floor_of_ratio(a, 2**b) if b.is_Integer else None
    )
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)  # type: ignore[assignment]
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = None  # type: ignore[assignment]

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> Number:
        return -1 * self

    def __abs__(self) -> Number:
        return greater(self, -self)

    def __divmod__(self, other: Number) -> tuple[Number, Number]:
        return self // other, self % other

    def __floor__(self) -> Number:
        return self.answers.number(exact.floor(self.formula), math.floor(self.value))

    def __ceil__(self) -> Number:
        return self.answers.number(exact.ceil(self.formula), math.ceil(self.value))

    def __trunc__(self) -> Number:
        return self if isinstance(self, int) else self.__floor__() if self >= 0 else self.__ceil__()

    def __round__(self, digits: int | None = None) -> Number:
        if digits is not None:
            return round(self.frozen(), digits)
        return self.answers.number(exact.rounded(self.formula), round(self.value))

    def frozen(self) -> float:
        """The plain value, which will no longer follow the length."""
        if moves(self.formula):
            raise self.answers.loops.refusal(
                "the index of a loop over the signal becomes a plain number here. It can index tensors and go "
                "into + - * /, and the latest item of a list is items[-1]"
            )
        return self.answers.freeze(self.value)

    def __int__(self) -> int:
        return int(self.frozen())

    def __float__(self) -> float:
        return float(self.frozen())

    def __format__(self, specification: str) -> str:
        return format(self.answers.as_text(self.value, "length"), specification)

    def __repr__(self) -> str:
        return repr(self.answers.as_text(self.value, "length"))


Number: TypeAlias = int | float | Quantity


# PyTorch takes a SymInt or a SymFloat wherever it takes a number, and `isinstance` believes `__class__`.
class Length(Quantity, torch.SymInt):  # type: ignore[misc]
    __class__ = property(lambda self: int)  # type: ignore[assignment]

    def __index__(self) -> int:
        return self.__int__()


class Ratio(Quantity, torch.SymFloat):  # type: ignore[misc]
    __class__ = property(lambda self: float)  # type: ignore[assignment]


def greater(a: Any, b: Any) -> Any:
    """`max` of two numbers. It is a formula where their order keeps changing as the signal grows."""
    gap = a - b
    if not isinstance(gap, Quantity):
        return a if gap >= 0 else b
    above, below = exact.fraction(gap.formula)
    if moves(above):
        if gap.answers.loops.keeps_both_sides(above):
            return gap.answers.number(exact.maximum(formula_of(a), formula_of(b)), max(plain(a), plain(b)))
        return a if gap >= 0 else b
    low, high = dims.bounds(above, long=gap.answers.has_signal)
    if low < 0 < high:
        return b + gap.answers.number(dims.maximum(above, 0) / sympy.S(below), max(gap.value, 0))
    return a if gap.answers.compare(above, operator.ge if low >= 0 else operator.gt) else b


def lesser(a: Any, b: Any) -> Any:
    return -greater(-a, -b)
