"""What lowering gives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pulsejit.artifact.graphs import View
from pulsejit.lower.calls import TiledNest
from pulsejit.lower.expressions import Buffer
from pulsejit.lower.memories import PlannedMemory
from pulsejit.lower.statements import CheckIndices, Evaluate, Loop, Padding, Scanning, Statement


@dataclass
class Plan:
    """One step, for one machine. A stream's state is | header | ports | histories and carries | scratch |."""

    statements: list[Statement[TiledNest]]
    inputs: dict[str, Buffer]
    outputs: dict[str, Buffer]
    memories: list[PlannedMemory]
    scratch_address: int  # what lies before it lasts from step to step
    state_bytes: int
    weights: np.ndarray
    index_checks: list[str]  # what to say when each fails
    views: list[tuple[np.ndarray, View]]  # a constant, and where some of it lies in `weights`


class Summary(NamedTuple):
    """A statement as a row of a profile, with its work in the middle of a signal."""

    nodes: tuple[str, ...]
    kernel: str
    multiply_adds: int = 0
    weight_bytes: int = 0


def summary(statement: Statement[TiledNest]) -> Summary:
    match statement:
        case Evaluate():
            return Summary(statement.origins, "clock")
        case CheckIndices():
            return Summary(statement.origins, "check")
        case TiledNest():
            name = statement.calls[0].kernel.name
            return Summary(statement.nest.origins, name, statement.multiply_adds, statement.weight_bytes)
        case Loop(kind):
            name = "scan" if isinstance(kind, Scanning) else "overlap-add"
            name = "boundary" if isinstance(kind, Padding) else f"{name} of {statement.iterations}"
            body = [summary(inner) for inner in statement.body]
            multiply_adds = statement.iterations * sum(inner.multiply_adds for inner in body)
            return Summary(statement.origins, name, multiply_adds, sum(inner.weight_bytes for inner in body))
