"""Graphs to save as NNEF, and a way to compare what comes back."""

from pathlib import Path

import numpy as np

from pulsejit import Carried, Graph, Scanned, Yield
from pulsejit.graph import dims
from pulsejit.graph.composite import FFT, DiagGather
from pulsejit.graph.op import Const
from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.graph.scan import Scan

DATA = Path(__file__).parents[1] / "data"
T = dims.symbol("T")


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def graph_of(build):
    graph = Graph()
    results = build(graph, graph.input("x", (1, 4, "T")))
    for index, wire in enumerate(results if isinstance(results, list | tuple) else [results]):
        graph.output(f"y{index}", wire)
    return graph


def structure(graph):
    """Every live op with its inputs, in a form that does not depend on names or order."""
    forms = {}
    for node in graph.live_nodes():
        op = node.op
        own = (
            (structure(op.body), str(op))
            if isinstance(op, Scan)
            else op
            if isinstance(op, Const)
            else str(op)
        )
        for index, wire in enumerate(node.outputs):
            forms[wire] = hash((own, index, wire.fact, *(forms[source] for source in node.inputs)))
    ends = [forms[wire] for wire in graph.outputs.values()]
    return (*ends, *sorted(forms[new] for old, new in graph.feedback.items() if old in forms))


def recurrence(graph, x, reverse=False):
    def body(inner, h, count, frame, gain):
        h = inner.map("tanh", inner.einsum("bi,ij->bj", h, noise(4, 4) / 2) + frame * gain)
        return [h, count + 1, h]

    carries = [graph.const(noise(1, 4)), graph.const(0.0)]
    last, count, frames = graph.loop(body, carries, [graph.move_axis(x, 2, 0)], [graph.const(0.5)], reverse)
    return graph.move_axis(frames, 0, 2), last, count


def chunked_scan(graph, x):
    body = Graph()
    body.output("sum", body.input("total", (1, 4, 2)) + body.input("chunk", (1, 4, 2)))
    inputs = [Carried(graph.const(noise(1, 4, 2))), Scanned(x, 2, 2)]
    return graph.scan(body, inputs, [Yield(2, last=True, carry=True)], skip=1)


def pointwise(graph, x, dtype):
    a = graph.cast(x > 0 if dtype is bool else x * 5, dtype)
    b = graph.flip(a, 1) if dtype is bool else graph.cast(graph.const([[2.5], [-3], [1], [2]]), dtype)
    results = []
    for name, function in FUNCTIONS.items():
        if np.dtype(dtype).kind in function.kinds:
            first = graph.map("abs", a) + 1 if name in ("sqrt", "log", "log1p", "pow") else a
            second = graph.map("abs", b) if name == "pow" else b
            results.append(graph.map(name, *[x > 0.5] * function.selects, *[first, second][: function.arity]))
    return results


def indices(graph, *shape):
    return graph.const(np.random.default_rng(0).integers(-4, 4, shape))


WHOLE = {
    **{t.__name__: lambda g, x, t=t: pointwise(g, x, t) for t in (np.float32, np.int64, bool)},
    "casts": lambda g, x: [g.cast(g.map("abs", x) * 9, t) for t in ("f8", "i4", "i2", "i1", "u1", "?")],
    "constants": lambda g, x: [x, x, g.const([True] * 9), g.const(0.1, "f8"), g.const(noise(*[1] * 8, 2, 3))],
    "reductions": lambda g, x: [g.reduce(k, x, [1, 2]) for k in ("sum", "prod", "max", "min", "mean")],
    "any and all": lambda g, x: [g.reduce(kind, x > 1, [1]) for kind in ("max", "min")],
    "products": lambda g, x: [g.einsum("bct,dc->tbd", x, noise(3, 4)), g.einsum("bct,bcu->tu", x, x)],
    "layout": lambda g, x: g.merge_axes(g.split_axis(g.transpose(g.squeeze(x, 0), (1, 0)), 1, 2, 2), 0),
    "broadcast": lambda g, x: [g.broadcast(x, (3, 1, 1)), g.full((T + 1,), 2.0)],
    "slices": lambda g, x: [
        g.slice(x, 1, 1, 2),
        g.slice(x, 1, 0, 2, 3),
        g.slice(x, 2, 2, T - 3),
        g.flip(x, 2),
    ],
    "strided time": lambda g, x: g.slice(x, 2, 1, dims.floordiv(T, 3), 3),
    "pads": lambda g, x: [g.pad(x, 2, 3, 2, mode, -1.5) for mode in ("constant", "edge", "reflect", "wrap")],
    "pads by length": lambda g, x: [
        g.pad(x, 2, 1, dims.mod(-T, 4), m) for m in ("constant", "edge", "reflect")
    ],
    "pads of other types": lambda g, x: [g.pad(x > 0, 2, 1, 0, value=True), g.pad(x, 1, 1, 0, value=-np.inf)],
    "concat": lambda g, x: g.concat([noise(1, 4, 2), x, x], 2),
    "windows": lambda g, x: [g.window(x, 2, 3, 2, 2), g.overlap_add(g.window(x, 2, 3), 2, 2, 2)],
    "takes": lambda g, x: [g.gather(x, indices(g, 3), 1), g.take(x, indices(g, 2, 4, 5), 2)],
    "scatter": lambda g, x: g.scatter(x, [0, indices(g, 1)], 0.5, "add"),
    "ranges": lambda g, x: [g.range(T, 2 * T, -3), g.dim_value(dims.minimum(T, 5) * dims.maximum(T, 20))],
    "conv": lambda g, x: g.conv(x, noise(6, 2, 3), noise(6), strides=2, dilations=2, pads=[(2, 1)], groups=2),
    "conv by length": lambda g, x: g.conv(x, noise(2, 4, 3), strides=2, pads=[(0, dims.mod(T, 2))]),
    "deconv": lambda g, x: [
        g.deconv(x, noise(4, 3, 5), strides=2, pads=[p], groups=2) for p in [(1, 2), (1, -1)]
    ],
    "pools": lambda g, x: [g.pool(kind, x, [3], strides=2, pads=[(1, 2)]) for kind in ("max", "sum", "mean")],
    "softmax": lambda g, x: [g.softmax(x, 1), g.cumsum(x, 2), g.cumsum(x, 1, reverse=True)],
    "fft": lambda g, x: [y := g.rfft(g.window(x, 2, 6)), g.irfft(y, 6), g.add(FFT(4, inverse=True), y)],
    "diag gather": lambda g, x: g.add(DiagGather(2, T), x),
    "loops": lambda g, x: [*recurrence(g, x), *recurrence(g, x, reverse=True)],
    "chunked scan": chunked_scan,
}


def lookahead(graph, x):
    return graph.conv(x, noise(4, 4, 3), noise(4), pads=[(1, 1)])
