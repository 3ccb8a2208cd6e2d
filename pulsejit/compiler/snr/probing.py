"""How much of each product's rounding reaches a model's outputs.

Compiling the model once for each product and format would take far too long. So one program is compiled in which
a knob turns on each source of error:

    y = (x + signal_gain * rounding of x) @ w  +  weights_gain * (x @ rounding of w)

Small errors pass through a model linearly, and the energies of independent ones add. So two runs for each product
foretell the error of any choice of formats.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pulsejit.graph import Graph, Node, Wire
from pulsejit.passes.narrow.formats import SIGNAL_LENGTH, SIGNAL_PEAK, Format, rounded_weights, signal_scale
from pulsejit.passes.narrow.packed import Packing
from pulsejit.passes.narrow.products import Product, rewrite_products

_GAINS = "gains of rounding errors"
# Each error is scaled to some 60 dB below its signal: far above float32's own, yet small enough to act linearly.
WEIGHTS_GAIN, SIGNAL_GAIN = 1 / 8, 4.0
_CREST = 5  # the peak of a long run, over its root mean square
_BFLOAT16_ERROR = 2.8e-6  # the energy of its rounding, over that of the numbers


class Sensitivity(NamedTuple):
    """The relative error of each output, if a product's weights alone are int8, or its signal alone is int16."""

    weights: np.ndarray
    signal: np.ndarray

    def errors(self, product: Product, formats: Mapping[Format, Packing | None]) -> dict[Format, np.ndarray]:
        """In each of `formats`, whose signal is packed in the given way."""
        probed = _energy(_weights_error(product, Format.INT8_WEIGHTS))
        errors = {}
        for format, packing in formats.items():
            weights_ratio = _energy(_weights_error(product, format)) / probed if probed else 0
            errors[format] = self.weights * weights_ratio + self.signal * _signal_ratio(packing, product.run)
        return errors


def _weights_error(product: Product, format: Format) -> np.ndarray:
    units, scale = rounded_weights(product, format)
    return units * scale - product.weights


def _energy(values: np.ndarray) -> float:
    return float(np.square(values).sum(dtype=np.float64))


def _signal_ratio(packing: Packing | None, run: int) -> float:
    """The energy of a signal's rounding, over that of its rounding to int16."""
    int16_step = run / SIGNAL_LENGTH**2  # squared, for a signal whose mean square is 1
    if packing == Packing.BFLOAT16:
        return _BFLOAT16_ERROR / (int16_step / 12)
    if packing in (Packing.INT8, Packing.UINT8):
        return min(_CREST**2, run) / SIGNAL_PEAK**2 / int16_step
    return 1 if packing else 0


def with_probes(
    optimized: Graph, products: dict[Node, Product], probed: Sequence[Product], packed: set[Product]
) -> Graph:
    """With a last input of [product, (weights, signal)] gains. Only `packed` products have the second."""
    numbers = {product: number for number, product in enumerate(probed)}

    def rewrite(product: Product, x: Wire) -> Wire | None:
        if product not in numbers:
            return None
        graph, source = x.graph, product.source
        gains = graph.inputs.get(_GAINS) or graph.input(_GAINS, (len(probed), 2), initial=0)
        weights_gain, signal_gain = (
            graph.index(graph.index(gains, 0, numbers[product]), 0, i) for i in (0, 1)
        )
        if product in packed:
            scale = signal_scale(x, source.axis, Packing.INT16)
            x = x + (graph.map("round", x / scale) * scale - x) * signal_gain
        signal, error = source.moved(x), _weights_error(product, Format.INT8_WEIGHTS)
        exact, more = (graph.add(product.op, signal, graph.const(w)) for w in (product.weights, error))
        return exact + more * weights_gain

    result = rewrite_products(optimized, products, rewrite)
    assert result.schedule
    result.schedule = replace(result.schedule, inputs=(*result.schedule.inputs, None))
    return result
