"""Questions about a whole graph: whether it is consistent, and which of its axes are related."""

from pulsejit.errors import ModelError
from pulsejit.graph.core import Network
from pulsejit.graph.op import State, as_tuple
from pulsejit.graph.wires import Node, Wire

_Axis = tuple[Wire, int] | tuple[Node, int]  # an axis of a wire, or a label by which a node relates such axes


def check(graph: Network) -> None:
    if len({node.name for node in graph.nodes}) != len(graph.nodes):
        raise ModelError("two nodes share a name")
    seen: set[Wire] = set()
    for node in graph.nodes:
        if not seen.issuperset(node.inputs):
            raise ModelError(f"node {node.name!r} reads a wire that does not come before it")
        _check_facts(node)
        seen.update(node.outputs)
    if not seen.issuperset([*graph.outputs.values(), *graph.feedback.values()]):
        raise ModelError("an output is not a wire of this graph")
    for state in (node.outputs[0] for node in graph.live_nodes() if isinstance(node.op, State)):
        if state not in graph.feedback or graph.feedback[state].fact != state.fact:
            raise ModelError(f"state {state.name!r} is not fed back a value of {state.fact}")


def _check_facts(node: Node) -> None:
    inferred = as_tuple(node.op.infer(*(wire.fact for wire in node.inputs)))
    if inferred != tuple(wire.fact for wire in node.outputs):
        raise ModelError(f"node {node.name!r} should give {', '.join(map(str, inferred))}")
    labels = node.axes()
    if [*map(len, labels.inputs + labels.outputs)] != [wire.rank for wire in node.inputs + node.outputs]:
        raise ModelError(f"node {node.name!r} maps axes that it does not have")


def axes_mapping(graph: Network) -> dict[tuple[Wire, int], int]:
    parents: dict[_Axis, _Axis] = {}  # a union-find forest

    def root(key: _Axis) -> _Axis:
        while parents.setdefault(key, key) != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    nodes = graph.live_nodes()
    for node in nodes:
        mapping = node.axes()
        for wire, labels in zip(node.inputs + node.outputs, mapping.inputs + mapping.outputs):
            for axis, label in enumerate(labels):
                if label is not None:
                    parents[root((node, label))] = root((wire, axis))
    numbers: dict[_Axis, int] = {}
    keys = [(wire, axis) for node in nodes for wire in node.outputs for axis in range(wire.rank)]
    return {key: numbers.setdefault(root(key), len(numbers)) for key in keys}
