"""The native scan against NumPy's running sum."""

import ctypes

import numpy as np
import pytest
from helpers.native_kernels import run
from pulsejit_kernels import scan


def frame_of(tensor, frame):
    address = run(scan.slice_at, tensor, frame, tensor.strides[0])
    return np.ctypeslib.as_array((ctypes.c_double * tensor.shape[1]).from_address(address))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("frames", [0, 1, 7])
def test_slices_and_assigns_in_place(frames, reverse):
    x = np.random.default_rng(0).standard_normal((frames, 5))[:, :3]  # its frames are not adjacent
    stacked, carry = np.full((frames, 3), np.nan), np.zeros(3)

    def body(_, frame):
        carry[:] += frame_of(x, frame)
        frame_of(stacked, frame)[:] = carry

    run(scan.scan, None, body, frames, reverse)
    order = slice(None, None, -1 if reverse else 1)
    np.testing.assert_array_equal(stacked, np.cumsum(x[order], 0)[order])
