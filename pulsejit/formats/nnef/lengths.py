"""The symbolic values of small tensors that are computed from shapes."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import sympy

from pulsejit.artifact import formula
from pulsejit.errors import ModelError
from pulsejit.formats.ratios import ceil, floor, fraction, truncate
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.compute import REDUCTIONS, Cast, DimValue, Map, Reduce
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import REARRANGING, Concat, Take

_MOST_ELEMENTS = 32
_MOST_PARTS = 200


class _Unknown(Exception):
    pass


def bounded(value: Any) -> Any:
    """`value`, unless repeated arithmetic has made it too large to work with."""
    for count, part in enumerate(sympy.preorder_traversal(sympy.sympify(value, strict=True))):
        large = part.is_Rational and max(abs(part.p), part.q) > 1 << 63
        if large or count > _MOST_PARTS or (part.is_Pow and not -8 <= part.exp <= 8):
            raise ModelError("a dimension's formula is too large")
    return value


def unclamped(index: Dim, extent: Dim) -> Dim:
    """An index without the clamps to [0, extent] that exporters put around it."""

    def clamp(pick: Callable[..., Dim], limit: Dim, sign: int) -> Callable[..., Dim]:
        def apply(a: Dim, b: Dim) -> Dim:
            if limit not in (a, b):
                return pick(a, b)
            other = dims.dim(a + b - limit)
            # A fixed table must be large enough; a signal is taken to be long enough.
            beyond = dims.bounds(sign * (other - limit), long=not isinstance(extent, int))[0] >= 0
            return limit if beyond else other

        return apply

    clamps = {"min": clamp(dims.minimum, extent, 1), "max": clamp(dims.maximum, 0, -1)}
    clamped = ("max", ("min", dims.to_formula(index), dims.to_formula(extent)), 0)
    names = {name: dims.symbol(name) for name in dims.symbols(index, extent)}
    operators = {"+": lambda a, b: dims.dim(a + b), "*": lambda a, b: dims.dim(a * b), "//": dims.floordiv}
    return formula.evaluate(clamped, names, operators | clamps)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: sympy.Rational(1) * a / b,
    "neg": operator.neg,
    "min": dims.minimum,
    "max": dims.maximum,
    "floor": floor,
    "ceil": ceil,
    "and": min,
    "or": max,
    "not": lambda a: 1 - a,
    "where": lambda condition, a, b: a if condition else b,
}
_TESTS = {"less": operator.lt, "less_equal": operator.le, "equal": operator.eq}


class Lengths:
    """Follows a graph as it grows. Floats are exact fractions here, and booleans 0 or 1."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._seen = graph, 0
        self._values: dict[Wire, np.ndarray] = {}
        self._assumed: set[Wire] = set()  # values that hold only for long signals

    def of(self, wire: Wire) -> np.ndarray | None:
        """An array of Python integers and sympy expressions, or None if the wire depends on data."""
        for node in self._graph.nodes[self._seen :]:
            self._follow(node)
        self._seen = len(self._graph.nodes)
        return self._value(wire)

    def _value(self, wire: Wire) -> np.ndarray | None:
        value = wire.value
        if value is None or value.size > _MOST_ELEMENTS or not np.isfinite(value).all():
            return self._values.get(wire)
        return _each(lambda x: sympy.Rational(str(x)) if value.dtype.kind == "f" else int(x), value)

    def simplified(self, wire: Wire) -> Wire:
        """One integer that comes from shapes, as a single node."""
        value = self.of(wire)
        if wire not in self._values or wire in self._assumed or isinstance(wire.op, DimValue):
            return wire
        if value is None or value.size != 1 or wire.dtype.kind != "i":
            return wire
        graph = self._graph
        return graph.with_rank(graph.cast(graph.dim_value(value.item()), wire.dtype), wire.rank)

    def _follow(self, node: Node) -> None:
        op, result = node.op, node.outputs[0] if node.outputs else None
        if isinstance(op, DimValue) and result:
            self._values[result] = np.array(op.value, object)
        if not (result and any(wire in self._values for wire in node.inputs) and result.fact.concrete):
            return
        operands: list[Any] = [self._value(wire) for wire in node.inputs]
        if dims.product(result.shape) > _MOST_ELEMENTS or any(value is None for value in operands):
            return
        if not self._assumed.isdisjoint(node.inputs):
            self._assumed.add(result)
        try:
            values = self._evaluate(node, operands)
            integral = result.dtype.kind in "iu"
            self._values[result] = _each(lambda x: truncate(bounded(x)) if integral else bounded(x), values)
        except (_Unknown, ModelError, TypeError, IndexError):
            pass

    def _evaluate(self, node: Node, operands: list[np.ndarray]) -> np.ndarray:
        op = node.op
        if isinstance(op, (*REARRANGING, Concat)):
            return op.evaluate(*operands)
        if isinstance(op, Take):
            return op.evaluate(operands[0], operands[1].astype(int))
        if isinstance(op, Cast) and op.dtype.itemsize >= 4:
            return operands[0]
        if isinstance(op, Reduce) and operands[0].ndim == 1:
            return np.array([reduce(_ARITHMETIC[REDUCTIONS[op.kind]], operands[0])], object)
        if isinstance(op, Map) and op.function in _TESTS:
            return _each(lambda a, b: self._compare(node, a, b), *operands)
        bitwise = op in (Map("and"), Map("or"), Map("not")) and node.outputs[0].dtype != bool
        if isinstance(op, Map) and op.function in _ARITHMETIC and not bitwise:
            return _each(_ARITHMETIC[op.function], *operands)
        raise _Unknown

    def _compare(self, node: Node, a: Any, b: Any) -> int:
        """Exporters test an index's sign; that alone may be settled by taking the signal to be long."""
        difference = fraction(a - b)[0]
        for long in (False, True) if 0 in (a, b) else (False,):
            low, high = dims.bounds(difference, long)
            answers = {_TESTS[node.op.function](x, 0) for x in (low, high, min(max(low, 0), high))}
            if len(answers) == 1:
                if long:
                    self._assumed.update(node.outputs)
                return int(answers.pop())
        raise _Unknown


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    operands = np.broadcast(*arrays)
    return np.array([function(*values) for values in operands], object).reshape(operands.shape)
