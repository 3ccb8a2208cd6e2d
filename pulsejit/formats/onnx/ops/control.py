"""If, Scan and counted Loops."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pulsejit.errors import ModelError
from pulsejit.formats.onnx import symbolic
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.symbolic import Symbolic
from pulsejit.formats.onnx.target import Appending, Stack, Target, Value, counters
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.compute import Map
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Reshape
from pulsejit.graph.op import INT

_UNLIMITED = (1 << 31) - 1


@rule("If")
def if_(graph: Graph, node: Call) -> tuple[Value, ...]:
    target, branches = node.target, (node["else_branch"], node["then_branch"])
    items = target.items(node.inputs[0])
    if items is not None and not counters(items.item()):
        low, high = dims.bounds(items.item(), long=True)
        if low == high:
            return tuple(branches[low].run(target, []))
    condition = graph.reshape(node.wire(), ())
    otherwise, chosen = ([*map(target.wire, branch.run(target, []))] for branch in branches)
    for a, b in zip(chosen, otherwise, strict=True):
        if a.rank != b.rank or not all(map(dims.same, a.shape, b.shape)):
            raise ModelError(
                f"the branches give {a.fact} and {b.fact}, and the condition is not known in advance; "
                "if it comes from an input, pin that with constants="
            )
    return tuple(graph.where(condition, a, b) for a, b in zip(chosen, otherwise))


def _close(
    node: Call,
    body: Target,
    trips: Dim,
    carries: dict[Wire, Wire],
    results: Sequence[Value],
    reverse: bool = False,
) -> tuple[Wire, ...]:
    """Wire a finished body as a loop. `carries` maps its inputs to their initial values."""
    for index, result in enumerate(results):
        body.graph.output(f"out{index}", body.wire(result))
    if counters(*map(dims.symbol, body.graph.symbols())):
        raise ModelError("a shape changes from one iteration to the next")
    graph, live = node.target.graph, set(body.graph.ancestors(body.graph.outputs.values()))
    scanned = {inner: frames(trips) for inner, frames in body.scanned.items() if inner.node in live}
    scanned = scanned or {body.port((), INT): graph.range(0, trips)}
    full = {inner: outer for inner, outer in body.captured.items() if inner.node in live}

    def replay(inner: Graph, *inputs: Wire) -> list[Wire]:
        wires = inner.replay(body.graph, dict(zip([*carries, *scanned, *full], inputs)))
        return [wires[wire] for wire in body.graph.outputs.values()]

    return graph.loop(replay, [*carries.values()], [*scanned.values()], [*full.values()], reverse)


@rule("Scan")
def scan(graph: Graph, node: Call) -> tuple[Wire, ...]:
    if node.opset < 9:
        raise ModelError("Scan needs opset 9 or later")
    wires, count, body = node.wires(), node["num_scan_inputs"], Target(node.target)
    if not 0 < count <= len(wires):
        raise ModelError(f"{count} of {len(wires)} inputs cannot be scanned")
    carries = {body.port(wire.shape, wire.dtype): wire for wire in wires[:-count]}
    axes, directions = (node.ints(f"scan_input_{name}", [0] * count) for name in ("axes", "directions"))
    reverse = bool(directions[0])
    for wire, axis, backward in zip(wires[-count:], axes, directions, strict=True):
        frames = graph.move_axis(wire, axis, 0)
        frames = frames if bool(backward) == reverse else graph.flip(frames, 0)
        body.scan(frames.shape[1:], frames.dtype, lambda _, frames=frames: frames)  # type: ignore[misc]
    results = node["body"].run(body, [*carries, *body.scanned])
    ends = _close(node, body, frames.shape[0], carries, results, reverse)
    stacks = ends[len(carries) :]
    axes, directions = (
        node.ints(f"scan_output_{name}", [0] * len(stacks)) for name in ("axes", "directions")
    )
    return *ends[: len(carries)], *(
        graph.move_axis(stack if bool(backward) == reverse else graph.flip(stack, 0), 0, axis)
        for stack, axis, backward in zip(stacks, axes, directions, strict=True)
    )


def _increments(node: Call) -> list[int | None]:
    """For each of a Loop's variables, the constant that an iteration adds to it, if that is all it does."""
    body = node["body"].proto
    producers = {name: inner for inner in body.node for name in inner.output}

    def origin(name: str) -> str:
        for _ in producers:
            if name not in producers or producers[name].op_type != "Identity":
                break
            name = producers[name].input[0]
        return name

    def increment(before: str, after: str) -> int | None:
        if after == before:
            return 0
        if after not in producers or producers[after].op_type != "Add":
            return None
        terms = [*map(origin, producers[after].input)]
        others = [name for name in terms if name != before]
        amount = node["body"].constant(others[0]) if len(others) == 1 else None
        return None if amount is None or amount.dtype.kind != "i" or amount.shape else int(amount)

    return [increment(a.name, origin(b.name)) for a, b in zip(body.input[2:], body.output[1:])]


def _growth_axes(node: Call) -> list[int | None]:
    """For each of a Loop's variables, the axis on which an iteration extends it, if nothing else reads it."""
    body = node["body"].proto
    results = [port.name for port in body.output]
    nested = any(attribute.HasField("g") for inner in body.node for attribute in inner.attribute)
    uses = Counter([*results, *(name for inner in body.node for name in inner.input)])
    joins = {
        (inner.input[0], inner.output[0]): attribute.i
        for inner in body.node
        for attribute in inner.attribute
        if (inner.op_type, attribute.name) == ("Concat", "axis") and inner.input and inner.output
    }
    return [
        None if nested or uses[port.name] + uses[result] != 2 else joins.get((port.name, result))
        for port, result in zip(body.input[2:], results[1:])
    ]


def _trip_limits(body: Target, condition: Value) -> list[Dim]:
    """The trip counts at which a Loop's condition ends it. It may only compare counters with sizes."""
    items = body.items(condition)
    if items is not None and not dims.symbols(items.item()):
        return [] if items.item() else [1]
    wire = body.wire(condition)
    if wire.op == Map("and") or isinstance(wire.op, Reshape):
        return [limit for part in dict.fromkeys(wire.node.inputs) for limit in _trip_limits(body, part)]
    if wire.op in (Map("less"), Map("less_equal")):
        low, high = (
            body.formulas.get(side) if side.value is None else side.value.item() for side in wire.node.inputs
        )
        if low is not None and high is not None and wire.node.inputs[0].dtype.kind == "i":
            limit = dims.dim(high - low + dims.symbol(body.counter) + int(wire.op == Map("less_equal")))
            if not counters(limit):
                return [symbolic.long_maximum(limit, 1)]
    raise ModelError("a Loop that ends on a condition of its data is not supported: give it a trip count")


@rule("Loop")
def loop(graph: Graph, node: Call) -> tuple[Value, ...]:
    outer, body = node.target, Target(node.target)
    done = dims.symbol(body.counter) - 1
    initials, increments, growths = node.inputs[2:], _increments(node), _growth_axes(node)
    carries: dict[Wire, Wire] = {}

    def counted(initial: Any, increment: int, count: Dim) -> Value | None:
        items = outer.items(initial)
        return None if items is None else outer.known(_added(items, increment * count), initial.dtype)

    def enter(initial: Value, increment: int | None, growth: int | None) -> Value:
        if increment == 0:
            return initial
        if increment and (value := counted(initial, increment, done)):
            return value
        if isinstance(initial, list):
            return Appending()
        wire = outer.wire(initial)
        if growth is not None:  # the body extends an empty tensor, and so gives only what it adds
            return body.graph.full(wire.fact.spliced(axis_of(growth, wire.rank), 1, 0).shape, 0, wire.dtype)
        carries[port := body.port(wire.shape, wire.dtype)] = wire
        return port

    variables = [enter(*parts) for parts in zip(initials, increments, growths, strict=True)]
    iteration = Symbolic(symbolic.objects([done], ()), INT)
    condition, *results = node["body"].run(body, [iteration, body.graph.const(True), *variables])
    trips = _trips(node, body, condition)
    pairs = list(zip(variables, results))
    carried = [new for old, new in pairs if isinstance(old, Wire) and old in carries]
    appended = [
        _appended(new) if growth is None else new
        for (old, new), growth in zip(pairs, growths)
        if isinstance(old, Appending) or growth is not None
    ]
    ends = _close(node, body, trips, carries, [*carried, *appended, *results[len(variables) :]])
    lasts, stacks = dict(zip(carries, ends)), iter(ends[len(carries) :])

    def leave(initial: Value, increment: int | None, growth: int | None, variable: Value) -> Value:
        if isinstance(variable, Appending):
            earlier = [graph.unsqueeze(outer.wire(item), 0) for item in initial]
            return Stack(graph.concat([*earlier, next(stacks)], 0))
        if growth is not None:
            axis = axis_of(growth, variable.rank)
            added = graph.merge_axes(graph.move_axis(next(stacks), 0, axis), axis)
            return graph.concat([outer.wire(initial), added], axis)
        if isinstance(variable, Wire) and variable in lasts:
            return lasts[variable]
        return counted(initial, increment, trips) if increment else initial

    return *map(leave, initials, increments, growths, variables), *stacks


def _added(items: Any, amount: Dim) -> Any:
    return symbolic.objects([symbolic.tidy(item + amount) for item in items.flat], items.shape)


def _appended(sequence: Value) -> Wire:
    if not isinstance(sequence, Appending) or sequence.item is None:
        raise ModelError("a Loop must append one tensor to a sequence in each iteration")
    return sequence.item


def _trips(node: Call, body: Target, condition: Value) -> Dim:
    limits = [limit for limit in node.extents("M") if not isinstance(limit, int) or limit < _UNLIMITED]
    if node.has("cond"):
        (entered,) = node.dims("cond")
        low, high = dims.bounds(entered, long=True)
        if low != high:
            raise ModelError("whether the Loop runs at all depends on the length")
        limits += _trip_limits(body, condition) if low else [0]
    if not limits:
        raise ModelError("the Loop never ends")
    return symbolic.long_maximum(symbolic.ORDERED["Min"](*limits), 0)
