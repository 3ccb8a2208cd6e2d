"""Applying local rewrites until none matches, with constants folded and equal nodes shared."""

import math
from collections.abc import Callable, Hashable, Sequence

from pulsejit.errors import ModelError
from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.evaluation import fold
from pulsejit.graph.op import State, as_tuple

# Given the graph being built, an op and its inputs there: the op's outputs, or None for no match.
Rewrite = Callable[..., Wire | Sequence[Wire] | None]
Rewrites = dict[type, list[Rewrite]]

_FOLD_BYTES = 4 << 20
_MOST_ROUNDS = 64


def rewrite(table: Rewrites, *kinds: type) -> Callable[[Rewrite], Rewrite]:
    def register(function: Rewrite) -> Rewrite:
        for kind in kinds:
            table.setdefault(kind, []).append(function)
        return function

    return register


def _folded(graph: Graph, node: Node, inputs: Sequence[Wire]) -> list[Wire] | None:
    facts = [wire.fact for wire in node.outputs]
    values = [wire.value for wire in inputs if wire.value is not None]
    if node.op.stateful or len(values) < len(inputs) or not all(fact.concrete for fact in facts):
        return None
    size = sum(math.prod(fact.shape) * fact.dtype.itemsize for fact in facts)
    # Elements are counted, not bytes, so that int8 weights become floats here and not on every step.
    grows = sum(math.prod(fact.shape) for fact in facts) > 2 * sum(value.size for value in values)
    if grows and size > _FOLD_BYTES:
        return None
    results = fold(node.op, inputs, facts)
    return None if results is None else [graph.const(result, result.dtype) for result in results]


def _sharing_key(node: Node, inputs: Sequence[Wire]) -> Hashable:
    """Equal for nodes that are sure to give the same. States are not: their feedback is no input."""
    try:
        hash(node.op)
    except TypeError:  # a user's op may hold an array
        return node
    return node if isinstance(node.op, State) else (node.op, *inputs)


def apply(graph: Graph, table: Rewrites) -> Graph:
    """Rebuild `graph` until no rewrite of `table` matches."""
    matched: list[str] = []
    shared: dict[Hashable, Sequence[Wire]] = {}

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Sequence[Wire] | None:
        if node.outputs and node.outputs[0].value is not None:
            return None
        key = _sharing_key(node, inputs)
        if key not in shared:
            result: Wire | Sequence[Wire] | None = _folded(target, node, inputs)
            for function in table.get(type(node.op), ()) if result is None else ():
                if (result := function(target, node.op, *inputs)) is not None:
                    matched.append(function.__name__)
                    break
            shared[key] = target.copy_node(node, inputs) if result is None else as_tuple(result)
        return shared[key]

    for _ in range(_MOST_ROUNDS):
        matched.clear()
        shared.clear()
        graph = graph.rebuild(translate)
        if not matched:
            break
    return graph if len(graph.live_nodes()) == len(graph.nodes) and not matched else graph.rebuild()


def checked(graph: Graph, after: str) -> Graph:
    try:
        graph.check()
    except ModelError as error:
        raise ModelError(f"the graph is inconsistent after {after}: {error}") from error
    return graph
