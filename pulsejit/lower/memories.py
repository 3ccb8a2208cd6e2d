"""What a stream remembers between turns: its ports, its carries and the rings behind Delay."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pulsejit.lower.emitter import Emitter
from pulsejit.lower.expressions import Buffer, shifted
from pulsejit.lower.tensors import Lazy, Tensor, dense_strides, view

_PAGE = 4096


@dataclass
class Memory:
    """A history or a carry. `shape` is its logical shape; a ring has `slots` pulses along `axis`, twice over."""

    name: str
    buffer: Buffer
    shape: tuple[int, ...]
    strides: list[int]
    initial: Any
    axis: int = 0
    pulse: int = 0
    slots: int = 0


def dense(shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
    return view(Buffer(dtype, math.prod(shape)), shape)


class Ring:
    """The last `history` frames and the pulse, always contiguous in time, written once by their producer.

    A short history is copied to the front after each turn:   | history | pulse |
    A long one never moves. Each pulse is stored in its slot of both halves, so that the frames before
    the one in the upper half are in order:                   | 0 1 2 3 | 0 1 2 3 |
    """

    def __init__(self, emitter: Emitter, name: str, value: Lazy, axis: int, history: int, fill: Any) -> None:
        self.emitter, self.axis, self.history = emitter, axis, history
        self.shape, self.pulse = list(value.shape), value.shape[axis]
        self.slots = 0 if history <= self.pulse else -(-history // self.pulse) + 1
        frames = 2 * self.slots * self.pulse or history + self.pulse
        order = emitter.layout(value)
        if order[-1] != axis or self.pulse == 1:
            order = [axis, *(other for other in order if other != axis)]
        elif frames * value.dtype.itemsize % (_PAGE // 4) == 0:
            frames += emitter.machine.width  # rows a power of two apart would share cache sets
        self.strides = dense_strides(self._with_frames(frames), order)
        self.buffer = Buffer(value.dtype, math.prod(self._with_frames(frames)))
        logical = self._with_frames(history)
        self.memory = Memory(name, self.buffer, logical, self.strides, fill, axis, self.pulse, self.slots)
        self.now = self.frames(0, self.pulse)
        emitter.store(
            [self.now, *[self.frames(self.slots * self.pulse, self.pulse)] * bool(self.slots)], value
        )

    def _with_frames(self, count: int) -> tuple[int, ...]:
        return (*self.shape[: self.axis], count, *self.shape[self.axis + 1 :])

    def frames(self, back: int, count: int) -> Tensor:
        """`count` frames, from `back` frames before this turn's pulse."""
        step = self.strides[self.axis]
        start = (self.slots * self.pulse or self.history) - back
        tensor = view(self.buffer, self._with_frames(count), self.strides, start * step)
        if not self.slots:
            return tensor
        return Tensor(
            tensor.axes, shifted(tensor.expression, ("*", ("%", "turn", self.slots), self.pulse * step))
        )

    def finish_turn(self) -> None:
        if not self.slots:
            newest = self.frames(self.history - self.pulse, self.history)
            self.emitter.store([self.frames(self.history, self.history)], newest)
