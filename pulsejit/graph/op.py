"""What every op provides, and the facts that it infers."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.dims import Dim

FLOAT, DOUBLE, INT, BOOL = map(np.dtype, ("float32", "float64", "int64", "bool"))
_INTEGERS = (np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = frozenset({FLOAT, DOUBLE, BOOL, *_INTEGERS})
ABSURD_EXTENT = 1 << 40

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Fact:
    """What is known of a wire before it runs. `value` is set on constants only."""

    dtype: np.dtype
    shape: tuple[Dim, ...]
    value: np.ndarray | None = field(default=None, compare=False)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def concrete(self) -> bool:
        return all(isinstance(extent, int) for extent in self.shape)

    def axis_with(self, symbol: str) -> int | None:
        """The first axis whose extent depends on `symbol`."""
        return next((axis for axis, extent in enumerate(self.shape) if symbol in dims.symbols(extent)), None)

    def spliced(self, axis: int, count: int, *extents: Dim) -> Fact:
        """The fact with `count` axes from `axis` on replaced by `extents`."""
        if not 0 <= axis <= axis + count <= self.rank:
            raise ModelError(f"axis {axis} is out of range for {self}")
        return Fact(self.dtype, (*self.shape[:axis], *map(dims.dim, extents), *self.shape[axis + count :]))

    def __str__(self) -> str:
        kind = "bool" if self.dtype == BOOL else f"{self.dtype.kind}{self.dtype.itemsize * 8}"
        return f"{kind}[{','.join(str(extent).replace(' ', '') for extent in self.shape)}]"


Labels = tuple[int | None, ...]


class Axes(NamedTuple):
    """Einsum-style labels. Along a label that reaches an output, the op treats each index alone."""

    inputs: tuple[Labels, ...]
    outputs: tuple[Labels, ...]


def aligned_axes(facts: Sequence[Fact], shape: Sequence[Dim]) -> tuple[Labels, ...]:
    """Label each axis by its position, except where it is broadcast to `shape`."""
    return tuple(
        tuple(
            None if extent == 1 != full else axis for axis, (extent, full) in enumerate(zip(f.shape, shape))
        )
        for f in facts
    )


def common_extent(extents: Sequence[Dim], broadcast: bool = True) -> Dim:
    """The extent that all operands share. Formulas that only sometimes agree are checked when run."""
    first, *others = [extent for extent in extents if extent != 1 or not broadcast] or [1]
    for other in others:
        if other != first and not dims.may_match(first, other):
            symbolic = dims.symbols(first, other)
            remedy = "; bind symbols with dims= or rename them with shapes=" if symbolic else ""
            raise ModelError(f"extents {first} and {other} do not match{remedy}")
    return first


@dataclass(frozen=True)
class Op:
    """An immutable operation: its facts, its NumPy reference and its axes, in one place.

    Axes in fields are non-negative. Ops with several outputs return tuples from `infer` and `evaluate`.
    """

    stateful: ClassVar[bool] = False

    def infer(self, *facts: Any) -> Any:
        raise NotImplementedError

    def evaluate(self, *arrays: Any) -> Any:
        """The reference result. Fields hold no symbols by now."""
        raise ModelError(f"{type(self).__name__} exists only in a stream: compile the graph to run it")

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        return Axes(*(tuple((None,) * fact.rank for fact in facts) for facts in (inputs, outputs)))

    def batched(self) -> Op | None:
        """The same op for operands that all have one more, leading, axis; None if there is none."""
        return None

    def symbols(self) -> set[str]:
        return dims.symbols(*(d for value in self._fields().values() for d in _symbolic(value)))

    def substitute(self, values: Mapping[str, Dim]) -> Self:
        def bound(value: Any) -> Any:
            return tuple(map(bound, value)) if isinstance(value, tuple) else dims.substitute(value, values)

        changes = {name: bound(value) for name, value in self._fields().items() if _symbolic(value)}
        return dataclasses.replace(self, **changes) if changes else self

    def _fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in _field_names(type(self))}  # type: ignore[arg-type]

    def __str__(self) -> str:
        defaults = {f.name: f.default for f in dataclasses.fields(self) if f.repr}
        listed = ", ".join(
            f"{name}={value}"
            for name, value in self._fields().items()
            if name in defaults and not isinstance(value, np.ndarray) and value != defaults[name]
        )
        return f"{type(self).__name__}({listed})" if listed else type(self).__name__


@cache
def _field_names(kind: type[Op]) -> tuple[str, ...]:
    return tuple(f.name for f in dataclasses.fields(kind))


def as_tuple(result: _Result | Sequence[_Result]) -> tuple[_Result, ...]:
    """One result or several, as a tuple."""
    return tuple(result) if isinstance(result, tuple | list) else (cast(_Result, result),)


def _symbolic(value: object) -> list[Dim]:
    if isinstance(value, tuple):
        return [found for item in value for found in _symbolic(item)]
    return [value] if hasattr(value, "free_symbols") else []


@dataclass(frozen=True)
class AxisOp(Op):
    """An op that works on a run of axes from `axis` on, and passes the others through."""

    axis: int

    def consumed(self) -> int:
        return 1

    def axes(self, inputs: Sequence[Fact], outputs: Sequence[Fact]) -> Axes:
        after = inputs[0].rank - self.axis - self.consumed()

        def labels(fact: Fact) -> Labels:
            touched = fact.rank - self.axis - after
            return (*range(self.axis), *[None] * touched, *range(self.axis, self.axis + after))

        return Axes(tuple(map(labels, inputs)), tuple(map(labels, outputs)))

    def batched(self) -> Op | None:
        return dataclasses.replace(self, axis=self.axis + 1)


@dataclass(frozen=True, eq=False)
class Source(Op):
    """An input of the graph."""

    dtype: np.dtype = field(repr=False)
    shape: tuple[Dim, ...] = field(repr=False)
    __eq__, __hash__ = object.__eq__, object.__hash__

    def infer(self) -> Fact:
        return Fact(self.dtype, self.shape)


@dataclass(frozen=True, eq=False)
class Const(Op):
    value: np.ndarray = field(repr=False)

    @cached_property
    def digest(self) -> tuple[str, tuple[int, ...], bytes]:
        content = hashlib.sha256(np.ascontiguousarray(self.value).data).digest()
        return self.value.dtype.name, self.value.shape, content

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def infer(self) -> Fact:
        return Fact(self.value.dtype, self.value.shape, self.value)

    def evaluate(self) -> np.ndarray:
        return self.value


@dataclass(frozen=True, eq=False)
class State(Op):
    """A value kept from the previous step; `Graph.feedback` says what replaces it."""

    initial: np.ndarray = field(repr=False)
    stateful = True
    __eq__, __hash__ = object.__eq__, object.__hash__

    def infer(self) -> Fact:
        return Fact(self.initial.dtype, self.initial.shape)
