"""`pulsejit inspect`: whether a model streams, how late, and because of which nodes."""

import json
import math
from argparse import Namespace
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

from pulsejit.artifact.artifact import Port
from pulsejit.artifact.machine import select
from pulsejit.cli import display, measuring
from pulsejit.cli.model import Model
from pulsejit.cli.start_delay import note_start_delays, start_rows
from pulsejit.compiler import stages
from pulsejit.compiler.cached import within_means
from pulsejit.compiler.opening import opened
from pulsejit.errors import Error, UsageError
from pulsejit.formats.outline import Declared, Outline
from pulsejit.graph import Graph, Wire
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import Const
from pulsejit.inference.options import assuming
from pulsejit.program import Program

Findings = dict[str, Any]  # as JSON holds them
_LONGEST_VALUE = 80  # characters of a metadata entry


def main(arguments: Namespace) -> None:
    model = Model(arguments)
    if arguments.stage is not None:
        if arguments.transform or arguments.json:
            raise UsageError("--stage prints text, and takes neither --transform nor --json")
        with within_means():
            pooled = bool(model.lanes)
            print(stages.listing(model.load(), arguments.stage, select(), model.pulse, model.symbol, pooled))
        return
    if arguments.transform:
        graph = _transformed(model, arguments.transform)
        print(json.dumps({"nodes": _nodes(graph)}, indent=2) if arguments.json else graph)
        return
    try:
        program = model.compile()
    except Error as error:
        with suppress(Error):  # a file that cannot even be opened has only its error to show
            declared = _declared(opened(model.source, model.options).outline)
            refusal = {"streams": False, "reason": str(error), **declared}
            print(json.dumps(refusal, indent=2) if arguments.json else _refusal_summary(declared))
        raise
    found = _findings(program)
    note_start_delays(found["outputs"], model, program)
    # The summary comes last, where a long listing leaves it on the screen.
    print(json.dumps(found, indent=2) if arguments.json else f"{program.graph}\n\n{_summary(found)}")


def _declared(outline: Outline) -> Findings:
    def described(ports: Mapping[str, Declared]) -> list[Findings]:
        return [
            {"name": name, "dtype": dtype.name, "shape": None if shape is None else _extents(shape)}
            for name, (dtype, shape) in ports.items()
        ]

    return {
        "inputs": described(outline.inputs),
        "outputs": described(outline.outputs),
        "ops": dict(outline.ops.most_common()),
        "metadata": outline.metadata,
    }


def _refusal_summary(declared: Findings) -> str:
    rows = []
    for side in ("input", "output"):
        for port in declared[f"{side}s"]:
            shape = "of unknown shape" if port["shape"] is None else f"[{', '.join(map(str, port['shape']))}]"
            rows.append((side, f"{port['name']}: {port['dtype']} {shape}".replace(" [", "[")))
    rows += [
        ("metadata", f"{key}: {value[:_LONGEST_VALUE]!r}") for key, value in declared["metadata"].items()
    ]
    rows.append(("ops", ", ".join(f"{count} {op}" for op, count in declared["ops"].items())))
    return display.table([*rows, ("streams", "no")])


def _extents(shape: Sequence[Dim]) -> list[int | str]:
    return [extent if isinstance(extent, int) else str(extent) for extent in shape]


def _transformed(model: Model, names: list[str]) -> Graph:
    graph, symbol = model.load(), {"symbol": model.symbol} if model.symbol else {}
    options = {"pulse": {"pulse": model.pulse, **symbol}, "blockify": symbol}
    for name in names:
        graph = graph.transform(name, **options.get(name, {}))
    return graph


def _findings(program: Program) -> Findings:
    graph, artifact = program.graph, program.artifact
    return {
        "streams": True,
        "assumed": program.assumed,
        "pulse": program.pulse,
        "pulse_ms": measuring.pulse_ms(program),
        "smallest_pulse": program.smallest_pulse,
        "longest": program.longest and program.longest[0],
        "inputs": [_port(port) for port in program.inputs],
        "outputs": [{**_port(port), "causes": _causes(graph, port)} for port in program.outputs],
        "state_bytes": program.state_bytes,
        "memory_bytes": sum(math.prod(memory.shape) * memory.dtype.itemsize for memory in artifact.memories),
        "weight_bytes": len(artifact.weights),
        "nodes": _nodes(graph),
    }


def _port(port: Port) -> Findings:
    fields = ("name", "shape", "axis", "rate", "delay", "delay_ms", "final")
    return {**{name: getattr(port, name) for name in fields}, "dtype": port.dtype.name}


def _nodes(graph: Graph) -> list[Findings]:
    return [
        {
            "name": wire.name,
            "origin": node.origin,
            "op": str(node.op),
            "shape": _extents(wire.shape),
            "delay": wire.timing and wire.timing.delay,
            "history": getattr(node.op, "history", 0),
        }
        for node in graph.live_nodes()
        for wire in node.outputs
        if not isinstance(node.op, Const)
    ]


def _lateness(graph: Graph) -> dict[Wire, Fraction]:
    """In pulses, of the wires that an input reaches."""
    assert graph.schedule
    lateness: dict[Wire, Fraction] = {}
    for node in graph.live_nodes():
        inherited = [lateness[wire] for wire in node.inputs if wire in lateness]
        if not inherited and node.outputs[0] not in graph.inputs.values():
            continue
        for wire in node.outputs:
            if wire.timing:
                lateness[wire] = Fraction(graph.schedule.latency(wire.timing), wire.timing.pulse)
            else:
                lateness[wire] = max(inherited, default=Fraction())
    return lateness


def _causes(graph: Graph, port: Port) -> list[Findings]:
    """What each node on the latest path to an output adds to its delay. The parts sum to the whole."""
    lateness = _lateness(graph)
    added: dict[str, Fraction] = defaultdict(Fraction)
    wire, late = graph.outputs[port.name], Fraction(port.delay, port.frames or 1)
    while port.delay and (earlier := [source for source in wire.node.inputs if source in lateness]):
        origin, wire = wire.node.origin, max(earlier, key=lateness.__getitem__)
        added[origin] += (late - lateness[wire]) * port.frames
        late = lateness[wire]
    return [
        {"node": name, "frames": float(frames), "ms": port.rate and float(1000 * frames / port.rate)}
        for name, frames in reversed(added.items())
        if frames
    ]


def _described(port: Findings) -> str:
    if port["axis"] is not None:
        flow = f"time on axis {port['axis']}"
    else:
        flow = "at the flush" if port["final"] else "whole at each step"
    rate = f", {port['rate']:g} frames/s" if port["rate"] else ""
    return f"{port['name']}: {port['dtype']}{list(port['shape'])}, {flow}{rate}"


def _summary(found: Findings) -> str:
    pulse_ms = "" if found["pulse_ms"] is None else f" ({found['pulse_ms']:.4g} ms)"
    rows = [
        ("streams", "yes" + (f", up to a length of {found['longest']}" if found["longest"] else "")),
        ("pulse", f"{found['pulse']}{pulse_ms}"),
        ("smallest pulse", found["smallest_pulse"]),
    ]
    if found["assumed"]:
        rows.append(("assumed", assuming(found["assumed"]).removeprefix("assuming ")))
    rows += [("input", _described(port)) for port in found["inputs"]]
    for port in found["outputs"]:
        rows.append(("output", _described(port)))
        if port["axis"] is not None:
            rows.append(("  delay", display.duration(port["delay"], port["delay_ms"])))
            for cause in port["causes"]:
                rows.append(("", f"{display.duration(cause['frames'], cause['ms'])} from {cause['node']}"))
            rows += start_rows(port)
    memories = display.size(found["memory_bytes"])
    rows.append(
        ("state", f"{display.size(found['state_bytes'])} a stream; histories and carries are {memories}")
    )
    rows.append(("weights", display.size(found["weight_bytes"])))
    if found["pulse_ms"] is None and any(port["axis"] is not None for port in found["inputs"]):
        rows.append(("rate", "unknown; give --rate to see milliseconds"))
    return display.table(rows)
