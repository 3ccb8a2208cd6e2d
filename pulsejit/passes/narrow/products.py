"""The products of a signal and constant weights, in a graph and in the bodies of its loops."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pulsejit.graph import Graph, Node, Op, Wire
from pulsejit.graph.compute import Einsum
from pulsejit.graph.movement import Reshape, Transpose, Window
from pulsejit.graph.op import FLOAT
from pulsejit.graph.scan import Scan


class Source(NamedTuple):
    """A product's signal is `wire` after some `moves`, which leave its packed `axis` alone."""

    wire: Wire
    axis: int
    moves: tuple[Op, ...]

    @property
    def size(self) -> int:
        return math.prod(map(int, self.wire.shape))

    def moved(self, wire: Wire) -> Wire:
        """The same moves, on a wire that differs only in its extent along the axis."""
        for move in self.moves:
            wire = wire.graph.add(move, wire)
        return wire


@dataclass(frozen=True, eq=False)
class Product:
    """`op` takes the signal on its left, and the weights on its right."""

    name: str  # the same in every process and for every machine, given the same pulsed graph
    op: Einsum
    signal: Wire
    weights: np.ndarray
    results: int
    repeats: int  # in a step, by the loops around it

    @property
    def summed_axes(self) -> tuple[int, ...]:
        """Of the weights."""
        return tuple(axis for axis, label in enumerate(self.op.right) if label not in self.op.result)

    @property
    def depth(self) -> int:
        """The terms of each sum."""
        return math.prod(self.weights.shape[axis] for axis in self.summed_axes)

    @property
    def packed_axis(self) -> int:
        """The longest summed axis of the weights, along which terms share a word."""
        return max(self.summed_axes, key=self.weights.shape.__getitem__)

    @property
    def run(self) -> int:
        """The terms along the packed axis."""
        return self.weights.shape[self.packed_axis]

    @cached_property
    def source(self) -> Source:
        """Where the signal is smallest. A convolution's is thus packed once, and not once for each tap."""
        found = [Source(self.signal, self.op.left.index(self.op.right[self.packed_axis]), ())]
        while isinstance(found[-1].wire.op, Reshape | Transpose | Window):
            wire, axis, moves = found[-1]
            axes = wire.node.axes()
            if (label := axes.outputs[0][axis]) is None or not wire.node.inputs[0].fact.concrete:
                break
            found.append(Source(wire.node.inputs[0], axes.inputs[0].index(label), (wire.op, *moves)))
        return min(reversed(found), key=lambda source: source.size)

    def per_channel(self, graph: Graph, values: np.ndarray) -> Wire:
        """An array like the weights, but of extent 1 along the summed axes, to broadcast against the result."""
        kept = [label for label in self.op.right if label in self.op.result]
        order = [kept.index(label) for label in self.op.result if label in kept]
        new_axes = [axis for axis, label in enumerate(self.op.result) if label not in kept]
        moved = np.expand_dims(values.squeeze(self.summed_axes).transpose(order), new_axes)
        return graph.const(moved, values.dtype)


# Given a product of the old graph, and its source's wire in the new: its result, or None to leave it be.
Rewrite = Callable[[Product, Wire], Wire | None]


def products_of(graph: Graph) -> dict[Node, Product]:
    """In the order in which they run. Those of symbolic size, as in a graph of whole signals, are left out."""
    found: dict[Node, Product] = {}
    counts: Counter[str] = Counter()

    def visit(inner: Graph, repeats: int) -> None:
        for node in inner.live_nodes():
            if not all(wire.fact.concrete for wire in node.inputs):
                continue
            if isinstance(node.op, Scan):
                visit(node.op.body, repeats * int(node.inputs[node.op.carries].shape[0]))
            elif operands := _operands(node):
                counts[node.origin] += 1
                name = node.origin if counts[node.origin] == 1 else f"{node.origin}#{counts[node.origin]}"
                found[node] = Product(name, *operands, math.prod(node.outputs[0].shape), repeats)

    visit(graph, 1)
    return found


def _operands(node: Node) -> tuple[Einsum, Wire, np.ndarray] | None:
    """Only of a float32 product in which each summed axis is whole on both sides."""
    op = node.op
    if type(op) is not Einsum or node.outputs[0].dtype != FLOAT or 0 in node.outputs[0].shape:
        return None
    signal, weights = node.inputs
    if weights.value is None:
        op, signal, weights = Einsum(op.right, op.left, op.result), weights, signal
    if weights.value is None or signal.value is not None:
        return None
    left, right = (
        {label: extent for label, extent in zip(labels, wire.shape) if label not in op.result and extent != 1}
        for labels, wire in ((op.left, signal), (op.right, weights))
    )
    return (op, signal, weights.value) if left and left == right and 0 not in left.values() else None


def rewrite_products(graph: Graph, products: dict[Node, Product], rewrite: Rewrite) -> Graph:
    """An input that `rewrite` declares inside a loop becomes an input of the whole graph."""

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | Sequence[Wire] | None:
        if product := products.get(node):
            wire = inputs[node.inputs.index(product.signal)]
            for _ in product.source.moves:
                wire = wire.node.inputs[0]
            return rewrite(product, wire)
        if not isinstance(node.op, Scan):
            return None
        body = node.op.body.rebuild(translate)
        for name, wire in list(body.inputs.items())[len(inputs) :]:
            if name not in target.inputs:
                target.input(name, wire.shape, wire.dtype, body.initial[name])
            inputs.append(target.inputs[name])
        return target.add(replace(node.op, body=body), *inputs)

    return graph.rebuild(translate)
