"""The functions that the header declares, as LLVM IR over those of `pulsejit.artifact.abi`."""

from collections.abc import Sequence
from contextlib import nullcontext

from llvmlite import ir

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.codegen.library import I8, I32, I64, POINTER, VOID, byte, declare, define, stack, word
from pulsejit.export.library.emitting import clear, copy, gcd, loop, require
from pulsejit.runtime.adapter import latencies
from pulsejit.runtime.lengths import can_end
from pulsejit.runtime.status import describe_fault

# No C name has a dot, so nothing under this prefix can collide with a library's own symbols.
PRIVATE = "model."
WEIGHTS, INITIAL = f"{PRIVATE}weights", f"{PRIVATE}initial"

_DOUBLE = ir.DoubleType()
_PAGE_BYTES = 4096  # the smallest on any target


def _header_word(b: ir.IRBuilder, index: int) -> ir.Value:
    """Of the state, which is the function's first argument."""
    return b.load(word(b, b.function.args[0], index), typ=I64)


class Interface:
    def __init__(self, artifact: Artifact, name: str) -> None:
        self.artifact, self.name, self.module = artifact, name, ir.Module("interface")
        self.tick = artifact.tick_frames
        self.weights, self.initial = (ir.GlobalVariable(self.module, I8, data) for data in (WEIGHTS, INITIAL))
        self.weights.type = self.initial.type = POINTER
        self._public("state_size", I64).ret(I64(artifact.state_bytes))
        self._reset()
        self._step()
        self._status()
        self._status_text()
        if self.tick:
            self._process("process", fixed=False)
            self._process("process_fixed", fixed=True)
            self._latency_ms(self._latency())
            self._replaced_samples()
        if can_end(artifact):
            b = self._public("end", I64, *[POINTER] * 3)
            b.ret(b.call(declare(self.module, PRIVATE + abi.END, I64, [POINTER] * 3), b.function.args))

    def _public(self, name: str, result: ir.Type, *arguments: ir.Type) -> ir.IRBuilder:
        return define(self.module, f"{self.name}_{name}", result, list(arguments), "external")

    def _call_model(self, b: ir.IRBuilder, name: str, state: ir.Value, *more: ir.Value) -> None:
        arguments = [state, self.weights, *more]
        b.call(declare(self.module, PRIVATE + name, VOID, [value.type for value in arguments]), arguments)

    def _reset(self) -> None:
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

    def _take(self, b: ir.IRBuilder, state: ir.Value, inputs: ir.Value, index: int) -> None:
        """Copy an input to its port. A null pointer leaves a knob as it is."""
        port, source = self.artifact.inputs[index], b.load(word(b, inputs, index), typ=POINTER)
        with nullcontext() if port.frames else b.if_then(b.icmp_unsigned("!=", source, POINTER(None))):
            copy(b, byte(b, state, port.address), source, port.nbytes)

    def _step(self) -> None:
        b = self._public("step", VOID, *[POINTER] * 3)
        state, inputs, outputs = b.function.args
        for index in range(len(self.artifact.inputs)):
            self._take(b, state, inputs, index)
        self._call_model(b, abi.STEP, state)
        for index, port in enumerate(self.artifact.outputs):
            copy(b, b.load(word(b, outputs, index), typ=POINTER), byte(b, state, port.address), port.nbytes)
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

    def _streamed(self, b: ir.IRBuilder, ports: Sequence[Port], arrays: ir.Value) -> ir.Value:
        """Of one array per port, those that `pulsejit_process` takes."""
        places = [index for index, port in enumerate(ports) if port.frames and port.nbytes]
        table = stack(b, POINTER, max(1, len(places)))
        for slot, index in enumerate(places):
            b.store(b.load(word(b, arrays, index), typ=POINTER), word(b, table, slot))
        return table

    def _process(self, name: str, fixed: bool) -> None:
        b = self._public(name, I32, *[POINTER] * 3, I64)
        state, inputs, outputs, frames = b.function.args
        sources = self._streamed(b, self.artifact.inputs, inputs)
        targets = self._streamed(b, self.artifact.outputs, outputs)
        ticks = self._ticks(b, frames)
        with b.if_then(b.icmp_signed("==", ticks, I64(0))):
            b.ret(I32(0))
        unit = self._unit(b, ticks) if fixed else I64(1)
        require(b, b.urem(_header_word(b, abi.FILLED), unit), "==", I64(0))
        for index, port in enumerate(self.artifact.inputs):
            if not port.frames:
                self._take(b, state, inputs, index)
        self._call_model(b, abi.PROCESS_LIVE, state, sources, targets, ticks, unit)
        b.ret(I32(0))

    def _latency(self) -> ir.Function:
        b = self._public("fixed_latency", I64, I64, I64)
        output, frames = b.function.args
        require(b, frames, ">", I64(0))
        unit = self._unit(b, self._ticks(b, frames))
        # Each tick of the unit takes one tick off the latency.
        for index, (port, most) in enumerate(zip(self.artifact.outputs, latencies(self.artifact, 0))):
            if port.frames:
                with b.if_then(b.icmp_signed("==", output, I64(index))):
                    b.ret(b.sub(I64(most), b.mul(unit, I64(port.frames // self.artifact.ticks))))
        b.ret(I64(-1))
        return b.function

    def _latency_ms(self, in_frames: ir.Function) -> None:
        b = self._public("fixed_latency_ms", _DOUBLE, I64, I64)
        latency = b.call(in_frames, b.function.args)
        require(b, latency, ">=", I64(0))
        for index, port in enumerate(self.artifact.outputs):
            if port.rate:
                with b.if_then(b.icmp_signed("==", b.function.args[0], I64(index))):
                    b.ret(b.fdiv(b.sitofp(b.mul(latency, I64(1000)), _DOUBLE), _DOUBLE(port.rate)))
        b.ret(_DOUBLE(-1))
