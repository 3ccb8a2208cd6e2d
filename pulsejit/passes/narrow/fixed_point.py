"""Weights in 24 bits, where rounding them errs no more than summing in float32 does anyway.

Each multiply-add of a float32 sum rounds it by about 0.43 * 2**-24 of its size. Over `depth` terms, whose partial sums
have on average half the energy of the whole, those errors reach `depth / 2` times the energy of one.

An input that is much larger than the others tends to have small weights, which would keep few bits. So each input has
a scale of its own, as each output channel has.
"""

from typing import NamedTuple

import numpy as np

from pulsejit.graph import Wire
from pulsejit.graph.op import FLOAT
from pulsejit.passes.narrow.formats import RoundedWeights
from pulsejit.passes.narrow.products import Product

_ONE_ROUNDING = (0.43 * 2**-24) ** 2
_SCALINGS = 2  # more roundings, by the two scales
_MOST = 2**23 - 2
_UNIT = 256  # the 24 bits are the highest of an int32
_HEADROOM = 2.0**-31  # the signal shrinks as its weights grow, so that no sum overflows that would not have
_LEAST_SHARE = 2.0**-30  # of the largest input's weights; smaller ones are scaled as if they were this large
LEAST_SIGNAL = float(np.finfo(FLOAT).tiny) / _HEADROOM / _LEAST_SHARE  # less may shrink to a denormal


class FixedPoint(NamedTuple):
    gains: np.ndarray  # of the signal, along the product's packed axis
    weights: RoundedWeights

    def product(self, product: Product, x: Wire) -> Wire:
        """`x` is the wire of the product's source."""
        return self.weights.product(product, x * x.graph.along(self.gains, product.source.axis, x.rank))


def in_24_bits(product: Product) -> FixedPoint | None:
    """None if the average output channel, or the terms of any one input, would err more than the sum does."""
    weights, summed = product.weights.astype(np.float64), product.summed_axes
    besides_input = tuple(axis for axis in range(weights.ndim) if axis != product.packed_axis)
    energy = np.square(weights)
    if not 0 < energy.max() < np.inf:
        return None
    terms = np.count_nonzero(weights, summed, keepdims=True)  # adding zero rounds nothing
    if ((terms > 0) & (terms / 2 < _SCALINGS)).any():  # such a channel may be a copy, which must stay exact
        return None
    sizes = np.sqrt(energy.sum(besides_input, keepdims=True))
    gains = (np.maximum(sizes / sizes.max(), _LEAST_SHARE) * _HEADROOM).astype(FLOAT)
    balanced = weights / gains
    scale = np.maximum(np.abs(balanced).max(summed, keepdims=True) / _MOST / _UNIT, np.finfo(FLOAT).tiny)
    scale = scale.astype(FLOAT)
    units = np.rint(balanced / scale / _UNIT) * _UNIT

    error = np.square(units * scale * gains - weights) + _SCALINGS * _ONE_ROUNDING * energy
    allowed = _ONE_ROUNDING * terms / 2 * energy
    by_channel = error.sum(summed) / np.maximum(allowed.sum(summed), np.finfo(float).tiny)
    fits = by_channel.mean() <= 1 and (error.sum(besides_input) <= allowed.sum(besides_input)).all()
    return FixedPoint(gains.ravel(), RoundedWeights(units.astype(FLOAT), scale)) if fits else None
