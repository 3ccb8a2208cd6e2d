"""What the kernels need beyond Numba: a vector type, calls through pointers, and stack arrays."""

import os
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

# Numba's annotations know neither that an intrinsic drops its first parameter, nor njit's private options.
intrinsic: Any = extending.intrinsic
njit: Any = numba.njit

WIDTH = int(os.environ.get("PULSEJIT_KERNEL_WIDTH", "8"))
SLOTS = 32  # vectors in a stack array
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)

pointer, integer = types.voidptr, types.int64
KERNELS: dict[str, Any] = {}


class _Vector(types.Type):
    pass


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


vector = _Vector("vector")


def kernel(*arguments: Any) -> Callable[[Callable[..., None]], Any]:
    """Compile a function that cannot allocate, raise or call Python."""

    def register(function: Callable[..., None]) -> Any:
        options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
        KERNELS[function.__name__] = njit(types.void(*arguments), error_model="numpy", **options)(function)
        return KERNELS[function.__name__]

    return register


def _call(builder: Any, result: Any, function: Any, packed: Any) -> Any:
    arguments = cgutils.unpack_tuple(builder, packed)
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.bitcast(function, kind.as_pointer()), arguments)


@intrinsic
def call(_: Any, function: Any, arguments: Any) -> Any:
    """function(*arguments). A constant pointer makes the call direct, and LLVM inlines it."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        _call(builder, ir.VoidType(), *values)
        return context.get_dummy_value()

    return types.void(function, arguments), emit


@intrinsic
def fetch(_: Any, function: Any, arguments: Any) -> Any:
    """As `call`, for a function that returns a vector."""
    return vector(pointer, arguments), lambda _, builder, __, values: _call(builder, _VECTOR, *values)


@intrinsic
def ask(_: Any, function: Any, arguments: Any) -> Any:
    """As `call`, for a function that returns a word."""
    return integer(function, arguments), lambda _, builder, __, values: _call(
        builder, ir.IntType(64), *values
    )


@intrinsic
def words(_: Any, address: Any) -> Any:
    """The memory at an address, or behind a pointer, as int64s."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        convert = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
        return convert(values[0], ir.IntType(64).as_pointer())

    return types.CPointer(integer)(address), emit


@intrinsic
def halves(_: Any, base: Any, offset: Any) -> Any:
    """The memory `offset` bytes past a pointer, as 32-bit integers."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        start = builder.gep(builder.bitcast(values[0], cgutils.voidptr_t), [values[1]])
        return builder.bitcast(start, ir.IntType(32).as_pointer())

    return types.CPointer(types.int32)(base, integer), emit


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Any:
    """`divmod` for positive numbers, without the branches that Python's signs need."""
    result = types.UniTuple(integer, 2)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_tuple(builder, result, [builder.udiv(*values), builder.urem(*values)])

    return result(integer, integer), emit


@intrinsic
def zero(_: Any) -> Any:
    return vector(), lambda *_: _VECTOR(None)


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return vector(vector, vector), lambda _, builder, __, values: builder.fadd(*values)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f32")
        return builder.call(function, values)

    return vector(vector, vector, vector), emit


@intrinsic
def stack_vectors(_: Any) -> Any:
    """A stack array, which LLVM turns into registers once every index into it is a constant."""
    return types.CPointer(vector)(), lambda _, builder, *__: cgutils.alloca_once(builder, _VECTOR, size=SLOTS)


@intrinsic
def copy(_: Any, target: Any, target_offset: Any, source: Any, source_offset: Any, size: Any) -> Any:
    """Copy `size` bytes. The ranges may overlap."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        to, start = (builder.bitcast(values[i], cgutils.voidptr_t) for i in (0, 2))
        to, start = builder.gep(to, [values[1]]), builder.gep(start, [values[3]])
        cgutils.raw_memmove(builder, to, start, values[4], 1)
        return context.get_dummy_value()

    return types.void(target, integer, source, integer, integer), emit
