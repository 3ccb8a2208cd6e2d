"""The formats in which a product can be rounded, each cheaper than float32 and less precise.

Weights become whole numbers with a scale for each output channel. They are still floats in the graph: lowering
sees from their values that it can store them narrowly. In an integer product, the signal is rounded too. Each run of
it along the packed axis gets a scale of its own, so no scale spans two frames, and a quiet frame keeps as many bits
as a loud one.

The scales of 16-bit integers come from Euclidean lengths and not from peaks. A sum of products is at most the
product of the two lengths, so that bounds each element and the int32 sum at once, whatever the data.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from pulsejit.graph import Graph, Wire
from pulsejit.graph.op import FLOAT
from pulsejit.passes.narrow.packed import (
    WORD,
    PackedProduct,
    Packing,
    nearest_bfloat16,
    packed_signal,
    packed_weights,
)
from pulsejit.passes.narrow.products import Product

SIGNAL_LENGTH = 32_000  # short of the largest int16, since a float32 sum of squares is not exact
SIGNAL_PEAK = 127
_SMALLEST = float(np.finfo(FLOAT).smallest_normal)
_LONGEST_RUN = 1 << 16  # terms of an integer sum; the bounds here hold up to that
NOTE = "rounding"  # the key of a `Rounding` in a pulsed graph's notes


class Format(StrEnum):
    INT16_WEIGHTS = "int16 weights"
    INT8_WEIGHTS = "int8 weights"
    INT16_PRODUCTS = "int16 products"
    INT8_BY_INT16_PRODUCTS = "int8 by int16 products"  # the weights are the narrower
    INT8_PRODUCTS = "int8 products"
    BFLOAT16_PRODUCTS = "bfloat16 products"

    @property
    def weight_bits(self) -> int:
        return 8 if self.startswith("int8") else 16

    def packing(self, native: Sequence[Packing]) -> Packing | None:
        """Of its signal on a processor with these packings: as narrow as it allows, or else as floats."""
        match self:
            case Format.INT16_PRODUCTS | Format.INT8_BY_INT16_PRODUCTS:
                allowed = [Packing.INT16]
            case Format.INT8_PRODUCTS:
                allowed = [Packing.UINT8, Packing.INT8, Packing.INT16]
            case Format.BFLOAT16_PRODUCTS:
                allowed = [Packing.BFLOAT16]
            case _:
                allowed = []
        return next((packing for packing in allowed if packing in native), None)

    def is_native(self, native: Sequence[Packing]) -> bool:
        """Whether a processor with these packings runs it as it is named."""
        packing = self.packing(native)
        is_wider = self == Format.INT8_PRODUCTS and packing == Packing.INT16
        return self.endswith("weights") or (packing is not None and not is_wider)


class Rounding(NamedTuple):
    """What `snr=` chose for a pulsed graph: formats by the names of products, and the decibels that they leave."""

    formats: dict[str, Format]
    snr: float | None = None
    plain_convolutions: bool = False  # whether those are the products of a graph without Toom-Cook
    balances: Mapping[str, Sequence[float]] = {}  # of int16 products: a factor for each channel of the signal


def rounding_of(graph: Graph) -> Rounding:
    """A model's file may have a note of the same name, which is no `Rounding`."""
    note = graph.notes.get(NOTE)
    return note if isinstance(note, Rounding) else Rounding({})


def with_rounding(graph: Graph, rounding: Rounding) -> Graph:
    result = graph.rebuild()
    result.notes[NOTE] = rounding
    return result


def can_round(product: Product) -> bool:
    return product.run <= _LONGEST_RUN and bool(np.isfinite(product.weights).all())


class RoundedWeights(NamedTuple):
    """Weights as `units * scale`. The scale has extent 1 along the summed axes."""

    units: np.ndarray
    scale: np.ndarray

    def product(self, product: Product, x: Wire) -> Wire:
        """In floats. `x` is the wire of the product's source."""
        return self.scaled(
            product, x.graph.add(product.op, product.source.moved(x), x.graph.const(self.units))
        )

    def scaled(self, product: Product, total: Wire) -> Wire:
        return total if (self.scale == 1).all() else total * product.per_channel(total.graph, self.scale)


def rounded_weights(product: Product, format: Format) -> RoundedWeights:
    weights, axes = product.weights, product.summed_axes
    most = 2 ** (format.weight_bits - 1) - 1
    peaks = np.abs(weights).max(axes, keepdims=True)
    if format == Format.BFLOAT16_PRODUCTS:
        return RoundedWeights(nearest_bfloat16(weights), np.ones_like(peaks))
    scale = peaks.astype(np.float64) / most
    if weights.min() >= -most - 1 and weights.max() <= most and np.array_equal(weights, np.rint(weights)):
        scale[...] = 1  # they come from a quantised file, and rounding them again would only add error
    if format.packing([Packing.INT16]):
        # Rounding lengthens each side by at most half of the root of its terms.
        rounding = math.sqrt(product.run) / 2
        longest = np.iinfo(WORD).max / (np.iinfo(np.int16).max + rounding) - rounding - 1
        squares = np.square(weights, dtype=np.float64).sum(product.packed_axis, keepdims=True)
        scale = np.maximum(scale, np.sqrt(squares.max(axes, keepdims=True)) / longest)
    narrow_scale = np.maximum(scale, _SMALLEST).astype(FLOAT)
    return RoundedWeights(np.rint(weights / narrow_scale), narrow_scale)


def signal_scale(x: Wire, axis: int, packing: Packing, balance: np.ndarray | None = None) -> Wire:
    """What one unit of the integers stands for, with extent 1 along `axis`. An int16 signal may have a `balance`.

    The floors keep silence from dividing by zero, and stand in for squares that are too small for a float32.
    """
    graph = x.graph
    if packing != Packing.INT16:
        peak = graph.reduce("max", graph.map("abs", x), [axis])
        return graph.map("max", peak * (1 / SIGNAL_PEAK), _SMALLEST)
    squares = graph.reduce("sum", x * x if balance is None else x * x * np.square(balance), [axis])
    length = graph.map("sqrt", squares + int(x.shape[axis]) * _SMALLEST)
    return length * (1 / SIGNAL_LENGTH)


class _Words(NamedTuple):
    words: Wire
    scale: Wire | None
    offset: int  # what was added to each integer


class Rounder:
    """Wires rounded products for a processor with `native` packings. Those of one signal share its words."""

    def __init__(self, native: Sequence[Packing]) -> None:
        self.native = native
        self._words: dict[tuple[Wire, int, Packing, tuple[float, ...]], _Words] = {}

    def product(self, product: Product, x: Wire, format: Format, balance: Sequence[float] = ()) -> Wire:
        """`x` is the wire of the product's source."""
        packing = format.packing(self.native)
        if packing is None:
            format = Format.INT16_WEIGHTS if format.weight_bits == 16 else Format.INT8_WEIGHTS
            return rounded_weights(product, format).product(product, x)
        if balance:
            divisor = _along(balance, product.packed_axis, product.weights.ndim)
            product = replace(product, weights=product.weights / divisor)
        weights = rounded_weights(product, format)
        return weights.scaled(
            product, self._packed_product(product, x, weights.units, packing, tuple(balance))
        )

    def _packed_product(
        self, product: Product, x: Wire, units: np.ndarray, packing: Packing, balance: tuple[float, ...]
    ) -> Wire:
        graph, source, key = x.graph, product.source, (x, product.source.axis, packing, balance)
        if key not in self._words:
            self._words[key] = _rounded_words(*key)
        words, scale, offset = self._words[key]
        scales = [] if scale is None else [source.moved(scale)]
        total = packed_product(product, words, units, packing, *scales)
        if offset:
            excess = graph.const(offset * units.sum(product.packed_axis, keepdims=True))
            total = total - graph.add(product.op, *scales, excess)
        return total


def _along(factors: Sequence[float], axis: int, rank: int) -> np.ndarray:
    return np.array(factors, FLOAT).reshape([-1 if other == axis else 1 for other in range(rank)])


def _rounded_words(x: Wire, axis: int, packing: Packing, balance: Sequence[float]) -> _Words:
    if packing == Packing.BFLOAT16:
        return _Words(packed_signal(x, axis, packing), None, 0)
    factors = _along(balance, axis, x.rank) if balance else None
    scale, offset = (
        signal_scale(x, axis, packing, factors),
        SIGNAL_PEAK + 1 if packing == Packing.UINT8 else 0,
    )
    gains = [1 / scale] if factors is None else [x.graph.const(factors), 1 / scale]
    return _Words(packed_signal(x, axis, packing, gains, offset), scale, offset)


def packed_product(product: Product, words: Wire, units: np.ndarray, packing: Packing, *scale: Wire) -> Wire:
    """Of the words of its source, and `units` in place of its weights."""
    graph, op = words.graph, product.op
    weights = graph.const(packed_weights(units, product.packed_axis, packing))
    packed = PackedProduct(op.left, op.right, op.result, packing)
    return graph.add(packed, product.source.moved(words), weights, *scale)
