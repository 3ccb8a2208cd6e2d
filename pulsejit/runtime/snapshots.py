"""A stream's state in its logical form, which is the same on every machine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact
from pulsejit.artifact.formula import ENDLESS
from pulsejit.errors import UsageError
from pulsejit.runtime import states
from pulsejit.runtime.engine import FLUSHED, INTERRUPTED, Engine
from pulsejit.system.memory import needing_memory


@dataclass
class Snapshot:
    """For moving a live stream. It is not storage: another version of pulsejit refuses it."""

    identity: str
    steps: int
    length: int | None  # set once flushed
    filled: int  # ticks of a pulse that an adapter has taken
    status: int  # this and the next two are the words of `abi`
    cause: int
    replaced: int
    memories: dict[str, np.ndarray]  # histories, oldest frame first, and carries
    ports: list[np.ndarray]
    waiting: list[np.ndarray | None]  # per streamed input: frames pushed since the last whole pulse


def take(engine: Engine) -> Snapshot:
    engine.require_not_closed()
    if engine.refusal == INTERRUPTED:
        raise UsageError(INTERRUPTED)
    artifact, header = engine.artifact, engine.header
    with needing_memory("for a snapshot"):
        return Snapshot(
            artifact.identity,
            steps=header[abi.STEPS_RUN],
            length=None if header[abi.LENGTH] == ENDLESS else header[abi.LENGTH],
            filled=header[abi.FILLED],
            status=header[abi.STATUS],
            cause=header[abi.CAUSE],
            replaced=header[abi.REPLACED],
            memories={memory.name: states.read_memory(engine.state, memory) for memory in artifact.memories},
            ports=[array.copy() for array in engine.inputs + engine.outputs],
            waiting=_copies(engine.waiting),
        )


def restore(engine: Engine, snapshot: Snapshot) -> None:
    """A snapshot that does not fit changes nothing."""
    engine.require_not_closed()
    artifact, header = engine.artifact, engine.header
    if not isinstance(snapshot, Snapshot):
        raise UsageError(f"restore takes what snapshot() returned, not {type(snapshot).__name__}")
    if snapshot.identity != artifact.identity:
        raise UsageError("the snapshot is from another model, pulse or version of pulsejit")
    try:
        intact = _fits(artifact, snapshot)
    except (TypeError, KeyError, ValueError, AttributeError, IndexError):
        intact = False
    if not intact:
        raise UsageError("the snapshot is damaged: its counters or arrays do not fit the program")

    engine.update(_copies(snapshot.waiting), INTERRUPTED)  # until everything is written
    header[abi.STEPS_RUN], header[abi.FILLED] = snapshot.steps, snapshot.filled
    header[abi.LENGTH] = ENDLESS if snapshot.length is None else snapshot.length
    header[abi.STATUS], header[abi.CAUSE] = snapshot.status, snapshot.cause
    header[abi.REPLACED] = snapshot.replaced
    for memory in artifact.memories:
        states.write_memory(engine.state, memory, snapshot.memories[memory.name])
    for target, array in zip(engine.inputs + engine.outputs, snapshot.ports):
        target[...] = array
    engine.update(engine.waiting, None if snapshot.length is None else FLUSHED)
    engine.note_fault()


def _copies(waiting: Sequence[np.ndarray | None]) -> list[np.ndarray | None]:
    return [None if frames is None else frames.copy() for frames in waiting]


def _fits(artifact: Artifact, snapshot: Snapshot) -> bool:
    def is_array(array: object, shape: tuple[int, ...], dtype: np.dtype) -> bool:
        return isinstance(array, np.ndarray) and (array.shape, array.dtype) == (shape, dtype)

    # The cause says which index was bad, and means nothing with another status.
    causes = len(artifact.index_checks) if snapshot.status == abi.BAD_INDEX else ENDLESS
    counters = (
        (snapshot.steps, artifact.lead, ENDLESS),
        (snapshot.length or 0, 0, ENDLESS),
        (snapshot.filled, 0, max(artifact.ticks, 1)),
        (snapshot.status, abi.OK, abi.TOO_LONG + 1),
        (snapshot.cause, 0, causes),
        (snapshot.replaced, 0, 1 << 63),
    )
    ports = artifact.inputs + artifact.outputs
    return (
        all(isinstance(value, int) and low <= value < high for value, low, high in counters)
        and all(is_array(snapshot.memories[m.name], m.shape, m.dtype) for m in artifact.memories)
        and all(
            is_array(array, port.shape, port.dtype) for array, port in zip(snapshot.ports, ports, strict=True)
        )
        and all(
            frames is None or is_array(frames, port.with_frames(port.frames_in(frames)), port.dtype)
            for frames, port in zip(snapshot.waiting, artifact.streamed, strict=True)
        )
    )
