"""One native function per distinct kernel: a library loop nest, its constant sizes, and its operand functions."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import ir

from pulsejit.link.arithmetic import Bundle, element_type
from pulsejit.link.library import I8, I32, I64, POINTER, VOID, call_kernel, define, stack
from pulsejit.link.tiles import Locate, Tile, shuffle, splat, stored_type
from pulsejit.lower.calls import Kernel
from pulsejit.lower.expressions import Fold, Load, fold_in

_LOOPS = 3  # as many as a library nest has over tiles, and over depth
_TOTALS_BYTES = 128  # per accumulator of a reduction: 16 float64


def _sizes(extents: Sequence[int]) -> list[int]:
    """Three loops. Any further outer ones are flattened into the first."""
    padded = [1] * _LOOPS + list(extents)
    return [math.prod(padded[: 1 - _LOOPS]), *padded[1 - _LOOPS :]]


def _indices(builder: ir.IRBuilder, counters: Sequence[Any], extents: Sequence[int]) -> list[Any]:
    """The index of each of `extents`, from the counters of `_sizes(extents)`."""
    flat = counters[0]
    outer: list[Any] = []
    for extent in extents[1 : 1 - _LOOPS][::-1]:
        outer.insert(0, builder.urem(flat, I64(extent)))
        flat = builder.udiv(flat, I64(extent))
    return [flat, *outer, *counters[1:]][-len(extents) :] if extents else []


class Specialiser:
    """Builds `kernel(pointers...)`, or for a pool `kernel(table, tiles)` with a row of pointers per seat."""

    def __init__(self, module: ir.Module, kernel: Kernel, pointers: int, inline: bool) -> None:
        self.module, self.kernel, self.pointers = module, kernel, pointers
        self.pooled = kernel.per_seat is not None
        self.loops = (*kernel.loops, 0) if self.pooled else kernel.loops  # the last walks the seats
        arguments = [POINTER, I64] if self.pooled else [POINTER] * pointers
        builder = define(module, kernel.kind, VOID, arguments, "alwaysinline" if inline else "noinline")
        self.function = builder.function
        sizes: list[Any] = _sizes(self.loops)
        if self.pooled:
            table, sizes[-1] = self.function.args
        else:
            table = stack(builder, POINTER, pointers)
            for slot, pointer in enumerate(self.function.args):
                builder.store(pointer, builder.gep(table, [I64(slot)], source_etype=POINTER))
        fold = fold_in(kernel.values)
        if fold is None:
            call_kernel(builder, "sweep", table, self._sweep(), *sizes)
        elif kernel.kind == "contract":
            vectors = -(-kernel.lanes // kernel.width)
            operands = [
                *(self._side(side, fold) for side in fold.operand.operands),
                self._finish_product(vectors),
            ]
            tile = (kernel.rows, vectors, kernel.chains, kernel.group)
            call_kernel(builder, "contract", table, *operands, *sizes, *_sizes(fold.extents), *tile)
        else:
            totals, operands = self._reduction(builder, fold)
            call_kernel(builder, "reduce", table, totals, *operands, *sizes, *_sizes(fold.extents))
        builder.ret_void()

    def _operand(
        self, name: str, arguments: list[Any], result: Any = VOID
    ) -> tuple[ir.IRBuilder, Sequence[Any]]:
        builder = define(self.module, name, result, arguments, "alwaysinline")
        return builder, builder.function.args

    def _base(
        self, b: ir.IRBuilder, table: Any, load: Load, indices: Sequence[Any], depth: Sequence[Any], row: Any
    ) -> Any:
        """The address of `load` at the tile's corner. In a pool, `row` picks the seat."""
        slot = I64(load.buffer)
        if self.kernel.per_seat and self.kernel.per_seat[load.buffer]:
            seat = b.add(b.mul(indices[-1], I64(self.kernel.rows)), row)
            slot = b.add(b.mul(seat, I64(self.pointers)), slot)
        pointer = b.load(b.gep(table, [slot], source_etype=POINTER), typ=POINTER)
        for index, stride in (*zip(indices, load.strides[:-2]), *zip(depth, load.depth)):
            pointer = _moved(b, pointer, load, index, stride)
        return pointer

    def _locator(
        self,
        b: ir.IRBuilder,
        table: Any,
        counters: Sequence[Any],
        depth: Sequence[Any] = (),
        first_row: Any = None,
    ) -> Locate:
        indices = _indices(b, counters, self.loops)

        @cache
        def locate(load: Load, seat: int) -> Any:
            pointer = self._base(b, table, load, indices, depth, I64(seat))
            return pointer if first_row is None else _moved(b, pointer, load, first_row, load.strides[-2])

        per_seat = self.kernel.per_seat
        return lambda load, row: locate(load, row if per_seat and per_seat[load.buffer] else 0)

    def _store_all(self, tile: Tile, folded: Sequence[Any] = ()) -> Any:
        for target, value in zip(self.kernel.targets, tile.evaluate(self.kernel.values, folded)):
            tile.store(target, value)
        tile.builder.ret_void()
        return tile.builder.function

    def _sweep(self) -> Any:
        b, (table, *counters) = self._operand("tile", [POINTER, *[I64] * _LOOPS])
        kernel = self.kernel
        return self._store_all(
            Tile(b, kernel.width, kernel.rows, kernel.lanes, self._locator(b, table, counters))
        )

    def _side(self, load: Load, fold: Fold) -> Any:
        width = self.kernel.width
        vector = ir.VectorType(ir.FloatType(), width)
        b, (table, *counters, chain, row, column) = self._operand("side", [POINTER, *[I64] * 9], vector)
        depth = _indices(b, counters[_LOOPS:], fold.extents)
        pointer = self._base(b, table, load, _indices(b, counters[:_LOOPS], self.loops), depth, row)
        by_row, by_lane = load.strides[-2:]
        for index, stride in ((chain, load.depth[-1]), (row, by_row), (column, by_lane * width)):
            pointer = _moved(b, pointer, load, index, stride)
        value = b.load(pointer, typ=vector if by_lane else vector.element, align=4)
        b.ret(value if by_lane else splat(b, value, width))
        return b.function

    def _finish_product(self, vectors: int) -> Any:
        kernel = self.kernel
        b, (table, *counters, first_row, sums) = self._operand("finish", [POINTER, *[I64] * 4, POINTER])
        tile = Tile(
            b, kernel.width, kernel.group, kernel.lanes, self._locator(b, table, counters, (), first_row)
        )
        vector = ir.VectorType(ir.FloatType(), kernel.width)
        first = b.gep(sums, [b.mul(first_row, I64(vectors))], source_etype=vector)
        slots = (b.gep(first, [I64(slot)], source_etype=vector) for slot in range(len(tile.places)))
        return self._store_all(tile, [b.load(slot, typ=vector, align=16) for slot in slots])

    def _reduction(self, builder: ir.IRBuilder, fold: Fold) -> tuple[Any, list[Any]]:
        """The accumulators, and the start, combine, remainder and finish functions that work on them."""
        kernel, width = self.kernel, self.kernel.width
        # A dot has a row of accumulators per result, and sums across their lanes at the end.
        rows, lanes = (kernel.lanes, kernel.chunk) if kernel.kind == "dot" else (1, kernel.lanes)
        vector = ir.VectorType(element_type(fold.dtype), width)

        def slot(b: ir.IRBuilder, totals: Any, row: int, at: int) -> Any:
            return b.gep(
                totals, [I64((row * -(-lanes // width) + at // width) * _TOTALS_BYTES)], source_etype=I8
            )

        def read(tile: Tile, totals: Any) -> Bundle:
            b = tile.builder
            vectors = [b.load(slot(b, totals, row, at), typ=vector, align=1) for row, at, _ in tile.places]
            return Bundle(tile.m, fold.dtype, vectors)

        def write(tile: Tile, totals: Any, value: Bundle) -> Any:
            for (row, at, _), part in zip(tile.places, value.vectors):
                tile.builder.store(part, slot(tile.builder, totals, row, at), 1)
            tile.builder.ret_void()
            return tile.builder.function

        def combine(count: int) -> Any:
            b, (table, totals, *counters) = self._operand("combine", [POINTER, POINTER, *[I64] * 6])
            depth = _indices(b, counters[_LOOPS:], fold.extents)
            tile = Tile(b, width, rows, count, self._locator(b, table, counters[:_LOOPS], depth))
            if not count:
                return write(tile, totals, Bundle(tile.m, fold.dtype, []))
            (term,) = tile.evaluate([fold.operand])
            if kernel.kind == "dot" and count % width:
                idle = tile.m.constant(fold.neutral.value, fold.dtype).vectors[0]
                picks = (
                    [lane + width * (lane >= real) for lane in range(width)] for _, _, real in tile.places
                )
                term = Bundle(
                    tile.m, fold.dtype, [shuffle(b, v, idle, p) for v, p in zip(term.vectors, picks)]
                )
            return write(tile, totals, tile.m.apply(fold.function, read(tile, totals), term))

        b, (totals,) = self._operand("start", [POINTER])
        tile = Tile(b, width, rows, lanes, lambda load, row: None)
        start = write(tile, totals, tile.m.constant(fold.neutral.value, fold.dtype))

        b, (table, totals, *counters) = self._operand("finish", [POINTER, POINTER, *[I64] * _LOOPS])
        locate = self._locator(b, table, counters)
        sums = read(Tile(b, width, rows, lanes, locate), totals).vectors
        if kernel.kind == "dot":
            sums = _across_lanes(Tile(b, width, 1, 1, locate), fold, sums, rows)
        finish = self._store_all(Tile(b, width, 1, kernel.lanes, locate), sums)
        memory = stack(builder, I8, len(tile.places) * _TOTALS_BYTES)
        return memory, [start, combine(lanes), combine(kernel.tail), finish]


def _moved(b: ir.IRBuilder, pointer: Any, load: Load, index: Any, stride: int) -> Any:
    if not stride:
        return pointer
    return b.gep(pointer, [b.mul(index, I64(stride), flags=["nsw"])], source_etype=stored_type(load.dtype))


def _across_lanes(tile: Tile, fold: Fold, vectors: Sequence[Any], rows: int) -> list[Any]:
    """Combine each row's accumulators into one lane of the result, by halves."""
    b, width, each = tile.builder, tile.width, len(vectors) // rows

    def combined(x: Any, y: Any) -> Any:
        return tile.m.apply(
            fold.function, Bundle(tile.m, fold.dtype, [x]), Bundle(tile.m, fold.dtype, [y])
        ).vectors[0]

    results = [vectors[0].type(None) for _ in range(0, rows, width)]
    for row in range(rows):
        total, *others = vectors[row * each : (row + 1) * each]
        for other in others:
            total = combined(total, other)
        half = width // 2
        while half:
            total = combined(total, shuffle(b, total, None, (lane ^ half for lane in range(width))))
            half //= 2
        results[row // width] = b.insert_element(
            results[row // width], b.extract_element(total, I32(0)), I32(row % width)
        )
    return results
