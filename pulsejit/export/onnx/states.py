"""From a pulsed graph to a stateless one, whose states are ports that start at zero."""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from pulsejit.artifact import graphs
from pulsejit.artifact.formula import ENDLESS
from pulsejit.artifact.machine import select
from pulsejit.compiler.cached import artifact_of
from pulsejit.export.onnx.ending import at_length, report
from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.op import DOUBLE, FLOAT, INT, State
from pulsejit.graph.pulsed import StepIndex
from pulsejit.graph.timing import Schedule
from pulsejit.passes.simplify.declutter import declutter
from pulsejit.passes.simplify.expand import expand
from pulsejit.runtime import lengths
from pulsejit.runtime.engine import Engine
from pulsejit.runtime.executable import Executable

_PIECES = 3  # of float32, whose sum is a float64 to its last bit


def _with_outputs(source: Graph, wires: Iterable[Wire]) -> Graph:
    """A view of `source` with other outputs."""
    view = Graph()
    view.nodes, view.inputs, view.feedback = source.nodes, source.inputs, source.feedback
    view.outputs = {str(index): wire for index, wire in enumerate(wires)}
    return view


def _initial_values(source: Graph, states: Sequence[Wire]) -> Sequence[np.ndarray]:
    """The states after any settling silence. The program keeps its own in another form."""
    assert source.schedule
    if not (source.schedule.lead and states):
        return [state.op.initial for state in states if isinstance(state.op, State)]
    probe = _with_outputs(source, (source.feedback[state] for state in states))
    probe.initial = source.initial
    probe.schedule = Schedule(source.schedule.symbol, 1, (None,) * len(probe.inputs), (None,) * len(states))
    engine = Engine(Executable(artifact_of(probe, select())))
    for _ in range(source.schedule.lead):
        engine.run_step()
    return engine.outputs


def _packed(graph: Graph, value: Wire) -> Wire:
    if value.dtype != DOUBLE:
        return graph.cast(value, FLOAT if value.dtype == FLOAT else INT)
    pieces, rest = [], graph.unsqueeze(value, 0)
    for _ in range(_PIECES):
        pieces.append(graph.cast(rest, FLOAT))
        taken = graph.cast(pieces[-1], DOUBLE)
        rest = graph.where(graph.map("abs", taken) < np.inf, rest - taken, 0)
    return graph.concat(pieces, 0)


def _unpacked(graph: Graph, name: str, state: Wire) -> Wire:
    """Declare the input that carries `state`, and return its value."""
    if state.dtype != DOUBLE:
        return graph.cast(graph.input(name, state.shape, FLOAT if state.dtype == FLOAT else INT), state.dtype)
    pieces = graph.cast(graph.input(name, (_PIECES, *state.shape)), DOUBLE)
    return graph.reduce("sum", pieces, [0], keepdims=False)


def _unused(name: str, *taken: Container[str]) -> str:
    while not name or any(name in names for names in taken):
        name += "_"
    return name


def state_passing(program: Executable) -> Graph:
    """The ports; a count of steps; the model's states; and, if a signal can end, its length and a report."""
    source, graph = declutter(expand(graphs.pulsed(program.artifact))), Graph()
    assert source.schedule
    symbol, can_end = source.schedule.symbol, lengths.can_end(program.artifact)

    def name(wanted: str) -> str:
        return _unused(wanted, source.inputs, source.outputs, graph.inputs, graph.outputs)

    wires = {
        wire: graph.input(port or name(""), wire.shape, wire.dtype, source.initial.get(port))
        for port, wire in source.inputs.items()
    }
    counter = graph.input(name("step"), (1,), INT)
    step = graph.squeeze(counter, 0)
    states = [node.outputs[0] for node in source.live_nodes() if isinstance(node.op, State)]
    for index, (state, initial) in enumerate(zip(states, _initial_values(source, states))):
        wires[state] = _unpacked(graph, name(f"state{index}"), state)
        if initial.any():
            wires[state] = graph.where(step > 0, wires[state], initial)
    length, step_index = graph.const(ENDLESS, INT), step + program.artifact.lead
    if can_end:
        told = graph.input(name("length"), (1,), INT)
        length = graph.squeeze(graph.where(told > 0, told, ENDLESS), 0)

    def translate(_: Graph, node: Node, inputs: list[Wire]) -> Sequence[Wire] | None:
        return (
            [step_index] if isinstance(node.op, StepIndex) else at_length(symbol, length, graph, node, inputs)
        )

    # With their next values as outputs, the states are ordinary inputs.
    ports, feedback = source.outputs, source.feedback
    body = _with_outputs(source, [*ports.values(), *(feedback[state] for state in states)])
    body.feedback = {}
    graph.replay(body, wires, translate)
    for port, wire in ports.items():
        # ONNX has one namespace for inputs and outputs.
        graph.output(port if port and port not in graph.inputs else name(port), wires[wire])
    graph.output(name("step_next"), counter + 1)
    for index, state in enumerate(states):
        graph.output(name(f"state{index}_next"), _packed(graph, wires[feedback[state]]))
    if can_end:
        graph.output(name("length_next"), told)
        summary = report(graph, program, length, step_index + 1)
        graph.input(
            name("report"), summary.shape, INT
        )  # never read, but hosts pair each output with an input
        graph.output(name("report_next"), summary)
    return graph
