"""Models that were already streamed by hand: each call takes its state in and gives it back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pulsejit.errors import UsageError
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.fresh_noise import with_fresh_noise
from pulsejit.graph.timing import Schedule


def with_feedback(
    model: Graph,
    state: Mapping[str, str],
    axes: Mapping[str, int] | None = None,
    context: Mapping[str, int] | None = None,
) -> Graph:
    """With `axes`, a whole-signal graph that calls `model` on each block; without, the graph of one call."""
    axes, context = dict(axes or {}), dict(context or {})
    inputs = {name: wire for name, wire in model.inputs.items() if name not in state}
    outputs = {name: wire for name, wire in model.outputs.items() if name not in state.values()}
    _require_known("state", state, model.inputs, "inputs")
    _require_known("state", state.values(), model.outputs, "outputs")
    _require_known("axes", axes, {**inputs, **outputs}, "ports")
    _require_known(
        "context", context, {name: inputs[name] for name in axes if name in inputs}, "inputs with axes="
    )
    _require_closed_loop(model, state)
    model, state = with_fresh_noise(model, state)

    def call(graph: Graph, given: Mapping[str, Wire]) -> list[Wire]:
        results = dict(zip(model.outputs, graph.call(model, *(given[name] for name in model.inputs))))
        return [results[name] for name in (*state.values(), *outputs)]

    graph = Graph()
    graph.properties, model.settle = dict(model.properties), None  # the silence is not for each call
    zeros = {name: np.zeros(model.inputs[name].shape, model.inputs[name].dtype) for name in state}
    if axes:
        return _block_by_block(graph, call, zeros, inputs, outputs, axes, context)
    if graph.settle:
        raise UsageError("settle= counts frames, so with state= it needs axes=")
    states = {name: graph.state(initial) for name, initial in zeros.items()}
    results = call(graph, states | {name: graph.input(name, w.shape, w.dtype) for name, w in inputs.items()})
    graph.feedback.update(zip(states.values(), results))
    graph.outputs = dict(zip(outputs, results[len(state) :]))
    graph.schedule = Schedule("T", 1, (None,) * len(inputs), (None,) * len(outputs))
    return graph


def _require_known(option: str, names: Any, known: Mapping[str, Wire], kind: str) -> None:
    for name in names:
        if name not in known:
            raise UsageError(f"{option}= names {name!r}, but the {kind} are: {', '.join(known) or 'none'}")


def _require_closed_loop(model: Graph, state: Mapping[str, str]) -> None:
    """Each state must come back in the one, concrete, shape in which it went in."""
    if unbound := sorted(model.symbols()):
        shapes = ", ".join(f"{name}: {wire.fact}" for name, wire in model.inputs.items())
        raise UsageError(
            f"state= needs concrete shapes ({shapes}): bind {', '.join(unbound)} by dims= or shapes="
        )
    for name, result in state.items():
        takes, gives = model.inputs[name].fact, model.outputs[result].fact
        if takes != gives:
            raise UsageError(f"state {name!r} takes {takes}, but output {result!r} gives {gives}")


def _block_by_block(
    graph: Graph, call: Any, zeros: Mapping[str, np.ndarray], inputs: Mapping[str, Wire],
    outputs: Mapping[str, Wire], axes: Mapping[str, int], context: Mapping[str, int],
) -> Graph:  # fmt: skip
    streamed = {name: axis_of(axes[name], wire.rank) for name, wire in inputs.items() if name in axes}
    if not streamed:
        raise UsageError(f"axes= must give the time axis of an input: {', '.join(inputs)}")
    hops = {name: inputs[name].shape[axis] - context.get(name, 0) for name, axis in streamed.items()}
    for name, hop in hops.items():
        if not 0 < hop <= inputs[name].shape[streamed[name]]:
            raise UsageError(
                f"context={context.get(name)} leaves no new frames in {name!r}, {inputs[name].fact}"
            )
    first, time = next(iter(streamed)), dims.symbol("T")
    calls = dims.ceildiv(time, hops[first])
    blocks, whole = {}, {}
    for name, wire in inputs.items():
        if name not in streamed:
            whole[name] = graph.input(name, wire.shape, wire.dtype)
            continue
        axis, length = streamed[name], dims.ceildiv(time * hops[name], hops[first])
        signal = graph.input(name, wire.fact.spliced(axis, 1, length).shape, wire.dtype)
        with graph.named(name):
            padded = graph.pad(signal, axis, context.get(name, 0), calls * hops[name] - length)
            blocks[name] = graph.move_axis(graph.window(padded, axis, wire.shape[axis], hops[name]), axis, 0)
    with graph.named("calls"):
        results = graph.loop(
            lambda inner, *wires: call(inner, dict(zip([*zeros, *blocks, *whole], wires))),
            [graph.const(initial, initial.dtype) for initial in zeros.values()],
            list(blocks.values()),
            list(whole.values()),
        )
    for (name, wire), stack in zip(outputs.items(), results[len(zeros) :]):
        axis = (
            axis_of(axes[name], wire.rank)
            if name in axes
            else _output_axis(name, wire, streamed[first], hops[first])
        )
        graph.output(name, graph.merge_axes(graph.move_axis(stack, 0, axis), axis))
    return graph


def _output_axis(name: str, wire: Wire, input_axis: int, hop: int) -> int:
    """The input's time axis if the output has one or `hop` frames there, else the only axis that could be."""
    if wire.shape[input_axis : input_axis + 1] in ((1,), (hop,)):
        return input_axis
    for frames in (hop, 1):
        if wire.shape.count(frames) == 1:
            return wire.shape.index(frames)
    raise UsageError(f"which axis of output {name!r}, {wire.fact}, is time? Add it to axes=")
