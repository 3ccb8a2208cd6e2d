"""Narrow forms of weights, which a product widens in registers. A constant takes one only if that loses nothing."""

from enum import StrEnum
from weakref import WeakKeyDictionary

import numpy as np

from pulsejit.artifact import extensions
from pulsejit.artifact.machine import Machine
from pulsejit.lower.expressions import Buffer

_FIRST_CHECK, _CHECK = 64, 1 << 20  # elements at a time; most constants fail at once
_INT24_IN_INT32 = np.dtype([("low", "u1"), ("high", "V3")])


class Storage(StrEnum):
    """Narrowest first, and then by the instructions that widening takes."""

    INT8 = "int8"
    UINT8 = "uint8"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    INT16 = "int16"
    INT24 = "int24"  # the three highest bytes of an int32
    BYTE_PAIRS = "int8 pairs"  # the only one for words of two int16; the others are for float32

    @property
    def dtype(self) -> np.dtype:
        """Of one stored element; just bits, where NumPy has no such type."""
        bits = {Storage.BFLOAT16: "uint16", Storage.BYTE_PAIRS: "uint16", Storage.INT24: "V3"}
        return np.dtype(bits.get(self, self.value))

    def narrowed(self, values: np.ndarray) -> np.ndarray:
        match self:
            case Storage.BFLOAT16:
                return (values.view(np.uint32) >> 16).astype(self.dtype)
            case Storage.BYTE_PAIRS:
                return np.ascontiguousarray(values).view(np.int16).astype(np.int8).view(self.dtype)
        with np.errstate(all="ignore"):
            if self == Storage.INT24:
                return np.ascontiguousarray(values.astype("<i4").view(_INT24_IN_INT32)["high"])
            return values.astype(self.dtype)

    def widened(self, stored: np.ndarray) -> np.ndarray:
        """What native code makes of stored elements."""
        match self:
            case Storage.BFLOAT16:
                return (stored.astype(np.uint32) << 16).view(np.float32)
            case Storage.BYTE_PAIRS:
                return stored.view(np.int8).astype(np.int16).view(np.int32)
            case Storage.INT24:
                words = np.zeros(stored.shape, _INT24_IN_INT32)
                words["high"] = stored
                return words.view("<i4").astype(np.float32)
        return stored.astype(np.float32)

    def holds(self, values: np.ndarray) -> bool:
        """Whether it is exact for all of a flat array. The sign of a zero cannot reach a sum, so may be lost."""
        pieces = (values[:_FIRST_CHECK], *(values[at : at + _CHECK] for at in range(0, values.size, _CHECK)))
        return all(np.array_equal(self.widened(self.narrowed(piece)), piece) for piece in pieces)


def narrowest(values: np.ndarray, machine: Machine) -> Storage | None:
    """For a flat array of float32, or of words that hold two int16 each."""
    if values.dtype != np.float32:
        return Storage.BYTE_PAIRS if Storage.BYTE_PAIRS.holds(values) else None
    exact = (storage for storage in Storage if storage != Storage.BYTE_PAIRS and storage.holds(values))
    return next((s for s in exact if s != Storage.FLOAT16 or extensions.widens_float16(machine)), None)


_KNOWN: WeakKeyDictionary[Buffer, Storage | None] = WeakKeyDictionary()


def storage_of(constant: Buffer, machine: Machine) -> Storage | None:
    """`narrowest`, found once for each buffer, which belongs to the plan of one machine."""
    if constant not in _KNOWN:
        assert constant.data is not None
        _KNOWN[constant] = narrowest(constant.data, machine)
    return _KNOWN[constant]
