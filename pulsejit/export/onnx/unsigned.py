"""Arithmetic on uint32 and uint64, for which onnxruntime has few kernels, computed in int64.

Sums, products and bitwise functions give the same bits in either type. Order and division differ only for uint64.
"""

import numpy as np

from pulsejit.graph import Graph, Op, Wire
from pulsejit.graph.compute import Einsum, Map, Reduce
from pulsejit.graph.movement import Pad
from pulsejit.graph.op import BOOL, INT

_LEAST, _GREATEST = np.iinfo(INT).min, np.iinfo(INT).max
_ORDERING = ("less", "less_equal", "min", "max")


def in_signed_types(graph: Graph, op: Op, *inputs: Wire) -> Wire | None:
    if not isinstance(op, Map | Reduce | Einsum | Pad) or inputs[-1].dtype not in (np.uint32, np.uint64):
        return None
    if 0 in inputs[0].shape:
        return None
    result = op.infer(*(wire.fact for wire in inputs)).dtype
    signed = [wire if wire.dtype == BOOL else graph.cast(wire, INT) for wire in inputs]
    match op:
        case Map("abs"):
            return inputs[0]
        case Map("sign"):
            return graph.cast(graph.cast(signed[0], BOOL), result)
        case Map("div"):
            return graph.cast(_quotient(*signed), result)
        case Map(name) | Reduce(name) if name in _ORDERING:
            answer = graph.add(op, *map(_in_signed_order, signed))
            return answer if result == BOOL else graph.cast(_in_signed_order(answer), result)
        case Pad(axis, before, after, mode, value):
            return graph.cast(graph.pad(signed[0], axis, before, after, mode, value), result)
    return graph.cast(graph.add(op, *signed), result)


def _in_signed_order(bits: Wire) -> Wire:
    """Flips the top bit, which maps the order of unsigned numbers onto that of signed ones, and back."""
    return bits ^ _LEAST


def _quotient(a: Wire, b: Wire) -> Wire:
    """Half of `a` is positive, so it can be divided. Twice that quotient is short by one at most."""
    graph = a.graph
    b = graph.where(graph.map("equal", b, 0), 1, b)
    half = ((a & -2) / 2) & _GREATEST
    rough = graph.where(b < 0, 0, half / b * 2)
    return rough + graph.cast(_in_signed_order(a - rough * b) >= _in_signed_order(b), INT)
