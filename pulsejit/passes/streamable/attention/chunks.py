"""Rebuilding matrices over time as stacks of chunks: [chunk, ..., size, ..., width, ...]."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from pulsejit.graph import Graph, Wire, dims, exact
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Cast, Map
from pulsejit.graph.movement import Concat, Reshape, Take, Transpose
from pulsejit.graph.op import BOOL
from pulsejit.passes.simplify.declutter import untouched_operand
from pulsejit.passes.streamable.attention.band import Band
from pulsejit.passes.streamable.attention.coordinates import Representatives, Values, in_batches
from pulsejit.passes.streamable.attention.estimates import in_any_channel, on_axes_of
from pulsejit.passes.streamable.attention.forms import Forms
from pulsejit.passes.streamable.attention.patterns import COLUMN, ROW, Pattern
from pulsejit.passes.streamable.attention.relative import Diagonal, RelativeTables, find_diagonal, mirrored
from pulsejit.passes.streamable.attention.views import Derivation, View, degree, for_chunks, labelled, refusal

_LARGEST_CONSTANT = 1 << 22
_VALUES_AT_ONCE = 1 << 20


class Chunks:
    """The views of one band, wired into `graph`, in which `wires` gives the old wires.

    The chunk axis may have extent 1. Rows and columns outside the signal hold junk.
    """

    def __init__(self, forms: Forms, band: Band, graph: Graph, wires: Mapping[Wire, Wire]) -> None:
        self.forms, self.tracer, self.band, self.graph, self.wires = forms, forms.tracer, band, graph, wires
        self.count = dims.ceildiv(forms.rows, band.size)
        self._built: dict[View, Wire] = {}

    def of(self, view: View) -> Wire:
        if view not in self._built:
            node = view.wire.node
            with self.graph.named(f"{node.name}.chunks", node.origin):
                self._built[view] = self._build(view)
        return self._built[view]

    def filled(self, view: View, fill: float) -> Wire:
        """The view, with `fill` in the columns outside the signal."""
        if view.column is None or (fill == 0 and self._vanishes_outside(view)):
            return self.of(view)
        return self._masked(self.of(view), view._replace(row=None), fill)

    def joined(self, chunks: Wire, result: View) -> Wire:
        """The chunks of a view that has rows alone, as one signal."""
        assert result.row is not None
        graph = self.graph
        self._built[result] = chunks = self._stacked(chunks)
        rows = graph.merge_axes(graph.move_axis(chunks, 0, result.row), result.row)
        return graph.slice(rows, result.row, 0, self.forms.rows)

    def _masked(self, chunks: Wire, view: View, fill: float) -> Wire:
        """Put `fill` outside the signal, along the axes that `view` names."""
        for axis, inside in zip(view.roles, self._inside):
            if axis is not None and inside is not None:
                others = (other for other in range(1, chunks.rank) if other != axis + 1)
                chunks = self.graph.where(self.graph.unsqueeze(inside, *others), chunks, fill)
        return chunks

    @cached_property
    def _inside(self) -> tuple[Wire | None, Wire | None]:
        """Which rows and which columns of each chunk exist; None if all do.

        The padding says so, because a stream cannot compare with a length that it does not know yet.
        """
        rows, columns = (self.graph.full([n], True, BOOL) for n in (self.forms.rows, self.forms.columns))
        diagonal = self.band.width == 1 and dims.same(self.forms.rows, self.forms.columns)
        return (
            None if self.band.size == 1 else self._cut(View(rows, 0, None)),
            None if diagonal else self._cut(View(columns, None, 0)),
        )

    def _build(self, view: View) -> Wire:
        if view.roles == (None, None):
            return self.graph.unsqueeze(self.wires[view.wire], 0)
        if not view.is_matrix:
            return self._cut(view._replace(wire=self.wires[view.wire]))
        if (constant := self._constant(view)) is not None:
            return constant
        if view.wire.value is not None:
            return self._tabulated(view)
        if derivation := self.tracer.derivation(view):
            return self._replayed(view, derivation)
        if diagonal := find_diagonal(self.forms, view):
            return self._diagonal(view, diagonal)
        if isinstance(op := view.wire.op, Take) and (relative := self._relative_take(view, op.axis)):
            return relative
        if (computed := self._computed(view)) is not None:
            return computed
        raise refusal(
            view.wire.node,
            f"{op} moves or mixes elements along the two time axes of {view.wire.fact}, "
            "and pulsejit cannot prove that it keeps to a band",
            "keep to pointwise ops, softmax and relative shifts between the scores and their sum",
        )

    def _cut(self, view: View) -> Wire:
        """The chunks of a wire of the new graph that has rows or columns alone."""
        graph, band, wire = self.graph, self.band, view.wire
        axis = next(axis for axis in view.roles if axis is not None)
        if not degree(wire.shape[axis], self.tracer.symbol):
            wire = graph.slice(wire, axis, 0, self.forms.columns if view.row is None else self.forms.rows)
        after = self.count * band.size - wire.shape[axis]
        if view.row is None:
            wire = graph.pad(wire, axis, -band.low, after + band.high + 1 - band.size)
            return graph.move_axis(graph.window(wire, axis, band.width, band.size), axis, 0)
        wire = graph.split_axis(graph.pad(wire, axis, 0, after), axis, self.count, band.size)
        return graph.move_axis(wire, axis, 0)

    def _stacked(self, chunks: Wire) -> Wire:
        """With an axis of chunks that is as long as the signal needs."""
        return self.graph.broadcast(chunks, (self.count, *chunks.shape[1:]))

    def _replayed(self, view: View, derivation: Derivation) -> Wire:
        """The view's own op, on the chunks of its sources."""
        graph, sources = self.graph, derivation.sources
        op = for_chunks(view, derivation.op, self.band.size, self.band.width)
        if isinstance(op, Softmax) and op.axis - 1 == view.column:
            return graph.add(op, self.filled(sources[0], -math.inf))
        inputs = [self.of(source) for source in sources]
        if isinstance(op, Take) and inputs[1].value is None:
            inputs[1] = self._masked(inputs[1], sources[1], 0)  # junk must not index a table
        if isinstance(op, Concat):
            inputs = [self._stacked(wire) for wire in inputs]
        if isinstance(op, Map) and (untouched := untouched_operand(op, inputs)):
            return graph.broadcast(untouched, (1, *view.shape(self.band.size, self.band.width)))
        return graph.add(op, *inputs)

    def _vanishes_outside(self, view: View, whole_rows: bool = True) -> bool:
        """Whether columns outside the signal are zero already.

        A Softmax fills a NaN row to its ends. That is harmless only while `whole_rows` are used or dropped.
        """
        op, value = view.wire.op, view.wire.value
        if not view.is_matrix:
            padded = view.column is not None
            return padded or (value is not None and not value.any())
        derivation = self.tracer.derivation(view)
        if derivation is None or self.of(view).value is not None:
            return False
        if isinstance(op, Softmax):
            return whole_rows and op.axis == view.column
        if op == Map("where"):
            test, *branches = derivation.sources
            drops_nan = test.wire.op == Map("isnan") and test.wire.node.inputs[0] is branches[1].wire
            whole_rows &= test.column is None or drops_nan
            return all(self._vanishes_outside(branch, whole_rows) for branch in branches)
        return isinstance(op, Cast | Transpose | Reshape) and self._vanishes_outside(
            derivation.sources[0], whole_rows
        )

    def _values(self, chunks: np.ndarray) -> Values:
        """An evaluator for the chunks with these numbers."""
        starts = chunks[:, None] * self.band.size
        columns = starts + np.arange(self.band.low, self.band.high + 1)
        return Values(self.forms, starts + np.arange(self.band.size), columns)

    def _constant(self, view: View) -> Wire | None:
        """One chunk, if a formula gives the same in all."""
        band, form = self.band, self.forms.of(view)
        if form is None:
            return None
        typical = self._values(np.array([-(band.low // band.size)]))
        if math.prod(typical.shape(view)) > _LARGEST_CONSTANT:
            return None
        chunk: np.ndarray | None = None
        if form.is_shift_invariant and band.size % form.pattern.period == 0:
            try:
                chunk = typical.of(view)
            except IndexError:  # the band is wider than a table that it indexes
                return None
        elif form.is_decided:
            chunk = self._common_chunk(view, form.pattern, typical)
        if chunk is None:
            return None
        return self.graph.broadcast(self.graph.const(chunk, chunk.dtype), (1, *view.shape(1, 1)))

    def _common_chunk(self, view: View, pattern: Pattern, typical: Values) -> np.ndarray | None:
        """The typical chunk, if all others agree with it wherever they lie inside the matrix."""
        band, chunk = self.band, typical.of(view)
        edges = frozenset({(band.low - band.size, band.low), (band.high - band.size, band.high)})
        chunks = np.unique(Representatives.of(pattern | Pattern(band.size, edges)).rows // band.size)
        for part in in_batches(chunks, chunk.size, _VALUES_AT_ONCE):
            values = self._values(part)
            rows, columns = values.rows[:, :, None], values.columns[:, None, :]
            exists = (columns >= 0) & (np.maximum(rows, columns) < pattern.limit)
            if (in_any_channel(view, values.of(view) != chunk) & exists).any():
                return None
        return chunk

    def _computed(self, view: View) -> Wire | None:
        """The chunks of a mask that was sliced or padded, from its formula of the positions in each."""
        value = self.forms.formula(view) if self.forms.of(view) else None
        if (
            value is None
            or self.tracer.symbol in dims.symbols(value)
            or view.row is None
            or view.column is None
        ):
            return None
        graph, rank, dtype = self.graph, view.wire.rank, view.wire.dtype
        rows = graph.along(graph.range(0, self.forms.rows), view.row, rank)
        columns = graph.along(graph.range(0, self.forms.columns), view.column, rank)
        known = {
            ROW.name: self._cut(View(rows, view.row, None)),
            COLUMN.name: self._cut(View(columns, None, view.column)),
        }
        above, below = (graph.cast(graph.formula_wire(part, known), dtype) for part in exact.fraction(value))
        result = above / below if dtype.kind == "f" else above
        return graph.broadcast(result, (1, *view.shape(self.band.size, self.band.width)))

    def _tabulated(self, view: View) -> Wire:
        """The chunks of a table that differs from one to the next, read as far as the signal goes."""
        assert view.row is not None
        table = self._values(np.arange(dims.ceildiv(view.wire.shape[view.row], self.band.size))).of(view)
        return self.graph.slice(self.graph.const(table, table.dtype), 0, 0, self.count)

    def _offsets(self) -> range:
        """Every j - i in a chunk."""
        return range(self.band.low - self.band.size + 1, self.band.high + 1)

    def _relative_tables(self, view: View) -> RelativeTables:
        if self.forms.bounds(self.forms.rows - self.forms.columns) != (0, 0):
            reason = "pulsejit follows relative positions only where queries and keys are equally many"
            raise refusal(view.wire.node, reason, "give the queries and the keys the same frames")
        return RelativeTables(self.forms, self.graph, self.wires, view.wire.node)

    def _diagonal(self, view: View, diagonal: Diagonal) -> Wire:
        """The chunks of a shift by relative position, from the offsets that the band reads."""
        graph, (table, axis, centre, padded) = self.graph, diagonal
        size, width, offsets = self.band.size, self.band.width, self._offsets()
        if view.row == axis:
            run = self._relative_tables(view).table(table, axis + 1, centre, offsets, padded)
            chunks = self._cut(View(run, axis, None))
        else:
            run = self._relative_tables(view).table(table, axis + 1, centre, mirrored(offsets), padded)
            chunks, size, width = self._cut(View(run, None, axis)), width, size
        if size == 1:
            return chunks
        # Row r starts at column size - 1 - r, so in the flat chunk the rows are windows one step closer.
        flat = graph.pad(graph.merge_axes(chunks, axis + 1), axis + 1, 1 - size, 0)
        return graph.slice(graph.window(flat, axis + 1, width, len(offsets) - 1), axis + 1, 0, size)

    def _relative_take(self, view: View, axis: int) -> Wire | None:
        """A Take of `centre + j - i`, or of `centre + i - j`, along `axis` of a relative table."""
        graph = self.graph
        table, index = labelled(view.wire.node, *view.roles)
        formula = self.forms.formula(index)
        found = None if formula is None else dims.coefficients(formula, (ROW, COLUMN))
        if found is None or found[1] not in ((1, -1), (-1, 1)) or table.is_matrix:
            return None
        centre, (_, direction) = found
        offsets = self._offsets() if direction == 1 else mirrored(self._offsets())
        run = self._relative_tables(view).table(table.wire, axis, centre, offsets, False)
        is_shared = table.roles == (None, None)
        chunks = graph.unsqueeze(run, 0) if is_shared else self._cut(table._replace(wire=run))
        first = self._values(np.zeros(1, int))
        places = direction * (first.columns[:, None, :] - first.rows[:, :, None]) - offsets.start
        taken = graph.take(chunks, on_axes_of(view, places), axis + 1)
        return graph.broadcast(taken, (1, *view.shape(1, 1)))
