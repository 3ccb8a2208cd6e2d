"""A compiled program as plain data: what the compiler makes, the cache keeps and the runtime loads."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from pulsejit.artifact import formula
from pulsejit.artifact.formula import Formula
from pulsejit.artifact.machine import Machine

Blob = bytes | memoryview


@dataclass(frozen=True)
class Port:
    """An input or an output of a program, with its `name`, its `dtype` and the `shape` of one pulse.

    `axis` is the time axis, or None if the port does not stream. `frames` counts the frames in a pulse, and `rate`
    those in a second. `delay` is in the port's own frames, and `delay_ms` in milliseconds. A `final` output arrives
    at the flush.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    axis: int | None
    delay: int = 0  # in the port's own frames
    rate: float | None = None  # frames per second
    final: bool = False  # an output that arrives at the flush
    has_initial: bool = field(default=False, repr=False)  # a knob that was given a starting value
    length: Formula | None = field(default=None, repr=False)  # of the whole signal, in terms of "length"
    indices: int | None = field(default=None, repr=False)  # values must lie in [-indices, indices)
    address: int = field(default=0, repr=False, compare=False)  # in a stream's state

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

    @property
    def total(self) -> Formula:
        """The frames of the whole signal, as a formula of "length" that is never negative."""
        return ("max", 0, self.length or 0) if self.frames else 0

    def with_frames(self, count: int) -> tuple[int, ...]:
        return tuple(count if axis == self.axis else extent for axis, extent in enumerate(self.shape))

    def frames_in(self, array: np.ndarray) -> int:
        """How long a block of this streamed port is."""
        return array.shape[self.axis or 0]

    def cut(self, array: np.ndarray, start: int, stop: int | None = None) -> np.ndarray:
        """A view of some frames of a block; all of it, if the port does not stream."""
        return array if self.axis is None else array[*[slice(None)] * self.axis, start:stop]

    def total_frames(self, length: int) -> int:
        return int(formula.evaluate(self.total, {"length": length}))


def ticks_per_pulse(ports: Iterable[Port]) -> int:
    """A tick is the shortest time that is whole frames on each of these ports."""
    return math.gcd(*(port.frames for port in ports))


@dataclass(frozen=True)
class Memory:
    """A history or a carry: its logical name and shape, and where it lies. See `lower.memories.Ring`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...]
    axis: int = 0  # a ring has `slots` pulses along it
    pulse: int = 0
    slots: int = 0
    address: int = 0  # in a stream's state


_RECORDS = {"inputs": Port, "outputs": Port, "memories": Memory}
_BLOBS = ("code", "bitcode", "weights", "initial", "graph", "whole")


@dataclass(frozen=True)
class Artifact:
    identity: str  # of the pulsed graph and the compiler, whatever the machine
    machine: Machine
    pulse: int
    smallest_pulse: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    memories: tuple[Memory, ...]
    lead: int  # the step at which a stream starts
    horizons: tuple[tuple[int, int, Formula], ...]  # (pulse, delay, length) of what a flush must run out
    requirements: tuple[tuple[Formula, bool, str], ...]  # (slack, exact, reason)
    short_signals_raise: bool  # see `Schedule`
    state_bytes: int
    pooled: bool
    stages: tuple[dict[str, Any], ...]  # each top-level step: its nodes, kernels, work and bytes
    index_checks: tuple[str, ...]  # the message for each index that a step checks; see `abi.CAUSE`
    code: Blob = field(repr=False)
    bitcode: Blob = field(repr=False)  # optimised, for exports to link against
    weights: Blob = field(repr=False)
    initial: Blob = field(repr=False)  # the start of a fresh state; the rest is scratch
    graph: Blob = field(repr=False)  # the pulsed graph, as `graphs` stores it
    whole: Blob = field(default=b"", repr=False)  # the graph that was pulsed, if a longer pulse may pay
    long_pulse: int = 0  # a pulse that is cheaper for each frame, if there is one
    long_pulse_gain: float = 1.0  # how many times cheaper, by a rough estimate
    long_block_steps: int = 0  # `push` uses that pulse for a block of this many steps; zero for never
    snr: float | None = None  # the decibels that were measured, if `snr=` was given
    formats: dict[str, str] = field(default_factory=dict, repr=False)  # of the products that it rounded
    assumed: dict[str, Any] = field(default_factory=dict, repr=False)  # the options that were inferred

    @cached_property
    def ticks(self) -> int:
        return ticks_per_pulse(self.inputs)

    @cached_property
    def streamed(self) -> tuple[Port, ...]:
        """The inputs that stream."""
        return tuple(port for port in self.inputs if port.frames)

    @property
    def tick_frames(self) -> int:
        """The first streamed input's frames in a tick; zero if no input streams."""
        return self.streamed[0].frames // self.ticks if self.streamed else 0

    def initial_value(self, port: Port) -> np.ndarray:
        """What a knob holds in a fresh state."""
        return np.ndarray(port.shape, port.dtype, self.initial, port.address)

    def split(self) -> tuple[dict[str, Any], dict[str, Blob]]:
        """As a description that JSON can hold, and blobs."""
        description = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        blobs = {name: description.pop(name) for name in _BLOBS}
        for name in _RECORDS:
            description[name] = [{**vars(item), "dtype": item.dtype.name} for item in description[name]]
        return {**description, "machine": asdict(self.machine)}, blobs

    @classmethod
    def joined(cls, description: dict[str, Any], blobs: Mapping[str, Blob]) -> "Artifact":
        values = _tuples(description)
        for name, kind in _RECORDS.items():
            values[name] = tuple(kind(**{**item, "dtype": np.dtype(item["dtype"])}) for item in values[name])
        return cls(**{**values, **blobs, "machine": Machine(**values["machine"])})


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tuples(item) for key, item in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
