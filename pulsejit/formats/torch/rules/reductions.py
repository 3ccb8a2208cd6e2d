"""Sums, extremes, norms and running totals."""

import math
from typing import cast

import torch
from torch import Tensor

from pulsejit.errors import ModelError
from pulsejit.formats import functions
from pulsejit.formats.torch.call import (
    COMPOSITES,
    Axes,
    Call,
    axes_of,
    composite,
    linear_rule,
    rule,
)
from pulsejit.graph import Graph, Wire
from pulsejit.graph.builder import axis_of
from pulsejit.graph.compute import neutral
from pulsejit.graph.op import DOUBLE

_KINDS = {"amax": "max", "amin": "min", "any": "max", "all": "min"}


@linear_rule("sum mean")
@rule("prod amax amin any all")
def reduce(call: Call, input: Wire, dim: Axes = None, keepdim: bool = False, dtype: object = None) -> Wire:
    return call.graph.reduce(
        _KINDS.get(call.name, call.name), call.wire(input), axes_of(dim, input.rank), keepdim
    )


@rule("argmax argmin")
def position(call: Call, input: Wire, dim: int | None = None, keepdim: bool = False) -> Wire:
    graph = call.graph
    if dim is None:
        return graph.reshape(position(call, graph.reshape(input, [-1]), 0), call.result.shape)
    found = functions.position_of(call.name[3:], input, axis_of(dim, input.rank))
    return found if keepdim else graph.squeeze(found, dim)


@composite("max")
def maximum(
    input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, other: Tensor | None = None
) -> object:
    if isinstance(dim, Tensor) or other is not None:
        return torch.maximum(input, cast(Tensor, dim) if other is None else other)
    return input.amax() if dim is None else (input.amax(dim, keepdim), input.argmax(dim, keepdim))


@composite("min")
def minimum(
    input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, other: Tensor | None = None
) -> object:
    if isinstance(dim, Tensor) or other is not None:
        return torch.minimum(input, cast(Tensor, dim) if other is None else other)
    return input.amin() if dim is None else (input.amin(dim, keepdim), input.argmin(dim, keepdim))


@composite("sort")
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Tensor, Tensor]:
    """An element's place is the number of those that go before it, so the work grows as the square of the axis."""
    keys = (-input if descending else input).transpose(dim, -1)
    positions, own, others = torch.arange(keys.shape[-1]), keys[..., None], keys[..., None, :]
    places = ((others < own) | ((others == own) & (positions < positions[:, None]))).sum(-1)
    indices = ((places[..., None, :] == positions[:, None]) * positions).sum(-1).transpose(dim, -1)
    return input.gather(dim, indices), indices


@composite("topk")
def top(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    rest, places = (input if largest else -input).transpose(dim, -1), []
    for _ in range(k):
        places.append(rest.argmax(-1, keepdim=True))
        rest = rest.masked_fill(torch.arange(rest.shape[-1]) == places[-1], -math.inf)
    indices = torch.cat(places, -1).transpose(dim, -1)
    return input.gather(dim, indices), indices


@composite("median")
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> object:
    if dim is None:
        return input.flatten().median(0)[0]
    return _ranked(input, (input.shape[dim] - 1) // 2, dim, keepdim)


def _ranked(input: Tensor, place: int, dim: int, keepdim: bool) -> list[Tensor]:
    found = [x.narrow(dim, place, 1) for x in sort(input, dim)]
    return found if keepdim else [x.squeeze(dim) for x in found]


def _loss(errors: Tensor, reduction: int) -> Tensor:
    """PyTorch numbers its reductions: none, mean and sum."""
    return errors if reduction == 0 else errors.mean() if reduction == 1 else errors.sum()


@composite("var")
def variance(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Tensor:
    if isinstance(dim, bool):
        unbiased = dim
        dim = None
    axes = axes_of(dim, input.ndim)
    count = math.prod(input.shape[axis] for axis in axes)
    centred = input - input.mean(axes, keepdim=True)
    spread = (centred.abs() if input.is_complex() else centred).square().mean(axes, keepdim)
    correction = int(unbiased) if correction is None else correction
    return spread * count / (count - correction) if correction else spread


def _mean_as_for_variance(
    input: Tensor, dim: Axes = None, unbiased: bool = True, keepdim: bool = False, correction: object = None
) -> Tensor:
    return input.mean(axes_of(dim, input.ndim), keepdim)


@composite("linalg_vector_norm")
def vector_norm(
    input: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False, dtype: object = None
) -> Tensor:
    axes, size = axes_of(dim, input.ndim), input.abs()
    if abs(ord) == math.inf:
        return (size.amax if ord > 0 else size.amin)(axes, keepdim)
    if ord == 2:
        return (size if input.is_complex() else input).square().sum(axes, keepdim).sqrt()
    return (size != 0).sum(axes, keepdim) if ord == 0 else (size**ord).sum(axes, keepdim) ** (1 / ord)


@composite("linalg_norm")
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Axes = None,
    keepdim: bool = False,
    dtype: object = None,
) -> Tensor:
    if ord not in (None, "fro") and len(axes_of(dim, input.ndim)) > 1:
        raise ModelError("of the norms of a matrix, only Frobenius's is supported")
    return vector_norm(input, 2 if ord is None or isinstance(ord, str) else ord, dim, keepdim)


@rule("softmax")
def softmax(call: Call, input: Wire, dim: int, dtype: object = None) -> Wire:
    return call.graph.softmax(call.wire(input), dim)


@composite("logsumexp")
def log_sum_exp(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    axes = axes_of(dim, input.ndim)
    peak = input.amax(axes, keepdim=True)
    peak = peak.masked_fill(peak.isinf(), 0)
    y = (input - peak).exp().sum(axes, keepdim=True).log() + peak
    return y if keepdim else y.squeeze(axes)


@composite("log_softmax")
def log_softmax(input: Tensor, dim: int, dtype: object = None) -> Tensor:
    below_peak = input - input.amax(dim, keepdim=True)
    return below_peak - below_peak.exp().sum(dim, keepdim=True).log()


@linear_rule("cumsum")
def running_sum(call: Call, input: Wire, dim: int, dtype: object = None) -> Wire:
    return call.graph.cumsum(call.wire(input), dim)


def _running(function: str, x: Wire, axis: int, first: float) -> Wire:
    graph, frames = x.graph, x.graph.move_axis(x, axis, 0)
    start = graph.full(frames.shape[1:], first, x.dtype)
    _, y = graph.loop(lambda body, total, frame: [body.map(function, total, frame)] * 2, [start], [frames])
    return graph.move_axis(y, 0, axis)


@rule("cumprod")
def running_product(call: Call, input: Wire, dim: int, dtype: object = None) -> Wire:
    return _running("mul", call.wire(input), dim, 1)


@rule("logcumsumexp")
def running_log_sum(call: Call, input: Wire, dim: int) -> Wire:
    """In float64, since what it sums is often a running sum itself, which grows without bound."""

    def add(body: Graph, total: Wire, frame: Wire) -> list[Wire]:
        peak = body.map("max", total, frame)
        rest = body.map("log1p", body.map("exp", body.map("min", total, frame) - peak))
        return [body.where(peak > -math.inf, peak + rest, peak)] * 2

    frames = call.graph.move_axis(call.wire(input, DOUBLE), dim, 0)
    _, y = call.graph.loop(add, [call.graph.full(frames.shape[1:], -math.inf, DOUBLE)], [frames])
    return call.graph.move_axis(y, 0, dim)


@rule("cummax cummin")
def running_extreme(call: Call, input: Wire, dim: int) -> list[Wire]:
    kind, axis = call.name[3:], axis_of(dim, input.rank)
    values = _running(kind, input, axis, neutral(kind, input.dtype))
    records = call.graph.where(
        call.graph.map("equal", input, values), functions.positions_along(input, axis), 0
    )
    return [values, _running("max", records, axis, 0)]


COMPOSITES.update(
    mse_loss=lambda input, target, reduction: _loss((input - target).square(), reduction),
    l1_loss=lambda input, target, reduction: _loss((input - target).abs(), reduction),
    argsort=lambda *arguments, **named: sort(*arguments, **named)[1],
    aminmax=lambda input, dim=(), keepdim=False: (input.amin(dim, keepdim), input.amax(dim, keepdim)),
    kthvalue=lambda input, k, dim=-1, keepdim=False: _ranked(input, k - 1, dim, keepdim),
    nansum=lambda input, dim=None, keepdim=False: torch.where(input.isnan(), 0, input).sum(dim, keepdim),
    nanmean=lambda input, dim=None, keepdim=False: (
        input.nansum(dim, keepdim) / (input == input).sum(dim, keepdim)
    ),
    count_nonzero=lambda input, dim=None: (input != 0).sum(dim),
    trace=lambda input: input.diagonal().sum(),
    std=lambda *arguments, **named: variance(*arguments, **named).sqrt(),
    var_mean=lambda *arguments, **named: (
        variance(*arguments, **named),
        _mean_as_for_variance(*arguments, **named),
    ),
    std_mean=lambda *arguments, **named: (
        torch.std(*arguments, **named),
        _mean_as_for_variance(*arguments, **named),
    ),
)
