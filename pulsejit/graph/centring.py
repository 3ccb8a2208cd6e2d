"""Makes `x - mean(x)` exactly zero where `x` is constant.

A mean that is summed and divided is off by a rounding error. A norm then divides that error by the root of a tiny
epsilon, so a constant frame, such as the log-mel spectrum of digital silence, would come out near 1 rather than 0.
Every mean that is subtracted is therefore taken about one of its own elements:

    mean(x) = x[0] + mean(x - x[0])

This matches primitives, so it serves every norm of every format, named or written out. Both `Graph.run` and the
compiler apply it.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from pulsejit.graph import dims
from pulsejit.graph.builder import Builder
from pulsejit.graph.compute import Cast, DimValue, Map, Reduce
from pulsejit.graph.core import Network
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import REARRANGING, Reshape, Transpose
from pulsejit.graph.op import Op
from pulsejit.graph.scan import Scan
from pulsejit.graph.wires import Node, Wire

SomeGraph = TypeVar("SomeGraph", bound=Network)

_ADD, _SUB, _MUL, _DIV, _NEG = map(Map, ("add", "sub", "mul", "div", "neg"))
_DEEPEST_SUM = 3  # nested additions that are searched for a scaled mean


@dataclass(frozen=True)
class _Mean:
    """`total` sums its input. `moves` follow, and then a division by the count, or a product with its inverse."""

    total: Reduce
    source: Wire
    moves: Sequence[Op]
    scale: Wire

    @property
    def count(self) -> Dim:
        return dims.product(self.source.shape[axis] for axis in self.total.over)


def centre_exactly(graph: SomeGraph, along_time: bool = False) -> SomeGraph:
    """An equal graph. Means along time take a second pass, which a stream cannot, so they need `along_time`."""
    subtracted = _subtracted(graph)
    means = {node for node in graph.nodes if node.outputs[0] in subtracted and _as_mean(node.op, node.inputs)}
    loops = {node: node.op for node in graph.nodes if isinstance(node.op, Scan)}
    bodies = {node: centre_exactly(loop.body, along_time) for node, loop in loops.items()}
    if not means and all(bodies[node] is loop.body for node, loop in loops.items()):
        return graph
    exact: set[Wire] = set()

    def translate(target: Builder, node: Node, inputs: list[Wire]) -> Wire | Sequence[Wire] | None:
        if node in loops:
            return target.add(replace(loops[node], body=bodies[node]), *inputs)
        mean = _as_mean(node.op, inputs) if node in means else None
        if mean and (along_time or isinstance(mean.count, int)):
            exact.add(result := _about_a_pivot(target, node.op, mean))
            return result
        return _subtracted_before_scaling(inputs, exact) if node.op == _ADD and exact else None

    return graph.rebuild(translate).rebuild()


def _subtracted(graph: Network) -> set[Wire]:
    """The wires that reach a difference or a negation, if need be by way of moves, sums and factors."""
    found: set[Wire] = set()
    for node in reversed(graph.nodes):
        passes_on = node.op in (_MUL, _DIV) or isinstance(node.op, (Cast, Reduce, *REARRANGING))
        if node.op in (_SUB, _NEG) or (passes_on and node.outputs[0] in found):
            found.update(node.inputs)
    return found


def _as_mean(op: Op, inputs: Sequence[Wire]) -> _Mean | None:
    if op not in (_MUL, _DIV) or inputs[0].dtype.kind != "f":
        return None
    for wire, scale in (inputs, inputs[::-1]) if op == _MUL else (inputs,):
        moves: list[Op] = []
        while isinstance(wire.op, Reshape | Transpose):
            moves.insert(0, wire.op)
            wire = wire.node.inputs[0]
        if isinstance(wire.op, Reduce) and wire.op.kind == "sum":
            mean = _Mean(wire.op, wire.node.inputs[0], moves, scale)
            if mean.count not in (0, 1) and _is_count(scale, mean.count, inverted=op == _MUL):
                return mean
    return None


def _is_count(scale: Wire, count: Dim, inverted: bool) -> bool:
    source = scale.behind(Cast, *REARRANGING)
    if source.value is None or not isinstance(count, int):
        return not inverted and source.op == DimValue(count)
    rounding = 2 * np.finfo(scale.dtype).eps
    return np.allclose(source.value, 1 / count if inverted else count, rtol=rounding, atol=0)


def _about_a_pivot(graph: Builder, scaling: Op, mean: _Mean) -> Wire:
    x = pivot = mean.source
    if isinstance(mean.count, int):
        for axis in mean.total.over:
            pivot = graph.slice(pivot, axis, 0, 1)
    else:  # the signal may have no first frame, and a rough mean does as well
        pivot = graph.reduce("mean", x, mean.total.over)
    rest = graph.add(mean.total, x - pivot)
    for move in mean.moves:
        pivot, rest = graph.add(move, pivot), graph.add(move, rest)
    return pivot + graph.add(scaling, rest, mean.scale)


def _terms(wire: Wire, sign: int, depth: int) -> list[tuple[int, Wire]]:
    """What `sign * wire` is the sum of, each term with its sign."""
    signs = {_ADD: (sign, sign), _SUB: (sign, -sign), _NEG: (-sign,)}
    if not (depth and isinstance(wire.op, Map) and wire.op in signs):
        return [(sign, wire)]
    return [
        term for part, own in zip(wire.node.inputs, signs[wire.op]) for term in _terms(part, own, depth - 1)
    ]


def _subtracted_before_scaling(addends: Sequence[Wire], means: Container[Wire]) -> Wire | None:
    """Keras writes a norm as `x*gain + (offset - mean*gain)`, whose products are huge where the variance is zero.

    That becomes `(x - mean)*gain + offset`.
    """
    terms = [term for wire in addends for term in _terms(wire, 1, _DEEPEST_SUM)]
    plus: dict[Wire, tuple[int, Wire]] = {}  # by gain: the term's index, and what the gain multiplies
    minus: dict[Wire, tuple[int, Wire]] = {}
    for index, (sign, term) in enumerate(terms):
        for factor, gain in (term.node.inputs, term.node.inputs[::-1]) if term.op == _MUL else ():
            negated = factor.op == _NEG
            factor = factor.node.inputs[0] if negated else factor
            if (sign > 0) != negated:
                plus[gain] = index, factor
            elif factor.behind(*REARRANGING) in means:
                minus[gain] = index, factor
    for gain, (second, mean) in minus.items():
        if gain in plus and plus[gain][0] != second:
            first, x = plus[gain]
            total = (x - mean) * gain
            for index, (sign, term) in enumerate(terms):
                if index not in (first, second):
                    total = total + term if sign > 0 else total - term
            return total
    return None
