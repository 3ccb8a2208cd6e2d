"""Writing to the places that indices give."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.composite.base import Composite
from pulsejit.graph.compute import REDUCTIONS, neutral
from pulsejit.graph.op import INT, Fact
from pulsejit.graph.wires import Wire

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph

KIND_OF_REDUCTION = {function: kind for kind, function in REDUCTIONS.items()}
SCATTER_REDUCTIONS = ("none", *KIND_OF_REDUCTION)


@dataclass(frozen=True)
class Scatter(Composite):
    """A copy of x in which x[c0, c1, ..] = updates, as in NumPy. The inputs are x, updates, c0, c1, ..

    The coordinates have one shape, and negative ones count from the end. With a `reduction` of "add", "mul",
    "max" or "min", each update is combined with what is there. With "none", the last update of a place stays.

    The expansion serves any indices. `passes/simplify/scatters.py` has better forms for regular ones.
    """

    reduction: str = "none"

    def infer(self, x: Fact, updates: Fact, *coordinates: Fact) -> Fact:
        if self.reduction not in SCATTER_REDUCTIONS:
            raise ModelError(f"a scatter's reduction {self.reduction!r} is not one of {SCATTER_REDUCTIONS}")
        if not 0 < len(coordinates) <= x.rank or set(coordinates) != {Fact(INT, coordinates[0].shape)}:
            raise ModelError(f"the coordinates {', '.join(map(str, coordinates))} do not fit {x}")
        wanted = Fact(x.dtype, coordinates[0].shape + x.shape[len(coordinates) :])
        alike = (updates.dtype, updates.rank) == (wanted.dtype, wanted.rank)
        if not alike or not all(map(dims.may_match, updates.shape, wanted.shape)):
            raise ModelError(f"a scatter into {x} takes updates of {wanted}, not {updates}")
        return Fact(x.dtype, x.shape)

    def evaluate(self, x: np.ndarray, updates: np.ndarray, *coordinates: np.ndarray) -> np.ndarray:
        result = x.copy()
        if self.reduction == "none":
            result[coordinates] = updates
        else:
            combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
            combine[self.reduction].at(result, coordinates, updates)
        return result

    def expand(self, graph: "Graph", x: Wire, updates: Wire, *coordinates: Wire) -> Wire:
        if 0 in coordinates[0].shape:
            return x
        depth = len(coordinates)
        index = graph.reshape(graph.flat_index(coordinates, x.shape[:depth]), [-1])
        rows = graph.merge_axes(x, 0, depth)
        updates = graph.reshape(updates, (*index.shape, *rows.shape[1:]))
        known = graph.constant_value(index)
        if known is not None and isinstance(rows.shape[0], int):
            return graph.reshape(self._by_table(graph, rows, known, updates), x.shape)
        return graph.reshape(self.by_comparison(graph, rows, index, updates), x.shape)

    def _by_table(self, graph: "Graph", x: Wire, index: np.ndarray, updates: Wire) -> Wire:
        """For constant indices: each row of `x` gathers its update."""
        rows, order = x.shape[0], np.argsort(index, kind="stable")
        hit, first, counts = np.unique(index[order], return_index=True, return_counts=True)
        # With a reduction, each round applies one more of the updates that share a row.
        rounds = [counts - 1] if self.reduction == "none" else range(counts.max())
        limits.require(
            "the size of a scatter's tables", len(rounds) * rows * INT.itemsize, limits.TENSOR_BYTES
        )
        for number in rounds:
            source = np.full(rows, -1)
            source[hit[number < counts]] = order[(first + number)[number < counts]]
            new = graph.gather(updates, np.maximum(source, 0), 0)
            new = new if self.reduction == "none" else graph.map(self.reduction, x, new)
            x = graph.where(graph.along(source >= 0, 0, x.rank), new, x)
        return x

    def by_comparison(self, graph: "Graph", x: Wire, index: Wire, updates: Wire) -> Wire:
        """For computed indices: each row of `x` compares its number with all of them.

        All three may begin with the same batch axes. The rows, the indices and the updates are on the next.
        """
        axis = index.rank - 1
        rows = graph.unsqueeze(graph.range(0, x.shape[axis]), 1)
        hits = graph.map("equal", rows, graph.unsqueeze(index, axis))  # [.., row, update]
        hits = graph.unsqueeze(hits, *range(hits.rank, x.rank + 1))
        if self.reduction == "none":
            numbers = graph.along(graph.range(0, index.shape[axis]), axis + 1, hits.rank)
            last = graph.reduce("max", graph.where(hits, numbers, -1), [axis + 1], keepdims=False)
            new = graph.take(updates, graph.clip(last, 0, graph.dim_value(index.shape[axis] - 1)), axis)
            return graph.where(last >= 0, new, x)
        kind = KIND_OF_REDUCTION[self.reduction]
        terms = graph.where(hits, graph.unsqueeze(updates, axis), neutral(kind, x.dtype))
        return graph.map(self.reduction, x, graph.reduce(kind, terms, [axis + 1], keepdims=False))
