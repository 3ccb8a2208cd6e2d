"""Ops whose elements depend on the others of their row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pulsejit.graph.composite.base import Composite
from pulsejit.graph.compute import Reduce
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import DOUBLE, Axes, AxisOp, Fact, Op
from pulsejit.graph.wires import Wire

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph


@dataclass(frozen=True)
class Softmax(AxisOp, Composite):
    def expand(self, graph: "Graph", x: Wire) -> Wire:
        weights = graph.map("exp", x - graph.add(Reduce("max", (self.axis,)), x))
        return weights / graph.add(Reduce("sum", (self.axis,)), weights)


@dataclass(frozen=True)
class CumSum(AxisOp, Composite):
    """Running sums. Floats are summed in float64, so that long streams keep their precision."""

    reverse: bool = False

    def expand(self, graph: "Graph", x: Wire) -> Wire:
        wide = DOUBLE if x.dtype.kind == "f" else x.dtype
        frames = graph.move_axis(x, self.axis, 0)

        def body(inner: "Graph", total: Wire, frame: Wire) -> list[Wire]:
            total = total + inner.cast(frame, wide)
            return [total, inner.cast(total, x.dtype)]

        _, sums = graph.loop(body, [graph.full(frames.shape[1:], 0, wide)], [frames], reverse=self.reverse)
        return graph.move_axis(sums, 0, self.axis)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        flipped = (self.axis,) * self.reverse
        return np.flip(
            np.cumsum(np.flip(x, flipped), self.axis, DOUBLE if x.dtype.kind == "f" else None), flipped
        )


@dataclass(frozen=True)
class DiagGather(Composite):
    """y[.., i, j] = x[.., i, offset + j - i] for j below `width`, and zero out of range."""

    offset: Dim
    width: Dim

    def expand(self, graph: "Graph", x: Wire) -> Wire:
        rows, columns = x.shape[-2:]
        index = graph.range(self.offset, self.width) - graph.unsqueeze(graph.range(0, rows), 1)
        inside = (index >= 0) & (index < graph.dim_value(columns))
        index = graph.with_rank(graph.where(inside, index, 0), x.rank)
        return graph.where(inside, graph.take(x, index, -1), 0)

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        labels = (*range(inputs[0].rank - 2), None, None)
        return Axes((labels,), (labels,))

    def batched(self) -> Op:
        return self
