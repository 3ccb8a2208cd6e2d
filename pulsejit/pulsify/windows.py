"""Cutting signals into the windows that a model of fixed length is called on.

Where windows overlap, calls repeat each other's work. An unpadded convolution gives the same frame wherever in
a window its input lies, so the part of a model that is made of such ops runs once, over the whole signal, and
the windows are cut from its results instead:

    signal    | a b c d e f g h |      windows of 6 that advance by 2, under a kernel of 3
    convolved |   B C D E F G   |      each frame computed once
    call 0        B C D E
    call 1            D E F G
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.composite.sliding import Conv, Pool
from pulsejit.graph.compute import Einsum, Elementwise
from pulsejit.graph.cutting import cut
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import REARRANGING, Slice, Window


@dataclass(frozen=True)
class Framing:
    """Call k sees `size` frames, from `k * advance - context` on. Those before the signal are zero."""

    axis: int
    size: int
    advance: int
    context: int
    pads_end: (
        bool  # with zeros, until every frame has been in a call; or else a last partial window is dropped
    )

    def calls(self, length: Dim) -> Dim:
        if self.pads_end:
            return dims.ceildiv(length, self.advance)
        return dims.floordiv(length - self.size, self.advance) + 1


class _Whole(NamedTuple):
    """A wire of one call as a whole signal, along which each call's window lies `advance` frames further."""

    signal: Wire
    axis: int
    advance: int


def windows_of_calls(
    graph: Graph, model: Graph, inputs: Mapping[Wire, tuple[Wire, Framing]]
) -> dict[Wire, Wire]:
    """For some wires of `model`, their values in every call, as wires of `graph` with the call on a new first axis.

    `inputs` gives the signal and the framing of each streamed input. The rest of the model can be computed from
    the wires returned, its states and its knobs.
    """
    counts = [framing.calls(signal.shape[framing.axis]) for signal, framing in inputs.values()]
    calls = reduce(dims.minimum, counts)
    wholes = {}
    for wire, (signal, framing) in inputs.items():
        needed = (calls - 1) * framing.advance + framing.size - framing.context
        missing = dims.maximum(0, needed - signal.shape[framing.axis]) if framing.pads_end else 0
        with graph.named(wire.name):
            padded = graph.pad(signal, framing.axis, framing.context, missing)
        wholes[wire] = _Whole(padded, framing.axis, framing.advance)
    if any(framing.advance < framing.size for _, framing in inputs.values()):
        wholes = _with_shared_work(graph, model, wholes)
    windows = {}
    for wire, (signal, axis, advance) in wholes.items():
        with graph.named(wire.name, wire.node.origin):
            framed = graph.window(signal, axis, wire.shape[axis], advance)
            windows[wire] = graph.move_axis(graph.slice(framed, axis, 0, calls), axis, 0)
    return windows


def _with_shared_work(graph: Graph, model: Graph, inputs: dict[Wire, _Whole]) -> dict[Wire, _Whole]:
    """Goes as far into the model as its ops allow. Returns the wires at which the rest of it takes over."""
    wholes = dict(inputs)
    for node in model.live_nodes():
        operands = [wire for wire in node.inputs if wire not in model.data_free()]
        if operands and len(node.outputs) == 1 and all(wire in wholes for wire in operands):
            with graph.named(node.name, node.origin):
                if whole := _over_whole_signal(graph, model, node, wholes):
                    wholes[node.outputs[0]] = whole
    if all(wire in inputs or isinstance(wire.op, REARRANGING) for wire in wholes):
        return inputs
    readers = model.readers()
    return {
        wire: whole
        for wire, whole in wholes.items()
        if any(node is None or node.outputs[0] not in wholes for node in readers[wire])
    }


def _over_whole_signal(
    graph: Graph, model: Graph, node: Node, wholes: Mapping[Wire, _Whole]
) -> _Whole | None:
    """The node applied to whole signals, if each call's result is a window of that, and no frame is wasted."""
    first = next(wire for wire in node.inputs if wire in wholes)
    signal, axis, advance = wholes[first]
    op, result_axis, stride = node.op, axis, 1
    if isinstance(op, Conv | Pool):
        if first is not node.inputs[0] or any(wire in wholes for wire in node.inputs[1:]):
            return None
        if axis == 1 or (axis > 1 and op.pads[axis - 2] != (0, 0)):
            return None
        stride = op.strides[axis - 2] if axis else 1
    elif isinstance(op, Window) and op.axis == axis:
        stride = op.stride
    elif isinstance(op, Slice) and op.axis == axis and op.step == 1:
        op = Slice(axis, op.start, dims.dim(signal.shape[axis] - first.shape[axis] + op.count))
    elif (passed := _passed_through(node, first, wholes)) is not None:
        result_axis = passed
    else:
        return None
    if advance % stride or advance // stride > node.outputs[0].shape[result_axis]:
        return None
    operands = [
        wholes[wire].signal if wire in wholes else _copied(graph, model, wire) for wire in node.inputs
    ]
    return _Whole(graph.add(op, *operands), result_axis, advance // stride)


def _passed_through(node: Node, first: Wire, wholes: Mapping[Wire, _Whole]) -> int | None:
    """The time axis of the node's result, if it treats every frame alone and alike."""
    labels, lead = node.axes(), wholes[first]
    time = labels.inputs[node.inputs.index(first)][lead.axis]
    if time is None or time not in labels.outputs[0]:
        return None
    for wire, own in zip(node.inputs, labels.inputs):
        if wire in wholes:
            signal, axis, advance = wholes[wire]
            in_step = own[axis] == time and advance == lead.advance
            if not in_step or not dims.same(signal.shape[axis], lead.signal.shape[lead.axis]):
                return None
        elif time in own and not (
            wire.shape[own.index(time)] == 1 and isinstance(node.op, Elementwise | Einsum)
        ):
            return None  # a constant that differs from frame to frame of a window
    return labels.outputs[0].index(time)


def _copied(graph: Graph, model: Graph, constant: Wire) -> Wire:
    if constant.value is not None:
        return graph.const(constant.value, constant.dtype)
    part = cut(model, {}, {"constant": constant})
    return graph.replay(part, {})[part.outputs["constant"]]
