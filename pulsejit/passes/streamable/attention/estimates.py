"""What is known of each element of a view without the data.

Data is taken to be finite and moderate. Then its product with zero is zero, and adding it to a masked score
leaves that masked.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pulsejit.graph import Node
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Cast, Einsum, Map, Reduce
from pulsejit.graph.movement import Broadcast, Concat, Reshape, Slice, Transpose
from pulsejit.graph.op import BOOL
from pulsejit.passes.streamable.attention.coordinates import Values
from pulsejit.passes.streamable.attention.forms import Forms
from pulsejit.passes.streamable.attention.patterns import joined
from pulsejit.passes.streamable.attention.views import View

MASK_FILL = -1000  # the mildest fill that means "masked"
MODERATE = 500  # a bias smaller than this counts as data
_MASKED = MASK_FILL + 100  # leaves room for a bias on top of the fill
_MOVES = Transpose | Reshape | Broadcast | Slice | Concat
_ESTIMATED = {"where", "and", "or", "not", "add", "sub", "neg", "mul", "div", "min", "max", "exp", "sigmoid"}


class Estimate(NamedTuple):
    """An exact element equals `low` and `high`. Any other lies between them, give or take moderate data.

    The arrays broadcast against the view's chunks.
    """

    low: np.ndarray
    high: np.ndarray
    exact: np.ndarray

    @property
    def masked(self) -> np.ndarray:
        return self.high <= _MASKED

    @property
    def says_anything(self) -> bool:
        return bool(self.exact.any() or self.low.any() or self.high.any())

    def equals(self, value: float) -> np.ndarray:
        return self.exact & (self.low == value)

    def overridden(self, where: np.ndarray, value: ArrayLike) -> "Estimate":
        return _select(where, _exactly(value), self) if where.any() else self


class Estimator:
    """Estimates some views, from the masks that go into them."""

    def __init__(self, forms: Forms, views: Iterable[View]) -> None:
        self.forms = forms
        self.views = forms.tracer.upstream(views, self._sources)
        self.pattern = joined(form.pattern for form in map(forms.of, self.views) if form and form.is_decided)

    def at(self, values: Values) -> dict[View, Estimate]:
        estimates: dict[View, Estimate] = {}
        with np.errstate(all="ignore"):
            for view in self.views:
                inputs = [estimates[source] for source in self._sources(view)]
                estimates[view] = self._infer(view, inputs, values)
        return estimates

    def not_followed(self, estimates: dict[View, Estimate]) -> Node | None:
        """The first node that may mask scores in a way that the estimates do not show."""
        for view in self.views:
            if self.forms.is_decided(view):
                continue
            wire, op, sources = view.wire, view.wire.op, self._sources(view)
            is_product = isinstance(op, Einsum) and self.forms.tracer.derivation(view) is not None
            is_opaque = view.is_matrix and (
                wire in self.forms.tracer.data_free or not (sources or is_product)
            )
            has_no_rule = isinstance(op, Map) and op.function not in _ESTIMATED
            if (
                is_opaque
                or wire.dtype == BOOL
                or (has_no_rule and any(estimates[x].says_anything for x in sources))
            ):
                return wire.node
        return None

    def _sources(self, view: View) -> Sequence[View]:
        derivation = None if self.forms.is_decided(view) else self.forms.tracer.derivation(view)
        if derivation is None:
            return ()
        if isinstance(derivation.op, Einsum | Reduce | Softmax):
            return [source for source in derivation.sources if source.is_matrix]
        return derivation.sources if isinstance(derivation.op, Map | Cast | _MOVES) else ()

    def _infer(self, view: View, inputs: Sequence[Estimate], values: Values) -> Estimate:
        if self.forms.is_decided(view):
            return _exactly(values.of(view))
        derivation, unknown = self.forms.tracer.derivation(view), _unknown(view.wire.rank + 1)
        if derivation is None or not any(x.says_anything for x in inputs):
            return unknown
        op, sources = derivation.op, self._sources(view)
        if isinstance(op, Map | Cast):
            return _pointwise(op, view, inputs)
        if isinstance(op, Softmax):
            return unknown.overridden(inputs[0].masked, 0) if op.axis == view.column else unknown
        if isinstance(op, Einsum | Reduce):
            zeros = [~in_any_channel(source, ~x.equals(0)) for source, x in zip(sources, inputs)]
            return unknown.overridden(on_axes_of(view, reduce(np.logical_or, zeros)), 0)
        # The op only moves elements, so it moves their estimates alike.
        move, shapes = values.op(view, op), [values.shape(source) for source in sources]
        return Estimate._make(move.evaluate(*map(np.broadcast_to, arrays, shapes)) for arrays in zip(*inputs))


def in_any_channel(view: View, flags: np.ndarray) -> np.ndarray:
    """As [chunk, i, j], whether a flag is set for any head, channel or batch."""
    matrices = np.moveaxis(flags, [axis + 1 for axis in view.roles if axis is not None], (1, 2))
    return np.asarray(matrices.any(tuple(range(3, matrices.ndim))))


def on_axes_of(view: View, matrices: np.ndarray) -> np.ndarray:
    """[chunk, i, j] on the axes of the view's chunks."""
    padded = matrices.reshape(matrices.shape + (1,) * (view.wire.rank - 2))
    return np.moveaxis(padded, (1, 2), [axis + 1 for axis in view.roles if axis is not None])


def _unknown(rank: int) -> Estimate:
    return Estimate(np.zeros((1,) * rank), np.zeros((1,) * rank), np.zeros((1,) * rank, bool))


def _exactly(value: ArrayLike) -> Estimate:
    array = np.asarray(value, float)
    return Estimate(array, array, np.ones((1,) * array.ndim, bool))


def _between(low: np.ndarray, high: np.ndarray) -> Estimate:
    """A moderate bound says no more than that data went in. An infinity stays exact, whatever the data."""
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    low, high = (np.where(abs(end) < MODERATE, 0, end) for end in (low, high))
    return Estimate(low, high, (low == high) & np.isinf(low))


def _select(condition: np.ndarray, a: Estimate, b: Estimate) -> Estimate:
    return Estimate._make(np.where(condition, x, y) for x, y in zip(a, b))


def _pointwise(op: Map | Cast, view: View, inputs: Sequence[Estimate]) -> Estimate:
    dtypes, unknown = [wire.dtype for wire in view.wire.node.inputs], _unknown(inputs[0].low.ndim)
    if isinstance(op, Cast):
        result = inputs[0] if op.dtype.kind == dtypes[0].kind == "f" else unknown
    elif op.function == "isnan":
        return unknown  # the zeros of a softmax are NaN in a row that is all -inf
    else:
        result = _with_data(op.function, view.wire.dtype, inputs)
    exact = reduce(np.logical_and, (x.exact for x in inputs))
    if not exact.any():
        return result
    return result.overridden(exact, op.evaluate(*(x.low.astype(dtype) for x, dtype in zip(inputs, dtypes))))


def _with_data(function: str, dtype: np.dtype, inputs: Sequence[Estimate]) -> Estimate:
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
            result = result.overridden(a.masked & b.exact & (b.low > -MODERATE), b.low)
            return result.overridden(b.masked & a.exact & (a.low > -MODERATE), a.low)
        case "exp" | "sigmoid":
            return unknown.overridden(a.masked, 0)
    return unknown


def _product(a: Estimate, b: Estimate) -> Estimate:
    def ends(x: Estimate) -> list[np.ndarray]:
        # Data may have either sign, so a product with a huge factor may be huge either way.
        has_one_sign = x.exact | x.masked
        return [
            np.where(has_one_sign, x.low, np.minimum(x.low, -1)),
            np.where(has_one_sign, x.high, np.maximum(x.high, 1)),
        ]

    corners = [x * y for x in ends(a) for y in ends(b)]
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    return _between(low, high).overridden((a.equals(0) | b.equals(0)) & (low == high), 0)
