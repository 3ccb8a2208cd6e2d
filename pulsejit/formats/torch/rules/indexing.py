"""Reading and writing parts of a tensor: `x[..]`, `x[..] = y`, splits and gathers."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pulsejit.errors import ModelError
from pulsejit.formats.functions import positions_along
from pulsejit.formats.torch.call import (
    COMPOSITES,
    Call,
    Counts,
    Numeric,
    Operand,
    composite,
    linear_rule,
    listed,
    rule,
)
from pulsejit.formats.torch.iterations import along
from pulsejit.formats.torch.lengths import Number, Quantity, greater, lesser, moves
from pulsejit.graph import Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Pad
from pulsejit.graph.op import BOOL, INT

_TO_THE_END = (1 << 31) - 1


class Run(NamedTuple):
    """Evenly spaced elements of one axis."""

    start: Dim
    count: Dim  # type: ignore[assignment]
    step: int = 1


def _run(call: Call, extent: int, item: slice) -> Run:
    """What a slice takes. Where it is clamped only for short signals, the comparison is recorded."""

    def position(index: Number) -> Number:
        if isinstance(index, Quantity) and type(extent) is int and dims.grows(index.formula):
            place = index + extent * (index.value < 0)
            for slack in (place, extent - place):
                call.graph.require(slack.formula, f"{call.graph.blamed} reads a table of {extent} positions")
            return place
        if type(index) is int and abs(index) >= _TO_THE_END:
            return extent if index > 0 else 0
        return greater(index + extent, 0) if index < 0 else lesser(index, extent)

    start = 0 if item.start is None else position(call.number(item.start))
    stop = extent if item.stop is None else position(call.number(item.stop))
    step = 1 if item.step is None else call.fixed(item.step)
    return Run(call.dim(start), call.dim(greater(-((start - stop) // step), 0)), step)


def _position(call: Call, extent: int, index: Operand) -> Dim:
    number = call.number(index)
    return call.dim(number + extent if number < 0 else number)


def _items(call: Call, x: Wire, index: object) -> list[Any]:
    """One for each axis of `x`, and None for each new axis: a Run, a position, or a wire of indices."""
    spread = isinstance(index, tuple) or (
        isinstance(index, list) and any(isinstance(i, slice) for i in index)
    )
    items: list[Any] = []
    for item in index if spread else [index]:  # type: ignore[attr-defined]
        item = call.graph.const(item) if isinstance(item, list | range | np.ndarray) else item
        if isinstance(item, Wire) and item.dtype == BOOL:
            if item.value is None:
                raise ModelError("the size of x[mask] depends on the data: use torch.where or masked_fill")
            items += map(call.graph.const, item.value.nonzero())
        else:
            items.append(item)
    rest = [slice(None)] * (x.rank - sum(item is not None and item is not ... for item in items))
    gap = next((place for place, item in enumerate(items) if item is ...), len(items))
    items[gap : gap + 1] = rest
    extents = (call.extent(x, axis) for axis in range(x.rank))

    def resolved(item: Operand | slice, extent: int) -> object:
        if isinstance(item, Wire) and (item.rank or not (item in call.numbers or item.value is not None)):
            return call.graph.cast(item, INT)
        return _run(call, extent, item) if isinstance(item, slice) else _position(call, extent, item)

    return [None if item is None else resolved(item, next(extents)) for item in items]


def _moving(items: Sequence[Any]) -> tuple[int, Run] | None:
    """The place of the item that moves with the iteration of a loop, as `t` does in `x[:, t]`, and what it takes."""
    for place, item in enumerate(items):
        run = item if isinstance(item, Run) else Run(item, 1)
        if item is not None and not isinstance(item, Wire) and moves(run.start):
            return place, run
    return None


@linear_rule("__getitem__")
def get_item(call: Call, input: Wire, index: object) -> Wire:
    graph, y, axis, indices, items = call.graph, input, 0, {}, _items(call, input, index)
    if moving := _moving(items):
        place, run = moving
        y = call.answers.loops.part(input, sum(item is not None for item in items[:place]), *run)
        items[place] = Run(0, run.count) if isinstance(items[place], Run) else 0
    for item in items:
        if item is None:
            y = graph.unsqueeze(y, axis)
        elif isinstance(item, Run):
            y = graph.slice(y, axis, 0 if item.count == 0 else item.start, item.count, item.step)
        elif isinstance(item, Wire):
            indices[axis] = item
        else:
            y, axis = graph.squeeze(graph.slice(y, axis, item, 1), axis), axis - 1
        axis += 1
    return _gathered(y, indices) if indices else y


def _indexed_axes_together(x: Wire, axes: Sequence[int]) -> tuple[list[int], int]:
    """An order of the axes in which the indexed ones are adjacent, and their place: first, unless they already are."""
    place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    others = [axis for axis in range(x.rank) if axis not in axes]
    return [*others[:place], *axes, *others[place:]], place


def _gathered(x: Wire, indices: dict[int, Wire]) -> Wire:
    """The indices broadcast, and their axes replace those that they index."""
    graph, (order, place), count = x.graph, _indexed_axes_together(x, list(indices)), len(indices)
    x, coordinates = graph.transpose(x, order), list(indices.values())
    flat = graph.flat_index(coordinates, x.shape[place : place + count]) if count > 1 else coordinates[0]
    return graph.gather(graph.merge_axes(x, place, count), flat, place)


@linear_rule("__setitem__")
def set_item(call: Call, input: Wire, index: object, value: Operand) -> Wire:
    graph, fresh = call.graph, call.wire(value)
    if isinstance(index, Wire) and index.dtype == BOOL and dims.product(fresh.shape) == 1:
        return graph.where(
            graph.unsqueeze(index, *range(index.rank, input.rank)), graph.reshape(fresh, ()), input
        )
    items = _items(call, input, index)
    listings = [item for item in items if isinstance(item, Wire)]
    if len(listings) > 1 or any(item.value is None or item.rank != 1 for item in listings):
        raise ModelError("only slices and one fixed list of indices can be assigned to: use torch.where")
    # The value has an axis for each None and none for each position. Give it one for each axis of the tensor.
    shown = [item for item in items if item is None or isinstance(item, Run | Wire)]
    fresh = graph.squeeze(fresh, *range(fresh.rank - len(shown)))
    fresh = graph.with_rank(fresh, len(shown))
    fresh = graph.squeeze(fresh, *(axis for axis, item in enumerate(shown) if item is None))
    items = [item for item in items if item is not None]
    fresh = graph.unsqueeze(
        fresh, *(axis for axis, item in enumerate(items) if not isinstance(item, Run | Wire))
    )
    places = [item if isinstance(item, Run | Wire) else Run(item, 1) for item in items]
    if moving := _moving(places):
        (axis, run), loops = moving, call.answers.loops
        places[axis] = Run(0, run.count)
        return loops.written(
            input, axis, run.start, _replaced(loops.part(input, axis, *run), places, fresh, 0)
        )
    return _replaced(input, places, fresh, 0)


def _replaced(x: Wire, places: Sequence[Run | Wire], fresh: Wire, axis: int) -> Wire:
    """`x` with `fresh` at `places`, which the axes before `axis` have already been narrowed to."""
    graph = x.graph
    if axis == x.rank:
        return graph.broadcast(fresh, x.shape)
    place, extent = places[axis], x.shape[axis]
    part = graph.gather(x, place, axis) if isinstance(place, Wire) else graph.slice(x, axis, *place)
    changed = _replaced(part, places, fresh, axis + 1)
    if part is x:
        return changed
    if isinstance(place, Run) and dims.symbols(extent):
        mask = graph.along(graph.full([place.count], True, BOOL), axis, x.rank)
        return graph.where(_laid_out(mask, axis, place, extent), _laid_out(changed, axis, place, extent), x)
    if isinstance(place, Run) and place.step == 1:
        end = place.start + place.count
        return graph.concat(
            [graph.slice(x, axis, 0, place.start), changed, graph.slice(x, axis, end, extent - end)], axis
        )
    order = np.arange(extent)
    targets = place.value if isinstance(place, Wire) else place.start + place.step * np.arange(place.count)
    order[targets] = extent + np.arange(changed.shape[axis])
    return graph.gather(graph.concat([x, changed], axis), order, axis)


def _laid_out(x: Wire, axis: int, run: Run, extent: Dim) -> Wire:
    """The elements of `x` at the places of `run`, with zeros at the others."""
    graph = x.graph
    if run.step > 1:
        x = graph.merge_axes(graph.pad(graph.unsqueeze(x, axis + 1), axis + 1, 0, run.step - 1), axis)
    after = dims.dim(extent - run.start - x.shape[axis])
    if run.step == 1 and moves(after):  # `_run` has clamped it, so neither width is negative
        return graph.add(Pad(axis, run.start, after), x)
    return graph.pad(x, axis, run.start, after)


def _pieces(x: Tensor, dim: int, cuts: Sequence[int]) -> list[Tensor]:
    return [along(x, dim, slice(*ends)) for ends in itertools.pairwise([None, *cuts, None])]


@composite("split split_with_sizes")
def split(
    input: Tensor, split_size: Counts | None = None, dim: int = 0, split_sizes: Counts = ()
) -> list[Tensor]:
    size = split_sizes if split_size is None else split_size
    sizes = size if isinstance(size, Sequence) else [size] * -(-input.shape[dim] // size)
    return _pieces(input, dim, list(itertools.accumulate(sizes))[:-1])


@composite("chunk")
def chunk(input: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    extent = input.shape[dim]
    size = -(-extent // chunks)
    return split(input, [size] * chunks if isinstance(extent, Quantity) else size, dim)


@composite("tensor_split")
def tensor_split(input: Tensor, cuts: Counts, dim: int = 0) -> list[Tensor]:
    if isinstance(cuts, int):
        size, extra = divmod(input.shape[dim], cuts)
        cuts = [number * size + lesser(number, extra) for number in range(1, cuts)]
    return _pieces(input, dim, listed([cuts]))


@composite("narrow")
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    start = start + input.shape[dim] if start < 0 else start
    return along(input, dim, slice(start, start + length))


@linear_rule("gather take_along_dim")
def gather(call: Call, input: Wire, *arguments: Any, **named: Any) -> Wire:
    names = ("dim", "index") if call.name == "gather" else ("indices", "dim")
    given = dict(zip(names, arguments)) | named
    if call.name == "gather":
        return call.graph.gather_elements(input, given["index"], given["dim"])
    return call.graph.take(input, given["indices"], given["dim"])


@rule("scatter scatter_add")
def scatter(
    call: Call, input: Wire, dim: int, index: Wire, src: Operand | None = None, value: Operand = 0
) -> Wire:
    updates = call.wire(value if src is None else src)
    for axis in range(updates.rank):
        updates = call.graph.slice(updates, axis, 0, index.shape[axis])
    coordinates = [
        index if axis == dim % input.rank else positions_along(index, axis) for axis in range(input.rank)
    ]
    return call.graph.scatter(input, coordinates, updates, "add" if call.name == "scatter_add" else "none")


@rule("index_add index_copy")
def index_add(call: Call, input: Wire, dim: int, index: Wire, source: Wire) -> Wire:
    graph, reduction = call.graph, "add" if call.name == "index_add" else "none"
    y = graph.scatter(graph.move_axis(input, dim, 0), [index], graph.move_axis(source, dim, 0), reduction)
    return graph.move_axis(y, 0, dim)


@composite("diff")
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    y = torch.cat([x for x in (prepend, input, append) if x is not None], dim)
    for _ in range(n):
        y = along(y, dim, slice(1, None)) - along(y, dim, slice(None, -1))
    return y


def _index_fill(input: Tensor, dim: int, index: Tensor, value: Numeric) -> Tensor:
    is_listed = (torch.arange(input.shape[dim])[:, None] == index % input.shape[dim]).any(1)
    return input.transpose(dim, -1).masked_fill(is_listed, value).transpose(dim, -1)


COMPOSITES.update(
    select=lambda input, dim, index: along(input, dim, index),
    index_select=lambda input, dim, index: along(input, dim, index.flatten()),
    unbind=lambda input, dim=0: [along(input, dim, index) for index in range(input.shape[dim])],
    take=lambda input, index: input.flatten()[index],
    index_fill=_index_fill,
    embedding=lambda weight, indices, *_: weight[indices],
)
