"""The parameters as a project stores them. Every later release must read this format.

    "PJKNOBS\\0" | int32 version | int32 count | count times: int64 key, float64 value |      little-endian

A key comes from the parameter's name, and a value is in the knob's own units, so a project outlives a change in the
order, the number or the ranges of a model's knobs.
"""

from pulsejit_kernels.language import Int32, halves, helper, pointer_to
from pulsejit_kernels.plugins.effect import Effect, Model
from pulsejit_kernels.plugins.knobs import allowed
from pulsejit_kernels.plugins.structures import Structure, address_of, size_of, stack_memory
from pulsejit_kernels.plugins.vst3_interfaces import OK, Stream

_MAGIC, _VERSION = int.from_bytes(b"PJKNOBS\0", "little"), Int32(1)


class Heading(Structure):
    magic: int
    version: Int32
    count: Int32


class Entry(Structure):
    key: int
    value: float


_HEADING_BYTES, _ENTRY_BYTES = size_of(Heading), size_of(Entry)


@helper
def index_of(model: Model, key: int) -> int:
    """Of the parameter with a key, or -1."""
    for index in range(model.parameter_count):
        if model.parameters[index].key == key:
            return index
    return -1


@helper
def _transferred(stream: Stream, address: int, size: int, writing: bool) -> bool:
    """Read or write, and give whether all `size` bytes passed. A host may pass fewer at a time than are asked for."""
    passed = halves(pointer_to(stack_memory()))
    method = stream.methods.write if writing else stream.methods.read
    while size > 0:
        passed[0] = Int32(0)
        if method(stream, address, Int32(size), address_of(passed)) != OK or passed[0] <= 0:
            return False
        address, size = address + passed[0], size - passed[0]
    return True


@helper
def save(effect: Effect, stream: Stream) -> bool:
    model, heading, entry = effect.model, Heading(stack_memory()), Entry(stack_memory())
    heading.magic, heading.version, heading.count = _MAGIC, _VERSION, Int32(model.parameter_count)
    written = _transferred(stream, address_of(heading), _HEADING_BYTES, True)
    for index in range(model.parameter_count):
        entry.key, entry.value = model.parameters[index].key, effect.settings[index].shown
        written = written and _transferred(stream, address_of(entry), _ENTRY_BYTES, True)
    return written


@helper
def load(effect: Effect, stream: Stream) -> bool:
    """Change nothing unless all can be read. Unknown keys are skipped, and a parameter with none gets its default."""
    model, heading, entry = effect.model, Heading(stack_memory()), Entry(stack_memory())
    if not _transferred(stream, address_of(heading), _HEADING_BYTES, False):
        return False
    if heading.magic != _MAGIC or heading.version != _VERSION or heading.count < 0:
        return False
    for index in range(model.parameter_count):
        effect.settings[index].loaded = model.parameters[index].default
    for _ in range(heading.count):
        if not _transferred(stream, address_of(entry), _ENTRY_BYTES, False):
            return False
        index = index_of(model, entry.key)
        if index >= 0:
            effect.settings[index].loaded = allowed(model.parameters[index], entry.value)
    for index in range(model.parameter_count):
        setting = effect.settings[index]
        setting.shown = setting.wanted = setting.loaded
    return True
