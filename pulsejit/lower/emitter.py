"""Turning lazy tensors into statements: where each is stored, and in which layout."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Concatenate, ParamSpec

import numpy as np

from pulsejit import limits
from pulsejit.lower import costs, tiling
from pulsejit.lower.estimates import Estimates
from pulsejit.lower.expressions import Buffer, Load, LoopIndex, fold_in, loads, parts, rewritten, with_loads
from pulsejit.lower.statements import MOST_NESTING, Loop, Nest, OverlapAdding, Padding, Scanning, Statement
from pulsejit.lower.tensors import Joined, Lazy, Padded, Tensor, common_factors, dense_strides, uniform, view

_Arguments = ParamSpec("_Arguments")


class Emitter:
    """Collects `statements`, each named after the current `origins`. See `costs.LayoutTrial` for the bias."""

    def __init__(self, estimates: Estimates, channel_bias: float) -> None:
        self.machine, self.estimates, self.channel_bias = estimates.machine, estimates, channel_bias
        self.statements: list[Statement[Nest]] = []
        self.origins: tuple[str, ...] = ()
        self._nesting = 0
        self._concatenations = count()
        self._concatenation: int | None = None  # set while its pieces are being stored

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
    def loop(self, kind: Scanning | Padding | OverlapAdding) -> Iterator[int]:
        """What is emitted under this `with` becomes a loop's body. Yields the depth, for its LoopIndex."""
        loop: Loop[Nest] = Loop(kind, self._nesting, [], self.origins)
        limits.require("the nesting of loops", self._nesting + 1, MOST_NESTING)
        outer, self.statements = self.statements, loop.body
        self._nesting += 1
        yield loop.depth
        self._nesting -= 1
        self.statements = outer
        outer.append(loop)

    def realized(self, value: Lazy) -> Tensor:
        """`value` in memory, unless it is there already or is one number."""
        return value if isinstance(value, Tensor) and value.stored else self.copied(value)

    def copied(self, value: Lazy) -> Tensor:
        """`value` in new scratch memory, in its best layout. Each axis then has one factor."""
        return self.copied_in_order(value, self.layout(value))

    def copied_in_order(self, value: Lazy, order: Sequence[int] | None = None) -> Tensor:
        """With its axes in memory in `order`, or else as they come."""
        target = self.scratch(value.shape, value.dtype, order)
        self.store([target], value)
        return target

    def tensor(self, value: Lazy) -> Tensor:
        return value if isinstance(value, Tensor) else self.copied(value)

    def moved(
        self, value: Lazy, method: Callable[Concatenate[Tensor, _Arguments], Tensor | None],
        *arguments: _Arguments.args, **named: _Arguments.kwargs,
    ) -> Tensor:  # fmt: skip
        """Apply a method of Tensor, after a copy if the tensor's factors are in its way."""
        tensor = self.tensor(value)
        result = method(tensor, *arguments, **named)
        if result is None:
            copy = self.copied_in_order(tensor) if method is Tensor.reshaped else self.copied(tensor)
            result = method(copy, *arguments, **named)
        assert result is not None
        return result

    def aligned(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Tensors of one rank, broadcast to one shape and cut into the same factors."""
        tensors = list(tensors)
        axes = []
        for axis in range(len(tensors[0].axes)):
            if len({tensor.axes[axis] for tensor in tensors} - {()}) > 1:
                tensors = [tensor.coalesced(axis) for tensor in tensors]
            # Factors such as (2, 3) and (3, 2) have no common cut. A copy has one factor, which agrees with any.
            while (factors := common_factors([tensor.axes[axis] for tensor in tensors])) is None:
                last = max(index for index, tensor in enumerate(tensors) if len(tensor.axes[axis]) > 1)
                tensors[last] = self.copied(tensors[last])
            axes.append(factors)
        for axis, factors in enumerate(axes):
            tensors = [
                tensor.broadcast(axis, factors)
                if factors and not tensor.axes[axis]
                else tensor.refined(axis, factors)
                for tensor in tensors
            ]
        return tensors

    def layout(self, value: Lazy) -> list[int]:
        """The order of axes in memory that is cheapest to compute `value` into."""
        tensor = _dearest_piece(value)
        shape = tensor.shape
        natural = list(range(len(shape)))
        # Only the innermost axis matters, since the vectors run along it.
        orders = [[*natural[:axis], *natural[axis + 1 :], axis] for axis in natural[::-1] if shape[axis] > 1]
        if len(orders) < 2:
            return orders[0] if orders else natural
        weights = [load for load in loads([tensor.expression]) if load.packable]

        known = self.estimates.of(tensor)

        def cost(order: list[int]) -> float:
            if (axis := order[-1]) not in known:
                inner = shape[axis]
                vectors = tiling.vector_count(inner, self.machine.width)
                cycles, _ = self._arranged(self._nest([self.scratch(shape, tensor.dtype, order)], tensor))
                known[axis] = cycles + costs.LATER_READS_CYCLES * math.prod(shape) / inner * vectors
            cycles = known[axis]
            innermost_factor = tensor.first_factor(order[-1] + 1) - 1
            along_channels = any(load.strides[innermost_factor] for load in weights)
            return cycles if along_channels else cycles * self.channel_bias

        return min(orders, key=cost)

    def store(self, targets: Sequence[Tensor], value: Lazy) -> None:
        """Write `value` to every target. Targets are plain views with one factor per axis."""
        if isinstance(value, Joined):
            self._store_pieces(targets, value)
        elif isinstance(value, Padded):
            self._store_padded(targets, value)
        elif 0 not in value.shape and list(targets) != [value]:
            self._store_tensor(targets, value)

    def picked(self, tensor: Tensor, axis: int, index: LoopIndex) -> Tensor:
        """The frame at a loop's index along `axis`, which must have one factor at most. It keeps extent 1."""
        if tensor.axes[axis]:
            factor = tensor.first_factor(axis)
            moving = with_loads(tensor.expression, lambda load: load.shifted(index, load.strides[factor]))
            tensor = Tensor(tensor.axes, moving)
        return self.moved(tensor, Tensor.sliced, axis, 0, 1)

    def _store_pieces(self, targets: Sequence[Tensor], value: Joined) -> None:
        start, outer = 0, self._concatenation
        if outer is None:
            self._concatenation = next(self._concatenations)
        for piece in value.pieces:
            extent = piece.shape[value.axis]
            self.store(
                [self.moved(target, Tensor.sliced, value.axis, start, extent) for target in targets], piece
            )
            start += extent
        self._concatenation = outer

    def _store_padded(self, targets: Sequence[Tensor], value: Padded) -> None:
        self.store(targets, value.inner)
        with self.loop(value.padding) as depth:
            place, source = LoopIndex(depth, 0), LoopIndex(depth, 1)
            frames = [self.picked(target, value.axis, place) for target in targets]
            if value.padding.mode == "constant":
                self.store(frames, uniform(frames[0].shape, value.fill))
            else:
                self.store(frames, self.picked(targets[0], value.axis, source))

    def _nest(self, targets: Sequence[Tensor], value: Tensor) -> Nest:
        *targets, value = self.aligned([*targets, value])
        places = tuple(target.place for target in targets)
        return Nest(
            value.factors, places, (value.expression,) * len(places), self.origins, self._concatenation
        )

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
        self.statements += nests

    def _arranged(self, nest: Nest) -> tuple[float, list[Nest]]:
        """The cheapest way to run `nest`: as it is, or after copying operands into the layout of its result."""
        nest = nest.coalesced()
        options = [[nest]]
        for axis, extent in enumerate(nest.extents if nest.sides else ()):
            if extent > 2 and tiling.contiguous(nest.targets[0], axis):
                options.append(self._with_operands_along(nest, axis))
        costed = [(sum(tiling.choose(n, self.machine).cycles for n in nests), nests) for nests in options]
        return min(costed, key=lambda option: option[0])

    def _with_operands_along(self, nest: Nest, vector_axis: int) -> list[Nest]:
        """Nests that copy each operand until it is contiguous along an axis, and then `nest` on those copies."""
        assert nest.fold
        extents, rank = nest.extents + nest.fold.extents, len(nest.extents)
        copying: list[Nest] = []
        copies: dict[Load, Load] = {}
        for load in parts(nest.values):
            if not isinstance(load, Load) or tiling.contiguous(load, vector_axis):
                continue
            strides = load.strides + load.depth
            axes = [axis for axis, stride in enumerate(strides) if stride and axis != vector_axis] + [
                vector_axis
            ]
            shape = [extents[axis] for axis in axes]
            if math.prod(shape) > costs.LARGEST_OPERAND_COPY:
                return [nest]
            copy = self.scratch(shape, load.dtype).place
            source = replace(load, strides=tuple(strides[axis] for axis in axes), depth=())
            copying.append(Nest(tuple(shape), (copy,), (source,), nest.origins).coalesced())
            new = tuple(copy.strides[axes.index(axis)] if axis in axes else 0 for axis in range(len(strides)))
            copies[load] = replace(copy, strides=new[:rank], depth=new[rank:])
        values = rewritten(nest.values, lambda load: copies.get(load, load), lambda table: table)
        return [*copying, replace(nest, values=values)]


def _pieces(value: Joined | Padded) -> Sequence[Lazy]:
    return [value.inner] if isinstance(value, Padded) else value.pieces


def buffers_read(value: Lazy) -> set[Buffer]:
    if isinstance(value, Tensor):
        return {load.buffer for load in loads([value.expression])}
    return {buffer for piece in _pieces(value) for buffer in buffers_read(piece)}


def _dearest_piece(value: Lazy) -> Tensor:
    """The piece whose layout matters most: one that must be computed, or else the largest that must be copied."""
    while not isinstance(value, Tensor):
        value = max(
            _pieces(value), key=lambda p: (not p.stored, math.prod(p.shape) if buffers_read(p) else 0)
        )
    return value
