"""Each stateless primitive as a lazy tensor. A rule takes the emitter, the op and its inputs' values."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pulsejit.graph.compute import REDUCTIONS, Cast, Einsum, Map, OverlapAdd, Range, Reduce, neutral
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice, Take, Transpose, Window
from pulsejit.graph.op import INT, Const
from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.lower.emitter import Emitter
from pulsejit.lower.expressions import Buffer, Fold, Load, Lookup, apply, fold_in, literal, parts, rewritten
from pulsejit.lower.tensors import Joined, Lazy, Tensor, uniform, view

_LARGEST_EXPRESSION = 48
_UNROLLED_TERMS = 4


def constant(emitter: Emitter, op: Const | Range) -> Tensor:
    array = np.asarray(op.evaluate())
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.size == 0 or (flat[0] == flat[-1] and (flat == flat[0]).all()) or flat.size == 1:
        return uniform(array.shape, literal(flat[0] if flat.size else 0, array.dtype))
    return view(Buffer(array.dtype, flat.size, data=flat), array.shape)


def pointwise(emitter: Emitter, op: Map | Cast, *inputs: Lazy) -> Tensor:
    size = math.prod(np.broadcast_shapes(*(value.shape for value in inputs)))
    tensors: list[Tensor] = []
    for value in inputs[::-1]:
        tensor = emitter.tensor(value)
        # Nothing is computed more often than it has elements, and a nest holds one Fold.
        second_fold = fold_in([tensor.expression]) and fold_in(other.expression for other in tensors)
        if (
            math.prod(tensor.shape) < size
            or second_fold
            or len(parts([tensor.expression])) > _LARGEST_EXPRESSION
        ):
            tensor = emitter.realized(tensor)
        tensors.insert(0, tensor)
    tensors = emitter.aligned(tensors)
    operands = [tensor.expression for tensor in tensors]
    if isinstance(op, Cast):
        return Tensor(tensors[0].axes, apply("cast", op.dtype, *operands))
    dtype = FUNCTIONS[op.function].result([tensor.dtype for tensor in tensors])
    assert dtype is not None
    return Tensor(tensors[0].axes, apply(op.function, dtype, *operands))


def _folded(tensor: Tensor, kept: int, kind: str) -> Tensor:
    """Combine along all axes after the first `kept`."""
    split = tensor.first_factor(kept)
    extents = tensor.factors[split:]
    if not extents:
        return Tensor(tensor.axes[:kept], tensor.expression)
    order = sorted(range(len(extents)), key=extents.__getitem__)  # the longest loop is innermost

    def move(load: Load) -> Load:
        return replace(
            load, strides=load.strides[:split], depth=tuple(load.strides[split + i] for i in order)
        )

    (operand,) = rewritten([tensor.expression], move)
    start = literal(neutral(kind, tensor.dtype), tensor.dtype)
    return Tensor(tensor.axes[:kept], Fold(REDUCTIONS[kind], tuple(sorted(extents)), operand, start))


def einsum(emitter: Emitter, op: Einsum, *inputs: Lazy) -> Tensor:
    labels = op.result + "".join(dict.fromkeys(c for c in op.left + op.right if c not in op.result))
    if any(0 in value.shape for value in inputs):
        extents = dict(zip(op.left + op.right, inputs[0].shape + inputs[1].shape))
        return uniform([extents[label] for label in op.result], literal(0, inputs[0].dtype))
    sides = []
    for value, own in zip(inputs, (op.left, op.right)):
        tensor, missing = emitter.realized(value), [label for label in labels if label not in own]
        tensor = Tensor(tensor.axes + ((),) * len(missing), tensor.expression)
        sides.append(tensor.transposed([[*own, *missing].index(label) for label in labels]))
    left, right = emitter.aligned(sides)
    product = Tensor(left.axes, apply("mul", left.dtype, left.expression, right.expression))
    return _folded(product, len(op.result), "sum")


def reduce(emitter: Emitter, op: Reduce, value: Lazy) -> Tensor:
    kept = [axis for axis in range(len(value.shape)) if axis not in op.over]
    if 0 in value.shape:
        shape = [extent if axis in kept else 1 for axis, extent in enumerate(value.shape)]
        return uniform(shape, literal(neutral(op.kind, value.dtype), value.dtype))
    tensor = emitter.tensor(value)
    tensor = emitter.realized(tensor) if fold_in([tensor.expression]) else tensor
    size = math.prod(tensor.shape[axis] for axis in op.over)
    tensor = emitter.moved(
        tensor.transposed([*kept, *op.over]), Tensor.reshaped, len(kept), len(op.over), [size]
    )
    result = _folded(tensor, len(kept), op.kind)
    axes = iter(result.axes)
    return Tensor(
        tuple(next(axes) if axis in kept else () for axis in range(len(value.shape))), result.expression
    )


def window(emitter: Emitter, op: Window, value: Lazy) -> Tensor:
    count = (value.shape[op.axis] - op.span) // op.stride + 1
    overlapping = count * op.size > value.shape[op.axis]
    source = emitter.realized(value) if overlapping else value
    return emitter.moved(source, Tensor.windowed, op.axis, count, op.size, op.stride, op.dilation)


def pad(emitter: Emitter, op: Pad, value: Lazy) -> Lazy:
    extent = value.shape[op.axis]
    if op.mode == "constant":
        shapes = ((*value.shape[: op.axis], n, *value.shape[op.axis + 1 :]) for n in (op.before, op.after))
        before, after = (uniform(shape, literal(op.value, value.dtype)) for shape in shapes)
        return concat(emitter, Concat(op.axis), before, value, after)
    source = emitter.realized(value)
    sources = replace(op, axis=0).evaluate(np.arange(extent))
    borders = []
    for index in (sources[: op.before], sources[op.before + extent :]):
        steps = set(np.diff(index))
        if len(index) and len(steps) <= 1:
            step = int(steps.pop()) if steps else 1
            borders.append(emitter.moved(source, Tensor.sliced, op.axis, int(index[0]), len(index), step))
        else:
            shape = [len(index) if axis == op.axis else 1 for axis in range(len(value.shape))]
            borders.append(
                take(emitter, Take(op.axis), source, constant(emitter, Const(index.reshape(shape))))
            )
    return concat(emitter, Concat(op.axis), borders[0], source, borders[1])


def concat(emitter: Emitter, op: Concat, *pieces: Lazy) -> Lazy:
    return Joined(op.axis, tuple(piece for piece in pieces if piece.shape[op.axis]))


def take(emitter: Emitter, op: Take, value: Lazy, indices: Lazy) -> Tensor:
    table, index = emitter.realized(value).coalesced(op.axis), emitter.realized(indices)
    extent = table.shape[op.axis]
    shape = np.broadcast_shapes((*table.shape[: op.axis], 1, *table.shape[op.axis + 1 :]), index.shape)
    if 0 in (*shape, extent) or not isinstance(table.expression, Load):
        return uniform(shape, literal(0, table.dtype) if 0 in (*shape, extent) else table.expression)
    # A copy made to align the operands must be of the index: the table is addressed beyond its first row.
    if any(len(factors) > 1 for factors in table.axes):
        table = emitter.copied(table)
    stride = table.expression.strides[table.first_factor(op.axis)] if extent > 1 else 0
    table, index = emitter.aligned([emitter.moved(table, Tensor.sliced, op.axis, 0, 1), index])
    wide = index.expression if index.dtype == INT else apply("cast", INT, index.expression)
    return Tensor(table.axes, Lookup(table.expression, wide, stride, extent))


def overlap_add(emitter: Emitter, op: OverlapAdd, value: Lazy) -> Lazy:
    axis, (count, size) = op.axis, value.shape[op.axis : op.axis + 2]
    if count == 1 and op.dilation == 1:
        return emitter.moved(value, Tensor.reshaped, axis, 2, [size])
    # Terms of one index along `serial` never collide, so they are added together; the others in turn.
    serial, terms = (axis, count) if count <= size else (axis + 1, size)
    source = emitter.tensor(value)
    shape = (*value.shape[:axis], (count - 1) * op.stride + op.span(size), *value.shape[axis + 2 :])
    order = [other - (other > axis) for other in emitter.layout(source)]
    total = emitter.scratch(shape, value.dtype, list(dict.fromkeys(order[::-1]))[::-1])
    emitter.store([total], uniform(shape, literal(0, value.dtype)))
    places = emitter.moved(total, Tensor.windowed, axis, count, size, op.stride, op.dilation)

    def add(place: Tensor, term: Tensor) -> None:
        emitter.store([place], pointwise(emitter, Map("add"), term, place))

    if terms <= _UNROLLED_TERMS:
        source = source if len(source.coalesced(serial).axes[serial]) <= 1 else emitter.copied(source)
        for term in range(terms):
            add(*(emitter.moved(tensor, Tensor.sliced, serial, term, 1) for tensor in (places, source)))
    else:
        source = emitter.copied(source)
        with emitter.loop(terms) as term_counter:
            add(*(emitter.stepping(tensor, serial, term_counter) for tensor in (places, source)))
    return total


RULES: dict[type, Callable[..., Any]] = {
    Broadcast: lambda e, op, x: e.realized(x).broadcast(op.axis, (op.extent,)),
    Cast: pointwise,
    Concat: concat,
    Const: constant,
    Einsum: einsum,
    Map: pointwise,
    OverlapAdd: overlap_add,
    Pad: pad,
    Range: constant,
    Reduce: reduce,
    Reshape: lambda e, op, x: e.moved(x, Tensor.reshaped, op.axis, op.count, op.extents),
    Slice: lambda e, op, x: e.moved(x, Tensor.sliced, op.axis, op.start, op.count, op.step),
    Take: take,
    Transpose: lambda e, op, x: e.tensor(x).transposed(op.order),
    Window: window,
}
