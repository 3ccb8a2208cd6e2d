"""Masks and biases that repeat along the diagonal in exact arithmetic, but not as the model rounds them.

With `t = 0.02 * arange(T)`, `t[i] - t[j] <= 0.5` is a tie 25 frames from the diagonal, which float32 decides anew in
each row. Patterns would make every row like the first, so such a model is refused.
"""

from collections.abc import Iterable

import numpy as np

from pulsejit.errors import StreamError
from pulsejit.graph.compute import Cast
from pulsejit.passes.streamable.attention.coordinates import Representatives, Values
from pulsejit.passes.streamable.attention.estimates import in_any_channel
from pulsejit.passes.streamable.attention.forms import Forms
from pulsejit.passes.streamable.attention.patterns import Pattern
from pulsejit.passes.streamable.attention.views import View, refusal
from pulsejit.passes.streamable.precision import is_discontinuous

_MOST_ROWS, _MOST_COORDINATES = 1 << 12, 1 << 18  # in which a tie is looked for
_MASKS_APART = 0.5  # more than a bias moves by rounding, and less than a mask does


class _Rows:
    """Many rows from which a pattern repeats, and the same rows a period later, at some offsets from the diagonal."""

    def __init__(self, forms: Forms, pattern: Pattern, offsets: np.ndarray) -> None:
        count = min(_MOST_ROWS, _MOST_COORDINATES // len(offsets) + 1)
        i = max(Representatives.of(pattern).rows[-1], -offsets.min()) + np.arange(count)[:, None]
        self._now, self._later = (Values(forms, rows, rows + offsets) for rows in (i, i + pattern.period))

    def differ(self, view: View, by: float = 0) -> np.ndarray:
        now, later = self._now.of(view), self._later.of(view)
        return in_any_channel(view, ~np.isclose(now, later, atol=by, equal_nan=True))


def require_steady_edges(forms: Forms, view: View) -> None:
    """Of a view that its pattern decides, as a mask is."""
    form = forms.of(view) if view.is_matrix else None
    if not (form and form.is_decided and form.pattern.offsets) or form.pattern.limit < np.inf:
        return
    if not (of_floats := _computed_from_floats(forms, [view])):
        return
    offsets = np.unique([end + step for ends in form.pattern.offsets for end in ends for step in (-1, 0, 1)])
    rows = _Rows(forms, form.pattern, offsets)
    differs, steps = rows.differ(view), filter(_is_step, of_floats)
    if rows.differ(view, _MASKS_APART).any() or any((rows.differ(step) & differs).any() for step in steps):
        raise _tie(view)


def require_steady_steps(forms: Forms, views: Iterable[View], offsets: np.ndarray) -> None:
    """Of the biases in `views` that step all along a row, such as `floor(10 * (t[i] - t[j]))`, at these offsets."""
    for step in filter(_is_step, _computed_from_floats(forms, views)):
        form = forms.of(step)
        if form is None or form.is_decided or not form.is_shift_invariant:
            continue
        if _Rows(forms, form.pattern, offsets).differ(step).any():
            raise _tie(step)


def _computed_from_floats(forms: Forms, views: Iterable[View]) -> list[View]:
    """Among these views and all that they come from, but for the data. Empty unless positions are cast."""
    tracer = forms.tracer
    free = [view for view in views if view.wire in tracer.data_free]
    sources = tracer.upstream(free, lambda x: found.sources if (found := tracer.derivation(x)) else ())
    if not any(isinstance(x.wire.op, Cast) and x.wire.node.inputs[0].dtype.kind in "iu" for x in sources):
        return []
    return [x for x in sources if any(wire.dtype.kind == "f" for wire in x.wire.node.inputs)]


def _is_step(view: View) -> bool:
    return view.is_matrix and is_discontinuous(view.wire.node)


def _tie(view: View) -> StreamError:
    reason = (
        "its mask or bias steps at a tie between rounded numbers, which falls differently from row to row"
    )
    return refusal(view.wire.node, reason, "compute it from whole numbers of frames")
