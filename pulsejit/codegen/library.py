"""The kernels' IR, made once per vector width by a child process, and how generated code calls it."""

from functools import cache as memoize
from typing import Any

from llvmlite import ir

from pulsejit.artifact import cache
from pulsejit.errors import Error
from pulsejit.system.children import run_python

I8, I32, I64, POINTER, VOID = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType(), ir.VoidType()


@memoize
def kernel_ir(width: int) -> str:
    key = cache.key("kernels", width)
    if entry := cache.read(key):
        return bytes(entry[1]["ir"]).decode()
    result = run_python("-m", "pulsejit_kernels", str(width))
    if result.returncode:
        raise Error(f"Numba could not build the kernels: {result.stderr[-2000:]}")
    text = "\n".join(line for line in result.stdout.splitlines() if not line.startswith("target "))
    cache.write(key, {}, {"ir": text.encode()})
    return text


def declare(module: ir.Module, name: str, result: Any, arguments: list[Any]) -> ir.Function:
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(result, arguments), name)


def define(module: ir.Module, name: str, result: Any, arguments: list[Any], *attributes: str) -> ir.IRBuilder:
    """Start a function; it is private to the module unless `attributes` has "external"."""
    function = ir.Function(module, ir.FunctionType(result, arguments), module.get_unique_name(name))
    function.linkage = "" if "external" in attributes else "internal"
    for attribute in {"nounwind", *attributes} - {"external"}:
        function.attributes.add(attribute)
    return ir.IRBuilder(function.append_basic_block())


def stack(builder: ir.IRBuilder, element: Any, count: int) -> Any:
    """An untyped pointer to a stack array. The function must have a single basic block so far."""
    memory = builder.alloca(ir.ArrayType(element, count))
    memory.type = POINTER
    return memory


def integer(value: Any) -> Any:
    """A Python integer as an int64 constant; any other value as it is."""
    return I64(value) if isinstance(value, int) else value


def byte(builder: ir.IRBuilder, base: Any, offset: Any) -> Any:
    return builder.gep(base, [integer(offset)], source_etype=I8)


def word(builder: ir.IRBuilder, base: Any, index: Any) -> Any:
    """The address of an int64, or of a pointer, in an array of them."""
    return builder.gep(base, [integer(index)], source_etype=I64)


def call_kernel(builder: ir.IRBuilder, name: str, *arguments: Any) -> None:
    """Call a kernel of the library. Python integers are its constant sizes."""
    unused = stack(builder, I64, 1)  # Numba's slots for a result and for an exception
    values = [unused, unused, *map(integer, arguments)]
    kinds = [POINTER if isinstance(value.type, ir.PointerType) else value.type for value in values]
    builder.call(declare(builder.module, f"kernel.{name}", I32, kinds), values)
