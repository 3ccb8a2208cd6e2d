"""The least and the greatest value that a wire can hold, as far as simple interval arithmetic shows."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from pulsejit.graph.compute import Cast, Map
from pulsejit.graph.movement import REARRANGING, Concat
from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.graph.wires import Wire

Interval = tuple[float, float]

_ANYTHING = (-math.inf, math.inf)
# With its other operands fixed, each of these only rises or only falls, so its extremes lie at the corners.
_MONOTONIC = ("add", "sub", "mul", "min", "max", "neg", "floor", "ceil", "round", "exp", "tanh", "sigmoid")


def value_range(wire: Wire) -> Interval:
    """Bounds on every element that is not NaN."""
    found: dict[Wire, Interval] = {}
    for node in wire.graph.ancestors([wire]):
        found.update({output: _range_of(output, [found[x] for x in node.inputs]) for output in node.outputs})
    return found[wire]


def _range_of(wire: Wire, operands: Sequence[Interval]) -> Interval:
    op = wire.op
    if wire.value is not None and wire.value.size:
        return _spanning(wire.value)
    if wire.dtype.kind != "f":
        return -(2.0**64), 2.0**64
    if isinstance(op, (Cast, Concat, *REARRANGING)):
        return _spanning(operands, wire.dtype)
    function = op.function if isinstance(op, Map) else None
    if function == "where":
        return _spanning(operands[1:])
    if function == "abs":
        return 0.0, max(map(abs, operands[0]))
    if function in ("sqrt", "log"):  # NaN below zero
        operands = [(max(0.0, operands[0][0]), operands[0][1])]
    elif not (function in _MONOTONIC or (function == "div" and not operands[1][0] <= 0 <= operands[1][1])):
        return _ANYTHING
    with np.errstate(all="ignore"):
        return _spanning(FUNCTIONS[function].reference(*np.array(list(product(*operands)), wire.dtype).T))


def _spanning(values: np.ndarray | Sequence[Interval], dtype: np.dtype | None = None) -> Interval:
    with np.errstate(over="ignore"):
        array = np.asarray(values, dtype)
    low, high = float(array.min()), float(array.max())
    return _ANYTHING if math.isnan(low) else (low, high)
