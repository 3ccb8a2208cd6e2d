"""Loops whose trip count follows from shapes. They become Scans."""

from itertools import islice

from pulsejit.errors import ModelError
from pulsejit.formats.onnx import symbolic
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.control import close_loop
from pulsejit.formats.onnx.ops.loop_variables import variables_of
from pulsejit.formats.onnx.symbolic import Symbolic, objects
from pulsejit.formats.onnx.target import Target, Value, counters
from pulsejit.graph import Graph, Wire, dims, exact
from pulsejit.graph.compute import Map
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Reshape
from pulsejit.graph.op import INT

_UNLIMITED = (1 << 31) - 1


@rule("Loop")
def loop(graph: Graph, node: Call) -> tuple[Value, ...]:
    body = Target(node.target)
    variables, iteration = variables_of(node, body), Symbolic(objects([body.counter], ()), INT)
    arguments = [iteration, body.graph.const(True), *(variable.inside for variable in variables)]
    condition, *results = node["body"].run(body, arguments)
    trips = _trips(node, body, condition)

    carries = {port: initial for variable in variables for port, initial in variable.carries.items()}
    updates = [new for variable, result in zip(variables, results) for new in variable.next_carries(result)]
    additions = [variable.additions(result) for variable, result in zip(variables, results)]
    stacked = [*(item for added in additions for item in added), *results[len(variables) :]]
    ends = close_loop(node, body, trips, carries, [*updates, *stacked])

    last_carries, stacks = iter(ends[: len(carries)]), iter(ends[len(carries) :])
    finals = [
        variable.after(trips, [*islice(last_carries, len(variable.carries))], [*islice(stacks, len(added))])
        for variable, added in zip(variables, additions)
    ]
    return *finals, *stacks


def _trips(node: Call, body: Target, condition: Value) -> Dim:
    """The number of iterations for long signals. For short ones, it must be right or read as none."""
    limits = [limit for limit in node.extents("M") if not isinstance(limit, int) or limit < _UNLIMITED]
    entered: Dim = 1
    if node.has("cond"):
        if (start := node.target.symbolic(node.value("cond"))) is None:
            raise ModelError("a Loop that starts on a condition of its data is not supported")
        entered = start.exact_items.item()
        if (enters := symbolic.number_if_long(entered)) not in (0, 1):
            raise ModelError(
                "whether the Loop runs at all keeps changing with the length, which is not supported"
            )
        limits += _trip_limits(body, condition) if enters else [0]
        if not enters:
            node.target.require(entered, f"{node.target.graph.blamed} runs its loop at this length")
    if not limits:
        raise ModelError("the Loop never ends")
    limit = exact.minimum(*limits)
    trips = symbolic.long_maximum(dims.when_long(limit) if dims.grows(limit) else limit, 0)
    wrong = entered * dims.maximum(limit, 0) - dims.maximum(trips, 0)
    node.target.require(
        wrong, f"{node.target.graph.blamed} loops otherwise at this length than for long signals"
    )
    return trips


def _trip_limits(body: Target, condition: Value) -> list[Dim]:
    """The trip counts at which a Loop's condition ends it. It may only compare counters with sizes."""
    items = body.items(condition)
    if items is not None and not dims.symbols(items.item()):
        return [] if items.item() else [1]
    wire = body.wire(condition)
    if wire.op == Map("and") or isinstance(wire.op, Reshape):
        return [limit for part in dict.fromkeys(wire.node.inputs) for limit in _trip_limits(body, part)]
    if wire.op in (Map("less"), Map("less_equal")):
        low, high = (_whole_number(body, side) for side in wire.node.inputs)
        if low is not None and high is not None:
            limit = dims.dim(high - low + body.counter + 1 + int(wire.op == Map("less_equal")))
            if not counters(limit):
                return [dims.maximum(limit, 1)]
    raise ModelError("a Loop that ends on a condition of its data is not supported: give it a trip count")


def _whole_number(body: Target, scalar: Wire) -> Dim | None:
    """The formula or integer that a wire holds, whatever its type: tf2onnx compares its counters as floats."""
    if scalar.value is None:
        return body.formulas.get(scalar)
    number = scalar.value.item()
    return int(number) if float(number).is_integer() else None
