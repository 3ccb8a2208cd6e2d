"""The statements of a step: nests that store values, loops around them, and two kinds of scalar work.

Each says which buffers it `reads` and `writes`, and its `origins` name the nodes of the model that it stands for.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Generic, Protocol, TypeAlias, TypeVar

from pulsejit import limits
from pulsejit.artifact.formula import Formula
from pulsejit.lower.expressions import Buffer, Expression, Fold, Load, arithmetic, loads, parts, rewritten

MOST_NESTING = limits.NESTING + 2  # a model's own loops, and a pad and an overlap-add inside them


@dataclass(frozen=True, eq=False)
class Nest:
    """For every index in `extents`: compute all `values`, then store each in its target."""

    extents: tuple[int, ...]
    targets: tuple[Load, ...]
    values: tuple[Expression[Load], ...]
    origins: tuple[str, ...] = ()
    concatenation: int | None = None  # nests with the same number store different parts of their targets

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    def extent(self, axis: int | None) -> int:
        return 1 if axis is None else self.extents[axis]

    def uses_of(self, load: Load) -> int:
        """How many of the nest's results read each element of `load`."""
        return math.prod(extent for extent, stride in zip(self.extents, load.strides) if not stride)

    @cached_property
    def outer_parts(self) -> list[Expression[Load]]:
        """Those outside the Fold, with the Fold itself."""
        return parts(self.values, folded=False)

    @cached_property
    def arithmetic(self) -> int:
        return arithmetic(self.values)

    @cached_property
    def fold(self) -> Fold[Load] | None:
        return next((part for part in self.outer_parts if isinstance(part, Fold)), None)

    @property
    def sides(self) -> tuple[Load, ...]:
        """The two factors, if the nest sums products."""
        return self.fold.sides if self.fold else ()

    @cached_property
    def loads(self) -> list[Load]:
        return loads(self.values)

    @cached_property
    def reads(self) -> Set[Buffer]:
        return {load.buffer for load in self.loads}

    @property
    def writes(self) -> Set[Buffer]:
        return {target.buffer for target in self.targets}

    def with_axes(self, extents: Sequence[int], strides: Callable[[tuple[int, ...]], Sequence[int]]) -> Nest:
        """The same work over other axes. `strides` gives each Load's new strides from its old ones."""

        def move(load: Load) -> Load:
            return replace(load, strides=tuple(strides(load.strides)))

        targets, values = tuple(map(move, self.targets)), rewritten(self.values, move, move)
        return replace(self, extents=tuple(extents), targets=targets, values=values)

    def coalesced(self) -> Nest:
        """With axes merged wherever they follow each other in every buffer."""
        every = [*self.targets, *self.loads]
        for outer in range(len(self.extents)):
            for inner, extent in enumerate(self.extents):
                if inner != outer and all(x.strides[outer] == x.strides[inner] * extent for x in every):
                    extents = [*self.extents]
                    extents[inner] *= extents[outer]
                    return self.with_axes(_without(outer, extents), partial(_without, outer)).coalesced()
        return self


def _without(axis: int, values: Sequence[int]) -> tuple[int, ...]:
    return (*values[:axis], *values[axis + 1 :])


@dataclass(frozen=True)
class Scanning:
    """The loop of `pulsejit_kernels.scan`. Its body gets the frame."""

    frames: int
    reverse: bool = False


@dataclass(frozen=True)
class Padding:
    """The loop of `pulsejit_kernels.pad`. Its body gets a place outside the signal, and the place to copy."""

    frames: int
    pulse: int
    delay: int
    length: Formula
    mode: str


@dataclass(frozen=True)
class OverlapAdding:
    """The loop of `pulsejit_kernels.overlap_add`. Its body gets the term, and where in the total that starts."""

    frames: int
    taps: int
    stride: int
    dilation: int


class _Work(Protocol):
    @property
    def reads(self) -> Set[Buffer]: ...

    @property
    def writes(self) -> Set[Buffer]: ...


Work = TypeVar("Work", bound=_Work)  # a Nest, or in a finished plan a `calls.TiledNest`


@dataclass(eq=False)
class Loop(Generic[Work]):
    kind: Scanning | Padding | OverlapAdding
    depth: int  # how many loops enclose this one
    body: list[Statement[Work]]
    origins: tuple[str, ...] = ()
    interleaved: bool = False  # in a pool, every lane runs an iteration before any runs the next

    @property
    def iterations(self) -> int:
        """In the middle of a signal."""
        match self.kind:
            case Scanning(frames):
                return frames
            case OverlapAdding(frames, taps):
                return min(frames, taps)
            case Padding():
                return 0

    @property
    def reads(self) -> Set[Buffer]:
        return {buffer for statement in self.body for buffer in statement.reads}

    @property
    def writes(self) -> Set[Buffer]:
        return {buffer for statement in self.body for buffer in statement.writes}


@dataclass(eq=False)
class Evaluate:
    """Store a formula of "step" and "length", which are the stream's clock, in an int64 buffer."""

    target: Buffer
    formula: Formula
    origins: tuple[str, ...] = ()
    reads: Set[Buffer] = frozenset()

    @property
    def writes(self) -> Set[Buffer]:
        return {self.target}


@dataclass(eq=False)
class CheckIndices:
    """Set the stream's status unless every int64 of a buffer lies in [-size, size)."""

    indices: Buffer
    size: int
    number: int  # among the plan's `index_checks`
    origins: tuple[str, ...] = ()
    writes: Set[Buffer] = frozenset()

    @property
    def reads(self) -> Set[Buffer]:
        return {self.indices}


Statement: TypeAlias = Work | Loop[Work] | Evaluate | CheckIndices


def leaves(statements: Sequence[Statement[Work]]) -> Iterator[Work | Evaluate | CheckIndices]:
    """Every statement that is not a loop, in order."""
    for statement in statements:
        if isinstance(statement, Loop):
            body: list[Statement[Work]] = statement.body
            yield from leaves(body)
        else:
            yield statement
