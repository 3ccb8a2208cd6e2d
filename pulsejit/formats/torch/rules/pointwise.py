"""Arithmetic, comparisons, conversions and activations."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pulsejit.errors import ModelError
from pulsejit.formats import functions
from pulsejit.formats.torch.call import (
    COMPOSITES,
    RULES,
    Call,
    Numeric,
    Operand,
    composite,
    linear_rule,
    rule,
)
from pulsejit.formats.torch.lengths import Number
from pulsejit.graph import Wire
from pulsejit.graph.op import BOOL, FLOAT, INT

_SAME_NAMES = "neg abs sign sqrt exp expm1 log log1p tanh sigmoid erf sin cos atan not and or xor pow fmod"
_OTHER_NAMES = {
    "remainder": "mod",
    "floor_divide": "floordiv",
    "maximum": "max",
    "minimum": "min",
    "sgn": "sign",
}
_COMPARISONS = {"eq": "equal", "lt": "less", "le": "less_equal"}


@rule(f"{_SAME_NAMES} {' '.join(_OTHER_NAMES)}")
def function(
    call: Call, input: Operand, other: Operand | None = None, exponent: Operand | None = None
) -> Wire:
    operands = [call.wire(x) for x in (input, other, exponent) if x is not None]
    return call.graph.map(_OTHER_NAMES.get(call.name, call.name), *operands)


@rule("floor ceil round")
def rounding(call: Call, input: Wire) -> Wire:
    return call.graph.map(call.name, input) if input.dtype.kind == "f" else input


@rule("add sub")
def add(call: Call, input: Operand, other: Operand, alpha: Number = 1) -> Wire:
    term = call.wire(other) if alpha == 1 else call.wire(other) * call.wire(alpha)
    return call.graph.map("or" if call.dtype == BOOL else call.name, call.wire(input), term)


@rule("mul")
def mul(call: Call, input: Operand, other: Operand) -> Wire:
    return call.graph.map("and" if call.dtype == BOOL else "mul", call.wire(input), call.wire(other))


@rule("div")
def div(call: Call, input: Operand, other: Operand, rounding_mode: str | None = None) -> Wire:
    quotient = call.graph.map(
        "floordiv" if rounding_mode == "floor" else "div", call.wire(input), call.wire(other)
    )
    return _truncated(quotient) if rounding_mode == "trunc" else quotient


def _truncated(x: Wire) -> Wire:
    return x.graph.where(x < 0, x.graph.map("ceil", x), x.graph.map("floor", x)) if x.dtype.kind == "f" else x


@rule("eq lt le gt ge ne")
def compare(call: Call, input: Operand, other: Operand) -> Wire:
    kinds = [
        x.dtype if isinstance(x, Wire) else FLOAT if isinstance(x, float) else INT for x in (input, other)
    ]
    floats = [kind for kind in kinds if kind.kind == "f"]
    a, b = (call.wire(x, np.result_type(*floats or kinds, np.int8)) for x in (input, other))
    if call.name == "ne":
        return ~call.graph.map("equal", a, b)
    return (
        a > b
        if call.name == "gt"
        else a >= b
        if call.name == "ge"
        else call.graph.map(_COMPARISONS[call.name], a, b)
    )


@rule("isnan")
def is_nan(call: Call, input: Wire) -> Wire:
    return call.graph.map("isnan", call.wire(input, np.result_type(input.dtype, FLOAT)))


@linear_rule("where")
def where(call: Call, condition: Wire, input: Operand, other: Operand) -> Wire:
    if not isinstance(call.result, Tensor):
        raise ModelError("the size of a list of indices depends on the data: use where(condition, a, b)")
    if condition.dtype != BOOL:  # the method, which is called on the chosen tensor
        condition, input = input, condition  # type: ignore[assignment]
    return call.graph.where(condition, call.wire(input), call.wire(other))


@linear_rule("masked_fill")
def masked_fill(call: Call, input: Wire, mask: Wire, value: Operand) -> Wire:
    return call.graph.where(mask, call.wire(value), input)


@rule("clamp")
def clamp(call: Call, input: Wire, min: Operand | None = None, max: Operand | None = None) -> Wire:
    y = call.wire(input)
    y = y if min is None else call.graph.map("max", y, call.wire(min))
    return y if max is None else call.graph.map("min", y, call.wire(max))


@rule("to type type_as float double long int short char byte bool half bfloat16")
def convert(call: Call, input: Wire, *_: object, **__: object) -> Wire:
    return call.wire(input)


@linear_rule(
    "contiguous clone detach data cpu cuda requires_grad resolve_conj resolve_neg positive alias conj"
)
def same(call: Call, input: Wire, *_: object, **__: object) -> Wire:
    return input


@linear_rule("copy fill zero")
def overwrite(call: Call, input: Wire, other: Operand = 0) -> Wire:
    return call.graph.broadcast(call.wire(other), input.shape)


@rule("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(call: Call, input: Wire, p: float, train: bool) -> Wire:
    if train and p:
        raise ModelError("dropout stays on in eval mode: pass training=self.training")
    return input


def _on_floats(formula: Callable[[Wire], Wire]) -> Callable[[Call, Wire], Wire]:
    return lambda call, input: formula(call.wire(input))


_ON_WIRES: dict[str, Callable[[Wire], Wire]] = {
    **functions.TRIGONOMETRY,
    "trunc": _truncated,
    "relu": functions.relu,
    "silu": functions.swish,
    "hardswish": functions.hard_swish,
}
RULES.update({name: _on_floats(formula) for name, formula in _ON_WIRES.items()})


@rule("leaky_relu")
def leaky_relu(call: Call, input: Wire, negative_slope: float = 0.01) -> Wire:
    return functions.leaky_relu(input, negative_slope)


@rule("elu")
def elu(call: Call, input: Wire, alpha: float = 1) -> Wire:
    return functions.elu(input, alpha)


@rule("gelu")
def gelu(call: Call, input: Wire, approximate: str = "none") -> Wire:
    return functions.gelu(input) if approximate == "none" else functions.tanh_gelu(input)


@rule("softplus")
def softplus(call: Call, input: Wire, beta: float = 1, threshold: float = 20) -> Wire:
    return call.graph.where(input * beta > threshold, input, functions.softplus(input * beta) / beta)


@composite("atan2")
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle of the point (other, input), which is 0 at the origin. As in C, -0 counts as negative."""
    at_origin = (input == 0) & (other == 0)
    angle = torch.atan(torch.where(at_origin, 0, input / other))
    half_turn = torch.where(torch.signbit(input), -math.pi, math.pi).to(angle.dtype)
    return torch.where(torch.signbit(other), angle + half_turn, angle)


@composite("nan_to_num")
def nan_to_num(
    input: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    limits = torch.finfo(input.dtype)
    y = torch.where(input == math.inf, limits.max if posinf is None else posinf, input)
    y = torch.where(input == -math.inf, limits.min if neginf is None else neginf, y)
    return torch.where(input.isnan(), nan or 0, y)


@composite("logit")
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    p = input if eps is None else input.clamp(eps, 1 - eps)
    return (p / (1 - p)).log()


@composite("prelu")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    return torch.where(input < 0, input * weight.reshape(-1, *[1] * (input.ndim - 2)), input)


@composite("glu")
def glu(input: Tensor, dim: int = -1) -> Tensor:
    value, gate = input.chunk(2, dim)
    return value * gate.sigmoid()


def _fake_quantized(
    input: Tensor, scale: Numeric, zero_point: Numeric, quant_min: int, quant_max: int
) -> Tensor:
    return (((input * (1 / scale)).round() + zero_point).clamp(quant_min, quant_max) - zero_point) * scale


def _tensor(value: Numeric) -> Tensor:
    return value if isinstance(value, Tensor) else torch.tensor(value)


F = torch.nn.functional
COMPOSITES.update(
    rsub=lambda input, other, alpha=1: torch.sub(other, input, alpha=alpha),
    square=lambda input: input * input,
    reciprocal=lambda input: torch.div(1, input),
    rsqrt=lambda input: 1 / input.sqrt(),
    log2=lambda input: input.log() / math.log(2),
    log10=lambda input: input.log() / math.log(10),
    exp2=lambda input: (input * math.log(2)).exp(),
    erfc=lambda input: 1 - input.erf(),
    xlogy=lambda input, other: torch.where(_tensor(input) == 0, 0, input * _tensor(other).log()),
    bucketize=lambda input, boundaries, right=False: (torch.ge if right else torch.gt)(
        input[..., None], boundaries
    ).sum(-1),
    deg2rad=lambda input: input * (math.pi / 180),
    rad2deg=lambda input: input * (180 / math.pi),
    float_power=lambda input, exponent: _tensor(input).double() ** exponent,
    ldexp=lambda input, other: input * 2.0**other,
    fmax=lambda input, other: torch.where(other.isnan() | (input > other), input, other),
    fmin=lambda input, other: torch.where(other.isnan() | (input < other), input, other),
    ndtr=lambda input: 0.5 + 0.5 * (input / math.sqrt(2)).erf(),
    isneginf=lambda input: input == -math.inf,
    isposinf=lambda input: input == math.inf,
    isclose=lambda input, other, rtol=1e-5, atol=1e-8: (
        (input == other) | ((input - other).abs() <= atol + rtol * other.abs())
    ),
    rrelu=lambda input, lower, upper, training: F.leaky_relu(input, (lower + upper) / 2),
    fake_quantize_per_tensor_affine=_fake_quantized,
    fake_quantize_per_channel_affine=lambda input, scale, zero_point, axis, low, high: _fake_quantized(
        input.transpose(axis, -1), scale, zero_point, low, high
    ).transpose(axis, -1),
    searchsorted=lambda sorted_sequence, input, right=False: torch.bucketize(
        input, sorted_sequence, right=right
    ),
    frac=lambda input: input - input.trunc(),
    sinc=lambda input: torch.where(input == 0, 1, (math.pi * input).sin() / (math.pi * input)),
    hypot=lambda input, other: (input * input + other * other).sqrt(),
    logaddexp=lambda input, other: torch.maximum(input, other) + (-(input - other).abs()).exp().log1p(),
    signbit=lambda input: (input < 0) | (1 / input < 0),
    copysign=lambda input, other: torch.where(_tensor(other).signbit(), -input.abs(), input.abs()),
    heaviside=lambda input, values: torch.where(input == 0, values, input > 0),
    angle=lambda input: (input < 0) * math.pi,
    isinf=lambda input: input.abs() == math.inf,
    isfinite=lambda input: input.abs() < math.inf,
    logical_not=lambda input: ~input.bool(),
    logical_and=lambda input, other: input.bool() & other.bool(),
    logical_or=lambda input, other: input.bool() | other.bool(),
    logical_xor=lambda input, other: input.bool() ^ other.bool(),
    clamp_min=lambda input, min: input.clamp(min=min),
    clamp_max=lambda input, max: input.clamp(max=max),
    lerp=lambda input, end, weight: input + weight * (end - input),
    addcmul=lambda input, tensor1, tensor2, value=1: input + value * tensor1 * tensor2,
    addcdiv=lambda input, tensor1, tensor2, value=1: input + value * tensor1 / tensor2,
    hardtanh=lambda input, min_val=-1, max_val=1: input.clamp(min_val, max_val),
    relu6=lambda input: input.clamp(0, 6),
    hardsigmoid=lambda input: (input / 6 + 0.5).clamp(0, 1),
    threshold=lambda input, threshold, value: torch.where(input <= threshold, value, input),
    selu=lambda input: 1.0507009873554805 * F.elu(input, 1.6732632423543772),
    celu=lambda input, alpha=1: alpha * F.elu(input / alpha),
    mish=lambda input: input * F.softplus(input).tanh(),
    log_sigmoid=lambda input: -F.softplus(-input),
    hardshrink=lambda input, lambd=0.5: torch.where(input.abs() <= lambd, 0, input),
    softshrink=lambda input, lambd=0.5: input - input.clamp(-lambd, lambd),
)
