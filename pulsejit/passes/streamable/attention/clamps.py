"""Masks whose edges are clamped to the length, such as j < min(end, T).

The clamp depends on the length, which a stream does not know. So the test is split into j < end, which does not,
and j < T, which always holds.
"""

from pulsejit.graph import Graph, Wire
from pulsejit.graph.compute import Map
from pulsejit.graph.movement import Broadcast, Reshape

_MOVES = (Reshape, Broadcast)


def split_clamped(graph: Graph, op: Map, *operands: Wire) -> Wire | None:
    """The rewrite."""
    if op.function not in ("less", "less_equal"):
        return None
    for side, wire in enumerate(operands):
        if clamp := _clamp_of(graph, wire):
            bounds = (_moved_like(graph, wire, graph.broadcast(x, clamp.shape)) for x in clamp.node.inputs)
            a, b = (graph.add(op, operands[0], x) if side else graph.add(op, x, operands[1]) for x in bounds)
            # x < min(a, b) needs both, as does max(a, b) < x. The other two need either.
            return a & b if (clamp.op == Map("min")) == (side == 1) else a | b
    return None


def _clamp_of(graph: Graph, wire: Wire) -> Wire | None:
    """The min or max behind `wire`, if one of its bounds is a length."""
    clamp = wire.behind(*_MOVES)
    if clamp.op not in (Map("min"), Map("max")):
        return None
    return clamp if any(_is_length(graph, x) or _clamp_of(graph, x) for x in clamp.node.inputs) else None


def _is_length(graph: Graph, wire: Wire) -> bool:
    wire = wire.behind(*_MOVES)
    return wire.fact.concrete and wire in graph.data_free() and graph.constant_value(wire) is None


def _moved_like(graph: Graph, wire: Wire, source: Wire) -> Wire:
    """`source`, put through the reshapes and broadcasts that lead to `wire`."""
    if wire is wire.behind(*_MOVES):
        return source
    return graph.add(wire.op, _moved_like(graph, wire.node.inputs[0], source))
