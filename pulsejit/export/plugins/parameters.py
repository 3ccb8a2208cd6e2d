"""A model's knobs as a host's parameters: their names, keys, ranges and defaults."""

import hashlib
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pulsejit_kernels.plugins import knobs

from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.errors import UsageError

Ranges = Mapping[str, Sequence[float]]

_KINDS = {
    "float32": knobs.FLOAT32,
    "float64": knobs.FLOAT64,
    "int32": knobs.INT32,
    "int64": knobs.INT64,
    "bool": knobs.BOOL,
}
_MOST_ELEMENTS = 32  # a larger knob, such as a speaker's embedding, is not for turning by hand
_LARGEST_BOUND = 1e9  # so that the number of whole values fits an int32
_SHOWN_DIGITS, _MOST_DECIMALS = 4, 8


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: int
    lowest: float
    highest: float
    default: float
    address: int = 0  # in a stream's state

    @property
    def key(self) -> int:
        """Projects store it with automation and with saved values, so it can never change.

        VST3 leaves a plug-in 31 bits. Zero is the bypass switch.
        """
        if self.kind == knobs.BYPASS:
            return 0
        digest = hashlib.sha256(self.name.encode(errors="replace")).digest()
        return int.from_bytes(digest[:4]) >> 1 or 1

    @property
    def whole(self) -> bool:
        return self.kind >= knobs.INT32

    @property
    def decimals(self) -> int:
        whole_digits = math.floor(math.log10(self.highest - self.lowest)) + 1
        return 0 if self.whole else min(max(_SHOWN_DIGITS - whole_digits, 0), _MOST_DECIMALS)


def parameters_of(artifact: Artifact, ranges: Ranges) -> list[Parameter]:
    """One for each element of each knob, in the order of the inputs, and then the bypass switch."""
    ports = {port.name: port for port in artifact.inputs if not port.frames}
    turned = {name: port for name, port in ports.items() if _can_turn(port)}
    if not isinstance(ranges, Mapping):
        raise UsageError(f'ranges= takes a dict by name, such as {{"gain": (0, 2)}}, not {ranges!r}')
    for name in ranges:
        if name not in turned:
            known = ", ".join(map(repr, turned)) or "none"
            raise UsageError(
                f"ranges= names {name!r}, which is not a knob that a host can turn; it has {known}"
            )
    for name, port in ports.items():
        if name not in turned and port.nbytes and not port.has_initial:
            raise UsageError(
                f"input {name!r} is {port.dtype}{list(port.shape)}, which a host has no control for; "
                f"give it a value with initial= (--initial {name}=FILE.npy)"
            )
    found = [each for name, port in turned.items() for each in _elements(artifact, port, ranges.get(name))]
    by_key: dict[int, Parameter] = {}
    for parameter in found:
        if (other := by_key.setdefault(parameter.key, parameter)) is not parameter:
            raise UsageError(
                f"a host could not tell {other.name!r} from {parameter.name!r}; rename one of them"
            )
    return [*found, Parameter("Bypass", knobs.BYPASS, 0, 1, 0)]


def _can_turn(port: Port) -> bool:
    return port.dtype.name in _KINDS and 0 < math.prod(port.shape) <= _MOST_ELEMENTS


def _elements(artifact: Artifact, port: Port, given: Sequence[float] | None) -> list[Parameter]:
    values = [float(value) for value in artifact.initial_value(port).flat]
    lowest, highest = _checked(port, _usual_range(port, values) if given is None else given)
    if port.has_initial and not all(_within(port, value, lowest, highest) for value in values):
        start = ", ".join(f"{value:g}" for value in values)
        raise UsageError(
            f"knob {port.name!r} starts at {start}, outside its range of {lowest:g} to {highest:g}; "
            "change initial= or ranges="
        )
    return [
        Parameter(
            port.name if len(values) == 1 else f"{port.name} {index + 1}",
            _KINDS[port.dtype.name],
            lowest,
            highest,
            min(max(value, lowest), highest),
            port.address + index * port.dtype.itemsize,
        )
        for index, value in enumerate(values)
    ]


def _within(port: Port, value: float, lowest: float, highest: float) -> bool:
    """As the knob holds numbers: a float32 that starts at 0.1 lies within a range that ends at 0.1."""
    low, high = np.array([lowest, highest], port.dtype).tolist()
    return low <= value <= high


def _usual_range(port: Port, values: list[float]) -> tuple[float, float]:
    """From 0 to 1, or to twice a starting value that is not inside that. A start at 100 is the top of a scale."""
    if port.indices:
        return min(0, *values), max(port.indices - 1, 1)
    if port.dtype == bool:
        return 0, 1
    top = max(values)
    return min(0, 2 * min(values)), 1 if top < 1 else top if top == 100 else 2 * top


def _checked(port: Port, bounds: object) -> tuple[float, float]:
    pair = list(bounds) if isinstance(bounds, Sequence | np.ndarray) else []
    if len(pair) == 2 and all(isinstance(bound, numbers.Real) for bound in pair):
        lowest, highest = map(float, pair)
        least, most = (
            (-port.indices, max(port.indices - 1, 1)) if port.indices else (-_LARGEST_BOUND, _LARGEST_BOUND)
        )
        least, most = (0, 1) if port.dtype == bool else (least, most)
        if least <= lowest < highest <= most and (port.dtype.kind == "f" or lowest % 1 == highest % 1 == 0):
            return lowest, highest
        kind = "numbers" if port.dtype.kind == "f" else "whole numbers"
        raise UsageError(
            f"knob {port.name!r} cannot go from {lowest:g} to {highest:g}: "
            f"give ranges= two {kind} from {least:g} to {most:g}, the lower first"
        )
    raise UsageError(
        f"ranges[{port.name!r}] takes the lowest and the highest value, as in (0, 2), not {bounds!r}"
    )
