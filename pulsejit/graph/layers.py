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
        """Convolve `x`, which is [batch, channel, ..], with `weights`, which are [out, in / groups, taps..].

        `bias` has a value for each output channel. `strides`, `dilations` and `groups` are as in PyTorch, and
        `pads` has a (before, after) pair for each axis of taps.

        Example:

            causal = graph.conv(x, np.ones((8, 4, 3)), pads=[(2, 0)])
        """
        y = self.add(Conv(*_geometry(x, strides, dilations, pads), groups), x, self.wire(weights))
        return y if bias is None else y + self.along(bias, 1, y.rank)

    def deconv(
        self, x: Wire, weights: WireLike, bias: WireLike | None = None, *,
        strides: PerAxis = 1, dilations: PerAxis = 1, pads: Pads | None = None, groups: int = 1,
    ) -> Wire:  # fmt: skip
        """The transposed convolution of `x` with `weights`, which are [in, out / groups, taps..].

        `bias`, `strides`, `dilations` and `groups` are as for `conv`. `pads` crop the result; subtract any output
        padding from the second of a pair.

        Example:

            upsampled = graph.deconv(x, np.ones((4, 1, 4)), strides=2, pads=[(0, 2)])
        """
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
        """The "max", "sum" or "mean", as `kind` says, of each window of `x`. Padding does not count.

        `kernel` has the window's extents. `strides`, `dilations` and `pads` are as for `conv`.

        Example:

            peaks = graph.pool("max", x, [4], strides=4)
        """
        op = Pool(*_geometry(x, strides, dilations, pads), "sum" if kind == "mean" else kind, tuple(kernel))
        y = self.add(op, x)
        if kind != "mean":
            return y
        if not any(width != 0 for pair in op.pads for width in pair):
            return y / int(np.prod(kernel))
        return y / self.add(op, self.full((1, 1, *x.shape[2:]), 1, x.dtype))

    def softmax(self, x: Wire, axis: int = -1) -> Wire:
        """The softmax of `x` along `axis`.

        Example:

            shares = graph.softmax(x, axis=1)
        """
        return self.add(Softmax(axis_of(axis, x.rank)), x)

    def cumsum(self, x: Wire, axis: int, reverse: bool = False) -> Wire:
        """The running sum of `x` along `axis`, from its end if `reverse`.

        Example:

            phase = graph.cumsum(x, axis=2)
        """
        return self.add(CumSum(axis_of(axis, x.rank), reverse), x)

    def normalize(self, x: Wire, axes: Sequence[int], epsilon: float = 1e-5) -> Wire:
        """Give `x` zero mean and unit variance over `axes`. `epsilon` is added to the variance.

        Where `x` is constant the result is zero, whatever `epsilon` is.

        Example:

            normal = graph.normalize(x, axes=[1])
        """
        centred = x - self.reduce("mean", x, axes)
        return centred / self.root_mean_square(centred, axes, epsilon)

    def root_mean_square(self, x: Wire, axes: Sequence[int], epsilon: float = 0) -> Wire:
        """The root of `epsilon` plus the mean square over `axes`. It is never zero, so it is safe to divide by."""
        if x.dtype.kind == "f":
            epsilon = max(epsilon, float(np.finfo(x.dtype).smallest_normal))
        return self.map("sqrt", self.reduce("mean", x * x, axes) + epsilon)

    def rfft(self, x: Wire) -> Wire:
        """The spectrum of `x`: [.., points] becomes [.., points // 2 + 1, (real, imaginary)].

        Example:

            bins = graph.rfft(audio.frames(wave, 512, 256))
        """
        return self.add(FFT(x.shape[-1], real=True), x)

    def irfft(self, x: Wire, size: int) -> Wire:
        """The `size` real points whose spectrum is `x`, which is [.., bin, (real, imaginary)].

        Example:

            framed = graph.irfft(spectrum, 512)
        """
        return self.add(FFT(size, inverse=True, real=True), x)

    def overlap_add(self, x: Wire, axis: int, stride: int, dilation: int = 1) -> Wire:
        """Fold the axes [position, tap] of `x`, from `axis` on, into one.

        Positions lie `stride` apart and taps `dilation` apart, and what overlaps is summed.

        Example:

            summed = graph.overlap_add(audio.frames(wave, 512, 256), 1, stride=256)
        """
        return self.add(OverlapAdd(axis_of(axis, x.rank), stride, dilation), x)
