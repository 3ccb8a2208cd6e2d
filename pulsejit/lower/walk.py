"""Walking a pulsed graph into statements. A value stays lazy until two readers, a history or a loop need it."""

from collections.abc import Sequence

from pulsejit_kernels.pad import NO_END

from pulsejit.artifact.formula import Formula
from pulsejit.errors import ModelError
from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import Cast, DimValue
from pulsejit.graph.indices import may_stray
from pulsejit.graph.movement import Take
from pulsejit.graph.op import INT, State
from pulsejit.graph.pulsed import Delay, PulsePad, StepIndex
from pulsejit.graph.scan import Scan
from pulsejit.lower import costs, operations
from pulsejit.lower.emitter import Emitter, buffers_read
from pulsejit.lower.expressions import Literal, LoopIndex, arithmetic, fold_in, literal
from pulsejit.lower.memories import History, PlannedMemory, carry, dense
from pulsejit.lower.statements import CheckIndices, Evaluate, Padding, Scanning
from pulsejit.lower.tensors import Lazy, Padded, Tensor

_MOST_ORIGINS = 8  # nodes that a statement is named after

# Delays of one wire along one axis share a history, if they start from the same fill.
_HistoryKey = tuple[Wire, int, Literal]


def _history_key(wire: Wire, op: Delay) -> _HistoryKey:
    return wire, op.axis, literal(op.fill, wire.dtype)


def _shape(wire: Wire) -> tuple[int, ...]:
    """A pulsed graph that is compiled has no symbol in its shapes."""
    return tuple(map(int, wire.shape))


class Walk:
    """Emits a whole step, and keeps the ports and memories that it needed."""

    def __init__(self, emitter: Emitter, graph: Graph) -> None:
        assert graph.schedule
        self.emitter, self.schedule = emitter, graph.schedule
        self.memories: list[PlannedMemory] = []
        self.index_checks: list[str] = []
        self._histories: dict[_HistoryKey, History] = {}
        self._pending: dict[Wire, tuple[str, ...]] = {}  # the nodes that each lazy value stands for
        self._carries: dict[Wire, Tensor] = {}
        self.inputs = [dense(_shape(wire), wire.dtype) for wire in graph.inputs.values()]
        self.outputs = [dense(_shape(wire), wire.dtype) for wire in graph.outputs.values()]
        values = self._values(graph, self.inputs)
        for port, (name, wire) in zip(self.outputs, graph.outputs.items()):
            emitter.origins = self._origins([wire], name)
            emitter.store([port], values[wire])
        emitter.origins = ("(state)",)
        self._assign([*self._carries.values()], [values[graph.feedback[wire]] for wire in self._carries])

    def _origins(self, wires: Sequence[Wire], last: str) -> tuple[str, ...]:
        earlier = [origin for wire in wires for origin in self._pending.get(wire, ())]
        return tuple(dict.fromkeys([*earlier, last]))[:_MOST_ORIGINS]

    def _values(self, graph: Graph, inputs: Sequence[Tensor]) -> dict[Wire, Lazy]:
        emitter, readers = self.emitter, graph.readers()
        values: dict[Wire, Lazy] = dict(zip(graph.inputs.values(), inputs))
        for node in graph.live_nodes():
            emitter.origins = self._origins(node.inputs, node.origin)
            if node.outputs[0] in values:
                results: Sequence[Lazy] = [values[node.outputs[0]]]
            elif isinstance(node.op, Scan):
                results = self._scan(node.op, [values[wire] for wire in node.inputs])
            else:
                results = [self._lowered(node, [values[wire] for wire in node.inputs])]
            for wire, value in zip(node.outputs, results):
                value = self._remembered(wire, value, readers[wire])
                values[wire] = emitter.realized(value) if len(readers[wire]) > 1 else value
                self._pending[wire] = () if values[wire].stored else emitter.origins
        return values

    def _remembered(self, wire: Wire, value: Lazy, readers: Sequence[Node | None]) -> Lazy:
        """Compute a wire that Delays read straight into its history, which is as long as the longest of them."""
        longest: dict[_HistoryKey, Delay] = {}
        for reader in readers:
            if reader and isinstance(reader.op, Delay) and reader.op.history:
                key = _history_key(wire, reader.op)
                longest[key] = max(longest.get(key, reader.op), reader.op, key=lambda op: op.history)
        for number, (key, op) in enumerate(longest.items()):
            name = f"{wire.name}.history{number or ''}"
            self._histories[key] = history = History(self.emitter, name, value, op.axis, op.history, op.fill)
            self.memories.append(history.memory)
            value = history.now
        return value

    def _lowered(self, node: Node, inputs: list[Lazy]) -> Lazy:
        op, output = node.op, node.outputs[0]
        shape = _shape(output)
        match op:
            case StepIndex():
                return self._evaluated("step")
            case DimValue():
                return self._evaluated(self.schedule.in_length(op.value))
            case PulsePad():
                length = NO_END if op.length is None else self.schedule.in_length(op.length)
                padding = Padding(shape[op.axis], int(op.pulse), op.delay, length, op.mode)
                return Padded(inputs[0], op.axis, padding, literal(op.value, output.dtype))
            case Delay() | State() if self.emitter.in_loop:
                raise ModelError(f"node {node.origin!r}: {op} cannot keep state inside a Scan's body")
            case Delay():
                history = self._histories.get(_history_key(node.inputs[0], op))
                return history.frames(op.history, shape[op.axis]) if history else inputs[0]
            case State():
                self._carries[output] = tensor = dense(shape, output.dtype)
                self.memories.append(carry(node.name, tensor, op.initial))
                return tensor
            case Take() if may_stray(op, node.inputs) and 0 not in shape:
                table, indices = inputs
                inputs = [table, self._checked(indices, table.shape[op.axis], node.origin)]
        value = operations.lowered(self.emitter, op, inputs)
        if value is None:
            raise ModelError(f"node {node.origin!r}: {op} has neither a kernel nor an expansion")
        return value

    def _evaluated(self, formula: Formula) -> Tensor:
        scalar = self.emitter.scratch((), INT)
        self.emitter.statements.append(Evaluate(scalar.place.buffer, formula, self.emitter.origins))
        return scalar

    def _checked(self, indices: Lazy, size: int, origin: str) -> Tensor:
        """The indices of a Take, stored as int64 and checked against the size of its table."""
        emitter = self.emitter
        stored = emitter.copied(
            indices if indices.dtype == INT else operations.pointwise(emitter, Cast(INT), indices)
        )
        emitter.statements.append(
            CheckIndices(stored.place.buffer, size, len(self.index_checks), emitter.origins)
        )
        self.index_checks.append(f"node {origin!r} got an index outside its table of {size} entries")
        return stored

    def _assign(self, targets: Sequence[Tensor], values: Sequence[Lazy]) -> None:
        """Store all values as if at once, though they may read each other's targets."""
        changing = {target.place.buffer for target in targets}
        safe = [
            self.emitter.copied_in_order(value)
            if value != target and buffers_read(value) & changing
            else value
            for target, value in zip(targets, values)
        ]
        for target, value in zip(targets, safe):
            self.emitter.store([target], value)

    def _scan(self, op: Scan, inputs: list[Lazy]) -> list[Lazy]:
        emitter, origins = self.emitter, self.emitter.origins
        initial, scanned, full = op.split(inputs)
        frames, results = scanned[0].shape[0], list(op.body.outputs.values())
        carries = [emitter.scratch(value.shape, value.dtype) for value in initial]
        for target, value in zip(carries, initial):
            emitter.store([target], value)
        sliceable = [self._sliceable(value) for value in scanned]
        whole = [emitter.realized(value) for value in full]
        stacks = [emitter.scratch((frames, *_shape(wire)), wire.dtype) for wire in results[op.carries :]]
        with emitter.loop(Scanning(frames, op.reverse)) as depth:

            def current(tensor: Tensor) -> Tensor:
                frame = emitter.picked(tensor, 0, LoopIndex(depth))
                return Tensor(frame.axes[1:], frame.expression)

            values = self._values(op.body, [*carries, *map(current, sliceable), *whole])
            emitter.origins = origins
            for stack, wire in zip(stacks, results[op.carries :]):
                emitter.store([current(stack)], values[wire])
            self._assign(carries, [values[wire] for wire in results[: op.carries]])
        return [*carries, *stacks]

    def _sliceable(self, value: Lazy) -> Tensor:
        """With one stride from each frame to the next. What is cheap to compute is left for the loop."""
        if isinstance(value, Tensor) and len(value.coalesced(0).axes[0]) <= 1:
            roots = [value.expression]
            if not fold_in(roots) and arithmetic(roots) <= costs.RECOMPUTED_INSTRUCTIONS:
                return value.coalesced(0)
        return self.emitter.copied_in_order(value)
