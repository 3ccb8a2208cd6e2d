"""How a VST3 host finds, makes, connects, saves and frees an instance: the factory, `FUnknown` and `IComponent`."""

from pulsejit_kernels.language import Array, Int32, copy, halves, helper, kernel, pointer_to, words
from pulsejit_kernels.plugins.effect import create, destroy, reset
from pulsejit_kernels.plugins.saved_knobs import load, save
from pulsejit_kernels.plugins.structures import add_atomically, address_of, size_of
from pulsejit_kernels.plugins.vst3_interfaces import (
    FACE_COUNT,
    FALSE,
    OK,
    Face,
    Factory,
    Instance,
    Interface,
    Record,
    Stream,
)

_INSTANCE_BYTES, _FACE_BYTES = size_of(Instance), size_of(Face)
_AUDIO, _INPUT, _OUTPUT = 0, 0, 1  # a media type, and the directions of a bus
_CHANNEL_COUNT = 2  # which int32 of a `BusInfo` it is


@kernel
def constant(result: int) -> Int32:
    """For each method that has one answer, whatever its arguments."""
    return Int32(result)


@helper
def copy_record(record: Record, target: int) -> Int32:
    if not target:
        return FALSE
    copy(pointer_to(target), pointer_to(record.address), record.size)
    return OK


@helper
def _same_id(ours: int, theirs: int) -> bool:
    return theirs != 0 and words(ours)[0] == words(theirs)[0] and words(ours)[1] == words(theirs)[1]


@helper
def _face_for(interfaces: Interface, wanted: int) -> int:
    """Which face has an identifier, or -1."""
    index = 0
    while interfaces[index].id and not _same_id(interfaces[index].id, wanted):
        index += 1
    return interfaces[index].face if interfaces[index].id else -1


@kernel
def enter_module(factory: Factory) -> Int32:
    """False makes the host unload the library."""
    return Int32(factory.model.supported() != 0)


@kernel
def get_plugin_factory(factory: Factory) -> int:
    return address_of(factory) if factory.model.supported() else 0


@kernel
def query_factory(factory: Factory, wanted: int, found: Array[int]) -> Int32:
    found[0] = address_of(factory) if _face_for(factory.factory_interfaces, wanted) >= 0 else 0
    return OK if found[0] else factory.no_interface


@kernel
def get_factory_info(factory: Factory, info: int) -> Int32:
    return copy_record(factory.factory_info, info)


@kernel
def get_class_info(form: int, factory: Factory, index: Int32, info: int) -> Int32:
    """Each version of the factory has this method, with its own `form` of the answer."""
    return copy_record(factory.class_infos[form], info) if index == 0 else factory.invalid_argument


@kernel
def create_instance(factory: Factory, class_id: int, wanted: int, found: Array[int]) -> Int32:
    found[0], model, face = 0, factory.model, _face_for(factory.instance_interfaces, wanted)
    if face < 0 or not _same_id(factory.class_id, class_id):
        return factory.no_interface
    memory = model.calloc(1, _INSTANCE_BYTES + FACE_COUNT * _FACE_BYTES)
    if not memory:
        return FALSE
    instance = Instance(memory)
    instance.effect = create(model)
    if not address_of(instance.effect):
        model.free(memory)
        return FALSE
    instance.references, instance.factory, instance.faces = 1, factory, Face(memory + _INSTANCE_BYTES)
    instance.input_channels, instance.output_channels = factory.input_channels, factory.output_channels
    for index in range(FACE_COUNT):
        instance.faces[index].methods, instance.faces[index].instance = factory.face_methods[index], instance
    found[0] = address_of(instance.faces[face])
    return OK


@kernel
def add_ref(face: Face) -> Int32:
    return Int32(add_atomically(address_of(face.instance), 1))  # the references are its first field


@kernel
def release(face: Face) -> Int32:
    instance = face.instance
    references = add_atomically(address_of(instance), -1)
    if references == 0:
        destroy(instance.effect)
        instance.factory.model.free(address_of(instance))
    return Int32(references)


@kernel
def query_interface(face: Face, wanted: int, found: Array[int]) -> Int32:
    factory = face.instance.factory
    index = _face_for(factory.instance_interfaces, wanted)
    if index < 0:
        found[0] = 0
        return factory.no_interface
    add_ref(face)
    found[0] = address_of(face.instance.faces[index])
    return OK


@helper
def bus_channels(face: Face, direction: Int32, index: Int32) -> int:
    """Of an audio bus; zero if there is no such bus."""
    if index != 0 or direction not in (_INPUT, _OUTPUT):
        return 0
    return face.instance.input_channels if direction == _INPUT else face.instance.output_channels


@kernel
def get_bus_count(face: Face, media: Int32, direction: Int32) -> Int32:
    return Int32(media == _AUDIO and bus_channels(face, direction, Int32(0)) > 0)


@kernel
def activate_bus(face: Face, media: Int32, direction: Int32, index: Int32) -> Int32:
    """There is nothing to do, since a block says which buffers it has."""
    exists = media == _AUDIO and bus_channels(face, direction, index) > 0
    return OK if exists else face.instance.factory.invalid_argument


@kernel
def get_bus_info(face: Face, media: Int32, direction: Int32, index: Int32, info: int) -> Int32:
    factory, channels = face.instance.factory, bus_channels(face, direction, index)
    if media != _AUDIO or not channels or copy_record(factory.bus_infos[direction], info) != OK:
        return factory.invalid_argument
    halves(pointer_to(info))[_CHANNEL_COUNT] = Int32(channels)
    return OK


@kernel
def switch(face: Face, on: bool) -> Int32:
    """Both `setActive` and `setProcessing`. A host resets a plug-in by switching either off and on."""
    effect = face.instance.effect
    if on:
        reset(effect)
    return FALSE if on and not effect.buffers else OK


@kernel
def set_state(face: Face, stream: Stream) -> Int32:
    return OK if address_of(stream) and load(face.instance.effect, stream) else FALSE


@kernel
def get_state(face: Face, stream: Stream) -> Int32:
    return OK if address_of(stream) and save(face.instance.effect, stream) else FALSE
