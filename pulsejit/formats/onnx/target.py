"""The graph that nodes are imported into, and the values that they exchange."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

import numpy as np

from pulsejit.artifact import formula
from pulsejit.errors import ModelError
from pulsejit.formats.onnx.symbolic import MOST_ITEMS, Symbolic, objects, unclamped
from pulsejit.graph import Fact, Graph, Node, Wire, dims, exact
from pulsejit.graph.dims import Dim
from pulsejit.graph.evaluation import fold
from pulsejit.graph.exact import Ratio
from pulsejit.graph.op import INT, Source
from pulsejit.graph.scan import Scan

_COUNTER = "iteration of loop "
_MOST_FOLDED = 1 << 22  # elements of one constant that is worth looking into
_FOLDING_BUDGET = 1 << 26
_MOST_EXACT_PARTS = 120  # of a formula that is kept beside its form for long signals


@dataclass(frozen=True)
class Stack:
    """A sequence whose length is a formula, with the items along axis 0."""

    wire: Wire


class Growing(Protocol):
    """A sequence that a loop appends to, as an iteration finds it."""

    length: Dim

    def from_end(self, back: int) -> Wire:
        """The item `back` places from the end, where 1 is the last."""


@dataclass(frozen=True)
class Appending:
    """That sequence inside the loop, with this iteration's `item` once it is appended."""

    growing: Growing
    item: Wire | None = None

    @property
    def length(self) -> Dim:
        return self.growing.length + (0 if self.item is None else 1)

    def from_end(self, back: int) -> Wire:
        if self.item is None:
            return self.growing.from_end(back)
        return self.item if back == 1 else self.growing.from_end(back - 1)


@dataclass(frozen=True)
class Unsized:
    """A tensor whose size depends on data, as the result of NonZero does. Only its shape can be read."""

    shape: Wire


# A tensor, or one of the forms that a sequence takes.
Value: TypeAlias = Wire | Symbolic | Unsized | list["Value"] | Stack | Appending


def counters(*items: Dim) -> set[str]:
    """The symbols that count the iterations of a loop, from 0."""
    return {name for name in dims.symbols(*items) if _COUNTER in name}


class Target:
    """The model's graph, or with a `parent` the body of a loop, which captures outer wires on demand."""

    def __init__(self, parent: "Target | None" = None) -> None:
        self.graph, self.parent = Graph(), parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.counter = dims.position(f"{_COUNTER}{self.depth}")
        self.root: Target = parent.root if parent else self
        self.has_overshot = False  # whether a slice has left an extent that is negative for short signals
        self._too_short: dict[
            str, int
        ] = {}  # by symbol: up to here, some layer gets fewer frames than it needs
        self.captured: dict[Wire, Wire] = {}  # inner to outer
        self.scanned: dict[Wire, Callable[[Dim], Wire]] = {}  # inner to its frames, given the trip count
        self.formulas: dict[Wire, Dim] = {}  # what the scalars that were made from dims stand for
        self._inner: dict[Wire | str, Wire] = {}
        self._constants: dict[Wire, np.ndarray | None] = {}
        self._budget = _FOLDING_BUDGET

    def port(self, shape: Sequence[Dim], dtype: np.dtype) -> Wire:
        """A new input of a loop's body."""
        return self.graph.input(f"in{len(self.graph.inputs)}", shape, dtype)

    def scan(self, shape: Sequence[Dim], dtype: np.dtype, frames: Callable[[Dim], Wire]) -> Wire:
        wire = self.port(shape, dtype)
        self.scanned[wire] = frames
        return wire

    def wire(self, value: Value | None) -> Wire:
        if isinstance(value, Symbolic):
            scalars = [self._scalar(item, value.dtype) for item in self.settle(value).flat]
            if not value.shape:
                return scalars[0]
            joined = self.graph.concat([self.graph.unsqueeze(scalar, 0) for scalar in scalars], 0)
            return self.graph.reshape(joined, value.shape)
        if isinstance(value, Unsized):
            raise ModelError(
                "it reads the result of NonZero, whose size depends on data. Only that size can be read; "
                "select elements with Where and a mask instead"
            )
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

    def _scalar(self, item: Ratio, dtype: np.dtype) -> Wire:
        above, below = exact.fraction(item)
        wire = self.graph.cast(self.dim_wire(above), dtype)
        if below != 1:
            return wire / self.graph.cast(self.dim_wire(below), dtype)
        self.formulas[wire] = above
        return wire

    def dim_wire(self, value: Dim) -> Wire:
        if not counters(value):
            return self.graph.dim_value(value)
        return self.graph.formula_wire(value, {name: self._symbol_wire(name) for name in dims.symbols(value)})

    def _symbol_wire(self, name: str) -> Wire:
        if self.parent is None or _COUNTER not in name:
            return self.graph.dim_value(dims.symbol(name))
        if dims.symbol(name) != self.counter:
            return self.wire(self.parent._symbol_wire(name))
        if name not in self._inner:
            self._inner[name] = self.scan((), np.dtype("int64"), partial(self.parent.graph.range, 0))
        return self._inner[name]

    def known(self, items: np.ndarray, dtype: np.dtype, at_any_length: np.ndarray | None = None) -> Value:
        """A constant if no item depends on a symbol, else a symbolic value."""
        value = Symbolic(items, dtype, at_any_length)
        pairs = list(zip(items.flat, value.exact_items.flat))
        if all(long == other or self._is_zero(exact.fraction(other - long)[0]) for long, other in pairs):
            value = Symbolic(items, dtype)
        elif any(exact.has_more_parts(other, _MOST_EXACT_PARTS) for _, other in pairs):
            value = Symbolic(self.settle(value), dtype)
        if dims.symbols(*items.flat) or value.at_any_length is not None:
            return value
        return self.graph.const(items.astype(np.float64 if dtype.kind == "f" else np.int64), dtype)

    def sizes(self, extents: Sequence[Dim], shape: Sequence[int]) -> Value:
        """Extents as a value. One that is negative stands for an empty axis."""
        if self.root.has_overshot:
            return self.known(
                objects(extents, shape), INT, objects([dims.maximum(e, 0) for e in extents], shape)
            )
        # Nothing but a window that does not fit leaves such an extent, and then the model has no output.
        for extent in extents:
            if len(names := dims.symbols(extent)) == 1 and dims.bounds(extent, long=True)[0] > 0:
                (name,), too_short = names, self.root._too_short
                too_short[name] = max(too_short.get(name, 0), dims.last_not_negative(-1 - extent) or 0)
        return self.known(objects(extents, shape), INT)

    def _is_zero(self, difference: Dim) -> bool:
        """Whether that is so at every length that the model takes."""
        within = {name: (length + 1, formula.ENDLESS) for name, length in self.root._too_short.items()}
        return dims.bounds(difference, within=within) == (0, 0)

    def require(self, difference: Dim, reason: str) -> None:
        """Take only the lengths at which `difference` is zero."""
        if self._is_zero(difference):
            return
        if counters(difference):
            raise ModelError(
                "a value in a loop depends on both the iteration and on whether the signal is short"
            )
        self.graph.require(difference, reason, exact=True)

    def settle(self, value: Symbolic) -> np.ndarray:
        """The items for long signals. Any length at which they are otherwise is ruled out."""
        if value.at_any_length is not None:
            for long, other in zip(value.items.flat, value.at_any_length.flat):
                self.require(exact.fraction(other - long)[0], self._other_size())
        return value.items

    def extents(self, value: Symbolic) -> list[Dim]:
        """As `settle`, for extents. All that are zero or less mean an empty axis, so those need not agree."""
        extents = [unclamped(item, self._is_an_axis) for item in value.items.flat]
        for long, other in zip(extents, value.exact_items.flat):
            if long != other:
                self.require(dims.maximum(other, 0) - dims.maximum(long, 0), self._other_size())
        return extents

    def _is_an_axis(self, extent: Dim) -> bool:
        return any(extent in wire.shape for node in self.root.graph.nodes for wire in node.outputs)

    def _other_size(self) -> str:
        return f"{self.graph.blamed} gets a size that is worked out otherwise at this length than for long signals"

    def symbolic(self, value: Value | None, most: int = MOST_ITEMS) -> Symbolic | None:
        """A small value that does not depend on data, as formulas."""
        if isinstance(value, Symbolic):
            return value
        small = isinstance(value, Wire) and value.fact.concrete and math.prod(value.shape) <= most
        array = self.constant(value) if small else None
        if array is None:
            return None
        items = [item for number in array.flat if (item := exact.of_number(number)) is not None]
        return Symbolic(objects(items, array.shape), array.dtype) if len(items) == array.size else None

    def items(self, value: Value | None, most: int = MOST_ITEMS) -> np.ndarray | None:
        """The items of such a value, to be put to use."""
        found = self.symbolic(value, most)
        return None if found is None else self.settle(found)

    def constant(self, value: Value | None) -> np.ndarray | None:
        """As `Graph.constant_value`, but visiting each node once per import and within a budget."""
        if isinstance(value, Symbolic) and not dims.symbols(*value.items.flat):
            value = self.wire(value)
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

    def _evaluate(self, node: Node) -> Sequence[np.ndarray | None]:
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
