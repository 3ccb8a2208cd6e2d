"""The fused recurrent operators. Each updates its memory, a variable tensor, in place."""

from collections.abc import Sequence

import tflite

from pulsejit.errors import ModelError
from pulsejit.formats.tflite import tensors
from pulsejit.formats.tflite.arithmetic import activated
from pulsejit.formats.tflite.interpreter import Call, rule
from pulsejit.graph import Graph, Wire

# The positions of an LSTM's inputs. Those of the gates are in the order input, forget, candidate, output.
# Without the input gate's, it is one minus the forget gate.
_INPUT_WEIGHTS, _STATE_WEIGHTS, _BIASES, _NORM_GAINS = range(1, 5), range(5, 9), range(12, 16), range(20, 24)
_PEEPHOLES = {0: 9, 1: 10, 3: 11}  # by gate
_PROJECTION, _PROJECTION_BIAS, _H, _C = 16, 17, 18, 19
_NORM_EPSILON = 1e-8


def _time_first(graph: Graph, call: Call) -> Wire:
    """The input as [time, batch, feature]. The operators that are not for sequences take one frame."""
    if "SEQUENCE" not in call.operator.name:
        return graph.unsqueeze(call.wire(), 0)
    return call.wire() if call.option("TimeMajor") else graph.transpose(call.wire(), (1, 0, 2))


def _as_given(graph: Graph, call: Call, frames: Wire) -> Wire:
    if "SEQUENCE" not in call.operator.name:
        return graph.squeeze(frames, 0)
    return frames if call.option("TimeMajor") else graph.transpose(frames, (1, 0, 2))


def _keep(call: Call, position: int, value: Wire) -> None:
    if not call.tensor(position).is_variable:
        raise ModelError(f"its input {position}, which it updates, is not a variable")
    call.interpreter.variables.written[call.tensor(position)] = value


def _gates(graph: Graph, call: Call, positions: Sequence[int]) -> Wire:
    """The gates' weights as one tensor, so that they take one product."""
    present = [position for position in positions if call.has(position)]
    joined = tensors.stacked([call.tensor(position) for position in present])
    return tensors.constant(graph, joined) if joined else graph.concat([*map(call.wire, present)], 0)


def _clipped(x: Wire, limit: float) -> Wire:
    return x.graph.clip(x, -limit, limit) if limit > 0 else x


@rule("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(graph: Graph, call: Call) -> Wire:
    if call.option("KernelType") != tflite.LSTMKernelType.FULL or call.option("DiagonalRecurrentTensors"):
        raise ModelError("the basic and the diagonal kernel are not supported")
    gates = range(0 if call.has(_INPUT_WEIGHTS[0]) else 1, 4)
    normed = call.has(_NORM_GAINS[-1])
    projected = graph.einsum("tbi,gi->tbg", _time_first(graph, call), _gates(graph, call, _INPUT_WEIGHTS))
    if not normed:
        projected = projected + _gates(graph, call, _BIASES)
    optional = [
        *_PEEPHOLES.values(),
        _PROJECTION,
        _PROJECTION_BIAS,
        *([*_NORM_GAINS, *_BIASES] if normed else []),
    ]
    extras = {position: call.wire(position) for position in optional if call.has(position)}

    def cell(body: Graph, h: Wire, c: Wire, frame: Wire, recurrence: Wire, *others: Wire) -> list[Wire]:
        extra = dict(zip(extras, others))
        sums = dict(zip(gates, body.chunks(frame + body.einsum("bh,gh->bg", h, recurrence), 1, len(gates))))

        def gate(which: int, c: Wire) -> Wire:
            x = sums[which] + extra[_PEEPHOLES[which]] * c if _PEEPHOLES.get(which) in extra else sums[which]
            if normed:
                x = body.normalize(x, [1], _NORM_EPSILON) * extra[_NORM_GAINS[which]] + extra[_BIASES[which]]
            return activated(x, call) if which == 2 else body.map("sigmoid", x)

        forget = gate(1, c)
        c = forget * c + (gate(0, c) if 0 in gates else 1 - forget) * gate(2, c)
        c = tensors.rounded(_clipped(c, call.number("CellClip")), call.tensor(_C))
        h = gate(3, c) * activated(c, call)
        if _PROJECTION in extra:
            h = body.einsum("bc,hc->bh", h, extra[_PROJECTION])
            h = _clipped(
                h + extra[_PROJECTION_BIAS] if _PROJECTION_BIAS in extra else h, call.number("ProjClip")
            )
        h = tensors.rounded(h, call.tensor(_H))
        return [h, c, h]

    whole = [_gates(graph, call, _STATE_WEIGHTS), *extras.values()]
    h, c, frames = graph.loop(cell, [call.wire(_H), call.wire(_C)], [projected], whole)
    _keep(call, _H, h)
    _keep(call, _C, c)
    return _as_given(graph, call, frames)


@rule("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(graph: Graph, call: Call) -> Wire:
    def cell(body: Graph, h: Wire, frame: Wire, recurrence: Wire) -> list[Wire]:
        return [activated(frame + body.einsum("bh,gh->bg", h, recurrence), call)] * 2

    _, weights, recurrence, bias, initial = call.wires()
    projected = graph.einsum("tbi,gi->tbg", _time_first(graph, call), weights) + bias
    h, frames = graph.loop(cell, [initial], [projected], [recurrence])
    _keep(call, 4, h)
    return _as_given(graph, call, frames)


@rule("SVDF")
def svdf(graph: Graph, call: Call) -> Wire:
    """Each filter projects the frame to one number, and weighs its last few. A unit sums `rank` filters."""
    over_time = call.wire(2)
    filters, memory = over_time.shape
    newest = tensors.rounded(graph.einsum("bi,fi->bf", call.wire(), call.wire(1)), call.tensor(4))
    older = graph.slice(graph.split_axis(call.wire(4), 1, filters, memory), 2, 1, memory - 1)
    history = graph.concat([older, graph.unsqueeze(newest, 2)], 2)
    _keep(call, 4, graph.merge_axes(history, 1))
    by_unit = graph.split_axis(history * over_time, 1, -1, call.option("Rank"))
    y = graph.reduce("sum", by_unit, [2, 3], keepdims=False)
    return activated(y + call.wire(3) if call.has(3) else y, call)
