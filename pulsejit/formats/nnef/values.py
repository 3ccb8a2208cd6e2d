"""The values of NNEF expressions, and their conversion to the types that operations ask for."""

import types
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeAlias, TypeGuard, TypeVar, overload

import numpy as np
import sympy

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.contents import blaming
from pulsejit.formats.nnef.lengths import Lengths
from pulsejit.formats.nnef.stored import LAYOUTS
from pulsejit.graph import Graph, Wire
from pulsejit.graph.dims import Dim
from pulsejit.graph.exact import truncate
from pulsejit.graph.op import FLOAT

Value: TypeAlias = bool | Dim | float | str | Wire | Sequence["Value"]  # a sequence is a list or a tuple
_Kind = TypeVar("_Kind")

# The ops' modules cannot import Graph, which some of their annotations name.
hints: Callable[[object], dict[str, object]] = cache(partial(typing.get_type_hints, localns={"Graph": Graph}))


def is_dim(value: object) -> TypeGuard[Dim]:
    return type(value) is int or isinstance(value, sympy.Expr)


def described(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"{'an array' if isinstance(value, list) else 'a tuple'} of {len(value)}"
    return f"a tensor {value.fact}" if isinstance(value, Wire) else repr(value)[:60]


class Budget:
    """Fragments and arrays can double at each line, so all work is counted against the text's size."""

    def __init__(self, characters: int) -> None:
        self._left = 2 * limits.NODES + 4 * characters

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise ModelError("the text expands past the limit on its size")


class Values:
    """Conversions for one graph under construction."""

    def __init__(self, graph: Graph, budget: Budget) -> None:
        self.graph, self.budget, self.lengths = graph, budget, Lengths(graph)

    @overload
    def convert(self, value: object, kind: type[_Kind]) -> _Kind: ...
    @overload
    def convert(self, value: object, kind: object) -> Any: ...
    def convert(self, value: object, kind: object) -> Any:
        """`value` as the annotation `kind`. `Dim` is a dim, and `object` is any value."""
        self.budget.spend()
        origin, parts = typing.get_origin(kind), typing.get_args(kind)
        if kind is object:
            return value
        if kind is Wire:
            return self.tensor(value)
        if kind == Dim:
            return self._scalar(value, Dim)
        if origin in (typing.Union, types.UnionType):  # an optional value, whose absence is ()
            return None if value == () else self.convert(value, Dim if kind == Dim | None else parts[0])
        if origin is typing.Literal:
            if (word := self._scalar(value, str)) not in parts:
                raise ModelError(f"expected one of {', '.join(parts)}, found {described(word)}")
            return word
        if origin in (list, tuple):
            items = self._items(value, parts[0])
            any_length = origin is list or parts[-1] is ...
            kinds = parts[:1] * len(items) if any_length else parts
            if len(kinds) != len(items):
                raise ModelError(f"expected {len(kinds)} values, found {len(items)}")
            return origin(map(self.convert, items, kinds))
        if isinstance(kind, type) and kind in LAYOUTS:
            return self.instance(kind, dict(self.convert(value, list[tuple[str, object]])))
        return self._scalar(value, kind)

    def items(self, value: Value) -> list[Value]:
        """The items of an array, a tuple or a small tensor."""
        items = self._items(value, object)
        self.budget.spend(len(items))
        return items

    def instance(self, kind: type[_Kind], given: Mapping[str, object]) -> _Kind:
        """An op or a record, from its fields under the names that they are saved by."""
        attributes = LAYOUTS[kind].attributes
        if unknown := [name for name in given if name not in attributes]:
            raise ModelError(f"{kind.__name__} has no field {unknown[0]!r}")
        converted = {}
        for name, value in given.items():
            with blaming(name):
                converted[attributes[name]] = self.convert(value, hints(kind)[attributes[name]])
        return kind(**converted)

    def _items(self, value: object, kind: object) -> list[Value]:
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, Wire) and kind is not Wire and value.rank:
            return list(self._known(value).ravel())
        return [value]

    def _known(self, wire: Wire) -> np.ndarray:
        known = self.lengths.of(wire)
        if known is None:
            raise ModelError(f"{described(wire)} depends on data, where a number or a length is needed")
        return known

    def _scalar(self, value: object, kind: object) -> object:
        if isinstance(value, list) and len(value) == 1 and not isinstance(value[0], list):
            value = value[0]
        if isinstance(value, Wire) and all(extent == 1 for extent in value.shape):
            value = self._known(value).item() if value.value is None else value.value.item()
        if isinstance(value, sympy.Rational):
            value = int(value) if value.is_Integer else float(value)
        if kind in (int, Dim) and isinstance(value, float) and value.is_integer() and abs(value) < 1 << 63:
            value = int(value)
        if kind is bool and value in (0, 1):
            return bool(value)
        if kind is Dim and is_dim(value):
            return value if isinstance(value, int) else truncate(value)
        if type(value) is kind or (kind is float and isinstance(value, int)):
            return value
        wanted: dict[object, str] = {
            int: "an integer",
            float: "a number",
            bool: "true or false",
            str: "a string",
        }
        raise ModelError(f"expected {wanted.get(kind, 'a dimension')}, found {described(value)}")

    def tensor(self, value: object, dtype: np.dtype | None = None) -> Wire:
        """`value` as a wire. Numbers take `dtype` directly, so that they keep their precision."""
        graph = self.graph
        if isinstance(value, list | tuple) and (array := self._numbers(value)) is not None:
            wire = graph.const(array, dtype)
        elif isinstance(value, list | tuple):
            items = [self.tensor(item, dtype) for item in value]
            common = promoted(items)
            wire = graph.concat([graph.unsqueeze(graph.cast(item, common), 0) for item in items], 0)
        elif isinstance(value, str):
            raise ModelError(f"expected a tensor, found {described(value)}")
        elif isinstance(value, sympy.Expr):
            wire = graph.dim_value(value)
        else:
            wire = value if isinstance(value, Wire) else graph.const(np.asarray(value), dtype)
        return graph.cast(wire, dtype or wire.dtype)

    def _numbers(self, value: Sequence[object]) -> np.ndarray | None:
        """Nested arrays as one, if they hold numbers alone."""
        level: list[object] = [value]
        while level and len(arrays := [item for item in level if isinstance(item, list | tuple)]) == len(
            level
        ):
            self.budget.spend(sum(map(len, arrays)))
            level = [item for array in arrays for item in array]
        return np.array(value) if all(isinstance(item, int | float) for item in level) else None

    def plain(self, value: Value) -> Value:
        """A constant value as Python data."""
        self.budget.spend()
        if isinstance(value, Wire):
            known = value.value if value.value is not None else self._known(value)
            self.budget.spend(known.size)
            return known.tolist()
        return type(value)(map(self.plain, value)) if isinstance(value, list | tuple) else value


def promoted(wires: list[Wire]) -> np.dtype:
    """The dtype in which operands meet: floats win, and stay as narrow as they are."""
    floats = [wire.dtype for wire in wires if wire.dtype.kind == "f"]
    return np.result_type(*(floats or [wire.dtype for wire in wires] or [FLOAT]))
