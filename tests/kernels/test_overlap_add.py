"""The native overlap-add against `numpy.add.at`."""

import numpy as np
import pytest
from helpers.native_kernels import run
from pulsejit_kernels import overlap_add


@pytest.mark.parametrize(("frames", "taps"), [(1, 4), (3, 8), (5, 5), (9, 2)])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 3), (4, 2)])
def test_the_fewest_terms_add_up_to_the_total(frames, taps, stride, dilation):
    x = np.random.default_rng(0).integers(100, size=(frames, taps))
    places = np.add.outer(stride * np.arange(frames), dilation * np.arange(taps))
    expected, total = np.zeros((2, places.max() + 1), int)
    np.add.at(expected, places, x)
    terms, spacing = (x, dilation) if run(overlap_add.by_frames, frames, taps) else (x.T, stride)

    def add(_, term, start):
        total[start::spacing][: terms.shape[1]] += terms[term]

    run(overlap_add.overlap_add, None, add, frames, taps, stride, dilation)
    np.testing.assert_array_equal(total, expected)
    assert len(terms) == min(frames, taps)
