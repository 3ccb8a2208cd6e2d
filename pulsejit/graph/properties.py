"""What is said of a graph as a whole, by name, as model files store it."""

from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import Any

_FIELDS = ("rate", "settle")


@dataclass(eq=False, repr=False)
class Described:
    """What a graph has besides its nodes and ports."""

    rate: float | None = None  # frames per second of the first streamed input
    settle: int | None = None  # frames of silence that the model hears before each signal
    notes: dict[str, Any] = field(default_factory=dict)  # whatever else a file or a pass has to say

    @property
    def properties(self) -> MutableMapping[str, Any]:
        """The notes, and those of `rate` and `settle` that are set, as one mapping that can be written to."""
        return _Properties(self)

    @properties.setter
    def properties(self, values: MutableMapping[str, Any]) -> None:
        self.notes = dict(values)
        self.rate, self.settle = (self.notes.pop(name, None) for name in _FIELDS)


class _Properties(MutableMapping[str, Any]):
    def __init__(self, owner: Described) -> None:
        self._owner = owner

    def _all(self) -> dict[str, Any]:
        fields = {name: getattr(self._owner, name) for name in _FIELDS}
        return {name: value for name, value in fields.items() if value is not None} | self._owner.notes

    def __getitem__(self, name: str) -> Any:
        return self._all()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._owner.properties = {**self._all(), name: value}

    def __delitem__(self, name: str) -> None:
        values = self._all()
        del values[name]
        self._owner.properties = values

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def __repr__(self) -> str:
        return repr(self._all())
