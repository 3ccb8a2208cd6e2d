"""Between audio, which is [time, channel], and the arrays of a port."""

import math

import numpy as np

from pulsejit.artifact.artifact import Port


def channels(port: Port) -> int:
    """The values in one frame."""
    return math.prod(port.with_frames(1))


def carries_audio(port: Port) -> bool:
    """Whether the port streams floats, with one other axis at most."""
    wide = [extent for extent in port.with_frames(1) if extent != 1]
    return port.axis is not None and port.dtype.kind == "f" and len(wide) <= 1 and channels(port) > 0


def described(port: Port) -> str:
    extents = ("time" if axis == port.axis else str(extent) for axis, extent in enumerate(port.shape))
    return f"{port.name!r}, {port.dtype}[{', '.join(extents)}]"


def to_port(port: Port, audio: np.ndarray) -> np.ndarray:
    others = [extent for axis, extent in enumerate(port.shape) if axis != port.axis]
    return np.moveaxis(audio.reshape(len(audio), *others), 0, port.axis or 0)


def to_audio(port: Port, array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, port.axis or 0, 0).reshape(-1, channels(port))
