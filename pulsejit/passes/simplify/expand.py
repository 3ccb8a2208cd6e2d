"""Replace composite ops by what they are made of."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from pulsejit.graph import Composite, Graph, Node, Op, Wire
from pulsejit.graph.scan import Scan


def expand(graph: Graph, keep: tuple[type, ...] = ()) -> Graph:
    """Expand every composite but those in `keep`, in Scan bodies too."""

    def pending(candidate: Graph) -> bool:
        return any(
            pending(node.op.body) if isinstance(node.op, Scan) else expands(node.op)
            for node in candidate.nodes
        )

    def expands(op: Op) -> TypeGuard[Composite]:
        return isinstance(op, Composite) and not isinstance(op, keep)

    def translate(target: Graph, node: Node, inputs: Sequence[Wire]) -> Wire | Sequence[Wire] | None:
        if isinstance(node.op, Scan):
            body = expand(node.op.body, keep)
            target.take_requirements(body)
            return target.add(replace(node.op, body=body), *inputs)
        return node.op.expand(target, *inputs) if expands(node.op) else None

    while pending(graph):
        graph = graph.rebuild(translate)
    return graph
