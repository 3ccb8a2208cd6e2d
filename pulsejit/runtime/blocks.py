"""A stream's block of memory, and its histories and carries in their logical form."""

import numpy as np

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Memory, Port


def allocate(size: int) -> np.ndarray:
    """Aligned bytes, every page of them already touched."""
    raw = np.empty(size + abi.ALIGNMENT, np.uint8)
    raw.fill(0)
    return raw[-raw.ctypes.data % abi.ALIGNMENT :][:size]


def fresh(artifact: Artifact) -> np.ndarray:
    block = allocate(artifact.state_bytes)
    reset(block, artifact)
    return block


def reset(block: np.ndarray, artifact: Artifact) -> None:
    block[: len(artifact.initial)] = np.frombuffer(artifact.initial, np.uint8)


def clock(block: np.ndarray) -> np.ndarray:
    return block[: 8 * abi.CLOCK_WORDS].view(np.int64)


def header(block: np.ndarray) -> np.ndarray:
    """The clock, then the status and the other words that `abi` lists."""
    return block[: 8 * abi.HEADER_WORDS].view(np.int64)


def port_array(block: np.ndarray, port: Port) -> np.ndarray:
    return np.ndarray(port.shape, port.dtype, block, port.address)


def _stored(block: np.ndarray, memory: Memory) -> np.ndarray:
    """With time first, if it is a ring."""
    shape, strides = list(memory.shape), [stride * memory.dtype.itemsize for stride in memory.strides]
    if memory.slots:
        shape[memory.axis] = (2 * memory.slots - 1) * memory.pulse
    array = np.ndarray(shape, memory.dtype, block, memory.address, strides)
    return np.moveaxis(array, memory.axis, 0) if memory.slots else array


def _history(block: np.ndarray, memory: Memory) -> np.ndarray:
    """Where in a ring its history lies, oldest first."""
    end = (memory.slots - 1 + int(clock(block)[abi.STEPS_RUN]) % memory.slots) * memory.pulse
    return np.arange(end - memory.shape[memory.axis], end)


def read_memory(block: np.ndarray, memory: Memory) -> np.ndarray:
    stored = _stored(block, memory)
    return (np.moveaxis(stored[_history(block, memory)], 0, memory.axis) if memory.slots else stored).copy()


def write_memory(block: np.ndarray, memory: Memory, value: np.ndarray) -> None:
    """The block's clock must be set first."""
    stored = _stored(block, memory)
    if not memory.slots:
        stored[...] = value
        return
    for rings in (-1, 0, 1):
        places = _history(block, memory) + rings * memory.slots * memory.pulse
        inside = (places >= 0) & (places < len(stored))
        stored[places[inside]] = np.moveaxis(value, memory.axis, 0)[inside]
