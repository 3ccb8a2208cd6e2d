"""The adapter's functions of `abi`. They learn of a model from their arguments, so one copy serves every model."""

from llvmlite import ir
from pulsejit_kernels import adapting

from pulsejit.artifact import abi
from pulsejit.artifact.machine import Machine
from pulsejit.codegen.float_mode import own_float_mode
from pulsejit.codegen.library import I64, POINTER, VOID, call_kernel, define, word


class _Function:
    """One whose first arguments are a port table and an adapter. The others are `arguments`."""

    def __init__(self, module: ir.Module, name: str, result: ir.Type, *arguments: ir.Type) -> None:
        self.b = b = define(module, name, result, [POINTER, POINTER, *arguments], "external")
        table, adapter, *self.arguments = b.function.args
        self.adapter, self.ports = b.ptrtoint(adapter, I64), word(b, table, abi.FIRST_PORT)
        self.input_count, self.streamed, self.pulse = (
            b.load(word(b, table, index), typ=I64)
            for index in (abi.INPUT_COUNT, abi.STREAMED_COUNT, abi.PULSE_TICKS)
        )
        self.counts = self.input_count, self.streamed, self.pulse

    def port_of(self, output: ir.Value) -> ir.Value:
        return self.b.add(output, self.input_count)


def generate(machine: Machine) -> ir.Module:
    module = ir.Module("adapter")

    f = _Function(module, abi.CREATE_ADAPTER, I64, I64, I64)
    rate, unit = f.arguments
    f.b.ret(call_kernel(f.b, adapting.create, f.adapter, f.ports, *f.counts, rate, unit))

    f = _Function(module, abi.RESET_ADAPTER, VOID)
    call_kernel(f.b, adapting.reset, f.adapter, f.streamed)
    f.b.ret_void()

    f = _Function(module, abi.ADAPTER_LATENCY, I64, I64)
    (output,) = f.arguments
    f.b.ret(call_kernel(f.b, adapting.latency_of, f.adapter, f.port_of(output)))

    f = _Function(module, abi.ADAPTER_FRAMES, I64, POINTER, I64, I64)
    state, output, ticks = f.arguments
    times = (f.pulse, f.b.load(word(f.b, state, abi.FILLED), typ=I64), ticks)
    f.b.ret(call_kernel(f.b, adapting.frames_of, f.adapter, f.ports, f.port_of(output), *times))

    f = _Function(module, abi.RUN_ADAPTER, VOID, *[POINTER] * 5, I64)
    state, weights, advance, inputs, outputs, ticks = f.arguments
    model = (state, weights, advance, word(f.b, state, abi.FILLED), word(f.b, state, abi.REPLACED), f.ports)
    with own_float_mode(f.b, machine, flush=True):  # `advance` sets the model's own mode
        call_kernel(f.b, adapting.run, f.adapter, *model, inputs, outputs, *f.counts, ticks)
    f.b.ret_void()
    return module
