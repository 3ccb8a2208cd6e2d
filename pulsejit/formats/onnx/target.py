"""The graph that nodes are imported into, and the values that they exchange."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pulsejit.artifact import formula
from pulsejit.errors import ModelError
from pulsejit.formats.onnx import symbolic
from pulsejit.formats.onnx.symbolic import Symbolic
from pulsejit.formats.ratios import fraction
from pulsejit.graph import Fact, Graph, Node, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.evaluation import fold
from pulsejit.graph.op import Source
from pulsejit.graph.scan import Scan

Value = Any  # Wire | Symbolic, or for an ONNX sequence list[Value] | Stack | Appending

_COUNTER = "iteration of loop "
_MOST_FOLDED = 1 << 22  # elements of one constant that is worth looking into
_FOLDING_BUDGET = 1 << 26


@dataclass(frozen=True)
class Stack:
    """A sequence that a loop filled, with the items along axis 0."""

    wire: Wire


@dataclass(frozen=True)
class Appending:
    """That sequence inside the loop, where it can only be given this iteration's `item`."""

    variable: object  # tells a loop's sequences apart
    item: Wire | None = None


def counters(*items: Dim) -> set[str]:
    """The symbols that count the iterations of a loop, from 1."""
    return {name for name in dims.symbols(*items) if name.startswith(_COUNTER)}


class Target:
    """The model's graph, or with a `parent` the body of a loop, which captures outer wires on demand."""

    def __init__(self, parent: "Target | None" = None) -> None:
        self.graph, self.parent = Graph(), parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.counter = f"{_COUNTER}{self.depth}"
        self.captured: dict[Wire, Wire] = {}  # inner to outer
        self.scanned: dict[Wire, Callable[[Dim], Wire]] = {}  # inner to its frames, given the trip count
        self.formulas: dict[Wire, Dim] = {}  # what the scalars that were made from dims stand for
        self._inner: dict[Any, Wire] = {}
        self._constants: dict[Wire, np.ndarray | None] = {}
        self._budget = _FOLDING_BUDGET

    def port(self, shape: Any, dtype: np.dtype) -> Wire:
        """A new input of a loop's body."""
        return self.graph.input(f"in{len(self.graph.inputs)}", shape, dtype)

    def scan(self, shape: Any, dtype: np.dtype, frames: Callable[[Dim], Wire]) -> Wire:
        wire = self.port(shape, dtype)
        self.scanned[wire] = frames
        return wire

    def wire(self, value: Value) -> Wire:
        if isinstance(value, Symbolic):
            scalars = [self._scalar(item, value.dtype) for item in value.items.flat]
            if not value.shape:
                return scalars[0]
            joined = self.graph.concat([self.graph.unsqueeze(scalar, 0) for scalar in scalars], 0)
            return self.graph.reshape(joined, value.shape)
        if not isinstance(value, Wire):
            raise ModelError("a sequence is given where a tensor is needed")
        if value.graph is self.graph or self.parent is None:
            return value
        if value not in self._inner:
            outer = self.parent.wire(value)
            if outer.value is None:
                self._inner[value] = inner = self.port(outer.shape, outer.dtype)
                self.captured[inner] = outer
            else:
                self._inner[value] = self.graph.const(outer.value, outer.dtype)
        return self._inner[value]

    def _scalar(self, item: symbolic.Item, dtype: np.dtype) -> Wire:
        above, below = fraction(item)
        wire = self.graph.cast(self.dim_wire(above), dtype)
        if below != 1:
            return wire / self.graph.cast(self.dim_wire(below), dtype)
        self.formulas[wire] = above
        return wire

    def dim_wire(self, value: Dim) -> Wire:
        if not counters(value):
            return self.graph.dim_value(value)
        names = {"+": "add", "*": "mul", "//": "floordiv", "min": "min", "max": "max"}
        operators = {sign: partial(self.graph.map, name) for sign, name in names.items()}
        from_zero = dims.substitute(value, {name: dims.symbol(name) + 1 for name in counters(value)})
        known = {name: self._symbol_wire(name) for name in dims.symbols(value)}
        return formula.evaluate(dims.to_formula(from_zero), known, operators)

    def _symbol_wire(self, name: str) -> Wire:
        """A symbol's value, with counters starting from 0."""
        if self.parent is None or not name.startswith(_COUNTER):
            return self.graph.dim_value(dims.symbol(name))
        if name != self.counter:
            return self.wire(self.parent._symbol_wire(name))
        if name not in self._inner:
            self._inner[name] = self.scan((), np.dtype("int64"), partial(self.parent.graph.range, 0))
        return self._inner[name]

    def known(self, items: np.ndarray, dtype: np.dtype) -> Value:
        """A constant if no item has a symbol, else a symbolic value."""
        if dims.symbols(*items.flat):
            return Symbolic(items, dtype)
        return self.graph.const(items.astype(np.float64 if dtype.kind == "f" else np.int64), dtype)

    def items(self, value: Value, most: int = symbolic.MOST_ITEMS) -> np.ndarray | None:
        """The exact items of a small value that does not depend on data."""
        if isinstance(value, Symbolic):
            return value.items
        small = isinstance(value, Wire) and value.fact.concrete and math.prod(value.shape) <= most
        array = self.constant(value) if small else None
        if array is None:
            return None
        items = [symbolic.exact(number) for number in array.flat]
        return None if any(item is None for item in items) else symbolic.objects(items, array.shape)

    def constant(self, value: Value) -> np.ndarray | None:
        """As `Graph.constant_value`, but visiting each node once per import and within a budget."""
        if not isinstance(value, Wire):
            return None
        if self.parent and (value.graph is not self.graph or value in self.captured):
            return self.parent.constant(self.captured.get(value, value))
        pending = [value]
        while pending:
            wire = pending.pop()
            if wire in self._constants:
                continue
            inputs = wire.node.inputs if _is_foldable(wire.node) else ()
            if unknown := [source for source in inputs if source not in self._constants]:
                pending += [wire, *unknown]
            else:
                self._constants.update(zip(wire.node.outputs, self._evaluate(wire.node)))
        return self._constants[value]

    def _evaluate(self, node: Node) -> list[Any]:
        first, nothing = node.outputs[0], [None] * len(node.outputs)
        if first.value is not None or first in self.captured:
            return [self.constant(first) if first.value is None else first.value]
        if not _is_foldable(node) or any(self._constants[wire] is None for wire in node.inputs):
            return nothing
        self._budget -= sum(math.prod(wire.shape) for wire in node.outputs)
        if self._budget < 0:
            return nothing
        inputs = [
            Wire(wire.graph, node, Fact(wire.dtype, wire.shape, self._constants[wire]))
            for wire in node.inputs
        ]
        return fold(node.op, inputs, [wire.fact for wire in node.outputs]) or nothing


def _is_foldable(node: Node) -> bool:
    modest = all(wire.fact.concrete and math.prod(wire.shape) <= _MOST_FOLDED for wire in node.outputs)
    return modest and not isinstance(node.op, Source | Scan)
