"""Stepping one pool from many threads."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from pulsejit.errors import Error, UsageError
from pulsejit.runtime.arguments import Argument
from pulsejit.runtime.engine import Parameters
from pulsejit.runtime.pool import Lane, Pool


@dataclass(eq=False)
class _Request:
    """One caller's wish for a step."""

    lane: Lane
    pulses: Sequence[Argument]
    done: bool = False
    # Stands unless a batch says otherwise, so that no caller takes an old output for a new one.
    error: Exception | None = field(
        default_factory=lambda: Error("the thread that ran this step was interrupted; reset the lane")
    )

    def attempt(self, action: Callable[[*Parameters], object], *values: *Parameters) -> bool:
        """Whether the action succeeds. If not, its error is for this caller alone."""
        try:
            action(*values)
        except Exception as error:
            self.error = error
            return False
        return True

    def write_inputs(self) -> bool:
        engine = self.lane.engine
        return self.attempt(engine.exclusively, engine.accept, self.pulses)


class Front:
    """Lets each thread step its own lane of `pool`. The callers that are waiting share a pass over the weights.

    There is no worker and no timer. A caller that finds the pool idle runs the batch; those who arrive meanwhile
    form the next. A lane's other methods, such as `flush` and `close`, are called on the lane.

    Example:

        front = Front(program.pool())
    """

    def __init__(self, pool: Pool) -> None:
        if not isinstance(pool, Pool):
            raise UsageError(f"a Front takes a pool, from program.pool(), not {type(pool).__name__}")
        self.pool = pool
        self.batches = self.steps = 0  # their ratio is the mean size of a batch
        self._changed = threading.Condition()
        self._requests: dict[Lane, _Request] = {}  # from arrival until the caller leaves
        self._leader: _Request | None = None

    def open(self) -> Lane:
        """A fresh lane of the pool.

        Example:

            lane = front.open()
        """
        return self.pool.open()

    def step(self, lane: Lane, *pulses: Argument) -> tuple[np.ndarray, ...]:
        """Advance `lane` by `pulses`, as `lane.step` does, together with the other lanes that are waiting.

        Example:

            (out,) = front.step(front.open(), np.zeros((1, 64), np.float32))
        """
        if not isinstance(lane, Lane) or lane.pool is not self.pool:
            raise UsageError("step takes a lane that this front's pool opened")
        request, batch = _Request(lane, pulses), []
        try:
            with self._changed:
                if self._requests.setdefault(lane, request) is not request:
                    raise UsageError(f"lane {lane.index} is in use on another thread; give each its own")
                self._changed.wait_for(lambda: request.done or self._leader is None)
                if not request.done:
                    self._leader = request
                    batch = [waiting for waiting in self._requests.values() if not waiting.done]
            if batch:
                self._run(batch)
        finally:
            with self._changed:
                if self._requests.get(lane) is request:
                    del self._requests[lane]
                if self._leader is request:
                    for served in batch:
                        served.done = True
                    self._leader = None
                    self._changed.notify_all()
        if request.error:
            raise request.error
        return lane.outputs

    def _run(self, batch: list[_Request]) -> None:
        ready = [request for request in batch if request.write_inputs()]
        try:
            self.pool.step([request.lane for request in ready])
        except UsageError:
            # Another thread closed or took a lane just now. Nothing has run, so each can find out alone.
            ready = [request for request in ready if request.attempt(self.pool.step, [request.lane])]
        except Error:
            pass  # all have advanced, and the lanes that met a fault say so below
        for request in ready:
            if request.attempt(request.lane.engine.require_no_fault):
                request.error = None
        self.batches += 1
        self.steps += len(ready)
