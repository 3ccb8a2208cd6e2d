"""The values of formulas at chosen coordinates, and which coordinates are enough."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pulsejit.graph.compute import Range
from pulsejit.graph.movement import Concat
from pulsejit.passes.streamable.attention.forms import Forms, Interval, Pattern
from pulsejit.passes.streamable.attention.views import VERY_LONG, View, at_length, blockwise


@dataclass(frozen=True)
class Witnesses:
    """Coordinates that show all that a pattern does: for each of `rows`, `columns` and i + `offsets`.

    They cover each interval and a period to either side, and the rows at which the intervals of j - i
    pass those of j. In between, nothing but the residues changes. Whatever happens further than `reach`
    from the diagonal also happens arbitrarily far from it.
    """

    rows: np.ndarray
    columns: np.ndarray
    offsets: np.ndarray
    reach: int

    @classmethod
    def of(cls, pattern: Pattern) -> "Witnesses":
        period = pattern.period
        offsets, positions = pattern.offsets | {(0, 0)}, pattern.positions | {(0, 0)}
        last = max(high for _, high in positions)
        reach = last + max(max(-low, high) for low, high in offsets) + 1
        passing = {(a - d, b - c) for a, b in pattern.positions for c, d in offsets}
        far = last + reach + 2 * period + 2
        rows = _around({*positions, *passing, (far, far)}, period)
        columns = _around(positions, period)
        rows, columns = (at[(at >= 0) & (at < pattern.limit)] for at in (rows, columns))
        if pattern.limit < np.inf:
            return cls(rows, columns, np.zeros(1, int), int(pattern.limit) - 2)
        return cls(rows, columns, _around({*offsets, (-reach, -reach), (reach, reach)}, period), reach)


def _around(intervals: Iterable[Interval], margin: int) -> np.ndarray:
    return np.unique(np.concatenate([np.arange(low - margin, high + margin + 1) for low, high in intervals]))


def in_batches(items: np.ndarray, samples_each: int, most_samples: int) -> list[np.ndarray]:
    """`items` in runs of about `most_samples`, which bounds the memory that sampling takes."""
    return np.array_split(items, min(len(items), len(items) * samples_each // most_samples + 1))


class Sampler:
    """Evaluates views that have a form on blocks: `rows` is [block, i] and `columns` [block, j]."""

    def __init__(self, forms: Forms, rows: np.ndarray, columns: np.ndarray) -> None:
        self.forms, self.rows, self.columns = forms, rows, columns
        self._values: dict[View, np.ndarray] = {}

    def value(self, view: View) -> np.ndarray:
        """The view with a block axis in front, which may have extent 1."""
        if view not in self._values:
            with np.errstate(all="ignore"):
                self._values[view] = np.asarray(self._evaluate(view), view.wire.dtype)
        return self._values[view]

    def shape(self, view: View) -> tuple[int, ...]:
        extents = view.shape(self.rows.shape[1], self.columns.shape[1])
        return len(self.rows), *(at_length(extent, self.forms.tracer.symbol, VERY_LONG) for extent in extents)

    def op(self, view: View, op: Any) -> Any:
        return self._bound(blockwise(view, op, self.rows.shape[1], self.columns.shape[1]))

    def _bound(self, op: Any) -> Any:
        # A form never depends on the length, nor on other symbols, so any values will do.
        return op.substitute({**dict.fromkeys(op.symbols(), 1), self.forms.tracer.symbol: VERY_LONG})

    def _evaluate(self, view: View) -> np.ndarray:
        wire = view.wire
        if isinstance(wire.op, Range) and view.roles != (None, None):
            op = self._bound(wire.op)
            return op.start + op.step * (self.columns if view.row is None else self.rows)
        if wire.value is not None:
            return self._looked_up(view, wire.value)
        if not wire.node.inputs:
            return self._bound(wire.op).evaluate()[None]
        step = self.forms.tracer.step(view)
        if step is None:
            return np.asarray(self.forms.tracer.graph.constant_value(wire))[None]
        values = [self.value(source) for source in step.sources]
        if isinstance(step.op, Concat):
            values = [np.broadcast_to(value, (len(self.rows), *value.shape[1:])) for value in values]
        return self.op(view, step.op).evaluate(*values)

    def _looked_up(self, view: View, table: np.ndarray) -> np.ndarray:
        """A table that repeats goes on repeating; past an edge, the edge stands in."""
        axes = [axis for axis in view.roles if axis is not None]
        form = self.forms.of(view)
        if not axes or form is None:
            return table[None]
        coordinates = [self.columns if view.row is None else self.rows]
        if view.square:
            rows, columns, period = self.rows[:, :, None], self.columns[:, None, :], form.pattern.period
            shift = np.minimum(rows, columns) // period * period if form.steady else 0
            coordinates = [rows - shift, columns - shift]
        index = tuple(at.clip(0, table.shape[axis] - 1) for at, axis in zip(coordinates, axes))
        found = np.moveaxis(table, axes, range(len(axes)))[index]
        return np.moveaxis(found, range(1, len(axes) + 1), [axis + 1 for axis in axes])
