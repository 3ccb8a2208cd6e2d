"""A stream's state as bytes, and its histories and carries in their logical form."""

import numpy as np
from pulsejit_kernels import ring

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Memory, Port


def allocate(size: int) -> np.ndarray:
    """Aligned bytes, every page of them already touched."""
    raw = np.empty(size + abi.ALIGNMENT, np.uint8)
    raw.fill(0)
    return raw[-raw.ctypes.data % abi.ALIGNMENT :][:size]


def fresh(artifact: Artifact) -> np.ndarray:
    state = allocate(artifact.state_bytes)
    reset(state, artifact)
    return state


def reset(state: np.ndarray, artifact: Artifact) -> None:
    state[: len(artifact.initial)] = np.frombuffer(artifact.initial, np.uint8)


def clock(state: np.ndarray) -> np.ndarray:
    return state[: 8 * abi.CLOCK_WORDS].view(np.int64)


def header(state: np.ndarray) -> np.ndarray:
    """The clock, then the status and the other words that `abi` lists."""
    return state[: 8 * abi.HEADER_WORDS].view(np.int64)


def port_array(state: np.ndarray, port: Port) -> np.ndarray:
    return np.ndarray(port.shape, port.dtype, state, port.address)


def _stored(state: np.ndarray, memory: Memory) -> np.ndarray:
    """With time first, if it is a ring."""
    shape, strides = list(memory.shape), [stride * memory.dtype.itemsize for stride in memory.strides]
    if memory.slots:
        shape[memory.axis] = ring.frames_in(memory.slots, memory.pulse)
    array = np.ndarray(shape, memory.dtype, state, memory.address, strides)
    return np.moveaxis(array, memory.axis, 0) if memory.slots else array


def read_memory(state: np.ndarray, memory: Memory) -> np.ndarray:
    """A copy of a carry, or of a history with its oldest frame first."""
    stored = _stored(state, memory)
    if not memory.slots:
        return stored.copy()
    history = memory.shape[memory.axis]
    start = ring.read_at(int(clock(state)[abi.STEPS_RUN]), memory.slots, memory.pulse, history)
    return np.moveaxis(stored[start : start + history], 0, memory.axis).copy()


def write_memory(state: np.ndarray, memory: Memory, value: np.ndarray) -> None:
    """The clock must be set first, because a history goes where the steps before would have written it."""
    stored = _stored(state, memory)
    if not memory.slots:
        stored[...] = value
        return
    frames = np.moveaxis(value, memory.axis, 0)
    steps_ago, within_pulse = np.divmod(np.arange(-len(frames), 0), memory.pulse)
    steps = int(clock(state)[abi.STEPS_RUN]) + steps_ago
    for place in (ring.write_at, ring.second_write_at):
        stored[place(steps, memory.slots, memory.pulse) + within_pulse] = frames  # type: ignore[arg-type]
