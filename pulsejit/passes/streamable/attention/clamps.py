"""Masks whose edges are clamped to the length, such as j < min(end, T).

The clamp depends on the length, which a stream does not know. Split into j < end and j < T, neither
half does.
"""

from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import DimValue, Map
from pulsejit.graph.movement import Broadcast, Reshape

_MOVES = (Reshape, Broadcast)


def split_clamped_comparisons(graph: Graph) -> Graph:
    if not any(_compares(node) and any(map(_clamp_of, node.inputs)) for node in graph.live_nodes()):
        return graph
    return graph.rebuild(lambda new, node, inputs: _split(new, node.op, inputs) if _compares(node) else None)


def _compares(node: Node) -> bool:
    return node.op in (Map("less"), Map("less_equal"))


def _clamp_of(wire: Wire) -> Wire | None:
    """The min or max behind `wire`, if one of its bounds is a length."""
    clamp = wire.behind(*_MOVES)
    if clamp.op not in (Map("min"), Map("max")):
        return None
    bounded = any(isinstance(x.behind(*_MOVES).op, DimValue) or _clamp_of(x) for x in clamp.node.inputs)
    return clamp if bounded else None


def _split(graph: Graph, op: Map, operands: list[Wire]) -> Wire:
    for side, wire in enumerate(operands):
        if clamp := _clamp_of(wire):
            bounds = (_moved_like(graph, wire, graph.broadcast(x, clamp.shape)) for x in clamp.node.inputs)
            a, b = (_split(graph, op, [operands[0], x] if side else [x, operands[1]]) for x in bounds)
            return a & b if (clamp.op.function == "min") == (side == 1) else a | b
    return graph.add(op, *operands)


def _moved_like(graph: Graph, wire: Wire, source: Wire) -> Wire:
    """`source`, put through the reshapes and broadcasts that lead to `wire`."""
    if wire is wire.behind(*_MOVES):
        return source
    return graph.add(wire.op, _moved_like(graph, wire.node.inputs[0], source))
