"""The kernels' IR, made once per vector width by a child process, and how generated code calls it."""

import typing
from collections.abc import Callable, Sequence
from functools import cache as memoize

from llvmlite import ir
from pulsejit_kernels.language import Pointer, symbol

from pulsejit.artifact import cache
from pulsejit.errors import Error
from pulsejit.system.children import run_python

I8, I32, I64, POINTER, VOID = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType(), ir.VoidType()
_RESULT_TYPES = {int: I64, Pointer: POINTER}

Part = typing.Literal["step", "adapter", "plugins"]


def kernel_ir(width: int, part: Part = "step") -> str:
    """One part of the kernels. Each takes seconds to build, so a part waits until it is needed."""
    return _kernel_ir(width, part)  # so that a call that leaves `part` out is remembered as the same


@memoize
def _kernel_ir(width: int, part: Part) -> str:
    key = cache.key("kernels", width, part)
    if entry := cache.read(key):
        return bytes(entry[1]["ir"]).decode()
    result = run_python("-m", "pulsejit_kernels", str(width), part)
    if result.returncode:
        raise Error(f"Numba could not build the kernels: {result.stderr[-2000:]}")
    text = "\n".join(line for line in result.stdout.splitlines() if not line.startswith("target "))
    cache.write(key, {}, {"ir": text.encode()})
    return text


def declare(module: ir.Module, name: str, result: ir.Type, arguments: Sequence[ir.Type]) -> ir.Function:
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(result, arguments), name)


def define(
    module: ir.Module, name: str, result: ir.Type, arguments: Sequence[ir.Type], *attributes: str
) -> ir.IRBuilder:
    """Start a function; it is private to the module unless `attributes` has "external"."""
    function = ir.Function(module, ir.FunctionType(result, arguments), module.get_unique_name(name))
    function.linkage = "" if "external" in attributes else "internal"
    for attribute in {"nounwind", *attributes} - {"external"}:
        function.attributes.add(attribute)
    return ir.IRBuilder(function.append_basic_block())


def stack(builder: ir.IRBuilder, element: ir.Type, count: int) -> ir.Value:
    """An untyped pointer to a stack array. The function must have a single basic block so far."""
    memory = builder.alloca(ir.ArrayType(element, count))
    memory.type = POINTER
    return memory


def constants(module: ir.Module, name: str, words: Sequence[int]) -> ir.Value:
    """The address of a constant array of int64."""
    table = ir.GlobalVariable(module, ir.ArrayType(I64, len(words)), module.get_unique_name(name))
    table.initializer, table.global_constant, table.linkage = table.value_type(list(words)), True, "internal"
    return table


def integer(value: int | ir.Value) -> ir.Value:
    """A Python integer as an int64 constant; any other value as it is."""
    return I64(value) if isinstance(value, int) else value


def byte(builder: ir.IRBuilder, base: ir.Value, offset: int | ir.Value) -> ir.Value:
    return builder.gep(base, [integer(offset)], source_etype=I8)


def word(builder: ir.IRBuilder, base: ir.Value, index: int | ir.Value) -> ir.Value:
    """The address of an int64 in an array of them."""
    return builder.gep(base, [integer(index)], source_etype=I64)


def pointer_slot(builder: ir.IRBuilder, base: ir.Value, index: int | ir.Value) -> ir.Value:
    """The address of a pointer in an array of them."""
    return builder.gep(base, [integer(index)], source_etype=POINTER)


def call_kernel(builder: ir.IRBuilder, kernel: Callable[..., object], *arguments: int | ir.Value) -> ir.Value:
    """Call a function of `pulsejit_kernels`, and give its result if it has one. Python numbers are constants."""
    *parameters, returned = _annotations(kernel)
    result = stack(builder, I64, 1)
    values = [result, result]  # Numba's slots for a result, and for an exception that never comes
    for parameter, argument in zip(parameters, arguments, strict=True):
        values.append(I8(int(argument)) if parameter is bool else integer(argument))
    kinds = [POINTER if isinstance(value.type, ir.PointerType) else value.type for value in values]
    builder.call(declare(builder.module, symbol(kernel), I32, kinds), values)
    return builder.load(result, typ=_RESULT_TYPES[returned]) if returned in _RESULT_TYPES else None


@memoize
def _annotations(kernel: Callable[..., object]) -> list[type]:
    return list(typing.get_type_hints(kernel).values())
