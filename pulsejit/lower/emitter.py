"""Turning lazy tensors into steps: where each is stored, and in which layout."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from pulsejit import limits
from pulsejit.artifact.machine import Machine
from pulsejit.lower import tiling
from pulsejit.lower.expressions import Buffer, Literal, Load, fold_in, loads, parts, rewritten, shifted
from pulsejit.lower.steps import Loop, Nest
from pulsejit.lower.tensors import Joined, Lazy, Masked, Tensor, common_factors, dense_strides, uniform, view

# What later readers pay, in cycles per vector, so that a layout with half-empty vectors is not chosen lightly.
_LATER = 2.0
_LARGEST_COPY = 1 << 22


class Emitter:
    """A `lean` above one favours layouts along the axis on which weights vary; below one, the others."""

    def __init__(self, machine: Machine, lean: float) -> None:
        self.machine, self.lean = machine, lean
        self.steps: list[Any] = []
        self.origins: tuple[str, ...] = ()
        self._nesting = 0
        self._whole: object = None  # while storing the pieces of a concatenation

    @property
    def in_loop(self) -> bool:
        return self._nesting > 0

    def scratch(self, shape: Sequence[int], dtype: np.dtype, order: Sequence[int] | None = None) -> Tensor:
        limits.require(
            "the size in bytes of one pulse's tensor", math.prod(shape) * dtype.itemsize, limits.TENSOR_BYTES
        )
        strides = None if order is None else dense_strides(shape, order)
        return view(Buffer(dtype, math.prod(shape), scratch=True), shape, strides)

    @contextmanager
    def loop(self, count: int, outside: Any = None) -> Iterator[str]:
        """Collect the steps emitted in this block as a loop's body; yields the counter's name."""
        loop = Loop(f"i{self._nesting}", count, [], self.origins, outside)
        limits.require("the nesting of loops", self._nesting + 1, limits.NESTING + 2)
        outer, self.steps = self.steps, loop.body
        self._nesting += 1
        yield loop.counter
        self._nesting -= 1
        self.steps = outer
        outer.append(loop)

    def realized(self, value: Lazy) -> Tensor:
        return value if isinstance(value, Tensor) and value.stored else self.copied(value)

    def copied(self, value: Lazy) -> Tensor:
        """`value` in new scratch memory, where each axis has one factor."""
        target = self.scratch(value.shape, value.dtype, self.layout(value))
        self.store([target], value)
        return target

    def tensor(self, value: Lazy) -> Tensor:
        return value if isinstance(value, Tensor) else self.copied(value)

    def moved(self, value: Lazy, method: Callable[..., Tensor | None], *arguments: Any) -> Tensor:
        """Apply a method of Tensor, after a copy if the tensor's factors are in its way."""
        tensor = self.tensor(value)
        result = method(tensor, *arguments)
        if result is None:
            copy = self.scratch(
                tensor.shape, tensor.dtype, None if method is Tensor.reshaped else self.layout(tensor)
            )
            self.store([copy], tensor)
            result = method(copy, *arguments)
        assert result is not None
        return result

    def aligned(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Tensors of one rank, broadcast to one shape and cut into the same factors."""
        tensors = list(tensors)
        axes = []
        for axis in range(len(tensors[0].axes)):
            if len({tensor.axes[axis] for tensor in tensors} - {()}) > 1:
                tensors = [tensor.coalesced(axis) for tensor in tensors]
            while (factors := common_factors([tensor.axes[axis] for tensor in tensors])) is None:
                last = max(index for index, tensor in enumerate(tensors) if len(tensor.axes[axis]) > 1)
                tensors[last] = self.copied(tensors[last])
            axes.append(factors)
        for axis, factors in enumerate(axes):
            tensors = [
                (t.refined if t.axes[axis] or not factors else t.broadcast)(axis, factors) for t in tensors
            ]
        return tensors

    def layout(self, value: Lazy) -> list[int]:
        """The order of axes in memory that is cheapest to compute `value` into."""
        while not isinstance(value, Tensor):
            pieces = [value.inner] if isinstance(value, Masked) else value.pieces
            value = max(pieces, key=lambda p: (not p.stored, math.prod(p.shape) * bool(_sources(p))))
        tensor, shape = value, value.shape
        natural = list(range(len(shape)))
        orders = [[*natural[:axis], *natural[axis + 1 :], axis] for axis in natural[::-1] if shape[axis] > 1]
        if len(orders) < 2:
            return orders[0] if orders else natural
        weights = [load for load in loads([tensor.expression]) if load.packable]

        def cost(order: list[int]) -> float:
            inner = shape[order[-1]]
            later = _LATER * math.prod(shape) / inner * tiling.vector_count(inner, self.machine.width)
            cycles = self._arranged(self._nest([self.scratch(shape, tensor.dtype, order)], tensor))[0] + later
            last = tensor.first_factor(order[-1] + 1) - 1
            channels = any(load.strides[last] for load in weights)
            return cycles * (1 if channels else self.lean)

        return min(orders, key=cost)

    def store(self, targets: Sequence[Tensor], value: Lazy) -> None:
        """Write `value` to every target. Targets are plain views with one factor per axis."""
        if isinstance(value, Joined):
            start, outer, self._whole = 0, self._whole, self._whole or object()
            for piece in value.pieces:
                count = piece.shape[value.axis]
                self.store([self.moved(t, Tensor.sliced, value.axis, start, count) for t in targets], piece)
                start += count
            self._whole = outer
        elif isinstance(value, Masked):
            self.store(targets, value.inner)
            with self.loop(value.shape[value.axis], (value.first, value.length)) as frame:
                frames = [self.stepping(target, value.axis, frame) for target in targets]
                if isinstance(value.fill, Literal):
                    self.store(frames, uniform(frames[0].shape, value.fill))
                else:
                    self.store(frames, self.stepping(targets[0], value.axis, value.fill(frame)))
        elif 0 not in value.shape and list(targets) != [value]:
            self._store_tensor(targets, value)

    def stepping(self, tensor: Tensor, axis: int, counter: Any) -> Tensor:
        """The element that a loop's counter picks along `axis`, of one factor at most. It keeps extent 1."""
        if tensor.axes[axis]:
            factor = tensor.first_factor(axis)

            def picked(load: Load) -> Load:
                return shifted(load, ("*", counter, load.strides[factor])) if load.strides[factor] else load

            tensor = Tensor(tensor.axes, *rewritten([tensor.expression], picked))
        return self.moved(tensor, Tensor.sliced, axis, 0, 1)

    def _nest(self, targets: Sequence[Tensor], value: Tensor) -> Nest:
        *targets, value = self.aligned([*targets, value])
        places = tuple(target.expression for target in targets)
        return Nest(value.factors, places, (value.expression,) * len(places), self.origins, self._whole)

    def _store_tensor(self, targets: Sequence[Tensor], value: Tensor) -> None:
        cycles, nests = self._arranged(self._nest(targets, value))
        if fold_in([value.expression]) and len(value.factors) > 1:
            # Computing in the product's own best layout and then moving the result may be cheaper.
            free = value.unmerged()
            between = self.scratch(free.shape, free.dtype, self.layout(free))
            first, computing = self._arranged(self._nest([between], free))
            second, moving = self._arranged(self._nest(targets, Tensor(value.axes, between.expression)))
            if first + second < cycles:
                nests = computing + moving
        self.steps += nests

    def _arranged(self, nest: Nest) -> tuple[float, list[Nest]]:
        """The cheapest way to run `nest`: as it is, or after copying operands into the layout of its result."""
        nest = nest.coalesced()
        options = [[nest]]
        for lane, extent in enumerate(nest.extents if nest.sides else ()):
            if extent > 2 and tiling.contiguous(nest.targets[0], lane):
                options.append(self._with_operands_along(nest, lane))
        costed = [(sum(tiling.choose(n, self.machine).cost for n in nests), nests) for nests in options]
        return min(costed, key=lambda option: option[0])

    def _with_operands_along(self, nest: Nest, lane: int) -> list[Nest]:
        assert nest.fold
        copies, moved, extents = [], {}, nest.extents + nest.fold.extents
        for load in parts(nest.values):
            if not isinstance(load, Load) or tiling.contiguous(load, lane):
                continue
            strides = load.strides + load.depth
            used = [axis for axis, stride in enumerate(strides) if stride and axis != lane] + [lane]
            shape = [extents[axis] for axis in used]
            if math.prod(shape) > _LARGEST_COPY:
                return [nest]
            copy = self.scratch(shape, load.dtype).expression
            source = replace(load, strides=tuple(strides[axis] for axis in used), depth=())
            copies.append(Nest(tuple(shape), (copy,), (source,), nest.origins).coalesced())
            new = tuple(copy.strides[used.index(axis)] if axis in used else 0 for axis in range(len(strides)))
            moved[load] = replace(copy, strides=new[: len(nest.extents)], depth=new[len(nest.extents) :])
        values = rewritten(nest.values, lambda load: moved.get(load, load), table=lambda load: load)
        return [*copies, replace(nest, values=tuple(values))]


def _sources(value: Lazy) -> list[Load]:
    if isinstance(value, Tensor):
        return loads([value.expression])
    pieces = [value.inner] if isinstance(value, Masked) else value.pieces
    return [load for piece in pieces for load in _sources(piece)]


def buffers_read(value: Lazy) -> set[Buffer]:
    return {load.buffer for load in _sources(value)}
