"""Replace each contraction of a matrix over time by the same contraction on chunks."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Einsum, Map, Reduce, neutral
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements
from pulsejit.graph.movement import Reshape, Slice, Take
from pulsejit.passes.rewriting import Rewrites, apply
from pulsejit.passes.simplify.comparisons import decided_comparison
from pulsejit.passes.simplify.strides import Strides, positions
from pulsejit.passes.streamable.attention.band import Band, Contraction, find_band
from pulsejit.passes.streamable.attention.chunks import Chunks
from pulsejit.passes.streamable.attention.clamps import split_clamped
from pulsejit.passes.streamable.attention.forms import Forms
from pulsejit.passes.streamable.attention.heads import keep_heads_apart
from pulsejit.passes.streamable.attention.views import (
    Tracer,
    View,
    degree,
    is_quadratic,
    labelled,
    rate,
    refusal,
)

_PLAINER: Rewrites = {Map: [split_clamped, decided_comparison], Reshape: [keep_heads_apart]}


def blockify(graph: Graph, symbol: str) -> Graph:
    """An equal graph in which no wire has two time axes; a StreamError if there is none."""
    if not any(is_quadratic(wire, symbol) for node in graph.live_nodes() for wire in node.outputs):
        return graph
    for name, wire in [*graph.inputs.items(), *graph.outputs.items()]:
        if is_quadratic(wire, symbol):
            reason = f"the port {name!r}, {wire.fact}, grows with the square of the length"
            remedy = "compute masks inside the model, and leave attention weights out with outputs="
            raise refusal(wire.node, reason, remedy)
    graph = apply(graph, _PLAINER)
    rewrite = _Rewrite(Tracer(graph, symbol))
    if softmaxes := rewrite.softmaxes_along_rows():

        def expanded(new: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
            return (
                node.op.expand(new, *inputs) if node in softmaxes and isinstance(node.op, Softmax) else None
            )

        return blockify(graph.rebuild(expanded), symbol)
    result = graph.rebuild(rewrite.translate)
    live = set(result.live_nodes())
    for old, new in rewrite.wires.items():
        if new.node not in live:
            _require_indices_inside(result, old.node, symbol)
    result.properties["blockify.chunk_size"] = math.lcm(*(band.size for *_, band in rewrite.chunks))
    result.properties["blockify.original_symbol"] = symbol
    return result.rebuild()


def _require_indices_inside(graph: Graph, node: Node, symbol: str) -> None:
    """The chunks read only part of a table. The model read all that `node` does, and so ends where that would."""
    op, shape = node.op, node.outputs[0].shape
    if not isinstance(op, Slice | Take):
        return
    extent = node.inputs[0].shape[op.axis]
    if degree(extent, symbol) > 1:  # a flattened matrix, which `find_diagonal` has followed
        return
    if isinstance(op, Slice):
        indices, lowest = Strides(op.start, (op.step,), (op.count,)), 0
    else:
        formula = Elements().at(node.inputs[1], positions(shape))
        if (found := Strides.of(formula, shape)) is None:
            return
        indices, lowest = found, -extent  # a Take counts negative indices from the end
    with graph.named(node.name, node.origin):
        indices.require_inside(graph, extent, lowest)


class _Rewrite:
    """Copies every node, and makes the last reader of each matrix read chunks, so that the matrices are left dead.

    A last reader takes a wire with two time axes, and gives none.
    """

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.wires: dict[Wire, Wire] = {}  # the copy of each wire
        self.chunks: dict[tuple[Dim, Dim, Band], Chunks] = {}
        self._forms: dict[tuple[Dim, Dim], Forms] = {}

    def translate(self, graph: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        self.wires.update(zip(node.inputs, inputs))
        if not self._is_last_reader(node):
            return None
        operands = self._operands(node)
        factors = tuple(view for view in operands if view.is_matrix)
        forms = self._forms_for(factors[0])
        if rate(forms.rows, self.tracer.symbol) != rate(forms.columns, self.tracer.symbol):
            reason = f"pulsejit cannot find a band in {factors[0].wire.fact}, whose axes advance at different rates"
            raise refusal(node, reason, "bring the queries and the keys to one frame rate first")
        kind = node.op.kind if isinstance(node.op, Reduce) else "sum"
        contractions = []
        for view, axis in self._softmaxes(factors):
            if not dims.may_match(view.wire.shape[axis], forms.columns):
                reason = "its weights are cropped after they are normalised"
                raise refusal(view.wire.node, reason, "crop the scores instead")
            scores = view._replace(wire=view.wire.node.inputs[0])
            contractions.append(Contraction(view.wire.node, "max", (scores,)))
        band = find_band(forms, [*contractions, Contraction(node, kind, factors)])
        key = (forms.rows, forms.columns, band)
        chunks = self.chunks.setdefault(key, Chunks(forms, band, graph, self.wires))
        filled = [chunks.filled(view, neutral(kind, view.wire.dtype)) for view in operands]
        return _contracted(chunks, node, factors[0], filled)

    def softmaxes_along_rows(self) -> set[Node]:
        """Those that normalise along the axis that a last reader leaves. Their sums need bands of their own."""
        readers = filter(self._is_last_reader, self.tracer.graph.live_nodes())
        found = self._softmaxes([view for node in readers for view in self._operands(node)])
        return {view.wire.node for view, axis in found if axis == view.row}

    def _is_last_reader(self, node: Node) -> bool:
        def has_matrix(wires: Sequence[Wire]) -> bool:
            return any(is_quadratic(wire, self.tracer.symbol) for wire in wires)

        return has_matrix(node.inputs) and not has_matrix(node.outputs)

    def _operands(self, node: Node) -> tuple[View, ...]:
        """A last reader's inputs. The columns are the time axis that it contracts, or the later of two."""
        op, matrix = node.op, next(wire for wire in node.inputs if is_quadratic(wire, self.tracer.symbol))
        axes = self.tracer.time_axes(matrix)
        views: tuple[View, ...] = ()
        if len(axes) == 2 and isinstance(op, Reduce):
            views = (View(matrix, *sorted(axes, key=op.over.__contains__)),)
        elif len(axes) == 2 and isinstance(op, Einsum):
            mapping = node.axes()
            labels = [mapping.inputs[node.inputs.index(matrix)][axis] for axis in axes]
            views = labelled(node, *sorted(labels, key=lambda label: label not in mapping.outputs[0]))
        if views and all(map(self.tracer.has_no_other_time_axis, views)):
            return views
        reason = (
            f"{op} reads {matrix.fact}, which grows with the square of the length, "
            "and pulsejit cannot prove that it needs only a band"
        )
        raise refusal(node, reason, "sum over one time axis under a sliding-window or chunked mask first")

    def _forms_for(self, view: View) -> Forms:
        rows, columns = (view.wire.shape[axis] for axis in view.roles if axis is not None)
        return self._forms.setdefault((rows, columns), Forms(self.tracer, rows, columns))

    def _softmaxes(self, views: Sequence[View]) -> list[tuple[View, int]]:
        """The Softmaxes along time that are rebuilt with `views`, each with its axis."""

        def sources(view: View) -> Sequence[View]:
            derivation = self.tracer.derivation(view) if view.is_matrix else None
            return derivation.sources if derivation else ()

        return [
            (view, op.axis)
            for view in self.tracer.upstream(views, sources)
            if view.is_matrix and isinstance(op := view.wire.op, Softmax) and op.axis in view.roles
        ]


def _contracted(chunks: Chunks, node: Node, matrix: View, operands: Sequence[Wire]) -> Wire:
    """The last reader on chunks. If it also contracts the rows, that is left to an ordinary reduction."""
    graph, op, result = chunks.graph, node.op, node.outputs[0]
    assert matrix.row is not None
    if isinstance(op, Reduce):
        per_row = replace(op, over=tuple(axis for axis in op.over if axis != matrix.row))
        rows = chunks.joined(graph.add(per_row.batched(), *operands), View(result, matrix.row, None))
        return graph.reduce(op.kind, rows, [matrix.row]) if matrix.row in op.over else rows
    assert isinstance(op, Einsum)
    label = (op.left, op.right)[node.inputs.index(matrix.wire)][matrix.row]
    labels = op.result if label in op.result else op.result + label
    products = graph.add(replace(op, result=labels).batched(), *operands)
    rows = chunks.joined(products, View(result, labels.index(label), None))
    return rows if label in op.result else graph.reduce("sum", rows, [-1], keepdims=False)
