"""Seeded noise. An element is a hash of its coordinates, so it is the same however the signal is cut up."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph.composite.base import Composite
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import FLOAT, INT, Fact
from pulsejit.graph.wires import Wire

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph

Bits = TypeVar("Bits", int, Wire)

_WORD = 1 << 32
_FRACTION_BITS = 23  # so that (bits + 1/2) / 2**23 is exact in float32, and neither 0 nor 1


def _mixed(word: Bits) -> Bits:
    """A permutation of 32-bit words in which each bit of the input flips about half of the output's.

    Words are held in int64 and the multipliers are below 2**31, so nothing overflows and `/` is a shift.
    """

    def folded(x: Bits, shift: int) -> Bits:
        return x ^ (x >> shift if isinstance(x, int) else x / (1 << shift))

    word = (folded(word, 16) * 0x21F0AAAD) & (_WORD - 1)
    word = (folded(word, 15) * 0x735A2D97) & (_WORD - 1)
    return folded(word, 15)


def _hashed(position: Wire, key: int) -> Wire:
    """A word for each 64-bit position. Other keys give unrelated words."""
    high, low = (position / _WORD) & (_WORD - 1), position & (_WORD - 1)
    return _mixed(_mixed(low ^ key) ^ _mixed(high ^ _mixed(key)))


def _fraction(word: Wire) -> Wire:
    """A word's top bits, as a float32 strictly between 0 and 1."""
    top = word.graph.cast(word / (_WORD >> _FRACTION_BITS), np.int32)
    return (word.graph.cast(top, FLOAT) + 0.5) * 2.0**-_FRACTION_BITS


@dataclass(frozen=True)
class Noise(Composite):
    """float32 noise: "uniform" between 0 and 1, or "normal" with mean 0 and variance 1.

    The inputs are int64 scalars that count as further coordinates, such as the iteration of a loop.
    """

    distribution: str
    shape: tuple[Dim, ...]
    seed: int

    def infer(self, *counters: Fact) -> Fact:
        fits = all((counter.dtype, counter.rank) == (INT, 0) for counter in counters)
        if self.distribution not in ("uniform", "normal") or not fits:
            raise ModelError(f"{self} cannot take {', '.join(map(str, counters)) or 'that distribution'}")
        return Fact(FLOAT, self.shape)

    def expand(self, graph: "Graph", *counters: Wire) -> Wire:
        rank = len(self.shape)
        positions = [
            graph.along(graph.range(0, extent), axis, rank) for axis, extent in enumerate(self.shape)
        ]
        # Each coordinate is hashed alone, so most of the work is done once a frame, or at compile time.
        key = _mixed(self.seed % _WORD)
        word = graph.const(key, INT)
        for coordinate in (*positions, *counters):
            key = _mixed((key + 1) % _WORD)
            word = word ^ _hashed(coordinate, key)
        first = _mixed(word)
        if self.distribution == "uniform":
            return _fraction(first)
        # The Box-Muller transform, of two uniform numbers.
        radius = graph.map("sqrt", graph.map("log", _fraction(first)) * -2)
        return radius * graph.map("cos", _fraction(_mixed(word ^ key)) * math.tau)
