"""Dimensions: Python ints, or sympy expressions in non-negative integer symbols.

Expressions are kept expanded, and are built from sums, products, `floordiv`, `minimum` and `maximum`.
Symbolic dims cannot be ordered with `<`: use `bounds`.

A symbol is a size, from 1 to `ENDLESS`, or a `position`, from 0. Whatever this module says of a dim is
proved for all those values. What it cannot prove, it answers with wide bounds, False or None.
"""

import ast
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, reduce
from typing import TypeAlias

import numpy as np
import sympy
from sympy.printing.str import StrPrinter

from pulsejit.artifact import formula
from pulsejit.artifact.formula import ENDLESS, Formula
from pulsejit.errors import ModelError
from pulsejit.graph import stretches as one_symbol
from pulsejit.graph.envelopes import Interval, enclose
from pulsejit.graph.stretches import Stretch

Dim: TypeAlias = int | sympy.Expr
MOST_SAMPLES = 1 << 16  # of one period

# The lengths that stand for a long signal: minutes of audio, yet below the 10**9 that exporters write for "all".
LONG = (1 << 24, (1 << 24) + (1 << 21))
_POSITION = "position "
_LONGEST_TEXT = 400
_MOST_TERMS = 64
_MOST_CHOICES = 4  # mins and maxes whose sides are bounded one by one


class FloorDiv(sympy.Function):
    def _sympystr(self, printer: StrPrinter) -> str:
        return "({}//{})".format(*(f"({printer.doprint(a)})" if a.args else a for a in self.args))


class Least(sympy.Function):
    def _sympystr(self, printer: StrPrinter) -> str:
        return "min({}, {})".format(*map(printer.doprint, self.args))


class Most(sympy.Function):
    def _sympystr(self, printer: StrPrinter) -> str:
        return "max({}, {})".format(*map(printer.doprint, self.args))


def symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(name)


def position(name: str) -> sympy.Symbol:
    """A symbol for an index along an axis. Unlike a size, it can be zero."""
    return symbol(_POSITION + name)


def dim(value: object) -> Dim:
    """The canonical dim for an integer, a sympy expression, or text such as "2*T + 1"."""
    if isinstance(value, int | np.integer | sympy.Integer):
        return int(value)
    if isinstance(value, str):
        return parse(value)
    if isinstance(value, sympy.Expr):
        return _expanded(value)
    raise ModelError(f"{value!r} is not a dimension: give an integer or a symbol's name")


@lru_cache(maxsize=4096)
def _expanded(value: sympy.Expr) -> Dim:
    # A user's `extent // 2` and `extent % 2` arrive as sympy's own functions.
    value = value.replace(
        sympy.floor, lambda ratio: sympy.S(floordiv(*sympy.together(ratio).as_numer_denom()))
    )
    value = value.replace(sympy.Mod, lambda a, b: sympy.S(mod(a, b)))
    value = sympy.expand(value, deep=True, power_base=False, power_exp=False, log=False)
    if len(value.args) > _MOST_TERMS:
        raise ModelError(f"a dimension has more than {_MOST_TERMS} terms")
    return int(value) if value.is_Integer else _straightened(value)


def _straightened(value: sympy.Expr) -> Dim:
    """A sum whose roundings cancel, as those of T//2 + (T + 1)//2 do, without them."""
    roundings = value.atoms(sympy.Function)
    regular = all(isinstance(part, FloorDiv) and part.args[1].is_Integer for part in roundings)
    if not (value.is_Add and len(roundings) > 1 and regular and len(value.free_symbols) == 1):
        return value
    if not all(map(_is_linear, (value, *(rounding.args[0] for rounding in roundings)))):
        return value
    (name,) = symbols(value)
    rate = slope(value, name)
    if rate is None or rate.denominator != 1:
        return value
    low, high = _bounds(value - int(rate) * symbol(name), ((name, (0, ENDLESS)),))
    return dim(low + int(rate) * symbol(name)) if low == high else value


def _is_linear(value: sympy.Expr) -> bool:
    """Whether a dim is a sum of integer multiples of symbols and of roundings."""
    terms = value.as_coefficients_dict().items()
    return all(factor.is_Integer and (term.is_Atom or isinstance(term, FloorDiv)) for term, factor in terms)


def product(dims: Iterable[Dim]) -> Dim:
    return reduce(lambda a, b: dim(a * b), dims, 1)


def floordiv(a: Dim, b: Dim) -> Dim:
    return _floordiv(dim(a), dim(b))


@lru_cache(maxsize=4096)
def _floordiv(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise ModelError("a dimension is divided by zero")
    if not isinstance(b, int):
        ratio = sympy.expand(sympy.cancel(a / b))
        return dim(ratio) if sympy.fraction(sympy.together(ratio))[1] == 1 else FloorDiv(a, b)
    if isinstance(a, int):
        return a // b
    if b < 0:
        return floordiv(-a, -b)
    terms = a.as_coefficients_dict()
    if (scale := math.lcm(*(sympy.denom(coefficient) for coefficient in terms.values()))) > 1:
        return floordiv(a * scale, b * scale)
    whole, rest = 0, {}
    for term, coefficient in terms.items():
        quotient, remainder = divmod(int(coefficient), b)
        whole += quotient * term
        if remainder:
            rest[term] = remainder
    constant = rest.pop(sympy.S.One, 0)
    if not rest:
        return dim(whole)
    common = math.gcd(b, *rest.values())
    b, constant = b // common, constant // common
    inner = sum(coefficient // common * term for term, coefficient in rest.items())
    if isinstance(inner, FloorDiv) and inner.args[1].is_Integer:
        return dim(whole + floordiv(inner.args[0] + constant * inner.args[1], b * inner.args[1]))
    return dim(whole + FloorDiv(inner + constant, b))


def ceildiv(a: Dim, b: Dim) -> Dim:
    return ceildiv(-a, -b) if isinstance(b, int) and b < 0 else floordiv(a + b - 1, b)


def mod(a: Dim, b: Dim) -> Dim:
    return dim(a - b * floordiv(a, b))


def minimum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    return dim(a) if high <= 0 else dim(b) if low >= 0 else Least(dim(a), dim(b))


def maximum(a: Dim, b: Dim) -> Dim:
    low, high = bounds(a - b)
    return dim(a) if low >= 0 else dim(b) if high <= 0 else Most(dim(a), dim(b))


def symbols(*dims: Dim) -> set[str]:
    return {name for d in dims if not isinstance(d, int) for name in _names_in(d)}


@lru_cache(maxsize=4096)
def _names_in(value: sympy.Expr) -> tuple[str, ...]:
    return tuple(symbol.name for symbol in value.free_symbols)


@lru_cache(maxsize=4096)
def to_formula(value: Dim) -> Formula:
    if isinstance(value, int | sympy.Integer):
        return int(value)
    if value.is_Symbol:
        return value.name
    if value.is_Pow and value.exp.is_Integer and 0 < value.exp <= 8:
        name, parts = "*", [value.base] * int(value.exp)
    else:
        names = {sympy.Add: "+", sympy.Mul: "*", FloorDiv: "//", Least: "min", Most: "max"}
        if type(value) not in names:
            raise ModelError(f"{value} is not an integer dimension")
        name, parts = names[type(value)], value.args
    return reduce(lambda left, right: (name, left, right), map(to_formula, parts))


def substitute(value: Dim, values: Mapping[str, Dim]) -> Dim:
    if isinstance(value, int):
        return value
    return _substituted(value, tuple((name, values[name]) for name in _names_in(value) if name in values))


@lru_cache(maxsize=4096)
def _substituted(value: Dim, values: tuple[tuple[str, Dim], ...]) -> Dim:
    return _rebuilt(value, dict(values), minimum, maximum)


def _rebuilt(
    value: Dim,
    values: Mapping[str, Dim],
    lesser: Callable[[Dim, Dim], Dim],
    greater: Callable[[Dim, Dim], Dim],
) -> Dim:
    known = {name: values.get(name, symbol(name)) for name in symbols(value)}
    operators = {**formula.OPERATORS, "//": floordiv, "min": lesser, "max": greater}
    return dim(formula.evaluate(to_formula(value), known, operators))


@lru_cache(maxsize=4096)
def when_long(value: Dim) -> Dim:
    """The dim with each min and max replaced by the side that it takes for long signals, if it keeps to one.

    Shorter signals may differ, so whoever uses the result must require that the two agree: see `Graph.assume`.
    """

    def lesser(a: Dim, b: Dim) -> Dim:
        low, high = bounds(a - b, long=True)
        return a if high <= 0 else b if low >= 0 else minimum(a, b)

    def greater(a: Dim, b: Dim) -> Dim:
        low, high = bounds(a - b, long=True)
        return a if low >= 0 else b if high <= 0 else maximum(a, b)

    return (
        value
        if isinstance(value, int) or not value.has(Least, Most)
        else _rebuilt(value, {}, lesser, greater)
    )


def coefficients(value: Dim, variables: Sequence[Dim]) -> tuple[Dim, tuple[int, ...]] | None:
    """`offset` and `steps` with value = offset + steps[0]*variables[0] + .., if there are such integers."""
    offset = substitute(value, dict.fromkeys(symbols(*variables), 0))
    terms = sympy.S(dim(value - offset)).as_coefficients_dict()
    steps = tuple(int(terms.get(variable, 0)) for variable in variables)
    linear = dim(offset + sum(step * variable for step, variable in zip(steps, variables)))
    return (offset, steps) if same(linear, value) else None


def bindings(declared: Iterable[Dim], actual: Iterable[Dim]) -> dict[str, Dim]:
    """The new values of the symbols that stand alone in a declared shape."""
    return {
        old.name: new for old, new in zip(declared, actual) if isinstance(old, sympy.Symbol) and old != new
    }


@lru_cache(maxsize=4096)
def period(value: Dim) -> int:
    """A shift of the symbols after which every rounding in `value` repeats."""
    if isinstance(value, int):
        return 1
    inner = math.lcm(*(period(argument) for argument in value.args))
    if isinstance(value, FloorDiv) and value.args[1].is_Integer:
        return inner * int(value.args[1])
    return inner


_Ranges: TypeAlias = tuple[tuple[str, Interval], ...]


def _ranges(value: Dim, long: bool, within: Mapping[str, Interval] | None) -> _Ranges:
    def usual(name: str) -> Interval:
        return (0, ENDLESS) if name.startswith(_POSITION) else LONG if long else (1, ENDLESS)

    return tuple((name, (within or {}).get(name) or usual(name)) for name in sorted(symbols(value)))


def stretches(
    value: Dim, long: bool = False, within: Mapping[str, Interval] | None = None
) -> list[Stretch] | None:
    """Every value of a dim of one symbol. None if it has another number of them, or does not repeat."""
    return _stretches(value, _ranges(value, long, within))


def _stretches(value: Dim, ranges: _Ranges) -> list[Stretch] | None:
    if len(ranges) != 1:
        return None
    ((name, (first, last)),) = ranges
    return one_symbol.stretches(to_formula(value), name, first, last)


def bounds(value: Dim, long: bool = False, within: Mapping[str, Interval] | None = None) -> Interval:
    """An interval that holds every value of a dim. For one symbol it is, as a rule, the narrowest.

    `within` gives symbols a range of their own, ends included. With `long`, sizes keep to `LONG`: that serves
    to choose between two readings of a model, and the choice must then be required with `Graph.require`.
    """
    value = dim(value)
    return (value, value) if isinstance(value, int) else _bounds(value, _ranges(value, long, within))


@lru_cache(maxsize=4096)
def _bounds(value: Dim, ranges: _Ranges) -> Interval:
    if isinstance(value, int):
        return value, value
    if value.has(sympy.Function) and (found := _stretches(value, ranges)):
        lows, highs = zip(*(stretch.extremes() for stretch in found))
        return min(lows), max(highs)
    low, high = enclose(to_formula(value), dict(ranges))
    choices = [(term, factor) for term, factor in value.as_coefficients_dict().items() if _is_choice(term)]
    if not choices or len(value.atoms(Least, Most)) > _MOST_CHOICES:
        return low, high
    # min(a, b) + c is min(a + c, b + c), in which c may cancel against either side.
    choice, factor = choices[0]
    sides = [dim(value + factor * (side - choice)) for side in choice.args]
    lows, highs = zip(*(bounds(side, within=dict(ranges)) for side in sides))
    pick = min if isinstance(choice, Least) == bool(factor > 0) else max
    return max(low, pick(lows)), min(high, pick(highs))


def _is_choice(term: Dim) -> bool:
    return isinstance(term, Least | Most)


@lru_cache(maxsize=4096)
def grows(value: Dim) -> bool:
    """Whether a dim keeps growing with its symbols, in either direction, as far as can be told."""
    nearer = {name: (first, ENDLESS >> 8) for name, (first, _) in _ranges(value, False, None)}
    return bounds(value) != bounds(value, within=nearer)


def last_not_negative(value: Dim) -> int | None:
    """The greatest value of its one symbol at which a dim is zero or more; 0 if none, and None if unknown."""
    found = stretches(value)
    return max(stretch.last_not_negative() or 0 for stretch in found) if found else None


@lru_cache(maxsize=4096)
def first_above_zero(value: Dim) -> int:
    """A value of its one symbol below which a dim is sure to be zero or less; 1 if none is known."""
    last = last_not_negative(dim(-value)) or 0
    within = dict.fromkeys(symbols(value), (1, last))
    return last + 1 if last and bounds(value, within=within)[1] <= 0 else 1


def first_negative(value: Dim) -> int | None:
    """The least value of its one symbol at which a dim is below zero; None if there is none, or it is unknown."""
    found = (stretch.first_negative() for stretch in stretches(value) or ())
    return next((first for first in found if first is not None), None)


def same(a: Dim, b: Dim) -> bool:
    """Whether two dims are proved equal for every value of their symbols."""
    return a == b or bounds(a - b) == (0, 0)


def may_match(a: Dim, b: Dim) -> bool:
    """Whether two dims can be equal for long signals, as T and 2*(T//2) are. That is checked when they run."""
    low, high = bounds(a - b, long=True)
    return low <= 0 <= high and (low == high or symbols(a) == symbols(b))


@lru_cache(maxsize=4096)
def slope(value: Dim, name: str, long: bool = False) -> Fraction | None:
    """How fast a dim grows with one symbol; None unless it does so evenly, from the start or else once `long`."""
    if name not in symbols(value):
        return Fraction(0)
    if symbols(value) != {name}:
        return None
    if (rate := _plain_slope(value)) is not None:
        return rate
    found = stretches(value, within={name: (LONG[0], ENDLESS)} if long else None)
    if not found:
        return None
    steady = found[-1]
    rate = Fraction(steady.rises[0], steady.period)
    if len(set(steady.rises)) > 1:
        return None
    if len(found) == 1:
        return rate
    later = substitute(value, {name: symbol(name) + steady.period})
    rise = bounds(later - value, within={name: (found[0].first, ENDLESS - steady.period)})
    return rate if rise == (steady.rises[0],) * 2 else None


def _plain_slope(value: Dim) -> Fraction | None:
    """The slope of a dim of one symbol that is made of sums, multiples and divisions by numbers alone."""
    total = Fraction(0)
    for term, factor in sympy.S(value).as_coefficients_dict().items():
        if isinstance(term, FloorDiv) and term.args[1].is_Integer:
            if (inner := _plain_slope(term.args[0])) is None:
                return None
            total += Fraction(factor.p, factor.q) * inner / int(term.args[1])
        elif term.is_Symbol:
            total += Fraction(factor.p, factor.q)
        elif not term.is_Number:
            return None
    return total


def parse(text: str) -> Dim:
    """Read integers, names, + - * / // %, min, max, floor and ceiling. Nothing is ever executed."""
    if len(text) > _LONGEST_TEXT:
        raise ModelError(f"a dimension's text is longer than {_LONGEST_TEXT} characters")
    try:
        return floordiv(*_ratio(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError, RecursionError, OverflowError) as error:
        raise ModelError(f"cannot read the dimension {text!r}") from error


def _ratio(tree: ast.expr) -> tuple[Dim, Dim]:
    """Numerator and denominator, so that `/` stays exact until something rounds it."""
    match tree:
        case ast.Constant(value=int(value)) if abs(value) < 1 << 63:
            return int(value), 1
        case ast.Name(id=name):
            return symbol(name), 1
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            a, b = _ratio(operand)
            return -a, b
        case ast.Call(func=ast.Name(id="floor" | "ceiling" as name), args=[argument], keywords=[]):
            return (floordiv if name == "floor" else ceildiv)(*_ratio(argument)), 1
        case ast.Call(func=ast.Name(id="min" | "Min" | "max" | "Max" as name), args=[_, *_], keywords=[]):
            pick = minimum if name.lower() == "min" else maximum
            return reduce(pick, (floordiv(*_ratio(argument)) for argument in tree.args)), 1
        case ast.BinOp(left=left, op=op, right=right):
            (a, b), (c, d) = _ratio(left), _ratio(right)
            match op:
                case ast.Add():
                    return dim(a * d + c * b), dim(b * d)
                case ast.Sub():
                    return dim(a * d - c * b), dim(b * d)
                case ast.Mult():
                    return dim(a * c), dim(b * d)
                case ast.Div():
                    return dim(a * d), dim(b * c)
                case ast.FloorDiv():
                    return floordiv(a * d, b * c), 1
                case ast.Mod():
                    return mod(a * d, c * b), dim(b * d)
    raise ValueError("unsupported expression")
