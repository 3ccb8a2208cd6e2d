"""Wires seen as matrices over time, and how their rows and columns trace back through ops."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from pulsejit.errors import StreamError
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Range
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast, Reshape, Slice, Take, Transpose

VERY_LONG = 1 << 40  # a length past every constant in a model


class View(NamedTuple):
    """A wire whose axis `row` counts rows i, and `column` columns j. It is uniform in one that it lacks."""

    wire: Wire
    row: int | None
    column: int | None

    @property
    def roles(self) -> tuple[int | None, int | None]:
        return self.row, self.column

    @property
    def square(self) -> bool:
        return None not in self.roles

    def shape(self, rows: Dim, columns: Dim) -> tuple[Dim, ...]:
        extents = {self.row: rows, self.column: columns}
        return tuple(extents.get(axis, extent) for axis, extent in enumerate(self.wire.shape))


class Step(NamedTuple):
    """How a view follows from others. Taking the first rows or columns of a table changes nothing."""

    op: Any
    sources: tuple[View, ...]


def refusal(node: Node, reason: str, remedy: str) -> StreamError:
    return StreamError(f"node {node.origin!r} over time: {reason}; {remedy}")


def at_length(value: Dim, symbol: str, length: int) -> int:
    """The dim for one length of the signal, other symbols being 1."""
    return dims.substitute(value, {**dict.fromkeys(dims.symbols(value), 1), symbol: length})


@lru_cache(maxsize=4096)
def degree(extent: Dim, symbol: str) -> int:
    """0 for a bounded extent, 1 for one that grows as time does, and 2 for anything faster."""
    if symbol not in dims.symbols(extent):
        return 0
    short, long = (at_length(extent, symbol, length) for length in (VERY_LONG, 2 * VERY_LONG))
    return (long > 1.5 * short > 0) + (long > 3 * short > 0)


def is_quadratic(wire: Wire, symbol: str) -> bool:
    return sum(degree(extent, symbol) for extent in wire.shape) > 1


class Tracer:
    """Follows rows and columns upstream in one graph."""

    def __init__(self, graph: Graph, symbol: str) -> None:
        self.graph, self.symbol = graph, symbol
        self.free = graph.data_free()
        self.readers = graph.readers()
        self._order = {node: index for index, node in enumerate(graph.nodes)}
        self._steps: dict[View, Step | None] = {}

    def time_axes(self, wire: Wire) -> list[int]:
        return [axis for axis, extent in enumerate(wire.shape) if degree(extent, self.symbol)]

    def step(self, view: View) -> Step | None:
        """None unless the node works on each (i, j) alone, or is a Softmax."""
        if view not in self._steps:
            step = self._trace(view)
            covered = step and all(set(self.time_axes(s.wire)) <= set(s.roles) for s in step.sources)
            self._steps[view] = step if covered else None
        return self._steps[view]

    def upstream(self, views: Iterable[View], sources: Callable[[View], Iterable[View]]) -> list[View]:
        """`views` and all that `sources` leads to, in evaluation order."""
        seen: dict[View, None] = {}
        pending = list(views)
        while pending:
            view = pending.pop()
            if view not in seen:
                seen[view] = None
                pending += sources(view)
        return sorted(seen, key=lambda view: self._order[view.wire.node])

    def _trace(self, view: View) -> Step | None:
        node, op = view.wire.node, view.wire.op
        if not node.inputs or len(node.outputs) != 1 or op.batched() is None:
            return None
        first = node.inputs[0]
        if isinstance(op, Softmax):
            return Step(op, (view._replace(wire=first),))
        if view.wire in self.free and (counted := _prefix_axis(node)) is not None and counted in view.roles:
            order = list(range(first.rank))
            order[counted], order[op.axis] = op.axis, counted
            row, column = (None if axis is None else order[axis] for axis in view.roles)
            return Step(Transpose(tuple(order)), (View(first, row, column),))
        if isinstance(op, Broadcast):
            row, column = (None if axis == op.axis else axis for axis in view.roles)
            return Step(op, (View(first, row, column),))
        if isinstance(op, Reshape):
            row, column = (None if axis is None else _before_reshape(node, axis) for axis in view.roles)
            kept = (row is None, column is None) == (view.row is None, view.column is None)
            return Step(op, (View(first, row, column),)) if kept else None
        mapping = node.axes()
        labels = [None if axis is None else mapping.outputs[0][axis] for axis in view.roles]
        if labels.count(None) != view.roles.count(None):
            return None
        return Step(op, labelled(node, *labels))


def labelled(node: Node, *labels: int | None) -> tuple[View, ...]:
    """The node's inputs, with rows and columns on the axes that carry these two labels."""
    views = []
    for wire, own in zip(node.inputs, node.axes().inputs):
        row, column = (own.index(label) if label is not None and label in own else None for label in labels)
        views.append(View(wire, row, column))
    return tuple(views)


def blockwise(view: View, op: Any, rows: int, columns: int) -> Any:
    """The op that gives `view`, for a stack of blocks of this size."""
    shape = view.shape(rows, columns)
    if isinstance(op, Broadcast):
        op = replace(op, extent=shape[op.axis])
    elif isinstance(op, Reshape):
        op = replace(op, extents=shape[op.axis : op.axis + len(op.extents)])
    return op.batched()


def _prefix_axis(node: Node) -> int | None:
    """If the node is x[:n], as a Slice or as a Take of positions, the output axis of extent n."""
    op = node.op
    if isinstance(op, Slice):
        return op.axis if (op.start, op.step) == (0, 1) else None
    if not isinstance(op, Take):
        return None
    table, index = node.inputs
    positions = index.behind(Reshape)
    if not isinstance(positions.op, Range) or (positions.op.start, positions.op.step) != (0, 1):
        return None
    axis = index.shape.index(positions.op.count) if positions.op.count in index.shape else None
    return axis if axis is None or axis == op.axis or table.shape[axis] == 1 else None


def _before_reshape(node: Node, axis: int) -> int | None:
    """The input axis that a Reshape hands over whole as this output axis."""
    op, old, new = node.op, node.inputs[0].shape, node.outputs[0].shape
    if axis < op.axis:
        return axis
    if axis >= op.axis + len(op.extents):
        return axis + op.count - len(op.extents)
    for source in range(op.axis, op.axis + op.count):
        outer = dims.product(old[op.axis : source]), dims.product(new[op.axis : axis])
        if dims.may_match(old[source], new[axis]) and dims.may_match(*outer):
            return source
    return None
