"""A part of a graph, as a graph of its own."""

from collections.abc import Mapping

import numpy as np

from pulsejit.errors import UsageError
from pulsejit.graph import dims
from pulsejit.graph.graph import Graph
from pulsejit.graph.wires import Wire


def cut(
    graph: Graph,
    inputs: Mapping[str, Wire],
    outputs: Mapping[str, Wire],
    pinned: Mapping[Wire, np.ndarray] = {},
) -> Graph:
    """What lies between any wires of `graph`, which become the ports. Those in `pinned` become constants."""
    part = Graph()
    part.properties = dict(graph.properties)
    wires = {
        wire: part.input(name, wire.shape, wire.dtype, graph.initial.get(name))
        for name, wire in inputs.items()
    }
    wires |= {wire: part.const(value, wire.dtype) for wire, value in pinned.items()}
    needed = set(graph.ancestors(outputs.values(), stop=wires))
    for name, wire in graph.inputs.items():
        if wire.node in needed:
            raise UsageError(f"the outputs need {name!r}, which inputs= leaves out")
    source = Graph()  # the same nodes, with other outputs
    source.nodes, source.feedback, source.outputs = graph.nodes, graph.feedback, dict(outputs)
    part.replay(source, wires)
    part.outputs = {name: wires[wire] for name, wire in outputs.items()}
    # A requirement's reason names its node, and it is dropped only if the cut removes that node. A node that no
    # output needed in the first place, such as the test of an If that the reader decided, may bear on any part.
    gone = {node.origin for node in graph.live_nodes()} - {node.origin for node in needed}
    symbols = part.symbols()
    part.adopt_requirements(
        each
        for each in graph.requirements
        if dims.symbols(each.slack) <= symbols and not any(repr(origin) in each.reason for origin in gone)
    )
    return part
