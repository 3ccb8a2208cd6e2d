"""Nodes that compute on shapes, evaluated on import so that they never reach the graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.formats.onnx import symbolic
from pulsejit.formats.onnx.call import RULES, Call
from pulsejit.formats.onnx.storage import dtype_of
from pulsejit.formats.onnx.symbolic import Symbolic, objects
from pulsejit.formats.onnx.target import Value, counters
from pulsejit.graph import exact
from pulsejit.graph.exact import Ratio
from pulsejit.graph.op import BOOL, as_tuple

# Ops that only move items, and the positions of the inputs that hold them; None stands for all.
_MOVERS: dict[str, tuple[int, ...] | None] = {
    "Concat": None,
    "ScatterElements": (0, 2),
    "ScatterND": (0, 2),
    **dict.fromkeys(("Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Pad", "Reshape"), (0,)),
    **dict.fromkeys(("Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"), (0,)),
}
_REDUCERS = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Prod", "ReduceSum": "Sum"}
# On a loop's counter these stay nodes, in which `loops` finds the condition that ends the loop.
_ORDERED = {"Abs", "Sign", "Relu", "Min", "Max", "Clip", "Where"}


def evaluate(node: Call) -> Value | tuple[Value, ...] | None:
    """The outputs of a node on symbolic values; None if it is not shape arithmetic."""
    if not any(isinstance(value, Symbolic) for value in node.inputs):
        return None
    if node.op in _MOVERS:
        return _move(node)
    return _reduce(node) if node.op in _REDUCERS else _map(node)


def _move(node: Call) -> tuple[Value, ...] | None:
    """Apply the op's own rule to the items' serial numbers. Number 0 is what Pad fills with."""
    target, inputs = node.target, list(node.inputs)
    if node.get("reduction", "none") != "none" or (node.op == "Pad" and not _pads_with_zero(node)):
        return None
    if (first := target.symbolic(inputs[0])) is None:
        return None
    items: list[Ratio] = [0]
    exact_items: list[Ratio] = [0]
    for position in _MOVERS[node.op] or range(len(inputs)):
        if (x := target.symbolic(inputs[position])) is None:
            return None
        inputs[position] = target.graph.const(len(items) + np.arange(x.items.size).reshape(x.shape))
        items += x.items.flat
        exact_items += x.exact_items.flat
    results = []
    for moved in as_tuple(RULES[node.op](target.graph, replace(node, inputs=inputs))):
        if (numbers := target.items(moved)) is None:
            return None
        long, any_length = (
            objects([pool[n] for n in numbers.flat], numbers.shape) for pool in (items, exact_items)
        )
        results.append(target.known(long, first.dtype, any_length))
    return tuple(results)


def _pads_with_zero(node: Call) -> bool:
    fill = node.target.constant(node.value("constant_value")) if node.has("constant_value") else 0
    return fill is not None and not np.any(fill) and not node.get("value")


def _reduce(node: Call) -> Value | None:
    x = node.inputs[0]
    if not isinstance(x, Symbolic) or len(x.shape) != 1 or node.get("noop_with_empty_axes"):
        return None
    if counters(*x.items):
        return None
    shape = (1,) * node["keepdims"]
    operands = [
        Symbolic(objects([item], shape), x.dtype, None if item == other else objects([other], shape))
        for item, other in zip(x.items, x.exact_items)
    ]
    return _applied(replace(node, op=_REDUCERS[node.op]), operands, x.dtype)


def _map(node: Call) -> Value | None:
    if _function(node, long=False) is None:
        return None
    inputs = node.inputs[:1] if node.op == "CastLike" else node.inputs
    found = [node.target.symbolic(value) for value in inputs if value is not None]
    operands = [x for x in found if x is not None]
    if len(operands) < len(found) or np.broadcast(*(x.items for x in operands)).size > symbolic.MOST_ITEMS:
        return None
    if (dtype := _dtype(node, operands)) is None:
        return None
    if dtype.kind == "u" and node.op in ("Add", "Sub", "Mul", "Pow"):
        return None  # these wrap around, and formulas do not
    if (node.op in _ORDERED or dtype == BOOL) and any(counters(*x.items.flat) for x in operands):
        return None
    return _applied(node, operands, dtype)


def _applied(node: Call, operands: Sequence[Symbolic], dtype: np.dtype) -> Value | None:
    def each(arrays: Sequence[np.ndarray], long: bool) -> np.ndarray | None:
        function, results, places = _function(node, long), [], np.broadcast(*arrays)
        assert function is not None
        for items in places:
            if (value := function(*items)) is None:
                return None
            results.append(symbolic.result(node.op, value, items, dtype, long))
        return objects(results, places.shape)

    in_a_loop = any(counters(*x.items.flat) for x in operands)  # no iteration counts as long
    if (items := each([x.items for x in operands], long=not in_a_loop)) is None:
        return None
    try:
        return node.target.known(items, dtype, each([x.exact_items for x in operands], long=False))
    except ModelError:  # the exact formula has grown too large, so the operands must be as for long signals
        settled = [node.target.settle(x) for x in operands]
        return node.target.known(items, dtype, each(settled, long=False))


def _function(node: Call, long: bool) -> Callable[..., Ratio | None] | None:
    """What the op does to items."""
    if node.op == "Mod" and node["fmod"]:
        return lambda a, b: a - b * exact.truncate(exact.ratio(a, b), long)
    if node.op == "Mod":
        return exact.FUNCTIONS["mod"]
    if node.op == "Clip" and node.opset >= 11:
        lows = int(node.has(1))
        return lambda item, *ends: exact.minimum(exact.maximum(item, *ends[:lows]), *ends[lows:])
    return symbolic.OPS.get(node.op)


def _dtype(node: Call, operands: Sequence[Symbolic]) -> np.dtype | None:
    """The output's type. None where it is that of an input which is not a tensor."""
    if node.op in ("Cast", "CastLike"):
        return dtype_of(node["to"]) if node.op == "Cast" else getattr(node.value(1), "dtype", None)
    return BOOL if node.op in symbolic.COMPARISONS else operands[node.op == "Where"].dtype
