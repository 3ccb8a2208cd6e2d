"""Loaded code reaches its constants, the C library and a large stack, on any thread."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

from pulsejit.artifact.machine import select
from pulsejit.codegen import backend
from pulsejit.runtime import native

# On Windows, a frame of many pages must be probed.
LOOK_UP = """
@table = internal constant [3 x i64] [i64 10, i64 20, i64 30], align 64
define i64 @look_up(i64 %index, i64 %size) nounwind {
  %frame = alloca [200000 x i8]
  call void @llvm.memcpy.p0.p0.i64(ptr %frame, ptr @table, i64 %size, i1 true)
  %place = getelementptr i64, ptr %frame, i64 %index
  %value = load volatile i64, ptr %place
  ret i64 %value
}"""


def test_constants_library_calls_and_a_large_frame():
    machine, owner = select(), np.empty(1)
    code = backend.object_code(backend.parsed(LOOK_UP, machine, llvm.create_context()), machine)
    addresses = native._linked(code, machine, ["look_up"], owner)
    gc.collect()
    look_up = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(addresses["look_up"])
    with ThreadPoolExecutor(1) as fresh_stack:
        assert list(fresh_stack.map(look_up, range(3), [24] * 3)) == [10, 20, 30]
