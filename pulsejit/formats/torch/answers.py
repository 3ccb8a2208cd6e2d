"""What a trace told the module's Python code, and for which signals that holds.

A graph has no branches, so it is right only where every answer is. `capture` sees to that afterwards.
"""

import math
from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
import sympy

from pulsejit.artifact import formula
from pulsejit.errors import ModelError
from pulsejit.formats.torch import shadows, sites
from pulsejit.formats.torch.counters import Counter
from pulsejit.formats.torch.lengths import TIME, Length, Number, Ratio, at, moves, over, possible_outcomes
from pulsejit.formats.torch.loops import Lessons, Loops
from pulsejit.formats.torch.readings import Reading, Source
from pulsejit.formats.torch.sites import Site
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import REARRANGING

_LONGEST_TRIED = 1 << 20  # of the lengths at which a condition is worked out
_MOST_ELEMENTS = 1 << 22  # of a tensor that is computed only to work out a condition
_PROBES = 4

Plain = TypeVar("Plain", bound=float)
Leaked = TypeVar("Leaked", bound=float | list)


@dataclass(frozen=True)
class Condition:
    """A test of the length, as in `if x.shape[-1] > 100`, whose outcome is not the same for every length."""

    site: Site | None
    outcome: bool
    when_long: bool | None  # the outcome for every long signal; None if it keeps changing
    contrary: np.ndarray  # lengths at which the outcome is the other one, in rising order
    remainder: Dim | None = None  # what it tests, if that is a remainder such as T % 4


@dataclass(frozen=True)
class Leak:
    """A plain value that Python was given, although it depends on the signal's data or on its length."""

    site: Site | None
    source: Source
    is_truth: bool  # it has only one wrong value, so every outcome can be traced
    turn: int = 0  # how many truths have leaked at this site before
    probe: int = 0  # the wrong value to try: a near one, or for a number a huge, a tiny or a negative one


class Answers:
    """At the `overruled` places, a condition goes as for long signals, and a leak gets a wrong value."""

    def __init__(
        self, graph: Graph, length: int, overruled: Set[Site | Leak | None], lessons: Lessons
    ) -> None:
        self.length, self.overruled = length, overruled
        self.conditions: list[Condition] = []
        self.leaks: dict[Leak, int] = {}  # in order, each with the number of wrong values to try
        self.let_out_at: list[Site | None] = []  # where a number from the data became a plain one
        self.has_readings = False
        self._turns: dict[Site | None, int] = {}
        self.loops = Loops(graph, self, lessons)
        self.counters: list[Counter] = []
        self.has_signal = bool(length)  # if not, T stands for the latest of the counters, plus one
        self._paddings: dict[Dim, Dim] = {}

    def number(self, exact: Dim, value: float) -> Number:
        """The number with this formula and this value, as the module is to see it."""
        exact = dims.dim(exact)
        if not dims.symbols(exact):
            return value
        if isinstance(value, float):
            return Ratio(self, exact, value)
        return Length(self, self._paddings.get(exact, exact), value)

    def extent(self, extent: Dim) -> int:
        """A dim as a Python `int`, or as a `Length` that stands for one."""
        return extent if isinstance(extent, int) else cast(int, Length(self, extent, self.value_of(extent)))

    def value_of(self, value: Dim) -> int:
        """A dim's value for the signal being traced."""
        if moves(value):
            value = self.loops.moving_size(value)
        return at(value, self.length)

    def freeze(self, value: Plain) -> Plain:
        shadows.require_shadows(comparing=False)
        return self.leak(value, "length") if self.has_signal else self.let_out(value)

    def read(self, value: float | bool, source: Source = "data") -> Reading | bool:
        """What Python is given for a number or a truth that has no formula."""
        self.has_readings = True
        return (
            self.leak(bool(value), source)
            if isinstance(value, bool | np.bool_)
            else Reading(self, value, source)
        )

    def as_text(self, value: Plain, source: Source) -> Plain:
        """A number that is about to be formatted. As a rule that is for a message, but text can be read back."""
        site = sites.current_site()
        return value if site is None or site.only_reports() else self.leak(value, source)

    def let_out(self, value: Plain) -> Plain:
        """A number that depends on the data, and that the trace cannot follow any further."""
        shadows.require_shadows(comparing=False)
        if not ((site := sites.current_site()) and site.only_reports()):
            self.let_out_at.append(site)
        return value

    def count(self, wire: Wire, value: int) -> Number | Reading:
        """The number in an integer tensor, in a module of one step. That of an input is followed as a formula."""
        graph = wire.graph
        *moved, source = reversed(graph.ancestors([wire]))
        names = [
            name
            for name, given in graph.inputs.items()
            if given.node is source and dims.product(given.shape) == 1
        ]
        if value < 0 or not names or not all(isinstance(n.op, REARRANGING) for n in moved):
            return self.read(value)
        self.counters.append(Counter(wire, names[0], len(graph.nodes), sites.current_site()))
        self.length = value + 1
        return self.number(dims.symbol(TIME) - 1, value)

    def leak(self, value: Leaked, source: Source) -> Leaked:
        """`value` is a bool, a number, or a list of them."""
        site = sites.current_site()
        leak = Leak(site, source, isinstance(value, bool), self._turns.get(site, 0))
        self._turns[site] = leak.turn + leak.is_truth
        repeated, self.leaks[leak] = leak in self.leaks, 1 if leak.is_truth else _PROBES
        probe = next((n for n in range(_PROBES) if replace(leak, probe=n) in self.overruled), None)
        return value if probe is None or repeated else cast(Leaked, _other_than(value, probe))

    def compare(self, gap: Dim, test: Callable[[Any, Any], Any]) -> bool:
        """The outcome of `test(gap, 0)`."""
        if moves(gap):
            return self.loops.compare(gap, test)
        outcome = bool(test(at(gap, self.length), 0))
        if len(possible_outcomes(test, *dims.bounds(gap))) == 1:
            return outcome
        shadows.require_shadows(comparing=True)
        if not self.has_signal:
            return self.leak(outcome, "data")
        low, high = dims.bounds(gap, long=True)
        lengths = self._lengths_around(gap)
        outcomes = test(over(gap, lengths), 0)
        if len(when_long := possible_outcomes(test, low, high)) == 1:
            return self._record(outcome, when_long.pop(), lengths, outcomes)
        remainder = dims.dim(gap if low == 0 else -gap) if 0 in (low, high) else None
        if remainder is not None and at(remainder, self.length):
            # In `if T % 4: pad(x, 4 - T % 4)` the other branch pads by nothing, so -T % 4 serves for both.
            modulus = high - low + 1
            self._paddings[dims.dim(modulus - remainder)] = dims.mod(-remainder, modulus)
        return self._record(outcome, None, lengths, outcomes, remainder)

    def padding(self, width: Dim) -> Dim:
        """The width of a padding. The 1 of `if T % 2: pad(x, 1)` is T % 2, which serves for both branches."""
        last, site = self.conditions[-1] if self.conditions else None, sites.current_site()
        if width == 1 and last and last.remainder is not None and last.site and site:
            just_tested = last.site.code is site.code and 0 <= site.line - last.site.line <= 2
            if just_tested and dims.bounds(last.remainder) == (0, 1) and at(last.remainder, self.length):
                return last.remainder
        return width

    def test(self, wire: Wire, outcome: bool) -> bool:
        """The truth of a tensor that depends on the length alone, such as `mask.all()`."""
        if self.loops.number is not None:
            raise self.loops.refusal(
                "a loop over the signal branches on a tensor of positions: use torch.where"
            )
        graph, found = wire.graph, {self.length: outcome}
        shapes = {output.shape for node in graph.ancestors([wire]) for output in node.outputs}
        doubled = (self.length << power for power in range(1, _LONGEST_TRIED.bit_length(), 2))
        for length in (self.length // 2 + 1, self.length + 1, *doubled):
            if max(math.prod(at(extent, length) for extent in shape) for shape in shapes) > _MOST_ELEMENTS:
                break
            try:
                found[length] = bool(graph.evaluator([wire], {TIME: length})({})[0].all())
            except ModelError:  # the module cannot run at this length either
                continue
        lengths = sorted(found)
        outcomes = np.array([found[length] for length in lengths])
        return self._record(outcome, bool(outcomes[-1]), np.array(lengths), outcomes)

    def _record(
        self, outcome: bool, when_long: bool | None, lengths: np.ndarray, outcomes: np.ndarray,
        remainder: Dim | None = None,
    ) -> bool:  # fmt: skip
        site = sites.current_site()
        if when_long is not None and site in self.overruled:
            outcome = when_long
        if (contrary := lengths[outcomes != outcome]).size or when_long not in (None, outcome):
            self.conditions.append(Condition(site, outcome, when_long, contrary, remainder))
        return outcome

    def _lengths_around(self, gap: Dim) -> np.ndarray:
        """Every length until well past the traced one, and those at which a growing gap crosses zero."""
        lengths = np.arange(1, 2 * self.length + 2 * min(dims.period(gap), dims.MOST_SAMPLES) + 2)
        if not dims.grows(gap):
            return lengths
        rising = dims.dim(gap * sympy.sign(dims.bounds(gap, long=True)[0]))
        crossing = formula.solve(dims.to_formula(rising), TIME, 0)
        return np.union1d(lengths, [crossing - 1, crossing]) if 1 < crossing < _LONGEST_TRIED else lengths


def _other_than(value: float | list, probe: int) -> float | list:
    if isinstance(value, list):
        return [_other_than(item, probe) for item in value]
    if isinstance(value, bool):
        return not value
    large, small = (1 << 24, 0) if isinstance(value, int) else (1e30, 1e-30)
    return (value + max(1, abs(value) // 2), large, small, -large)[probe]
