"""Products whose signal and weights are both small whole numbers, as in a statically quantised model.

Integer arithmetic gives the same sums as floats do, and takes two or four terms at a time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pulsejit.graph import Wire
from pulsejit.graph.compute import Cast, Map, Reduce
from pulsejit.graph.movement import REARRANGING, Concat, Pad, Take
from pulsejit.graph.pulsed import Delay, PulsePad
from pulsejit.graph.ranges import value_range
from pulsejit.passes.narrow.formats import packed_product
from pulsejit.passes.narrow.packed import WORD, Packing, packed_signal
from pulsejit.passes.narrow.products import Product

_ROUNDING = ("round", "floor", "ceil")
_KEEPING_WHOLE = ("add", "sub", "mul", "neg", "abs", "min", "max")
_LARGEST_OFFSET = 1 << 20  # which keeps the signal where `Pack` is right


class Fit(NamedTuple):
    packing: Packing
    offset: int  # added to the signal, which brings it into the packing's range


def exact_fit(product: Product, packings: Sequence[Packing]) -> Fit | None:
    """The first of `packings` that holds both operands, whatever the data, with no sum that could overflow."""
    if not (packings and _is_whole(product.signal) and all_whole(product.weights)):
        return None
    (low, high), weights = value_range(product.signal), product.weights
    peak = max(-low, high)
    largest_sum = peak * np.abs(weights).sum(product.summed_axes, np.float64).max()
    if not (peak < _LARGEST_OFFSET and largest_sum <= np.iinfo(WORD).max):
        return None
    for packing in (packing for packing in packings if packing.sums == WORD):
        room, weights_room = np.iinfo(packing.value), np.iinfo(packing.of_weights.value)
        offset = 0 if room.min <= low and high <= room.max else room.min - int(low)
        if (
            high + offset <= room.max
            and weights_room.min <= weights.min() <= weights.max() <= weights_room.max
        ):
            return Fit(packing, offset)
    return None


def exact_product(product: Product, x: Wire, fit: Fit) -> Wire:
    """The product, as floats. `x` is the wire of its source."""
    graph, (packing, offset) = x.graph, fit
    words = packed_signal(x, product.source.axis, packing, offset=offset)
    total = packed_product(product, words, product.weights, packing)
    if offset:
        sums = product.weights.sum(product.summed_axes, np.float64, keepdims=True).astype(np.int64)
        total = total - product.per_channel(graph, (offset * sums).astype(WORD))
    return graph.cast(total, x.dtype)


def all_whole(values: np.ndarray | float) -> bool:
    first = np.asarray(values).flat[:1]
    return all(np.array_equal(part, np.rint(part)) for part in (first, values))  # most fail at the first


def _is_whole(wire: Wire) -> bool:
    seen, pending = set(), [wire]
    while pending:
        wire = pending.pop()
        if wire not in seen:
            seen.add(wire)
            sources = _whole_if(wire)
            if sources is None:
                return False
            pending += sources
    return True


def _whole_if(wire: Wire) -> Sequence[Wire] | None:
    """The wires that must hold whole numbers for this one to; None if it may hold others whatever they hold."""
    inputs = wire.node.inputs
    if wire.dtype.kind != "f":
        return []
    if wire.value is not None:
        return [] if all_whole(wire.value) else None
    match wire.op:
        case Map(function) if function in _ROUNDING:
            return []
        case Map(function) if function in _KEEPING_WHOLE:
            return inputs
        case Map("where"):
            return inputs[1:]
        case Pad(value=fill) | PulsePad(value=fill) | Delay(fill=fill):
            return inputs if all_whole(fill) else None
        case Take():
            return inputs[:1]
        case Cast() | Concat() | Reduce("min" | "max"):
            return inputs
    return inputs if isinstance(wire.op, REARRANGING) else None
