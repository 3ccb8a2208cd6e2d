"""Finding the first node whose compiled output differs from its reference."""

from collections.abc import Callable, Sequence

import numpy as np

from pulsejit.cli import display
from pulsejit.cli.comparing import Comparison, compare
from pulsejit.errors import Error
from pulsejit.graph import Graph, Wire
from pulsejit.graph.cutting import cut

# Compiles a graph, and returns its outputs for the input under test.
Compiled = Callable[[Graph], Sequence[np.ndarray]]


def blame(
    graph: Graph, found: Sequence[Comparison], arrays: Sequence[np.ndarray], compiled: Compiled
) -> None:
    """If an output differs, bisect for a node that differs while those before it agree, and raise."""
    failed = [
        (wire, comparison) for wire, comparison in zip(graph.outputs.values(), found) if not comparison.agrees
    ]
    if not failed:
        return
    culprit, evidence = failed[0]
    cleared = {*graph.inputs.values(), *_constants(graph)}
    with display.status() as show:
        while suspects := [wire for wire in _upstream(graph, culprit.node.inputs) if wire not in cleared]:
            middle = suspects[len(suspects) // 2]
            show(f"looking for the first difference among {len(suspects)} tensors")
            part = cut(graph, graph.inputs, {"suspect": middle})
            try:
                comparison = compare(compiled(part)[0], part.run(*arrays)[0])
            except Error:  # a tensor such as attention's scores streams only as part of a larger whole
                cleared.add(middle)
                continue
            if comparison.agrees:
                cleared.update(_upstream(graph, [middle]))
            else:
                culprit, evidence = middle, comparison
    raise Error(f"the first node that differs is {culprit.node.origin!r}, {culprit.node.op}: {evidence}")


def _upstream(graph: Graph, wires: Sequence[Wire]) -> list[Wire]:
    """`wires` and all that they are computed from, in evaluation order."""
    nodes = graph.ancestors(wires)
    read = {*wires, *(wire for node in nodes for wire in node.inputs)}
    return [wire for node in nodes for wire in node.outputs if wire in read]


def _constants(graph: Graph) -> set[Wire]:
    found: set[Wire] = set()
    for node in graph.live_nodes():
        if found.issuperset(node.inputs) and all(wire.fact.concrete for wire in node.outputs):
            found.update(wire for wire in node.outputs if wire not in graph.inputs.values())
    return found
