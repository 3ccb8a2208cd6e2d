"""Resource variables, branches and loops."""

from pulsejit.errors import ModelError
from pulsejit.formats.tflite.interpreter import Call, Handle, Value, as_wire, rule
from pulsejit.formats.tflite.model import Subgraph
from pulsejit.formats.tflite.scans import as_scan
from pulsejit.formats.tflite.variables import Key
from pulsejit.graph import Graph, Wire
from pulsejit.graph.indices import only_if

_MOST_UNROLLED = 256


def _variable(call: Call) -> str:
    handle = call.value(0)
    if not isinstance(handle, Handle):
        raise ModelError("its first input is not a variable")
    return handle.name


@rule("VAR_HANDLE")
def var_handle(graph: Graph, call: Call) -> Handle:
    parts = [call.operator.options.get(key) for key in ("Container", "SharedName")]
    return Handle(
        "/".join(part.decode(errors="replace") for part in parts if isinstance(part, bytes) and part)
    )


@rule("READ_VARIABLE", moving=True)
def read_variable(graph: Graph, call: Call) -> Wire:
    return call.interpreter.variables.read(_variable(call))


@rule("ASSIGN_VARIABLE")
def assign_variable(graph: Graph, call: Call) -> list[Value]:
    call.interpreter.variables.written[_variable(call)] = call.wire(1)
    return []


@rule("CALL_ONCE")
def call_once(graph: Graph, call: Call) -> list[Value]:
    """What this subgraph writes is what the variables start with."""
    interpreter, variables = call.interpreter, call.interpreter.variables
    written, variables.written = variables.written, {}
    interpreter.call(interpreter.subgraph(call.option("InitSubgraphIndex")), [])
    variables.starts |= variables.written
    variables.written = written
    return []


@rule("STABLEHLO_COMPOSITE")
def composite(graph: Graph, call: Call) -> list[Value]:
    decomposition = call.interpreter.subgraph(call.option("DecompositionSubgraphIndex"))
    return call.interpreter.call(decomposition, call.arguments())


def _decided(call: Call, condition: Value) -> bool | None:
    """None if the condition depends on data, or on an open axis."""
    found = call.interpreter.sizes(as_wire(condition))
    return bool(found[0]) if found in ([0], [1]) else None


@rule("IF")
def if_(graph: Graph, call: Call) -> list[Value]:
    """Where the data decides, both branches are computed, and one's results and variables are taken."""
    interpreter, variables = call.interpreter, call.interpreter.variables
    then, otherwise = (interpreter.subgraph(call.option(f"{key}SubgraphIndex")) for key in ("Then", "Else"))
    condition, *arguments = call.arguments()
    if (decision := _decided(call, condition)) is not None:
        return interpreter.call(then if decision else otherwise, arguments)

    holds, before = graph.reshape(as_wire(condition), ()), variables.written

    def run(branch: Subgraph, taken: Wire) -> tuple[list[Wire], dict[Key, Wire]]:
        """A branch's results and variables. An index outside its table counts only if it is taken."""
        start, variables.written = len(graph.nodes), dict(before)
        results = [as_wire(value) for value in interpreter.call(branch, arguments)]
        written, variables.written = variables.written, before
        wires = only_if(graph, taken, graph.nodes[start:], [*results, *written.values()])
        return wires[: len(results)], dict(zip(written, wires[len(results) :]))

    def either(a: Wire, b: Wire) -> Wire:
        if a.fact != b.fact:
            raise ModelError(f"the data chooses between {a.fact} and {b.fact}")
        return graph.where(holds, a, b)

    (chosen, if_true), (others, if_false) = run(then, holds), run(otherwise, ~holds)
    for key in if_true | if_false:
        a, b = (written.get(key) or variables.read(key) for written in (if_true, if_false))
        variables.written[key] = a if a is b else either(a, b)
    return [either(a, b) for a, b in zip(chosen, others, strict=True)]


@rule("WHILE")
def while_(graph: Graph, call: Call) -> list[Value]:
    """A loop over the frames of a tensor becomes a Scan. Any other is unrolled."""
    interpreter, values = call.interpreter, call.arguments()
    test, body = (interpreter.subgraph(call.option(f"{key}SubgraphIndex")) for key in ("Cond", "Body"))
    if (results := as_scan(interpreter, test, body, values)) is not None:
        return [*results]
    for _ in range(_MOST_UNROLLED + 1):
        decision = _decided(call, interpreter.call(test, values)[0])
        if decision is None:
            break
        if not decision:
            return values
        values = interpreter.call(body, values)
    raise ModelError(
        f"it neither counts over the frames of a tensor, nor has a fixed number of rounds up to {_MOST_UNROLLED}"
    )
