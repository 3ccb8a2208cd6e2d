"""Caches that a model keeps by hand become histories, which are never copied.

A model that was streamed by hand joins each cache to the new frames, and keeps the end of the result. Often all
its caches are also packed into one tensor, and unpacked again in the next call:

    state   | a b c | h |  ->  joined | a b c d |  ->  next state | b c d | h' |

That is a Delay, and a small State for `h`. To see it through any slices, reshapes and scatters, every element
gets a number, and the moves are run on the numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import Map
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice, Take, Transpose
from pulsejit.graph.op import State
from pulsejit.graph.pulsed import Delay, PulsePad
from pulsejit.graph.wires import has_op

_LEAST_ELEMENTS = 64  # a smaller state is copied in no time
_PADDING = -1  # the number of an element that comes from no wire


class _History(NamedTuple):
    """Replaces a concatenation of a cache and new frames."""

    delay: Delay
    is_real: Wire | None  # false in the steps before and after the signal, in which the state stands still


class _Piece(NamedTuple):
    """Replaces a part of a state."""

    initial: np.ndarray
    next: Wire
    is_real: Wire | None


class _Numbers:
    """For each wire, which element of which computed wire or state each of its elements is."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._count = graph, 0
        self._known: dict[Wire, np.ndarray] = {}

    def __getitem__(self, wire: Wire) -> np.ndarray:
        for node in [] if wire in self._known else _moves_behind(self._graph, wire):
            if node.outputs[0] not in self._known:
                moved = _moved(node)
                operands = [self._numbered(x) if x in moved else x.value for x in node.inputs]
                op = replace(node.op, value=_PADDING) if isinstance(node.op, Pad) else node.op
                self._known[node.outputs[0]] = np.broadcast_to(op.evaluate(*operands), node.outputs[0].shape)
        return self._numbered(wire)

    def _numbered(self, wire: Wire) -> np.ndarray:
        if wire not in self._known:
            first, self._count = self._count, self._count + math.prod(wire.shape)
            self._known[wire] = np.arange(first, self._count).reshape(wire.shape)
        return self._known[wire]


def use_histories(graph: Graph) -> Graph:
    histories: dict[Node, _History] = {}
    pieces: dict[Wire, _Piece] = {}
    computing = _computing(graph) if graph.feedback else []
    for state in graph.feedback:
        if math.prod(state.shape) >= _LEAST_ELEMENTS and (found := _parts(graph, state, computing)):
            histories |= found[0]
            pieces |= found[1]
    return _rebuilt(graph, histories, pieces) if histories or pieces else graph


def _moved(node: Node) -> Sequence[Wire]:
    """The inputs whose elements `node` only moves, the same way in every step. There are none if it computes."""
    if isinstance(node.op, Slice | Concat | Reshape | Transpose | Pad | Broadcast):
        return node.inputs
    if isinstance(node.op, Take) and (indices := node.inputs[1].value) is not None:
        extent = node.inputs[0].shape[node.op.axis]
        return node.inputs[:1] if ((-extent <= indices) & (indices < extent)).all() else ()
    return node.inputs[1:] if node.op == Map("where") and node.inputs[0].value is not None else ()


def _moves_behind(graph: Graph, wire: Wire) -> list[Node]:
    """The moves that put `wire` together, in evaluation order."""
    found, pending = set(), [wire.node]
    while pending:
        if (node := pending.pop()) not in found and (moved := _moved(node)):
            found.add(node)
            pending += [x.node for x in moved]
    return [node for node in graph.nodes if node in found]


def _next_value(graph: Graph, state: Wire) -> tuple[Wire, Wire | None]:
    """The state's value after a real step, and the wire that says whether a step is one, if any does."""
    value = graph.feedback[state]
    if value.op == Map("where") and value.node.inputs[2] is state:
        condition, new, _ = value.node.inputs
        source = condition.behind(Reshape, Broadcast)
        if isinstance(source.op, PulsePad) and source.shape == (1,) and new.shape == state.shape:
            inside = source.node.inputs[0].value
            if inside is not None and inside.all() and not source.op.value:
                return new, source
    return value, None


def _computing(graph: Graph) -> list[Node]:
    """The live nodes, less those that only put the next states together."""
    gates = {graph.feedback[state].node for state in graph.feedback if _next_value(graph, state)[1]}
    needed, found = set(graph.outputs.values()), []
    for node in reversed(graph.live_nodes()):
        if not (_moved(node) or node in gates) or node.outputs[0] in needed:
            needed.update(node.inputs)
            found.append(node)
    return found[::-1]


def _parts(
    graph: Graph, state: Wire, computing: list[Node]
) -> tuple[dict[Node, _History], dict[Wire, _Piece]] | None:
    """What takes the state's place; None unless all of it is replaced."""
    assert isinstance(state.op, State)
    numbers, (value, is_real) = _Numbers(graph), _next_value(graph, state)
    initial, size = state.op.initial.ravel(), numbers[state].size  # numbered first, so from zero
    histories: dict[Node, _History] = {}
    views, pieces = {state}, {}
    for node in computing:
        moved = _moved(node)
        if moved and views.issuperset(moved) and not isinstance(node.op, Pad | Broadcast):
            views.add(node.outputs[0])
            continue
        for view in views.intersection(node.inputs):
            starts, then = initial[numbers[view]], numbers[value].ravel()[numbers[view]]
            if (then == _PADDING).any() or not then.size:
                return None
            is_uniform = (starts == starts.flat[0]).all()
            if is_uniform and has_op(node, Concat) and _is_history(node, view, then, numbers, views):
                axis = node.op.axis
                histories[node] = _History(Delay(axis, 0, view.shape[axis], starts.flat[0].item()), is_real)
            elif then.size < size and (source := _wire_of(graph, value, then, numbers)):
                pieces[view] = _Piece(starts, source, is_real)
            else:
                return None
    return None if views.intersection(graph.outputs.values()) else (histories, pieces)


def _is_history(
    node: Node[Concat], cache: Wire, then: np.ndarray, numbers: _Numbers, views: set[Wire]
) -> bool:
    """Whether `node` puts new frames after `cache`, and `then`, its next value, is the end of the result."""
    if node.inputs[0] is not cache or not views.isdisjoint(node.inputs[1:]):
        return False
    joined, axis = numbers[node.outputs[0]], node.op.axis
    return np.array_equal(then, joined.take(np.arange(-cache.shape[axis], 0), axis))


def _wire_of(graph: Graph, value: Wire, wanted: np.ndarray, numbers: _Numbers) -> Wire | None:
    """The earliest part of `value` that has these elements, in this order."""
    parts = (x for node in _moves_behind(graph, value) for x in (*_moved(node), *node.outputs))
    alike = (x for x in parts if math.prod(x.shape) == wanted.size)
    return next((x for x in alike if np.array_equal(numbers[x].ravel(), wanted.ravel())), None)


def _rebuilt(graph: Graph, histories: dict[Node, _History], pieces: dict[Wire, _Piece]) -> Graph:
    parts: list[_History | _Piece] = [*histories.values(), *pieces.values()]
    conditions = {part.is_real for part in parts if part.is_real}
    early = dict.fromkeys([*graph.ancestors(conditions), *graph.nodes])  # they need only the clock
    graph.nodes = list(early)
    new: dict[Wire, Wire] = {}

    def if_real(target: Graph, is_real: Wire | None, x: Wire, otherwise: Wire | float) -> Wire:
        return target.where(target.reshape(new[is_real], [1] * x.rank), x, otherwise) if is_real else x

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Sequence[Wire]:
        new.update(zip(node.inputs, inputs))
        if node in histories:
            delay, is_real = histories[node]
            frames = if_real(target, is_real, target.concat(inputs[1:], delay.axis), delay.fill)
            outputs: Sequence[Wire] = [target.add(delay, frames)]
        elif node.outputs[0] in pieces:
            outputs = [target.add(State(pieces[node.outputs[0]].initial))]
        else:
            outputs = target.copy_node(node, inputs)
        new.update(zip(node.outputs, outputs))
        return outputs

    result = graph.rebuild(translate)
    for view, piece in pieces.items():
        value = result.reshape(new[piece.next], view.shape)
        result.feedback[new[view]] = if_real(result, piece.is_real, value, new[view])
    return result.rebuild()
