"""Positions and accumulated phases are computed in float64, so that they stay right after hours of audio."""

from collections.abc import Container

import numpy as np

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.composite import CumSum
from pulsejit.graph.compute import Cast, Einsum, Map
from pulsejit.graph.movement import REARRANGING, Concat
from pulsejit.graph.op import DOUBLE, FLOAT

_BOUNDED = (Map("sin"), Map("cos"), Map("mod"), Map("fmod"))  # results fit float32 however large the angle
_DISCONTINUOUS = tuple(map(Map, ("floor", "ceil", "round", "less", "less_equal", "equal")))
_EXACT_BITS = 20  # a float32 constant that needs more is taken for a rounded one
_FINE = 1 << 16  # float32 still resolves the fractions of values below this
_FOLLOWING = (Map, Cast, Einsum, Concat, *REARRANGING)


def _angles(graph: Graph) -> set[Wire]:
    """The wires that lead, through pointwise arithmetic, to a function that reduces them."""
    found: set[Wire] = set()
    for node in reversed(graph.nodes):
        if node.op in _BOUNDED or (node.outputs[0] in found and isinstance(node.op, (Map, *REARRANGING))):
            found.update(node.inputs + node.outputs)
    return found


def fed_by_rounded_constants(graph: Graph, free: Container[Wire]) -> set[Wire]:
    """The data-free wires that a rounded constant feeds, such as 0.7, which float32 holds as 0.69999999."""
    found: set[Wire] = set()
    for node in graph.nodes:
        if node.outputs[0] in free and any(wire in found or _is_rounded(wire.value) for wire in node.inputs):
            found.update(node.outputs)
    return found


def _is_rounded(value: np.ndarray | None) -> bool:
    if value is None or value.dtype != FLOAT:
        return False
    return bool((np.frexp(value[np.isfinite(value)])[0] * (1 << _EXACT_BITS) % 1).any())


def is_discontinuous(node: Node) -> bool:
    return node.op in _DISCONTINUOUS or (isinstance(node.op, Cast) and node.op.dtype.kind != "f")


def widen_positions(graph: Graph) -> Graph:
    free, angles = graph.data_free(), _angles(graph)
    inexact = fed_by_rounded_constants(graph, free)
    wide: dict[Wire, Wire] = {}  # a float32 wire of the old graph, and its float64 twin in the new
    literal: dict[Wire, Wire] = {}  # the same wire computed as the model does, in float32

    def widened(target: Graph, node: Node, old: Wire, new: Wire) -> Wire:
        if old not in wide:
            return target.cast(new, DOUBLE) if new.dtype == FLOAT else new
        if old in inexact and is_discontinuous(node):
            # floor(10 * 0.7) is 7 only because float32 rounds the product up, so that rounding is kept.
            fine = target.map("abs", wide[old]) < _FINE
            return target.where(fine, target.cast(literal[old], DOUBLE), wide[old])
        return wide[old]

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        op, output = node.op, node.outputs[0]
        if not (output in free or output in angles) or not dims.symbols(*output.shape):
            return None
        counts = isinstance(op, CumSum) or (
            output in free and op == Cast(FLOAT) and inputs[0].dtype.kind in "iu"
        )
        follows = isinstance(op, _FOLLOWING) and any(wire in wide for wire in node.inputs)
        if not (follows or (counts and output.dtype == FLOAT)):
            return None
        operands = [widened(target, node, old, new) for old, new in zip(node.inputs, inputs)]
        result = target.add(Cast(DOUBLE) if op == Cast(FLOAT) else op, *operands)
        if output.dtype == FLOAT and op not in _BOUNDED:
            wide[output] = result
            literal[output] = target.add(op, *map(literal.get, node.inputs, inputs))
        return target.cast(result, output.dtype)

    return graph.rebuild(translate).rebuild()
