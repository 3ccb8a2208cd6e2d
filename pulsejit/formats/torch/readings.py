"""The numbers that Python reads from the signal's data, as with `x.max().item()`.

A graph cannot hold one, so it must be proved to change nothing. A `Reading` stays one through arithmetic, and
it can be printed. Each comparison is a leak with two outcomes, and `capture` traces both. Any other use lets
the number out of sight, and is refused.

A number that follows from the length but has no formula, such as `math.sqrt(T)`, is a `Reading` too.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, cast

import torch

if TYPE_CHECKING:
    from pulsejit.formats.torch.answers import Answers

Source = Literal["data", "length"]


def _following(
    operation: Callable[..., float | bool], reflected: bool = False
) -> Callable[..., Reading | bool]:
    """The method for a Python operator."""

    def method(self: Reading, *others: object) -> Reading | bool:
        if not all(isinstance(other, numbers.Number) for other in others):
            return NotImplemented
        values = [x.value if isinstance(x, Reading) else x for x in (self, *others)]
        has_data = any(isinstance(x, Reading) and x.source == "data" for x in (self, *others))
        result = operation(*(values[::-1] if reflected else values))
        return self.answers.read(result, "data" if has_data else "length")

    return method


def _test(operation: Callable[..., bool]) -> Callable[..., bool]:
    return cast("Callable[..., bool]", _following(operation))


def _both_ways(
    operation: Callable[..., float],
) -> tuple[Callable[..., Reading | bool], Callable[..., Reading | bool]]:
    return _following(operation), _following(operation, reflected=True)


# PyTorch takes a SymFloat wherever it takes a number, and `isinstance` believes `__class__`.
class Reading(torch.SymFloat):
    __class__ = property(lambda self: type(self.value))  # type: ignore[assignment]

    def __init__(self, answers: Answers, value: float, source: Source) -> None:
        self.answers, self.value, self.source = answers, value, source

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __neg__, __abs__, __round__ = _following(operator.neg), _following(abs), _following(round)
    __floor__, __ceil__, __trunc__ = _following(math.floor), _following(math.ceil), _following(math.trunc)
    __eq__, __ne__, __bool__ = _test(operator.eq), _test(operator.ne), _test(bool)
    __lt__, __le__ = _test(operator.lt), _test(operator.le)
    __gt__, __ge__ = _test(operator.gt), _test(operator.ge)

    def plain(self) -> float:
        """The value, of which the trace then loses sight."""
        return self.answers.let_out(self.value) if self.source == "data" else self.answers.freeze(self.value)

    def __float__(self) -> float:
        return float(self.plain())

    def __int__(self) -> int:
        return int(self.plain())

    __index__ = __int__

    def __hash__(self) -> int:
        return hash(self.plain())

    def is_integer(self) -> bool:
        return bool(self % 1 == 0)

    def __format__(self, specification: str) -> str:
        return format(self.answers.as_text(self.value, self.source), specification)

    def __repr__(self) -> str:
        return repr(self.answers.as_text(self.value, self.source))
