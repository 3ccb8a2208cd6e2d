"""All the values of a formula of one symbol, exactly, without visiting them.

Sums, multiples and divisions by numbers give a formula that repeats with a period, rising by a fixed
amount each time. A min or a max keeps that true until its two sides cross. So the symbol's range is cut
at the crossings, and one period then describes each stretch:

    max(T//2, 3)    T in 1..7:    3, rising by 0
                    T in 8..:     4, 4, rising by 1 every 2
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pulsejit.artifact import formula
from pulsejit.artifact.formula import Formula

LONGEST_PERIOD = 1 << 17
_MOST_CUTS = 64
_SHORT = 64  # a range that is quicker to list than to cut


@dataclass(frozen=True)
class Stretch:
    """For the symbol from `first` to `last`: f(first + r + k*period) = values[r] + k*rises[r].

    The arrays hold Python integers, which cannot overflow.
    """

    first: int
    last: int
    values: np.ndarray
    rises: np.ndarray

    @property
    def period(self) -> int:
        return len(self.values)

    @property
    def repeats(self) -> np.ndarray:
        """For each r, the greatest k that stays within the stretch."""
        return (self.last - self.first - _counted(self.period)) // self.period

    def extremes(self) -> tuple[int, int]:
        ends = np.concatenate([self.values, self.values + self.repeats * self.rises])
        return ends.min(), ends.max()

    def last_not_negative(self) -> int | None:
        """The greatest value of the symbol at which the formula is zero or more."""
        falling = self.rises < 0
        before_zero = self.values // np.where(falling, -self.rises, 1)
        repeats = np.where(falling, np.minimum(self.repeats, before_zero), self.repeats)
        found = (repeats >= 0) & (self.values + repeats * self.rises >= 0)
        return max((self.first + _counted(self.period) + repeats * self.period)[found], default=None)

    def first_negative(self) -> int | None:
        """The least value of the symbol at which the formula is below zero."""
        falling = (self.rises < 0) & (self.values >= 0)
        repeats = np.where(falling, self.values // np.where(falling, -self.rises, 1) + 1, 0)
        found = (repeats <= self.repeats) & (self.values + repeats * self.rises < 0)
        return min((self.first + _counted(self.period) + repeats * self.period)[found], default=None)

    def with_period(self, period: int) -> "Stretch":
        """The same values by a multiple of the period, or all listed if the stretch is no longer than that."""
        count = min(period, self.last - self.first + 1)
        if count > LONGEST_PERIOD:
            raise _Irregular
        if count == self.period:
            return self
        repeats, places = np.divmod(np.arange(count), self.period)
        values = self.values[places] + repeats.astype(object) * self.rises[places]
        return replace(self, values=values, rises=self.rises[places] * (period // self.period))


class _Irregular(Exception):
    """The formula does not repeat within the longest period."""


class _Crossing(Exception):
    """The sides of a min or a max swap, for the first r at `first` and for the last at `last`."""

    def __init__(self, first: int, last: int) -> None:
        self.first, self.last = first, last


def stretches(value: Formula, name: str, first: int, last: int) -> list[Stretch] | None:
    """The formula for `name` from `first` to `last`, in order. None if it does not repeat, as T*T does not."""
    found: list[Stretch] = []
    pending, cuts = [(first, last, _SHORT)], 0
    while pending:
        first, last, listed = pending.pop()
        if first > last:
            continue
        try:
            found.append(_evaluated(value, name, first, last, listed))
        except _Irregular:
            return None
        except _Crossing as crossing:
            if (cuts := cuts + 1) > _MOST_CUTS:
                return None
            pending += [
                (crossing.last + 1, last, _SHORT),
                (crossing.first, crossing.last, LONGEST_PERIOD),
                (first, crossing.first - 1, _SHORT),
            ]
    return found


def _evaluated(value: Formula, name: str, first: int, last: int, listed: int) -> Stretch:
    """One stretch. If it has at most `listed` values, they are simply listed, and nothing can cross."""

    def line(start: int, rise: int) -> Stretch:
        return Stretch(first, last, np.array([start], object), np.array([rise], object))

    symbol, count = line(first, 1), last - first + 1
    symbol = symbol.with_period(count) if count <= listed else symbol
    return formula.interpret(value, {name: symbol}, _OPERATORS, lambda number: line(number, 0))


def _counted(count: int) -> np.ndarray:
    return np.arange(count).astype(object)


def _aligned(a: Stretch, b: Stretch) -> tuple[Stretch, Stretch]:
    period = math.lcm(a.period, b.period)
    return a.with_period(period), b.with_period(period)


def _moves(x: Stretch) -> np.ndarray:
    """For each r, whether the value changes within the stretch."""
    return (x.rises != 0) & (x.repeats > 0)


def _sum(a: Stretch, b: Stretch) -> Stretch:
    a, b = _aligned(a, b)
    return replace(a, values=a.values + b.values, rises=a.rises + b.rises)


def _product(a: Stretch, b: Stretch) -> Stretch:
    a, b = _aligned(a, b)
    if ((a.rises != 0) & (b.rises != 0)).any() and (_moves(a) & _moves(b)).any():
        raise _Irregular
    return replace(a, values=a.values * b.values, rises=a.rises * b.values + a.values * b.rises)


def _quotient(a: Stretch, b: Stretch) -> Stretch:
    a, b = _aligned(a, b)
    if _moves(b).any() or (b.values == 0).any():
        raise _Irregular
    # Over this many periods, the dividend rises by a multiple of the divisor.
    periods = math.lcm(*(by // math.gcd(rise, by) for rise, by in set(zip(a.rises, b.values))))
    a, b = a.with_period(periods * a.period), b.with_period(periods * b.period)
    return replace(a, values=a.values // b.values, rises=a.rises // b.values)


def _lesser(a: Stretch, b: Stretch) -> Stretch:
    a, b = _aligned(a, b)
    gap, drift = a.values - b.values, a.rises - b.rises
    if (closing := gap * drift < 0).any():
        periods = abs(gap[closing]) // abs(drift[closing]) + 1
        swaps = a.first + _counted(a.period)[closing] + periods * a.period
        if (swaps := swaps[swaps <= a.last]).size:
            raise _Crossing(swaps.min(), swaps.max())
    first = (gap < 0) | ((gap == 0) & (drift <= 0))
    return replace(a, values=np.where(first, a.values, b.values), rises=np.where(first, a.rises, b.rises))


def _negated(x: Stretch) -> Stretch:
    return replace(x, values=-x.values, rises=-x.rises)


def _greater(a: Stretch, b: Stretch) -> Stretch:
    return _negated(_lesser(_negated(a), _negated(b)))


_OPERATORS = {"+": _sum, "*": _product, "//": _quotient, "min": _lesser, "max": _greater}
