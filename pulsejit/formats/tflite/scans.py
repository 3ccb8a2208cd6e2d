"""Recognising a WHILE that walks over frames, as the converter writes a GRU or any other recurrent layer.

    while i < count:                          Scan over x[:count]:
        h = cell(h, x[i])                         h = cell(h, frame)
        y = concat(y[:i], [h], y[i + 1:])         stack h
        i = i + 1

Each of the loop's values is a counter, unchanged, a stack such as `y`, or else a carry such as `h`.
"""

from collections.abc import Collection, Sequence

from pulsejit.errors import ModelError
from pulsejit.formats.tflite.interpreter import Interpreter, Value, as_wire
from pulsejit.formats.tflite.model import Operator, Subgraph
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim

_WITH_EFFECTS = ("VAR_HANDLE", "CALL_ONCE", "IF", "WHILE")


def as_scan(
    interpreter: Interpreter, test: Subgraph, body: Subgraph, values: Sequence[Value]
) -> list[Wire] | None:
    """The loop's results, or None if it is not of that form."""
    wires = [value for value in values if isinstance(value, Wire)]
    has_effects = any(operator.name in _WITH_EFFECTS for operator in body.operators)
    if has_effects or any(tensor.is_variable for tensor in body.tensors):
        return None
    if not len(wires) == len(values) == len(test.inputs) == len(body.inputs) == len(body.outputs):
        return None
    loop = _Loop(interpreter, body, wires)
    count = loop.count(test, test.outputs[0])
    if count is None or (isinstance(count, int) and count <= 1):
        return None
    return loop.scan(count)


class _Loop:
    """The loop's values go by their place among its inputs."""

    def __init__(self, interpreter: Interpreter, body: Subgraph, values: Sequence[Wire]) -> None:
        self.interpreter, self.body, self.values, self.producers = interpreter, body, values, body.producers()
        places = range(len(values))
        self.unchanged = [place for place in places if body.inputs[place] == body.outputs[place]]
        starting_at_zero = [place for place in places if interpreter.sizes(values[place]) == [0]]
        self.counters = [place for place in starting_at_zero if self._adds_one(place)]

    def _adds_one(self, place: int) -> bool:
        operator = self.producers.get(self.body.outputs[place])
        if not operator or operator.name != "ADD" or operator.inputs[0] != self.body.inputs[place]:
            return False
        step = self.body.tensors[operator.inputs[1]].data
        return step is not None and step.tolist() == 1 and self.values[place].rank == 0

    def count(self, test: Subgraph, condition: int) -> Dim | None:
        """The number of rounds, if the condition is `counter < limit`, or several of those."""
        operator = test.producers().get(condition)
        if operator and operator.name == "LOGICAL_AND":
            a, b = (self.count(test, operand) for operand in operator.inputs)
            return None if a is None or b is None else dims.minimum(a, b)
        counters = [test.inputs[place] for place in self.counters]
        if not operator or operator.name != "LESS" or operator.inputs[0] not in counters:
            return None
        fixed: dict[int, Value] = {test.inputs[place]: self.values[place] for place in self.unchanged}
        if _read(test, [operator.inputs[1]], fixed) & (set(test.inputs) - fixed.keys()):
            return None
        (limit,) = self.interpreter.compute(test, fixed, [operator.inputs[1]])
        sizes = self.interpreter.sizes(as_wire(limit))
        return sizes[0] if sizes else None

    def _positions(self, operands: Sequence[int], counter: Dim) -> list[list[Dim] | None]:
        """What some integer tensors of the body hold in the round `counter`."""
        graph = Graph()
        scratch = self.interpreter.within(graph)
        given: dict[int, Value] = {
            self.body.inputs[place]: graph.cast(graph.dim_value(counter), self.values[place].dtype)
            for place in self.counters
        }
        if _read(self.body, operands, given) & (set(self.body.inputs) - given.keys()):
            return []
        return [scratch.sizes(as_wire(value)) for value in scratch.compute(self.body, given, operands)]

    def _stacked_frame(self, place: int, count: Dim) -> int | None:
        """The tensor that each round writes to its own frame of this value, if that is what becomes of it."""
        operator, stack = self.producers.get(self.body.outputs[place]), self.body.inputs[place]
        if not operator or len(operator.inputs) != 3 or self.values[place].shape[:1] != (count,):
            return None
        operands: Sequence[int]
        i, others = dims.position("round"), self.values[place].rank - 1
        if operator.name == "DYNAMIC_UPDATE_SLICE" and operator.inputs[0] == stack:
            operands, expected = operator.inputs[2:], [[i, *[0] * others]]
        elif operator.name == "CONCATENATION" and not operator.options.get("Axis"):
            head, tail = (self.producers.get(operator.inputs[end]) for end in (0, 2))
            if not (head and tail and _slices(head, stack) and _slices(tail, stack)):
                return None
            operands = (*head.inputs[1:], *tail.inputs[1:])
            expected = [[0, *[0] * others], [i, *[-1] * others], [i + 1, *[0] * others], [-1, *[-1] * others]]
        else:
            return None
        return operator.inputs[1] if self._positions(operands, i) == expected else None

    def _frames_read(self, count: Dim) -> dict[int, Wire]:
        """For each tensor of the body that is `x[counter]`, all of those frames."""
        whole = {self.body.inputs[place]: self.values[place] for place in self.unchanged}
        counters, graph = {self.body.inputs[place] for place in self.counters}, self.interpreter.graph
        frames = {}
        for operator in self.body.operators:
            plain = operator.name == "GATHER" and not any(map(operator.options.get, ("Axis", "BatchDims")))
            if plain and operator.inputs[0] in whole and operator.inputs[1] in counters:
                frames[operator.outputs[0]] = graph.slice(whole[operator.inputs[0]], 0, 0, count)
        return frames

    def scan(self, count: Dim) -> list[Wire] | None:
        graph, body, values = self.interpreter.graph, self.body, self.values
        others = [place for place in range(len(values)) if place not in (*self.unchanged, *self.counters)]
        stacks = {
            place: frame for place in others if (frame := self._stacked_frame(place, count)) is not None
        }
        carried = [place for place in others if place not in stacks]
        wanted = [*(body.outputs[place] for place in carried), *stacks.values()]
        scanned = self._frames_read(count)
        read = _read(body, wanted, scanned)
        if any(body.inputs[place] in read for place in stacks):
            return None
        for place in self.counters:
            if body.inputs[place] in read or not scanned:
                scanned[body.inputs[place]] = graph.cast(graph.range(0, count), values[place].dtype)
        carries = {body.inputs[place]: values[place] for place in carried}
        whole = {body.inputs[place]: values[place] for place in self.unchanged if body.inputs[place] in read}

        def iterate(inner: Graph, *wires: Wire) -> list[Wire]:
            given = dict(zip([*carries, *scanned, *whole], wires))
            return [as_wire(value) for value in self.interpreter.within(inner).compute(body, given, wanted)]

        depth = self.interpreter.budget.depth
        try:
            ends = graph.loop(iterate, [*carries.values()], [*scanned.values()], [*whole.values()])
        except ModelError:
            self.interpreter.budget.depth = depth
            if isinstance(count, int):  # sizes that change from round to round are fixed once it is unrolled
                return None
            raise
        results = list(values)
        for place, end in zip([*carried, *stacks], ends):
            results[place] = graph.squeeze(end, 1) if place in stacks else end
        for place in self.counters:
            results[place] = graph.cast(graph.dim_value(count), values[place].dtype)
        return results


def _slices(operator: Operator, tensor: int) -> bool:
    return operator.name == "SLICE" and operator.inputs[0] == tensor


def _read(subgraph: Subgraph, wanted: Sequence[int], given: Collection[int]) -> set[int]:
    """The tensors that go into those `wanted`, and these themselves."""
    return {*wanted, *(index for operator in subgraph.needed(wanted, given) for index in operator.inputs)}
