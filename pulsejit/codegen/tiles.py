"""Loading, computing and storing one tile: `rows` by `lanes` elements, as a bundle of vectors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from pulsejit.codegen.arithmetic import Arithmetic, Bundle, element_type
from pulsejit.codegen.library import I8, I32, I64
from pulsejit.graph.op import BOOL
from pulsejit.lower.expressions import Apply, Fold, Literal, Load, Lookup, parts

# Where a Load's first element is, for one row of the tile.
Locate = Callable[[Load, int], Any]


def stored_type(dtype: np.dtype) -> Any:
    return I8 if dtype == BOOL else element_type(dtype)


def shuffle(builder: ir.IRBuilder, a: Any, b: Any, picks: Iterable[int]) -> Any:
    picks = list(picks)
    mask = ir.Constant(ir.VectorType(I32, len(picks)), picks)
    return builder.shuffle_vector(a, a if b is None else b, mask)


def splat(builder: ir.IRBuilder, scalar: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, width)(None))


class Tile:
    """Whole vectors are loaded, so lanes past the tile's end hold junk. They are never stored."""

    def __init__(self, builder: ir.IRBuilder, width: int, rows: int, lanes: int, locate: Locate) -> None:
        self.builder, self.width, self.rows, self.locate = builder, width, rows, locate
        # For each vector of the bundle: its row, its first lane, and how many of its lanes are real.
        self.places = [(r, at, min(width, lanes - at)) for r in range(rows) for at in range(0, lanes, width)]
        self.arithmetic = Arithmetic(builder, width, len(self.places))

    def _address(self, load: Load, row: int, lane: int, more: Any = None) -> Any:
        kind, base = stored_type(load.dtype), self.locate(load, row)
        base = base if more is None else self.builder.gep(base, [more], source_etype=kind)
        offset = row * load.strides[-2] + lane * load.strides[-1]
        return self.builder.gep(base, [I64(offset)], source_etype=kind) if offset else base

    def _read(self, load: Load, address: Any, count: int | None = None) -> Any:
        kind = stored_type(load.dtype) if count is None else ir.VectorType(stored_type(load.dtype), count)
        return self.builder.load(address, typ=kind, align=load.dtype.itemsize)

    def _gathered(self, load: Load, addresses: Iterable[Any]) -> Any:
        vector = ir.VectorType(stored_type(load.dtype), self.width)(None)
        for lane, address in enumerate(addresses):
            vector = self.builder.insert_element(vector, self._read(load, address), I32(lane))
        return vector

    def _vector(self, load: Load, row: int, at: int, real: int, more: Any = None) -> Any:
        step, width = load.strides[-1], self.width
        if step == 0 or real == 1:
            return splat(self.builder, self._read(load, self._address(load, row, at, more)), width)
        if step in (1, 2, -1):
            address = self._address(load, row, at if step > 0 else at + width - 1, more)
            span = self._read(load, address, width * abs(step))
            return span if step == 1 else shuffle(self.builder, span, None, range(width * abs(step))[::step])
        return self._gathered(load, (self._address(load, row, at + lane, more) for lane in range(real)))

    def _transposed(self, load: Load, at: int, real: int) -> list[Any]:
        """Four rows of a tile whose elements are adjacent down the rows, by 4x4 transposes."""
        b, columns = self.builder, []
        for first in range(4):
            lanes = (min(lane, real - 1) for lane in range(first, self.width, 4))
            pieces = [self._read(load, self._address(load, 0, at + lane), 4) for lane in lanes]
            while len(pieces) > 1:
                pairs = zip(pieces[::2], pieces[1::2])
                pieces = [shuffle(b, x, y, range(2 * x.type.count)) for x, y in pairs]
            columns += pieces

        def weave(x: Any, y: Any, picks: Sequence[int]) -> Any:
            """In each group of four lanes, picks 0 to 3 are those of `x`, and 4 to 7 those of `y`."""
            offsets = [pick if pick < 4 else pick - 4 + self.width for pick in picks]
            return shuffle(b, x, y, (group + at for group in range(0, self.width, 4) for at in offsets))

        low = [weave(columns[i], columns[i + 1], (0, 4, 1, 5)) for i in (0, 2)]
        high = [weave(columns[i], columns[i + 1], (2, 6, 3, 7)) for i in (0, 2)]
        return [weave(x, y, picks) for x, y in (low, high) for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]

    def _in_registers(self, dtype: np.dtype, vectors: list[Any]) -> Bundle:
        if dtype == BOOL:
            vectors = [self.builder.icmp_unsigned("!=", vector, vector.type(None)) for vector in vectors]
        return Bundle(self.arithmetic, dtype, vectors)

    def load(self, load: Load) -> Bundle:
        by_row, by_lane = load.strides[-2:]
        transposing = by_row == 1 and abs(by_lane) > 2 and self.rows == 4 and self.width >= 4
        known: dict[tuple[int, int, int], Any] = {}  # so that a broadcast vector is loaded once
        vectors = []
        for row, at, real in self.places:
            key = base, _, across = id(self.locate(load, row)), row * by_row, at * by_lane
            if transposing and key not in known:
                for down, vector in enumerate(self._transposed(load, at, real)):
                    known[base, down, across] = vector
            elif key not in known:
                known[key] = self._vector(load, row, at, real)
            vectors.append(known[key])
        return self._in_registers(load.dtype, vectors)

    def _look_up(self, lookup: Lookup, index: Bundle) -> Bundle:
        m, b, table = self.arithmetic, self.builder, lookup.table
        from_start = m.where(index < 0, index + lookup.extent, index)
        index = m.clamp(from_start, 0, lookup.extent - 1) * lookup.stride
        scattered = any(isinstance(part, Load) and part.strides[-1] for part in parts([lookup.index]))
        vectors = []
        for (row, at, real), offsets in zip(self.places, index.vectors):
            each = [b.extract_element(offsets, I32(lane)) for lane in range(real if scattered else 1)]
            if scattered:
                addresses = (self._address(table, row, at + lane, more) for lane, more in enumerate(each))
                vectors.append(self._gathered(table, addresses))
            else:
                vectors.append(self._vector(table, row, at, real, each[0]))
        return self._in_registers(table.dtype, vectors)

    def evaluate(self, roots: Sequence[Any], folded: Sequence[Any] = ()) -> list[Bundle]:
        """The values of expressions, given the vectors of their Fold."""
        values: dict[Any, Bundle] = {}
        for part in parts(roots, folded=False):
            if isinstance(part, Load):
                values[part] = self.load(part)
            elif isinstance(part, Literal):
                values[part] = self.arithmetic.constant(part.value, part.dtype)
            elif isinstance(part, Lookup):
                values[part] = self._look_up(part, values[part.index])
            elif isinstance(part, Fold):
                values[part] = Bundle(self.arithmetic, part.dtype, folded)
            elif isinstance(part, Apply):
                operands = [values[operand] for operand in part.operands]
                if part.function == "cast":
                    values[part] = self.arithmetic.cast(operands[0], part.dtype)
                else:
                    values[part] = self.arithmetic.apply(part.function, *operands)
        return [values[root] for root in roots]

    def store(self, target: Load, value: Bundle) -> None:
        b, align = self.builder, target.dtype.itemsize
        for (row, at, real), vector in zip(self.places, value.vectors):
            vector = b.zext(vector, ir.VectorType(I8, self.width)) if target.dtype == BOOL else vector
            if target.strides[-1] == 1 and real > 1:
                part = vector if real == self.width else shuffle(b, vector, None, range(real))
                b.store(part, self._address(target, row, at), align)
                continue
            for lane in range(real):
                b.store(b.extract_element(vector, I32(lane)), self._address(target, row, at + lane), align)
