"""The functions that callers see. They flush denormals to zero, and restore the caller's mode."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Port, ticks_per_pulse
from pulsejit.artifact.machine import Machine
from pulsejit.codegen.library import I32, I64, POINTER, VOID, call_kernel, declare, define, stack, word
from pulsejit.codegen.turn import Turns
from pulsejit.lower import Plan
from pulsejit.runtime import lengths

_MXCSR = 0x9FC0  # flush results and operands to zero, round to nearest, mask every exception
_FPCR = 1 << 24  # the same on AArch64


@contextmanager
def _flushing_denormals(b: ir.IRBuilder, machine: Machine) -> Iterator[None]:
    if machine.x86:
        saved, wanted = stack(b, I32, 1), stack(b, I32, 1)
        set_mode = declare(b.module, "llvm.x86.sse.ldmxcsr", VOID, [POINTER])
        b.call(declare(b.module, "llvm.x86.sse.stmxcsr", VOID, [POINTER]), [saved])
        b.store(I32(_MXCSR), wanted)
    else:
        saved, wanted = b.call(declare(b.module, "llvm.aarch64.get.fpcr", I64, []), []), I64(_FPCR)
        set_mode = declare(b.module, "llvm.aarch64.set.fpcr", VOID, [I64])
    b.call(set_mode, [wanted])
    yield
    b.call(set_mode, [saved])
    b.ret_void()


def _table(module: ir.Module, ports: Sequence[Port], ticks: int) -> Any:
    """The ports as the `process` kernel describes them."""
    words = []
    for port in ports:
        rows = math.prod(port.shape[: port.axis])
        float_bytes = port.dtype.itemsize if port.dtype.kind == "f" else 0
        words += [port.address, rows, port.nbytes // rows // ticks, float_bytes]
    table = ir.GlobalVariable(module, ir.ArrayType(I64, len(words)), module.get_unique_name("ports"))
    table.initializer, table.global_constant, table.linkage = table.value_type(words), True, "internal"
    return table


def generate(plan: Plan, artifact: Artifact, timed: bool) -> ir.Module:
    """The code of an artifact that has none yet."""
    machine, inputs, outputs, pooled = artifact.machine, artifact.inputs, artifact.outputs, artifact.pooled
    longest = lengths.longest(artifact)
    ticks = ticks_per_pulse([*inputs, *outputs]) or 1
    carried = [[port for port in side if port.frames and port.nbytes] for side in (inputs, outputs)]
    module = ir.Module("pulsejit")
    turns = Turns(module, plan, lengths.steps_allowed(artifact, longest[0]) if longest else None)
    turn = turns.single(timed)

    b = define(module, abi.STEP, VOID, [POINTER] * 2, "external")
    with _flushing_denormals(b, machine):
        b.call(turn, b.function.args)

    step, b = b.function, define(module, abi.CALL, I64, [I64] * 3, "external")
    result = stack(b, I64, 1)
    call_kernel(b, "checked_step", result, step, abi.STATUS, *b.function.args)
    b.ret(b.load(result, typ=I64))

    tables = [_table(module, side, ticks) for side in carried]
    for name, live in ((abi.PROCESS, 0), (abi.PROCESS_LIVE, 1)):
        b = define(module, name, VOID, [*[POINTER] * 4, I64, I64], "external")
        block, weights, sources, targets, total, grain = b.function.args
        with _flushing_denormals(b, machine):
            filled, replaced = word(b, block, abi.FILLED), word(b, block, abi.REPLACED)
            pointers = (block, weights, turn, filled, replaced, *tables, sources, targets)
            call_kernel(b, "process", *pointers, *map(len, carried), ticks, total, grain, live)

    if pooled:
        b = define(module, abi.POOL, VOID, [POINTER, I64, POINTER], "external")
        with _flushing_denormals(b, machine):
            b.call(turns.together(), b.function.args)
    return module
