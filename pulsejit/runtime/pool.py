"""Many streams that share each pass over the weights."""

import ctypes
import threading
from array import array
from collections import deque
from collections.abc import Iterable
from functools import partial
from operator import is_
from typing import Any, NamedTuple

from pulsejit.artifact import abi
from pulsejit.errors import UsageError
from pulsejit.runtime import blocks
from pulsejit.runtime.engine import BUSY, Token
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.stream import Stream

_CLOSED = "this lane is closed; open another with pool.open()"


class Lane(Stream):
    """A stream that its pool can step along with others. It pickles as a plain stream."""

    def __init__(self, pool: "Pool", index: int) -> None:
        super().__init__(pool.program)
        self.pool, self.index, self.address = pool, index, self.engine.state.ctypes.data

    def close(self) -> None:
        """Give the place back. Arrays that the caller still holds stay valid, and are never reused."""
        with self.engine.idle:
            self.engine.require_alive()
            self.engine.update(self.engine.waiting, _CLOSED)
            self.pool._release(self)


class _Seating(NamedTuple):
    """Lanes that step together, and the native calls that do it."""

    lanes: list[Lane]
    tokens: list[Token]
    guarded: bool
    calls: list[Any]

    def step(self, checking: bool) -> bool:
        """Advance every lane or none. Unless `checking`, a lane that is busy or not plain gives False."""
        held: list[bool] = []
        try:
            # The loops over lanes run in C: in Python, they would cost as much as a small model's step.
            try:
                held.extend(map(deque.pop, self.tokens))
            except IndexError:
                if not checking:
                    return False
                twice = len(set(self.lanes)) < len(self.lanes)
                raise UsageError("a lane is listed twice" if twice else BUSY) from None
            plain = all(held)
            if not (plain or checking):
                return False
            if self.guarded or not plain:
                for lane in self.lanes:
                    lane.engine.accept()
            for call in self.calls:
                call()
            return True
        finally:
            any(map(deque.append, self.tokens, held))


class Pool:
    def __init__(self, program: Executable) -> None:
        self.program = program
        self._places = threading.Lock()  # held to open and close, never to step
        self._spare = blocks.fresh(program.artifact)  # sits in the seats that pad the last tile
        self._padding = [self._spare.ctypes.data] * (abi.LANES_PER_TILE - 1)
        self._seating = _Seating([], [], False, [])  # the last step's, which the next is likely to share
        self._open: list[Lane] = []  # replaced, never changed, so that a seating is known by it

    @property
    def lanes(self) -> list[Lane]:
        """The open lanes."""
        return list(self._open)

    def open(self) -> Lane:
        """A fresh stream in the lowest free place."""
        with self._places:
            taken = {lane.index for lane in self._open}
            index = next((index for index in range(self.program.lanes) if index not in taken), None)
            if index is None:
                raise UsageError(
                    f"the pool is full: close one of its {self.program.lanes} lanes, or raise lanes="
                )
            self._open = [*self._open, Lane(self, index)]
            return self._open[-1]

    def _release(self, lane: Lane) -> None:
        with self._places:
            self._open = [other for other in self._open if other is not lane]

    def step(self, lanes: Iterable[Lane] | None = None) -> None:
        """Advance `lanes` by the pulses in their `inputs`; by default, all that are open and not flushed."""
        seating = self._seating
        if lanes is not None:
            chosen: list[Any] = list(lanes) if hasattr(lanes, "__iter__") else [lanes]
        elif seating.lanes is self._open and seating.step(checking=False):
            return
        else:
            chosen = self._open
            if any(lane.engine.refusal for lane in chosen):
                chosen = [lane for lane in chosen if not lane.engine.refusal]
        same = len(seating.lanes) == len(chosen) and all(map(is_, seating.lanes, chosen))
        if chosen is self._open or not same:
            seating = self._seating = self._seated(chosen)
        seating.step(checking=True)

    def _seated(self, lanes: list[Lane]) -> _Seating:
        if not all(isinstance(lane, Lane) and lane.pool is self for lane in lanes):
            raise UsageError("step takes lanes that this pool opened")
        native, calls = self.program.native, []
        for start in range(0, len(lanes), abi.LANES_PER_PASS):
            seated = lanes[start : start + abi.LANES_PER_PASS]
            if len(seated) % abi.LANES_PER_TILE == 1:  # alone in a tile, a stream is faster by itself
                calls.append(seated.pop().engine.run_step)
            if seated and native.pool:
                seats = array("Q", [lane.address for lane in seated] + self._padding)
                table = (ctypes.c_uint64 * len(seats)).from_buffer(seats)
                calls.append(partial(native.pool, table, len(seated), native.weights_address))
        guarded = any(lane.engine.guarded for lane in lanes)
        return _Seating(lanes, [lane.engine.idle for lane in lanes], guarded, calls)
