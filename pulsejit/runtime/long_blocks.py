"""Running the middle of a long block through a second program, whose pulse is a multiple of the stream's.

    block   | short steps | long steps . . . . . . . . . | short steps |
                          ^ the state moves over          ^ and back

Both programs remember the same histories and carries, so a stream can move wherever a long pulse begins.
"""

from collections.abc import Sequence

import numpy as np

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Memory
from pulsejit.errors import Error
from pulsejit.runtime import states
from pulsejit.runtime.engine import Engine
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.noise import random_input

_ROUNDING = 1e-4  # of an array's peak: the most by which two orders of summing differ
_TRIAL_SCALE = 0.1


def run(engine: Engine, signals: Sequence[np.ndarray], steps: int) -> list[np.ndarray]:
    """Run whole pulses of each streamed input. Returns a new array per output."""
    artifact = engine.artifact
    program = engine.program.for_long_blocks if 0 < artifact.long_block_steps <= steps else None
    if not program:
        return _steps(engine, signals, 0, steps)
    pulses, done = program.pulse // artifact.pulse, _steps_done(engine)
    start = max(_first_real_step(artifact) - done, 0)
    start += -(done + start) % pulses
    stop = steps - 1 - (steps - 1 - start) % pulses  # a short step comes last, and leaves the ports as usual
    if stop <= start:
        return _steps(engine, signals, 0, steps)

    long = Engine(program)
    first = _steps(engine, signals, 0, start)
    _move(engine, long)
    try:
        middle = _steps(long, _cut(artifact, signals, start, stop), 0, (stop - start) // pulses)
    except Error:  # the stream finds the fault again by its own steps, and so knows of it
        middle = _steps(engine, signals, start, stop)
    else:
        _move(long, engine)
    last = _steps(engine, signals, stop, steps)
    return [
        parts[-1] if port.axis is None else np.concatenate(parts, port.axis)
        for port, *parts in zip(artifact.outputs, first, middle, last)
    ]


def are_interchangeable(short: Executable, long: Executable) -> bool:
    """Whether a stream that moves to `long` gives the same output and state there. It is tried on noise."""
    artifact, pulses = short.artifact, long.pulse // short.pulse
    if _layout(artifact) != _layout(long.artifact):
        return False
    filling = [memory.shape[memory.axis] // memory.pulse for memory in artifact.memories if memory.slots]
    start = pulses * (1 + max([_first_real_step(artifact), *filling]) // pulses)
    stop, rng = start + pulses, np.random.default_rng(0)
    signals = [
        random_input(port, port.with_frames(stop * port.frames), rng, _TRIAL_SCALE)
        for port in artifact.streamed
    ]
    stayed, moved = Engine(short), Engine(long)
    for knob in stayed.knobs.values():
        if knob.dtype.kind == "f":  # a gain that stood at zero would hide any difference
            knob[knob == 0] = _TRIAL_SCALE
    try:
        _steps(stayed, signals, 0, start)
        _move(stayed, moved)
        expected = _steps(stayed, signals, start, stop)
        found = _steps(moved, _cut(artifact, signals, start, stop), 0, 1)
    except Error:
        return False
    streamed = [pair for port, *pair in zip(artifact.outputs, expected, found) if port.frames]
    return all(_agree(*pair) for pair in (*streamed, *zip(_memories(stayed), _memories(moved))))


def _layout(artifact: Artifact) -> tuple[list[int], list[tuple[tuple[int, ...], np.dtype]]]:
    delays = [port.delay for port in artifact.outputs]
    return delays, [(memory.shape, memory.dtype) for memory in _in_order(artifact)]


def _in_order(artifact: Artifact) -> list[Memory]:
    """Names and order may differ with the pulse, so memories are paired by shape first."""
    return sorted(artifact.memories, key=lambda memory: (memory.shape, memory.dtype.name))


def _agree(expected: np.ndarray, found: np.ndarray) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(expected, found)
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=_ROUNDING * peak)


def _first_real_step(artifact: Artifact) -> int:
    """By this step of a signal, every delay has passed."""
    delays = [(port.frames, port.delay) for port in artifact.outputs if port.frames]
    delays += [(pulse, delay - artifact.lead * pulse) for pulse, delay, _ in artifact.horizons]
    return max((-(-delay // pulse) for pulse, delay in delays), default=0)


def _steps_done(engine: Engine) -> int:
    return engine.header[abi.STEPS_RUN] - engine.artifact.lead


def _cut(artifact: Artifact, signals: Sequence[np.ndarray], start: int, stop: int) -> list[np.ndarray]:
    """The frames of steps `start` to `stop`."""
    return [
        port.cut(signal, start * port.frames, stop * port.frames)
        for port, signal in zip(artifact.streamed, signals)
    ]


def _steps(engine: Engine, signals: Sequence[np.ndarray], start: int, stop: int) -> list[np.ndarray]:
    ticks = engine.artifact.ticks
    return engine.process(_cut(engine.artifact, signals, start, stop), (stop - start) * ticks, ticks)


def _memories(engine: Engine) -> list[np.ndarray]:
    return [states.read_memory(engine.state, memory) for memory in _in_order(engine.artifact)]


def _move(source: Engine, target: Engine) -> None:
    """The clock goes first: it places the histories, and tells an interrupted stream that it has moved."""
    steps = _steps_done(source) * source.artifact.pulse // target.artifact.pulse
    target.header[abi.STEPS_RUN] = target.artifact.lead + steps
    for memory, value in zip(_in_order(target.artifact), _memories(source)):
        states.write_memory(target.state, memory, value)
    for name, knob in source.knobs.items():
        target.knobs[name][...] = knob
