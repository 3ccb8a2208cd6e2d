"""Versions of Python's builtins that let a length stay a formula.

`int(x.shape[-1] / 3)` must give a plain `int`, which would fix the length. So where a Python file is seen
to apply one of these builtins to a length, the name is shadowed in that file's globals, and the trace starts
again. So are `np.arange` and some of `math`. The shadows act as the builtins do on everything else, and are removed
when the trace ends.
"""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from types import FrameType, ModuleType
from typing import Any
from unittest import mock

import numpy as np
import torch

from pulsejit.formats.torch import sites
from pulsejit.formats.torch.iterations import Iterations
from pulsejit.formats.torch.lengths import Length, Quantity, greater, lesser, plain
from pulsejit.formats.torch.readings import Reading

Namespace = dict[str, object]
_LENGTH_OF: ContextVar[Callable[[Collection[object]], object] | None] = ContextVar("length_of", default=None)


class Shadows(BaseException):
    """What to put in a file's globals. Raised to abandon a trace, past the module's own `except Exception`."""

    def __init__(self, namespace: Namespace, replacements: Namespace) -> None:
        self.namespace, self.replacements = namespace, replacements


def _number(value: object) -> object:
    """A tensor of one element as a Python number, which is a quantity if the tensor was made from one."""
    return value.item() if isinstance(value, torch.Tensor) and value.ndim <= 1 else value


def _int(*arguments: object, **keywords: object) -> object:
    numbers = [*map(_number, arguments)]
    is_followed = any(isinstance(number, Quantity | Reading) for number in numbers)
    return math.trunc(numbers[0]) if is_followed else int(*numbers, **keywords)  # type: ignore


def _float(value: Any = 0.0) -> object:
    value = _number(value)
    return value * 1.0 if isinstance(value, Quantity | Reading) else float(value)


def _range(*arguments: object) -> Sequence[object] | Iterations:
    numbers: list[Any] = [*map(_number, arguments)]
    if not any(map(_is_quantity, numbers)):
        return range(*numbers)
    start, stop, step = [*numbers, 1][:3] if len(numbers) > 1 else (0, numbers[0], 1)
    count = -((start - stop) // step)
    if isinstance(count, Length):
        return Iterations(count, lambda number: start + number * step)
    return [start + number * step for number in range(count)]


def _rows(iterable: Iterable[object]) -> Iterable[object]:
    return iterable.unbind(0) if isinstance(iterable, torch.Tensor) else iterable


def _enumerate(iterable: Iterable[object], start: int = 0) -> object:
    if isinstance(iterable := _rows(iterable), Iterations):
        return Iterations(iterable.count, lambda number: (start + number, iterable.item(number)))
    return enumerate(iterable, start)


def _zip(*iterables: Any, strict: bool = False) -> object:
    iterables = tuple(map(_rows, iterables))
    if not iterables or not all(isinstance(each, Iterations) for each in iterables):
        return zip(*iterables, strict=strict)
    count = reduce(lesser, (each.count for each in iterables))
    return Iterations(count, lambda number: tuple(each.item(number) for each in iterables))


def _len(value: Sized) -> object:
    if isinstance(value, Iterations):
        return value.count
    if isinstance(value, list | deque) and (length_of := _LENGTH_OF.get()):
        return length_of(value)
    return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else len(value)


def _extreme(
    builtin: Callable[..., object], pick: Callable[..., object], *arguments: Any, **keywords: object
) -> object:
    items = list(arguments[0] if len(arguments) == 1 else arguments)
    if keywords or not any(map(_is_quantity, items)):
        return builtin(items, **keywords)
    numbers = [*map(_number, items)]
    return reduce(pick, numbers) if all(np.isfinite([*map(plain, numbers)])) else builtin(numbers)


def _is_quantity(value: object) -> bool:
    return isinstance(value, Quantity)


class _TypeShadow(type):
    """A class that converts in its own way, but is the builtin type to `isinstance`, `==` and NumPy."""

    builtin: type
    convert: Callable[..., object]

    def __call__(cls, *arguments: object, **keywords: object) -> object:
        return cls.convert(*arguments, **keywords)

    def __getattr__(cls, name: str) -> object:
        return getattr(cls.builtin, name)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.builtin)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.builtin

    def __hash__(cls) -> int:
        return hash(cls.builtin)


def _type_shadow(builtin: type, convert: Callable[..., object]) -> type:
    members = {"builtin": builtin, "convert": staticmethod(convert), "dtype": np.dtype(builtin)}
    return _TypeShadow(builtin.__name__, (), members)


_CONVERTING: Namespace = {
    "int": _type_shadow(int, _int),
    "float": _type_shadow(float, _float),
    "range": _type_shadow(range, _range),
    "len": _len,
    "enumerate": _enumerate,
    "zip": _zip,
}
_COMPARING: Namespace = {"max": partial(_extreme, max, greater), "min": partial(_extreme, min, lesser)}


def _arange(*arguments: Any, **keywords: Any) -> object:
    """NumPy's positions up to a length, as cumulative norms count them, are a tensor from the start."""
    positions = np.arange(*map(plain, arguments), **keywords)
    if not any(map(_is_quantity, arguments)):
        return positions
    return torch.arange(*arguments, dtype=torch.from_numpy(positions).dtype)


def _from_numpy(array: np.ndarray | torch.Tensor) -> torch.Tensor:
    return array if isinstance(array, torch.Tensor) else torch.from_numpy(array)


def _irrational(function: Callable[..., float], *arguments: Any) -> object:
    """One of `math`'s functions. Its result for a length has no formula, but each test of it is seen."""
    followed = [x for x in arguments if isinstance(x, Quantity | Reading)]
    has_data = any(isinstance(x, Reading) and x.source == "data" for x in followed)
    if (
        has_data
        or not followed
        or not followed[0].answers.has_signal
        or followed[0].answers.loops.number is not None
    ):
        return function(*arguments)
    values = (x.value if isinstance(x, Quantity | Reading) else x for x in arguments)
    return followed[0].answers.read(function(*values), "length")


_IRRATIONAL = {
    name: partial(_irrational, getattr(math, name)) for name in ("sqrt", "log", "log2", "log10", "pow")
}


class _ModuleShadow:
    """A Python module, but for the given members."""

    def __init__(self, module: ModuleType, **members: object) -> None:
        vars(self).update(members, _module=module)

    def __getattr__(self, name: str) -> object:
        return getattr(self._module, name)


def require_shadows(comparing: bool) -> None:
    """Abandon the trace if the function that compares or converts a length uses a name that has no shadow yet."""
    if (frame := sites.current_frame()) is None:
        return
    namespace, names, builtins = (
        frame.f_globals,
        frame.f_code.co_names,
        _COMPARING if comparing else _CONVERTING,
    )
    needed = {name: builtins[name] for name in names if name in builtins and name not in namespace}
    if not comparing and "arange" in names and any(namespace.get(name) is np for name in names):
        for module, members in ((np, {"arange": _arange}), (torch, {"from_numpy": _from_numpy})):
            needed |= {
                name: _ModuleShadow(module, **members) for name in namespace if namespace[name] is module
            }
    if not comparing and _IRRATIONAL.keys() & names:
        needed |= {name: _ModuleShadow(math, **_IRRATIONAL) for name in names if namespace.get(name) is math}
        needed |= {
            name: shadow for name, shadow in _IRRATIONAL.items() if namespace.get(name) is shadow.args[0]
        }
    if needed:
        raise Shadows(namespace, needed)


def require_len(frames: Sequence[FrameType]) -> None:
    """Abandon the trace if one of these functions could count the results of a loop unseen."""
    for frame in frames:
        if "len" in frame.f_code.co_names and "len" not in frame.f_globals:
            raise Shadows(frame.f_globals, {"len": _len})


def _assignable(part: str) -> property:
    get = getattr(torch, part)
    return property(get, lambda z, value: get(z).__setitem__(..., value))


@contextmanager
def _replacing(namespace: Namespace, shadows: Namespace) -> Iterator[None]:
    hidden = {name: namespace[name] for name in shadows if name in namespace}
    namespace.update(shadows)
    try:
        yield
    finally:
        for name in shadows.keys() - hidden.keys():
            del namespace[name]
        namespace.update(hidden)


@contextmanager
def shadowing(needed: Sequence[Shadows], length_of: Callable[[Collection[object]], object]) -> Iterator[None]:
    """Also runs each `@torch.jit.script` function as the Python that it was compiled from, to see inside it.

    `length_of` gives the length of each list that the module asks for.
    """
    compiled = torch.jit.ScriptFunction.__call__

    def from_source(function: torch.jit.ScriptFunction, *arguments: object, **keywords: object) -> object:
        source: Callable[..., object] = getattr(function, "_torchdynamo_inline", partial(compiled, function))
        return source(*arguments, **keywords)

    with ExitStack() as undo:
        undo.callback(_LENGTH_OF.reset, _LENGTH_OF.set(length_of))
        undo.enter_context(mock.patch.object(torch.jit.ScriptFunction, "__call__", from_source))
        for part in ("real", "imag"):  # PyTorch does not report `z.real = x`
            undo.enter_context(mock.patch.object(torch.Tensor, part, _assignable(part)))
        for shadows in needed:
            undo.enter_context(_replacing(shadows.namespace, shadows.replacements))
        yield
