"""Many streams that share each pass over the weights."""

import ctypes
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pulsejit import abi
from pulsejit.errors import UsageError
from pulsejit.runtime import blocks
from pulsejit.runtime.stream import BUSY, Stream

if TYPE_CHECKING:
    from pulsejit.runtime.program import Program

_CLOSED = "this lane is closed; open another with pool.open()"


class Lane(Stream):
    """A stream that its pool can step along with others. It pickles as a plain stream."""

    def __init__(self, pool: "Pool", index: int) -> None:
        super().__init__(pool.program)
        self.pool, self.index, self.address = pool, index, self.block.ctypes.data

    def close(self) -> None:
        """Give the place back. Arrays that the caller still holds stay valid, and are never reused."""
        with self._idle:
            self._require_alive()
            self._refusal, self._plain = _CLOSED, False
            self.pool._release(self)


class Pool:
    def __init__(self, program: "Program") -> None:
        self.program = program
        self._lanes: dict[int, Lane] = {}
        self._places = threading.Lock()  # held to open and close, never to step
        self._spare = blocks.fresh(program.artifact)  # sits in the seats that pad the last tile
        self._padding = [self._spare.ctypes.data] * (abi.SEATS_PER_TILE - 1)
        self._seating = ctypes.c_void_p * (abi.SEATS + abi.SEATS_PER_TILE)

    @property
    def lanes(self) -> list[Lane]:
        """The open lanes."""
        return list(self._lanes.values())

    def open(self) -> Lane:
        """A fresh stream in the lowest free place."""
        with self._places:
            index = next((index for index in range(self.program.lanes) if index not in self._lanes), None)
            if index is None:
                raise UsageError(
                    f"the pool is full: close one of its {self.program.lanes} lanes, or raise lanes="
                )
            self._lanes[index] = Lane(self, index)
            return self._lanes[index]

    def _release(self, lane: Lane) -> None:
        with self._places:
            del self._lanes[lane.index]

    def step(self, lanes: Iterable[Lane] | None = None) -> None:
        """Advance `lanes` by the pulses in their `inputs`; by default, all that are open and not flushed."""
        if lanes is None:
            lanes = [lane for lane in self.lanes if not lane._refusal]
        lanes = list(lanes) if hasattr(lanes, "__iter__") else [lanes]  # type: ignore[list-item]
        held: list[Lane] = []
        try:
            for lane in lanes:
                if not isinstance(lane, Lane) or lane.pool is not self:
                    raise UsageError("step takes lanes that this pool opened")
                try:
                    lane._idle.pop()
                except IndexError:
                    raise UsageError(f"lane {lane.index} is listed twice" if lane in held else BUSY) from None
                held.append(lane)
                if lane._guarded or not lane._plain:
                    lane._accept(())
            native = self.program.native
            for start in range(0, len(held), abi.SEATS):
                seated = held[start : start + abi.SEATS]
                if len(seated) % abi.SEATS_PER_TILE == 1:  # alone in a tile, a stream is faster by itself
                    seated.pop()._turn()
                if seated and native.pool:
                    seats = self._seating(*[lane.address for lane in seated], *self._padding)
                    native.pool(seats, len(seated), native.weights_address)
        finally:
            for lane in held:
                lane._idle.append(True)
