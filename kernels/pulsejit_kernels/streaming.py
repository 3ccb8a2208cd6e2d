"""The loops that run along time."""

from typing import Any

from numba import types

from pulsejit_kernels.intrinsics import call, copy, halves, integer, kernel, pointer

_integers, _pointers = types.CPointer(integer), types.CPointer(pointer)
# A port is its address in the block, its rows, its bytes per row and tick, and the bytes of a float or else 0.
PORT_FIELDS = 4


@kernel(pointer, pointer, integer)
def scan(frame: Any, body: Any, count: int) -> None:
    """Scan's loop, and overlap-add's. The body slices and assigns in place, at offsets from `index`."""
    for index in range(count):
        call(body, (frame, index))


@kernel(pointer, pointer, integer, integer, integer)
def boundary(frame: Any, fill: Any, count: int, first: int, length: int) -> None:
    """Fill those of `count` frames from `first` that lie outside [0, length). Mid-signal, there are none."""
    if first < 0 or first + count > length:
        for index in range(count):
            if first + index < 0 or first + index >= length:
                call(fill, (frame, index))


@kernel(pointer, _integers, _pointers, *[integer] * 7)
def transfer(
    block: Any, ports: Any, arrays: Any, count: int, pulse: int, total: int,
    at: int, done: int, ticks: int, inward: int,
) -> None:  # fmt: skip
    """Copy `ticks` between tick `at` of each port and tick `done` of its array, which has `total` ticks."""
    for port in range(count):
        address, rows, size = (
            ports[PORT_FIELDS * port],
            ports[PORT_FIELDS * port + 1],
            ports[PORT_FIELDS * port + 2],
        )
        for row in range(rows):
            inside, outside = address + (row * pulse + at) * size, (row * total + done) * size
            if inward:
                copy(block, inside, arrays[port], outside, ticks * size)
            else:
                copy(arrays[port], outside, block, inside, ticks * size)


@kernel(pointer, _integers, _integers, *[integer] * 4)
def replace_non_finite(
    block: Any, replaced: Any, ports: Any, count: int, pulse: int, at: int, ticks: int
) -> None:
    """Zero each NaN or infinity in `ticks` from tick `at` of each port, and add their number to `replaced`."""
    for port in range(count):
        address, rows = ports[PORT_FIELDS * port], ports[PORT_FIELDS * port + 1]
        size, parts = ports[PORT_FIELDS * port + 2], ports[PORT_FIELDS * port + 3] >> 2
        exponent = (
            0x7F800000 if parts == 1 else 0x7FF00000
        )  # in a float's last 32 bits; all set if not finite
        for row in range(rows if parts else 0):
            bits = halves(block, address + (row * pulse + at) * size)
            for first in range(0, ticks * size >> 2, parts):
                last = first + parts - 1
                if bits[last] & exponent == exponent:
                    bits[first] = bits[last] = 0
                    replaced[0] += 1


@kernel(pointer, pointer, pointer, *[_integers] * 4, _pointers, _pointers, *[integer] * 6)
def process(
    block: Any, weights: Any, step: Any, filled: Any, replaced: Any, input_ports: Any, output_ports: Any,
    inputs: Any, outputs: Any, input_count: int, output_count: int, pulse: int, total: int, grain: int, live: int,
) -> None:  # fmt: skip
    """Take `total` ticks in and give as many out, `pulse - grain` ticks late. The ports are the only buffers.

    A tick is the shortest time that is whole frames on every port. `grain` divides `pulse` and `total`.
    """
    done = 0
    while done < total:
        at = filled[0]
        ticks = min(total - done, pulse - at)
        earlier = min(ticks, pulse - grain - at)  # ticks that the last step already gave
        transfer(block, input_ports, inputs, input_count, pulse, total, at, done, ticks, 1)
        if live:
            replace_non_finite(block, replaced, input_ports, input_count, pulse, at, ticks)
        if earlier > 0:
            transfer(block, output_ports, outputs, output_count, pulse, total, at + grain, done, earlier, 0)
        filled[0] = (at + ticks) % pulse
        if at + ticks == pulse:
            call(step, (block, weights))
            transfer(block, output_ports, outputs, output_count, pulse, total, 0, done + earlier, grain, 0)
        done += ticks
