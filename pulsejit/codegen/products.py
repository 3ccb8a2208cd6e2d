"""The operand functions of the `contract` kernel."""

from llvmlite import ir

from pulsejit.codegen.library import I64, POINTER
from pulsejit.codegen.operands import LOOPS, Operands, loop_indices, moved
from pulsejit.codegen.tiles import Tile, splat
from pulsejit.lower.expressions import Access, Fold
from pulsejit.lower.tiling import vector_count


class Product:
    def __init__(self, operands: Operands, fold: Fold[Access]) -> None:
        self.operands, self.kernel, self.fold = operands, operands.kernel, fold
        self.vector = ir.VectorType(ir.FloatType(), self.kernel.width)
        self.vectors = vector_count(self.kernel.elements, self.kernel.width)  # per row of a tile

    def functions(self) -> list[ir.Function]:
        """The kernel's `left`, `right` and `finish`."""
        return [*map(self._side, self.fold.sides), self._finish()]

    def _side(self, side: Access) -> ir.Function:
        operands, width = self.operands, self.kernel.width
        arguments = [POINTER, *[I64] * (2 * LOOPS + 3)]
        b, (table, *counters, chain, row, column) = operands.start("side", arguments, self.vector)
        indices = loop_indices(b, counters[:LOOPS], operands.loops)
        depth = loop_indices(b, counters[LOOPS:], self.fold.extents)
        pointer = operands.corner(b, table, side, indices, depth, row)
        for index, stride in (
            (chain, side.by_depth[-1]),
            (row, side.by_row),
            (column, side.by_element * width),
        ):
            pointer = moved(b, pointer, side, index, stride)
        value = b.load(pointer, typ=self.vector if side.by_element else self.vector.element, align=4)
        b.ret(value if side.by_element else splat(b, value, width))
        return b.function

    def _finish(self) -> ir.Function:
        operands, kernel = self.operands, self.kernel
        arguments = [POINTER, *[I64] * (LOOPS + 1), POINTER]
        b, (table, *counters, first_row, sums) = operands.start("finish", arguments)
        locate = operands.locator(b, table, counters, first_row=first_row)
        tile = Tile(b, kernel.width, kernel.rows_per_finish, kernel.elements, locate)
        first = b.gep(sums, [b.mul(first_row, I64(self.vectors))], source_etype=self.vector)
        slots = (b.gep(first, [I64(slot)], source_etype=self.vector) for slot in range(len(tile.places)))
        return operands.store_all(tile, [b.load(slot, typ=self.vector, align=16) for slot in slots])
