"""Gathers."""

from pulsejit.formats.functions import positions_along
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.slicing import follow_counter
from pulsejit.formats.onnx.symbolic import Symbolic
from pulsejit.formats.onnx.target import Target, Value, counters
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements


def folded(target: Target, index: Wire) -> Wire:
    """`index` as a constant if it is one, so that it is checked as the model is read."""
    known = target.constant(index)
    return index if known is None else target.graph.const(known, known.dtype)


def gather(target: Target, x: Wire, indices: Value | None, axis: int) -> Wire:
    graph = target.graph
    if isinstance(indices, Symbolic) and indices.items.size == 1 and counters(start := indices.items.item()):
        y = follow_counter(target, x, axis, start, 1, 1)
        return graph.reshape(y, x.fact.spliced(axis, 1, *indices.shape).shape)
    index = folded(target, target.wire(indices))
    if index.rank == 0 and index.value is not None and index.dtype.kind in "iu":
        return graph.index(x, axis, int(index.value))
    graph.check_indices(index, x.shape[axis])
    return graph.gather(x, index, axis)


@rule("Gather")
def gather_(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    return gather(node.target, x, node.value(1), node.axis(x.rank))


@rule("GatherElements")
def gather_elements(graph: Graph, node: Call) -> Wire:
    x, index = node.wires()
    return graph.gather_elements(x, folded(node.target, index), node.axis(x.rank))


@rule("GatherND")
def gather_nd(graph: Graph, node: Call) -> Wire:
    x, indices = node.wires()
    return graph.gather_nd(x, folded(node.target, indices), node.get("batch_dims", 0))


def is_full_length(node: Call, key: str, extent: Dim) -> bool:
    """Whether per-sequence lengths are absent, or known to equal `extent`."""
    if not node.has(key):
        return True
    lengths = node.wire(key)
    each = [dims.position(f"sequence {axis}") for axis in range(lengths.rank)]
    length = Elements(node.target.constant).at(lengths, each)
    return length is not None and dims.same(length, extent)


@rule("ReverseSequence")
def reverse_sequence(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    axis = axis_of(node["time_axis"], x.rank)
    if is_full_length(node, "sequence_lens", x.shape[axis]):
        return graph.flip(x, axis)
    lengths = graph.along(node.wire(1), node["batch_axis"], x.rank)
    index = positions_along(x, axis)
    return graph.take(x, graph.where(index < lengths, lengths - 1 - index, index), axis)
