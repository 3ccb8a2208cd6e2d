"""Convolutions with fewer multiplications, by the method of Toom and Cook, which Winograd's is a case of.

`m` outputs of a filter with `g` taps take `m * g` multiplications as written, but only `m + g - 1` if the
filter and a tile of that many inputs are first turned into the values of polynomials at as many points:

    inputs   | 0 1 2 3 4 5 |  ->  6 values  --+
    taps     | 0 1 2 |        ->  6 values  --+-- 6 products, not 12  ->  outputs | 0 1 2 3 |

The weights are turned at compile time. An input is turned once for all output channels, and an output is turned
back once for all input channels, so with many channels the turning costs little. A longer filter is cut into
groups of `m` taps, each of which meets the same turned inputs, one tile further on.
"""

import math
import string
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.op import FLOAT
from pulsejit.graph.pulsed import PulsePad
from pulsejit.graph.timing import Timing
from pulsejit.passes.optimize import convolution_costs as costs
from pulsejit.passes.optimize.convolutions import Convolution, convolutions, is_quantised

# Up to here, the result errs by at most about three times as much as the plain float32 sum does.
_MOST_POINTS = 8


@dataclass(frozen=True)
class _Tiling:
    outputs: int  # of one tile
    taps: int  # in one group
    groups: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    def values(self, count: int) -> np.ndarray:
        """[point, count]: from a polynomial's `count` coefficients to its values.

        The points are tangents of evenly spaced angles, infinity among them, which keeps rounding errors small.
        Each row is scaled by a power of the cosine, so that it stays finite.
        """
        angles = np.pi * np.arange(self.points)[:, None] / self.points
        powers = np.arange(count)
        return np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]

    def turned_weights(self, weights: np.ndarray, axis: int) -> np.ndarray:
        """With [group, point] in place of the taps at `axis`."""
        taps = np.moveaxis(weights, axis, -1)
        widths = [*[(0, 0)] * (taps.ndim - 1), (0, self.groups * self.taps - taps.shape[-1])]
        grouped = np.pad(taps, widths).reshape(*taps.shape[:-1], self.groups, self.taps)
        return np.moveaxis((grouped @ self.values(self.taps).T).astype(FLOAT), (-2, -1), (axis, axis + 1))


def use_toom_cook(graph: Graph) -> Graph:
    """For a pulsed graph whose wires still have their timings."""
    readers, fetch = graph.readers(), costs.weight_fetch(graph)
    chosen: dict[Node, tuple[Convolution, _Tiling]] = {}
    for node in graph.live_nodes():
        options = [
            (_cost(node, found, tiling, fetch), found, tiling)
            for found in convolutions(node, readers)
            for tiling in _tilings(found.window.size)
        ]
        if options and node.outputs[0].timing and not is_quantised(node.inputs[1]):
            cost, found, tiling = min(options, key=lambda option: option[0])
            if cost * costs.LEAST_GAIN < _plain_cost(node, fetch):
                chosen[node] = found, tiling
    if not chosen:
        return graph
    windowed: dict[Wire, Wire] = {}  # what each node reads first, in the new graph

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        windowed.update(zip(node.inputs[:1], inputs))
        if node not in chosen:
            return None
        found, tiling = chosen[node]
        return _rewritten(target, node, found, tiling, windowed[found.source])

    return graph.rebuild(translate)


def _tilings(size: int) -> Iterator[_Tiling]:
    for outputs in range(2, _MOST_POINTS):
        for taps in {size, min(size, outputs)}:
            if taps > 1 and outputs + taps - 1 <= _MOST_POINTS:
                yield _Tiling(outputs, taps, -(-size // taps))


def _plain_cost(node: Node, fetch: float) -> float:
    return costs.product(math.prod(costs.extents(node).values()), fetch * math.prod(node.inputs[1].shape))


def _cost(node: Node, found: Convolution, tiling: _Tiling, fetch: float) -> float:
    extents, window = costs.extents(node), found.window
    positions = extents[found.position]
    tiles = -(-positions // (tiling.outputs * window.dilation)) * window.dilation
    growth = tiling.groups * tiling.points / window.size
    product = costs.product(
        math.prod(extents.values()) * growth * tiles / positions,
        fetch * math.prod(node.inputs[1].shape) * growth,
    )
    channels_in = math.prod(found.source.shape) / found.source.shape[window.axis]
    channels_out = math.prod(node.outputs[0].shape) / positions
    values_in = channels_in * tiling.points * (tiles + (tiling.groups - 1) * window.dilation)
    values_out = channels_out * tiling.points * tiles
    turning = costs.TURNING * (values_in * tiling.points + values_out * tiling.outputs)
    return (
        product
        + turning
        + costs.STORE * (values_in + values_out + math.prod(found.source.shape))
        + costs.SETUP
    )


def _without_junk(graph: Graph, x: Wire, found: Convolution, timing: Timing) -> Wire:
    """Zero the frames that no real output reads. A tile mixes its frames' rounding errors, and junk may be huge."""
    length = None if timing.length is None else dims.dim(timing.length + found.window.span - 1)
    return graph.add(PulsePad(found.window.axis, timing.pulse, timing.delay, length), x)


def _nan_where_due(graph: Graph, x: Wire, found: Convolution) -> Wire:
    """To add to the result: NaN for the outputs that read a value that is not finite, and zero for the others.

    The tiles get zero in place of such a value, since they would spread it to outputs that do not read it.
    """
    op, window = found.product, found.window
    marks = found.moved(graph, graph.unsqueeze(x - x, window.axis + 1))
    summed = [axis for axis, label in enumerate(op.left) if label not in op.result]
    marks, labels = graph.reduce("sum", marks, summed, keepdims=False), [c for c in op.left if c in op.result]
    place = labels.index(found.position)
    marks = graph.window(marks, place, window.size, 1, window.dilation)
    marks = graph.reduce("sum", marks, [place + 1], keepdims=False)
    marks = graph.transpose(marks, [labels.index(label) for label in op.result if label in labels])
    return graph.unsqueeze(marks, *(axis for axis, label in enumerate(op.result) if label not in labels))


def _along(graph: Graph, matrix: np.ndarray, x: Wire, axis: int) -> Wire:
    """Multiply one axis of `x` by a matrix, [new, old]."""
    labels = string.ascii_lowercase[: x.rank]
    return graph.einsum(f"{labels},Z{labels[axis]}->{labels.replace(labels[axis], 'Z')}", x, matrix)


def _rewritten(graph: Graph, node: Node, found: Convolution, tiling: _Tiling, x: Wire) -> Wire:
    """A dilated convolution is `dilation` plain ones, interleaved. Those are called phases here."""
    op, axis, phases = found.product, found.window.axis, found.window.dilation
    place, timing, weights = op.result.index(found.position), node.outputs[0].timing, node.inputs[1].value
    assert timing and weights is not None
    positions = node.outputs[0].shape[place]
    tiles = dims.ceildiv(positions, tiling.outputs * phases)
    if timing.axis == place:
        x = _without_junk(graph, x, found, timing)
    marks = _nan_where_due(graph, x, found)
    x = graph.where(graph.map("abs", x) < np.inf, x, 0)

    frames = (tiles + tiling.groups - 1) * tiling.outputs + tiling.taps - 1
    x = graph.split_axis(graph.pad(x, axis, 0, frames * phases - x.shape[axis]), axis, frames, phases)
    x = graph.move_axis(graph.window(x, axis, tiling.points, tiling.outputs), axis + 1, axis + 2)
    x = _along(graph, np.linalg.inv(tiling.values(tiling.points)).T, x, axis + 2)  # [tile, phase, point]
    x = graph.window(
        graph.merge_axes(x, axis), axis, tiling.groups, 1, phases
    )  # [tile * phase, group, point]
    x = found.moved(graph, graph.merge_axes(x, axis + 1))
    x = graph.split_axis(x, op.left.index(found.tap), tiling.groups, tiling.points)

    point = next(label for label in string.ascii_letters if label not in op.left + op.right)
    operands = f"{op.left},{op.right}".replace(found.tap, found.tap + point)
    result = op.result.replace(found.position, found.position + point)
    y = graph.einsum(f"{operands}->{result}", x, tiling.turned_weights(weights, op.right.index(found.tap)))

    y = graph.move_axis(graph.split_axis(y, place, tiles, phases), place + 2, place + 1)
    y = _along(graph, tiling.values(tiling.outputs).T, y, place + 1)  # [tile, output, phase]
    return graph.slice(graph.merge_axes(y, place, 3), place, 0, positions) + marks
