"""Small recurrences that are alike, and do not depend on each other, run as one.

Each iteration of a recurrence waits for the last, and a small one leaves most of the processor idle meanwhile.
The two directions of a bidirectional layer, or the groups of a grouped one, differ only in their weights. Stacked
along a new first axis, they share one wait and fill the vectors.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import Einsum, Elementwise
from pulsejit.graph.movement import Take
from pulsejit.graph.op import Const, Source, as_tuple
from pulsejit.graph.scan import Scan
from pulsejit.graph.wires import has_op

_MOST_WEIGHTS = 6 << 10  # in all the stacked bodies together, so that they stay in the nearest cache


def stack_scans(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Scan) for node in graph.nodes):
        return graph
    graph = graph.rebuild()  # a copy, whose nodes may be sorted
    stages = _stages(graph)
    alike: dict[Hashable, list[Node[Scan]]] = defaultdict(list)
    for node in stages:
        if has_op(node, Scan) and (form := _form(node.op.body)):
            layout = node.op.carries, node.op.scanned, tuple(wire.fact for wire in node.inputs)
            alike[stages[node], layout, form].append(node)
    groups: dict[Node, list[Node[Scan]]] = {
        node: group for nodes in alike.values() for group in _groups(nodes) for node in group
    }
    if groups:  # in order of stage, all that a group reads comes before its first member
        graph.nodes = sorted(stages, key=stages.__getitem__)

    new: dict[Wire, Wire] = {}

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Sequence[Wire]:
        if not new:
            new.update(zip(graph.inputs.values(), target.inputs.values()))
        if node in groups:
            if node.outputs[0] not in new:
                new.update(_stacked(target, groups[node], new))
        elif isinstance(node.op, Scan):
            new.update(
                zip(node.outputs, target.add(replace(node.op, body=stack_scans(node.op.body)), *inputs))
            )
        else:
            new.update(zip(node.outputs, target.copy_node(node, inputs)))
        return [new[wire] for wire in node.outputs]

    return graph.rebuild(translate)


def _stages(graph: Graph) -> dict[Node, int]:
    """Scans get odd numbers, and what reads them the next even one. So no Scan depends on one of its own stage."""
    stages: dict[Node, int] = {}
    for node in graph.live_nodes():
        latest = max((stages[wire.node] for wire in node.inputs), default=0)
        stages[node] = latest + latest % 2 + isinstance(node.op, Scan)
    return stages


def _form(body: Graph) -> tuple[object, ...] | None:
    """Equal for bodies that differ only in their constants' values; None if a body cannot take another axis."""
    nodes = body.live_nodes()
    if any(node.inputs and node.op.batched() is None for node in nodes):
        return None
    numbers = {wire: number for number, wire in enumerate(wire for node in nodes for wire in node.outputs)}
    rows = tuple(
        (
            type(node.op) if isinstance(node.op, Const | Source) else node.op,
            tuple(numbers[wire] for wire in node.inputs),
            tuple(wire.fact for wire in node.outputs),
        )
        for node in nodes
    )
    return rows, tuple(numbers[wire] for wire in (*body.inputs.values(), *body.outputs.values()))


def _groups(nodes: list[Node[Scan]]) -> list[list[Node[Scan]]]:
    """Runs of two or more of these alike Scans, each within the limit on weights."""
    weights = sum(
        math.prod(node.outputs[0].shape) for node in nodes[0].op.body.live_nodes() if not node.inputs
    )
    size = max(1, _MOST_WEIGHTS // max(1, weights))
    return [group for start in range(0, len(nodes), size) if len(group := nodes[start : start + size]) > 1]


def _stacked(graph: Graph, group: list[Node[Scan]], new: dict[Wire, Wire]) -> dict[Wire, Wire]:
    """Wire the group as one Scan that runs forward. Returns the new wire for each output of each member."""
    first = group[0].op

    def in_running_order(node: Node[Scan], sequence: Wire) -> Wire:
        return graph.flip(sequence, 0) if node.op.reverse else sequence

    operands = []
    for index in range(len(group[0].inputs)):
        wires = [new[node.inputs[index]] for node in group]
        is_scanned = first.carries <= index < first.carries + first.scanned
        wires = list(map(in_running_order, group, wires)) if is_scanned else wires
        axis = int(is_scanned)
        operands.append(graph.concat([graph.unsqueeze(wire, axis) for wire in wires], axis))
    bodies = [node.op.body for node in group]
    results = graph.loop(lambda inner, *inputs: _stacked_body(inner, bodies, inputs), *first.split(operands))

    outputs: dict[Wire, Wire] = {}
    for member, node in enumerate(group):
        last = [graph.index(wire, 0, member) for wire in results[: first.carries]]
        sequences = [
            in_running_order(node, graph.index(wire, 1, member)) for wire in results[first.carries :]
        ]
        outputs.update(zip(node.outputs, last + sequences))
    return outputs


def _stacked_body(graph: Graph, bodies: list[Graph], inputs: Sequence[Wire]) -> list[Wire]:
    """A wire that is the same for every member gets a first axis of 1."""

    def for_each_member(wire: Wire) -> Wire:
        return graph.broadcast(wire, (len(bodies), *wire.shape[1:]))

    wires = dict(zip(bodies[0].inputs.values(), inputs))
    for node, *twins in zip(*(body.live_nodes() for body in bodies)):
        if isinstance(node.op, Const) and any(twin.op != node.op for twin in twins):
            values = np.stack([member.op.value for member in (node, *twins)])
            wires[node.outputs[0]] = graph.const(values, values.dtype)
        elif op := node.inputs and node.op.batched():
            operands = [wires[wire] for wire in node.inputs]
            if not isinstance(op, Elementwise | Einsum | Take):  # those broadcast by themselves
                operands = list(map(for_each_member, operands))
            wires.update(zip(node.outputs, as_tuple(graph.add(op, *operands))))
        elif not isinstance(node.op, Source):
            wires[node.outputs[0]] = graph.unsqueeze(graph.add(node.op), 0)
    return [for_each_member(wires[wire]) for wire in bodies[0].outputs.values()]
