"""A pool behind plain values, as an actor in another process needs it."""

import itertools

from pulsejit.errors import UsageError
from pulsejit.program import Program
from pulsejit.runtime.arguments import Argument
from pulsejit.runtime.pool import Lane
from pulsejit.runtime.snapshots import Snapshot
from pulsejit.serving.front import Front


class Host:
    """Lanes go by keys that are never reused, so a stale key cannot reach a newer stream. Thread-safe."""

    def __init__(self, program: Program) -> None:
        self._front = Front(program.pool())
        self._lanes: dict[int, Lane] = {}
        self._keys = itertools.count()

    def count(self) -> int:
        return len(self._lanes)

    def open(self, snapshot: Snapshot | None = None) -> int:
        lane, key = self._front.open(), next(self._keys)
        try:
            if snapshot is not None:
                lane.restore(snapshot)
        except BaseException:
            lane.close()
            raise
        self._lanes[key] = lane
        return key

    def call(self, key: int, method: str, *arguments: Argument) -> object:
        """Call a lane's method. Steps that arrive together are batched."""
        lane = self._lanes.get(key)
        if lane is None:
            raise UsageError("this stream is closed; open another")
        if method == "step":
            return tuple(output.copy() for output in self._front.step(lane, *arguments))
        result = getattr(lane, method)(*arguments)
        if method == "close":
            del self._lanes[key]
        return result
