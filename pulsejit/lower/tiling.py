"""Choosing, by estimated cycles, which axis of a nest fills the vectors and how results tile the registers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from pulsejit.artifact.abi import LANES_PER_TILE
from pulsejit.artifact.machine import Machine
from pulsejit.lower.expressions import Fold, Load, Lookup, arithmetic, parts
from pulsejit.lower.steps import Nest

TILE_SLOTS = 32  # as many accumulators as the contraction kernel has
_IN_FLIGHT = 8  # independent multiply-adds that keep the units busy: two pipes, four cycles
_CALL = 12.0
_STREAMING = 1.3  # cycles per vector of weights that come from a far cache
_HEAVY = 12  # arithmetic past which latency, not memory, bounds a map
_CACHED_BYTES = 16 << 10

_Shape = tuple[bool, bool]  # whether a side of a product varies by row, and by lane


@dataclass(frozen=True)
class Tiling:
    """A tile has `rows` steps of the `row` axis by `lanes` of the `lane` axis; an axis may be None."""

    kernel: str  # "sweep", "contract", "reduce", or "dot": a reduction whose vectors run along `across`
    cost: float
    lane: int | None
    lanes: int
    row: int | None = None
    rows: int = 1
    across: int = 0


def vector_count(lanes: int, width: int) -> int:
    return -(-lanes // width)


def _axes(nest: Nest, besides: int | None = None) -> list[int | None]:
    """The axes that a tile may run along; None alone if there is none."""
    return [axis for axis in range(len(nest.extents)) if axis != besides] or [None]


def _extent(extents: Sequence[int], axis: int | None) -> int:
    return 1 if axis is None else extents[axis]


def stride(load: Load, axis: int | None) -> int:
    return 0 if axis is None else load.strides[axis]


def contiguous(load: Load, axis: int | None) -> bool:
    return load.packable or stride(load, axis) in (0, 1)


def _access(step: int, lanes: int, by_tile: bool = False) -> float:
    """Cycles to move one vector whose elements are `step` apart."""
    if step in (0, 1) or lanes == 1:
        return 0.5
    if abs(step) <= 2:
        return 1.5
    return 0.5 + lanes / 4 if by_tile else lanes


def _pointwise(nest: Nest, lane: int | None, width: int, row: int | None = None) -> float:
    """Cycles for all that a nest does outside its Fold. Along `row`, loads are transposed by the tile."""
    extent = _extent(nest.extents, lane)
    lanes = min(width, extent)
    cycles = arithmetic(nest.values) / 2.5
    for part in parts(nest.values, folded=False):
        if isinstance(part, Load):
            cycles += _access(0 if part.packable else stride(part, lane), lanes, stride(part, row) == 1)
        elif isinstance(part, Lookup):
            scattered = any(isinstance(p, Load) and stride(p, lane) for p in parts([part.index]))
            cycles += 2 * lanes if scattered else 2 + _access(stride(part.table, lane), lanes)
    cycles += sum(1 if stride(target, lane) == 1 else 1.5 * lanes for target in nest.targets)
    return cycles * vector_count(extent, width) * nest.size / extent


def _even_tile(extent: int, width: int, most: int) -> int:
    """Lanes per tile, of up to `most` vectors, leaving no remainder where that is possible."""
    if extent <= most * width:
        return extent
    return width * next((n for n in range(most, 1, -1) if extent % (n * width) == 0), min(most, 4))


def _sweeps(nest: Nest, width: int) -> Iterator[Tiling]:
    axes = range(len(nest.extents))
    heavy = arithmetic(nest.values) > _HEAVY
    for lane in _axes(nest):
        extent = _extent(nest.extents, lane)
        lanes = _even_tile(extent, width, 4 if heavy else 6)
        others = [axis for axis in axes if axis != lane]
        row = max(others, key=nest.extents.__getitem__, default=None)
        wanted = max(1, (4 if heavy else 2) // vector_count(lanes, width))
        rows = next(n for n in range(wanted, 0, -1) if _extent(nest.extents, row) % n == 0)
        yield Tiling("sweep", _CALL + _pointwise(nest, lane, width), lane, lanes, row, rows)
        for row in others:
            transposed = any(stride(load, row) == 1 and not contiguous(load, lane) for load in nest.loads)
            if transposed and min(extent, nest.extents[row]) >= 4:
                cost = _CALL + _pointwise(nest, lane, width, row)
                yield Tiling("sweep", cost, lane, min(extent, width), row, 4)


@lru_cache(maxsize=8192)
def _best_tile(
    rows: int, vectors: int, depth: int, shapes: tuple[_Shape, ...], streamed: _Shape | None, registers: int
) -> tuple[float, int, int]:
    """Cycles, rows and vectors for a product of `rows` by `vectors`.

    `shapes` has each side's, and `streamed` that of weights too large for the nearest cache.
    """
    used_once = streamed == (True, True)

    def cycles(height: int, span: int) -> float:
        """For one tile of `height` rows by `span` vectors."""
        sums = height * span
        fetched = sum((height if by_row else 1) * (span if by_lane else 1) for by_row, by_lane in shapes)
        chains = chain_count(sums, depth)
        # A step of depth is bound by its multiply-adds, its loads, their latency, or the weights' arrival.
        step = max(sums / 2, fetched / 2, _IN_FLIGHT / 2 / chains) + 0.08 * fetched + 0.3 / chains
        far_rows = height if used_once else bool(streamed) and height == rows
        step = max(step, _STREAMING * span * far_rows)
        return depth * (step + 0.25 * (sums * chains <= _IN_FLIGHT)) + sums * chains / 2 + 6

    def total(height: int, span: int) -> float:
        regions = product(tile_runs(rows, height), tile_runs(vectors, span))
        tiled = sum(down * across * cycles(high, wide) + _CALL for (high, down), (wide, across) in regions)
        # A last, shorter run of rows walks the weights once more.
        again = bool(streamed) and not used_once and rows % height != 0
        return tiled + 0.7 * depth * vectors * again

    def fits(height: int, span: int) -> bool:
        operands = (span if height > 1 else 1) + 1
        return height * span <= min(registers - operands, TILE_SLOTS)

    return min(
        (total(height, span), height, span)
        for height in range(1, min(rows, 16) + 1)
        for span in range(1, min(vectors, 12 if height == 1 else 6) + 1)
        if fits(height, span)
    )


def tile_runs(extent: int, tile: int) -> list[tuple[int, int]]:
    """(size, how many) for the whole tiles, then for what is left."""
    return [(size, count) for size, count in ((tile, extent // tile), (extent % tile, 1)) if size and count]


def chain_count(accumulators: int, depth: int) -> int:
    """Into how many interleaved sums a small tile splits its depth, to hide the latency of each."""
    wanted = -(-_IN_FLIGHT // accumulators)
    return next(n for n in range(wanted, 0, -1) if depth % n == 0 and (n == 1 or accumulators * n <= 12))


def _far(side: Load) -> bool:
    return side.packable and side.buffer.size * side.dtype.itemsize > _CACHED_BYTES


def _contractions(nest: Nest, fold: Fold, machine: Machine) -> Iterator[Tiling]:
    sides, axes = nest.sides, range(len(nest.extents))
    depth = math.prod(fold.extents)
    for lane in axes if sides else ():
        if not all(contiguous(side, lane) for side in sides):
            continue
        rest = _pointwise(nest, lane, machine.width)
        vectors = vector_count(nest.extents[lane], machine.width)
        for row in _axes(nest, besides=lane):
            shapes = tuple((stride(side, row) != 0, stride(side, lane) != 0) for side in sides)
            rows = _extent(nest.extents, row)
            streamed = next((shape for shape, side in zip(shapes, sides) if _far(side)), None)
            cycles, height, span = _best_tile(rows, vectors, depth, shapes, streamed, machine.registers)
            repeats = nest.size / rows / nest.extents[lane]
            # Vectors of weights are aligned; vectors of activations may straddle cache lines.
            straddle = 1.04 if any(stride(side, lane) and not side.packable for side in sides) else 1
            cost = (cycles - _CALL) * repeats * straddle + _CALL + rest
            yield Tiling("contract", cost, lane, min(span * machine.width, nest.extents[lane]), row, height)


def _reductions(nest: Nest, fold: Fold, width: int) -> Iterator[Tiling]:
    inside = [part for part in parts([fold.operand]) if isinstance(part, Load) and not part.packable]
    work = 0.5 + arithmetic([fold.operand]) / 2.5
    depth = math.prod(fold.extents)
    for lane in _axes(nest):
        extent = _extent(nest.extents, lane)
        rest, repeats = _CALL + _pointwise(nest, lane, width), nest.size / extent
        lanes = _even_tile(extent, width, 6)
        each = work + sum(_access(stride(load, lane), min(width, extent)) for load in inside)
        each = max(each, 4 / vector_count(lanes, width))
        yield Tiling("reduce", rest + repeats * vector_count(extent, width) * depth * each, lane, lanes)
        for across, length in enumerate(fold.extents):
            each = work + sum(_access(load.depth[across], min(width, length)) for load in inside)
            cycles = depth / length * vector_count(length, width) * each + 5
            lanes = extent if extent <= 6 else 4
            yield Tiling("dot", rest * max(1, width / 4) + nest.size * cycles, lane, lanes, across=across)


def choose(nest: Nest, machine: Machine) -> Tiling:
    if nest.fold is None:
        return min(_sweeps(nest, machine.width), key=lambda tiling: tiling.cost)
    options = [*_contractions(nest, nest.fold, machine), *_reductions(nest, nest.fold, machine.width)]
    return min(options, key=lambda tiling: tiling.cost)


def for_seats(nest: Nest, tiling: Tiling, machine: Machine) -> Tiling:
    """The tiling of a product whose rows are different streams."""
    assert tiling.lane is not None and nest.fold
    extent = nest.extents[tiling.lane]
    vectors, depth = vector_count(extent, machine.width), math.prod(nest.fold.extents)
    most = (machine.registers - 1) // (LANES_PER_TILE + 1)

    def cycles(v: int) -> float:
        return sum(n * (max(size * 2, 4.5) + 0.5) * depth + _CALL for size, n in tile_runs(vectors, v))

    best = min(range(1, most + 1), key=cycles)
    return Tiling("contract", 0, tiling.lane, min(extent, best * machine.width), None, LANES_PER_TILE)
