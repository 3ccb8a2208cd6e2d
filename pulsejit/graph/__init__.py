"""The typed graph: symbolic dims, facts, ops with a NumPy reference, and a builder."""

from pulsejit.graph.composite import Composite
from pulsejit.graph.core import Node, Wire
from pulsejit.graph.graph import Graph
from pulsejit.graph.layers import Carried, Scanned, Yield
from pulsejit.graph.op import Fact, Op

__all__ = ["Carried", "Composite", "Fact", "Graph", "Node", "Op", "Scanned", "Wire", "Yield"]
