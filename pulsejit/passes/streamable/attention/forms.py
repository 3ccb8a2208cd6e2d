"""Coordinate formulas: how a data-free view depends on its row i and column j.

A formula is a choice among lines, each a*i + b*j plus a bounded remainder. The choice and the
remainder depend only on i and j modulo a period, and on where i, j and j - i lie among a few
intervals, outside which no comparison changes its answer. That is what lets a finite sample of
coordinates stand for all of them.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, reduce
from itertools import product
from operator import add, or_
from typing import NamedTuple

import numpy as np

from pulsejit.artifact.formula import ENDLESS
from pulsejit.graph import dims
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Cast, DimValue, Map, Range
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast, Concat, Reshape, Slice, Transpose
from pulsejit.graph.op import BOOL, Op
from pulsejit.passes.streamable.attention.views import VERY_LONG, Tracer, View, at_length, blockwise

_LONGEST_PERIOD = 1 << 20
_WIDEST_INTERVAL = 4 * _LONGEST_PERIOD
_ROUNDED_FROM = 1 << 21
_MOST_LINES = 64
_ZERO = Fraction(0)

Interval = tuple[int, int]


class Line(NamedTuple):
    """row*i + column*j + length + a remainder in [low, high]."""

    low: float
    high: float
    row: Fraction = _ZERO
    column: Fraction = _ZERO
    length: Dim = 0

    @property
    def flat(self) -> bool:
        return self.row == self.column == self.length == 0

    def plus(self, other: "Line") -> "Line":
        return Line._make(map(add, self, other))

    def times(self, factor: Fraction) -> "Line":
        low, high = sorted((self.low * factor, self.high * factor)) if factor else (0.0, 0.0)
        return Line(low, high, self.row * factor, self.column * factor, self.length * int(factor))


@dataclass(frozen=True)
class Pattern:
    """Where a formula can change."""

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


@dataclass(frozen=True)
class Form:
    """Without lines, the formula is only known to stay the same when i and j both advance a period."""

    pattern: Pattern
    lines: frozenset[Line] = frozenset()

    @property
    def tame(self) -> bool:
        """Whether the pattern decides the value."""
        return bool(self.lines) and all(line.flat for line in self.lines)

    @property
    def steady(self) -> bool:
        """Whether advancing i and j by a period leaves the value unchanged."""
        return not self.pattern.positions and all(x.row + x.column == x.length == 0 for x in self.lines)

    @property
    def exact(self) -> Line | None:
        """The one line, if there is no choice and no remainder."""
        line = next(iter(self.lines)) if len(self.lines) == 1 else None
        return line if line and line.low == line.high and math.isfinite(line.low) else None


class Forms:
    """The formulas of one graph's views, for matrices of the given extents."""

    def __init__(self, tracer: Tracer, rows: Dim, columns: Dim) -> None:
        self.tracer, self.rows, self.columns = tracer, rows, columns
        self._known: dict[View, Form | None] = {}

    def of(self, view: View) -> Form | None:
        if view not in self._known:
            form = self._derive(view) if view.wire in self.tracer.free else None
            usable = form and form.pattern.period <= _LONGEST_PERIOD and len(form.lines) <= _MOST_LINES
            self._known[view] = form if usable else None
        return self._known[view]

    def _derive(self, view: View) -> Form | None:
        wire, op = view.wire, view.wire.op
        if isinstance(op, DimValue):
            return Form(Pattern(), frozenset({_line_at(op.value)}))
        if isinstance(op, Range) and view.roles != (None, None):
            row, column = (Fraction(0 if axis is None else op.step) for axis in view.roles)
            return Form(Pattern(), frozenset({_line_at(op.start)._replace(row=row, column=column)}))
        value = self.tracer.graph.constant_value(wire) if view.roles == (None, None) else wire.value
        if value is not None:
            return _table(value, view)
        step = self.tracer.step(view)
        if step is None or (isinstance(op, Softmax) and op.axis in view.roles):
            return None
        forms = [form for source in step.sources if (form := self.of(source))]
        if len(forms) < len(step.sources):
            return None
        if blockwise(view, step.op, 1, 1).symbols() and not isinstance(op, Broadcast | Reshape):
            return None
        pattern = joined(form.pattern for form in forms)
        if all(form.lines for form in forms) and (form := self._apply(view, step.op, forms)):
            return replace(form, pattern=pattern | form.pattern)
        if all(form.tame for form in forms):
            return Form(pattern, _bounded(0, 1) if wire.dtype == BOOL else _bounded(-math.inf, math.inf))
        return Form(pattern) if all(form.steady for form in forms) else None

    def _apply(self, view: View, op: Op, forms: Sequence[Form]) -> Form | None:
        """The op on lines. The result's pattern holds only what the op adds."""
        x = forms[0].lines
        if isinstance(op, Transpose | Reshape | Broadcast | Slice | Concat):
            return Form(Pattern(), frozenset().union(*(form.lines for form in forms)))
        if isinstance(op, Cast):
            source = view.wire.node.inputs[0].dtype
            if op.dtype == BOOL:
                return self._chosen(x, _bounded(0, 1))
            if op.dtype.itemsize < 4 or (op.dtype.kind == "f" and any(line.length != 0 for line in x)):
                return None
            return self._truncated(x) if source.kind == "f" != op.dtype.kind else Form(Pattern(), x)
        if not isinstance(op, Map):
            return None
        y = forms[-1].lines
        match op.function:
            case "add":
                return Form(Pattern(), _sums(x, y))
            case "sub":
                return Form(Pattern(), _sums(x, _negated(y)))
            case "neg":
                return Form(Pattern(), _negated(x))
            case "where":
                return Form(Pattern(), forms[1].lines | y)
            case "abs":
                return self._chosen(x, x | _negated(_signed(x)))
            case "sign":
                signs = (-1, 0, 1) if _signed(x) else (0, 1)
                return self._chosen(x, frozenset(Line(sign, sign) for sign in signs))
            case "min" | "max":
                return self._chosen(_sums(x, _negated(y)), x | y)
            case "equal" | "less" | "less_equal":
                return self._chosen(_sums(x, _negated(y)), _bounded(0, 1))
            case "floor" | "ceil":
                return _rounded(x)
            case "mul":
                return _product(*forms) or _product(*forms[::-1])
            case "div" | "floordiv" | "mod" | "fmod":
                return self._divided(op.function, x, forms[1].exact, view.wire.dtype.kind == "f")
        return None

    def _divided(self, function: str, x: frozenset[Line], by: Line | None, real: bool) -> Form | None:
        if not by or not by.flat or by.low == 0 or any(line.length != 0 for line in x):
            return None
        ratio = frozenset(line.times(1 / Fraction(by.low)) for line in x)
        if function == "div" and real:
            return Form(Pattern(), ratio)
        quotient = self._truncated(ratio) if function in ("div", "fmod") else _rounded(ratio)
        if quotient and function.endswith("mod"):
            return replace(quotient, lines=_bounded(-abs(by.low), abs(by.low)))
        return quotient

    def _truncated(self, x: frozenset[Line]) -> Form | None:
        """Rounding toward zero also depends on the sign."""
        rounded = _rounded(x)
        sign = self._chosen(_signed(x), x)
        return rounded and sign and replace(rounded, pattern=rounded.pattern | sign.pattern)

    def _chosen(self, tested: Iterable[Line], lines: frozenset[Line]) -> Form | None:
        """A choice among `lines` by the sign of `tested`."""
        patterns = [self._crossing(line) for line in tested]
        return Form(joined(filter(None, patterns)), lines) if all(patterns) else None

    def _crossing(self, line: Line) -> Pattern | None:
        """Where a line can be zero."""
        if line.flat:
            return Pattern()
        if not math.isfinite(line.low + line.high):
            return None
        if line.length != 0:
            return Pattern() if self._keeps_its_sign(line) else None
        slope = line.column or line.row
        first, last = sorted((-line.low / slope, -line.high / slope))
        if first > ENDLESS or last < -ENDLESS:  # no signal is that long
            return Pattern()
        # Far from zero, float32 moves a comparison's flip by whole frames.
        slack = max(abs(first), abs(last)) // _ROUNDED_FROM
        first, last = first - slack, last + slack
        if last - first > _WIDEST_INTERVAL:
            return None
        interval = frozenset({(math.floor(first), math.ceil(last))})
        if line.row == -line.column:
            return Pattern(offsets=interval)
        if line.row and line.column:
            return None
        return Pattern(positions=interval) if last >= 0 else Pattern()

    def _keeps_its_sign(self, line: Line) -> bool:
        """Whether a comparison with the length, such as j < T, has one answer in the whole matrix."""
        if line.row.denominator != 1 or line.column.denominator != 1:
            return False
        corners = product((0, self.rows - 1), (0, self.columns - 1))
        ends = [self.bounds(int(line.row) * i + int(line.column) * j + line.length) for i, j in corners]
        return min(low for low, _ in ends) + line.low > 0 or max(high for _, high in ends) + line.high < 0

    def bounds(self, value: Dim) -> Interval:
        """The least and greatest value of a dim, over signals that give the matrix an element."""
        symbol = self.tracer.symbol
        return dims.bounds(dims.substitute(dims.dim(value), {symbol: dims.symbol(symbol) + self._too_short}))

    @cached_property
    def _too_short(self) -> int:
        def has_elements(length: int) -> bool:
            return min(at_length(d, self.tracer.symbol, length) for d in (self.rows, self.columns)) > 0

        return max(0, bisect_left(range(VERY_LONG), True, key=has_elements) - 1)


def joined(patterns: Iterable[Pattern]) -> Pattern:
    return reduce(or_, patterns, Pattern())


def _line_at(value: Dim) -> Line:
    constant = value if isinstance(value, int) else int(value.as_coeff_Add()[0])
    return Line(constant, constant, length=dims.dim(value - constant))


def _bounded(low: float, high: float) -> frozenset[Line]:
    return frozenset({Line(low, high)})


def _signed(x: Iterable[Line]) -> list[Line]:
    """The lines that may be negative."""
    return [line for line in x if line.low < 0 or min(line.row, line.column) < 0 or line.length != 0]


def _negated(x: Iterable[Line]) -> frozenset[Line]:
    return frozenset(line.times(Fraction(-1)) for line in x)


def _sums(x: Iterable[Line], y: Iterable[Line]) -> frozenset[Line]:
    return frozenset(a.plus(b) for a, b in product(x, y))


def _product(x: Form, factor: Form) -> Form | None:
    if x.tame and factor.tame and not factor.exact:
        ends = [a * b for one, other in product(x.lines, factor.lines) for a in one[:2] for b in other[:2]]
        return Form(Pattern(), _bounded(min(ends), max(ends))) if np.isfinite(ends).all() else None
    if not factor.tame or not all(by.low == by.high and math.isfinite(by.low) for by in factor.lines):
        return None
    if any(by.low % 1 and line.length != 0 for line, by in product(x.lines, factor.lines)):
        return None
    return Form(Pattern(), frozenset(a.times(Fraction(by.low)) for a, by in product(x.lines, factor.lines)))


def _rounded(x: frozenset[Line]) -> Form | None:
    if any(line.length != 0 for line in x):
        return None
    period = math.lcm(*(slope.denominator for line in x for slope in (line.row, line.column)))
    return Form(Pattern(period), frozenset(a._replace(low=a.low - 1, high=a.high + 1) for a in x))


def _table(value: np.ndarray, view: View) -> Form:
    lines = _bounded(float(value.min()), float(value.max())) if value.size else _bounded(0, 0)
    if view.roles == (None, None):
        return Form(Pattern(), lines)
    size = min(value.shape[axis] for axis in view.roles if axis is not None)
    if view.row is not None and view.column is not None:
        matrix = np.moveaxis(value, (view.row, view.column), (0, 1))
        for period in range(1, size // 4 + 1):
            later, earlier = matrix[period:, period:], matrix[:-period, :-period]
            if np.array_equal(later[0], earlier[0]) and np.array_equal(later, earlier):
                reach = max(matrix.shape[:2])
                return Form(Pattern(period, offsets=frozenset({(-reach, reach)})), lines)
    extent = max(value.shape[axis] for axis in view.roles if axis is not None)
    return Form(Pattern(positions=frozenset({(0, extent)}), limit=extent), lines)
