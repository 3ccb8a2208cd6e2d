"""A convolution with far fewer outputs than inputs remembers partial sums instead of its input.

Each new frame is multiplied by every tap at once, and the products are overlap-added into the outputs
that they belong to. The multiply-adds are the same, but no wide history is written or read back.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pulsejit.graph import Graph, Node, Op, Wire
from pulsejit.graph.compute import Einsum
from pulsejit.graph.movement import Pad, Reshape, Transpose, Window
from pulsejit.graph.op import FLOAT
from pulsejit.graph.pulsed import DeconvDelay, Delay

Readers = Mapping[Wire, Sequence[Node | None]]

_LEAST_HISTORY = 8 << 10  # elements; a smaller one stays in the nearest cache


@dataclass(frozen=True)
class _Convolution:
    """Delay, `window`, `moves` that leave its two axes alone, and a product that sums over the taps."""

    history: Node  # the node of `delay`
    delay: Delay
    window: Window
    moves: list[Node]
    position: int  # the window's axes, in the product's first operand
    tap: int


def keep_partial_sums(graph: Graph) -> Graph:
    readers = graph.readers()
    sources: dict[Node, Wire] = {}  # each Delay's input, in the new graph

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        if isinstance(node.op, Delay):
            sources[node] = inputs[0]
        if not isinstance(node.op, Einsum):
            return None
        found = _convolution(node.op, node.inputs, readers)
        if found is None or not _pays(found, node.outputs[0]):
            return None
        return _overlap_added(target, node.op, found, sources[found.history], inputs[1])

    return graph.rebuild(translate)


def _convolution(product: Einsum, operands: Sequence[Wire], readers: Readers) -> _Convolution | None:
    wire, weights = operands
    chain: list[Node] = []
    while _keeps_zeros(wire.op) and len(readers[wire]) == 1:
        chain.insert(0, wire.node)
        wire = wire.node.inputs[0]
    if not chain or not _sole_history(wire, readers) or weights.value is None or wire.dtype != FLOAT:
        return None
    delay, window = wire.op, chain[0].op
    if not (isinstance(delay, Delay) and isinstance(window, Window)):
        return None
    if (window.axis, window.stride, window.span) != (delay.axis, 1, delay.overlap + 1):
        return None
    axes = [window.axis, window.axis + 1]
    for node in chain[1:]:
        (before,), (after,) = node.axes()
        if any(before[axis] is None for axis in axes):
            return None
        axes = [after.index(before[axis]) for axis in axes]
    position, tap = (product.left[axis] for axis in axes)
    extents = dict(zip(product.right, weights.shape))
    summed = extents.get(tap) == window.size and tap not in product.result
    passes_through = position in product.result and position not in extents
    if not (summed and passes_through and np.isfinite(weights.value).all()):
        return None
    return _Convolution(wire.node, delay, window, chain[1:], *axes)


def _keeps_zeros(op: Op) -> bool:
    """A move of the silence before the signal is silence, so that the partial sums start from zero."""
    return isinstance(op, Reshape | Transpose | Window) or (isinstance(op, Pad) and op.value == 0)


def _sole_history(wire: Wire, readers: Readers) -> bool:
    """Whether `wire` only puts history, zero at first, before a pulse, and nothing else needs that history."""
    if not isinstance(wire.op, Delay) or wire.op.delay or wire.op.fill != 0 or len(readers[wire]) > 1:
        return False
    return sum(bool(node and isinstance(node.op, Delay)) for node in readers[wire.node.inputs[0]]) == 1


def _pays(found: _Convolution, output: Wire) -> bool:
    """Compares the elements that each form moves in a step."""
    source, overlap = found.history.inputs[0], found.delay.overlap
    pulse = source.shape[found.window.axis]
    wide, narrow = (math.prod(wire.shape) // pulse for wire in (source, output))
    ring, sums = (2 * pulse + overlap) * wide, (found.window.size * pulse + 2 * overlap) * narrow
    return overlap > pulse and overlap * wide >= _LEAST_HISTORY and 2 * sums <= ring


def _overlap_added(graph: Graph, op: Einsum, found: _Convolution, x: Wire, weights: Wire) -> Wire:
    x = graph.unsqueeze(x, found.window.axis + 1)
    for node in found.moves:
        x = graph.add(node.op, x)
    position, tap = op.left[found.position], op.left[found.tap]
    # The last tap meets the newest frame, so it is the first to be due.
    equation = f"{op.left.replace(tap, '')},{op.right}->{op.result.replace(position, position + tap)}"
    products = graph.einsum(equation, graph.squeeze(x, found.tap), graph.flip(weights, op.right.index(tap)))
    axis = op.result.index(position)
    sums = graph.overlap_add(products, axis, 1, found.window.dilation)
    return graph.add(DeconvDelay(axis, found.delay.overlap), sums)
