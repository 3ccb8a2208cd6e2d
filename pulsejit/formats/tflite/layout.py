"""Operators that move elements, or that make tensors from shapes."""

from collections.abc import Sequence

import numpy as np
import tflite

from pulsejit.errors import ModelError
from pulsejit.formats.tflite.interpreter import Call, rule
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.dims import Dim

_FAR = (1 << 31) - 1  # exporters' word for "to the end"


def pairs_of(call: Call, position: int) -> list[tuple[Dim, Dim]]:
    """A (before, after) for each axis."""
    sizes = call.sizes(position)
    return list(zip(sizes[::2], sizes[1::2], strict=True))


def _stacked(graph: Graph, parts: Sequence[Wire], axis: int) -> Wire:
    return graph.concat([graph.unsqueeze(part, axis) for part in parts], axis)


@rule("SHAPE")
def shape(graph: Graph, call: Call) -> Wire:
    value = call.value(0)
    extents = (value[0] if isinstance(value, tuple) else call.wire()).shape
    if not dims.symbols(*extents):
        return graph.const(extents, call.output.dtype)
    return graph.cast(_stacked(graph, [graph.dim_value(extent) for extent in extents], 0), call.output.dtype)


@rule("RANK")
def rank(graph: Graph, call: Call) -> Wire:
    return graph.const(call.wire().rank, call.output.dtype)


@rule("FILL")
def fill(graph: Graph, call: Call) -> Wire:
    return graph.broadcast(call.wire(1), call.sizes(0))


@rule("RANGE")
def range_(graph: Graph, call: Call) -> Wire:
    (start,), (stop,), step = call.sizes(0), call.sizes(1), call.integer(2)
    return graph.cast(graph.range(start, dims.ceildiv(stop - start, step), step), call.output.dtype)


@rule("ONE_HOT")
def one_hot(graph: Graph, call: Call) -> Wire:
    index, axis = graph.unsqueeze(call.wire(), call.option("Axis")), call.option("Axis")
    places = graph.along(graph.cast(graph.range(0, call.integer(1)), index.dtype), axis, index.rank)
    return graph.where(graph.map("equal", index, places), call.wire(2), call.wire(3))


@rule("BROADCAST_ARGS")
def broadcast_args(graph: Graph, call: Call) -> Wire:
    longest = max(wire.shape[0] for wire in call.wires())
    a, b = (graph.pad(wire, 0, longest - wire.shape[0], 0, value=1) for wire in call.wires())
    return graph.where(graph.map("equal", a, 1), b, a)


@rule("BROADCAST_TO", moving=True)
def broadcast_to(graph: Graph, call: Call) -> Wire:
    return graph.broadcast(call.wire(), call.sizes(1))


@rule("RESHAPE", moving=True)
def reshape(graph: Graph, call: Call) -> Wire:
    """Early converters gave the shape as an option, in which [0] stands for a scalar."""
    if call.has(1) and call.wire(1).rank == 1:
        return graph.reshape(call.wire(), call.sizes(1))
    listed = call.listed("NewShape")
    return graph.reshape(call.wire(), [] if listed == [0] else listed)


@rule("EXPAND_DIMS", moving=True)
def expand_dims(graph: Graph, call: Call) -> Wire:
    return graph.unsqueeze(call.wire(), call.integer(1))


@rule("SQUEEZE", moving=True)
def squeeze(graph: Graph, call: Call) -> Wire:
    x = call.wire()
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    return graph.squeeze(x, *(call.listed("SqueezeDims") or ones))


@rule("TRANSPOSE", moving=True)
def transpose(graph: Graph, call: Call) -> Wire:
    return graph.transpose(call.wire(), call.integers(1))


@rule("REVERSE_V2", moving=True)
def reverse(graph: Graph, call: Call) -> Wire:
    x = call.wire()
    for axis in call.integers(1):
        x = graph.flip(x, axis)
    return x


@rule("TILE", moving=True)
def tile(graph: Graph, call: Call) -> Wire:
    x = call.wire()
    for axis, count in zip(range(x.rank), call.sizes(1), strict=True):
        copies = graph.broadcast(graph.unsqueeze(x, axis), (count, *x.shape[axis:]))
        x = x if count == 1 else graph.merge_axes(copies, axis)
    return x


@rule("CONCATENATION", moving=True)
def concatenation(graph: Graph, call: Call) -> Wire:
    if call.option("FusedActivationFunction"):
        raise ModelError("a fused activation is not supported here")
    return graph.concat(call.wires(), call.option("Axis"))


@rule("PACK", moving=True)
def pack(graph: Graph, call: Call) -> Wire:
    return _stacked(graph, call.wires(), call.option("Axis"))


@rule("UNPACK", moving=True)
def unpack(graph: Graph, call: Call) -> list[Wire]:
    return [
        graph.index(call.wire(), call.option("Axis"), place) for place in range(len(call.operator.outputs))
    ]


@rule("SPLIT", moving=True)
def split(graph: Graph, call: Call) -> list[Wire]:
    return graph.chunks(call.wire(1), call.integer(0), len(call.operator.outputs))


@rule("SPLIT_V", moving=True)
def split_v(graph: Graph, call: Call) -> list[Wire]:
    x, sizes, axis = call.wire(), call.sizes(1), call.integer(2)
    rest = x.shape[axis_of(axis, x.rank)] - sum(size for size in sizes if size != -1)
    sizes = [rest if size == -1 else size for size in sizes]
    return [graph.slice(x, axis, sum(sizes[:place]), size) for place, size in enumerate(sizes)]


@rule("SLICE", moving=True)
def slice_(graph: Graph, call: Call) -> Wire:
    x = call.wire()
    for axis, start, size in zip(range(x.rank), call.sizes(1), call.sizes(2), strict=True):
        x = graph.slice(x, axis, start, x.shape[axis] - start if size == -1 else size)
    return x


def _bound(x: Wire, axis: int, index: Dim, step: int) -> Dim:
    """An end of a Python slice as a position, from -1 for a slice that runs backward."""
    extent, least = x.shape[axis], -1 if step < 0 else 0
    if isinstance(index, int) and abs(index) >= _FAR:
        return extent + least if index > 0 else least
    reason = f"a slice of {x.name!r} is longer than the signal"
    if dims.bounds(index, long=True)[1] < 0:
        x.graph.require(-index - 1, reason)
        index = index + extent
    else:
        x.graph.require(index, reason)
    return x.graph.assume(dims.maximum(least, dims.minimum(index, extent + least)), reason)


@rule("STRIDED_SLICE", moving=True)
def strided_slice(graph: Graph, call: Call) -> Wire:
    """NumPy's indexing, with a bit of each mask for each index."""
    x, axis = call.wire(), 0
    indices = list(zip(call.sizes(1), call.sizes(2), call.integers(3), strict=True))

    def masked(name: str, place: int) -> bool:
        return bool(call.option(f"{name}Mask") >> place & 1)

    for place, (begin, end, step) in enumerate(indices):
        if masked("Ellipsis", place):
            axis = x.rank - sum(not masked("NewAxis", later) for later in range(place + 1, len(indices)))
        elif masked("NewAxis", place):
            x, axis = graph.unsqueeze(x, axis), axis + 1
        elif masked("ShrinkAxis", place):
            x = graph.index(x, axis, 0 if masked("Begin", place) else begin)
        else:
            start = _bound(x, axis, (-_FAR if step > 0 else _FAR) if masked("Begin", place) else begin, step)
            end = start + end if call.option("Offset") else end
            stop = _bound(x, axis, (_FAR if step > 0 else -_FAR) if masked("End", place) else end, step)
            count = dims.ceildiv(stop - start, step)
            empty = isinstance(count, int) and count <= 0
            x = graph.slice(x, axis, 0, 0) if empty else graph.slice(x, axis, start, count, step)
            axis += 1
    return x


@rule("PAD", "PADV2", moving=True)
def pad(graph: Graph, call: Call) -> Wire:
    x, value = call.wire(), graph.constant_value(call.wire(2)) if call.has(2) else np.zeros(())
    if value is None:
        raise ModelError("the value that it pads with is not a constant")
    for axis, (before, after) in zip(range(x.rank), pairs_of(call, 1), strict=True):
        x = graph.pad(x, axis, before, after, value=value.item())
    return x


@rule("MIRROR_PAD", moving=True)
def mirror_pad(graph: Graph, call: Call) -> Wire:
    x = call.wire()
    for axis, (before, after) in zip(range(x.rank), pairs_of(call, 1), strict=True):
        if call.option("Mode") == tflite.MirrorPadMode.REFLECT:
            x = graph.pad(x, axis, before, after, "reflect")
        elif (before, after) != (0, 0):  # the mirror repeats the edge
            head, tail = graph.slice(x, axis, 0, before), graph.slice(x, axis, x.shape[axis] - after, after)
            head, tail = (part if part.shape[axis] == 0 else graph.flip(part, axis) for part in (head, tail))
            x = graph.concat([head, x, tail], axis)
    return x


@rule("GATHER", moving=True)
def gather(graph: Graph, call: Call) -> Wire:
    if call.option("BatchDims"):
        raise ModelError("batch_dims is not supported")
    x, index, axis = call.wire(), call.wire(1), call.option("Axis")
    if index.rank == 0 and index.value is not None:
        return graph.index(x, axis, int(index.value))
    return graph.gather(x, graph.cast(index, np.int64), axis)


@rule("EMBEDDING_LOOKUP")
def embedding_lookup(graph: Graph, call: Call) -> Wire:
    return graph.gather(call.wire(1), graph.cast(call.wire(), np.int64), 0)


@rule("GATHER_ND", moving=True)
def gather_nd(graph: Graph, call: Call) -> Wire:
    x, index = call.wire(), graph.cast(call.wire(1), np.int64)
    depth = int(index.shape[-1])
    flat = graph.index(index, -1, 0)
    for axis in range(1, depth):
        flat = flat * graph.dim_value(x.shape[axis]) + graph.index(index, -1, axis)
    return graph.gather(graph.merge_axes(x, 0, depth), flat, 0)


@rule("DYNAMIC_UPDATE_SLICE", moving=True)
def dynamic_update_slice(graph: Graph, call: Call) -> Wire:
    """The update is moved inward if it would stick out."""

    def updated(x: Wire, axis: int) -> Wire:
        if axis == x.rank:
            return update
        size = update.shape[axis]
        start = dims.maximum(0, dims.minimum(starts[axis], x.shape[axis] - size))
        middle = updated(graph.slice(x, axis, start, size), axis + 1)
        after = graph.slice(x, axis, start + size, x.shape[axis] - start - size)
        return graph.concat([graph.slice(x, axis, 0, start), middle, after], axis)

    update, starts = call.wire(1), call.sizes(2)
    return updated(call.wire(), 0)


@rule("SPACE_TO_BATCH_ND", moving=True)
def space_to_batch(graph: Graph, call: Call) -> Wire:
    x = call.wire()
    for axis, (block, widths) in reversed(list(enumerate(zip(call.integers(1), pairs_of(call, 2)), 1))):
        phases = graph.split_axis(graph.pad(x, axis, *widths), axis, -1, block)
        x = graph.merge_axes(graph.move_axis(phases, axis + 1, 0), 0)
    return x


@rule("BATCH_TO_SPACE_ND", moving=True)
def batch_to_space(graph: Graph, call: Call) -> Wire:
    x = call.wire()
    for axis, (block, (before, after)) in enumerate(zip(call.integers(1), pairs_of(call, 2)), 1):
        phases = graph.move_axis(graph.split_axis(x, 0, block, -1), 0, axis + 1)
        x = graph.pad(graph.merge_axes(phases, axis), axis, -before, -after)
    return x


@rule("DEPTH_TO_SPACE", moving=True)
def depth_to_space(graph: Graph, call: Call) -> Wire:
    block = call.option("BlockSize")
    x = graph.transpose(graph.split_axis(call.wire(), 3, block, block, -1), (0, 1, 3, 2, 4, 5))
    return graph.merge_axes(graph.merge_axes(x, 3), 1)


@rule("SPACE_TO_DEPTH", moving=True)
def space_to_depth(graph: Graph, call: Call) -> Wire:
    block = call.option("BlockSize")
    x = graph.split_axis(graph.split_axis(call.wire(), 2, -1, block), 1, -1, block)
    return graph.merge_axes(graph.transpose(x, (0, 1, 3, 2, 4, 5)), 3, 3)
