"""The native pad against `numpy.pad`."""

import numpy as np
import pytest
from helpers.native_kernels import run
from pulsejit_kernels import pad

BORDER = 3


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
@pytest.mark.parametrize("pulse", [1, 2, 5])
@pytest.mark.parametrize("length", [4, 9])
def test_both_borders_equal_numpy(mode, pulse, length):
    signal, margin = np.arange(1.0, length + 1), 2 * BORDER  # a reflection looks twice as far as it is wide
    frames, delay = pulse + 2 * margin, BORDER + margin
    among_junk = np.pad(signal, (delay, 2 * frames), constant_values=np.nan)
    window, found = np.empty(frames), []

    def overwrite(_, place, source):
        window[place] = 0 if mode == "constant" else window[source]

    for step in range(-(-(length + 2 * BORDER) // pulse)):
        window[:] = among_junk[step * pulse :][:frames]
        run(pad.pad, None, overwrite, step, length, frames, pulse, delay, mode == "reflect")
        found += window[margin:][:pulse].tolist()
    assert found[: length + 2 * BORDER] == np.pad(signal, BORDER, mode).tolist()


def test_only_junk_is_overwritten_and_only_from_within_the_pulse():
    def visits(step, length):
        found = []
        run(pad.pad, None, lambda _, *places: found.append(places), step, length, 4, 4, 6, True)
        return found

    assert visits(0, pad.NO_END) == [(0, 3), (1, 3), (2, 3), (3, 3)]
    assert visits(2, pad.NO_END) == visits(2, 6) == []
    assert visits(9, 6) == [(0, 0), (1, 0), (2, 0), (3, 0)]
