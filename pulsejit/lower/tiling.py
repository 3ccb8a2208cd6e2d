"""Choosing, by estimated cycles, which axis of a nest fills the vectors and how results tile the registers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from pulsejit_kernels.language import SLOTS

from pulsejit.artifact import extensions
from pulsejit.artifact.abi import LANES_PER_TILE
from pulsejit.artifact.machine import Machine
from pulsejit.lower import costs
from pulsejit.lower.costs import CALL_CYCLES
from pulsejit.lower.expressions import Fold, Load, Lookup, arithmetic, parts
from pulsejit.lower.statements import Nest
from pulsejit.lower.storage import Storage, storage_of
from pulsejit.passes.narrow.packed import Packing

TRANSPOSED_ROWS = 4  # a tile of this many rows can be loaded along them, and transposed in registers


class Kind(StrEnum):
    SWEEP = "sweep"  # no Fold
    CONTRACT = "contract"  # a sum of products
    REDUCE = "reduce"  # any Fold, with a result in each element of a vector
    DOT = "dot"  # any Fold, with a term in each element of a vector


@dataclass(frozen=True)
class Tiling:
    """A tile is `rows` along one axis of the nest by `elements` along another. None stands for no axis."""

    kind: Kind
    cycles: float
    vector_axis: int | None
    elements: int
    row_axis: int | None = None
    rows: int = 1
    dot_axis: int = 0  # the axis of the Fold along which a dot's vectors run
    storage: Storage | None = None  # of a contraction's weights, if they are narrow
    most_chains: int = SLOTS  # of a contraction's tile, for which there are registers


class _Varies(NamedTuple):
    """Whether a side of a product differs within a tile. Where it does not, one load serves."""

    by_row: bool
    by_element: bool


def choose(nest: Nest, machine: Machine) -> Tiling:
    if nest.fold is None:
        options = [*_sweeps(nest, machine.width)]
    else:
        options = [*_contractions(nest, nest.fold, machine), *_reductions(nest, nest.fold, machine.width)]
    return min(options, key=lambda tiling: tiling.cycles)


def vector_count(elements: int, width: int) -> int:
    return -(-elements // width)


def contiguous(load: Load, axis: int | None) -> bool:
    return load.packable or load.stride(axis) in (0, 1)


def tile_runs(extent: int, tile: int) -> list[tuple[int, int]]:
    """(size, how many) for the whole tiles, then for what is left."""
    return [(size, count) for size, count in ((tile, extent // tile), (extent % tile, 1)) if size and count]


def chain_count(sums: int, depth: int, most: int) -> int:
    """Into how many interleaved chains a tile of so few `sums` splits its depth, to hide the latency of each."""
    wanted = min(most, -(-costs.SUMS_IN_FLIGHT // sums))
    fitting = (n for n in range(wanted, 1, -1) if depth % n == 0 and sums * n <= costs.MOST_CHAINED_SUMS)
    return next(fitting, 1)


def _axes(nest: Nest, besides: int | None = None) -> list[int | None]:
    """The axes that a tile may run along; None alone if there is none."""
    return [axis for axis in range(len(nest.extents)) if axis != besides] or [None]


def _load_cycles(stride: int, elements: int, transposed: bool = False) -> float:
    """For one vector whose elements are `stride` apart."""
    plain = 1 / costs.LOADS_PER_CYCLE
    if stride in (0, 1) or elements == 1:
        return plain
    if abs(stride) <= 2:
        return costs.SHUFFLED_LOAD_CYCLES
    return plain + elements / costs.TRANSPOSED_ELEMENTS_PER_CYCLE if transposed else elements


def _pointwise_cycles(nest: Nest, axis: int | None, width: int, row_axis: int | None = None) -> float:
    """For all that a nest does outside its Fold. What is contiguous along `row_axis` is transposed by the tile."""
    extent = nest.extent(axis)
    elements = min(width, extent)
    cycles = nest.arithmetic / costs.INSTRUCTIONS_PER_CYCLE
    for part in nest.outer_parts:
        if isinstance(part, Load):
            cycles += _load_cycles(
                0 if part.packable else part.stride(axis), elements, part.stride(row_axis) == 1
            )
        elif isinstance(part, Lookup):
            if any(isinstance(index, Load) and index.stride(axis) for index in parts([part.index])):
                cycles += costs.LOOKUP_CYCLES * elements
            else:  # one index serves the whole vector
                cycles += costs.LOOKUP_CYCLES + _load_cycles(part.table.stride(axis), elements)
    scattered = costs.SCATTERED_STORE_CYCLES * elements
    cycles += sum(costs.STORE_CYCLES if target.stride(axis) == 1 else scattered for target in nest.targets)
    return cycles * vector_count(extent, width) * nest.size / extent


def _even_tile(extent: int, width: int, most: int) -> int:
    """Elements per tile, of up to `most` vectors, leaving no remainder where that is possible."""
    if extent <= most * width:
        return extent
    even = (vectors for vectors in range(most, 1, -1) if extent % (vectors * width) == 0)
    return width * next(even, min(most, costs.UNEVEN_TILE_VECTORS))


def _sweeps(nest: Nest, width: int) -> Iterator[Tiling]:
    if nest.arithmetic > costs.HEAVY_MAP_INSTRUCTIONS:
        least_vectors = most_vectors = costs.HEAVY_MAP_VECTORS
    else:
        least_vectors, most_vectors = costs.LIGHT_MAP_VECTORS, costs.MOST_VECTORS
    for axis in _axes(nest):
        extent = nest.extent(axis)
        elements = _even_tile(extent, width, most_vectors)
        others = [other for other in range(len(nest.extents)) if other != axis]
        longest = max(others, key=nest.extent, default=None)
        wanted = max(1, least_vectors // vector_count(elements, width))
        rows = next(n for n in range(wanted, 0, -1) if nest.extent(longest) % n == 0)
        yield Tiling(
            Kind.SWEEP, CALL_CYCLES + _pointwise_cycles(nest, axis, width), axis, elements, longest, rows
        )
        for row_axis in others:
            transposed = any(load.stride(row_axis) == 1 and not contiguous(load, axis) for load in nest.loads)
            if transposed and min(extent, nest.extents[row_axis]) >= TRANSPOSED_ROWS:
                cycles = CALL_CYCLES + _pointwise_cycles(nest, axis, width, row_axis)
                yield Tiling(Kind.SWEEP, cycles, axis, min(extent, width), row_axis, TRANSPOSED_ROWS)


@lru_cache(maxsize=8192)
def _best_tile(
    rows: int, vectors: int, depth: int, sides: tuple[_Varies, ...],
    far: _Varies | None, narrowing: float, registers: int, loads_first: bool,
) -> tuple[float, int, int, int]:  # fmt: skip
    """The cycles for a product of `rows` by `vectors`, and the rows, vectors and most chains of its best tile.

    `far` describes the side, if there is one, whose weights are too large for the nearest cache. They are stored
    in the share `narrowing` of their bytes. `loads_first` is for WebAssembly: V8 does all of an iteration's loads
    before its arithmetic, so each of them needs a register of its own.
    """
    far_cycles = costs.FAR_WEIGHTS_CYCLES * narrowing
    used_once = far is not None and far.by_row and far.by_element

    def load_count(height: int, span: int) -> int:
        return sum((height if side.by_row else 1) * (span if side.by_element else 1) for side in sides)

    def most_chains(height: int, span: int) -> int:
        return registers // (height * span + load_count(height, span)) if loads_first else SLOTS

    def tile_cycles(height: int, span: int) -> float:
        """For one tile of `height` rows by `span` vectors."""
        sums, loads = height * span, load_count(height, span)
        chains = chain_count(sums, depth, most_chains(height, span))
        # Each term is bound by its multiply-adds, by its loads, or by waiting for the term before.
        term = max(
            sums / costs.MULTIPLY_ADDS_PER_CYCLE,
            loads / costs.LOADS_PER_CYCLE,
            costs.MULTIPLY_ADD_CYCLES / chains,
        )
        term = term + costs.LOAD_PRESSURE_CYCLES * loads + costs.ITERATION_CYCLES / chains
        # Or by the arrival of far weights, unless further tiles of rows find them in the cache.
        if used_once:
            term = max(term, far_cycles * span * height)
        elif far and height == rows:
            term = max(term, far_cycles * span)
        if sums * chains <= costs.SUMS_IN_FLIGHT:
            term += costs.FEW_SUMS_CYCLES
        return depth * term + sums * chains / costs.MULTIPLY_ADDS_PER_CYCLE + costs.TILE_CYCLES

    def total_cycles(height: int, span: int) -> float:
        regions = product(tile_runs(rows, height), tile_runs(vectors, span))
        cycles = sum(
            down * across * tile_cycles(high, wide) + CALL_CYCLES for (high, down), (wide, across) in regions
        )
        if far and not used_once and rows % height:
            cycles += costs.SECOND_PASS_CYCLES * depth * vectors
        return cycles

    def fits(height: int, span: int) -> bool:
        operands = (span if height > 1 else 1) + 1
        return height * span <= min(registers - operands, SLOTS) and most_chains(height, span) > 0

    return min(
        (total_cycles(height, span), height, span, most_chains(height, span))
        for height in range(1, min(rows, costs.MOST_ROWS) + 1)
        for span in range(
            1, min(vectors, costs.MOST_VECTORS_ALONE if height == 1 else costs.MOST_VECTORS) + 1
        )
        if fits(height, span)
    )


def _narrow_storage(nest: Nest, fold: Fold[Load], axis: int, machine: Machine) -> Storage | None:
    """For weights that fill the vectors along `axis`, and are used so seldom that fetching them is the bound."""
    weights = [side for side in nest.sides if side.packable]
    if len(weights) != 1 or not weights[0].stride(axis) or fold.packing not in (None, Packing.INT16):
        return None
    uses = nest.uses_of(weights[0])
    buffer = weights[0].buffer
    return storage_of(buffer, machine) if costs.narrow_weights_pay(buffer.nbytes, uses) else None


def _free_registers(fold: Fold[Load], machine: Machine) -> int:
    """Without VNNI, a product of int16 takes two instructions, with a register between them."""
    takes_two = fold.packing == Packing.INT16 and not extensions.byte_dot_width(machine)
    return machine.registers - takes_two


def _contractions(nest: Nest, fold: Fold[Load], machine: Machine) -> Iterator[Tiling]:
    sides, depth = nest.sides, math.prod(fold.extents)
    far_sides = [side.packable and side.buffer.nbytes > costs.NEAR_WEIGHTS_BYTES for side in sides]
    if fold.scale and fold.scale.depth[-1]:  # its runs have one term each
        return
    for axis, extent in enumerate(nest.extents if sides else ()):
        if not all(contiguous(side, axis) for side in sides):
            continue
        epilogue = _pointwise_cycles(nest, axis, machine.width)
        vectors = vector_count(extent, machine.width)
        unaligned = any(side.stride(axis) and not side.packable for side in sides)
        storage, registers = _narrow_storage(nest, fold, axis, machine), _free_registers(fold, machine)
        narrowing = storage.dtype.itemsize / fold.dtype.itemsize if storage else 1
        for row_axis in _axes(nest, besides=axis):
            rows = nest.extent(row_axis)
            varies = tuple(_Varies(side.stride(row_axis) != 0, side.stride(axis) != 0) for side in sides)
            far = next((side for side, is_far in zip(varies, far_sides) if is_far), None)
            cycles, height, span, chains = _best_tile(
                rows, vectors, depth, varies, far, narrowing, registers, loads_first=machine.wasm
            )
            repeats = nest.size / rows / extent  # along the other axes, within the same call
            cycles = (cycles - CALL_CYCLES) * repeats * (costs.UNALIGNED_FACTOR if unaligned else 1)
            elements = min(span * machine.width, extent)
            cycles = cycles + CALL_CYCLES + epilogue
            yield Tiling(
                Kind.CONTRACT, cycles, axis, elements, row_axis, height, storage=storage, most_chains=chains
            )


def _reductions(nest: Nest, fold: Fold[Load], width: int) -> Iterator[Tiling]:
    inside = [part for part in parts([fold.operand]) if isinstance(part, Load) and not part.packable]
    work = costs.COMBINE_CYCLES + arithmetic([fold.operand]) / costs.INSTRUCTIONS_PER_CYCLE
    depth = math.prod(fold.extents)
    for axis in _axes(nest):
        extent = nest.extent(axis)
        rest, repeats = CALL_CYCLES + _pointwise_cycles(nest, axis, width), nest.size / extent
        elements = _even_tile(extent, width, costs.MOST_VECTORS)
        term = work + sum(_load_cycles(load.stride(axis), min(width, extent)) for load in inside)
        term = max(
            term, costs.MULTIPLY_ADD_CYCLES / vector_count(elements, width)
        )  # it waits for the one before
        yield Tiling(Kind.REDUCE, rest + repeats * vector_count(extent, width) * depth * term, axis, elements)
        # A dot finishes only a few results at a time, however wide the vectors are.
        results = extent if extent <= costs.MOST_VECTORS else costs.DOT_VECTORS
        rest *= max(1, width / costs.DOT_VECTORS)
        for dot_axis, length in enumerate(fold.extents):
            term = work + sum(_load_cycles(load.depth[dot_axis], min(width, length)) for load in inside)
            each = depth / length * vector_count(length, width) * term + costs.ACROSS_VECTOR_CYCLES
            yield Tiling(Kind.DOT, rest + nest.size * each, axis, results, dot_axis=dot_axis)


def for_lanes(nest: Nest, alone: Tiling, machine: Machine) -> Tiling:
    """The tiling of a product that the lanes of a pool share, each as one row, from its tiling for one stream."""
    assert nest.fold
    extent = nest.extent(alone.vector_axis)
    vectors, depth = vector_count(extent, machine.width), math.prod(nest.fold.extents)

    def cycles(span: int) -> float:
        total = 0.0
        for size, count in tile_runs(vectors, span):
            term = max(size * LANES_PER_TILE / costs.MULTIPLY_ADDS_PER_CYCLE, costs.SHARED_LEAST_CYCLES)
            total += count * (term + costs.SHARED_ITERATION_CYCLES) * depth + CALL_CYCLES
        return total

    # Each vector of a row takes a register for its weights, and one for the sum of each lane.
    most = (_free_registers(nest.fold, machine) - 1) // (LANES_PER_TILE + 1)
    span = min(range(1, most + 1), key=cycles)
    elements = min(extent, span * machine.width)
    return Tiling(Kind.CONTRACT, 0, alone.vector_axis, elements, None, LANES_PER_TILE, storage=alone.storage)
