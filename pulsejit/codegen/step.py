"""The function that runs a plan's statements in order, for one stream or for the lanes of a pool together."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from llvmlite import ir
from pulsejit_kernels import overlap_add, pad, scan, status

from pulsejit.artifact import abi
from pulsejit.artifact.formula import ENDLESS, Formula
from pulsejit.codegen.formulas import compute
from pulsejit.codegen.library import (
    I64,
    POINTER,
    VOID,
    byte,
    call_kernel,
    declare,
    define,
    pointer_slot,
    stack,
    word,
)
from pulsejit.codegen.specialise import specialised
from pulsejit.lower import Plan
from pulsejit.lower.calls import Call, Kernel, Pointer, TiledNest
from pulsejit.lower.expressions import LoopIndex, RingPlace
from pulsejit.lower.statements import (
    MOST_NESTING,
    CheckIndices,
    Evaluate,
    Loop,
    OverlapAdding,
    Padding,
    Scanning,
    Statement,
    leaves,
)

# The words of a context. After them come the indices of the loops.
_STATE, _WEIGHTS, _LANES, _LANE_COUNT, _TABLE, _INDICES = range(6)
_INDICES_PER_LOOP = 2
_CLOCK = {"step": abi.STEPS_RUN, "length": abi.LENGTH}
_STATEMENTS_PER_FUNCTION = 128  # LLVM's time grows faster than a function does

_Statements = Sequence[Statement[TiledNest]]


@dataclass(frozen=True)
class _Context:
    """A function being written, and the words on the step's stack that it shares with the bodies of loops."""

    b: ir.IRBuilder
    words: ir.Value

    @classmethod
    def new(cls, b: ir.IRBuilder, slots: Sequence[int]) -> "_Context":
        """With the function's arguments in these slots."""
        context = cls(b, stack(b, I64, _INDICES + _INDICES_PER_LOOP * MOST_NESTING))
        for slot, argument in zip(slots, b.function.args):
            context.put(slot, argument)
        return context

    def put(self, slot: int, value: ir.Value) -> None:
        self.b.store(value, word(self.b, self.words, slot))

    def get(self, slot: int, kind: ir.Type = POINTER) -> ir.Value:
        return self.b.load(word(self.b, self.words, slot), typ=kind)

    def header(self, index: int) -> ir.Value:
        """The address of a word at the start of the state."""
        return word(self.b, self.get(_STATE), index)

    def value(self, formula: Formula) -> ir.Value:
        return compute(self.b, formula, lambda name: self.b.load(self.header(_CLOCK[name]), typ=I64))

    def address(self, pointer: Pointer) -> ir.Value:
        buffer, size = pointer.buffer, pointer.buffer.dtype.itemsize
        address = self.get(_STATE if buffer.data is None else _WEIGHTS)
        for shift in pointer.shifts:
            address = call_kernel(
                self.b, scan.slice_at, address, self._frame(shift.frame), shift.stride * size
            )
        return byte(self.b, address, buffer.address + pointer.offset * size)

    def _frame(self, frame: LoopIndex | RingPlace) -> ir.Value:
        if isinstance(frame, LoopIndex):
            return self.get(_slot(frame), I64)
        return call_kernel(self.b, frame.kernel, self.value("step"), *frame.arguments)

    def body(self, indices: int, emit: Callable[..., None]) -> ir.Function:
        """The function that a loop's kernel calls. `emit` takes its context, and then its indices."""
        b = define(self.b.module, "body", VOID, [POINTER, *[I64] * indices], "alwaysinline")
        words, *arguments = b.function.args
        emit(_Context(b, words), *arguments)
        b.ret_void()
        return b.function


def _slot(index: LoopIndex) -> int:
    return _INDICES + _INDICES_PER_LOOP * index.depth + index.number


def _runs_together(statement: Statement[TiledNest]) -> bool:
    """Whether the lanes of a pool go through a statement together."""
    if isinstance(statement, Loop):
        return statement.interleaved or any(map(_runs_together, statement.body))
    return isinstance(statement, TiledNest) and bool(statement.shared_calls)


class StepWriter:
    """A step past `steps_allowed`, if that is given, sets the status."""

    def __init__(self, module: ir.Module, plan: Plan, steps_allowed: int | None) -> None:
        self.module, self.plan, self.steps_allowed = module, plan, steps_allowed
        self._kernels: dict[Kernel, ir.Function] = {}
        loops: _Statements = [
            statement for statement in plan.statements if isinstance(statement, Loop) and statement.iterations
        ]
        nests = [statement for statement in leaves(loops) if isinstance(statement, TiledNest)]
        self._uses_in_loops = Counter(call.kernel for nest in nests for call in nest.calls)

    def single(self, timed: bool) -> ir.Function:
        """step(state, weights). If `timed`, each statement adds its cycles to a table after the state's end."""
        b = define(self.module, "step", VOID, [POINTER] * 2, "noinline")
        context = _Context.new(b, (_STATE, _WEIGHTS))
        if timed:
            self._run_timed(context)
        else:
            self._run(context, self.plan.statements)
        self._advance(context)
        b.ret_void()
        return b.function

    def pooled(self) -> ir.Function:
        """step(states, count, weights). `states` is padded to whole tiles with a state that no stream owns."""
        b = define(self.module, "pooled_step", VOID, [POINTER, I64, POINTER], "noinline")
        context = _Context.new(b, (_LANES, _LANE_COUNT, _WEIGHTS))
        self._run_pool(context, self.plan.statements)
        self._each_lane(context, b.function.args[1], lambda inner, _: self._advance(inner))
        b.ret_void()
        return b.function

    def _run_timed(self, context: _Context) -> None:
        """The table's last entry times nothing at all, which gives the clock's own cost."""
        b, clock = context.b, declare(self.module, "llvm.readcyclecounter", I64, [])
        table = byte(b, b.function.args[0], self.plan.state_bytes)
        for index in range(len(self.plan.statements) + 1):
            start = b.call(clock, [])
            self._run(context, self.plan.statements[index : index + 1])
            spent = b.sub(b.call(clock, []), start)
            b.store(b.add(b.load(word(b, table, index), typ=I64), spent), word(b, table, index))

    def _advance(self, context: _Context) -> None:
        step = context.value("step")
        if self.steps_allowed is not None:
            limit = (step, self.steps_allowed, context.value("length"), ENDLESS)
            call_kernel(context.b, status.check_position, context.header(abi.STATUS), *limit, abi.TOO_LONG)
        context.b.store(context.b.add(step, I64(1)), context.header(abi.STEPS_RUN))

    def _kernel(self, call: Call) -> ir.Function:
        """A kernel that only one place in a loop uses is inlined there, which spares a call per iteration."""
        if call.kernel not in self._kernels:
            inline = self._uses_in_loops[call.kernel] == 1
            self._kernels[call.kernel] = specialised(self.module, call.kernel, len(call.pointers), inline)
        return self._kernels[call.kernel]

    def _run(self, context: _Context, statements: _Statements) -> None:
        b = context.b
        if len(statements) > _STATEMENTS_PER_FUNCTION:
            for start in range(0, len(statements), _STATEMENTS_PER_FUNCTION):
                part = define(self.module, "statements", VOID, [POINTER], "noinline")
                self._run(
                    _Context(part, *part.function.args), statements[start : start + _STATEMENTS_PER_FUNCTION]
                )
                part.ret_void()
                b.call(part.function, [context.words])
            return
        for statement in statements:
            match statement:
                case TiledNest():
                    for call in statement.calls:
                        b.call(self._kernel(call), [context.address(pointer) for pointer in call.pointers])
                case Loop():
                    self._loop(context, statement, self._run)
                case Evaluate():
                    b.store(context.value(statement.formula), context.address(Pointer(statement.target)))
                case CheckIndices(indices, size, number):
                    words = (
                        context.header(abi.STATUS),
                        context.header(abi.CAUSE),
                        context.address(Pointer(indices)),
                    )
                    call_kernel(b, status.check_indices, *words, indices.size, size, abi.BAD_INDEX, number)

    def _loop(
        self, context: _Context, loop: Loop[TiledNest], run: Callable[[_Context, _Statements], None]
    ) -> None:
        def iterate(inner: _Context, *indices: ir.Value) -> None:
            is_fill = isinstance(loop.kind, Padding) and loop.kind.mode == "constant"  # which reads no source
            for number, index in enumerate(indices[:1] if is_fill else indices):
                inner.put(_slot(LoopIndex(loop.depth, number)), index)
            run(inner, loop.body)

        b, words = context.b, context.words
        match loop.kind:
            case Scanning(frames, reverse):
                call_kernel(b, scan.scan, words, context.body(1, iterate), frames, reverse)
            case Padding(frames, pulse, delay, length, mode):
                clock = (context.value("step"), context.value(length))
                call_kernel(
                    b,
                    pad.pad,
                    words,
                    context.body(2, iterate),
                    *clock,
                    frames,
                    pulse,
                    delay,
                    mode == "reflect",
                )
            case OverlapAdding(frames, taps, stride, dilation):
                call_kernel(
                    b,
                    overlap_add.overlap_add,
                    words,
                    context.body(2, iterate),
                    frames,
                    taps,
                    stride,
                    dilation,
                )

    def _each_lane(
        self, context: _Context, count: ir.Value, emit: Callable[[_Context, ir.Value], None]
    ) -> None:
        """Run what `emit` writes once per lane, with that lane's state in the context."""

        def in_lane(inner: _Context, lane: ir.Value) -> None:
            inner.put(_STATE, inner.b.load(pointer_slot(inner.b, inner.get(_LANES), lane), typ=POINTER))
            emit(inner, lane)

        call_kernel(context.b, scan.scan, context.words, context.body(1, in_lane), count, False)

    def _run_pool(self, context: _Context, statements: _Statements) -> None:
        """Shared products run once for all lanes, and what lies between them runs lane by lane."""
        count = context.get(_LANE_COUNT, I64)

        def lane_by_lane(run: _Statements) -> None:
            self._each_lane(context, count, lambda inner, _: self._run(inner, run))

        for together, group in groupby(statements, _runs_together):
            if not together:
                lane_by_lane(list(group))
                continue
            for statement in group:
                if isinstance(statement, Loop):
                    self._loop(context, statement, self._run_pool)
                elif isinstance(statement, TiledNest):
                    for call in statement.shared_calls:
                        context.b.call(self._shared_call(call), [context.words])

    def _shared_call(self, call: Call) -> ir.Function:
        """A function that lists the call's pointers for each lane, and hands that table to the kernel."""
        b = define(self.module, "shared", VOID, [POINTER], "noinline")
        context, size = _Context(b, *b.function.args), len(call.pointers)
        table = stack(b, POINTER, abi.LANES_PER_PASS * size)
        context.put(_TABLE, table)

        def fill(inner: _Context, lane: ir.Value) -> None:
            first = pointer_slot(inner.b, inner.get(_TABLE), inner.b.mul(lane, I64(size)))
            for number, pointer in enumerate(call.pointers):
                inner.b.store(inner.address(pointer), pointer_slot(inner.b, first, number))

        count = context.get(_LANE_COUNT, I64)
        tiles = b.udiv(b.add(count, I64(abi.LANES_PER_TILE - 1)), I64(abi.LANES_PER_TILE))
        self._each_lane(context, b.mul(tiles, I64(abi.LANES_PER_TILE)), fill)
        b.call(self._kernel(call), [table, tiles])
        b.ret_void()
        return b.function
