"""Small models that several tests share."""

import numpy as np

from pulsejit import Graph


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def graph_of(shape, build):
    """The graph from input "x" to output "y" that `build(graph, x)` wires."""
    graph = Graph()
    graph.output("y", build(graph, graph.input("x", shape)))
    return graph


def lstm(graph, x, size, seed=0):
    """[1, channels, time] to [1, size, time]."""
    ahead, back = (noise(n, 4 * size, seed=seed + n) / n**0.5 for n in (x.shape[1], size))

    def cell(inner, h, c, frame):
        i, f, g, o = inner.chunks(inner.matmul(frame, ahead) + inner.matmul(h, back) + 0.1, 1, 4)
        c = inner.map("sigmoid", f) * c + inner.map("sigmoid", i) * inner.map("tanh", g)
        h = inner.map("sigmoid", o) * inner.map("tanh", c)
        return h, c, h

    zeros = graph.full((1, size), 0)
    *_, hidden = graph.loop(cell, [zeros, zeros], [graph.move_axis(x, 2, 0)])
    return graph.move_axis(hidden, 0, 2)


def network(seed=0, size=48):
    """[1, 3, T] to [1, 2, T], with a long history, a short one, look-ahead, a carry and positions."""

    def build(g, x):
        y = g.conv(x, noise(size, 3, 3, seed=seed) / 3, noise(size), dilations=9, pads=[(18, 0)])
        y = g.conv(g.map("tanh", y), noise(size, size, 3) / size, noise(size), pads=[(1, 1)])
        y = lstm(g, y + g.map("sin", g.cast(g.range(0, x.shape[2]), "float32") * 0.25), size)
        return g.conv(y, noise(2, size, 1), noise(2))

    return graph_of((1, 3, "T"), build)


def stepped(stream, x, axis=2):
    """The joined outputs of `step` on each whole pulse of `x`."""
    pulses = np.split(x, x.shape[axis] // stream.inputs[0].shape[axis], axis)
    return np.concatenate([stream.step(pulse)[0].copy() for pulse in pulses], axis)
