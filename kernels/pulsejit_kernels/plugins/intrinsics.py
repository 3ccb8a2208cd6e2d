"""Teaching Numba the structures of every plug-in kernel, and the operations of `structures`."""

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import templates
from numba.core.typing.templates import Signature

from pulsejit_kernels.intrinsics import TYPES, implement, numba_type
from pulsejit_kernels.language import Float32, Int32
from pulsejit_kernels.plugins import (  # noqa: F401  (each defines kernels or structures)
    ladspa,
    structures,
    vst3_component,
    vst3_controller,
    vst3_processor,
)
from pulsejit_kernels.plugins.structures import Int16, Structure, fields_of, size_of

_INT64 = ir.IntType(64)
_Values = Sequence[ir.Value]


class _StructureType(types.Type):
    def __init__(self, structure: type[Structure]) -> None:
        super().__init__(f"{structure.__module__}.{structure.__name__}")
        self.structure = structure

    def field_type(self, name: str) -> types.Type:
        return numba_type(fields_of(self.structure)[name][0])


extending.register_model(_StructureType)(extending.models.OpaqueModel)


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = _StructureType

    def generic_resolve(self, kind: _StructureType, name: str) -> types.Type:  # type: ignore[override]
        return kind.field_type(name)


def _field(
    context: BaseContext, b: ir.IRBuilder, kind: _StructureType, base: ir.Value, name: str
) -> ir.Value:
    address = b.gep(base, [_INT64(fields_of(kind.structure)[name][1])])
    return b.bitcast(address, context.get_data_type(kind.field_type(name)).as_pointer())


@extending.lower_getattr_generic(_StructureType)
def _read(context: BaseContext, b: ir.IRBuilder, kind: _StructureType, base: ir.Value, name: str) -> ir.Value:
    return context.unpack_value(b, kind.field_type(name), _field(context, b, kind, base, name))


@extending.lower_setattr_generic(_StructureType)
def _write(context: BaseContext, b: ir.IRBuilder, signature: Signature, values: _Values, name: str) -> None:
    (kind, given), (base, value) = signature.args, values
    wanted = kind.field_type(name)
    context.pack_value(b, wanted, context.cast(b, value, given, wanted), _field(context, b, kind, base, name))


@templates.infer_global(operator.getitem)
class _Indexing(templates.AbstractTemplate):
    def generic(self, arguments: Sequence[types.Type], _: object) -> Signature | None:
        kind = arguments[0]
        return kind(kind, types.int64) if isinstance(kind, _StructureType) else None


@extending.lower_builtin(operator.getitem, _StructureType, types.int64)
def _index(_: BaseContext, b: ir.IRBuilder, signature: Signature, values: _Values) -> ir.Value:
    base, index = values
    return b.gep(base, [b.mul(index, _INT64(size_of(signature.return_type.structure)))])


def _converts(function: Callable[..., object], result: types.Type) -> None:
    """In a kernel, `function(x)` is `x` as another type. An address and a pointer become each other."""

    def emit(context: BaseContext, b: ir.IRBuilder, signature: Signature, values: _Values) -> ir.Value:
        (value,), (given,) = values, signature.args
        if isinstance(result, _StructureType):
            return b.inttoptr(context.cast(b, value, given, types.int64), cgutils.voidptr_t)
        if isinstance(value.type, ir.PointerType):
            return b.ptrtoint(value, _INT64)
        return context.cast(b, value, given, result)

    extending.type_callable(function)(lambda _: lambda value: result)
    extending.lower_builtin(function, types.Any)(emit)


def _add_atomically(b: ir.IRBuilder, address: ir.Value, amount: ir.Value) -> ir.Value:
    return b.add(b.atomic_rmw("add", b.inttoptr(address, _INT64.as_pointer()), amount, "acq_rel"), amount)


def _stack_memory(b: ir.IRBuilder) -> ir.Value:
    return b.ptrtoint(cgutils.alloca_once(b, _INT64, size=structures.STACK_BYTES // 8), _INT64)


TYPES[Int16] = types.int16
TYPES.update({structure: _StructureType(structure) for structure in Structure.__subclasses__()})
for _kind in (Int16, Int32, Float32, *Structure.__subclasses__()):
    _converts(_kind, TYPES[_kind])  # type: ignore[arg-type]
_converts(structures.address_of, types.int64)
implement(structures.stack_memory, _stack_memory)
implement(structures.add_atomically, _add_atomically)
implement(structures.doubles, lambda b, address: b.inttoptr(address, ir.DoubleType().as_pointer()))
