"""Sequences of tensors, which exist only during the import: as lists, or stacked if their length is a formula."""

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.layout import cut
from pulsejit.formats.onnx.ops.slicing import follow_counter
from pulsejit.formats.onnx.symbolic import objects
from pulsejit.formats.onnx.target import Appending, Stack, Value, counters
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.op import INT


def _fixed_list(node: Call) -> list[Value]:
    if not isinstance(node.inputs[0], list):
        raise ModelError(f"{node.op} is not supported here, on a sequence whose length is not fixed")
    return list(node.inputs[0])


@rule("SequenceEmpty", "SequenceConstruct")
def construct(graph: Graph, node: Call) -> list[Value]:
    return [value for value in node.inputs if value is not None]


@rule("SequenceAt")
def at(graph: Graph, node: Call) -> Value:
    sequence, (position,) = node.inputs[0], node.dims("position")
    if isinstance(sequence, Appending):
        from_the_end = isinstance(position, int) and position < 0
        back = dims.dim(-position if from_the_end else sequence.length - position)
        if not isinstance(back, int) or back < 1:
            raise ModelError("a Loop can read a sequence that it fills only at a fixed distance from its end")
        return sequence.from_end(back)
    if isinstance(sequence, list) and counters(position):
        sequence = Stack(_stacked(node, sequence))
    if not isinstance(sequence, Stack):
        return _fixed_list(node)[node.integer("position")]
    items = node.target.wire(sequence.wire)
    if counters(position):
        return graph.squeeze(follow_counter(node.target, items, 0, position, 1, 1), 0)
    return graph.index(items, 0, position)


def _stacked(node: Call, items: list[Value]) -> Wire:
    """Items of one shape along a new axis 0, stacked outside the loop so that it can scan them."""
    outer = node.target.parent
    inside = any(isinstance(item, Wire) and item.graph is node.target.graph for item in items)
    target = node.target if outer is None or inside else outer
    return target.graph.concat([target.graph.unsqueeze(target.wire(item), 0) for item in items], 0)


@rule("SequenceLength")
def length(graph: Graph, node: Call) -> Value:
    sequence = node.inputs[0]
    if isinstance(sequence, Stack):
        return node.target.sizes(sequence.wire.shape[:1], ())
    if isinstance(sequence, Appending):
        return node.target.known(objects([sequence.length], ()), INT)
    return graph.const(len(_fixed_list(node)))


@rule("SequenceInsert")
def insert(graph: Graph, node: Call) -> Value:
    sequence, at_the_end = node.inputs[0], not node.has("position")
    if isinstance(sequence, Appending) and sequence.item is None and at_the_end:
        return Appending(sequence.growing, node.wire(1))
    if isinstance(sequence, Stack) and at_the_end:
        return Stack(graph.concat([node.target.wire(sequence.wire), graph.unsqueeze(node.wire(1), 0)], 0))
    items = _fixed_list(node)
    position = node.integer("position", len(items))
    if abs(position) > len(items):
        raise ModelError(f"position {position} does not fit a sequence of {len(items)}")
    items.insert(position, node.value(1) or node.wire(1))
    return items


@rule("SequenceErase")
def erase(graph: Graph, node: Call) -> list[Value]:
    items = _fixed_list(node)
    del items[node.integer("position", -1)]
    return items


@rule("SplitToSequence")
def split(graph: Graph, node: Call) -> Value:
    x = node.wire()
    axis = node.axis(x.rank)
    if node.has("split") and node.shape("split"):
        return list(cut(graph, x, axis, node.dims("split")))
    extent, size = x.shape[axis], node.integer("split", 1)
    if size < 1:
        raise ModelError(f"cannot split {x.fact} into pieces of {size}")
    # The standard ignores keepdims beside a split, but PyTorch writes `unbind` so, and onnxruntime obeys.
    drops_axis = size == 1 and not node["keepdims"]
    if not isinstance(extent, int):
        return _split_time(graph, x, axis, size, drops_axis)
    limits.require("the length of a sequence", extent // size, limits.NODES)
    pieces = cut(graph, x, axis, [min(size, extent - start) for start in range(0, extent, size)])
    return [graph.squeeze(piece, axis) if drops_axis else piece for piece in pieces]


def _split_time(graph: Graph, x: Wire, axis: int, size: int, drops_axis: bool) -> Stack:
    """A last piece that is shorter would need a loop body of its own, so the length must leave none."""
    extent = x.shape[axis]
    reason = f"{graph.blamed} splits {extent} frames into pieces of {size}, and a shorter last one is not supported"
    graph.require(dims.mod(extent, size), reason, exact=True)
    pieces = x if drops_axis else graph.split_axis(x, axis, dims.floordiv(extent, size), size)
    return Stack(graph.move_axis(pieces, axis, 0))


@rule("ConcatFromSequence")
def concat(graph: Graph, node: Call) -> Wire:
    sequence = node.inputs[0]
    if isinstance(sequence, Stack):
        axis = node.axis(sequence.wire.rank - 1 + node["new_axis"])
        stacked = graph.move_axis(node.target.wire(sequence.wire), 0, axis)
        return stacked if node["new_axis"] else graph.merge_axes(stacked, axis)
    pieces = [node.target.wire(item) for item in _fixed_list(node)]
    return graph.concat(
        [graph.unsqueeze(p, node["axis"]) if node["new_axis"] else p for p in pieces], node["axis"]
    )
