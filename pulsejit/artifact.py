"""A compiled program as plain data: what the compiler makes, the cache keeps and the runtime loads."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from pulsejit import formula
from pulsejit.formula import Formula
from pulsejit.machine import Machine

_BLOBS = ("code", "bitcode", "weights", "initial", "graph")


@dataclass(frozen=True)
class Port:
    """An input or an output. `shape` is that of one pulse; `axis` is None if the port does not stream."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    axis: int | None
    delay: int = 0  # in the port's own frames
    rate: float | None = None  # frames per second
    final: bool = False  # an output that arrives at the flush
    length: Formula = field(default=None, repr=False)  # of the whole signal, as a formula of "length"
    indices: int | None = field(default=None, repr=False)  # values must lie in [-indices, indices)
    address: int = field(default=0, repr=False, compare=False)  # in a stream's block

    @property
    def frames(self) -> int:
        """Per pulse; zero if the port does not stream."""
        return 0 if self.axis is None else self.shape[self.axis]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def delay_ms(self) -> float | None:
        return 1000 * self.delay / self.rate if self.rate else None

    def with_frames(self, count: int) -> tuple[int, ...]:
        return tuple(count if axis == self.axis else extent for axis, extent in enumerate(self.shape))

    def total_frames(self, length: int) -> int:
        return max(0, int(formula.evaluate(self.length, {"length": length})))


@dataclass(frozen=True)
class Memory:
    """A history or a carry: its logical name and shape, and where it lies. See `lower.memories.Ring`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    address: int
    strides: tuple[int, ...]
    axis: int
    pulse: int
    slots: int


@dataclass(frozen=True)
class Artifact:
    identity: str  # of the pulsed graph and the compiler, whatever the machine
    machine: Machine
    pulse: int
    smallest_pulse: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    memories: tuple[Memory, ...]
    lead: int  # the turn at which a stream starts
    horizons: tuple[tuple[int, int, Formula], ...]  # (pulse, delay, length) of what a flush must run out
    requirements: tuple[tuple[Formula, bool, str], ...]  # (slack, exact, reason)
    crops: bool  # see `Schedule`
    block_bytes: int
    pooled: bool
    stages: tuple[dict[str, Any], ...]  # each top-level step: its nodes, kernels, work and bytes
    code: Any = field(repr=False)
    bitcode: Any = field(repr=False)  # optimised, for exports to link against
    weights: Any = field(repr=False)
    initial: Any = field(repr=False)  # the start of a fresh block; the rest is scratch
    graph: Any = field(repr=False)  # the pulsed graph, pickled

    @property
    def ticks(self) -> int:
        """Per pulse. A tick is the shortest time that is whole frames on every streamed port."""
        return math.gcd(*(port.frames for port in self.inputs + self.outputs))

    def split(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """As a description that JSON can hold, and blobs."""
        description = {name: value for name, value in vars(self).items() if name not in _BLOBS}
        for name in ("inputs", "outputs", "memories"):
            description[name] = [{**vars(item), "dtype": item.dtype.name} for item in description[name]]
        return {**description, "machine": asdict(self.machine)}, {
            name: getattr(self, name) for name in _BLOBS
        }

    @classmethod
    def joined(cls, description: dict[str, Any], blobs: dict[str, Any]) -> "Artifact":
        fields = {name: _tuples(value) for name, value in description.items()}
        for name, kind in (("inputs", Port), ("outputs", Port), ("memories", Memory)):
            fields[name] = tuple(kind(**{**item, "dtype": np.dtype(item["dtype"])}) for item in fields[name])
        return cls(**{**fields, "machine": Machine(**fields["machine"])}, **blobs)


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tuples(item) for key, item in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
