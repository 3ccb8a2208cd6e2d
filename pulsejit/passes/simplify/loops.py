"""Rewrites that leave in a Scan only what depends on its carries."""

from collections.abc import Sequence

from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import Einsum, Elementwise
from pulsejit.graph.movement import REARRANGING, Take
from pulsejit.graph.op import as_tuple
from pulsejit.graph.scan import Scan


def inline_single_iteration(graph: Graph, op: Scan, *inputs: Wire) -> Sequence[Wire] | None:
    carries, scanned, full = op.split(inputs)
    if scanned[0].shape[0] != 1:
        return None
    arguments = [*carries, *(graph.squeeze(wire, 0) for wire in scanned), *full]
    wires = dict(zip(op.body.inputs.values(), arguments))
    for node in op.body.ancestors(op.body.outputs.values()):
        if node.outputs[0] not in wires:
            wires.update(zip(node.outputs, graph.copy_node(node, [wires[wire] for wire in node.inputs])))
    results = [wires[wire] for wire in op.body.outputs.values()]
    return [*results[: op.carries], *(graph.unsqueeze(wire, 0) for wire in results[op.carries :])]


def _rewired(
    graph: Graph, op: Scan, carries: Sequence[Wire], scanned: dict[Wire, Wire], full: dict[Wire, Wire]
) -> tuple[Wire, ...]:
    """The same loop, with the wires of its body that are keys of `scanned` and `full` fed from outside."""
    constants = {inner: outer.value for inner, outer in full.items() if outer.value is not None}
    full = {inner: outer for inner, outer in full.items() if inner not in constants}
    entries = [*list(op.body.inputs.values())[: op.carries], *scanned, *full]

    def body(inner: Graph, *inputs: Wire) -> list[Wire]:
        wires = dict(zip(entries, inputs))
        wires |= {wire: inner.const(value, wire.dtype) for wire, value in constants.items()}
        inner.replay(op.body, wires)
        return [wires[wire] for wire in op.body.outputs.values()]

    return graph.loop(body, carries, list(scanned.values()), list(full.values()), op.reverse)


def _ports(op: Scan, inputs: Sequence[Wire]) -> tuple[list[Wire], dict[Wire, Wire], dict[Wire, Wire]]:
    carries, scanned, full = op.split(list(zip(op.body.inputs.values(), inputs)))
    return [outer for _, outer in carries], dict(scanned), dict(full)


def shed_ports(graph: Graph, op: Scan, *inputs: Wire) -> Sequence[Wire] | None:
    """Drop inputs that the body ignores, and move constants inside."""
    carries, scanned, full = _ports(op, inputs)
    needed = {wire for node in op.body.ancestors(op.body.outputs.values()) for wire in node.outputs}
    counter = dict(list(scanned.items())[:1])
    scanned = {inner: outer for inner, outer in scanned.items() if inner in needed} or counter
    full = {inner: outer for inner, outer in full.items() if inner in needed}
    unchanged = len(carries) + len(scanned) + len(full) == len(inputs)
    if unchanged and all(outer.value is None for outer in full.values()):
        return None
    return _rewired(graph, op, carries, scanned, full)


def _free_of_carries(op: Scan, scanned: set[Wire]) -> tuple[list[Node], set[Wire]]:
    """The body's nodes that could run outside, and the wires of theirs that differ between iterations."""
    inside = set(list(op.body.inputs.values())[: op.carries])
    movable, varying = [], set(scanned)
    for node in op.body.ancestors(op.body.outputs.values()):
        varies = not varying.isdisjoint(node.inputs)
        if not inside.isdisjoint(node.inputs) or (varies and node.op.batched() is None):
            inside.update(node.outputs)
        elif node.inputs:
            movable.append(node)
            varying.update(node.outputs if varies else ())
    return movable, varying


def hoist(graph: Graph, op: Scan, *inputs: Wire) -> Sequence[Wire] | None:
    """Compute what does not depend on a carry outside, for all iterations at once."""
    carries, scanned, full = _ports(op, inputs)
    count = inputs[op.carries].shape[0]
    movable, varying = _free_of_carries(op, set(scanned))
    # Moving elements costs nothing in either place, so only arithmetic is worth the trip.
    computed = [wire for node in movable if not isinstance(node.op, REARRANGING) for wire in node.outputs]
    if not computed:
        return None
    for node in op.body.ancestors(computed, stop={*scanned, *full}):
        if varying.isdisjoint(node.inputs):
            full.update(zip(node.outputs, graph.copy_node(node, [full[wire] for wire in node.inputs])))
            continue
        operands = [scanned[w] if w in varying else graph.unsqueeze(full[w], 0) for w in node.inputs]
        if not isinstance(node.op, Elementwise | Einsum | Take):
            operands = [graph.broadcast(wire, (count, *wire.shape[1:])) for wire in operands]
        batched = node.op.batched()
        assert batched is not None, "only an op that can be batched is movable"
        scanned.update(zip(node.outputs, as_tuple(graph.add(batched, *operands))))
    return _rewired(graph, op, carries, scanned, full)
