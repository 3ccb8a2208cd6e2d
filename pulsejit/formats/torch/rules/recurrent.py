"""RNN, GRU and LSTM layers and cells, and the recursive half of torchaudio's `lfilter`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pulsejit.errors import ModelError
from pulsejit.formats import functions
from pulsejit.formats.torch.call import Call, listed, rule
from pulsejit.graph import Graph, Wire


@dataclass(frozen=True)
class Cell:
    """The weights of one layer in one direction, in PyTorch's order."""

    kind: str
    from_input: Wire
    from_state: Wire
    input_bias: Wire | None = None
    state_bias: Wire | None = None
    projection: Wire | None = None

    def gates(self, x: Wire) -> Wire:
        """The input's share of the gates, with every bias that can be added before the recurrence."""
        graph = x.graph
        gates = graph.matmul(x, graph.transpose(self.from_input, (1, 0)))
        if self.input_bias is None or self.state_bias is None:
            return gates
        if self.kind != "gru":
            return gates + (self.input_bias + self.state_bias)
        size = self.from_state.shape[1]
        return gates + (self.input_bias + graph.pad(graph.slice(self.state_bias, 0, 0, 2 * size), 0, 0, size))

    def inner_weights(self) -> list[Wire]:
        """Those that `advance` takes."""
        if self.kind == "gru" and self.state_bias is not None:
            return [self.from_state, self.state_bias.graph.chunks(self.state_bias, 0, 3)[2]]
        return [self.from_state] if self.projection is None else [self.from_state, self.projection]

    def advance(self, gates: Wire, states: Sequence[Wire], weights: Sequence[Wire]) -> list[Wire]:
        """The next states, of which the first is the output."""
        graph, h, (from_state, *extra) = gates.graph, states[0], weights
        fed_back = graph.einsum("bh,gh->bg", h, from_state)
        if self.kind == "lstm":
            h, c = functions.lstm_step(states[1], *graph.chunks(gates + fed_back, 1, 4))
            return [graph.einsum("bh,ph->bp", h, extra[0]) if extra else h, c]
        if self.kind == "gru":
            given, past = graph.chunks(gates, 1, 3), graph.chunks(fed_back, 1, 3)
            reset, update = (graph.map("sigmoid", given[gate] + past[gate]) for gate in (0, 1))
            candidate = graph.map("tanh", given[2] + reset * (past[2] + extra[0] if extra else past[2]))
            return [candidate + update * (h - candidate)]
        return [
            graph.map("tanh", gates + fed_back)
            if self.kind == "rnn_tanh"
            else functions.relu(gates + fed_back)
        ]

    def over(self, x: Wire, states: Sequence[Wire], reverse: bool) -> tuple[Wire, ...]:
        """The last states, then the output, for an input of [time, batch, feature]."""

        def body(graph: Graph, *wires: Wire) -> list[Wire]:
            count = len(states)
            new = self.advance(wires[count], wires[:count], wires[count + 1 :])
            return [*new, new[0]]

        return x.graph.loop(body, states, [self.gates(x)], self.inner_weights(), reverse)


@rule("rnn_tanh_cell rnn_relu_cell gru_cell lstm_cell")
def cell(call: Call, input: Wire, hx: Wire | Sequence[Wire], *weights: Wire) -> list[Wire]:
    layer = Cell(call.name.removesuffix("_cell"), *weights)
    return layer.advance(layer.gates(input), listed([hx]), layer.inner_weights())


@rule("rnn_tanh rnn_relu gru lstm")
def layers(
    call: Call,
    input: Wire,
    hx: Wire | Sequence[Wire],
    weights: Sequence[Wire],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Wire]:
    graph, directions = call.graph, (False, True)[: 1 + bidirectional]
    cells = _cells(call.name, weights, num_layers * len(directions), has_biases)
    x = graph.move_axis(input, int(batch_first), 0)
    lasts: list[list[Wire]] = []
    for _ in range(num_layers):
        outputs = []
        for reverse in directions:
            *last, y = next(cells).over(
                x, [graph.index(state, 0, len(lasts)) for state in listed([hx])], reverse
            )
            outputs.append(y)
            lasts.append([graph.unsqueeze(state, 0) for state in last])
        x = graph.concat(outputs, 2)
    return [graph.move_axis(x, 0, int(batch_first)), *(graph.concat(states, 0) for states in zip(*lasts))]


def _cells(kind: str, weights: Sequence[Wire], count: int, has_biases: bool) -> Iterator[Cell]:
    each = len(weights) // count
    for start in range(0, len(weights), each):
        own: list[Any] = list(weights[start : start + each])
        yield Cell(kind, *own[:2], *[None, None] * (not has_biases), *own[2:])


@rule("_pack_padded_sequence")
def pack(call: Call, *_: object) -> Wire:
    raise ModelError(
        "a packed sequence has a size that depends on the data: give the layer the padded tensor"
    )


@rule("_lfilter_core_loop")
def all_pole_filter(call: Call, input: Wire, coefficients: Wire, output: Wire) -> Wire:
    """Fills `output`, which is `input`, [batch, channel, time], behind a history of zeros.

    `coefficients` is [channel, order + 1], from the oldest sample's to the 1 of the newest.
    """
    graph, order = call.graph, coefficients.shape[1] - 1
    if order == 0:
        return input

    def body(inner: Graph, history: Wire, sample: Wire, feedback: Wire) -> list[Wire]:
        y = sample - inner.reduce("sum", history * feedback, [2], keepdims=False)
        return [inner.concat([inner.slice(history, 2, 1, order - 1), inner.unsqueeze(y, 2)], 2), y]

    history = graph.full([*input.shape[:2], order], 0, input.dtype)
    _, y = graph.loop(
        body, [history], [graph.move_axis(input, 2, 0)], [graph.slice(coefficients, 1, 0, order)]
    )
    return graph.pad(graph.move_axis(y, 0, 2), 2, order, 0)
