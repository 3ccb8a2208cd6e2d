"""Products whose terms lie two or four to a 32-bit word.

A processor multiplies two such words part by part, and adds the products to one 32-bit sum, in an instruction or two.
A word is as wide as a float32, so these tensors take the same layouts and tiles as any other. The packed axis is cut
into as many parts as a word has, and word k takes term k of each part, so packing moves nothing across a vector:

    signal    | x0 | x4 |
    weights   | w0 | w4 |      sum += x0*w0 + x4*w4
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import reduce
from operator import mul

import numpy as np

from pulsejit.artifact import extensions
from pulsejit.artifact.machine import Machine
from pulsejit.graph import Wire
from pulsejit.graph.compute import Einsum, Elementwise
from pulsejit.graph.op import FLOAT, Fact

WORD = np.dtype("int32")


class Packing(StrEnum):
    """The type of a signal's parts. Those of the weights are as wide, and always have a sign."""

    INT16 = "int16"
    INT8 = "int8"
    UINT8 = "uint8"
    BFLOAT16 = "bfloat16"

    @property
    def terms(self) -> int:
        return 4 if self in (Packing.INT8, Packing.UINT8) else 2

    @property
    def bits(self) -> int:
        return 32 // self.terms

    @property
    def sums(self) -> np.dtype:
        return FLOAT if self == Packing.BFLOAT16 else WORD

    @property
    def of_weights(self) -> "Packing":
        return Packing.INT8 if self == Packing.UINT8 else self

    def words(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Floats, rounded and put side by side with the first lowest. An integer keeps only its low bits."""
        if self == Packing.BFLOAT16:
            numbers = [nearest_bfloat16(part).view(WORD) >> 16 for part in parts]
        else:
            numbers = [np.rint(part).astype(WORD) for part in parts]
        narrow = [number.astype(f"int{self.bits}") for number in numbers]
        return np.ascontiguousarray(np.stack(narrow, -1)).view(WORD)[..., 0]

    def parts(self, words: np.ndarray) -> np.ndarray:
        """The numbers in each word, along a new first axis, in the type of the sums."""
        pieces = np.moveaxis(
            words[..., None].view("int16" if self == Packing.BFLOAT16 else self.value), -1, 0
        )
        return (pieces.astype(WORD) << 16).view(FLOAT) if self == Packing.BFLOAT16 else pieces.astype(WORD)


def nearest_bfloat16(values: np.ndarray) -> np.ndarray:
    """Still as float32. Halves go away from zero."""
    return ((values.view(WORD) + 0x8000) & ~0xFFFF).view(FLOAT)


def native_packings(machine: Machine) -> list[Packing]:
    """Those that multiply faster than floats there, fastest first. ARM takes as long over int16 as over floats."""
    has_bytes = extensions.byte_dot_width(machine) > 0
    has = {
        Packing.UINT8: has_bytes and machine.x86,
        Packing.INT8: has_bytes and not machine.x86,
        Packing.INT16: machine.x86 or machine.wasm,
        Packing.BFLOAT16: extensions.multiplies_bfloat16(machine),
    }
    return [packing for packing in has if has[packing]]


@dataclass(frozen=True)
class Pack(Elementwise):
    """`packing.words` of two or four floats. Those that become integers must lie within 2**22 of zero."""

    packing: Packing

    def infer(self, *parts: Fact) -> Fact:
        return Fact(WORD, parts[0].shape)

    def evaluate(self, *parts: np.ndarray) -> np.ndarray:
        return self.packing.words(parts)


@dataclass(frozen=True)
class PackedProduct(Einsum):
    """An Einsum of a signal's words and the weights' words, which also sums over their parts. Integers wrap around.

    A third operand is the signal's scale, which has the signal's labels and extent 1 along the packed axis. Sums
    along that axis then become floats and are scaled, before they are summed along any other.
    """

    packing: Packing

    def infer(self, a: Fact, b: Fact, *scale: Fact) -> Fact:
        return Fact(FLOAT if scale else self.packing.sums, super().infer(a, b).shape)

    def evaluate(self, a: np.ndarray, b: np.ndarray, *scale: np.ndarray) -> np.ndarray:
        signal, weights = self.packing.parts(a), self.packing.of_weights.parts(b)
        if scale:
            signal, weights = signal.astype(FLOAT) * scale[0], weights.astype(FLOAT)
        return np.sum([Einsum.evaluate(self, *pair) for pair in zip(signal, weights)], 0, signal.dtype)

    def __str__(self) -> str:
        return f"PackedProduct({self.left},{self.right}->{self.result}, {self.packing})"


def _part_ranges(extent: int, packing: Packing) -> list[range]:
    """The parts of a packed axis. The last ones overlap if they do not divide it."""
    length = -(-extent // packing.terms)
    starts = (min(part * length, extent - length) for part in range(packing.terms))
    return [range(start, start + length) for start in starts]


def packed_signal(x: Wire, axis: int, packing: Packing, gains: Sequence[Wire] = (), offset: int = 0) -> Wire:
    """The words of `x`, times each of `gains`, plus `offset`. Each part is computed by itself, so none is stored."""
    graph, parts = x.graph, []
    for span in _part_ranges(int(x.shape[axis]), packing):
        factors = (
            w if w.shape[axis] == 1 else graph.slice(w, axis, span.start, len(span)) for w in (x, *gains)
        )
        part = reduce(mul, factors)
        parts.append(part + offset if offset else part)
    return graph.add(Pack(packing), *parts)


def packed_weights(weights: np.ndarray, axis: int, packing: Packing) -> np.ndarray:
    """The words that go with those of `packed_signal`."""
    parts, taken = [], 0
    for part in _part_ranges(weights.shape[axis], packing):
        terms = weights.take(part, axis)
        np.moveaxis(terms, axis, 0)[: taken - part.start] = 0  # an earlier part has these
        parts.append(terms)
        taken = part.stop
    return packing.of_weights.words(parts)
