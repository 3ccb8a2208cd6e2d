"""Where a formula of a row i and a column j can change.

At each (i, j), a formula equals one of a few lines: a*i + b*j plus a bounded remainder. `i//4 - max(j, 8)//4` is
either i/4 - 2 or i/4 - j/4, give or take 1. Which line it is, and what the remainder, depends only on

- i and j modulo a period, which is 4 here, and
- where i, j and j - i lie among a few intervals. Here j is below, near or above 8.

That is its pattern. A comparison adds the intervals in which a line crosses zero. Outside them its answer cannot
change, which is what lets finitely many coordinates stand for all.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, reduce
from itertools import product
from operator import add, or_
from typing import NamedTuple

import numpy as np
import sympy

from pulsejit.artifact.formula import ENDLESS
from pulsejit.graph import dims, exact
from pulsejit.graph.dims import Dim
from pulsejit.graph.envelopes import Interval
from pulsejit.graph.exact import Ratio

ROW, COLUMN = dims.position("row"), dims.position("column")

LONGEST_PERIOD = 1 << 20
_WIDEST_INTERVAL = 4 * LONGEST_PERIOD
_WIDEST_RAMP = 1 << 12
_ROUNDED_FROM = 1 << 21  # from here on, float32 can move a comparison's flip by whole frames
_MOST_LINES = 64
_MOST_CASES = 8


@dataclass(frozen=True)
class Pattern:
    period: int = 1
    offsets: frozenset[Interval] = frozenset()  # of j - i
    positions: frozenset[Interval] = frozenset()  # of i, and of j
    limit: float = math.inf  # a table that does not repeat has no coordinates from here on

    def __or__(self, other: "Pattern") -> "Pattern":
        return Pattern(
            math.lcm(self.period, other.period),
            self.offsets | other.offsets,
            self.positions | other.positions,
            min(self.limit, other.limit),
        )


def joined(patterns: Iterable[Pattern]) -> Pattern:
    return reduce(or_, patterns, Pattern())


class Form(NamedTuple):
    """How a value depends on i and j."""

    pattern: Pattern
    is_decided: bool  # the pattern decides the value
    is_shift_invariant: bool  # advancing both i and j by a period leaves the value as it is

    @classmethod
    def decided_by(cls, pattern: Pattern) -> "Form":
        return cls(pattern, True, not pattern.positions)


class _NoPattern(Exception):
    pass


class _Line(NamedTuple):
    """row*i + column*j + a remainder from `low` to `high`."""

    low: Fraction
    high: Fraction
    row: Fraction = Fraction(0)
    column: Fraction = Fraction(0)

    @property
    def is_flat(self) -> bool:
        return self.row == self.column == 0

    def plus(self, other: "_Line") -> "_Line":
        return _Line._make(map(add, self, other))

    def times(self, factor: Fraction) -> "_Line":
        low, high = sorted((self.low * factor, self.high * factor))
        return _Line(low, high, self.row * factor, self.column * factor)

    def widened(self, below: Fraction | int, above: Fraction | int) -> "_Line":
        return self._replace(low=self.low - below, high=self.high + above)


class _Lines(NamedTuple):
    """The lines that a formula chooses among, and the pattern that decides the choice and the remainder."""

    choices: frozenset[_Line]
    pattern: Pattern = Pattern()

    def plus(self, other: "_Lines") -> "_Lines":
        sums = frozenset(a.plus(b) for a, b in product(self.choices, other.choices))
        if len(sums) > _MOST_LINES:
            raise _NoPattern
        return _Lines(sums, self.pattern | other.pattern)

    def times(self, factor: Fraction) -> "_Lines":
        return self._replace(choices=frozenset(line.times(factor) for line in self.choices))

    def either(self, other: "_Lines") -> "_Lines":
        return _Lines(self.choices | other.choices, self.pattern | other.pattern)

    def sign_pattern(self) -> Pattern:
        return self.pattern | joined(map(_crossing, self.choices))


def form_of_sign(value: Ratio) -> Form | None:
    """The form of whether `value` is below, at or above zero."""
    try:
        return Form.decided_by(_lines(exact.signed_like(value)).sign_pattern())
    except _NoPattern:
        return None


def form_of_value(value: Ratio) -> Form | None:
    numerator, denominator = exact.fraction(value)
    if dims.symbols(denominator):
        return None
    try:
        lines = _lines(numerator)
        if all(line.is_flat for line in lines.choices):
            return Form.decided_by(lines.pattern)
        low, high = _bounds(numerator)
        if high - low <= _WIDEST_RAMP:
            return Form.decided_by(_bounded_pattern(lines, low, high))
    except _NoPattern:
        return None
    follows_diagonal = all(line.row + line.column == 0 for line in lines.choices)
    return Form(lines.pattern, False, follows_diagonal and not lines.pattern.positions)


def _bounds(value: Dim) -> Interval:
    """In terms of j - i, a formula such as max(0, 5 - abs(j - i)) has one symbol, and so has exact bounds."""
    offset = dims.position("offset")
    sides = [{COLUMN.name: ROW + offset}, {ROW.name: COLUMN + offset}]  # above the diagonal, and below
    lows, highs = zip(*(dims.bounds(dims.substitute(value, side)) for side in sides))
    return min(lows), max(highs)


def _bounded_pattern(lines: _Lines, low: int, high: int) -> Pattern:
    """The pattern that decides a formula from `low` to `high`: it follows a slope only while that is in range."""
    return lines.pattern | joined(_crossing(line.widened(high, -low)) for line in lines.choices)


def _crossing(line: _Line) -> Pattern:
    """Where a line can be zero."""
    if line.is_flat:
        return Pattern()
    slope = line.column or line.row
    first, last = sorted((-line.low / slope, -line.high / slope))
    if first > ENDLESS or last < -ENDLESS:  # no signal is that long
        return Pattern()
    rounding = max(abs(first), abs(last)) // _ROUNDED_FROM
    interval = math.floor(first - rounding), math.ceil(last + rounding)
    if interval[1] - interval[0] > _WIDEST_INTERVAL:
        raise _NoPattern
    if line.row == -line.column:
        return Pattern(offsets=frozenset({interval}))
    if line.row and line.column:  # it crosses ever further from the diagonal, as 2*j - i does
        raise _NoPattern
    return Pattern(positions=frozenset({interval})) if interval[1] >= 0 else Pattern()


@lru_cache(maxsize=4096)
def _lines(value: Dim) -> _Lines:
    value = dims.dim(value)
    if isinstance(value, int):
        return _Lines(frozenset({_Line(Fraction(value), Fraction(value))}))
    names = dims.symbols(value)
    if not names <= {ROW.name, COLUMN.name}:
        raise _NoPattern
    if len(names) == 1:
        return _of_one_coordinate(value)
    match value:
        case dims.FloorDiv(args=(above, below)) if below.is_Integer:
            ratio = _lines(above).times(Fraction(1, int(below)))
            slopes = [slope for line in ratio.choices for slope in (line.row, line.column)]
            period = ratio.pattern.period * math.lcm(*(slope.denominator for slope in slopes))
            return _Lines(frozenset(x.widened(1, 0) for x in ratio.choices), ratio.pattern | Pattern(period))
        case dims.Least(args=(a, b)) | dims.Most(args=(a, b)):
            both = _lines(a).either(_lines(b))
            return both._replace(pattern=both.pattern | _lines(a - b).sign_pattern())
    return _of_sum(value)


def _of_sum(value: sympy.Expr) -> _Lines:
    """Terms of i alone are taken together, as are those of j alone, because their lines are exact that way."""
    alone, parts = {ROW.name: 0, COLUMN.name: 0}, []
    terms = value.as_coefficients_dict()
    for term in terms:
        if len(dims.symbols(term)) == 2 and (term.is_Mul or term.is_Pow):
            return _by_cases(value, term)
    for term, factor in terms.items():
        if len(names := dims.symbols(term)) == 2:
            parts.append(_lines(term).times(Fraction(int(factor))))
        else:
            alone[min(names, default=ROW.name)] += factor * term
    return reduce(_Lines.plus, [*parts, *map(_lines, alone.values())])


def _by_cases(value: sympy.Expr, term: sympy.Expr) -> _Lines:
    """For a formula with a product in it: the lines for each value of a factor that has few, such as a test."""
    for factor in term.args:
        low, high = dims.bounds(factor)
        if dims.symbols(factor) and high - low < _MOST_CASES:
            cases = (_lines(value.xreplace({factor: sympy.Integer(case)})) for case in range(low, high + 1))
            lines = reduce(_Lines.either, cases)
            return lines._replace(pattern=lines.pattern | _bounded_pattern(_lines(factor), low, high))
    raise _NoPattern


def _of_one_coordinate(value: sympy.Expr) -> _Lines:
    """A line for each stretch, or for each slope that it has."""
    stretches = dims.stretches(value)
    if not stretches:
        raise _NoPattern
    axis = "row" if dims.symbols(value) == {ROW.name} else "column"
    choices, period, edges = set(), 1, set()
    for stretch in stretches:
        if stretch.last - stretch.first < stretch.period:  # too short to repeat
            choices.add(_Line(*map(Fraction, stretch.extremes())))
            edges.add((stretch.first, stretch.last))
            continue
        period = math.lcm(period, stretch.period)
        edges |= {(stretch.first - 1, stretch.first)} if stretch.first else set()
        places = stretch.first + np.arange(stretch.period, dtype=object)
        for rise in set(stretch.rises):
            remainders = (stretch.values * stretch.period - rise * places)[stretch.rises == rise]
            low, high, slope = (Fraction(x, stretch.period) for x in (min(remainders), max(remainders), rise))
            choices.add(_Line(low, high, **{axis: slope}))
    return _Lines(frozenset(choices), Pattern(period, positions=frozenset(edges)))
