"""The steps of a turn: loop nests that store values, and loops around them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pulsejit.artifact.formula import Formula
from pulsejit.lower.expressions import Buffer, Fold, Load, fold_in, loads, rewritten


@dataclass(frozen=True, eq=False)
class Nest:
    """For every index in `extents`: compute all `values`, then store each in its target."""

    extents: tuple[int, ...]
    targets: tuple[Load, ...]
    values: tuple[Any, ...]
    origins: tuple[str, ...] = ()
    whole: object = None  # nests with the same one store different parts of a buffer

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @cached_property
    def fold(self) -> Fold | None:
        return fold_in(self.values)

    @property
    def sides(self) -> tuple[Load, ...]:
        """The two factors, if the nest sums products."""
        return (self.fold and self.fold.factors) or ()

    @cached_property
    def loads(self) -> list[Load]:
        return loads(self.values)

    @cached_property
    def reads(self) -> set[Buffer]:
        return {load.buffer for load in self.loads}

    @property
    def writes(self) -> set[Buffer]:
        return {target.buffer for target in self.targets}

    def respaced(self, extents: Sequence[int], strides: Callable[[tuple[int, ...]], Sequence[int]]) -> "Nest":
        def move(load: Load) -> Load:
            return replace(load, strides=tuple(strides(load.strides)))

        targets, values = tuple(map(move, self.targets)), tuple(rewritten(self.values, move))
        return replace(self, extents=tuple(extents), targets=targets, values=values)

    def coalesced(self) -> "Nest":
        """With axes merged wherever they follow each other in every buffer."""
        every = [*self.targets, *self.loads]
        for outer in range(len(self.extents)):
            for inner, extent in enumerate(self.extents):
                if inner != outer and all(x.strides[outer] == x.strides[inner] * extent for x in every):
                    extents = [*self.extents]
                    extents[inner] *= extents[outer]
                    del extents[outer]
                    return self.respaced(extents, lambda s, at=outer: (*s[:at], *s[at + 1 :])).coalesced()  # type: ignore[misc]
        return self


@dataclass(eq=False)
class Loop:
    """Run `body` for `counter` in range(count); with `outside`, only where `first + counter` is not in [0, length)."""

    counter: str
    count: int
    body: list[Any]
    origins: tuple[str, ...] = ()
    outside: tuple[Formula, Formula] | None = None
    waits: bool = False  # a recurrence whose time goes to the latency of each iteration's arithmetic

    @property
    def reads(self) -> set[Buffer]:
        return {buffer for step in self.body for buffer in step.reads}

    @property
    def writes(self) -> set[Buffer]:
        return {buffer for step in self.body for buffer in step.writes}


@dataclass(eq=False)
class Evaluate:
    """Store a formula of the stream's clock in an int64 buffer."""

    target: Buffer
    formula: Formula
    origins: tuple[str, ...] = ()
    reads: set[Buffer] = field(default_factory=set)

    @property
    def writes(self) -> set[Buffer]:
        return {self.target}


@dataclass(eq=False)
class CheckIndices:
    """Set the stream's status unless every int64 of a buffer lies in [-size, size)."""

    indices: Buffer
    size: int
    number: int  # among the plan's `index_checks`
    origins: tuple[str, ...] = ()
    writes: set[Buffer] = field(default_factory=set)

    @property
    def reads(self) -> set[Buffer]:
        return {self.indices}


def leaves(steps: Sequence[Any]) -> Iterator[Any]:
    """Every step that is not a loop, in order."""
    for step in steps:
        yield from leaves(step.body) if isinstance(step, Loop) else [step]
