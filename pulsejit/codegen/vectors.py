"""Rearranging the elements of vectors."""

from collections.abc import Iterable, Sequence

from llvmlite import ir

from pulsejit.codegen.library import I32


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value | None, picks: Iterable[int]) -> ir.Value:
    picks = list(picks)
    mask = ir.Constant(ir.VectorType(I32, len(picks)), picks)
    return builder.shuffle_vector(a, a if b is None else b, mask)


def splat(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> ir.Value:
    first = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, width)(None))


def joined(b: ir.IRBuilder, pieces: Sequence[ir.Value]) -> ir.Value:
    """Vectors of one type, end to end. Their number is a power of two."""
    while len(pieces) > 1:
        pieces = [shuffle(b, x, y, range(2 * x.type.count)) for x, y in zip(pieces[::2], pieces[1::2])]
    return pieces[0]
