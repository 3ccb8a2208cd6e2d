"""Loading, computing and storing one tile: `rows` by `elements` elements, as a bundle of vectors."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from pulsejit.codegen import narrow
from pulsejit.codegen.arithmetic import Arithmetic, Bundle, element_type
from pulsejit.codegen.library import I8, I32, I64
from pulsejit.codegen.vectors import joined, shuffle, splat
from pulsejit.graph.op import BOOL
from pulsejit.lower.expressions import DOTS, PACKS, Access, Apply, Expression, Fold, Literal, Lookup, parts
from pulsejit.lower.tiling import TRANSPOSED_ROWS

# Where an Access's first element is, for one row of the tile.
Locate = Callable[[Access, int], ir.Value]


def stored_type(dtype: np.dtype) -> ir.Type:
    """A boolean and a float16 are loaded as integers, and a number of three bytes as bytes."""
    if dtype.kind == "V":
        return ir.ArrayType(I8, dtype.itemsize)
    return ir.IntType(8 * dtype.itemsize) if dtype in (BOOL, np.float16) else element_type(dtype)


class Place(NamedTuple):
    """Where one vector of a bundle lies in its tile."""

    row: int
    at: int  # its first element
    real: int  # how many of its elements are inside the tile


class Tile:
    """Whole vectors are loaded, so elements past the tile's end hold junk. They are never stored."""

    def __init__(self, builder: ir.IRBuilder, width: int, rows: int, elements: int, locate: Locate) -> None:
        self.builder, self.width, self.rows, self.locate = builder, width, rows, locate
        starts = range(0, elements, width)
        self.places = [Place(row, at, min(width, elements - at)) for row in range(rows) for at in starts]
        self.arithmetic = Arithmetic(builder, width, len(self.places))

    def _address(self, access: Access, row: int, element: int, more: ir.Value | None = None) -> ir.Value:
        """Of one element of the tile, or of the one `more` elements further on in memory."""
        kind, base = stored_type(access.dtype), self.locate(access, row)
        base = base if more is None else self.builder.gep(base, [more], source_etype=kind)
        offset = row * access.by_row + element * access.by_element
        return self.builder.gep(base, [I64(offset)], inbounds=True, source_etype=kind) if offset else base

    def _read(self, access: Access, address: ir.Value, count: int | None = None) -> ir.Value:
        kind = stored_type(access.dtype) if count is None else ir.VectorType(stored_type(access.dtype), count)
        return self.builder.load(address, typ=kind, align=access.dtype.itemsize)

    def _gathered(self, access: Access, addresses: Iterable[ir.Value]) -> ir.Value:
        vector = ir.VectorType(stored_type(access.dtype), self.width)(None)
        for element, address in enumerate(addresses):
            vector = self.builder.insert_element(vector, self._read(access, address), I32(element))
        return vector

    def _vector(self, access: Access, row: int, at: int, real: int, more: ir.Value | None = None) -> ir.Value:
        """By one load if the stride allows, with a shuffle if need be. Otherwise element by element."""
        stride, width = access.by_element, self.width
        if stride == 0 or real == 1:
            return splat(self.builder, self._read(access, self._address(access, row, at, more)), width)
        if stride in (1, 2, -1):
            address = self._address(access, row, at if stride > 0 else at + width - 1, more)
            span = self._read(access, address, width * abs(stride))
            return (
                span
                if stride == 1
                else shuffle(self.builder, span, None, range(width * abs(stride))[::stride])
            )
        return self._gathered(
            access, (self._address(access, row, at + element, more) for element in range(real))
        )

    def _transposed(self, access: Access, at: int, real: int) -> list[ir.Value]:
        """Four rows of a tile whose elements are adjacent down the rows, by 4x4 transposes."""
        b, columns = self.builder, []
        for first in range(4):
            elements = (min(element, real - 1) for element in range(first, self.width, 4))
            pieces = [self._read(access, self._address(access, 0, at + element), 4) for element in elements]
            columns.append(joined(b, pieces))

        def weave(x: ir.Value, y: ir.Value, picks: Sequence[int]) -> ir.Value:
            """In each group of four elements, picks 0 to 3 are those of `x`, and 4 to 7 those of `y`."""
            offsets = [pick if pick < 4 else pick - 4 + self.width for pick in picks]
            return shuffle(b, x, y, (group + at for group in range(0, self.width, 4) for at in offsets))

        low = [weave(columns[i], columns[i + 1], (0, 4, 1, 5)) for i in (0, 2)]
        high = [weave(columns[i], columns[i + 1], (2, 6, 3, 7)) for i in (0, 2)]
        return [weave(x, y, picks) for x, y in (low, high) for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]

    def _in_registers(self, dtype: np.dtype, vectors: list[ir.Value]) -> Bundle:
        if dtype == BOOL:
            vectors = [self.builder.icmp_unsigned("!=", vector, vector.type(None)) for vector in vectors]
        return Bundle(self.arithmetic, dtype, vectors)

    def load(self, access: Access) -> Bundle:
        by_row, by_element = access.by_row, access.by_element
        transposing = by_row == 1 and abs(by_element) > 2 and self.rows == TRANSPOSED_ROWS <= self.width
        known: dict[tuple[int, int, int], ir.Value] = {}  # so that a broadcast vector is loaded once
        vectors = []
        for row, at, real in self.places:
            base, across = id(self.locate(access, row)), at * by_element
            key = (base, row * by_row, across)
            if transposing and key not in known:
                for down, vector in enumerate(self._transposed(access, at, real)):
                    known[base, down, across] = vector
            elif key not in known:
                known[key] = self._vector(access, row, at, real)
            vectors.append(known[key])
        return self._in_registers(access.dtype, vectors)

    def _look_up(self, lookup: Lookup[Access], index: Bundle) -> Bundle:
        m, b, table = self.arithmetic, self.builder, lookup.table
        from_start = m.where(index < 0, index + lookup.extent, index)
        index = m.clamp(from_start, 0, lookup.extent - 1) * lookup.stride
        scattered = any(isinstance(part, Access) and part.by_element for part in parts([lookup.index]))
        vectors = []
        for (row, at, real), offsets in zip(self.places, index.vectors):
            each = [b.extract_element(offsets, I32(element)) for element in range(real if scattered else 1)]
            if scattered:
                addresses = (
                    self._address(table, row, at + element, more) for element, more in enumerate(each)
                )
                vectors.append(self._gathered(table, addresses))
            else:
                vectors.append(self._vector(table, row, at, real, each[0]))
        return self._in_registers(table.dtype, vectors)

    def evaluate(self, roots: Sequence[Expression[Access]], folded: Sequence[ir.Value] = ()) -> list[Bundle]:
        """The values of expressions, given the vectors of their Fold."""
        values: dict[Expression[Access], Bundle] = {}
        for part in parts(roots, folded=False):
            if isinstance(part, Access):
                values[part] = self.load(part)
            elif isinstance(part, Literal):
                values[part] = self.arithmetic.constant(part.value, part.dtype)
            elif isinstance(part, Lookup):
                values[part] = self._look_up(part, values[part.index])
            elif isinstance(part, Fold):
                values[part] = Bundle(self.arithmetic, part.dtype, folded)
            elif isinstance(part, Apply):
                values[part] = self._applied(part, [values[operand] for operand in part.operands])
        return [values[root] for root in roots]

    def _applied(self, part: Apply[Access], operands: Sequence[Bundle]) -> Bundle:
        if part.function == "cast":
            return self.arithmetic.cast(operands[0], part.dtype)
        groups = zip(*(operand.vectors for operand in operands))
        if packing := PACKS.get(part.function):
            vectors = [narrow.packed(self.builder, group, packing) for group in groups]
        elif packing := DOTS.get(part.function):
            vectors = [narrow.dot(self.builder, signal, weights, packing) for signal, weights in groups]
        else:
            return self.arithmetic.apply(part.function, *operands)
        return Bundle(self.arithmetic, part.dtype, vectors)

    def store(self, target: Access, value: Bundle) -> None:
        b, align = self.builder, target.dtype.itemsize
        for (row, at, real), vector in zip(self.places, value.vectors):
            vector = b.zext(vector, ir.VectorType(I8, self.width)) if target.dtype == BOOL else vector
            if target.by_element == 1 and real > 1:
                part = vector if real == self.width else shuffle(b, vector, None, range(real))
                b.store(part, self._address(target, row, at), align)
                continue
            for element in range(real):
                b.store(
                    b.extract_element(vector, I32(element)), self._address(target, row, at + element), align
                )
