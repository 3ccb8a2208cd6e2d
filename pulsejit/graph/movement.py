"""Ops that move elements without computing on them. Each names only the axes that it touches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import Axes, AxisOp, Fact, Op, aligned_axes, common_extent

PAD_MODES = ("constant", "edge", "reflect", "wrap")


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]

    def infer(self, x: Fact) -> Fact:
        if sorted(self.order) != list(range(x.rank)):
            raise ModelError(f"{self.order} is not an order of the axes of {x}")
        return Fact(x.dtype, tuple(x.shape[axis] for axis in self.order))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.order)

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        return Axes((tuple(range(len(self.order))),), (self.order,))

    def batched(self) -> Op:
        return Transpose((0, *(axis + 1 for axis in self.order)))


@dataclass(frozen=True)
class Reshape(AxisOp):
    """Replace `count` axes by `extents`. With none on one side, it adds or drops axes of extent 1."""

    count: int
    extents: tuple[Dim, ...]

    def consumed(self) -> int:
        return self.count

    def infer(self, x: Fact) -> Fact:
        old = x.shape[self.axis : self.axis + self.count]
        if not dims.may_match(dims.product(old), dims.product(self.extents)):
            raise ModelError(f"cannot reshape axes {list(old)} of {x} to {list(self.extents)}")
        return x.spliced(self.axis, self.count, *self.extents)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        extents = (max(0, extent) for extent in self.extents)
        return x.reshape((*x.shape[: self.axis], *extents, *x.shape[self.axis + self.count :]))


@dataclass(frozen=True)
class Broadcast(AxisOp):
    """Repeat an axis of extent 1."""

    extent: Dim

    def infer(self, x: Fact) -> Fact:
        if x.shape[self.axis : self.axis + 1] != (1,):
            raise ModelError(f"cannot broadcast axis {self.axis} of {x} to {self.extent}")
        return x.spliced(self.axis, 1, self.extent)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, (*x.shape[: self.axis], max(0, self.extent), *x.shape[self.axis + 1 :]))


@dataclass(frozen=True)
class Slice(AxisOp):
    """y[i] = x[start + i*step] for i below `count`; every such index must exist."""

    start: Dim
    count: Dim
    step: int = 1

    def infer(self, x: Fact) -> Fact:
        result = x.spliced(self.axis, 1, self.count)
        if not dims.symbols(self.start, self.count, x.shape[self.axis]):
            try:
                self._check(x.shape[self.axis])
            except IndexError as error:
                raise ModelError(str(error)) from error
        return result

    def slack(self, extent: Dim) -> Dim:
        """A dim that is negative just where the slice asks for an index that an axis of `extent` lacks."""
        ends = (self.start, self.start + (self.count - 1) * self.step)
        lowest, highest = ends if self.step > 0 else ends[::-1]
        return dims.maximum(-self.count, dims.minimum(lowest, extent - 1 - highest))

    def _check(self, extent: int) -> None:
        last = self.start + (self.count - 1) * self.step
        if self.step == 0 or (self.count > 0 and not (0 <= self.start < extent and 0 <= last < extent)):
            raise IndexError(f"indices {self.start} to {last} do not fit an axis of extent {extent}")

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        self._check(x.shape[self.axis])
        index = (slice(None),) * self.axis
        return x[*index, self.start :: self.step][*index, : max(0, self.count)]


@dataclass(frozen=True)
class Pad(AxisOp):
    before: Dim
    after: Dim
    mode: str = "constant"
    value: float = 0

    @property
    def shortest(self) -> Dim:
        """The least extent from which the padding can be copied in one go, as a stream needs."""
        widest = dims.maximum(self.before, self.after)
        return {"constant": 0, "edge": 1, "reflect": widest + 1, "wrap": widest}[self.mode]

    def infer(self, x: Fact) -> Fact:
        if self.mode not in PAD_MODES:
            raise ModelError(f"padding mode {self.mode!r} is not one of {', '.join(PAD_MODES)}")
        if any(isinstance(width, int) and width < 0 for width in (self.before, self.after)):
            raise ModelError(f"padding of {self.before} and {self.after} is negative")
        if self.mode != "constant" and x.shape[self.axis : self.axis + 1] == (0,):
            raise ModelError(f"axis {self.axis} of {x} is empty, so it has nothing to pad with")
        for width in (self.before, self.after):
            limits.require("the padding", width if isinstance(width, int) else 0, limits.STATE_BYTES)
        return x.spliced(self.axis, 1, sum(x.shape[self.axis : self.axis + 1]) + self.before + self.after)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        widths = [(self.before, self.after) if axis == self.axis else (0, 0) for axis in range(x.ndim)]
        if self.mode == "constant":
            return np.pad(x, widths, constant_values=x.dtype.type(self.value))
        return np.pad(x, widths, self.mode)  # type: ignore[call-overload]


@dataclass(frozen=True)
class Concat(AxisOp):
    def infer(self, *pieces: Fact) -> Fact:
        if len({(piece.dtype, piece.rank) for piece in pieces}) != 1 or self.axis >= pieces[0].rank:
            raise ModelError(f"cannot join {', '.join(map(str, pieces))} on axis {self.axis}")
        shape = (
            dims.dim(sum(extents)) if axis == self.axis else common_extent(extents, broadcast=False)
            for axis, extents in enumerate(zip(*(piece.shape for piece in pieces)))
        )
        return Fact(pieces[0].dtype, tuple(shape))

    def evaluate(self, *pieces: np.ndarray) -> np.ndarray:
        return np.concatenate(pieces, self.axis)


@dataclass(frozen=True)
class Window(AxisOp):
    """Unfold an axis into two: y[t, w] = x[t*stride + w*dilation]."""

    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def infer(self, x: Fact) -> Fact:
        if min(self.size, self.stride, self.dilation) < 1 or self.axis >= x.rank:
            raise ModelError(f"{self} does not fit {x}")
        count = dims.floordiv(x.shape[self.axis] - self.span, self.stride) + 1
        return x.spliced(self.axis, 1, count, self.size)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        if x.shape[self.axis] < self.span:
            return np.zeros((*x.shape[: self.axis], 0, self.size, *x.shape[self.axis + 1 :]), x.dtype)
        windows = np.lib.stride_tricks.sliding_window_view(x, self.span, self.axis)
        index = (*[slice(None)] * self.axis, slice(None, None, self.stride), slice(None, None, self.dilation))
        return np.moveaxis(windows, -1, self.axis + 1)[index]


@dataclass(frozen=True)
class Take(AxisOp):
    """y[.., i, ..] = x[.., index[.., i, ..], ..]. Other axes broadcast; negative indices count back."""

    def infer(self, x: Fact, index: Fact) -> Fact:
        if x.rank != index.rank or index.dtype.kind not in "iu" or self.axis >= x.rank:
            raise ModelError(f"cannot index axis {self.axis} of {x} with {index}")
        pairs = zip(x.spliced(self.axis, 1, 1).shape, index.shape)
        return Fact(x.dtype, tuple(map(common_extent, pairs)))

    def evaluate(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return np.take_along_axis(x, index, self.axis)

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        table, index = aligned_axes(inputs, outputs[0].shape)
        table = tuple(None if axis == self.axis else label for axis, label in enumerate(table))
        return Axes((table, index), (tuple(range(outputs[0].rank)),))


# Ops whose output is their one input seen through other strides.
REARRANGING = (Transpose, Reshape, Broadcast, Slice, Window)


def overshoots(count: Dim, extent: Dim) -> bool:
    """Whether a slice of an axis that exists can have a negative count, as x[4:] has on three frames.

    The slice is then empty, and no later extent, being a formula of that count, can be trusted.
    """
    return dims.bounds(dims.maximum(count, -1 - extent))[0] < 0
