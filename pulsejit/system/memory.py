"""Running out of memory as an error that callers can catch."""

import gc
import mmap
from collections.abc import Iterator
from contextlib import contextmanager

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
    if not _can_map(size):
        gc.collect()  # graphs are cycles, so those that are done with may still hold their weights
        if not _can_map(size):
            raise MemoryError(f"cannot map {size:,} bytes")


def _can_map(size: int) -> bool:
    """Only addresses are taken, since no page is touched."""
    try:
        mmap.mmap(-1, max(1, size), access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True
