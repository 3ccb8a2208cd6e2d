"""Operations that move elements."""

import itertools

from pulsejit.errors import ModelError
from pulsejit.formats.nnef.interpreter import Interpreter, operation
from pulsejit.formats.nnef.lengths import unclamped
from pulsejit.formats.nnef.values import promoted
from pulsejit.formats.slices import Span, checked_slice
from pulsejit.graph import Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Reshape

_BORDERS = {"constant": "constant", "replicate": "edge", "replicated": "edge", "reflect": "reflect"}


def mode_of(border: str) -> str:
    if border not in _BORDERS:
        raise ModelError(f"the border {border!r} is not supported")
    return _BORDERS[border]


def one_each(count: int, **lists: list) -> None:
    for name, values in lists.items():
        if len(values) != count:
            raise ModelError(f"{name} has {len(values)} values, but {count} are needed")


@operation()
def reshape(
    nnef: Interpreter, input: Wire, shape: list[Dim], axis_start: int = 0, axis_count: int = -1
) -> Wire:
    stop = input.rank if axis_count == -1 else axis_start + axis_count
    if not 0 <= axis_start <= stop <= input.rank:
        raise ModelError(f"axes {axis_start} to {stop} are out of range for {input.fact}")
    if nnef.source.own:
        return nnef.graph.add(Reshape(axis_start, stop - axis_start, tuple(shape)), input)
    extents = [input.shape[axis] if d == 0 else d for axis, d in enumerate(shape, axis_start)]
    return nnef.graph.reshape(input, [*input.shape[:axis_start], *extents, *input.shape[stop:]])


@operation()
def transpose(nnef: Interpreter, input: Wire, axes: list[int]) -> Wire:
    return nnef.graph.transpose(input, [*axes, *range(len(axes), input.rank)])


def _is_run(axes: list[int]) -> bool:
    return bool(axes) and axes[0] >= 0 and axes == list(range(axes[0], axes[0] + len(axes)))


@operation()
def squeeze(nnef: Interpreter, input: Wire, axes: list[int]) -> Wire:
    if _is_run(axes):
        return nnef.graph.add(Reshape(axes[0], len(axes), ()), input)
    return nnef.graph.squeeze(input, *axes)


@operation()
def unsqueeze(nnef: Interpreter, input: Wire, axes: list[int]) -> Wire:
    if _is_run(axes):
        return nnef.graph.add(Reshape(axes[0], 0, (1,) * len(axes)), input)
    for axis in sorted(axes):
        input = nnef.graph.unsqueeze(input, axis)
    return input


@operation()
def concat(nnef: Interpreter, values: list[Wire], axis: int) -> Wire:
    dtype = values[0].dtype if nnef.source.tract else promoted(values)
    return nnef.graph.concat([nnef.graph.cast(value, dtype) for value in values], axis)


@operation()
def stack(nnef: Interpreter, values: list[Wire], axis: int) -> Wire:
    graph, dtype = nnef.graph, promoted(values)
    return graph.concat([graph.unsqueeze(graph.cast(value, dtype), axis) for value in values], axis)


@operation()
def unstack(nnef: Interpreter, value: Wire, axis: int) -> list[Wire]:
    count = nnef.convert(value.shape[axis_of(axis, value.rank)], int)
    nnef.budget.spend(16 * count)
    return [nnef.graph.index(value, axis, index) for index in range(count)]


@operation()
def split(nnef: Interpreter, value: Wire, axis: int, ratios: list[int]) -> list[Wire]:
    extent = value.shape[axis_of(axis, value.rank)]
    unit = dims.floordiv(extent, sum(ratios))
    if not dims.may_match(unit * sum(ratios), extent):
        raise ModelError(f"an extent of {extent} cannot be split in the ratios {ratios}")
    starts = itertools.accumulate(ratios, initial=0)
    return [nnef.graph.slice(value, axis, start * unit, ratio * unit) for start, ratio in zip(starts, ratios)]


@operation()
def copy_n(nnef: Interpreter, x: Wire, times: int) -> list[Wire]:
    nnef.budget.spend(max(times, 0))
    return [x] * times


def _from_front(index: Dim, extent: Dim) -> Dim:
    """A negative number counts from the end."""
    return dims.dim(index + extent) if isinstance(index, int) and index < 0 else index


@operation("slice")
def slice_(
    nnef: Interpreter,
    input: Wire,
    axes: list[int],
    begin: list[Dim],
    end: list[Dim],
    stride: list[int] | None = None,
) -> Wire:
    stride = stride or [1] * len(axes)
    one_each(len(axes), begin=begin, end=end, stride=stride)
    zero_is_the_end = nnef.source.tract or set(stride) == {1}
    for axis, first, stop, step in zip(axes, begin, end, stride):
        extent = input.shape[axis_of(axis, input.rank)]
        if step < 0 and not nnef.source.tract:
            # The specification walks down from `begin`; tract takes [begin, end) and walks down that.
            first, stop = (extent if i == -1 else _from_front(i + 1, extent) for i in (stop, first))
        else:
            first = _from_front(first, extent)
            stop = extent if stop == 0 and zero_is_the_end else _from_front(stop, extent)
        chosen = _span(unclamped(first, extent), unclamped(stop, extent), step)
        low, high = (dims.maximum(dims.minimum(index, extent), 0) for index in (first, stop))
        defined = _span(low, high, step)
        input = checked_slice(nnef.graph, input, axis, step, chosen, chosen if nnef.source.own else defined)
    return input


def _span(first: Dim, stop: Dim, step: int) -> Span:
    """Every `step`-th element of [first, stop), from the last if `step` is negative."""
    count = dims.ceildiv(stop - first, abs(step))
    return Span(first if step > 0 else dims.dim(stop - 1), max(count, 0) if isinstance(count, int) else count)


@operation()
def tract_core_dyn_slice(
    nnef: Interpreter, input: Wire, start: Dim, end: object, len: Dim, axis: int
) -> Wire:
    graph = nnef.graph
    if nnef.source.own:
        return graph.slice(input, axis, start, len)
    # `len` may be a symbol that tract made up for a length that it could not work out.
    if dims.symbols(len) - dims.symbols(*(d for wire in graph.inputs.values() for d in wire.shape)):
        return graph.slice(input, axis, start, nnef.convert(end, Dim) - start)
    if isinstance(end, int) and not dims.symbols(start, len) and end - start != len:
        raise ModelError(f"a slice from {start} to {end} does not have the length {len}")
    return graph.slice(input, axis, start, len)


@operation()
def tract_core_downsample(nnef: Interpreter, input: Wire, axis: int, stride: int, modulo: int = 0) -> Wire:
    if modulo and stride < 0:
        raise ModelError("a modulo needs a positive stride")
    first, count = _span(modulo, input.shape[axis_of(axis, input.rank)], stride)
    return nnef.graph.slice(input, axis, first, count, stride)


@operation()
def tile(nnef: Interpreter, input: Wire, repeats: list[Dim]) -> Wire:
    one_each(input.rank, repeats=repeats)
    for axis, count in enumerate(repeats):
        input = repeated(nnef, input, axis, count, axis) if count != 1 else input
    return input


def repeated(nnef: Interpreter, x: Wire, axis: int, count: Dim, beside: int) -> Wire:
    """Repeat a whole axis if `beside` is `axis`, or each of its elements if it is `axis + 1`."""
    graph = nnef.graph
    if x.shape[axis] == 1:
        return graph.broadcast(x, x.fact.spliced(axis, 1, count).shape)
    x = graph.unsqueeze(x, beside)
    return graph.merge_axes(graph.broadcast(x, x.fact.spliced(beside, 1, count).shape), axis)


@operation()
def tract_core_broadcast(nnef: Interpreter, input: Wire, shape: list[Dim]) -> Wire:
    return nnef.graph.broadcast(input, shape)


@operation()
def pad(
    nnef: Interpreter,
    input: Wire,
    padding: list[tuple[Dim, Dim]],
    border: str = "constant",
    value: float = 0.0,
) -> Wire:
    one_each(input.rank, padding=padding)
    for axis, (before, after) in enumerate(padding):
        input = padded(input, axis, before, after, border, value)
    return input


def padded(x: Wire, axis: int, before: Dim, after: Dim, border: str, value: float = 0.0) -> Wire:
    graph = x.graph
    if border != "reflect-even":
        return graph.pad(x, axis, before, after, mode_of(border), value)
    head, tail = dims.maximum(before, 0), dims.maximum(after, 0)
    first = [graph.slice(x, axis, head - 1, head, -1)] if head != 0 else []
    last = [graph.slice(x, axis, x.shape[axis] - 1, tail, -1)] if tail != 0 else []
    return graph.pad(graph.concat([*first, x, *last], axis), axis, before - head, after - tail)
