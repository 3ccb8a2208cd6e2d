"""Scatters whose indices step evenly, as assignments to slices and as overlap-adds, which stream."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pulsejit.errors import StreamError
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.composite.scatter import KIND_OF_REDUCTION, Scatter
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements
from pulsejit.graph.indexing import frames_and_taps
from pulsejit.graph.movement import Pad
from pulsejit.passes.simplify.strides import Strides, positions


@dataclass(frozen=True)
class _Run:
    """The indices that an assignment covers along one axis."""

    start: Dim
    count: Dim
    step: int = 1


def scatter_as_views(graph: Graph, op: Scatter, x: Wire, updates: Wire, *coordinates: Wire) -> Wire | None:
    """The rewrite. Each coordinate must follow axes of the updates that no other follows: one, or two to add."""
    if 0 in updates.shape:
        return x
    if not set(coordinates) <= graph.data_free():
        return _in_batches(graph, op, x, updates, coordinates)
    found = _strides(graph, coordinates)
    forms = [form for given, extent in zip(found or (), x.shape) if (form := given.from_the_front(extent))]
    if len(forms) < len(coordinates):
        return None
    shape = forms[0].shape
    followed = [axis for form in forms for axis in form.moving_axes()]
    unfollowed = [axis for axis in range(len(shape)) if axis not in followed]
    collide = any(shape[axis] != 1 for axis in unfollowed)
    if len(set(followed)) < len(followed) or (collide and op.reduction == "none"):
        return None
    updates = graph.reshape(updates, (*shape, *x.shape[len(forms) :]))
    updates = graph.transpose(updates, [*unfollowed, *followed, *range(len(shape), updates.rank)])
    if collide:
        updates = graph.reduce(KIND_OF_REDUCTION[op.reduction], updates, range(len(unfollowed)))
    updates = graph.squeeze(updates, *range(len(unfollowed)))
    box = []
    for axis, form in enumerate(forms):
        if (folded := _as_one_axis(graph, updates, axis, form, op.reduction)) is None:
            return None
        updates, run = folded
        box.append(run)
    result = _assigned(graph, x, box, updates, op.reduction)
    for form, extent in zip(forms, x.shape):
        form.require_inside(graph, extent)
    return result


def _in_batches(
    graph: Graph, op: Scatter, x: Wire, updates: Wire, coordinates: Sequence[Wire]
) -> Wire | None:
    """For indices that come from data, as in x[frame, choice[frame]] = 1: each frame is scattered by itself."""
    shape, elements = coordinates[0].shape, Elements()
    places = positions(shape)
    batch: dict[int, int] = {}  # an axis of `x`, and the axis of the updates that runs along all of it
    for axis, coordinate in enumerate(coordinates):
        value = elements.at(coordinate, places)
        if (
            value in places
            and (own := places.index(value)) not in batch.values()
            and shape[own] == x.shape[axis]
        ):
            batch[axis] = own
    if not batch:
        return None
    depth, count = len(coordinates), len(batch)
    indexed = [axis for axis in range(depth) if axis not in batch]
    index = graph.flat_index([coordinates[axis] for axis in indexed], [x.shape[axis] for axis in indexed])
    order = [*batch.values(), *(axis for axis in range(len(shape)) if axis not in batch.values())]

    def listed(wire: Wire) -> Wire:
        """[batch.., update, ..]"""
        wire = graph.transpose(wire, [*order, *range(len(shape), wire.rank)])
        return graph.reshape(
            wire,
            (*wire.shape[:count], dims.product(wire.shape[count : len(shape)]), *wire.shape[len(shape) :]),
        )

    x_order = [*batch, *indexed, *range(depth, x.rank)]
    moved = graph.transpose(x, x_order)
    result = op.by_comparison(
        graph, graph.merge_axes(moved, count, len(indexed)), listed(index), listed(updates)
    )
    return graph.transpose(graph.reshape(result, moved.shape), np.argsort(x_order))


def _strides(graph: Graph, coordinates: Sequence[Wire]) -> list[Strides] | None:
    """The coordinates' strides. An axis that holds rows of taps, flattened, is split into its rows again."""
    shape, elements = coordinates[0].shape, Elements()
    places = positions(shape)
    values = [elements.at(coordinate, places) for coordinate in coordinates]
    if all(strides := [Strides.of(value, shape) for value in values]):
        return [found for found in strides if found]
    for axis, extent in enumerate(shape):
        for width in _row_widths(coordinates, values, axis):
            if not dims.same(dims.mod(extent, width), 0):
                continue
            split = (*shape[:axis], dims.floordiv(extent, width), width, *shape[axis + 1 :])
            in_rows = [_in_rows(graph, *pair, axis, split) for pair in zip(coordinates, values)]
            if all(strides := [Strides.of(value, split) for value in in_rows]):
                return [found for found in strides if found]
    return None


def _row_widths(coordinates: Sequence[Wire], values: Sequence[Dim | None], axis: int) -> set[Dim]:
    """Guesses at how long the flattened rows are: what the position is divided by, or where a constant jumps."""
    place, widths = positions(coordinates[0].shape)[axis], set()
    for coordinate, value in zip(coordinates, values):
        if value is not None and not isinstance(value, int):
            widths |= {dims.dim(part.args[1]) for part in value.atoms(dims.FloorDiv) if part.args[0] == place}
        elif coordinate.value is not None:
            line = np.moveaxis(coordinate.value, axis, 0).reshape(coordinate.shape[axis], -1)[:, 0]
            widths |= {int(jump) + 2 for jump in np.flatnonzero(np.diff(line, 2))[:1]}
    return widths


def _in_rows(
    graph: Graph, coordinate: Wire, value: Dim | None, axis: int, split: Sequence[Dim]
) -> Dim | None:
    """The coordinate's formula once `axis` is split into the two that `split` has there."""
    if value is None and coordinate.value is not None:
        return Elements().at(graph.const(coordinate.value.reshape(split)), positions(split))
    if value is None or isinstance(value, int):
        return value
    old, new, width = positions(coordinate.shape), positions(split), split[axis + 1]
    row = dims.position("row")
    moved = [*new[:axis], new[axis] * width + new[axis + 1], *new[axis + 2 :]]
    renamed = {place.name: to for place, to in zip(old, moved)} | {row.name: new[axis]}
    return dims.substitute(value.xreplace({dims.FloorDiv(old[axis], width): row}), renamed)


def _as_one_axis(
    graph: Graph, updates: Wire, axis: int, form: Strides, reduction: str
) -> tuple[Wire, _Run] | None:
    """Turn the axes that a coordinate follows, which `updates` has from `axis` on, into one that rises."""
    moving = form.moving_axes()
    if not moving:
        return graph.unsqueeze(updates, axis), _Run(form.offset, 1)
    if len(moving) == 1:
        step = form.steps[moving[0]]
        rising = updates if step > 0 else graph.flip(updates, axis)
        return rising, _Run(form.ends()[0], updates.shape[axis], abs(step))
    roles = frames_and_taps(moving, form.steps, form.shape) if len(moving) == 2 else None
    if roles is None:
        return None
    frames, taps = roles
    updates = graph.move_axis(updates, axis, axis + (taps < frames))
    if form.steps[frames] == form.steps[taps] * form.shape[taps]:  # the frames lie end to end
        merged = graph.merge_axes(updates, axis)
        return merged, _Run(form.offset, merged.shape[axis], form.steps[taps])
    if reduction != "add" or updates.dtype.kind != "f":
        return None
    summed = graph.overlap_add(updates, axis, form.steps[frames], form.steps[taps])
    return summed, _Run(form.offset, summed.shape[axis])


def _spread(graph: Graph, values: Wire, axis: int, run: _Run, extent: Dim) -> Wire:
    """`values` at the places of `run` along an axis of `extent`, with zeros elsewhere."""
    spaced = graph.merge_axes(graph.pad(graph.unsqueeze(values, axis + 1), axis + 1, 0, run.step - 1), axis)
    if isinstance(run.count, int) and dims.grows(extent):
        # The places are required to fit, so the padding need not allow for a signal that it would crop.
        reach = (run.count - 1) * run.step + 1
        after = dims.dim(extent - run.start - reach)
        return graph.add(Pad(axis, run.start, after), graph.slice(spaced, axis, 0, reach))
    return graph.pad(spaced, axis, run.start, extent - run.start - run.count * run.step)


def _assigned(
    graph: Graph, x: Wire, box: Sequence[_Run], update: Wire, reduction: str, axis: int = 0
) -> Wire:
    """x[box] = update, from `axis` on."""
    if axis == len(box):
        return update if reduction == "none" else graph.map(reduction, x, update)
    run, extent = box[axis], x.shape[axis]
    old = graph.slice(x, axis, run.start, run.count, run.step)
    if old is x:
        return _assigned(graph, x, box, update, reduction, axis + 1)
    is_fixed = not dims.symbols(run.start, run.count, extent)
    if reduction == "add" and not is_fixed:
        for later in range(axis, len(box)):
            update = _spread(graph, update, later, box[later], x.shape[later])
        return x + update
    new = _assigned(graph, old, box, update, reduction, axis + 1)
    if run.step == 1 and is_fixed:
        stop = run.start + run.count
        pieces = [graph.slice(x, axis, 0, run.start), new, graph.slice(x, axis, stop, extent - stop)]
        return graph.concat(pieces, axis)
    # Two streams cannot be joined end to end, but a choice between them by position streams.
    ones = graph.full([run.count if at == axis else 1 for at in range(x.rank)], True, bool)
    return graph.where(_spread(graph, ones, axis, run, extent), _spread(graph, new, axis, run, extent), x)


def refuse_irregular_scatters(graph: Graph) -> Graph:
    """A scatter that is still there would compare every frame with every other."""
    for node in graph.live_nodes():
        if isinstance(node.op, Scatter):
            x, _, *coordinates = node.inputs
            if dims.symbols(*x.shape[: len(coordinates)]):
                raise StreamError(
                    f"node {node.origin!r}: pulsejit cannot prove that each frame of this scatter is written "
                    "within a bounded time; use indices that step evenly, and add the updates where they overlap"
                )
    return graph


def join_taps(graph: Graph) -> Graph:
    """Exporters write an overlap-add as one scatter for each tap: x[w::hop] += frames[:, w]. Make it one."""
    adds = [node for node in graph.nodes if node.op == Scatter("add") and len(node.inputs) == 3]
    if not any(node.inputs[0].op == node.op for node in adds):
        return graph
    readers, elements = graph.readers(), Elements()
    chains: dict[Node, list[tuple[Node, Strides]]] = {}  # by their last node
    for node in adds:
        x, updates, index = node.inputs
        form = Strides.of(elements.at(index, positions(index.shape)), index.shape)
        if form is None or index.rank != 1 or not isinstance(form.offset, int) or form.offset < 0:
            continue
        chain = chains.get(x.node, []) if readers.get(x) == [node] else []
        if chain and (chain[0][1].steps, chain[0][0].inputs[1].fact) == (form.steps, updates.fact):
            chains[node] = chains.pop(x.node)
        chains.setdefault(node, []).append((node, form))
    wires: dict[Wire, Wire] = {}

    def translate(new: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        wires.update(zip(node.inputs, inputs))
        chain = chains.get(node, [])
        taps = sorted(chain, key=lambda tap: tap[1].offset)
        offsets = np.array([form.offset for _, form in taps])
        if len(set(np.diff(offsets))) != 1 or (step := taps[0][1].steps[0]) < 1:
            return None
        frames = new.concat([new.unsqueeze(wires[tap.inputs[1]], 1) for tap, _ in taps], 1)
        index = new.unsqueeze(new.range(0, frames.shape[0], step), 1) + offsets
        return new.scatter(wires[chain[0][0].inputs[0]], [index], frames, "add")

    return graph.rebuild(translate).rebuild()
