"""The band of a contraction over time: the columns around the diagonal outside which no term contributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from pulsejit.errors import StreamError
from pulsejit.graph import Node, Wire, dims
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Map, neutral
from pulsejit.passes.streamable.attention.coordinates import Representatives, Values, in_batches
from pulsejit.passes.streamable.attention.estimates import (
    MASK_FILL,
    MODERATE,
    Estimate,
    Estimator,
    in_any_channel,
)
from pulsejit.passes.streamable.attention.forms import Forms
from pulsejit.passes.streamable.attention.patterns import Pattern
from pulsejit.passes.streamable.attention.ties import require_steady_edges, require_steady_steps
from pulsejit.passes.streamable.attention.views import Tracer, View, refusal

_COORDINATES_AT_ONCE = 1 << 18
_MOST_COORDINATES = 1 << 29
_WIDEST = 1 << 20
_MOST_PHASES = 1 << 10


@dataclass(frozen=True)
class Band:
    """Chunk n holds `size` rows from n*size, and the columns n*size + low to n*size + high."""

    size: int
    low: int
    high: int

    @property
    def width(self) -> int:
        return self.high - self.low + 1


@dataclass(frozen=True)
class Contraction:
    """A node that combines the product of `factors` along the columns. A Softmax counts as a "max"."""

    node: Node
    kind: str
    factors: tuple[View, ...]


def find_band(forms: Forms, contractions: Sequence[Contraction]) -> Band:
    """The band that serves all of `contractions`, with each chunk's first diagonal element in it; or a refusal."""
    estimator = Estimator(forms, [view for contraction in contractions for view in contraction.factors])
    for view in estimator.views:
        require_steady_edges(forms, view)
    # If there are always this many more columns than rows, row i is sure to have those up to i + surplus.
    surplus = min(forms.bounds(forms.columns - forms.rows)[0], _WIDEST)
    lag = max(-surplus, 0)  # with fewer columns than rows, each arrives that much after the row of its number
    surpluses = _surplus_by_phase(forms, surplus, estimator.pattern.period)
    pattern = estimator.pattern | Pattern(offsets=frozenset({(surplus, int(surpluses.max()))}))
    chosen = Representatives.of(pattern)
    rows = chosen.rows[::-1]  # the late rows are the ones that expose an unbounded past
    first, last, evaluated = [], [], 0
    for batch in in_batches(rows, len(chosen.columns) + len(chosen.offsets), _COORDINATES_AT_ONCE):
        i = batch[:, None]
        j = np.hstack([np.tile(chosen.columns, (len(i), 1)), np.maximum(i + chosen.offsets, 0)])
        estimates = estimator.at(Values(forms, i, j))
        needed = j == np.maximum(i - lag, 0)
        for contraction in contractions:
            contributes = np.broadcast_to(_may_contribute(contraction, estimates), j.shape)
            offsets = (j - i)[contributes]
            if (abs(offsets) > chosen.reach).any():
                ahead = bool((offsets > chosen.reach).any())
                raise _unbounded(contraction.node, ahead, estimator.not_followed(estimates))
            if contraction.kind == "max" and not _is_masked_again(forms.tracer, contraction.node):
                _require_a_key(contraction, estimates, j <= np.maximum(i + surpluses[i % len(surpluses)], 0))
            needed |= contributes
        first.append(np.where(needed, j, i).min(1))
        last.append(np.where(needed, j, i - lag).max(1))
        if (evaluated := evaluated + j.size) > _MOST_COORDINATES:
            reason = "its mask is so irregular that pulsejit cannot prove it bounded"
            raise refusal(contractions[0].node, reason, "use a sliding window, or shorter chunks")
    starts, ends = np.concatenate(first), np.concatenate(last)
    if (widest := int((ends - starts).max())) > _WIDEST:
        raise refusal(contractions[0].node, f"its window of {widest:,} frames is past the limit", "narrow it")
    offsets = np.arange((starts - rows).min(), (ends - rows).max() + 1)
    require_steady_steps(forms, estimator.views, offsets)
    return _in_chunks(pattern, rows, starts, ends, lag)


def _surplus_by_phase(forms: Forms, surplus: int, period: int) -> np.ndarray:
    """For each phase of a period: row i is sure to have the columns up to i plus this many.

    With fewer columns than rows, that is more than `surplus` for a row that is never the last.
    """
    if surplus >= 0 or period > _MOST_PHASES:
        return np.array([surplus])
    rows_after = (dims.mod(forms.rows - 1 - phase, period) for phase in range(period))
    return np.array([max(surplus, forms.bounds(forms.columns - forms.rows + n)[0]) for n in rows_after])


def _may_contribute(contraction: Contraction, estimates: dict[View, Estimate]) -> np.ndarray:
    """As [row, column], the terms that the contraction cannot ignore."""

    def counts(view: View) -> np.ndarray:
        if contraction.kind == "max" and view.wire.dtype.kind == "f":
            return ~estimates[view].masked
        return ~estimates[view].equals(neutral(contraction.kind, view.wire.dtype))

    return reduce(np.logical_and, (in_any_channel(view, counts(view)) for view in contraction.factors))[:, 0]


def _unbounded(node: Node, ahead: bool, not_followed: Node | None) -> StreamError:
    """That there is no bound is claimed only if every node that could mask a score was understood."""
    far = f"frames arbitrarily far {'ahead' if ahead else 'back'}"
    if not_followed:
        on_data = not_followed.outputs[0] not in not_followed.outputs[0].graph.data_free()
        why = "depends on the data" if on_data else "is no pattern of positions that it knows"
        reason = (
            f"pulsejit cannot prove that no frame depends on {far}, "
            f"because what node {not_followed.origin!r} does to the scores {why}"
        )
    else:
        reason = f"a frame can depend on {far}" + ("" if ahead else ", so its state would grow without bound")
    where = "before they are combined"
    if isinstance(node.op, Softmax):
        where = f"before the softmax (fill them with {MASK_FILL} or less)"
    remedy = f"mask the scores {where}, so that a frame sees only a sliding window or a few chunks"
    return refusal(node, reason, remedy + ", and compute that mask from positions alone")


def _require_a_key(contraction: Contraction, estimates: dict[View, Estimate], exists: np.ndarray) -> None:
    """A finite fill is negligible only beside a real score, in a column that `exists` whenever the row does."""
    (view,) = contraction.factors
    if view.wire.dtype.kind != "f" or view.column is None:
        return
    scores = estimates[view]
    filled, real = (
        np.moveaxis(flags, view.column + 1, -1)
        for flags in (scores.masked & (scores.high > -np.inf), scores.low > -MODERATE)
    )
    exists = exists.reshape(len(exists), *[1] * (view.wire.rank - 1), -1)
    if (filled.any(-1) & ~(real & exists).any(-1)).any():
        raise refusal(
            contraction.node,
            "pulsejit cannot prove that its mask leaves each row a key, "
            "and a row that is all a finite fill weighs every frame of the signal",
            "fill with -inf, let each frame attend to itself, or zero the masked weights after the softmax",
        )


def _is_masked_again(tracer: Tracer, node: Node) -> bool:
    """Whether the choice that fills a Softmax's scores also replaces the same weights, for all their readers."""

    def condition(wire: Wire, passed: int) -> Wire | None:
        """That of a `where` which passes its operand number `passed`, and has a constant as its other."""
        inputs = wire.node.inputs
        fills = wire.op == Map("where") and tracer.graph.constant_value(inputs[3 - passed]) is not None
        return inputs[0] if fills else None

    readers = tracer.readers[node.outputs[0]]
    return isinstance(node.op, Softmax) and any(
        (mask := condition(node.inputs[0], passed))
        and all(reader and condition(reader.outputs[0], passed) is mask for reader in readers)
        for passed in (1, 2)
    )


def _in_chunks(pattern: Pattern, rows: np.ndarray, first: np.ndarray, last: np.ndarray, lag: int) -> Band:
    """The largest chunks that wait for no frame which single rows would not wait for."""
    look_ahead = max(int((last - rows).max()), 0)
    for size in range(look_ahead + 1 + lag, 1, -1):
        starts = rows // size * size
        if (pattern.period % size == 0 or pattern.limit < np.inf) and (last - starts).max() <= look_ahead:
            return Band(size, int((first - starts).min()), look_ahead)
    return Band(1, int((first - rows).min()), look_ahead)
