"""Fitting a program to a host's block size."""

import math
from typing import Any

import numpy as np

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact
from pulsejit.errors import UsageError
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.stream import Stream


def grain(artifact: Artifact, block: int | None) -> int:
    """The ticks that every host block is a multiple of, if the first input's blocks are multiples of `block`."""
    if not artifact.streamed:
        raise UsageError("no input has a time axis, so there are no blocks to adapt; give axes=")
    first, tick = artifact.streamed[0], artifact.tick_frames
    if block is not None and (not isinstance(block, int | np.integer) or block < 1 or block % tick):
        raise UsageError(f"block={block!r} is not a positive multiple of {tick} frames of {first.name!r}")
    return math.gcd(artifact.ticks, (block or tick) // tick)


def latencies(artifact: Artifact, grain: int) -> tuple[int, ...]:
    """Per output, in its own frames: the model's delay, and the wait for a whole pulse."""
    return tuple(
        port.delay + port.frames // artifact.ticks * (artifact.ticks - grain) for port in artifact.outputs
    )


class Adapter:
    """Takes blocks of any length and returns blocks that last as long, a constant `latency` late.

    If every block is a multiple of `block` frames, saying so shortens the latency.
    """

    def __init__(self, program: Executable, block: int | None = None) -> None:
        self.grain = grain(program.artifact, block)
        self.program, self.stream = program, Stream(program)
        self.latencies = latencies(program.artifact, self.grain)
        first = next((index for index, port in enumerate(program.outputs) if port.frames), 0)
        self.latency, rate = self.latencies[first], program.outputs[first].rate
        self.latency_ms = 1000 * self.latency / rate if rate else None

    def process(self, *blocks: Any) -> tuple[Any, ...]:
        """Returns new arrays in port order; None for an output that does not stream."""
        engine, artifact = self.stream.engine, self.program.artifact
        with engine.idle:
            engine.require_open()
            if engine.pushed_part or engine.clock[abi.FILLED] % self.grain:
                raise UsageError("the stream holds part of a pulse that this adapter did not take; reset it")
            arrays = engine.checked(blocks, any_length=True)
            signals = engine.signals(arrays)
            counts = [port.frames_in(signal) for port, signal in zip(artifact.streamed, signals)]
            ticks = self._ticks(counts)
            engine.require_room(counts)
            engine.set_knobs(arrays)
            made = engine.process(signals, ticks, self.grain)
            engine.update(engine.waiting)
            return tuple(array if port.frames else None for port, array in zip(artifact.outputs, made))

    def _ticks(self, counts: list[int]) -> int:
        """How long blocks of these frames last, which must be the same whole number of grains for all."""
        artifact = self.program.artifact
        units = [port.frames // artifact.ticks * self.grain for port in artifact.streamed]
        grains = counts[0] // units[0]
        for port, count, unit in zip(artifact.streamed, counts, units):
            if count != grains * unit:
                raise UsageError(
                    f"input {port.name!r} has {count} frames: blocks must be multiples of {unit}, "
                    "and last as long on every input"
                )
        return grains * self.grain

    def reset(self) -> None:
        self.stream.reset()
