"""PortAudio's stream callback, as native code that takes no GIL and allocates nothing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.ccallback import CFunc
from numba.extending import intrinsic, register_jitable

from pulsejit.artifact import abi
from pulsejit.runtime import states
from pulsejit.runtime.adapter import Adapter
from pulsejit.runtime.audio_ports import audio_ports, interleaving, moving
from pulsejit.runtime.port_layout import channels

_SAMPLES, _LONG = types.CPointer(types.float32), types.ulong
# PaStreamCallback: input, output, frame count, time info, status flags, user data
_SIGNATURE = types.intc(_SAMPLES, _SAMPLES, _LONG, types.voidptr, _LONG, types.CPointer(types.int64))
CONTINUE = 0
LOST_SAMPLES = 0b1111  # the status flags for underflow and overflow, of input and of output
DROPOUTS, FRAMES = range(2)  # the int64 counters with which the user data begins

_COUNTER_BYTES, _SAMPLE_BYTES = 64, 4
_CHUNK_FRAMES = 1024


def native(function: Callable[..., int]) -> CFunc:
    """Compile a callback without Numba's allocator. It must not raise, which would take the GIL."""
    options: dict[str, Any] = {"error_model": "numpy", "boundscheck": False, "_nrt": False}
    return numba.cfunc(_SIGNATURE, **options)(function)


def _cast_to_samples(_: object, pointer: types.Type) -> tuple[object, object]:
    def emit(context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        return builder.bitcast(values[0], context.get_value_type(_SAMPLES))

    return _SAMPLES(pointer), emit


def _load_word(_: object, address: types.Type) -> tuple[object, object]:
    def emit(_: object, builder: ir.IRBuilder, __: object, values: Sequence[ir.Value]) -> ir.Value:
        return builder.load(builder.inttoptr(values[0], ir.IntType(64).as_pointer()))

    return types.int64(types.intp), emit


# Numba's annotations do not know that an intrinsic drops its first parameter.
_as_samples: Any = intrinsic(_cast_to_samples)
_word_at: Any = intrinsic(_load_word)


@register_jitable
def _place(channel: int, frame: int, interleaved: int, frames: int) -> int:
    """Of a sample in a port's array of `frames` frames, which is [row, frame, interleaved]."""
    return (channel // interleaved * frames + frame) * interleaved + channel % interleaved


@register_jitable
def _silence(samples: np.ndarray, count: int) -> None:
    for index in range(count):
        samples[index] = 0


class Callback:
    """Runs an adapter between interleaved float32 buffers. A mono output plays on all `speakers`.

    Give PortAudio `address`, with `data` as its user data, and keep this object until the stream is closed.
    """

    def __init__(self, adapter: Adapter, speakers: int) -> None:
        program, own = adapter.program, adapter.per_channel[0]
        source, sink = audio_ports(program.artifact)
        unit_frames = adapter.unit  # with one streamed input, a tick is one frame
        chunk = math.ceil(_CHUNK_FRAMES / unit_frames) * unit_frames
        microphones, voices = channels(source), channels(sink)
        source_width, sink_width = interleaving(source), interleaving(sink)

        # user data, in samples: | counters | a chunk of the input | a chunk of the output |
        source_at = _COUNTER_BYTES // _SAMPLE_BYTES
        sink_at = source_at + chunk * microphones
        memory = states.allocate(_SAMPLE_BYTES * (sink_at + chunk * voices)).view(np.float32)
        # Outputs that are not played get no address, and are discarded.
        played_at = [memory[sink_at:].ctypes.data if port is sink else 0 for port in moving(program.outputs)]
        tables = np.array([memory[source_at:].ctypes.data, *played_at], np.int64)
        inputs, outputs = tables.ctypes.data, tables[1:].ctypes.data
        process, (table, filters), (state, weights, advance) = own.native.run, own.addresses, own.model
        status_address = state + 8 * abi.STATUS

        # The arrays here are bare pointers, which are indexed in the same way.
        def callback(
            heard: np.ndarray, played: np.ndarray, frames: int, _: object, flags: int, counters: np.ndarray
        ) -> int:
            scratch, total = _as_samples(counters), int(np.int64(frames))
            if flags & LOST_SAMPLES or total % unit_frames:
                counters[DROPOUTS] += 1
            if total % unit_frames:  # the host broke its promise of a fixed block
                _silence(played, total * speakers)
                return CONTINUE
            for start in range(0, total, chunk):
                count = min(chunk, total - start)
                for channel in range(microphones):
                    for frame in range(count):
                        sample = heard[(start + frame) * microphones + channel]
                        scratch[source_at + _place(channel, frame, source_width, count)] = sample
                process(table, filters, state, weights, advance, inputs, outputs, count)
                for speaker in range(speakers):
                    for frame in range(count):
                        sample = scratch[sink_at + _place(speaker % voices, frame, sink_width, count)]
                        played[(start + frame) * speakers + speaker] = sample
            if _word_at(status_address) != abi.OK:  # what the model gives is no longer its output
                _silence(played, total * speakers)
            counters[FRAMES] += total
            return CONTINUE

        self.function = native(callback)
        self.address, self.data = self.function.address or 0, memory.ctypes.data
        self.counters = memory[:source_at].view(np.int64)
        self._owners = adapter, tables
