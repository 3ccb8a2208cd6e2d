"""The usual LSTM and GRU over [time, batch, ..]. The inputs are projected before the loop, all at once."""

import numpy as np

from pulsejit.formats.functions import lstm_step
from pulsejit.graph import Graph, Wire


def lstm(projected: Wire, recurrence: np.ndarray, h: np.ndarray, c: np.ndarray) -> Wire:
    """Every `h`. The gates are input, forget, candidate and output, and `recurrence` is [gate, unit]."""

    def cell(graph: Graph, h: Wire, c: Wire, frame: Wire) -> list[Wire]:
        h, c = lstm_step(c, *graph.chunks(frame + graph.einsum("bh,gh->bg", h, recurrence), 1, 4))
        return [h, c, h]

    graph = projected.graph
    return graph.loop(cell, [graph.const(h), graph.const(c)], [projected])[-1]


def gru_step(from_input: Wire, from_state: Wire, h: Wire) -> Wire:
    """The next `h`. The gates are update, reset and candidate, and the reset follows the state's product."""
    graph = h.graph
    (xz, xr, xn), (hz, hr, hn) = graph.chunks(from_input, -1, 3), graph.chunks(from_state, -1, 3)
    candidate = graph.map("tanh", xn + graph.map("sigmoid", xr + hr) * hn)
    return candidate + graph.map("sigmoid", xz + hz) * (h - candidate)


def gru(projected: Wire, recurrence: np.ndarray, bias: np.ndarray, h: np.ndarray) -> Wire:
    """Every `h`. `recurrence` is [gate, unit], and `bias` is added to its product."""

    def cell(graph: Graph, h: Wire, frame: Wire) -> list[Wire]:
        return [gru_step(frame, graph.einsum("bh,gh->bg", h, recurrence) + bias, h)] * 2

    return projected.graph.loop(cell, [projected.graph.const(h)], [projected])[-1]
