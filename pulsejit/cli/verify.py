"""`pulsejit verify`: the compiled stream against the NumPy reference, on random input."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pulsejit import api, limits
from pulsejit.audio.sizing import accepted_length
from pulsejit.cli import display
from pulsejit.cli.blaming import blame
from pulsejit.cli.comparing import Comparison, compare, streamed
from pulsejit.cli.model import Model
from pulsejit.errors import Error, UsageError
from pulsejit.graph import Graph
from pulsejit.program import Program
from pulsejit.pulsify.by_hand import with_bookkeeping
from pulsejit.runtime.noise import random_input

_CALLS = 12


def main(arguments: Namespace) -> None:
    model = Model(arguments)
    program = model.compile()
    if program.snr is not None:
        print(
            f"{display.rounding(program.snr, program.formats)}\n\nthe exact program that it was measured against:"
        )
        model.budget = {}
        program = model.compile()
    rng = np.random.default_rng(arguments.seed)
    noise = partial(random_input, rng=rng, scale=arguments.scale)
    if "state" in {**model.options, **model.assumed} and not program.artifact.streamed:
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
    limits.require("the length", length or 0, limits.TENSOR_BYTES)
    length = accepted_length(program, length or _telling_length(program))
    shapes = [port.with_frames(port.total_frames(length) if port.frames else 0) for port in program.inputs]
    signals = list(map(noise, program.inputs, shapes))
    found = list(map(compare, streamed(program, signals, rng), graph.run(*signals)))
    _report(f"a signal of length {length}, at pulse {program.pulse}", program, found)

    def compiled(part: Graph) -> Sequence[np.ndarray]:
        return streamed(api.compile(part, program.pulse, infer=False), signals, rng)

    blame(graph, found, signals, compiled)


def _telling_length(program: Program) -> int:
    """Long enough to fill every history and outlast every delay, and not a whole number of pulses."""
    delay = max((port.delay / port.frames for port in program.outputs if port.frames), default=0)
    rings = [memory for memory in program.artifact.memories if memory.slots]
    history = max((ring.shape[ring.axis] / ring.pulse for ring in rings), default=0)
    length = int((2 * (delay + history) + 5) * program.pulse) + 16 * program.smallest_pulse + 1
    if program.longest:
        return min(length, program.longest[0] // program.smallest_pulse * program.smallest_pulse)
    return length


def _verify_calls(model: Model, program: Program, calls: int, noise: Callable[..., np.ndarray]) -> None:
    """For a model streamed by hand, the reference is one call after another, passing the state along."""
    (call, pairs), stream = model.one_call(), program.stream()
    options = {**model.options, **model.assumed}
    graph, bookkeeping = with_bookkeeping(call, options.get("counters", {}), options.get("masks", {}))
    feedback = {**(pairs or {}), **bookkeeping}
    state = {name: graph.initial_value(name) for name in feedback}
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
        return api.compile(part, state={}, infer=False).stream().step(*feed)

    for feed in feeds:
        found = list(map(compare, one_call(feed, graph), graph.run(*feed)))
        blame(graph, found, feed, partial(one_call, feed))
    raise Error("the outputs differ, though each call alone agrees: small errors grow through the state")


def _report(what: str, program: Program, found: Sequence[Comparison]) -> None:
    print(f"streamed against whole-signal output, on {what}:")
    verdicts = ["ok" if comparison.agrees else "DIFFERS" for comparison in found]
    print(display.table(list(zip((port.name for port in program.outputs), verdicts, found))))
