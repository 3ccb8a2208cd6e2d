"""Weights in 24 bits, where rounding them errs no more than summing in float32 does anyway.

Each multiply-add of a float32 sum rounds it by about 0.43 * 2**-24 of its size. Over `depth` terms, whose partial sums
have on average half the energy of the whole, those errors reach `depth / 2` times the energy of one.
"""

import numpy as np

from pulsejit.graph.op import FLOAT
from pulsejit.passes.narrow.formats import RoundedWeights
from pulsejit.passes.narrow.products import Product

_ONE_ROUNDING = (0.43 * 2**-24) ** 2
_MOST = 2**23 - 1
_UNIT = 256  # the 24 bits are the highest of an int32


def in_24_bits(product: Product) -> RoundedWeights | None:
    """None if any output channel, or the terms of any one input, would err more than the sum.

    The second matters because an input that is much larger than the others tends to have small weights.
    """
    weights, summed = product.weights.astype(np.float64), product.summed_axes
    with np.errstate(all="ignore"):
        scale = (np.abs(weights).max(summed, keepdims=True) / (_MOST - 1) / _UNIT).astype(FLOAT)
        scale = np.maximum(scale, np.finfo(FLOAT).smallest_normal)
        units = np.rint(weights / scale / _UNIT) * _UNIT
        excess = np.square(units * scale - weights) - _ONE_ROUNDING * product.depth / 2 * np.square(weights)
    channels = tuple(axis for axis in range(weights.ndim) if axis not in summed)
    fits = (excess.sum(summed) <= 0).all() and (excess.sum(channels) <= 0).all()
    return RoundedWeights(units.astype(FLOAT), scale) if fits else None
