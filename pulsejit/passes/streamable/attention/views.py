"""Wires seen as matrices over time, and how their rows and columns trace back through ops."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from pulsejit.errors import StreamError
from pulsejit.graph import Graph, Node, Op, Wire, dims
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Range
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast, Reshape, Slice, Take, Transpose

_FASTEST_RATE = 1 << 12  # frames per unit of time


class View(NamedTuple):
    """A wire whose axis `row` counts rows i, and `column` columns j. It is uniform in one that it lacks."""

    wire: Wire
    row: int | None
    column: int | None

    @property
    def roles(self) -> tuple[int | None, int | None]:
        """The axes of the rows and of the columns."""
        return self.row, self.column

    @property
    def is_matrix(self) -> bool:
        return None not in self.roles

    def shape(self, rows: Dim, columns: Dim) -> tuple[Dim, ...]:
        extents = {self.row: rows, self.column: columns}
        return tuple(extents.get(axis, extent) for axis, extent in enumerate(self.wire.shape))


class Derivation(NamedTuple):
    """How a view follows from others, at the same row and column."""

    op: Op
    sources: tuple[View, ...]


def refusal(node: Node, reason: str, remedy: str) -> StreamError:
    return StreamError(f"node {node.origin!r} over time: {reason}; {remedy}")


def rate(extent: Dim, symbol: str) -> Fraction | None:
    """The frames that an extent gains with each unit of time, in a long signal. Other symbols count as 1."""
    alone = dims.substitute(extent, dict.fromkeys(dims.symbols(extent) - {symbol}, 1))
    return dims.slope(alone, symbol, long=True) if dims.grows(alone) else Fraction(0)


@lru_cache(maxsize=4096)
def degree(extent: Dim, symbol: str) -> int:
    """0 for a bounded extent, 1 for one that grows as time does, and 2 for anything faster."""
    found = rate(extent, symbol)
    if found is not None:
        return int(found > 0)
    # It grows unevenly. If that is not because it is a product of lengths, the scheduler refuses it by name.
    return 2 if dims.bounds(extent, long=True)[1] >= _FASTEST_RATE * dims.LONG[1] else 1


def is_quadratic(wire: Wire, symbol: str) -> bool:
    return sum(degree(extent, symbol) for extent in wire.shape) > 1


class Tracer:
    """Follows rows and columns upstream in one graph."""

    def __init__(self, graph: Graph, symbol: str) -> None:
        self.graph, self.symbol = graph, symbol
        self.data_free = graph.data_free()
        self.readers = graph.readers()
        self._order = {node: index for index, node in enumerate(graph.nodes)}
        self._derivations: dict[View, Derivation | None] = {}

    def time_axes(self, wire: Wire) -> list[int]:
        return [axis for axis, extent in enumerate(wire.shape) if degree(extent, self.symbol)]

    def has_no_other_time_axis(self, view: View) -> bool:
        return set(self.time_axes(view.wire)) <= set(view.roles)

    def derivation(self, view: View) -> Derivation | None:
        """None unless the node works on each (i, j) alone, or is a Softmax."""
        if view not in self._derivations:
            found = self._trace(view)
            usable = found and all(map(self.has_no_other_time_axis, found.sources))
            self._derivations[view] = found if usable else None
        return self._derivations[view]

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

    def _trace(self, view: View) -> Derivation | None:
        node, op = view.wire.node, view.wire.op
        if not node.inputs or len(node.outputs) != 1 or op.batched() is None:
            return None
        first = node.inputs[0]
        if isinstance(op, Softmax):
            return Derivation(op, (view._replace(wire=first),))
        if isinstance(op, Slice | Take) and view.wire in self.data_free:
            # The first rows or columns of a table are the table's own, though a Take may move their axis.
            counted = _prefix_axis(op, node)
            if counted is not None and counted in view.roles:
                order = list(range(first.rank))
                order[counted], order[op.axis] = op.axis, counted
                row, column = (None if axis is None else order[axis] for axis in view.roles)
                return Derivation(Transpose(tuple(order)), (View(first, row, column),))
        if isinstance(op, Broadcast):
            row, column = (None if axis == op.axis else axis for axis in view.roles)
            return Derivation(op, (View(first, row, column),))
        if isinstance(op, Reshape):
            row, column = (None if axis is None else _before_reshape(op, node, axis) for axis in view.roles)
            intact = (row is None, column is None) == (view.row is None, view.column is None)
            return Derivation(op, (View(first, row, column),)) if intact else None
        mapping = node.axes()
        labels = [None if axis is None else mapping.outputs[0][axis] for axis in view.roles]
        if labels.count(None) != view.roles.count(None):
            return None
        return Derivation(op, labelled(node, *labels))


def labelled(node: Node, *labels: int | None) -> tuple[View, ...]:
    """The node's inputs, with rows and columns on the axes that carry these two labels."""
    views = []
    for wire, own in zip(node.inputs, node.axes().inputs):
        row, column = (own.index(label) if label is not None and label in own else None for label in labels)
        views.append(View(wire, row, column))
    return tuple(views)


def for_chunks(view: View, op: Op, rows: int, columns: int) -> Op:
    """The op that gives `view`, for a stack of chunks of this size."""
    shape = view.shape(rows, columns)
    if isinstance(op, Broadcast):
        op = replace(op, extent=shape[op.axis])
    elif isinstance(op, Reshape):
        op = replace(op, extents=shape[op.axis : op.axis + len(op.extents)])
    batched = op.batched()
    assert batched is not None, "an op without a batched form has no derivation"
    return batched


def _prefix_axis(op: Slice | Take, node: Node) -> int | None:
    """If the node is x[:n], as a Slice or as a Take of positions, the output axis of extent n."""
    if isinstance(op, Slice):
        return op.axis if (op.start, op.step) == (0, 1) else None
    table, index = node.inputs
    positions = index.behind(Reshape).op
    if not isinstance(positions, Range) or (positions.start, positions.step) != (0, 1):
        return None
    axis = index.shape.index(positions.count) if positions.count in index.shape else None
    return axis if axis is None or axis == op.axis or table.shape[axis] == 1 else None


def _before_reshape(op: Reshape, node: Node, axis: int) -> int | None:
    """The input axis that a Reshape hands over whole as this output axis."""
    old, new = node.inputs[0].shape, node.outputs[0].shape
    if axis < op.axis:
        return axis
    if axis >= op.axis + len(op.extents):
        return axis + op.count - len(op.extents)
    for source in range(op.axis, op.axis + op.count):
        outer = dims.product(old[op.axis : source]), dims.product(new[op.axis : axis])
        if dims.may_match(old[source], new[axis]) and dims.may_match(*outer):
            return source
    return None
