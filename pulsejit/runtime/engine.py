"""What every way of driving a stream shares: its state, its native calls, and the checks around them."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar, TypeVarTuple

import numpy as np

from pulsejit.artifact import abi
from pulsejit.errors import Error, UsageError
from pulsejit.runtime import arguments, builtin, lengths, states
from pulsejit.runtime.arguments import Argument
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.status import describe_fault
from pulsejit.runtime.token import Token
from pulsejit.system.memory import needing_memory

FLUSHED = "the stream was flushed; call reset() to start a new signal"
INTERRUPTED = "the stream was interrupted after it had moved on, and that output is lost; call reset()"
CLOSED = "this lane is closed; open another with pool.open()"

Result = TypeVar("Result")
Parameters = TypeVarTuple("Parameters")


class Engine:
    """The inside of one stream. Use it through `exclusively`, or while holding its `token`."""

    def __init__(self, program: Executable) -> None:
        artifact, native = program.artifact, program.native
        self.artifact, self.native, self.longest = artifact, native, program.longest
        self.program, self.token = program, Token()
        with needing_memory(f"for a stream's state of {artifact.state_bytes:,} bytes"):
            self.state = states.fresh(artifact)
        self.header = states.header(self.state).data  # the words that `abi` lists
        self.inputs = tuple(states.port_array(self.state, port) for port in artifact.inputs)
        self.outputs = tuple(states.port_array(self.state, port) for port in artifact.outputs)
        self.knobs = {
            port.name: array for port, array in zip(artifact.inputs, self.inputs) if not port.frames
        }

        self._addresses = tuple(map(ctypes.c_void_p, (self.state.ctypes.data, native.weights_address)))
        self.run_step = partial(native.step, *self._addresses)  # one step, with no checks
        self.last_step = lengths.steps_allowed(artifact, self.longest[0] if self.longest else None)
        # Steps that check their arguments natively: one array per input, or per input that needs one.
        self.checked_step = builtin.checked_step(native, self.state, artifact.inputs, self.last_step)
        self._checked_step_without_knobs = builtin.checked_step(
            native, self.state, arguments.required(artifact.inputs), self.last_step
        )
        # Whether each step must be checked for its position or its indices before it runs.
        self.has_bounds = bool(self.longest or any(port.indices for port in artifact.inputs))

        self.closed = False
        self.refusal: str | None = None  # why the stream takes no more frames until it is reset
        self.waiting: Sequence[np.ndarray | None] = ()  # per streamed input: frames short of a whole pulse
        self.update([None] * len(artifact.streamed))

    def exclusively(self, action: Callable[[*Parameters], Result], *values: *Parameters) -> Result:
        """Call `action` while holding the token. If it fails after moving the stream, a reset is needed."""
        token = self.token
        token.take()
        try:
            header, waiting = self.header.tobytes(), self.waiting
            try:
                return action(*values)
            except BaseException as error:
                moved = header != self.header.tobytes() or waiting is not self.waiting
                if moved and not self.header[abi.STATUS]:
                    self.update(self.waiting, INTERRUPTED)
                if isinstance(error, MemoryError):
                    remedy = "call reset(), and push less at a time" if moved else "push less at a time"
                    raise UsageError(f"the frames do not fit in memory; {remedy}") from error
                raise
        finally:
            token += (None,)  # not `append`: a Ctrl-C could follow that call, and the result would be lost

    def update(self, waiting: Sequence[np.ndarray | None], refusal: str | None = None) -> None:
        self.waiting, self.refusal = waiting, refusal
        self.token.ready = not (refusal or self.has_waiting_frames or self.header[abi.FILLED])
        if self.closed:  # read last, since `close` does not wait for the token
            self.token.ready = False

    def close(self) -> None:
        """Refuse all further use. A step that is under way on another thread finishes as usual."""
        self.closed = True
        self.token.ready = False

    def reset(self) -> None:
        self.require_not_closed()
        settings = [knob.copy() for knob in self.knobs.values()]
        states.reset(self.state, self.artifact)
        for knob, setting in zip(self.knobs.values(), settings):
            knob[...] = setting
        self.update([None] * len(self.waiting))

    @property
    def has_waiting_frames(self) -> bool:
        return any(frames is not None for frames in self.waiting)

    @property
    def fault(self) -> str | None:
        """What native code has found wrong since the reset, if anything."""
        return describe_fault(self.artifact, self.header[abi.STATUS], self.header[abi.CAUSE])

    def note_fault(self) -> bool:
        """Whether there is a fault. If so, the stream takes no more frames until it is reset."""
        if self.header[abi.STATUS]:
            self.update(self.waiting, f"{self.fault}; the output is not the model's from there on, so reset")
        return bool(self.header[abi.STATUS])

    def require_no_fault(self) -> None:
        if self.note_fault():
            raise Error(self.refusal)

    def require_not_closed(self) -> None:
        if self.closed:
            raise UsageError(CLOSED)

    def require_open(self) -> None:
        """The stream must be able to take more frames."""
        self.require_not_closed()
        if self.refusal:
            raise UsageError(self.refusal)
        self.require_no_fault()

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

    def step(self, pulses: Sequence[Argument]) -> None:
        """What a stream does when `checked_step` has given False, which it also does after a fault."""
        if pulses and self.token.ready and self._checked_step_without_knobs(*pulses):
            return
        self.accept(pulses)
        self.run_step()
        self.require_no_fault()

    def accept(self, pulses: Sequence[Argument] = ()) -> None:
        """Check that a step may run, and only then write its inputs."""
        if self.has_bounds or not self.token.ready or self.header[abi.STATUS]:
            self.require_open()
            if self.has_waiting_frames or self.header[abi.FILLED]:
                raise UsageError("part of a pulse is waiting from an earlier call; complete it, or reset")
            self.require_room([port.frames for port in self.artifact.streamed])
            if not pulses:
                for port, array in zip(self.artifact.inputs, self.inputs):
                    arguments.check_indices(port, array)
        if pulses:
            for target, pulse in zip(self.inputs, self.checked(pulses, any_length=False)):
                target[...] = pulse

    def checked(self, given: Sequence[Argument], any_length: bool) -> list[np.ndarray]:
        """The caller's arrays, one per input; copied where writing a port could change them."""
        arrays = arguments.checked(self.artifact.inputs, given, self.knobs, any_length)
        return [array.copy() if np.may_share_memory(array, self.state) else array for array in arrays]

    def signals(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Of an array per input, those of the inputs that stream."""
        return [array for array, port in zip(arrays, self.artifact.inputs) if port.frames]

    def set_knobs(self, arrays: Sequence[np.ndarray]) -> None:
        """Of an array per input, write those of the inputs that do not stream."""
        for array, port in zip(arrays, self.artifact.inputs):
            if not port.frames:
                self.knobs[port.name][...] = array

    def totals(self) -> list[int]:
        """The frames that each streamed input has had: in steps, in its port, and waiting beside it."""
        artifact = self.artifact
        steps, ticks = self.header[abi.STEPS_RUN] - artifact.lead, self.header[abi.FILLED]
        return [
            steps * port.frames
            + ticks * port.frames // artifact.ticks
            + (0 if waiting is None else port.frames_in(waiting))
            for port, waiting in zip(artifact.streamed, self.waiting)
        ]

    def process(self, signals: Sequence[np.ndarray], ticks: int, unit: int) -> list[np.ndarray]:
        """Run `ticks` of each streamed input, as `abi` describes. Returns a new array per output."""
        ports, per_pulse = self.artifact.outputs, self.artifact.ticks
        made = [np.empty(port.with_frames(ticks * port.frames // per_pulse), port.dtype) for port in ports]
        if ticks:
            sources = [np.ascontiguousarray(signal) for signal in signals if signal.size]
            targets = [array for array, port in zip(made, ports) if port.frames and port.nbytes]
            self.native.process(*self._addresses, _addresses_of(sources), _addresses_of(targets), ticks, unit)
            self.require_no_fault()
        return made


def _addresses_of(arrays: Sequence[np.ndarray]) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
