"""Cutting a nest into kernel calls on whole tiles, with its constants packed in the order of their use.

A tile seldom divides the nest, so a nest is up to four regions, and each is one call:

    +--------+--------+---+
    | whole  | whole  |   |     the last, narrower tiles
    +--------+--------+---+
    |        |        |   |     the last, shorter ones, and the corner
    +--------+--------+---+
"""

import hashlib
import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pulsejit.artifact.graphs import View
from pulsejit.artifact.machine import Machine
from pulsejit.graph.op import FLOAT
from pulsejit.lower import costs, tiling
from pulsejit.lower.expressions import (
    Access,
    Buffer,
    Expression,
    Fold,
    Literal,
    Load,
    Shift,
    fold_in,
    rewritten,
    tables,
)
from pulsejit.lower.statements import Nest
from pulsejit.lower.storage import Storage
from pulsejit.lower.tensors import dense_strides
from pulsejit.lower.tiling import Kind, Tiling, vector_count

_TYPED_DIGITS = 3


@dataclass(frozen=True)
class Kernel:
    """All that a kernel's code depends on, so that equal kernels share it."""

    kind: Kind
    machine: Machine
    width: int  # elements in a vector
    loops: tuple[int, ...]  # over tiles, outermost first
    rows: int  # a tile is `rows` by `elements`
    elements: int
    targets: tuple[Access, ...]
    values: tuple[Expression[Access], ...]
    storage: Storage | None = None  # of the side of a contraction that has its dtype
    fetched_ahead: tuple[int, int] | None = None  # a pointer to weights, and the bytes ahead at which to ask
    chains: int = 1  # partial sums that a contraction keeps of each result
    rows_per_finish: int = 1  # rows that a contraction finishes together
    chunk: int = 0  # terms that a dot takes in each iteration of its innermost loop ...
    tail: int = 0  # ... and in one more, shorter iteration
    per_lane: tuple[bool, ...] | None = (
        None  # if each row is a lane of a pool: which pointers differ between them
    )

    @property
    def shared(self) -> bool:
        return self.per_lane is not None

    @property
    def name(self) -> str:
        fold = fold_in(self.values)
        types = [f"{fold.packing} products"] if fold and fold.packing else []
        types += [f"{self.storage} weights"] if self.storage else []
        return " ".join([f"{self.kind} {self.rows}x{self.elements}", *types])


@dataclass(frozen=True)
class Pointer:
    buffer: Buffer
    offset: int = 0
    shifts: tuple[Shift, ...] = ()


@dataclass(eq=False)
class Call:
    kernel: Kernel
    pointers: list[Pointer]


@dataclass(eq=False)
class TiledNest:
    """A nest that is ready to run: `calls` for one stream or, if there are any, `shared_calls` for a whole pool."""

    nest: Nest
    calls: list[Call]
    shared_calls: list[Call]
    multiply_adds: int
    weight_bytes: int

    @property
    def reads(self) -> Set[Buffer]:
        return self.nest.reads

    @property
    def writes(self) -> Set[Buffer]:
        return self.nest.writes


class _Axis(NamedTuple):
    extent: int
    stride: int


# A constant, a buffer, and the offset, shape and strides of the constant's elements that the buffer holds.
_Packed = tuple[np.ndarray, Buffer, int, Sequence[int], Sequence[int]]


class Weights:
    """The constants of a program, each once, in the order of first use."""

    def __init__(self, are_cached: bool = True) -> None:
        self.are_cached = are_cached  # whether the processor's caches hold them from step to step
        self.buffers: dict[tuple[np.dtype, bytes], Buffer] = {}
        self._packings: list[_Packed] = []

    def views(self) -> list[tuple[np.ndarray, View]]:
        """Once the buffers have addresses: each constant with a buffer that holds some of it, or all."""
        whole: list[_Packed] = [
            (b.data, b, 0, [b.size], [1]) for b in self.buffers.values() if b.data is not None
        ]
        return [
            (data, View(buffer.address, buffer.dtype, offset, shape, strides))
            for data, buffer, offset, shape, strides in self._packings + whole
            if buffer.dtype.kind != "V"
        ]

    def add(self, array: np.ndarray) -> Buffer:
        flat = np.ascontiguousarray(array).reshape(-1)
        key = (flat.dtype, hashlib.sha256(flat.data).digest())
        return self.buffers.setdefault(key, Buffer(flat.dtype, flat.size, data=flat))

    def packed(
        self, load: Load, extents: Sequence[int], strides: Sequence[int], storage: Storage | None = None
    ) -> tuple[Buffer, list[int]]:
        """The elements that `load` visits, in the order of `extents`, and their new strides.

        A whole vector may reach past either end of the constant. What it finds there is zero.
        """
        data = load.buffer.data
        assert data is not None
        shape = [extent if stride else 1 for extent, stride in zip(extents, strides)]
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides)]
        lowest = load.offset + sum(reach for reach in reaches if reach < 0)
        highest = load.offset + sum(reach for reach in reaches if reach > 0)
        before, after = max(0, -lowest), max(0, highest + 1 - data.size)
        padded = np.pad(data, (before, after)) if before or after else data
        in_bytes = [stride * data.itemsize for stride in strides]
        visited = np.lib.stride_tricks.as_strided(
            padded[before + load.offset :], shape, in_bytes, writeable=False
        )
        dense = dense_strides(shape, range(len(shape)))
        buffer = self.add(storage.narrowed(visited) if storage else visited)
        self._packings.append((data, buffer, load.offset, shape, strides))
        return buffer, [stride if extent > 1 else 0 for stride, extent in zip(dense, shape)]


def tiled(nest: Nest, machine: Machine, weights: Weights, uses_to_run_alone: int = 0) -> TiledNest:
    """The lanes of a pool share a product that uses each weight fewer than `uses_to_run_alone` times."""
    choice = tiling.choose(nest, machine)
    calls = _calls(nest, choice, machine, weights, shared=False)
    fold = nest.fold
    terms = nest.size * math.prod(fold.extents) if fold and nest.sides else 0  # floats, or words
    multiply_adds = terms * (fold.packing.terms if fold and fold.packing else 1)
    constants = {p.buffer for call in calls for p in call.pointers if p.buffer.data is not None}
    # Only a few entries of a table are read, so it does not count.
    constants -= {weights.add(table.data) for table in tables(nest.values) if table.data is not None}
    weight_bytes = sum(buffer.nbytes for buffer in constants)

    weights_fill_vectors = choice.kind == Kind.CONTRACT and any(
        side.packable and side.stride(choice.vector_axis) for side in nest.sides
    )
    bytes_used = terms * (choice.storage.dtype if choice.storage else FLOAT).itemsize
    bound_by_weights = bytes_used < uses_to_run_alone * weight_bytes
    shared_calls = []
    if weights_fill_vectors and bound_by_weights and weight_bytes >= costs.SHARED_WEIGHTS_BYTES:
        shared_calls = _calls(nest, tiling.for_lanes(nest, choice, machine), machine, weights, shared=True)
    return TiledNest(nest, calls, shared_calls, multiply_adds, weight_bytes)


class _Run(NamedTuple):
    """Tiles of one `size` along an axis, from index `first`."""

    first: int
    size: int
    tiles: int


class _Loop(NamedTuple):
    """`extent` iterations, each `hop` further along an axis of the nest."""

    extent: int
    axis: int | None
    hop: int


def _runs(nest: Nest, axis: int | None, tile: int) -> list[_Run]:
    runs, first = [], 0
    for size, count in tiling.tile_runs(tile if axis is None else nest.extents[axis], tile):
        runs.append(_Run(first, size, count))
        first += size * count
    return runs


def _calls(nest: Nest, choice: Tiling, machine: Machine, weights: Weights, shared: bool) -> list[Call]:
    return [
        _Region(nest, choice, machine, weights, across, down, shared).call()
        for across in _runs(nest, choice.vector_axis, choice.elements)
        for down in _runs(nest, choice.row_axis, choice.rows)
    ]


def _ordered_loops(nest: Nest, choice: Tiling, across: _Run, down: _Run) -> list[_Loop]:
    """Outermost first. Those that walk weights go outside, so that weights are read once."""
    in_tile = (choice.vector_axis, choice.row_axis)
    loops = [_Loop(extent, axis, 1) for axis, extent in enumerate(nest.extents) if axis not in in_tile]
    loops += [
        _Loop(down.tiles, choice.row_axis, down.size),
        _Loop(across.tiles, choice.vector_axis, across.size),
    ]
    heavy = max(nest.sides, key=lambda side: (side.packable, side.buffer.size), default=None)

    def position(loop: _Loop) -> tuple[bool, int]:
        reused = heavy is not None and heavy.stride(loop.axis) == 0
        return reused, -abs(nest.targets[0].stride(loop.axis) * loop.hop)

    return sorted((loop for loop in loops if loop.extent > 1), key=position)


def _looks_trained(number: float) -> bool:
    """Whether a float32 has more digits than people type. A power of two stays, as LLVM divides by it cheaply."""
    is_short = np.float32(f"{number:.{_TYPED_DIGITS}g}") == number
    return math.isfinite(number) and not is_short and abs(math.frexp(number)[0]) != 0.5


class _Region:
    """The part of a nest that tiles of one size cover."""

    def __init__(
        self,
        nest: Nest,
        choice: Tiling,
        machine: Machine,
        weights: Weights,
        across: _Run,
        down: _Run,
        shared: bool,
    ) -> None:
        self.nest, self.choice, self.weights, self.shared = nest, choice, weights, shared
        self.first_element, self.elements = across.first, across.size
        self.first_row, self.rows = down.first, down.size
        self.loops = _ordered_loops(nest, choice, across, down)
        self.pointers: dict[Pointer, int] = {}
        self.chains, self.chunk, self.tail = 1, 0, 0
        self.fetched_ahead: tuple[int, int] | None = None
        self.machine, self.width = machine, machine.width
        if (
            choice.kind != Kind.CONTRACT
        ):  # the others use a narrower vector where that holds all their elements
            terms = nest.fold.extents[choice.dot_axis] if nest.fold and choice.kind == Kind.DOT else 0
            self.width = min(machine.width, 1 << (max(terms, self.elements) - 1).bit_length())
        self.vectors = vector_count(self.elements, self.width)

    def call(self) -> Call:
        def packed(load: Load) -> Access:
            return self._access(load, pack=True)

        def as_it_lies(load: Load) -> Access:
            return self._access(load, pack=False)

        values = rewritten(self.nest.values, packed, as_it_lies, self._fold, partial(self._number, packed))
        targets = tuple(map(as_it_lies, self.nest.targets))
        kernel = Kernel(
            kind=self.choice.kind,
            machine=self.machine,
            width=self.width,
            loops=tuple(loop.extent for loop in self.loops),
            rows=self.rows,
            elements=self.elements,
            targets=targets,
            values=values,
            storage=self.choice.storage,
            fetched_ahead=self.fetched_ahead,
            chains=self.chains,
            rows_per_finish=self._rows_per_finish(),
            chunk=self.chunk,
            tail=self.tail,
            per_lane=tuple(p.buffer.data is None for p in self.pointers) if self.shared else None,
        )
        return Call(kernel, list(self.pointers))

    def _number(self, access: Callable[[Load], Access], number: Literal) -> Access | Literal:
        """A number that looks trained, such as a PReLU's slope, lies among the weights and not in the code.

        Layers that differ only in it then share a kernel, and a retrained model has the same code as before.
        """
        if number.dtype != FLOAT or not _looks_trained(number.value):
            return number
        buffer = Buffer(FLOAT, 1, data=np.frombuffer(number.bits, FLOAT))
        depth = (0,) * len(self.nest.fold.extents) if self.nest.fold else ()
        return access(Load(buffer, FLOAT, 0, (0,) * len(self.nest.extents), depth))

    def _access(
        self, load: Load, pack: bool, depth: Sequence[_Axis] = (), tile: Sequence[_Axis] = ()
    ) -> Access:
        """`load` as the kernel sees it. `tile` is its rows and elements, if they are not those of the results."""
        by_row, by_element = load.stride(self.choice.row_axis), load.stride(self.choice.vector_axis)
        load = replace(load, offset=load.offset + self.first_row * by_row + self.first_element * by_element)
        loops = [_Axis(extent, load.stride(axis) * hop) for extent, axis, hop in self.loops]
        tile = tile or [_Axis(self.rows, by_row), _Axis(self.vectors * self.width, by_element)]
        axes = [*loops, *depth, *tile]
        strides = [stride if extent > 1 else 0 for extent, stride in axes]
        if pack and load.packable:
            storage = self.choice.storage if depth else None  # only a side has a depth and is constant
            buffer, strides = self.weights.packed(load, [axis.extent for axis in axes], strides, storage)
            pointer = Pointer(buffer)
        else:
            buffer = load.buffer if load.buffer.data is None else self.weights.add(load.buffer.data)
            pointer = Pointer(buffer, load.offset, load.shifts)
        number = self.pointers.setdefault(pointer, len(self.pointers))
        *outer, by_row, by_element = strides
        if pack and load.packable and depth and by_element and (ahead := self._bytes_ahead(load)):
            self.fetched_ahead = number, ahead
        return Access(
            number, buffer.dtype, tuple(outer[: len(loops)]), tuple(outer[len(loops) :]), by_row, by_element
        )

    def _bytes_ahead(self, weights: Load) -> int:
        """How far ahead of its loads a product asks for its weights; zero if it does not."""
        can_ask = self.choice.kind == Kind.CONTRACT and not (self.shared or self.machine.wasm)
        if not can_ask or weights.buffer.nbytes <= costs.NEAR_WEIGHTS_BYTES:
            return 0
        uses = self.nest.uses_of(weights)
        if self.weights.are_cached:
            return costs.FETCH_AHEAD_BYTES if uses <= costs.FETCH_AHEAD_USES else 0
        return costs.FETCH_FROM_MEMORY_BYTES if uses <= costs.FETCH_FROM_MEMORY_USES else 0

    def _fold(self, fold: Fold[Load]) -> Fold[Access]:
        """The Fold with its innermost loop taking several terms at a time: one per chain, or a dot's chunk."""
        order, terms = list(range(len(fold.extents))), 1
        if self.choice.kind == Kind.DOT:
            order.append(order.pop(self.choice.dot_axis))
        *outer_extents, innermost = (fold.extents[axis] for axis in order)
        if self.choice.kind == Kind.CONTRACT:
            terms = self.chains = tiling.chain_count(
                self.rows * self.vectors, innermost, self.choice.most_chains
            )
        elif self.choice.kind == Kind.DOT:
            vectors = min(costs.DOT_VECTORS // self.elements, innermost // self.width)
            terms = self.chunk = self.width * max(1, vectors)
        iterations, self.tail = divmod(innermost, terms)

        def access(load: Load, pack: bool = True) -> Access:
            *outer_strides, by_term = (load.depth[axis] for axis in order)
            depth = [
                *map(_Axis, outer_extents, outer_strides),
                _Axis(max(iterations + bool(self.tail), 1), by_term * terms),
                _Axis(self.chains, by_term),
            ]
            if not self.chunk:
                return self._access(load, pack, depth)
            # A dot's vectors run along its terms, and it has a row for each result.
            results = _Axis(self.elements, load.stride(self.choice.vector_axis))
            return self._access(load, pack, depth, [results, _Axis(self.chunk, by_term)])

        number = None if fold.packing else partial(self._number, access)
        (operand,) = rewritten([fold.operand], access, lambda table: access(table, pack=False), None, number)
        return Fold(fold.function, (*outer_extents, iterations), operand, fold.neutral)

    def _rows_per_finish(self) -> int:
        """A long epilogue is looped over a few vectors at a time: enough to overlap, few enough for registers."""
        if self.shared or self.nest.arithmetic <= costs.LIGHT_EPILOGUE_INSTRUCTIONS:
            return self.rows
        divisors = (n for n in range(1, self.rows) if self.rows % n == 0)
        return next((n for n in divisors if n * self.vectors >= costs.EPILOGUE_VECTORS), self.rows)
