"""tract's Scan, and the recurrent operations that are built on it."""

import re
from collections.abc import Callable, Collection, Sequence

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats import functions
from pulsejit.formats.nnef.interpreter import Interpreter, operation
from pulsejit.formats.recurrences import gru_step
from pulsejit.graph import Carried, Graph, Scanned, Wire, Yield, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.compute import Map
from pulsejit.graph.op import DOUBLE, Fact


def _scan(
    nnef: Interpreter,
    body: Graph,
    inputs: Sequence[Wire | Carried | Scanned],
    yields: Sequence[Yield],
    skip: int,
    reset: bool,
) -> tuple[Wire, ...]:
    # Only a stream has steps: a whole signal, and the body of a loop, always start afresh.
    lasting = nnef.source.pulsed and not nnef.nested and not reset
    for wire in body.outputs.values() if lasting else ():
        size = nnef.convert(dims.product(wire.shape), int) * wire.dtype.itemsize
        limits.require("the size of a loop's state in bytes", size, limits.STATE_BYTES)
    return nnef.graph.scan(body, inputs, yields, skip, reset_every_turn=not lasting)


def _identifier(name: str, known: Collection[str]) -> str:
    """tract refers to a body's tensors by their names before it made identifiers of them."""
    mangled = re.sub(r"\W", "_", name, flags=re.ASCII)
    for candidate in (name, mangled if re.match("[A-Za-z_]", name) else f"_{mangled}", mangled):
        if candidate in known:
            return candidate
    raise ModelError(f"the loop's body has no parameter or result {name!r}")


def _initial(state: Wire) -> Wire:
    """torch-to-nnef makes zeros of the right shape from the signal's first frame, which would not stream."""
    operands = state.node.inputs
    cancels = state.op == Map("sub") and operands[0] is operands[1]
    vanishes = state.op == Map("mul") and any(x.value is not None and not x.value.any() for x in operands)
    return state.graph.full(state.shape, 0, state.dtype) if cancels or vanishes else state


@operation()
def tract_core_scan(
    nnef: Interpreter, body: str, scan: list[tuple[str, Wire, int, int]], full: list[tuple[str, Wire]],
    state: list[tuple[str, Wire, str]], output: list[list[object]], skip: int = 0,
    reset_every_turn: bool = False, external_state: bool = False,
) -> Wire | tuple[Wire, ...]:  # fmt: skip
    if nnef.source.pulsed and skip and reset_every_turn and state:
        raise ModelError(
            "this loop runs over time but forgets its state at every step: load the model unpulsed"
        )
    fragment, facts = nnef.fragment(body), {}
    inputs: list[Wire | Carried | Scanned] = []
    for name, wire, _ in state:
        facts[_identifier(name, fragment.parameters)] = Fact(wire.dtype, wire.shape)
        inputs.append(Carried(_initial(wire)))
    for name, wire, axis, chunk in scan:
        facts[_identifier(name, fragment.parameters)] = wire.fact.spliced(axis, 1, abs(chunk))
        inputs.append(Scanned(wire, axis, chunk))
    for name, wire in full:
        facts[_identifier(name, fragment.parameters)] = wire.fact
        if wire.value is None:  # a constant goes into the body
            inputs.append(wire)
    results = [_identifier(name, fragment.results) for _, _, name in state]
    yields, places = [Yield(last=True, carry=True)] * len(state), []
    for entry in output:
        # Early files give no chunk.
        name, kind, axis, chunk = nnef.convert([*entry, 1][:4], tuple[str, str, int, int])
        name = _identifier(name, fragment.results)
        if kind not in ("full", "last"):
            raise ModelError(f"a loop's output is 'full' or 'last', not {kind!r}")
        carried = kind == "last" and name in results[: len(state)]
        places.append(results.index(name) if carried else len(results))
        if not carried:
            results.append(name)
            yields.append(Yield(last=True) if kind == "last" else Yield(axis, backward=chunk < 0))
    inner = nnef.body(fragment, facts, results)
    wires = _scan(nnef, inner, inputs, yields, skip, reset_every_turn or external_state)
    return wires[places[0]] if len(places) == 1 else tuple(wires[place] for place in places)


def _recur(
    nnef: Interpreter, step: Callable[..., Wire], initial: Wire, frames: Scanned, *full: Wire,
    skip: int = 0, reset: bool = False,
) -> tuple[Wire, ...]:  # fmt: skip
    """Every state of `state = step(state, frame, *full)`, and the last. Both keep the scanned axis."""
    body = Graph()
    facts = [initial.fact, frames.wire.fact.spliced(frames.axis, 1, 1), *(wire.fact for wire in full)]
    body.output("state", step(*(body.input(f"in{i}", f.shape, f.dtype) for i, f in enumerate(facts))))
    result = Yield(frames.axis, backward=frames.chunk < 0, last=True, carry=True)
    return _scan(nnef, body, [Carried(initial), frames, *full], [result], skip, reset)


@operation()
def tract_core_lstm_epilogue(nnef: Interpreter, preact: Wire, c_prev: Wire, hidden: int) -> tuple[Wire, Wire]:
    graph = nnef.graph
    i, o, f, g = graph.chunks(graph.reshape(preact, (*c_prev.shape[:-1], 4 * hidden)), -1, 4)
    return functions.lstm_step(c_prev, i, f, g, o)


@operation()
def tract_core_gru_epilogue(nnef: Interpreter, xh: Wire, rh: Wire, h_prev: Wire, hidden: int) -> Wire:
    shape = (*h_prev.shape[:-1], 3 * hidden)
    return gru_step(nnef.graph.reshape(xh, shape), nnef.graph.reshape(rh, shape), h_prev)


@operation()
def tract_core_gru_cell(nnef: Interpreter, xh: Wire, r: Wire, rb: Wire, h_prev: Wire, hidden: int) -> Wire:
    graph = nnef.graph
    from_state = graph.matmul(h_prev, graph.transpose(r, (1, 0))) + graph.reshape(rb, [3 * hidden])
    return tract_core_gru_epilogue(nnef, xh, from_state, h_prev, hidden)


@operation()
def tract_core_gru_seq(
    nnef: Interpreter, *, x: Wire, w: Wire | None = None, r: Wire, b: Wire | None = None, initial_h: Wire,
    hidden: int, chunk: int, has_bias: bool = False, reset_every_turn: bool = False, emit_y: bool = True,
    projected: bool = False,
) -> Wire | tuple[Wire, ...]:  # fmt: skip
    """`x` is [batch, time, features]; `b` holds the input's bias and then the state's."""
    graph = nnef.graph
    if abs(chunk) != 1 or (w is None and not projected) or (b is None and has_bias):
        raise ModelError("a GRU needs a chunk of 1 or -1, and the weights and bias that its flags promise")
    biases = graph.reshape(b, [6 * hidden]) if b and has_bias else graph.full([6 * hidden], 0, x.dtype)
    input_bias, state_bias = graph.chunks(biases, 0, 2)
    gates = x if projected or w is None else graph.einsum("bti,gi->btg", x, w) + input_bias

    def step(h: Wire, frame: Wire, weights: Wire, bias: Wire) -> Wire:
        return gru_step(frame, h.graph.einsum("bth,gh->btg", h, weights) + bias, h)

    initial = graph.broadcast(graph.reshape(initial_h, (-1, 1, hidden)), (x.shape[0], 1, hidden))
    every, last = _recur(nnef, step, initial, Scanned(gates, 1, chunk), r, state_bias, reset=reset_every_turn)
    return (every, last) if emit_y else last


@operation()
def tract_core_cumsum(
    nnef: Interpreter, input: Wire, axis: int, exclusive: bool = False, reverse: bool = False
) -> Wire:
    if exclusive:
        input = nnef.graph.pad(input, axis, *((-1, 1) if reverse else (1, -1)))
    return nnef.graph.cumsum(input, axis, reverse)


@operation()
def tract_pulse_cumsum(nnef: Interpreter, input: Wire, axis: int, exclusive: bool, skip: int) -> Wire:
    graph, axis = nnef.graph, axis_of(axis, input.rank)
    wide = graph.cast(input, DOUBLE) if input.dtype.kind == "f" else input
    zeros = graph.full(wide.fact.spliced(axis, 1, 1).shape, 0, wide.dtype)
    sums, _ = _recur(nnef, lambda total, frame: total + frame, zeros, Scanned(wide, axis), skip=skip)
    return graph.cast(sums - wide if exclusive else sums, input.dtype)


def _running_mean(
    nnef: Interpreter, x: Wire, state: Wire, axis: int, alpha: float, skip: int, reset: bool
) -> Wire:
    if skip and not nnef.source.pulsed:
        raise ModelError("skip is supported only in a pulsed model, where it passes over the delay")

    def step(mean: Wire, frame: Wire) -> Wire:
        return frame * (1 - alpha) + mean * alpha

    initial = nnef.graph.reshape(state, x.fact.spliced(axis, 1, 1).shape)
    return _recur(nnef, step, initial, Scanned(x, axis), skip=skip, reset=reset)[0]


@operation()
def tract_extra_exp_mean_norm(
    nnef: Interpreter, input: Wire, state: Wire, axis: int, alpha: float, skip: int = 0,
    stateless: bool = False, scaling_factor: float = 1.0,
) -> Wire:  # fmt: skip
    return (input - _running_mean(nnef, input, state, axis, alpha, skip, stateless)) / scaling_factor


@operation()
def tract_extra_exp_unit_norm(
    nnef: Interpreter, input: Wire, state: Wire, axis: int, alpha: float, skip: int = 0,
    stateless: bool = False, complex: bool = False, epsilon: float = 1e-14,
) -> Wire:  # fmt: skip
    graph = nnef.graph
    size = graph.map("sqrt", graph.reduce("sum", input * input, [-1])) if complex else graph.map("abs", input)
    mean = _running_mean(nnef, graph.map("max", size, epsilon), state, axis, alpha, skip, stateless)
    return input / graph.map("sqrt", mean)
