"""Convolutions, deconvolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.composite.base import Composite
from pulsejit.graph.compute import OverlapAdd, neutral
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import DOUBLE
from pulsejit.graph.wires import Wire

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph

_MOST_AXES = 8
# Einsum labels, one of each kind for every axis that the kernel slides along.
_POSITIONS, _TAPS, _PHASES = "ABCDEFGH", "IJKLMNOP", "pqrstuvw"


def _pairs(letters: str, others: str, count: int) -> str:
    return "".join(a + b for a, b in zip(letters[:count], others))


def _padded(x: np.ndarray, axis: int, before: int, after: int, fill: float = 0) -> np.ndarray:
    """A negative width crops."""
    widths = [(max(0, before), max(0, after)) if other == axis else (0, 0) for other in range(x.ndim)]
    x = np.pad(x, widths, constant_values=x.dtype.type(fill))
    return x.take(np.arange(max(0, -before), x.shape[axis] - max(0, -after)), axis)


@dataclass(frozen=True)
class Sliding(Composite):
    """An op over the axes after [batch, channel]; `pads` has a (before, after) for each.

    Each has a NumPy reference that follows its definition and shares nothing with its expansion, so that comparing
    a stream with `Graph.run` tests the expansion too.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[Dim, Dim], ...]

    def check(self, x: Wire, kernel: Sequence[Dim], groups: int = 1) -> None:
        counts = {x.rank - 2, len(kernel), len(self.strides), len(self.dilations), len(self.pads)}
        sizes = [*kernel, *self.strides, *self.dilations, groups]
        if (
            len(counts) != 1
            or len(kernel) > _MOST_AXES
            or not all(isinstance(n, int) and n > 0 for n in sizes)
        ):
            raise ModelError(f"{self} with kernel {list(kernel)} does not fit {x.fact}")

    def windows(self, graph: Graph, x: Wire, kernel: Sequence[int], fill: float = 0) -> Wire:
        """[batch, channel, position, tap, position, tap, ...]"""
        for index, (before, after) in enumerate(self.pads):
            x = graph.pad(x, 2 + index, before, after, value=fill)
        for index, size in enumerate(kernel):
            x = graph.window(x, 2 + 2 * index, size, self.strides[index], self.dilations[index])
        return x

    def reference_windows(self, x: np.ndarray, kernel: Sequence[int], fill: float = 0) -> np.ndarray:
        """[batch, channel, positions..., taps...]"""
        for index, (size, stride, dilation) in enumerate(zip(kernel, self.strides, self.dilations)):
            axis, (before, after) = 2 + index, self.pads[index]
            x = _padded(x, axis, int(before), int(after), fill)
            starts = np.arange(0, x.shape[axis] - (size - 1) * dilation, stride)
            x = np.moveaxis(x.take(starts[:, None] + dilation * np.arange(size), axis), axis + 1, -1)
        return x


@dataclass(frozen=True)
class Conv(Sliding):
    """Weights are [out, in / groups, taps...]. There is no bias."""

    groups: int = 1

    def expand(self, graph: Graph, x: Wire, weights: Wire) -> Wire:
        kernel = weights.shape[2:]
        self.check(x, kernel, self.groups)
        if x.shape[1] != weights.shape[1] * self.groups:
            raise ModelError(f"weights {weights.fact} in {self.groups} groups do not fit {x.fact}")
        trimmed, weights = self._without_idle_taps(graph, x, weights)
        windows = graph.split_axis(trimmed.windows(graph, x, weights.shape[2:]), 1, self.groups, -1)
        weights = graph.split_axis(weights, 0, self.groups, -1)
        count = len(kernel)
        equation = f"bgi{_pairs(_POSITIONS, _TAPS, count)},goi{_TAPS[:count]}->bgo{_POSITIONS[:count]}"
        return graph.merge_axes(graph.einsum(equation, windows, weights), 1)

    def evaluate(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if x.dtype.kind == "f":  # so that the reference does not depend on the order in which NumPy sums
            x, weights = x.astype(DOUBLE), weights.astype(DOUBLE)
        windows = self.reference_windows(x, weights.shape[2:])
        summed = [1, *range(x.ndim, windows.ndim)], range(1, weights.ndim)
        groups = zip(np.split(windows, self.groups, 1), np.split(weights, self.groups))
        return np.moveaxis(np.concatenate([np.tensordot(*group, summed) for group in groups], -1), -1, 1)

    def _without_idle_taps(self, graph: Graph, x: Wire, weights: Wire) -> tuple[Conv, Wire]:
        """The same convolution without the outer taps that meet only padding, at every position."""
        pads = list(self.pads)
        for index, (stride, dilation) in enumerate(zip(self.strides, self.dilations)):
            extent, size, (before, after) = x.shape[2 + index], weights.shape[2 + index], pads[index]
            if dims.symbols(extent, before, after):
                continue
            last_start = (extent + before + after - (size - 1) * dilation - 1) // stride * stride
            first = max(0, dims.ceildiv(before - last_start, dilation))
            last = min(size - 1, (before + extent - 1) // dilation)
            if last_start >= 0 and first <= last:
                weights = graph.slice(weights, 2 + index, first, last + 1 - first)
                pads[index] = (before - first * dilation, after - (size - 1 - last) * dilation)
        return replace(self, pads=tuple(pads)), weights


@dataclass(frozen=True)
class Deconv(Sliding):
    """Weights are [in, out / groups, taps...]. Pads crop the result; a negative one adds zeros."""

    groups: int = 1

    def expand(self, graph: Graph, x: Wire, weights: Wire) -> Wire:
        kernel = weights.shape[2:]
        self.check(x, kernel, self.groups)
        if x.shape[1] != weights.shape[0]:
            raise ModelError(f"weights {weights.fact} do not fit {x.fact}")
        x = graph.split_axis(x, 1, self.groups, -1)
        weights = graph.split_axis(weights, 0, self.groups, -1)
        y = graph.merge_axes(self._phases(graph, x, weights, 0), 1)
        for index, (size, stride, dilation) in enumerate(zip(kernel, self.strides, self.dilations)):
            axis, (before, after) = 2 + index, self.pads[index]
            if stride > 1 and dilation > 1:
                y = graph.add(OverlapAdd(axis, stride, dilation), y)
            else:
                y = graph.merge_axes(y, axis)
            if stride > 1:
                wanted = (x.shape[3 + index] - 1) * stride + (size - 1) * dilation + 1 - after
                y = graph.pad(y, axis, -before, wanted - y.shape[axis])
        return y

    def evaluate(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """y[position*stride + tap*dilation] += x[position] * weights[tap]"""
        kernel = weights.shape[2:]
        spacings = list(zip(x.shape[2:], self.strides, kernel, self.dilations))
        extents = [
            (count - 1) * stride + (size - 1) * dilation + 1 for count, stride, size, dilation in spacings
        ]
        y = np.zeros((len(x), self.groups * weights.shape[1], *np.maximum(extents, 0)), x.dtype)
        x = x.reshape(len(x), self.groups, len(weights) // self.groups, *x.shape[2:])
        weights = weights.reshape(*x.shape[1:3], *weights.shape[1:])
        for tap in np.ndindex(kernel):
            places = (
                slice(at * dilation, at * dilation + count * stride, stride)
                for at, (count, stride, _, dilation) in zip(tap, spacings)
            )
            target = y[:, :, *places]
            target += np.einsum("bgi...,gio->bgo...", x, weights[(..., *tap)], optimize=True).reshape(
                target.shape
            )
        for index, (before, after) in enumerate(self.pads):
            y = _padded(y, 2 + index, -int(before), min(0, extents[index]) - int(after))
        return y

    def _phases(self, graph: Graph, x: Wire, weights: Wire, index: int) -> Wire:
        """[batch, group, out, position, phase, ...], with the axes before `index` already unfolded.

        Output frame `position*stride + phase` is a plain convolution by every stride-th tap, so the
        overlapping terms meet in the product's own sum. Where dilation scatters the phases, each tap
        is kept apart instead, to be overlap-added.
        """
        count, axis = len(self.strides), 3 + 2 * index
        if index == count:
            operands = f"bgi{_pairs(_POSITIONS, _TAPS, count)},gio{_pairs(_TAPS, _PHASES, count)}"
            return graph.einsum(f"{operands}->bgo{_pairs(_POSITIONS, _PHASES, count)}", x, weights)
        size, stride, dilation = weights.shape[axis], self.strides[index], self.dilations[index]
        if stride > 1 and dilation > 1:
            weights = graph.pad(weights, axis, 0, max(0, dims.ceildiv(stride - 1, dilation) + 1 - size))
            return self._phases(
                graph, graph.unsqueeze(x, axis + 1), graph.unsqueeze(weights, axis), index + 1
            )
        most = dims.ceildiv(size, stride)
        full = size - (most - 1) * stride  # this many phases have `most` taps, and the rest one fewer
        weights = graph.split_axis(graph.pad(weights, axis, 0, most * stride - size), axis, most, stride)
        # With a stride of 1, a crop is just less padding. A causal layer written that way then has no delay.
        before, after = self.pads[index] if stride == 1 else (0, 0)
        parts = []
        for taps, first, phases_here in ((most, 0, full), (most - 1, full, stride - full)):
            if taps and phases_here:
                padded = graph.pad(x, axis, (taps - 1) * dilation - before, (most - 1) * dilation - after)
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

    def expand(self, graph: Graph, x: Wire) -> Wire:
        self.check(x, self.kernel)
        windows = self.windows(graph, x, self.kernel, neutral(self.kind, x.dtype))
        return graph.reduce(self.kind, windows, range(3, windows.rank, 2), keepdims=False)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        windows = self.reference_windows(x, self.kernel, neutral(self.kind, x.dtype))
        taps = tuple(range(x.ndim, windows.ndim))
        return (
            windows.max(taps)
            if self.kind == "max"
            else windows.sum(taps, DOUBLE if x.dtype.kind == "f" else None)
        )
