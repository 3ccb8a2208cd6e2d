"""The options of `load` as data: merging them, and spelling them for Python and for the command line."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pulsejit.errors import UsageError

Options = dict[str, Any]  # by name; `compiler/options.py` checks the kind of each value
NO_STATE = "none"  # how the command line spells state={}
_MOST_SPELLED = 16  # elements of an array that is printed as a flag


def merged(defaults: Options, given: Options) -> Options:
    """`given` wins. Options that are dicts are merged entry by entry."""
    options = {**defaults, **given}
    for name in defaults.keys() & given.keys():
        if isinstance(given[name], Mapping):
            options[name] = {**defaults[name], **given[name]}
    return options


def as_data(value: Any) -> Any:
    """An option's value in dicts, tuples, numbers and text alone, so that the cache gives it back unchanged."""
    if isinstance(value, Mapping):
        return {name: as_data(item) for name, item in value.items()}
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return tuple(map(as_data, value))
    return value if value is None or isinstance(value, int | float | str) else str(value)


def as_flags(options: Options) -> str:
    """Flags that can be pasted into a shell. A long array stands as the name of a file that would hold it."""
    words = []
    for name, value in as_data(options).items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{flag[2:]}")
        elif not isinstance(value, dict):
            words += [flag, _spelled(value)]
        elif name in ("shapes", "constants", "initial"):  # their values hold commas, so each takes a flag
            for port, item in value.items():
                short = name == "shapes" or np.size(item) <= _MOST_SPELLED
                words += [flag, f"{port}={_spelled(item) if short else 'VALUES.npy'}"]
        elif value or name == "state":
            words += [flag, ",".join(f"{port}={item}" for port, item in value.items()) or NO_STATE]
    return shlex.join(words)


def assuming(assumed: Options) -> str:
    """What users are told. A long starting value is found again if its flag is left out, so it is only named."""
    initial = assumed.get("initial", {})
    long = [name for name, value in initial.items() if np.size(value) > _MOST_SPELLED]
    flags = as_flags({**assumed, "initial": {name: initial[name] for name in initial if name not in long}})
    return f"assuming {flags}" + (f" (and the file's starting value of {', '.join(long)})" if long else "")


def _spelled(value: object) -> str:
    if not isinstance(value, tuple):
        return str(value)
    items = (item for item in value if item is not None)
    return ",".join(f"[{_spelled(item)}]" if isinstance(item, tuple) else str(item) for item in items)


def spelled_both_ways(options: Options) -> str:
    """Two indented lines: as flags, and as keyword arguments."""
    arguments = ", ".join(f"{name}={value!r}" for name, value in as_data(options).items())
    return f"  {as_flags(options)}\n      in Python: {arguments}"


def undecided(question: str, readings: Sequence[Options]) -> UsageError:
    """The refusal of a model that can be read in several ways."""
    return UsageError(
        "\n".join([f"{question} Give the one that is right:", *map(spelled_both_ways, readings)])
    )
