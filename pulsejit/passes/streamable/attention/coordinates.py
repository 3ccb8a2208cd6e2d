"""Finitely many coordinates that stand for all, and the values of data-free views at them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pulsejit.artifact import formula
from pulsejit.graph import Op, dims, exact
from pulsejit.graph.envelopes import Interval
from pulsejit.graph.movement import Concat
from pulsejit.passes.streamable.attention.forms import Forms
from pulsejit.passes.streamable.attention.patterns import COLUMN, ROW, Pattern
from pulsejit.passes.streamable.attention.views import View, for_chunks

# A view that has a form is the same at every length, so it may be evaluated at any that holds its coordinates.
_ANY_LENGTH = 1 << 40


@dataclass(frozen=True)
class Representatives:
    """Coordinates that show all that a pattern allows: for each of `rows`, all `columns` and i + `offsets`.

    Two coordinates give the same value if they agree modulo the period, and lie alike among the intervals. So it
    is enough to take each interval with a period to either side, and the rows at which the intervals of j - i
    pass those of j. Whatever happens further than `reach` from the diagonal also happens arbitrarily far from it.
    """

    rows: np.ndarray
    columns: np.ndarray
    offsets: np.ndarray
    reach: int

    @classmethod
    def of(cls, pattern: Pattern) -> "Representatives":
        period = pattern.period
        offsets, positions = pattern.offsets | {(0, 0)}, pattern.positions | {(0, 0)}
        last = max(high for _, high in positions)
        reach = last + max(max(-low, high) for low, high in offsets) + 1
        passing = {(first - high, end - low) for first, end in pattern.positions for low, high in offsets}
        far = last + reach + 2 * period + 2  # a row from which every interval of j is out of reach
        rows = _around({*positions, *passing, (far, far)}, period)
        columns = _around(positions, period)
        rows, columns = (at[(at >= 0) & (at < pattern.limit)] for at in (rows, columns))
        if pattern.limit < np.inf:  # every coordinate is taken, and only the table's corners count as far
            return cls(rows, columns, np.zeros(1, int), int(pattern.limit) - 2)
        return cls(rows, columns, _around({*offsets, (-reach, -reach), (reach, reach)}, period), reach)


def _around(intervals: Iterable[Interval], margin: int) -> np.ndarray:
    return np.unique(np.concatenate([np.arange(low - margin, high + margin + 1) for low, high in intervals]))


def in_batches(items: np.ndarray, values_each: int, most_values: int) -> list[np.ndarray]:
    """`items` in runs of about `most_values`, which bounds the memory that evaluating them takes."""
    return np.array_split(items, min(len(items), len(items) * values_each // most_values + 1))


class Values:
    """Evaluates views that have a form on a stack of chunks: `rows` is [chunk, i] and `columns` [chunk, j]."""

    def __init__(self, forms: Forms, rows: np.ndarray, columns: np.ndarray) -> None:
        self.forms, self.rows, self.columns = forms, rows, columns
        self._values: dict[View, np.ndarray] = {}

    def of(self, view: View) -> np.ndarray:
        """The view with an axis of chunks in front, which may have extent 1."""
        if view not in self._values:
            with np.errstate(all="ignore"):
                self._values[view] = np.asarray(self._evaluate(view), view.wire.dtype)
        return self._values[view]

    def shape(self, view: View) -> tuple[int, ...]:
        extents = view.shape(self.rows.shape[1], self.columns.shape[1])
        sizes = self._sizes(dims.symbols(*extents))
        return len(self.rows), *(dims.substitute(extent, sizes) for extent in extents)

    def op(self, view: View, op: Op) -> Op:
        """The op that gives `view`, ready to evaluate on these chunks."""
        op = for_chunks(view, op, self.rows.shape[1], self.columns.shape[1])
        return op.substitute(self._sizes(op.symbols()))

    def _sizes(self, names: Iterable[str]) -> dict[str, int]:
        return {**dict.fromkeys(names, 1), self.forms.tracer.symbol: _ANY_LENGTH}

    def _evaluate(self, view: View) -> np.ndarray:
        tracer, wire = self.forms.tracer, view.wire
        if view.roles == (None, None) and (constant := tracer.graph.constant_value(wire)) is not None:
            return constant[None]
        if wire.value is not None:
            return self._looked_up(view, wire.value)
        derivation = tracer.derivation(view)
        if derivation is None:
            return self._computed(view)
        values = [self.of(source) for source in derivation.sources]
        if isinstance(derivation.op, Concat):
            values = [np.broadcast_to(value, (len(self.rows), *value.shape[1:])) for value in values]
        return self.op(view, derivation.op).evaluate(*values)

    def _computed(self, view: View) -> np.ndarray:
        """From the view's formula."""
        value = self.forms.formula(view)
        assert value is not None
        known: dict[str, int | np.ndarray] = {**self._sizes(dims.symbols(value))}
        for symbol, axis, coordinates in ((ROW, view.row, self.rows), (COLUMN, view.column, self.columns)):
            if axis is not None:
                others = [other + 1 for other in range(view.wire.rank) if other != axis]
                known[symbol.name] = np.expand_dims(coordinates, others)
        above, below = (formula.evaluate(dims.to_formula(part), known) for part in exact.fraction(value))
        return np.broadcast_to(above / below if view.wire.dtype.kind == "f" else above, self.shape(view))

    def _looked_up(self, view: View, table: np.ndarray) -> np.ndarray:
        """A table that repeats goes on repeating. Past an edge, the edge stands in."""
        axes = [axis for axis in view.roles if axis is not None]
        form = self.forms.of(view)
        assert form is not None
        coordinates = [self.columns if view.row is None else self.rows]
        if view.is_matrix:
            rows, columns, period = self.rows[:, :, None], self.columns[:, None, :], form.pattern.period
            shift = np.minimum(rows, columns) // period * period if form.is_shift_invariant else 0
            coordinates = [rows - shift, columns - shift]
        index = tuple(at.clip(0, table.shape[axis] - 1) for at, axis in zip(coordinates, axes))
        found = np.moveaxis(table, axes, range(len(axes)))[index]
        return np.moveaxis(found, range(1, len(axes) + 1), [axis + 1 for axis in axes])
