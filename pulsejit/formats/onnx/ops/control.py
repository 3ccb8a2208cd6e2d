"""If and Scan."""

from collections.abc import Sequence

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.symbolic import number_if_long
from pulsejit.formats.onnx.target import Target, Value, counters
from pulsejit.graph import Graph, Wire, dims, exact
from pulsejit.graph.dims import Dim
from pulsejit.graph.indices import only_if
from pulsejit.graph.movement import Pad, Slice
from pulsejit.graph.op import INT


@rule("If")
def if_(graph: Graph, node: Call) -> tuple[Value, ...]:
    target, branches = node.target, (node["else_branch"], node["then_branch"])
    known = target.symbolic(node.inputs[0])
    test = None if known is None or counters(*known.items.flat) else known.exact_items.item()
    if test is not None and (choice := number_if_long(test)) in (0, 1):
        target.require(
            test - choice, f"{graph.blamed} takes another branch at this length than for long signals"
        )
        return tuple(branches[choice].run(target, []))
    condition = graph.reshape(node.wire(), ())

    def run(number: int, taken: Wire) -> list[Wire]:
        start = len(graph.nodes)
        results = [*map(target.wire, branches[number].run(target, []))]
        return only_if(graph, taken, graph.nodes[start:], results)

    otherwise, chosen = run(0, ~condition), run(1, condition)
    return tuple(_either(graph, condition, test, a, b) for a, b in zip(chosen, otherwise, strict=True))


def _either(graph: Graph, condition: Wire, test: Dim | None, chosen: Wire, otherwise: Wire) -> Wire:
    """One output of an If. `test` is the condition as a formula, if it depends on sizes alone."""
    if chosen.rank == otherwise.rank and all(map(dims.same, chosen.shape, otherwise.shape)):
        return graph.where(condition, chosen, otherwise)
    if test is not None:
        # `if T % hop: x = pad(x, ..)` is a padding that is sometimes empty, and a crop likewise.
        for changed, x, taken in ((chosen, otherwise, test), (otherwise, chosen, 1 - test)):
            op = changed.op if changed.node.inputs == (x,) else None
            if isinstance(op, Pad):
                return graph.pad(x, op.axis, taken * op.before, taken * op.after, op.mode, op.value)
            if isinstance(op, Slice) and op.step == 1:
                count = exact.where(taken, op.count, x.shape[op.axis])
                return graph.slice(x, op.axis, taken * op.start, count)
    cause = "keeps changing with the length" if test is not None else "is not known in advance"
    remedy = "" if test is not None else "; if it comes from an input, pin that with constants="
    raise ModelError(
        f"the branches give {chosen.fact} and {otherwise.fact}, and the condition {cause}{remedy}"
    )


def close_loop(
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
    ends = close_loop(node, body, frames.shape[0], carries, results, reverse)
    stacks = ends[len(carries) :]
    axes, directions = (
        node.ints(f"scan_output_{name}", [0] * len(stacks)) for name in ("axes", "directions")
    )
    return *ends[: len(carries)], *(
        graph.move_axis(stack if bool(backward) == reverse else graph.flip(stack, 0), 0, axis)
        for stack, axis, backward in zip(stacks, axes, directions, strict=True)
    )
