"""An element of a wire as a formula of its place and of the sizes, where no data goes into it.

The question is put to the wire's op, which puts it to its inputs at the places that it reads. Element `i` of
`(arange(T) // 4)[2:]` is element `i + 2` of the quotient, and so `(i + 2) // 4`.
"""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph import dims, exact
from pulsejit.graph.compute import REDUCTIONS, Cast, DimValue, Map, Range, Reduce
from pulsejit.graph.dims import Dim
from pulsejit.graph.exact import Ratio
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice, Take, Transpose, Window
from pulsejit.graph.op import BOOL
from pulsejit.graph.wires import Wire

Index = tuple[Dim, ...]

_DEEPEST = 100  # nodes, one behind the other, that one question may pass
_MOST_VISITS = 2000
_MOST_REDUCED = 32


class _NoFormula(Exception):
    pass


class _TooFar(Exception):
    """Unlike `_NoFormula`, this says nothing of the wires on the way, so it is not remembered."""


class Elements:
    """Remembers its answers, so keep one for a graph. `constant` may know values that are not folded yet."""

    def __init__(self, constant: Callable[[Wire], np.ndarray | None] = lambda wire: wire.value) -> None:
        self._constant = constant
        self._known: dict[tuple[Wire, Index], Ratio | None] = {}
        self._depth = self._visits = 0

    def at(self, wire: Wire, index: Sequence[Dim]) -> Ratio | None:
        """`wire[index]`, for an index within its shape: integers, or dims made of `dims.position` symbols."""
        self._depth = self._visits = 0
        try:
            return self._element(wire, index)
        except (_NoFormula, _TooFar):
            return None

    def lead(self, left: Wire, right: Wire, index: Sequence[Dim]) -> Dim | None:
        """A dim with the sign of `right - left` at `index`, if both are formulas."""
        a = self.at(left, index)
        b = None if a is None else self.at(right, index)
        return None if a is None or b is None else exact.signed_like(b - a)

    def _element(self, wire: Wire, index: Sequence[Dim]) -> Ratio:
        key = (
            wire,
            tuple(0 if extent == 1 else dims.dim(i) for i, extent in zip(index, wire.shape, strict=True)),
        )
        if key not in self._known:
            self._depth, self._visits = self._depth + 1, self._visits + 1
            if self._depth > _DEEPEST or self._visits > _MOST_VISITS:
                raise _TooFar
            try:
                self._known[key] = self._derived(*key)
            except (_NoFormula, ModelError):  # the latter for too large a formula, or a division by zero
                self._known[key] = None
            self._depth -= 1
        if (found := self._known[key]) is None:
            raise _NoFormula
        return found

    def _derived(self, wire: Wire, index: Index) -> Ratio | None:
        op, inputs = wire.op, wire.node.inputs
        if (array := self._constant(wire)) is not None and (found := _of_array(array, index)) is not None:
            return found
        match op:
            case DimValue():
                return op.value
            case Range():
                return dims.dim(op.start + op.step * index[0])
            case Map():
                return _fitting(
                    exact.apply(op.function, wire.dtype, *(self._element(x, index) for x in inputs)), wire
                )
            case Cast():
                return _fitting(exact.tidy(exact.cast(self._element(inputs[0], index), op.dtype)), wire)
            case Transpose() | Reshape() | Broadcast() | Slice() | Window():
                return self._element(inputs[0], source_index(op, inputs[0].shape, index))
            case Concat():
                return self._joined(op.axis, inputs, index)
            case Pad():
                return self._padded(op, inputs[0], index)
            case Take():
                place, extent = self._element(inputs[1], index), inputs[0].shape[op.axis]
                place = exact.where(exact.less(place, 0), place + extent, place)
                return self._element(inputs[0], replaced(index, op.axis, place))
            case Reduce():
                return self._reduced(op, inputs[0], index)
        return None

    def _joined(self, axis: int, pieces: Sequence[Wire], index: Index) -> Ratio:
        place, total = index[axis], 0
        for number, piece in enumerate(pieces, 1):
            extent = piece.shape[axis]
            before_end = 1 if number == len(pieces) else exact.less(place, extent)
            inside = before_end - exact.less(place, 0)
            if dims.dim(inside) != 0:
                total += inside * self._element(piece, replaced(index, axis, place))
            place = dims.dim(place - extent)
        return exact.tidy(total)

    def _padded(self, op: Pad, x: Wire, index: Index) -> Ratio | None:
        place, extent = dims.dim(index[op.axis] - op.before), x.shape[op.axis]
        if op.mode == "edge":
            nearest = dims.maximum(0, dims.minimum(place, extent - 1))
            return self._element(x, replaced(index, op.axis, nearest))
        fill = exact.of_number(x.dtype.type(op.value))
        if op.mode != "constant" or fill is None:
            return None
        inside = dims.minimum(1 - exact.less(place, 0), 1 if op.after == 0 else exact.less(place, extent))
        if inside == 0:
            return fill
        return exact.tidy(exact.where(inside, self._element(x, replaced(index, op.axis, place)), fill))

    def _reduced(self, op: Reduce, x: Wire, index: Index) -> Ratio | None:
        count = dims.product(x.shape[axis] for axis in op.over)
        if not isinstance(count, int) or not 0 < count <= _MOST_REDUCED:
            return None
        places = [range(x.shape[axis]) if axis in op.over else [i] for axis, i in enumerate(index)]
        total, *others = (self._element(x, place) for place in product(*places))
        for other in others:
            if (combined := exact.apply(REDUCTIONS[op.kind], x.dtype, total, other)) is None:
                return None
            total = combined
        return total


def replaced(index: Index, axis: int, *places: Dim, count: int = 1) -> Index:
    return (*index[:axis], *places, *index[axis + count :])


def source_index(op: Transpose | Reshape | Broadcast | Slice | Window, shape: Index, index: Index) -> Index:
    """Where in its input, of `shape`, an op that only rearranges finds the element at `index`."""
    if isinstance(op, Transpose):
        return tuple(index[op.order.index(axis)] for axis in range(len(index)))
    axis = op.axis
    if isinstance(op, Slice):
        return replaced(index, axis, op.start + op.step * index[axis])
    if isinstance(op, Window):
        return replaced(index, axis, op.stride * index[axis] + op.dilation * index[axis + 1], count=2)
    if isinstance(op, Broadcast):
        return index
    flat: Dim = 0
    for place, extent in zip(index[axis:], op.extents):
        flat = flat * extent + place
    places: list[Dim] = []
    old = shape[axis : axis + op.count]
    for at in reversed(range(op.count)):
        outermost = all(extent == 1 for extent in old[:at])
        places.insert(0, flat if outermost else dims.mod(flat, old[at]))
        flat = 0 if outermost else dims.floordiv(flat, old[at])
    return replaced(index, axis, *places, count=len(op.extents))


def _of_array(array: np.ndarray, index: Index) -> Ratio | None:
    """Along an axis whose index is a formula, the array must step evenly."""
    if any(isinstance(i, int) and not 0 <= i < extent for i, extent in zip(index, array.shape)):
        return None
    part = np.asarray(array[tuple(i if isinstance(i, int) else slice(None) for i in index)])
    if part.size == 0 or (total := exact.of_number(part.flat[0])) is None:
        return None
    part = part.astype(np.float64 if part.dtype.kind == "f" else np.int64)
    for axis, place in enumerate(i for i in index if not isinstance(i, int)):
        rises = np.diff(part, axis=axis)
        if rises.size:
            if (rises != rises.flat[0]).any() or (step := exact.of_number(rises.flat[0])) is None:
                return None
            total += step * place
    return exact.tidy(total)


def _fitting(value: Ratio | None, wire: Wire) -> Ratio | None:
    """None if the value may wrap around in a narrow integer. Sizes are taken to fit 32 bits."""
    if value is None or wire.dtype == BOOL or wire.dtype.kind == "f":
        return value
    if wire.dtype.kind == "i" and wire.dtype.itemsize >= 4:
        return value
    (low, high), limits = dims.bounds(value), np.iinfo(wire.dtype)
    return value if limits.min <= low and high <= limits.max else None
