"""Checking the options of `compile` and `load`, as far as that needs no model."""

import math
import numbers
import os
from collections.abc import Mapping, Sequence
from types import UnionType

from pulsejit import limits
from pulsejit.errors import UsageError
from pulsejit.inference.options import Options

BY_NAME = (
    "shapes",
    "dims",
    "constants",
    "initial",
    "state",
    "axes",
    "context",
    "advance",
    "counters",
    "masks",
)
KINDS: dict[str, tuple[type | UnionType, str]] = {
    **dict.fromkeys(BY_NAME, (Mapping, "a dict by name")),
    **dict.fromkeys(("inputs", "outputs"), (list | tuple, "a list of names")),
    **dict.fromkeys(("rate", "attenuation_limit", "post_filter", "slim"), (numbers.Real, "a number")),
    **dict.fromkeys(("infer", "front_end", "knobs"), (bool, "True or False")),
    "settle": (numbers.Integral, "an integer"),
    "stft": (list | tuple, "(size, hop, window, gives), of which the last two may be left out"),
    "signature": (str, "the name of a signature"),
    "second_stage": (str | os.PathLike, "the name of a file beside the model"),
}
_LEAST_ENTRIES = {"dims": 0, "context": 0, "advance": 1, "counters": 0, "masks": 1, "axes": -limits.RANK}


def count(name: str, value: object, most: int, least: int = 1) -> int | None:
    """An integer option, which may be None."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name}={value!r} is not an integer of {least} or more")
    if int(value) > most:
        raise UsageError(f"{name}={value} is past the limit of {most:,}")
    return int(value)


def require_rate(name: str, rate: object) -> None:
    if rate is not None and not (isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf):
        raise UsageError(f"{name}={rate!r} is not a positive number of frames per second")


def checked(options: Mapping[str, object]) -> Options:
    """The graph's options, less those that are None."""
    given: Options = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in KINDS:
            raise UsageError(f"there is no option {name}=; the graph's options are {', '.join(KINDS)}")
        kind, description = KINDS[name]
        if name == "stft":
            fits = isinstance(value, Sequence) and 2 <= len(value) <= 4
        else:
            fits = not isinstance(value, Mapping | Sequence) or all(isinstance(key, str) for key in value)
        if not isinstance(value, kind) or not fits:
            raise UsageError(f"{name}= takes {description}, not {value!r}")
    require_rate("rate", given.get("rate"))
    count("settle", given.get("settle"), limits.SETTLE, 0)
    for name, least in _LEAST_ENTRIES.items():
        for key, value in given.get(name, {}).items():
            count(f"{name}[{key!r}]", "None" if value is None else value, 1 << 31, least)
    for part, value in zip(("size", "hop"), given.get("stft", ())):
        count(f"the {part} of stft", "None" if value is None else value, limits.SETTLE)
    if not all(isinstance(name, str) for name in given.get("state", {}).values()):
        raise UsageError("state= maps the name of each input to the name of an output")
    if "second_stage" in given:
        given["second_stage"] = os.fspath(given["second_stage"])
        if "stft" not in given and not given.get("front_end"):
            raise UsageError("second_stage= follows an inverse FFT, so it needs stft=")
    return given
