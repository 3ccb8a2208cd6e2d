"""The end of a signal, natively, against a search over every length."""

import itertools

import numpy as np
from helpers.native_kernels import run
from pulsejit_kernels import ending

ENDLESS = 1 << 46


def input_frames(number, length):
    """A wave, a knob, and frames at a third of the wave's rate."""
    return (length, 0, length // 3)[number]


def ended(stored, fed, steps_run=0):
    """For a model that needs a length of 4 to 10, whose output is 2 frames shorter, and that has finals."""
    due, pulses = np.full(1, -1), np.array([3, 0, 1])
    steps = run(
        ending.end, stored, steps_run, 0, ENDLESS, input_frames, pulses, np.array(fed), 3,
        lambda number, length: (length - 4, 10 - length)[number], 2,
        lambda _, length: length - 2, due, 1, True, False, lambda _, length: -(-length // 3),
    )  # fmt: skip
    return steps, stored[0], due[0]


def test_takes_exactly_the_signals_that_exist():
    for wave, frames, steps_run in itertools.product(range(13), range(5), range(4)):
        exists = frames == wave // 3 and 4 <= wave <= 10 and wave >= 3 * steps_run
        expected = (max(1, -(-wave // 3) - steps_run), wave, wave - 2) if exists else (-1, ENDLESS, -1)
        assert ended(np.array([ENDLESS]), [wave, 99, frames], steps_run) == expected


def test_a_signal_ends_once():
    assert ended(np.array([6]), [7, 0, 2]) == (-1, 6, -1)
