"""Finding convolutions again once they are primitives: a `Window`, some moves, and a product with weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pulsejit.graph import Graph, Node, Op, Wire
from pulsejit.graph.compute import Einsum
from pulsejit.graph.movement import Pad, Reshape, Transpose, Window
from pulsejit.graph.op import FLOAT

Readers = Mapping[Wire, list[Node | None]]


@dataclass(frozen=True)
class Convolution:
    """One axis along which a product slides its weights, an element at a time."""

    source: Wire  # what the window slides over
    window: Window
    moves: tuple[Op, ...]  # from the window to the product; they leave the window's two axes alone
    product: Einsum
    position: str  # the product's labels for those two axes
    tap: str

    def moved(self, graph: Graph, windows: Wire) -> Wire:
        """Something in place of the window's output, as the product's first operand."""
        for op in self.moves:
            windows = graph.add(op, windows)
        return windows

    def without_taps(self, graph: Graph, x: Wire) -> tuple[Wire, str]:
        """Frames that are not windowed, moved as the product's first operand is, and the labels of their axes."""
        labels = self.product.left
        moved = self.moved(graph, graph.unsqueeze(x, self.window.axis + 1))
        return graph.squeeze(moved, labels.index(self.tap)), labels.replace(self.tap, "")


def convolutions(node: Node, readers: Readers) -> Iterator[Convolution]:
    """One for each axis of stride 1, the earliest window first, if `node` is such a product."""
    if not isinstance(node.op, Einsum):
        return
    wire, weights = node.inputs
    if weights.value is None or wire.dtype != FLOAT:
        return
    chain: list[Node] = []
    while _keeps_zeros(wire.op) and len(readers[wire]) == 1:
        chain.insert(0, wire.node)
        wire = wire.node.inputs[0]
    taps = dict(zip(node.op.right, weights.shape))
    for index, start in enumerate(chain):
        window, moves = start.op, chain[index + 1 :]
        if isinstance(window, Window) and window.stride == 1 and (axes := axes_after(window, moves)):
            position, tap = (node.op.left[axis] for axis in axes)
            sums_taps = taps.get(tap) == window.size and tap not in node.op.result
            keeps_positions = position in node.op.result and position not in taps
            if sums_taps and keeps_positions and np.isfinite(weights.value).all():
                ops = tuple(move.op for move in moves)
                yield Convolution(start.inputs[0], window, ops, node.op, position, tap)


def is_quantised(weights: Wire) -> bool:
    """Sums of small whole numbers are exact, and their weights narrow. Transforming them would lose both."""
    return weights.value is not None and bool((np.rint(weights.value) == weights.value).all())


def _keeps_zeros(op: Op) -> bool:
    """Such a move gives the same result before or after a weighted sum along another axis."""
    return isinstance(op, Reshape | Transpose | Window) or (isinstance(op, Pad) and op.value == 0)


def axes_after(window: Window, moves: list[Node]) -> list[int] | None:
    """Where the window's two axes end up; None if a move touches either."""
    axes = [window.axis, window.axis + 1]
    for node in moves:
        (before,), (after,) = node.axes()
        if any(before[axis] is None for axis in axes):
            return None
        axes = [after.index(before[axis]) for axis in axes]
    return axes
