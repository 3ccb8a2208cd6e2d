"""Running the operators of a subgraph, which wires a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.contents import blaming, guarded
from pulsejit.formats.tflite import tensors
from pulsejit.formats.tflite.model import ABSENT, Model, Operator, Subgraph, Tensor
from pulsejit.formats.tflite.variables import Variables
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements

_MOST_SIZES = 256  # in one operand that gives a shape, axes or widths


class Complex(NamedTuple):
    real: Wire
    imaginary: Wire


@dataclass(frozen=True)
class Handle:
    """Refers to a resource variable."""

    name: str


Value = Wire | Complex | Handle
Rule = Callable[["Graph", "Call"], Value | list[Wire] | list[Value]]

RULES: dict[str, Rule] = {}
# These only move elements. So they apply to each part of a complex tensor, and keep values on their grid.
_MOVING: set[str] = set()


def rule(*names: str, moving: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        _MOVING.update(names if moving else ())
        return function

    return register


@dataclass
class Budget:
    """Loops are unrolled and subgraphs call each other, so both are counted."""

    operators: int = 0
    depth: int = 0


@dataclass
class Interpreter:
    model: Model
    graph: Graph
    variables: Variables
    budget: Budget = field(default_factory=Budget)
    elements: Elements = field(default_factory=Elements)

    def within(self, graph: Graph) -> Interpreter:
        """An interpreter that wires another graph, such as a loop's body."""
        return Interpreter(self.model, graph, Variables(graph), self.budget)

    def subgraph(self, index: int) -> Subgraph:
        if not 0 < index < len(self.model.subgraphs):
            raise ModelError(f"there is no subgraph {index} to call")
        return self.model.subgraphs[index]

    def call(self, subgraph: Subgraph, arguments: Sequence[Value]) -> list[Value]:
        """Run all of a subgraph, with its effects on variables."""
        if len(arguments) != len(subgraph.inputs):
            raise ModelError(f"the subgraph takes {len(subgraph.inputs)} inputs, not {len(arguments)}")
        return self.run(subgraph, subgraph.operators, dict(zip(subgraph.inputs, arguments)), subgraph.outputs)

    def compute(self, subgraph: Subgraph, given: Mapping[int, Value], wanted: Sequence[int]) -> list[Value]:
        """Run only what some tensors of a subgraph need."""
        return self.run(subgraph, subgraph.needed(wanted, given), dict(given), wanted)

    def run(
        self,
        subgraph: Subgraph,
        operators: Sequence[Operator],
        values: dict[int, Value],
        wanted: Sequence[int],
    ) -> list[Value]:
        """`values` holds the tensors that are known, and gains those that are computed."""
        self.budget.operators += len(operators) + 1
        self.budget.depth += 1
        limits.require("the number of operators, with loops unrolled", self.budget.operators, limits.NODES)
        limits.require("the nesting of subgraphs", self.budget.depth, limits.NESTING)
        for operator in operators:
            name = subgraph.tensors[operator.outputs[0]].name if operator.outputs else ""
            # The converter joins the names of all the operators that it has fused.
            name = name.partition(";")[0] or operator.name.lower()
            with self.graph.named(name), blaming(operator.name), guarded():
                values.update(zip(operator.outputs, self._results(Call(self, subgraph, operator, values))))
        self.budget.depth -= 1
        return [self.value(subgraph, index, values) for index in wanted]

    def value(self, subgraph: Subgraph, index: int, values: dict[int, Value]) -> Value:
        tensor = subgraph.tensors[index]
        if tensor.is_variable:
            return self.variables.read_tensor(tensor)
        if index not in values:
            values[index] = tensors.constant(self.graph, tensor)
        return values[index]

    def _results(self, call: Call) -> list[Value]:
        operator, stored = call.operator, call.subgraph.tensors
        operands = {index: call.values.get(index) for index in operator.inputs}
        pairs = {index: value for index, value in operands.items() if isinstance(value, Complex)}
        if pairs and operator.name in _MOVING:
            known = {index: value for index, value in operands.items() if value is not None}
            halves = (known | {index: pair[part] for index, pair in pairs.items()} for part in (0, 1))
            real, imaginary = (self._results(replace(call, values=half)) for half in halves)
            return [Complex(as_wire(a), as_wire(b)) for a, b in zip(real, imaginary)]
        given = RULES[operator.name](self.graph, call)
        results: list[Value] = [*given] if isinstance(given, list) else [given]
        if len(results) != len(operator.outputs):
            raise ModelError(f"it gives {len(results)} outputs, but the file lists {len(operator.outputs)}")
        sources = [
            stored[index] for index in operator.inputs if index != ABSENT and stored[index].quantisation
        ]
        for place, (result, index) in enumerate(zip(results, operator.outputs)):
            if not stored[index].quantisation:
                continue
            moved = operator.name in _MOVING and all(tensors.same_grid(x, stored[index]) for x in sources)
            # Signals that are joined are rounded even so. The next product then sums whole numbers, and
            # so gives the same result at any pulse.
            if not moved or (len(sources) > 1 and not as_wire(result).fact.concrete):
                results[place] = tensors.rounded(as_wire(result), stored[index])
        return results

    def sizes(self, wire: Wire) -> list[Dim] | None:
        """The elements of an integer tensor as numbers or formulas, or None if they depend on data."""
        if wire.dtype.kind not in "iub" or not wire.fact.concrete or dims.product(wire.shape) > _MOST_SIZES:
            return None
        found = [self.elements.at(wire, place) for place in np.ndindex(wire.shape)]
        return None if any(size is None for size in found) else [dims.dim(size) for size in found]


def as_wire(value: Value) -> Wire:
    if not isinstance(value, Wire):
        raise ModelError(
            f"it does not take {'complex numbers' if isinstance(value, Complex) else 'a resource'}"
        )
    return value


@dataclass(frozen=True)
class Call:
    """One operator and its operands, which are asked for by position."""

    interpreter: Interpreter
    subgraph: Subgraph
    operator: Operator
    values: dict[int, Value]

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] != ABSENT

    def tensor(self, position: int) -> Tensor:
        if not self.has(position):
            raise ModelError(f"its input {position} is missing")
        return self.subgraph.tensors[self.operator.inputs[position]]

    @property
    def output(self) -> Tensor:
        return self.subgraph.tensors[self.operator.outputs[0]]

    def value(self, position: int) -> Value:
        self.tensor(position)
        return self.interpreter.value(self.subgraph, self.operator.inputs[position], self.values)

    def arguments(self) -> list[Value]:
        return [self.value(position) for position in range(len(self.operator.inputs))]

    def wire(self, position: int = 0) -> Wire:
        return as_wire(self.value(position))

    def wires(self) -> list[Wire]:
        return [as_wire(value) for value in self.arguments()]

    def weights(self, position: int, order: Sequence[int]) -> Wire:
        """An operand with its axes in another order. A constant is rearranged while it is still integers."""
        graph, tensor = self.interpreter.graph, self.tensor(position)
        if tensor.data is None:
            return graph.transpose(self.wire(position), order)
        return tensors.constant(graph, tensors.transposed(tensor, order))

    def sizes(self, position: int) -> list[Dim]:
        """An operand that holds sizes or positions, as they are for a long signal."""
        found = self.interpreter.sizes(self.wire(position))
        if found is None:
            raise ModelError(f"its input {position} depends on data, where sizes or positions are needed")
        reason = f"the signal is too short for {self.output.name!r}"
        return [
            size if isinstance(size, int) else self.interpreter.graph.assume(size, reason) for size in found
        ]

    def integers(self, position: int) -> list[int]:
        sizes = self.sizes(position)
        if dims.symbols(*sizes):
            raise ModelError(f"its input {position} is {sizes}, where fixed numbers are needed")
        return [int(size) for size in sizes]

    def integer(self, position: int) -> int:
        (only,) = self.integers(position)
        return only

    def option(self, name: str, default: int = 0) -> int:
        value = self.operator.options.get(name, default)
        if not isinstance(value, int):
            raise ModelError(f"its option {name} is not an integer")
        return value

    def number(self, name: str, default: float = 0) -> float:
        return float(self.operator.options.get(name, default))

    def listed(self, name: str) -> list[int]:
        value = self.operator.options.get(name)
        return value[: limits.RANK + 1].tolist() if isinstance(value, np.ndarray) else []
