"""What a plug-in does in any format: it runs a model on a host's channels, with smoothed knobs and a bypass.

    host's input -> ring -+-> an adapter for each voice -> wet -+-> cross-fade -> host's output
                          +-> `latency` frames later ----> dry -+

An adapter is the C library's: it takes any block at any rate. A voice is one stream of the model. A mono model has
a voice for each input channel, and any other has one. Every input is in its ring before any output is written, so the
host's buffers may be shared in any way. The model runs during a bypass too, so that it is ready when that ends.

Only `create`, `prepare` and `destroy` touch the allocator.
"""

from collections.abc import Callable

from pulsejit_kernels.language import Array, Float32, Int32, copy, floats, helper, pointer_to, words
from pulsejit_kernels.plugins.knobs import Parameter, Setting, advance, start_ramp, store
from pulsejit_kernels.plugins.structures import Structure, address_of, size_of

_RAMP_SECONDS = 0.05
_CHUNK_FRAMES = 1024  # a longer block is cut up
_RAMP_CHUNK_FRAMES = 16  # and any block is, while a knob moves
_ALIGNMENT, _SAMPLE_BYTES, _WORD_BYTES = 64, 4, 8


class Side(Structure):
    """A model's inputs, or its outputs."""

    port_count: int
    port: int  # which of them has the audio
    channels: int
    interleaved: bool  # time is not that port's last axis


class Model(Structure):
    calloc: Callable[[int, int], int]
    free: Callable[[int], None]
    supported: Callable[[], Int32]
    adapter_size: Callable[[Int32], int]
    adapter_init: Callable[[int, Int32, Int32], Int32]
    adapter_reset: Callable[[int], None]
    adapter_latency: Callable[[int, Int32], Int32]
    adapter_process: Callable[[int, Array[int], Array[int], Int32], Int32]
    status: Callable[[int], Int32]
    source: Side
    sink: Side
    parameters: Parameter
    parameter_count: int  # with the bypass switch


class Effect(Structure):
    model: Model
    settings: Setting
    input_ports: Array[int]  # the arrays that an adapter takes, which are null but for the audio
    output_ports: Array[int]
    fresh: bool  # no frame has passed since the reset
    # The rest depends on the host's rate. The effect is prepared if it has buffers.
    adapter_memory: int
    adapters: int
    adapter_bytes: int
    voices: int
    latency: int
    ramp_frames: int
    buffers: int  # | a chunk for the model's input | one for its output | a ring for each input channel |
    wet: int
    rings: int
    ring_count: int
    ring_frames: int  # a power of two
    position: int  # of the next frame in each ring


_EFFECT_BYTES, _SETTING_BYTES = size_of(Effect), size_of(Setting)


@helper
def create(model: Model) -> Effect:
    """An effect with its parameters at their defaults. Null if there is no memory."""
    ports_at = _EFFECT_BYTES + _SETTING_BYTES * model.parameter_count
    memory = model.calloc(1, ports_at + _WORD_BYTES * (model.source.port_count + model.sink.port_count))
    effect = Effect(memory)
    if memory:
        effect.model, effect.settings = model, Setting(memory + _EFFECT_BYTES)
        effect.input_ports = words(memory + ports_at)
        effect.output_ports = words(memory + ports_at + _WORD_BYTES * model.source.port_count)
        for index in range(model.parameter_count):
            effect.settings[index].shown = effect.settings[index].wanted = model.parameters[index].default
    return effect


@helper
def _unprepare(effect: Effect) -> None:
    effect.model.free(effect.adapter_memory)
    effect.model.free(effect.buffers)
    effect.adapter_memory = effect.buffers = effect.latency = 0


@helper
def destroy(effect: Effect) -> None:
    _unprepare(effect)
    effect.model.free(address_of(effect))


@helper
def silence(address: int, frames: int) -> None:
    for frame in range(frames):
        floats(address)[frame] = Float32(0.0)


@helper
def reset(effect: Effect) -> None:
    """Forget the audio so far. The parameters stay."""
    if effect.buffers:
        for voice in range(effect.voices):
            effect.model.adapter_reset(effect.adapters + voice * effect.adapter_bytes)
        silence(effect.rings, effect.ring_count * effect.ring_frames)
    effect.position, effect.fresh = 0, True


@helper
def _make_adapters(effect: Effect, rate: Int32) -> bool:
    model = effect.model
    size = model.adapter_size(rate)
    effect.adapter_memory = model.calloc(1, effect.voices * size + _ALIGNMENT) if size else 0
    first = (effect.adapter_memory + _ALIGNMENT - 1) & -_ALIGNMENT
    if not effect.adapter_memory or model.adapter_init(first, rate, Int32(0)):
        return False
    for voice in range(1, effect.voices):
        copy(pointer_to(first + voice * size), pointer_to(first), size)
    effect.adapters, effect.adapter_bytes = first, size
    return True


@helper
def prepare(effect: Effect, rate: Int32, input_channels: int) -> bool:
    """Get ready for a host's rate, and for that many channels at most. Gives whether that worked."""
    model = effect.model
    _unprepare(effect)
    effect.voices, effect.ring_count = input_channels // model.source.channels, input_channels
    if not _make_adapters(effect, rate):
        return False
    effect.latency = model.adapter_latency(effect.adapters, Int32(model.sink.port))
    effect.ramp_frames = int(_RAMP_SECONDS * rate)
    effect.ring_frames = _CHUNK_FRAMES
    while effect.ring_frames < effect.latency + _CHUNK_FRAMES:
        effect.ring_frames *= 2
    wet_at = _CHUNK_FRAMES * model.source.channels
    rings_at = wet_at + _CHUNK_FRAMES * model.sink.channels
    effect.buffers = model.calloc(rings_at + input_channels * effect.ring_frames, _SAMPLE_BYTES)
    effect.wet = effect.buffers + _SAMPLE_BYTES * wet_at
    effect.rings = effect.buffers + _SAMPLE_BYTES * rings_at
    reset(effect)
    return effect.buffers != 0


@helper
def _turn_knobs(effect: Effect, frames: int) -> int:
    """Move the parameters on by one chunk of at most `frames`, and give that chunk's length."""
    model, moving = effect.model, False
    for index in range(model.parameter_count):
        setting = effect.settings[index]
        if effect.fresh:  # there is no sound yet for a jump to click in
            setting.goal, setting.frames_left = setting.wanted, 1
        if start_ramp(model.parameters[index], setting, effect.ramp_frames):
            moving, frames = True, min(frames, setting.frames_left, _RAMP_CHUNK_FRAMES)
    if not moving:
        return frames
    for index in range(model.parameter_count):
        advance(effect.settings[index], frames)
        for voice in range(effect.voices):
            state = effect.adapters + voice * effect.adapter_bytes
            store(model.parameters[index], effect.settings[index].value, state)
    return frames


@helper
def _copy_samples(target: int, target_stride: int, source: int, source_stride: int, frames: int) -> None:
    if target_stride == 1 and source_stride == 1:
        copy(pointer_to(target), pointer_to(source), _SAMPLE_BYTES * frames)
    else:
        for frame in range(frames):
            floats(target)[frame * target_stride] = floats(source)[frame * source_stride]


@helper
def _channel_in(chunk: int, side: Side, channel: int, frames: int) -> tuple[int, int]:
    """The address and the stride of a channel, in a chunk that is laid out as the model's port is."""
    if side.interleaved:
        return chunk + _SAMPLE_BYTES * channel, side.channels
    return chunk + _SAMPLE_BYTES * channel * frames, 1


@helper
def _ring(effect: Effect, channel: int) -> int:
    return effect.rings + _SAMPLE_BYTES * channel * effect.ring_frames


@helper
def _run_voice(effect: Effect, voice: int, frames: int) -> None:
    """From the newest frames in the rings to `effect.wet`."""
    model, adapter = effect.model, effect.adapters + voice * effect.adapter_bytes
    for channel in range(model.source.channels):
        target, stride = _channel_in(effect.buffers, model.source, channel, frames)
        _copy_samples(
            target, stride, _ring(effect, voice + channel) + _SAMPLE_BYTES * effect.position, 1, frames
        )
    effect.input_ports[model.source.port], effect.output_ports[model.sink.port] = effect.buffers, effect.wet
    model.adapter_process(adapter, effect.input_ports, effect.output_ports, Int32(frames))
    if model.status(adapter):  # what the model gives is no longer its output
        silence(effect.wet, frames * model.sink.channels)


@helper
def _fade_to_dry(effect: Effect, output: int, channel: int, frames: int, before: float, after: float) -> None:
    """Mix the delayed input into an output. Its share goes from `before` to `after`."""
    samples, ring = floats(output), floats(_ring(effect, channel))
    for frame in range(frames):
        dry = ring[(effect.position + frame - effect.latency) & (effect.ring_frames - 1)]
        share = before + (after - before) * (frame + 1) / frames
        samples[frame] = dry if share == 1 else Float32(samples[frame] + share * (dry - samples[frame]))


@helper
def process(
    effect: Effect, inputs: Array[int], input_count: int, outputs: Array[int], output_count: int,
    start: int, end: int,
) -> None:  # fmt: skip
    """Make the frames from `start` to `end` of a block. `inputs` and `outputs` hold an address for each channel.

    Outputs beyond those that the voices give repeat them, so a mono input can play on both sides.
    """
    model = effect.model
    bypass, voices = effect.settings[model.parameter_count - 1], input_count // model.source.channels
    while start < end:
        before = bypass.value
        frames = _turn_knobs(effect, min(end - start, _CHUNK_FRAMES, effect.ring_frames - effect.position))
        offset = _SAMPLE_BYTES * start
        for channel in range(input_count):
            newest = _ring(effect, channel) + _SAMPLE_BYTES * effect.position
            _copy_samples(newest, 1, inputs[channel] + offset, 1, frames)
        for voice in range(voices):
            _run_voice(effect, voice, frames)
            for channel in range(voice, output_count, voices):
                wet, stride = _channel_in(
                    effect.wet, model.sink, min(channel, model.sink.channels - 1), frames
                )
                _copy_samples(outputs[channel] + offset, 1, wet, stride, frames)
                if before > 0 or bypass.value > 0:
                    dry = min(channel, input_count - 1)
                    _fade_to_dry(effect, outputs[channel] + offset, dry, frames, before, bypass.value)
        effect.position, effect.fresh = (effect.position + frames) & (effect.ring_frames - 1), False
        start += frames
