"""Many streams that share each pass over the weights."""

import ctypes
import threading
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter, is_, itemgetter

from pulsejit.artifact import abi
from pulsejit.errors import Error, UsageError
from pulsejit.runtime import states
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.stream import Stream
from pulsejit.runtime.token import BUSY
from pulsejit.system.memory import needing_memory

_IS_READY, _STATUS = attrgetter("ready"), itemgetter(abi.STATUS)


class Lane(Stream):
    """A stream that its pool can step along with others. It pickles as a plain stream."""

    def __init__(self, pool: "Pool", index: int) -> None:
        super().__init__(pool.program)
        self.pool, self.index, self.address = pool, index, self.engine.state.ctypes.data

    def close(self) -> None:
        """Give the place back, even while the pool steps. The lane's arrays stay valid, and are never reused.

        Example:

            lane.close()
        """
        self.pool._release(self)


class _Batch:
    """Lanes that step together, and the native calls that do it.

    The loops over lanes are calls of `map`, which run in C. In Python, they would cost as much as the
    step of a small model.
    """

    def __init__(self, lanes: list[Lane], calls: list[Callable[[], object]]) -> None:
        engines = [lane.engine for lane in lanes]
        self.lanes, self._calls = lanes, calls
        self._tokens = [engine.token for engine in engines]
        self._have_bounds = any(engine.has_bounds for engine in engines)
        self._headers = [engine.header for engine in engines if engine.artifact.index_checks]

    def step(self) -> list[Lane]:
        """Advance every lane, and return those that met a fault. If this raises, none has advanced."""
        taken: list[None] = []
        # Made beforehand, so that no Ctrl-C can come between the `finally` and the tokens' return.
        giving_back = map(deque.append, self._tokens, taken)
        try:
            try:
                taken.extend(map(deque.pop, self._tokens))
            except IndexError:
                twice = len(set(self.lanes)) < len(self.lanes)
                raise UsageError("a lane is listed twice" if twice else BUSY) from None
            if self._have_bounds or not all(map(_IS_READY, self._tokens)):
                for lane in self.lanes:
                    lane.engine.accept()
            for call in self._calls:
                call()
            if self._headers and any(map(_STATUS, self._headers)):
                return [lane for lane in self.lanes if lane.engine.note_fault()]
            return []
        finally:
            any(giving_back)


class Pool:
    """Streams that step together, and so share each pass over the weights. `program.pool()` makes one."""

    def __init__(self, program: Executable) -> None:
        self.program = program
        self._places = threading.Lock()  # held to open and close, never to step
        with needing_memory("for a pool"):
            self._spare = states.fresh(program.artifact)  # stands in for the lanes that the last tile lacks
        self._batch = _Batch([], [])  # the last step's, which the next is likely to share
        self._open: list[Lane] = []  # replaced, never changed, so that `is` tells whether a lane came or went

    @property
    def lanes(self) -> list[Lane]:
        """The open lanes."""
        return list(self._open)

    def open(self) -> Lane:
        """A fresh `Lane`, in the lowest free place.

        Example:

            lane = pool.open()
        """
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
            lane.engine.require_not_closed()
            # In this order, a step that finds the lane closed also finds that the list has changed.
            self._open = [other for other in self._open if other is not lane]
            lane.engine.close()

    def step(self, lanes: Iterable[Lane] | None = None) -> None:
        """Advance `lanes` by the pulses in their `inputs`. By default these are all that take frames.

        After a `UsageError` no lane has advanced. A lane that meets a fault raises a plain `Error` once all have,
        and then waits for its reset.

        Example:

            lane.inputs[0][...] = 0.5
            pool.step()
        """
        faulty = self._advance_open_lanes() if lanes is None else self._advance(lanes)
        if faulty:
            reasons = "; ".join(f"lane {lane.index}: {lane.engine.fault}" for lane in faulty)
            raise Error(f"{reasons}. Reset or close such a lane; the others have advanced as usual")

    def _advance(self, lanes: Iterable[Lane]) -> list[Lane]:
        """Returns the lanes that met a fault."""
        chosen = list(lanes) if hasattr(lanes, "__iter__") else [lanes]
        batch = self._batch
        if len(batch.lanes) != len(chosen) or not all(map(is_, batch.lanes, chosen)):
            batch = self._batch = self._batch_of(chosen)  # type: ignore[arg-type]  # it checks their types
        return batch.step()

    def _advance_open_lanes(self) -> list[Lane]:
        batch = self._batch
        if batch.lanes is self._open:
            try:
                return batch.step()
            except UsageError:
                pass  # most likely one has been flushed since
        while True:
            opened = self._open
            running = [lane for lane in opened if not lane.engine.refusal]
            try:
                if len(running) < len(opened):
                    return self._advance(running)
                batch = self._batch = self._batch_of(opened)
                return batch.step()
            except UsageError:
                if self._open is opened:  # or else another thread has just closed a lane
                    raise

    def _batch_of(self, lanes: list[Lane]) -> _Batch:
        if not all(isinstance(lane, Lane) and lane.pool is self for lane in lanes):
            raise UsageError("step takes lanes that this pool opened")
        native, calls = self.program.native, list[Callable[[], object]]()
        padding = [self._spare.ctypes.data] * (abi.LANES_PER_TILE - 1)
        for start in range(0, len(lanes), abi.LANES_PER_PASS):
            together = lanes[start : start + abi.LANES_PER_PASS]
            if len(together) % abi.LANES_PER_TILE == 1:  # alone in a tile, a stream is faster by itself
                calls.append(together.pop().engine.run_step)
            if together and native.pool:
                addresses = array("Q", [lane.address for lane in together] + padding)
                table = (ctypes.c_uint64 * len(addresses)).from_buffer(addresses)
                calls.append(partial(native.pool, table, len(together), native.weights_address))
        return _Batch(lanes, calls)
