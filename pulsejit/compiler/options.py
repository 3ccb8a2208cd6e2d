"""Checking the options of `compile` and `load`, as far as that needs no model."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from pulsejit import limits
from pulsejit.errors import UsageError

_KINDS: dict[str, Any] = {
    **dict.fromkeys(("shapes", "dims", "constants", "state", "axes", "context"), (Mapping, "a dict by name")),
    **dict.fromkeys(("inputs", "outputs"), (list | tuple, "a list of names")),
    "rate": (numbers.Real, "a number"),
    "settle": (numbers.Integral, "an integer"),
}


def count(name: str, value: Any, most: int, least: int = 1) -> Any:
    """An integer option, which may be None."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise UsageError(f"{name}={value!r} is not an integer of {least} or more")
    if int(value) > most:
        raise UsageError(f"{name}={value} is past the limit of {most:,}")
    return int(value)


def require_rate(name: str, rate: Any) -> None:
    if rate is not None and not (isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf):
        raise UsageError(f"{name}={rate!r} is not a positive number of frames per second")


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """The graph's options, less those that are None."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in _KINDS:
            raise UsageError(f"there is no option {name}=; the graph's options are {', '.join(_KINDS)}")
        kind, description = _KINDS[name]
        named = not isinstance(value, Mapping | Sequence) or all(isinstance(key, str) for key in value)
        if not isinstance(value, kind) or not named:
            raise UsageError(f"{name}= takes {description}, not {value!r}")
    require_rate("rate", given.get("rate"))
    count("settle", given.get("settle"), limits.SETTLE, 0)
    for name, least in (("dims", 0), ("context", 0), ("axes", -limits.RANK)):
        for key, value in given.get(name, {}).items():
            count(f"{name}[{key!r}]", "None" if value is None else value, 1 << 31, least)
    if not all(isinstance(name, str) for name in given.get("state", {}).values()):
        raise UsageError("state= maps the name of each input to the name of an output")
    if "state" not in given and ("axes" in given or "context" in given):
        raise UsageError(
            "axes= and context= describe a model streamed by hand: give state= too, even if empty"
        )
    return given
