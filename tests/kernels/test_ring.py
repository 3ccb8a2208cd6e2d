"""The native ring against slices of the whole signal."""

import numpy as np
import pytest
from helpers.native_kernels import run
from pulsejit_kernels import ring


@pytest.mark.parametrize("first_step", [0, (1 << 40) + 3])
@pytest.mark.parametrize(("history", "pulse"), [(1, 1), (2, 1), (5, 2), (6, 3), (7, 3), (17, 4)])
def test_every_history_is_contiguous_with_its_pulse(history, pulse, first_step):
    slots = ring.slots_for(history, pulse)
    buffer, signal = np.zeros(ring.frames_in(slots, pulse)), np.arange(1.0, 1 + 3 * slots * pulse)
    padded = np.pad(signal, (history, 0))
    for count, frames in enumerate(signal.reshape(-1, pulse)):
        step = first_step + count
        for place in (ring.write_at, ring.second_write_at):
            start = run(place, step, slots, pulse)
            assert start == place(step, slots, pulse)  # the runtime uses it as plain Python
            buffer[np.arange(start, start + pulse)] = frames
        for back in range(history + 1):
            start, end = run(ring.read_at, step, slots, pulse, back), history + (count + 1) * pulse
            np.testing.assert_array_equal(buffer[start:][: back + pulse], padded[end - pulse - back : end])
