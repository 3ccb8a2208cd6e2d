"""Keeps a cumulative norm right where its input is constant.

A cumulative layer norm takes its variance as a difference of running means:

    mean = cumsum(sum(x)) / n        variance = cumsum(sum(x * x)) / n - mean * mean

On the log-mel spectrum of digital silence both terms are 530, so in float32 their difference is some 1e-4 of either
sign, and its root is NaN. Running means are therefore computed in float64, from the sums over each frame up to
where they meet the signal again. The mean of a constant is then that constant, and its norm is exactly zero.

Both `Graph.run` and the compiler apply it.
"""

from functools import cache

from pulsejit.graph import dims
from pulsejit.graph.builder import Builder
from pulsejit.graph.centring import SomeGraph
from pulsejit.graph.composite import CumSum
from pulsejit.graph.compute import Cast, Map, Reduce
from pulsejit.graph.core import Network
from pulsejit.graph.movement import Broadcast, Reshape, Transpose
from pulsejit.graph.op import DOUBLE, FLOAT
from pulsejit.graph.wires import Node, Wire

_MUL, _DIV, _SUB, _POW, _SQRT = map(Map, ("mul", "div", "sub", "pow", "sqrt"))
_ARITHMETIC = (_MUL, _DIV, _SUB, Map("add"), Map("neg"), Map("max"))
_MOVES = (Broadcast, Reshape, Transpose)
_LEAST_VARIANCE = 1e-30  # stands for one that even float64 has rounded to below zero


def widen_running_means(graph: SomeGraph) -> SomeGraph:
    """An equal graph. It is the same one unless a running mean takes part in a difference."""
    sums, means = _running(graph)
    if not any(node.op == _SUB and not means.isdisjoint(node.inputs) for node in graph.nodes):
        return graph
    free, variances = graph.data_free(), _variances(graph, means)
    copies: dict[Wire, Wire] = {}  # by the wires of the old graph

    @cache
    def wide(wire: Wire) -> Wire:
        """The float64 twin, in the new graph, of a wire of the old."""
        op, inputs = wire.op, wire.node.inputs
        target = copies[inputs[0] if wire in means else wire].graph
        if wire.dtype != FLOAT:
            return copies[wire]
        if wire in free and isinstance(op, Cast):  # a count, which outgrows float32
            return target.cast(copies[inputs[0]], DOUBLE)
        is_scaled = op in (_MUL, _DIV) and any(operand in free for operand in inputs)
        is_count = wire in free and op in _ARITHMETIC
        is_sum = isinstance(op, Reduce) and op.kind == "sum"
        if wire in sums or is_sum or is_scaled or is_count or isinstance(op, _MOVES) or _base_of_square(wire):
            return target.add(op, *map(wide, inputs))
        return target.cast(copies[wire], DOUBLE)

    def translate(target: Builder, node: Node, inputs: list[Wire]) -> tuple[Wire, ...]:
        copies.update(zip(node.inputs, inputs))
        if node.outputs[0] in means:
            return (target.cast(wide(node.outputs[0]), FLOAT),)
        if _is_root(node) and node.inputs[0] in variances:
            inputs = [target.where(inputs[0] < 0, _LEAST_VARIANCE, inputs[0]), *inputs[1:]]
        return target.copy_node(node, inputs)

    return graph.rebuild(translate).rebuild()


def _running(graph: Network) -> tuple[set[Wire], set[Wire]]:
    """The wires made of running sums along time and of no other data; and those of them that a count has scaled."""
    sums: set[Wire] = set()
    means: set[Wire] = set()
    free = graph.data_free()
    for node in graph.nodes:
        op, output = node.op, node.outputs[0]
        if output.dtype != FLOAT or output in free:
            continue
        if isinstance(op, CumSum) and dims.symbols(output.shape[op.axis]):
            sums.add(output)
        elif all(wire in sums or wire in free for wire in node.inputs) and (
            op in _ARITHMETIC or isinstance(op, _MOVES) or _base_of_square(output)
        ):
            sums.add(output)
            by_a_count = op in (_MUL, _DIV) and any(w in free and not w.fact.concrete for w in node.inputs)
            if by_a_count or not means.isdisjoint(node.inputs):
                means.add(output)
    return sums, means


def _variances(graph: Network, means: set[Wire]) -> set[Wire]:
    """Those of `means` that follow from subtracting one of them."""
    found: set[Wire] = set()
    for node in graph.nodes:
        is_difference = node.op == _SUB and node.inputs[1] in means
        if node.outputs[0] in means and (is_difference or not found.isdisjoint(node.inputs)):
            found.add(node.outputs[0])
    return found


def _base_of_square(wire: Wire) -> Wire | None:
    """`x`, if the wire is `x * x` or `x ** 2`."""
    if wire.op not in (_MUL, _POW):
        return None
    x, other = wire.node.inputs
    if wire.op == _MUL:
        return x if other is x else None
    return x if x.shape == wire.shape and other.value is not None and (other.value == 2).all() else None


def _is_root(node: Node) -> bool:
    if node.op != _POW:
        return node.op == _SQRT
    exponent = node.inputs[1].value
    return exponent is not None and bool((abs(exponent) == 0.5).all())
