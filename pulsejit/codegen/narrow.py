"""Instructions for narrow numbers: widening stored weights, and packing and multiplying words."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from pulsejit.artifact import extensions
from pulsejit.artifact.machine import Machine
from pulsejit.codegen.library import I8, I32, declare
from pulsejit.codegen.vectors import joined, shuffle
from pulsejit.lower.storage import Storage
from pulsejit.passes.narrow.packed import Packing, native_packings

_I16 = ir.IntType(16)
# Around this number a float32 steps by one, so adding it leaves the nearest integer in the lowest bits.
_ROUNDER = 1.5 * 2**23
_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}  # by the words that each takes


class _Bfloat16(ir.HalfType):
    """llvmlite has no such type."""

    def __new__(cls) -> "_Bfloat16":
        return object.__new__(cls)

    def __str__(self) -> str:
        return "bfloat"


def _like(vector: ir.Value, element: ir.Type, times: int = 1) -> ir.VectorType:
    return ir.VectorType(element, vector.type.count * times)


def widened(b: ir.IRBuilder, address: ir.Value, storage: Storage, width: int) -> ir.Value:
    """Load a vector of stored elements, and do as `Storage.widened` does."""
    floats, words, size = (
        ir.VectorType(ir.FloatType(), width),
        ir.VectorType(I32, width),
        storage.dtype.itemsize,
    )
    if storage == Storage.INT24:  # a whole vector is loaded, and its last quarter is not used
        stored = b.load(address, typ=ir.VectorType(I8, 4 * width), align=1)
        picks = (pick for at in range(0, 3 * width, 3) for pick in (4 * width, at, at + 1, at + 2))
        return b.sitofp(b.bitcast(shuffle(b, stored, stored.type(None), picks), words), floats)
    bits = b.load(address, typ=ir.VectorType(ir.IntType(8 * size), width), align=size)
    match storage:
        case Storage.INT8 | Storage.INT16:
            return b.sitofp(bits, floats)
        case Storage.UINT8:
            return b.uitofp(bits, floats)
        case Storage.FLOAT16:
            return b.fpext(b.bitcast(bits, _like(bits, ir.HalfType())), floats)
        case Storage.BFLOAT16:
            return b.bitcast(b.shl(b.zext(bits, words), words(16)), floats)
        case Storage.BYTE_PAIRS:
            return b.bitcast(b.sext(b.bitcast(bits, _like(bits, I8, 2)), _like(bits, _I16, 2)), words)


def packed(b: ir.IRBuilder, parts: Sequence[ir.Value], packing: Packing) -> ir.Value:
    """The op `Pack`, on a vector of each of its operands."""
    words, bits = _like(parts[0], I32), packing.bits
    result = words(0)
    for place, part in enumerate(parts):
        if packing == Packing.BFLOAT16:
            rounded = b.lshr(b.add(b.bitcast(part, words), words(0x8000)), words(16))
        else:
            rounded = b.bitcast(b.fadd(part, part.type(_ROUNDER), flags=("contract",)), words)
        result = b.or_(result, b.shl(b.and_(rounded, words(2**bits - 1)), words(bits * place)))
    return result


def _part(b: ir.IRBuilder, words: ir.Value, place: int, packing: Packing) -> ir.Value:
    """One part of each word, in the type of the sums."""
    spare = 32 - packing.bits
    highest = b.shl(words, words.type(spare - place * packing.bits))
    if packing == Packing.BFLOAT16:
        return b.bitcast(b.and_(highest, words.type(-1 << spare)), _like(words, ir.FloatType()))
    return (b.lshr if packing == Packing.UINT8 else b.ashr)(highest, words.type(spare))


def dot(b: ir.IRBuilder, signal: ir.Value, weights: ir.Value, packing: Packing) -> ir.Value:
    """For each pair of words, the sum of the products of their parts, in instructions that any processor has."""
    multiply, add = (b.fmul, b.fadd) if packing == Packing.BFLOAT16 else (b.mul, b.add)
    products = (
        multiply(_part(b, signal, place, packing), _part(b, weights, place, packing.of_weights))
        for place in range(packing.terms)
    )
    return reduce(add, products)


class _Instruction(NamedTuple):
    """LLVM's name for a dot product of `width` words. One that `adds` takes the sums as its first operand."""

    name: str
    width: int
    adds: bool = True


def _instruction(packing: Packing, machine: Machine, most: int) -> _Instruction:
    """For one of the machine's native packings, with up to `most` words."""
    if machine.wasm:
        return _Instruction("llvm.wasm.dot", 4, adds=False)
    if not machine.x86:
        return _Instruction("llvm.aarch64.neon.sdot.v4i32.v16i8", 4)
    if packing == Packing.BFLOAT16:
        return _Instruction(f"llvm.x86.avx512bf16.dpbf16ps.{32 * most}", most)
    if width := min(most, extensions.byte_dot_width(machine)):
        name = "vpdpwssd" if packing == Packing.INT16 else "vpdpbusd"
        return _Instruction(f"llvm.x86.avx512.{name}.{32 * width}", width)
    width = min(most, extensions.int16_dot_width(machine))
    return _Instruction(f"llvm.x86.{_PMADDWD[width]}", width, adds=False)


def add_dot(
    b: ir.IRBuilder, total: ir.Value, signal: ir.Value, weights: ir.Value, packing: Packing, machine: Machine
) -> ir.Value:
    """`total + dot(signal, weights)`, by the machine's own instruction if it has one."""
    if packing not in native_packings(machine):
        return (b.fadd if packing == Packing.BFLOAT16 else b.add)(total, dot(b, signal, weights, packing))
    name, width, adds = _instruction(packing, machine, total.type.count)
    part = _Bfloat16() if packing == Packing.BFLOAT16 else ir.IntType(packing.bits)
    sums, terms = ir.VectorType(total.type.element, width), ir.VectorType(part, packing.terms * width)
    instruction = declare(b.module, name, sums, [sums] * adds + [terms, terms])
    pieces = []
    for start in range(0, total.type.count, width):
        old, *words = (shuffle(b, x, None, range(start, start + width)) for x in (total, signal, weights))
        sides = [b.bitcast(side, terms) for side in words]
        pieces.append(b.call(instruction, [old, *sides]) if adds else b.add(old, b.call(instruction, sides)))
    return joined(b, pieces)
