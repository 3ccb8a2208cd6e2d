"""What every way of driving a stream shares: its block, its native calls, and the checks before them."""

import ctypes
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pulsejit.artifact import abi
from pulsejit.errors import UsageError
from pulsejit.runtime import arguments, blocks, builtin, lengths
from pulsejit.runtime.executable import Executable

BUSY = "this stream is in use on another thread; give each thread its own, from program.stream()"
FLUSHED = "the stream was flushed; call reset() to start a new signal"


class Token(deque[bool]):
    """Whoever takes the one item may touch the block. Popping is atomic, and nobody ever waits.

    The item is `plain`, so that a step learns it without touching another object, which would be cold.
    """

    plain = True  # whether the stream is open, and between pulses

    def __enter__(self) -> None:
        try:
            self.pop()
        except IndexError:
            raise UsageError(BUSY) from None

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.append(self.plain)
        if isinstance(error, MemoryError):  # arrays are made before the stream moves
            raise UsageError("the frames do not fit in memory; push less at a time") from error


class Engine:
    """The inside of one stream. Hold `idle` while using it."""

    def __init__(self, program: Executable) -> None:
        artifact, native = program.artifact, program.native
        self.artifact, self.native, self.longest = artifact, native, program.longest
        self.idle = Token([True])
        self.state = blocks.fresh(artifact)
        self.clock = blocks.clock(self.state).data
        self.inputs = tuple(blocks.port_array(self.state, port) for port in artifact.inputs)
        self.outputs = tuple(blocks.port_array(self.state, port) for port in artifact.outputs)
        self._addresses = tuple(map(ctypes.c_void_p, (self.state.ctypes.data, native.weights_address)))
        self.run_step = partial(native.step, *self._addresses)  # one step, with no checks
        self.last_step = lengths.steps_allowed(artifact, self.longest[0] if self.longest else None)
        self.checked_step = builtin.checked_step(native, self.state, artifact.inputs, self.last_step)
        # Whether even a plain stream needs checks before a step.
        self.guarded = bool(self.longest or any(port.indices for port in artifact.inputs))
        self.update([None] * len(artifact.streamed))

    def update(self, waiting: Sequence[np.ndarray | None], refusal: str | None = None) -> None:
        """Record what was pushed but is short of a pulse, per streamed input, and why no more is taken."""
        self.waiting, self.refusal = waiting, refusal
        self.pushed_part = any(frames is not None for frames in waiting)
        self.idle.plain = not (refusal or self.pushed_part or self.clock[abi.FILLED])

    def accept(self, pulses: Sequence[Any] = ()) -> None:
        """Check that a step may run, and only then write its inputs."""
        if self.guarded or not self.idle.plain:
            self.require_open()
            if not self.idle.plain:
                raise UsageError("part of a pulse is waiting from an earlier call; complete it, or reset")
            self.require_room([port.frames for port in self.artifact.streamed])
            for port, array in zip(self.artifact.inputs, () if pulses else self.inputs):
                arguments.check_indices(port, array)
        if pulses:
            for target, pulse in zip(self.inputs, self.checked(pulses, any_length=False)):
                target[...] = pulse

    def checked(self, given: Sequence[Any], any_length: bool) -> list[np.ndarray]:
        """The caller's arrays, one per input; copied where writing a port could change them."""
        arrays = arguments.checked(self.artifact.inputs, given, any_length)
        return [array.copy() if np.may_share_memory(array, self.state) else array for array in arrays]

    def signals(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Of an array per input, those of the inputs that stream."""
        return [array for array, port in zip(arrays, self.artifact.inputs) if port.frames]

    def set_knobs(self, arrays: Sequence[np.ndarray]) -> None:
        """Of an array per input, write those of the inputs that do not stream."""
        for target, array, port in zip(self.inputs, arrays, self.artifact.inputs):
            if not port.frames:
                target[...] = array

    def totals(self) -> list[int]:
        """The frames that each streamed input has had."""
        artifact = self.artifact
        turns, ticks = self.clock[abi.STEPS_RUN] - artifact.lead, self.clock[abi.FILLED]
        return [
            turns * port.frames
            + ticks * port.frames // artifact.ticks
            + (0 if waiting is None else port.frames_in(waiting))
            for port, waiting in zip(artifact.streamed, self.waiting)
        ]

    def require_open(self) -> None:
        if self.refusal:
            raise UsageError(self.refusal)

    def require_alive(self) -> None:
        """Open, or only flushed."""
        if self.refusal != FLUSHED:
            self.require_open()

    def require_room(self, frames: Sequence[int]) -> None:
        """The model's tables must reach this many more frames of each streamed input."""
        if not self.longest:
            return
        length, reason = self.longest
        for port, total, more in zip(self.artifact.streamed, self.totals(), frames):
            if total + more > (most := port.total_frames(length)):
                raise UsageError(
                    f"input {port.name!r} can have {most} frames at most: {reason}; flush and reset"
                )

    def process(self, signals: Sequence[np.ndarray], ticks: int, grain: int) -> list[np.ndarray]:
        """Run `ticks` of each streamed input through `pulsejit_process`. Returns a new array per output."""
        ports, per_pulse = self.artifact.outputs, self.artifact.ticks
        made = [np.empty(port.with_frames(ticks * port.frames // per_pulse), port.dtype) for port in ports]
        if ticks:
            sources = [np.ascontiguousarray(signal) for signal in signals if signal.size]
            targets = [array for array, port in zip(made, ports) if port.frames and port.nbytes]
            self.native.process(*self._addresses, _table(sources), _table(targets), ticks, grain)
        return made


def _table(arrays: Sequence[np.ndarray]) -> Any:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
