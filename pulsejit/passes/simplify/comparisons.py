"""Comparisons of positions and lengths that have one answer, such as `arange(T) < T`, as that answer.

Exported masks are full of them, and a stream could not wait for the length.
"""

from collections.abc import Sequence
from itertools import product

from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.compute import Map
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements
from pulsejit.passes.simplify.strides import positions

COMPARISONS = ("less", "less_equal", "equal")


def decided_comparison(graph: Graph, op: Map, *inputs: Wire) -> Wire | None:
    """The rewrite."""
    if op.function not in COMPARISONS or graph.schedule or not set(inputs) <= graph.data_free():
        return None
    result = op.infer(*(wire.fact for wire in inputs))
    gap = None if result.concrete else Elements().lead(inputs[0], inputs[1], positions(result.shape))
    if gap is None:
        return None
    low, high = _bounds_inside(gap, result.shape)
    always, never = {
        "less": (low > 0, high <= 0),
        "less_equal": (low >= 0, high < 0),
        "equal": (low == high == 0, low > 0 or high < 0),
    }[op.function]
    return graph.full(result.shape, always, bool) if always or never else None


def _bounds_inside(value: Dim, shape: Sequence[Dim]) -> tuple[int, int]:
    """Bounds on a formula of `positions(shape)`, over the places that a tensor of that shape has."""
    extents = {place.name: extent for place, extent in zip(positions(shape), shape)}
    used = sorted(dims.symbols(value) & set(extents))
    within = {name: (0, max(0, extents[name] - 1)) for name in used if isinstance(extents[name], int)}
    # A position is known to be 0 or more. Counted from the end instead, it is known to be below the length.
    in_time = [name for name in used if name not in within and dims.symbols(value) - set(extents)]
    found = []
    for flips in product((False, True), repeat=len(in_time)):
        flipped = {name: extents[name] - 1 - dims.symbol(name) for name, flip in zip(in_time, flips) if flip}
        found.append(dims.bounds(dims.substitute(value, flipped), within=within))
    return max(low for low, _ in found), min(high for _, high in found)
