"""Tensor operations for writing a graph in Python. Negative axes count from the end."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.compute import Cast, DimValue, Einsum, Map, Range, Reduce
from pulsejit.graph.core import Network
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice, Take, Transpose, Window
from pulsejit.graph.op import FLOAT, common_extent
from pulsejit.graph.wires import Wire, WireLike

_MODULAR = (
    "add",
    "sub",
    "mul",
    "and",
    "or",
    "xor",
)  # give the same whether or not an operand has wrapped around


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


class Builder(Network):
    """Wherever a wire is expected as a second operand, an array or a number becomes a constant."""

    def wire(self, value: WireLike, dtype: DTypeLike | None = None) -> Wire:
        return value if isinstance(value, Wire) else self.const(value, dtype)

    def dim_value(self, value: Dim) -> Wire:
        """The extent `value`, which may be symbolic, as a wire.

        Example:

            length = graph.dim_value(x.shape[2])
        """
        value = dims.dim(value)
        return self.const(value) if isinstance(value, int) else self.add(DimValue(value))

    def range(self, start: Dim, count: Dim, step: int = 1) -> Wire:
        """`count` int64 values from `start`, `step` apart.

        Example:

            positions = graph.range(0, x.shape[2])
        """
        return self.add(Range(dims.dim(start), dims.dim(count), step))

    def full(self, shape: Sequence[Dim], value: ArrayLike, dtype: DTypeLike = FLOAT) -> Wire:
        """A tensor of this `shape` and `dtype`, filled with `value`.

        Example:

            zeros = graph.full([4], 0)
        """
        return self.broadcast(self.const(value, dtype), shape)

    def map(self, function: str, *operands: WireLike) -> Wire:
        """Apply the pointwise `function` to `operands`, broadcasting as NumPy does. The page on ops lists them.

        Numbers and arrays take the type of the wires. One that an integer wire cannot hold is refused.

        Example:

            rectified = graph.map("max", x, 0)
        """
        typed = [x for x in (operands[1:] if function == "where" else operands) if isinstance(x, Wire)]
        for x in operands:
            if typed and typed[0].dtype.kind != "f" and not isinstance(x, Wire):
                _require_whole(x, typed[0], wraps=function in _MODULAR)
        wires = [self.wire(x, typed[0].dtype if typed else None) for x in operands]
        rank = max(wire.rank for wire in wires)
        return self.add(Map(function), *(self.with_rank(wire, rank) for wire in wires))

    def where(self, condition: WireLike, chosen: WireLike, otherwise: WireLike) -> Wire:
        """`chosen` where `condition` is true, and `otherwise` elsewhere.

        Example:

            leaky = graph.where(x > 0, x, 0.1 * x)
        """
        return self.map("where", self.wire(condition), chosen, otherwise)

    def clip(self, x: Wire, low: WireLike, high: WireLike) -> Wire:
        """`x`, limited to the range from `low` to `high`.

        Example:

            clipped = graph.clip(x, -1, 1)
        """
        return self.map("min", self.map("max", x, low), high)

    def cast(self, x: Wire, dtype: DTypeLike) -> Wire:
        """`x`, converted to `dtype`.

        Example:

            gate = graph.cast(x > 0, np.float32)
        """
        return x if x.dtype == dtype else self.add(Cast(np.dtype(dtype)), x)

    def reduce(self, kind: str, x: Wire, axes: Iterable[int], keepdims: bool = True) -> Wire:
        """The "sum", "prod", "max", "min" or "mean", as `kind` says, of `x` over `axes`.

        With `keepdims`, those axes stay, with extent 1.

        Example:

            mono = graph.reduce("mean", x, [1])
        """
        over = tuple(sorted(axis_of(axis, x.rank) for axis in axes))
        y = self.add(Reduce("sum" if kind == "mean" else kind, over), x) if over else x
        if kind == "mean":
            y = y / self.cast(self.dim_value(dims.product(x.shape[axis] for axis in over)), x.dtype)
        return y if keepdims else self.squeeze(y, *over)

    def einsum(self, equation: str, a: WireLike, b: WireLike) -> Wire:
        """The product of `a` and `b` that `equation` describes, as in NumPy.

        Example:

            mixed = graph.einsum("bct,cd->bdt", x, np.ones((4, 2)))
        """
        operands, arrow, result = equation.replace(" ", "").partition("->")
        if not arrow or operands.count(",") != 1:
            raise ModelError(f"the equation {equation!r} must have two operands and a result")
        a = self.wire(a)
        left, right = operands.split(",")
        return self.add(Einsum(left, right, result), a, self.wire(b, a.dtype))

    def matmul(self, a: WireLike, b: WireLike) -> Wire:
        """The product of `a` and `b`, as `numpy.matmul` gives it.

        Example:

            mixed = graph.matmul(np.ones((2, 4)), x)
        """
        a, b = self.wire(a), self.wire(b)
        left_batch, right_batch = ("ABCDEFGHIJKLMNOPQRSTUVWXYZ"[: max(0, x.rank - 2)][::-1] for x in (a, b))
        rows, columns = "m" * (a.rank > 1), "n" * (b.rank > 1)
        if min(a.rank, b.rank) < 1:
            raise ModelError(f"cannot multiply the matrices {a.fact} and {b.fact}")
        common_extent([a.shape[-1], b.shape[-1 - len(columns)]], broadcast=False)
        batch = max(left_batch, right_batch, key=len)
        return self.einsum(f"{left_batch}{rows}k,{right_batch}k{columns}->{batch}{rows}{columns}", a, b)

    def transpose(self, x: Wire, order: Iterable[int]) -> Wire:
        """`x` with its axes in this `order`.

        Example:

            frames_first = graph.transpose(x, (0, 2, 1))
        """
        order = tuple(axis_of(axis, x.rank) for axis in order)
        return x if order == tuple(range(x.rank)) else self.add(Transpose(order), x)

    def move_axis(self, x: Wire, source: int, target: int) -> Wire:
        """`x` with the axis at `source` moved to `target`.

        Example:

            time_first = graph.move_axis(x, 2, 0)
        """
        order = list(range(x.rank))
        order.insert(axis_of(target, x.rank), order.pop(axis_of(source, x.rank)))
        return self.transpose(x, order)

    def unsqueeze(self, x: Wire, *axes: int) -> Wire:
        """`x` with new axes of extent 1, which end up at `axes`.

        Example:

            image = graph.unsqueeze(x, 1)
        """
        for axis in sorted(axis_of(axis, x.rank + len(axes)) for axis in axes):
            x = self.add(Reshape(axis, 0, (1,)), x)
        return x

    def squeeze(self, x: Wire, *axes: int) -> Wire:
        """`x` without `axes`, which have extent 1.

        Example:

            unbatched = graph.squeeze(x, 0)
        """
        for axis in sorted((axis_of(axis, x.rank) for axis in axes), reverse=True):
            x = self.add(Reshape(axis, 1, ()), x)
        return x

    def with_rank(self, x: Wire, rank: int) -> Wire:
        """Put axes of extent 1 in front, up to `rank`."""
        return self.add(Reshape(0, 0, (1,) * (rank - x.rank)), x) if rank > x.rank else x

    def along(self, vector: WireLike, axis: int, rank: int) -> Wire:
        """A vector as a tensor of `rank` axes that varies along `axis` only."""
        axis = axis_of(axis, rank)
        return self.unsqueeze(self.wire(vector), *(other for other in range(rank) if other != axis))

    def split_axis(self, x: Wire, axis: int, *extents: Dim) -> Wire:
        """`x` with one `axis` split into several of these `extents`, of which one may be -1.

        Example:

            heads = graph.split_axis(x, 1, 2, -1)
        """
        axis = axis_of(axis, x.rank)
        return self._regroup(x, axis, 1, _completed(extents, x.shape[axis]))

    def merge_axes(self, x: Wire, axis: int, count: int = 2) -> Wire:
        """`x` with `count` axes, from `axis` on, merged into one.

        Example:

            rows = graph.merge_axes(x, 0)
        """
        axis = axis_of(axis, x.rank)
        return self._regroup(x, axis, count, [dims.product(x.shape[axis : axis + count])])

    def reshape(self, x: Wire, shape: Sequence[Dim | str]) -> Wire:
        """`x` in another `shape`, of which one extent may be -1.

        Example:

            pairs = graph.reshape(x, (2, 2, -1))
        """
        return self._regroup(x, 0, x.rank, _completed(shape, dims.product(x.shape)))

    def _regroup(self, x: Wire, axis: int, count: int, extents: Sequence[Dim]) -> Wire:
        """Reshape by the smallest groups of axes, so that every other axis visibly passes through."""
        old, new = list(x.shape[axis : axis + count]), list(extents)
        if 0 in old + new:
            return self.add(Reshape(axis, count, tuple(new)), x)
        while old or new:
            taken, given = _next_group(old, new)
            if old[:taken] != new[:given]:
                x = self.add(Reshape(axis, taken, tuple(new[:given])), x)
            axis, old, new = axis + given, old[taken:], new[given:]
        return x

    def broadcast(self, x: Wire, shape: Sequence[Dim | str]) -> Wire:
        """Broadcast `x` against `shape`, whose extents of 1 leave an axis as it is.

        Example:

            stereo = graph.broadcast(wave, (2, 1))
        """
        x = self.with_rank(x, len(shape))
        for axis, extent in enumerate(map(dims.dim, shape), x.rank - len(shape)):
            if common_extent([x.shape[axis], extent]) != x.shape[axis]:
                x = self.add(Broadcast(axis, extent), x)
        return x

    def slice(self, x: Wire, axis: int, start: Dim, count: Dim, step: int = 1) -> Wire:
        """`count` elements of an `axis` of `x`, from `start` and `step` apart. They must all exist.

        Example:

            middle = graph.slice(x, 1, start=1, count=2)
        """
        axis, start, count = axis_of(axis, x.rank), dims.dim(start), dims.dim(count)
        if start == 0 and (step == 1 or count == 1) and dims.same(count, x.shape[axis]):
            return x
        return self.add(Slice(axis, start, count, 1 if count == 1 else step), x)

    def index(self, x: Wire, axis: int, position: Dim) -> Wire:
        """The element of `x` at `position` on `axis`, which is dropped. A negative integer counts from the end.

        Example:

            left = graph.index(x, 1, 0)
        """
        if isinstance(position, int) and position < 0:
            position += x.shape[axis_of(axis, x.rank)]
        return self.squeeze(self.slice(x, axis, position, 1), axis)

    def chunks(self, x: Wire, axis: int, count: int) -> list[Wire]:
        """Cut an `axis` of `x` into `count` equal parts.

        Example:

            value, gate = graph.chunks(x, 1, 2)
        """
        size = dims.floordiv(x.shape[axis_of(axis, x.rank)], count)
        return [self.slice(x, axis, part * size, size) for part in range(count)]

    def flip(self, x: Wire, axis: int) -> Wire:
        """`x`, reversed along `axis`.

        Example:

            swapped = graph.flip(x, 1)
        """
        extent = x.shape[axis_of(axis, x.rank)]
        return self.slice(x, axis, extent - 1, extent, -1)

    def concat(self, pieces: Sequence[WireLike], axis: int) -> Wire:
        """Join `pieces` along `axis`.

        Example:

            both = graph.concat([x, -x], 1)
        """
        wires = [self.wire(piece) for piece in pieces]
        axis = axis_of(axis, min((wire.rank for wire in wires), default=0))
        wires = [wire for wire in wires if wire.shape[axis] != 0] or wires[:1]
        return wires[0] if len(wires) == 1 else self.add(Concat(axis), *wires)

    def pad(
        self, x: Wire, axis: int, before: Dim, after: Dim, mode: str = "constant", value: ArrayLike = 0
    ) -> Wire:
        """Pad an `axis` of `x` by `before` and `after` elements. A negative width crops.

        `mode` is "edge", "reflect", "wrap", or "constant", which fills with `value`.

        Example:

            delayed = graph.pad(x, 2, 10, -10)
        """
        axis = axis_of(axis, x.rank)
        head, tail = (dims.maximum(0, -dims.dim(width)) for width in (before, after))
        before, after = (dims.maximum(0, dims.dim(width)) for width in (before, after))
        if before != 0 or after != 0:
            fill = np.asarray(value).astype(x.dtype).item() if mode == "constant" else 0
            x = self.add(Pad(axis, before, after, mode, fill), x)
        return self.slice(x, axis, head, x.shape[axis] - head - tail)

    def window(self, x: Wire, axis: int, size: int, stride: int = 1, dilation: int = 1) -> Wire:
        """Unfold an `axis` of `x` into [position, tap]: `size` taps, `dilation` apart, every `stride` elements.

        Example:

            neighbours = graph.window(x, 2, 3)
        """
        axis = axis_of(axis, x.rank)
        if size == stride == 1:
            return self.unsqueeze(x, axis + 1)
        return self.add(Window(axis, size, stride, dilation), x)

    def take(self, x: WireLike, index: WireLike, axis: int) -> Wire:
        """Elements of `x` at `index` along `axis`, as `numpy.take_along_axis` gives them.

        Example:

            picked = graph.take([[0.1, 0.2, 0.3]], [[2, 0]], axis=1)
        """
        x = self.wire(x)
        return self.add(Take(axis_of(axis, x.rank)), x, self.wire(index))

    def gather(self, x: WireLike, index: WireLike, axis: int) -> Wire:
        """Slices of `x` at `index` along `axis`, as `numpy.take` gives them.

        Example:

            reordered = graph.gather(x, [3, 0], axis=1)
        """
        x, index = self.wire(x), self.wire(index)
        axis, count = axis_of(axis, x.rank), index.rank
        if count == 0:
            return self.squeeze(self.gather(x, self.unsqueeze(index, 0), axis), axis)
        x = self.unsqueeze(x, *range(axis + 1, axis + count))
        return self.take(x, self.unsqueeze(index, *range(axis), *range(axis + count, x.rank)), axis)


def _require_whole(operand: ArrayLike, wire: Wire, wraps: bool) -> None:
    array = np.asarray(operand)
    if array.dtype.kind == "f" and not (np.isfinite(array) & (array == np.trunc(array))).all():
        raise ModelError(f"{wire.fact} would round the operand {operand!s}; cast it to float32 first")
    with np.errstate(all="ignore"):
        if not wraps and (array.astype(wire.dtype) != array).any():
            raise ModelError(
                f"{wire.fact} cannot hold the operand {operand!s}; cast it to a wider type first"
            )


def _completed(extents: Sequence[Dim | str], total: Dim) -> list[Dim]:
    """The extents, with a -1 replaced by whatever makes their product `total`."""
    shape = [dims.dim(extent) for extent in extents]
    if shape.count(-1) == 1:
        rest = dims.product(extent for extent in shape if extent != -1)
        shape[shape.index(-1)] = dims.floordiv(total, rest)
    return shape


def _next_group(old: Sequence[Dim], new: Sequence[Dim]) -> tuple[int, int]:
    """How many leading axes of each side hold the same elements."""
    if old and new and old[0] == new[0]:
        return 1, 1
    if old and old[0] == 1:
        return 1, 0
    if new and new[0] == 1:
        return 0, 1
    sizes = [(i, j) for i in range(1, len(old) + 1) for j in range(1, len(new) + 1)]
    for i, j in sorted(sizes, key=sum):
        if dims.may_match(dims.product(old[:i]), dims.product(new[:j])):
            return i, j
    return len(old), len(new)
