"""What each tensor of a running module stands for in the graph.

A wire never changes, but PyTorch writes in place, and a write shows in every view of the same storage.
So each storage counts the writes to it, and a tensor's meaning is good only for the count that it was given at.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from pulsejit.errors import ModelError
from pulsejit.formats.torch.spelling import Arguments
from pulsejit.graph import Wire


@dataclass(frozen=True)
class Parts:
    """A complex tensor."""

    real: Wire
    imag: Wire


Value: TypeAlias = Wire | Parts
# An op that cannot be captured is a fault only if an output needs it, so its error stands in for its result.
Meaning: TypeAlias = Value | ModelError


def each_part(function: Callable[..., Wire], x: Value, *arguments: object) -> Value:
    """`function` of a real tensor, or of both parts of a complex one."""
    if isinstance(x, Parts):
        return Parts(function(x.real, *arguments), function(x.imag, *arguments))
    return function(x, *arguments)


@dataclass(frozen=True)
class View:
    """How a tensor that shares its storage was made."""

    parent: Tensor
    remake: Callable[[], Tensor]
    op: str
    settings: Arguments  # the arguments after the parent


def share_storage(a: Tensor, b: Tensor) -> bool:
    return a.layout is b.layout is torch.strided and a.untyped_storage() is b.untyped_storage()


def _layout(tensor: Tensor) -> object:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


@dataclass
class _Storage:
    """One that the signal has gone into."""

    writes: int = 0
    # `Variable(x)` makes a second tensor with no call that the tracer sees. It is known by its layout.
    by_layout: dict[object, tuple[Meaning, int]] = field(default_factory=dict)


class Memory:
    """A tensor that it does not know is a constant: nothing that the signal feeds went into it."""

    def __init__(self) -> None:
        self._meanings = WeakIdKeyDictionary()  # by tensor: a meaning, and the count of writes that it is for
        self._storages = WeakIdKeyDictionary()
        self.views = WeakIdKeyDictionary()

    def knows(self, tensor: Tensor) -> bool:
        return tensor in self._meanings or self._storage(tensor) is not None

    def bind(self, tensor: Tensor, meaning: Meaning, is_new: bool = False) -> None:
        """`is_new` says that the tensor is no view, of a constant or of anything else."""
        if is_new:
            self._storages[tensor.untyped_storage()] = _Storage()
        storage = self._storage(tensor) or _Storage()
        self._meanings[tensor] = storage.by_layout[_layout(tensor)] = meaning, storage.writes

    def note_write(self, tensor: Tensor) -> None:
        self._storages.setdefault(tensor.untyped_storage(), _Storage()).writes += 1

    def meaning(self, tensor: Tensor) -> Meaning | None:
        """None if the tensor has since been written to through another one."""
        storage = self._storage(tensor) or _Storage()
        meaning, writes = self._meanings.get(tensor) or storage.by_layout.get(_layout(tensor), (None, 0))
        return meaning if writes == storage.writes else None

    def _storage(self, tensor: Tensor) -> _Storage | None:
        return self._storages.get(tensor.untyped_storage()) if tensor.layout is torch.strided else None
