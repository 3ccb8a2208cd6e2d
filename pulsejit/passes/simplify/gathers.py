"""Gathers whose indices are a formula of position, as slices and windows, which stream and copy nothing."""

import math
from collections.abc import Callable, Sequence
from itertools import product

from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements
from pulsejit.graph.movement import Broadcast, Reshape, Take
from pulsejit.passes.simplify.periodic import POSITION, read_periodically
from pulsejit.passes.simplify.strides import Strides, positions

# An index tensor as a function from one dim per axis to the formula there, or None.
IndexAt = Callable[[Sequence[Dim]], Dim | None]

_MOST_COLUMNS = 1 << 10


def read_by_formula(graph: Graph, x: Wire, axis: int, shape: Sequence[Dim], index_at: IndexAt) -> Wire | None:
    """As `graph.gather` by indices of `shape`, but made of views; None if the indices are not regular enough."""
    extent = x.shape[axis]
    if strides := Strides.of(index_at(positions(shape)), shape):
        strides = strides.from_the_front(extent)
        if strides and (view := graph.strided(x, axis, strides.offset, strides.steps, shape)):
            strides.require_inside(graph, extent)
            return view
        return None
    in_time = [at for at, count in enumerate(shape) if dims.symbols(count)]
    if len(in_time) != 1 or not dims.symbols(extent):
        return None
    (time,) = in_time
    fixed = [*shape[:time], *shape[time + 1 :]]
    if not 0 < math.prod(fixed) <= _MOST_COLUMNS:
        return None
    columns = []
    for place in product(*map(range, fixed)):
        if (column := index_at([*place[:time], POSITION, *place[time:]])) is None:
            return None
        columns.append(column)
    y = read_periodically(graph, x, axis, shape[time], columns)
    return y and graph.move_axis(graph.split_axis(y, axis + 1, *fixed), axis, axis + time)


def take_as_view(graph: Graph, op: Take, x: Wire, index: Wire) -> Wire | None:
    """The rewrite. The index may vary along the indexed axis, and along those on which `x` is broadcast."""
    result = op.infer(x.fact, index.fact)
    if (
        index not in graph.data_free()
        or 0 in result.shape
        or (graph.schedule and not _is_fixed(graph, index))
    ):
        return None
    index = index.behind(Broadcast)
    indexed = [
        at for at, count in enumerate(index.shape) if count != 1 and (at == op.axis or x.shape[at] == 1)
    ]
    elements = Elements()
    shared = [at for at, count in enumerate(index.shape) if count != 1 and at not in indexed]
    if shared and not _is_uniform(elements, index, shared):
        return None

    def index_at(place: Sequence[Dim]) -> Dim | None:
        by_axis = dict(zip(indexed, place))
        return elements.at(index, [by_axis.get(at, 0) for at in range(index.rank)])

    # The axes that the index brings are taken out of `x`, read as one run in place of `axis`, and moved back.
    others = [at for at in range(x.rank) if at != op.axis and at not in indexed]
    before = [at for at in others if at < op.axis]
    table = graph.squeeze(x, *(at for at in indexed if at != op.axis))
    shape = [index.shape[at] for at in indexed]
    y = read_by_formula(graph, table, len(before), shape, index_at)
    if y is None and not shared and (grid := index.behind(Reshape)).rank > len(shape):
        # Rows of taps that were flattened are regular as rows.
        y = read_by_formula(graph, table, len(before), grid.shape, lambda at: elements.at(grid, at))
        y = y and graph.reshape(y, table.fact.spliced(len(before), 1, *shape).shape)
    if y is None:
        return None
    made = [*before, *indexed, *others[len(before) :]]
    y = graph.transpose(y, sorted(range(y.rank), key=made.__getitem__))
    return graph.broadcast(y if op.axis in indexed else graph.unsqueeze(y, op.axis), result.shape)


def _is_fixed(graph: Graph, index: Wire) -> bool:
    """In the graph of a step, a length is no constant: it changes when the signal ends."""
    return not any(node.op.symbols() for node in graph.ancestors([index]))


def _is_uniform(elements: Elements, index: Wire, axes: Sequence[int]) -> bool:
    """Whether the index is the same all along `axes`."""
    places = positions(index.shape)
    value = elements.at(index, places)
    return value is not None and dims.symbols(value).isdisjoint(dims.symbols(*(places[at] for at in axes)))
