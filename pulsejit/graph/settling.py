"""`settle` as nodes: silence goes in front of the inputs, and comes off the outputs."""

from fractions import Fraction
from typing import TypeVar

from pulsejit.errors import UsageError
from pulsejit.graph import dims
from pulsejit.graph.builder import Builder
from pulsejit.graph.wires import Wire

AnyGraph = TypeVar("AnyGraph", bound=Builder)


def silence(graph: Builder, symbol: str) -> Fraction:
    """How much the silence adds to the time symbol. `settle` counts frames of the first streamed input."""
    first = next(extent for wire in graph.inputs.values() for extent in wire.shape if dims.symbols(extent))
    return Fraction(graph.settle or 0) / (dims.slope(first, symbol) or 1)


def after_silence(source: AnyGraph, symbol: str) -> AnyGraph:
    graph, growth = type(source)(), silence(source, symbol)
    graph.properties = dict(source.properties)
    frames, graph.settle = source.settle, None

    def shifted(wire: Wire, sign: int) -> Wire:
        for axis, extent in enumerate(wire.shape):
            width = growth * (dims.slope(extent, symbol) or 0)
            if growth % 1 or width % 1:
                raise UsageError(
                    f"settle={frames} is not a whole number of frames of {wire.name!r}, {wire.fact}"
                )
            wire = graph.pad(wire, axis, sign * int(width), 0)
        return wire

    inputs = [graph.input(name, wire.shape, wire.dtype) for name, wire in source.inputs.items()]
    graph.initial = dict(source.initial)
    padded = [shifted(wire, 1) for wire in inputs]
    longer = source.concretize({symbol: dims.symbol(symbol) + int(growth)})
    wires = graph.replay(longer, dict(zip(longer.inputs.values(), padded)))
    graph.outputs = {name: shifted(wires[wire], -1) for name, wire in longer.outputs.items()}
    return graph
