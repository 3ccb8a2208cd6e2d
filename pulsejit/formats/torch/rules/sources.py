"""Tensors made from sizes alone. A rule gives None where no size follows the length, and so it is a constant."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from pulsejit.errors import ModelError
from pulsejit.formats.torch.call import Call, Numeric, Operand, Sizes, composite, linear_rule, rule
from pulsejit.formats.torch.lengths import Number, Quantity
from pulsejit.graph import Wire, dims
from pulsejit.graph.composite.noise import Noise
from pulsejit.graph.dims import Dim


def _filled(call: Call, shape: Sequence[Dim], value: Operand) -> Wire | None:
    varies = isinstance(value, Wire | Quantity)
    return call.graph.broadcast(call.wire(value), shape) if varies or dims.symbols(*shape) else None


def _shape(call: Call, arguments: Sequence[Sizes], size: Sequence[Operand] | None) -> Sequence[Dim]:
    """Of `zeros(2, 3)`, `x.new_zeros(2, 3)` or `zeros_like(x)`."""
    if call.name.endswith("_like"):
        return cast(Wire, arguments[0]).shape
    return call.shape(arguments[call.name.startswith("new") :] if size is None else size)


@linear_rule("zeros zeros_like new_zeros empty empty_like new_empty new")
@rule("ones ones_like new_ones")
def uniform(
    call: Call, *arguments: Sizes, size: Sequence[Operand] | None = None, dtype: object = None
) -> Wire | None:
    return _filled(call, _shape(call, arguments, size), int("ones" in call.name))


@rule("full full_like new_full")
def full(
    call: Call,
    *arguments: Sizes,
    size: Sequence[Operand] | None = None,
    fill_value: Sizes | None = None,
    dtype: object = None,
) -> Wire | None:
    if fill_value is None:
        *rest, fill_value = arguments
        arguments = tuple(rest)
    return _filled(call, _shape(call, arguments, size), cast(Operand, fill_value))


@rule("rand randn rand_like randn_like")
def noise(
    call: Call,
    *arguments: Sizes,
    size: Sequence[Operand] | None = None,
    dtype: object = None,
    generator: object = None,
) -> Wire:
    if generator is not None:
        raise ModelError(
            "the numbers of a generator cannot be reproduced: leave generator= out, to get seeded noise"
        )
    distribution = "normal" if call.name.startswith("randn") else "uniform"
    seed = sum(isinstance(node.op, Noise) for node in call.graph.nodes)
    return call.graph.noise(_shape(call, arguments, size), seed, distribution)


@rule("tensor as_tensor asarray scalar_tensor")
def tensor(call: Call, data: Sizes, dtype: object = None) -> Wire:
    if not isinstance(data, Sequence):
        return call.wire(data)
    return call.graph.concat([call.graph.unsqueeze(tensor(call, item), 0) for item in data], 0)


@composite("new_tensor")
def new_tensor(input: Tensor, data: Numeric | Sequence[Numeric], dtype: torch.dtype | None = None) -> Tensor:
    return torch.as_tensor(data, dtype=dtype or input.dtype)


@rule("arange")
def arange(call: Call, *arguments: Operand, dtype: object = None, **named: Operand) -> Wire:
    names = ("start", "end", "step") if len(arguments) > 1 or "end" in named else ("end",)
    given = {"start": 0, "step": 1, **dict(zip(names, arguments)), **named}
    start, end, step = (call.number(given[name]) for name in ("start", "end", "step"))
    count = call.dim(math.ceil((end - start) / step))
    if isinstance(start, int) and type(step) is int:
        return call.graph.range(call.dim(start), count, step)
    return call.wire(call.graph.range(0, count)) * call.wire(step) + call.wire(start)


@composite("linspace")
def linspace(start: Number, end: Number, steps: int, dtype: torch.dtype | None = None) -> Tensor:
    return start + torch.arange(steps, dtype=dtype or torch.float32) * ((end - start) / (steps - 1))


@composite("eye")
def eye(n: int, m: int | None = None, dtype: torch.dtype | None = None) -> Tensor:
    return _diagonal_offsets(n, n if m is None else m) == 0


def _diagonal_offsets(rows: int, columns: int) -> Tensor:
    return torch.arange(columns) - torch.arange(rows)[:, None]


@composite("triu")
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.masked_fill(_diagonal_offsets(*input.shape[-2:]) < diagonal, 0)


@composite("tril")
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.masked_fill(_diagonal_offsets(*input.shape[-2:]) > diagonal, 0)


@composite("one_hot")
def one_hot(input: Tensor, num_classes: int) -> Tensor:
    return input[..., None] == torch.arange(num_classes)
