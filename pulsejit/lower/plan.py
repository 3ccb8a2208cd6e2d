"""What lowering gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pulsejit.lower.calls import Stage
from pulsejit.lower.expressions import Buffer
from pulsejit.lower.memories import Kept
from pulsejit.lower.steps import CheckIndices, Loop


@dataclass
class Plan:
    """One turn, for one machine. A stream's block is | clock | ports | histories and carries | scratch |."""

    steps: list[Any]
    inputs: list[Buffer]
    outputs: list[Buffer]
    memories: list[Kept]
    kept_bytes: int  # where scratch begins
    state_bytes: int
    weights: np.ndarray
    index_checks: list[str]  # what to say when each fails

    def summary(self) -> tuple[dict[str, Any], ...]:
        """For each top-level step: its nodes, its kernel, and its work mid-signal."""
        return tuple(map(_summary, self.steps))


def _summary(step: Any) -> dict[str, Any]:
    name, multiply_adds, weight_bytes = "check" if isinstance(step, CheckIndices) else "clock", 0, 0
    if isinstance(step, Stage):
        kernel = step.calls[0].kernel
        name = f"{kernel.kind} {kernel.rows}x{kernel.lanes}"
        multiply_adds, weight_bytes = step.multiply_adds, step.weight_bytes
    elif isinstance(step, Loop):
        name, repeats = ("boundary", 0) if step.outside else (f"scan of {step.count}", step.count)
        for part in map(_summary, step.body):
            multiply_adds += repeats * part["multiply_adds"]
            weight_bytes += part["weight_bytes"]
    return {
        "nodes": step.origins,
        "kernel": name,
        "multiply_adds": multiply_adds,
        "weight_bytes": weight_bytes,
    }
