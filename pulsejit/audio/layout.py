"""The kinds of file and of raw PCM that hold a signal."""

from pathlib import Path

import numpy as np

# Raw PCM is little-endian and interleaved. Each format has its dtype and its full scale.
PCM: dict[str, tuple[np.dtype, int]] = {
    "f32": (np.dtype("<f4"), 1),
    "s16": (np.dtype("<i2"), 1 << 15),
    "s32": (np.dtype("<i4"), 1 << 31),
}
PIPE = "-"
_ALIASES = {"AIF": "AIFF", "OGA": "OGG"}


def kind_of(name: str) -> str:
    """A file's suffix, spelled as libsndfile names formats."""
    kind = Path(name).suffix[1:].upper()
    return _ALIASES.get(kind, kind)


def holds_arrays(name: str) -> bool:
    return kind_of(name) in ("NPY", "NPZ")
