"""The operations of `graph.recipes`, as LLVM instructions.

Each works on a bundle of vectors at once, so that a long recipe interleaves independent chains.
No operation assumes that NaN and infinities are absent, and none can trap.
"""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from pulsejit.codegen.library import declare
from pulsejit.graph.op import BOOL, FLOAT
from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.graph.recipes import Operand, Operations

_INT32 = np.dtype("int32")


def element_type(dtype: np.dtype) -> Any:
    """The type in a register; a boolean takes a byte only in memory."""
    if dtype.kind == "f":
        return ir.FloatType() if dtype == FLOAT else ir.DoubleType()
    return ir.IntType(1 if dtype == BOOL else dtype.itemsize * 8)


class _Splat(ir.FormattedConstant):
    """A vector of one constant, in LLVM's short spelling. The base's constructor would split the text."""

    def __init__(self, scalar: Any, width: int) -> None:
        self.type, self.constant = ir.VectorType(scalar.type, width), f"splat ({scalar})"


def _suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


@dataclass(frozen=True, eq=False)
class Bundle(Operand):
    vectors: Sequence[Any]


class Arithmetic(Operations):
    def __init__(self, builder: ir.IRBuilder, width: int, count: int) -> None:
        self.builder, self.width, self.count = builder, width, count
        self._constants: dict[Any, Any] = {}

    def constant(self, value: Any, dtype: np.dtype) -> Bundle:
        key = (repr(value), dtype)
        if key not in self._constants:
            element = element_type(dtype)
            scalar = element(float(value) if dtype.kind == "f" else int(value))
            self._constants[key] = _Splat(scalar, self.width)
        return Bundle(self, dtype, [self._constants[key]] * self.count)

    def _bundles(self, operands: Sequence[Any]) -> list[Bundle]:
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Bundle))
        return [x if isinstance(x, Bundle) else self.constant(x, dtype) for x in operands]

    def _each(self, dtype: np.dtype, emit: Callable[..., Any], *operands: Bundle) -> Bundle:
        """Apply `emit` to each vector; once only where the operands repeat, as broadcast ones do."""
        done: dict[tuple[int, ...], Any] = {}
        vectors = []
        for group in zip(*(operand.vectors for operand in operands), strict=True):
            key = tuple(map(id, group))
            if key not in done:
                done[key] = emit(*group)
            vectors.append(done[key])
        return Bundle(self, dtype, vectors)

    def _intrinsic(self, name: str, *operands: Any) -> Bundle:
        bundles = self._bundles(operands)
        kind = bundles[0].vectors[0].type
        function = declare(self.builder.module, f"llvm.{name}.{_suffix(kind)}", kind, [kind] * len(bundles))
        return self._each(bundles[0].dtype, lambda *vectors: self.builder.call(function, vectors), *bundles)

    def apply(self, name: str, *operands: Any) -> Bundle:
        function, b = FUNCTIONS[name], self.builder
        if name == "where":
            chosen, otherwise = self._bundles(operands[1:])
            return self._each(chosen.dtype, b.select, operands[0], chosen, otherwise)
        bundles = self._bundles(operands)
        x, real = bundles[0], bundles[0].dtype.kind == "f"
        if function.recipe:
            return function.recipe(self, *bundles)
        if comparison := {"equal": "==", "less": "<", "less_equal": "<="}.get(name):
            compare = b.fcmp_ordered if real else b.icmp_signed if x.dtype.kind == "i" else b.icmp_unsigned
            return self._each(BOOL, lambda p, q: compare(comparison, p, q), *bundles)
        if name in ("min", "max"):
            return self._extreme(name, *bundles)
        if real and name in ("abs", "sqrt", "floor", "ceil", "round"):
            return self._intrinsic({"abs": "fabs", "round": "roundeven"}.get(name, name), x)
        if real:
            # Only sums fuse with products: x*x - x*x must stay zero.
            flags = ("contract",) if name in ("add", "mul") else ()
            return self._each(x.dtype, lambda *v: getattr(b, "f" + name)(*v, flags=flags), *bundles)
        if name == "div":
            return self._quotient(*bundles)
        if name == "not":
            return x ^ (1 if x.dtype == BOOL else -1)
        if name in ("neg", "abs"):
            return 0 - x if name == "neg" else self.where(x < 0, 0 - x, x)
        return self._each(x.dtype, getattr(b, name + "_" * (name in ("and", "or"))), *bundles)

    def _extreme(self, name: str, x: Bundle, y: Bundle) -> Bundle:
        if x.dtype == BOOL:
            return x | y if name == "max" else x & y
        if isinstance(x.vectors[0], ir.Constant):
            x, y = y, x
        result = self.where(x < y if name == "max" else y < x, y, x)  # keeps a NaN in x
        ordered = x.dtype.kind != "f" or isinstance(y.vectors[0], ir.Constant)
        return result if ordered else self.where(self.isnan(y), y, result)

    def _quotient(self, x: Bundle, y: Bundle) -> Bundle:
        if x.dtype.kind == "u":
            return self._each(x.dtype, self.builder.udiv, x, self.where(self.equal(y, 0), 1, y))
        negating = self.equal(y, -1)
        safe = self.where(self.equal(y, 0) | negating, 1, y)
        return self.where(negating, 0 - x, self._each(x.dtype, self.builder.sdiv, x, safe))

    def fma(self, a: Any, b: Any, c: Any) -> Bundle:
        return self._intrinsic("fmuladd", a, b, c)

    def copysign(self, size: Any, sign: Any) -> Bundle:
        return self._intrinsic("copysign", size, sign)

    def trunc(self, x: Bundle) -> Bundle:
        return self._intrinsic("trunc", x)

    def _reinterpreted(self, x: Bundle, dtype: np.dtype) -> Bundle:
        kind = ir.VectorType(element_type(dtype), self.width)
        return self._each(dtype, lambda vector: self.builder.bitcast(vector, kind), x)

    def nearest_power(self, x: Bundle, factor: float) -> tuple[Bundle, Bundle]:
        bias = float(2**23 + 127)  # the sum's last bits are then the exponent field
        biased = self.fma(x, factor, bias)
        bits = self._each(
            _INT32, self.builder.shl, self._reinterpreted(biased, _INT32), self.constant(23, _INT32)
        )
        return biased - bias, self._reinterpreted(bits, FLOAT)

    def frexp(self, x: Bundle) -> tuple[Bundle, Bundle]:
        (lowest,) = struct.unpack("i", struct.pack("f", math.sqrt(0.5)))
        bits = self._reinterpreted(x, _INT32) - lowest
        exponent = self._each(_INT32, self.builder.ashr, bits, self.constant(23, _INT32))
        return self._reinterpreted((bits & (2**23 - 1)) + lowest, FLOAT), self.single(exponent)

    def cast(self, x: Bundle, dtype: np.dtype) -> Bundle:
        b, kind = self.builder, ir.VectorType(element_type(dtype), self.width)
        if dtype == x.dtype:
            return x
        if dtype == BOOL:
            return ~self.equal(x, 0)
        if x.dtype.kind == "f" and dtype.kind != "f":
            source = x.vectors[0].type
            name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{_suffix(kind)}.{_suffix(source)}"
            return self._each(dtype, lambda v: b.call(declare(b.module, name, kind, [source]), [v]), x)
        wider = dtype.itemsize > x.dtype.itemsize or x.dtype == BOOL
        if dtype.kind == "f":
            convert = {"f": b.fpext if wider else b.fptrunc, "i": b.sitofp}.get(x.dtype.kind, b.uitofp)
        else:
            convert = (b.sext if x.dtype.kind == "i" else b.zext) if wider else b.trunc
        return self._each(dtype, lambda vector: convert(vector, kind), x)
