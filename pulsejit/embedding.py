"""Stepping a stream from your own `@njit(nogil=True)` function."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.extending import intrinsic, overload, register_jitable

from pulsejit.artifact import abi
from pulsejit.errors import Error, UsageError
from pulsejit.runtime.stream import Stream

# A key's words. The first is its own address, which is cleared when the loan ends, and which does not
# fit the copy that Numba makes of a global.
_WORDS = 5
_ITSELF, _CODE, _STATE, _WEIGHTS, _LAST_STEP = range(_WORDS)
_FAULT = "an index lay outside its table, so the output is not the model's; see stream.fault, and reset"


class Borrowed(NamedTuple):
    """A stream as Numba sees it: its port arrays, and what `step` needs to call it and read its status."""

    inputs: tuple[np.ndarray, ...]
    outputs: tuple[np.ndarray, ...]
    key: np.ndarray
    header: np.ndarray


@contextmanager
def borrow(stream: Stream) -> Iterator[Borrowed]:
    """Lend `stream`, which may be a lane, to compiled code. Until the `with` ends, its own methods raise.

    Example:

        with borrow(stream) as lent:
            lent.inputs[0][...] = 0.5
    """
    if not isinstance(stream, Stream):
        raise UsageError(f"borrow takes a stream, from program.stream(), not {type(stream).__name__}")
    engine = stream.engine
    words = (ctypes.c_int64 * _WORDS)()
    words.owner = stream  # type: ignore[attr-defined]  # whoever holds the key holds the code too
    key = np.frombuffer(memoryview(words), np.int64)
    key[_ITSELF], key[_CODE] = key.ctypes.data, engine.native.addresses[abi.STEP]
    key[_STATE], key[_WEIGHTS] = engine.state.ctypes.data, engine.native.weights_address
    key[_LAST_STEP] = engine.last_step
    header = np.frombuffer(engine.header.toreadonly(), np.int64)
    engine.token.take()
    try:
        engine.accept()
        yield Borrowed(stream.inputs, stream.outputs, key, header)
    finally:
        key[_ITSELF] = 0
        engine.note_fault()
        engine.token.append(None)


def _run_step(code: int, state: int, weights: int) -> None:
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(int(code))(int(state), int(weights))


@intrinsic
def _call(_: object, code: types.Type, state: types.Type, weights: types.Type) -> tuple[object, object]:
    def emit(context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        pointer = ir.IntType(8).as_pointer()
        function = builder.inttoptr(values[0], ir.FunctionType(ir.VoidType(), [pointer] * 2).as_pointer())
        builder.call(function, [builder.inttoptr(value, pointer) for value in values[1:]])
        return context.get_dummy_value()

    return types.void(code, state, weights), emit


@overload(_run_step)
def _compiled_step(code, state, weights):  # type: ignore[no-untyped-def]  # Numba compares the signatures
    return lambda code, state, weights: _call(code, state, weights)


@register_jitable
def step(stream: Borrowed) -> None:
    """Advance a borrowed `stream` by the pulse in its `inputs`, in Numba code or, for debugging, in Python.

    Example:

        with borrow(stream) as lent:
            step(lent)
    """
    key, header = stream.key, stream.header
    if key[_ITSELF] != np.int64(key.ctypes.data):
        raise UsageError(
            "step takes a borrowed stream as an argument, not a global, and only while it is lent"
        )
    if header[abi.STEPS_RUN] >= key[_LAST_STEP]:
        raise UsageError("the signal is as long as the model's tables allow; flush and reset")
    _run_step(key[_CODE], key[_STATE], key[_WEIGHTS])
    if header[abi.STATUS] != abi.OK:
        raise Error(_FAULT)
