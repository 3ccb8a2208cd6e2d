"""What a model declares about itself, which can be told even if its nodes cannot be read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from pulsejit.graph import Graph
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import Const, Source


class Declared(NamedTuple):
    """A port. Its shape is None if the file gives none."""

    dtype: np.dtype
    shape: tuple[Dim, ...] | None


@dataclass(frozen=True)
class Outline:
    inputs: dict[str, Declared]
    outputs: dict[str, Declared]
    ops: Counter[str]
    metadata: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(
        default_factory=dict
    )  # pairs of ports that the format itself calls state

    @classmethod
    def of(cls, graph: Graph) -> Self:
        inputs, outputs = (
            {name: Declared(wire.dtype, wire.shape) for name, wire in ports.items()}
            for ports in (graph.inputs, graph.outputs)
        )
        ops = (node.op for node in graph.live_nodes() if not isinstance(node.op, Const | Source))
        counts = Counter(type(op).__name__ for op in ops)
        return cls(inputs, outputs, counts, variables=dict(graph.notes.get("variables", {})))
