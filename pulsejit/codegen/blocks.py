"""The functions of `abi` that run a stream on blocks. Each hands a table of the ports to a kernel."""

from llvmlite import ir
from pulsejit_kernels import process

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact
from pulsejit.codegen.float_mode import own_float_mode
from pulsejit.codegen.library import I64, POINTER, VOID, call_kernel, constants, define, stack, word
from pulsejit.runtime.port_table import port_table


def define_block_functions(module: ir.Module, artifact: Artifact, step: ir.Function, flush: bool) -> None:
    table = port_table(artifact)
    input_count, streamed, port_count, pulse = table[: abi.FIRST_PORT]
    ports = constants(module, "ports", table[abi.FIRST_PORT :])

    b = define(module, abi.ADVANCE, I64, [*[POINTER] * 3, I64, I64, I64], "external", "noinline")
    advance = b.function
    state, weights, cursors, ticks, unit, live = advance.args
    tables = (word(b, state, abi.FILLED), word(b, state, abi.REPLACED), ports, cursors)
    counts = (input_count, streamed, port_count, pulse)
    with own_float_mode(b, artifact.machine, flush):
        call_kernel(b, process.advance, state, weights, step, *tables, *counts, ticks, unit, live)
    b.ret(I64(0))

    for name in (abi.PROCESS, abi.PROCESS_LIVE):
        b = define(module, name, VOID, [*[POINTER] * 4, I64, I64], "external")
        state, weights, inputs, outputs, ticks, unit = b.function.args
        cursors = stack(b, I64, process.CURSOR_WORDS * max(1, streamed))
        times = (pulse, b.load(word(b, state, abi.FILLED), typ=I64), ticks)
        call_kernel(b, process.point_at, ports, cursors, inputs, outputs, input_count, streamed, *times)
        b.call(advance, [state, weights, cursors, ticks, unit, I64(int(name == abi.PROCESS_LIVE))])
        b.ret_void()
