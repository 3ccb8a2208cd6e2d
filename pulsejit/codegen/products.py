"""The operand functions of the `contract` kernel, which give it its types.

The kernel only passes vectors on. They hold float32 or, for words and their integer sums, the bits of int32.
"""

import math
from collections.abc import Sequence

from llvmlite import ir

from pulsejit.codegen import narrow
from pulsejit.codegen.arithmetic import Bundle, element_type
from pulsejit.codegen.library import I32, I64, POINTER, VOID, byte, declare
from pulsejit.codegen.operands import LOOPS, Operands, loop_indices, loop_sizes, moved
from pulsejit.codegen.tiles import Tile, stored_type
from pulsejit.codegen.vectors import splat
from pulsejit.graph.op import FLOAT
from pulsejit.lower.expressions import Access, Fold
from pulsejit.lower.tiling import vector_count

_READ_INTO_NEAREST_CACHE = I32(0), I32(3), I32(1)  # llvm.prefetch's: a read, the most locality, of data


class Product:
    def __init__(self, operands: Operands, fold: Fold[Access]) -> None:
        self.operands, self.kernel, self.fold = operands, operands.kernel, fold
        self.vector = self._vector_of(ir.FloatType())
        self.tile_vector = self._vector_of(element_type(fold.term.dtype))
        self.vectors = vector_count(self.kernel.elements, self.kernel.width)  # per row of a tile
        # The Fold's outer axes, along which the scale varies, count the runs.
        varying = [
            axis + 1 for axis, stride in enumerate(fold.scale.by_depth if fold.scale else ()) if stride
        ]
        split = max(varying, default=0)
        self.run_extents, self.term_extents = fold.extents[:split], fold.extents[split:]

    def _vector_of(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self.kernel.width)

    def functions(self) -> list[ir.Function]:
        """The kernel's `left`, `right`, `multiply_add`, `add`, `end_run` and `finish`."""
        sides = map(self._side, self.fold.sides)
        return [*sides, self._multiply_add(), self._add(), self._end_run(), self._finish()]

    def depth_sizes(self) -> list[int]:
        """The kernel's `runs`, `first`, `second` and `third`."""
        return [math.prod(self.run_extents), *loop_sizes(self.term_extents)]

    def _multiply_add(self) -> ir.Function:
        b, (left, right, total) = self.operands.start("multiply_add", [self.vector] * 3, self.vector)
        if packing := self.fold.packing:
            signal, weights = (b.bitcast(side, self._vector_of(I32)) for side in (left, right))
            total = narrow.add_dot(
                b, b.bitcast(total, self.tile_vector), signal, weights, packing, self.kernel.machine
            )
        else:
            fused = declare(b.module, f"llvm.fmuladd.v{self.vector.count}f32", self.vector, [self.vector] * 3)
            total = b.call(fused, [left, right, total])
        b.ret(b.bitcast(total, self.vector))
        return b.function

    def _add(self) -> ir.Function:
        b, arguments = self.operands.start("add", [self.vector] * 2, self.vector)
        add = b.fadd if self.fold.term.dtype == FLOAT else b.add
        b.ret(b.bitcast(add(*(b.bitcast(vector, self.tile_vector) for vector in arguments)), self.vector))
        return b.function

    def _run_indices(self, b: ir.IRBuilder, run: ir.Value) -> list[ir.Value]:
        """The index along each of `run_extents`."""
        return (
            loop_indices(b, [run, I64(0), I64(0)], [*self.run_extents, 1, 1])[:-2] if self.run_extents else []
        )

    def _side(self, side: Access) -> ir.Function:
        operands, width = self.operands, self.kernel.width
        counter_types = [I64] * (2 * LOOPS + 1)
        b, (table, *counters, chain, row, column) = operands.start(
            "side", [POINTER, *counter_types, I64, I64, I64], self.vector
        )
        run, terms = counters[LOOPS], counters[LOOPS + 1 :]
        depth = [*self._run_indices(b, run), *loop_indices(b, terms, self.term_extents)]
        pointer = operands.corner(
            b, table, side, loop_indices(b, counters[:LOOPS], operands.loops), depth, row
        )
        for index, stride in (
            (chain, side.by_depth[-1]),
            (row, side.by_row),
            (column, side.by_element * width),
        ):
            pointer = moved(b, pointer, side, index, stride)
        element, align = stored_type(side.dtype), side.dtype.itemsize
        if (ahead := self.kernel.fetched_ahead) and side.pointer == ahead[0]:
            prefetch = declare(b.module, "llvm.prefetch.p0", VOID, [POINTER, I32, I32, I32])
            b.call(prefetch, [byte(b, pointer, ahead[1]), *_READ_INTO_NEAREST_CACHE])
        if self.kernel.storage and side.dtype == self.kernel.storage.dtype:
            assert side.by_element
            value = narrow.widened(b, pointer, self.kernel.storage, width)
        elif side.by_element:
            value = b.load(pointer, typ=self._vector_of(element), align=align)
        else:
            value = splat(b, b.load(pointer, typ=element, align=align), width)
        b.ret(b.bitcast(value, self.vector))
        return b.function

    def _slots(self, tile: Tile, first: ir.Value) -> list[ir.Value]:
        """The address of each of a tile's vectors, in one of the kernel's arrays."""
        slots = range(len(tile.places))
        return [tile.builder.gep(first, [I64(slot)], source_etype=self.vector) for slot in slots]

    def _read(self, tile: Tile, first: ir.Value, kind: ir.Type) -> Sequence[ir.Value]:
        return [tile.builder.load(slot, typ=kind, align=16) for slot in self._slots(tile, first)]

    def _end_run(self) -> ir.Function:
        operands, kernel, scale = self.operands, self.kernel, self.fold.scale
        arguments = [POINTER, *[I64] * LOOPS, I64, POINTER, POINTER]
        b, (table, *counters, run, partial, sums) = operands.start("end_run", arguments)
        locate = operands.locator(b, table, counters, self._run_indices(b, run))
        tile = Tile(b, kernel.width, kernel.rows, kernel.elements, locate)
        totals = Bundle(tile.arithmetic, self.fold.term.dtype, self._read(tile, partial, self.tile_vector))
        if scale:
            totals = tile.arithmetic.cast(totals, FLOAT) * tile.load(scale)
        if self.run_extents:
            totals = totals + Bundle(tile.arithmetic, FLOAT, self._read(tile, sums, self.vector))
        for slot, vector in zip(self._slots(tile, sums), totals.vectors):
            b.store(vector, slot, 16)
        b.ret_void()
        return b.function

    def _finish(self) -> ir.Function:
        operands, kernel = self.operands, self.kernel
        arguments = [POINTER, *[I64] * LOOPS, I64, POINTER]
        b, (table, *counters, first_row, sums) = operands.start("finish", arguments)
        locate = operands.locator(b, table, counters, first_row=first_row)
        tile = Tile(b, kernel.width, kernel.rows_per_finish, kernel.elements, locate)
        first = b.gep(sums, [b.mul(first_row, I64(self.vectors))], source_etype=self.vector)
        return operands.store_all(
            tile, self._read(tile, first, self._vector_of(element_type(self.fold.dtype)))
        )
