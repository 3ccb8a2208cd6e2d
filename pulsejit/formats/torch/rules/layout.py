"""Ops that only move elements: reshaping, transposing, joining, repeating and padding."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from pulsejit.errors import ModelError
from pulsejit.formats.torch.call import (
    COMPOSITES,
    Axes,
    Call,
    Counts,
    Operand,
    Sizes,
    axes_of,
    composite,
    linear_rule,
    listed,
)
from pulsejit.formats.torch.lengths import Number, lesser
from pulsejit.graph import Wire, dims
from pulsejit.graph.builder import axis_of

PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@linear_rule("view reshape")
def reshape(
    call: Call, input: Wire, *sizes: Sizes, shape: Sequence[Operand] = (), size: Sequence[Operand] = ()
) -> Wire:
    if sizes and isinstance(sizes[0], torch.dtype):
        raise ModelError("a tensor cannot be viewed as another type: convert it with .to()")
    return call.graph.reshape(input, call.shape(sizes or shape or size))


@linear_rule("flatten ravel")
def flatten(call: Call, input: Wire, start_dim: int = 0, end_dim: int = -1) -> Wire:
    input = call.graph.with_rank(input, 1)
    first, last = axis_of(start_dim, input.rank), axis_of(end_dim, input.rank)
    return call.graph.merge_axes(input, first, last + 1 - first)


@linear_rule("unflatten")
def unflatten(call: Call, input: Wire, dim: int, sizes: Sequence[Number]) -> Wire:
    return call.graph.split_axis(input, dim, *call.shape(sizes))


@linear_rule("squeeze")
def squeeze(call: Call, input: Wire, *axes: Counts, dim: Axes = None) -> Wire:
    named = axes_of(listed(axes) or dim, input.rank)
    return call.graph.squeeze(input, *(axis for axis in named if input.shape[axis] == 1))


@linear_rule("unsqueeze")
def unsqueeze(call: Call, input: Wire, dim: int) -> Wire:
    return call.graph.unsqueeze(input, dim)


@linear_rule("permute")
def permute(call: Call, input: Wire, *order: Counts, dims: Sequence[int] = ()) -> Wire:
    return call.graph.transpose(input, listed(order) or dims)


@composite("transpose")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    order = list(range(input.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return input.permute(order)


@composite("movedim")
def movedim(input: Tensor, source: Counts, destination: Counts) -> Tensor:
    # An array whose extents are the numbers of its axes shows the order.
    return input.permute(np.moveaxis(np.empty(range(input.ndim)), source, destination).shape)


@linear_rule("expand broadcast_to")
def expand(call: Call, input: Wire, *sizes: Sizes, size: Sequence[Operand] = ()) -> Wire:
    return call.graph.broadcast(
        input, [1 if extent == -1 else extent for extent in call.shape(sizes or size)]
    )


@composite("repeat tile")
def repeat(input: Tensor, *counts: Counts, repeats: Sequence[int] = (), dims: Sequence[int] = ()) -> Tensor:
    times = listed(counts or repeats or dims)
    y = input[(None,) * (len(times) - input.ndim)]
    for axis, count in enumerate(times, y.ndim - len(times)):
        y = _spread(y, axis, count).flatten(axis, axis + 1)
    return y


@composite("repeat_interleave")
def repeat_interleave(
    input: Tensor, repeats: int | Tensor, dim: int | None = None, output_size: object = None
) -> Tensor:
    y, axis = (input.flatten(), 0) if dim is None else (input, dim % input.ndim)
    if isinstance(repeats, Tensor) and repeats.ndim:
        return y.index_select(axis, torch.repeat_interleave(repeats))
    return _spread(y, axis + 1, repeats).flatten(axis, axis + 1)


def _spread(x: Tensor, axis: int, count: int | Tensor) -> Tensor:
    """With a new axis of `count` copies."""
    return x.unsqueeze(axis).expand(*[-1] * axis, cast(int, count), *[-1] * (x.ndim - axis))


@linear_rule("cat stack")
def cat(call: Call, tensors: Sequence[Wire], dim: int = 0) -> Wire:
    new_axis = call.name == "stack"
    wires = [x for x in tensors if x.rank + new_axis == call.result.ndim]  # `cat` skips an empty vector
    return call.graph.concat([*map(call.wire, call.answers.loops.joined(wires, dim, new_axis))], dim)


@linear_rule("flip")
def flip(call: Call, input: Wire, *axes: Counts, dims: Sequence[int] = ()) -> Wire:
    for axis in listed(axes) or listed([dims]):
        input = call.graph.flip(input, axis)
    return input


@composite("roll")
def roll(input: Tensor, shifts: Counts, dims: Counts | None = None) -> Tensor:
    if dims is None:
        return input.flatten().roll(shifts, 0).view_as(input)
    for shift, axis in zip(listed([shifts]), listed([dims])):
        cut = -shift % input.shape[axis] if type(input.shape[axis]) is int else -shift
        input = torch.cat(input.tensor_split([cut], axis)[::-1], axis)
    return input


@linear_rule("pad")
def pad(
    call: Call, input: Wire, pad: Sequence[Operand], mode: str = "constant", value: Operand | None = None
) -> Wire:
    widths = [call.answers.padding(call.dim(width)) for width in pad]
    for index, (before, after) in enumerate(zip(widths[::2], widths[1::2])):
        input = call.graph.pad(input, -1 - index, before, after, PAD_MODES[mode], call.fixed(value or 0))
    return input


@linear_rule("as_strided")
def as_strided(call: Call, input: Wire, size: Sequence[Number], stride: Sequence[Number]) -> Wire:
    """Only the common use, which cuts the last axis into frames."""
    (*outer, count, width), (*outer_steps, hop, step) = call.shape(size), call.shape(stride)
    whole = [dims.product(input.shape[axis + 1 :]) for axis in range(input.rank - 1)]
    if (tuple(outer), outer_steps) != (input.shape[:-1], whole) or dims.symbols(width, hop, step):
        raise ModelError("as_strided is read only where it cuts the last axis into frames: use unfold")
    return call.graph.slice(call.graph.window(input, -1, width, hop, step), -2, 0, count)


@composite("pixel_shuffle")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    y = input.unflatten(-3, (-1, upscale_factor, upscale_factor))
    return y.movedim((-4, -3), (-3, -1)).flatten(-4, -3).flatten(-2)


@composite("broadcast_tensors")
def broadcast_tensors(*operands: Tensor | Sequence[Tensor]) -> list[Tensor]:
    tensors = listed(operands)
    shape = sum(torch.zeros_like(x, dtype=torch.int64) for x in tensors).shape  # type: ignore[union-attr]
    return [x.expand(shape) for x in tensors]


@composite("pixel_unshuffle")
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    y = input.unflatten(-1, (-1, downscale_factor)).unflatten(-3, (-1, downscale_factor))
    return y.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


@composite("diagonal")
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = input.movedim((dim1, dim2), (-2, -1))[..., max(0, -offset) :, max(0, offset) :]
    rows, columns = matrices.shape[-2:]
    return matrices.flatten(-2)[..., :: columns + 1][..., : lesser(rows, columns)]


@composite("meshgrid")
def meshgrid(*vectors: Tensor, indexing: str = "ij") -> list[Tensor]:
    count = len(tensors := listed(vectors))
    grids = broadcast_tensors([x.reshape(-1, *[1] * (count - 1 - axis)) for axis, x in enumerate(tensors)])
    return [grid.transpose(0, 1) for grid in grids] if indexing == "xy" and count > 1 else grids


COMPOSITES.update(
    flipud=lambda input: input.flip(0),
    fliplr=lambda input: input.flip(1),
    diag_embed=lambda input: input[..., None] * torch.eye(input.shape[-1]),
    atleast_1d=lambda input: input[(None,) * (1 - input.ndim)],
    atleast_2d=lambda input: input[(None,) * (2 - input.ndim)],
    T=lambda input: input.permute(*reversed(range(input.ndim))),
    t=lambda input: input.T,
    mT=lambda input: input.transpose(-1, -2),
    view_as=lambda input, other: input.reshape(other.shape),
    reshape_as=lambda input, other: input.reshape(other.shape),
    expand_as=lambda input, other: input.expand(other.shape),
    hstack=lambda tensors: torch.cat(tensors, min(1, tensors[0].ndim - 1)),
    vstack=lambda tensors: torch.cat([x[None] if x.ndim == 1 else x for x in tensors]),
    column_stack=lambda tensors: torch.cat([x[:, None] if x.ndim == 1 else x for x in tensors], 1),
    constant_pad_nd=lambda input, pad, value=0: torch.nn.functional.pad(input, pad, value=value),
    channel_shuffle=lambda input, groups: input.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2),
)
