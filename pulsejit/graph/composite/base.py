"""The base of ops that are defined by their expansion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pulsejit.graph.op import Fact, Op, as_tuple

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph
    from pulsejit.graph.wires import Wire


@dataclass(frozen=True)
class Composite(Op):
    """An op of your own, which is defined by other ops.

    Subclass this as a frozen dataclass, write `expand(self, graph, *inputs)` to return the op's output, and wire it
    with `graph.add(op, *inputs)`. Its shapes, its NumPy reference and its streaming all follow from that.
    """

    # An expansion is wired into a `Graph`, whose layers are composites in turn. So that class is defined after
    # this one, and puts itself here.
    new_graph: ClassVar[Callable[[], Graph]]

    # As in `Op`, each subclass narrows these signatures to its own operands.
    def expand(self, graph: Graph, *inputs: Any) -> Any:
        """Wire the op's meaning into `graph`, and return its output or a tuple of them."""
        raise NotImplementedError

    def _expansion(self, facts: Sequence[Fact | np.ndarray]) -> tuple[Graph, Wire | tuple[Wire, ...]]:
        graph = Composite.new_graph()
        inputs = [graph.input(f"input{index}", fact.shape, fact.dtype) for index, fact in enumerate(facts)]
        return graph, self.expand(graph, *inputs)

    def infer(self, *facts: Any) -> Any:
        _, result = self._expansion(facts)
        outputs = tuple(Fact(wire.dtype, wire.shape) for wire in as_tuple(result))
        return outputs if isinstance(result, tuple) else outputs[0]

    def evaluate(self, *arrays: Any) -> Any:
        graph, result = self._expansion(arrays)
        return tuple(graph.evaluator(as_tuple(result), {})(dict(zip(graph.inputs.values(), arrays))))
