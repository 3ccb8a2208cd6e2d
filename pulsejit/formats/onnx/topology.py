"""Which nodes a result needs, and in what order."""

import graphlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from onnx import AttributeProto, GraphProto, NodeProto

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.storage import initializers, text

Readers = Mapping[str, Sequence[NodeProto | None]]  # of each tensor that is used; None stands for an output


def label(node: NodeProto) -> str:
    return text(node.name or next(filter(None, node.output), node.op_type))


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH)


def reads(node: NodeProto) -> set[str]:
    return {*node.input, *captured(node)} - {""}


def captured(node: NodeProto) -> set[str]:
    """The outer names that a node's subgraphs use."""
    names: set[str] = set()
    for graph in subgraphs(node):
        used = {port.name for port in graph.output}.union(*map(reads, graph.node))
        defined = {*(port.name for port in graph.input), *initializers(graph)}
        names |= used - defined.union(*(inner.output for inner in graph.node))
    return names


# These ops keep the values and the type of their first input.
MOVES = ("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity")


def readers(nodes: Iterable[NodeProto], outputs: Iterable[str]) -> Readers:
    found: dict[str, list[NodeProto | None]] = {name: [None] for name in outputs}
    for node in nodes:
        for name in reads(node):
            found.setdefault(name, []).append(node)
    return found


def needed(
    nodes: Sequence[NodeProto], wanted: Iterable[str], given: Container[str]
) -> tuple[list[NodeProto], set[str]]:
    """The nodes that lead from `given` to `wanted`, in an order to run them, and every name they touch."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index:
                raise ModelError(f"node {label(node)!r}: another node also writes the tensor {name!r}")
    used, before = set(wanted), dict[int, set[int]]()
    pending = [producers[name] for name in used if name in producers and name not in given]
    while pending:
        index = pending.pop()
        if index not in before:
            names = reads(nodes[index])
            used |= names
            before[index] = {producers[name] for name in names if name in producers and name not in given}
            pending += before[index]
    order = sorted(before)
    if any(source >= index for index in order for source in before[index]):
        try:
            order = list(graphlib.TopologicalSorter({index: before[index] for index in order}).static_order())
        except graphlib.CycleError as error:
            raise ModelError(f"node {label(nodes[error.args[1][0]])!r} depends on its own output") from error
    return [nodes[index] for index in order], used
