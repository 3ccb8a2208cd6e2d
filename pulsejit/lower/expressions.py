"""What one element of a tensor is, as a function of its place in a loop nest."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from pulsejit.artifact.formula import Formula
from pulsejit.graph.pointwise import FUNCTIONS


@dataclass(eq=False)
class Buffer:
    """Memory in a stream's block or, with `data`, in the weights. Only scratch is reused."""

    dtype: np.dtype
    size: int
    scratch: bool = False
    data: np.ndarray | None = field(default=None, repr=False)  # flat
    address: int = -1  # in bytes, once planned
    serial: int = field(default_factory=count().__next__)  # an order that is the same in every process


@dataclass(frozen=True)
class Load:
    """buffer[offset + shift + sum(index * stride)]. `shift` is a formula of the turn and of loop counters."""

    buffer: Any
    dtype: np.dtype
    offset: int
    strides: tuple[int, ...]
    depth: tuple[int, ...] = ()  # strides along the axes that an enclosing Fold runs over
    shift: Formula = 0

    @property
    def packable(self) -> bool:
        """Constants are copied into the order of their use, so their strides cost nothing."""
        return self.buffer.data is not None and self.shift == 0


@dataclass(frozen=True)
class Literal:
    bits: bytes  # so that NaN equals itself, and 0.0 differs from -0.0
    dtype: np.dtype

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0].item()


@dataclass(frozen=True, eq=False)
class Apply:
    """A pointwise function, or "cast". Equal ones are the same object: make them with `apply`."""

    function: str
    dtype: np.dtype
    operands: tuple[Any, ...]


@dataclass(frozen=True)
class Lookup:
    """`table`, moved by `stride` times a computed index that is kept inside `extent`."""

    table: Load
    index: Any
    stride: int
    extent: int

    @property
    def dtype(self) -> np.dtype:
        return self.table.dtype


@dataclass(frozen=True)
class Fold:
    """`operand` combined by `function` over further axes. A nest computes one Fold at most."""

    function: str
    extents: tuple[int, ...]
    operand: Any
    neutral: Literal

    @property
    def dtype(self) -> np.dtype:
        return self.neutral.dtype

    @property
    def factors(self) -> tuple[Load, Load] | None:
        """The two sides of a float32 sum of products, which the contraction kernel takes."""
        term = self.operand
        if (self.function, self.dtype) == ("add", np.float32) and getattr(term, "function", "") == "mul":
            return term.operands if all(isinstance(side, Load) for side in term.operands) else None
        return None


Expression = Load | Literal | Apply | Lookup | Fold
_APPLIED: WeakValueDictionary[Any, Apply] = WeakValueDictionary()


def literal(value: Any, dtype: np.dtype) -> Literal:
    with np.errstate(all="ignore"):
        return Literal(np.asarray(value).astype(dtype).tobytes(), dtype)


def apply(function: str, dtype: np.dtype, *operands: Expression) -> Apply:
    return _APPLIED.setdefault((function, dtype, operands), Apply(function, dtype, operands))


def parts(roots: Iterable[Expression], folded: bool = True) -> list[Expression]:
    """Every distinct subexpression, operands first; those inside a Fold only if `folded`."""
    found: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        if expression in found:
            return
        if isinstance(expression, Apply):
            for operand in expression.operands:
                visit(operand)
        elif isinstance(expression, Lookup):
            visit(expression.index)
        elif isinstance(expression, Fold) and folded:
            visit(expression.operand)
        found[expression] = None

    for root in roots:
        visit(root)
    return list(found)


def loads(roots: Iterable[Expression], folded: bool = True) -> list[Load]:
    found = (part.table if isinstance(part, Lookup) else part for part in parts(roots, folded))
    return [part for part in found if isinstance(part, Load)]


def fold_in(roots: Iterable[Expression]) -> Fold | None:
    return next((part for part in parts(roots, folded=False) if isinstance(part, Fold)), None)


def arithmetic(roots: Iterable[Expression]) -> int:
    """Vector instructions per vector of results, outside any Fold."""
    applied = (part for part in parts(roots, folded=False) if isinstance(part, Apply))
    return sum(FUNCTIONS[part.function].cost if part.function in FUNCTIONS else 1 for part in applied)


def rewritten(
    roots: Iterable[Expression],
    load: Callable[[Load], Expression],
    table: Callable[[Load], Load] | None = None,
    fold: Callable[[Fold], Expression] | None = None,
) -> list[Any]:
    """Replace each Load; optionally treat the tables of Lookups, and whole Folds, in their own way."""
    roots = list(roots)
    new: dict[Expression, Any] = {}
    for part in parts(roots, folded=fold is None):
        if isinstance(part, Load):
            new[part] = load(part)
        elif isinstance(part, Apply):
            new[part] = apply(part.function, part.dtype, *(new[operand] for operand in part.operands))
        elif isinstance(part, Lookup):
            new[part] = replace(part, table=(table or load)(part.table), index=new[part.index])  # type: ignore[arg-type]
        elif isinstance(part, Fold):
            new[part] = fold(part) if fold else replace(part, operand=new[part.operand])
        else:
            new[part] = part
    return [new[root] for root in roots]


def shifted(load: Load, shift: Formula) -> Load:
    return replace(load, shift=shift if load.shift == 0 else ("+", load.shift, shift))
