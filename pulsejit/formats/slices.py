"""Slices as file formats define them, with bounds that are clamped to the axis.

The graph's own Slice never clamps. A reader picks the range that a long signal gives, and every length at which
the format takes other elements is ruled out. For `x[:-3]` there is none: on two frames the count is -1, which
reads as empty. For `x[:T-3]` there is, because an end of -1 counts from the back.
"""

from functools import lru_cache
from typing import NamedTuple

from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim


class Span(NamedTuple):
    first: Dim
    size: Dim  # negative for none


def checked_slice(graph: Graph, x: Wire, axis: int, step: int, chosen: Span, defined: Span) -> Wire:
    """The `chosen` elements of `x`, for the lengths at which they are those that the format has `defined`."""
    extent = x.shape[axis]
    if isinstance(extent, int):
        reason = f"{graph.blamed} reads a table of {extent} positions"
    else:
        reason = f"{graph.blamed} slices another range at this length than it does of a long signal"
    for difference in _differences(chosen, defined):
        graph.require(difference, reason, exact=True)
    return graph.slice(x, axis, 0 if chosen.size == 0 else chosen.first, chosen.size, step)


@lru_cache(maxsize=1024)
def _differences(chosen: Span, defined: Span) -> tuple[Dim, Dim]:
    """In the number of elements, and in where they start if there are any."""
    size = dims.maximum(chosen.size, 0)
    moved = dims.dim(defined.first - chosen.first)
    return dims.dim(dims.maximum(defined.size, 0) - size), dims.dim(moved * dims.minimum(size, 1))
