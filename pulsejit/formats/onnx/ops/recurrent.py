"""RNN, GRU and LSTM as loops. The input projection is one product over all frames, outside the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pulsejit.errors import ModelError
from pulsejit.formats.functions import positions_along
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.indexing import is_full_length
from pulsejit.formats.onnx.ops.pointwise import UNARY
from pulsejit.graph import Graph, Wire

Activation = Callable[[Wire], Wire]

# Each activation, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Wire], dict[str, float]]] = {
    "sigmoid": (lambda x: x.graph.map("sigmoid", x), {}),
    "tanh": (lambda x: x.graph.map("tanh", x), {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "scaledtanh": (lambda x, alpha, beta: x.graph.map("tanh", x * beta) * alpha, {"alpha": 1, "beta": 1}),
    "relu": (UNARY["Relu"], {}),
    "leakyrelu": (UNARY["LeakyRelu"], {"alpha": 0.01}),
    "thresholdedrelu": (UNARY["ThresholdedRelu"], {"alpha": 1}),
    "hardsigmoid": (UNARY["HardSigmoid"], {"alpha": 0.2, "beta": 0.5}),
    "elu": (UNARY["Elu"], {"alpha": 1}),
    "softsign": (UNARY["Softsign"], {}),
    "softplus": (UNARY["Softplus"], {}),
}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


@dataclass(frozen=True)
class Cell:
    """One direction's step: (graph, projected frame, *states, *weights) to the next states, h first."""

    node: Call
    activations: Sequence[Activation]

    def gate(self, graph: Graph, which: int, x: Wire) -> Wire:
        limit = self.node.get("clip")
        return self.activations[which](x if limit is None else graph.clip(x, -limit, limit))

    def rnn(self, graph: Graph, frame: Wire, h: Wire, weights: Wire) -> list[Wire]:
        return [self.gate(graph, 0, frame + _product(graph, h, weights))]

    def gru(self, graph: Graph, frame: Wire, h: Wire, weights: Wire, last: Wire) -> list[Wire]:
        """`last` is the candidate's recurrent bias with linear_before_reset, and its weights without."""
        size = h.shape[1]
        given, fed_back = graph.chunks(frame, 1, 3), _product(graph, h, weights)
        update, reset = (
            self.gate(graph, 0, given[i] + graph.slice(fed_back, 1, i * size, size)) for i in (0, 1)
        )
        if self.node["linear_before_reset"]:
            past = reset * (graph.slice(fed_back, 1, 2 * size, size) + last)
        else:
            past = _product(graph, reset * h, last)
        candidate = self.gate(graph, 1, given[2] + past)
        return [candidate + update * (h - candidate)]

    def lstm(
        self, graph: Graph, frame: Wire, h: Wire, c: Wire, weights: Wire, *peepholes: Wire
    ) -> list[Wire]:
        gates = graph.chunks(frame + _product(graph, h, weights), 1, 4)

        def opening(index: int, cell: Wire) -> Wire:
            return self.gate(graph, 0, gates[index] + peepholes[index] * cell if peepholes else gates[index])

        write = opening(0, c)
        keep = 1 - write if self.node["input_forget"] else opening(2, c)
        c = keep * c + write * self.gate(graph, 1, gates[3])
        return [opening(1, c) * self.activations[2](c), c]


_STEPS: dict[str, Callable[..., list[Wire]]] = {"RNN": Cell.rnn, "GRU": Cell.gru, "LSTM": Cell.lstm}


def _product(graph: Graph, h: Wire, weights: Wire) -> Wire:
    return graph.einsum("bh,gh->bg", h, weights)


def _activations(node: Call, directions: int) -> list[Activation]:
    names = node.get("activations") or _DEFAULT_ACTIVATIONS[node.op] * directions
    given = {key: iter(node.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    found: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ModelError(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        found.append(partial(function, **{key: next(given[key], value) for key, value in defaults.items()}))
    return found


@rule("RNN", "GRU", "LSTM")
def recurrent(graph: Graph, node: Call) -> tuple[Wire, ...]:
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    reverses = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    batch_first, count = node.choice("layout", 0, 1), len(_DEFAULT_ACTIVATIONS[node.op])
    x, size = node.wire(), node.get("hidden_size", node.shape("R")[-1])
    rows = (len(reverses), _GATES[node.op] * size)
    if x.rank != 3 or node.shape("W") != (*rows, x.shape[2]) or node.shape("R") != (*rows, size):
        weights = f"{node.wire('W').fact} and {node.wire('R').fact}"
        raise ModelError(f"weights {weights} do not fit {x.fact} and {size} units")
    x, activations = graph.move_axis(x, batch_first, 0), _activations(node, len(reverses))
    runs = [
        _run(graph, Cell(node, activations[index * count :]), x, index, reverse)
        for index, reverse in enumerate(reverses)
    ]
    *lasts, ys = zip(*runs)
    y = graph.concat([graph.unsqueeze(y, 1) for y in ys], 1)
    states = [graph.concat([graph.unsqueeze(s, batch_first) for s in last], batch_first) for last in lasts]
    return graph.move_axis(y, 2, 0) if batch_first else y, *states


def _gru_weights(graph: Graph, node: Call, recurrence: Wire, bias: Wire) -> tuple[list[Wire], Wire]:
    """The weights that `Cell.gru` takes, and the part of the recurrent bias that can leave the loop."""
    size = recurrence.shape[1]
    if not node["linear_before_reset"]:
        return [graph.slice(recurrence, 0, 0, 2 * size), graph.slice(recurrence, 0, 2 * size, size)], bias
    candidate_bias = graph.slice(bias, 0, 2 * size, size)
    return [recurrence, candidate_bias], graph.pad(graph.slice(bias, 0, 0, 2 * size), 0, 0, size)


def _run(graph: Graph, cell: Cell, x: Wire, direction: int, reverse: bool) -> tuple[Wire, ...]:
    """One direction's last states, then its [time, batch, hidden] output."""
    node = cell.node

    def own(name: str, axis: int = 0) -> Wire:
        return graph.index(node.wire(name), axis, direction)

    recurrence = own("R")
    size, frames = recurrence.shape[1], graph.einsum("tbi,gi->tbg", x, own("W"))
    biases = own("B") if node.has("B") else graph.full([2 * recurrence.shape[0]], 0, x.dtype)
    bias, recurrent_bias = graph.chunks(biases, 0, 2)
    weights = [recurrence]
    if node.op == "GRU":
        weights, recurrent_bias = _gru_weights(graph, node, recurrence, recurrent_bias)
    if node.has("P"):
        weights += graph.chunks(own("P"), 0, 3)
    scanned = [frames + (bias + recurrent_bias) if node.has("B") else frames]
    if not is_full_length(node, "sequence_lens", x.shape[0]):
        lengths = graph.cast(node.wire("sequence_lens"), "int64")
        scanned.append(positions_along(x, 0) < graph.along(lengths, 1, 3))
    zero = graph.const(0, x.dtype)
    carries = [
        graph.broadcast(own(name, node.get("layout", 0)) if node.has(name) else zero, (x.shape[1], size))
        for name in ("initial_h", "initial_c")[: 1 + (node.op == "LSTM")]
    ]

    def body(inner: Graph, *wires: Wire) -> list[Wire]:
        old, (frame, *real) = wires[: len(carries)], wires[len(carries) : -len(weights)]
        new = _STEPS[node.op](cell, inner, frame, *old, *wires[-len(weights) :])
        if not real:
            return [*new, new[0]]
        # Past a sequence's own length, the states stand still and the output is zero.
        states = [inner.where(real[0], after, before) for after, before in zip(new, old)]
        return [*states, inner.where(real[0], new[0], 0)]

    return graph.loop(body, carries, scanned, weights, reverse)
