"""Rounding exact ratios of dims, which is how readers follow floats that come from shapes."""

from typing import Any

import sympy

from pulsejit.graph import dims
from pulsejit.graph.dims import Dim


def fraction(item: Any) -> tuple[Dim, Dim]:
    """Numerator and denominator."""
    if isinstance(item, int):
        return item, 1
    above, below = sympy.fraction(sympy.together(item))
    return dims.dim(above), dims.dim(below)


def floor(item: Any) -> Dim:
    return dims.floordiv(*fraction(item))


def ceil(item: Any) -> Dim:
    return dims.ceildiv(*fraction(item))


def truncate(item: Any) -> Dim:
    """Toward zero, with the sign that the item has for long signals."""
    low, high = dims.bounds(fraction(item)[0], long=True)
    return floor(item) if low >= 0 else ceil(item) if high <= 0 else truncate_exactly(item)


def truncate_exactly(item: Any) -> Dim:
    above, below = fraction(item)
    if below == 1:
        return above
    return dims.dim(dims.floordiv(most(above, 0), below) - dims.floordiv(most(-above, 0), below))


def most(a: Dim, b: Dim) -> Dim:
    """`dims.maximum` without its assumption that symbols are 1 or more."""
    return dims.Most(a, b) if dims.symbols(a, b) else max(a, b)
