"""Which indices are sure to lie inside their tables, and keeping the others inside where they do not count.

Compiled code checks each index that is not sure, and a bad one sets the stream's status. But a step also computes
what the model never asks for: frames outside the signal, and both branches of an If. There, the index becomes zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pulsejit.artifact.formula import ENDLESS
from pulsejit.graph import dims
from pulsejit.graph.movement import Slice, Take
from pulsejit.graph.op import INT, Fact, Op, as_tuple
from pulsejit.graph.pulsed import StepIndex
from pulsejit.graph.ranges import value_range
from pulsejit.graph.scan import Scan
from pulsejit.graph.timing import Timing
from pulsejit.graph.wires import Node, Wire

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph


class _Lookup(NamedTuple):
    """A Take that is still to be checked: all the indices that it was given, and the size of its table."""

    node: Node
    indices: Wire
    size: int


def surely_inside(index: Wire, size: dims.Dim) -> bool:
    """Whether `index` fits a table of `size` entries, whatever the data. A negative index counts from the end."""
    low, high = value_range(index)
    return isinstance(size, int) and -size <= low and high < size


def may_stray(op: Op, inputs: Sequence[Wire]) -> bool:
    """Whether this is a Take whose index is not sure to be inside its table, or a loop with one in its body."""
    if isinstance(op, Scan):
        return any(may_stray(node.op, node.inputs) for node in op.body.live_nodes())
    return isinstance(op, Take) and not surely_inside(inputs[1], inputs[0].shape[op.axis])


def guarded(graph: Graph, op: Op, inputs: Sequence[Wire], counts: Wire) -> tuple[Wire, ...]:
    """Wire an op that may stray, with zero for its indices wherever `counts` is false.

    `counts` is one boolean, or one per frame of time.
    """
    if isinstance(op, Scan):
        return graph.add(guarded_loop(op, counts.fact, len(inputs)), *inputs, counts)
    table, index = inputs
    in_time = [axis for axis, extent in enumerate(index.shape) if dims.symbols(extent)]
    if counts.rank == 0:
        index = graph.where(counts, index, 0)
    elif in_time:
        index = graph.where(graph.along(counts, in_time[0], index.rank), index, 0)
    return (graph.add(op, table, index),)


def guarded_loop(op: Scan, counts: Fact, place: int) -> Scan:
    """The loop with one more input to its body, at `place`, that says whether its indices count."""
    body, facts = type(op.body)(), [wire.fact for wire in op.body.inputs.values()]
    facts.insert(place, counts)
    inputs = [body.input(f"in{number}", fact.shape, fact.dtype) for number, fact in enumerate(facts)]
    flag = inputs.pop(place)

    def translate(_: Graph, node: Node, operands: list[Wire]) -> tuple[Wire, ...] | None:
        return guarded(body, node.op, operands, flag) if may_stray(node.op, operands) else None

    wires = body.replay(op.body, dict(zip(op.body.inputs.values(), inputs)), translate)
    body.outputs = {name: wires[wire] for name, wire in op.body.outputs.items()}
    return replace(op, body=body)


def all_passed(graph: Graph, symbol: str, horizons: Sequence[Timing]) -> Wire:
    """Whether, by this step of a pulsed graph, the length is known and these signals have all ended."""
    step, known = graph.add(StepIndex()), graph.dim_value(dims.symbol(symbol)) < ENDLESS
    for timing in horizons:
        passed = (step + 1) * graph.dim_value(timing.pulse) - timing.delay
        known &= passed >= graph.dim_value(timing.length)
    return known


def only_if(graph: Graph, condition: Wire, branch: Sequence[Node], results: Sequence[Wire]) -> list[Wire]:
    """The `results` of the nodes of `branch`, rewired so that their indices count only if `condition` holds."""
    copies: dict[Wire, Wire] = {}
    lookups: list[_Lookup] = []
    for node in branch:
        inputs = [copies.get(wire, wire) for wire in node.inputs]
        # Indices that are positions stay plain, for the passes that turn them into slices and limits on the length.
        is_position = isinstance(node.op, Take) and node.inputs[1] in graph.data_free()
        needs_guard = may_stray(node.op, inputs) and not is_position
        with graph.named(node.name, node.origin):
            if needs_guard and (all(wire.fact.concrete for wire in inputs) or not _needs_the_end(condition)):
                copies.update(zip(node.outputs, guarded(graph, node.op, inputs, condition)))
            elif needs_guard:
                copies.update(zip(node.outputs, _unchecked(graph, node, inputs, lookups)))
            elif not copies.keys().isdisjoint(node.inputs):
                copies.update(zip(node.outputs, as_tuple(graph.add(node.op, *inputs))))
    rewired = [copies.get(wire, wire) for wire in results]
    for node, index, size in lookups:
        with graph.named(node.name, node.origin):
            check = _checked_at_the_end(graph, index, size, condition)
        # A check that no result reads would be dropped.
        rewired = [graph.where(check, wire, 0) for wire in rewired]
    return rewired


def clamped(graph: Graph, op: Take, table: Wire, index: Wire) -> Wire:
    """A lookup that takes the nearest entry for an index outside the table, and so needs no check."""
    size = table.shape[op.axis]
    return graph.add(op, table, graph.clip(graph.cast(index, INT), -size, size - 1))


def _unchecked(graph: Graph, node: Node, inputs: Sequence[Wire], lookups: list[_Lookup]) -> tuple[Wire, ...]:
    """Wire a node with each lookup that may stray clamped, and add those to `lookups`.

    A loop stacks the indices of its body's lookups as further outputs.
    """
    op = node.op
    if isinstance(op, Scan) and may_stray(op, inputs):
        inner: list[_Lookup] = []
        body = op.body.rebuild(lambda body, step, operands: _unchecked(body, step, operands, inner))
        results = [*body.outputs.values(), *(lookup.indices for lookup in inner)]
        body.outputs = {f"out{number}": wire for number, wire in enumerate(results)}
        outputs, count = graph.add(replace(op, body=body), *inputs), len(node.outputs)
        lookups += [lookup._replace(indices=stack) for lookup, stack in zip(inner, outputs[count:])]
        return outputs[:count]
    if isinstance(op, Take) and may_stray(op, inputs) and isinstance(size := inputs[0].shape[op.axis], int):
        lookups.append(_Lookup(node, inputs[1], size))
        return (clamped(graph, op, *inputs),)
    return graph.copy_node(node, inputs)


def _checked_at_the_end(graph: Graph, index: Wire, size: dims.Dim, condition: Wire) -> Wire:
    """True, looked up by the least and the greatest index of all time, which count only if `condition` holds.

    No frame can wait for a condition that needs the end of the signal, so the frames' own lookups are clamped.
    """
    index, table = graph.cast(index, INT), np.ones(size, bool)
    least, greatest = (
        graph.map(kind, graph.reduce(kind, index, range(index.rank), keepdims=False), 0)
        for kind in ("min", "max")
    )
    return graph.gather(table, graph.where(condition, graph.where(greatest < size, least, greatest), 0), 0)


def _needs_the_end(condition: Wire) -> bool:
    """Whether a value comes from the length, or from more of a signal than its first frames."""

    def sums_up_time(wire: Wire) -> bool:
        if not wire.fact.concrete:
            return False
        op, inputs = wire.op, wire.node.inputs
        places = inputs[1].value if isinstance(op, Take) else None
        from_the_start = isinstance(op, Slice) or (places is not None and bool((places >= 0).all()))
        return bool(op.symbols()) or not (from_the_start or all(source.fact.concrete for source in inputs))

    read = (wire for node in condition.graph.ancestors([condition]) for wire in node.inputs)
    return any(map(sums_up_time, [condition, *read]))
