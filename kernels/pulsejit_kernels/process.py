"""Running a stream on a host's blocks, of any length. The ports are the only buffers.

A tick is the shortest time that is whole frames on every port. Input gathers in the ports until it makes a pulse,
while the last step's output drains from them.
"""

from collections.abc import Callable

from pulsejit_kernels.language import Array, Int32, Pointer, copy, halves, kernel, moved

# A table describes each port by these words. A row is a run of frames: the axes before time count the rows.
_ADDRESS, _ROWS, _TICK_BYTES, _FLOAT_BYTES = range(4)  # the last is zero for a port of integers
_PORT_WORDS = 4
# The exponent's bits, in the last 32 of a float. All are set in a NaN or an infinity.
_FLOAT32_EXPONENT, _FLOAT64_EXPONENT = 0x7F800000, 0x7FF00000
_ZERO = Int32(0)


@kernel
def transfer(
    state: Pointer, ports: Array[int], blocks: Array[Pointer], count: int, pulse: int, total: int,
    at: int, done: int, ticks: int, inward: bool,
) -> None:  # fmt: skip
    """Copy `ticks` between tick `at` of each port and tick `done` of its block, which has `total` ticks."""
    for port in range(count):
        entry = _PORT_WORDS * port
        address, rows, size = ports[entry + _ADDRESS], ports[entry + _ROWS], ports[entry + _TICK_BYTES]
        for row in range(rows):
            inside = moved(state, address + (row * pulse + at) * size)
            outside = moved(blocks[port], (row * total + done) * size)
            if inward:
                copy(inside, outside, ticks * size)
            else:
                copy(outside, inside, ticks * size)


@kernel
def replace_non_finite(
    state: Pointer, replaced: Array[int], ports: Array[int], count: int, pulse: int, at: int, ticks: int
) -> None:
    """Zero each NaN or infinity in `ticks` from tick `at` of each port, and add their number to `replaced`."""
    for port in range(count):
        entry = _PORT_WORDS * port
        address, rows, size = ports[entry + _ADDRESS], ports[entry + _ROWS], ports[entry + _TICK_BYTES]
        parts = ports[entry + _FLOAT_BYTES] >> 2  # of 32 bits, in one float
        exponent = _FLOAT32_EXPONENT if parts == 1 else _FLOAT64_EXPONENT
        for row in range(rows if parts else 0):
            bits = halves(moved(state, address + (row * pulse + at) * size))
            for first in range(0, ticks * size >> 2, parts):
                last = first + parts - 1
                if bits[last] & exponent == exponent:
                    bits[first] = bits[last] = _ZERO
                    replaced[0] += 1


@kernel
def process(
    state: Pointer, weights: Pointer, step: Callable[[Pointer, Pointer], None],
    filled: Array[int], replaced: Array[int], input_ports: Array[int], output_ports: Array[int],
    inputs: Array[Pointer], outputs: Array[Pointer], input_count: int, output_count: int,
    pulse: int, total: int, unit: int, live: bool,
) -> None:  # fmt: skip
    """Take `total` ticks in and give as many out, `pulse - unit` ticks late. `unit` divides `pulse` and `total`."""
    done = 0
    while done < total:
        at = filled[0]
        ticks = min(total - done, pulse - at)
        earlier = min(ticks, pulse - unit - at)  # ticks that the last step already gave
        transfer(state, input_ports, inputs, input_count, pulse, total, at, done, ticks, True)
        if live:
            replace_non_finite(state, replaced, input_ports, input_count, pulse, at, ticks)
        if earlier > 0:
            transfer(
                state, output_ports, outputs, output_count, pulse, total, at + unit, done, earlier, False
            )
        filled[0] = (at + ticks) % pulse
        if at + ticks == pulse:
            step(state, weights)
            transfer(state, output_ports, outputs, output_count, pulse, total, 0, done + earlier, unit, False)
        done += ticks
