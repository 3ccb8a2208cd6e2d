"""What a stream remembers between turns: its ports, its carries and the rings behind Delay."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pulsejit.artifact.artifact import Memory
from pulsejit.lower.emitter import Emitter
from pulsejit.lower.expressions import Buffer, shifted
from pulsejit.lower.tensors import Joined, Lazy, Tensor, dense_strides, view

_CONFLICT_BYTES = 1024  # rows a multiple of this apart would compete for a few cache sets


@dataclass
class Kept:
    """A history or a carry, whose buffer has no address until the block is laid out."""

    layout: Memory
    buffer: Buffer
    initial: Any

    def placed(self) -> Memory:
        return replace(self.layout, address=self.buffer.address)


def carry(name: str, state: Tensor, initial: Any) -> Kept:
    """Of a tensor from `dense`."""
    strides = dense_strides(state.shape, range(len(state.shape)))
    return Kept(Memory(name, state.shape, state.dtype, tuple(strides)), state.expression.buffer, initial)


def dense(shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
    return view(Buffer(dtype, math.prod(shape)), shape)


class Ring:
    """The last `history` frames and the pulse, always contiguous in time, written once by their producer.

    A history no longer than the pulse is put before it in scratch memory, which stays in the cache:
        | history | pulse |
    A longer one never moves. Each pulse is stored in its slot of a ring, and again a whole ring earlier,
    so that the frames before any slot are in order:
        | 1 2 3 | 0 1 2 3 |
    """

    def __init__(self, emitter: Emitter, name: str, value: Lazy, axis: int, history: int, fill: Any) -> None:
        self.axis, self.history, self.shape = axis, history, value.shape
        self.pulse = pulse = value.shape[axis]
        self.slots = 0 if history <= pulse else -(-history // pulse) + 1
        self.start = (self.slots - 1) * pulse if self.slots else history
        frames = self.start + max(self.slots, 1) * pulse
        order = emitter.layout(value)
        if order[-1] != axis or pulse == 1:
            order = [axis, *(other for other in order if other != axis)]
        elif frames * value.dtype.itemsize % _CONFLICT_BYTES == 0:
            frames += emitter.machine.width
        self.strides = dense_strides(self._with_frames(frames), order)
        self.buffer = Buffer(value.dtype, math.prod(self._with_frames(frames)), scratch=not self.slots)
        self.now, logical = self.frames(0, pulse), self._with_frames(history)
        if self.slots:
            layout = Memory(name, logical, value.dtype, tuple(self.strides), axis, pulse, self.slots)
            self.kept = Kept(layout, self.buffer, fill)
            emitter.store([self.now, self.frames(self.start, pulse, ahead=self.slots - 1)], value)
            return
        layout = Memory(name, logical, value.dtype, tuple(dense_strides(logical, order)))
        self.kept = Kept(layout, Buffer(value.dtype, math.prod(logical)), fill)
        past = view(self.kept.buffer, logical, layout.strides)
        emitter.store([self.frames(history, history + pulse)], Joined(axis, (past, value)))
        emitter.store([past], self.frames(history - pulse, history))

    def _with_frames(self, count: int) -> tuple[int, ...]:
        return (*self.shape[: self.axis], count, *self.shape[self.axis + 1 :])

    def frames(self, back: int, count: int, ahead: int = 0) -> Tensor:
        """`count` frames, from `back` frames before the slot of this turn, or of one `ahead`."""
        step = self.strides[self.axis]
        tensor = view(self.buffer, self._with_frames(count), self.strides, (self.start - back) * step)
        if not self.slots:
            return tensor
        slot = ("*", ("%", ("+", "turn", ahead), self.slots), self.pulse * step)
        return Tensor(tensor.axes, shifted(tensor.expression, slot))
