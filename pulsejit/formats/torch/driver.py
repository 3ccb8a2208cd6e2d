"""From a module and its example to a checked graph, of the whole signal or of one call."""

from collections.abc import Callable, Sequence, Set
from contextlib import suppress

import numpy as np
import torch

from pulsejit.errors import Error, ModelError, UsageError
from pulsejit.formats.torch import steps
from pulsejit.formats.torch.capture import Capture
from pulsejit.formats.torch.check import check
from pulsejit.formats.torch.examples import Subject, TimeAxes
from pulsejit.formats.torch.rolling import without_unread_stacks
from pulsejit.graph import Graph
from pulsejit.graph.compute import Cast, Map
from pulsejit.graph.cutting import cut
from pulsejit.graph.movement import REARRANGING


def graph_of(
    owner: torch.nn.Module,
    method: Callable[..., object],
    example: object,
    time_axis: int | TimeAxes | None,
    input_names: Sequence[str] | None,
    output_names: Sequence[str],
    options: Set[str],
) -> Graph:
    subject = Subject(owner, method, example, time_axis)
    names = list(input_names or (f"input{index or ''}" for index in range(len(subject.tensors))))
    if len(set(names)) != len(names) or len(names) != len(subject.tensors):
        raise UsageError(f"{len(subject.tensors)} examples and the input names {names} do not pair up")
    may_fix = time_axis is None and not options & {"shapes", "dims"}
    is_cut = bool(options & {"advance", "context"})
    if not subject.length or (may_fix and (is_cut or "axes" in options)):
        step = steps.Step.of(subject, finding_states="state" not in options)
        if step.states or (step.lengths and (is_cut or "axes" in options)):
            return _graph_of_step(step, names, output_names)
        if is_cut:
            subject = subject.in_calls(method, subject.example)
        elif not subject.length and time_axis is None and len(names) == 1:
            raise UsageError("the module lets no axis of the example grow: say which is time with time_axis=")
    try:
        graph = _graph_of_call(subject, names, output_names)
    except ModelError as error:
        advice = _other_method(subject)
        if not advice and time_axis is None and subject.length and subject.has_another_growing_axis():
            guess = f"axis {subject.axes[0]} of {tuple(subject.tensors[0].shape)}"
            advice = f"\nTime was taken to be {guess}; if it is not, give time_axis="
        if advice:
            raise ModelError(f"{error}{advice}") from error
        raise
    if "constants" in options:  # which may name a relative length, so that must still be an input
        return graph
    return _with_full_relative_lengths(graph, {names[place] for place in subject.relative_lengths()})


def _graph_of_call(subject: Subject, input_names: Sequence[str], output_names: Sequence[str]) -> Graph:
    """Lengths are an input like any other, unless the module computes sizes from them."""
    try:
        return _without_empty_ports(_checked(subject, input_names, output_names))
    except ModelError:
        step = steps.Step.of(subject, finding_states=False)
        if not (step.lengths_are_the_signals() if subject.length else step.lengths):
            raise
    if subject.length:
        return _without_empty_ports(_checked(*step.with_signal_lengths(input_names), output_names))
    return _graph_of_step(step, input_names, output_names)


def _with_full_relative_lengths(graph: Graph, names: Set[str]) -> Graph:
    """Fix at 1 each of these inputs whose product with the length is needed frame by frame, as in a padding mask.

    A stream cannot know that product in time. One that only feeds a final output streams as it is.
    """
    if not names:
        return graph
    signals = [wire for node in graph.live_nodes() for wire in node.outputs if not wire.fact.concrete]
    products = [node.inputs for node in graph.ancestors(signals) if node.op == Map("mul")]
    scales = {
        factor.behind(Cast, *REARRANGING)
        for factor, other in (*products, *(pair[::-1] for pair in products))
        if other in graph.data_free() and other.fact.concrete and graph.constant_value(other) is None
    }
    knobs = [wire for name, wire in graph.inputs.items() if name in names and wire.fact.concrete]
    pinned = {wire: np.ones(wire.shape) for wire in knobs if wire in scales}
    free = {name: wire for name, wire in graph.inputs.items() if wire not in pinned}
    return cut(graph, free, graph.outputs, pinned) if pinned else graph


def _other_method(subject: Subject) -> str:
    """For a refused module: the call that streams it by another of its methods, once that is seen to be read."""
    for chunking in steps.chunkings(subject):
        method = getattr(subject.module, chunking.method)
        with suppress(Error):
            graph_of(subject.module, method, chunking.example, None, None, (), {"axes", "advance"})
            return (
                f"\nIts method `{chunking.method}` takes a state and gives the same frames, so stream that:\n"
                f"    {chunking}"
            )
    return ""


def _checked(subject: Subject, input_names: Sequence[str], output_names: Sequence[str]) -> Graph:
    capture = Capture(subject, input_names, output_names)
    trace = capture.general_trace()
    check(capture, trace)
    return without_unread_stacks(trace.graph)


def _graph_of_step(step: steps.Step, input_names: Sequence[str], output_names: Sequence[str]) -> Graph:
    """The lengths that the module returns are constants, like those that it is given, and are left out."""
    subject, input_names, next_states = step.as_subject(input_names)
    graph = _checked(subject, input_names, step.output_names(output_names) + next_states)
    graph.outputs = {
        name: wire
        for name, wire in graph.outputs.items()
        if name in next_states or wire not in graph.data_free()
    }
    return _without_empty_ports(graph)


def _without_empty_ports(graph: Graph) -> Graph:
    """A part of a state that the module's settings leave with no elements is nothing for a host to pass."""
    if not any(0 in wire.shape for wire in (*graph.inputs.values(), *graph.outputs.values())):
        return graph
    result = Graph()
    wires = {
        wire: result.full(wire.shape, 0, wire.dtype)
        if 0 in wire.shape
        else result.input(name, wire.shape, wire.dtype)
        for name, wire in graph.inputs.items()
    }
    result.replay(graph, wires)
    result.outputs = {name: wires[wire] for name, wire in graph.outputs.items() if 0 not in wire.shape}
    return result
