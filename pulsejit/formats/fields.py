"""Checked access to a model's JSON. Every error gives the path to the value at fault."""

import json
import os
import reprlib
from collections.abc import Callable, Collection
from typing import Any, NoReturn, TypeVar

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.contents import read_bytes, require_short

_REQUIRED = object()
_LARGEST_SIZE = 1 << 24
_Item = TypeVar("_Item")


class Fields:
    """A JSON value, of any type, and its place. An object remembers which of its keys were asked for."""

    def __init__(self, value: Any, place: str = "") -> None:
        self.value, self.place = value, place
        self._asked: set[str] = set()
        limits.require(f"the nesting of {place}", place.count("config"), limits.NESTING)

    def refuse(self, cause: str) -> NoReturn:
        raise ModelError(f"{self.place or 'the top level'}: {cause}")

    def _expect(self, holds: bool, what: str) -> Any:
        if not holds:
            self.refuse(f"expected {what}, found {reprlib.repr(self.value)}")
        return self.value

    def has(self, key: str) -> bool:
        """Whether the key is there and not null."""
        self._asked.add(key)
        return self._expect(isinstance(self.value, dict), "an object").get(key) is not None

    def get(self, key: str, default: object = _REQUIRED) -> "Fields":
        if not self.has(key) and default is _REQUIRED:
            self.refuse(f"{key!r} is missing")
        return Fields(self.value[key] if self.has(key) else default, f"{self.place}.{key}".lstrip("."))

    def finish(self) -> None:
        """Refuse any key that nobody asked for, unless it is null or switched off."""
        for key, value in self.value.items():
            idle = value is None or (isinstance(value, dict) and value.get("active") is False)
            if not (idle or key in self._asked):
                self.refuse(f"the option {reprlib.repr(key)} is not supported")

    def items(self) -> list["Fields"]:
        self._expect(isinstance(self.value, list) and len(self.value) > 0, "a list that is not empty")
        return [Fields(item, f"{self.place}[{index}]") for index, item in enumerate(self.value)]

    def each(self, count: int, convert: Callable[["Fields"], _Item]) -> list[_Item]:
        """A list of `count` values, or one value that stands for all of them."""
        if not isinstance(self.value, list):
            return [convert(self)] * count
        self._expect(len(self.value) == count, f"{count} values")
        return [convert(item) for item in self.items()]

    def size(self) -> int:
        whole = type(self.value) in (int, float) and 0 < self.value <= _LARGEST_SIZE and self.value % 1 == 0
        return int(self._expect(whole, f"an integer from 1 to {_LARGEST_SIZE:,}"))

    def number(self) -> float:
        return float(self._expect(_is_number(self.value), "a finite number"))

    def array(self, *shape: int) -> np.ndarray:
        """Nested lists of numbers, which must have this shape."""
        count, *inner = shape
        self._expect(isinstance(self.value, list) and len(self.value) == count, f"a list of {count}")
        if inner:
            return np.stack([item.array(*inner) for item in self.items()])
        for index, value in enumerate(self.value):
            if not _is_number(value):
                Fields(value, f"{self.place}[{index}]").number()
        return np.array(self.value, np.float32)

    def flag(self) -> bool:
        return self._expect(isinstance(self.value, bool), "true or false")

    def choice(self, names: Collection[str]) -> str:
        if self._expect(isinstance(self.value, str), "a name") not in names:
            self.refuse(f"{reprlib.repr(self.value)} is not supported; these are: {', '.join(names)}")
        return self.value

    def require(self, expected: int, why: str) -> None:
        if self.size() != expected:
            self.refuse(f"it is {self.value}, but must be {expected}: {why}")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 3.4e38


def read_json(path: str | os.PathLike[str]) -> Fields:
    text = read_bytes(path)
    require_short(text)
    try:
        return Fields(json.loads(text))
    except json.JSONDecodeError as error:
        raise ModelError(f"line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise ModelError(f"not JSON: {error}") from error
