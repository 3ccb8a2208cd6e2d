"""Rewrites that leave only ops with an ONNX twin, in the types that onnxruntime has kernels for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pulsejit.export.onnx.activations import as_activation
from pulsejit.export.onnx.ordering import by_comparisons
from pulsejit.export.onnx.products import as_convolution, as_matmul, reshaped
from pulsejit.export.onnx.recipes import Recipes
from pulsejit.export.onnx.recurrent import as_recurrent_layer, as_running_sum
from pulsejit.export.onnx.unsigned import in_signed_types
from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import Einsum, Map, OverlapAdd, Reduce
from pulsejit.graph.movement import Pad, Reshape, Slice, Take, Transpose, Window
from pulsejit.graph.op import BOOL, Op
from pulsejit.graph.scan import Scan
from pulsejit.passes.rewriting import Rewrites, apply
from pulsejit.passes.simplify.declutter import REWRITES

_FEW_TAPS = 16  # up to which slices beat a gather
_LOGICAL = (Map("and"), Map("or"), Map("xor"), Map("not"))


def _window(graph: Graph, op: Window, x: Wire) -> Wire:
    count = op.infer(x.fact).shape[op.axis]
    if count <= min(op.size, _FEW_TAPS):
        pieces = [graph.slice(x, op.axis, at * op.stride, op.size, op.dilation) for at in range(count)]
        return graph.split_axis(graph.concat(pieces, op.axis), op.axis, count, op.size)
    if op.size <= _FEW_TAPS:
        pieces = [graph.slice(x, op.axis, tap * op.dilation, count, op.stride) for tap in range(op.size)]
        taps = graph.split_axis(graph.concat(pieces, op.axis), op.axis, op.size, count)
        return graph.move_axis(taps, op.axis, op.axis + 1)
    index = replace(op, axis=0).evaluate(np.arange(x.shape[op.axis]))
    return graph.split_axis(graph.gather(x, index.ravel(), op.axis), op.axis, count, op.size)


def _overlap_add(graph: Graph, op: OverlapAdd, x: Wire) -> Wire:
    """Cut the frames into hops, shift row `r` of them by `r`, and sum the rows."""
    axis, length, span = op.axis, op.infer(x.fact).shape[op.axis], op.span(x.shape[op.axis + 1])
    if op.dilation > 1:
        x = graph.merge_axes(graph.pad(graph.unsqueeze(x, axis + 2), axis + 2, 0, op.dilation - 1), axis + 1)
    hops = -(-span // op.stride)
    x = graph.pad(x, axis + 1, 0, hops * op.stride - x.shape[axis + 1])
    x = graph.split_axis(x, axis + 1, hops, op.stride)
    x = graph.move_axis(x, axis, axis + 1) if hops < x.shape[axis] else x
    rows, columns = x.shape[axis : axis + 2]
    if rows > 1:
        flat = graph.merge_axes(graph.pad(x, axis + 1, 0, rows), axis)
        x = graph.split_axis(graph.pad(flat, axis, 0, -rows), axis, rows, rows + columns - 1)
        x = graph.reduce("sum", x, [axis])
    return graph.slice(graph.merge_axes(x, axis, 3), axis, 0, length)


def _pad(graph: Graph, op: Pad, x: Wire) -> Wire | None:
    if op.mode == "constant":
        return None
    return graph.gather(x, replace(op, axis=0).evaluate(np.arange(x.shape[op.axis])), op.axis)


def _take(graph: Graph, op: Take, x: Wire, index: Wire) -> Wire:
    """Either the index varies along the axis alone, or it has the table's other extents."""
    # An index outside its table is left for the runtime to refuse.
    shape, index = op.infer(x.fact, index.fact).shape, graph.cast(index, "int64")
    varying = [axis for axis, extent in enumerate(index.shape) if extent != 1]
    if any(x.shape[axis] != 1 for axis in varying if axis != op.axis):
        table = graph.broadcast(x, [1 if axis == op.axis else extent for axis, extent in enumerate(shape)])
        return graph.take(table, graph.broadcast(index, shape), op.axis)
    rows = graph.gather(x, reshaped(graph, index, [math.prod(index.shape)]), op.axis)
    others = [axis for axis in range(x.rank) if axis not in varying]
    made = [*(a for a in others if a < op.axis), *varying, *(a for a in others if a >= op.axis)]
    rows = reshaped(graph, rows, [shape[axis] for axis in made])
    return graph.transpose(rows, map(made.index, range(x.rank)))


_STRUCTURES: dict[type, Callable[..., Wire | None]] = {
    Einsum: as_matmul,
    Window: _window,
    OverlapAdd: _overlap_add,
    Pad: _pad,
    Take: _take,
}


def _layers(graph: Graph, op: Op, *inputs: Wire) -> Wire | Sequence[Wire] | None:
    if isinstance(op, Scan):
        layer = as_running_sum(graph, op, *inputs) or as_recurrent_layer(graph, op, *inputs)
        return layer or graph.add(replace(op, body=legalized(op.body)), *inputs)
    if isinstance(op, Map):
        return as_activation(graph, op, *inputs)
    return as_convolution(graph, op, *inputs) if isinstance(op, Einsum) else None


def _structure(graph: Graph, op: Op, *inputs: Wire) -> Wire | None:
    if isinstance(op, Map):
        return Recipes(graph).apply(op.function, *inputs).wire
    return _STRUCTURES[type(op)](graph, op, *inputs) if type(op) in _STRUCTURES else None


def _types(graph: Graph, op: Op, *inputs: Wire) -> Wire | None:
    """Compute in a type that onnxruntime has the kernel for, and cast back."""
    if not isinstance(op, Map | Reduce | Einsum | Pad) or (op in _LOGICAL and inputs[0].dtype == BOOL):
        return None
    dtype, result = inputs[-1].dtype, op.infer(*(wire.fact for wire in inputs)).dtype
    if isinstance(op, Reduce) and 0 in inputs[0].shape:  # a wider type has another neutral value
        return graph.const(op.evaluate(np.empty(inputs[0].shape, dtype)), dtype)
    if dtype.itemsize < 4:
        conditions = int(op == Map("where"))
        inputs = (*inputs[:conditions], *(graph.cast(wire, "int32") for wire in inputs[conditions:]))
    if op == Map("div") and dtype.kind != "f":  # as in native code, where nothing traps
        inputs = (inputs[0], graph.where(graph.map("equal", inputs[1], 0), 1, inputs[1]))
    return graph.cast(graph.add(op, *inputs), result)


def _join_reshapes(graph: Graph, op: Reshape, x: Wire) -> Wire | None:
    shape = op.infer(x.fact).shape
    return reshaped(graph, x.node.inputs[0], shape) if isinstance(x.op, Reshape) else None


def _translated(graph: Graph, rule: Callable[..., Wire | Sequence[Wire] | None]) -> Graph:
    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | Sequence[Wire] | None:
        return rule(target, node.op, *inputs)

    return graph.rebuild(translate)


def legalized(graph: Graph) -> Graph:
    for rule in (_layers, _structure, in_signed_types, _types, by_comparisons):
        graph = _translated(graph, rule)
    views: Rewrites = {kind: REWRITES[kind] for kind in (Transpose, Slice)}
    return apply(graph, {**views, Reshape: [*REWRITES[Reshape], _join_reshapes]})
