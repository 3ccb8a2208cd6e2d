"""The functions that callers see. They flush denormals to zero, and restore the caller's mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from llvmlite import ir
from pulsejit_kernels import calling, ending

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact
from pulsejit.artifact.formula import ENDLESS
from pulsejit.artifact.machine import Machine
from pulsejit.codegen.blocks import BlockWriter
from pulsejit.codegen.formulas import by_number
from pulsejit.codegen.library import (
    I32,
    I64,
    POINTER,
    VOID,
    call_kernel,
    constants,
    declare,
    define,
    stack,
    word,
)
from pulsejit.codegen.step import StepWriter
from pulsejit.lower import Plan
from pulsejit.runtime import lengths

_MXCSR = 0x1F80  # round to nearest, and mask every exception; on ARM that is 0
_MXCSR_FLUSH, _FPCR_FLUSH = 0x8040, 1 << 24  # denormal results and operands count as zero


@contextmanager
def _own_float_mode(b: ir.IRBuilder, machine: Machine, flush: bool) -> Iterator[None]:
    if machine.wasm:  # which has one mode, and keeps denormals
        yield
        b.ret_void()
        return
    if machine.x86:
        saved, wanted = stack(b, I32, 1), stack(b, I32, 1)
        set_mode = declare(b.module, "llvm.x86.sse.ldmxcsr", VOID, [POINTER])
        b.call(declare(b.module, "llvm.x86.sse.stmxcsr", VOID, [POINTER]), [saved])
        b.store(I32(_MXCSR | _MXCSR_FLUSH * flush), wanted)
    else:
        name, bits = ("llvm.arm.{}.fpscr", I32) if machine.armv7 else ("llvm.aarch64.{}.fpcr", I64)
        saved, wanted = b.call(declare(b.module, name.format("get"), bits, []), []), bits(_FPCR_FLUSH * flush)
        set_mode = declare(b.module, name.format("set"), VOID, [bits])
    b.call(set_mode, [wanted])
    yield
    b.call(set_mode, [saved])
    b.ret_void()


def _end(module: ir.Module, artifact: Artifact) -> None:
    b = define(module, abi.END, I64, [POINTER] * 3, "external")
    state, fed, due = b.function.args
    inputs, outputs, slacks = artifact.inputs, artifact.outputs, lengths.slacks(artifact)
    clock = (
        word(b, state, abi.LENGTH),
        b.load(word(b, state, abi.STEPS_RUN), typ=I64),
        artifact.lead,
        ENDLESS,
    )
    pulses = constants(module, "pulses", [port.frames for port in inputs])
    taken = (by_number(module, [port.length or 0 for port in inputs]), pulses, fed, len(inputs))
    required = (by_number(module, slacks), len(slacks))
    given = (by_number(module, [port.total for port in outputs]), due, len(outputs))
    steps = by_number(module, [lengths.steps_in_all(artifact)])
    b.ret(call_kernel(b, ending.end, *clock, *taken, *required, *given, steps))


def generate(plan: Plan, artifact: Artifact, timed: bool, flush: bool) -> ir.Module:
    """The code of an artifact that has none yet: every function that `abi` lists. `flush` zeroes denormals."""
    module, longest = ir.Module("pulsejit"), lengths.longest(artifact)
    module.triple = artifact.machine.triple
    writer = StepWriter(module, plan, lengths.steps_allowed(artifact, longest[0]) if longest else None)
    step = writer.single(timed)

    b = define(module, abi.STEP, VOID, [POINTER] * 2, "external")
    with _own_float_mode(b, artifact.machine, flush):
        b.call(step, b.function.args)

    public_step, b = b.function, define(module, abi.CALL, I64, [I64, POINTER, I64], "external")
    b.ret(call_kernel(b, calling.checked_step, public_step, abi.STATUS, *b.function.args))

    BlockWriter(
        module, artifact, step, partial(_own_float_mode, machine=artifact.machine, flush=flush)
    ).write()
    if lengths.can_end(artifact):
        _end(module, artifact)
    if artifact.pooled:
        b = define(module, abi.POOL, VOID, [POINTER, I64, POINTER], "external")
        with _own_float_mode(b, artifact.machine, flush):
            b.call(writer.pooled(), b.function.args)
    return module
