"""Give the batch axis to masks that are computed from positions alone.

An export leaves an axis of extent 1 in front of such a mask, as a placeholder for the batch. Streaming would
make the mask's history one buffer for the whole batch. With the axis widened, each signal has its own.
"""

from collections import Counter
from collections.abc import Sequence

from pulsejit.errors import ModelError, UsageError
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Concat, Reshape


def batchify_data_free(graph: Graph, symbol: str = "BATCH") -> Graph:
    """An equal graph whose data-free wires with two time axes have `symbol` as their first extent."""
    if symbol not in dims.symbols(*(extent for wire in graph.inputs.values() for extent in wire.shape)):
        raise UsageError(f"no input is sized by {symbol}, so there is no batch axis; name it with symbol=")
    batch, positional = dims.symbol(symbol), _positional_nodes(graph)
    masks = _unbatched_masks(graph, positional, batch)
    if not masks:
        return graph
    placeholder = _placeholder(masks, positional)
    wires: dict[Wire, Wire] = {}

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Sequence[Wire]:
        wires.update(zip(node.inputs, inputs))
        if node is placeholder and isinstance(node.op, Reshape):
            above = [other for other in graph.ancestors(node.inputs) if other in positional]
            widened = _widened(target, above, wires, batch)[node.inputs[0]]
            return [target.unsqueeze(widened, *range(1, len(node.op.extents)))]
        outputs = target.copy_node(node, inputs)
        for old, new in zip(node.outputs, outputs):
            if old in masks:
                _require_shape(node, new, (batch, *old.shape[1:]))
        return outputs

    result = graph.rebuild(translate).rebuild()
    for name, wire in graph.outputs.items():
        if result.outputs[name].shape != wire.shape:
            raise _changes_interface(wire)
    return result


def _positional_nodes(graph: Graph) -> set[Node]:
    """Data-free nodes other than constants, folded or not."""
    free, positional = graph.data_free(), set()
    for node in graph.live_nodes():
        follows = any(wire.node in positional for wire in node.inputs)
        if node.outputs[0] in free and (follows or node.op.symbols()):
            positional.add(node)
    return positional


def _unbatched_masks(graph: Graph, positional: set[Node], batch: Dim) -> list[Wire]:
    """Unbatched wires with one symbol on two axes, which a node with data reads."""
    masks = []
    for wire, readers in graph.readers().items():
        axes = Counter(name for extent in wire.shape for name in dims.symbols(extent))
        if wire.node not in positional or max(axes.values(), default=0) < 2 or wire.shape[0] == batch:
            continue
        if any(reader and reader not in positional for reader in readers):
            if None in readers:
                raise _changes_interface(wire)
            masks.append(wire)
    return masks


def _placeholder(masks: Sequence[Wire], positional: set[Node]) -> Node:
    """The one node that puts an axis in front, on every path up from the masks."""
    found, seen, pending = [], set(), [wire.node for wire in masks]
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node.op, Reshape) and (node.op.axis, node.op.count) == (0, 0) and node.op.extents:
            found.append(node)
            continue
        above = [wire.node for wire in node.inputs if wire.node in positional]
        if not above:
            raise ModelError(
                f"no batch axis placeholder lies between node {node.origin!r} and the mask that it feeds; "
                "unsqueeze the finished mask at axis 0"
            )
        pending += above
    if len(found) > 1:
        names = ", ".join(sorted(repr(node.origin) for node in found))
        raise ModelError(f"expected one batch axis placeholder, found {names}; unsqueeze one mask, once")
    return found[0]


def _widened(graph: Graph, nodes: Sequence[Node], wires: dict[Wire, Wire], batch: Dim) -> dict[Wire, Wire]:
    """Copies of `nodes` with the batch in front. The originals remain for their other readers."""
    widened: dict[Wire, Wire] = {}

    def with_batch(wire: Wire, repeated: bool) -> Wire:
        return graph.broadcast(graph.unsqueeze(wire, 0), (batch if repeated else 1, *wire.shape))

    for node in nodes:
        if len(node.outputs) != 1:
            raise ModelError(f"node {node.origin!r} has several outputs, so it cannot gain a batch axis")
        with graph.named(f"{node.name}.batched", node.origin):
            if not any(wire in widened for wire in node.inputs):
                result = with_batch(graph.add(node.op, *(wires[wire] for wire in node.inputs)), True)
            elif op := node.op.batched():
                joins = isinstance(op, Concat)
                result = graph.add(op, *(widened.get(w) or with_batch(wires[w], joins) for w in node.inputs))
            else:
                raise ModelError(f"{node.op} cannot gain a batch axis")
        _require_shape(node, result, (batch, *node.outputs[0].shape))
        widened[node.outputs[0]] = result
    return widened


def _require_shape(node: Node, wire: Wire, shape: tuple[Dim, ...]) -> None:
    if wire.shape != shape:
        raise ModelError(
            f"with a batch axis, node {node.origin!r} gives {wire.fact}, not shape {list(shape)}"
        )


def _changes_interface(wire: Wire) -> ModelError:
    return ModelError(
        f"node {wire.node.origin!r} is a model output with no data input, so a batch axis would change "
        "the model's interface; leave it out with outputs="
    )
