"""Index tensors that step evenly along each axis, and the views that read through them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pulsejit.formats.onnx.target import Target
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.compute import Cast, DimValue, Map, Range
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Broadcast, Reshape, Slice, Transpose, Window

_MOST_VISITS = 200


class Affine(NamedTuple):
    """index[i, j, ..] = offset + steps[0]*i + steps[1]*j + .., with step 0 on axes of extent 1."""

    offset: Dim
    steps: tuple[int, ...]

    def varying(self) -> list[int]:
        return [axis for axis, step in enumerate(self.steps) if step]

    def ends(self, shape: Sequence[Dim]) -> tuple[Dim, Dim]:
        """The least and the greatest index."""
        spans = [(step, step * (extent - 1)) for step, extent in zip(self.steps, shape)]
        low, high = (sum(span for step, span in spans if sign * step > 0) for sign in (-1, 1))
        return dims.dim(self.offset + low), dims.dim(self.offset + high)


def of_array(array: np.ndarray) -> Affine | None:
    if array.size == 0:
        return None
    array = array.astype(np.int64)
    steps = []
    for axis, extent in enumerate(array.shape):
        rises = np.diff(array, axis=axis)
        steps.append(int(rises.flat[0]) if extent > 1 else 0)
        if (rises != steps[-1]).any():
            return None
    return Affine(int(array.flat[0]), tuple(steps))


def of_wire(target: Target, index: Wire) -> Affine | None:
    """The form of an integer wire that is constant or built from Ranges, if it has one."""
    visits = 0

    def visit(wire: Wire) -> Affine | None:
        nonlocal visits
        visits += 1
        if wire.dtype.kind not in "iu" or visits > _MOST_VISITS:
            return None
        if (array := target.constant(wire)) is not None:
            return of_array(array)
        if not isinstance(
            wire.op, Range | DimValue | Map | Cast | Broadcast | Reshape | Slice | Transpose | Window
        ):
            return None
        operands = [form for source in wire.node.inputs if (form := visit(source))]
        form = _through(wire, *operands) if len(operands) == len(wire.node.inputs) else None
        return form and Affine(
            dims.dim(form.offset), tuple(0 if d == 1 else step for step, d in zip(form.steps, wire.shape))
        )

    return visit(index)


def _through(wire: Wire, *operands: Affine) -> Affine | None:
    match wire.op, operands:
        case Range(start=start, step=step), _:
            return Affine(start, (step,))
        case DimValue(value=value), _:
            return Affine(value, ())
        case Cast() | Broadcast(), [x]:
            return x
        case Transpose(order=order), [x]:
            return Affine(x.offset, tuple(x.steps[axis] for axis in order))
        case Slice(axis=axis, start=start, step=step), [x]:
            return Affine(x.offset + start * x.steps[axis], _spread(x.steps, axis, 1, x.steps[axis], [step]))
        case Window(axis=axis, stride=stride, dilation=dilation), [x]:
            return Affine(x.offset, _spread(x.steps, axis, 1, x.steps[axis], [stride, dilation]))
        case Reshape(axis=axis, count=count, extents=extents), [x]:
            old = zip(x.steps[axis : axis + count], wire.node.inputs[0].shape[axis:])
            moved = [step for step, extent in old if extent != 1]
            inner = [1 if d == 1 else dims.product(extents[at + 1 :]) for at, d in enumerate(extents)]
            if not any(moved):
                return Affine(x.offset, _spread(x.steps, axis, count, 0, [0] * len(extents)))
            if len(moved) == 1 and not dims.symbols(*inner):
                return Affine(x.offset, _spread(x.steps, axis, count, moved[0], inner))
        case Map(function="neg"), [x]:
            return _scaled(x, -1)
        case Map(function="add" | "sub" as function), [a, b]:
            b = _scaled(b, -1) if function == "sub" else b
            return Affine(a.offset + b.offset, tuple(s + t for s, t in zip(a.steps, b.steps)))
        case Map(function="mul"), [a, b]:
            for x, factor in ((a, b), (b, a)):
                if not factor.varying() and isinstance(factor.offset, int):
                    return _scaled(x, factor.offset)
    return None


def _scaled(x: Affine, factor: int) -> Affine:
    return Affine(x.offset * factor, tuple(step * factor for step in x.steps))


def _spread(steps: tuple[int, ...], axis: int, count: int, step: int, by: Sequence[int]) -> tuple[int, ...]:
    return (*steps[:axis], *(step * factor for factor in by), *steps[axis + count :])


def view(graph: Graph, x: Wire, axis: int, index: Affine, shape: Sequence[Dim]) -> Wire | None:
    """`graph.gather` as a Slice or a Window, if the non-negative indices of this form allow."""
    varying = [at for at in index.varying() if shape[at] != 1]
    if len(varying) < 2:
        count, step = (shape[varying[0]], index.steps[varying[0]]) if varying else (1, 1)
        y = graph.slice(x, axis, index.offset, count, step)
    elif len(varying) == 2 and min(index.steps) >= 0:
        # Positions are the symbolic axis, or else the one with the longer reach.
        reach = {at: dims.bounds(shape[at] * index.steps[at], long=True)[1] for at in varying}
        taps, positions = sorted(varying, key=lambda at: (not isinstance(shape[at], int), reach[at]))
        if not isinstance(shape[taps], int):
            return None
        y = graph.slice(x, axis, index.offset, x.shape[axis] - index.offset)
        y = graph.window(y, axis, shape[taps], index.steps[positions], index.steps[taps])
        y = graph.slice(y, axis, 0, shape[positions])
        y = graph.move_axis(y, axis, axis + (taps < positions))
    else:
        return None
    y = y if varying else graph.squeeze(y, axis)
    y = graph.unsqueeze(y, *(axis + at for at in range(len(shape)) if at not in varying))
    return graph.broadcast(y, (*x.shape[:axis], *shape, *x.shape[axis + 1 :]))
