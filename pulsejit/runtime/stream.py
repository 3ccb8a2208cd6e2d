"""One signal going through a program."""

from collections.abc import Callable, Sequence

import numpy as np

from pulsejit.artifact import abi
from pulsejit.errors import UsageError
from pulsejit.runtime import lengths, pushing, snapshots
from pulsejit.runtime.arguments import Argument
from pulsejit.runtime.engine import Engine
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.pushing import Blocks
from pulsejit.runtime.snapshots import Snapshot
from pulsejit.runtime.token import BUSY


class Stream:
    """Use `push` and `flush` for blocks of any length, or `step` for one pulse in real time.

    `inputs` and `outputs` are the arrays that native code reads and writes, in port order. `knobs` has the
    inputs that do not stream, by name.
    """

    def __init__(self, program: Executable) -> None:
        self.program, self.engine = program, Engine(program)
        self.inputs, self.outputs, self.knobs = self.engine.inputs, self.engine.outputs, self.engine.knobs
        self._token, self._checked_step = self.engine.token, self.engine.checked_step
        self._steady = lengths.steady_step(program.artifact)

    @property
    def fault(self) -> str | None:
        """Why the stream has stopped, if an index lay outside its table since the last reset."""
        return self.engine.fault

    def step(self, *pulses: Argument) -> tuple[np.ndarray, ...]:
        """Advance by one pulse. `pulses` has an array for each input, or is left out if you wrote to `inputs`.

        Returns `outputs` itself, which the next step overwrites.

        Example:

            (out,) = stream.step(np.zeros((1, 64), np.float32))
        """
        token = self._token
        try:  # `token.take()`, without the cost of a call
            del token[0]
        except IndexError:
            raise UsageError(BUSY) from None
        try:
            if not (token.ready and self._checked_step(*pulses)):
                self.engine.step(pulses)
            return self.outputs
        finally:
            token.append(None)

    def push(self, *blocks: Argument) -> Blocks:
        """Feed `blocks` of any length, one for each input. Returns new arrays of the output that is ready.

        Example:

            (out,) = stream.push(np.zeros((1, 1000), np.float32))
        """
        return self.engine.exclusively(self._push, blocks)

    def _push(self, blocks: Sequence[Argument]) -> Blocks:
        all_frames_are_real = self.engine.header[abi.STEPS_RUN] >= self._steady
        if all_frames_are_real and blocks and self._token.ready and self._checked_step(*blocks):
            return tuple(map(np.ndarray.copy, self.outputs))
        return pushing.push(self.engine, blocks)

    def flush(self) -> tuple[np.ndarray, ...]:
        """End the signal. Returns the remaining frames, and the values of final outputs.

        Example:

            (tail,) = stream.flush()
        """
        return self.engine.exclusively(pushing.flush, self.engine)

    def reset(self) -> None:
        """Start a new signal. Nothing of the old one remains, and the knobs stay as they are.

        Example:

            stream.reset()
        """
        self.engine.exclusively(self.engine.reset)

    def snapshot(self) -> Snapshot:
        """A copy of the stream's state, for `restore` on any stream of the same model, pulse and version.

        Example:

            saved = stream.snapshot()
        """
        return self.engine.exclusively(snapshots.take, self.engine)

    def restore(self, snapshot: Snapshot) -> None:
        """Carry on from where `snapshot` was taken.

        Example:

            program.stream().restore(stream.snapshot())
        """
        self.engine.exclusively(snapshots.restore, self.engine, snapshot)

    def __reduce__(self) -> tuple[Callable[[Executable, Snapshot], "Stream"], tuple[Executable, Snapshot]]:
        return _restored, (self.program, self.snapshot())


def _restored(program: Executable, snapshot: Snapshot) -> Stream:
    stream = Stream(program)
    stream.restore(snapshot)
    return stream
