"""Running out of memory as an error that callers can catch."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pulsejit.errors import Error


@contextmanager
def needing_memory(purpose: str) -> Iterator[None]:
    """Turn a `MemoryError` into a pulsejit error that says what the memory was for."""
    try:
        yield
    except MemoryError as error:
        raise Error(f"there is not enough memory {purpose}; free some, or raise the limit") from error


def require_headroom(size: int) -> None:
    """Raise `MemoryError` unless `size` more bytes can be had. LLVM aborts the process when it runs out."""
    try:
        np.empty(size, np.uint8)  # only addresses are taken, since no page is touched
    except MemoryError:
        gc.collect()  # graphs are cycles, so those that are done with may still hold their weights
        np.empty(size, np.uint8)
