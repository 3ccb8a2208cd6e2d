"""Fitting a program to a host's block size."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from pulsejit import abi
from pulsejit.artifact import Artifact
from pulsejit.errors import UsageError
from pulsejit.runtime import arguments

if TYPE_CHECKING:
    from pulsejit.runtime.program import Program


def grain(artifact: Artifact, block: int | None) -> int:
    """The ticks that every host block is a multiple of, if the first input's blocks are multiples of `block`."""
    if not any(port.frames for port in artifact.inputs):
        raise UsageError("no input has a time axis, so there are no blocks to adapt; give axes=")
    first = next(port for port in artifact.inputs if port.frames)
    tick = first.frames // artifact.ticks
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

    def __init__(self, program: "Program", block: int | None = None) -> None:
        self.grain = grain(program.artifact, block)
        self.program, self.stream = program, program.stream()
        self.latencies = latencies(program.artifact, self.grain)
        first = next((index for index, port in enumerate(program.outputs) if port.frames), 0)
        self.latency, rate = self.latencies[first], program.outputs[first].rate
        self.latency_ms = 1000 * self.latency / rate if rate else None

    def process(self, *blocks: Any) -> tuple[Any, ...]:
        """Returns new arrays in port order; None for an output that does not stream."""
        stream, artifact = self.stream, self.program.artifact
        with stream._idle:
            stream._require_open()
            if (
                any(waiting is not None for waiting in stream._waiting)
                or stream._clock[abi.FILLED] % self.grain
            ):
                raise UsageError("the stream holds part of a pulse that this adapter did not take; reset it")
            arrays = arguments.checked(artifact.inputs, blocks, any_length=True)
            streamed = [(port, array) for port, array in zip(artifact.inputs, arrays) if port.frames]
            counts = [array.shape[port.axis or 0] for port, array in streamed]
            ticks = counts[0] * artifact.ticks // streamed[0][0].frames // self.grain * self.grain
            for (port, _), count in zip(streamed, counts):
                if count * artifact.ticks != ticks * port.frames:
                    unit = port.frames // artifact.ticks * self.grain
                    raise UsageError(
                        f"input {port.name!r} has {count} frames: blocks must be multiples of {unit}, "
                        "and last as long on every input"
                    )
            part = int(stream._clock[abi.FILLED])
            stream._require_room(
                [n + part * p.frames // artifact.ticks for (p, _), n in zip(streamed, counts)]
            )
            for target, port, array in zip(stream.inputs, artifact.inputs, arrays):
                if not port.frames:
                    target[...] = array
            made = [
                np.empty(p.with_frames(ticks * p.frames // artifact.ticks), p.dtype) for p in artifact.outputs
            ]
            stream._process([array for _, array in streamed], made, ticks, self.grain)
            stream._plain = not stream._clock[abi.FILLED]
            return tuple(array if port.frames else None for port, array in zip(artifact.outputs, made))

    def reset(self) -> None:
        self.stream.reset()
