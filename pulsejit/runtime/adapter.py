"""Fitting a program to a host's block size.

Times here are in ticks. A tick is the shortest time that is a whole number of frames on every streamed port.
"""

import math
from collections.abc import Sequence

import numpy as np
from pulsejit_kernels import adapting

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact
from pulsejit.errors import UsageError
from pulsejit.runtime.arguments import Argument
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.pushing import Blocks
from pulsejit.runtime.stream import Stream


def common_unit(artifact: Artifact, block: int | None) -> int:
    """The most ticks that divide the pulse and every block, if blocks are multiples of `block` frames."""
    if not artifact.streamed:
        raise UsageError("no input has a time axis, so there are no blocks to adapt; give axes=")
    first, tick = artifact.streamed[0], artifact.tick_frames
    if block is not None and (not isinstance(block, int | np.integer) or block < 1 or block % tick):
        raise UsageError(f"block={block!r} is not a positive multiple of {tick} frames of {first.name!r}")
    return math.gcd(artifact.ticks, (block or tick) // tick)


def latencies(artifact: Artifact, unit: int) -> tuple[int, ...]:
    """Per output, in its own frames: the model's delay, and the wait for the rest of a pulse after one unit."""
    return tuple(
        adapting.model_latency(port.delay, port.frames, artifact.ticks, unit) for port in artifact.outputs
    )


class Adapter:
    """Takes blocks of any length and returns blocks that last as long, a constant `latency` late.

    If every block is a multiple of `block` frames, saying so shortens the latency. A sample that is NaN or
    infinite is taken as zero, since it would stay in a recurrent model's state for good.
    """

    def __init__(self, program: Executable, block: int | None = None) -> None:
        self.unit = common_unit(program.artifact, block)
        self.program, self.stream = program, Stream(program)
        self.knobs = self.stream.knobs
        self.latencies = latencies(program.artifact, self.unit)
        first = next((index for index, port in enumerate(program.outputs) if port.frames), 0)
        self.latency, rate = self.latencies[first], program.outputs[first].rate
        self.latency_ms = 1000 * self.latency / rate if rate else None

    @property
    def replaced_samples(self) -> int:
        """How many samples were NaN or infinite, since the last reset."""
        return self.stream.engine.header[abi.REPLACED]

    def process(self, *blocks: Argument) -> Blocks:
        """Returns new arrays in port order; None for an output that does not stream."""
        return self.stream.engine.exclusively(self._process, blocks)

    def _process(self, blocks: Sequence[Argument]) -> Blocks:
        engine, artifact = self.stream.engine, self.program.artifact
        engine.require_open()
        if engine.has_waiting_frames or engine.header[abi.FILLED] % self.unit:
            raise UsageError("the stream holds part of a pulse that this adapter did not take; reset it")
        arrays = engine.checked(blocks, any_length=True)
        signals = engine.signals(arrays)
        counts = [port.frames_in(signal) for port, signal in zip(artifact.streamed, signals)]
        ticks = self._ticks(counts)
        engine.require_room(counts)
        engine.set_knobs(arrays)
        made = engine.process(signals, ticks, self.unit, live=True)
        engine.update(engine.waiting)
        return tuple(array if port.frames else None for port, array in zip(artifact.outputs, made))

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
        self.stream.reset()
