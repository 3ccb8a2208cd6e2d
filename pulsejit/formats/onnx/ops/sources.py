"""Tensors made from attributes and shapes alone."""

import math

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.storage import dtype_of
from pulsejit.formats.onnx.target import Unsized, Value, counters
from pulsejit.graph import Graph, Wire, dims, exact
from pulsejit.graph.compute import Cast, Map
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Reshape
from pulsejit.graph.op import BOOL, FLOAT, INT


@rule("Constant")
def constant(graph: Graph, node: Call) -> Wire:
    ((name, value),) = node.attributes.items()
    if name in ("value", "sparse_value"):
        return graph.const(value, value.dtype)
    if name not in ("value_int", "value_ints", "value_float", "value_floats"):
        raise ModelError(f"Constant with {name} is not supported")
    return graph.const(value, INT if "int" in name else FLOAT)


@rule("ConstantOfShape")
def constant_of_shape(graph: Graph, node: Call) -> Wire:
    value = node.get("value", np.zeros(1, FLOAT))
    return graph.full(node.extents(0), value.reshape(()), value.dtype)


@rule("NonZero")
def non_zero(graph: Graph, node: Call) -> Value:
    """Models count with it, as when they ask whether a state is still all zeros."""
    x = node.wire()
    if (array := node.target.constant(x)) is not None:
        return graph.const(np.argwhere(np.atleast_1d(array)).T, INT)
    count = graph.reduce("sum", graph.cast(graph.cast(x, BOOL), INT), range(x.rank), keepdims=False)
    return Unsized(graph.concat([graph.const([max(x.rank, 1)], INT), graph.unsqueeze(count, 0)], 0))


@rule("Shape")
def shape(graph: Graph, node: Call) -> Value:
    if isinstance(value := node.value(0), Unsized):
        axes = range(2)[node.get("start") : node.get("end")]
        return graph.slice(node.target.wire(value.shape), 0, axes.start, len(axes))
    extents = node.shape()[node.get("start") : node.get("end")]
    return node.target.sizes(extents, [len(extents)])


@rule("Size")
def size(graph: Graph, node: Call) -> Value:
    if isinstance(value := node.value(0), Unsized):
        return graph.reduce("prod", node.target.wire(value.shape), [0], keepdims=False)
    return node.target.sizes([dims.product(node.shape())], ())


def fixed_distance(node: Call, start: int, end: int) -> Dim | None:
    """How far one scalar input lies beyond another, where it is that one plus a known amount."""

    def origin(wire: Wire) -> Wire:
        while isinstance(wire.op, Reshape | Cast) and wire.node.inputs[0].dtype.kind == wire.dtype.kind:
            wire = wire.node.inputs[0]
        return wire

    first, last = origin(node.wire(start)), origin(node.wire(end))
    if last.op != Map("add") or dims.product(last.shape) != 1:
        return None
    terms = [origin(wire) for wire in last.node.inputs]
    for base, amount in (terms, terms[::-1]):
        if base is first:
            items = node.target.items(amount)
            return node.target.formulas.get(amount) if items is None else items.item()
    return None


@rule("Range")
def range_(graph: Graph, node: Call) -> Wire:
    dtype = node.wire(2).dtype
    ends = [node.target.constant(value) for value in node.inputs]
    numbers = [array.item() for array in ends if array is not None]
    if dtype.kind == "f" and len(numbers) == 3:
        count = max(0, math.ceil((numbers[1] - numbers[0]) / numbers[2]))
        return graph.cast(graph.range(0, count), dtype) * numbers[2] + numbers[0]
    (step,) = node.dims("delta")
    start, span = None, fixed_distance(node, 0, 1) if node.target.items(node.inputs[0]) is None else None
    if span is None:
        (start,), (limit,) = node.dims("start"), node.extents("limit")
        span = limit - start
    count = exact.ceil(exact.ratio(span, step))
    # A count that grows may be negative for a short signal, which then stands for none.
    count = count if dims.bounds(count, long=True)[0] > 0 and dims.grows(count) else dims.maximum(count, 0)
    whole_start = start is not None and exact.fraction(start)[1] == 1 and not counters(start)
    if whole_start and isinstance(step, int):
        return graph.cast(graph.range(start, count, step), dtype)
    return graph.cast(graph.range(0, count), dtype) * node.wire(2) + node.wire(0)


def _diagonal_offsets(graph: Graph, rows: Dim, columns: Dim) -> Wire:
    """[i, j] holds j - i."""
    return graph.range(0, columns) - graph.unsqueeze(graph.range(0, rows), 1)


@rule("EyeLike")
def eye_like(graph: Graph, node: Call) -> Wire:
    dtype = dtype_of(node["dtype"]) if node.has("dtype") else node.wire().dtype
    return graph.cast(graph.map("equal", _diagonal_offsets(graph, *node.shape()), node["k"]), dtype)


@rule("Trilu")
def trilu(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    offsets = _diagonal_offsets(graph, *x.shape[-2:])
    k = graph.reshape(node.wire("k"), ()) if node.has("k") else 0
    return graph.where(offsets >= k if node["upper"] else offsets <= k, x, 0)


@rule("OneHot")
def one_hot(graph: Graph, node: Call) -> Wire:
    indices, values = graph.cast(node.wire(0), INT), node.wire(2)
    depth, axis = exact.truncate(node.dims(1)[0]), node.axis(indices.rank + 1)
    indices = graph.unsqueeze(graph.where(indices < 0, indices + graph.dim_value(depth), indices), axis)
    hot = graph.map("equal", indices, graph.along(graph.range(0, depth), axis, indices.rank))
    return graph.where(hot, graph.index(values, 0, 1), graph.index(values, 0, 0))
