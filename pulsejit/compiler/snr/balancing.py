"""Evening out the channels of a product, so that rounding it to int16 errs less.

A product is unchanged if a channel of its signal is multiplied by a factor and that channel's weights are divided by
it. Its error is not: that grows with the Euclidean lengths of both sides, which a few large channels can dominate.
The product of the lengths is least when each channel has the same share of both.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pulsejit.graph import Graph
from pulsejit.graph.op import FLOAT
from pulsejit.passes.narrow.products import Product, products_of

_FLOOR = 0.03  # of the mean energy; a channel that is idle in the sample may not be so in every signal
_LEAST_GAIN = 1.25  # which is worth a further multiplication of the signal


class Balance(NamedTuple):
    factors: tuple[float, ...]  # for the signal, along the packed axis
    gain: float  # by which the energy of the error falls


def with_meters(optimized: Graph, names: Container[str]) -> tuple[Graph, list[Product]]:
    """With a further output for each of the named products outside loops: its signal's energy so far, by channel."""
    graph = optimized.rebuild()
    metered = [p for p in products_of(graph).values() if p.name in names and p.signal.graph is graph]
    for product in metered:
        x, axis, _ = product.source
        energy = graph.reduce(
            "sum", x * x, (other for other in range(x.rank) if other != axis), keepdims=False
        )
        before = graph.state(np.zeros(product.run, FLOAT))
        graph.feedback[before] = before + energy
        graph.output(f"energy before {product.name}", graph.feedback[before])
    assert graph.schedule
    graph.schedule = replace(graph.schedule, outputs=(*graph.schedule.outputs, *[None] * len(metered)))
    return graph, metered


def balance_of(product: Product, energies: Sequence[np.ndarray]) -> Balance | None:
    """`energies` has a meter's reading for each passage. Loud and quiet ones count alike."""
    with np.errstate(all="ignore"):
        signal = np.mean([energy / energy.mean(dtype=np.float64) for energy in energies], 0) + _FLOOR
        by_channel = np.moveaxis(product.weights, product.packed_axis, 0).reshape(product.run, -1)
        weights = np.square(by_channel, dtype=np.float64).sum(1)
        weights = weights / weights.mean() + _FLOOR
        gain = signal.sum() * weights.sum() / np.sqrt(signal * weights).sum() ** 2
    return Balance(tuple(((weights / signal) ** 0.25).tolist()), float(gain)) if gain >= _LEAST_GAIN else None
