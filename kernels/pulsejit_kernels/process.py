"""Running a stream on blocks of any length, at the model's own rate. The ports are the only buffers.

A tick is the shortest time that is whole frames on every input. Input gathers in the ports until it makes a pulse,
while the last step's output drains from them. An output's frames are given as they fall due, so a slow one may
have none in a block.

Addresses in tables are int64 words, so that the same code serves 32-bit and 64-bit pointers.
"""

from collections.abc import Callable

from pulsejit_kernels.language import (
    Array,
    Int32,
    Pointer,
    copy,
    divide,
    halves,
    helper,
    kernel,
    moved,
    pointer_to,
)

# A table describes the streamed inputs, then the streamed outputs, then the knobs, each by these words.
ADDRESS = 0  # in the state
ROWS = 1  # a row is a run of frames: the axes before time count the rows
FRAMES = 2  # in a pulse; a knob is one row of one frame
FRAME_BYTES = 3  # of one frame in one row
FLOAT_BYTES = 4  # zero for a port of integers
DELAY = 5
AUDIO_RATE = 6  # zero for a port that is never resampled
PORT_WORDS = 7
# Each streamed port has a cursor in a block: the address of its next frame, and the bytes from row to row.
NEXT, ROW_BYTES = range(2)
CURSOR_WORDS = 2

# The exponent's bits, in the last 32 of a float. All are set in a NaN or an infinity.
_FLOAT32_EXPONENT, _FLOAT64_EXPONENT = 0x7F800000, 0x7FF00000
_ZERO = Int32(0)


@helper
def frames_due(frames: int, pulse: int, filled: int, ticks: int) -> int:
    """How many frames of a port fall due in `ticks` more, once `filled` ticks of a pulse have gone in.

    The port has `frames` frames in the `pulse` ticks of a step.
    """
    return divide((filled + ticks) * frames, pulse)[0] - divide(filled * frames, pulse)[0]


@helper
def replace_non_finite(memory: Pointer, size: int, float_bytes: int, replaced: Array[int]) -> None:
    """Zero each NaN or infinity in `size` bytes of floats, and add their number to `replaced`."""
    bits, parts = halves(memory), float_bytes >> 2  # a float has one or two parts of 32 bits
    exponent = _FLOAT32_EXPONENT if parts == 1 else _FLOAT64_EXPONENT
    last = parts - 1
    while parts and last < size >> 2:
        if bits[last] & exponent == exponent:
            bits[last + 1 - parts] = bits[last] = _ZERO
            replaced[0] += 1
        last += parts


@helper
def transfer(
    state: Pointer, ports: Array[int], cursors: Array[int], port: int, first: int, count: int,
    inward: bool, live: bool, replaced: Array[int],
) -> None:  # fmt: skip
    """Copy `count` frames between frame `first` of a port and its cursor, which moves on. A null one is skipped."""
    entry, cursor = PORT_WORDS * port, CURSOR_WORDS * port
    if count <= 0 or cursors[cursor + NEXT] == 0:
        return
    frames, frame_bytes = ports[entry + FRAMES], ports[entry + FRAME_BYTES]
    for row in range(ports[entry + ROWS]):
        inside = moved(state, ports[entry + ADDRESS] + (row * frames + first) * frame_bytes)
        outside = pointer_to(cursors[cursor + NEXT] + row * cursors[cursor + ROW_BYTES])
        if inward:
            copy(inside, outside, count * frame_bytes)
        else:
            copy(outside, inside, count * frame_bytes)
        if live:
            replace_non_finite(inside, count * frame_bytes, ports[entry + FLOAT_BYTES], replaced)
    cursors[cursor + NEXT] += count * frame_bytes


@kernel
def point_at(
    ports: Array[int], cursors: Array[int], inputs: Array[int], outputs: Array[int],
    input_count: int, streamed: int, pulse: int, filled: int, ticks: int,
) -> None:  # fmt: skip
    """Put each cursor at the start of a contiguous block that holds what falls due in `ticks`."""
    for port in range(streamed):
        entry, cursor = PORT_WORDS * port, CURSOR_WORDS * port
        frames = frames_due(ports[entry + FRAMES], pulse, filled, ticks)
        cursors[cursor + NEXT] = inputs[port] if port < input_count else outputs[port - input_count]
        cursors[cursor + ROW_BYTES] = frames * ports[entry + FRAME_BYTES]


@kernel
def advance(
    state: Pointer, weights: Pointer, step: Callable[[Pointer, Pointer], None],
    filled: Array[int], replaced: Array[int], ports: Array[int], cursors: Array[int],
    input_count: int, streamed: int, port_count: int, pulse: int, ticks: int, unit: int, live: int,
) -> None:  # fmt: skip
    """Take `ticks` from the cursors and give as many back, `pulse - unit` ticks late.

    `unit` divides `pulse` and `ticks`. Unless `live` is 0, no NaN or infinity in a sample or knob reaches a step.
    """
    while ticks > 0:
        at = filled[0]
        taken = min(ticks, pulse - at)
        for port in range(input_count):
            per_tick = divide(ports[PORT_WORDS * port + FRAMES], pulse)[0]
            transfer(state, ports, cursors, port, at * per_tick, taken * per_tick, True, live != 0, replaced)
        # An output port: | given right after the step | `kept`, and given while the next pulse fills |
        for port in range(input_count, streamed):
            frames = ports[PORT_WORDS * port + FRAMES]
            kept, given = frames_due(frames, pulse, 0, pulse - unit), frames_due(frames, pulse, 0, at)
            count = min(frames_due(frames, pulse, at, taken), kept - given)
            transfer(state, ports, cursors, port, frames - kept + given, count, False, False, replaced)
        ticks -= taken
        filled[0] = at + taken if at + taken < pulse else 0
        if at + taken < pulse:
            return
        for knob in range(streamed, port_count if live else 0):
            entry = PORT_WORDS * knob
            value = moved(state, ports[entry + ADDRESS])
            replace_non_finite(value, ports[entry + FRAME_BYTES], ports[entry + FLOAT_BYTES], replaced)
        step(state, weights)
        for port in range(input_count, streamed):
            frames = ports[PORT_WORDS * port + FRAMES]
            kept = frames_due(frames, pulse, 0, pulse - unit)
            transfer(state, ports, cursors, port, 0, frames - kept, False, False, replaced)
