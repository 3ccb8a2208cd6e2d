"""Ops that compute: pointwise maps, contraction, reduction, overlap-add and index sources."""

import string
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import BOOL, INT, Axes, AxisOp, Fact, Op, aligned_axes, common_extent
from pulsejit.graph.pointwise import FUNCTIONS

REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}  # and their pointwise functions


def neutral(kind: str, dtype: np.dtype) -> float:
    """The value that a reduction ignores."""
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtype == BOOL:
        return kind == "min"
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if kind == "max" else high


@dataclass(frozen=True)
class Elementwise(Op):
    """Operands have one rank, and axes of extent 1 broadcast."""

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        return Axes(aligned_axes(inputs, outputs[0].shape), (tuple(range(outputs[0].rank)),))

    def batched(self) -> Op:
        return self


@dataclass(frozen=True)
class Map(Elementwise):
    function: str

    def infer(self, *operands: Fact) -> Fact:
        if self.function not in FUNCTIONS:
            raise ModelError(f"{self.function!r} is not a pointwise function")
        dtype = FUNCTIONS[self.function].result([fact.dtype for fact in operands])
        if dtype is None or len({fact.rank for fact in operands}) != 1:
            raise ModelError(f"{self.function} cannot take {', '.join(map(str, operands))}")
        return Fact(dtype, tuple(map(common_extent, zip(*(fact.shape for fact in operands)))))

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return FUNCTIONS[self.function].reference(*operands)


@dataclass(frozen=True)
class Cast(Elementwise):
    """Integers wrap around. A float is first cut toward zero, to a signed type of 32 bits or more that holds the
    whole of `dtype`, and NaN becomes 0.
    """

    dtype: np.dtype

    def infer(self, x: Fact) -> Fact:
        return Fact(self.dtype, x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if x.dtype.kind != "f" or self.dtype.kind not in "iu":
            return x.astype(self.dtype)
        if self.dtype == np.uint64:
            return np.where(x < 0, _saturated(x, INT).astype(self.dtype), _saturated(x, self.dtype))
        return _saturated(x, np.promote_types(self.dtype, np.int32)).astype(self.dtype)


def _saturated(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest integers toward zero that `dtype` has. NumPy leaves those out of range to the processor."""
    least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    too_large = x >= float(greatest + 1)
    inside = np.where(too_large | np.isnan(x), 0, np.maximum(x, float(least)))
    return np.where(too_large, dtype.type(greatest), inside.astype(dtype))


@dataclass(frozen=True)
class Einsum(Op):
    """A product of two operands, summed over the labels that `result` lacks. Extents of 1 broadcast."""

    left: str
    right: str
    result: str

    def extents(self, a: Fact, b: Fact) -> dict[str, Dim]:
        pairs = list(zip(self.left + self.right, a.shape + b.shape))
        return {label: common_extent([d for other, d in pairs if other == label]) for label, _ in pairs}

    def infer(self, a: Fact, b: Fact) -> Fact:
        distinct = all(len(set(labels)) == len(labels) for labels in (self.left, self.right, self.result))
        known = set(self.result) <= set(self.left + self.right) <= set(string.ascii_letters)
        fits = (a.rank, b.rank, a.dtype) == (len(self.left), len(self.right), b.dtype) and a.dtype != BOOL
        if not (distinct and known and fits):
            raise ModelError(f"{self} cannot take {a} and {b}")
        extents = self.extents(a, b)
        return Fact(a.dtype, tuple(extents[label] for label in self.result))

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum(f"{self.left},{self.right}->{self.result}", a, b, optimize=a.size * b.size > 1 << 16)

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        extents = self.extents(*inputs)
        operands = tuple(
            tuple(
                None if extent == 1 != extents[label] else ord(label)
                for label, extent in zip(labels, f.shape)
            )
            for labels, f in zip((self.left, self.right), inputs)
        )
        return Axes(operands, (tuple(map(ord, self.result)),))

    def batched(self) -> Op:
        label = next(letter for letter in string.ascii_letters if letter not in self.left + self.right)
        return Einsum(label + self.left, label + self.right, label + self.result)

    def __str__(self) -> str:
        return f"Einsum({self.left},{self.right}->{self.result})"


@dataclass(frozen=True)
class Reduce(Op):
    """Combine along the axes `over`, which keep extent 1."""

    kind: str
    over: tuple[int, ...]

    def infer(self, x: Fact) -> Fact:
        fits = len(set(self.over) & set(range(x.rank))) == len(self.over)
        if self.kind not in REDUCTIONS or not fits or (x.dtype == BOOL and self.kind in ("sum", "prod")):
            raise ModelError(f"{self} cannot take {x}")
        return Fact(x.dtype, tuple(1 if axis in self.over else d for axis, d in enumerate(x.shape)))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if self.kind == "sum" and x.dtype.kind == "f":
            return x.sum(self.over, np.float64, keepdims=True)
        return getattr(np, self.kind)(x, self.over, keepdims=True, initial=neutral(self.kind, x.dtype))

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        labels = tuple(None if axis in self.over else axis for axis in range(inputs[0].rank))
        return Axes((labels,), (labels,))

    def batched(self) -> Op:
        return replace(self, over=tuple(axis + 1 for axis in self.over))


@dataclass(frozen=True)
class OverlapAdd(AxisOp):
    """Fold two axes into one: y[t*stride + w*dilation] += x[t, w]."""

    stride: int
    dilation: int = 1

    def consumed(self) -> int:
        return 2

    def span(self, size: int) -> int:
        return (size - 1) * self.dilation + 1

    def infer(self, x: Fact) -> Fact:
        fits = self.axis + 2 <= x.rank and isinstance(x.shape[self.axis + 1], int) and x.dtype.kind == "f"
        if not fits or min(self.stride, self.dilation) < 1:
            raise ModelError(f"{self} cannot take {x}")
        count, size = x.shape[self.axis : self.axis + 2]
        return x.spliced(self.axis, 2, (count - 1) * self.stride + self.span(size))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        frames = np.moveaxis(x, (self.axis + 1, self.axis), (0, 1))
        size, count, *rest = frames.shape
        total = np.zeros((max(0, (count - 1) * self.stride + self.span(size)), *rest), x.dtype)
        for tap in range(size):
            total[tap * self.dilation :: self.stride][:count] += frames[tap]
        return np.moveaxis(total, 0, self.axis)


@dataclass(frozen=True)
class Range(Op):
    """The int64 vector y[i] = start + i*step."""

    start: Dim
    count: Dim
    step: int = 1

    def infer(self) -> Fact:
        return Fact(INT, (self.count,))

    def evaluate(self) -> np.ndarray:
        return self.start + self.step * np.arange(max(0, self.count))


@dataclass(frozen=True)
class DimValue(Op):
    """A symbolic dim as an int64 scalar. In a pulsed graph, an unfinished stream counts as ENDLESS."""

    value: Dim

    def infer(self) -> Fact:
        return Fact(INT, ())

    def evaluate(self) -> np.ndarray:
        return np.array(dims.dim(self.value))
