"""Fitting a program to a host's block size, sample rate and channels.

Times here are in ticks. A tick is the shortest time that is a whole number of frames on every streamed input.
"""

import ctypes
import math
import numbers
from collections.abc import Sequence

import numpy as np
from pulsejit_kernels import adapting

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact
from pulsejit.errors import UsageError
from pulsejit.runtime import states
from pulsejit.runtime.arguments import Argument
from pulsejit.runtime.audio_ports import HOST_RATES, is_audio, moving, why_not_resampled
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.host_audio import HostAudio
from pulsejit.runtime.native import NativeAdapter
from pulsejit.runtime.port_table import port_table
from pulsejit.runtime.pushing import Blocks
from pulsejit.runtime.stream import Stream
from pulsejit.system.memory import needing_memory


def common_unit(artifact: Artifact, block: int | None) -> int:
    """The most ticks that divide the pulse and every block, if blocks are multiples of `block` frames."""
    if not artifact.streamed:
        raise UsageError("no input has a time axis, so there are no blocks to adapt; give axes=")
    first, tick = artifact.streamed[0], artifact.tick_frames
    if block is not None and (not isinstance(block, int | np.integer) or block < 1 or block % tick):
        raise UsageError(f"block={block!r} is not a positive multiple of {tick} frames of {first.name!r}")
    return math.gcd(artifact.ticks, (block or tick) // tick)


def latencies(artifact: Artifact, unit: int) -> tuple[int, ...]:
    """Per output, in its own frames, where nothing is resampled."""
    return tuple(
        adapting.model_latency(port.delay, port.frames, artifact.ticks, unit) for port in artifact.outputs
    )


def audio_rate(artifact: Artifact, rate: float | None) -> int:
    """The rate that a program's audio ports get for a host's `rate`, or zero if they keep their own."""
    if rate is None:
        return 0
    reason = why_not_resampled(artifact)
    if reason and rate == artifact.streamed[0].rate:
        return 0
    if not isinstance(rate, numbers.Real) or rate % 1 or not HOST_RATES[0] <= float(rate) <= HOST_RATES[-1]:
        raise UsageError(
            f"rate={rate!r} is not a whole number of Hz from {HOST_RATES[0]} to {HOST_RATES[-1]}"
        )
    if reason:
        raise UsageError(f"cannot resample to rate={rate:g}: {reason}")
    return int(rate)


class Channel:
    """One stream, and the memory in which native code keeps its resamplers. Nothing here is checked."""

    def __init__(self, program: Executable, native: NativeAdapter, rate: int, unit: int) -> None:
        self.stream, self.native = Stream(program), native
        self._table = np.array(port_table(program.artifact), np.int64)
        with needing_memory("for an adapter's filters"):
            self.memory = states.allocate(native.create(self._table.ctypes.data, None, rate, unit))
        # The first arguments of every native function, and those that follow for `run`.
        self.addresses = self._table.ctypes.data, self.memory.ctypes.data
        self.state_address = self.stream.engine.state.ctypes.data
        self.model = self.state_address, program.native.weights_address, program.native.addresses[abi.ADVANCE]
        native.create(*self.addresses, rate, unit)
        words = self.memory.view(np.int64)
        self.unit, self.resamples = int(words[adapting.UNIT]), bool(words[adapting.RESAMPLES])

        self._outputs, self._moving = program.outputs, moving(program.outputs)
        self._sources = (ctypes.c_int64 * len(moving(program.inputs)))()
        self._targets = (ctypes.c_int64 * len(self._moving))()
        self._slots = [self._moving.index(port) if port in self._moving else None for port in program.outputs]
        self.reset()

    def reset(self) -> None:
        self.stream.engine.reset()
        self.native.reset(*self.addresses)
        self._position = self._stream_position()

    def _stream_position(self) -> tuple[int, int]:
        header = self.stream.engine.header
        return header[abi.STEPS_RUN], header[abi.FILLED]

    @property
    def in_step(self) -> bool:
        """False if the stream was moved from outside, to where this adapter cannot carry on."""
        engine = self.stream.engine
        if engine.has_waiting_frames or engine.header[abi.FILLED] % self.unit:
            return False
        return not self.resamples or self._position == self._stream_position()

    def latency(self, output: int) -> int:
        slot = self._slots[output]
        return self._outputs[output].delay if slot is None else self.native.latency(*self.addresses, slot)

    def process(self, signals: Sequence[np.ndarray], ticks: int) -> list[np.ndarray | None]:
        """Returns a new array per output that streams."""
        native, artifact, made = self.native, self.stream.program.artifact, list[np.ndarray | None]()
        for port, slot in zip(self._outputs, self._slots):
            if slot is None:
                frames = ticks * port.frames // artifact.ticks
                made.append(np.empty(port.with_frames(frames), port.dtype) if port.frames else None)
                continue
            frames = native.frames(*self.addresses, self.state_address, slot, ticks)
            made.append(array := np.empty(port.with_frames(frames), port.dtype))
            self._targets[slot] = array.ctypes.data
        if ticks:
            sources = [np.ascontiguousarray(signal) for signal in signals if signal.size]
            self._sources[:] = [source.ctypes.data for source in sources]
            native.run(*self.addresses, *self.model, self._sources, self._targets, ticks)
            self._position = self._stream_position()
        return made


class Adapter:
    """Takes blocks of any length and returns blocks that last as long, a constant `latency` late.

    `block` promises that every block is a multiple of this many frames, which shortens the latency where
    nothing is resampled. `rate` is the host's sample rate: audio goes in and comes out at it, and `latency`
    counts its frames. With `channels`, a mono model runs once per channel, on blocks of shape [channel, frame].

    A sample or a knob that is NaN or infinite is taken as zero, since it would stay in a recurrent model's state
    for good.

        adapter = program.adapter(rate=44100, channels=2)
        (out,) = adapter.process(np.zeros((2, 441), np.int16))
    """

    def __init__(
        self, program: Executable, native: NativeAdapter, block: int | None = None,
        rate: float | None = None, channels: int | None = None,
    ) -> None:  # fmt: skip
        artifact = program.artifact
        unit, host_rate = common_unit(artifact, block), audio_rate(artifact, rate)
        self._audio = HostAudio(artifact, channels)
        self.per_channel = [Channel(program, native, host_rate, unit) for _ in range(channels or 1)]
        first = self.per_channel[0]
        self.program, self.stream, self.unit = program, first.stream, first.unit
        self.knobs = first.stream.knobs
        self.rate = host_rate or artifact.streamed[0].rate
        self.latencies = tuple(map(first.latency, range(len(program.outputs))))
        shown = next((index for index, port in enumerate(program.outputs) if port.frames), 0)
        port = program.outputs[shown]
        frame_rate = host_rate if host_rate and is_audio(artifact, port) else port.rate
        self.latency = self.latencies[shown]
        self.latency_ms = 1000 * self.latency / frame_rate if frame_rate else None

    @property
    def replaced_samples(self) -> int:
        """How many samples and knobs were NaN or infinite, since the last reset."""
        return sum(channel.stream.engine.header[abi.REPLACED] for channel in self.per_channel)

    def process(self, *blocks: Argument) -> Blocks:
        """Take `blocks`, one for each input, and return new arrays in port order.

        An output that is slower than the input has the frames that fell due, which may be none. One that does not
        stream is None. If the first block is int16 PCM, the audio comes back as int16 too, clipped.

        Example:

            (out,) = adapter.process(np.zeros((1, 100), np.float32))
        """
        return self.stream.engine.exclusively(self._process, blocks)

    def _process(self, blocks: Sequence[Argument]) -> Blocks:
        engine, artifact = self.stream.engine, self.program.artifact
        for channel in self.per_channel:
            channel.stream.engine.require_open()
            if not channel.in_step:
                raise UsageError("the stream holds part of a pulse that this adapter did not take; reset it")
        given, pcm = self._audio.split(blocks)
        checked = [engine.checked(arguments, any_length=True) for arguments in given]
        signals = [engine.signals(arrays) for arrays in checked]
        counts = [port.frames_in(signal) for port, signal in zip(artifact.streamed, signals[0])]
        ticks = self._ticks(counts)
        if engine.longest:
            ratio = (artifact.streamed[0].rate or 1) / (self.rate or 1)
            engine.require_room([math.ceil(count * ratio) for count in counts])
        made = []
        for channel, arrays, own_signals in zip(self.per_channel, checked, signals):
            channel.stream.engine.set_knobs(arrays)
            made.append(channel.process(own_signals, ticks))
            channel.stream.engine.require_no_fault()
        engine.update(engine.waiting)
        return self._audio.joined(made, pcm)

    def _ticks(self, counts: list[int]) -> int:
        """How long blocks of these frames last, which must be the same whole number of units for all."""
        artifact = self.program.artifact
        frames_per_unit = [port.frames // artifact.ticks * self.unit for port in artifact.streamed]
        units = counts[0] // frames_per_unit[0]
        for port, count, frames in zip(artifact.streamed, counts, frames_per_unit):
            if count != units * frames:
                raise UsageError(
                    f"input {port.name!r} has {count} frames: blocks must be multiples of {frames}, "
                    "and last as long on every input"
                )
        return units * self.unit

    def reset(self) -> None:
        """Start a new signal on every channel. The knobs stay as they are.

        Example:

            adapter.reset()
        """
        self.stream.engine.exclusively(self._reset)

    def _reset(self) -> None:
        for channel in self.per_channel:
            channel.reset()
