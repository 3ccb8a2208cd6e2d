"""Integer formulas as plain data, so that lengths are computed without sympy at run time.

A formula is an int, a symbol's name, or `(operator, left, right)`.
"""

import bisect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

Formula: TypeAlias = int | str | tuple[str, "Formula", "Formula"]
_Number = TypeVar("_Number")

# The length of a stream that has not ended. It leaves room for rates up to 2**14 in an int64.
ENDLESS = 1 << 46

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": np.minimum,
    "max": np.maximum,
}


def evaluate(
    formula: Formula, values: Mapping[str, Any], operators: Mapping[str, Callable[..., Any]] = OPERATORS
) -> Any:
    """The formula's value, in whatever type `values` and `operators` use. It must mix with plain integers."""
    return interpret(formula, values, operators, int)


def interpret(
    formula: Formula,
    values: Mapping[str, _Number],
    operators: Mapping[str, Callable[[_Number, _Number], _Number]],
    constant: Callable[[int], _Number],
) -> _Number:
    """The formula's value in a number type of the caller's, which `constant` makes from an integer."""
    if isinstance(formula, int):
        return constant(formula)
    if isinstance(formula, str):
        return values[formula]
    name, left, right = formula
    return operators[name](
        interpret(left, values, operators, constant), interpret(right, values, operators, constant)
    )


def greatest(formulas: Sequence[Formula]) -> Formula:
    """Their maximum, paired off by halves: evaluating recurses as deep as a formula nests."""
    half = len(formulas) // 2
    return ("max", greatest(formulas[:half]), greatest(formulas[half:])) if half else formulas[0]


def solve(formula: Formula, name: str, target: int) -> int:
    """The least value of `name` at which a rising formula reaches `target`."""
    return bisect.bisect_left(range(ENDLESS), target, key=lambda value: evaluate(formula, {name: value}))
