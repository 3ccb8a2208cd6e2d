"""Scatters."""

from pulsejit.formats.functions import positions_along
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.indexing import folded
from pulsejit.graph import Graph, Wire
from pulsejit.graph.composite.scatter import SCATTER_REDUCTIONS


@rule("ScatterND")
def scatter_nd(graph: Graph, node: Call) -> Wire:
    x, indices, updates = node.wires()
    coordinates = graph.columns(folded(node.target, indices))
    return graph.scatter(x, coordinates, updates, node.choice("reduction", *SCATTER_REDUCTIONS))


@rule("ScatterElements", "Scatter")
def scatter_elements(graph: Graph, node: Call) -> Wire:
    x, indices, updates = node.wires()
    coordinates = [positions_along(indices, axis) for axis in range(x.rank)]
    coordinates[node.axis(x.rank)] = folded(node.target, indices)
    return graph.scatter(x, coordinates, updates, node.choice("reduction", *SCATTER_REDUCTIONS))
