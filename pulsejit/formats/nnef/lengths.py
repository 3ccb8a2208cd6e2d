"""The symbolic values of small tensors that are computed from shapes."""

from collections.abc import Callable

import numpy as np
import sympy

from pulsejit.artifact import formula
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.compute import DimValue
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements

_MOST_ELEMENTS = 32


def unclamped(index: Dim, extent: Dim) -> Dim:
    """An index without the sign tests and the clamps to [0, extent] that exporters put around it.

    A fixed table is taken to be large enough, and a signal to be long enough. The caller must require that.
    """

    def clamp(pick: Callable[[Dim, Dim], Dim], limit: Dim, sign: int) -> Callable[[Dim, Dim], Dim]:
        def apply(a: Dim, b: Dim) -> Dim:
            if limit not in (a, b):
                return pick(a, b)
            other = dims.dim(a + b - limit)
            always_beyond = dims.bounds(sign * (other - limit), long=not isinstance(extent, int))[0] >= 0
            return limit if always_beyond else other

        return apply

    if not isinstance(index, int):
        tests = [part for part in index.atoms(dims.Least, dims.Most) if dims.bounds(part) == (0, 1)]
        index = dims.substitute(dims.dim(index.xreplace({test: dims.when_long(test) for test in tests})), {})
    clamps = {"min": clamp(dims.minimum, extent, 1), "max": clamp(dims.maximum, 0, -1)}
    clamped = ("max", ("min", dims.to_formula(index), dims.to_formula(extent)), 0)
    names = {name: dims.symbol(name) for name in dims.symbols(index, extent)}
    operators = {"+": lambda a, b: dims.dim(a + b), "*": lambda a, b: dims.dim(a * b), "//": dims.floordiv}
    return formula.evaluate(clamped, names, operators | clamps)


class Lengths:
    """Follows a graph as it grows. Floats are exact fractions here, and booleans 0 or 1."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._elements = graph, Elements()

    def of(self, wire: Wire) -> np.ndarray | None:
        """An array of Python integers and sympy expressions, or None if the wire depends on data."""
        if not wire.fact.concrete or dims.product(wire.shape) > _MOST_ELEMENTS:
            return None
        if wire.value is not None and wire.dtype.kind == "f" and np.isfinite(wire.value).all():
            items = [sympy.Rational(str(number)) for number in wire.value.flat]
        else:
            items = [self._elements.at(wire, index) for index in np.ndindex(wire.shape)]
        if any(item is None for item in items):
            return None
        return np.fromiter(items, object, len(items)).reshape(wire.shape)

    def simplified(self, wire: Wire) -> Wire:
        """One integer that comes from shapes, as a single node."""
        is_plain = wire.value is not None or isinstance(wire.op, DimValue)
        if is_plain or wire.dtype.kind != "i" or dims.product(wire.shape) != 1:
            return wire
        if (value := self.of(wire)) is None:
            return wire
        graph = self._graph
        return graph.with_rank(graph.cast(graph.dim_value(value.item()), wire.dtype), wire.rank)
