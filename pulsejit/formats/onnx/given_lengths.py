"""Models that take their signal's length as an input, and size a mask by it: `arange(lengths.max()) < lengths`.

A size that comes from data has no dim. But once the mask meets the signal, the two must be equally long, and that
says what the size is. So the nodes are run up to three times:

1. Plainly. That fails where the size is needed.
2. With a new symbol for the size. That fails where the mask meets the signal, and shows the symbol's value.
3. With that value.

In a batch of one, the longest length is the only one, so the input is then not read at all.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from onnx import NodeProto

from pulsejit.errors import ModelError
from pulsejit.formats.onnx import symbolic, topology
from pulsejit.formats.onnx.symbolic import Symbolic
from pulsejit.formats.onnx.target import Value
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim

_UNKNOWN = "the longest of the lengths"
_MOST_SIZES = 16


def run_nodes(
    graph: Graph, nodes: Sequence[NodeProto], values: dict[str, Value], run: Callable[[NodeProto], None]
) -> None:
    """`run` each node, which adds its outputs to `values`."""
    computed = {name for node in nodes for name in node.output} - set(values)
    requirements, sizes = list(graph.requirements), dict[str, Value]()

    def attempt() -> tuple[NodeProto, ModelError] | None:
        graph.requirements = list(requirements)
        for name in computed:
            values.pop(name, None)
        values.update(sizes)
        for node in nodes:
            try:
                run(node)
            except ModelError as error:
                return node, error
        return None

    while failure := attempt():
        node, error = failure
        name = _size_from_data(graph, nodes, node, values)
        if name is None or len(sizes) == _MOST_SIZES:
            raise error
        size = cast(Wire, values[name])
        sizes[name] = _filled(size, dims.symbol(_UNKNOWN))
        meeting = attempt()
        if meeting is None or (length := _length_that_fits(graph, meeting[0], values)) is None:
            raise error
        sizes[name] = _filled(size, length)


def _filled(like: Wire, length: Dim) -> Symbolic:
    return Symbolic(symbolic.objects([length], like.shape), like.dtype)


def _size_from_data(
    graph: Graph, nodes: Sequence[NodeProto], failed: NodeProto, values: dict[str, Value]
) -> str | None:
    """The one integer, behind the failed node, that may be the signal's length: a maximum, or else an input."""

    def is_integer(name: str) -> bool:
        wire = values.get(name)
        if not isinstance(wire, Wire) or wire in graph.data_free() or not wire.fact.concrete:
            return False
        return wire.dtype.kind == "i" and math.prod(wire.shape) == 1

    behind, used = topology.needed(nodes, [name for name in failed.input if name], ())
    for node in reversed(behind):
        if node.op_type == "ReduceMax" and is_integer(node.output[0]):
            return node.input[0] if is_integer(node.input[0]) else node.output[0]
    inputs = [
        name
        for name in sorted(used, key=str)
        if is_integer(name) and not cast(Wire, values[name]).node.inputs
    ]
    return inputs[0] if len(inputs) == 1 else None


def _length_that_fits(graph: Graph, node: NodeProto, values: dict[str, Value]) -> Dim | None:
    """The length of some signal which, as the unknown size, makes two extents that meet in `node` equal."""
    extents = [extent for name in node.input for extent in _extents(values.get(name)) if dims.symbols(extent)]
    unknown = [extent for extent in extents if _UNKNOWN in dims.symbols(extent)]
    known = [extent for extent in extents if extent not in unknown]
    earlier = (extent for other in graph.nodes for wire in other.outputs for extent in wire.shape)
    for length in dict.fromkeys([*known, *earlier]):
        if not dims.symbols(length) or _UNKNOWN in dims.symbols(length):
            continue
        if any(dims.same(dims.substitute(a, {_UNKNOWN: length}), b) for a in unknown for b in known):
            return length
    return None


def _extents(value: Value | None) -> Iterator[Dim]:
    """Those of a tensor, or those that a shape lists."""
    if isinstance(value, Wire):
        yield from value.shape
    elif isinstance(value, Symbolic) and value.dtype.kind == "i":
        yield from value.items.flat
