"""How values travel from a graph's inputs to its outputs, as evidence of which are states."""

from functools import cache

from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import Cast, Elementwise, Map
from pulsejit.graph.movement import REARRANGING, Concat, Pad, Take
from pulsejit.graph.scan import Scan

_MOVES = (*REARRANGING, Concat, Pad, Take, Cast)

# The length of a path: how many of its ops mix elements, as a product does, and how many are pointwise.
Distance = tuple[int, int]
MOVED: Distance = (0, 0)


class Flow:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, graph.live_nodes()
        self.distances = cache(self._distances)
        self.is_by_product = cache(self._is_by_product)
        reached = {wire: frozenset([name]) for name, wire in graph.inputs.items()}
        for node in self.nodes:
            names = frozenset[str]().union(*(reached[wire] for wire in node.inputs))
            for wire in node.outputs:
                reached.setdefault(wire, names)
        self.sources = {
            name: reached[wire] for name, wire in graph.outputs.items()
        }  # the inputs of each output

    def _distances(self, source: str) -> dict[str, Distance]:
        """The shortest path from an input to each output that it reaches."""
        found = {self.graph.inputs[source]: MOVED}
        for node in self.nodes:
            for taken, wire in enumerate(node.inputs):
                for given, result in enumerate(node.outputs if wire in found else ()):
                    mixing, pointwise = _crossing(node, taken, given)
                    distance = (found[wire][0] + mixing, found[wire][1] + pointwise)
                    found[result] = min(found.get(result, distance), distance)
        return {name: found[wire] for name, wire in self.graph.outputs.items() if wire in found}

    def _is_by_product(self, output: str) -> bool:
        """Whether an output only hands out values that the other outputs need anyway, as most new states do."""
        others = [wire for name, wire in self.graph.outputs.items() if name != output]
        return {wire.node for wire in self._computed(output)} <= set(self.graph.ancestors(others))

    def accumulates(self, source: str, output: str) -> bool:
        """Whether the output is a sum to which the input comes element by element, as in a running mean."""
        sums = all(wire.op in (Map("add"), Map("sub")) for wire in self._computed(output))
        return sums and self.distances(source).get(output, (1, 0))[0] == 0

    def _computed(self, output: str) -> list[Wire]:
        """The wires of which an output is a rearrangement, without the constants."""
        found, seen, pending = [], set(), [self.graph.outputs[output]]
        while pending:
            wire = pending.pop()
            if wire not in seen and wire not in self.graph.data_free():
                seen.add(wire)
                if isinstance(wire.op, _MOVES):
                    pending += wire.node.inputs
                else:
                    found.append(wire)
        return found


def _crossing(node: Node, taken: int, given: int) -> Distance:
    """What a path adds by going from one of a node's inputs to one of its outputs."""
    if isinstance(node.op, Scan):
        return MOVED if taken == given < node.op.carries else (1, 0)
    if isinstance(node.op, _MOVES):
        return (1, 0) if isinstance(node.op, Take) and taken == 1 else MOVED
    return (0, 1) if isinstance(node.op, Elementwise) else (1, 0)
