"""Running a stream on a host's blocks at the host's rate: resample in, `process.advance`, resample out.

An adapter is memory that the caller provides. It keeps no address between calls, so it may be copied.

    | unit | resamples | words per streamed port | their cursors | per resampled port: a chunk, a resampler |

Where every audio port has the host's rate there are no resamplers, and blocks go straight to the ports.
"""

from collections.abc import Callable

from pulsejit_kernels import process, resampler
from pulsejit_kernels.language import Array, Pointer, divide, helper, kernel, words
from pulsejit_kernels.process import (
    AUDIO_RATE,
    CURSOR_WORDS,
    FRAME_BYTES,
    FRAMES,
    NEXT,
    PORT_WORDS,
    ROW_BYTES,
)

UNIT, RESAMPLES, _PORTS = range(3)
# The words of a port. The first two are offsets in bytes, and zero for a port that is not resampled.
_RESAMPLER, _CHUNK, _CHUNK_FRAMES, _LATENCY = range(4)
_OWN_WORDS = 4

_HOST_CHUNK = 256  # frames that are resampled at a time
_LIVE = 1  # has `advance` replace what is not finite
_WORD_BYTES, _SAMPLE_BYTES = 8, 4


@helper
def model_latency(delay: int, frames: int, pulse: int, unit: int) -> int:
    """In an output's own frames: the model's delay, and the wait for the rest of a pulse after one unit."""
    return delay + process.frames_due(frames, pulse, 0, pulse - unit)


@helper
def host_latency(late: int, input_rate: int, output_rate: int, rate: int) -> int:
    """The fewest host frames by which an output can follow its input, if it is `late` of its own frames.

    Each resampler waits for its look-ahead. Where the rates of input and output are such that a part of an output
    frame can be due, that part is waited for too.
    """
    part_due = 1 if divide(output_rate, input_rate)[1] else 0
    waited = late + part_due + resampler.look_ahead(output_rate, rate)
    return resampler.look_ahead(rate, input_rate) + divide(waited * rate, output_rate)[0]


@kernel
def create(
    adapter: int, ports: Array[int], input_count: int, streamed: int, pulse: int, rate: int, unit: int
) -> int:
    """Set up an adapter at an address, unless that is zero, and return its size in bytes. It then needs a `reset`.

    A `rate` of zero leaves every port at its own. Resampled blocks vary in length, so their unit is one tick.
    """
    resamples = False
    for port in range(streamed if rate else 0):
        audio_rate = ports[PORT_WORDS * port + AUDIO_RATE]
        resamples = resamples or (audio_rate != 0 and audio_rate != rate)
    unit, input_rate = 1 if resamples else unit, ports[AUDIO_RATE]
    own = words(adapter)
    size = resampler.aligned(_WORD_BYTES * (_PORTS + (_OWN_WORDS + CURSOR_WORDS) * streamed))
    if adapter:
        own[UNIT], own[RESAMPLES] = unit, int(resamples)
    for port in range(streamed):
        entry, mine = PORT_WORDS * port, _PORTS + _OWN_WORDS * port
        frames, audio_rate = ports[entry + FRAMES], ports[entry + AUDIO_RATE]
        latency = model_latency(ports[entry + process.DELAY], frames, pulse, unit)
        chunk = chunk_frames = offset = 0
        if resamples and audio_rate:
            most_ticks = divide(_HOST_CHUNK * input_rate, rate)[0] + 2
            chunk, chunk_frames = size, process.frames_due(frames, pulse, 0, most_ticks) + 1
            channels = divide(ports[entry + process.ROWS] * ports[entry + FRAME_BYTES], _SAMPLE_BYTES)[0]
            offset = chunk + resampler.aligned(chunk_frames * channels * _SAMPLE_BYTES)
            source, target, most, early = rate, audio_rate, _HOST_CHUNK, 0
            if port >= input_count:
                # The output's filter starts early by the fraction that makes the latency whole host frames.
                late, latency = latency, host_latency(latency, input_rate, audio_rate, rate)
                source, target, most, early = (
                    audio_rate,
                    rate,
                    2 * chunk_frames,
                    latency * audio_rate - late * rate,
                )
            place = adapter + offset if adapter else 0
            size = offset + resampler.create(place, source, target, channels, most, early)
        if adapter:
            own[mine + _RESAMPLER], own[mine + _CHUNK] = offset, chunk
            own[mine + _CHUNK_FRAMES], own[mine + _LATENCY] = chunk_frames, latency
    return size


@helper
def word_of(adapter: int, port: int, word: int) -> int:
    return words(adapter)[_PORTS + _OWN_WORDS * port + word]


@kernel
def reset(adapter: int, streamed: int) -> None:
    for port in range(streamed):
        if word_of(adapter, port, _RESAMPLER):
            resampler.reset(adapter + word_of(adapter, port, _RESAMPLER))


@kernel
def latency_of(adapter: int, port: int) -> int:
    """In the host's frames for an audio output, and in its own for another."""
    return word_of(adapter, port, _LATENCY)


@kernel
def frames_of(adapter: int, ports: Array[int], port: int, pulse: int, filled: int, ticks: int) -> int:
    """How many frames a port has in the host's next block, if that lasts `ticks` of the host's."""
    if word_of(adapter, port, _RESAMPLER):
        return ticks
    if words(adapter)[RESAMPLES]:
        ticks = resampler.ready(adapter + word_of(adapter, 0, _RESAMPLER), ticks)
    return process.frames_due(ports[PORT_WORDS * port + FRAMES], pulse, filled, ticks)


@kernel
def run(
    adapter: int, state: Pointer, weights: Pointer,
    advance: Callable[[Pointer, Pointer, Array[int], int, int, int], int],
    filled: Array[int], replaced: Array[int], ports: Array[int],
    inputs: Array[int], outputs: Array[int], input_count: int, streamed: int, pulse: int, ticks: int,
) -> None:  # fmt: skip
    """Take a block of `ticks` at the host's rate, and give one that lasts as long. They may be the same memory."""
    cursors = words(adapter + _WORD_BYTES * (_PORTS + _OWN_WORDS * streamed))
    if not words(adapter)[RESAMPLES]:
        process.point_at(ports, cursors, inputs, outputs, input_count, streamed, pulse, filled[0], ticks)
        advance(state, weights, cursors, ticks, words(adapter)[UNIT], _LIVE)
        return

    # Outputs that are not audio go straight to the host's blocks.
    first_resampler = adapter + word_of(adapter, 0, _RESAMPLER)
    in_all = resampler.ready(first_resampler, ticks)
    process.point_at(ports, cursors, inputs, outputs, input_count, streamed, pulse, filled[0], in_all)
    done = 0
    while done < ticks:
        count, was_filled = min(_HOST_CHUNK, ticks - done), filled[0]
        made = resampler.ready(first_resampler, count)
        for port in range(streamed):
            if word_of(adapter, port, _RESAMPLER) == 0:
                continue
            own = adapter + word_of(adapter, port, _RESAMPLER)
            chunk = adapter + word_of(adapter, port, _CHUNK)
            frame_bytes = ports[PORT_WORDS * port + FRAME_BYTES]
            row_bytes, interleaved = word_of(adapter, port, _CHUNK_FRAMES) * frame_bytes, frame_bytes >> 2
            cursors[CURSOR_WORDS * port + NEXT], cursors[CURSOR_WORDS * port + ROW_BYTES] = chunk, row_bytes
            if port < input_count:
                block = inputs[port] + done * frame_bytes
                resampler.take(own, block, ticks * frame_bytes, interleaved, count)
                resampler.make_finite(own, count, replaced)
                resampler.give(own, chunk, row_bytes, interleaved, made)
        advance(state, weights, cursors, made, 1, _LIVE)
        for port in range(input_count, streamed):
            if word_of(adapter, port, _RESAMPLER) == 0:
                continue
            own = adapter + word_of(adapter, port, _RESAMPLER)
            chunk = adapter + word_of(adapter, port, _CHUNK)
            frame_bytes, block = ports[PORT_WORDS * port + FRAME_BYTES], outputs[port - input_count]
            row_bytes, interleaved = cursors[CURSOR_WORDS * port + ROW_BYTES], frame_bytes >> 2
            due = process.frames_due(ports[PORT_WORDS * port + FRAMES], pulse, was_filled, made)
            resampler.take(own, chunk, row_bytes, interleaved, due)
            if block:
                resampler.give(own, block + done * frame_bytes, ticks * frame_bytes, interleaved, count)
            else:
                resampler.skip(own, count)
        done += count
