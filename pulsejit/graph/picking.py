"""The elements of a data-free wire at places that are formulas, wired as arithmetic on positions.

`Elements` gives one formula for an element. That suits an index, but a mask that is joined from many blocks has too
large a formula. Here each choice between blocks stays a `where`, and a choice that always goes one way is left out:

    concat([zeros(n), ones(T - n)])[j]  =  where(j < n, 0, 1)
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sympy

from pulsejit.artifact.formula import ENDLESS
from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.compute import Cast, DimValue, Map, Range
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements, Index, replaced, source_index
from pulsejit.graph.graph import Graph
from pulsejit.graph.movement import REARRANGING, Concat, Pad
from pulsejit.graph.wires import Node, Wire


class Position(NamedTuple):
    """What a symbol in an index stands for: a `formula` of the result's `coordinates`, which lies below `extent`.

    In a table of pieces with 4 rows each, the number of the piece is `row // 4`, and lies below the count of pieces.
    """

    formula: Dim
    extent: Dim


class NoElements(ModelError):
    """A wire is made by an op whose elements cannot be told from their places."""


def coordinates(rank: int) -> list[sympy.Symbol]:
    """A symbol for the place along each axis of a picked tensor."""
    return [dims.position(f"picked on axis {axis}") for axis in range(rank)]


class Picker:
    """Wires tensors that broadcast to `shape` into `graph`. They hold junk where a position is outside its extent."""

    def __init__(self, graph: Graph, shape: Sequence[Dim], positions: Mapping[str, Position]) -> None:
        self.graph, self.shape, self.positions = graph, shape, positions
        self._elements = Elements()
        self._picked: dict[tuple[Wire, Index], Wire] = {}

    def at(self, wire: Wire, index: Sequence[Dim]) -> Wire:
        """`wire[index]`. The wire may belong to another graph."""
        key = wire, tuple(0 if extent == 1 else dims.dim(i) for i, extent in zip(index, wire.shape))
        if key not in self._picked:
            self._picked[key] = self.graph.with_rank(self._pick(*key), len(self.shape))
        return self._picked[key]

    def is_positive(self, value: Dim) -> Wire:
        """`value > 0` as a wire, which is a constant if the answer never changes.

        `min(end, T) - j > 0` is split into `end - j > 0` and `T - j > 0`. The second always holds, so T drops out.
        """
        value = dims.dim(value)
        low, high = self._bounds(value)
        if low > 0 or high <= 0:
            return self.graph.const(low > 0)
        factors = sympy.S(value).as_coefficients_dict()
        clamps = [term for term in factors if isinstance(term, dims.Least | dims.Most)]
        if not clamps or not self._sizes_in(value):
            return self._computed(value) > 0
        clamp = max(clamps, key=sympy.count_ops)  # the others may cancel against its sides
        a, b = (self.is_positive(value + factors[clamp] * (side - clamp)) for side in clamp.args)
        needs_both = isinstance(clamp, dims.Least) == bool(factors[clamp] > 0)
        return self._chosen(a, b, a) if needs_both else self._chosen(a, a, b)

    def _pick(self, wire: Wire, index: Index) -> Wire:
        graph, op, inputs = self.graph, wire.op, wire.node.inputs
        if wire.value is not None:
            return self._from_table(wire, index)
        if isinstance(op, REARRANGING):
            return self.at(inputs[0], source_index(op, inputs[0].shape, index))
        match op:
            case DimValue():
                return self._computed(op.value)
            case Range():
                return self._computed(op.start + op.step * index[0])
            case Concat():
                return self._from_pieces(inputs, op.axis, index)
            case Pad(mode="constant"):
                place, fill = index[op.axis] - op.before, graph.const(op.value, wire.dtype)
                inside = self.at(inputs[0], replaced(index, op.axis, place))
                inside = self._chosen(self.is_positive(inputs[0].shape[op.axis] - place), inside, fill)
                return self._chosen(self.is_positive(-place), fill, inside)
            case Map(function="less" | "less_equal") if (gap := self._gap(wire.node, index)) is not None:
                return self.is_positive(gap + int(op.function == "less_equal"))
            case Map(function="where"):
                return self._chosen(*(self.at(source, index) for source in inputs))
            case Map() | Cast():
                return graph.add(op, *(self.at(source, index) for source in inputs))
        raise NoElements(f"the elements of {wire.node.origin} do not follow from their positions")

    def _from_table(self, table: Wire, index: Index) -> Wire:
        assert table.value is not None
        flat = table.value.ravel()
        if (flat == flat[:1]).all():
            return self.graph.const(flat[0] if flat.size else 0, table.dtype)
        place = sum(at * dims.product(table.shape[axis + 1 :]) for axis, at in enumerate(index))
        inside = self.graph.clip(self._computed(place), 0, flat.size - 1)
        return self.graph.gather(self.graph.const(flat, table.dtype), inside, 0)

    def _from_pieces(self, pieces: Sequence[Wire], axis: int, index: Index) -> Wire:
        first, *others = pieces
        beyond = dims.dim(index[axis] - first.shape[axis])
        is_beyond = self.is_positive(beyond + 1) if others else self.graph.const(False)
        if is_beyond.value is not None and not is_beyond.value.any():
            return self.at(first, index)
        later = self._from_pieces(others, axis, replaced(index, axis, beyond))
        return self._chosen(is_beyond, later, self.at(first, index))

    def _gap(self, comparison: Node, index: Index) -> Dim | None:
        """A dim with the sign of `right - left`, if both are plain arithmetic on whole numbers."""
        left, right = comparison.inputs
        sources = left.graph.ancestors([left, right])
        if any(
            isinstance(node.op, Concat | Pad) or node.outputs[0].dtype.kind not in "iu" for node in sources
        ):
            return None
        return self._elements.lead(left, right, index)

    def _chosen(self, condition: Wire, chosen: Wire, otherwise: Wire) -> Wire:
        if condition.value is not None and condition.value.size == 1:
            return chosen if condition.value.item() else otherwise
        return chosen if chosen is otherwise else self.graph.where(condition, chosen, otherwise)

    def _computed(self, value: Dim) -> Wire:
        graph, rank = self.graph, len(self.shape)
        value = dims.substitute(dims.dim(value), {name: p.formula for name, p in self.positions.items()})
        axes = {coordinate.name: axis for axis, coordinate in enumerate(coordinates(rank))}
        wires = {
            name: graph.along(graph.range(0, self.shape[axes[name]]), axes[name], rank)
            if name in axes
            else graph.dim_value(dims.symbol(name))
            for name in sorted(dims.symbols(value))
        }
        return graph.formula_wire(value, wires)

    def _sizes_in(self, *values: Dim) -> set[str]:
        return dims.symbols(*values) - {*self.positions, *dims.symbols(*coordinates(len(self.shape)))}

    def _bounds(self, value: Dim) -> tuple[int, int]:
        extents = {name: position.extent for name, position in self.positions.items()}
        return bounds_inside(value, extents)


def bounds_inside(value: Dim, extents: Mapping[str, Dim]) -> tuple[int, int]:
    """Bounds on a formula whose positions lie below these extents, by name.

    Where it only rises or only falls with a position, its extremes are at that position's ends. With those filled
    in, it is a formula of the length alone, whose bounds are exact.
    """
    lowest, highest = {}, {}
    for name in dims.symbols(value) & extents.keys():
        if len(slopes := _slopes(value, name)) == 1:
            ends = (0, extents[name] - 1)
            lowest[name], highest[name] = ends if slopes == {1} else ends[::-1]
    within = {
        size: (max(dims.first_above_zero(extent) for extent in extents.values()), ENDLESS)
        for size in dims.symbols(*extents.values())
    }
    low, high = (dims.bounds(dims.substitute(value, ends), within=within) for ends in (lowest, highest))
    return low[0], high[1]


def _slopes(value: Dim, name: str) -> set[int]:
    """Holds 1 if a dim may rise with a symbol, and -1 if it may fall."""
    if isinstance(value, int) or name not in dims.symbols(value):
        return set()
    if value.is_Symbol:
        return {1}
    factor, term = value.as_coeff_Mul()
    if factor != 1:
        return {slope if factor > 0 else -slope for slope in _slopes(term, name)}
    rises_with_parts = value.is_Add or isinstance(value, dims.Least | dims.Most)
    if rises_with_parts or (isinstance(value, dims.FloorDiv) and value.args[1].is_Integer):
        return {slope for part in value.args for slope in _slopes(part, name)}
    return {-1, 1}
