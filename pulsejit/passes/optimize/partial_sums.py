"""A convolution with far fewer outputs than inputs remembers partial sums instead of its input.

Each new frame is multiplied by every tap at once, and the products are overlap-added into the outputs
that they belong to. The multiply-adds are the same, but no wide history is written or read back.
"""

import math

from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.pulsed import DeconvDelay, Delay
from pulsejit.graph.timing import JOINED_PULSES
from pulsejit.passes.optimize.convolutions import Convolution, Readers, convolutions

_LEAST_HISTORY = 8 << 10  # elements; a smaller one stays in the nearest cache


def keep_partial_sums(graph: Graph) -> Graph:
    readers, joined = graph.readers(), graph.notes.get(JOINED_PULSES, 1)
    sources: dict[Node, Wire] = {}  # each Delay's input, in the new graph

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        if isinstance(node.op, Delay):
            sources[node] = inputs[0]
        for found in convolutions(node, readers):
            if _has_own_history(found, readers) and _pays(found, node.outputs[0], joined):
                return _overlap_added(target, found, sources[found.source.node], inputs[1])
        return None

    return graph.rebuild(translate)


def _has_own_history(found: Convolution, readers: Readers) -> bool:
    """Whether the window slides over a pulse and just the history that it needs, zero at first and not shared."""
    wire, window = found.source, found.window
    if wire.op != Delay(window.axis, 0, window.span - 1) or len(readers[wire]) > 1:
        return False
    return sum(bool(node and isinstance(node.op, Delay)) for node in readers[wire.node.inputs[0]]) == 1


def _pays(found: Convolution, output: Wire, joined: int) -> bool:
    """Compares the elements that each form moves in a step."""
    source, overlap = found.source.node.inputs[0], found.window.span - 1
    pulse = source.shape[found.window.axis]
    wide, narrow = (math.prod(wire.shape) // pulse for wire in (source, output))
    pulse //= joined
    ring, sums = (2 * pulse + overlap) * wide, (found.window.size * pulse + 2 * overlap) * narrow
    return overlap > pulse and overlap * wide >= _LEAST_HISTORY and 2 * sums <= ring


def _overlap_added(graph: Graph, found: Convolution, x: Wire, weights: Wire) -> Wire:
    op, position, tap = found.product, found.position, found.tap
    x, labels = found.without_taps(graph, x)
    # The last tap meets the newest frame, so it is the first to be due.
    equation = f"{labels},{op.right}->{op.result.replace(position, position + tap)}"
    products = graph.einsum(equation, x, graph.flip(weights, op.right.index(tap)))
    axis = op.result.index(position)
    sums = graph.overlap_add(products, axis, 1, found.window.dilation)
    return graph.add(DeconvDelay(axis, found.window.span - 1), sums)
