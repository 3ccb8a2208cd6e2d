"""Walking a pulsed graph into steps. A value stays lazy until two readers, a ring or a loop need it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pulsejit.artifact.formula import ENDLESS, Formula
from pulsejit.errors import ModelError
from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import Cast, DimValue
from pulsejit.graph.indices import may_stray
from pulsejit.graph.movement import Take
from pulsejit.graph.op import INT, State
from pulsejit.graph.pulsed import Delay, PulsePad, StepIndex
from pulsejit.graph.scan import Scan
from pulsejit.lower.emitter import Emitter, buffers_read
from pulsejit.lower.expressions import arithmetic, fold_in, literal
from pulsejit.lower.memories import Kept, Ring, carry, dense
from pulsejit.lower.operations import RULES, pointwise
from pulsejit.lower.steps import CheckIndices, Evaluate
from pulsejit.lower.tensors import Lazy, Masked, Tensor

_CHEAP = 2  # vector instructions: no more than storing a value and loading it again
_MOST_ORIGINS = 8  # nodes that a step is named after
_UNBOUNDED = ENDLESS << 14  # frames, past the end of a wire of any rate


class Walk:
    def __init__(self, emitter: Emitter, graph: Graph) -> None:
        assert graph.schedule
        self.emitter, self.schedule = emitter, graph.schedule
        self.memories: list[Kept] = []
        self.index_checks: list[str] = []
        self._rings: dict[Any, Ring] = {}
        self._states: dict[Wire, Tensor] = {}
        self.inputs = [dense(wire.shape, wire.dtype) for wire in graph.inputs.values()]
        self.outputs = [dense(wire.shape, wire.dtype) for wire in graph.outputs.values()]
        values = self._values(graph, self.inputs)
        for port, (name, wire) in zip(self.outputs, graph.outputs.items()):
            emitter.origins = (name,)
            emitter.store([port], values[wire])
        emitter.origins = ("(state)",)
        self._replace([*self._states.values()], [values[graph.feedback[wire]] for wire in self._states])

    def _values(self, graph: Graph, inputs: Sequence[Tensor]) -> dict[Wire, Lazy]:
        emitter, readers = self.emitter, graph.readers()
        values: dict[Wire, Lazy] = dict(zip(graph.inputs.values(), inputs))
        pending: dict[Wire, tuple[str, ...]] = {}  # the nodes that a lazy value stands for
        for node in graph.live_nodes():
            origins = [origin for wire in node.inputs for origin in pending.get(wire, ())]
            emitter.origins = tuple(dict.fromkeys([*origins, node.origin]))[:_MOST_ORIGINS]
            if node.outputs[0] in values:
                results: Sequence[Lazy] = [values[node.outputs[0]]]
            else:
                results = self._lowered(node, [values[wire] for wire in node.inputs])
            for wire, value in zip(node.outputs, results):
                value = self._remembered(wire, value, readers[wire])
                values[wire] = emitter.realized(value) if len(readers[wire]) > 1 else value
                pending[wire] = () if values[wire].stored else emitter.origins
        return values

    def _remembered(self, wire: Wire, value: Lazy, readers: Sequence[Node | None]) -> Lazy:
        """Compute a wire that Delays read straight into their ring."""
        histories: dict[Any, Delay] = {}
        for reader in readers:
            if reader and isinstance(reader.op, Delay) and reader.op.history:
                key = _ring_key(wire, reader.op)
                histories[key] = max(histories.get(key, reader.op), reader.op, key=lambda op: op.history)
        for index, (key, op) in enumerate(histories.items()):
            ring = Ring(
                self.emitter, f"{wire.name}.history{index or ''}", value, op.axis, op.history, op.fill
            )
            self._rings[key], value = ring, ring.now
            self.memories.append(ring.kept)
        return value

    def _lowered(self, node: Node, inputs: list[Lazy]) -> Sequence[Lazy]:
        op, emitter, output = node.op, self.emitter, node.outputs[0]
        if isinstance(op, Take) and may_stray(op, node.inputs) and 0 not in output.shape:
            inputs = [inputs[0], self._checked(node, inputs[1])]
        if type(op) in RULES:
            return [RULES[type(op)](emitter, op, *inputs)]
        if isinstance(op, Scan):
            return self._scan(op, inputs)
        if isinstance(op, StepIndex | DimValue):
            scalar = emitter.scratch((), INT)
            value = "turn" if isinstance(op, StepIndex) else self.schedule.in_length(op.value)
            emitter.steps.append(Evaluate(scalar.expression.buffer, value, emitter.origins))
            return [scalar]
        if isinstance(op, PulsePad):
            first = ("+", ("*", "turn", op.pulse), -op.delay)
            length = _UNBOUNDED if op.length is None else self.schedule.in_length(op.length)
            fill: Any = literal(op.value, output.dtype)
            if op.mode != "constant":
                fill = partial(_copied_frame, op, first, length, output.shape[op.axis])
            return [Masked(inputs[0], op.axis, first, length, fill)]
        if emitter.in_loop:
            raise ModelError(f"node {node.origin!r}: {op} cannot keep state inside a Scan's body")
        if isinstance(op, Delay):
            ring = self._rings.get(_ring_key(node.inputs[0], op))
            return [ring.frames(op.history, output.shape[op.axis]) if ring else inputs[0]]
        if isinstance(op, State):
            self._states[output] = state = dense(output.shape, output.dtype)
            self.memories.append(carry(node.name, state, op.initial))
            return [state]
        raise ModelError(f"node {node.origin!r}: {op} has neither a kernel nor an expansion")

    def _checked(self, take: Node, indices: Lazy) -> Tensor:
        """The indices of a Take, stored as int64 and checked against the size of its table."""
        emitter, size = self.emitter, take.inputs[0].shape[take.op.axis]
        stored = emitter.copied(indices if indices.dtype == INT else pointwise(emitter, Cast(INT), indices))
        number = len(self.index_checks)
        emitter.steps.append(CheckIndices(stored.expression.buffer, size, number, emitter.origins))
        self.index_checks.append(f"node {take.origin!r} got an index outside its table of {size} entries")
        return stored

    def _replace(self, targets: Sequence[Tensor], values: Sequence[Lazy]) -> None:
        """Store all values as if at once, though they may read each other's targets."""
        changing = {target.expression.buffer for target in targets}
        safe = []
        for target, value in zip(targets, values):
            if value != target and buffers_read(value) & changing:
                copy = self.emitter.scratch(value.shape, value.dtype)
                self.emitter.store([copy], value)
                value = copy
            safe.append(value)
        for target, value in zip(targets, safe):
            self.emitter.store([target], value)

    def _scan(self, op: Scan, inputs: list[Lazy]) -> list[Lazy]:
        emitter, origins = self.emitter, self.emitter.origins
        initial, scanned, full = op.split(inputs)
        count = scanned[0].shape[0]
        carries = [emitter.scratch(value.shape, value.dtype) for value in initial]
        for target, value in zip(carries, initial):
            emitter.store([target], value)
        scanned, full = [self._by_iteration(value) for value in scanned], [emitter.realized(v) for v in full]
        results = list(op.body.outputs.values())
        stacks = [emitter.scratch((count, *wire.shape), wire.dtype) for wire in results[op.carries :]]
        with emitter.loop(count) as counter:
            index = ("+", ("*", counter, -1), count - 1) if op.reverse else counter

            def current(tensor: Tensor) -> Tensor:
                frame = emitter.stepping(tensor, 0, index)
                return Tensor(frame.axes[1:], frame.expression)

            values = self._values(op.body, [*carries, *map(current, scanned), *full])
            emitter.origins = origins
            for stack, wire in zip(stacks, results[op.carries :]):
                emitter.store([current(stack)], values[wire])
            self._replace(carries, [values[wire] for wire in results[: op.carries]])
        return [*carries, *stacks]

    def _by_iteration(self, value: Lazy) -> Tensor:
        """With one stride from each iteration's elements to the next's. What is cheap is left for the loop."""
        if isinstance(value, Tensor) and len(value.coalesced(0).axes[0]) <= 1:
            roots = [value.expression]
            if not fold_in(roots) and arithmetic(roots) <= _CHEAP:
                return value.coalesced(0)
        copy = self.emitter.scratch(value.shape, value.dtype)
        self.emitter.store([copy], value)
        return copy


def _copied_frame(op: PulsePad, first: Formula, length: Formula, count: int, place: Formula) -> Formula:
    """Which of `count` frames from `first` an edge or a reflection copies to `place`."""

    def minus(a: Formula, b: Formula) -> Formula:
        return ("+", a, ("*", b, -1))

    index, last = ("+", first, place), ("+", length, -1)
    index = ("max", index, 0 if op.mode == "edge" else minus(0, index))
    index = ("min", index, last if op.mode == "edge" else minus(("*", last, 2), index))
    return ("min", ("max", minus(index, first), 0), count - 1)


def _ring_key(wire: Wire, op: Delay) -> Any:
    return wire, op.axis, literal(op.fill, wire.dtype)
