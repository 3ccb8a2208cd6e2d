"""The function that runs a plan's steps in order, for one stream or for a pool's seats together."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from llvmlite import ir

from pulsejit.artifact import abi, formula
from pulsejit.codegen.formulas import compute
from pulsejit.codegen.library import I64, POINTER, VOID, byte, call_kernel, declare, define, stack, word
from pulsejit.codegen.specialise import specialised
from pulsejit.lower import Plan
from pulsejit.lower.calls import Call, Kernel, Pointer, Stage
from pulsejit.lower.steps import CheckIndices, Evaluate, Loop, leaves

# A frame is the words that nested functions share: these, and then the loops' counters.
_BLOCK, _WEIGHTS, _SEATS, _COUNT, _TABLE, _COUNTERS = range(6)
_FRAME_WORDS = 32
_CLOCK = {"turn": abi.STEPS_RUN, "length": abi.LENGTH}
_STEPS_PER_FUNCTION = 128  # LLVM's time grows faster than a function does


def _pooled(step: Any) -> bool:
    """Whether the seats of a pool go through `step` together."""
    if isinstance(step, Loop):
        return step.waits or any(map(_pooled, step.body))
    return isinstance(step, Stage) and bool(step.pooled)


def _counter(b: ir.IRBuilder, frame: Any, name: str) -> Any:
    """The address of a loop's counter, which is named "i" and then the loop's depth."""
    return word(b, frame, _COUNTERS + int(name[1:]))


class Turns:
    def __init__(self, module: ir.Module, plan: Plan, steps_allowed: int | None) -> None:
        self.module, self.plan, self.steps_allowed = module, plan, steps_allowed
        self._kernels: dict[Kernel, ir.Function] = {}
        scans = [step for step in plan.steps if isinstance(step, Loop) and step.outside is None]
        self._looped = Counter(c.kernel for s in leaves(scans) if isinstance(s, Stage) for c in s.calls)

    def single(self, timed: bool) -> ir.Function:
        """turn(block, weights). If `timed`, each step adds its cycles to a table after the block's end."""
        b = define(self.module, "turn", VOID, [POINTER] * 2, "noinline")
        frame = self._frame(b, {_BLOCK: b.function.args[0], _WEIGHTS: b.function.args[1]})
        if timed:
            self._run_timed(b, frame)
        else:
            self._run(b, frame, self.plan.steps)
        self._advance(b, frame)
        b.ret_void()
        return b.function

    def together(self) -> ir.Function:
        """turn(seats, count, weights). `seats` is padded to whole tiles with a block that no stream owns."""
        b = define(self.module, "pooled_turn", VOID, [POINTER, I64, POINTER], "noinline")
        frame = self._frame(b, dict(zip((_SEATS, _COUNT, _WEIGHTS), b.function.args)))
        self._run_together(b, frame, self.plan.steps, advance=True)
        b.ret_void()
        return b.function

    def _run_timed(self, b: ir.IRBuilder, frame: Any) -> None:
        """The table's last entry times no step at all, which gives the clock's own cost."""
        clock = declare(self.module, "llvm.readcyclecounter", I64, [])
        table = byte(b, b.function.args[0], self.plan.state_bytes)
        for index, steps in enumerate([*([step] for step in self.plan.steps), []]):
            start = b.call(clock, [])
            self._run(b, frame, steps)
            spent = b.sub(b.call(clock, []), start)
            b.store(b.add(b.load(word(b, table, index), typ=I64), spent), word(b, table, index))

    def _frame(self, b: ir.IRBuilder, words: dict[int, Any]) -> Any:
        frame = stack(b, I64, _FRAME_WORDS)
        for index, value in words.items():
            b.store(value, word(b, frame, index))
        return frame

    def _advance(self, b: ir.IRBuilder, frame: Any) -> None:
        block = b.load(word(b, frame, _BLOCK), typ=POINTER)
        if self.steps_allowed is not None:
            step, length = self._value(b, frame, "turn"), self._value(b, frame, "length")
            status = word(b, block, abi.STATUS)
            call_kernel(
                b, "check_position", status, step, self.steps_allowed, length, formula.ENDLESS, abi.TOO_LONG
            )
        turn = word(b, block, abi.STEPS_RUN)
        b.store(b.add(b.load(turn, typ=I64), I64(1)), turn)

    def _value(self, b: ir.IRBuilder, frame: Any, value: formula.Formula) -> Any:
        def variable(name: str) -> Any:
            if name not in _CLOCK:
                return b.load(_counter(b, frame, name), typ=I64)
            block = b.load(word(b, frame, _BLOCK), typ=POINTER)
            return b.load(word(b, block, _CLOCK[name]), typ=I64)

        return compute(b, value, variable)

    def _pointer(self, b: ir.IRBuilder, frame: Any, pointer: Pointer) -> Any:
        buffer = pointer.buffer
        base = b.load(word(b, frame, _BLOCK if buffer.data is None else _WEIGHTS), typ=POINTER)
        offset: Any = buffer.address + pointer.offset * buffer.dtype.itemsize
        if pointer.shift != 0:
            offset = ("+", ("*", pointer.shift, buffer.dtype.itemsize), offset)
        return byte(b, base, self._value(b, frame, offset))

    def _kernel(self, call: Call) -> ir.Function:
        if call.kernel not in self._kernels:
            inline = self._looped[call.kernel] == 1
            self._kernels[call.kernel] = specialised(self.module, call.kernel, len(call.pointers), inline)
        return self._kernels[call.kernel]

    def _body(self, emit: Callable[[ir.IRBuilder, Any, Any], None]) -> ir.Function:
        b = define(self.module, "body", VOID, [POINTER, I64], "alwaysinline")
        emit(b, *b.function.args)
        b.ret_void()
        return b.function

    def _loop(self, b: ir.IRBuilder, frame: Any, loop: Loop, run: Callable[..., None]) -> None:
        def iterate(inner: ir.IRBuilder, frame: Any, index: Any) -> None:
            inner.store(index, _counter(inner, frame, loop.counter))
            run(inner, frame, loop.body)

        bounds = [self._value(b, frame, value) for value in loop.outside or ()]
        call_kernel(
            b, "boundary" if loop.outside else "scan", frame, self._body(iterate), loop.count, *bounds
        )

    def _run(self, b: ir.IRBuilder, frame: Any, steps: Sequence[Any]) -> None:
        if len(steps) > _STEPS_PER_FUNCTION:
            for start in range(0, len(steps), _STEPS_PER_FUNCTION):
                part = define(self.module, "steps", VOID, [POINTER], "noinline")
                self._run(part, part.function.args[0], steps[start : start + _STEPS_PER_FUNCTION])
                part.ret_void()
                b.call(part.function, [frame])
            return
        for step in steps:
            if isinstance(step, Loop):
                self._loop(b, frame, step, self._run)
            elif isinstance(step, Evaluate):
                value = self._value(b, frame, step.formula)
                b.store(value, self._pointer(b, frame, Pointer(step.target, 0, 0)))
            elif isinstance(step, CheckIndices):
                block = b.load(word(b, frame, _BLOCK), typ=POINTER)
                words = word(b, block, abi.STATUS), word(b, block, abi.CAUSE)
                indices = self._pointer(b, frame, Pointer(step.indices, 0, 0))
                call_kernel(
                    b,
                    "check_indices",
                    *words,
                    indices,
                    step.indices.size,
                    step.size,
                    abi.BAD_INDEX,
                    step.number,
                )
            else:
                for call in step.calls:
                    kernel = self._kernel(call)
                    b.call(kernel, [self._pointer(b, frame, pointer) for pointer in call.pointers])

    def _each_seat(self, b: ir.IRBuilder, frame: Any, count: Any, emit: Callable[..., None]) -> None:
        def seated(inner: ir.IRBuilder, frame: Any, seat: Any) -> None:
            seats = inner.load(word(inner, frame, _SEATS), typ=POINTER)
            inner.store(inner.load(word(inner, seats, seat), typ=POINTER), word(inner, frame, _BLOCK))
            emit(inner, frame, seat)

        call_kernel(b, "scan", frame, self._body(seated), count)

    def _run_together(self, b: ir.IRBuilder, frame: Any, steps: Sequence[Any], advance: bool = False) -> None:
        """Shared products run once for all seats; what lies between them runs seat by seat.

        Seats take turns within each iteration of a recurrence, so that the processor overlaps their waits.
        """
        count = b.load(word(b, frame, _COUNT), typ=I64)

        def seat_by_seat(run: Sequence[Any]) -> None:
            self._each_seat(b, frame, count, lambda inner, frame, _: self._run(inner, frame, run))

        for shared, group in groupby(steps, _pooled):
            if not shared:
                seat_by_seat(list(group))
                continue
            for step in group:
                if isinstance(step, Loop):
                    self._loop(b, frame, step, self._run_together)
                else:
                    for call in step.pooled:
                        b.call(self._shared_call(call), [frame])
        if advance:
            self._each_seat(b, frame, count, lambda inner, frame, _: self._advance(inner, frame))

    def _shared_call(self, call: Call) -> ir.Function:
        b = define(self.module, "shared", VOID, [POINTER], "noinline")
        (frame,), size = b.function.args, len(call.pointers)
        table = stack(b, POINTER, abi.LANES_PER_PASS * size)
        b.store(table, word(b, frame, _TABLE))

        def fill(inner: ir.IRBuilder, frame: Any, seat: Any) -> None:
            table = inner.load(word(inner, frame, _TABLE), typ=POINTER)
            row = word(inner, table, inner.mul(seat, I64(size)))
            for slot, pointer in enumerate(call.pointers):
                inner.store(self._pointer(inner, frame, pointer), word(inner, row, slot))

        count = b.load(word(b, frame, _COUNT), typ=I64)
        tiles = b.udiv(b.add(count, I64(abi.LANES_PER_TILE - 1)), I64(abi.LANES_PER_TILE))
        self._each_seat(b, frame, b.mul(tiles, I64(abi.LANES_PER_TILE)), fill)
        b.call(self._kernel(call), [table, tiles])
        b.ret_void()
        return b.function
