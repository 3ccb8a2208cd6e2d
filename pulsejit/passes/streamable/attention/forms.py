"""The form of each data-free view: how it depends on its row i and its column j.

Positions, and what is computed from them by exact arithmetic, have a formula, which shows the form. Any other op,
such as a logarithm or a look-up, passes on what all its operands have in common.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from pulsejit.artifact.formula import ENDLESS
from pulsejit.graph import Wire, dims
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Map
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements
from pulsejit.graph.envelopes import Interval
from pulsejit.graph.exact import Ratio
from pulsejit.graph.movement import Broadcast, Reshape
from pulsejit.passes.simplify.comparisons import COMPARISONS
from pulsejit.passes.streamable.attention.patterns import (
    COLUMN,
    LONGEST_PERIOD,
    ROW,
    Form,
    Pattern,
    form_of_sign,
    form_of_value,
    joined,
)
from pulsejit.passes.streamable.attention.views import Tracer, View, for_chunks
from pulsejit.passes.streamable.precision import fed_by_rounded_constants

_MOST_CHANNELS = 64
_OUT_OF_REACH = float(ENDLESS << 8)  # of any formula of positions
_ORDERING = tuple(map(Map, ("min", "max", *COMPARISONS)))


class _Sources(NamedTuple):
    """What a view is computed from, apart from positions."""

    tables: Pattern  # the joined patterns of the constants that have rows or columns
    length: bool  # whether the length goes into it


class Forms:
    """For the views of one graph, as matrices of the given extents."""

    def __init__(self, tracer: Tracer, rows: Dim, columns: Dim) -> None:
        self.tracer, self.rows, self.columns = tracer, rows, columns
        self._elements = Elements(self._constant)
        self._forms: dict[View, Form | None] = {}
        self._sources: dict[View, _Sources | None] = {}

    def of(self, view: View) -> Form | None:
        """None if nothing is known. A view that has a form can be evaluated at any coordinates."""
        if view not in self._forms:
            form = self._derive(view)
            self._forms[view] = form if form and form.pattern.period <= LONGEST_PERIOD else None
        return self._forms[view]

    def is_decided(self, view: View) -> bool:
        form = self.of(view)
        return form is not None and form.is_decided

    def formula(self, view: View) -> Ratio | None:
        """The view in terms of `ROW` and `COLUMN`, if that is the same in all channels."""
        formulas = self._in_each_channel(view, lambda place: self._elements.at(view.wire, place))
        return formulas.pop() if formulas and len(formulas) == 1 else None

    def bounds(self, value: Dim) -> Interval:
        """Bounds on a dim, over the signals that give the matrix an element."""
        return dims.bounds(value, within={self.tracer.symbol: (self._shortest, ENDLESS)})

    @cached_property
    def _shortest(self) -> int:
        """A length below which the matrix is sure to be empty."""
        return dims.first_above_zero(dims.minimum(self.rows, self.columns))

    def _derive(self, view: View) -> Form | None:
        if (sources := self._sources_of(view)) is None:
            return None
        if not sources.length and (view.roles == (None, None) or view.wire.value is not None):
            return Form.decided_by(sources.tables)
        if not sources.length and sources.tables.limit < math.inf:
            return Form.decided_by(sources.tables)  # a table that ends leaves finitely many coordinates
        is_comparison = isinstance(view.wire.op, Map) and view.wire.op.function in COMPARISONS
        if is_comparison and (form := self._by_formula(view, is_comparison, sources.tables)):
            return form
        derivation = self.tracer.derivation(view)
        operands = [self.of(source) for source in derivation.sources] if derivation else [None]
        inherited = None
        if known := [form for form in operands if form and None not in operands]:
            inherited = Form(
                joined(form.pattern for form in known),
                all(form.is_decided for form in known),
                all(form.is_shift_invariant for form in known),
            )
        if is_comparison or (inherited and inherited.is_decided):
            return inherited
        return self._by_formula(view, is_comparison, sources.tables) or inherited

    def _sources_of(self, view: View) -> _Sources | None:
        """None unless the view can be evaluated at any coordinates, without the data."""
        if view not in self._sources:
            self._sources[view] = self._find_sources(view) if view.wire in self.tracer.data_free else None
        return self._sources[view]

    def _find_sources(self, view: View) -> _Sources | None:
        wire, op = view.wire, view.wire.op
        if view.roles == (None, None) and self.tracer.graph.constant_value(wire) is not None:
            return _Sources(Pattern(), False)
        if wire.value is not None:
            return _Sources(_pattern_of_table(wire.value, view), False)
        derivation = self.tracer.derivation(view)
        if derivation is None:
            formula = self.formula(view)
            length = formula is not None and self.tracer.symbol in dims.symbols(formula)
            return None if formula is None else _Sources(Pattern(), length)
        if isinstance(op, Softmax) and op.axis in view.roles:
            return None
        if for_chunks(view, derivation.op, 1, 1).symbols() and not isinstance(op, Broadcast | Reshape):
            return None
        found = [sources for source in derivation.sources if (sources := self._sources_of(source))]
        if len(found) < len(derivation.sources):
            return None
        return _Sources(joined(x.tables for x in found), any(x.length for x in found))

    def _by_formula(self, view: View, is_comparison: bool, tables: Pattern) -> Form | None:
        wire = view.wire

        def formula(place: Sequence[Dim]) -> Ratio | None:
            if is_comparison:
                return self._elements.lead(wire.node.inputs[0], wire.node.inputs[1], place)
            return self._elements.at(wire, place)

        formulas = self._in_each_channel(view, formula)
        if formulas is None:
            return None
        # float32 holds 1/41 as a little less, so floor(i * (1/41)) does not repeat as its formula does.
        if wire in self._inexact and any(dims.period(value) > 1 for value in formulas):
            return None
        forms = [
            form for value in formulas if (form := (form_of_sign if is_comparison else form_of_value)(value))
        ]
        if len(forms) < len(formulas):
            return None
        pattern = joined([tables, *(form.pattern for form in forms)])
        is_shift_invariant = not tables.positions and all(form.is_shift_invariant for form in forms)
        return Form(pattern, all(form.is_decided for form in forms), is_shift_invariant)

    def _in_each_channel(
        self, view: View, formula: Callable[[Sequence[Dim]], Ratio | None]
    ) -> set[Ratio] | None:
        """The different formulas that a view has along its other axes, such as a window for each head."""
        shape = view.wire.shape
        roles = {axis: place for axis, place in zip(view.roles, (ROW, COLUMN)) if axis is not None}
        others = [axis for axis, extent in enumerate(shape) if axis not in roles and extent != 1]

        def at(channel: Sequence[Dim]) -> Ratio | None:
            by_axis = {**dict(zip(others, channel)), **roles}
            return formula([by_axis.get(axis, 0) for axis in range(len(shape))])

        any_channel = [dims.position(f"channel {axis}") for axis in others]
        if (common := at(any_channel)) is not None and dims.symbols(common).isdisjoint(
            dims.symbols(*any_channel)
        ):
            return {common}
        count = dims.product(shape[axis] for axis in others)
        if not others or not isinstance(count, int) or count > _MOST_CHANNELS:
            return None
        formulas = set()
        for channel in product(*(range(shape[axis]) for axis in others)):
            if (found := at(channel)) is None:
                return None
            formulas.add(found)
        return formulas

    @cached_property
    def _inexact(self) -> set[Wire]:
        return fed_by_rounded_constants(self.tracer.graph, self.tracer.data_free)

    def _constant(self, wire: Wire) -> np.ndarray | None:
        """A bound such as 3e38 or infinity has no formula, but acts as any other that no position reaches."""
        if wire.value is None or wire.dtype.kind != "f" or not self._is_only_compared(wire):
            return wire.value
        return wire.value.clip(-_OUT_OF_REACH, _OUT_OF_REACH)

    def _is_only_compared(self, wire: Wire) -> bool:
        return all(reader and reader.op in _ORDERING for reader in self.tracer.readers[wire])


def _pattern_of_table(table: np.ndarray, view: View) -> Pattern:
    """A matrix may repeat along its diagonal, and is then taken to go on. Any other table ends."""
    extents = [table.shape[axis] for axis in view.roles if axis is not None]
    longest = max(extents)
    if view.row is not None and view.column is not None:
        matrix = np.moveaxis(table, (view.row, view.column), (0, 1))
        for period in range(1, min(extents) // 4 + 1):
            later, earlier = matrix[period:, period:], matrix[:-period, :-period]
            if np.array_equal(later[0], earlier[0]) and np.array_equal(later, earlier):
                return Pattern(period, offsets=frozenset({(-longest, longest)}))
    return Pattern(positions=frozenset({(0, longest)}), limit=longest)
