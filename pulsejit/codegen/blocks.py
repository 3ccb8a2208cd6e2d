"""The functions of `abi` that run a stream on blocks. Each hands a table of the ports to a kernel."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

from llvmlite import ir
from pulsejit_kernels import adapting, process

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.codegen.library import I64, POINTER, VOID, call_kernel, constants, define, stack, word
from pulsejit.runtime.audio_ports import is_audio, moving, why_not_resampled

# Sets the floating-point mode for the code inside it, and then returns from the function.
FloatMode = Callable[[ir.IRBuilder], AbstractContextManager[None]]


def _described(artifact: Artifact, port: Port) -> list[int]:
    """A port's words in the table that `pulsejit_kernels.process` describes."""
    rows, frames = (math.prod(port.shape[: port.axis]), port.frames) if port.frames else (1, 1)
    resampled = is_audio(artifact, port) and not why_not_resampled(artifact)
    words = {
        process.ADDRESS: port.address,
        process.ROWS: rows,
        process.FRAMES: frames,
        process.FRAME_BYTES: port.nbytes // rows // frames,
        process.FLOAT_BYTES: port.dtype.itemsize if port.dtype.kind == "f" else 0,
        process.DELAY: port.delay,
        process.AUDIO_RATE: int(port.rate or 0) if resampled else 0,
    }
    return [words[index] for index in range(process.PORT_WORDS)]


class BlockWriter:
    def __init__(
        self, module: ir.Module, artifact: Artifact, step: ir.Function, float_mode: FloatMode
    ) -> None:
        self.module, self.float_mode, self.pulse = module, float_mode, artifact.ticks or 1
        inputs, outputs = moving(artifact.inputs), moving(artifact.outputs)
        ports = [*inputs, *outputs, *(port for port in artifact.inputs if not port.frames)]
        table = [value for port in ports for value in _described(artifact, port)]
        self.ports = constants(module, "ports", table or [0] * process.PORT_WORDS)
        self.input_count, self.streamed, self.port_count = len(inputs), len(inputs) + len(outputs), len(ports)
        # Constants that say "never resamples" let LLVM drop those kernels early, which shortens the compile.
        self.may_resample = bool(artifact.streamed) and not why_not_resampled(artifact)
        self.advance = self._advance(step)

    def write(self) -> None:
        self._process(abi.PROCESS, live=False)
        self._process(abi.PROCESS_LIVE, live=True)
        self._create_adapter()
        self._reset_adapter()
        self._adapter_latency()
        self._adapter_frames()
        self._run_adapter()

    def _advance(self, step: ir.Function) -> ir.Function:
        """advance(state, weights, cursors, ticks, unit, live)"""
        b = define(self.module, "advance", VOID, [*[POINTER] * 3, I64, I64, I64], "noinline")
        state, weights, cursors, ticks, unit, live = b.function.args
        tables = (*_counters(b, state), self.ports, cursors)
        counts = (self.input_count, self.streamed, self.port_count)
        call_kernel(b, process.advance, state, weights, step, *tables, *counts, self.pulse, ticks, unit, live)
        b.ret_void()
        return b.function

    def _cursors(self, b: ir.IRBuilder) -> ir.Value:
        return stack(b, I64, process.CURSOR_WORDS * max(1, self.streamed))

    def _process(self, name: str, live: bool) -> None:
        b = define(self.module, name, VOID, [*[POINTER] * 4, I64, I64], "external")
        state, weights, inputs, outputs, ticks, unit = b.function.args
        cursors, counts = self._cursors(b), (self.input_count, self.streamed, self.pulse)
        with self.float_mode(b):
            call_kernel(
                b, process.point_at, self.ports, cursors, inputs, outputs, *counts, _filled(b, state), ticks
            )
            b.call(self.advance, [state, weights, cursors, ticks, unit, I64(int(live))])

    def _create_adapter(self) -> None:
        b = define(self.module, abi.CREATE_ADAPTER, I64, [POINTER, I64, I64], "external")
        adapter, rate, unit = b.function.args
        rate = rate if self.may_resample else 0
        counts = (self.input_count, self.streamed, self.pulse)
        b.ret(call_kernel(b, adapting.create, b.ptrtoint(adapter, I64), self.ports, *counts, rate, unit))

    def _reset_adapter(self) -> None:
        b = define(self.module, abi.RESET_ADAPTER, VOID, [POINTER], "external")
        address = b.ptrtoint(b.function.args[0], I64)
        call_kernel(b, adapting.reset, address, self.streamed if self.may_resample else 0)
        b.ret_void()

    def _adapter_latency(self) -> None:
        b = define(self.module, abi.ADAPTER_LATENCY, I64, [POINTER, I64], "external")
        adapter, output = b.function.args
        address, port = b.ptrtoint(adapter, I64), b.add(output, I64(self.input_count))
        b.ret(call_kernel(b, adapting.latency_of, address, port))

    def _adapter_frames(self) -> None:
        b = define(self.module, abi.ADAPTER_FRAMES, I64, [POINTER, POINTER, I64, I64], "external")
        state, adapter, output, ticks = b.function.args
        address, port = b.ptrtoint(adapter, I64), b.add(output, I64(self.input_count))
        times = (self.pulse, _filled(b, state), ticks)
        b.ret(call_kernel(b, adapting.frames_of, address, self.ports, port, *times))

    def _run_adapter(self) -> None:
        b = define(self.module, abi.RUN_ADAPTER, VOID, [*[POINTER] * 5, I64], "external")
        state, weights, adapter, inputs, outputs, ticks = b.function.args
        tables = (*_counters(b, state), self.ports, self._cursors(b), inputs, outputs)
        counts = (self.input_count, self.streamed, self.pulse)
        with self.float_mode(b):
            address = b.ptrtoint(adapter, I64)
            call_kernel(b, adapting.run, address, state, weights, self.advance, *tables, *counts, ticks)


def _counters(b: ir.IRBuilder, state: ir.Value) -> tuple[ir.Value, ir.Value]:
    return word(b, state, abi.FILLED), word(b, state, abi.REPLACED)


def _filled(b: ir.IRBuilder, state: ir.Value) -> ir.Value:
    return b.load(word(b, state, abi.FILLED), typ=I64)
