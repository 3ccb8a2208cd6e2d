"""Relative positions: the pads and reshapes that shift each row by its number, and the table that they read.

A relative table has an axis that grows with the signal, on which offset j - i lies at
`centre + j - i`. A band reads a fixed run around the centre, from which the length cancels.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pulsejit.errors import StreamError
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.composite import DiagGather
from pulsejit.graph.compute import Range
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice
from pulsejit.passes.streamable.attention.forms import Forms
from pulsejit.passes.streamable.attention.views import View, labelled, refusal


class Diagonal(NamedTuple):
    """A DiagGather on axes `axis` and `axis + 1` of `table`.

    Unless it is `padded`, it is one only where the offset lies inside the table.
    """

    table: Wire
    axis: int
    centre: Dim
    padded: bool


def find_diagonal(forms: Forms, view: View) -> Diagonal | None:
    """Recognise a DiagGather, or slices and reshapes that amount to one.

    Going upstream, element (i, j) is at `start + i*stride + j` in a run of `count` axes taken as flat.
    Once those are two axes whose rows are one longer than `stride`, that is row i, column start + j - i.
    """
    wire, axis = view.wire, min(axis for axis in view.roles if axis is not None)
    if set(view.roles) != {axis, axis + 1}:
        return None
    if isinstance(wire.op, DiagGather):
        return Diagonal(wire.node.inputs[0], axis, wire.op.offset, True) if axis + 2 == wire.rank else None
    start, stride, count = 0, wire.shape[axis + 1], 2
    skipped, reshaped = 0, False  # until the first Reshape, `start` includes `skipped` whole rows
    while not (count == 2 and forms.bounds(wire.shape[axis + 1] - stride) == (1, 1) and reshaped):
        op = wire.op
        if not isinstance(op, Reshape | Slice | Pad | Concat):
            return None
        source = wire.node.inputs[0]
        if isinstance(op, Reshape) and axis <= op.axis <= op.axis + len(op.extents) <= axis + count:
            count, reshaped = count + op.count - len(op.extents), True
        elif isinstance(op, Slice) and op.step == 1 and op.axis == axis:
            start += op.start * dims.product(source.shape[axis + 1 : axis + count])
            skipped += op.start
        elif isinstance(op, Slice) and op.step == 1 and op.axis == axis + 1 and not reshaped:
            start += op.start + skipped * (source.shape[axis + 1] - stride)
            stride = source.shape[axis + 1]
        elif not _appends(wire.node, axis):
            return None
        wire = source
    same_rows = forms.bounds(wire.shape[axis] - view.wire.shape[axis]) == (0, 0)
    return Diagonal(wire, axis, dims.dim(start), False) if same_rows else None


def _appends(node: Node, axis: int) -> bool:
    """Whether the node leaves its first input's elements at their flat addresses."""
    op = node.op
    return (isinstance(op, Concat) or (isinstance(op, Pad) and op.before == 0)) and op.axis == axis


def mirrored(run: range) -> range:
    return range(1 - run.stop, 1 - run.start)


class RelativeTables:
    """Rebuilds runs of relative tables in a new graph, in which `wires` gives the old wires."""

    def __init__(self, forms: Forms, graph: Graph, wires: Mapping[Wire, Wire], blamed: Node) -> None:
        self.forms, self.graph, self.wires, self.blamed = forms, graph, wires, blamed
        self._runs: dict[tuple[Wire, int, Dim, range], Wire] = {}

    def table(self, wire: Wire, axis: int, centre: Dim, run: range, padded: bool) -> Wire:
        """wire[centre + u] along `axis` for u in `run`. Offsets that a short signal lacks hold junk."""
        first, stop = (self._edge(edge - centre, run) for edge in (0, wire.shape[axis]))
        if not padded and (first, stop) != (run.start, run.stop):
            reason = "its shift of relative positions wraps around, so it depends on the signal's length"
            raise refusal(self.blamed, reason, "give the table all 2*T - 1 offsets, or use a causal mask")
        inside = self._run(wire, axis, centre, range(first, stop))
        return self.graph.pad(inside, axis, first - run.start, run.stop - stop)

    def _edge(self, edge: Dim, run: range) -> int:
        """Where in `run` a piece begins or ends. An edge that moves must lie beyond every offset."""
        low, high = self.forms.bounds(edge)
        if low == high:
            return min(max(low, run.start), run.stop)
        if self.forms.bounds(edge + self.forms.rows)[1] <= 1:
            return run.start
        if self.forms.bounds(edge - self.forms.rows)[0] >= 0:
            return run.stop
        raise self._refusal()

    def _run(self, wire: Wire, axis: int, centre: Dim, run: range) -> Wire:
        key = (wire, axis, dims.dim(centre), run)
        if key not in self._runs:
            self._runs[key] = self._rebuilt(*key)
        return self._runs[key]

    def _rebuilt(self, wire: Wire, axis: int, centre: Dim, run: range) -> Wire:
        graph, node, op = self.graph, wire.node, wire.op
        if not run:
            return graph.full(wire.fact.spliced(axis, 1, 0).shape, 0, wire.dtype)
        if isinstance(wire.shape[axis], int):
            first = self._fixed(centre) + run.start
            return graph.pad(self.wires[wire], axis, -first, first + len(run) - wire.shape[axis])
        if isinstance(op, Range):
            return graph.range(self._fixed(op.start + op.step * (centre + run.start)), len(run), op.step)
        if isinstance(op, Broadcast) and op.axis == axis:
            return graph.add(Broadcast(axis, len(run)), self.wires[node.inputs[0]])
        if isinstance(op, Slice) and op.axis == axis and op.step == 1:
            return self._run(node.inputs[0], axis, op.start + centre, run)
        if isinstance(op, Slice) and op.axis == axis and op.step == -1:
            return graph.flip(self._run(node.inputs[0], axis, op.start - centre, mirrored(run)), axis)
        if isinstance(op, Pad) and op.axis == axis and (op.mode, op.value) == ("constant", 0):
            return self.table(node.inputs[0], axis, centre - op.before, run, padded=True)
        if isinstance(op, Concat) and op.axis == axis:
            pieces = []
            for piece in node.inputs:
                part = range(*(self._edge(edge - centre, run) for edge in (0, piece.shape[axis])))
                pieces += [self._run(piece, axis, centre, part)] if part else []
                centre -= piece.shape[axis]
            return graph.concat(pieces, axis)
        label = node.axes().outputs[0][axis] if len(node.outputs) == 1 else None
        if label is None:
            raise self._refusal()
        inputs = [
            self.wires[source] if along is None else self._run(source, along, centre, run)
            for source, along, _ in labelled(node, label, None)
        ]
        return graph.add(op, *inputs)

    def _fixed(self, position: Dim) -> int:
        low, high = self.forms.bounds(position)
        if low != high:
            raise self._refusal()
        return low

    def _refusal(self) -> StreamError:
        reason = "pulsejit cannot rule out that the relative position of two frames depends on the length"
        return refusal(self.blamed, reason, "compute the table from offsets, or slice it around its centre")
