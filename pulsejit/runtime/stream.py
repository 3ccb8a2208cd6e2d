"""One signal going through a program."""

import ctypes
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pulsejit import abi
from pulsejit.errors import UsageError
from pulsejit.formula import ENDLESS
from pulsejit.runtime import arguments, blocks, builtin, lengths, snapshots
from pulsejit.runtime.snapshots import Snapshot

if TYPE_CHECKING:
    from pulsejit.runtime.program import Program

BUSY = "this stream is in use on another thread; give each thread its own, from program.stream()"


class _Token(list[bool]):
    """Whoever takes the one item may touch the block. Popping a list is atomic, and nobody ever waits."""

    def __enter__(self) -> None:
        try:
            self.pop()
        except IndexError:
            raise UsageError(BUSY) from None

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self.append(True)
        if isinstance(error, MemoryError):  # arrays are made before the stream moves
            raise UsageError("the frames do not fit in memory; push less at a time") from error


class Stream:
    """Use `push` and `flush` for blocks of any length, or `step` for one pulse in real time.

    `inputs` and `outputs` are the arrays that native code reads and writes, in port order.
    """

    def __init__(self, program: "Program") -> None:
        artifact, native = program.artifact, program.native
        self.program, self._artifact = program, artifact
        self.block = blocks.fresh(artifact)
        self.inputs = tuple(blocks.port_array(self.block, port) for port in artifact.inputs)
        self.outputs = tuple(blocks.port_array(self.block, port) for port in artifact.outputs)
        self._clock = blocks.clock(self.block).data
        self._addresses = tuple(map(ctypes.c_void_p, (self.block.ctypes.data, native.weights_address)))
        self._turn = partial(native.step, *self._addresses)
        self._streamed = [index for index, port in enumerate(artifact.inputs) if port.frames]
        last_turn = lengths.turns_allowed(artifact, program.longest[0] if program.longest else None)
        self._checked_step = builtin.checked_step(native, self.block, artifact.inputs, last_turn)
        # From this turn on, all that a step gives is real frames.
        waits = [-(-port.delay // port.frames) if port.frames else ENDLESS for port in artifact.outputs]
        self._steady = artifact.lead + max(waits) if self._streamed else ENDLESS
        self._guarded = bool(program.longest or any(port.indices for port in artifact.inputs))
        self._idle = _Token([True])
        self._begin()

    def _begin(self) -> None:
        self._waiting: list[np.ndarray | None] = [None] * len(self._streamed)  # pushed, but short of a pulse
        self._refusal: str | None = None  # why the stream takes no more input
        self._plain = True  # open, and at the end of a pulse

    def step(self, *pulses: Any) -> tuple[np.ndarray, ...]:
        """Advance by one pulse, given here or already written to `inputs`. Returns `outputs` itself."""
        idle = self._idle
        try:
            idle.pop()
        except IndexError:
            raise UsageError(BUSY) from None
        try:
            if not (self._plain and self._checked_step(*pulses)):
                self._accept(pulses)
                self._turn()
            return self.outputs
        finally:
            idle.append(True)

    def _accept(self, pulses: Sequence[Any]) -> None:
        """Check that a step may run, and only then write its inputs."""
        if self._guarded or not self._plain:
            self._require_open()
            if any(waiting is not None for waiting in self._waiting) or self._clock[abi.FILLED]:
                raise UsageError("part of a pulse is waiting from an earlier call; complete it, or reset")
            self._require_room([self._artifact.inputs[index].frames for index in self._streamed])
            for port, array in zip(self._artifact.inputs, () if pulses else self.inputs):
                arguments.check_indices(port, array)
        if not pulses:
            return
        for target, pulse in zip(self.inputs, self._checked(pulses, any_length=False)):
            target[...] = pulse

    def _checked(self, given: Sequence[Any], any_length: bool) -> list[np.ndarray]:
        """The caller's arrays; copied where writing one port could change another's argument."""
        arrays = arguments.checked(self._artifact.inputs, given, any_length)
        return [a.copy() if len(arrays) > 1 and np.may_share_memory(a, self.block) else a for a in arrays]

    def _require_open(self) -> None:
        if self._refusal:
            raise UsageError(self._refusal)

    def _totals(self) -> list[int]:
        """The frames that each streamed input has had."""
        turns, ports = self._clock[abi.TURN] - self._artifact.lead, self._artifact.inputs
        return [
            turns * ports[index].frames + (0 if waiting is None else waiting.shape[ports[index].axis or 0])
            for index, waiting in zip(self._streamed, self._waiting)
        ]

    def _require_room(self, frames: Sequence[int]) -> None:
        if not self.program.longest:
            return
        length, reason = self.program.longest
        for index, total, more in zip(self._streamed, self._totals(), frames):
            port = self._artifact.inputs[index]
            if total + more > port.total_frames(length):
                most = port.total_frames(length)
                raise UsageError(
                    f"input {port.name!r} can have {most} frames at most: {reason}; flush and reset"
                )

    def _require_frames(self) -> None:
        self._require_open()
        if not self._streamed:
            raise UsageError("no input has a time axis, so only step works; give axes= to push any length")
        if self._clock[abi.FILLED]:
            raise UsageError("an adapter holds part of a pulse of this stream; reset it first")

    def push(self, *blocks: Any) -> tuple[Any, ...]:
        """Feed blocks of any length. Returns new arrays of the real frames that are ready."""
        with self._idle:
            steady = self._plain and self._clock[abi.TURN] >= self._steady
            if steady and blocks and self._checked_step(*blocks):
                return tuple(map(np.ndarray.copy, self.outputs))
            self._require_frames()
            ports = self._artifact.inputs
            arrays = self._checked(blocks, any_length=True)
            self._require_room([arrays[index].shape[ports[index].axis or 0] for index in self._streamed])
            signals, turns = [], ENDLESS
            for index, waiting in zip(self._streamed, self._waiting):
                axis = ports[index].axis or 0
                signals.append(
                    arrays[index] if waiting is None else np.concatenate((waiting, arrays[index]), axis)
                )
                turns = min(turns, signals[-1].shape[axis] // ports[index].frames)
            whole, rest = [], []
            for index, signal in zip(self._streamed, signals):
                before, frames = (slice(None),) * (ports[index].axis or 0), turns * ports[index].frames
                whole.append(signal[*before, :frames])
                rest.append(signal[*before, frames:].copy() if signal.shape[len(before)] > frames else None)
            for target, port, array in zip(self.inputs, ports, arrays):
                if not port.frames:
                    target[...] = array
            results = self._advance(turns, whole)
            self._waiting = rest
            self._plain = all(waiting is None for waiting in rest)
            return results

    def _advance(
        self, turns: int, signals: Sequence[np.ndarray], length: int | None = None
    ) -> tuple[Any, ...]:
        """Run whole pulses, and return the real frames of their outputs."""
        artifact, done = self._artifact, self._clock[abi.TURN] - self._artifact.lead
        if turns == 1:
            for index, signal in zip(self._streamed, signals):
                self.inputs[index][...] = signal
            self._turn()
            made = [output.copy() for output in self.outputs]
        else:
            made = [np.empty(port.with_frames(turns * port.frames), port.dtype) for port in artifact.outputs]
            if turns:
                self._process(signals, made, turns * artifact.ticks, artifact.ticks)
        results: list[Any] = []
        for port, frames in zip(artifact.outputs, made):
            first = done * port.frames - port.delay
            if port.axis is None:
                frames = None  # type: ignore[assignment]
            elif first < 0 or length is not None:
                stop = None if length is None else max(0, port.total_frames(length) - first)
                frames = frames[*[slice(None)] * port.axis, max(0, -first) : stop].copy()
            results.append(frames)
        return tuple(results)

    def _process(
        self, signals: Sequence[np.ndarray], outputs: Sequence[np.ndarray], ticks: int, grain: int
    ) -> None:
        """`signals` has an array per streamed input, and `outputs` one per output; each lasts `ticks`."""
        sources = [np.ascontiguousarray(signal) for signal in signals if signal.size]
        targets = [
            array for array, port in zip(outputs, self._artifact.outputs) if port.frames and port.nbytes
        ]
        tables = [
            (ctypes.c_void_p * len(side))(*(array.ctypes.data for array in side))
            for side in (sources, targets)
        ]
        self.program.native.process(*self._addresses, *tables, ticks, grain)

    def flush(self) -> tuple[Any, ...]:
        """End the signal. Returns the remaining frames, and the values of final outputs."""
        with self._idle:
            self._require_frames()
            artifact, totals = self._artifact, self._totals()
            length = lengths.signal_length(artifact, totals)
            reason = lengths.unmet(artifact, length)
            if reason and not lengths.gives_nothing(artifact, length):
                raise UsageError(
                    f"the stream cannot end a signal of {totals[0]} frames: {reason}; push more, or reset"
                )
            ports = [artifact.inputs[index] for index in self._streamed]
            fed = (artifact.lead - (-total // port.frames) for port, total in zip(ports, totals))
            turns = max(1, max(lengths.last_turn(artifact, length), *fed) - self._clock[abi.TURN])
            signals = [np.zeros(port.with_frames(turns * port.frames), port.dtype) for port in ports]
            for signal, waiting in zip(signals, self._waiting):
                if waiting is not None:
                    signal[tuple(map(slice, waiting.shape))] = waiting
            self._clock[abi.LENGTH] = length
            try:
                results = self._advance(0 if reason else turns, signals, length)
            except MemoryError:
                self._clock[abi.LENGTH] = ENDLESS
                raise
            self._waiting = [None] * len(ports)
            self._refusal, self._plain = snapshots.FLUSHED, False
            return tuple(
                output.copy() if result is None else result for output, result in zip(self.outputs, results)
            )

    def reset(self) -> None:
        """Start a new signal. Nothing of the old one remains."""
        with self._idle:
            self._require_alive()
            blocks.reset(self.block, self._artifact)
            self._begin()

    def _require_alive(self) -> None:
        if self._refusal != snapshots.FLUSHED:
            self._require_open()

    def snapshot(self) -> Snapshot:
        """A copy of the stream's state, for `restore` on any stream of the same model, pulse and version."""
        with self._idle:
            self._require_alive()
            return snapshots.take(self._artifact, self.block, self._waiting)

    def restore(self, snapshot: Snapshot) -> None:
        with self._idle:
            self._require_alive()
            waiting = snapshots.put(self._artifact, self.block, snapshot)
            self._begin()
            self._waiting = waiting
            self._refusal = None if snapshot.length is None else snapshots.FLUSHED
            self._plain &= not (self._refusal or snapshot.filled or any(w is not None for w in waiting))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.program, self.snapshot())


def _restored(program: "Program", snapshot: Snapshot) -> Stream:
    stream = program.stream()
    stream.restore(snapshot)
    return stream
