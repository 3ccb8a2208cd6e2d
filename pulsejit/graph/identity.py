"""A graph as flat data: for pickling without deep recursion, and for telling graphs apart."""

import dataclasses
import hashlib
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import numpy as np

from pulsejit.graph.core import Network
from pulsejit.graph.op import Const, Fact, Op
from pulsejit.graph.requirements import Requirement
from pulsejit.graph.timing import Schedule, Timing
from pulsejit.graph.wires import Node, Wire

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph

AnyGraph = TypeVar("AnyGraph", bound=Network)


class FlatNode(NamedTuple):
    name: str
    origin: str
    op: Op
    inputs: list[int]
    outputs: list[tuple[Fact, Timing | None]]


class FlatGraph(NamedTuple):
    """Wires are numbered in the order in which the nodes give them."""

    nodes: list[FlatNode]
    named: list[dict[str, int]]  # the inputs, the outputs and the labels
    feedback: list[tuple[int, int]]
    properties: dict[str, object]
    schedule: Schedule | None
    initial: dict[str, np.ndarray]
    requirements: list[Requirement]


def flatten(graph: Network) -> FlatGraph:
    nodes = graph.live_nodes()
    numbers = {wire: index for index, wire in enumerate(wire for node in nodes for wire in node.outputs)}
    flat_nodes = [
        FlatNode(
            n.name, n.origin, n.op, [numbers[w] for w in n.inputs], [(w.fact, w.timing) for w in n.outputs]
        )
        for n in nodes
    ]
    named = [
        {name: numbers[wire] for name, wire in wires.items() if wire in numbers}
        for wires in (graph.inputs, graph.outputs, graph.labels)
    ]
    feedback = [(numbers[old], numbers[new]) for old, new in graph.feedback.items() if old in numbers]
    properties = dict(graph.properties)
    return FlatGraph(
        flat_nodes, named, feedback, properties, graph.schedule, graph.initial, graph.requirements
    )


def unflatten(kind: type[AnyGraph], flat: FlatGraph) -> AnyGraph:
    graph = kind()
    wires: list[Wire] = []
    for name, origin, op, inputs, outputs in flat.nodes:
        node = Node(name, origin, op, tuple(wires[index] for index in inputs))
        node.outputs = tuple(Wire(cast("Graph", graph), node, fact, timing) for fact, timing in outputs)
        graph.register(node)
        wires += node.outputs
    graph.inputs, graph.outputs, graph.labels = (
        {name: wires[i] for name, i in part.items()} for part in flat.named
    )
    graph.feedback = {wires[old]: wires[new] for old, new in flat.feedback}
    graph.properties, graph.schedule, graph.initial = dict(flat.properties), flat.schedule, dict(flat.initial)
    graph.requirements = list(flat.requirements)
    return graph


def fingerprint(graph: Network) -> str:
    """Equal in every process for graphs with the same names, ops, weights and wiring."""
    nodes, named, feedback, properties, schedule, initial, requirements = flatten(graph)
    wiring = [(name, _described(op), inputs) for name, _, op, inputs, _ in nodes]
    timing = [properties.get("rate"), properties.get("settle"), properties.get("rounding"), requirements]
    starts = {name: _described(value) for name, value in sorted(initial.items())}
    return hashlib.sha256(repr((wiring, named[:2], feedback, timing, schedule, starts)).encode()).hexdigest()


def _described(value: object) -> object:
    if isinstance(value, Const | np.ndarray):
        return (value if isinstance(value, Const) else Const(value)).digest
    if isinstance(value, Network):
        return fingerprint(value)
    if dataclasses.is_dataclass(value):
        return type(value).__name__, [_described(getattr(value, f.name)) for f in dataclasses.fields(value)]
    return value
