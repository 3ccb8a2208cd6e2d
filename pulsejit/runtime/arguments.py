"""Checking what callers pass. Native code has no bounds checks, so nothing reaches it but through here."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pulsejit.artifact.artifact import Port
from pulsejit.errors import UsageError


def checked(ports: Sequence[Port], arguments: Sequence[Any], any_length: bool) -> list[np.ndarray]:
    """One array of the right shape and dtype per port, from arrays in port order or one dict by name."""
    if len(arguments) == 1 and isinstance(arguments[0], Mapping):
        given = arguments[0]
        if given.keys() != {port.name for port in ports}:
            raise UsageError(
                f"the inputs are {_names(ports)}, but the dict has {', '.join(map(repr, given))}"
            )
        arguments = [given[port.name] for port in ports]
    if len(arguments) != len(ports):
        raise UsageError(f"the model takes {len(ports)} input(s), {_names(ports)}, but got {len(arguments)}")
    return [_array(port, value, any_length) for port, value in zip(ports, arguments)]


def _names(ports: Sequence[Port]) -> str:
    return ", ".join(repr(port.name) for port in ports)


def _array(port: Port, value: Any, any_length: bool) -> np.ndarray:
    if type(value) is np.ndarray and value.shape == port.shape and value.dtype == port.dtype:
        check_indices(port, value)
        return value
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"input {port.name!r} is not an array: {error}") from error
    shape, free = array.shape, any_length and port.axis is not None
    frames = port.frames_in(array) if free and len(shape) == len(port.shape) else port.frames
    if shape != port.shape and shape != port.with_frames(frames):
        wanted = ", ".join("n" if free and axis == port.axis else str(d) for axis, d in enumerate(port.shape))
        remedy = "reshape or transpose it" + (
            ", or use push for other lengths" if port.frames and not free else ""
        )
        raise UsageError(f"input {port.name!r} takes shape ({wanted}), not {shape}; {remedy}")
    if array.dtype != port.dtype:
        array = _converted(port, array)
    check_indices(port, array)
    return array


def _converted(port: Port, array: np.ndarray) -> np.ndarray:
    kind = array.dtype.kind
    pcm = port.dtype.kind == "f" and port.frames and kind in "iu" and array.dtype.itemsize < 8
    if kind in "biu" + "f" * (port.dtype.kind == "f") and not pcm:
        with np.errstate(all="ignore"):
            converted = array.astype(port.dtype)
        if port.dtype.kind == "f" or (converted == array).all():
            return converted
    remedy = "scale PCM samples to floats in [-1, 1]" if pcm else "convert it first"
    raise UsageError(
        f"input {port.name!r} takes {port.dtype}, which cannot stand for this {array.dtype}; {remedy}"
    )


def check_indices(port: Port, array: np.ndarray) -> None:
    if port.indices and array.size and not -port.indices <= array.min() <= array.max() < port.indices:
        raise UsageError(
            f"input {port.name!r} indexes a table of {port.indices} entries, "
            f"but has values from {array.min()} to {array.max()}"
        )
