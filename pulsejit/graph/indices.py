"""Which indices are sure to lie inside their tables, and keeping the others inside where they do not count.

Compiled code checks each index that is not sure, and a bad one sets the stream's status. But a step also computes
what the model never asks for: frames outside the signal, and both branches of an If. There, the index becomes zero.
"""

from collections.abc import Sequence
from dataclasses import replace

from pulsejit.graph import dims
from pulsejit.graph.graph import Graph
from pulsejit.graph.movement import Take
from pulsejit.graph.op import Fact, Op, as_tuple
from pulsejit.graph.ranges import value_range
from pulsejit.graph.scan import Scan
from pulsejit.graph.wires import Node, Wire


def surely_inside(index: Wire, size: dims.Dim) -> bool:
    """Whether `index` fits a table of `size` entries, whatever the data. A negative index counts from the end."""
    low, high = value_range(index)
    return isinstance(size, int) and -size <= low and high < size


def may_stray(op: Op, inputs: Sequence[Wire]) -> bool:
    """Whether this is a Take whose index is not sure to be inside its table, or a loop with one in its body."""
    if isinstance(op, Scan):
        return any(may_stray(node.op, node.inputs) for node in op.body.live_nodes())
    return isinstance(op, Take) and not surely_inside(inputs[1], inputs[0].shape[op.axis])


def _guarded(graph: Graph, op: Op, inputs: Sequence[Wire], counts: Wire) -> tuple[Wire, ...]:
    """Wire an op that may stray, with zero for its indices wherever `counts` is false.

    `counts` is one boolean, or one per frame of time.
    """
    if isinstance(op, Scan):
        return graph.add(guarded_loop(op, counts.fact, len(inputs)), *inputs, counts)
    table, index = inputs
    in_time = [axis for axis, extent in enumerate(index.shape) if dims.symbols(extent)]
    if counts.rank == 0:
        index = graph.where(counts, index, 0)
    elif in_time:
        index = graph.where(graph.along(counts, in_time[0], index.rank), index, 0)
    return (graph.add(op, table, index),)


def guarded_loop(op: Scan, counts: Fact, place: int) -> Scan:
    """The loop with one more input to its body, at `place`, that says whether its indices count."""
    body, facts = type(op.body)(), [wire.fact for wire in op.body.inputs.values()]
    facts.insert(place, counts)
    inputs = [body.input(f"in{number}", fact.shape, fact.dtype) for number, fact in enumerate(facts)]
    flag = inputs.pop(place)

    def translate(_: Graph, node: Node, operands: list[Wire]) -> tuple[Wire, ...] | None:
        return _guarded(body, node.op, operands, flag) if may_stray(node.op, operands) else None

    wires = body.replay(op.body, dict(zip(op.body.inputs.values(), inputs)), translate)
    body.outputs = {name: wires[wire] for name, wire in op.body.outputs.items()}
    return replace(op, body=body)


def only_if(graph: Graph, condition: Wire, branch: Sequence[Node], results: Sequence[Wire]) -> list[Wire]:
    """The `results` of the nodes of `branch`, rewired so that their indices count only if `condition` holds."""
    copies: dict[Wire, Wire] = {}
    for node in branch:
        inputs = [copies.get(wire, wire) for wire in node.inputs]
        with graph.named(node.name, node.origin):
            if may_stray(node.op, inputs) and _can_wait_for(graph, condition, node):
                copies.update(zip(node.outputs, _guarded(graph, node.op, inputs, condition)))
            elif not copies.keys().isdisjoint(node.inputs):
                copies.update(zip(node.outputs, as_tuple(graph.add(node.op, *inputs))))
    return [copies.get(wire, wire) for wire in results]


def _can_wait_for(graph: Graph, condition: Wire, node: Node) -> bool:
    """Whether a node still streams once its indices depend on `condition`.

    Indices that are positions must stay plain, for the passes that turn them into slices and limits on the
    length. And no frame can wait for a condition that is worked out from all of time.
    """
    if isinstance(node.op, Take) and node.inputs[1] in graph.data_free():
        return False
    from_all_of_time = any(found.op.symbols() for found in graph.ancestors([condition]))
    return not from_all_of_time or all(wire.fact.concrete for wire in node.inputs)
