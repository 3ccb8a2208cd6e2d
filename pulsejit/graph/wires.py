"""What a graph is made of: nodes, and the wires between them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeGuard, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pulsejit.graph.dims import Dim
from pulsejit.graph.op import Axes, Fact, Op
from pulsejit.graph.operators import Operators
from pulsejit.graph.timing import Timing

if TYPE_CHECKING:
    import typing_extensions

    from pulsejit.graph.graph import Graph

    # A plain `Node` is a `Node[Op]`. Python's own TypeVar takes a default only from 3.13 on.
    OpKind = typing_extensions.TypeVar("OpKind", bound=Op, covariant=True, default=Op)
else:
    OpKind = TypeVar("OpKind", bound=Op, covariant=True)


@dataclass(eq=False, repr=False, slots=True)
class Wire(Operators):
    """One output of a node. Arithmetic on wires adds nodes to their graph; `==` is identity."""

    graph: Graph
    node: Node
    fact: Fact
    timing: Timing | None = None  # set on the streamed wires of a pulsed graph

    @property
    def op(self) -> Op:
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

    def behind(self, *kinds: type) -> Wire:
        """The wire that leads to this one through a run, perhaps empty, of ops of these kinds."""
        wire = self
        while isinstance(wire.op, kinds):
            wire = wire.node.inputs[0]
        return wire

    def pointwise(self, function: str, *operands: WireLike) -> Wire:
        return self.graph.map(function, *operands)


WireLike: TypeAlias = Wire | ArrayLike  # an array or a number becomes a constant


@dataclass(eq=False, repr=False, slots=True)
class Node(Generic[OpKind]):
    """An op and its wires. Code for one kind of op takes, say, a `Node[Slice]`."""

    name: str
    origin: str  # the node of the user's model that this one stands for
    op: OpKind
    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...] = field(default=())

    def axes(self) -> Axes:
        return self.op.axes([wire.fact for wire in self.inputs], [wire.fact for wire in self.outputs])

    def __repr__(self) -> str:
        return f"<{self.name}: {self.op}>"


def has_op(node: Node, kind: type[OpKind]) -> TypeGuard[Node[OpKind]]:
    """`isinstance(node.op, kind)`, which also tells a type checker what kind of node it is."""
    return isinstance(node.op, kind)
