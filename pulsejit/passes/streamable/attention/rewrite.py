"""Replace each contraction of a matrix over time by the same contraction on blocks."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Einsum, Reduce, neutral
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Slice, Take
from pulsejit.passes.streamable.attention.blocks import Blocks
from pulsejit.passes.streamable.attention.clamps import split_clamped_comparisons
from pulsejit.passes.streamable.attention.forms import Forms
from pulsejit.passes.streamable.attention.region import Band, Contraction, find_band
from pulsejit.passes.streamable.attention.views import (
    VERY_LONG,
    Tracer,
    View,
    at_length,
    is_quadratic,
    labelled,
    refusal,
)


def blockify(graph: Graph, symbol: str) -> Graph:
    """An equal graph in which no wire has two time axes; a StreamError if there is none."""
    if not any(is_quadratic(wire, symbol) for node in graph.live_nodes() for wire in node.outputs):
        return graph
    for name, wire in [*graph.inputs.items(), *graph.outputs.items()]:
        if is_quadratic(wire, symbol):
            reason = f"the port {name!r}, {wire.fact}, grows with the square of the length"
            remedy = "compute masks inside the model, and leave attention weights out with outputs="
            raise refusal(wire.node, reason, remedy)
    graph = split_clamped_comparisons(graph)
    rewrite = _Rewrite(Tracer(graph, symbol))
    if crosswise := rewrite.crosswise_softmaxes():
        expanded = graph.rebuild(lambda new, node, x: node.op.expand(new, *x) if node in crosswise else None)
        return blockify(expanded, symbol)
    result = graph.rebuild(rewrite.translate)
    kept = set(result.live_nodes())
    limits = [rewrite.longest(old.node) for old, new in rewrite.wires.items() if new.node not in kept]
    if longest := min(filter(None, limits), default=None):
        length, name = longest
        result.require(length - dims.symbol(symbol), f"node {name!r} reads a table of limited size")
    result.properties["blockify.chunk_size"] = math.lcm(*(band.size for *_, band in rewrite.blocks))
    result.properties["blockify.original_symbol"] = symbol
    return result.rebuild()


class _Rewrite:
    """Copies every node, and makes exits read blocks instead, so that the matrices are left dead.

    An exit reads a wire with two time axes and gives none.
    """

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.wires: dict[Wire, Wire] = {}
        self.blocks: dict[tuple[Dim, Dim, Band], Blocks] = {}
        self._forms: dict[tuple[Dim, Dim], Forms] = {}

    def translate(self, graph: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        self.wires.update(zip(node.inputs, inputs))
        if not self._is_exit(node):
            return None
        operands = self._operands(node)
        factors = tuple(view for view in operands if view.square)
        forms = self._forms_for(factors[0])
        if self._rate(forms.rows) != self._rate(forms.columns):
            reason = f"the two axes of {factors[0].wire.fact} advance at different rates"
            raise refusal(node, reason, "bring the queries and the keys to one frame rate first")
        kind = node.op.kind if isinstance(node.op, Reduce) else "sum"
        contractions = []
        for view in self._softmaxes(factors):
            if not dims.may_match(view.wire.shape[view.wire.op.axis], forms.columns):
                reason = "its weights are cropped after they are normalised"
                raise refusal(view.wire.node, reason, "crop the scores instead")
            scores = view._replace(wire=view.wire.node.inputs[0])
            contractions.append(Contraction(view.wire.node, "max", (scores,)))
        band = find_band(forms, [*contractions, Contraction(node, kind, factors)])
        key = (forms.rows, forms.columns, band)
        blocks = self.blocks.setdefault(key, Blocks(forms, band, graph, self.wires))
        filled = [blocks.filled(view, neutral(kind, view.wire.dtype)) for view in operands]
        return _contracted(blocks, node, factors[0], filled)

    def crosswise_softmaxes(self) -> set[Node]:
        """Those that normalise along the axis that an exit keeps. Their sums must be exits themselves."""
        exits = filter(self._is_exit, self.tracer.graph.live_nodes())
        views = self._softmaxes([view for node in exits for view in self._operands(node)])
        return {view.wire.node for view in views if view.wire.op.axis == view.row}

    def longest(self, node: Node) -> tuple[int, str] | None:
        """The longest signal for which a node finds all that it reads from a table."""
        op = node.op
        if not isinstance(op, Slice | Take) or not isinstance(size := node.inputs[0].shape[op.axis], int):
            return None
        lowest, ends = 0, []
        if isinstance(op, Slice):
            ends = [op.start, op.start + (op.count - 1) * op.step]
        elif 0 < len(axes := self.tracer.time_axes(node.inputs[1])) <= 2:
            index = View(node.inputs[1], axes[0], axes[1] if axes[1:] else None)
            forms = self._forms_for(index)
            if (form := forms.of(index)) and (line := form.exact):
                lowest, start = -size, line.length + int(line.low)
                rows, columns = int(line.row) * (forms.rows - 1), int(line.column) * (forms.columns - 1)
                ends = [start, start + rows, start + columns, start + rows + columns]

        def is_exhausted(length: int) -> bool:
            if any(at_length(d, self.tracer.symbol, length) <= 0 for d in node.outputs[0].shape):
                return False
            return not all(lowest <= at_length(dims.dim(e), self.tracer.symbol, length) < size for e in ends)

        if not is_exhausted(VERY_LONG):
            return None
        return bisect_left(range(VERY_LONG), True, key=is_exhausted) - 1, node.origin

    def _rate(self, extent: Dim) -> Fraction:
        step, symbol = dims.period(extent), self.tracer.symbol
        return Fraction(
            at_length(extent, symbol, VERY_LONG + step) - at_length(extent, symbol, VERY_LONG), step
        )

    def _is_exit(self, node: Node) -> bool:
        reads, gives = (
            any(is_quadratic(wire, self.tracer.symbol) for wire in wires)
            for wires in (node.inputs, node.outputs)
        )
        return reads and not gives

    def _operands(self, node: Node) -> tuple[View, ...]:
        """An exit's inputs. The columns are the time axis that it contracts, or the later of two."""
        matrix = next(wire for wire in node.inputs if is_quadratic(wire, self.tracer.symbol))
        axes = self.tracer.time_axes(matrix)
        views: tuple[View, ...] = ()
        if len(axes) == 2 and isinstance(node.op, Reduce):
            views = (View(matrix, *sorted(axes, key=lambda axis: axis in node.op.over)),)
        elif len(axes) == 2 and isinstance(node.op, Einsum):
            mapping = node.axes()
            labels = [mapping.inputs[node.inputs.index(matrix)][axis] for axis in axes]
            views = labelled(node, *sorted(labels, key=lambda label: label not in mapping.outputs[0]))
        if views and all(set(self.tracer.time_axes(view.wire)) <= set(view.roles) for view in views):
            return views
        reason = f"{node.op} reads {matrix.fact}, which grows with the square of the length"
        raise refusal(node, reason, "sum over one time axis under a sliding-window or chunked mask first")

    def _forms_for(self, view: View) -> Forms:
        rows, columns = (1 if axis is None else view.wire.shape[axis] for axis in view.roles)
        return self._forms.setdefault((rows, columns), Forms(self.tracer, rows, columns))

    def _softmaxes(self, views: Sequence[View]) -> list[View]:
        """The Softmaxes along time that are rebuilt with `views`."""

        def sources(view: View) -> Sequence[View]:
            step = self.tracer.step(view) if view.square else None
            return step.sources if step else ()

        found = self.tracer.upstream(views, sources)
        return [v for v in found if v.square and isinstance(v.wire.op, Softmax) and v.wire.op.axis in v.roles]


def _contracted(blocks: Blocks, node: Node, matrix: View, operands: Sequence[Wire]) -> Wire:
    """The exit on blocks. If it also contracts the rows, that is left to an ordinary reduction."""
    graph, op, result = blocks.graph, node.op, node.outputs[0]
    assert matrix.row is not None
    if isinstance(op, Reduce):
        row, total = matrix.row, matrix.row in op.over
        op = replace(op, over=tuple(axis for axis in op.over if axis != row))
    else:
        label = (op.left, op.right)[node.inputs.index(matrix.wire)][matrix.row]
        total = label not in op.result
        op = replace(op, result=op.result + label * total)
        row = op.result.index(label)
    rows = blocks.joined(graph.add(op.batched(), *operands), View(result, row, None))
    if not total:
        return rows
    return (
        graph.reduce(op.kind, rows, [row])
        if isinstance(op, Reduce)
        else graph.reduce("sum", rows, [row], False)
    )
