"""Lengths that pass through tensors of one element, as in `torch.ceil(torch.tensor(T) / hop).long()`.

They keep their formula, so that they can size a padding or a slice afterwards.
"""

import math
import operator
from collections.abc import Callable

from torch import Tensor

from pulsejit.formats.torch.call import Call, listed
from pulsejit.formats.torch.examples import mapped
from pulsejit.formats.torch.lengths import Number, Quantity, greater, lesser
from pulsejit.formats.torch.spelling import Arguments, Keywords
from pulsejit.graph import Wire

# Each gives back the one element of its first operand, in another type or shape at most.
_KEEPING = (
    "tensor as_tensor scalar_tensor to type type_as long int float double detach clone cpu contiguous "
    "view reshape flatten squeeze unsqueeze expand repeat __getitem__ sum amax amin"
)


def _divide(a: Number, b: Number, rounding_mode: str | None = None) -> Number:
    return (
        a / b
        if rounding_mode is None
        else math.floor(a / b)
        if rounding_mode == "floor"
        else math.trunc(a / b)
    )


def _clamp(x: Number, min: Number | None = None, max: Number | None = None) -> Number:
    x = x if min is None else greater(x, min)
    return x if max is None else lesser(x, max)


_FUNCTIONS: dict[str, Callable[..., Number]] = {
    **dict.fromkeys(_KEEPING.split(), lambda x, *_, **__: listed([x])[0]),
    **{name: getattr(operator, name) for name in ("neg", "abs", "mul", "eq", "ne", "lt", "le", "gt", "ge")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc")},
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "reciprocal": lambda a: 1 / a,
    "div": _divide,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "round": lambda a, decimals=None: round(a, decimals),
    "clamp": _clamp,
    "maximum": greater,
    "minimum": lesser,
    "full": lambda size, fill_value, dtype=None: fill_value,
}


def computed(call: Call, arguments: Arguments, keywords: Keywords) -> Number | None:
    """The call's result as a number, if it follows from the length by arithmetic alone."""
    if call.name not in _FUNCTIONS or not isinstance(call.result, Tensor) or call.result.numel() != 1:
        return None
    items: list[object] = []
    mapped(items.append, [arguments, keywords])
    wires = [item for item in items if isinstance(item, Wire)]
    if not all(wire in call.numbers or (wire.value is not None and wire.value.size == 1) for wire in wires):
        return None
    if not any(
        isinstance(item, Quantity) or (isinstance(item, Wire) and item in call.numbers) for item in items
    ):
        return None
    arguments, keywords = mapped(call.number, [arguments, keywords])
    number = _FUNCTIONS[call.name](*arguments, **keywords)
    return (
        bool(number)
        if call.dtype.kind == "b"
        else number * 1.0
        if call.dtype.kind == "f"
        else math.trunc(number)
    )


def as_tensor(call: Call, number: Number) -> Wire:
    wire = call.graph.with_rank(call.wire(number), call.result.ndim)
    call.numbers[wire] = number
    return wire
