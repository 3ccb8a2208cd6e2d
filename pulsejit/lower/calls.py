"""Cutting a nest into kernel calls on whole tiles, with its constants packed in the order of their use."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from pulsejit.artifact.formula import Formula
from pulsejit.artifact.machine import Machine
from pulsejit.graph.op import FLOAT
from pulsejit.lower import tiling
from pulsejit.lower.expressions import Buffer, Fold, Load, Lookup, arithmetic, parts, rewritten
from pulsejit.lower.steps import Nest
from pulsejit.lower.tensors import dense_strides
from pulsejit.lower.tiling import Tiling

_LIGHT_EPILOGUE = 6  # vector instructions
_OVERLAPPED = 3  # vectors whose epilogues hide each other's latency
_WORTH_SHARING_BYTES = 8 << 10


@dataclass(frozen=True)
class Kernel:
    """All that a kernel's code depends on, so that equal kernels share it.

    A Load's `buffer` is the number of a pointer argument, and its strides are (*loops, row, lane).
    Inside the Fold, `depth` has a stride per depth loop and then one per chain.
    """

    kind: str
    width: int
    loops: tuple[int, ...]
    rows: int
    lanes: int
    targets: tuple[Load, ...]
    values: tuple[Any, ...]
    chains: int = 1
    group: int = 1  # rows that a contraction finishes together
    chunk: int = 0  # a dot's lanes per step of its last depth loop ...
    tail: int = 0  # ... and in one more, shorter step
    per_seat: tuple[bool, ...] | None = None  # if rows are streams: which pointers differ between them

    @property
    def pooled(self) -> bool:
        return self.per_seat is not None


@dataclass(frozen=True)
class Pointer:
    buffer: Buffer
    offset: int
    shift: Formula


@dataclass(eq=False)
class Call:
    kernel: Kernel
    pointers: list[Pointer]


@dataclass(eq=False)
class Stage:
    """One nest, ready to run: `calls` for one stream, or `pooled` once for many streams."""

    calls: list[Call]
    origins: tuple[str, ...]
    reads: set[Buffer]
    writes: set[Buffer]
    multiply_adds: int
    weight_bytes: int
    pooled: list[Call] = field(default_factory=list)


class Weights:
    """The constants of a program, each once, in the order of first use."""

    def __init__(self) -> None:
        self.buffers: dict[tuple[np.dtype, bytes], Buffer] = {}

    def add(self, array: np.ndarray) -> Buffer:
        flat = np.ascontiguousarray(array).reshape(-1)
        key = (flat.dtype, hashlib.sha256(flat.data).digest())
        return self.buffers.setdefault(key, Buffer(flat.dtype, flat.size, data=flat))

    def packed(self, load: Load, extents: Sequence[int], strides: Sequence[int]) -> tuple[Buffer, list[int]]:
        """The elements that `load` visits, in the order of `extents`. Those past its array's end are zeros."""
        shape = [extent if stride else 1 for extent, stride in zip(extents, strides)]
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides)]
        before = max(0, -load.offset - sum(reach for reach in reaches if reach < 0))
        after = max(0, load.offset + sum(reach for reach in reaches if reach > 0) + 1 - load.buffer.size)
        data = np.pad(load.buffer.data, (before, after)) if before or after else load.buffer.data
        steps = [stride * data.itemsize for stride in strides]
        visited = np.lib.stride_tricks.as_strided(data[before + load.offset :], shape, steps, writeable=False)
        dense = dense_strides(shape, range(len(shape)))
        return self.add(visited), [step if extent > 1 else 0 for step, extent in zip(dense, shape)]


def stage(nest: Nest, machine: Machine, weights: Weights, pool_below: int = 0) -> Stage:
    """Streams of a pool share a product that uses each weight fewer than `pool_below` times."""
    choice = tiling.choose(nest, machine)
    calls = _calls(nest, choice, machine, weights)
    work = nest.size * math.prod(nest.fold.extents) if nest.fold and nest.sides else 0
    tables = {part.table.buffer for part in parts(nest.values) if isinstance(part, Lookup)}
    skipped = {weights.add(table.data) for table in tables if table.data is not None}  # only rows are read
    constants = {p.buffer for call in calls for p in call.pointers if p.buffer.data is not None} - skipped
    size = sum(buffer.size * buffer.dtype.itemsize for buffer in constants)
    result = Stage(calls, nest.origins, nest.reads, nest.writes, work, size)
    by_lane = choice.kernel == "contract" and any(
        s.packable and tiling.stride(s, choice.lane) for s in nest.sides
    )
    if by_lane and size >= _WORTH_SHARING_BYTES and work * FLOAT.itemsize < pool_below * size:
        result.pooled = _calls(nest, tiling.for_seats(nest, choice, machine), machine, weights, seats=True)
    return result


class _Run(NamedTuple):
    """Tiles of one `size` along an axis, from index `first`."""

    first: int
    size: int
    tiles: int


class _Loop(NamedTuple):
    """`extent` iterations, each `step` further along an axis of the nest."""

    extent: int
    axis: int | None
    step: int


def _runs(nest: Nest, axis: int | None, tile: int) -> list[_Run]:
    runs, first = [], 0
    for size, count in tiling.tile_runs(tile if axis is None else nest.extents[axis], tile):
        runs.append(_Run(first, size, count))
        first += size * count
    return runs


def _calls(nest: Nest, choice: Tiling, machine: Machine, weights: Weights, seats: bool = False) -> list[Call]:
    return [
        _Region(nest, choice, machine, weights, lanes, rows, seats).call()
        for lanes in _runs(nest, choice.lane, choice.lanes)
        for rows in _runs(nest, choice.row, choice.rows)
    ]


def _ordered_loops(nest: Nest, choice: Tiling, lanes: _Run, rows: _Run) -> list[_Loop]:
    """Outermost first. Those that walk weights go outside, so that weights are read once."""
    loops = [
        _Loop(n, axis, 1) for axis, n in enumerate(nest.extents) if axis not in (choice.lane, choice.row)
    ]
    loops += [_Loop(rows.tiles, choice.row, rows.size), _Loop(lanes.tiles, choice.lane, lanes.size)]
    heavy = max(nest.sides, key=lambda side: (side.packable, side.buffer.size), default=None)

    def position(loop: _Loop) -> tuple[bool, int]:
        reused = heavy is not None and tiling.stride(heavy, loop.axis) == 0
        return reused, -abs(tiling.stride(nest.targets[0], loop.axis) * loop.step)

    return sorted((loop for loop in loops if loop.extent > 1), key=position)


class _Region:
    """The part of a nest that tiles of one size cover."""

    def __init__(
        self, nest: Nest, choice: Tiling, machine: Machine, weights: Weights,
        lanes: _Run, rows: _Run, seats: bool,
    ) -> None:  # fmt: skip
        self.nest, self.choice, self.weights, self.seats = nest, choice, weights, seats
        self.first_lane, self.lanes = lanes.first, lanes.size
        self.first_row, self.rows = rows.first, rows.size
        self.loops = _ordered_loops(nest, choice, lanes, rows)
        self.pointers: dict[Pointer, int] = {}
        self.chains, self.chunk, self.tail = 1, 0, 0
        filled = nest.fold.extents[choice.across] if nest.fold and choice.kernel == "dot" else self.lanes
        fitted = 1 << (max(filled, self.lanes) - 1).bit_length()
        self.width = machine.width if choice.kernel == "contract" else min(machine.width, fitted)

    def _padded(self, lanes: int) -> int:
        return tiling.vector_count(lanes, self.width) * self.width

    def _placed(
        self, load: Load, depth: Sequence[tuple[int, int]], tile: Sequence[tuple[int, int]] | None, pack: bool
    ) -> Load:
        """`load` as the kernel sees it. `depth` and `tile` (row, lane) are (extent, stride) pairs."""
        row, lane = (tiling.stride(load, axis) for axis in (self.choice.row, self.choice.lane))
        load = replace(load, offset=load.offset + self.first_row * row + self.first_lane * lane)
        loops = [(extent, tiling.stride(load, axis) * step) for extent, axis, step in self.loops]
        pairs = [*loops, *depth, *(tile or [(self.rows, row), (self._padded(self.lanes), lane)])]
        extents, strides = [e for e, _ in pairs], [s if e > 1 else 0 for e, s in pairs]
        if pack and load.packable:
            buffer, strides = self.weights.packed(load, extents, strides)
            pointer = Pointer(buffer, 0, 0)
        else:
            buffer = load.buffer if load.buffer.data is None else self.weights.add(load.buffer.data)
            pointer = Pointer(buffer, load.offset, load.shift)
        slot = self.pointers.setdefault(pointer, len(self.pointers))
        by_loop, by_depth, in_tile = strides[: len(loops)], strides[len(loops) : -2], strides[-2:]
        return Load(slot, load.dtype, 0, (*by_loop, *in_tile), tuple(by_depth))

    def _fold(self, fold: Fold) -> Fold:
        extents, order = list(fold.extents), list(range(len(fold.extents)))
        step = 1
        if self.choice.kernel == "contract":
            accumulators = self.rows * tiling.vector_count(self.lanes, self.width)
            step = self.chains = tiling.chain_count(accumulators, extents[-1])
        elif self.choice.kernel == "dot":
            order.append(order.pop(self.choice.across))
            extents = [extents[axis] for axis in order]
            step = self.chunk = self.width * max(1, min(4 // self.lanes, extents[-1] // self.width))
        extents[-1], self.tail = divmod(extents[-1], step)

        def place(load: Load, pack: bool = True) -> Load:
            *outer, last = (load.depth[axis] for axis in order)
            steps = max(extents[-1] + bool(self.tail), 1)
            depth = [*zip(extents, outer), (steps, last * step), (self.chains, last)]
            across = [(self.lanes, tiling.stride(load, self.choice.lane)), (self.chunk, last)]
            return self._placed(load, depth, across if self.chunk else None, pack)

        (operand,) = rewritten([fold.operand], place, lambda load: place(load, pack=False))
        return replace(fold, extents=tuple(extents), operand=operand)

    def call(self) -> Call:
        def as_it_lies(load: Load) -> Load:
            return self._placed(load, (), None, pack=False)

        nest = self.nest
        values = rewritten(
            nest.values, lambda load: self._placed(load, (), None, True), as_it_lies, self._fold
        )
        targets = tuple(map(as_it_lies, nest.targets))
        kernel = Kernel(
            kind=self.choice.kernel,
            width=self.width,
            loops=tuple(loop.extent for loop in self.loops),
            rows=self.rows,
            lanes=self.lanes,
            targets=targets,
            values=tuple(values),
            chains=self.chains,
            group=self._group(),
            chunk=self.chunk,
            tail=self.tail,
            per_seat=tuple(p.buffer.data is None for p in self.pointers) if self.seats else None,
        )
        return Call(kernel, list(self.pointers))

    def _group(self) -> int:
        """A long epilogue is looped over a few vectors at a time: enough to overlap, few enough for registers."""
        if self.seats or arithmetic(self.nest.values) <= _LIGHT_EPILOGUE:
            return self.rows
        vectors = tiling.vector_count(self.lanes, self.width)
        divisors = (n for n in range(1, self.rows) if self.rows % n == 0)
        return next((n for n in divisors if n * vectors >= _OVERLAPPED), self.rows)
