"""The discrete Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.composite.base import Composite
from pulsejit.graph.op import DOUBLE, Axes, Fact, Op
from pulsejit.graph.wires import Wire

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph

_LARGEST_RADIX = 32
_LARGEST_MATRIX = 1 << 24  # entries


@dataclass(frozen=True)
class FFT(Composite):
    """A transform of `size` points. Complex values are a last axis of two; an inverse divides by `size`.

    complex  [.., size, 2] -> [.., size, 2]
    real     [.., size] -> [.., size // 2 + 1, 2], and the other way for the inverse
    """

    size: int
    inverse: bool = False
    real: bool = False

    def _tails(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The trailing extents that the transform takes, and those that it gives."""
        tails = ((self.size,), (self.size // 2 + 1, 2)) if self.real else ((self.size, 2), (self.size, 2))
        return (tails[1], tails[0]) if self.inverse else tails

    def infer(self, x: Fact) -> Fact:
        if not isinstance(self.size, int):
            raise ModelError(f"cannot stream a Fourier transform of {self.size} points: take it over frames")
        takes, gives = self._tails()
        if self.size < 1 or x.shape[-len(takes) :] != takes or x.dtype.kind != "f":
            raise ModelError(f"{self} cannot take {x}")
        return x.spliced(x.rank - len(takes), len(takes), *gives)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        x = x.astype(DOUBLE)
        signal = x if self.real and not self.inverse else x[..., 0] + 1j * x[..., 1]
        forward, inverse = (np.fft.rfft, np.fft.irfft) if self.real else (np.fft.fft, np.fft.ifft)
        result = inverse(signal, self.size) if self.inverse else forward(signal, self.size)
        return result if self.real and self.inverse else np.stack([result.real, result.imag], -1)

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        leading = range(inputs[0].rank - len(self._tails()[0]))
        takes, gives = ((*leading, *[None] * len(tail)) for tail in self._tails())
        return Axes((takes,), (gives,))

    def batched(self) -> Op:
        return self

    def expand(self, graph: Graph, x: Wire) -> Wire:
        takes, gives = self._tails()
        leading, bins = x.shape[: -len(takes)], self.size // 2 + 1
        sign, scale = (1, 1 / self.size) if self.inverse else (-1, 1.0)
        x = graph.reshape(x, (dims.product(leading), takes[0], math.prod(takes[1:])))
        if self.real and self.inverse:
            # Each bin but the first and the Nyquist one also stands for its mirror image.
            counts = np.where((np.arange(bins) == 0) | (2 * np.arange(bins) == self.size), 1.0, 2.0)
            x = x * graph.const(counts[:, None], x.dtype)
        y = _transform(graph, x, self.size, sign, scale, gives[0], math.prod(gives[1:]))
        return graph.reshape(y, (*leading, *gives))


def _rotations(angles: np.ndarray, parts_in: int, parts_out: int) -> np.ndarray:
    """Multiplication by exp(i * angle), as real matrices [part in, part out, *angles.shape]."""
    cos, sin = np.cos(angles), np.sin(angles)
    return np.array([[cos, sin], [-sin, cos]])[:parts_in, :parts_out]


def _transform(graph: Graph, x: Wire, size: int, sign: int, scale: float, wanted: int, parts: int) -> Wire:
    """Mixed-radix Cooley-Tukey, whose butterflies are small products for the contraction kernel.

    [batch, points, 1 or 2] -> [batch, wanted, parts]. Points past those given are zero.
    """
    full_circle = sign * 2 * math.pi
    radix = max((r for r in range(2, _LARGEST_RADIX + 1) if size % r == 0 and r * r <= 2 * size), default=0)
    if size <= _LARGEST_RADIX or not radix:
        if x.shape[1] * wanted > _LARGEST_MATRIX:
            raise ModelError(
                f"a Fourier transform has the large prime factor {size}: pad it to a power of two"
            )
        matrix = _rotations(
            full_circle * np.outer(range(x.shape[1]), range(wanted)) / size, x.shape[2], parts
        )
        return graph.einsum("bnc,cdnk->bkd", x, graph.const(matrix * scale, x.dtype))
    # n = n1*rest + n2 and k = k1 + radix*k2: a transform over n1, a twiddle, then one over n2.
    rest, used = size // radix, dims.ceildiv(x.shape[1] * radix, size)
    x = graph.split_axis(graph.pad(x, 1, 0, used * rest - x.shape[1]), 1, used, rest)
    matrix = _rotations(full_circle * np.outer(range(used), range(radix)) / radix, x.shape[3], 2)
    y = graph.einsum("bnmc,cdnk->bmdk", x, graph.const(matrix, x.dtype))
    twiddles = _rotations(full_circle * np.outer(range(rest), range(radix)) / size, 2, 2)
    y = graph.einsum("bmck,cdmk->bkmd", y, graph.const(twiddles, x.dtype))
    y = _transform(graph, graph.merge_axes(y, 0), rest, sign, scale, dims.ceildiv(wanted, radix), parts)
    y = graph.transpose(graph.split_axis(y, 0, x.shape[0], radix), (0, 2, 1, 3))
    return graph.slice(graph.merge_axes(y, 1), 1, 0, wanted)
