"""The storage of a graph: wiring with immediate inference, walking, and rebuilding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pulsejit import limits
from pulsejit.errors import ModelError, StreamError, UsageError
from pulsejit.graph import dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.evaluation import Evaluator, eager_values
from pulsejit.graph.initial import converted
from pulsejit.graph.op import ABSURD_EXTENT, DTYPES, FLOAT, Const, Fact, Op, Source, State, as_tuple
from pulsejit.graph.properties import Described
from pulsejit.graph.requirements import Requiring
from pulsejit.graph.timing import Schedule
from pulsejit.graph.wires import Node, Wire

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph

# Given the new graph, an old node and its inputs in the new graph: its outputs, or None to copy it.
Translate = Callable[["Graph", Node, list[Wire]], Wire | Sequence[Wire] | None]


class NodeError(ModelError):
    """An error that already names its node."""


class _Scope:
    """The block of `Network.named`. Passes enter one for every node, so it is a class: a generator is slower."""

    def __init__(self, graph: Network, name: str, origin: str) -> None:
        self.graph, self.name, self.origin = graph, name, origin

    def __enter__(self) -> None:
        self.outer, self.graph._scope = self.graph._scope, (self.name, self.origin)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.graph._scope = self.outer
        if isinstance(error, ModelError) and not isinstance(error, StreamError | NodeError):
            raise NodeError(f"node {self.origin!r}: {error}") from error


class Network(Requiring, Described):
    """The lowest layer of `Graph`. Nodes are in evaluation order, and never change once wired."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.inputs: dict[str, Wire] = {}
        self.outputs: dict[str, Wire] = {}
        self.feedback: dict[Wire, Wire] = {}  # a State, and its value on the next step
        self.labels: dict[str, Wire] = {}  # the model's own names for tensors
        self.initial: dict[str, np.ndarray] = {}  # the starting values of knobs and states, by input
        self.schedule: Schedule | None = None  # set on pulsed graphs
        self._names: set[str] = set()
        self._suffixes: Counter[str] = Counter()
        self._constants: dict[Const, Wire] = {}
        self._data_free: set[Wire] = set()
        self._scope: tuple[str, str] | None = None

    def named(self, name: str, origin: str | None = None) -> AbstractContextManager[None]:
        """Call the nodes wired in this block `name`, `name.1` and so on. Errors blame `origin`, or else `name`.

        Example:

            with graph.named("gain"):
                y = 2 * x
        """
        return _Scope(self, name, origin or name)

    @property
    def blamed(self) -> str:
        """The model's node that is being wired, as a message names it."""
        return f"node {self._scope[1]!r}" if self._scope else "the model"

    def add(self, op: Op, *inputs: Wire, name: str | None = None) -> Any:
        """Wire `op` and infer its facts. Returns a `Wire`, or a tuple of them if `op.infer` gives a tuple."""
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
        values = None if isinstance(op, Const | Source) else eager_values(op, inputs, facts)
        if values is None:
            outputs = self._append(op, inputs, facts, name)
        else:
            with self.named(*((name,) if name else self._scope or (type(op).__name__.lower(),))):
                outputs = tuple(self.add(Const(value)) for value in values)
        return outputs if isinstance(inferred, tuple) else outputs[0]

    def _append(
        self, op: Op, inputs: Sequence[Wire], facts: Sequence[Fact], name: str | None
    ) -> tuple[Wire, ...]:
        limits.require("the number of nodes", len(self.nodes) + 1, limits.NODES)
        stem, origin = self._scope or (type(op).__name__.lower(), None)
        if name is None:
            is_operand = isinstance(op, Const) and not stem.endswith("const")
            name = self._unused_name(f"{stem}.const" if is_operand else stem)
        node = Node(name, origin or name, op, tuple(inputs))
        node.outputs = tuple([Wire(cast("Graph", self), node, fact) for fact in facts])
        self.register(node)
        return node.outputs

    def _unused_name(self, stem: str) -> str:
        name = stem
        while name in self._names:
            self._suffixes[stem] += 1
            name = f"{stem}.{self._suffixes[stem]}"
        return name

    def register(self, node: Node) -> None:
        self._names.add(node.name)
        self.nodes.append(node)
        if (
            not isinstance(node.op, Source)
            and not node.op.stateful
            and self._data_free.issuperset(node.inputs)
        ):
            self._data_free.update(node.outputs)
        if isinstance(node.op, Const):
            self._constants[node.op] = node.outputs[0]

    def input(
        self,
        name: str,
        shape: Iterable[Dim | str],
        dtype: DTypeLike = FLOAT,
        initial: ArrayLike | None = None,
    ) -> Wire:
        """Declare an input called `name`, of type `dtype`. A knob starts at `initial`.

        The extents of `shape` are integers, or text such as "T" and "2*T".

        Example:

            gain = graph.input("gain", (1,), initial=0.5)
        """
        if name in self.inputs:
            raise ModelError(f"an input is already called {name!r}")
        with self.named(name):
            self.inputs[name] = self.add(Source(np.dtype(dtype), tuple(map(dims.dim, shape))))
        if initial is not None:
            self.set_initial(name, initial)
        return self.inputs[name]

    def set_initial(self, name: str, value: ArrayLike) -> None:
        """Give a knob or a state its starting value: a number, or an array that broadcasts to its shape."""
        if name not in self.inputs:
            raise UsageError(f"initial= names {name!r}, but the inputs are: {', '.join(self.inputs)}")
        self.initial[name] = converted(name, value, self.inputs[name].fact)

    def initial_value(self, name: str) -> np.ndarray:
        """The starting value of an input whose shape is concrete; zeros if it was given none."""
        wire = self.inputs[name]
        return np.full(wire.shape, self.initial.get(name, 0), wire.dtype)

    def output(self, name: str, wire: Wire) -> None:
        """Declare `wire` as an output called `name`.

        Example:

            graph.output("louder", 2 * x)
        """
        if name in self.outputs:
            raise ModelError(f"an output is already called {name!r}")
        self.outputs[name] = wire

    def const(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Wire:
        """A constant `value`; equal ones share a node. Floats are float32 unless `dtype` says otherwise.

        Example:

            taps = graph.const([0.25, 0.5, 0.25])
        """
        array = np.asarray(value)
        with np.errstate(all="ignore"):
            return self.add(Const(array.astype(dtype or (FLOAT if array.dtype.kind == "f" else array.dtype))))

    def state(self, initial: np.ndarray) -> Wire:
        """A value that lasts from step to step. Set `feedback[state]` to its next value."""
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

    def data_free(self) -> Set[Wire]:
        """The wires that no input and no state feeds."""
        return self._data_free

    def symbols(self) -> set[str]:
        return {name for node in self.live_nodes() for name in node.op.symbols()}

    def copy_node(self, node: Node, inputs: Sequence[Wire]) -> tuple[Wire, ...]:
        """Wire another graph's node here, skipping inference where its inputs' facts are the same."""
        op = node.op
        if isinstance(op, Const):
            if op in self._constants:
                return (self._constants[op],)
        elif not inputs or not all(map(_is_as_before, inputs, node.inputs)):
            return as_tuple(self.add(op, *inputs))
        return self._append(op, inputs, [wire.fact for wire in node.outputs], None)

    def replay(
        self, source: Network, wires: dict[Wire, Wire], translate: Translate | None = None, prefix: str = ""
    ) -> dict[Wire, Wire]:
        """Wire what `source`'s outputs need here, starting from `wires`, which is completed."""
        self.adopt_requirements(source.requirements)
        for node in source.ancestors(source.outputs.values(), stop=wires):
            inputs = [wires[wire] for wire in node.inputs]
            with self.named(prefix + node.name, prefix + node.origin):
                outputs = translate(cast("Graph", self), node, inputs) if translate else None
                outputs = self.copy_node(node, inputs) if outputs is None else as_tuple(outputs)
            for old, new in zip(node.outputs, outputs, strict=True):
                wires.setdefault(old, new)
                new.timing = new.timing or old.timing
        self.feedback.update({wires[old]: wires[new] for old, new in source.feedback.items() if old in wires})
        return wires

    def rebuild(
        self, translate: Translate | None = None, shapes: Mapping[str, Sequence[Dim]] | None = None
    ) -> Self:
        """A new graph without dead nodes, each node translated or copied. `shapes` redeclares inputs."""
        result = type(self)()
        result.properties, result.schedule = dict(self.properties), self.schedule
        wires = {}
        for name, wire in self.inputs.items():
            shape = (shapes or {}).get(name, wire.shape)
            wires[wire] = result.input(name, shape, wire.dtype, self.initial.get(name))
            wires[wire].timing = wire.timing
        result.replay(self, wires, translate)
        result.outputs = {name: wires[wire] for name, wire in self.outputs.items()}
        result.labels = {name: wires[wire] for name, wire in self.labels.items() if wire in wires}
        return result

    def concretize(self, values: Mapping[str, Dim]) -> Self:
        """A new graph in which symbols are replaced by `values`, in shapes, attributes and the bodies of loops.

        Example:

            fixed = model.concretize({"T": 100})
        """
        shapes = {name: [dims.substitute(d, values) for d in w.shape] for name, w in self.inputs.items()}
        result = self.rebuild(lambda new, node, inputs: new.add(node.op.substitute(values), *inputs), shapes)
        result.bind_requirements(values)
        result.schedule = self.schedule and self.schedule.substitute(values)
        return result

    def evaluator(self, targets: Sequence[Wire], values: Mapping[str, int]) -> Evaluator:
        """A function from `{wire: array}` to the reference values of `targets`. `values` binds the symbols."""
        return Evaluator(self.ancestors(targets), targets, values)

    def constant_value(self, wire: Wire) -> np.ndarray | None:
        """The wire's value if it depends on constants alone, folded or not."""
        if wire.value is not None:
            return wire.value
        ops = [node.op for node in self.ancestors([wire])]
        if any(isinstance(op, Source) or op.stateful or op.symbols() for op in ops):
            return None
        return self.evaluator([wire], {})({})[0]


def _is_as_before(new: Wire, old: Wire) -> bool:
    """A wire that has become a constant is not, since its reader may now be worked out at once."""
    return new.fact is old.fact or (new.fact.value is None and new.fact == old.fact)


def _check_fact(fact: Fact) -> None:
    if fact.dtype not in DTYPES:
        raise ModelError(f"tensors of {fact.dtype} are not supported")
    limits.require("a tensor's rank", fact.rank, limits.RANK)
    if any(isinstance(extent, int) and not 0 <= extent < ABSURD_EXTENT for extent in fact.shape):
        raise ModelError(f"{fact} has an extent that is negative or absurd")
