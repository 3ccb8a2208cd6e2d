"""Each stateless primitive as a lazy tensor."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pulsejit_kernels.overlap_add import by_frames

from pulsejit.graph.compute import REDUCTIONS, Cast, Einsum, Map, OverlapAdd, Range, Reduce, neutral
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice, Take, Transpose, Window
from pulsejit.graph.op import FLOAT, INT, Const, Op
from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.lower import costs
from pulsejit.lower.emitter import Emitter
from pulsejit.lower.expressions import (
    Buffer,
    Fold,
    Literal,
    Load,
    Lookup,
    LoopIndex,
    apply,
    fold_in,
    literal,
    loads,
    parts,
    with_loads,
)
from pulsejit.lower.statements import OverlapAdding
from pulsejit.lower.tensors import Joined, Lazy, Tensor, uniform, view, with_extent
from pulsejit.passes.narrow.packed import WORD, Pack, PackedProduct


def lowered(emitter: Emitter, op: Op, inputs: Sequence[Lazy]) -> Lazy | None:
    """The op's value, or None if it is not one of these primitives."""
    match op:
        case Const():
            known = emitter.estimates.constants
            return known.get(op) or known.setdefault(op, constant(op.value))
        case Range():
            return constant(np.asarray(op.evaluate()))
        case Map() | Cast() | Pack():
            return pointwise(emitter, op, *inputs)
        case Einsum():
            return einsum(emitter, op, *inputs)
        case Reduce():
            return reduce(emitter, op, *inputs)
        case OverlapAdd():
            return overlap_add(emitter, op, *inputs)
        case Take():
            return take(emitter, op.axis, *inputs)
        case Pad():
            return pad(emitter, op, *inputs)
        case Window():
            return window(emitter, op, *inputs)
        case Concat():
            return concat(op.axis, *inputs)
        case Broadcast():
            return emitter.realized(inputs[0]).broadcast(op.axis, (int(op.extent),))
        case Reshape():
            return emitter.moved(inputs[0], Tensor.reshaped, op.axis, op.count, [*map(int, op.extents)])
        case Slice():
            return emitter.moved(inputs[0], Tensor.sliced, op.axis, int(op.start), int(op.count), op.step)
        case Transpose():
            return emitter.tensor(inputs[0]).transposed(op.order)
    return None


def constant(array: np.ndarray) -> Tensor:
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.size == 0 or (flat[0] == flat[-1] and (flat == flat[0]).all()) or flat.size == 1:
        return uniform(array.shape, literal(flat[0] if flat.size else 0, array.dtype))
    return view(Buffer(array.dtype, flat.size, data=flat), array.shape)


def pointwise(emitter: Emitter, op: Map | Cast | Pack, *inputs: Lazy) -> Tensor:
    size = math.prod(np.broadcast_shapes(*(value.shape for value in inputs)))
    tensors: list[Tensor] = []
    for value in inputs[::-1]:
        tensor = emitter.tensor(value)
        # Nothing is computed more often than it has elements, and a nest holds one Fold.
        second_fold = fold_in([tensor.expression]) and fold_in(other.expression for other in tensors)
        if (
            math.prod(tensor.shape) < size
            or second_fold
            or len(parts([tensor.expression])) > costs.LARGEST_LAZY_EXPRESSION
        ):
            tensor = emitter.realized(tensor)
        tensors.insert(0, tensor)
    tensors = emitter.aligned(tensors)
    operands = [tensor.expression for tensor in tensors]
    if isinstance(op, Cast):
        return Tensor(tensors[0].axes, apply("cast", op.dtype, *operands))
    if isinstance(op, Pack):
        return Tensor(tensors[0].axes, apply(f"pack_{op.packing}", WORD, *operands))
    dtype = FUNCTIONS[op.function].result([tensor.dtype for tensor in tensors])
    assert dtype is not None
    return Tensor(tensors[0].axes, apply(op.function, dtype, *operands))


def _folded(tensor: Tensor, rank: int, kind: str, outer: Sequence[Load] = ()) -> Tensor:
    """Combine along all axes after the first `rank`. Those along which an `outer` Load varies go outermost."""
    split = tensor.first_factor(rank)
    extents = tensor.factors[split:]
    if not extents:
        return Tensor(tensor.axes[:rank], tensor.expression)
    is_inner = [not any(load.strides[split + i] for load in outer) for i in range(len(extents))]
    order = sorted(range(len(extents)), key=lambda i: (is_inner[i], extents[i]))  # the longest is innermost

    def move(load: Load) -> Load:
        return replace(
            load, strides=load.strides[:split], depth=tuple(load.strides[split + i] for i in order)
        )

    operand = with_loads(tensor.expression, move)
    start = literal(neutral(kind, tensor.dtype), tensor.dtype)
    return Tensor(
        tensor.axes[:rank], Fold(REDUCTIONS[kind], tuple(extents[i] for i in order), operand, start)
    )


def einsum(emitter: Emitter, op: Einsum, *inputs: Lazy) -> Tensor:
    labels = op.result + "".join(dict.fromkeys(c for c in op.left + op.right if c not in op.result))
    if any(0 in value.shape for value in inputs):
        extents = dict(zip(op.left + op.right, inputs[0].shape + inputs[1].shape))
        return uniform([extents[label] for label in op.result], literal(0, inputs[0].dtype))
    sides = []
    for value, own in zip(inputs, (op.left, op.right, op.left)):
        tensor, missing = emitter.realized(value), [label for label in labels if label not in own]
        tensor = Tensor(tensor.axes + ((),) * len(missing), tensor.expression)
        sides.append(tensor.transposed([[*own, *missing].index(label) for label in labels]))
    left, right, *scales = emitter.aligned(sides)
    if isinstance(op, PackedProduct):
        term = apply(f"dot_{op.packing}", op.packing.sums, left.expression, right.expression)
    else:
        term = apply("mul", left.dtype, left.expression, right.expression)
    for scale in scales:
        term = apply("mul", FLOAT, apply("cast", FLOAT, term), scale.expression)
    return _folded(
        Tensor(left.axes, term), len(op.result), "sum", loads(scale.expression for scale in scales)
    )


def reduce(emitter: Emitter, op: Reduce, value: Lazy) -> Tensor:
    others = [axis for axis in range(len(value.shape)) if axis not in op.over]
    if 0 in value.shape:
        shape = [extent if axis in others else 1 for axis, extent in enumerate(value.shape)]
        return uniform(shape, literal(neutral(op.kind, value.dtype), value.dtype))
    tensor = emitter.tensor(value)
    tensor = emitter.realized(tensor) if fold_in([tensor.expression]) else tensor
    size = math.prod(tensor.shape[axis] for axis in op.over)
    tensor = emitter.moved(
        tensor.transposed([*others, *op.over]), Tensor.reshaped, len(others), len(op.over), [size]
    )
    result = _folded(tensor, len(others), op.kind)
    axes = iter(result.axes)
    return Tensor(
        tuple(next(axes) if axis in others else () for axis in range(len(value.shape))), result.expression
    )


def window(emitter: Emitter, op: Window, value: Lazy) -> Tensor:
    count = (value.shape[op.axis] - op.span) // op.stride + 1
    overlapping = count * op.size > value.shape[op.axis]
    source = emitter.realized(value) if overlapping else value
    return emitter.moved(source, Tensor.windowed, op.axis, count, op.size, op.stride, op.dilation)


def pad(emitter: Emitter, op: Pad, value: Lazy) -> Lazy:
    """Along an axis that is not time, so that which element goes where is known now."""
    axis, before, after = op.axis, int(op.before), int(op.after)
    if op.mode == "constant":
        fill = literal(op.value, value.dtype)
        head, tail = (uniform(with_extent(value.shape, axis, width), fill) for width in (before, after))
        return concat(axis, head, value, tail)
    source, extent = emitter.realized(value), value.shape[axis]
    copied_from = replace(op, axis=0).evaluate(np.arange(extent))

    def border(index: np.ndarray) -> Tensor:
        strides = set(np.diff(index).tolist())
        if len(index) and len(strides) <= 1:
            return emitter.moved(
                source, Tensor.sliced, axis, int(index[0]), len(index), max(strides, default=1)
            )
        shape = with_extent([1] * len(value.shape), axis, len(index))
        return take(emitter, axis, source, constant(index.reshape(shape)))

    return concat(axis, border(copied_from[:before]), source, border(copied_from[before + extent :]))


def concat(axis: int, *pieces: Lazy) -> Lazy:
    return Joined(axis, tuple(piece for piece in pieces if piece.shape[axis]))


def take(emitter: Emitter, axis: int, value: Lazy, indices: Lazy) -> Tensor:
    table, index = emitter.realized(value).coalesced(axis), emitter.realized(indices)
    extent = table.shape[axis]
    shape = np.broadcast_shapes(with_extent(table.shape, axis, 1), index.shape)
    if 0 in (*shape, extent):
        return uniform(shape, literal(0, table.dtype))
    if isinstance(table.expression, Literal):
        return uniform(shape, table.expression)
    # A copy made to align the operands must be of the index: the table is addressed beyond its first entry.
    if any(len(factors) > 1 for factors in table.axes):
        table = emitter.copied(table)
    stride = table.place.strides[table.first_factor(axis)] if extent > 1 else 0
    table, index = emitter.aligned([emitter.moved(table, Tensor.sliced, axis, 0, 1), index])
    wide = index.expression if index.dtype == INT else apply("cast", INT, index.expression)
    return Tensor(table.axes, Lookup(table.place, wide, stride, extent))


def overlap_add(emitter: Emitter, op: OverlapAdd, value: Lazy) -> Lazy:
    """See `pulsejit_kernels.overlap_add` for the terms."""
    axis, (frames, taps) = op.axis, value.shape[op.axis : op.axis + 2]
    if frames == 1 and op.dilation == 1:
        return emitter.moved(value, Tensor.reshaped, axis, 2, [taps])
    term_axis = axis if by_frames(frames, taps) else axis + 1
    terms, source = value.shape[term_axis], emitter.tensor(value)
    shape = (*value.shape[:axis], (frames - 1) * op.stride + op.span(taps), *value.shape[axis + 2 :])
    # The total lies as the source would, with the merged axis where the inner of its two was.
    order = [other - (other > axis) for other in emitter.layout(source)]
    order.remove(axis)
    total = emitter.scratch(shape, value.dtype, order)
    emitter.store([total], uniform(shape, literal(0, value.dtype)))
    places = emitter.moved(total, Tensor.windowed, axis, frames, taps, op.stride, op.dilation)

    def term_of(tensor: Tensor, term: int) -> Tensor:
        return emitter.moved(tensor, Tensor.sliced, term_axis, term, 1)

    def add(place: Tensor, term: Tensor) -> None:
        emitter.store([place], pointwise(emitter, Map("add"), term, place))

    if terms <= costs.UNROLLED_OVERLAP_TERMS:
        source = source if len(source.coalesced(term_axis).axes[term_axis]) <= 1 else emitter.copied(source)
        for term in range(terms):
            add(term_of(places, term), term_of(source, term))
        return total
    source = emitter.copied(source)
    with emitter.loop(OverlapAdding(frames, taps, op.stride, op.dilation)) as depth:
        term_index, start = LoopIndex(depth, 0), LoopIndex(depth, 1)
        place = term_of(places, 0).shifted(start, total.place.strides[total.first_factor(axis)])
        add(place, emitter.picked(source, term_axis, term_index))
    return total
