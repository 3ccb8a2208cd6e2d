"""Digests of models and cache entries, which a warm start must read to the last byte.

BLAKE3 is as safe against collisions as SHA-256, is several times as fast, and can use several cores.
"""

import os
from pathlib import Path

from blake3 import blake3

_BLOCK_BYTES = 4 << 20
_BYTES_PER_THREAD = 32 << 20
_MOST_THREADS = 4


def hasher(size: int) -> blake3:
    """For about `size` bytes, which decides only how many threads it has."""
    threads = min(size // _BYTES_PER_THREAD, os.cpu_count() or 1, _MOST_THREADS)
    return blake3(max_threads=max(threads, 1))


def of_file(path: Path) -> str:
    """The file is read and not mapped, since its owner may cut it short meanwhile."""
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        digest, block = hasher(size), memoryview(bytearray(min(size + 1, _BLOCK_BYTES)))
        while count := file.readinto(block):
            digest.update(block[:count])
    return digest.hexdigest()
