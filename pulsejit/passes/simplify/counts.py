"""Running sums of a mask that repeats, as formulas of position. Models number their chunks that way."""

import numpy as np

from pulsejit.artifact import formula
from pulsejit.graph import Graph, Wire, dims, exact
from pulsejit.graph.composite import CumSum
from pulsejit.graph.elements import Elements

_POSITION = dims.position("summed")
_MOST_TERMS = 8
_LONGEST_START = 1 << 12


def count_periodic(graph: Graph, op: CumSum, x: Wire) -> Wire | None:
    """The rewrite: cumsum(p % 4 == 1) is (p + 3) // 4."""
    count = x.shape[op.axis]
    if op.reverse or x not in graph.data_free() or not dims.symbols(count) or dims.product(x.shape) != count:
        return None
    term = Elements().at(x, [_POSITION] * x.rank)
    if term is None or dims.symbols(term) != {_POSITION.name} or exact.fraction(term)[1] != 1:
        return None
    stretches = dims.stretches(term)
    if not stretches or stretches[-1].rises.any() or stretches[-1].first > _LONGEST_START:
        return None
    steady, start = stretches[-1], np.arange(stretches[-1].first)
    repeating = np.roll(steady.values, steady.first)  # as if it had repeated from position 0
    surplus = formula.evaluate(dims.to_formula(term), {_POSITION.name: start}) - np.resize(
        repeating, len(start)
    )
    if np.count_nonzero(repeating) + np.count_nonzero(surplus) > _MOST_TERMS:
        return None
    # Position p has passed a phase (p + period - phase) // period times, and a place of the start at most once.
    total = sum(
        repeating[phase] * dims.floordiv(_POSITION + steady.period - int(phase), steady.period)
        for phase in np.flatnonzero(repeating)
    ) + sum(surplus[place] * exact.less(int(place) - 1, _POSITION) for place in np.flatnonzero(surplus))
    positions = graph.along(graph.range(0, count), op.axis, x.rank)
    sums = graph.formula_wire(dims.dim(total), {_POSITION.name: positions})
    return graph.broadcast(graph.cast(sums, x.dtype), x.shape)
