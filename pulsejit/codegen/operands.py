"""What the operand functions of a kernel share: finding their tile's addresses from the loops' counters."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import ir

from pulsejit.codegen.library import I64, POINTER, VOID, define
from pulsejit.codegen.tiles import Locate, Tile, stored_type
from pulsejit.lower.calls import Kernel
from pulsejit.lower.expressions import Load

LOOPS = 3  # as many as a library nest has over tiles, and over depth


def loop_sizes(extents: Sequence[int]) -> list[int]:
    """Three loops. Any further outer ones are flattened into the first."""
    padded = [1] * LOOPS + list(extents)
    return [math.prod(padded[: 1 - LOOPS]), *padded[1 - LOOPS :]]


def loop_indices(b: ir.IRBuilder, counters: Sequence[Any], extents: Sequence[int]) -> list[Any]:
    """The index of each of `extents`, from the counters of `loop_sizes(extents)`."""
    flat = counters[0]
    outer: list[Any] = []
    for extent in extents[1 : 1 - LOOPS][::-1]:
        outer.insert(0, b.urem(flat, I64(extent)))
        flat = b.udiv(flat, I64(extent))
    return [flat, *outer, *counters[1:]][-len(extents) :] if extents else []


def moved(b: ir.IRBuilder, pointer: Any, load: Load, index: Any, stride: int) -> Any:
    if not stride:
        return pointer
    return b.gep(pointer, [b.mul(index, I64(stride), flags=["nsw"])], source_etype=stored_type(load.dtype))


class Operands:
    """Each function's `table` has the kernel's `pointers`; in a pool, a row of them per seat."""

    def __init__(self, module: ir.Module, kernel: Kernel, pointers: int) -> None:
        self.module, self.kernel, self.pointers = module, kernel, pointers
        self.loops = (*kernel.loops, 0) if kernel.pooled else kernel.loops  # the last walks the seats

    def start(
        self, name: str, arguments: list[Any], result: Any = VOID
    ) -> tuple[ir.IRBuilder, Sequence[Any]]:
        b = define(self.module, name, result, arguments, "alwaysinline")
        return b, b.function.args

    def _differs_by_seat(self, load: Load) -> bool:
        return bool(self.kernel.per_seat and self.kernel.per_seat[load.buffer])

    def corner(
        self, b: ir.IRBuilder, table: Any, load: Load, indices: Sequence[Any], depth: Sequence[Any], row: Any
    ) -> Any:
        """The address of `load` at the tile's corner. In a pool, `row` picks the seat."""
        slot = I64(load.buffer)
        if self._differs_by_seat(load):
            seat = b.add(b.mul(indices[-1], I64(self.kernel.rows)), row)
            slot = b.add(b.mul(seat, I64(self.pointers)), slot)
        pointer = b.load(b.gep(table, [slot], source_etype=POINTER), typ=POINTER)
        for index, stride in (*zip(indices, load.strides[:-2]), *zip(depth, load.depth)):
            pointer = moved(b, pointer, load, index, stride)
        return pointer

    def locator(
        self,
        b: ir.IRBuilder,
        table: Any,
        counters: Sequence[Any],
        depth: Sequence[Any] = (),
        first_row: Any = None,
    ) -> Locate:
        indices = loop_indices(b, counters, self.loops)

        @cache
        def locate(load: Load, seat: int) -> Any:
            pointer = self.corner(b, table, load, indices, depth, I64(seat))
            return pointer if first_row is None else moved(b, pointer, load, first_row, load.strides[-2])

        return lambda load, row: locate(load, row if self._differs_by_seat(load) else 0)

    def store_all(self, tile: Tile, folded: Sequence[Any] = ()) -> ir.Function:
        """End a function by computing and storing the kernel's values."""
        for target, value in zip(self.kernel.targets, tile.evaluate(self.kernel.values, folded)):
            tile.store(target, value)
        tile.builder.ret_void()
        return tile.builder.function
