"""Blocks of any length in, real frames out: what `push` and `flush` do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pulsejit.artifact import abi
from pulsejit.artifact.formula import ENDLESS
from pulsejit.errors import UsageError
from pulsejit.runtime import lengths, long_blocks
from pulsejit.runtime.arguments import Argument
from pulsejit.runtime.engine import FLUSHED, Engine

# An array per output, or None for one that does not stream. The union with Any spares users a check for None.
Blocks = tuple[np.ndarray | Any, ...]


def push(engine: Engine, blocks: Sequence[Argument]) -> Blocks:
    _require_pushable(engine)
    ports, arrays = engine.artifact.streamed, engine.checked(blocks, any_length=True)
    new = engine.signals(arrays)
    engine.require_room([port.frames_in(frames) for port, frames in zip(ports, new)])
    signals = [
        frames if waiting is None else np.concatenate((waiting, frames), port.axis)
        for port, waiting, frames in zip(ports, engine.waiting, new)
    ]
    steps = min(port.frames_in(signal) // port.frames for port, signal in zip(ports, signals))
    whole, rest = [], []
    for port, signal in zip(ports, signals):
        taken = steps * port.frames
        whole.append(port.cut(signal, 0, taken))
        rest.append(port.cut(signal, taken).copy() if port.frames_in(signal) > taken else None)
    engine.set_knobs(arrays)
    results = _advance(engine, steps, whole)
    engine.update(rest)
    return results


def flush(engine: Engine) -> tuple[np.ndarray, ...]:
    _require_pushable(engine)
    artifact, ports, totals = engine.artifact, engine.artifact.streamed, engine.totals()
    length = lengths.signal_length(artifact, totals)
    reason = lengths.unmet(artifact, length)
    if reason and not lengths.gives_nothing(artifact, length):
        raise UsageError(
            f"the stream cannot end a signal of {totals[0]} frames: {reason}; push more, or reset"
        )
    steps = lengths.steps_left(artifact, length, engine.header[abi.STEPS_RUN])
    signals = [np.zeros(port.with_frames(steps * port.frames), port.dtype) for port in ports]
    for port, signal, waiting in zip(ports, signals, engine.waiting):
        if waiting is not None:
            port.cut(signal, 0, port.frames_in(waiting))[...] = waiting
    engine.header[abi.LENGTH] = length
    try:
        results = _advance(engine, 0 if reason else steps, signals, length)
    except MemoryError:
        engine.header[abi.LENGTH] = ENDLESS
        raise
    engine.update([None] * len(ports), FLUSHED)
    return tuple(final.copy() if frames is None else frames for final, frames in zip(engine.outputs, results))


def _require_pushable(engine: Engine) -> None:
    engine.require_open()
    if not engine.artifact.streamed:
        raise UsageError("no input has a time axis, so only step works; give axes= to push any length")
    if engine.header[abi.FILLED]:
        raise UsageError("an adapter holds part of a pulse of this stream; reset it first")


def _advance(engine: Engine, steps: int, signals: Sequence[np.ndarray], length: int | None = None) -> Blocks:
    """Run whole pulses. Returns each output's real frames, or None if it does not stream."""
    artifact = engine.artifact
    done = engine.header[abi.STEPS_RUN] - artifact.lead
    if steps == 1:  # quicker than building tables of addresses
        for target, signal in zip(engine.signals(engine.inputs), signals):
            target[...] = signal
        engine.run_step()
        engine.require_no_fault()
        made = [output.copy() for output in engine.outputs]
    elif length is None:
        made = long_blocks.run(engine, signals, steps)
    else:
        made = engine.process(signals, steps * artifact.ticks, artifact.ticks)
    results: list[np.ndarray | None] = []
    for port, frames in zip(artifact.outputs, made):
        first = done * port.frames - port.delay
        if port.axis is not None and (first < 0 or length is not None):
            stop = None if length is None else max(0, port.total_frames(length) - first)
            frames = port.cut(frames, max(0, -first), stop).copy()
        results.append(None if port.axis is None else frames)
    return tuple(results)
