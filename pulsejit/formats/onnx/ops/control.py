"""If and Scan."""

from collections.abc import Sequence

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.target import Target, Value, counters
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.indices import only_if
from pulsejit.graph.op import INT


@rule("If")
def if_(graph: Graph, node: Call) -> tuple[Value, ...]:
    target, branches = node.target, (node["else_branch"], node["then_branch"])
    items = target.items(node.inputs[0])
    if items is not None and not counters(items.item()):
        low, high = dims.bounds(items.item(), long=True)
        if low == high:
            return tuple(branches[low].run(target, []))
    condition = graph.reshape(node.wire(), ())

    def run(number: int, taken: Wire) -> list[Wire]:
        start = len(graph.nodes)
        results = [*map(target.wire, branches[number].run(target, []))]
        return only_if(graph, taken, graph.nodes[start:], results)

    otherwise, chosen = run(0, ~condition), run(1, condition)
    for a, b in zip(chosen, otherwise, strict=True):
        if a.rank != b.rank or not all(map(dims.same, a.shape, b.shape)):
            raise ModelError(
                f"the branches give {a.fact} and {b.fact}, and the condition is not known in advance; "
                "if it comes from an input, pin that with constants="
            )
    return tuple(graph.where(condition, a, b) for a, b in zip(chosen, otherwise))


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
