"""One call of a PyTorch function as a rule sees it, and the tables of rules.

Rules take the arguments of PyTorch's own function, under its names. There are three kinds:

    @rule       gets a `Call`, then wires in place of tensors, and wires the op into the graph.
    @composite  gets tensors, and is written in simpler PyTorch ops, which are traced in turn.
    @on_complex is a composite that takes over when an argument or the result is complex.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from pulsejit.errors import ModelError
from pulsejit.formats.torch.answers import Answers
from pulsejit.formats.torch.lengths import Number, Quantity
from pulsejit.graph import Graph, Wire, dims, exact
from pulsejit.graph.builder import axis_of
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import DTYPES

Axes = int | Sequence[int] | None
# What a rule gets for a tensor or a number, and for sizes, which PyTorch takes one by one or in a sequence.
Operand: TypeAlias = Wire | Number
Sizes: TypeAlias = Operand | Sequence[Operand]
# What a composite gets in their place. To it, as to the module, a `Length` is an `int`.
Numeric: TypeAlias = Tensor | float
Counts: TypeAlias = int | Sequence[int]
Rule: TypeAlias = Callable[..., Any]  # each has the arguments and the results of its own op
_Item = TypeVar("_Item")
_Function = TypeVar("_Function", bound=Callable[..., object])

RULES: dict[str, Rule] = {}
COMPOSITES: dict[str, Rule] = {}
ON_COMPLEX: dict[str, Rule] = {}
LINEAR: set[str] = set()  # the rules that serve for complex tensors too, one part at a time


def _registering(table: dict[str, Rule]) -> Callable[[str], Callable[[_Function], _Function]]:
    def decorator(names: str) -> Callable[[_Function], _Function]:
        def register(function: _Function) -> _Function:
            table.update(dict.fromkeys(names.split(), function))
            return function

        return register

    return decorator


rule, composite, on_complex = map(_registering, (RULES, COMPOSITES, ON_COMPLEX))


def linear_rule(names: str) -> Callable[[_Function], _Function]:
    LINEAR.update(names.split())
    return rule(names)


def dtype_of(dtype: torch.dtype) -> np.dtype:
    """The type of a tensor's wire, or of the two wires of a complex one."""
    name = str(dtype.to_real()).removeprefix("torch.")
    if name not in map(str, DTYPES):
        raise ModelError(f"tensors of {dtype} are not supported: convert the module with .float()")
    return np.dtype(name)


@dataclass(frozen=True)
class Call:
    name: str
    graph: Graph
    answers: Answers
    numbers: dict[Wire, Number]  # the tensors of one element that were computed from the length
    result: Any  # what PyTorch gave, which shows the types and the fixed extents

    @property
    def dtype(self) -> np.dtype:
        first = self.result if isinstance(self.result, Tensor) else self.result[0]
        return dtype_of(first.dtype)

    def wire(self, value: Operand, dtype: np.dtype | None = None) -> Wire:
        """A tensor or a number as a wire of `dtype`, by default the result's."""
        graph, dtype = self.graph, self.dtype if dtype is None else dtype
        if isinstance(value, Quantity):
            above, below = (graph.cast(graph.dim_value(d), dtype) for d in exact.fraction(value.formula))
            return above if isinstance(value, int) else above / below
        return graph.cast(value, dtype) if isinstance(value, Wire) else graph.const(value, dtype)

    def number(self, value: Operand) -> Any:
        """An argument that may depend on the length but not on the data, as a Python number or a quantity."""
        if not isinstance(value, Wire):
            return value.item() if isinstance(value, np.generic) else value
        if value in self.numbers:
            return self.numbers[value]
        if value.value is None or value.value.size != 1:
            raise ModelError(
                f"a size or a setting of {self.name} is computed from a tensor's data, but must be fixed"
            )
        return value.value.item()

    def dim(self, value: Operand) -> Dim:
        number = self.number(value)
        return dims.dim(number.formula if isinstance(number, Quantity) else int(number))

    def fixed(self, value: Operand) -> Any:
        """A setting that may not depend even on the length."""
        number = self.number(value)
        if isinstance(number, Quantity):
            raise ModelError(
                f"a setting of {self.name} grows with the signal (it is {number} for the example), but must be fixed"
            )
        return number

    def shape(self, sizes: Sequence[Sizes]) -> list[Dim]:
        items: list[Operand] = listed(sizes)
        return [*map(self.dim, items)]

    def extent(self, x: Wire, axis: int) -> int:
        """As a Python `int` or a `Length`, for arithmetic whose comparisons are recorded."""
        return self.answers.extent(x.shape[axis])


def listed(arguments: Sequence[_Item | Sequence[_Item]]) -> list[_Item]:
    """The items of `f(1, 2)` or of `f((1, 2))`."""
    is_packed = len(arguments) == 1 and isinstance(arguments[0], Sequence)
    return list(cast("Sequence[_Item]", arguments[0] if is_packed else arguments))


def axes_of(dim: Axes, rank: int) -> list[int]:
    """The axes that a `dim` argument names; all of them if it names none."""
    return (
        [axis_of(axis, rank) for axis in listed([dim])]
        if dim not in (None, (), []) and rank
        else [*range(rank)]
    )


def per_axis(setting: _Item | Sequence[_Item], count: int) -> list[_Item]:
    """A setting such as `stride=2` or `stride=(2, 1)`, for each of `count` axes."""
    items = listed([setting])
    return items * count if len(items) == 1 else items
