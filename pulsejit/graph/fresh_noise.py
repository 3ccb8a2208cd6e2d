"""Fresh noise for each call of a model that is streamed by hand.

Such a model sees the same positions in every call, so noise that depends on position alone would repeat.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pulsejit.graph.composite.noise import Noise
from pulsejit.graph.graph import Graph
from pulsejit.graph.op import INT, Op
from pulsejit.graph.scan import Scan
from pulsejit.graph.wires import Node, Wire

_CALLS = "pulsejit.calls"


def with_fresh_noise(model: Graph, state: Mapping[str, str]) -> tuple[Graph, Mapping[str, str]]:
    """The model and its state pairs. If it draws noise, one more state counts the calls, and goes into it."""
    if not any(_draws_noise(node.op) for node in model.live_nodes()):
        return model, state
    counting = _with_counter(model)
    counting.output(_CALLS, counting.inputs[_CALLS] + 1)
    return counting, {**state, _CALLS: _CALLS}


def _draws_noise(op: Op) -> bool:
    if isinstance(op, Scan):
        return any(_draws_noise(node.op) for node in op.body.live_nodes())
    return isinstance(op, Noise)


def _with_counter(source: Graph) -> Graph:
    """`source` with a last input, which each Noise takes as one more coordinate."""

    def translate(graph: Graph, node: Node, inputs: Sequence[Wire]) -> Wire | Sequence[Wire] | None:
        if not _draws_noise(node.op):
            return None
        counter = graph.inputs.get(_CALLS) or graph.input(_CALLS, (), INT)
        op = replace(node.op, body=_with_counter(node.op.body)) if isinstance(node.op, Scan) else node.op
        return graph.add(op, *inputs, counter)

    return source.rebuild(translate)
