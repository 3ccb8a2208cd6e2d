"""The lengths at which a stream may end: the graph's own requirements, and those that its ops add."""

from collections.abc import Sequence
from itertools import product

from pulsejit.artifact.formula import ENDLESS
from pulsejit.graph import Node, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements
from pulsejit.graph.movement import Take
from pulsejit.graph.requirements import Requirement

_MOST_COLUMNS = 64  # of an index, besides its time axis


class LegalLengths:
    """Collects requirements in the form that a stream checks.

    A flush checks them all. One that is not exact, and is broken by an endless signal, is also checked on each
    step as the longest length. So it must never come true again once it is broken.
    """

    def __init__(self, symbol: str) -> None:
        self.symbol = symbol
        self.requirements: list[Requirement] = []
        # A stream may give nothing, and not raise, when a signal is too short to give a frame. That is unless
        # the lengths of its outputs can be wrong for such a signal.
        self.short_signals_raise = False
        self._elements = Elements()

    def require(self, slack: Dim, reason: str, exact: bool = False) -> None:
        requirement = Requirement(dims.dim(slack), exact, reason)
        if requirement.holds({self.symbol: (0, ENDLESS)}):
            return
        longest = dims.last_not_negative(requirement.margin)
        if longest is not None and longest < ENDLESS // 2:
            self._add(Requirement(dims.dim(longest - dims.symbol(self.symbol)), False, reason))
            if requirement.holds({self.symbol: (0, longest)}):
                return
        if not exact and dims.substitute(requirement.slack, {self.symbol: ENDLESS}) < 0:
            requirement = Requirement(dims.minimum(requirement.slack, 0), True, reason)
        self._add(requirement)

    def _add(self, new: Requirement) -> None:
        if all((known.slack, known.exact) != (new.slack, new.exact) for known in self.requirements):
            self.requirements.append(new)

    def adopt(self, assumptions: Sequence[Requirement], output_lengths: Sequence[Dim]) -> None:
        """Take on the graph's requirements. Where one is broken, the graph says nothing of the model's output."""
        last_empty = [dims.last_not_negative(-length) for length in output_lengths]
        empty_up_to = min((ENDLESS if last is None else last for last in last_empty), default=0)
        for assumption in assumptions:
            self.require(assumption.slack, assumption.reason, assumption.exact)
            if empty_up_to and not assumption.holds({self.symbol: (1, empty_up_to)}):
                self.short_signals_raise = True

    def limit_to_table(self, node: Node[Take]) -> None:
        """Indices that are a formula of position may run off their table at some length.

        Where that cannot be worked out, each index is still checked as the stream runs.
        """
        table, index = node.inputs
        size, time = table.shape[node.op.axis], index.fact.axis_with(self.symbol)
        if not isinstance(size, int) or time is None:
            return
        if dims.product(index.fact.spliced(time, 1).shape) > _MOST_COLUMNS:
            return
        frame, strays = dims.position("frame"), []
        for place in product(*([frame] if axis == time else range(n) for axis, n in enumerate(index.shape))):
            value = self._elements.at(index, place)
            if value is not None and dims.symbols(value) == dims.symbols(frame):
                strays.append(dims.first_negative(dims.minimum(size - 1 - value, size + value)))
        if found := [first for first in strays if first is not None]:
            self.require(
                min(found) - index.shape[time], f"node {node.origin!r} reads a table of {size} positions"
            )
