"""The operations of `graph.recipes`, as LLVM instructions.

Each works on a bundle of vectors at once, so that a long recipe interleaves independent chains.
No operation assumes that NaN and infinities are absent, and none can trap.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from llvmlite import ir

from pulsejit.codegen.library import declare
from pulsejit.graph.op import BOOL, FLOAT, INT
from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.graph.recipes import Operand, Operations

_INT32, _UINT64 = np.dtype("int32"), np.dtype("uint64")
_COMPARISONS = {"equal": "==", "less": "<", "less_equal": "<="}
# `rint` rounds ties to even in the mode that a step sets. Unlike `roundeven`, every C library has it.
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "round": "rint"}


def element_type(dtype: np.dtype) -> ir.Type:
    """The type in a register; a boolean takes a byte only in memory."""
    if dtype.kind == "f":
        return ir.FloatType() if dtype == FLOAT else ir.DoubleType()
    return ir.IntType(1 if dtype == BOOL else dtype.itemsize * 8)


class _Splat(ir.FormattedConstant):
    """A vector of one constant, in LLVM's short spelling. The base's constructor would split the text."""

    def __init__(self, scalar: ir.Constant, width: int) -> None:
        self.type, self.constant = ir.VectorType(scalar.type, width), f"splat ({scalar})"


def _suffix(kind: ir.VectorType) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _bits_type(dtype: np.dtype) -> np.dtype:
    """The integer that is as wide as a float."""
    return np.dtype(f"i{dtype.itemsize}")


@dataclass(frozen=True, eq=False)
class Bundle(Operand):
    vectors: Sequence[ir.Value]

    @property
    def is_constant(self) -> bool:
        return isinstance(self.vectors[0], ir.Constant)


class Arithmetic(Operations[Bundle]):
    """Emits into `builder`, for bundles of `count` vectors of `width` elements."""

    def __init__(self, builder: ir.IRBuilder, width: int, count: int) -> None:
        self.builder, self.width, self.count = builder, width, count
        self._constants: dict[tuple[str, np.dtype], _Splat] = {}

    def constant(self, value: float, dtype: np.dtype) -> Bundle:
        key = (repr(value), dtype)  # as text, NaN equals itself and 0.0 differs from -0.0
        if key not in self._constants:
            element = element_type(dtype)
            scalar = element(float(value) if dtype.kind == "f" else int(value))
            self._constants[key] = _Splat(scalar, self.width)
        return Bundle(self, dtype, [self._constants[key]] * self.count)

    def _vector_type(self, dtype: np.dtype) -> ir.VectorType:
        return ir.VectorType(element_type(dtype), self.width)

    def _bundles(self, operands: Sequence[Bundle | float]) -> list[Bundle]:
        """Numbers become constants of the other operands' type."""
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Bundle))
        return [x if isinstance(x, Bundle) else self.constant(x, dtype) for x in operands]

    def _each(self, dtype: np.dtype, emit: Callable[..., ir.Value], *operands: Bundle) -> Bundle:
        """Apply `emit` to each vector; once only where the operands repeat, as broadcast ones do."""
        done: dict[tuple[int, ...], ir.Value] = {}
        vectors = []
        for group in zip(*(operand.vectors for operand in operands), strict=True):
            key = tuple(map(id, group))
            if key not in done:
                done[key] = emit(*group)
            vectors.append(done[key])
        return Bundle(self, dtype, vectors)

    def _call(self, name: str, dtype: np.dtype, operands: Sequence[Bundle]) -> Bundle:
        takes = [self._vector_type(operand.dtype) for operand in operands]
        function = declare(self.builder.module, name, self._vector_type(dtype), takes)
        return self._each(dtype, lambda *vectors: self.builder.call(function, vectors), *operands)

    def _intrinsic(self, name: str, *operands: Bundle | float) -> Bundle:
        bundles = self._bundles(operands)
        dtype = bundles[0].dtype
        return self._call(f"llvm.{name}.{_suffix(self._vector_type(dtype))}", dtype, bundles)

    def apply(self, name: str, *operands: Bundle | float) -> Bundle:
        if name == "where":
            (condition,), choices = self._bundles(operands[:1]), self._bundles(operands[1:])
            return self._each(choices[0].dtype, self.builder.select, condition, *choices)
        bundles = self._bundles(operands)
        if recipe := FUNCTIONS[name].recipe:
            return recipe(self, *bundles)
        if name in _COMPARISONS:
            return self._compare(_COMPARISONS[name], *bundles)
        if name in ("min", "max"):
            return self._extreme(name, *bundles)
        if bundles[0].dtype.kind == "f":
            return self._on_floats(name, *bundles)
        return self._on_integers(name, *bundles)

    def _on_floats(self, name: str, *operands: Bundle) -> Bundle:
        if name in _INTRINSICS:
            return self._intrinsic(_INTRINSICS[name], *operands)
        b = self.builder
        instruction = {"add": b.fadd, "sub": b.fsub, "mul": b.fmul, "div": b.fdiv, "neg": b.fneg}[name]
        # A product may fuse into a sum, but not into a difference: x*x - x*x must stay zero.
        flags = ("contract",) if name in ("add", "mul") else ()
        return self._each(operands[0].dtype, partial(instruction, flags=flags), *operands)

    def _on_integers(self, name: str, x: Bundle, *others: Bundle) -> Bundle:
        """Booleans too. Results wrap around."""
        match name:
            case "div":
                return self._quotient(x, *others)
            case "not":
                return x ^ (1 if x.dtype == BOOL else -1)
            case "neg":
                return 0 - x
            case "abs":
                return self.where(x < 0, 0 - x, x)
        b = self.builder
        instruction = {"add": b.add, "sub": b.sub, "mul": b.mul, "and": b.and_, "or": b.or_, "xor": b.xor}[
            name
        ]
        return self._each(x.dtype, instruction, x, *others)

    def _compare(self, relation: str, x: Bundle, y: Bundle) -> Bundle:
        b = self.builder
        instruction = {"f": b.fcmp_ordered, "i": b.icmp_signed}.get(x.dtype.kind, b.icmp_unsigned)
        return self._each(BOOL, partial(instruction, relation), x, y)

    def _extreme(self, name: str, x: Bundle, y: Bundle) -> Bundle:
        """The "max" or "min". It is NaN if either operand is."""
        if x.dtype == BOOL:
            return x | y if name == "max" else x & y
        if x.is_constant:
            x, y = y, x
        # A comparison with NaN is false, so this passes on a NaN in x, in one instruction, but not one in y.
        y_wins = x < y if name == "max" else y < x
        result = self.where(y_wins, y, x)
        if x.dtype.kind == "f" and not y.is_constant:
            return self.where(self.isnan(y), y, result)
        return result

    def _quotient(self, x: Bundle, y: Bundle) -> Bundle:
        """A processor traps on a divisor of 0, and on the least integer over -1, so it is given neither."""
        if x.dtype.kind == "u":
            return self._each(x.dtype, self.builder.udiv, x, self.where(self.equal(y, 0), 1, y))
        negating = self.equal(y, -1)
        safe = self.where(self.equal(y, 0) | negating, 1, y)
        return self.where(negating, 0 - x, self._each(x.dtype, self.builder.sdiv, x, safe))

    def fma(self, a: Bundle | float, b: Bundle | float, c: Bundle | float) -> Bundle:
        return self._intrinsic("fmuladd", a, b, c)

    def copysign(self, size: Bundle | float, sign: Bundle) -> Bundle:
        return self._intrinsic("copysign", size, sign)

    def trunc(self, x: Bundle) -> Bundle:
        return self._intrinsic("trunc", x)

    def _converted(self, instruction: Callable[..., ir.Value], x: Bundle, dtype: np.dtype) -> Bundle:
        return self._each(dtype, lambda vector: instruction(vector, self._vector_type(dtype)), x)

    def _shifted(self, instruction: Callable[..., ir.Value], x: Bundle, places: int) -> Bundle:
        return self._each(x.dtype, instruction, x, self.constant(places, x.dtype))

    def nearest_power(self, x: Bundle, factor: float) -> tuple[Bundle, Bundle]:
        # At 2**23, a float32 steps by one. So adding that rounds to a whole number and leaves it in the lowest
        # bits, together with the exponent's bias. Shifting those bits into the exponent gives the power.
        b, layout = self.builder, np.finfo(x.dtype)
        offset = float(2**layout.nmant + layout.maxexp - 1)
        rounded = self.fma(x, factor, offset)
        bits = self._shifted(b.shl, self._converted(b.bitcast, rounded, _bits_type(x.dtype)), layout.nmant)
        return rounded - offset, self._converted(b.bitcast, bits, x.dtype)

    def frexp(self, x: Bundle) -> tuple[Bundle, Bundle]:
        # Counted from the bits of sqrt(1/2), the exponent steps up at sqrt(2) rather than at 2.
        b, integer, mantissa_bits = self.builder, _bits_type(x.dtype), np.finfo(x.dtype).nmant
        least = np.array(math.sqrt(0.5), x.dtype).view(integer).item()
        bits = self._converted(b.bitcast, x, integer) - least
        mantissa = self._converted(b.bitcast, (bits & (2**mantissa_bits - 1)) + least, x.dtype)
        exponent = self.cast(self._shifted(b.ashr, bits, mantissa_bits), _INT32)
        return mantissa, self.cast(exponent, x.dtype)

    def cast(self, x: Bundle, dtype: np.dtype) -> Bundle:
        if dtype == x.dtype:
            return x
        if dtype == BOOL:
            return ~self.equal(x, 0)
        if x.dtype.kind == "f" and dtype.kind != "f":
            return self._float_as_integer(x, dtype)
        b, is_signed = self.builder, x.dtype.kind == "i"
        widens = dtype.itemsize > x.dtype.itemsize or x.dtype == BOOL
        if x.dtype.kind == "f":
            instruction = b.fpext if widens else b.fptrunc
        elif dtype.kind == "f":
            instruction = b.sitofp if is_signed else b.uitofp
        elif widens:
            instruction = b.sext if is_signed else b.zext
        else:
            instruction = b.trunc
        return self._converted(instruction, x, dtype)

    def _float_as_integer(self, x: Bundle, dtype: np.dtype) -> Bundle:
        """By way of a signed type that holds all of `dtype`, so that a value outside it wraps around."""
        if dtype == _UINT64:
            negative = self.cast(self._saturated(x, INT), dtype)
            return self.where(x < 0, negative, self._saturated(x, dtype))
        return self.cast(self._saturated(x, np.promote_types(dtype, _INT32)), dtype)

    def _saturated(self, x: Bundle, dtype: np.dtype) -> Bundle:
        name = "llvm.fptosi.sat" if dtype.kind == "i" else "llvm.fptoui.sat"
        types = (_suffix(self._vector_type(side)) for side in (dtype, x.dtype))
        return self._call(".".join([name, *types]), dtype, [x])
