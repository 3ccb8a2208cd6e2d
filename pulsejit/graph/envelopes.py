"""Bounds on any formula, of any number of symbols. They always hold, but may be wider than need be.

A formula is enclosed between two polynomials in the symbols' distances from their least values. Those
distances are never negative, so the least coefficients give a lower bound, and the greatest an upper one.
With T = 1 + t, for instance, T//4 lies between t/4 - 1/2 and t/4 + 1/4.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from itertools import product

from pulsejit.artifact import formula
from pulsejit.artifact.formula import Formula

Interval = tuple[int, int]
_Span = tuple[Fraction | int, Fraction | int]
# The least and greatest coefficient of each product of distances; () is the constant term.
_Envelope = dict[tuple[str, ...], _Span]

_MOST_TERMS = 256


def enclose(value: Formula, ranges: Mapping[str, Interval]) -> Interval:
    """An interval that holds every value of the formula, for symbols within `ranges`."""
    arithmetic = _Arithmetic(ranges)
    symbols: dict[str, _Envelope] = {
        name: {(): (first, first), (name,): (1, 1)} for name, (first, _) in ranges.items()
    }
    operators = {
        "+": _sum,
        "*": arithmetic.product,
        "//": arithmetic.quotient,
        "min": arithmetic.lesser,
        "max": arithmetic.greater,
    }
    return arithmetic.extremes(formula.interpret(value, symbols, operators, lambda n: {(): (n, n)}))


def _sum(a: _Envelope, b: _Envelope) -> _Envelope:
    total = dict(a)
    for term, (low, high) in b.items():
        least, most = total.get(term, (0, 0))
        total[term] = least + low, most + high
    return total


def _negated(x: _Envelope) -> _Envelope:
    return {term: (-high, -low) for term, (low, high) in x.items()}


def _times(a: _Span, b: _Span) -> _Span:
    corners = [x * y for x, y in product(a, b)]
    return min(corners), max(corners)


class _Arithmetic:
    """The operations that need to know how far the symbols go."""

    def __init__(self, ranges: Mapping[str, Interval]) -> None:
        self._widths = {name: last - first for name, (first, last) in ranges.items()}

    def extremes(self, x: _Envelope) -> Interval:
        least, most = x.get((), (0, 0))
        for term, (low, high) in x.items():
            if term:
                size = math.prod(self._widths[name] for name in term)
                least, most = least + min(low, 0) * size, most + max(high, 0) * size
        return math.ceil(least), math.floor(most)

    def product(self, a: _Envelope, b: _Envelope) -> _Envelope:
        if len(a) * len(b) > _MOST_TERMS:
            return {(): _times(self.extremes(a), self.extremes(b))}
        total: _Envelope = {}
        for left, right in product(a, b):
            total = _sum(total, {tuple(sorted(left + right)): _times(a[left], b[right])})
        return total

    def quotient(self, a: _Envelope, b: _Envelope) -> _Envelope:
        least, most = self.extremes(b)
        if least == most != 0:
            ratio = Fraction(1, least)
            return _sum(self.product(a, {(): (ratio, ratio)}), {(): (abs(ratio) - 1, 0)})
        if least <= 0 <= most:
            size = max(map(abs, self.extremes(a)))
            return {(): (-size, size)}
        corners = [x // y for x, y in product(self.extremes(a), (least, most))]
        return {(): (min(corners), max(corners))}

    def lesser(self, a: _Envelope, b: _Envelope) -> _Envelope:
        low, high = self.extremes(_sum(a, _negated(b)))
        if high <= 0 or low >= 0:
            return a if high <= 0 else b
        # The result is below both, so either gives an upper bound.
        ceiling = min(a, b, key=lambda x: self.extremes(x)[1])
        none = (0, 0)
        return {t: (min(a.get(t, none)[0], b.get(t, none)[0]), ceiling.get(t, none)[1]) for t in a | b}

    def greater(self, a: _Envelope, b: _Envelope) -> _Envelope:
        return _negated(self.lesser(_negated(a), _negated(b)))
