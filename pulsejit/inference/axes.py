"""Following an axis through a graph: whether ops work along it, and where it comes out."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.composite import FFT, CumSum, Softmax
from pulsejit.graph.composite.sliding import Sliding
from pulsejit.graph.movement import Concat, Reshape
from pulsejit.graph.op import AxisOp
from pulsejit.graph.scan import Scan
from pulsejit.inference.options import undecided
from pulsejit.passes.simplify.expand import expand


def _with_known_axes(graph: Graph) -> Graph:
    """Other composites do not say what they do to each axis, but their expansions do."""
    return expand(graph, keep=(Sliding, Softmax, CumSum, FFT))


def _passed_to(node: Node, taken: int, axis: int) -> int | None:
    """The axis of a node's output at which an axis of an input comes out, if each index is treated alone."""
    if isinstance(node.op, Sliding):
        return 0 if (taken, axis) == (0, 0) else None
    labels = node.axes()
    label = labels.inputs[taken][axis]
    return labels.outputs[0].index(label) if label is not None and label in labels.outputs[0] else None


def works_along(graph: Graph, symbol: str) -> bool:
    """Whether some op relates different indices of an axis of this length. None does on a batch."""
    graph = _with_known_axes(graph)
    for node in graph.live_nodes():
        if isinstance(node.op, Scan):
            steps = node.inputs[node.op.carries].shape[0]
            if (node.op.carries and symbol in dims.symbols(steps)) or works_along(node.op.body, symbol):
                return True
        elif not isinstance(node.op, Reshape):
            for taken, wire in enumerate(node.inputs):
                axis = wire.fact.axis_with(symbol)
                if (
                    axis is not None
                    and wire not in graph.data_free()
                    and _passed_to(node, taken, axis) is None
                ):
                    return True
    return False


class Place(NamedTuple):
    """Where an axis lies after reshapes: merging [time, 4] into one axis leaves `extent` frames, `stride` 4 apart."""

    axis: int
    extent: int
    stride: int = 1


def _follow(graph: Graph, starts: Mapping[Wire, Collection[Place]]) -> dict[Wire, set[Place]]:
    """For a graph of fixed shapes. An axis ends at an op that sums over it."""
    places = defaultdict(set, {wire: set(found) for wire, found in starts.items()})
    for node in graph.live_nodes():
        if isinstance(node.op, Scan):
            for wire, place in _through_loop(node, node.op, places):
                places[wire].add(place)
            continue
        for taken, wire in enumerate(node.inputs):
            places[node.outputs[0]].update(filter(None, (_through(node, taken, p) for p in places[wire])))
    return places


def _through(node: Node, taken: int, place: Place) -> Place | None:
    op, before, after = node.op, node.inputs[taken].shape, node.outputs[0].shape
    if (axis := _passed_to(node, taken, place.axis)) is not None:
        return place._replace(axis=axis)
    if isinstance(op, Reshape):
        # Count in elements of the reshaped axes, and find the new axis that holds the slowest part of the old.
        first = place.stride * math.prod(before[place.axis + 1 : op.axis + op.count])
        end = first * place.extent
        for index in range(len(op.extents)):
            inner = math.prod(op.extents[index + 1 :])
            if first < end and inner < end:
                return Place(op.axis + index, end // max(inner, first), max(first // inner, 1))
        return None
    if isinstance(op, Sliding) and taken == 0 and place.axis > 1:
        axis = place.axis
    elif isinstance(op, AxisOp) and op.axis <= place.axis < op.axis + op.consumed():
        axis = op.axis
    else:
        return None
    is_slowest = place.extent * place.stride == before[place.axis]
    return Place(axis, max(after[axis] // place.stride, 1), place.stride) if is_slowest else None


def _through_loop(node: Node, op: Scan, places: Mapping[Wire, set[Place]]) -> Iterator[tuple[Wire, Place]]:
    starts = {}
    _, scanned, _ = op.split(range(len(node.inputs)))
    for taken, (outer, inner) in enumerate(zip(node.inputs, op.body.inputs.values())):
        shift = taken in scanned  # the body does not see the axis that is scanned
        starts[inner] = [
            place._replace(axis=place.axis - shift) for place in places[outer] if place.axis >= shift
        ]
        for place in [place for place in places[outer] if place.axis < shift]:
            yield from ((stack, place) for stack in node.outputs[op.carries :])
    inside = _follow(op.body, starts)
    for given, (outer, inner) in enumerate(zip(node.outputs, op.body.outputs.values())):
        yield from (
            (outer, place._replace(axis=place.axis + (given >= op.carries))) for place in inside[inner]
        )


def is_extended(graph: Graph, source: str, axis: int) -> bool:
    """Whether something is joined to an input along this axis, as new frames are to a cache."""
    graph = _with_known_axes(graph)
    wire = graph.inputs[source]
    places = _follow(graph, {wire: [Place(axis, wire.shape[axis])]})
    joins = [(node.op.axis, node.inputs) for node in graph.live_nodes() if isinstance(node.op, Concat)]
    return any(place.axis == along for along, pieces in joins for piece in pieces for place in places[piece])


def output_axes(
    call: Graph, outputs: Collection[str], axes: Mapping[str, int], new_frames: int, overlaps: bool
) -> dict[str, int]:
    """The time axis of each of these outputs of one call, given that of the inputs in `axes`.

    The first of those inputs brings `new_frames` to each call, and `overlaps` if advance= says so.
    """
    call = _with_known_axes(call)
    streamed = {wire: axis_of(axes[name], wire.rank) for name, wire in call.inputs.items() if name in axes}
    places = _follow(call, {wire: [Place(axis, wire.shape[axis])] for wire, axis in streamed.items()})
    source, source_axis = next(iter(streamed.items()))
    found = {}
    for name in outputs:
        shape = call.outputs[name].shape
        reached = {p.axis for p in places[call.outputs[name]] if 1 < p.extent == shape[p.axis] / p.stride}
        choices = sorted(reached) or _by_extents(
            shape, source_axis, source.shape[source_axis], new_frames, overlaps
        )
        if source_axis in choices and shape[source_axis] == new_frames:
            choices = [source_axis]
        if len(choices) != 1:
            question = (
                f"the model does not show which axis of output {name!r}, {call.outputs[name].fact}, is time."
            )
            raise undecided(
                question, [{"axes": {**axes, name: axis}} for axis in choices or range(len(shape))]
            )
        found[name] = choices[0]
    return found


def _by_extents(
    shape: tuple[int, ...], source_axis: int, window: int, new_frames: int, overlaps: bool
) -> list[int]:
    """For an output that time does not visibly reach: the axis with as many frames as came in, or with one."""
    ones = [axis for axis, extent in enumerate(shape) if extent == 1]
    as_many = [] if overlaps and window > 1 else [axis for axis, n in enumerate(shape) if n == new_frames]
    if source_axis in ones + as_many:
        return [source_axis]
    if len(as_many) == 1:
        return as_many
    if len(ones) == len(shape):
        return ones[-1:] or [0]
    # The first axis is the batch, and of two wide axes one may well be time.
    return [axis for axis in ones if axis] if len(ones) == len(shape) - 1 else []
