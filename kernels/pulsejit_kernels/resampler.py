"""A polyphase resampler for a running signal, in memory that its caller provides. It holds no address.

    | words | filter: a row of taps per phase | history: `room` frames per channel |

Every `inputs` frames give `outputs` frames. An output lies `phase / outputs` of a frame after some input frame, and
is the product of that phase's row with the history around it. Rates such as 44,101 and 48,000 Hz have too many
phases to store, so only every 2**shift-th has a row, and those between are interpolated.
"""

from pulsejit_kernels import lowpass
from pulsejit_kernels.language import (
    WIDTH,
    Array,
    add,
    copy,
    divide,
    floats,
    fma,
    helper,
    load,
    pointer_to,
    rounded,
    total,
    words,
    zero,
)
from pulsejit_kernels.process import replace_non_finite

# Words that never change. `HISTORY` is an offset in bytes.
_INPUTS, _OUTPUTS, _TAPS, _SHIFT, _CHANNELS, _ROOM, _HISTORY, _START_HELD, _START_PHASE = range(9)
# The frames in the history, the one under the next output's first tap, and that output's phase.
_HELD, _FIRST, _PHASE = range(9, 12)
_FILTER = 128  # an offset in bytes

_SAMPLE_BYTES, _ALIGNMENT = 4, 64
_TAP_MULTIPLE = 2 * WIDTH  # the product keeps two sums, which hides half of their latency
_FEWEST_ROWS = 512  # per sample of the lower rate, where interpolation errs by 4e-6


@helper
def aligned(size: int) -> int:
    return (size + _ALIGNMENT - 1) & -_ALIGNMENT


@helper
def look_ahead(rate: int, new_rate: int) -> int:
    """How many input frames past an output's own it must wait for."""
    return 0 if rate == new_rate else lowpass.reach(rate, new_rate)


@helper
def design_row(row: int, taps: int, inputs: int, outputs: int, phase: int) -> None:
    """Write one phase's taps at the address `row`. Between equal rates, they only copy."""
    weights, ahead, gain = floats(row), look_ahead(inputs, outputs), 0.0
    for tap in range(taps):
        distance = ((tap + 1 - taps + ahead) * outputs - phase) / max(inputs, outputs)
        weights[tap] = rounded(lowpass.response(distance) if ahead else 1.0 * (distance == 0))
        gain += weights[tap]
    for tap in range(taps):
        weights[tap] = rounded(weights[tap] / gain)


@helper
def create(resampler: int, rate: int, new_rate: int, channels: int, most: int, early: int) -> int:
    """Design a resampler at an address, unless that is zero, and return its size in bytes. It then needs a `reset`.

    It can hold `most` frames beyond those that its next output needs. The first output lies `early / new_rate`
    input frames before the first input.
    """
    common, rest = rate, new_rate
    while rest:
        common, rest = rest, divide(common, rest)[1]
    inputs, outputs = divide(rate, common)[0], divide(new_rate, common)[0]
    ahead = look_ahead(inputs, outputs)
    taps = (max(2 * ahead, 1) + _TAP_MULTIPLE - 1) & -_TAP_MULTIPLE
    shift = 0
    while _FEWEST_ROWS << (shift + 1) <= max(inputs, outputs):
        shift += 1
    rows = ((outputs - 1) >> shift) + 2 if shift else outputs
    lead = divide(early + new_rate - 1, new_rate)[0]
    history, room = aligned(_FILTER + rows * taps * _SAMPLE_BYTES), taps + lead + most
    if resampler:
        own = words(resampler)
        own[_INPUTS], own[_OUTPUTS], own[_TAPS], own[_SHIFT] = inputs, outputs, taps, shift
        own[_CHANNELS], own[_ROOM], own[_HISTORY] = channels, room, history
        own[_START_HELD] = taps - 1 - ahead + lead
        own[_START_PHASE] = divide(lead * new_rate - early, common)[0]
        for row in range(rows):
            design_row(resampler + _FILTER + row * taps * _SAMPLE_BYTES, taps, inputs, outputs, row << shift)
    return aligned(history + channels * room * _SAMPLE_BYTES)


@helper
def history_of(resampler: int, channel: int) -> int:
    own = words(resampler)
    return resampler + own[_HISTORY] + channel * own[_ROOM] * _SAMPLE_BYTES


@helper
def reset(resampler: int) -> None:
    """Start a signal, with silence before it."""
    own, history = words(resampler), floats(history_of(resampler, 0))
    own[_HELD], own[_FIRST], own[_PHASE] = own[_START_HELD], 0, own[_START_PHASE]
    for place in range(own[_CHANNELS] * own[_ROOM]):
        history[place] = rounded(0.0)


@helper
def ready(resampler: int, more: int) -> int:
    """How many frames it could give, after taking `more`."""
    own = words(resampler)
    starts = own[_HELD] + more - own[_FIRST] - own[_TAPS] + 1  # the places where a whole row of taps fits
    if starts <= 0:
        return 0
    return divide(starts * own[_OUTPUTS] - own[_PHASE] + own[_INPUTS] - 1, own[_INPUTS])[0]


@helper
def channel_in(block: int, row_bytes: int, interleaved: int, channel: int) -> int:
    """The address of a channel's first sample, in a block of shape [row, frame, interleaved]."""
    row, place = divide(channel, interleaved)
    return block + row * row_bytes + place * _SAMPLE_BYTES


@helper
def take(resampler: int, block: int, row_bytes: int, interleaved: int, count: int) -> None:
    """Add `count` frames of a block to the history."""
    own = words(resampler)
    dropped = own[_FIRST] if own[_HELD] + count > own[_ROOM] else 0
    held = own[_HELD] - dropped
    for channel in range(own[_CHANNELS]):
        history = history_of(resampler, channel)
        if dropped:
            copy(pointer_to(history), pointer_to(history + dropped * _SAMPLE_BYTES), held * _SAMPLE_BYTES)
        source, target = floats(channel_in(block, row_bytes, interleaved, channel)), floats(history)
        for frame in range(count):
            target[held + frame] = source[frame * interleaved]
    own[_HELD], own[_FIRST] = held + count, own[_FIRST] - dropped


@helper
def make_finite(resampler: int, count: int, replaced: Array[int]) -> None:
    """Zero each NaN or infinity in the last `count` frames taken, before the filter spreads it."""
    own = words(resampler)
    for channel in range(own[_CHANNELS]):
        newest = history_of(resampler, channel) + (own[_HELD] - count) * _SAMPLE_BYTES
        replace_non_finite(pointer_to(newest), count * _SAMPLE_BYTES, _SAMPLE_BYTES, replaced)


@helper
def product(row: int, samples: int, size: int) -> float:
    """The dot product of `size` bytes of floats at two addresses."""
    even, odd, at = zero(), zero(), 0
    while at < size:
        second = at + WIDTH * _SAMPLE_BYTES
        even = fma(load(row + at), load(samples + at), even)
        odd = fma(load(row + second), load(samples + second), odd)
        at += _TAP_MULTIPLE * _SAMPLE_BYTES
    return total(add(even, odd))


@helper
def skip(resampler: int, count: int) -> None:
    """Move past the next `count` frames."""
    own = words(resampler)
    frames, own[_PHASE] = divide(own[_PHASE] + count * own[_INPUTS], own[_OUTPUTS])
    own[_FIRST] += frames


@helper
def give(resampler: int, block: int, row_bytes: int, interleaved: int, count: int) -> None:
    """Write the next `count` frames to a block. They must be `ready`."""
    own = words(resampler)
    outputs, shift, size = own[_OUTPUTS], own[_SHIFT], own[_TAPS] * _SAMPLE_BYTES
    frames_per_output, phases_per_output = divide(own[_INPUTS], outputs)
    for channel in range(own[_CHANNELS]):
        history, target = (
            history_of(resampler, channel),
            floats(channel_in(block, row_bytes, interleaved, channel)),
        )
        first, phase = own[_FIRST], own[_PHASE]
        for frame in range(count):
            row, samples = resampler + _FILTER + (phase >> shift) * size, history + first * _SAMPLE_BYTES
            value, past_row = product(row, samples, size), phase & ((1 << shift) - 1)
            if past_row:
                value += (product(row + size, samples, size) - value) * past_row / (1 << shift)
            target[frame * interleaved] = rounded(value)
            first, phase = first + frames_per_output, phase + phases_per_output
            if phase >= outputs:
                first, phase = first + 1, phase - outputs
    skip(resampler, count)
