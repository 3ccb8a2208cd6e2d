"""The signal's length as an input of the exported model, and what follows from it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pulsejit.artifact import abi, formula
from pulsejit.artifact.formula import ENDLESS, Formula
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.compute import DimValue
from pulsejit.graph.op import INT, as_tuple
from pulsejit.graph.scan import Scan
from pulsejit.runtime import lengths
from pulsejit.runtime.executable import Executable

BAD_LENGTH = 3  # a status beside those of `abi`: the model has no output at the length that it was told

_FUNCTIONS = {"+": "add", "*": "mul", "//": "floordiv", "%": "mod", "min": "min", "max": "max"}


def _computed(graph: Graph, value: Formula, name: str, length: Wire) -> Wire:
    """A formula of the one symbol `name`, whose value is `length`."""
    operators = {sign: partial(graph.map, function) for sign, function in _FUNCTIONS.items()}
    return formula.interpret(value, {name: length}, operators, partial(graph.const, dtype=INT))


def at_length(
    symbol: str, length: Wire, graph: Graph, node: Node, inputs: Sequence[Wire]
) -> tuple[Wire, ...] | None:
    """Translate a node that mentions the time symbol into nodes that read `length`."""
    op = node.op
    if isinstance(op, DimValue):
        return (_computed(graph, dims.to_formula(op.value), symbol, length),)
    if isinstance(op, Scan) and symbol in op.symbols():
        body = Graph()
        facts = [*(wire.fact for wire in op.body.inputs.values()), length.fact]
        *ports, told = (body.input(f"in{index}", fact.shape, fact.dtype) for index, fact in enumerate(facts))
        wires = body.replay(
            op.body, dict(zip(op.body.inputs.values(), ports)), partial(at_length, symbol, told)
        )
        body.outputs = {name: wires[wire] for name, wire in op.body.outputs.items()}
        return as_tuple(graph.add(replace(op, body=body), *inputs, length))
    return None


def report(graph: Graph, program: Executable, length: Wire, steps_run: Wire) -> Wire:
    """The status, the steps still to run, and each output's frames. Until the length is told, the others are -1."""
    artifact, told = program.artifact, length < ENDLESS

    def value(of_length: Formula) -> Wire:
        return _computed(graph, of_length, "length", length)

    status = graph.const(abi.OK, INT)
    if program.longest:
        too_long = steps_run > lengths.steps_allowed(artifact, program.longest[0])
        status = graph.where(too_long & ~told, graph.const(abi.TOO_LONG, INT), status)
    for slack, exact, _ in artifact.requirements:
        broken = ~graph.map("equal", value(slack), 0) if exact else value(slack) < 0
        status = graph.where(broken & told, graph.const(BAD_LENGTH, INT), status)
    steps_left = graph.map("max", value(lengths.steps_in_all(artifact)) - steps_run, 0)
    counts = [
        graph.unsqueeze(count, 0) for count in (steps_left, *(value(p.total) for p in artifact.outputs))
    ]
    return graph.concat([graph.unsqueeze(status, 0), graph.where(told, graph.concat(counts, 0), -1)], 0)
