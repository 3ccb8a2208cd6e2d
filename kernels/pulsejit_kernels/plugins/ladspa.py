"""LADSPA's entry points, as `ladspa.h` 1.1 describes them.

The ports are | input channels | output channels | parameters | latency |. A host runs a mono plug-in on several
channels by making an instance for each. An `unsigned long` is narrower on Windows, so only 32 bits of one are read.
"""

from pulsejit_kernels.language import Array, Float32, Int32, floats, kernel, words
from pulsejit_kernels.plugins.effect import Effect, Model, create, destroy, prepare, process, reset
from pulsejit_kernels.plugins.knobs import BOOL, allowed
from pulsejit_kernels.plugins.structures import Structure, address_of, size_of

_WORD_BYTES = 8


class RangeHint(Structure):
    flags: Int32
    lower_bound: Float32
    upper_bound: Float32


class Descriptor(Structure):
    """On Windows, padding follows each `unsigned long`, so the layout is the same."""

    unique_id: int
    label: int
    properties: Int32
    name: int
    maker: int
    copyright: int
    port_count: int
    port_kinds: int
    port_names: int
    range_hints: RangeHint
    model: Model  # the header's `ImplementationData`
    instantiate: int
    connect_port: int
    activate: int
    run: int
    run_adding: int
    set_run_adding_gain: int
    deactivate: int
    cleanup: int


class Handle(Structure):
    effect: Effect
    port_count: int
    ports: Array[int]  # where the host keeps the data of each


_HANDLE_BYTES = size_of(Handle)


@kernel
def ladspa_descriptor(descriptor: Descriptor, index: Int32) -> int:
    return address_of(descriptor) if index == 0 and descriptor.model.supported() else 0


@kernel
def instantiate(descriptor: Descriptor, rate: Int32) -> int:
    model = descriptor.model
    effect = create(model)
    if not address_of(effect):
        return 0
    ready = prepare(effect, rate, model.source.channels)
    memory = model.calloc(1, _HANDLE_BYTES + _WORD_BYTES * descriptor.port_count) if ready else 0
    if memory:
        handle = Handle(memory)
        handle.effect, handle.port_count = effect, descriptor.port_count
        handle.ports = words(memory + _HANDLE_BYTES)
    else:
        destroy(effect)
    return memory


@kernel
def connect_port(handle: Handle, port: Int32, data: int) -> None:
    if 0 <= port < handle.port_count:
        handle.ports[port] = data


@kernel
def activate(handle: Handle) -> None:
    reset(handle.effect)


@kernel
def run(handle: Handle, frames: Int32) -> None:
    effect, ports = handle.effect, handle.ports
    model = effect.model
    inputs, outputs = model.source.channels, model.sink.channels
    for index in range(model.parameter_count):
        control = ports[inputs + outputs + index]
        if control:
            parameter, value = model.parameters[index], floats(control)[0]
            is_on = parameter.kind >= BOOL and value > 0  # however little
            effect.settings[index].wanted = allowed(parameter, 1.0 if is_on else value)
    latency = ports[handle.port_count - 1]
    if latency:
        floats(latency)[0] = Float32(effect.latency)
    for port in range(inputs + outputs):
        if not ports[port]:
            return
    process(effect, ports, inputs, words(address_of(ports) + _WORD_BYTES * inputs), outputs, 0, frames)


@kernel
def cleanup(handle: Handle) -> None:
    model = handle.effect.model
    destroy(handle.effect)
    model.free(address_of(handle))
