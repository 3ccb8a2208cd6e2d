"""Complex tensors. Each is held as two real wires, and its arithmetic is spelled out on those."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias, cast

import torch
from torch import Tensor

from pulsejit.formats.torch.call import (
    COMPOSITES,
    ON_COMPLEX,
    Call,
    Numeric,
    listed,
    on_complex,
    rule,
)
from pulsejit.formats.torch.memory import Parts, Value
from pulsejit.formats.torch.rules.products import pairwise_equations
from pulsejit.graph import Wire
from pulsejit.graph.op import common_extent

Part: TypeAlias = Numeric | None  # None is known to be zero


@rule("real imag")
def part(call: Call, input: Value) -> Wire:
    return getattr(input, call.name) if isinstance(input, Parts) else input


@rule("complex")
def from_parts(call: Call, real: Wire, imag: Wire) -> Parts:
    real, imag = (call.graph.with_rank(x, call.result.ndim) for x in (real, imag))
    shape = [*map(common_extent, zip(real.shape, imag.shape))]
    return Parts(call.graph.broadcast(real, shape), call.graph.broadcast(imag, shape))


def _parts(z: Tensor | complex) -> tuple[Part, Part]:
    """Of a tensor or a number, with None for a part that is known to be zero."""
    if type(z) is complex:
        return z.real or None, z.imag
    return (z.real, z.imag) if isinstance(z, Tensor) and z.is_complex() else (cast(Numeric, z), None)


def _sum(a: Part, b: Part, sign: float = 1) -> Part:
    return (
        a
        if b is None
        else b * sign
        if a is None
        else a + b
        if sign == 1
        else a - b
        if sign == -1
        else a + sign * b
    )


def _joined(real: Part, imag: Part) -> Tensor:
    like = next(x for x in (real, imag) if isinstance(x, Tensor))
    parts = [x if isinstance(x, Tensor) else like.new_tensor(x or 0) for x in (real, imag)]
    return torch.complex(*(x.to(torch.result_type(*parts)) for x in parts))


def _product(multiply: Callable[..., Tensor], input: Tensor | complex, other: Tensor | complex) -> Tensor:
    """Any `multiply` that is linear in each of its two operands."""

    def times(x: Part, y: Part) -> Part:
        return None if x is None or y is None else multiply(x, y)

    (a, b), (c, d) = _parts(input), _parts(other)
    return _joined(_sum(times(a, c), times(b, d), -1), _sum(times(a, d), times(b, c)))


@on_complex("add")
def add(input: Tensor | complex, other: Tensor | complex, alpha: float = 1) -> Tensor:
    return _joined(*(_sum(a, b, alpha) for a, b in zip(_parts(input), _parts(other))))


@on_complex("div")
def div(input: Tensor | complex, other: Tensor | complex) -> Tensor:
    if type(other) is complex:
        return cast(Tensor, input) * (1 / other)
    if not (isinstance(other, Tensor) and other.is_complex()):
        return _product(torch.div, input, other)
    return input * other.conj() / _energy(other)


def _energy(z: Tensor) -> Tensor:
    return z.real * z.real + z.imag * z.imag


@on_complex("einsum")
def einsum(equation: str, *operands: Tensor, path: object = None) -> Tensor:
    first, *others = tensors = listed(operands)
    steps = pairwise_equations(equation, [x.ndim for x in tensors])
    for step, other in zip(steps, others):
        first = _product(partial(torch.einsum, step), first, other)
    return _joined(*(None if part is None else torch.einsum(steps[-1], part) for part in _parts(first)))


def _layer(
    function: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *settings: object,
    **named: object,
) -> Tensor:
    y = _product(lambda x, w: function(x, w, None, *settings, **named), input, weight)
    return y if bias is None else y + bias.reshape(-1, *[1] * (weight.ndim - 2))


@on_complex("to type type_as cfloat cdouble")
def convert(input: Tensor, *arguments: object, **keywords: object) -> Tensor:
    """The tracer gives the result its precision."""
    named = [x.dtype if isinstance(x, Tensor) else x for x in (*arguments, *keywords.values())]
    dtype = next((x for x in named if isinstance(x, torch.dtype)), torch.complex64)
    return _joined(*_parts(input)) if dtype.is_complex else input.real


@on_complex("tanh")
def tanh(input: Tensor) -> Tensor:
    """The addition formula, with tanh(ib) = i tan(b), cleared of cos(b) so that nothing overflows."""
    t, cos, sin = input.real.tanh(), input.imag.cos(), input.imag.sin()
    return torch.complex(t * cos, sin) / torch.complex(cos, t * sin)


@on_complex("pow")
def power(input: Tensor, exponent: Numeric) -> Tensor:
    return (
        input * input
        if not isinstance(exponent, Tensor) and exponent == 2
        else torch.polar(input.abs() ** exponent, input.angle() * exponent)
    )


COMPOSITES.update(
    mH=lambda input: input.conj().mT,
    view_as_real=lambda input: torch.stack([input.real, input.imag], -1),
    view_as_complex=lambda input: torch.complex(input[..., 0], input[..., 1]),
    polar=lambda abs, angle: torch.complex(abs * angle.cos(), abs * angle.sin()),
)
ON_COMPLEX.update(
    {name: partial(_layer, getattr(torch.nn.functional, name)) for name in ("linear", "conv1d", "conv2d")},
    ones=lambda *size, **named: torch.zeros(*size, **named) + 1,
    ones_like=lambda input, **named: torch.zeros_like(input, **named) + 1,
    new_ones=lambda input, *size, **named: input.new_zeros(*size, **named) + 1,
    full_like=lambda input, fill_value, **named: torch.zeros_like(input, **named) + fill_value,
    sub=lambda input, other, alpha=1: add(input, other, -alpha),
    mul=partial(_product, lambda a, b: a * b),
    matmul=partial(_product, torch.matmul),
    neg=lambda input: torch.complex(-input.real, -input.imag),
    conj=lambda input: torch.complex(input.real, -input.imag),
    conj_physical=torch.conj,
    abs=lambda input: _energy(input).sqrt(),
    angle=lambda input: torch.atan2(input.imag, input.real),
    sgn=lambda input: input / torch.where(input.abs() == 0, 1, input.abs()),
    exp=lambda input: torch.polar(input.real.exp(), input.imag),
    log=lambda input: torch.complex(input.abs().log(), input.angle()),
    sigmoid=lambda input: 0.5 + 0.5 * (0.5 * input).tanh(),
    sin=lambda input: ((1j * input).exp() - (-1j * input).exp()) * -0.5j,
    cos=lambda input: ((1j * input).exp() + (-1j * input).exp()) * 0.5,
    log1p=lambda input: (input + 1).log(),
    sqrt=lambda input: input**0.5,
    isnan=lambda input: input.real.isnan() | input.imag.isnan(),
)
