"""The language in which pointwise functions are written as recipes.

Native code and the ONNX exporter each implement all of it, so one recipe serves both.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from pulsejit.graph.op import DOUBLE, FLOAT
from pulsejit.graph.operators import Operators


@dataclass(frozen=True, eq=False)
class Operand(Operators):
    """A value inside a recipe. It has Python's operators."""

    operations: Operations[Any]  # those that made it
    dtype: np.dtype

    def pointwise(self, function: str, *operands: Self | float) -> Self:
        return self.operations.apply(function, *operands)


V = TypeVar("V", bound=Operand)


class Operations(ABC, Generic[V]):
    """Every entry of `pointwise.FUNCTIONS` is a method too. A number may stand for all but one operand."""

    @abstractmethod
    def apply(self, name: str, *operands: V | float) -> V:
        """An entry of `pointwise.FUNCTIONS`."""

    @abstractmethod
    def constant(self, value: float, dtype: np.dtype) -> V: ...

    @abstractmethod
    def cast(self, x: V, dtype: np.dtype) -> V: ...

    @abstractmethod
    def fma(self, a: V | float, b: V | float, c: V | float) -> V:
        """a * b + c, rounded once where the processor can, and twice elsewhere."""

    @abstractmethod
    def trunc(self, x: V) -> V: ...

    @abstractmethod
    def copysign(self, size: V | float, sign: V) -> V: ...

    @abstractmethod
    def nearest_power(self, x: V, factor: float) -> tuple[V, V]:
        """The whole number n nearest `x * factor`, and 2**n. In float32 that is 0 for -127, and infinite for 128."""

    @abstractmethod
    def frexp(self, x: V) -> tuple[V, V]:
        """A mantissa within a factor of sqrt(2) of one, and its exponent, for a positive, normal number."""

    def __getattr__(self, name: str) -> Callable[..., V]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *operands: self.apply(name, *operands)

    def clamp(self, x: V, low: float, high: float) -> V:
        return self.min(self.max(x, low), high)

    def single(self, x: V) -> V:
        return self.cast(x, FLOAT)

    def double(self, x: V) -> V:
        return self.cast(x, DOUBLE)

    def like(self, x: V | float, model: V) -> V:
        """`x` in the type of `model`."""
        return self.cast(x, model.dtype) if isinstance(x, Operand) else self.constant(x, model.dtype)
