"""Ops defined by their expansion into other ops. They stream and compile through it."""

import math
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.compute import OverlapAdd, Reduce, neutral
from pulsejit.graph.core import Wire, as_tuple
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import DOUBLE, Axes, AxisOp, Fact, Op

_POSITIONS, _TAPS = string.ascii_uppercase[:8], string.ascii_uppercase[8:16]


@dataclass(frozen=True)
class Composite(Op):
    """Subclass this as a frozen dataclass, and write `expand`; facts and reference follow from it."""

    def expand(self, graph: Any, *inputs: Any) -> Any:
        """Wire the op's meaning into `graph`, and return its output or a tuple of them."""
        raise NotImplementedError

    def _expansion(self, facts: Sequence[Any]) -> tuple[Any, Any]:
        from pulsejit.graph.graph import Graph  # the builder is made of composites in turn

        graph = Graph()
        inputs = [graph.input(f"input{index}", fact.shape, fact.dtype) for index, fact in enumerate(facts)]
        return graph, self.expand(graph, *inputs)

    def infer(self, *facts: Any) -> Any:
        _, result = self._expansion(facts)
        outputs = tuple(Fact(wire.dtype, wire.shape) for wire in as_tuple(result))
        return outputs if isinstance(result, tuple) else outputs[0]

    def evaluate(self, *arrays: Any) -> Any:
        graph, result = self._expansion(arrays)
        return tuple(graph.evaluator(as_tuple(result), {})(dict(zip(graph.inputs.values(), arrays))))


def _pairs(letters: str, others: str, count: int) -> str:
    return "".join(a + b for a, b in zip(letters[:count], others))


@dataclass(frozen=True)
class Sliding(Composite):
    """An op over the axes after [batch, channel]; `pads` has a (before, after) for each."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[Dim, Dim], ...]

    def check(self, x: Wire, kernel: Sequence[Dim], groups: int = 1) -> None:
        counts = {x.rank - 2, len(kernel), len(self.strides), len(self.dilations), len(self.pads)}
        sizes = [*kernel, *self.strides, *self.dilations, groups]
        if len(counts) != 1 or len(kernel) > 8 or not all(isinstance(n, int) and n > 0 for n in sizes):
            raise ModelError(f"{self} with kernel {list(kernel)} does not fit {x.fact}")

    def windows(self, graph: Any, x: Wire, kernel: Sequence[int], fill: float = 0) -> Wire:
        """[batch, channel, position, tap, position, tap, ...]"""
        for index, (before, after) in enumerate(self.pads):
            x = graph.pad(x, 2 + index, before, after, value=fill)
        for index, size in enumerate(kernel):
            x = graph.window(x, 2 + 2 * index, size, self.strides[index], self.dilations[index])
        return x

    def evaluate(self, *arrays: np.ndarray) -> Any:
        # Expanding on symbols lets a signal shorter than the kernel give an empty result.
        x = arrays[0]
        values = {f"n{axis}": x.shape[axis] for axis in range(2, x.ndim)}
        graph, result = self._expansion([Fact(x.dtype, (*x.shape[:2], *values)), *arrays[1:]])
        return graph.evaluator([result], values)(dict(zip(graph.inputs.values(), arrays)))[0]


@dataclass(frozen=True)
class Conv(Sliding):
    """Weights are [out, in / groups, taps...]. There is no bias."""

    groups: int = 1

    def expand(self, graph: Any, x: Wire, weights: Wire) -> Wire:
        kernel = weights.shape[2:]
        self.check(x, kernel, self.groups)
        if x.shape[1] != weights.shape[1] * self.groups:
            raise ModelError(f"weights {weights.fact} in {self.groups} groups do not fit {x.fact}")
        pads = list(self.pads)
        for index, (size, dilation, (before, after)) in enumerate(zip(kernel, self.dilations, self.pads)):
            extent, stride = x.shape[2 + index], self.strides[index]
            if not dims.symbols(extent, before, after):
                # Outer taps that meet only padding, at every position, are left out.
                furthest = (extent + before + after - (size - 1) * dilation - 1) // stride * stride
                first, last = (
                    max(0, -((furthest - before) // dilation)),
                    min(size - 1, (before + extent - 1) // dilation),
                )
                if furthest >= 0 and first <= last:
                    weights = graph.slice(weights, 2 + index, first, last + 1 - first)
                    pads[index] = (before - first * dilation, after - (size - 1 - last) * dilation)
        windows = replace(self, pads=tuple(pads)).windows(graph, x, weights.shape[2:])
        windows = graph.split_axis(windows, 1, self.groups, -1)
        n = len(kernel)
        equation = f"bgi{_pairs(_POSITIONS, _TAPS, n)},goi{_TAPS[:n]}->bgo{_POSITIONS[:n]}"
        return graph.merge_axes(
            graph.einsum(equation, windows, graph.split_axis(weights, 0, self.groups, -1)), 1
        )


@dataclass(frozen=True)
class Deconv(Sliding):
    """Weights are [in, out / groups, taps...]. Pads crop the result; a negative one adds zeros."""

    groups: int = 1

    def expand(self, graph: Any, x: Wire, weights: Wire) -> Wire:
        kernel = weights.shape[2:]
        self.check(x, kernel, self.groups)
        if x.shape[1] != weights.shape[0]:
            raise ModelError(f"weights {weights.fact} do not fit {x.fact}")
        x, weights = (
            graph.split_axis(x, 1, self.groups, -1),
            graph.split_axis(weights, 0, self.groups, -1),
        )
        y = graph.merge_axes(self._phases(graph, x, weights, 0), 1)
        for index, (size, stride, dilation) in enumerate(zip(kernel, self.strides, self.dilations)):
            axis, (before, after) = 2 + index, self.pads[index]
            if stride > 1 and dilation > 1:
                y = graph.add(OverlapAdd(axis, stride, dilation), y)
            else:
                y = graph.merge_axes(y, axis)
            wanted = (x.shape[3 + index] - 1) * stride + (size - 1) * dilation + 1 - after
            y = graph.pad(y, axis, -before, wanted - y.shape[axis])
        return y

    def _phases(self, graph: Any, x: Wire, weights: Wire, index: int) -> Wire:
        """[batch, group, out, position, phase, ...], with the axes before `index` already unfolded.

        Output frame `position*stride + phase` is a plain convolution by every stride-th tap, so the
        overlapping terms meet in the product's own sum. Where dilation scatters the phases, each tap
        is kept apart instead, to be overlap-added.
        """
        count, axis = len(self.strides), 3 + 2 * index
        if index == count:
            phases = "pqrstuvw"
            operands = f"bgi{_pairs(_POSITIONS, _TAPS, count)},gio{_pairs(_TAPS, phases, count)}"
            return graph.einsum(f"{operands}->bgo{_pairs(_POSITIONS, phases, count)}", x, weights)
        size, stride, dilation = weights.shape[axis], self.strides[index], self.dilations[index]
        if stride > 1 and dilation > 1:
            weights = graph.pad(weights, axis, 0, max(0, -(-(stride - 1) // dilation) + 1 - size))
            return self._phases(
                graph, graph.unsqueeze(x, axis + 1), graph.unsqueeze(weights, axis), index + 1
            )
        most = -(-size // stride)
        full = size - (most - 1) * stride  # this many phases have `most` taps, and the rest one fewer
        weights = graph.split_axis(graph.pad(weights, axis, 0, most * stride - size), axis, most, stride)
        parts = []
        for taps, first, phases_here in ((most, 0, full), (most - 1, full, stride - full)):
            if taps and phases_here:
                padded = graph.pad(x, axis, (taps - 1) * dilation, (most - 1) * dilation)
                part = graph.slice(
                    graph.slice(weights, axis, taps - 1, taps, -1), axis + 1, first, phases_here
                )
                parts.append(
                    self._phases(graph, graph.window(padded, axis, taps, 1, dilation), part, index + 1)
                )
        y = graph.concat(parts, axis + 1)
        return graph.pad(y, axis + 1, 0, stride - y.shape[axis + 1])


@dataclass(frozen=True)
class Pool(Sliding):
    """The "max" or "sum" of each window. Padding takes no part in it."""

    kind: str
    kernel: tuple[int, ...]

    def expand(self, graph: Any, x: Wire) -> Wire:
        self.check(x, self.kernel)
        windows = self.windows(graph, x, self.kernel, neutral(self.kind, x.dtype))
        return graph.reduce(self.kind, windows, range(3, windows.rank, 2), keepdims=False)


@dataclass(frozen=True)
class Softmax(AxisOp, Composite):
    def expand(self, graph: Any, x: Wire) -> Wire:
        weights = graph.map("exp", x - graph.add(Reduce("max", (self.axis,)), x))
        return weights / graph.add(Reduce("sum", (self.axis,)), weights)


@dataclass(frozen=True)
class CumSum(AxisOp, Composite):
    """Running sums. Floats are summed in float64, so that long streams keep their precision."""

    reverse: bool = False

    def expand(self, graph: Any, x: Wire) -> Wire:
        wide = DOUBLE if x.dtype.kind == "f" else x.dtype
        frames = graph.move_axis(x, self.axis, 0)

        def body(inner: Any, total: Wire, frame: Wire) -> list[Wire]:
            total = total + inner.cast(frame, wide)
            return [total, inner.cast(total, x.dtype)]

        _, sums = graph.loop(body, [graph.full(frames.shape[1:], 0, wide)], [frames], reverse=self.reverse)
        return graph.move_axis(sums, 0, self.axis)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        flipped = (self.axis,) * self.reverse
        return np.flip(
            np.cumsum(np.flip(x, flipped), self.axis, DOUBLE if x.dtype.kind == "f" else None), flipped
        )


@dataclass(frozen=True)
class DiagGather(Composite):
    """y[.., i, j] = x[.., i, offset + j - i] for j below `width`, and zero out of range."""

    offset: Dim
    width: Dim

    def expand(self, graph: Any, x: Wire) -> Wire:
        rows, columns = x.shape[-2:]
        index = graph.range(self.offset, self.width) - graph.unsqueeze(graph.range(0, rows), 1)
        inside = (index >= 0) & (index < graph.dim_value(columns))
        index = graph.with_rank(graph.where(inside, index, 0), x.rank)
        return graph.where(inside, graph.take(x, index, -1), 0)

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        labels = (*range(inputs[0].rank - 2), None, None)
        return Axes((labels,), (labels,))

    def batched(self) -> Op:
        return self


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
        result = getattr(np.fft, "i" * self.inverse + "r" * self.real + "fft")(signal, self.size)
        return result if self.real and self.inverse else np.stack([result.real, result.imag], -1)

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        leading = range(inputs[0].rank - len(self._tails()[0]))
        takes, gives = ((*leading, *[None] * len(tail)) for tail in self._tails())
        return Axes((takes,), (gives,))

    def batched(self) -> Op:
        return self

    def expand(self, graph: Any, x: Wire) -> Wire:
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


def _transform(graph: Any, x: Wire, size: int, sign: int, scale: float, wanted: int, parts: int) -> Wire:
    """Mixed-radix Cooley-Tukey, whose butterflies are small products for the contraction kernel.

    [batch, points, 1 or 2] -> [batch, wanted, parts]. Points past those given are zero.
    """
    turn = sign * 2 * math.pi
    radix = max((r for r in range(2, 33) if size % r == 0 and 2 * r * r <= 4 * size), default=0)
    if size <= 32 or not radix:
        if x.shape[1] * wanted > 1 << 24:
            raise ModelError(
                f"a Fourier transform has the large prime factor {size}: pad it to a power of two"
            )
        matrix = _rotations(turn * np.outer(range(x.shape[1]), range(wanted)) / size, x.shape[2], parts)
        return graph.einsum("bnc,cdnk->bkd", x, graph.const(matrix * scale, x.dtype))
    # n = n1*rest + n2 and k = k1 + radix*k2: a transform over n1, a twiddle, then one over n2.
    rest, used = size // radix, -(-x.shape[1] * radix // size)
    x = graph.split_axis(graph.pad(x, 1, 0, used * rest - x.shape[1]), 1, used, rest)
    matrix = _rotations(turn * np.outer(range(used), range(radix)) / radix, x.shape[3], 2)
    y = graph.einsum("bnmc,cdnk->bmdk", x, graph.const(matrix, x.dtype))
    twiddles = _rotations(turn * np.outer(range(rest), range(radix)) / size, 2, 2)
    y = graph.einsum("bmck,cdmk->bkmd", y, graph.const(twiddles, x.dtype))
    y = _transform(graph, graph.merge_axes(y, 0), rest, sign, scale, -(-wanted // radix), parts)
    y = graph.transpose(graph.split_axis(y, 0, x.shape[0], radix), (0, 2, 1, 3))
    return graph.slice(graph.merge_axes(y, 1), 1, 0, wanted)
