"""A stream's state in its logical form, which is the same on every machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pulsejit.artifact.artifact import Artifact
from pulsejit.artifact.formula import ENDLESS
from pulsejit.errors import UsageError
from pulsejit.runtime import blocks


@dataclass
class Snapshot:
    """For moving a live stream. It is not storage: another version of pulsejit refuses it."""

    identity: str
    turn: int
    length: int | None  # set once flushed
    filled: int  # ticks of a pulse that an adapter has taken
    memories: dict[str, np.ndarray]  # histories, oldest frame first, and carries
    ports: list[np.ndarray]
    waiting: list[np.ndarray | None]  # per streamed input: frames pushed since the last whole pulse


def take(artifact: Artifact, block: np.ndarray, waiting: Sequence[np.ndarray | None]) -> Snapshot:
    turn, length, filled = map(int, blocks.clock(block))
    return Snapshot(
        artifact.identity,
        turn,
        None if length == ENDLESS else length,
        filled,
        {memory.name: blocks.read_memory(block, memory) for memory in artifact.memories},
        [blocks.port_array(block, port).copy() for port in artifact.inputs + artifact.outputs],
        [None if frames is None else frames.copy() for frames in waiting],
    )


def put(artifact: Artifact, block: np.ndarray, snapshot: Snapshot) -> list[np.ndarray | None]:
    """Write a snapshot to `block`, all of it or none. Returns copies of its waiting frames."""
    if not isinstance(snapshot, Snapshot):
        raise UsageError(f"restore takes what snapshot() returned, not {type(snapshot).__name__}")
    if snapshot.identity != artifact.identity:
        raise UsageError("the snapshot is from another model, pulse or version of pulsejit")
    try:
        sound = _sound(artifact, snapshot)
    except (TypeError, KeyError, ValueError, AttributeError, IndexError):
        sound = False
    if not sound:
        raise UsageError("the snapshot is damaged: its counters or arrays do not fit the program")
    blocks.clock(block)[:] = (
        snapshot.turn,
        ENDLESS if snapshot.length is None else snapshot.length,
        snapshot.filled,
    )
    for memory in artifact.memories:
        blocks.write_memory(block, memory, snapshot.memories[memory.name])
    for port, array in zip(artifact.inputs + artifact.outputs, snapshot.ports):
        blocks.port_array(block, port)[...] = array
    return [None if frames is None else frames.copy() for frames in snapshot.waiting]


def _sound(artifact: Artifact, snapshot: Snapshot) -> bool:
    def fits(array: Any, shape: tuple[int, ...], dtype: np.dtype) -> bool:
        return isinstance(array, np.ndarray) and (array.shape, array.dtype) == (shape, dtype)

    counters = (
        (snapshot.turn, artifact.lead, ENDLESS),
        (snapshot.length or 0, 0, ENDLESS),
        (snapshot.filled, 0, max(artifact.ticks, 1)),
    )
    ports = artifact.inputs + artifact.outputs
    return (
        all(isinstance(value, int) and low <= value < high for value, low, high in counters)
        and all(fits(snapshot.memories[m.name], m.shape, m.dtype) for m in artifact.memories)
        and all(
            fits(array, port.shape, port.dtype) for array, port in zip(snapshot.ports, ports, strict=True)
        )
        and all(
            frames is None or fits(frames, port.with_frames(port.frames_in(frames)), port.dtype)
            for frames, port in zip(snapshot.waiting, artifact.streamed, strict=True)
        )
    )
