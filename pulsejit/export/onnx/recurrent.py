"""Finding a running sum, or the usual GRU or LSTM, in a Scan again, so that the file has one node for each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pulsejit.export.onnx.layer import Layer, operands
from pulsejit.graph import Graph, Wire
from pulsejit.graph.compute import Cast, Einsum, Map
from pulsejit.graph.movement import Reshape, Slice
from pulsejit.graph.op import FLOAT, Fact
from pulsejit.graph.scan import Scan

_MOST_COPIED = 512  # features that may pass through an identity matrix, where no projection is found


class _Linear(NamedTuple):
    """A wire of a Scan's body, as `h @ of_state.T + frame @ of_frame.T + bias`."""

    of_state: np.ndarray
    of_frame: np.ndarray
    bias: np.ndarray


class _Cell(NamedTuple):
    kind: str
    gates: list[_Linear]  # in ONNX's order
    state_bias: np.ndarray  # what is added to the state's product alone


def as_running_sum(graph: Graph, op: Scan, *inputs: Wire) -> Sequence[Wire] | None:
    """Also one that skips the frames that are not real. What it gives for those is junk either way."""
    if op.carries != 1 or op.reverse or inputs[0].dtype.kind != "f" or not inputs[1].shape[0]:
        return None
    (total, *ports), (last, *stacked) = op.body.inputs.values(), op.body.outputs.values()
    scanned = dict(zip(ports[: op.scanned], inputs[1:]))
    is_real, new, otherwise = operands(last, "where") or (None, last, total)
    term = next((other for first, other in _either_way(new, "add") if first is total), None)
    mask = is_real.behind(Reshape) if is_real else None
    if (
        not term
        or term not in scanned
        or otherwise is not total
        or (mask and (mask not in scanned or mask.rank))
    ):
        return None
    if any(
        wire is not new and not (isinstance(wire.op, Cast) and wire.node.inputs == (new,)) for wire in stacked
    ):
        return None
    terms = scanned[term]
    if mask:
        terms = graph.where(graph.along(scanned[mask], 0, terms.rank), terms, 0)
    (sums,) = graph.add(Layer.of("CumSum", Fact(terms.dtype, terms.shape)), terms, graph.const(0, "int64"))
    sums = sums + graph.unsqueeze(inputs[0], 0)
    return [graph.index(sums, 0, sums.shape[0] - 1), *(graph.cast(sums, wire.dtype) for wire in stacked)]


def as_recurrent_layer(graph: Graph, op: Scan, *inputs: Wire) -> Sequence[Wire] | None:
    carries, scanned, full = op.split(inputs)
    if full or len(scanned) != 1 or not carries or any(x.dtype != FLOAT for x in inputs):
        return None
    if scanned[0].rank != 3 or carries[0].rank != 2:
        return None
    (steps, batch, _), shape = scanned[0].shape, carries[0].shape
    new_h, *others = op.body.outputs.values()
    if any(x.shape != (batch, shape[-1]) for x in carries):
        return None
    cell = next(_gru(op.body) if op.carries == 1 else _lstm(op.body), None) if op.carries < 3 else None
    if not cell or any(wire is not new_h for wire in others[op.carries - 1 :]):
        return None
    of_state, of_frame, bias = (np.concatenate(parts) for parts in zip(*cell.gates))
    x, weights, offset = _before_projection(graph, scanned[0])
    if weights is None and x.shape[-1] > _MOST_COPIED:
        return None
    parameters = (
        of_frame if weights is None else of_frame @ weights,
        of_state,
        np.concatenate([bias + of_frame @ offset, cell.state_bias]),
    )
    layer = Layer.of(
        cell.kind,
        Fact(FLOAT, (steps, 1, *shape)),
        *[Fact(FLOAT, (1, *shape))] * op.carries,
        hidden_size=shape[-1],
        direction="reverse" if op.reverse else "forward",
        **{"linear_before_reset": 1} if cell.kind == "GRU" else {},
    )
    every, *last = graph.add(
        layer,
        x,
        *(graph.const(values[None]) for values in parameters),
        graph.const(np.full(batch, steps), "int32"),
        *(graph.unsqueeze(carry, 0) for carry in carries),
    )
    stacked = [graph.squeeze(every, 1)] * (len(op.body.outputs) - op.carries)
    return [*(graph.squeeze(wire, 0) for wire in last), *stacked]


def _gru(body: Graph) -> Iterator[_Cell]:
    """candidate + update * (h - candidate), where the candidate is tanh(x + reset * recurrent)."""
    h, new_h = next(iter(body.inputs.values())), next(iter(body.outputs.values()))
    for candidate, change in _either_way(new_h, "add"):
        for update, difference in _either_way(change, "mul"):
            if operands(difference, "sub") != (h, candidate) or not operands(candidate, "tanh"):
                continue
            for from_frame, gated in _either_way(candidate.node.inputs[0], "add"):
                for reset, from_state in _either_way(gated, "mul"):
                    z, r = _gate(body, update, "sigmoid"), _gate(body, reset, "sigmoid")
                    x, s = _linear(body, from_frame), _linear(body, from_state)
                    if z and r and x and s and not x.of_state.any() and not s.of_frame.any():
                        state_bias = np.concatenate([np.zeros(2 * len(s.bias)), s.bias])
                        yield _Cell("GRU", [z, r, x._replace(of_state=s.of_state)], state_bias)


def _lstm(body: Graph) -> Iterator[_Cell]:
    """The new c is keep * c + write * candidate, and the new h is show * tanh of that."""
    (_, c, _), (new_h, new_c, *_) = body.inputs.values(), body.outputs.values()
    shows = [show for show, other in _either_way(new_h, "mul") if operands(other, "tanh") == (new_c,)]
    for kept, written in _either_way(new_c, "add"):
        keeps = [keep for keep, other in _either_way(kept, "mul") if other is c]
        for write, candidate in _either_way(written, "mul") if shows and keeps else ():
            found = [_gate(body, wire, "sigmoid") for wire in (write, shows[0], keeps[0])]
            gates = [gate for gate in (*found, _gate(body, candidate, "tanh")) if gate]
            if len(gates) == 4:
                yield _Cell("LSTM", gates, np.zeros(4 * c.shape[-1]))


def _either_way(wire: Wire, function: str) -> list[tuple[Wire, ...]]:
    pair = operands(wire, function)
    return [pair, pair[::-1]] if pair and all(x.shape == wire.shape for x in pair) else []


def _gate(body: Graph, wire: Wire, activation: str) -> _Linear | None:
    return _linear(body, wire.node.inputs[0]) if operands(wire, activation) else None


def _linear(body: Graph, wire: Wire) -> _Linear | None:
    """None unless `wire` is such a function, and the same one for every row of the batch."""
    h, *_, frame = body.inputs.values()
    if wire.rank != 2:
        return None
    size = wire.shape[1]
    if wire in (h, frame) or wire.value is not None:
        if wire.value is not None and (wire.shape[0] != 1 or not np.isfinite(wire.value).all()):
            return None
        of_state, of_frame = (np.eye(size, x.shape[1], dtype=FLOAT) * (wire is x) for x in (h, frame))
        return _Linear(of_state, of_frame, np.zeros(size) if wire.value is None else wire.value[0])
    if not wire.node.inputs or not (first := _linear(body, wire.node.inputs[0])):
        return None
    op, other = wire.op, wire.node.inputs[-1]
    if isinstance(op, Slice) and (op.axis, op.step) == (1, 1):
        return _Linear(*(part[op.start : op.start + size] for part in first))
    if op == Map("add") and all(x.shape[1] == size for x in wire.node.inputs):
        second = _linear(body, other)
        return second and _Linear(*(a + b for a, b in zip(first, second)))
    if isinstance(op, Einsum) and op.left[0] == op.result[0] and (weights := _projection(wire)) is not None:
        return _Linear(*(weights @ part for part in first))
    return None


def _projection(wire: Wire) -> np.ndarray | None:
    """The [new, old] weights, if `wire` is a product that only turns one axis into its own last axis."""
    op = wire.op
    if not isinstance(op, Einsum) or len(op.right) != 2 or len(op.left) != len(op.result):
        return None
    (x, weights), new = wire.node.inputs, op.result[-1]
    old = op.right.replace(new, "")
    if weights.value is None or new in op.left or set(op.left) != {*op.result[:-1], old}:
        return None
    matrix = weights.value if op.right[0] == new else weights.value.T
    return matrix if matrix.shape[1] == x.shape[op.left.index(old)] and np.isfinite(matrix).all() else None


def _before_projection(graph: Graph, x: Wire) -> tuple[Wire, np.ndarray | None, np.ndarray]:
    """The frames, weights and bias of which `x` is made. ONNX's layers project their own input."""
    bias = np.zeros(x.shape[-1])
    if terms := operands(x, "add"):
        signal, added = sorted(terms, key=lambda wire: wire.value is not None)
        if added.value is not None and added.shape == (1, 1, x.shape[-1]) and signal.shape == x.shape:
            x, bias = signal, added.value.ravel()
    op = x.op
    if not isinstance(op, Einsum) or (weights := _projection(x)) is None:
        return x, None, bias
    labels = op.result[:-1] + op.right.replace(op.result[-1], "")
    return graph.transpose(x.node.inputs[0], map(op.left.index, labels)), weights, bias
