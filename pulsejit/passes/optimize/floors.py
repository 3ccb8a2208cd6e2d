"""Floors that are too small for a step's arithmetic stay floors.

A step counts denormal numbers, those below 1.2e-38 in float32, as zero, because many processors are a hundred
times slower on them. But models guard against silence with such numbers, as in `log(max(x, 1e-38))`, and then the
guard would vanish. So the way from such a floor to the function that magnifies it is computed in float64, where
the floor is a normal number. Every other reader sees the floor raised to the smallest normal float32.

Two kinds of model keep their denormals instead: one with a floor that is denormal even in float64, which has no wider
type, and one whose floor passes into or out of a loop or a state, where its way is not followed.
"""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pulsejit.graph import Graph, Node, Op, Wire
from pulsejit.graph.compute import Cast, Einsum, Map, Reduce
from pulsejit.graph.movement import REARRANGING, Concat, Pad, Take
from pulsejit.graph.op import DOUBLE, FLOAT
from pulsejit.graph.pulsed import Delay, PulsePad
from pulsejit.graph.scan import Scan, with_bodies

_SMALLEST_NORMAL = float(np.finfo(FLOAT).smallest_normal)
_LARGEST_FLOOR = 1e-12  # a larger constant is an ordinary part of the model
_WEIGHT_SPREAD = 1e-3  # how far below its largest weight a matrix is taken to scale a floor

_MAGNIFIED_OPERAND: dict[Op, int] = {
    Map("log"): 0,
    Map("sqrt"): 0,
    Map("pow"): 0,
    Map("div"): 1,
    Cast(DOUBLE): 0,
}
_BOUNDING = tuple(map(Map, ("max", "min", "where", "add", "sub", "less", "less_equal")))
_SCALING = (Map("mul"), Map("div"))
_CARRYING = (Reduce, Concat, Pad, Take, Delay, PulsePad, *REARRANGING)


def keep_floors(graph: Graph) -> Graph:
    return _with_wide_magnifiers(graph) if _floor_crosses_a_loop(graph) else _with_wide_floors(graph)


def _with_wide_magnifiers(graph: Graph) -> Graph:
    """For a step that keeps its denormals, which the float32 logarithm and reciprocal do not expect."""

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | Sequence[Wire] | None:
        op = node.op
        if isinstance(op, Scan):
            return target.add(replace(op, body=_with_wide_magnifiers(op.body)), *inputs)
        if _magnified(node) and inputs[0].dtype == FLOAT and isinstance(op, Map):
            return target.cast(target.add(op, *map(_in_float64, inputs)), FLOAT)
        return None

    return graph.rebuild(translate)


def _with_wide_floors(graph: Graph) -> Graph:
    vanishing = _vanishing(graph)
    widened = _on_the_way_to_a_magnifier(graph, vanishing)
    wide: dict[Wire, Wire] = {}  # a float32 wire of the old graph, and its float64 twin in the new

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | Sequence[Wire] | None:
        op, output = node.op, node.outputs[0]
        if isinstance(op, Scan):
            return target.add(replace(op, body=_with_wide_floors(op.body)), *inputs)
        if node in widened:
            twins = (wide.get(old) or _in_float64(new) for old, new in zip(node.inputs, inputs))
            wide[output] = target.add(op, *twins)
            if vanishing.get(output, 1) >= _SMALLEST_NORMAL:
                return target.cast(wide[output], output.dtype)
        return target.add(op, *map(_raised, inputs)) if _has_denormal_bound(node) else None

    if widened or any(isinstance(node.op, Scan) or _has_denormal_bound(node) for node in graph.nodes):
        return graph.rebuild(translate)
    return graph


def needs_denormals(graph: Graph) -> bool:
    """Whether a graph that has been through `keep_floors` must keep its denormals."""
    nodes = [node for part in with_bodies(graph) for node in part.nodes]
    has_bound = any(_has_denormal_bound(node, dtype) for node in nodes for dtype in (FLOAT, DOUBLE))
    return has_bound or _floor_crosses_a_loop(graph)


def _floor_crosses_a_loop(graph: Graph) -> bool:
    """Whether a denormal floor enters a loop or a state, or leaves a loop, in a model that could magnify it."""
    parts = with_bodies(graph)
    if not any(_magnified(node) for part in parts for node in part.nodes):
        return False
    for part in parts:
        denormal = {wire for wire, size in _vanishing(part).items() if size < _SMALLEST_NORMAL}
        crossing = [*part.feedback.values(), *(() if part is graph else part.outputs.values())]
        for node in part.nodes:
            if isinstance(node.op, Scan):
                crossing += node.inputs
            carries = node.op in _BOUNDING or isinstance(node.op, (Cast, *_CARRYING))
            if carries and node.outputs[0].dtype == DOUBLE and not denormal.isdisjoint(node.inputs):
                denormal.add(node.outputs[0])  # running sums are taken in float64, and narrowed again
        if not denormal.isdisjoint(crossing):
            return True
    return False


def _magnified(node: Node) -> Wire | None:
    """The operand that the node makes much of when it is tiny, unless that is an ordinary constant."""
    operand = _MAGNIFIED_OPERAND.get(node.op) if isinstance(node.op, Map | Cast) else None
    if operand is None:
        return None
    wire = node.inputs[operand]
    return wire if wire.value is None or _denormals(wire).any() else None


def _in_float64(wire: Wire) -> Wire:
    if wire.dtype != FLOAT:
        return wire
    return wire.graph.cast(wire, DOUBLE) if wire.value is None else wire.graph.const(wire.value, DOUBLE)


def _denormals(wire: Wire, dtype: np.dtype = FLOAT) -> np.ndarray:
    """Which elements of a constant of type `dtype` are denormal."""
    if wire.value is None or wire.dtype != dtype:
        return np.array(False)
    return (wire.value != 0) & (np.abs(wire.value) < np.finfo(dtype).smallest_normal)


def _has_denormal_bound(node: Node, dtype: np.dtype = FLOAT) -> bool:
    return node.op in _BOUNDING and any(_denormals(wire, dtype).any() for wire in node.inputs)


def _raised(wire: Wire) -> Wire:
    if wire.value is None or not _denormals(wire).any():
        return wire
    return wire.graph.const(np.where(_denormals(wire), np.copysign(_SMALLEST_NORMAL, wire.value), wire.value))


def floors_below(graph: Graph, least: float) -> set[Wire]:
    """The wires, also in loops, that on silence hold a floor that is below `least` or has been on its way."""
    return {wire for part in with_bodies(graph) for wire in _vanishing(part, least)}


def _vanishing(graph: Graph, least: float = _SMALLEST_NORMAL) -> dict[Wire, float]:
    """The float32 wires that, on silence, hold a floor that is denormal or has been on its way; and its size.

    What is below `least` counts as denormal.
    """
    floors: dict[Wire, float] = {}
    vanishing: dict[Wire, float] = {}
    for node in graph.nodes:
        output = node.outputs[0]
        size = _size_on_silence(node, floors) if output.dtype == FLOAT else 0
        was_denormal = any(wire in vanishing for wire in node.inputs)
        if 0 < size < _LARGEST_FLOOR or (size and was_denormal and node.op in _SCALING):
            floors[output] = size
            if size < least or was_denormal:
                vanishing[output] = size
    return vanishing


def _magnitude(value: np.ndarray) -> float:
    return max(float(value.max(initial=0)), -float(value.min(initial=0)))


def _size_on_silence(node: Node, floors: Mapping[Wire, float]) -> float:
    """Roughly how large the node's output is when all but constants and `floors` is zero."""
    op, value = node.op, node.outputs[0].value
    if value is not None:
        return _magnitude(value)
    if op == Map("max") and _has_denormal_bound(node):  # a floor per channel may be tiny in only some
        return _SMALLEST_NORMAL / 2
    if not any(wire in floors for wire in node.inputs):
        return 0
    sizes = [floors.get(wire, 0) if wire.value is None else _magnitude(wire.value) for wire in node.inputs]
    if isinstance(op, Einsum):
        return math.prod(sizes) * _WEIGHT_SPREAD
    if isinstance(op, _CARRYING):
        return min(floors[wire] for wire in node.inputs if wire in floors)
    match op.function if isinstance(op, Map) else None:
        case "add" | "sub" | "max" | "abs" | "neg":
            return max(sizes)
        case "min" | "where":
            return min(floors[wire] for wire in node.inputs if wire in floors)
        case "mul":
            return math.prod(sizes)
        case "div" if sizes[1]:
            return sizes[0] / sizes[1]
        case "sqrt":
            return math.sqrt(sizes[0])
        case "pow" if node.inputs[0] in floors and sizes[0] < 1:
            return sizes[0] ** sizes[1]
    return 0


def _on_the_way_to_a_magnifier(graph: Graph, vanishing: Container[Wire]) -> set[Node]:
    """The functions that magnify a vanishing wire, and the nodes that compute such wires for them."""
    nodes: set[Node] = set()
    needed: set[Wire] = set()
    for node in reversed(graph.nodes):
        if _magnified(node) in vanishing or (node.inputs and node.outputs[0] in needed):
            nodes.add(node)
            needed.update(wire for wire in node.inputs if wire in vanishing)
    return nodes
