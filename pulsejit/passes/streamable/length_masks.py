"""Masks that compare a position with the length, such as `position + 3 < T`.

A stream does not know its length, but it can wait until a frame is known to exist. So the comparison becomes a
read, three frames ahead, of a signal that is True for T frames and False after them.
"""

from collections.abc import Sequence

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.compute import Map
from pulsejit.graph.dims import Dim
from pulsejit.graph.elements import Elements
from pulsejit.passes.simplify.comparisons import COMPARISONS
from pulsejit.passes.simplify.gathers import read_by_formula

_LONGEST_MARGIN = 1 << 16


def read_length_masks(graph: Graph) -> Graph:
    symbol, elements = graph.time_symbol(), Elements()
    masks = {node for node in graph.live_nodes() if _compares_with_length(node, symbol, elements)}
    if not masks:
        return graph

    def translate(new: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        if node not in masks:
            return None
        left, right = node.inputs
        if node.op == Map("less"):
            return _is_less(new, node, left, right, elements)
        greater = _is_less(new, node, right, left, elements)
        if node.op == Map("less_equal"):
            return greater and ~greater
        less = _is_less(new, node, left, right, elements)
        return less and greater and ~(less | greater)

    return graph.rebuild(translate).rebuild()


def _compares_with_length(node: Node, symbol: str, elements: Elements) -> bool:
    if not (isinstance(node.op, Map) and node.op.function in COMPARISONS):
        return False
    mask = node.outputs[0]
    if mask not in mask.graph.data_free() or sum(bool(dims.symbols(extent)) for extent in mask.shape) != 1:
        return False
    place = [dims.position("frame") if dims.symbols(extent) else 0 for extent in mask.shape]
    gap = elements.lead(node.inputs[0], node.inputs[1], place)
    return gap is not None and symbol in dims.symbols(gap)


def _is_less(graph: Graph, node: Node, left: Wire, right: Wire, elements: Elements) -> Wire | None:
    """`left < right` wired into `graph`, if that is `index < length` or its opposite."""
    shape = node.outputs[0].shape
    (symbol,) = dims.symbols(*shape)
    first = elements.lead(left, right, [0] * len(shape))
    if first is None or not (rate := dims.slope(first, symbol)):
        return None

    def oriented(gap: Dim) -> Dim:
        """Where the gap shrinks as the signal grows, the opposite test is read, and then negated."""
        return gap if rate > 0 else dims.dim(1 - gap)

    # The test is 0 < length - index. The margin, added to both, leaves the shortest signal just one frame:
    # with none there would be nothing to read, and with more the mask would come late.
    margin = 1 - dims.bounds(oriented(first))[0]
    length = dims.dim(oriented(first) + margin)
    if abs(margin) > _LONGEST_MARGIN:
        return None

    def index_at(place: Sequence[Dim]) -> Dim | None:
        gap = elements.lead(left, right, place)
        if gap is None or symbol in dims.symbols(index := dims.dim(length - oriented(gap))):
            return None
        return dims.minimum(dims.maximum(index, 0), length)

    exists = graph.pad(graph.full([length], True, bool), 0, 0, 1)
    mask = read_by_formula(graph, exists, 0, shape, index_at)
    return mask and (mask if rate > 0 else ~mask)
