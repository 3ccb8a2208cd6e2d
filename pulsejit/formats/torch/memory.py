"""What each tensor of a running module stands for in the graph.

A wire never changes, but PyTorch writes in place, and a write shows in every view of the same storage.
So each storage counts the writes to it, and a tensor's meaning is good only for the count that it was given at.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from pulsejit.errors import ModelError
from pulsejit.graph import Wire


@dataclass(frozen=True)
class Parts:
    """A complex tensor."""

    real: Wire
    imag: Wire


Value: TypeAlias = Wire | Parts
# An op that cannot be captured is a fault only if an output needs it, so its error stands in for its result.
Meaning: TypeAlias = Value | ModelError


@dataclass(frozen=True)
class View:
    """How a tensor that shares its storage was made."""

    parent: Tensor
    remake: Callable[[], Tensor]
    index: object = None  # if it is `parent[index]`, so that a write can be passed on to the parent


class Memory:
    """A tensor that it does not know is a constant: nothing that the signal feeds went into it."""

    def __init__(self) -> None:
        self._meanings = WeakIdKeyDictionary()  # by tensor: a meaning, and the count of writes that it is for
        self._writes = WeakIdKeyDictionary()  # by storage
        self.views = WeakIdKeyDictionary()

    def knows(self, tensor: Tensor) -> bool:
        return tensor in self._meanings or self._count(tensor) > 0

    def bind(self, tensor: Tensor, meaning: Meaning) -> None:
        self._meanings[tensor] = meaning, self._count(tensor)

    def note_write(self, tensor: Tensor) -> None:
        self._writes[tensor.untyped_storage()] = self._count(tensor) + 1

    def meaning(self, tensor: Tensor) -> Meaning | None:
        """None if the tensor has since been written to through another one."""
        meaning, count = self._meanings.get(tensor, (None, 0))
        return meaning if count == self._count(tensor) else None

    def _count(self, tensor: Tensor) -> int:
        return self._writes.get(tensor.untyped_storage(), 0) if tensor.layout is torch.strided else 0
