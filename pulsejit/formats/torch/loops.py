"""Python loops over the signal's frames: `for t in range(T)` and `for frame in x.unbind(1)`.

The loop runs as usual, and `rolling` makes a scan of its iterations. What is left to do is here: to notice
what Python counts behind the trace's back, and to turn a list of results, or a tensor that was filled in
frame by frame, into one wire.
"""

from __future__ import annotations

import math
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

from pulsejit.errors import ModelError
from pulsejit.formats.torch import shadows, sites
from pulsejit.formats.torch.lengths import ITERATION, Length, in_iteration, moves, possible_outcomes
from pulsejit.formats.torch.rolling import LEAST_ROLLED, MOST_UNROLLED, Iteration, Roll, Test
from pulsejit.formats.torch.sites import Refusal, Site
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.composite.noise import Noise
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import Const, Fact, Op
from pulsejit.graph.picking import bounds_inside

if TYPE_CHECKING:
    from pulsejit.formats.torch.answers import Answers

# By name: a number, or the length of a list and the identities of its ends.
Variables = dict[str, float | tuple[int, int, int]]

_CANNOT_FOLLOW = "pulsejit cannot follow this Python loop"
_REMEDY = (
    "Otherwise work on the whole time axis at once (a recurrent layer, cumsum, unfold), or pass a module that "
    "does one iteration, and takes and returns its state"
)
_UNSEEN_COUNT = (
    "this loop over the signal counts by the length of a list, or in a tensor that the signal does not feed: "
    "use its index"
)
_UNEVEN_WRITES = (
    "a loop over the signal must fill a tensor in order, in pieces of one size that do not overlap: "
    "append them to a list, and add them up with F.fold"
)


class TooShort(Refusal):
    """A longer signal may be traced where this one is not."""


class TooLong(BaseException):
    """Abandons a trace for one of a shorter signal, since every iteration is traced."""

    def __init__(self, iterations: int) -> None:
        self.iterations = iterations


class Clamping(BaseException):
    """Abandons a trace. In the next, the loop at `site` keeps its `min`s and `max`es as formulas.

    Otherwise each is a test, which picks one side. That suits `x[:, max(t - 1, 0)]`, which is special at first and then
    steps evenly, but not the blocks of a mask, whose widths are clamped at both ends of the signal.
    """

    def __init__(self, site: Site | None) -> None:
        self.site = site


@dataclass
class Lessons:
    """What earlier traces of a module have shown about its loops."""

    clamping: set[Site | None] = field(default_factory=set)
    most_iterations: float = math.inf  # that a loop may have before it raises `TooLong`


@dataclass(frozen=True)
class _Unfinished(Op):
    """Stands for a tensor while a loop fills it in. It never reaches a finished graph."""

    def infer(self, *inputs: Fact) -> Fact:
        return Fact(inputs[0].dtype, inputs[0].shape)

    def symbols(self) -> set[str]:
        return {ITERATION.name}


@dataclass
class _Filling:
    """A tensor that a loop assigns to, as in `y[:, t] = frame`."""

    before: Wire
    axis: int
    start: Dim  # of the latest write, as a formula of the iteration's number
    width: int
    pieces: dict[int, Wire] = field(default_factory=dict)  # by position
    last_look_back: int = -1  # the latest iteration that read a place in front of the first piece


class Loops:
    def __init__(self, graph: Graph, answers: Answers, lessons: Lessons) -> None:
        self.graph, self.answers, self._lessons = graph, answers, lessons
        self.number: int | None = None  # of the iteration that is running
        self.frames: list[FrameType] = []  # of the functions that may hold the results of a loop
        self._site: Site | None = None
        self._count: Dim = 0
        self._tests: list[Test] = []
        self._picked_a_side = self._sizes_move = False
        self._noted: list[str] = []
        self._rolls: list[Roll] = []
        self._fillings: dict[Wire, _Filling] = {}
        self._afterwards: dict[Wire, Wire] = {}

    def run(self, count: Length) -> Iterator[Length]:
        """The number of each iteration. Once they are used up, the loop has been rolled."""
        shadows.require_shadows(comparing=False)
        self.require_none_running()
        self._site, frame = sites.current_site(), sites.current_frame()
        self._count, self._picked_a_side, self._sizes_move = count.formula, False, False
        self.note_frames()
        shadows.require_len(self.frames)
        if count.value > self._lessons.most_iterations:
            raise TooLong(int(count.value))
        if count.value < LEAST_ROLLED:
            reason = "this loop over the signal has too few iterations to trace: try a longer example"
            raise TooShort(f"{_CANNOT_FOLLOW}: {reason}", self._site)
        try:
            yield from self._iterate(count, frame)
        except ModelError as error:
            if self._picked_a_side:
                raise Clamping(self._site) from None
            raise self.refusal(str(error.__cause__ or error)) from None

    def _iterate(self, count: Length, frame: FrameType | None) -> Iterator[Length]:
        iterations, total = [], int(count.value)
        before = latest = _variables(frame)
        for self.number in range(total):
            first, self._tests = len(self.graph.nodes), []
            noted_before, self._noted = self._noted, []
            yield Length(self.answers, ITERATION, self.number)
            nodes = [node for node in self.graph.nodes[first:] if not isinstance(node.op, Const)]
            iterations.append(Iteration(nodes, self._tests))
            if self._picked_a_side and (self._sizes_move or self._builds_a_table(nodes)):
                raise Clamping(self._site)
            previous, latest = latest, _variables(frame)
            if self.number >= max(2, min(MOST_UNROLLED + 1, total - 1)):
                _require_no_hidden_state(before, previous, latest, total)
                if self._noted != noted_before:
                    raise ModelError(_UNSEEN_COUNT)
        self.number = None
        self._roll(count.formula, iterations)
        sys.settrace(self._note_helper)  # until the module returns

    def _builds_a_table(self, nodes: Sequence[Node]) -> bool:
        """Whether an iteration reads no data, and makes a tensor that follows the length, such as a row of a mask."""
        wires = {wire for node in nodes for wire in node.outputs}
        return wires <= self.graph.data_free() and not all(wire.fact.concrete for wire in wires)

    @property
    def most_iterations(self) -> int:
        """Of any loop that has ended."""
        return max((len(roll.iterations) for roll in self._rolls), default=0)

    def note_frames(self) -> None:
        running = (frame for frame in sites.running_frames() if sites.is_the_modules(frame.f_code))
        self.frames += [frame for frame in running if frame not in self.frames]

    def _note_helper(self, frame: FrameType, event: str, argument: object) -> None:
        """Python reports each call here. A function that the module gives a list may cut the results of a loop."""
        caller = frame.f_back
        is_called = caller is not None and (caller in self.frames or sites.is_a_layers(caller.f_code))
        arguments = frame.f_locals.values() if is_called and sites.is_the_modules(frame.f_code) else ()
        if any(type(value) in (list, tuple) for value in arguments):
            self.frames.append(frame)

    def spans_a_loop(self, wires: Sequence[Wire]) -> bool:
        """Whether there is one from every rolled iteration of some loop that has ended."""
        return any(
            {roll.numbers.get(wire) for wire in wires} >= {*range(roll.unrolled, len(roll.iterations))}
            for roll in self._rolls
        )

    def count_of(self, wires: Sequence[Wire | None]) -> Dim | None:
        """The length of a list as a formula, if it holds one result of each rolled iteration of one loop, in a row.

        `wires` has one for each item, or None for an item that the signal does not feed.
        """
        for roll in self._rolls:
            rolled = [*range(roll.unrolled, len(roll.iterations))]
            numbers = [roll.numbers.get(wire, -1) if wire else -1 for wire in wires]
            if not rolled or [number for number in numbers if number >= roll.unrolled] != rolled:
                continue
            is_in_a_row = numbers.index(rolled[-1]) - numbers.index(rolled[0]) == len(rolled) - 1
            others = [wire for wire, number in zip(wires, numbers) if wire and number < roll.unrolled]
            if is_in_a_row and not self.spans_a_loop(others):
                return dims.dim(len(wires) + roll.count - len(roll.iterations))
        return None

    def refusal(self, reason: str) -> Refusal:
        return Refusal(f"{_CANNOT_FOLLOW}: {reason}. {_REMEDY}", sites.current_site() or self._site)

    def require_none_running(self) -> None:
        if self.number is not None:
            reason = "a loop over the signal must run to its end, and may not hold another such loop"
            raise Refusal(f"{_CANNOT_FOLLOW}: {reason}. {_REMEDY}", self._site)

    def compare(self, gap: Dim, test: Callable[[int, int], bool]) -> bool:
        """The outcome of `test(gap, 0)`, for a gap that depends on the iteration's number."""
        outcome = bool(test(self._now(gap), 0))
        if not self._is_decided(gap, test):
            shadows.require_shadows(comparing=True)
            self._tests.append(Test(gap, test, outcome))
        return outcome

    def keeps_both_sides(self, gap: Dim) -> bool:
        """Whether a `min` or `max` of two numbers that are `gap` apart is to stay a formula."""
        if self.number is None or self._is_decided(gap, operator.ge):
            return False
        if self._site in self._lessons.clamping:
            return True
        self._picked_a_side = True
        return False

    def moving_size(self, size: Dim) -> int:
        """The value in this iteration of a size that differs from one to the next."""
        self._sizes_move = True
        return self._now(size)

    def require_fixed_size(self, wire: Wire) -> None:
        """Only what is made from positions alone, such as a block of a mask, may differ in size."""
        if wire not in self.graph.data_free() and any(map(moves, wire.shape)):
            raise self.refusal(
                "this size differs from one iteration of a loop over the signal to the next, "
                "or the last segment may be shorter than the others"
            )

    def _now(self, value: Dim) -> int:
        if self.number is None:
            raise self.refusal("the index of a loop over the signal is used after the loop: use the length")
        return self.answers.value_of(in_iteration(value, self.number))

    def _is_decided(self, gap: Dim, test: Callable[[int, int], bool]) -> bool:
        """Whether a test has one outcome in every iteration, for every signal."""
        return len(possible_outcomes(test, *bounds_inside(gap, {ITERATION.name: self._count}))) == 1

    def note(self, number: object) -> None:
        """A number that the trace does not follow: the length of a list, or a constant tensor of one element."""
        if self.number is not None:
            self._noted.append(repr(number))  # as text, so that NaN equals NaN

    def part(self, x: Wire, axis: int, start: Dim, count: Dim, step: int = 1) -> Wire:
        """A slice at a place that moves with the iteration. It sees what the loop has written there."""
        if (filling := self._fillings.get(x)) is None:
            return self.graph.slice(x, axis, start, count, step)
        lead, width = dims.dim(start - filling.start), filling.width
        if axis != filling.axis or step != 1 or dims.symbols(lead, count) or lead % width or count % width:
            raise ModelError(_UNEVEN_WRITES)
        pieces = []
        for offset in range(0, count, width):
            position = self._position(start + offset)
            if position < next(iter(filling.pieces)):
                filling.last_look_back = self.number or 0
            written = filling.pieces.get(position)
            pieces.append(written or self.graph.slice(filling.before, axis, start + offset, width))
        return self.graph.concat(pieces, axis)

    def written(self, x: Wire, axis: int, start: Dim, piece: Wire) -> Wire:
        """`x` with `piece` at a place that moves with the iteration."""
        width = piece.shape[axis]
        line = dims.coefficients(start, [ITERATION])
        if line is None or dims.symbols(line[0]) or line[1] != (width,):
            raise ModelError(_UNEVEN_WRITES)
        filling = self._fillings.get(x) or _Filling(x, axis, start, width)
        if (filling.axis, filling.start) != (axis, start):
            raise ModelError(_UNEVEN_WRITES)
        filling.pieces[self._position(start)] = piece
        self._fillings[changed := self.graph.add(_Unfinished(), x)] = filling
        return changed

    def afterwards(self, wire: Wire) -> Wire:
        """What a wire stands for now, if a loop that has ended made it. Any other is left as it is."""
        if (roll := self._roll_of(wire)) is None:
            return wire
        if wire not in self._afterwards:
            filling = self._fillings.get(wire)
            is_last = roll.numbers[wire] == len(roll.iterations) - 1
            self._afterwards[wire] = self._filled(filling) if filling and is_last else roll.after(wire)
        return self._afterwards[wire]

    def joined(self, wires: Sequence[Wire], axis: int, new_axis: bool) -> list[Wire]:
        """The pieces to concatenate along `axis`, in which those of all rolled iterations have become one."""
        graph, pieces, done = self.graph, [], 0
        while done < len(wires):
            wire, roll = wires[done], self._roll_of(wires[done])
            place = axis_of(axis, wire.rank + new_axis)
            if roll and roll.numbers[wire] == roll.unrolled:
                count = len(roll.iterations) - roll.unrolled
                pieces.append(roll.joined(wires[done : done + count], place, new_axis))
            else:
                count, wire = 1, self.afterwards(wire)
                pieces.append(graph.unsqueeze(wire, place) if new_axis else wire)
            done += count
        return pieces

    def _roll_of(self, wire: Wire) -> Roll | None:
        return next((roll for roll in self._rolls if wire in roll.numbers), None)

    def _position(self, start: Dim) -> int:
        return self.answers.value_of(in_iteration(start, self.number or 0))

    def _filled(self, filling: _Filling) -> Wire:
        graph, axis, (first, *_, last) = self.graph, filling.axis, filling.pieces
        if [*filling.pieces] != [*range(first, last + 1, filling.width)]:
            raise ModelError(_UNEVEN_WRITES)
        middle = graph.concat(self.joined([*filling.pieces.values()], axis, new_axis=False), axis)
        before, end = filling.before, dims.dim(first + middle.shape[axis])
        rest = graph.slice(before, axis, end, before.shape[axis] - end)
        return graph.concat([graph.slice(before, axis, 0, first), middle, rest], axis)

    def _roll(self, count: Dim, iterations: list[Iteration]) -> None:
        if any(isinstance(node.op, Noise) for node in iterations[-1].nodes):
            raise ModelError("a loop over the signal draws noise: draw all of it before the loop")
        last = set(iterations[-1].wires)
        if any(f.last_look_back == len(iterations) - 1 for wire, f in self._fillings.items() if wire in last):
            raise ModelError("this loop reads further back than the example is long: try a longer example")
        graph = self.graph
        requirements, graph.requirements = graph.requirements, []
        for each in requirements:
            for number in (0, count - 1) if moves(each.slack) else (0,):
                graph.require(in_iteration(each.slack, number), each.reason, each.exact)
        with graph.named("loop", f"loop at {self._site}"):
            self._rolls.append(roll := Roll(graph, count, iterations))
        # The tests were proved for long signals. These comparisons note the short ones that go another way.
        for number, iteration in enumerate(iterations[: roll.unrolled or 1]):
            for gap, test, _ in iteration.tests:
                self.answers.compare(in_iteration(gap, number), test)


def _variables(frame: FrameType | None) -> Variables:
    """The plain numbers among a function's variables and its module's attributes, and the state of their lists."""
    found = dict(frame.f_locals) if frame else {}
    found |= {f"self.{name}": value for name, value in getattr(found.get("self"), "__dict__", {}).items()}
    numbers = {name: value for name, value in found.items() if type(value) in (int, float, bool)}
    lists = {name: value for name, value in found.items() if isinstance(value, list | deque) and value}
    return numbers | {name: (len(items), id(items[0]), id(items[-1])) for name, items in lists.items()}


def _require_no_hidden_state(
    before: Variables, previous: Variables, last: Variables, iterations: int
) -> None:
    """A counter or a long delay line in Python would take effect only in signals longer than the example."""
    for name, value in last.items():
        if previous.get(name) == value:
            continue
        if not isinstance(value, tuple):
            raise ModelError(f"this loop over the signal counts in the Python number `{name}`: use its index")
        if isinstance(start := before.get(name), tuple) and 2 * start[0] > iterations:
            raise ModelError(f"the list `{name}` starts too long for so short a loop: try a longer example")
