"""What the operand functions of a kernel share: finding their tile's addresses from the loops' counters."""

import math
from collections.abc import Sequence
from functools import cache

from llvmlite import ir

from pulsejit.artifact.machine import WEB
from pulsejit.codegen.library import I64, POINTER, VOID, declare, define, pointer_slot
from pulsejit.codegen.tiles import Locate, Tile, stored_type
from pulsejit.lower.calls import Kernel
from pulsejit.lower.expressions import Access

LOOPS = 3  # as many as a library nest has over tiles, and over depth


def loop_sizes(extents: Sequence[int]) -> list[int]:
    """Exactly three loops: [2, 3, 4, 5] gives [6, 4, 5], and [7] gives [1, 1, 7]."""
    *outer, middle, inner = [1, 1, *extents]
    return [math.prod(outer), middle, inner]


def loop_indices(b: ir.IRBuilder, counters: Sequence[ir.Value], extents: Sequence[int]) -> list[ir.Value]:
    """The index of each of `extents`, from the counters of `loop_sizes(extents)`."""
    flattened, middle, inner = counters
    indices = [middle, inner]
    for extent in reversed(extents[1:-2]):
        indices.insert(0, b.urem(flattened, I64(extent)))
        flattened = b.udiv(flattened, I64(extent))
    return [flattened, *indices][-len(extents) :] if extents else []


def moved(b: ir.IRBuilder, pointer: ir.Value, access: Access, index: ir.Value, stride: int) -> ir.Value:
    if not stride:
        return pointer
    offset = b.mul(index, I64(stride), flags=["nsw"])
    return b.gep(pointer, [offset], inbounds=True, source_etype=stored_type(access.dtype))


def _as_base(b: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """The same address; for WebAssembly, as one that LLVM's loop passes cannot see into.

    A WebAssembly load takes a constant offset only if the sum is known not to wrap. LLVM forgets that when it
    rewrites a loop's addresses, and then spends an addition on each load. This way it rewrites only the base.
    """
    if b.module.triple != WEB:
        return pointer
    return b.call(declare(b.module, "llvm.strip.invariant.group.p0", POINTER, [POINTER]), [pointer])


class Operands:
    """Each function's `table` has the kernel's `pointers`; in a pool, it has them for each lane in turn."""

    def __init__(self, module: ir.Module, kernel: Kernel, pointers: int) -> None:
        self.module, self.kernel, self.pointers = module, kernel, pointers
        # A shared kernel has one more loop, over tiles of lanes. Its extent is an argument.
        self.loops = (*kernel.loops, 0) if kernel.shared else kernel.loops

    def start(
        self, name: str, arguments: Sequence[ir.Type], result: ir.Type = VOID
    ) -> tuple[ir.IRBuilder, Sequence[ir.Value]]:
        b = define(self.module, name, result, arguments, "alwaysinline")
        return b, b.function.args

    def _differs_by_lane(self, access: Access) -> bool:
        return bool(self.kernel.per_lane and self.kernel.per_lane[access.pointer])

    def corner(
        self, b: ir.IRBuilder, table: ir.Value, access: Access,
        indices: Sequence[ir.Value], depth: Sequence[ir.Value], row: ir.Value,
    ) -> ir.Value:  # fmt: skip
        """The address of `access` at the tile's corner. In a pool, `row` picks the lane."""
        slot = I64(access.pointer)
        if self._differs_by_lane(access):
            lane = b.add(b.mul(indices[-1], I64(self.kernel.rows)), row)
            slot = b.add(b.mul(lane, I64(self.pointers)), slot)
        pointer = b.load(pointer_slot(b, table, slot), typ=POINTER)
        for index, stride in (*zip(indices, access.by_loop), *zip(depth, access.by_depth)):
            pointer = moved(b, pointer, access, index, stride)
        return _as_base(b, pointer)

    def locator(
        self, b: ir.IRBuilder, table: ir.Value, counters: Sequence[ir.Value],
        depth: Sequence[ir.Value] = (), first_row: ir.Value | None = None,
    ) -> Locate:  # fmt: skip
        indices = loop_indices(b, counters, self.loops)

        @cache
        def locate(access: Access, row: int) -> ir.Value:
            pointer = self.corner(b, table, access, indices, depth, I64(row))
            if first_row is None:
                return pointer
            return _as_base(b, moved(b, pointer, access, first_row, access.by_row))

        return lambda access, row: locate(access, row if self._differs_by_lane(access) else 0)

    def store_all(self, tile: Tile, folded: Sequence[ir.Value] = ()) -> ir.Function:
        """End a function by computing and storing the kernel's values."""
        for target, value in zip(self.kernel.targets, tile.evaluate(self.kernel.values, folded)):
            tile.store(target, value)
        tile.builder.ret_void()
        return tile.builder.function
