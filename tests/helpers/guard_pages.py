"""Memory that faults when native code steps outside it."""

import ctypes
import mmap
import os

import numpy as np
import pytest

from pulsejit.artifact import abi
from pulsejit.runtime import states


@pytest.fixture(autouse=True)
def guarded_memory(monkeypatch):
    if os.name != "posix":
        pytest.skip("guard pages need mprotect")
    sides = iter(np.random.default_rng(0).integers(2, size=1000))

    def allocate(size):
        pages = -(-size // mmap.PAGESIZE)
        raw = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
        raw[:] = 0xFF  # NaN, in every float type
        for page in (0, pages + 1):
            address = ctypes.c_void_p(raw.ctypes.data + page * mmap.PAGESIZE)
            assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
        slack = (pages * mmap.PAGESIZE - size) // abi.ALIGNMENT * abi.ALIGNMENT
        return raw[mmap.PAGESIZE + slack * next(sides) :][:size]

    monkeypatch.setattr(states, "allocate", allocate)
