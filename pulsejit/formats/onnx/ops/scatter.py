"""Scatters. Exporters write slice assignments with them, and those are recovered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.onnx import affine
from pulsejit.formats.onnx.affine import Affine
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.indexing import flat_index, from_front
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.compute import neutral
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Concat
from pulsejit.graph.op import INT

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}


class Run(NamedTuple):
    """The indices that an assignment covers along one axis."""

    start: Dim
    count: Dim
    step: int = 1


def _assign(graph: Graph, x: Wire, box: Sequence[Run], update: Wire, reduction: str, axis: int = 0) -> Wire:
    """x[box] = update, from `axis` on."""
    if axis == len(box):
        return update if reduction == "none" else graph.map(reduction, x, update)
    (start, count, step), extent = box[axis], x.shape[axis]
    old = graph.slice(x, axis, start, count, step)
    new = _assign(graph, old, box, update, reduction, axis + 1)
    if old is x:
        return new
    if step == 1 and not dims.symbols(start, count, extent):
        before, after = (
            graph.slice(x, axis, 0, start),
            graph.slice(x, axis, start + count, extent - start - count),
        )
        return graph.concat([before, new, after], axis)
    # Two streams cannot be joined end to end, but a choice between them by position streams.
    spread = graph.merge_axes(graph.pad(graph.unsqueeze(new, axis + 1), axis + 1, 0, step - 1), axis)
    offset = graph.range(-start, extent)
    covered = (offset >= 0) & (offset < graph.dim_value(count * step))
    covered = covered if step == 1 else covered & graph.map("equal", offset % step, 0)
    spread = graph.pad(spread, axis, start, extent - start - count * step)
    return graph.where(graph.along(covered, axis, x.rank), spread, x)


def _scatter_rows(graph: Graph, node: Call, x: Wire, index: Wire, updates: Wire, reduction: str) -> Wire:
    """x[index[i]] = updates[i], for a vector of non-negative indices."""
    known, rows = node.target.constant(index), x.shape[0]
    if known is not None and isinstance(rows, int) and known.size:
        limits.require("the size in bytes of a scatter's table", rows * INT.itemsize, limits.TENSOR_BYTES)
        if not 0 <= known.min() <= known.max() < rows:
            raise ModelError(f"an index does not fit {x.fact}")
        order = np.argsort(known, kind="stable")
        hit, first, counts = np.unique(known[order], return_index=True, return_counts=True)
        # With a reduction, each round applies one more of the updates that share a row.
        rounds = [counts - 1] if reduction == "none" else range(counts.max())
        limits.require(
            "the size of a scatter's tables", len(rounds) * rows * INT.itemsize, limits.TENSOR_BYTES
        )
        for turn in rounds:
            source = np.full(rows, -1)
            source[hit[turn < counts]] = order[(first + turn)[turn < counts]]
            new = graph.gather(updates, np.maximum(source, 0), 0)
            new = new if reduction == "none" else graph.map(reduction, x, new)
            x = graph.where(graph.along(source >= 0, 0, x.rank), new, x)
        return x
    if 0 in index.shape:
        return x
    hits = graph.map("equal", graph.unsqueeze(graph.range(0, rows), 1), index)  # [row, update]
    if reduction == "none":
        last = graph.reduce("max", graph.where(hits, graph.range(0, index.shape[0]), -1), [1], keepdims=False)
        return graph.where(
            graph.along(last >= 0, 0, x.rank), graph.gather(updates, graph.map("max", last, 0), 0), x
        )
    kind = _REDUCTIONS[reduction]
    terms = graph.where(graph.unsqueeze(hits, *range(2, x.rank + 1)), updates, neutral(kind, x.dtype))
    return graph.map(reduction, x, graph.reduce(kind, terms, [1], keepdims=False))


def _coordinates(node: Call, indices: Wire) -> list[Affine | None]:
    """The form of each coordinate along the last axis."""
    graph = node.target.graph
    joined = indices.op == Concat(indices.rank - 1)
    pieces = indices.node.inputs if joined else [indices]
    columns = [graph.index(piece, -1, column) for piece in pieces for column in range(piece.shape[-1])]
    return [affine.of_wire(node.target, column) for column in columns]


def _box(forms: Sequence[Affine | None], shape: Sequence[Dim], extents: Sequence[Dim]) -> list[Run] | None:
    """The box that coordinates cover, if each follows an axis of its own, forwards and in order."""
    box, followed = [], []
    for given, extent in zip(forms, extents):
        form = from_front(given, shape, extent)
        if form is None or len(form.varying()) > 1 or min(form.steps, default=0) < 0:
            return None
        followed += (axes := form.varying())
        box.append(Run(form.offset, shape[axes[0]], form.steps[axes[0]]) if axes else Run(form.offset, 1))
    return box if followed == [axis for axis, extent in enumerate(shape) if extent != 1] else None


@rule("ScatterND")
def scatter_nd(graph: Graph, node: Call) -> Wire:
    x, indices, updates = node.wires()
    depth, reduction = indices.shape[-1], node.choice("reduction", "none", *_REDUCTIONS)
    if not isinstance(depth, int) or not 0 < depth <= x.rank:
        raise ModelError(f"the indices {indices.fact} do not fit {x.fact}")
    if box := _box(_coordinates(node, indices), indices.shape[:-1], x.shape):
        update = graph.reshape(updates, (*(run.count for run in box), *x.shape[depth:]))
        return _assign(graph, x, box, update, reduction)
    index = graph.reshape(flat_index(graph, indices, x.shape[:depth]), [-1])
    updates = graph.reshape(updates, (*index.shape, *x.shape[depth:]))
    rows = _scatter_rows(graph, node, graph.merge_axes(x, 0, depth), index, updates, reduction)
    return graph.reshape(rows, x.shape)


@rule("ScatterElements", "Scatter")
def scatter_elements(graph: Graph, node: Call) -> Wire:
    x, indices, updates = node.wires()
    axis, reduction = node.axis(x.rank), node.choice("reduction", "none", *_REDUCTIONS)
    own = [
        Affine(0, tuple(int(a == b and d != 1) for b, d in enumerate(indices.shape))) for a in range(x.rank)
    ]
    forms = [*own[:axis], affine.of_wire(node.target, indices), *own[axis + 1 :]]
    if box := _box(forms, indices.shape, x.shape):
        return _assign(graph, x, box, graph.reshape(updates, [run.count for run in box]), reduction)
    columns = [graph.along(graph.range(0, extent), at, x.rank) for at, extent in enumerate(indices.shape)]
    columns[axis] = graph.cast(indices, INT)
    coordinates = graph.concat([graph.unsqueeze(graph.broadcast(c, indices.shape), -1) for c in columns], -1)
    flat = (graph.reshape(wire, [-1]) for wire in (x, flat_index(graph, coordinates, x.shape), updates))
    return graph.reshape(_scatter_rows(graph, node, next(flat), next(flat), next(flat), reduction), x.shape)
