"""Products as ONNX has them: a Conv where weights slide over windows, and otherwise a MatMul."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pulsejit.export.onnx.layer import Layer
from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import Einsum
from pulsejit.graph.movement import Pad, Reshape, Transpose, Window
from pulsejit.graph.op import FLOAT, Fact
from pulsejit.graph.wires import has_op
from pulsejit.passes.optimize.convolutions import axes_after

_FEW_ROWS = 16  # up to which weights are better on the right of a product, where they are packed once


class _Factor(NamedTuple):
    """An operand of a product, with a label for each axis."""

    wire: Wire
    labels: str

    @classmethod
    def of(cls, x: Wire, labels: str) -> "_Factor":
        """The operand from before any transposes."""
        while isinstance(op := x.op, Transpose):
            x, labels = x.node.inputs[0], "".join(labels[op.order.index(axis)] for axis in range(x.rank))
        return cls(x, labels)

    def varying(self) -> list[str]:
        return [label for label, extent in zip(self.labels, self.wire.shape) if extent != 1]


def _matrix(graph: Graph, factor: _Factor, groups: Sequence[Sequence[str]]) -> Wire:
    """The factor with one axis per group of labels. Axes in no group are summed."""
    x, labels = factor
    grouped = [labels.index(label) for group in groups for label in group]
    others = [axis for axis in range(x.rank) if axis not in grouped]
    shape = [math.prod(x.shape[labels.index(label)] for label in group) for group in groups]
    x = graph.reduce("sum", x, [axis for axis in others if x.shape[axis] != 1])
    return reshaped(graph, graph.transpose(x, _with_units(grouped, others)), shape)


def _with_units(order: Sequence[int], units: Sequence[int]) -> list[int]:
    """A full order of axes in which those of extent 1 stay where they are."""
    result = list(order)
    for axis in units:
        result.insert(axis, axis)
    return result


def reshaped(graph: Graph, x: Wire, shape: Sequence[int]) -> Wire:
    """In one node, where the builder would use one per group of axes."""
    return x if x.shape == tuple(shape) else graph.add(Reshape(0, x.rank, tuple(shape)), x)


def as_matmul(graph: Graph, op: Einsum, a: Wire, b: Wire) -> Wire:
    extents = op.extents(a.fact, b.fact)
    factors = _Factor.of(a, op.left), _Factor.of(b, op.right)
    weights, data = sorted(factors, key=lambda factor: factor.wire.value is None)
    result = [label for label in op.result if extents[label] != 1]
    shared = [label for label in data.varying() if label in weights.varying()]
    batch = [label for label in result if label in shared]
    summed = [label for label in shared if label not in result]
    rows = [label for label in result if label not in weights.varying()]
    columns = [label for label in result if label not in data.varying()]
    left, right = data, weights
    if math.prod(extents[label] for label in rows) >= _FEW_ROWS and result[-1] not in columns:
        left, right, rows, columns = weights, data, columns, rows
    outer = [batch] if batch else []
    product = graph.matmul(
        _matrix(graph, left, [*outer, rows, summed]), _matrix(graph, right, [*outer, summed, columns])
    )
    return _as_result(graph, product, batch + rows + columns, op, extents)


def as_convolution(graph: Graph, op: Einsum, windows: Wire, weights: Wire) -> Wire | None:
    """If the first operand is windows that the second slides over, to more than one position."""
    chain: list[Node] = []
    x = windows
    while isinstance(x.op, Reshape | Transpose | Window | Pad):
        chain.insert(0, x.node)
        x = x.node.inputs[0]
    slides: dict[Node[Window], tuple[str, str]] = {}  # the labels of each window's positions and taps
    for index, node in enumerate(chain):
        if has_op(node, Window) and (axes := axes_after(node.op, chain[index + 1 :])):
            position, tap = (op.left[axis] for axis in axes)
            sums_taps = tap not in op.result and dict(zip(op.right, weights.shape)).get(tap) == node.op.size
            if sums_taps and position in op.result and position not in op.right:
                slides[node] = position, tap
    extents = op.extents(windows.fact, weights.fact)
    positions, taps = ([labels[side] for labels in slides.values()] for side in (0, 1))
    if windows.dtype != FLOAT or len(slides) > 3 or all(extents[label] == 1 for label in positions):
        return None
    for node in chain:  # the same moves, on the signal itself in place of its windows
        x = (
            graph.unsqueeze(x, node.op.axis + 1)
            if has_op(node, Window) and node in slides
            else graph.add(node.op, x)
        )

    data, kernel = _Factor.of(x, op.left), _Factor.of(weights, op.right)
    result = [label for label in op.result if extents[label] != 1 and label not in positions]
    shared = [label for label in data.varying() if label in kernel.varying()]
    groups = [label for label in shared if label in result]
    summed = [label for label in shared if label not in result]
    batch = [label for label in result if label not in kernel.varying()]
    channels = [label for label in result if label not in data.varying()]
    sizes = [
        math.prod(extents[label] for label in labels) for labels in (batch, groups + channels, *positions)
    ]
    layer = Layer.of(
        "Conv",
        Fact(FLOAT, tuple(sizes)),
        group=math.prod(extents[label] for label in groups),
        strides=tuple(node.op.stride for node in slides),
        dilations=tuple(node.op.dilation for node in slides),
    )
    (y,) = graph.add(
        layer,
        _matrix(graph, data, [batch, groups + summed, *positions]),
        _matrix(graph, kernel, [groups + channels, summed, *taps]),
    )
    return _as_result(graph, y, batch + groups + channels + positions, op, extents)


def _as_result(graph: Graph, y: Wire, labels: list[str], op: Einsum, extents: Mapping[str, int]) -> Wire:
    """`y` has the axes of these labels, some of them merged, and lacks some of extent 1."""
    y = reshaped(graph, y, [extents[label] for label in labels])
    y = graph.transpose(y, [labels.index(label) for label in op.result if label in labels])
    return reshaped(graph, y, [extents[label] for label in op.result])
