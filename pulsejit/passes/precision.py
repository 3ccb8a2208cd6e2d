"""Positions and accumulated phases are computed in float64, so that they stay right after hours of audio."""

from typing import Any

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.composite import CumSum
from pulsejit.graph.compute import Cast, Einsum, Map
from pulsejit.graph.movement import REARRANGING, Concat
from pulsejit.graph.op import DOUBLE, FLOAT, Source

_BOUNDED = (Map("sin"), Map("cos"), Map("mod"), Map("fmod"))  # results fit float32 however large the angle
_FOLLOWING = (Map, Cast, Einsum, Concat, *REARRANGING)


def data_free(graph: Graph) -> set[Wire]:
    """The wires that no input feeds."""
    free: set[Wire] = set()
    for node in graph.nodes:
        if not isinstance(node.op, Source) and not node.op.stateful and free.issuperset(node.inputs):
            free.update(node.outputs)
    return free


def _angles(graph: Graph) -> set[Wire]:
    """The wires that lead, through pointwise arithmetic, to a function that reduces them."""
    found: set[Wire] = set()
    for node in reversed(graph.nodes):
        if node.op in _BOUNDED or (node.outputs[0] in found and isinstance(node.op, (Map, *REARRANGING))):
            found.update(node.inputs + node.outputs)
    return found


def widen_positions(graph: Graph) -> Graph:
    free, angles = data_free(graph), _angles(graph)
    wide: dict[Wire, Wire] = {}  # a float32 wire of the old graph, and its float64 twin in the new

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Any:
        op, output = node.op, node.outputs[0]
        if not (output in free or output in angles) or not dims.symbols(*output.shape):
            return None
        counts = isinstance(op, CumSum) or (
            output in free and op == Cast(FLOAT) and inputs[0].dtype.kind == "i"
        )
        follows = isinstance(op, _FOLLOWING) and any(wire in wide for wire in node.inputs)
        if not (follows or (counts and output.dtype == FLOAT)):
            return None
        operands = [
            wide.get(old) or (target.cast(new, DOUBLE) if new.dtype == FLOAT else new)
            for old, new in zip(node.inputs, inputs)
        ]
        result = target.add(Cast(DOUBLE) if op == Cast(FLOAT) else op, *operands)
        if output.dtype == FLOAT and op not in _BOUNDED:
            wide[output] = result
        return target.cast(result, output.dtype)

    return graph.rebuild(translate)
