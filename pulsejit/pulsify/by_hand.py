"""Models that were already streamed by hand: each call takes its state in and gives it back."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from pulsejit.errors import UsageError
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.cutting import cut
from pulsejit.graph.fresh_noise import with_fresh_noise
from pulsejit.graph.timing import Schedule
from pulsejit.pulsify.windows import Framing, windows_of_calls


def require_known(option: str, names: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            raise UsageError(f"{option}= names {name!r}, but the {kind} are: {', '.join(known) or 'none'}")


def open_ports(model: Graph, state: Mapping[str, str]) -> tuple[dict[str, Wire], dict[str, Wire]]:
    """The inputs and outputs that remain. A model whose only outputs are its states keeps them."""
    require_known("state", state, model.inputs, "inputs")
    require_known("state", state.values(), model.outputs, "outputs")
    inputs = {name: wire for name, wire in model.inputs.items() if name not in state}
    outputs = {name: wire for name, wire in model.outputs.items() if name not in state.values()}
    for name, result in state.items():
        takes, gives = model.inputs[name].fact, model.outputs[result].fact
        if not takes.concrete:
            raise UsageError(f"state {name!r} is {takes}, but needs a fixed shape: give dims= or shapes=")
        alike = (takes.dtype, takes.rank) == (gives.dtype, gives.rank)
        if not alike or not all(map(dims.may_match, takes.shape, gives.shape)):
            raise UsageError(f"state {name!r} takes {takes}, but output {result!r} gives {gives}")
    return inputs, outputs or dict(model.outputs)


def without_empty_outputs(model: Graph, kept: Collection[str]) -> Graph:
    """An export may keep the port of a cache that its model does not have. It holds nothing to join along time."""
    outputs = {name: wire for name, wire in model.outputs.items() if 0 not in wire.shape or name in kept}
    return cut(model, model.inputs, outputs) if 0 < len(outputs) < len(model.outputs) else model


def with_bookkeeping(
    model: Graph, counters: Mapping[str, int], masks: Mapping[str, int]
) -> tuple[Graph, dict[str, str]]:
    """Adds the outputs that make states of the inputs which a caller would otherwise update. Returns the pairs.

    A counter grows by its number after each call. A mask marks the filled end of a cache: its last `number`
    entries are set in the first call, and `number` more in each call after that.
    """
    require_known("counters", counters, model.inputs, "inputs")
    require_known("masks", masks, model.inputs, "inputs")
    graph = model.rebuild()
    for name, growth in counters.items():
        graph.output(f"{name}.next", graph.inputs[name] + growth)
    for name, growth in masks.items():
        mask = graph.inputs[name]
        if not mask.fact.concrete or not mask.rank or growth > mask.shape[-1]:
            raise UsageError(f"masks= sets {growth} entries a call, which do not fit {name!r}, {mask.fact}")
        graph.set_initial(name, np.arange(mask.shape[-1]) >= mask.shape[-1] - growth)
        graph.output(f"{name}.next", graph.pad(mask, -1, -growth, growth, value=1))
    return graph, {name: f"{name}.next" for name in (*counters, *masks)}


def one_long_call(model: Graph, state: Mapping[str, str]) -> Graph:
    """For a model with a time axis: the whole signal is one call, which finds the states at their starting values."""
    inputs, outputs = open_ports(model, state)
    return cut(model, inputs, outputs, {model.inputs[name]: model.initial_value(name) for name in state})


def one_call_a_step(model: Graph, state: Mapping[str, str]) -> Graph:
    """A graph that is already pulsed, and whose ports have no time axis."""
    model, state = with_fresh_noise(model, state)
    inputs, outputs = open_ports(model, state)
    if model.settle:
        raise UsageError("settle= counts frames, so with state= it needs axes=")
    graph = Graph()
    graph.properties = dict(model.properties)
    wires = {name: graph.state(model.initial_value(name)) for name in state}
    wires |= {name: graph.input(name, wire.shape, wire.dtype) for name, wire in inputs.items()}
    results = dict(zip(model.outputs, graph.call(model, *(wires[name] for name in model.inputs))))
    graph.feedback.update({wires[name]: results[output] for name, output in state.items()})
    graph.outputs = {name: results[name] for name in outputs}
    graph.schedule = Schedule("T", 1, (None,) * len(inputs), (None,) * len(outputs))
    return graph


def framings(
    inputs: Mapping[str, Wire],
    axes: Mapping[str, int],
    context: Mapping[str, int],
    advance: Mapping[str, int],
) -> dict[str, Framing]:
    """How the signal of each input in `axes` is cut into calls."""
    streamed = [name for name in inputs if name in axes]
    if not streamed:
        raise UsageError(f"axes= must give the time axis of an input: {', '.join(inputs)}")
    require_known("context", context, streamed, "inputs with axes=")
    require_known("advance", advance, streamed, "inputs with axes=")
    found = {}
    for name in streamed:
        axis, before = axis_of(axes[name], inputs[name].rank), context.get(name, 0)
        size = inputs[name].shape[axis]
        if before >= size:
            raise UsageError(f"context={before} leaves no new frames in {name!r}, {inputs[name].fact}")
        pads_end = name in context or name not in advance
        found[name] = Framing(axis, size, advance.get(name, size - before), before, pads_end)
    return found


def call_after_call(
    model: Graph, state: Mapping[str, str], framed: Mapping[str, Framing], axes: Mapping[str, int]
) -> Graph:
    """A whole-signal graph that calls `model` on each window, and joins each output along its axis in `axes`."""
    model, state = with_fresh_noise(model, state)
    inputs, outputs = open_ports(model, state)
    graph = Graph()
    graph.properties = dict(model.properties)
    time, first = dims.symbol("T"), next(iter(framed.values()))
    signals = {}
    for name, wire in inputs.items():
        shape = wire.shape
        if name in framed:
            length = dims.ceildiv(time * framed[name].advance, first.advance)
            shape = wire.fact.spliced(framed[name].axis, 1, length).shape
        signals[name] = graph.input(name, shape, wire.dtype, model.initial.get(name))
    windows = windows_of_calls(graph, model, {inputs[name]: (signals[name], framed[name]) for name in framed})

    # The loop runs what is left of the model after the part that was computed for all windows at once.
    carried = [model.inputs[name] for name in state]
    knobs = {wire: signals[name] for name, wire in inputs.items() if name not in framed}
    looped = [wire for wire in outputs.values() if wire not in windows]
    stacks = dict(windows)
    if looped:
        taken = [*carried, *windows, *knobs]
        given = [*(model.outputs[name] for name in state.values()), *looped]
        body = cut(model, _numbered(taken, "in"), _numbered(given, "out"))
        body.settle = None  # the silence is not for each call
        starts = [graph.const(model.initial_value(name), model.inputs[name].dtype) for name in state]
        with graph.named("calls"):
            ends = graph.loop(
                lambda inner, *wires: inner.call(body, *wires), starts, [*windows.values()], [*knobs.values()]
            )
        stacks.update(zip(looped, ends[len(state) :]))
    for name, wire in outputs.items():
        stack = stacks[wire]
        if wire.rank:
            axis = axis_of(axes[name], wire.rank)
            stack = graph.merge_axes(graph.move_axis(stack, 0, axis), axis)
        graph.output(name, stack)
    return graph


def _numbered(wires: Sequence[Wire], stem: str) -> dict[str, Wire]:
    return {f"call.{stem}{index}": wire for index, wire in enumerate(wires)}
