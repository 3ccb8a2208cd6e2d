"""The functions that callers see. They flush denormals to zero, and restore the caller's mode."""

from llvmlite import ir
from pulsejit_kernels import calling, ending

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact
from pulsejit.artifact.formula import ENDLESS
from pulsejit.codegen.blocks import define_block_functions
from pulsejit.codegen.float_mode import own_float_mode
from pulsejit.codegen.formulas import by_number
from pulsejit.codegen.library import I64, POINTER, VOID, call_kernel, constants, define, word
from pulsejit.codegen.step import StepWriter
from pulsejit.lower import Plan
from pulsejit.runtime import lengths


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
    if_short = (any(port.final for port in outputs), artifact.short_signals_raise)
    steps = by_number(module, [lengths.steps_in_all(artifact)])
    b.ret(call_kernel(b, ending.end, *clock, *taken, *required, *given, *if_short, steps))


def generate(plan: Plan, artifact: Artifact, timed: bool, flush: bool) -> ir.Module:
    """The code of an artifact that has none yet: every function that `abi` lists. `flush` zeroes denormals."""
    module, longest = ir.Module("pulsejit"), lengths.longest(artifact)
    module.triple = artifact.machine.triple
    writer = StepWriter(module, plan, lengths.steps_allowed(artifact, longest[0]) if longest else None)
    step = writer.single(timed)

    b = define(module, abi.STEP, VOID, [POINTER] * 2, "external")
    with own_float_mode(b, artifact.machine, flush):
        b.call(step, b.function.args)
    b.ret_void()

    public_step, b = b.function, define(module, abi.CALL, I64, [I64, POINTER, I64], "external")
    b.ret(call_kernel(b, calling.checked_step, public_step, abi.STATUS, *b.function.args))

    define_block_functions(module, artifact, step, flush)
    if lengths.can_end(artifact):
        _end(module, artifact)
    if artifact.pooled:
        b = define(module, abi.POOL, VOID, [POINTER, I64, POINTER], "external")
        with own_float_mode(b, artifact.machine, flush):
            b.call(writer.pooled(), b.function.args)
        b.ret_void()
    return module
