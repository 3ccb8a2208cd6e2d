"""The operand functions of the `reduce` kernel."""

from collections.abc import Sequence

from llvmlite import ir

from pulsejit.codegen.arithmetic import Bundle, element_type
from pulsejit.codegen.library import I32, I64, POINTER, byte
from pulsejit.codegen.operands import LOOPS, Operands, loop_indices
from pulsejit.codegen.tiles import Locate, Tile
from pulsejit.codegen.vectors import shuffle
from pulsejit.lower.expressions import Access, Fold
from pulsejit.lower.tiling import Kind, vector_count

_TOTAL_BYTES = 128  # per accumulator: 16 float64


class Reduction:
    """A dot has a row of accumulators per result, and combines their elements at the end. Others have one row."""

    def __init__(self, operands: Operands, fold: Fold[Access]) -> None:
        kernel = operands.kernel
        self.operands, self.fold, self.width, self.dot = operands, fold, kernel.width, kernel.kind == Kind.DOT
        self.rows, self.elements = (kernel.elements, kernel.chunk) if self.dot else (1, kernel.elements)
        self.vectors = vector_count(self.elements, self.width)  # per row
        self.totals_bytes = self.rows * self.vectors * _TOTAL_BYTES

    def functions(self) -> list[ir.Function]:
        """The kernel's `start`, `combine`, `remainder` and `finish`."""
        return [
            self._start(),
            self._combine(self.elements),
            self._combine(self.operands.kernel.tail),
            self._finish(),
        ]

    def _tile(self, b: ir.IRBuilder, locate: Locate, elements: int) -> Tile:
        return Tile(b, self.width, self.rows, elements, locate)

    def _addresses(self, tile: Tile, totals: ir.Value) -> list[ir.Value]:
        slots = (row * self.vectors + at // self.width for row, at, _ in tile.places)
        return [byte(tile.builder, totals, slot * _TOTAL_BYTES) for slot in slots]

    def _read(self, tile: Tile, totals: ir.Value) -> Bundle:
        vector = ir.VectorType(element_type(self.fold.dtype), self.width)
        vectors = [tile.builder.load(at, typ=vector, align=1) for at in self._addresses(tile, totals)]
        return Bundle(tile.arithmetic, self.fold.dtype, vectors)

    def _write(self, tile: Tile, totals: ir.Value, vectors: Sequence[ir.Value]) -> ir.Function:
        for address, vector in zip(self._addresses(tile, totals), vectors):
            tile.builder.store(vector, address, 1)
        tile.builder.ret_void()
        return tile.builder.function

    def _neutral(self, tile: Tile) -> Sequence[ir.Value]:
        return tile.arithmetic.constant(self.fold.neutral.value, self.fold.dtype).vectors

    def _start(self) -> ir.Function:
        b, (totals,) = self.operands.start("start", [POINTER])
        tile = self._tile(b, lambda access, row: None, self.elements)
        return self._write(tile, totals, self._neutral(tile))

    def _combine(self, elements: int) -> ir.Function:
        fold, width = self.fold, self.width
        b, (table, totals, *counters) = self.operands.start("combine", [POINTER, POINTER, *[I64] * 2 * LOOPS])
        depth = loop_indices(b, counters[LOOPS:], fold.extents)
        tile = self._tile(b, self.operands.locator(b, table, counters[:LOOPS], depth), elements)
        if not elements:
            return self._write(tile, totals, [])
        (term,) = tile.evaluate([fold.operand])
        if self.dot and elements % width:  # junk elements would reach the result
            vectors = [
                shuffle(b, vector, neutral, (element + width * (element >= real) for element in range(width)))
                for vector, neutral, (_, _, real) in zip(term.vectors, self._neutral(tile), tile.places)
            ]
            term = Bundle(tile.arithmetic, fold.dtype, vectors)
        combined = tile.arithmetic.apply(fold.function, self._read(tile, totals), term)
        return self._write(tile, totals, combined.vectors)

    def _finish(self) -> ir.Function:
        b, (table, totals, *counters) = self.operands.start("finish", [POINTER, POINTER, *[I64] * LOOPS])
        locate = self.operands.locator(b, table, counters)
        sums = self._read(self._tile(b, locate, self.elements), totals).vectors
        if self.dot:
            sums = self._across_elements(Tile(b, self.width, 1, 1, locate), sums)
        return self.operands.store_all(Tile(b, self.width, 1, self.operands.kernel.elements, locate), sums)

    def _across_elements(self, tile: Tile, vectors: Sequence[ir.Value]) -> list[ir.Value]:
        """Combine each row's accumulators into one element of the result, by halves."""
        b, width = tile.builder, self.width

        def combined(*pair: ir.Value) -> ir.Value:
            bundles = (Bundle(tile.arithmetic, self.fold.dtype, [vector]) for vector in pair)
            return tile.arithmetic.apply(self.fold.function, *bundles).vectors[0]

        results = [vectors[0].type(None) for _ in range(0, self.rows, width)]
        for row in range(self.rows):
            total, *others = vectors[row * self.vectors : (row + 1) * self.vectors]
            for other in others:
                total = combined(total, other)
            half = width // 2
            while half:
                total = combined(total, shuffle(b, total, None, (element ^ half for element in range(width))))
                half //= 2
            index, element = divmod(row, width)
            results[index] = b.insert_element(results[index], b.extract_element(total, I32(0)), I32(element))
        return results
