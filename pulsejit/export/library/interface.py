"""The functions that the header declares, as LLVM IR over those of `pulsejit.artifact.abi`."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.codegen.library import I8, I32, I64, POINTER, VOID, byte, declare, define, stack, word
from pulsejit.export.library.emitting import clear, copy, gcd, loop, require
from pulsejit.export.library.ending import emit_end
from pulsejit.runtime.adapter import latencies
from pulsejit.runtime.lengths import can_end

# No C name has a dot, so nothing under this prefix can collide with a library's own symbols.
PRIVATE = "model."
WEIGHTS, INITIAL = f"{PRIVATE}weights", f"{PRIVATE}initial"

_DOUBLE = ir.DoubleType()
_PAGE_BYTES = 4096  # the smallest on any target


class Interface:
    def __init__(self, artifact: Artifact, name: str) -> None:
        self.artifact, self.name, self.module = artifact, name, ir.Module("interface")
        self.tick = artifact.tick_frames
        self.weights, self.initial = (ir.GlobalVariable(self.module, I8, data) for data in (WEIGHTS, INITIAL))
        self.weights.type = self.initial.type = POINTER
        self._public("state_size", I64).ret(I64(artifact.state_bytes))
        self._reset()
        self._step()
        if self.tick:
            self._process("process", fixed=False)
            self._process("process_fixed", fixed=True)
            self._latency_ms(self._latency())
        if can_end(artifact):
            emit_end(self._public("end", I64, *[POINTER] * 3), artifact)

    def _public(self, name: str, result: Any, *arguments: Any) -> ir.IRBuilder:
        return define(self.module, f"{self.name}_{name}", result, list(arguments), "external")

    def _call_model(self, b: ir.IRBuilder, name: str, state: Any, *more: Any) -> None:
        arguments = [state, self.weights, *more]
        b.call(declare(self.module, PRIVATE + name, VOID, [value.type for value in arguments]), arguments)

    def _reset(self) -> None:
        b = self._public("reset", VOID, POINTER)
        (state,), kept = b.function.args, len(self.artifact.initial)
        copy(b, state, self.initial, kept)
        clear(b, byte(b, state, kept), self.artifact.state_bytes - kept)

        # The loader maps the weights lazily. An atomic load brings a page in, and is never dropped as dead.
        def touch(offset: Any) -> list[Any]:
            b.load_atomic(byte(b, self.weights, offset), "monotonic", 1, typ=I8)
            return [b.add(offset, I64(_PAGE_BYTES))]

        if size := len(self.artifact.weights):
            loop(b, [I64(0)], lambda offset: b.icmp_signed("<", offset, I64(size)), touch)
            touch(I64(size - 1))  # the weights start inside a page, so their end may lie in one more
        b.ret_void()

    def _take(self, b: ir.IRBuilder, state: Any, inputs: Any, index: int) -> None:
        port = self.artifact.inputs[index]
        copy(b, byte(b, state, port.address), b.load(word(b, inputs, index), typ=POINTER), port.nbytes)

    def _step(self) -> None:
        b = self._public("step", VOID, *[POINTER] * 3)
        state, inputs, outputs = b.function.args
        for index in range(len(self.artifact.inputs)):
            self._take(b, state, inputs, index)
        self._call_model(b, abi.STEP, state)
        for index, port in enumerate(self.artifact.outputs):
            copy(b, b.load(word(b, outputs, index), typ=POINTER), byte(b, state, port.address), port.nbytes)
        b.ret_void()

    def _ticks(self, b: ir.IRBuilder, frames: Any) -> Any:
        require(b, frames, ">=", I64(0))
        require(b, b.urem(frames, I64(self.tick)), "==", I64(0))
        return b.udiv(frames, I64(self.tick))

    def _grain(self, b: ir.IRBuilder, ticks: Any) -> Any:
        return gcd(b, I64(self.artifact.ticks), ticks)

    def _streamed(self, b: ir.IRBuilder, ports: Sequence[Port], arrays: Any) -> Any:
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
        grain = self._grain(b, ticks) if fixed else I64(1)
        require(b, b.urem(b.load(word(b, state, abi.FILLED), typ=I64), grain), "==", I64(0))
        for index, port in enumerate(self.artifact.inputs):
            if not port.frames:
                self._take(b, state, inputs, index)
        self._call_model(b, abi.PROCESS, state, sources, targets, ticks, grain)
        b.ret(I32(0))

    def _latency(self) -> ir.Function:
        b = self._public("fixed_latency", I64, I64, I64)
        output, frames = b.function.args
        require(b, frames, ">", I64(0))
        grain = self._grain(b, self._ticks(b, frames))
        # Each tick of grain takes one tick off the latency.
        for index, (port, most) in enumerate(zip(self.artifact.outputs, latencies(self.artifact, 0))):
            if port.frames:
                with b.if_then(b.icmp_signed("==", output, I64(index))):
                    b.ret(b.sub(I64(most), b.mul(grain, I64(port.frames // self.artifact.ticks))))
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
