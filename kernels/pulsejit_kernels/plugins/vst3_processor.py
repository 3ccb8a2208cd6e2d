"""`IAudioProcessor`: a VST3 host's channels, its rate, and its blocks with their automation."""

from pulsejit_kernels.language import Array, Int32, helper, kernel
from pulsejit_kernels.plugins.effect import Effect, prepare, process, silence
from pulsejit_kernels.plugins.saved_knobs import index_of
from pulsejit_kernels.plugins.structures import Structure, address_of, stack_memory
from pulsejit_kernels.plugins.vst3_component import bus_channels
from pulsejit_kernels.plugins.vst3_controller import plain
from pulsejit_kernels.plugins.vst3_interfaces import (
    FALSE,
    MONO,
    OK,
    STEREO,
    BusBuffers,
    Changes,
    Face,
    Factory,
    ProcessData,
    ProcessSetup,
)

_FLOAT32_SAMPLES = 0
_LEFT = 1  # the arrangement by which some hosts mean mono
_NEVER = 1 << 31  # a frame past the end of any block


class Point(Structure):
    share: float
    frame: Int32


@helper
def _can_run(factory: Factory, inputs: int, outputs: int) -> bool:
    """A mono model also runs from mono to stereo, and in stereo."""
    model = factory.model
    enough = inputs >= model.source.channels and outputs >= model.sink.channels
    within = inputs <= factory.input_channels and outputs <= factory.output_channels
    return enough and within and outputs >= inputs // model.source.channels


@helper
def _channels_of(arrangement: int) -> int:
    return 2 if arrangement == STEREO else int(arrangement in (MONO, _LEFT))


@kernel
def set_bus_arrangements(
    face: Face, inputs: Array[int], input_count: Int32, outputs: Array[int], output_count: Int32
) -> Int32:
    instance = face.instance
    if input_count != 1 or output_count != 1:
        return FALSE
    if not _can_run(instance.factory, _channels_of(inputs[0]), _channels_of(outputs[0])):
        return FALSE
    instance.input_channels, instance.output_channels = _channels_of(inputs[0]), _channels_of(outputs[0])
    return OK


@kernel
def get_bus_arrangement(face: Face, direction: Int32, index: Int32, arrangement: Array[int]) -> Int32:
    channels = bus_channels(face, direction, index)
    if not channels:
        return face.instance.factory.invalid_argument
    arrangement[0] = MONO if channels == 1 else STEREO
    return OK


@kernel
def can_process_sample_size(face: Face, sample_size: Int32) -> Int32:
    return OK if sample_size == _FLOAT32_SAMPLES else FALSE


@kernel
def get_latency_samples(face: Face) -> Int32:
    return Int32(face.instance.effect.latency)


@kernel
def setup_processing(face: Face, setup: ProcessSetup) -> Int32:
    instance = face.instance
    if setup.sample_size != _FLOAT32_SAMPLES or not 0 < setup.rate < _NEVER - 1:
        return FALSE
    # The host may still change the arrangement, so there is room for the widest.
    ready = prepare(instance.effect, Int32(int(setup.rate + 0.5)), instance.factory.input_channels)
    return OK if ready else FALSE


@helper
def _follow_automation(effect: Effect, changes: Changes, now: int) -> int:
    """Take the points up to frame `now` of the block, and give the frame of the next."""
    following, point = _NEVER, Point(stack_memory())
    for number in range(changes.methods.queue_count(changes) if address_of(changes) else 0):
        queue = changes.methods.queue(changes, Int32(number))
        index = index_of(effect.model, queue.methods.parameter_id(queue)) if address_of(queue) else -1
        if index < 0:
            continue
        setting = effect.settings[index]
        for place in range(setting.next_point, queue.methods.point_count(queue)):
            if queue.methods.point(queue, Int32(place), address_of(point) + 8, address_of(point)) != OK:
                break
            if point.frame > now:
                following = min(following, point.frame)
                break
            setting.shown = setting.wanted = plain(effect.model.parameters[index], point.share)
            setting.next_point = place + 1
    return following


@helper
def _connected(bus: BusBuffers, bus_count: Int32) -> int:
    """How many channels a bus has buffers for. A host gives none when it only sends parameters."""
    if bus_count < 1 or not address_of(bus) or not address_of(bus.channels):
        return 0
    for channel in range(bus.channel_count):
        if not bus.channels[channel]:
            return channel
    return bus.channel_count


@kernel
def process_block(face: Face, data: ProcessData) -> Int32:
    effect, factory = face.instance.effect, face.instance.factory
    inputs = min(_connected(data.inputs, data.input_count), factory.input_channels)
    outputs = min(_connected(data.outputs, data.output_count), factory.output_channels)
    has_audio = data.frames > 0 and inputs > 0 and outputs > 0
    ready = (
        effect.buffers != 0 and data.sample_size == _FLOAT32_SAMPLES and _can_run(factory, inputs, outputs)
    )
    for index in range(effect.model.parameter_count):
        effect.settings[index].next_point = 0
    if has_audio and ready:
        data.outputs.silence_flags, start = 0, 0
        while start < data.frames:
            end = min(_follow_automation(effect, data.changes, start), data.frames)
            process(effect, data.inputs.channels, inputs, data.outputs.channels, outputs, start, end)
            start = end
    elif data.sample_size == _FLOAT32_SAMPLES:  # a host may play whatever its buffers held before
        for channel in range(outputs):
            silence(data.outputs.channels[channel], data.frames)
    _follow_automation(effect, data.changes, _NEVER)
    return FALSE if has_audio and not ready else OK
