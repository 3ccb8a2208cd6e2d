"""The least and the greatest value that a wire can hold, as far as simple interval arithmetic shows."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from pulsejit.graph.compute import Cast, Map, Range, Reduce
from pulsejit.graph.movement import REARRANGING, Concat, Pad, Take
from pulsejit.graph.op import BOOL
from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.graph.pulsed import Delay, PulsePad
from pulsejit.graph.wires import Wire

Interval = tuple[float, float]

_ANYTHING = (-math.inf, math.inf)
# With its other operands fixed, each of these only rises or only falls, so its extremes lie at the corners.
_MONOTONIC = ("add", "sub", "mul", "min", "max", "neg", "floor", "ceil", "round", "exp", "tanh", "sigmoid")
_DEEPEST = 40  # nodes that are looked back through


def value_range(wire: Wire) -> Interval:
    """Bounds on every element that is not NaN, whatever the data."""
    return _range_of(wire, {}, 0)


def _range_of(wire: Wire, known: dict[Wire, Interval], depth: int) -> Interval:
    if wire not in known:
        low, high = (
            _derived(wire, lambda x: _range_of(x, known, depth + 1)) if depth < _DEEPEST else _ANYTHING
        )
        if wire.dtype == BOOL:
            low, high = 0, 1
        elif wire.dtype.kind != "f":
            limits = np.iinfo(wire.dtype)
            if low < limits.min or high > limits.max:  # it may have wrapped around
                low, high = limits.min, limits.max
            low, high = int(low), int(high)
        known[wire] = low, high
    return known[wire]


def _derived(wire: Wire, range_of: Callable[[Wire], Interval]) -> Interval:
    op, inputs = wire.op, wire.node.inputs
    if wire.value is not None:
        return _spanning(wire.value.min().item(), wire.value.max().item()) if wire.value.size else (0, 0)
    match op:
        case Range(int(start), int(count), step):
            return _spanning(start, start + (count - 1) * step)
        case _ if isinstance(op, (*REARRANGING, Take)):
            return range_of(inputs[0])
        case Reduce("min" | "max") if inputs[0].fact.concrete and 0 not in inputs[0].shape:
            return range_of(inputs[0])
        case Pad(value=fill) | PulsePad(value=fill) | Delay(fill=fill):
            return _spanning(*range_of(inputs[0]), fill)
        case Concat() | Map("where"):
            pieces = inputs if isinstance(op, Concat) else inputs[1:]
            return _spanning(*(bound for piece in pieces for bound in range_of(piece)))
        case Cast() if wire.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return _spanning(*np.array(range_of(inputs[0]), wire.dtype).tolist())
        case Cast():
            bounds = range_of(inputs[0])
            return _spanning(*bounds, 0) if inputs[0].dtype.kind == "f" else bounds  # NaN becomes zero
        case Map(function) if wire.dtype.kind == "f":
            return _of_floats(function, [*map(range_of, inputs)], wire.dtype)
        case Map(function) if wire.dtype != BOOL and len(inputs) == 2:
            return _of_integers(function, *map(range_of, inputs))
    return _ANYTHING


def _of_floats(function: str, operands: Sequence[Interval], dtype: np.dtype) -> Interval:
    if function == "abs":
        return 0.0, max(map(abs, operands[0]))
    if function in ("sin", "cos"):
        return -1.0, 1.0
    if function in ("sqrt", "log"):  # NaN below zero
        operands = [(max(0.0, operands[0][0]), operands[0][1])]
    elif not (function in _MONOTONIC or (function == "div" and not operands[1][0] <= 0 <= operands[1][1])):
        return _ANYTHING
    with np.errstate(all="ignore"):
        return _spanning(
            *FUNCTIONS[function].reference(*np.array(list(product(*operands)), dtype).T).tolist()
        )


def _of_integers(function: str, left: Interval, right: Interval) -> Interval:
    """In Python's integers, which do not wrap around."""
    if function in _MONOTONIC:
        return _spanning(*FUNCTIONS[function].reference(*np.array(list(product(left, right)), object).T))
    if function in ("div", "floordiv") and left[0] >= 0 and right[0] > 0:
        return left[0] // right[1], left[1] // right[0]
    if function in ("mod", "fmod") and right[0] > 0:
        return (0 if function == "mod" or left[0] >= 0 else 1 - right[1]), right[1] - 1
    return (0, right[1]) if function == "and" and right[0] >= 0 else _ANYTHING


def _spanning(*values: float) -> Interval:
    return _ANYTHING if any(map(math.isnan, values)) else (min(values), max(values))
