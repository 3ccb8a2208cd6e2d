"""Rebuilding matrices over time as stacks of blocks: [block, ..., size, ..., width, ...]."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Cast, Map
from pulsejit.graph.movement import Concat, Reshape, Take, Transpose
from pulsejit.graph.op import BOOL
from pulsejit.passes.simplify.declutter import untouched_operand
from pulsejit.passes.streamable.attention.elements import anywhere, placed
from pulsejit.passes.streamable.attention.forms import Forms, Pattern
from pulsejit.passes.streamable.attention.region import Band
from pulsejit.passes.streamable.attention.relative import Diagonal, Narrower, find_diagonal, mirrored
from pulsejit.passes.streamable.attention.samples import Sampler, Witnesses, in_batches
from pulsejit.passes.streamable.attention.views import Step, View, blockwise, degree, labelled, refusal

_LARGEST_CONSTANT = 1 << 22
_SAMPLES_AT_ONCE = 1 << 20


class Blocks:
    """The views of one band, wired into `graph`, in which `wires` gives the old wires.

    The block axis may have extent 1. Rows and columns outside the signal hold junk.
    """

    def __init__(self, forms: Forms, band: Band, graph: Graph, wires: Mapping[Wire, Wire]) -> None:
        self.forms, self.tracer, self.band, self.graph, self.wires = forms, forms.tracer, band, graph, wires
        self.count = dims.ceildiv(forms.rows, band.size)
        self._built: dict[View, Wire] = {}

    def of(self, view: View) -> Wire:
        if view not in self._built:
            node = view.wire.node
            with self.graph.named(f"{node.name}.blocks", node.origin):
                self._built[view] = self._build(view)
        return self._built[view]

    def filled(self, view: View, fill: float) -> Wire:
        """The view, with `fill` in the columns outside the signal."""
        if view.column is None or (fill == 0 and self._vanishes_outside(view)):
            return self.of(view)
        return self._masked(self.of(view), view._replace(row=None), fill)

    def joined(self, blocks: Wire, result: View) -> Wire:
        """The blocks of a view that has rows alone, as one signal."""
        assert result.row is not None
        graph = self.graph
        self._built[result] = blocks = self._stacked(blocks)
        rows = graph.merge_axes(graph.move_axis(blocks, 0, result.row), result.row)
        return graph.slice(rows, result.row, 0, self.forms.rows)

    def _masked(self, blocks: Wire, view: View, fill: float) -> Wire:
        """Put `fill` outside the signal, along the axes that `view` names."""
        for axis, inside in zip(view.roles, self._inside):
            if axis is not None and inside is not None:
                others = (other for other in range(1, blocks.rank) if other != axis + 1)
                blocks = self.graph.where(self.graph.unsqueeze(inside, *others), blocks, fill)
        return blocks

    @cached_property
    def _inside(self) -> tuple[Wire | None, Wire | None]:
        """Which rows and which columns of each block exist; None if all do.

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
        if not view.square:
            return self._cut(view._replace(wire=self.wires[view.wire]))
        if (constant := self._constant(view)) is not None:
            return constant
        if view.wire.value is not None:
            return self._tabulated(view)
        if step := self.tracer.step(view):
            return self._replayed(view, step)
        if diagonal := find_diagonal(self.forms, view):
            return self._diagonal(view, diagonal)
        if isinstance(view.wire.op, Take) and (relative := self._relative_take(view)):
            return relative
        raise refusal(
            view.wire.node,
            f"{view.wire.op} moves or mixes elements along the two time axes of {view.wire.fact}",
            "keep to pointwise ops, softmax and relative shifts between the scores and their sum",
        )

    def _cut(self, view: View) -> Wire:
        """The blocks of a wire of the new graph that has rows or columns alone."""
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

    def _stacked(self, blocks: Wire) -> Wire:
        return self.graph.broadcast(blocks, (self.count, *blocks.shape[1:]))

    def _replayed(self, view: View, step: Step) -> Wire:
        graph, sources = self.graph, step.sources
        op = blockwise(view, step.op, self.band.size, self.band.width)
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

        A Softmax fills a NaN row to its ends. That is harmless only while `whole_rows` are kept or dropped.
        """
        op, value = view.wire.op, view.wire.value
        if not view.square:
            padded = view.column is not None
            return padded or (value is not None and not value.any())
        step = self.tracer.step(view)
        if step is None or self.of(view).value is not None:
            return False
        if isinstance(op, Softmax):
            return whole_rows and op.axis == view.column
        if op == Map("where"):
            test, *branches = step.sources
            drops_nan = test.wire.op == Map("isnan") and test.wire.node.inputs[0] is branches[1].wire
            whole_rows &= test.column is None or drops_nan
            return all(self._vanishes_outside(branch, whole_rows) for branch in branches)
        return isinstance(op, Cast | Transpose | Reshape) and self._vanishes_outside(
            step.sources[0], whole_rows
        )

    def _sampler(self, blocks: np.ndarray) -> Sampler:
        starts = blocks[:, None] * self.band.size
        columns = starts + np.arange(self.band.low, self.band.high + 1)
        return Sampler(self.forms, starts + np.arange(self.band.size), columns)

    def _constant(self, view: View) -> Wire | None:
        """One block, if a formula gives the same in all."""
        band, form = self.band, self.forms.of(view)
        if form is None:
            return None
        typical = self._sampler(np.array([-(band.low // band.size)]))
        if math.prod(typical.shape(view)) > _LARGEST_CONSTANT:
            return None
        block: np.ndarray | None = None
        if form.steady and band.size % form.pattern.period == 0:
            try:
                block = typical.value(view)
            except IndexError:  # the band is wider than a table that it indexes
                return None
        elif form.tame:
            block = self._common_block(view, form.pattern, typical)
        if block is None:
            return None
        return self.graph.broadcast(self.graph.const(block, block.dtype), (1, *view.shape(1, 1)))

    def _common_block(self, view: View, pattern: Pattern, typical: Sampler) -> np.ndarray | None:
        band, block = self.band, typical.value(view)
        edges = frozenset({(band.low - band.size, band.low), (band.high - band.size, band.high)})
        blocks = np.unique(Witnesses.of(pattern | Pattern(band.size, edges)).rows // band.size)
        for part in in_batches(blocks, block.size, _SAMPLES_AT_ONCE):
            sampler = self._sampler(part)
            rows, columns = sampler.rows[:, :, None], sampler.columns[:, None, :]
            exists = (columns >= 0) & (np.maximum(rows, columns) < pattern.limit)
            if (anywhere(view, sampler.value(view) != block) & exists).any():
                return None
        return block

    def _tabulated(self, view: View) -> Wire:
        """The blocks of a table that differs from one to the next, read as far as the signal goes."""
        assert view.row is not None
        table = self._sampler(np.arange(dims.ceildiv(view.wire.shape[view.row], self.band.size))).value(view)
        return self.graph.slice(self.graph.const(table, table.dtype), 0, 0, self.count)

    def _offsets(self) -> range:
        """Every j - i in a block."""
        return range(self.band.low - self.band.size + 1, self.band.high + 1)

    def _narrower(self, view: View) -> Narrower:
        if self.forms.bounds(self.forms.rows - self.forms.columns) != (0, 0):
            reason = "relative positions join signals of different lengths"
            raise refusal(view.wire.node, reason, "give the queries and the keys the same frames")
        return Narrower(self.forms, self.graph, self.wires, view.wire.node)

    def _diagonal(self, view: View, diagonal: Diagonal) -> Wire:
        graph, (table, axis, centre, padded) = self.graph, diagonal
        size, width, offsets = self.band.size, self.band.width, self._offsets()
        if view.row == axis:
            run = self._narrower(view).table(table, axis + 1, centre, offsets, padded)
            blocks = self._cut(View(run, axis, None))
        else:
            run = self._narrower(view).table(table, axis + 1, centre, mirrored(offsets), padded)
            blocks, size, width = self._cut(View(run, None, axis)), width, size
        if size == 1:
            return blocks
        # Row r starts at column size - 1 - r, so in the flat block the rows are windows one step closer.
        flat = graph.pad(graph.merge_axes(blocks, axis + 1), axis + 1, 1 - size, 0)
        return graph.slice(graph.window(flat, axis + 1, width, len(offsets) - 1), axis + 1, 0, size)

    def _relative_take(self, view: View) -> Wire | None:
        """A Take of `centre + j - i`, or of `centre + i - j`, from a relative table."""
        graph, axis = self.graph, view.wire.op.axis
        table, index = labelled(view.wire.node, *view.roles)
        form = self.forms.of(index)
        line = form and form.exact
        if not line or (line.row, line.column) not in ((1, -1), (-1, 1)) or table.square:
            return None
        offsets = self._offsets() if line.column == 1 else mirrored(self._offsets())
        run = self._narrower(view).table(table.wire, axis, line.length + int(line.low), offsets, False)
        blocks = (
            graph.unsqueeze(run, 0) if table.roles == (None, None) else self._cut(table._replace(wire=run))
        )
        block = self._sampler(np.zeros(1, int))
        places = int(line.column) * (block.columns[:, None, :] - block.rows[:, :, None]) - offsets.start
        taken = graph.take(blocks, placed(view, places), axis + 1)
        return graph.broadcast(taken, (1, *view.shape(1, 1)))
