"""Matrices whose heads were merged with their rows, as in `scores.reshape(-1, T)`, and later split again.

Zipformer gathers its relative positions that way. If each row is treated alone in between, the heads can stay an
axis of their own, and the rows a time axis.
"""

from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Concat, Reshape


def keep_heads_apart(graph: Graph, op: Reshape, x: Wire) -> Wire | None:
    """The rewrite, of the Reshape that splits [heads * rows] in a wire that has another time axis."""
    if op.count != 1 or len(op.extents) < 2 or sum(bool(dims.symbols(extent)) for extent in x.shape) < 2:
        return None
    heads, rows = dims.product(op.extents[:-1]), op.extents[-1]
    if not isinstance(heads, int) or heads == 1 or not dims.symbols(rows):
        return None
    apart = _Unmerger(graph, heads, rows).of(x, op.axis)
    if apart is None:
        return None
    return graph.split_axis(graph.move_axis(apart, 0, op.axis), op.axis, *op.extents[:-1])


class _Unmerger:
    def __init__(self, graph: Graph, heads: int, rows: Dim) -> None:
        self.graph, self.heads, self.rows = graph, heads, rows
        self._built: dict[tuple[Wire, int], Wire | None] = {}

    def of(self, wire: Wire, axis: int) -> Wire | None:
        """`wire` with the heads in front, and the rows alone on `axis`; None unless it leads back to a merge."""
        if (wire, axis) not in self._built:
            self._built[wire, axis] = self._build(wire, axis)
        return self._built[wire, axis]

    def _build(self, wire: Wire, axis: int) -> Wire | None:
        graph, node, op = self.graph, wire.node, wire.op
        if isinstance(op, Reshape) and (op.axis, len(op.extents)) == (axis, 1) and op.count > 1:
            (source,) = node.inputs
            if source.shape[axis + op.count - 1] != self.rows:
                return None
            return graph.move_axis(graph.merge_axes(source, axis, op.count - 1), axis, 0)
        mapping, batched = node.axes(), op.batched()
        label = mapping.outputs[0][axis]
        if label is None or batched is None or len(node.outputs) > 1 or isinstance(op, Concat):
            return None
        inputs = []
        for source, labels in zip(node.inputs, mapping.inputs):
            apart = self.of(source, labels.index(label)) if label in labels else graph.unsqueeze(source, 0)
            if apart is None:
                return None
            inputs.append(apart)
        return graph.add(batched, *inputs)
