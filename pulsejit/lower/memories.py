"""What a stream remembers from step to step: its ports, its carries and the histories behind Delay."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from pulsejit_kernels import ring

from pulsejit.artifact.artifact import Memory
from pulsejit.lower import costs
from pulsejit.lower.emitter import Emitter
from pulsejit.lower.expressions import Buffer, RingPlace
from pulsejit.lower.tensors import Joined, Lazy, Tensor, dense_strides, view, with_extent


@dataclass
class PlannedMemory:
    """A history or a carry, whose buffer has no address until the state is laid out."""

    layout: Memory
    buffer: Buffer
    initial: np.ndarray | float

    def placed(self) -> Memory:
        return replace(self.layout, address=self.buffer.address)


def dense(shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
    """A new tensor that lasts from step to step."""
    return view(Buffer(dtype, math.prod(shape)), shape)


def carry(name: str, tensor: Tensor, initial: np.ndarray) -> PlannedMemory:
    """Of a tensor from `dense`."""
    strides = dense_strides(tensor.shape, range(len(tensor.shape)))
    return PlannedMemory(
        Memory(name, tensor.shape, tensor.dtype, tuple(strides)), tensor.place.buffer, initial
    )


class History:
    """The last `history` frames of a value and then its pulse, contiguous in time. The pulse is computed in place.

    A history longer than the pulse lives in the ring of `pulsejit_kernels.ring`, and never moves. A shorter one is
    cheaper to copy: it is put before the pulse in scratch memory, which stays in the cache.
    """

    def __init__(
        self, emitter: Emitter, name: str, value: Lazy, axis: int, history: int, fill: float
    ) -> None:
        self.axis, self.history, self.shape = axis, history, value.shape
        self.pulse = pulse = value.shape[axis]
        self.slots = ring.slots_for(history, pulse) if history > pulse else 0
        frames = ring.frames_in(self.slots, pulse) if self.slots else history + pulse
        order = emitter.layout(value)
        if order[-1] != axis or pulse == 1:  # unless the vectors run along time, it goes outermost
            order = [axis, *(other for other in order if other != axis)]
        elif frames * value.dtype.itemsize % costs.CONFLICT_BYTES == 0:
            frames += emitter.machine.width
        stored, remembered = with_extent(self.shape, axis, frames), with_extent(self.shape, axis, history)
        self.strides = dense_strides(stored, order)
        self.buffer = Buffer(value.dtype, math.prod(stored), scratch=not self.slots)
        self.now = self.frames(0, pulse)
        if self.slots:
            layout = Memory(name, remembered, value.dtype, tuple(self.strides), axis, pulse, self.slots)
            self.memory = PlannedMemory(layout, self.buffer, fill)
            emitter.store([self.now, self._in_ring(pulse, ring.second_write_at)], value)
        else:
            layout = Memory(name, remembered, value.dtype, tuple(dense_strides(remembered, order)))
            self.memory = PlannedMemory(layout, Buffer(value.dtype, math.prod(remembered)), fill)
            past = view(self.memory.buffer, remembered, layout.strides)
            emitter.store([self.frames(history, history + pulse)], Joined(axis, (past, value)))
            emitter.store([past], self.frames(history - pulse, history))

    def frames(self, back: int, count: int) -> Tensor:
        """`count` frames, from `back` frames before this step's pulse."""
        if not self.slots:
            return self._view(count, self.history - back)
        return self._in_ring(count, ring.read_at, back) if back else self._in_ring(count, ring.write_at)

    def _view(self, count: int, first: int) -> Tensor:
        shape = with_extent(self.shape, self.axis, count)
        return view(self.buffer, shape, self.strides, first * self.strides[self.axis])

    def _in_ring(self, count: int, kernel: Callable[..., int], *more: int) -> Tensor:
        place = RingPlace(kernel, (self.slots, self.pulse, *more))
        return self._view(count, 0).shifted(place, self.strides[self.axis])
