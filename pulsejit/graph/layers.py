"""Network layers, composed from the builder's operations."""

from collections.abc import Sequence

import numpy as np

from pulsejit.graph import dims
from pulsejit.graph.builder import Builder, axis_of
from pulsejit.graph.composite import FFT, Conv, CumSum, Deconv, Pool, Softmax
from pulsejit.graph.compute import OverlapAdd
from pulsejit.graph.dims import Dim
from pulsejit.graph.wires import Wire, WireLike

PerAxis = int | Sequence[int]  # one number serves every axis
Pads = Sequence[Sequence[Dim]]  # (before, after) for each axis


def _geometry(
    x: Wire, strides: PerAxis, dilations: PerAxis, pads: Pads | None
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[tuple[Dim, Dim], ...]]:
    count = x.rank - 2

    def each(value: PerAxis) -> tuple[int, ...]:
        return (value,) * count if isinstance(value, int) else tuple(map(int, value))

    pairs = [(0, 0)] * count if pads is None else pads
    return each(strides), each(dilations), tuple((dims.dim(a), dims.dim(b)) for a, b in pairs)


class Layers(Builder):
    """Convolutions and pools take [batch, channel, ...], and a (before, after) in `pads` per further axis."""

    def conv(
        self, x: Wire, weights: WireLike, bias: WireLike | None = None, *,
        strides: PerAxis = 1, dilations: PerAxis = 1, pads: Pads | None = None, groups: int = 1,
    ) -> Wire:  # fmt: skip
        """Weights are [out, in / groups, taps...]."""
        y = self.add(Conv(*_geometry(x, strides, dilations, pads), groups), x, self.wire(weights))
        return y if bias is None else y + self.along(bias, 1, y.rank)

    def deconv(
        self, x: Wire, weights: WireLike, bias: WireLike | None = None, *,
        strides: PerAxis = 1, dilations: PerAxis = 1, pads: Pads | None = None, groups: int = 1,
    ) -> Wire:  # fmt: skip
        """Weights are [in, out / groups, taps...]. Pads crop; subtract any output padding from `after`."""
        y = self.add(Deconv(*_geometry(x, strides, dilations, pads), groups), x, self.wire(weights))
        return y if bias is None else y + self.along(bias, 1, y.rank)

    def pool(
        self,
        kind: str,
        x: Wire,
        kernel: Sequence[int],
        *,
        strides: PerAxis = 1,
        dilations: PerAxis = 1,
        pads: Pads | None = None,
    ) -> Wire:
        """The "max", "sum" or "mean" of the real elements of each window."""
        op = Pool(*_geometry(x, strides, dilations, pads), "sum" if kind == "mean" else kind, tuple(kernel))
        y = self.add(op, x)
        if kind != "mean":
            return y
        if not any(width != 0 for pair in op.pads for width in pair):
            return y / int(np.prod(kernel))
        return y / self.add(op, self.full((1, 1, *x.shape[2:]), 1, x.dtype))

    def softmax(self, x: Wire, axis: int = -1) -> Wire:
        return self.add(Softmax(axis_of(axis, x.rank)), x)

    def cumsum(self, x: Wire, axis: int, reverse: bool = False) -> Wire:
        return self.add(CumSum(axis_of(axis, x.rank), reverse), x)

    def normalize(self, x: Wire, axes: Sequence[int], epsilon: float = 1e-5) -> Wire:
        """Zero mean and unit variance over `axes`. Where `x` is constant that is zero, whatever `epsilon` is."""
        centred = x - self.reduce("mean", x, axes)
        return centred / self.root_mean_square(centred, axes, epsilon)

    def root_mean_square(self, x: Wire, axes: Sequence[int], epsilon: float = 0) -> Wire:
        """The root of `epsilon` plus the mean square over `axes`. It is never zero, so it is safe to divide by."""
        if x.dtype.kind == "f":
            epsilon = max(epsilon, float(np.finfo(x.dtype).smallest_normal))
        return self.map("sqrt", self.reduce("mean", x * x, axes) + epsilon)

    def rfft(self, x: Wire) -> Wire:
        """[.., points] to [.., points // 2 + 1, (real, imaginary)]."""
        return self.add(FFT(x.shape[-1], real=True), x)

    def irfft(self, x: Wire, size: int) -> Wire:
        return self.add(FFT(size, inverse=True, real=True), x)

    def overlap_add(self, x: Wire, axis: int, stride: int, dilation: int = 1) -> Wire:
        """Fold [position, tap], from `axis` on, into one axis."""
        return self.add(OverlapAdd(axis_of(axis, x.rank), stride, dilation), x)
