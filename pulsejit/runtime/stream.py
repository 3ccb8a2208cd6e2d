"""One signal going through a program."""

from typing import Any

import numpy as np

from pulsejit.artifact import abi
from pulsejit.errors import UsageError
from pulsejit.runtime import blocks, lengths, pushing, snapshots
from pulsejit.runtime.engine import BUSY, FLUSHED, Engine
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.snapshots import Snapshot


class Stream:
    """Use `push` and `flush` for blocks of any length, or `step` for one pulse in real time.

    `inputs` and `outputs` are the arrays that native code reads and writes, in port order.
    """

    def __init__(self, program: Executable) -> None:
        self.program, self.engine = program, Engine(program)
        self.inputs, self.outputs = self.engine.inputs, self.engine.outputs
        self._idle, self._checked_step = self.engine.idle, self.engine.checked_step
        self._steady = lengths.steady_step(program.artifact)

    def step(self, *pulses: Any) -> tuple[np.ndarray, ...]:
        """Advance by one pulse, given here or already written to `inputs`. Returns `outputs` itself."""
        try:  # as `with self._idle`, without its two calls
            plain = self._idle.pop()
        except IndexError:
            raise UsageError(BUSY) from None
        try:
            if not (plain and self._checked_step(*pulses)):
                self.engine.accept(pulses)
                self.engine.run_step()
            return self.outputs
        finally:
            self._idle.append(plain)

    def push(self, *blocks: Any) -> tuple[Any, ...]:
        """Feed blocks of any length. Returns new arrays of the real frames that are ready."""
        engine = self.engine
        with engine.idle:
            steady = engine.idle.plain and engine.clock[abi.STEPS_RUN] >= self._steady
            if steady and blocks and engine.checked_step(*blocks):
                return tuple(map(np.ndarray.copy, self.outputs))
            return pushing.push(engine, blocks)

    def flush(self) -> tuple[Any, ...]:
        """End the signal. Returns the remaining frames, and the values of final outputs."""
        with self.engine.idle:
            return pushing.flush(self.engine)

    def reset(self) -> None:
        """Start a new signal. Nothing of the old one remains."""
        engine = self.engine
        with engine.idle:
            engine.require_alive()
            blocks.reset(engine.state, engine.artifact)
            engine.update([None] * len(engine.waiting))

    def snapshot(self) -> Snapshot:
        """A copy of the stream's state, for `restore` on any stream of the same model, pulse and version."""
        engine = self.engine
        with engine.idle:
            engine.require_alive()
            return snapshots.take(engine.artifact, engine.state, engine.waiting)

    def restore(self, snapshot: Snapshot) -> None:
        engine = self.engine
        with engine.idle:
            engine.require_alive()
            waiting = snapshots.put(engine.artifact, engine.state, snapshot)
            engine.update(waiting, None if snapshot.length is None else FLUSHED)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.program, self.snapshot())


def _restored(program: Executable, snapshot: Snapshot) -> Stream:
    stream = Stream(program)
    stream.restore(snapshot)
    return stream
