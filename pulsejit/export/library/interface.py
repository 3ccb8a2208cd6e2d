"""The functions that the header declares, as LLVM IR over those of `pulsejit.abi`."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir

from pulsejit import abi
from pulsejit.artifact import Artifact, Port
from pulsejit.formula import ENDLESS, Formula
from pulsejit.link.library import I8, I32, I64, POINTER, VOID, declare, define, stack
from pulsejit.link.turn import compute, word
from pulsejit.runtime.adapter import latencies

# No C name has a dot, so nothing under this prefix can collide with a library's own symbols.
PRIVATE = "model."
WEIGHTS, INITIAL = f"{PRIVATE}weights", f"{PRIVATE}initial"

_DOUBLE, _FALSE = ir.DoubleType(), ir.IntType(1)(0)
_PAGE_BYTES = 4096  # the smallest on any target


def tick_frames(artifact: Artifact) -> int:
    """The first streamed input's frames in a tick; zero if no input streams."""
    return next((port.frames // artifact.ticks for port in artifact.inputs if port.frames), 0)


def can_end(artifact: Artifact) -> bool:
    ports = artifact.inputs + artifact.outputs
    return bool(tick_frames(artifact)) and all(port.length is not None for port in ports if port.frames)


def _while(b: ir.IRBuilder, start: Sequence[Any], going: Callable[..., Any], body: Callable[..., Any]) -> Any:
    """Replace int64 values by `body(*values)` while `going(*values)`, and return the last."""
    before, (test, inside, after) = b.block, (b.append_basic_block() for _ in range(3))
    b.branch(test)
    b.position_at_end(test)
    values = [b.phi(I64) for _ in start]
    b.cbranch(going(*values), inside, after)
    b.position_at_end(inside)
    for value, first, following in zip(values, start, body(*values)):
        value.add_incoming(first, before)
        value.add_incoming(following, b.block)
    b.branch(test)
    b.position_at_end(after)
    return values


def _require(b: ir.IRBuilder, left: Any, comparison: str, right: Any) -> None:
    """Return -1 unless the comparison holds."""
    with b.if_then(b.not_(b.icmp_signed(comparison, left, right)), likely=False):
        b.ret(b.function.ftype.return_type(-1))


def _at(b: ir.IRBuilder, base: Any, offset: Any) -> Any:
    return b.gep(base, [I64(offset) if isinstance(offset, int) else offset], source_etype=I8)


def _copy(b: ir.IRBuilder, target: Any, source: Any, size: int) -> None:
    if size:
        memcpy = declare(b.module, "llvm.memcpy.p0.p0.i64", VOID, [POINTER, POINTER, I64, _FALSE.type])
        b.call(memcpy, [target, source, I64(size), _FALSE])


def _value(b: ir.IRBuilder, formula: Formula, **variables: Any) -> Any:
    return compute(b, formula, variables.__getitem__)


def _greatest(*formulas: Formula) -> Formula:
    return reduce(lambda left, right: ("max", left, right), formulas)


def _ceildiv(frames: Formula, pulse: int) -> Formula:
    return "//", ("+", frames, pulse - 1), pulse


class Interface:
    def __init__(self, artifact: Artifact, name: str) -> None:
        self.artifact, self.name, self.module = artifact, name, ir.Module("interface")
        self.tick = tick_frames(artifact)
        self.weights, self.initial = (ir.GlobalVariable(self.module, I8, data) for data in (WEIGHTS, INITIAL))
        self.weights.type = self.initial.type = POINTER
        self._public("state_size", I64).ret(I64(artifact.block_bytes))
        self._reset()
        self._step()
        if self.tick:
            self._process("process", fixed=False)
            self._process("process_fixed", fixed=True)
            self._latency()
        if can_end(artifact):
            self._end()

    def _public(self, name: str, result: Any, *arguments: Any) -> ir.IRBuilder:
        return define(self.module, f"{self.name}_{name}", result, list(arguments), "external")

    def _call_model(self, b: ir.IRBuilder, name: str, state: Any, *more: Any) -> None:
        arguments = [state, self.weights, *more]
        b.call(declare(self.module, PRIVATE + name, VOID, [value.type for value in arguments]), arguments)

    def _reset(self) -> None:
        b = self._public("reset", VOID, POINTER)
        (state,), kept = b.function.args, len(self.artifact.initial)
        _copy(b, state, self.initial, kept)
        memset = declare(self.module, "llvm.memset.p0.i64", VOID, [POINTER, I8, I64, _FALSE.type])
        b.call(memset, [_at(b, state, kept), I8(0), I64(self.artifact.block_bytes - kept), _FALSE])

        # The loader maps the weights lazily. An atomic load brings a page in, and is never dropped as dead.
        def touch(offset: Any) -> list[Any]:
            b.load_atomic(_at(b, self.weights, offset), "monotonic", 1, typ=I8)
            return [b.add(offset, I64(_PAGE_BYTES))]

        _while(b, [I64(0)], lambda at: b.icmp_signed("<", at, I64(len(self.artifact.weights))), touch)
        b.ret_void()

    def _take(self, b: ir.IRBuilder, state: Any, inputs: Any, index: int) -> None:
        port = self.artifact.inputs[index]
        _copy(b, _at(b, state, port.address), b.load(word(b, inputs, index), typ=POINTER), port.nbytes)

    def _step(self) -> None:
        b = self._public("step", VOID, *[POINTER] * 3)
        state, inputs, outputs = b.function.args
        for index in range(len(self.artifact.inputs)):
            self._take(b, state, inputs, index)
        self._call_model(b, abi.STEP, state)
        for index, port in enumerate(self.artifact.outputs):
            _copy(b, b.load(word(b, outputs, index), typ=POINTER), _at(b, state, port.address), port.nbytes)
        b.ret_void()

    def _ticks(self, b: ir.IRBuilder, frames: Any) -> Any:
        _require(b, frames, ">=", I64(0))
        _require(b, b.urem(frames, I64(self.tick)), "==", I64(0))
        return b.udiv(frames, I64(self.tick))

    def _grain(self, b: ir.IRBuilder, ticks: Any) -> Any:
        """The greatest common divisor of a block and the pulse."""
        start = [I64(self.artifact.ticks), ticks]
        return _while(b, start, lambda _, y: b.icmp_signed("!=", y, I64(0)), lambda x, y: [y, b.urem(x, y)])[
            0
        ]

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
        _require(b, b.urem(b.load(word(b, state, abi.FILLED), typ=I64), grain), "==", I64(0))
        for index, port in enumerate(self.artifact.inputs):
            if not port.frames:
                self._take(b, state, inputs, index)
        self._call_model(b, abi.PROCESS, state, sources, targets, ticks, grain)
        b.ret(I32(0))

    def _latency(self) -> None:
        b = self._public("fixed_latency", I64, I64, I64)
        output, frames = b.function.args
        _require(b, frames, ">", I64(0))
        grain = self._grain(b, self._ticks(b, frames))
        # Each tick of grain takes one tick off the latency.
        for index, (port, most) in enumerate(zip(self.artifact.outputs, latencies(self.artifact, 0))):
            if port.frames:
                with b.if_then(b.icmp_signed("==", output, I64(index))):
                    b.ret(b.sub(I64(most), b.mul(grain, I64(port.frames // self.artifact.ticks))))
        b.ret(I64(-1))

        in_frames, b = b.function, self._public("fixed_latency_ms", _DOUBLE, I64, I64)
        latency = b.call(in_frames, b.function.args)
        _require(b, latency, ">=", I64(0))
        for index, port in enumerate(self.artifact.outputs):
            if port.rate:
                with b.if_then(b.icmp_signed("==", b.function.args[0], I64(index))):
                    b.ret(b.fdiv(b.sitofp(b.mul(latency, I64(1000)), _DOUBLE), _DOUBLE(port.rate)))
        b.ret(_DOUBLE(-1))

    def _solve(self, b: ir.IRBuilder, port: Port, total: Any) -> Any:
        """The least length that gives `port` its `total` frames, by bisection."""

        def halve(low: Any, high: Any) -> list[Any]:
            middle = b.lshr(b.add(low, high), I64(1))
            short = b.icmp_signed("<", _value(b, port.length, length=middle), total)
            return [b.select(short, b.add(middle, I64(1)), low), b.select(short, high, middle)]

        return _while(b, [I64(0), I64(ENDLESS)], lambda low, high: b.icmp_signed("<", low, high), halve)[0]

    def _end(self) -> None:
        """The native twin of `runtime.lengths`."""
        artifact, b = self.artifact, self._public("end", I64, *[POINTER] * 3)
        state, input_frames, output_frames = b.function.args
        _require(b, b.load(word(b, state, abi.LENGTH), typ=I64), "==", I64(ENDLESS))
        turn = b.load(word(b, state, abi.TURN), typ=I64)
        totals = [
            (port, b.load(word(b, input_frames, index), typ=I64))
            for index, port in enumerate(artifact.inputs)
            if port.frames
        ]
        length = I64(0)
        for port, total in totals:
            _require(b, total, ">=", b.mul(b.sub(turn, I64(artifact.lead)), I64(port.frames)))
            length = _value(b, ("max", "old", "new"), old=length, new=self._solve(b, port, total))
        _require(b, length, "<", I64(ENDLESS))
        for port, total in totals:
            _require(b, _value(b, _greatest(0, port.length), length=length), "==", total)
        for slack, exact, _ in artifact.requirements:
            _require(b, _value(b, slack, length=length), "==" if exact else ">=", I64(0))

        b.store(length, word(b, state, abi.LENGTH))
        for index, port in enumerate(artifact.outputs):
            frames = _greatest(0, port.length) if port.frames else 0
            b.store(_value(b, frames, length=length), word(b, output_frames, index))
        last = _greatest(
            ("+", "turn", 1),
            *(("+", artifact.lead, _ceildiv(port.length, port.frames)) for port, _ in totals),
            *(_ceildiv(("+", delay, end), pulse) for pulse, delay, end in artifact.horizons),
        )
        b.ret(b.sub(_value(b, last, length=length, turn=turn), turn))
