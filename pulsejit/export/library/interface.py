"""The functions that the header declares, as LLVM IR over those of `pulsejit.artifact.abi`."""

from collections.abc import Sequence
from contextlib import nullcontext

from llvmlite import ir
from pulsejit_kernels import adapting, resampler

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.codegen.library import (
    I8,
    I32,
    I64,
    POINTER,
    VOID,
    byte,
    constants,
    declare,
    define,
    pointer_slot,
    stack,
    word,
)
from pulsejit.export.library.emitting import clear, copy, gcd, loop, require
from pulsejit.runtime.audio_ports import host_rates, moving
from pulsejit.runtime.lengths import can_end
from pulsejit.runtime.port_table import port_table
from pulsejit.runtime.status import describe_fault

# No C name has a dot, so nothing under this prefix can collide with a library's own symbols.
PRIVATE = "model."
WEIGHTS, INITIAL = f"{PRIVATE}weights", f"{PRIVATE}initial"

_DOUBLE = ir.DoubleType()
_PAGE_BYTES = 4096  # the smallest on any target


def _header_word(b: ir.IRBuilder, index: int) -> ir.Value:
    """Of the state, which is the function's first argument."""
    return b.load(word(b, b.function.args[0], index), typ=I64)


def _array(b: ir.IRBuilder, arrays: ir.Value, index: int) -> ir.Value:
    """From the host's list of one pointer per port."""
    return b.load(pointer_slot(b, arrays, index), typ=POINTER)


class Interface:
    def __init__(self, artifact: Artifact, name: str) -> None:
        self.artifact, self.name, self.module = artifact, name, ir.Module("interface")
        self.tick = artifact.tick_frames
        self.weights, self.initial = (ir.GlobalVariable(self.module, I8, data) for data in (WEIGHTS, INITIAL))
        self.weights.type = self.initial.type = POINTER
        self.size_t = ir.IntType(8 * artifact.machine.pointer_bytes)
        self._public("state_size", self.size_t).ret(self.size_t(artifact.state_bytes))
        self.reset = self._reset()
        self._step()
        self._status()
        self._status_text()
        if self.tick:
            self.table = constants(self.module, f"{PRIVATE}table", port_table(artifact))
            self.table.type = POINTER
            self._process("process", fixed=False)
            self._process("process_fixed", fixed=True)
            self._latency_ms(self._latency())
            self._replaced_samples()
            self._adapter_init(self._adapter_size(), self._adapter_reset())
            self._adapter_process()
            self._adapter_latency()
            self._adapter_frames()
        if can_end(artifact):
            b = self._public("end", I64, *[POINTER] * 3)
            b.ret(self._call(b, abi.END, I64, *b.function.args))

    def _public(self, name: str, result: ir.Type, *arguments: ir.Type) -> ir.IRBuilder:
        return define(self.module, f"{self.name}_{name}", result, list(arguments), "external")

    def _call(self, b: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call one of the model's own functions."""
        return b.call(
            declare(self.module, PRIVATE + name, result, [value.type for value in arguments]), arguments
        )

    def _reset(self) -> ir.Function:
        b = self._public("reset", VOID, POINTER)
        (state,), initial_bytes = b.function.args, len(self.artifact.initial)
        copy(b, state, self.initial, initial_bytes)
        clear(b, byte(b, state, initial_bytes), self.artifact.state_bytes - initial_bytes)

        # The loader maps the weights lazily. An atomic load brings a page in, and is never dropped as dead.
        def touch(offset: ir.Value) -> list[ir.Value]:
            b.load_atomic(byte(b, self.weights, offset), "monotonic", 1, typ=I8)
            return [b.add(offset, I64(_PAGE_BYTES))]

        if size := len(self.artifact.weights):
            loop(b, [I64(0)], lambda offset: b.icmp_signed("<", offset, I64(size)), touch)
            touch(I64(size - 1))  # the weights start inside a page, so their end may lie in one more
        b.ret_void()
        return b.function

    def _take(self, b: ir.IRBuilder, state: ir.Value, inputs: ir.Value, index: int) -> None:
        """Copy an input to its port. A null pointer leaves a knob as it is."""
        port, source = self.artifact.inputs[index], _array(b, inputs, index)
        with nullcontext() if port.frames else b.if_then(b.icmp_unsigned("!=", source, POINTER(None))):
            copy(b, byte(b, state, port.address), source, port.nbytes)

    def _step(self) -> None:
        b = self._public("step", VOID, *[POINTER] * 3)
        state, inputs, outputs = b.function.args
        for index in range(len(self.artifact.inputs)):
            self._take(b, state, inputs, index)
        self._call(b, abi.STEP, VOID, state, self.weights)
        for index, port in enumerate(self.artifact.outputs):
            copy(b, _array(b, outputs, index), byte(b, state, port.address), port.nbytes)
        b.ret_void()

    def _status(self) -> None:
        b = self._public("status", I32, POINTER)
        b.ret(b.trunc(_header_word(b, abi.STATUS), I32))

    def _status_text(self) -> None:
        b = self._public("status_text", POINTER, POINTER)
        status, cause = _header_word(b, abi.STATUS), _header_word(b, abi.CAUSE)
        with b.if_then(b.icmp_signed("==", status, I64(abi.TOO_LONG))):
            b.ret(self._string(describe_fault(self.artifact, abi.TOO_LONG) or ""))
        with b.if_then(b.icmp_signed("==", status, I64(abi.BAD_INDEX))):
            for index, message in enumerate(self.artifact.index_checks):
                with b.if_then(b.icmp_signed("==", cause, I64(index))):
                    b.ret(self._string(message))
        b.ret(self._string(""))

    def _string(self, text: str) -> ir.Value:
        content = bytearray(text.encode(errors="replace") + b"\0")
        kind = ir.ArrayType(I8, len(content))
        string = ir.GlobalVariable(self.module, kind, self.module.get_unique_name(f"{PRIVATE}text"))
        string.initializer, string.global_constant, string.type = kind(content), True, POINTER
        return string

    def _replaced_samples(self) -> None:
        b = self._public("replaced_samples", I64, POINTER)
        b.ret(_header_word(b, abi.REPLACED))

    def _ticks(self, b: ir.IRBuilder, frames: ir.Value) -> ir.Value:
        require(b, frames, ">=", I64(0))
        require(b, b.urem(frames, I64(self.tick)), "==", I64(0))
        return b.udiv(frames, I64(self.tick))

    def _unit(self, b: ir.IRBuilder, ticks: ir.Value) -> ir.Value:
        """As `adapter.common_unit`."""
        return gcd(b, I64(self.artifact.ticks), ticks)

    def _addresses(self, b: ir.IRBuilder, ports: Sequence[Port], arrays: ir.Value) -> ir.Value:
        """Of one array per port, the addresses of those that `pulsejit_process` takes."""
        places = [index for index, port in enumerate(ports) if moving([port])]
        table = stack(b, I64, max(1, len(places)))
        for slot, index in enumerate(places):
            b.store(b.ptrtoint(_array(b, arrays, index), I64), word(b, table, slot))
        return table

    def _blocks(self, b: ir.IRBuilder) -> tuple[ir.Value, ir.Value]:
        """The tables of addresses, for a function whose second and third arguments are inputs and outputs."""
        _, inputs, outputs, *_ = b.function.args
        return self._addresses(b, self.artifact.inputs, inputs), self._addresses(
            b, self.artifact.outputs, outputs
        )

    def _take_knobs(self, b: ir.IRBuilder, state: ir.Value, inputs: ir.Value) -> None:
        for index, port in enumerate(self.artifact.inputs):
            if not port.frames:
                self._take(b, state, inputs, index)

    def _process(self, name: str, fixed: bool) -> None:
        b = self._public(name, I32, *[POINTER] * 3, self.size_t)
        state, inputs, _, frames = b.function.args
        blocks, ticks = self._blocks(b), self._ticks(b, b.sext(frames, I64))
        with b.if_then(b.icmp_signed("==", ticks, I64(0))):
            b.ret(I32(0))
        unit = self._unit(b, ticks) if fixed else I64(1)
        require(b, b.urem(_header_word(b, abi.FILLED), unit), "==", I64(0))
        self._take_knobs(b, state, inputs)
        self._call(b, abi.PROCESS_LIVE, VOID, state, self.weights, *blocks, ticks, unit)
        b.ret(I32(0))

    def _latency(self) -> ir.Function:
        b = self._public("fixed_latency", I64, self.size_t, self.size_t)
        output, frames = b.function.args
        require(b, frames, ">", self.size_t(0))
        pulse = I64(self.artifact.ticks)
        waited = b.sub(pulse, self._unit(b, self._ticks(b, b.sext(frames, I64))))
        for index, port in enumerate(self.artifact.outputs):
            if port.frames:  # as `adapting.model_latency`
                with b.if_then(b.icmp_signed("==", output, self.size_t(index))):
                    b.ret(b.add(I64(port.delay), b.udiv(b.mul(waited, I64(port.frames)), pulse)))
        b.ret(I64(-1))
        return b.function

    def _latency_ms(self, in_frames: ir.Function) -> None:
        b = self._public("fixed_latency_ms", _DOUBLE, self.size_t, self.size_t)
        latency = b.call(in_frames, b.function.args)
        require(b, latency, ">=", I64(0))
        for index, port in enumerate(self.artifact.outputs):
            if port.rate:
                with b.if_then(b.icmp_signed("==", b.function.args[0], self.size_t(index))):
                    b.ret(b.fdiv(b.sitofp(b.mul(latency, I64(1000)), _DOUBLE), _DOUBLE(port.rate)))
        b.ret(_DOUBLE(-1))

    # A host's adapter is one piece of memory: | the state | the memory of `pulsejit_kernels.adapting` |

    def _after_state(self, b: ir.IRBuilder) -> ir.Value:
        """Of the adapter that is the function's first argument."""
        return byte(b, b.function.args[0], resampler.aligned(self.artifact.state_bytes))

    def _call_adapter(self, b: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        return self._call(b, name, result, self.table, self._after_state(b), *arguments)

    def _adapter_size(self) -> ir.Function:
        b = self._public("adapter_size", self.size_t, I32)
        (rate,), rates = b.function.args, host_rates(self.artifact)
        outside = b.or_(
            b.icmp_signed("<", rate, I32(rates.start)), b.icmp_signed(">=", rate, I32(rates.stop))
        )
        with b.if_then(outside):
            b.ret(self.size_t(0))
        size = self._call(b, abi.CREATE_ADAPTER, I64, self.table, POINTER(None), b.sext(rate, I64), I64(1))
        b.ret(b.trunc(b.add(size, I64(resampler.aligned(self.artifact.state_bytes))), self.size_t))
        return b.function

    def _adapter_reset(self) -> ir.Function:
        b = self._public("adapter_reset", VOID, POINTER)
        b.call(self.reset, b.function.args)
        self._call_adapter(b, abi.RESET_ADAPTER, VOID)
        b.ret_void()
        return b.function

    def _adapter_init(self, size: ir.Function, reset: ir.Function) -> None:
        b = self._public("adapter_init", I32, POINTER, I32, I32)
        adapter, rate, block = b.function.args
        require(b, b.call(size, [rate]), "!=", self.size_t(0))
        frames = b.select(b.icmp_signed("==", block, I32(0)), I64(self.tick), b.sext(block, I64))
        unit = self._unit(b, self._ticks(b, frames))
        self._call_adapter(b, abi.CREATE_ADAPTER, I64, b.sext(rate, I64), unit)
        b.call(reset, [adapter])
        b.ret(I32(0))

    def _whole_units(self, b: ir.IRBuilder, frames: ir.Value) -> ir.Value:
        """The ticks in a block of the adapter, which must keep the promise that it was set up with."""
        ticks = self._ticks(b, b.sext(frames, I64))
        require(b, b.urem(ticks, b.load(word(b, self._after_state(b), adapting.UNIT), typ=I64)), "==", I64(0))
        return ticks

    def _adapter_process(self) -> None:
        b = self._public("adapter_process", I32, *[POINTER] * 3, I32)
        state, inputs, _, frames = b.function.args
        blocks, ticks = self._blocks(b), self._whole_units(b, frames)
        self._take_knobs(b, state, inputs)
        advance = declare(self.module, PRIVATE + abi.ADVANCE, I64, [*[POINTER] * 3, *[I64] * 3])
        self._call_adapter(b, abi.RUN_ADAPTER, VOID, state, self.weights, advance, *blocks, ticks)
        b.ret(I32(0))

    def _slot(self, b: ir.IRBuilder, output: ir.Value) -> ir.Value:
        """An output's place among those that have a block. The function returns -1 for any other."""
        slot, streamed = I64(-1), moving(self.artifact.outputs)
        for index, port in enumerate(self.artifact.outputs):
            if port in streamed:
                slot = b.select(b.icmp_signed("==", output, I32(index)), I64(streamed.index(port)), slot)
        require(b, slot, ">=", I64(0))
        return slot

    def _adapter_latency(self) -> None:
        b = self._public("adapter_latency", I32, POINTER, I32)
        slot = self._slot(b, b.function.args[1])
        b.ret(b.trunc(self._call_adapter(b, abi.ADAPTER_LATENCY, I64, slot), I32))

    def _adapter_frames(self) -> None:
        b = self._public("adapter_frames", I32, POINTER, I32, I32)
        state, output, frames = b.function.args
        slot, ticks = self._slot(b, output), self._whole_units(b, frames)
        b.ret(b.trunc(self._call_adapter(b, abi.ADAPTER_FRAMES, I64, state, slot, ticks), I32))
