"""Reductions, running totals and normalisations."""

from collections.abc import Callable, Sequence

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.functions import position_of, positions_along
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.pointwise import as_float
from pulsejit.formats.onnx.storage import dtype_of
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.compute import neutral

_MOST_RANKED = 256


def _log_sum_exp(graph: Graph, x: Wire, axes: Sequence[int]) -> Wire:
    peak = graph.reduce("max", x, axes)
    peak = graph.where(graph.map("abs", peak) < float("inf"), peak, 0)
    return graph.map("log", graph.reduce("sum", graph.map("exp", x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Graph, Wire, Sequence[int]], Wire]] = {
    "ReduceL1": lambda g, x, axes: g.reduce("sum", g.map("abs", x), axes),
    "ReduceL2": lambda g, x, axes: g.map("sqrt", g.reduce("sum", x * x, axes)),
    "ReduceLogSum": lambda g, x, axes: g.map("log", g.reduce("sum", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda g, x, axes: g.reduce("max", x, axes),
    "ReduceMean": lambda g, x, axes: g.reduce("mean", x, axes),
    "ReduceMin": lambda g, x, axes: g.reduce("min", x, axes),
    "ReduceProd": lambda g, x, axes: g.reduce("prod", x, axes),
    "ReduceSum": lambda g, x, axes: g.reduce("sum", x, axes),
    "ReduceSumSquare": lambda g, x, axes: g.reduce("sum", x * x, axes),
}


@rule(*_REDUCTIONS)
def reduce(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    axes = node.axes(x.rank) or ([] if node.get("noop_with_empty_axes") else list(range(x.rank)))
    terms = as_float(graph, x) if node.op in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp") else x
    y = graph.cast(_REDUCTIONS[node.op](graph, terms, axes), x.dtype)
    return y if node["keepdims"] else graph.squeeze(y, *axes)


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    return graph.reduce("max" if node.op == "GlobalMaxPool" else "mean", x, range(2, x.rank))


@rule("ArgMax", "ArgMin")
def arg_extreme(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    axis = node.axis(x.rank)
    y = position_of(node.op[3:].lower(), x, axis, node.get("select_last_index", 0))
    return y if node["keepdims"] else graph.squeeze(y, axis)


@rule("TopK")
def top_k(graph: Graph, node: Call) -> tuple[Wire, Wire]:
    x, count = node.wire(), node.integer("k" if node.has("k") else "K")
    axis, kind = node.axis(x.rank), "max" if node.get("largest", 1) else "min"
    limits.require("the k of TopK", count, _MOST_RANKED)
    if not 0 < count <= dims.bounds(x.shape[axis], long=True)[0]:
        raise ModelError(f"cannot take the top {count} along axis {axis} of {x.fact}")
    graph.require(x.shape[axis] - count, f"{graph.blamed} takes the top {count} of {x.shape[axis]}")
    index = positions_along(x, axis)
    last, free, places = graph.dim_value(x.shape[axis] - 1), graph.full(x.shape, True, bool), []
    for _ in range(count):
        best = graph.reduce(kind, graph.where(free, x, neutral(kind, x.dtype)), [axis])
        candidates = graph.where(free & graph.map("equal", x, best), index, last)
        places.append(graph.reduce("min", candidates, [axis]))
        free &= ~graph.map("equal", index, places[-1])
    indices = graph.concat(places, axis)
    return graph.take(x, indices, axis), indices


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax(graph: Graph, node: Call) -> Wire:
    given = node.wire()
    axis = node.axis(given.rank)
    x = given if node.opset >= 13 else graph.merge_axes(given, axis, given.rank - axis)
    if node.op == "Softmax":
        y = graph.softmax(x, axis)
    elif node.op == "LogSoftmax":
        y = x - graph.reduce("max", x, [axis])
        y = y - graph.map("log", graph.reduce("sum", graph.map("exp", y), [axis]))
    else:
        index = positions_along(x, axis)
        y = graph.cast(graph.map("equal", index, position_of("max", x, axis)), x.dtype)
    return graph.reshape(y, given.shape)


@rule("CumSum", "CumProd")
def cumulative(graph: Graph, node: Call) -> Wire:
    x, reverse, empty = node.wire(), bool(node["reverse"]), int(node.op == "CumProd")
    axis = node.axis(x.rank)
    if node.op == "CumSum":
        y = graph.cumsum(x, axis, reverse)
    else:
        frames = graph.move_axis(x, axis, 0)
        start = graph.full(frames.shape[1:], 1, x.dtype)
        _, y = graph.loop(lambda _, total, frame: [total * frame] * 2, [start], [frames], reverse=reverse)
        y = graph.move_axis(y, 0, axis)
    shift = (-1 if reverse else 1) * bool(node["exclusive"])
    return graph.pad(y, axis, shift, -shift, value=empty)


def _per_channel(graph: Graph, node: Call, key: int, x: Wire) -> Wire:
    vector = graph.cast(node.wire(key), x.dtype)
    return graph.along(vector, 1, x.rank) if x.rank > 1 else vector  # a lone batch axis has one channel


@rule("BatchNormalization")
def batch_normalization(graph: Graph, node: Call) -> Wire:
    if node.get("training_mode") or node.wants_more_outputs():  # before opset 14, only its outputs tell
        raise ModelError("BatchNormalization is in training mode: export the model after calling eval()")
    node.choice("spatial", 1)
    x = node.wire()
    scale, bias, mean, variance = (_per_channel(graph, node, key, x) for key in range(1, 5))
    gain = scale / graph.map("sqrt", variance + node["epsilon"])
    return x * gain + (bias - mean * gain)


@rule("InstanceNormalization")
def instance_normalization(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    y = graph.normalize(x, range(2, x.rank), node["epsilon"])
    return y * _per_channel(graph, node, 1, x) + _per_channel(graph, node, 2, x)


@rule("GroupNormalization")
def group_normalization(graph: Graph, node: Call) -> Wire:
    x, groups = node.wire(), node["num_groups"]
    y = graph.normalize(graph.split_axis(x, 1, groups, -1), range(2, x.rank + 1), node["epsilon"])
    # Scale and bias are per group in opset 18, and per channel from opset 21.
    scale, bias = (graph.reshape(node.wire(key), (groups, -1, *[1] * (x.rank - 2))) for key in (1, 2))
    return graph.merge_axes(y * scale + bias, 1)


@rule("LayerNormalization")
def layer_normalization(graph: Graph, node: Call) -> tuple[Wire, ...]:
    x = node.wire()
    axes = range(node.axis(x.rank), x.rank)
    y = graph.normalize(x, axes, node["epsilon"]) * node.wire(1)
    y = y + node.wire(2) if node.has(2) else y
    if not node.wants_more_outputs():
        return (y,)
    mean = graph.reduce("mean", x, axes)
    statistics = mean, 1 / graph.root_mean_square(x - mean, axes, node["epsilon"])
    return y, *(graph.cast(wire, dtype_of(node["stash_type"])) for wire in statistics)


@rule("RMSNormalization")
def rms_normalization(graph: Graph, node: Call) -> Wire:
    x, scale = node.wires()
    y = x / graph.root_mean_square(x, range(node.axis(x.rank), x.rank), node["epsilon"])
    return graph.cast(y, scale.dtype) * scale


@rule("MeanVarianceNormalization")
def mean_variance_normalization(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    axes = node.axes(x.rank) or range(x.rank)
    centred = x - graph.reduce("mean", x, axes)
    return centred / (graph.root_mean_square(centred, axes) + node.get("epsilon", 1e-9))


@rule("LpNormalization")
def lp_normalization(graph: Graph, node: Call) -> Wire:
    x = node.wire()
    norm = _REDUCTIONS[f"ReduceL{node.choice('p', 2, 1)}"](graph, x, [node.axis(x.rank)])
    return graph.where(graph.map("equal", norm, 0), 0, x / norm)
