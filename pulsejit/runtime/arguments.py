"""Checking what callers pass. Native code has no bounds checks, so nothing reaches it but through here."""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from pulsejit.artifact.artifact import Port
from pulsejit.errors import UsageError

Argument = ArrayLike | Mapping[str, ArrayLike]  # the value of one input, or those of all by name


def required(ports: Sequence[Port]) -> list[Port]:
    """The inputs that every call must give: all but the knobs that have a starting value."""
    return [port for port in ports if not port.has_initial]


def checked(
    ports: Sequence[Port], arguments: Sequence[Argument], knobs: Mapping[str, np.ndarray], any_length: bool
) -> list[np.ndarray]:
    """One array of the right shape and dtype per port. A knob that may be left out keeps its value in `knobs`."""
    if len(arguments) == len(ports) and not any(isinstance(value, Mapping) for value in arguments[:1]):
        return [_array(port, value, any_length) for port, value in zip(ports, arguments)]
    given = {**knobs, **by_name(ports, arguments)}
    return [_array(port, given[port.name], any_length) for port in ports]


def by_name(ports: Sequence[Port], arguments: Sequence[Argument]) -> Mapping[str, ArrayLike]:
    """A call's arguments by their inputs' names. Knobs that it leaves out are missing."""
    needed = required(ports)
    if len(arguments) == 1 and isinstance(given := arguments[0], Mapping):
        if not {port.name for port in needed} <= given.keys() <= {port.name for port in ports}:
            raise UsageError(
                f"the inputs are {_names(ports)}, but the dict has {', '.join(map(repr, given))}"
            )
        return given
    if len(arguments) == len(ports):
        needed = list(ports)
    if len(arguments) != len(needed):
        message = f"the model takes {len(ports)} input(s), {_names(ports)}, but got {len(arguments)}"
        if len(needed) < len(ports):
            message += f"; give all, or only {_names(needed)}, or a dict by name"
        elif len(arguments) < len(ports) and not all(port.frames for port in ports):
            message += "; a knob may be left out once initial= gives it a value"
        raise UsageError(message)
    return {port.name: cast(ArrayLike, value) for port, value in zip(needed, arguments)}


def _names(ports: Sequence[Port]) -> str:
    return ", ".join(repr(port.name) for port in ports)


def as_array(port: Port, value: object) -> np.ndarray:
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"input {port.name!r} is not an array: {error}") from error


def _array(port: Port, value: object, any_length: bool) -> np.ndarray:
    if type(value) is np.ndarray and value.shape == port.shape and value.dtype == port.dtype:
        check_indices(port, value)
        return value
    array = as_array(port, value)
    if array.ndim == 0 and port.axis is None and math.prod(port.shape) == 1:
        array = array.reshape(port.shape)  # a plain number for a knob of one element
    shape, free = array.shape, any_length and port.axis is not None
    frames = port.frames_in(array) if free and len(shape) == len(port.shape) else port.frames
    if shape != port.shape and shape != port.with_frames(frames):
        wanted = ", ".join("n" if free and axis == port.axis else str(d) for axis, d in enumerate(port.shape))
        remedy = "reshape or transpose it" + (
            ", or use push for other lengths" if port.frames and not free else ""
        )
        if free and math.prod(port.shape) == port.frames and len(shape) == 2 and 1 < shape[0] < shape[1]:
            remedy = f"the model is mono, so use adapter(channels={shape[0]}) or a stream for each channel"
        raise UsageError(f"input {port.name!r} takes shape ({wanted}), not {shape}; {remedy}")
    if array.dtype != port.dtype:
        array = _converted(port, array)
    check_indices(port, array)
    return array


def _converted(port: Port, array: np.ndarray) -> np.ndarray:
    kind = array.dtype.kind
    # A list of Python integers arrives as int64. Narrower integers in a signal of floats are PCM samples.
    pcm = port.dtype.kind == "f" and port.frames and kind in "iu" and array.dtype.itemsize < 8
    convertible = "biuf" if port.dtype.kind == "f" else "biu"
    if kind in convertible and not pcm:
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
