"""`pulsejit verify`: the compiled stream against the NumPy reference, on random input."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pulsejit import api
from pulsejit.audio.sizing import accepted_length
from pulsejit.cli import display
from pulsejit.cli.comparing import Comparison, compare, streamed
from pulsejit.cli.measuring import random_input
from pulsejit.cli.model import Model
from pulsejit.errors import Error, UsageError
from pulsejit.graph import Graph, Wire
from pulsejit.runtime.program import Program

_CALLS = 12

# Compiles a graph, and returns its outputs for the input under test.
Compiled = Callable[[Graph], Sequence[np.ndarray]]


def main(arguments: Namespace) -> None:
    model = Model(arguments)
    program = model.compile()
    rng = np.random.default_rng(arguments.seed)
    noise = partial(random_input, rng=rng, scale=arguments.scale)
    if "state" in model.options and "axes" not in model.options:
        _verify_calls(model, program, arguments.length or _CALLS, noise)
    else:
        _verify_signal(model, program, arguments.length, noise, rng)


def _verify_signal(
    model: Model,
    program: Program,
    length: int | None,
    noise: Callable[..., np.ndarray],
    rng: np.random.Generator,
) -> None:
    graph = model.load()
    if graph.schedule:
        raise UsageError("the model is already pulsed, so it has no whole-signal output; verify its source")
    length = accepted_length(program, length or _telling_length(program))
    shapes = [port.with_frames(port.total_frames(length) if port.frames else 0) for port in program.inputs]
    signals = list(map(noise, program.inputs, shapes))
    found = list(map(compare, streamed(program, signals, rng), graph.run(*signals)))
    _report(f"a signal of length {length}, at pulse {program.pulse}", program, found)

    def compiled(part: Graph) -> Sequence[np.ndarray]:
        return streamed(api.compile(part, program.pulse, symbol=model.symbol), signals, rng)

    _blame(graph, list(graph.outputs), found, signals, compiled)


def _telling_length(program: Program) -> int:
    """Long enough to fill every history and outlast every delay, and not a whole number of pulses."""
    delay = max((port.delay / port.frames for port in program.outputs if port.frames), default=0)
    history = max((m.shape[m.axis] / m.pulse for m in program.artifact.memories if m.slots), default=0)
    length = int((2 * (delay + history) + 5) * program.pulse) + 16 * program.smallest_pulse + 1
    return (
        min(length, program.longest[0] // program.smallest_pulse * program.smallest_pulse)
        if program.longest
        else length
    )


def _verify_calls(model: Model, program: Program, calls: int, noise: Callable[..., np.ndarray]) -> None:
    """For a model streamed by hand, the reference is one call after another, passing the state along."""
    options = dict(model.options)
    feedback = options.pop("state")
    graph, stream = api.load(model.source, **options), program.stream()
    state = {name: np.zeros(graph.inputs[name].shape, graph.inputs[name].dtype) for name in feedback}
    feeds, actual, expected = [], [], []
    for _ in range(calls):
        given = {port.name: noise(port, port.shape) for port in program.inputs}
        feeds.append([(given | state)[name] for name in graph.inputs])
        results = dict(zip(graph.outputs, graph.run(*feeds[-1])))
        state = {name: results[output] for name, output in feedback.items()}
        expected.append([results[port.name] for port in program.outputs])
        actual.append([output.copy() for output in stream.step(given)])
    found = [compare(np.stack(ours), np.stack(theirs)) for ours, theirs in zip(zip(*actual), zip(*expected))]
    _report(f"{calls} calls", program, found)
    if all(comparison.agrees for comparison in found):
        return

    # Given the reference's state, a fault cannot travel round the feedback to nodes that come before it.
    def one_call(feed: Sequence[np.ndarray], part: Graph) -> Sequence[np.ndarray]:
        return api.compile(part, state={}).stream().step(*feed)

    for feed in feeds:
        found = list(map(compare, one_call(feed, graph), graph.run(*feed)))
        _blame(graph, list(graph.outputs), found, feed, partial(one_call, feed))
    raise Error("the outputs differ, though each call alone agrees: small errors grow through the state")


def _report(what: str, program: Program, found: Sequence[Comparison]) -> None:
    print(f"streamed against whole-signal output, on {what}:")
    print(
        display.table([(p.name, "ok" if c.agrees else "DIFFERS", c) for p, c in zip(program.outputs, found)])
    )


def _blame(
    graph: Graph,
    names: Sequence[str],
    found: Sequence[Comparison],
    arrays: Sequence[np.ndarray],
    compiled: Compiled,
) -> None:
    """If an output differs, bisect for a node that differs while those before it agree, and raise."""
    failed = next(
        ((name, comparison) for name, comparison in zip(names, found) if not comparison.agrees), None
    )
    if failed is None:
        return
    culprit, evidence = graph.outputs[failed[0]], failed[1]
    cleared = {*graph.inputs.values(), *_constants(graph)}
    with display.status() as show:
        while suspects := [wire for wire in _upstream(graph, culprit.node.inputs) if wire not in cleared]:
            middle = suspects[len(suspects) // 2]
            show(f"looking for the first difference among {len(suspects)} tensors")
            part = _ending_at(graph, middle)
            try:
                comparison = compare(compiled(part)[0], part.run(*arrays)[0])
            except Error:  # a tensor such as attention's scores streams only as part of a larger whole
                cleared.add(middle)
                continue
            if comparison.agrees:
                cleared.update(_upstream(graph, [middle]))
            else:
                culprit, evidence = middle, comparison
    raise Error(f"the first node that differs is {culprit.node.origin!r}, {culprit.node.op}: {evidence}")


def _upstream(graph: Graph, wires: Sequence[Wire]) -> list[Wire]:
    """`wires` and all that they are computed from, in evaluation order."""
    nodes = graph.ancestors(wires)
    read = {*wires, *(wire for node in nodes for wire in node.inputs)}
    return [wire for node in nodes for wire in node.outputs if wire in read]


def _constants(graph: Graph) -> set[Wire]:
    found: set[Wire] = set()
    for node in graph.live_nodes():
        if found.issuperset(node.inputs) and all(wire.fact.concrete for wire in node.outputs):
            found.update(wire for wire in node.outputs if wire not in graph.inputs.values())
    return found


def _ending_at(graph: Graph, wire: Wire) -> Graph:
    """With the same inputs, whether or not `wire` needs them all."""
    part = Graph()
    part.nodes, part.inputs, part.properties = graph.nodes, graph.inputs, graph.properties
    part.outputs = {"suspect": wire}
    return part.rebuild()
