"""Constant DFT matrices, recognised by their values, become FFTs.

Exporters write the STFT as a convolution and its inverse as a deconvolution. Rows may be windowed, scaled,
in any order, and shorter than the transform.

An FFT's rounding leaks from the loudest bins into far ones, where it is some twenty times that of the plain product.
That is lost in any sum of bins, but the logarithm of a near-empty bin shows it. So a matrix stays a matrix where
single bins reach a logarithm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy

from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.composite import Conv, Deconv
from pulsejit.graph.compute import Einsum, Map, Reduce
from pulsejit.graph.op import FLOAT
from pulsejit.graph.scan import Scan

_SMALLEST = 1 << 15  # entries; below, the plain product is as fast
_SHORTEST_SIDE = 128
_TOLERANCE = 5e-7  # of the largest entry: float32 rounding, and no more


@dataclass(frozen=True)
class _Basis:
    """matrix[row, n] = scales[row] * window[n] * (cos if parts[row] == 0 else -sin)(2 pi bins[row] n / size)"""

    size: int
    window: np.ndarray
    bins: np.ndarray
    parts: np.ndarray
    scales: np.ndarray


def _basis(matrix: np.ndarray) -> _Basis | None:
    count, points = matrix.shape
    if min(count, points) < _SHORTEST_SIDE or count * points < _SMALLEST or not np.isfinite(matrix).all():
        return None
    # The row of frequency zero is the window itself: it alone never changes sign.
    steady = np.flatnonzero((matrix >= 0).all(1) & matrix.any(1))
    if not steady.size:
        return None
    rows = matrix.astype(float)
    window = rows[steady[matrix[steady].sum(1).argmax()]]
    for size in {points, 1 << (points - 1).bit_length()}:
        # A prime factor past 5 leaves the FFT no faster.
        if max(sympy.primefactors(size)) <= 5 and (basis := _fitted(rows, window, size)):
            return basis
    return None


def _fitted(rows: np.ndarray, window: np.ndarray, size: int) -> _Basis | None:
    # Each row is matched with the windowed sinusoid that it correlates with best.
    spectra = np.fft.rfft(rows * window, size)
    doubled = np.fft.fft(window**2, size).real[2 * np.arange(size // 2 + 1) % size]
    energies = np.stack([window @ window + doubled, window @ window - doubled], -1).ravel() / 2
    products = np.stack([spectra.real, spectra.imag], -1).reshape(len(rows), -1)
    energies = np.where(energies > 1e-9 * energies.max(), energies, np.inf)
    best = (products**2 / energies).argmax(1)
    bins, parts = np.divmod(best, 2)
    scales = products[np.arange(len(rows)), best] / energies[best]
    angles = 2 * np.pi * np.outer(bins, np.arange(len(window))) / size + parts[:, None] * np.pi / 2
    error = np.abs(scales[:, None] * window * np.cos(angles) - rows).max()
    return _Basis(size, window, bins, parts, scales) if error <= _TOLERANCE * np.abs(rows).max() else None


def _analysis(graph: Graph, frames: Wire, basis: _Basis) -> Wire:
    """frames @ matrix.T"""
    spectrum = graph.rfft(graph.pad(frames * basis.window, -1, 0, basis.size - len(basis.window)))
    return graph.gather(graph.merge_axes(spectrum, -2), 2 * basis.bins + basis.parts, -1) * basis.scales


def _synthesis(graph: Graph, weights: Wire, basis: _Basis) -> Wire | None:
    """weights @ matrix, if no two rows are the same sinusoid."""
    (used,) = np.nonzero(np.abs(basis.scales) > _TOLERANCE * np.abs(basis.scales).max())
    places = (2 * basis.bins + basis.parts)[used]
    if len(set(places)) < len(places):
        return None
    sources, scales = np.zeros(basis.size // 2 * 2 + 2, int), np.zeros(basis.size // 2 * 2 + 2)
    # An inverse FFT counts each bin twice, but for the first and the Nyquist one.
    counted = np.where(2 * basis.bins[used] % basis.size, 2, 1)
    sources[places], scales[places] = used, basis.scales[used] * basis.size / counted
    spectrum = graph.split_axis(graph.gather(weights, sources, -1) * scales, -1, -1, 2)
    return graph.slice(graph.irfft(spectrum, basis.size), -1, 0, len(basis.window)) * basis.window


def _convolution(graph: Graph, op: Conv | Deconv, x: Wire, weights: np.ndarray) -> Wire | None:
    plain = weights.ndim == 3 and weights.shape[1] == 1 and (op.groups, op.dilations) == (1, (1,))
    if not plain or not (basis := _basis(weights[:, 0])):
        return None
    ((before, after),), (stride,) = op.pads, op.strides
    if isinstance(op, Conv):
        frames = graph.window(graph.pad(graph.squeeze(x, 1), 1, before, after), 1, weights.shape[2], stride)
        return graph.transpose(_analysis(graph, frames, basis), (0, 2, 1))
    pieces = _synthesis(graph, graph.transpose(x, (0, 2, 1)), basis) if stride <= weights.shape[2] else None
    return pieces and graph.unsqueeze(graph.pad(graph.overlap_add(pieces, 1, stride), 1, -before, -after), 1)


def _product(graph: Graph, op: Einsum, x: Wire, matrix: np.ndarray) -> Wire | None:
    summed = [label for label in op.right if label in op.left and label not in op.result]
    if matrix.ndim != 2 or len(summed) != 1:
        return None
    (label,) = summed
    axis, order = op.left.index(label), (op.left + op.right).replace(label, "")
    if sorted(order) != sorted(op.result):
        return None
    matrix = matrix if op.right[0] == label else matrix.T
    if x.shape[axis] != len(matrix):
        return None
    x = graph.move_axis(x, axis, -1)
    forward, backward = _basis(matrix.T), _basis(matrix)
    y = _analysis(graph, x, forward) if forward else _synthesis(graph, x, backward) if backward else None
    return y and graph.transpose(y, [order.index(label) for label in op.result])


def _seen_by_a_logarithm(graph: Graph) -> set[Wire]:
    """The wires whose elements reach a logarithm without being summed with many others."""
    found: set[Wire] = set()
    for node in reversed(graph.nodes):
        op, mixes = node.op, isinstance(node.op, Einsum | Conv | Deconv | Scan)
        if isinstance(op, Reduce):  # the real and imaginary parts of one bin are no mixture
            mixes = any(node.inputs[0].shape[axis] not in (1, 2) for axis in op.over)
        if op in (Map("log"), Map("log1p")) or (not mixes and node.outputs[0] in found):
            found.update(node.inputs)
    return found


def use_ffts(graph: Graph) -> Graph:
    delicate = _seen_by_a_logarithm(graph)

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | Sequence[Wire] | None:
        op = node.op
        if isinstance(op, Scan):
            return target.add(replace(op, body=use_ffts(op.body)), *inputs)
        if node.outputs[0] in delicate:
            return None
        if isinstance(op, Einsum) and inputs[0].value is not None:
            op, inputs = Einsum(op.right, op.left, op.result), inputs[::-1]
        if not isinstance(op, Conv | Deconv | Einsum) or inputs[1].value is None or inputs[1].dtype != FLOAT:
            return None
        if isinstance(op, Einsum):
            return _product(target, op, inputs[0], inputs[1].value)
        return _convolution(target, op, inputs[0], inputs[1].value)

    return graph.rebuild(translate)
