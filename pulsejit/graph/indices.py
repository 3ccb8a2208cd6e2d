"""Which indices are sure to lie inside their tables, and keeping the others inside where they do not count.

Compiled code checks each index that is not sure, and a bad one sets the stream's status. But a step also computes
what the model never asks for: frames outside the signal, and both branches of an If. There, the index becomes zero.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pulsejit.graph import dims
from pulsejit.graph.compute import Cast, Map, Range, Reduce
from pulsejit.graph.graph import Graph
from pulsejit.graph.movement import REARRANGING, Concat, Pad, Take
from pulsejit.graph.op import BOOL, Fact, Op, as_tuple
from pulsejit.graph.pulsed import Delay, PulsePad
from pulsejit.graph.scan import Scan
from pulsejit.graph.wires import Node, Wire

Interval = tuple[float, float]  # the least and the greatest value; a float may also be NaN

_UNKNOWN = (-math.inf, math.inf)
_DEEPEST = 40  # nodes that a proof looks back through


def _hull(*values: float) -> Interval:
    return _UNKNOWN if any(map(math.isnan, values)) else (min(values), max(values))


class _Intervals:
    """Bounds that hold whatever the data."""

    def __init__(self) -> None:
        self._known: dict[Wire, Interval] = {}

    def of(self, wire: Wire, depth: int = 0) -> Interval:
        if wire not in self._known:
            low, high = self._derived(wire, depth + 1) if depth < _DEEPEST else _UNKNOWN
            if wire.dtype == BOOL:
                low, high = 0, 1
            elif wire.dtype.kind != "f":
                limits = np.iinfo(wire.dtype)
                if low < limits.min or high > limits.max:  # it may have wrapped around
                    low, high = limits.min, limits.max
            self._known[wire] = low, high
        return self._known[wire]

    def _derived(self, wire: Wire, depth: int) -> Interval:
        op, inputs = wire.op, wire.node.inputs
        if wire.value is not None:
            return _hull(wire.value.min().item(), wire.value.max().item()) if wire.value.size else (0, 0)
        match op:
            case Range(int(start), int(count), step):
                return _hull(start, start + (count - 1) * step)
            case _ if isinstance(op, (*REARRANGING, Take)):
                return self.of(inputs[0], depth)
            case Reduce("min" | "max") if inputs[0].fact.concrete and 0 not in inputs[0].shape:
                return self.of(inputs[0], depth)
            case Pad(value=fill) | PulsePad(value=fill) | Delay(fill=fill):
                return _hull(*self.of(inputs[0], depth), fill)
            case Concat():
                return _hull(*(bound for piece in inputs for bound in self.of(piece, depth)))
            case Cast() if wire.dtype.kind != "f":
                bounds = self.of(inputs[0], depth)
                return _hull(*bounds, 0) if inputs[0].dtype.kind == "f" else bounds  # NaN becomes zero
            case Map(function):
                return _mapped(function, [self.of(x, depth) for x in inputs], wire.dtype.kind != "f")
        return _UNKNOWN


def _mapped(function: str, operands: Sequence[Interval], integers: bool) -> Interval:
    (low, high), (other_low, other_high) = operands[0], operands[-1]
    match function:
        case "where":
            return _hull(*operands[1], *operands[2])
        case "min":
            return min(low, other_low), min(high, other_high)
        case "max":
            return max(low, other_low), max(high, other_high)
        case "floor" | "ceil" | "round":
            return float(np.floor(low)), float(np.ceil(high))
        case "add" if integers:
            return low + other_low, high + other_high
        case "sub" if integers:
            return low - other_high, high - other_low
        case "mul" if integers:
            return _hull(*(a * b for a in operands[0] for b in operands[1]))
        case "div" | "floordiv" if integers and low >= 0 and other_low > 0:
            return low // other_high, high // other_low
        case "mod" | "fmod" if integers and other_low > 0:
            return (0 if function == "mod" or low >= 0 else 1 - other_high), other_high - 1
        case "and" if integers and other_low >= 0:
            return 0, other_high
    return _UNKNOWN


def surely_inside(index: Wire, size: dims.Dim) -> bool:
    """Whether `index` fits a table of `size` entries, whatever the data. A negative index counts from the end."""
    low, high = _Intervals().of(index)
    return isinstance(size, int) and -size <= low and high < size


def may_stray(op: Op, inputs: Sequence[Wire]) -> bool:
    """Whether this is a Take whose index is not sure to be inside its table, or a loop with one in its body."""
    if isinstance(op, Scan):
        return any(may_stray(node.op, node.inputs) for node in op.body.live_nodes())
    return isinstance(op, Take) and not surely_inside(inputs[1], inputs[0].shape[op.axis])


def _guarded(graph: Graph, op: Op, inputs: Sequence[Wire], counts: Wire) -> tuple[Wire, ...]:
    """Wire an op that may stray, with zero for its indices wherever `counts` is false.

    `counts` is one boolean, or one per frame of time.
    """
    if isinstance(op, Scan):
        return graph.add(guarded_loop(op, counts.fact, len(inputs)), *inputs, counts)
    table, index = inputs
    in_time = [axis for axis, extent in enumerate(index.shape) if dims.symbols(extent)]
    if counts.rank == 0:
        index = graph.where(counts, index, 0)
    elif in_time:
        index = graph.where(graph.along(counts, in_time[0], index.rank), index, 0)
    return (graph.add(op, table, index),)


def guarded_loop(op: Scan, counts: Fact, place: int) -> Scan:
    """The loop with one more input to its body, at `place`, that says whether its indices count."""
    body, facts = type(op.body)(), [wire.fact for wire in op.body.inputs.values()]
    facts.insert(place, counts)
    inputs = [body.input(f"in{number}", fact.shape, fact.dtype) for number, fact in enumerate(facts)]
    flag = inputs.pop(place)

    def translate(_: Graph, node: Node, operands: list[Wire]) -> tuple[Wire, ...] | None:
        return _guarded(body, node.op, operands, flag) if may_stray(node.op, operands) else None

    wires = body.replay(op.body, dict(zip(op.body.inputs.values(), inputs)), translate)
    body.outputs = {name: wires[wire] for name, wire in op.body.outputs.items()}
    return replace(op, body=body)


def only_if(graph: Graph, condition: Wire, branch: Sequence[Node], results: Sequence[Wire]) -> list[Wire]:
    """The `results` of the nodes of `branch`, rewired so that their indices count only if `condition` holds."""
    copies: dict[Wire, Wire] = {}
    for node in branch:
        inputs = [copies.get(wire, wire) for wire in node.inputs]
        with graph.named(node.name, node.origin):
            if may_stray(node.op, inputs) and _can_wait_for(graph, condition, node):
                copies.update(zip(node.outputs, _guarded(graph, node.op, inputs, condition)))
            elif not copies.keys().isdisjoint(node.inputs):
                copies.update(zip(node.outputs, as_tuple(graph.add(node.op, *inputs))))
    return [copies.get(wire, wire) for wire in results]


def _can_wait_for(graph: Graph, condition: Wire, node: Node) -> bool:
    """Whether a node still streams once its indices depend on `condition`.

    Indices that are positions must stay plain, for the passes that turn them into slices and limits on the
    length. And no frame can wait for a condition that is worked out from all of time.
    """
    if isinstance(node.op, Take) and node.inputs[1] in graph.data_free():
        return False
    from_all_of_time = any(found.op.symbols() for found in graph.ancestors([condition]))
    return not from_all_of_time or all(wire.fact.concrete for wire in node.inputs)
