"""Tensors that are not computed yet. Moving their elements only changes strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from operator import mul

import numpy as np

from pulsejit.lower.expressions import (
    Buffer,
    Expression,
    Literal,
    Load,
    LoopIndex,
    RingPlace,
    loads,
    with_loads,
)
from pulsejit.lower.statements import Padding


@dataclass(frozen=True)
class Tensor:
    """Each axis is a product of factors, outermost first, and each Load has one stride per factor.

    So axes merge even where memory does not: a [2, 3] tensor, transposed and flattened, has the one axis (3, 2)
    with the strides (1, 3). An axis of extent 1 has no factors.
    """

    axes: tuple[tuple[int, ...], ...]
    expression: Expression[Load]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(math.prod, self.axes))

    @property
    def factors(self) -> tuple[int, ...]:
        return tuple(chain(*self.axes))

    @property
    def dtype(self) -> np.dtype:
        return self.expression.dtype

    @property
    def stored(self) -> bool:
        return isinstance(self.expression, Load | Literal)

    @property
    def place(self) -> Load:
        """Of a tensor that is known to be a view of a buffer."""
        assert isinstance(self.expression, Load)
        return self.expression

    def shifted(self, frame: LoopIndex | RingPlace, stride: int) -> Tensor:
        return Tensor(self.axes, self.place.shifted(frame, stride))

    def first_factor(self, axis: int) -> int:
        return sum(map(len, self.axes[:axis]))

    def _with_axes(
        self,
        axis: int,
        count: int,
        axes: Sequence[Sequence[int]],
        strides: Callable[..., Sequence[int]],
        skip: int = 0,
    ) -> Tensor:
        """Replace `count` axes, from `axis` on, by `axes`.

        `strides` takes a Load's strides for the old factors, and gives those for the new. The result starts `skip`
        indices into the outermost old factor.
        """
        start, stop = self.first_factor(axis), self.first_factor(axis + count)
        is_factor = [extent != 1 for extent in chain(*axes)]

        def move(load: Load) -> Load:
            old = load.strides[start:stop]
            new = (stride for stride, keep in zip(strides(*old), is_factor, strict=True) if keep)
            offset = load.offset + (skip * old[0] if skip else 0)
            return replace(load, offset=offset, strides=(*load.strides[:start], *new, *load.strides[stop:]))

        spliced = (tuple(extent for extent in factors if extent != 1) for factors in axes)
        expression = with_loads(self.expression, move)
        return Tensor((*self.axes[:axis], *spliced, *self.axes[axis + count :]), expression)

    def transposed(self, order: Sequence[int]) -> Tensor:
        picks = [self.first_factor(axis) + i for axis in order for i in range(len(self.axes[axis]))]
        return self._with_axes(
            0, len(order), [self.axes[axis] for axis in order], lambda *s: [s[i] for i in picks]
        )

    def broadcast(self, axis: int, factors: Sequence[int]) -> Tensor:
        return self._with_axes(axis, 1, [factors], lambda: [0] * len(factors))

    def coalesced(self, axis: int) -> Tensor:
        """With the factors of `axis` merged wherever every Load allows."""
        factors, start = self.axes[axis], self.first_factor(axis)
        found = loads([self.expression]) if len(factors) > 1 else []
        for i, inner in enumerate(factors[1:]):
            if all(load.strides[start + i] == load.strides[start + i + 1] * inner for load in found):
                merged = (*factors[:i], factors[i] * inner, *factors[i + 2 :])
                return self._with_axes(axis, 1, [merged], lambda *s, i=i: (*s[:i], *s[i + 1 :])).coalesced(
                    axis
                )
        return self

    def refined(self, axis: int, factors: Sequence[int]) -> Tensor:
        """With `axis` cut into `factors`, which must only subdivide those that it has."""
        if self.axes[axis] == tuple(factors):
            return self
        old, new = _spacings(self.axes[axis]), _spacings(factors)
        # Each new factor is part of the outermost old one whose spacing is no wider.
        owners = [next(i for i, size in enumerate(old) if size <= spacing) for spacing in new]
        return self._with_axes(
            axis, 1, [factors], lambda *s: [s[i] * (spacing // old[i]) for i, spacing in zip(owners, new)]
        )

    def reshaped(self, axis: int, count: int, extents: Sequence[int]) -> Tensor | None:
        """None where the new axes cut across factors that cannot merge."""
        merged = tuple(chain(*self.axes[axis : axis + count]))
        flat = Tensor((*self.axes[:axis], merged, *self.axes[axis + count :]), self.expression).coalesced(
            axis
        )
        factors = common_factors([flat.axes[axis], extents])
        if factors is None:
            return None
        flat, pending, axes = flat.refined(axis, factors), list(factors), []
        for extent in extents:
            taken: list[int] = []
            while math.prod(taken) < extent:
                taken.append(pending.pop(0))
            axes.append(tuple(taken))
        return Tensor((*flat.axes[:axis], *axes, *flat.axes[axis + 1 :]), flat.expression)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> Tensor | None:
        """None unless the slice takes whole indices of the outermost factor."""
        if (start, count, step) == (0, self.shape[axis], 1):
            return self
        tensor = self.coalesced(axis)
        inner = tensor.axes[axis][1:]
        size = math.prod(inner)
        if inner and (step != 1 or start % size or count % size):
            return None
        return tensor._with_axes(
            axis, 1, [(count // size, *inner)], lambda s=0, *rest: (s * step, *rest), start // size
        )

    def windowed(self, axis: int, count: int, size: int, stride: int, dilation: int) -> Tensor | None:
        tensor = self.coalesced(axis)
        if len(tensor.axes[axis]) > 1:
            return None
        return tensor._with_axes(axis, 1, [(count,), (size,)], lambda s=0: (s * stride, s * dilation))

    def unmerged(self) -> Tensor:
        """With each factor as an axis of its own."""
        return Tensor(tuple((extent,) for extent in self.factors), self.expression)


def _spacings(factors: Sequence[int]) -> list[int]:
    """How far along the axis each factor's indices are apart: (2, 3, 4) gives 12, 4 and 1."""
    return [math.prod(factors[index + 1 :]) for index in range(len(factors))]


def common_factors(factorings: Sequence[Sequence[int]]) -> tuple[int, ...] | None:
    """The coarsest factoring that subdivides all of them; None if they cut across each other."""
    cuts = sorted({1, *(size for factors in factorings for size in accumulate(reversed(factors), mul))})
    if any(outer % inner for inner, outer in pairwise(cuts)):
        return None
    return tuple(outer // inner for inner, outer in pairwise(cuts))[::-1]


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    """The strides of a tensor whose axes lie in memory in `order`, outermost first."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= shape[axis]
    return strides


def with_extent(shape: Sequence[int], axis: int, extent: int) -> tuple[int, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _unfactored(shape: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    return tuple(() if extent == 1 else (extent,) for extent in shape)


def view(
    buffer: Buffer, shape: Sequence[int], strides: Sequence[int] | None = None, offset: int = 0
) -> Tensor:
    strides = dense_strides(shape, range(len(shape))) if strides is None else strides
    by_factor = tuple(stride for stride, extent in zip(strides, shape) if extent != 1)
    return Tensor(_unfactored(shape), Load(buffer, buffer.dtype, offset, by_factor))


def uniform(shape: Sequence[int], value: Literal) -> Tensor:
    return Tensor(_unfactored(shape), value)


@dataclass(frozen=True)
class Joined:
    """A concatenation. Each piece is computed straight into its part of the destination."""

    axis: int
    pieces: tuple[Lazy, ...]
    stored = False

    @property
    def shape(self) -> tuple[int, ...]:
        return with_extent(
            self.pieces[0].shape, self.axis, sum(piece.shape[self.axis] for piece in self.pieces)
        )

    @property
    def dtype(self) -> np.dtype:
        return self.pieces[0].dtype


@dataclass(frozen=True)
class Padded:
    """A pulse whose frames outside the signal are overwritten once it is stored."""

    inner: Lazy
    axis: int
    padding: Padding
    fill: Literal  # for a constant pad
    stored = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inner.shape

    @property
    def dtype(self) -> np.dtype:
        return self.inner.dtype


Lazy = Tensor | Joined | Padded
