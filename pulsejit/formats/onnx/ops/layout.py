"""Ops that rearrange whole axes."""

from collections.abc import Sequence

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.target import Unsized
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast


def repeat(graph: Graph, x: Wire, axis: int, times: Dim, whole: bool = False) -> Wire:
    """Repeat each element of an axis, or with `whole` the axis itself."""
    if times == 1:
        return x
    if x.shape[axis] == 1:
        return graph.add(Broadcast(axis, times), x)
    copies = axis + (not whole)
    return graph.merge_axes(graph.add(Broadcast(copies, times), graph.unsqueeze(x, copies)), axis)


def cut(graph: Graph, x: Wire, axis: int, sizes: Sequence[Dim]) -> list[Wire]:
    """Consecutive pieces that cover an axis."""
    if not dims.may_match(sum(sizes), x.shape[axis]):
        raise ModelError(f"pieces of {list(sizes)} do not add up to axis {axis} of {x.fact}")
    pieces, start = [], 0
    for size in sizes:
        pieces.append(graph.slice(x, axis, start, size))
        start += size
    return pieces


@rule("Reshape")
def reshape(graph: Graph, node: Call) -> Wire:
    x, shape = node.wire(), node.extents("shape")
    if not node.get("allowzero"):
        shape = [x.shape[axis] if extent == 0 else extent for axis, extent in enumerate(shape)]
    return graph.reshape(x, shape)


@rule("Flatten")
def flatten(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    axis = x.rank if node["axis"] == x.rank else node.axis(x.rank)
    return graph.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@rule("Squeeze")
def squeeze(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    return graph.squeeze(x, *node.axes(x.rank, [axis for axis, d in enumerate(x.shape) if d == 1]))


@rule("Unsqueeze")
def unsqueeze(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    return graph.unsqueeze(x, *node.axes(x.rank + len(node.ints("axes"))))


@rule("Transpose")
def transpose(graph: Graph, node: Call) -> Wire | Unsized:
    if isinstance(value := node.value(0), Unsized):
        return Unsized(graph.flip(node.target.wire(value.shape), 0)) if node.ints("perm") != [0, 1] else value
    x = node.wire()
    return graph.transpose(x, node.ints("perm", range(x.rank)[::-1]))


@rule("Expand")
def expand(graph: Graph, node: Call) -> Wire:
    return graph.broadcast(node.wire(), node.extents("shape"))


@rule("Tile")
def tile(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    for axis, times in zip(range(x.rank), node.extents("repeats"), strict=True):
        x = repeat(graph, x, axis, times, whole=True)
    return x


@rule("Concat")
def concat(graph: Graph, node: Call) -> Wire:
    # Exporters write an empty tensor as [0], whatever the rank of the others.
    pieces = node.wires()
    return graph.concat([piece for piece in pieces if piece.shape != (0,)] or pieces, node["axis"])


@rule("Split")
def split(graph: Graph, node: Call) -> tuple[Wire, ...]:
    x, count = node.wire(), len(node.output_names)
    axis = node.axis(x.rank)
    size = dims.ceildiv(x.shape[axis], count)
    sizes = node.dims("split") or [*[size] * (count - 1), dims.dim(x.shape[axis] - size * (count - 1))]
    if not len(sizes) == count == node.get("num_outputs", count):
        raise ModelError(f"the split does not give the node's {count} outputs")
    return tuple(cut(graph, x, axis, sizes))


@rule("Pad")
def pad(graph: Graph, node: Call) -> Wire:
    x, pads = node.wire(), node.dims("pads")
    axes = node.axes(x.rank, range(x.rank))
    if len(pads) != 2 * len(axes):
        raise ModelError(f"{len(pads)} pads do not fit {len(axes)} axes")
    widths, fill = list(zip(axes, pads, pads[len(axes) :])), node.optional("constant_value")
    if node["mode"] != "constant":
        for axis, before, after in widths:
            # Negative pads crop first, so that what remains is mirrored or repeated.
            x = graph.pad(x, axis, dims.minimum(before, 0), dims.minimum(after, 0))
            x = graph.pad(x, axis, dims.maximum(before, 0), dims.maximum(after, 0), node["mode"])
        return x
    known = node.get("value", 0) if fill is None or 0 in fill.shape else node.target.constant(fill)
    real = graph.full([1] * x.rank, True, bool)  # where a fill that comes from data does not go
    for axis, before, after in widths:
        if known is None and (before != 0 or after != 0):
            inside = graph.pad(graph.full([x.shape[axis]], True, bool), 0, before, after)
            real &= graph.along(inside, axis, x.rank)
        x = graph.pad(x, axis, before, after, value=0 if known is None else known)
    return graph.where(real, x, fill) if fill is not None and known is None else x


@rule("DepthToSpace")
def depth_to_space(graph: Graph, node: Call) -> Wire:
    x, size = node.wire(), node["blocksize"]
    if node.choice("mode", "DCR", "CRD") == "DCR":
        y = graph.transpose(graph.split_axis(x, 1, size, size, -1), (0, 3, 4, 1, 5, 2))
    else:
        y = graph.transpose(graph.split_axis(x, 1, -1, size, size), (0, 1, 4, 2, 5, 3))
    return graph.merge_axes(graph.merge_axes(y, 4), 2)


@rule("SpaceToDepth")
def space_to_depth(graph: Graph, node: Call) -> Wire:
    size = node["blocksize"]
    y = graph.split_axis(graph.split_axis(node.wire(), 3, -1, size), 2, -1, size)
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return graph.merge_axes(graph.transpose(y, order), 1, 3)
