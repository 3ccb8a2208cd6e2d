"""The region of interest of a contraction over time: the band outside which no term contributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from pulsejit.graph import Node, Wire
from pulsejit.graph.composite import Softmax
from pulsejit.graph.compute import Map, neutral
from pulsejit.passes.streamable.attention.elements import MODERATE, Elements, Known, anywhere
from pulsejit.passes.streamable.attention.forms import Forms, Pattern
from pulsejit.passes.streamable.attention.samples import Sampler, Witnesses, in_batches
from pulsejit.passes.streamable.attention.views import Tracer, View, refusal

_SAMPLES_AT_ONCE = 1 << 18
_MOST_SAMPLES = 1 << 29
_WIDEST = 1 << 20


@dataclass(frozen=True)
class Band:
    """Block n holds `size` rows from n*size, and the columns n*size + low to n*size + high."""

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
    """The band, always holding the diagonal, that serves all of `contractions`; or a refusal."""
    elements = Elements(forms, [view for contraction in contractions for view in contraction.factors])
    surplus = min(forms.bounds(forms.columns - forms.rows)[0], _WIDEST)
    pattern = elements.pattern | Pattern(offsets=frozenset({(surplus, surplus)}))
    witnesses = Witnesses.of(pattern)
    width = len(witnesses.columns) + len(witnesses.offsets)
    first, last, spent = [], [], 0
    rows = witnesses.rows[::-1]  # the late rows are the ones that expose an unbounded past
    for part in in_batches(rows, width, _SAMPLES_AT_ONCE):
        i = part[:, None]
        j = np.hstack([np.tile(witnesses.columns, (len(i), 1)), np.maximum(i + witnesses.offsets, 0)])
        known = elements.at(Sampler(forms, i, j))
        needed = j == i
        for contraction in contractions:
            live = np.broadcast_to(_live(contraction, known), j.shape)
            _require_bounded(contraction, (j - i)[live], witnesses.reach)
            if contraction.kind == "max" and not _is_masked_again(forms.tracer, contraction.node):
                _require_survivor(contraction, known, j <= np.maximum(i + surplus, 0))
            needed |= live
        first.append(np.where(needed, j, i).min(1))
        last.append(np.where(needed, j, i).max(1))
        if (spent := spent + j.size) > _MOST_SAMPLES:
            reason = "its mask is too irregular to prove that it is bounded"
            raise refusal(contractions[0].node, reason, "use a sliding window, or shorter chunks")
    starts, ends = np.concatenate(first), np.concatenate(last)
    if (widest := int((ends - starts).max())) > _WIDEST:
        raise refusal(contractions[0].node, f"its window of {widest:,} frames is past the limit", "narrow it")
    return _blocked(pattern, rows, starts, ends)


def _live(contraction: Contraction, known: dict[View, Known]) -> np.ndarray:
    """As [row, column], the terms that may contribute."""

    def counts(view: View) -> np.ndarray:
        if contraction.kind == "max" and view.wire.dtype.kind == "f":
            return ~known[view].sunk
        return ~known[view].equals(neutral(contraction.kind, view.wire.dtype))

    return reduce(np.logical_and, (anywhere(view, counts(view)) for view in contraction.factors))[:, 0]


def _require_bounded(contraction: Contraction, offsets: np.ndarray, reach: int) -> None:
    past, future = (offsets < -reach).any(), (offsets > reach).any()
    if not past and not future:
        return
    reason = (
        "each frame depends on frames arbitrarily far ahead, as far as its mask shows"
        if future
        else "each frame depends on frames arbitrarily far back, so its state would grow without bound"
    )
    where = "before the softmax" if isinstance(contraction.node.op, Softmax) else "before they are combined"
    remedy = f"mask the scores {where} with a sliding window, or chunks with a limited left context"
    raise refusal(contraction.node, reason, remedy + ", computed from positions alone")


def _require_survivor(contraction: Contraction, known: dict[View, Known], certain: np.ndarray) -> None:
    """A finite fill is negligible only beside a real score, in a column that exists whenever the row does."""
    (view,) = contraction.factors
    if view.wire.dtype.kind != "f" or view.column is None:
        return
    scores = known[view]
    filled, real = (
        np.moveaxis(flags, view.column + 1, -1)
        for flags in (scores.sunk & (scores.high > -np.inf), scores.low > -MODERATE)
    )
    certain = certain.reshape(len(certain), *[1] * (view.wire.rank - 1), -1)
    if (filled.any(-1) & ~(real & certain).any(-1)).any():
        raise refusal(
            contraction.node,
            "its mask may hide a whole row with a finite fill, which then weighs every frame of the signal",
            "fill with -inf, let each frame attend to itself, or zero the masked weights after the softmax",
        )


def _is_masked_again(tracer: Tracer, node: Node) -> bool:
    """Whether the select that fills a Softmax's scores also replaces the same weights, for all readers."""

    def select(wire: Wire, passed: int) -> tuple[Wire, int] | None:
        inputs = wire.node.inputs
        if wire.op != Map("where") or tracer.graph.constant_value(inputs[3 - passed]) is None:
            return None
        return inputs[0], passed

    readers = tracer.readers[node.outputs[0]]
    return isinstance(node.op, Softmax) and any(
        (before := select(node.inputs[0], passed))
        and all(reader and select(reader.outputs[0], passed) == before for reader in readers)
        for passed in (1, 2)
    )


def _blocked(pattern: Pattern, rows: np.ndarray, first: np.ndarray, last: np.ndarray) -> Band:
    """The largest blocks that wait for no frame which single rows would not wait for."""
    look_ahead = int((last - rows).max())
    for size in range(look_ahead + 1, 1, -1):
        starts = rows // size * size
        if (pattern.period % size == 0 or pattern.limit < np.inf) and (last - starts).max() <= look_ahead:
            return Band(size, int((first - starts).min()), look_ahead)
    return Band(1, int((first - rows).min()), look_ahead)
