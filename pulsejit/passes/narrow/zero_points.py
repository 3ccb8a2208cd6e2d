"""Moving weights that span 256 whole numbers into the range of int8.

A file's bytes less their zero point may run from -140 to 115, which neither int8 nor uint8 holds. So each output
channel's weights are shifted, and the shift is made up for with the sum of the signal, which all channels share:

    x @ w   becomes   x @ (w - shift) + sum(x) * shift
"""

import numpy as np

from pulsejit.graph import Graph, Wire
from pulsejit.passes.narrow.products import Product, products_of, rewrite_products
from pulsejit.passes.narrow.whole_numbers import all_whole

# With fewer terms or fewer channels, the signal's sum would cost more than narrower weights save.
_LEAST_DEPTH, _LEAST_CHANNELS = 32, 32
_INT8 = np.iinfo(np.int8)


def shift_weights_into_int8(graph: Graph) -> Graph:
    products = products_of(graph)
    shifts = {product: shift for product in products.values() if (shift := _shift(product)) is not None}

    def rewrite(product: Product, x: Wire) -> Wire | None:
        if product not in shifts:
            return None
        target, op, signal = x.graph, product.op, product.source.moved(x)
        total = target.reduce("sum", signal, (axis for axis, c in enumerate(op.left) if c not in op.result))
        shifted = target.add(op, signal, target.const(product.weights - shifts[product]))
        return shifted + target.add(op, total, target.const(shifts[product]))

    return rewrite_products(graph, products, rewrite) if shifts else graph


def _shift(product: Product) -> np.ndarray | None:
    """The least for each channel, with extent 1 along the summed axes. None if it is needless, or cannot do."""
    weights, op = product.weights, product.op
    channels = np.prod([extent for label, extent in zip(op.right, weights.shape) if label not in op.left])
    if product.depth < _LEAST_DEPTH or channels < _LEAST_CHANNELS or not all_whole(weights):
        return None
    least = weights.max(product.summed_axes, keepdims=True) - _INT8.max
    most = weights.min(product.summed_axes, keepdims=True) - _INT8.min
    shift = np.clip(0, least, most)
    return shift if shift.any() and (least <= most).all() and np.isfinite(shift).all() else None
