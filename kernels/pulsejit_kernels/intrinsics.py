"""Teaching Numba the types and the operations of `language`."""

import collections.abc
import functools
import typing
from collections.abc import Callable

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.core.typing.templates import Signature

from pulsejit_kernels import language

_INT64, _VECTOR = ir.IntType(64), ir.VectorType(ir.FloatType(), language.WIDTH)
_Emit = Callable[..., ir.Value]


class _VectorType(types.Type):
    pass


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: _VectorType) -> None:
        super().__init__(manager, kind, _VECTOR)


TYPES: dict[object, types.Type] = {
    None: types.none,
    type(None): types.none,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    language.Float32: types.float32,
    language.Int32: types.int32,
    language.Pointer: types.voidptr,
    language.Vector: _VectorType("vector"),
}


def numba_type(annotation: object) -> types.Type:
    container, items = typing.get_origin(annotation), typing.get_args(annotation)
    if container is collections.abc.Callable:  # a constant pointer makes the call direct, and LLVM inlines it
        parameters, result = items
        return types.ExternalFunctionPointer(numba_type(result)(*map(numba_type, parameters)), get_pointer=id)
    if container is language.Array:
        return types.CPointer(numba_type(items[0]))
    if container is tuple:
        return types.Tuple([*map(numba_type, items)])
    return TYPES[annotation]


def signature_of(function: Callable[..., object]) -> Signature:
    *parameters, result = map(numba_type, typing.get_type_hints(function).values())
    return result(*parameters)


def implement(function: Callable[..., object], emit: _Emit) -> None:
    """In a kernel, a call of `function` becomes the instructions of `emit(builder, *arguments)`."""
    signature = signature_of(function)
    extending.type_callable(function)(lambda _: functools.wraps(function)(lambda *_: signature))
    lower = extending.lower_builtin(function, *signature.args)
    lower(lambda context, builder, _, arguments: emit(builder, *arguments) or context.get_dummy_value())


def _call_c(builder: ir.IRBuilder, address: ir.Value, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(_INT64, [_INT64] * len(arguments))
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


def _fma(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
    kind, name = ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{language.WIDTH}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), vectors)


def _load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load(builder.inttoptr(address, _VECTOR.as_pointer()), align=4)


def _total(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    element, name = _VECTOR.element, f"llvm.vector.reduce.fadd.v{language.WIDTH}f32"
    add_all = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(element, [element, _VECTOR]), name
    )
    return builder.call(add_all, [element(-0.0), vector], fastmath=("reassoc",))


implement(language.divide, lambda b, x, y: cgutils.pack_array(b, [b.udiv(x, y), b.urem(x, y)]))
implement(language.moved, lambda b, pointer, offset: b.gep(pointer, [offset]))
implement(language.copy, lambda b, target, source, size: cgutils.raw_memmove(b, target, source, size, 1))
implement(language.pointer_to, lambda b, address: b.inttoptr(address, cgutils.voidptr_t))
implement(language.words, lambda b, address: b.inttoptr(address, _INT64.as_pointer()))
implement(language.halves, lambda b, pointer: b.bitcast(pointer, ir.IntType(32).as_pointer()))
implement(language.floats, lambda b, address: b.inttoptr(address, ir.FloatType().as_pointer()))
implement(language.rounded, lambda b, value: b.fptrunc(value, ir.FloatType()))
implement(language.call_nullary, _call_c)
implement(language.call_unary, _call_c)
implement(language.zero, lambda b: _VECTOR(None))
implement(language.load, _load)
implement(language.total, _total)
implement(language.add, ir.IRBuilder.fadd)
implement(language.fma, _fma)
implement(language.stack_vectors, lambda b: cgutils.alloca_once(b, _VECTOR, size=language.SLOTS))
