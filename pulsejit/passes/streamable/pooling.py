"""Sums over time whose summand needs other such sums, as a variance needs the mean.

A wire that waits for the end of time is rewritten as a sum of terms, each a part that waits times a part that
streams. The first comes out of the sum over time, which is then taken in one pass, in float64:

    sum((x - mean)**2)    = sum(d*d) + 2*c*sum(d) + c*c*T      d = x - x[0],  c = x[0] - mean
    sum(exp(s - top) * x) = exp(level - top) * sum(exp(s - level) * x)

The first frame takes a large mean out before anything is squared. `level` follows the highest score so far.
What cannot be separated is left as it is, for the scheduler to refuse.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.compute import Cast, Einsum, Map, Reduce
from pulsejit.graph.movement import REARRANGING, Broadcast, Slice
from pulsejit.graph.op import DOUBLE, FLOAT

_MOST_TERMS = 64
_ROUNDING = 2.0**-36  # of the terms' size: a smaller total is what is left when they cancel
_HIGHEST_LEVEL = float(np.finfo(FLOAT).max)


class Term(NamedTuple):
    """factor * frames * exp(offset + scores), of the parts that it has.

    All are float64 and of one rank. `frames` and `scores` have a time axis, and the other two do not.
    """

    factor: Wire | None = None
    frames: Wire | None = None
    offset: Wire | None = None
    scores: Wire | None = None

    @property
    def plain(self) -> bool:
        """Whether it is a factor alone or frames alone."""
        return self.scores is None and None in (self.factor, self.frames)

    def times(self, other: "Term") -> "Term":
        operations = (operator.mul, operator.mul, operator.add, operator.add)
        return Term._make(map(_combined, operations, zip(self, other)))

    def negated(self, graph: Graph, rank: int) -> "Term":
        if self.frames:
            return self._replace(frames=-self.frames)
        return self._replace(factor=-(self.factor or graph.full([1] * rank, 1, DOUBLE)))


Terms = tuple[Term, ...]


def pool_in_one_pass(graph: Graph, symbol: str) -> Graph:
    """An equal graph of primitives whose sums over time, where possible, do not wait for each other."""
    waiting = _waiting(graph, symbol)
    if all(wire.fact.axis_with(symbol) is None for wire in waiting):
        return graph
    return graph.rebuild(_Separation(symbol, waiting).translate).rebuild()


def _waiting(graph: Graph, symbol: str) -> set[Wire]:
    """The wires that are known only at the end of time."""
    waiting: set[Wire] = set()
    for node in graph.live_nodes():
        reads_time = any(wire.fact.axis_with(symbol) is not None for wire in node.inputs)
        needs_all = symbol in node.op.symbols() or (reads_time and not isinstance(node.op, Slice))
        for wire in node.outputs:
            if not waiting.isdisjoint(node.inputs) or (needs_all and wire.fact.axis_with(symbol) is None):
                waiting.add(wire)
    return waiting


class _Separation:
    """Copies every node, and makes sums over time read terms instead, so that waiting streams are left dead."""

    def __init__(self, symbol: str, waiting: set[Wire]) -> None:
        self.symbol, self.waiting = symbol, waiting
        self.terms: dict[Wire, Terms] = {}  # of the old graph's waiting streams
        # Loops are not shared later, as equal nodes are, so equal sums must meet here.
        self._whole = cache(self._as_one_term)
        self._weighted_sum = cache(_weighted_sum)

    def translate(self, graph: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        output = node.outputs[0]
        streams = [
            wire for wire in (*node.inputs, output) if wire in self.waiting and self._time(wire) is not None
        ]
        if not streams or any(wire not in self.terms for wire in streams if wire is not output):
            return None
        if any(wire.dtype.kind != "f" for wire in (*node.inputs, output)):
            return None
        operands = [self.terms.get(old) or self._whole(graph, new) for old, new in zip(node.inputs, inputs)]
        if self._time(output) is None:
            total = self._total(graph, node, operands)
            return total and graph.cast(total, output.dtype)
        if (terms := self._separated(graph, node, operands)) and len(terms) <= _MOST_TERMS:
            self.terms[output] = terms
        return None

    def _time(self, wire: Wire) -> int | None:
        return wire.fact.axis_with(self.symbol)

    def _as_one_term(self, graph: Graph, wire: Wire) -> Terms:
        wide = graph.cast(wire, DOUBLE)
        return (Term(factor=wide) if self._time(wire) is None else Term(frames=wide),)

    def _separated(self, graph: Graph, node: Node, operands: Sequence[Terms]) -> Terms | None:
        op, output = node.op, node.outputs[0]
        a, b = operands[0], operands[-1]
        if isinstance(op, Cast) or (isinstance(op, Broadcast) and op.axis == self._time(output)):
            return a
        if isinstance(op, REARRANGING):
            return self._moved(graph, node, a)
        match op.function if isinstance(op, Map) else None:
            case "add":
                return a + b
            case "sub" | "neg" as function:
                negated = tuple(term.negated(graph, output.rank) for term in b)
                return a + negated if function == "sub" else negated
            case "mul":
                return self._product(graph, a, b)
            case "div" if len(b) == 1 and b[0].plain:
                return self._product(graph, a, _each_part(b, lambda part: 1 / part))
            case "exp" if all(term.plain for term in a):
                offset, scores = _sums(a)
                return (Term(offset=offset, scores=scores),) if scores else None
        return None

    def _moved(self, graph: Graph, node: Node, terms: Terms) -> Terms | None:
        """Through a move that leaves time alone."""
        (source,), time = node.inputs, self._time(node.inputs[0])
        if time is None or node.op.symbols() or node.axes().inputs[0][time] is None:
            return None
        return _each_part(terms, lambda part: graph.add(node.op, _filled_out(graph, part, source, time)))

    def _product(self, graph: Graph, a: Terms, b: Terms) -> Terms:
        left = self._centred(graph, a)
        right = left if b is a else self._centred(graph, b)
        return tuple(one.times(other) for one, other in product(left, right))

    def _centred(self, graph: Graph, terms: Terms) -> Terms:
        """frames + factor as (frames - first) + (first + factor), whose products cancel far less."""
        factor, frames = _sums(terms) if all(term.plain for term in terms) else (None, None)
        if factor is None or frames is None:
            return terms
        first = graph.slice(frames, self._time(frames) or 0, 0, 1)
        return Term(frames=frames - first), Term(factor=first + factor)

    def _total(self, graph: Graph, node: Node, operands: Sequence[Terms]) -> Wire | None:
        """The output of a node that sums over time."""
        op = node.op
        if isinstance(op, Reduce) and op.kind == "sum":
            (source,), time = node.inputs, self._time(node.inputs[0]) or 0
            total = self._over_time(graph, operands[0], time, source.shape[time])
            return graph.reduce("sum", _filled_out(graph, total, source, time), set(op.over) - {time})
        if not isinstance(op, Einsum):
            return None
        extents = op.extents(*(wire.fact for wire in node.inputs))
        labels = [*op.result, *(label for label in extents if label not in op.result)]
        times = [label for label in labels if self.symbol in dims.symbols(extents[label])]
        if len(times) != 1:
            return None
        a, b = (_aligned(graph, terms, own, labels) for terms, own in zip(operands, (op.left, op.right)))
        total = self._over_time(graph, self._product(graph, a, b), labels.index(times[0]), extents[times[0]])
        total = graph.broadcast(total, [1 if label in times else extents[label] for label in labels])
        return graph.reduce("sum", total, range(len(op.result), len(labels)), keepdims=False)

    def _over_time(self, graph: Graph, terms: Terms, time: int, length: dims.Dim) -> Wire:
        count = graph.cast(graph.dim_value(length), DOUBLE)
        totals = []
        for factor, frames, offset, scores in terms:
            if scores:
                level, total = self._weighted_sum(graph, scores, frames, time)
                total *= graph.map("exp", level + offset if offset else level)
            else:
                total = graph.reduce("sum", frames, [time]) if frames else count
            totals.append(total * factor if factor else total)
        total = reduce(operator.add, totals)
        # A variance of zero must not come out a hair below it, where its root is NaN.
        size = reduce(operator.add, (graph.map("abs", part) for part in totals))
        cancelled = graph.map("abs", total) < size * _ROUNDING
        return graph.where(cancelled | (count <= 0), 0, total)


def _weighted_sum(graph: Graph, scores: Wire, frames: Wire | None, time: int) -> tuple[Wire, Wire]:
    """A level near the highest score, and the sum over time of exp(scores - level) * frames."""

    def body(inner: Graph, level: Wire, total: Wire, score: Wire, frame: Wire) -> list[Wire]:
        # The level rises by whole steps, so the rounding of each rescaling fades before the next adds to it.
        raised = inner.clip(inner.map("ceil", score), level, _HIGHEST_LEVEL)
        return [raised, total * inner.map("exp", level - raised) + inner.map("exp", score - raised) * frame]

    scores, frames = (
        graph.move_axis(wire, time, 0) for wire in (scores, frames or graph.full(scores.shape, 1, DOUBLE))
    )
    shape = Map("mul").infer(scores.fact, frames.fact).shape
    initial = [graph.full(scores.shape[1:], -_HIGHEST_LEVEL, DOUBLE), graph.full(shape[1:], 0, DOUBLE)]
    level, total = graph.loop(body, initial, [scores, frames])
    return graph.unsqueeze(level, time), graph.unsqueeze(total, time)


def _combined(operation: Callable[[Wire, Wire], Wire], parts: Sequence[Wire | None]) -> Wire | None:
    """The parts that are there, combined; None if none is."""
    present = [part for part in parts if part is not None]
    return reduce(operation, present) if present else None


def _sums(terms: Terms) -> tuple[Wire | None, Wire | None]:
    """The sum of the factors and that of the frames, of plain terms."""
    factors, frames, _, _ = zip(*terms)
    return _combined(operator.add, factors), _combined(operator.add, frames)


def _each_part(terms: Terms, change: Callable[[Wire], Wire]) -> Terms:
    return tuple(Term._make(part and change(part) for part in term) for term in terms)


def _filled_out(graph: Graph, part: Wire, original: Wire, time: int) -> Wire:
    """Broadcast to the shape of `original` along every axis but time."""
    return graph.broadcast(part, original.fact.spliced(time, 1, 1).shape)


def _aligned(graph: Graph, terms: Terms, own: str, labels: Sequence[str]) -> Terms:
    """An operand of a product, whose axes are `own`, with an axis for each of `labels`."""
    order = [own.index(label) for label in labels if label in own]
    missing = [axis for axis, label in enumerate(labels) if label not in own]
    return _each_part(terms, lambda part: graph.unsqueeze(graph.transpose(part, order), *missing))
