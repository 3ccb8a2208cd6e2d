"""Stepping a stream from your own `@njit(nogil=True)` function."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload, register_jitable

from pulsejit.artifact import abi
from pulsejit.errors import UsageError
from pulsejit.runtime.stream import Stream

# A key's words. The first is its own address, which is cleared when the loan ends, and which does not
# fit the copy that Numba makes of a global.
_WORDS = 5
_ITSELF, _CODE, _BLOCK, _WEIGHTS, _STEPS_LEFT = range(_WORDS)


class Borrowed(NamedTuple):
    """A stream as Numba sees it: its port arrays, and a private key for `step`."""

    inputs: tuple[np.ndarray, ...]
    outputs: tuple[np.ndarray, ...]
    key: np.ndarray


@contextmanager
def borrow(stream: Stream) -> Iterator[Borrowed]:
    """Lend a stream, or a lane, to compiled code. Until the block ends, its own methods raise."""
    if not isinstance(stream, Stream):
        raise UsageError(f"borrow takes a stream, from program.stream(), not {type(stream).__name__}")
    engine = stream.engine
    with engine.idle:
        engine.accept()
        words = (ctypes.c_int64 * _WORDS)()
        words.owner = stream  # type: ignore[attr-defined]  # whoever holds the key holds the code too
        key = np.frombuffer(memoryview(words), np.int64)
        key[_ITSELF], key[_CODE] = key.ctypes.data, engine.native.addresses[abi.STEP]
        key[_BLOCK], key[_WEIGHTS] = engine.state.ctypes.data, engine.native.weights_address
        key[_STEPS_LEFT] = engine.last_step - engine.clock[abi.STEPS_RUN]
        try:
            yield Borrowed(stream.inputs, stream.outputs, key)
        finally:
            key[_ITSELF] = 0


def _turn(code: int, block: int, weights: int) -> None:
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(int(code))(int(block), int(weights))


@intrinsic
def _call(_: Any, code: Any, block: Any, weights: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        function = builder.inttoptr(values[0], ir.FunctionType(ir.VoidType(), [pointer] * 2).as_pointer())
        builder.call(function, [builder.inttoptr(value, pointer) for value in values[1:]])
        return context.get_dummy_value()

    return types.void(code, block, weights), emit


@overload(_turn)
def _compiled_turn(code, block, weights):  # type: ignore[no-untyped-def]  # Numba compares the signatures
    return lambda code, block, weights: _call(code, block, weights)


@register_jitable
def step(stream: Borrowed) -> None:
    """Advance by the pulse in `stream.inputs`. Works in compiled code and, for debugging, in plain Python."""
    key = stream.key
    if key[_ITSELF] != np.int64(key.ctypes.data):
        raise UsageError(
            "step takes a borrowed stream as an argument, not a global, and only while it is lent"
        )
    if key[_STEPS_LEFT] <= 0:
        raise UsageError("the signal is as long as the model's tables allow; flush and reset")
    key[_STEPS_LEFT] -= 1
    _turn(key[_CODE], key[_BLOCK], key[_WEIGHTS])
