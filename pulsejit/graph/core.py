"""Nodes and wires: wiring with immediate inference, rebuilding, and whole-signal evaluation."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError, StreamError
from pulsejit.graph import dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import DTYPES, FLOAT, Axes, Const, Fact, Op, Source, State
from pulsejit.graph.timing import Schedule, Timing

_EAGER_FOLD_ELEMENTS = 16


def _operator(function: str, reflected: bool = False) -> Callable[..., Wire]:
    def apply(wire: Wire, *others: Any) -> Wire:
        return wire.graph.map(function, *((*others, wire) if reflected else (wire, *others)))

    return apply


@dataclass(eq=False, repr=False)
class Wire:
    """One output of a node. Arithmetic on wires adds nodes to their graph; `==` is identity."""

    graph: Any
    node: Node
    fact: Fact
    timing: Timing | None = None  # set on the streamed wires of a pulsed graph

    @property
    def op(self) -> Any:
        return self.node.op

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.fact.shape

    @property
    def rank(self) -> int:
        return self.fact.rank

    @property
    def dtype(self) -> np.dtype:
        return self.fact.dtype

    @property
    def value(self) -> np.ndarray | None:
        return self.fact.value

    @property
    def name(self) -> str:
        index = self.node.outputs.index(self)
        return f"{self.node.name}:{index}" if index else self.node.name

    def __repr__(self) -> str:
        return f"<{self.name}: {self.fact}>"

    __array_ufunc__ = None  # `array * wire` must reach __rmul__
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __mod__, __pow__ = _operator("floordiv"), _operator("mod"), _operator("pow")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("less", True), _operator("less_equal", True)
    __and__, __or__, __invert__, __neg__ = (
        _operator("and"),
        _operator("or"),
        _operator("not"),
        _operator("neg"),
    )


@dataclass(eq=False, repr=False)
class Node:
    name: str
    origin: str  # the node of the user's model that this one stands for
    op: Any
    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...] = field(default=())

    def axes(self) -> Axes:
        return self.op.axes([wire.fact for wire in self.inputs], [wire.fact for wire in self.outputs])

    def __repr__(self) -> str:
        return f"<{self.name}: {self.op}>"


# Given the new graph, an old node and its inputs in the new graph: its outputs, or None to copy it.
Translate = Callable[[Any, Node, list[Wire]], Wire | Sequence[Wire] | None]


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


class Network:
    """The storage of a graph. Nodes are in evaluation order, and never change once wired."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str, Wire] = {}
        self.outputs: dict[str, Wire] = {}
        self.feedback: dict[Wire, Wire] = {}  # a State, and its value on the next turn
        self.labels: dict[str, Wire] = {}  # the model's own names for tensors
        self.properties: dict[str, Any] = {}  # "rate" and "settle" among them
        self.schedule: Schedule | None = None  # set on pulsed graphs
        self._names: set[str] = set()
        self._suffixes: Counter[str] = Counter()
        self._constants: dict[Const, Wire] = {}
        self._scope: tuple[str, str] | None = None

    @contextmanager
    def named(self, name: str, origin: str | None = None) -> Iterator[None]:
        """Call the nodes wired in this block `name`, `name.1` and so on, and blame errors on it."""
        outer, self._scope = self._scope, (name, origin or name)
        try:
            yield
        except ModelError as error:
            if isinstance(error, StreamError) or hasattr(error, "node"):
                raise
            blamed = ModelError(f"node {origin or name!r}: {error}")
            blamed.node = origin or name  # type: ignore[attr-defined]
            raise blamed from error
        finally:
            self._scope = outer

    def add(self, op: Op, *inputs: Wire, name: str | None = None) -> Any:
        """Wire `op` and infer its facts. Returns its output, or a tuple for an op that gives one."""
        if name in self._names:
            raise ModelError(f"a node is already called {name!r}")
        if isinstance(op, Const) and op in self._constants:
            return self._constants[op]
        if any(not isinstance(wire, Wire) or wire.graph is not self for wire in inputs):
            raise ModelError(f"an input of {op} is not a wire of this graph")
        inferred = op.infer(*(wire.fact for wire in inputs))
        facts = as_tuple(inferred)
        for fact in facts:
            _check_fact(fact)
        values = None if isinstance(op, Const | Source) else _eager_values(op, inputs, facts)
        if values is None:
            outputs = self._append(op, inputs, facts, name)
        else:
            with self.named(*((name,) if name else self._scope or (type(op).__name__.lower(),))):
                outputs = tuple(self.add(Const(value)) for value in values)
        return outputs if isinstance(inferred, tuple) else outputs[0]

    def _append(self, op: Op, inputs: Sequence[Wire], facts: Sequence[Fact], name: str | None) -> Any:
        limits.require("the number of nodes", len(self.nodes) + 1, limits.NODES)
        stem, origin = self._scope or (type(op).__name__.lower(), None)
        if name is None:
            name = stem = f"{stem}.const" if isinstance(op, Const) and stem[-5:] != "const" else stem
            while name in self._names:
                self._suffixes[stem] += 1
                name = f"{stem}.{self._suffixes[stem]}"
        node = Node(name, origin or name, op, tuple(inputs))
        node.outputs = tuple(Wire(self, node, fact) for fact in facts)
        self.register(node)
        return node.outputs

    def register(self, node: Node) -> None:
        self._names.add(node.name)
        self.nodes.append(node)
        if isinstance(node.op, Const):
            self._constants[node.op] = node.outputs[0]

    def input(self, name: str, shape: Iterable[Any], dtype: Any = FLOAT) -> Wire:
        """Declare an input. Extents are integers, or text such as "T" and "2*T"."""
        if name in self.inputs:
            raise ModelError(f"an input is already called {name!r}")
        with self.named(name):
            self.inputs[name] = self.add(Source(np.dtype(dtype), tuple(map(dims.dim, shape))))
        return self.inputs[name]

    def output(self, name: str, wire: Wire) -> None:
        if name in self.outputs:
            raise ModelError(f"an output is already called {name!r}")
        self.outputs[name] = wire

    def const(self, value: Any, dtype: Any = None) -> Wire:
        """A constant; equal ones share a node. Floats are float32 unless `dtype` says otherwise."""
        array = np.asarray(value)
        with np.errstate(all="ignore"):
            return self.add(Const(array.astype(dtype or (FLOAT if array.dtype.kind == "f" else array.dtype))))

    def state(self, initial: np.ndarray) -> Wire:
        """A value that lasts from turn to turn. Set `feedback[state]` to its next value."""
        return self.add(State(np.asarray(initial)))

    def ancestors(self, wires: Iterable[Wire], stop: Container[Wire] = ()) -> list[Node]:
        """The nodes that `wires` depend on, through feedback but not through `stop`, in evaluation order."""
        seen, pending = set(), list(wires)
        while pending:
            wire = pending.pop()
            if wire.node not in seen and wire not in stop:
                seen.add(wire.node)
                pending += [*wire.node.inputs, *([self.feedback[wire]] if wire in self.feedback else [])]
        return [node for node in self.nodes if node in seen]

    def live_nodes(self) -> list[Node]:
        return self.ancestors([*self.inputs.values(), *self.outputs.values()])

    def readers(self) -> dict[Wire, list[Node | None]]:
        """For each live wire, who reads it: a node, or None for an output or a feedback."""
        nodes = self.live_nodes()
        readers: dict[Wire, list[Node | None]] = {wire: [] for node in nodes for wire in node.outputs}
        for node in nodes:
            for wire in node.inputs:
                readers[wire].append(node)
        for wire in [*self.outputs.values(), *(new for old, new in self.feedback.items() if old in readers)]:
            readers[wire].append(None)
        return readers

    def symbols(self) -> set[str]:
        return {name for node in self.live_nodes() for name in node.op.symbols()}

    def copy_node(self, node: Node, inputs: Sequence[Wire]) -> tuple[Wire, ...]:
        """Wire another graph's node here, skipping inference where its inputs' facts are the same."""
        unchanged = all(new.fact == old.fact and new.value is None for new, old in zip(inputs, node.inputs))
        if inputs and unchanged:
            return self._append(node.op, inputs, [wire.fact for wire in node.outputs], None)
        return as_tuple(self.add(node.op, *inputs))

    def replay(
        self, source: Network, wires: dict[Wire, Wire], translate: Translate | None = None, prefix: str = ""
    ) -> dict[Wire, Wire]:
        """Wire what `source`'s outputs need here, starting from `wires`, which is completed."""
        for node in source.ancestors(source.outputs.values(), stop=wires):
            inputs = [wires[wire] for wire in node.inputs]
            with self.named(prefix + node.name, prefix + node.origin):
                outputs = translate(self, node, inputs) if translate else None
                outputs = self.copy_node(node, inputs) if outputs is None else as_tuple(outputs)
            for old, new in zip(node.outputs, outputs, strict=True):
                wires.setdefault(old, new)
                new.timing = new.timing or old.timing
        self.feedback.update({wires[old]: wires[new] for old, new in source.feedback.items() if old in wires})
        return wires

    def rebuild(self, translate: Translate | None = None, shapes: Mapping[str, Any] | None = None) -> Self:
        """A new graph without dead nodes, each node translated or copied. `shapes` redeclares inputs."""
        result = type(self)()
        result.properties, result.schedule = dict(self.properties), self.schedule
        wires = {}
        for name, wire in self.inputs.items():
            wires[wire] = result.input(name, (shapes or {}).get(name, wire.shape), wire.dtype)
            wires[wire].timing = wire.timing
        result.replay(self, wires, translate)
        result.outputs = {name: wires[wire] for name, wire in self.outputs.items()}
        result.labels = {name: wires[wire] for name, wire in self.labels.items() if wire in wires}
        return result

    def concretize(self, values: Mapping[str, Dim]) -> Self:
        """A new graph with symbols replaced, in facts, attributes and Scan bodies."""
        shapes = {name: [dims.substitute(d, values) for d in w.shape] for name, w in self.inputs.items()}
        result = self.rebuild(lambda new, node, inputs: new.add(node.op.substitute(values), *inputs), shapes)
        result.schedule = self.schedule and self.schedule.substitute(values)
        return result

    def evaluator(
        self, targets: Sequence[Wire], values: Mapping[str, int]
    ) -> Callable[..., list[np.ndarray]]:
        """A function from `{wire: array}` to the reference values of `targets`."""
        steps = [(node, _reference(node, values)) for node in self.ancestors(targets)]
        last_reader = {wire: node for node, _ in steps for wire in node.inputs if wire not in targets}

        def evaluate(given: Mapping[Wire, np.ndarray]) -> list[np.ndarray]:
            arrays = dict(given)
            for node, reference in steps:
                if node.outputs and node.outputs[0] in given:
                    continue
                try:
                    with np.errstate(all="ignore"):
                        results = as_tuple(reference(*(arrays[wire] for wire in node.inputs)))
                except (ValueError, IndexError) as error:
                    shapes = ", ".join(str(arrays[wire].shape) for wire in node.inputs)
                    raise ModelError(f"node {node.origin!r} cannot run on {shapes}: {error}") from error
                for wire, result in zip(node.outputs, results):
                    with np.errstate(all="ignore"):
                        arrays[wire] = np.asarray(result, wire.dtype)
                for wire in node.inputs:
                    if last_reader.get(wire) is node:
                        arrays.pop(wire, None)
            return [arrays[wire] for wire in targets]

        return evaluate

    def constant_value(self, wire: Wire) -> np.ndarray | None:
        """The wire's value if it depends on constants alone, folded or not."""
        if wire.value is not None:
            return wire.value
        ops = [node.op for node in self.ancestors([wire])]
        if any(isinstance(op, Source) or op.stateful or op.symbols() for op in ops):
            return None
        return self.evaluator([wire], {})({})[0]

    def check(self) -> None:
        """Verify edges, names and facts, or raise."""
        seen: set[Wire] = set()
        if len({node.name for node in self.nodes}) != len(self.nodes):
            raise ModelError("two nodes share a name")
        for node in self.nodes:
            if not seen.issuperset(node.inputs):
                raise ModelError(f"node {node.name!r} reads a wire that does not come before it")
            inferred = as_tuple(node.op.infer(*(wire.fact for wire in node.inputs)))
            if inferred != tuple(wire.fact for wire in node.outputs):
                raise ModelError(f"node {node.name!r} should give {', '.join(map(str, inferred))}")
            labels = node.axes()
            if [*map(len, labels.inputs + labels.outputs)] != [w.rank for w in node.inputs + node.outputs]:
                raise ModelError(f"node {node.name!r} maps axes that it does not have")
            seen.update(node.outputs)
        if not seen.issuperset([*self.outputs.values(), *self.feedback.values()]):
            raise ModelError("an output is not a wire of this graph")
        for node in self.live_nodes():
            state = node.outputs[0] if isinstance(node.op, State) else None
            if state and (state not in self.feedback or self.feedback[state].fact != state.fact):
                raise ModelError(f"state {node.name!r} is not fed back a value of {state.fact}")

    def axes_mapping(self) -> dict[tuple[Wire, int], int]:
        """A label for each axis of each live wire; axes that ops relate, however indirectly, share it."""
        parents: dict[Any, Any] = {}

        def root(key: Any) -> Any:
            while parents.setdefault(key, key) != key:
                parents[key] = key = parents[parents[key]]
            return key

        nodes = self.live_nodes()
        for node in nodes:
            mapping = node.axes()
            for wire, labels in zip(node.inputs + node.outputs, mapping.inputs + mapping.outputs):
                for axis, label in enumerate(labels):
                    if label is not None:
                        parents[root((node, label))] = root((wire, axis))
        numbers: dict[Any, int] = {}
        keys = [(wire, axis) for node in nodes for wire in node.outputs for axis in range(wire.rank)]
        return {key: numbers.setdefault(root(key), len(numbers)) for key in keys}


def _reference(node: Node, values: Mapping[str, int]) -> Callable[..., Any]:
    """A signal too short to reach a node leaves it empty, whatever its op would make of that."""
    shapes = [[dims.substitute(extent, values) for extent in wire.shape] for wire in node.outputs]
    if values and all(any(isinstance(d, int) and d <= 0 for d in shape) for shape in shapes):
        return lambda *_: tuple(np.zeros([max(0, d) for d in shape]) for shape in shapes)
    return node.op.substitute(values).evaluate


def _check_fact(fact: Fact) -> None:
    if fact.dtype not in DTYPES:
        raise ModelError(f"tensors of {fact.dtype} are not supported")
    limits.require("a tensor's rank", fact.rank, limits.RANK)
    if any(isinstance(extent, int) and not 0 <= extent < 1 << 40 for extent in fact.shape):
        raise ModelError(f"{fact} has an extent that is negative or absurd")


def _eager_values(op: Op, inputs: Sequence[Wire], facts: Sequence[Fact]) -> list[np.ndarray] | None:
    if op.stateful or not all(fact.concrete for fact in facts):
        return None
    if all(0 in fact.shape and math.prod(filter(None, fact.shape)) < 1 << 40 for fact in facts):
        return [np.zeros(fact.shape, fact.dtype) for fact in facts]
    small = all(wire.value is not None and wire.value.size < _EAGER_FOLD_ELEMENTS for wire in inputs)
    modest = all(math.prod(fact.shape) <= 1 << 12 for fact in facts)
    return fold(op, inputs, facts) if inputs and small and modest else None


def fold(op: Op, inputs: Sequence[Wire], facts: Sequence[Fact]) -> list[np.ndarray] | None:
    """The outputs of `op` on constant inputs; None if it cannot be evaluated yet."""
    if op.symbols():
        return None
    try:
        with np.errstate(all="ignore"):
            results = as_tuple(op.evaluate(*(wire.value for wire in inputs)))
            return [np.asarray(result, fact.dtype) for result, fact in zip(results, facts)]
    except (ValueError, IndexError, ModelError):
        return None
