"""Formulas that a stream cannot wait to work out, replaced by what they are for long signals.

A stream learns its length only at the end. That is soon enough for how long a wire is, or how much padding follows
it, so `max(T // 256, 1)` can stay. It is too late for where a wire starts, for whether it has a time axis at all,
and for a number that goes into every frame. Each such replacement becomes a requirement on the length.
"""

from collections.abc import Sequence
from dataclasses import fields, replace

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.compute import DimValue, Range
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Pad, Slice
from pulsejit.graph.op import Source
from pulsejit.graph.scan import Scan


def assume_long_signal(graph: Graph) -> Graph:
    symbol = graph.time_symbol()
    streams = [wire for node in graph.live_nodes() for wire in node.outputs if not wire.fact.concrete]
    feeds_frames = set(graph.ancestors(streams))

    def cannot_wait(node: Node) -> bool:
        op = node.op
        if isinstance(op, DimValue):
            return node in feeds_frames and isinstance(dims.when_long(op.value), int)
        if isinstance(op, Scan | Source) or not op.symbols():
            return False
        start = op.start if isinstance(op, Slice | Range) else op.before if isinstance(op, Pad) else 0
        if not isinstance(start, int) and isinstance(dims.when_long(start), int):
            return True
        extents = [extent for wire in node.outputs for extent in wire.shape if dims.symbols(extent)]
        return any(not dims.slope(e, symbol, long=True) and dims.when_long(e) != e for e in extents)

    chosen = {node for node in graph.live_nodes() if cannot_wait(node)}
    if not chosen:
        return graph

    def translate(new: Graph, node: Node, inputs: Sequence[Wire]) -> Wire | None:
        if node not in chosen:
            return None

        def assumed(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(map(assumed, value))
            if isinstance(value, int) or not isinstance(value, Dim):
                return value
            return new.assume(
                value, f"node {node.origin!r} streams only where {value} is {dims.when_long(value)}"
            )

        op = replace(
            node.op, **{field.name: assumed(getattr(node.op, field.name)) for field in fields(node.op)}
        )
        return new.dim_value(op.value) if isinstance(op, DimValue) else new.add(op, *inputs)

    return graph.rebuild(translate)
