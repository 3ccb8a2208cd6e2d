"""Indices that step evenly along each of their axes, which is what lets a view stand for a gather or a scatter."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy

from pulsejit.graph import Graph, dims
from pulsejit.graph.dims import Dim


def positions(shape: Sequence[Dim]) -> list[sympy.Symbol]:
    """A symbol for the position along each axis."""
    return [dims.position(f"on axis {axis}") for axis in range(len(shape))]


class Strides(NamedTuple):
    """index[i, j, ..] = offset + steps[0]*i + steps[1]*j + .., for a tensor of `shape`."""

    offset: Dim
    steps: tuple[int, ...]
    shape: tuple[Dim, ...]

    @classmethod
    def of(cls, index: Dim | None, shape: Sequence[Dim]) -> "Strides | None":
        """From the index as a formula of `positions(shape)`, if it is of this form."""
        found = None if index is None else dims.coefficients(index, positions(shape))
        return found and cls(*found, tuple(shape))

    def moving_axes(self) -> list[int]:
        return [axis for axis, step in enumerate(self.steps) if step and self.shape[axis] != 1]

    def ends(self) -> tuple[Dim, Dim]:
        """The least and the greatest index."""
        spans = [(step, step * (extent - 1)) for step, extent in zip(self.steps, self.shape)]
        down, up = (sum(span for step, span in spans if sign * step > 0) for sign in (-1, 1))
        return dims.dim(self.offset + down), dims.dim(self.offset + up)

    def from_the_front(self, extent: Dim) -> "Strides | None":
        """The same indices into an axis of `extent`, with none negative, as they are for long signals.

        None if only some count from the end, or if some never fit. `require_inside` covers short signals.
        """
        counts_back = dims.bounds(self.ends()[1], long=True)[1] < 0
        result = self._replace(offset=dims.dim(self.offset + extent)) if counts_back else self
        low, high = result.ends()
        if dims.bounds(extent - 1 - high)[1] < 0:
            return None
        return result if dims.bounds(low, long=True)[0] >= 0 else None

    def require_inside(self, graph: Graph, extent: Dim, lowest: Dim = 0) -> None:
        """Require that each index, if there is any, lies from `lowest` to below `extent`."""
        low, high = self.ends()
        for slack in (low - lowest, extent - 1 - high):
            for count in self.shape:  # with none, there is no index to be wrong
                slack = dims.maximum(slack, -count) if dims.bounds(count)[0] <= 0 else slack
            graph.require(slack, index_reason(graph, extent))


def index_reason(graph: Graph, extent: Dim) -> str:
    """The reason of a requirement that indices fit."""
    what = f"a table of {extent} positions" if isinstance(extent, int) else f"an axis of {extent} frames"
    return f"{graph.blamed} indexes {what}"
