"""Dimensions: Python ints, or sympy expressions in non-negative integer symbols.

Expressions are kept expanded, and are built from sums, products, `floordiv`, `minimum` and `maximum`.
Symbolic dims cannot be ordered with `<`: use `bounds`.
"""

import ast
import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import sympy

from pulsejit.artifact import formula
from pulsejit.errors import ModelError

Dim = Any  # int | sympy.Expr
MOST_SAMPLES = 1 << 16  # of one period
_FAR = 1 << 24  # where a symbol counts as large
_LADDER = np.unique(np.geomspace(1, _FAR, 512).astype(int))  # finds where a min or max changes sides
_LONGEST_TEXT = 400
_MOST_TERMS = 64


class FloorDiv(sympy.Function):
    def _sympystr(self, printer: Any) -> str:
        return "({}//{})".format(*(f"({printer.doprint(a)})" if a.args else a for a in self.args))


class Least(sympy.Function):
    def _sympystr(self, printer: Any) -> str:
        return "min({}, {})".format(*map(printer.doprint, self.args))


class Most(sympy.Function):
    def _sympystr(self, printer: Any) -> str:
        return "max({}, {})".format(*map(printer.doprint, self.args))


def symbol(name: str) -> Dim:
    return sympy.Symbol(name)


def dim(value: Any) -> Dim:
    """The canonical dim for an integer, a sympy expression, or text such as "2*T + 1"."""
    if isinstance(value, int | np.integer | sympy.Integer):
        return int(value)
    if isinstance(value, str):
        return parse(value)
    if isinstance(value, sympy.Expr):
        return _expanded(value)
    raise ModelError(f"{value!r} is not a dimension: give an integer or a symbol's name")


@lru_cache(maxsize=4096)
def _expanded(value: Dim) -> Dim:
    # A user's `extent // 2` and `extent % 2` arrive as sympy's own functions.
    value = value.replace(
        sympy.floor, lambda ratio: sympy.S(floordiv(*sympy.together(ratio).as_numer_denom()))
    )
    value = value.replace(sympy.Mod, lambda a, b: sympy.S(mod(a, b)))
    value = sympy.expand(value, deep=True, power_base=False, power_exp=False, log=False)
    if len(value.args) > _MOST_TERMS:
        raise ModelError(f"a dimension has more than {_MOST_TERMS} terms")
    return int(value) if value.is_Integer else _straightened(value)


def _straightened(value: Dim) -> Dim:
    """A sum whose roundings cancel, as those of T//2 + (T + 1)//2 do, without them."""
    roundings = value.atoms(sympy.Function)
    regular = all(isinstance(part, FloorDiv) and part.args[1].is_Integer for part in roundings)
    if not (value.is_Add and len(roundings) > 1 and regular and len(value.free_symbols) == 1):
        return value
    if period(value) > MOST_SAMPLES or not all(map(_is_linear, (value, *(r.args[0] for r in roundings)))):
        return value
    (variable,) = value.free_symbols
    values = _sampled(value, np.arange(period(value) + 1))
    rises = np.unique(np.diff(values))
    return dim(int(values[0]) + int(rises[0]) * variable) if len(rises) == 1 else value


def _is_linear(value: Dim) -> bool:
    """Whether a dim is a sum of integer multiples of symbols and of roundings."""
    terms = value.as_coefficients_dict().items()
    return all(factor.is_Integer and (term.is_Atom or isinstance(term, FloorDiv)) for term, factor in terms)


def product(dims: Iterable[Dim]) -> Dim:
    return reduce(lambda a, b: dim(a * b), dims, 1)


def floordiv(a: Dim, b: Dim) -> Dim:
    a, b = dim(a), dim(b)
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
    return {s.name for d in dims if not isinstance(d, int) for s in d.free_symbols}


@lru_cache(maxsize=4096)
def to_formula(value: Dim) -> formula.Formula:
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
    known = {name: values.get(name, symbol(name)) for name in symbols(value)}
    operators = {**formula.OPERATORS, "//": floordiv, "min": minimum, "max": maximum}
    return dim(formula.evaluate(to_formula(value), known, operators))


def bindings(declared: Iterable[Dim], actual: Iterable[Dim]) -> dict[str, Dim]:
    """The new values of the symbols that stand alone in a declared shape."""
    return {
        old.name: new for old, new in zip(declared, actual) if isinstance(old, sympy.Symbol) and old != new
    }


def period(value: Dim) -> int:
    """A shift of the symbols after which every rounding in `value` repeats."""
    if isinstance(value, int):
        return 1
    inner = math.lcm(*(period(argument) for argument in value.args))
    if isinstance(value, FloorDiv) and value.args[1].is_Integer:
        return inner * int(value.args[1])
    return inner


def _sampled(value: Dim, points: np.ndarray) -> np.ndarray:
    """The dim's values as each symbol takes all of `points`, in an order of its own."""
    shuffle = np.random.default_rng(0).permutation
    names = sorted(symbols(value))
    spread = {name: shuffle(points) if index else points for index, name in enumerate(names)}
    try:
        with np.errstate(all="ignore"):
            return formula.evaluate(to_formula(value), spread)
    except OverflowError as error:
        raise ModelError(f"the dimension {value} does not fit in 64 bits") from error


@lru_cache(maxsize=4096)
def _extremes(value: Dim, long: bool) -> tuple[int, int]:
    steps = np.arange(min(2 * period(value) + 16, 1 << 18))
    runs = [_FAR + steps] if long else [1 + steps, _LADDER, _FAR + steps]
    values = np.concatenate([_sampled(value, points) for points in runs])
    return int(values.min()), int(values.max())


def bounds(value: Dim, long: bool = False) -> tuple[int, int]:
    """Least and greatest value for symbols from 1 up, or with `long` for large symbols only.

    A dim that grows without bound reports a value in the millions.
    """
    value = dim(value)
    return (value, value) if isinstance(value, int) else _extremes(value, long)


def same(a: Dim, b: Dim) -> bool:
    """Whether two dims are equal for every value of their symbols."""
    return a == b or bounds(a - b) == (0, 0)


def may_match(a: Dim, b: Dim) -> bool:
    """Whether two dims are equal for endlessly many lengths, as T and 2*(T//2) are."""
    low, high = bounds(a - b, long=True)
    return low <= 0 <= high and (low == high or symbols(a) == symbols(b))


@lru_cache(maxsize=4096)
def slope(value: Dim, name: str) -> Fraction | None:
    """How fast a dim grows with one symbol; None unless it does so evenly from the start."""
    if name not in symbols(value):
        return Fraction(0)
    if symbols(value) != {name}:
        return None
    cycle = period(value)
    if cycle > _FAR:
        return None
    steps = np.arange(min(cycle, MOST_SAMPLES) + 16)
    points = np.concatenate([1 + steps, _LADDER, _FAR + steps])
    rise = np.unique(_sampled(value, points + cycle) - _sampled(value, points))
    return Fraction(int(rise[0]), cycle) if len(rise) == 1 else None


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
