"""The variables of a Loop. Each gives the body its value, and says what the loop must carry and stack for it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
from onnx import NodeProto

from pulsejit.errors import ModelError
from pulsejit.formats.onnx import topology
from pulsejit.formats.onnx.call import Call, Subgraph
from pulsejit.formats.onnx.schemas import STANDARD_DOMAINS
from pulsejit.formats.onnx.symbolic import Symbolic, objects
from pulsejit.formats.onnx.target import Appending, Stack, Target, Value
from pulsejit.graph import Fact, Node, Wire, dims, exact
from pulsejit.graph.builder import axis_of
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Concat, Slice, Take
from pulsejit.graph.op import INT

_SO_FAR = "frames that a loop has made"


class Variable:
    """`inside` is what the body sees, and `result` what the body makes of it."""

    inside: Value

    def __init__(self, outer: Target, body: Target) -> None:
        self.outer, self.body = outer, body
        self.carries: dict[Wire, Wire] = {}  # inputs of the body, and their initial values

    def next_carries(self, result: Value) -> list[Value]:
        return []

    def additions(self, result: Value) -> list[Value]:
        """What the loop stacks."""
        return []

    def after(self, trips: Dim, carries: Sequence[Wire], stacks: Sequence[Wire]) -> Value:
        """The variable once the loop has ended."""
        raise NotImplementedError

    def _carry(self, initial: Wire) -> Wire:
        port = self.body.port(initial.shape, initial.dtype)
        self.carries[port] = initial
        return port


class _Unchanged(Variable):
    def __init__(self, outer: Target, body: Target, initial: Value) -> None:
        super().__init__(outer, body)
        self.inside = initial

    def after(self, trips: Dim, carries: Sequence[Wire], stacks: Sequence[Wire]) -> Value:
        return self.inside


class _Counted(Variable):
    """Each iteration adds the same amount, so it is a formula of the counter."""

    def __init__(self, outer: Target, body: Target, initial: Symbolic, increment: int) -> None:
        super().__init__(outer, body)
        self.start, self.dtype, self.increment = outer.settle(initial), initial.dtype, increment
        self.inside = self.outer.known(self._items(body.counter), self.dtype)

    def after(self, trips: Dim, carries: Sequence[Wire], stacks: Sequence[Wire]) -> Value:
        return self.outer.known(self._items(trips), self.dtype, self._items(dims.maximum(trips, 0)))

    def _items(self, trips: Dim) -> np.ndarray:
        return objects(
            [exact.tidy(item + self.increment * trips) for item in self.start.flat], self.start.shape
        )


class _Carried(Variable):
    def __init__(self, outer: Target, body: Target, initial: Wire) -> None:
        super().__init__(outer, body)
        self.inside = self._carry(initial)

    def next_carries(self, result: Value) -> list[Value]:
        return [result]

    def after(self, trips: Dim, carries: Sequence[Wire], stacks: Sequence[Wire]) -> Value:
        return carries[0]


class _Appended(Variable):
    """A sequence that gets one more tensor in each iteration. The items that the body reads back are carried."""

    def __init__(self, outer: Target, body: Target, initial: list[Value], item: Callable[[], Fact]) -> None:
        super().__init__(outer, body)
        self.initial, self._item = initial, item
        self.length = dims.dim(len(initial) + body.counter)
        self.inside = Appending(self)

    def from_end(self, back: int) -> Wire:
        while (carried := len(self.carries)) < back:
            if carried < len(self.initial):
                self._carry(self.outer.wire(self.initial[-1 - carried]))
            else:  # the body reads this only on a branch that the first iterations do not take
                fact = self._item()
                self._carry(self.outer.graph.full(fact.shape, 0, fact.dtype))
        return list(self.carries)[back - 1]

    def next_carries(self, result: Value) -> list[Value]:
        return [*self.additions(result), *self.carries][: len(self.carries)]

    def additions(self, result: Value) -> list[Value]:
        if not isinstance(result, Appending) or result.growing is not self or result.item is None:
            raise ModelError("a Loop must append one tensor to a sequence in each iteration")
        return [result.item]

    def after(self, trips: Dim, carries: Sequence[Wire], stacks: Sequence[Wire]) -> Value:
        graph = self.outer.graph
        earlier = [graph.unsqueeze(self.outer.wire(item), 0) for item in self.initial]
        return Stack(graph.concat([*earlier, *stacks], 0))


class _Extended(Variable):
    """A tensor that grows along an axis. The body sees only the last `tail` elements, which are all that it reads."""

    def __init__(self, outer: Target, body: Target, initial: Wire, axis: int, tail: int) -> None:
        super().__init__(outer, body)
        self.initial, self.axis, self.tail = initial, axis, tail
        if tail:
            self.inside = self._carry(outer.graph.slice(initial, axis, initial.shape[axis] - tail, tail))
        else:
            self.inside = body.graph.full(initial.fact.spliced(axis, 1, 0).shape, 0, initial.dtype)

    def next_carries(self, result: Value) -> list[Value]:
        longer = self.body.wire(result)
        start = longer.shape[self.axis] - self.tail
        return [self.body.graph.slice(longer, self.axis, start, self.tail)] if self.tail else []

    def additions(self, result: Value) -> list[Value]:
        longer = self.body.wire(result)
        return [self.body.graph.slice(longer, self.axis, self.tail, longer.shape[self.axis] - self.tail)]

    def after(self, trips: Dim, carries: Sequence[Wire], stacks: Sequence[Wire]) -> Value:
        graph = self.outer.graph
        added = graph.merge_axes(graph.move_axis(stacks[0], 0, self.axis), self.axis)
        return graph.concat([self.initial, added], self.axis)


def variables_of(node: Call, body: Target) -> list[Variable]:
    outer, subgraph = node.target, node["body"]
    initials = cast(list[Value], node.inputs[2:])
    increments, growth = _increments(subgraph), _growth(subgraph)
    if not len(initials) == len(increments) == len(growth):
        raise ModelError(f"the Loop has {len(initials)} variables, but its body has {len(increments)}")

    def variable(number: int, initial: Value) -> Variable:
        if increments[number] == 0:
            return _Unchanged(outer, body, initial)
        if (increment := increments[number]) and (start := outer.symbolic(initial)):
            return _Counted(outer, body, start, increment)
        if isinstance(initial, list):
            return _Appended(outer, body, initial, lambda: _first_item(node, number))
        wire = outer.wire(initial)
        if (grows := growth[number]) is None:
            return _Carried(outer, body, wire)
        axis, is_read = axis_of(grows[0], wire.rank), grows[1]
        return _Extended(outer, body, wire, axis, _tail_read(node, number, axis) if is_read else 0)

    return [variable(number, initial) for number, initial in enumerate(initials)]


def _first_item(node: Call, number: int) -> Fact:
    """What the first iteration appends to a sequence. It is run in a graph that is thrown away."""
    trial = Target(node.target)
    results = node["body"].run(trial, [trial.graph.const(0, INT), trial.graph.const(True), *node.inputs[2:]])
    return trial.wire(results[1 + number][-1]).fact


def _tail_read(node: Call, number: int, axis: int) -> int:
    """How far back from its end the body reads a tensor that it extends. It is tried on one of unknown length."""
    variables, initial = list(node.inputs[2:]), node.wire(2 + number)
    trial, so_far = Target(node.target), dims.symbol(_SO_FAR)
    variables[number] = grown = trial.port(initial.fact.spliced(axis, 1, so_far).shape, initial.dtype)
    iteration = Symbolic(objects([trial.counter], ()), INT)
    results = node["body"].run(trial, [iteration, trial.graph.const(True), *variables])
    longer, tails = trial.wire(results[1 + number]), [0]
    for found in trial.graph.nodes:
        if found is longer.node or found is grown.node:
            continue
        if grown in found.inputs or longer in found.inputs or _SO_FAR in found.op.symbols():
            tail = _reach_from_end(found, axis, so_far) if found.inputs[:1] == (grown,) else None
            if tail is None:
                raise ModelError(
                    "a Loop can read a tensor that it extends only at a fixed distance from its end"
                )
            tails.append(tail)
    if not isinstance(longer.op, Concat) or dims.bounds(initial.shape[axis], long=True)[0] < max(tails):
        raise ModelError(
            f"the Loop reads {max(tails)} elements back, from a tensor that starts as {initial.fact}"
        )
    return max(tails)


def _reach_from_end(node: Node, axis: int, extent: Dim) -> int | None:
    op = node.op
    if isinstance(op, Slice) and op.axis == axis and isinstance(op.count, int):
        reach = dims.dim(extent - op.start - min(0, (op.count - 1) * op.step))
        return reach if isinstance(reach, int) else None
    if isinstance(op, Take) and op.axis == axis and (index := node.inputs[1].value) is not None:
        return -int(index.min()) if index.size and index.max() < 0 else None
    return None


def _nodes_of(body: Subgraph, op: str) -> dict[str, NodeProto]:
    """The body's nodes of one standard op, by their output."""
    nodes = [node for node in body.proto.node if node.op_type == op and node.domain in STANDARD_DOMAINS]
    return {name: node for node in nodes for name in node.output}


def _increments(body: Subgraph) -> list[int | None]:
    """For each of a Loop's variables, the constant that an iteration adds to it, if that is all it does."""
    copies, sums = _nodes_of(body, "Identity"), _nodes_of(body, "Add")

    def origin(name: str) -> str:
        for _ in copies:  # bounded, since the body has not been checked for cycles yet
            if name not in copies:
                break
            name = copies[name].input[0]
        return name

    def increment(before: str, after: str) -> int | None:
        if after == before:
            return 0
        terms = map(origin, sums[after].input) if after in sums else ()
        others = [name for name in terms if name != before]
        amount = body.constant(others[0]) if len(others) == 1 else None
        return None if amount is None or amount.dtype.kind != "i" or amount.shape else int(amount)

    return [increment(a.name, origin(b.name)) for a, b in zip(body.proto.input[2:], body.proto.output[1:])]


def _growth(body: Subgraph) -> list[tuple[int, bool] | None]:
    """For each of a Loop's variables that an iteration extends: the axis, and whether anything else reads it."""
    proto, joins = body.proto, _nodes_of(body, "Concat")
    uses = Counter(port.name for port in proto.output)
    for node in proto.node:
        uses.update([*node.input, *topology.captured(node)])

    def growth(before: str, after: str) -> tuple[int, bool] | None:
        if after not in joins or joins[after].input[:1] != [before] or len(joins[after].input) < 2:
            return None
        axes = [a.i for a in joins[after].attribute if a.name == "axis" and not a.ref_attr_name]
        return (axes[0], uses[before] + uses[after] > 2) if axes else None

    return [growth(a.name, b.name) for a, b in zip(proto.input[2:], proto.output[1:])]
