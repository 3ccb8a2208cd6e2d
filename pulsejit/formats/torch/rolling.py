"""Rolls the traced iterations of a Python loop up into one `Scan`.

Each iteration has wired its own nodes, with its number as the symbol `ITERATION`. If they are all alike, the last
one is the body of the scan, and what its nodes read tells the scan's inputs:

    a slice at the iteration's number, x[:, t]     is scanned
    a wire of an earlier iteration, h              is carried
    a wire from before the loop                    is passed whole

The first few iterations may differ, as they do after `if t == 0`. They stay in front of the scan, unrolled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pulsejit.errors import ModelError
from pulsejit.formats.torch.lengths import ITERATION, in_iteration, possible_outcomes
from pulsejit.formats.torch.tables import table_of
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.compute import DimValue
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Slice
from pulsejit.graph.op import Op, as_tuple
from pulsejit.graph.scan import Scan

MOST_UNROLLED = 8
LEAST_ROLLED = 3  # iterations that must be seen to be alike


class Test(NamedTuple):
    """A comparison of the iteration's number: `test(gap, 0)` gave `outcome`."""

    gap: Dim
    test: Callable[[int, int], bool]
    outcome: bool


@dataclass(frozen=True)
class Iteration:
    nodes: Sequence[Node]  # but for constants, which all iterations share
    tests: Sequence[Test]

    @property
    def wires(self) -> list[Wire]:
        return [wire for node in self.nodes for wire in node.outputs]


class Carry(NamedTuple):
    """The value that a wire of the body had `age` iterations ago."""

    wire: Wire
    age: int


class Roll:
    """A loop of `count` iterations, of which the first `unrolled` stay as they are."""

    def __init__(self, graph: Graph, count: Dim, iterations: Sequence[Iteration]) -> None:
        self.graph, self.count, self.iterations, self.body = graph, count, iterations, iterations[-1]
        self.numbers = {wire: number for number, each in enumerate(iterations) for wire in each.wires}
        self._copies: dict[Wire, Wire] = {}
        self._stacks: dict[Wire, Wire] = {}
        self._lasts: dict[Wire, Wire] = {}
        for self.unrolled in range(min(MOST_UNROLLED, len(iterations) - LEAST_ROLLED) + 1):
            if (
                all(map(self._always_holds, self.body.tests))
                and (initial := self._first_carries()) is not None
            ):
                self._wire_scan(initial)
                return
        raise ModelError(
            "the iterations of this loop over the signal are not all alike, or the example has too few to tell. "
            f"Only the first {MOST_UNROLLED} may differ, and a last segment must be as long as the others"
        )

    def after(self, wire: Wire) -> Wire:
        """What a wire of the first iterations or of the last one is, once the loop has ended."""
        if self.numbers[wire] < self.unrolled:
            return self._unrolled(wire)
        if self.numbers[wire] < len(self.iterations) - 1:
            raise ModelError(
                "this reads one result from the middle of a loop over the signal: "
                "first join all of them with torch.stack or torch.cat"
            )
        return self._lasts.get(wire) or self.graph.index(self._stack(wire), 0, -1)

    def joined(self, wires: Sequence[Wire], axis: int, new_axis: bool) -> Wire:
        """Concatenated, or stacked on a new axis. `wires` must be the same result of each rolled iteration."""
        expected = [self._in_body.get(wire) for wire in wires]
        numbers = [self.numbers.get(wire) for wire in wires]
        if numbers != [*range(self.unrolled, len(self.iterations))] or len(set(expected)) != 1:
            raise ModelError("only one result from every iteration of a loop over the signal can be joined")
        graph, last = self.graph, wires[-1]
        if last not in self._stacks and self._is_of_positions(last):
            piece = graph.unsqueeze(last, axis) if new_axis else last
            return table_of(piece, axis, self.unrolled, self.count)
        stack = graph.move_axis(self._stack(last), 0, axis)
        return stack if new_axis else graph.merge_axes(stack, axis)

    def _is_of_positions(self, wire: Wire) -> bool:
        """Whether a wire of the last iteration needs neither the data nor an earlier iteration."""
        sources = (node.outputs[0] for node in self.graph.ancestors([wire]))
        last = len(self.iterations) - 1
        return wire in self.graph.data_free() and all(self.numbers.get(w, last) == last for w in sources)

    def _stack(self, wire: Wire) -> Wire:
        if wire not in self._stacks:
            raise ModelError(
                "this needs a result of a loop over the signal whose iterations work on more than a fixed number "
                "of frames. In the loop, read x[:, t] or x[:, t : t + n], and append to a list or assign to y[:, t]"
            )
        return self._stacks[wire]

    def _always_holds(self, test: Test) -> bool:
        """Whether a test has one outcome from the first rolled iteration to the last, in every long signal."""
        if dims.coefficients(test.gap, [ITERATION]) is None:
            return False
        ends = [dims.bounds(in_iteration(test.gap, n), long=True) for n in (self.unrolled, self.count - 1)]
        lows, highs = zip(*ends)
        return possible_outcomes(test.test, min(lows), max(highs)) == {test.outcome}

    def _first_carries(self) -> dict[Carry, Wire] | None:
        """What the first rolled iterations read in place of each carry. None if they are not all alike."""
        rolled, body_wires = self.iterations[self.unrolled :], self.body.wires
        self._in_body = {wire: twin for each in rolled for wire, twin in zip(each.wires, body_wires)}
        initial: dict[Carry, Wire] = {}
        for number, iteration in enumerate(rolled):
            if len(iteration.nodes) != len(self.body.nodes):
                return None
            for node, twin in zip(iteration.nodes, self.body.nodes):
                if not _same_op(node.op, twin.op) or len(node.inputs) != len(twin.inputs):
                    return None
                for wire, expected in zip(node.inputs, twin.inputs):
                    if (carry := self._carry(expected)) is None:
                        alike = wire is expected
                    elif carry.age <= number:
                        is_as_old = self.numbers.get(wire) == self.unrolled + number - carry.age
                        alike = is_as_old and self._in_body[wire] is carry.wire
                    else:
                        first = initial.setdefault(Carry(carry.wire, carry.age - number), wire)
                        fits = (wire.dtype, wire.shape) == (expected.dtype, expected.shape)
                        alike = first is wire and fits and wire not in self._in_body
                    if not alike or (carry and 2 * carry.age > len(rolled)):
                        return None
        return initial

    def _carry(self, wire: Wire) -> Carry | None:
        """For a wire that the last iteration reads. Its age is 0 if that iteration made it."""
        if wire not in self._in_body:
            return None
        return Carry(self._in_body[wire], len(self.iterations) - 1 - self.numbers[wire])

    def _unrolled(self, wire: Wire) -> Wire:
        """A wire of the first iterations, with its iteration's number filled in. Any other is left as it is."""
        if wire not in self.numbers or self.numbers[wire] >= self.unrolled:
            return wire
        if wire not in self._copies:
            node = wire.node
            inputs = [*map(self._unrolled, node.inputs)]
            with self.graph.named(node.name, node.origin):
                outputs = self.graph.add(node.op.substitute({ITERATION.name: self.numbers[wire]}), *inputs)
            self._copies.update(zip(node.outputs, as_tuple(outputs)))
        return self._copies[wire]

    def _sort_body(self) -> tuple[dict[Wire, Wire], dict[Wire, Wire], list[Node]]:
        """The outer wires for those that never change and for those that are scanned, and the nodes of the scan."""
        fixed = {w: self._unrolled(w) for n in self.body.nodes for w in n.inputs if w not in self._in_body}
        scanned: dict[Wire, Wire] = {}
        inside: list[Node] = []
        for node in self.body.nodes:
            reads_fixed, moves = (
                all(wire in fixed for wire in node.inputs),
                ITERATION.name in node.op.symbols(),
            )
            with self.graph.named(node.name, node.origin):
                inputs = [fixed[wire] for wire in node.inputs] if reads_fixed else []
                if reads_fixed and not moves:
                    fixed.update(zip(node.outputs, as_tuple(self.graph.add(node.op, *inputs))))
                elif reads_fixed and (frames := self._frames(node.op, inputs)):
                    scanned[node.outputs[0]] = frames
                elif not moves and not any(dims.symbols(*w.shape) for w in (*node.inputs, *node.outputs)):
                    inside.append(node)
        while (
            True
        ):  # leave out whatever reads something that was left out, in this iteration or an earlier one
            known = {*fixed, *scanned, *(wire for node in inside for wire in node.outputs)}
            kept = [node for node in inside if all(self._in_body.get(w, w) in known for w in node.inputs)]
            if len(kept) == len(inside):
                return fixed, scanned, inside
            inside = kept

    def _frames(self, op: Op, inputs: Sequence[Wire]) -> Wire | None:
        """The results of an op that depends on the iteration's number, for all rolled iterations at once."""
        graph, count = self.graph, self.count - self.unrolled
        position = op.start if isinstance(op, Slice) else op.value if isinstance(op, DimValue) else None
        if position is None or (line := dims.coefficients(position, [ITERATION])) is None:
            return None
        start, (step,) = in_iteration(position, self.unrolled), line[1]
        if not isinstance(op, Slice):
            return graph.range(start, count, step)
        if not isinstance(op.count, int) or op.step < 1 or (step < 1 and op.count > 1):
            return None
        (x,), axis = inputs, op.axis
        reach = start + (count - 1) * step + (op.count - 1) * op.step
        graph.require(x.shape[axis] - 1 - reach, f"{graph.blamed} reads past the end of its tensor")
        if op.count == 1:
            return graph.unsqueeze(
                graph.move_axis(graph.slice(x, axis, start, count, step), axis, 0), axis + 1
            )
        windows = graph.window(
            graph.slice(x, axis, start, x.shape[axis] - start), axis, op.count, step, op.step
        )
        return graph.move_axis(graph.slice(windows, axis, 0, count), axis, 0)

    def _wire_scan(self, initial: dict[Carry, Wire]) -> None:
        """Every wire of the body is stacked, since the module has yet to show which it needs."""
        graph, count = self.graph, self.count - self.unrolled
        fixed, scanned, inside = self._sort_body()
        results = [*scanned, *(wire for node in inside for wire in node.outputs)]
        carries = [carry for carry in initial if carry.wire in results or carry.wire in fixed]
        carries = [carry for carry in carries if not dims.symbols(*carry.wire.shape)]
        needed = {*(wire for node in inside for wire in node.inputs), *(carry.wire for carry in carries)}
        whole = [wire for wire in fixed if wire in needed]

        def body(inner: Graph, *inputs: Wire) -> list[Wire]:
            wires = dict(zip([*carries, "counter", *scanned, *whole], inputs))

            def read(carry: Carry) -> Wire:
                return wires[carry if carry.age else carry.wire]

            for node in inside:
                operands = [read(self._carry(wire) or Carry(wire, 0)) for wire in node.inputs]
                with inner.named(node.name, node.origin):
                    wires.update(zip(node.outputs, inner.copy_node(node, operands)))
            return [
                *(read(Carry(wire, age - 1)) for wire, age in carries),
                *(wires[wire] for wire in results),
            ]

        if self.unrolled:
            graph.require(count, f"{graph.blamed} needs {self.unrolled} iterations at least")
        ends = graph.loop(
            body,
            [self._unrolled(initial[carry]) for carry in carries],
            [graph.range(0, count), *scanned.values()],
            [fixed[wire] for wire in whole],
        )
        self._stacks = dict(zip(results, ends[len(carries) :]))
        self._lasts = fixed | {carry.wire: end for carry, end in zip(carries, ends) if carry.age == 1}


def _same_op(a: Op, b: Op) -> bool:
    if isinstance(a, Scan) and isinstance(b, Scan):
        return replace(a, body=b.body) == b and a.body.fingerprint() == b.body.fingerprint()
    return a == b


def without_unread_stacks(graph: Graph) -> Graph:
    """The graph with only those stacked outputs of its scans that something reads."""
    readers = graph.readers()

    def trimmed(new: Graph, node: Node, inputs: list[Wire]) -> list[Wire] | None:
        if not isinstance(op := node.op, Scan):
            return None
        kept = [index for index, wire in enumerate(node.outputs) if index < op.carries or readers[wire]]
        body, outputs = op.body.rebuild(), list(op.body.outputs)
        body.outputs = {outputs[index]: body.outputs[outputs[index]] for index in kept}
        ends = dict(zip(kept, new.add(replace(op, body=body.rebuild()), *inputs)))
        return [ends.get(index, ends[kept[0]]) for index in range(len(outputs))]  # nobody reads the others

    return graph.rebuild(trimmed)
