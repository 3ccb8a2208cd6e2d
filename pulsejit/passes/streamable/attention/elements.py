"""What is known of each element of a view without the data.

Data is taken to be finite and moderate, so that it neither survives a product with zero nor lifts a
score that a mask has sunk.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Cast, Einsum, Map, Reduce
from pulsejit.graph.movement import Broadcast, Concat, Reshape, Slice, Transpose
from pulsejit.graph.op import BOOL
from pulsejit.passes.streamable.attention.forms import Forms, joined
from pulsejit.passes.streamable.attention.samples import Sampler
from pulsejit.passes.streamable.attention.views import View

MODERATE = 1e3
SUNK = -1e4 + MODERATE  # a fill of -1e4, with room for a bias on top
_MOVES = Transpose | Reshape | Broadcast | Slice | Concat


class Known(NamedTuple):
    """An exact element equals `low` and `high`. Any other lies between them, give or take moderate data.

    The arrays broadcast against the view's blocks.
    """

    low: np.ndarray
    high: np.ndarray
    exact: np.ndarray

    @property
    def sunk(self) -> np.ndarray:
        return self.high <= SUNK

    def equals(self, value: float) -> np.ndarray:
        return self.exact & (self.low == value)

    def overridden(self, where: np.ndarray, value: Any) -> "Known":
        return _select(where, _exactly(value), self) if where.any() else self


class Elements:
    """The part of a graph that decides what is known of some views."""

    def __init__(self, forms: Forms, views: Iterable[View]) -> None:
        self.forms = forms
        self.views = forms.tracer.upstream(views, self._sources)
        self.pattern = joined(form.pattern for form in map(forms.of, self.views) if form and form.tame)

    def at(self, sampler: Sampler) -> dict[View, Known]:
        known: dict[View, Known] = {}
        with np.errstate(all="ignore"):
            for view in self.views:
                known[view] = self._infer(view, [known[source] for source in self._sources(view)], sampler)
        return known

    def _is_tame(self, view: View) -> bool:
        form = self.forms.of(view)
        return bool(form and form.tame)

    def _sources(self, view: View) -> Sequence[View]:
        step = None if self._is_tame(view) else self.forms.tracer.step(view)
        if step is None:
            return ()
        if isinstance(step.op, Einsum | Reduce | Softmax):
            return [source for source in step.sources if source.square]
        return step.sources if isinstance(step.op, Map | Cast | _MOVES) else ()

    def _infer(self, view: View, inputs: Sequence[Known], sampler: Sampler) -> Known:
        if self._is_tame(view):
            return _exactly(sampler.value(view))
        step, unknown = self.forms.tracer.step(view), _unknown(view.wire.rank + 1)
        if step is None or not any(x.exact.any() or x.low.any() or x.high.any() for x in inputs):
            return unknown
        op, sources = step.op, self._sources(view)
        if isinstance(op, Map | Cast):
            return _pointwise(view, inputs)
        if isinstance(op, Softmax):
            return unknown.overridden(inputs[0].sunk, 0) if op.axis == view.column else unknown
        if isinstance(op, Einsum | Reduce):
            zeros = [~anywhere(source, ~x.equals(0)) for source, x in zip(sources, inputs)]
            return unknown.overridden(placed(view, reduce(np.logical_or, zeros)), 0)
        shapes = [sampler.shape(source) for source in sources]
        return Known._make(
            sampler.op(view, op).evaluate(*map(np.broadcast_to, arrays, shapes)) for arrays in zip(*inputs)
        )


def anywhere(view: View, flags: np.ndarray) -> np.ndarray:
    """As [block, i, j], whether a flag is set for any head, channel or batch."""
    matrices = np.moveaxis(flags, [axis + 1 for axis in view.roles if axis is not None], (1, 2))
    return np.asarray(matrices.any(tuple(range(3, matrices.ndim))))


def placed(view: View, matrices: np.ndarray) -> np.ndarray:
    """[block, i, j] on the axes of the view's blocks."""
    padded = matrices.reshape(matrices.shape + (1,) * (view.wire.rank - 2))
    return np.moveaxis(padded, (1, 2), [axis + 1 for axis in view.roles if axis is not None])


def _unknown(rank: int) -> Known:
    return Known(np.zeros((1,) * rank), np.zeros((1,) * rank), np.zeros((1,) * rank, bool))


def _exactly(value: Any) -> Known:
    array = np.asarray(value, float)
    return Known(array, array, np.ones((1,) * array.ndim, bool))


def _between(low: np.ndarray, high: np.ndarray) -> Known:
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    low, high = (np.where(abs(end) < MODERATE, 0, end) for end in (low, high))
    return Known(low, high, (low == high) & np.isinf(low))


def _select(condition: np.ndarray, a: Known, b: Known) -> Known:
    return Known._make(np.where(condition, x, y) for x, y in zip(a, b))


def _pointwise(view: View, inputs: Sequence[Known]) -> Known:
    op, dtypes = view.wire.op, [wire.dtype for wire in view.wire.node.inputs]
    if isinstance(op, Cast):
        result = inputs[0] if op.dtype.kind == dtypes[0].kind == "f" else _unknown(inputs[0].low.ndim)
    elif op.function == "isnan":
        return _unknown(inputs[0].low.ndim)  # the zeros of a softmax are NaN in a row that is all -inf
    else:
        result = _estimate(op.function, view.wire.dtype, inputs)
    exact = reduce(np.logical_and, (x.exact for x in inputs))
    if not exact.any():
        return result
    return result.overridden(exact, op.evaluate(*(x.low.astype(dtype) for x, dtype in zip(inputs, dtypes))))


def _estimate(function: str, dtype: np.dtype, inputs: Sequence[Known]) -> Known:
    """The result where some operand is not exact."""
    a, b, unknown = inputs[0], inputs[-1], _unknown(inputs[0].low.ndim)
    match function:
        case "where":
            chosen = inputs[1]
            either = _between(np.minimum(chosen.low, b.low), np.maximum(chosen.high, b.high))
            either = either.overridden(chosen.exact & b.exact & (chosen.low == b.low), b.low)
            return _select(a.exact, _select(a.low != 0, chosen, b), either)
        case "and" | "min" | "or" | "max" if dtype == BOOL:
            decisive = function in ("or", "max")
            return unknown.overridden(a.equals(decisive) | b.equals(decisive), decisive)
        case "add":
            return _between(a.low + b.low, a.high + b.high)
        case "sub":
            return _between(a.low - b.high, a.high - b.low)
        case "neg":
            return _between(-a.high, -a.low)
        case "mul":
            return _product(a, b)
        case "div" if dtype.kind == "f":
            return _product(a, unknown.overridden(b.exact, 1 / b.low))
        case "min":
            return _between(np.minimum(a.low, b.low), np.minimum(a.high, b.high))
        case "max":
            result = _between(np.maximum(a.low, b.low), np.maximum(a.high, b.high))
            result = result.overridden(a.sunk & b.exact & (b.low > -MODERATE), b.low)
            return result.overridden(b.sunk & a.exact & (a.low > -MODERATE), a.low)
        case "exp" | "sigmoid":
            return unknown.overridden(a.sunk, 0)
    return unknown


def _product(a: Known, b: Known) -> Known:
    def ends(x: Known) -> list[np.ndarray]:
        # Data may have either sign, so a product with a huge factor may be huge either way.
        signed = x.exact | x.sunk
        return [
            np.where(signed, x.low, np.minimum(x.low, -1)),
            np.where(signed, x.high, np.maximum(x.high, 1)),
        ]

    corners = [x * y for x in ends(a) for y in ends(b)]
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    return _between(low, high).overridden((a.equals(0) | b.equals(0)) & (low == high), 0)
