"""What one element of a tensor is, as a function of its place in a loop nest.

An expression is a tree whose leaves read memory. While a plan is being made they are Loads, which name a buffer.
In a finished kernel they are Accesses, which name one of its pointers, so that equal kernels can share their code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Generic, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.passes.narrow.packed import Packing

DOTS = {f"dot_{packing}": packing for packing in Packing}  # the functions that multiply two words
PACKS = {f"pack_{packing}": packing for packing in Packing}  # and those that make them


@dataclass(eq=False)
class Buffer:
    """Memory in a stream's state or, with `data`, in the weights. Only scratch is reused."""

    dtype: np.dtype
    size: int  # in elements
    scratch: bool = False
    data: np.ndarray | None = field(default=None, repr=False)  # flat
    address: int = -1  # in bytes, once planned
    serial: int = field(default_factory=count().__next__)  # an order that is the same in every process

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class LoopIndex:
    """One of the numbers that the kernel of an enclosing Loop hands to its body."""

    depth: int  # how many loops enclose that one
    number: int = 0


@dataclass(frozen=True)
class RingPlace:
    """The frame `kernel(step, *arguments)`, for a kernel of `pulsejit_kernels.ring`."""

    kernel: Callable[..., int]
    arguments: tuple[int, ...]


@dataclass(frozen=True)
class Shift:
    """A move of `frame * stride` elements, where the frame is known only as the step runs."""

    frame: LoopIndex | RingPlace
    stride: int


@dataclass(frozen=True)
class Load:
    """buffer[offset + shifts + sum(index * stride)], with a stride for each axis of the nest."""

    buffer: Buffer
    dtype: np.dtype
    offset: int
    strides: tuple[int, ...]
    depth: tuple[int, ...] = ()  # strides along the axes that an enclosing Fold runs over
    shifts: tuple[Shift, ...] = ()

    @property
    def packable(self) -> bool:
        """Constants are copied into the order of their use, so their strides cost nothing."""
        return self.buffer.data is not None and not self.shifts

    def stride(self, axis: int | None) -> int:
        return 0 if axis is None else self.strides[axis]

    def shifted(self, frame: LoopIndex | RingPlace, stride: int) -> Load:
        return replace(self, shifts=(*self.shifts, Shift(frame, stride))) if stride else self


@dataclass(frozen=True)
class Access:
    """A Load as a kernel sees it: a pointer argument, and strides in elements."""

    pointer: int  # which of the kernel's
    dtype: np.dtype
    by_loop: tuple[int, ...]  # for each loop over tiles
    by_depth: tuple[int, ...]  # inside a Fold: for each of its loops, and then from one chain to the next
    by_row: int  # within a tile
    by_element: int


Leaf = TypeVar("Leaf", Load, Access)
NewLeaf = TypeVar("NewLeaf", Load, Access)


@dataclass(frozen=True)
class Literal:
    bits: bytes  # so that NaN equals itself, and 0.0 differs from -0.0
    dtype: np.dtype

    @property
    def value(self) -> float:
        return np.frombuffer(self.bits, self.dtype)[0].item()


@dataclass(frozen=True, eq=False)
class Apply(Generic[Leaf]):
    """A pointwise function, "cast", or one of `DOTS` and `PACKS`. `apply` makes equal ones the same object."""

    function: str
    dtype: np.dtype
    operands: tuple[Expression[Leaf], ...]


@dataclass(frozen=True)
class Lookup(Generic[Leaf]):
    """`table`, moved by `stride` times a computed index.

    The index is clamped to `extent`, which keeps the read safe. Reporting a bad one is the job of CheckIndices.
    """

    table: Leaf
    index: Expression[Leaf]
    stride: int
    extent: int

    @property
    def dtype(self) -> np.dtype:
        return self.table.dtype


@dataclass(frozen=True)
class Fold(Generic[Leaf]):
    """`operand` combined by `function` over further axes. A nest computes one Fold at most."""

    function: str
    extents: tuple[int, ...]
    operand: Expression[Leaf]
    neutral: Literal

    @property
    def dtype(self) -> np.dtype:
        return self.neutral.dtype

    @property
    def scale(self) -> Leaf | None:
        """If the operand is `float32(dot of words) * scale`. It does not vary along the innermost axis."""
        match self.operand:
            case Apply("mul", _, (Apply("cast", _, (Apply(function),)), Load() | Access() as scale)):
                return scale if function in DOTS else None  # type: ignore[return-value]
        return None

    @property
    def term(self) -> Expression[Leaf]:
        """The operand, before any `scale`."""
        return self.operand.operands[0].operands[0] if self.scale else self.operand  # type: ignore[union-attr]

    @property
    def packing(self) -> Packing | None:
        """Of the words that it multiplies, if it does."""
        return DOTS.get(self.term.function) if isinstance(self.term, Apply) else None

    @cached_property
    def sides(self) -> tuple[Leaf, ...]:
        """The two factors of a sum of products of float32 or of words, which the contraction kernel takes."""
        term = self.term
        if self.function != "add" or not isinstance(term, Apply):
            return ()
        is_product = self.packing or (term.function == "mul" and self.dtype == np.float32)
        sides = tuple(side for side in term.operands if isinstance(side, Load | Access))
        return sides if is_product and len(sides) == 2 else ()


Expression: TypeAlias = Leaf | Literal | Apply[Leaf] | Lookup[Leaf] | Fold[Leaf]
_APPLIED: WeakValueDictionary[object, Apply] = WeakValueDictionary()


def literal(value: float | np.generic, dtype: np.dtype) -> Literal:
    with np.errstate(all="ignore"):
        return Literal(np.asarray(value).astype(dtype).tobytes(), dtype)


def apply(function: str, dtype: np.dtype, *operands: Expression[Leaf]) -> Apply[Leaf]:
    return _APPLIED.setdefault((function, dtype, operands), Apply(function, dtype, operands))


def parts(roots: Iterable[Expression[Leaf]], folded: bool = True) -> list[Expression[Leaf]]:
    """Every distinct subexpression, operands first; those inside a Fold only if `folded`."""
    found: dict[Expression[Leaf], None] = {}
    for root in roots:
        _gather(root, folded, found)
    return list(found)


def _gather(expression: Expression[Leaf], folded: bool, found: dict[Expression[Leaf], None]) -> None:
    if isinstance(expression, Apply):
        if expression in found:
            return
        for operand in expression.operands:
            _gather(operand, folded, found)
    elif isinstance(expression, Lookup):
        _gather(expression.index, folded, found)
    elif isinstance(expression, Fold) and folded:
        _gather(expression.operand, folded, found)
    found[expression] = None


def loads(roots: Iterable[Expression[Load]]) -> list[Load]:
    found = (part.table if isinstance(part, Lookup) else part for part in parts(roots))
    return [part for part in found if isinstance(part, Load)]


def tables(roots: Iterable[Expression[Load]]) -> set[Buffer]:
    """The buffers that are read at computed indices."""
    return {part.table.buffer for part in parts(roots) if isinstance(part, Lookup)}


def fold_in(roots: Iterable[Expression[Leaf]]) -> Fold[Leaf] | None:
    return next((part for part in parts(roots, folded=False) if isinstance(part, Fold)), None)


def arithmetic(roots: Iterable[Expression[Load]]) -> int:
    """Vector instructions per vector of results, outside any Fold."""
    applied = (part for part in parts(roots, folded=False) if isinstance(part, Apply))
    return sum(FUNCTIONS[part.function].cost if part.function in FUNCTIONS else 1 for part in applied)


def rewritten(
    roots: Iterable[Expression[Load]],
    load: Callable[[Load], Expression[NewLeaf]],
    table: Callable[[Load], NewLeaf],
    fold: Callable[[Fold[Load]], Fold[NewLeaf]] | None = None,
    number: Callable[[Literal], Expression[NewLeaf]] | None = None,
) -> tuple[Expression[NewLeaf], ...]:
    """Replace each Load, each table of a Lookup, and with `number` each Literal. `fold` replaces a Fold as a whole."""
    roots = list(roots)
    new: dict[Expression[Load], Expression[NewLeaf]] = {}
    for part in parts(roots, folded=fold is None):
        match part:
            case Load():
                new[part] = load(part)
            case Literal():
                new[part] = number(part) if number else part
            case Apply():
                new[part] = apply(part.function, part.dtype, *(new[operand] for operand in part.operands))
            case Lookup():
                new[part] = Lookup(table(part.table), new[part.index], part.stride, part.extent)
            case Fold():
                new[part] = (
                    fold(part) if fold else Fold(part.function, part.extents, new[part.operand], part.neutral)
                )
    return tuple(new[root] for root in roots)


def with_loads(root: Expression[Load], change: Callable[[Load], Load]) -> Expression[Load]:
    """The expression with every Load changed, tables included."""
    return change(root) if isinstance(root, Load) else rewritten([root], change, change)[0]
