"""Maxima, minima and signs of int64, as comparisons.

Up to release 1.26 at least, onnxruntime's own kernels for them are wrong past 2**31. Positions reach that in 12 hours.
"""

from pulsejit.graph import Graph, Wire
from pulsejit.graph.compute import Map, Reduce
from pulsejit.graph.op import INT, Op


def by_comparisons(graph: Graph, op: Op, *inputs: Wire) -> Wire | None:
    if not inputs or inputs[0].dtype != INT:
        return None
    match op:
        case Map("max" | "min" as kind):
            return _extreme(graph, kind, *inputs)
        case Map("sign"):
            return graph.cast(inputs[0] > 0, INT) - graph.cast(inputs[0] < 0, INT)
        case Reduce("max" | "min" as kind, axes):
            x = inputs[0]
            for axis in axes:
                while (count := x.shape[axis]) > 1:
                    half = (count + 1) // 2  # the halves of an odd count share the middle element
                    first, last = (graph.slice(x, axis, start, half) for start in (0, count - half))
                    x = _extreme(graph, kind, first, last)
            return x
    return None


def _extreme(graph: Graph, kind: str, a: Wire, b: Wire) -> Wire:
    return graph.where(a > b if kind == "max" else a < b, a, b)
