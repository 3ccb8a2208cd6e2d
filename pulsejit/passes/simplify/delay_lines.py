"""Gathers along time by a delay that the signal or a knob moves, as in a chorus or a vibrato.

    y[n] = x[n - delay[n]]

If interval arithmetic bounds the delay, each frame reads from a window that spans those bounds, and so it streams.
"""

from functools import reduce
from typing import NamedTuple

from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.compute import Cast, Map
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements
from pulsejit.graph.movement import Broadcast, Reshape, Take
from pulsejit.graph.op import INT
from pulsejit.graph.ranges import value_range
from pulsejit.passes.simplify.strides import positions

_LONGEST_LINE = 1 << 20
_MOST_TERMS = 16
_CLAMPS = (Map("min"), Map("max"))
_SIGNS = {Map("add"): (1, 1), Map("sub"): (1, -1), Map("neg"): (-1,)}


class _Term(NamedTuple):
    sign: int
    wire: Wire


def read_delay_line(graph: Graph, op: Take, x: Wire, index: Wire) -> Wire | None:
    """For `index = n + offset + shift`, with `shift` from `least` to `most`: element `shift - least` of window n.

    The index must stay inside `x`, or be clamped to it, which is the same as padding `x` with its edges.
    """
    axis, extent, count = op.axis, x.shape[op.axis], index.shape[op.axis]
    if graph.schedule or not (dims.grows(extent) and dims.grows(count)):
        return None
    if index in graph.data_free() and not _is_rounded(index):  # it is a formula, for `gathers` to read
        return None
    unclamped, clamps = _without_clamps(graph, _with_axes_first(graph, index), extent)
    terms, places = _terms(unclamped), positions(index.shape)
    formulas = {term: None if _is_rounded(term.wire) else Elements().at(term.wire, places) for term in terms}
    moving = [term for term in terms if formulas[term] is None]
    position = sum(term.sign * formula for term in terms if (formula := formulas[term]) is not None)
    if not moving or not isinstance(offset := dims.dim(position - places[axis]), int):
        return None
    shift = sum(sign * graph.cast(wire, INT) for sign, wire in moving)
    assert isinstance(shift, Wire)
    least, most = map(int, value_range(shift))
    before, after = -(offset + least), dims.dim(count + offset + most - extent)
    stays_inside = (before <= 0 or "max" in clamps) and (dims.bounds(after)[1] <= 0 or "min" in clamps)
    if most - least >= _LONGEST_LINE or dims.grows(after) or not stays_inside:
        return None
    windows = graph.window(graph.pad(x, axis, before, after, "edge"), axis, most - least + 1)
    picked = graph.squeeze(graph.take(windows, graph.unsqueeze(shift - least, axis + 1), axis + 1), axis + 1)
    return graph.broadcast(picked, op.infer(x.fact, index.fact).shape)


def _with_axes_first(graph: Graph, index: Wire, depth: int = 0) -> Wire:
    """`x[:, n - delay]` gives its index more axes last of all. This gives them to `n` and `delay` instead."""
    moves, source = list[Reshape](), index.behind(Broadcast)
    while isinstance(source.op, Reshape) and source.op.count == 0:
        moves.insert(0, source.op)
        source = source.node.inputs[0]
    is_sum = source.op in _SIGNS or source.op in _CLAMPS
    if not (moves and is_sum) or depth > _MOST_TERMS:
        return index
    operands = [reduce(lambda wire, move: graph.add(move, wire), moves, x) for x in source.node.inputs]
    return graph.add(source.op, *(_with_axes_first(graph, x, depth + 1) for x in operands))


def _is_rounded(wire: Wire) -> bool:
    """Whether floats are computed on the way. `floor(n / 49 * 49)` has the formula n, but is n - 1 for some n."""
    return any(
        isinstance(node.op, Map) and node.outputs[0].dtype.kind == "f" and not node.outputs[0].fact.concrete
        for node in wire.graph.ancestors([wire])
    )


def _without_clamps(graph: Graph, index: Wire, extent: Dim) -> tuple[Wire, set[str]]:
    """The index without its clamps, and which it had: "max" to the signal's first frame, "min" to its last."""
    ends, clamps = {"max": 0, "min": dims.dim(extent - 1)}, set()
    while isinstance(op := (index := index.behind(Broadcast)).op, Map) and op.function in ends:
        inner, bound = sorted(index.node.inputs, key=lambda x: x.behind(Broadcast).fact.concrete)
        if Elements().at(bound, positions(bound.shape)) != ends[op.function]:
            break
        index = inner
        clamps.add(op.function)
    return index, clamps


def _terms(index: Wire) -> list[_Term]:
    """The integers that an index is the sum of. A part that is a formula of positions is left whole."""
    pending, terms = [_Term(1, index)], list[_Term]()
    while pending and len(terms) + len(pending) < _MOST_TERMS:
        sign, wire = pending.pop()
        op, inputs = wire.op, wire.node.inputs
        is_widened = isinstance(op, Cast) and inputs[0].dtype.kind == "i" and inputs[0].dtype.itemsize >= 4
        if (wire in wire.graph.data_free() and not _is_rounded(wire)) or wire.dtype.itemsize < 4:
            terms.append(_Term(sign, wire))
        elif isinstance(op, Broadcast) or is_widened:
            pending.append(_Term(sign, inputs[0]))
        elif isinstance(op, Map) and op in _SIGNS:
            pending += [_Term(sign * own, part) for own, part in zip(_SIGNS[op], inputs)]
        else:
            terms.append(_Term(sign, wire))
    return terms + pending
