"""The arithmetic of quantised models, for every reader.

A quantised tensor holds integers that stand for `(integer - zero) * scale`. A reader dequantises an op's operands,
wires the float op, and quantises its result. Then it calls `scale_after_products` once, which moves the scales
behind each convolution and matrix product:

    (a * scale_a) @ (w * scale_w)   becomes   (a @ w) * (scale_a * scale_w)

The product then sums whole numbers, which float32 does exactly and so in any order. That matters, because the next
rounding would turn a difference in the last place into a whole unit of the grid. The weights also stay whole
numbers, which a kernel can see from their values and store narrowly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from pulsejit.errors import ModelError
from pulsejit.graph import Composite, Fact, Graph, Node, Op, Wire
from pulsejit.graph.composite import Conv, Deconv
from pulsejit.graph.compute import Einsum, Elementwise, Map
from pulsejit.graph.movement import REARRANGING, Pad, Slice
from pulsejit.graph.op import FLOAT, Labels
from pulsejit.graph.scan import Scan
from pulsejit.graph.wires import WireLike


@dataclass(frozen=True)
class _Scaled(Elementwise, Composite):
    """`units * scale`, where `units` counts from the zero point. It lasts only until `scale_after_products`."""

    def infer(self, units: Fact, scale: Fact) -> Fact:
        return Map("mul").infer(units, scale)

    def expand(self, graph: Graph, units: Wire, scale: Wire) -> Wire:
        return units * scale


@dataclass(frozen=True)
class _Stored(Elementwise, Composite):
    """`units + zero` as an integer. Dequantising it goes back to `units`, and so skips both conversions."""

    dtype: np.dtype

    def infer(self, units: Fact, zero: Fact) -> Fact:
        return Fact(self.dtype, Map("add").infer(units, zero).shape)

    def expand(self, graph: Graph, units: Wire, zero: Wire) -> Wire:
        return graph.cast(units + zero, self.dtype)


@dataclass(frozen=True)
class Grid:
    """The numbers `(q - zero) * scale`, for the integers q from `low` to `high`.

    A `scale` or `zero` that is a vector lies along `axis`. Any other broadcasts as in NumPy.
    """

    scale: WireLike
    zero: WireLike = 0
    low: float = -np.inf
    high: float = np.inf
    axis: int | None = None

    @classmethod
    def of(cls, dtype: DTypeLike, scale: WireLike, zero: WireLike = 0, axis: int | None = None) -> Self:
        """The grid that fills an integer type."""
        if np.dtype(dtype).kind not in "iu":
            raise ModelError(f"only integers can hold a quantised signal, not {np.dtype(dtype)}")
        limits = np.iinfo(np.dtype(dtype).name)
        return cls(scale, zero, limits.min, limits.max, axis)

    def dequantize(self, q: Wire) -> Wire:
        graph, zero = q.graph, self._against(self.zero, q)
        if isinstance(q.op, _Stored):
            units, old_zero = q.node.inputs
            units = units if old_zero is zero else units + (old_zero - zero)
        else:
            units = graph.cast(q, FLOAT)
            units = units if zero.value is not None and not zero.value.any() else units - zero
        return graph.add(_Scaled(), units, self._against(self.scale, q))

    def quantize(self, x: Wire, dtype: DTypeLike) -> Wire:
        """The integers of the nearest numbers of the grid; halves go to the even one."""
        return x.graph.add(_Stored(np.dtype(dtype)), self._nearest(x), self._against(self.zero, x))

    def snap(self, x: Wire) -> Wire:
        """The nearest numbers of the grid, as floats."""
        return x.graph.add(_Scaled(), self._nearest(x), self._against(self.scale, x))

    def _nearest(self, x: Wire) -> Wire:
        graph, zero = x.graph, self._against(self.zero, x)
        rounded = graph.map("round", graph.cast(x, FLOAT) / self._against(self.scale, x))
        return graph.clip(rounded, self.low - zero, self.high - zero)

    def _against(self, parameter: WireLike, x: Wire) -> Wire:
        """A scale or a zero point as floats of the rank of `x`."""
        graph = x.graph
        wire = graph.wire(parameter, FLOAT)
        wire = graph.cast(wire, FLOAT) if wire.value is None else graph.const(wire.value, FLOAT)
        if wire.value is not None and wire.value.size and (wire.value == wire.value.flat[0]).all():
            wire = graph.const(wire.value.flat[0])
        elif all(extent == 1 for extent in wire.shape):
            wire = graph.reshape(wire, ())
        if wire.rank == 1 and self.axis is not None:
            return graph.along(wire, self.axis, x.rank)
        return graph.with_rank(wire, x.rank)


class _Factors(NamedTuple):
    """A wire as `units * scale`. Both have its rank."""

    units: Wire
    scale: Wire


def scale_after_products(graph: Graph) -> Graph:
    """An equal graph of ordinary ops, in which products take the whole numbers and are scaled afterwards."""
    return graph.rebuild(_Scaling().translate).rebuild() if _is_quantised(graph) else graph


def _is_quantised(graph: Graph) -> bool:
    ops = [node.op for node in graph.nodes]
    return any(
        _is_quantised(op.body) if isinstance(op, Scan) else isinstance(op, _Scaled | _Stored) for op in ops
    )


class _Scaling:
    """Follows each dequantised wire of the new graph, through moves, to the ops that read it."""

    def __init__(self) -> None:
        self.on_grid: dict[Wire, _Factors] = {}  # dequantised tensors
        self.exact: dict[Wire, _Factors] = {}  # those, and the products of two of them

    def translate(self, graph: Graph, node: Node, inputs: list[Wire]) -> Wire | Sequence[Wire] | None:
        op = node.op
        if isinstance(op, _Scaled):
            return self._dequantised(_Factors(*inputs))
        if isinstance(op, _Stored):
            return op.expand(graph, *inputs)
        if isinstance(op, Scan):
            return self._loop(graph, op, inputs)
        if isinstance(op, Einsum | Conv | Deconv):
            return self._product(graph, node, inputs)
        if op == Map("add"):
            return self._sum(*inputs)
        keeps_zeros = isinstance(op, REARRANGING) or (isinstance(op, Pad) and op.value == 0)
        return (
            self._moved(graph, node, self.on_grid[inputs[0]])
            if keeps_zeros and inputs[0] in self.on_grid
            else None
        )

    def _dequantised(self, factors: _Factors) -> Wire:
        wire = factors.units * factors.scale
        self.on_grid[wire] = self.exact[wire] = factors
        return wire

    def _moved(self, graph: Graph, node: Node, factors: _Factors) -> Wire | None:
        op, axes = node.op, node.axes()
        scale = _placed(factors.scale, axes.inputs[0], axes.outputs[0])
        if scale is None and isinstance(op, Slice):
            scale = graph.add(op, factors.scale)
        return scale and self._dequantised(_Factors(graph.add(op, factors.units), scale))

    def _product(self, graph: Graph, node: Node, inputs: Sequence[Wire]) -> Wire | None:
        labels, result_labels = _product_labels(node)
        operands, scales = list(inputs), []
        for index, wire in enumerate(inputs):
            factors = self.on_grid.get(wire)
            if factors and (scale := _placed(factors.scale, labels[index], result_labels)):
                operands[index] = factors.units
                scales.append(scale)
        if not scales:
            return None
        total = graph.add(node.op, *operands)
        if len(scales) == 1:
            return total * scales[0]
        factors = _Factors(total, scales[0] * scales[1])
        self.exact[result := total * factors.scale] = factors
        return result

    def _sum(self, a: Wire, b: Wire) -> Wire | None:
        """As a difference, because native code may fuse a product into a sum at one pulse and not at another."""
        if b not in self.exact:
            a, b = b, a
        return a - self.exact[b].units * -self.exact[b].scale if b in self.exact else None

    def _loop(self, graph: Graph, op: Scan, inputs: Sequence[Wire]) -> Sequence[Wire]:
        """Weights enter the loop as whole numbers, and their scales become constants of its body."""
        body, ports, operands = Graph(), [], list(inputs)
        for index, (name, port) in enumerate(op.body.inputs.items()):
            ports.append(body.input(name, port.shape, port.dtype))
            factors = self.on_grid.get(inputs[index]) if index >= op.carries + op.scanned else None
            if factors and (scale := graph.constant_value(factors.scale)) is not None:
                operands[index] = graph.broadcast(factors.units, inputs[index].shape)
                ports[-1] = body.add(_Scaled(), ports[-1], body.const(scale))
        wires = body.replay(op.body, dict(zip(op.body.inputs.values(), ports)))
        body.outputs = {name: wires[wire] for name, wire in op.body.outputs.items()}
        return graph.add(replace(op, body=scale_after_products(body)), *operands)


def _product_labels(node: Node) -> tuple[Sequence[Labels], Labels]:
    """As `Op.axes`, for the operands and the result. In a convolution, only the output channels are labelled."""
    op: Op = node.op
    if not isinstance(op, Conv | Deconv):
        axes = node.axes()
        return axes.inputs, axes.outputs[0]
    rank = node.outputs[0].rank

    def only(channels: int | None) -> Labels:
        return tuple(0 if axis == channels else None for axis in range(rank))

    weights_axis = 0 if isinstance(op, Conv) else 1 if op.groups == 1 else None
    return [only(None), only(weights_axis)], only(1)


def _placed(scale: Wire, labels: Labels, result_labels: Labels) -> Wire | None:
    """An operand's scale with the axes of the result; None if it varies along an axis that is lost."""
    graph = scale.graph
    varying = [axis for axis, extent in enumerate(scale.shape) if extent != 1]
    if any(labels[axis] is None or labels[axis] not in result_labels for axis in varying):
        return None
    places = [result_labels.index(labels[axis]) for axis in varying]
    bare = graph.squeeze(scale, *(axis for axis in range(scale.rank) if axis not in varying))
    bare = graph.transpose(bare, map(places.index, sorted(places)))
    return graph.unsqueeze(bare, *(axis for axis in range(len(result_labels)) if axis not in places))
