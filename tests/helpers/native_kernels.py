"""The kernels as Numba compiled them, for tests to call. Arrays become pointers, and functions callbacks."""

import collections.abc
import ctypes
import typing
from functools import cache

import llvmlite.binding as llvm
import numpy as np
from pulsejit_kernels.language import symbol

from pulsejit.artifact.machine import select
from pulsejit.codegen import backend, library


@cache
def _linked():
    """The kernels' addresses by name, and the linker that must outlive them."""
    machine, context = select(), llvm.create_context()
    module = backend.parsed(library.kernel_ir(machine.width), machine, context)
    linker = llvm.create_lljit_compiler(machine.target_machine(), use_jit_link=True)
    builder = (
        llvm.JITLibraryBuilder().add_object_img(backend.object_code(module, machine)).add_current_process()
    )
    for function in module.functions:
        if function.name.startswith("kernel."):
            builder.export_symbol(function.name)
    return builder.link(linker, "kernels"), linker


def _c_type(annotation):
    if typing.get_origin(annotation) is collections.abc.Callable:
        parameters, result = typing.get_args(annotation)
        return ctypes.CFUNCTYPE(ctypes.c_int64 if result is int else None, *map(_c_type, parameters))
    return {int: ctypes.c_int64, bool: ctypes.c_bool}.get(annotation, ctypes.c_void_p)


def run(kernel, *arguments):
    """Numba's functions first take a place for their result, and one for an exception."""
    *kinds, returned = map(_c_type, typing.get_type_hints(kernel).values())
    result, exception, found = returned(), ctypes.c_void_p(), _linked()[0]
    values = [
        kind(x.ctypes.data if isinstance(x, np.ndarray) else x)
        for kind, x in zip(kinds, arguments, strict=True)
    ]
    function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, *kinds)(
        found[symbol(kernel)]
    )
    assert function(ctypes.byref(result), ctypes.byref(exception), *values) in (0, -2)  # -2: it returned None
    return result.value
