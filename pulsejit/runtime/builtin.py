"""`pulsejit_call` as a Python builtin. See `pulsejit_kernels.calling` for the table that it reads."""

import ctypes
import sys
from collections.abc import Callable, Sequence

import numpy as np

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Port
from pulsejit.runtime.native import Native

_METH_FASTCALL = 0x80
_NAME = int.from_bytes(b"step".ljust(8, b"\0"), sys.byteorder)
# The kernel reads objects as a default build of CPython lays them out.
_SUPPORTED = sys.implementation.name == "cpython" and object.__basicsize__ == 16


def checked_step(
    native: Native, state: np.ndarray, ports: Sequence[Port], last_step: int
) -> Callable[..., bool]:
    """A function that steps if its arguments need no conversion, and gives True if all went well.

    Keep `native` alive for as long as the function.
    """
    if not _SUPPORTED or any(port.indices and port.dtype != np.int64 for port in ports):
        return lambda *pulses: False
    api, start = ctypes.pythonapi, state.ctypes.data
    helpers = (api.PyEval_SaveThread, api.PyEval_RestoreThread, api.PyBool_FromLong)
    words = [ctypes.cast(helper, ctypes.c_void_p).value or 0 for helper in helpers]
    words += [id(np.ndarray), start, start + state.nbytes, native.weights_address, last_step, len(ports)]
    for port in ports:
        words += [id(np.dtype(port.dtype.name)), start + port.address, port.nbytes, port.indices or 0]
        words += [len(port.shape), *port.shape]
    # The builtin owns the table, so its name and its PyMethodDef live at the table's end.
    table = np.array([*words, _NAME, 0, native.addresses[abi.CALL], _METH_FASTCALL, 0], np.uint64)
    name = table.ctypes.data + 8 * len(words)
    table[-4] = name  # a PyMethodDef is its name, its function, its flags and its docstring
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return signature(("PyCFunction_NewEx", api))(name + 8, table, None)
