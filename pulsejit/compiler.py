"""From a pulsed graph to an artifact: optimise, lower, link, and settle."""

import math
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pulsejit import abi, cache
from pulsejit.artifact import Artifact, Memory, Port
from pulsejit.errors import UsageError
from pulsejit.formula import ENDLESS
from pulsejit.graph import Graph, Wire
from pulsejit.graph.compute import Cast
from pulsejit.graph.movement import Reshape, Slice, Take, Transpose
from pulsejit.graph.timing import Timing
from pulsejit.link import backend, entries
from pulsejit.lower import Plan, lower
from pulsejit.lower.calls import Stage
from pulsejit.lower.steps import Loop
from pulsejit.machine import Machine, select
from pulsejit.passes.optimize import optimize
from pulsejit.runtime import blocks
from pulsejit.runtime.native import Native


def build(
    pulsed: Graph, machine: Machine, pooled: bool = False, timed: bool = False,
    report: Callable[[str], Any] = lambda stage: None,
) -> Artifact:  # fmt: skip
    """`report` hears of each stage as it begins."""
    schedule = pulsed.schedule
    assert schedule
    if not isinstance(schedule.pulse, int):
        raise UsageError(f"the pulse {schedule.pulse} is symbolic: bind it with dims= to compile")

    in_length = schedule.in_length

    def port(name: str, wire: Wire, timing: Timing | None, buffer: Any) -> Port:
        base = Port(name, wire.shape, wire.dtype, None, address=buffer.address)
        if timing is None:
            return replace(base, final=name in schedule.finals and wire not in graph.inputs.values())
        first, rate = next(filter(None, schedule.inputs), timing), pulsed.properties.get("rate")
        rate = rate and rate * timing.pulse / first.pulse
        length = None if timing.length is None else in_length(timing.length)
        rate = int(rate) if rate and rate % 1 == 0 else rate
        return replace(base, axis=timing.axis, delay=schedule.latency(timing), rate=rate, length=length)

    report("lowering")
    graph = optimize(pulsed)
    plan = lower(graph, machine, pooled)
    readers = graph.readers()
    inputs = tuple(
        replace(port(name, wire, timing, buffer), indices=_table_size(wire, readers))
        for (name, wire), timing, buffer in zip(graph.inputs.items(), schedule.inputs, plan.inputs)
    )
    outputs = tuple(map(port, graph.outputs, graph.outputs.values(), schedule.outputs, plan.outputs))
    memories = tuple(
        Memory(m.name, m.shape, m.buffer.dtype, m.buffer.address, tuple(m.strides), m.axis, m.pulse, m.slots)
        for m in plan.memories
    )
    ticks = math.gcd(*(p.frames for p in inputs + outputs))
    rows = [
        [(p, math.prod(p.shape[: p.axis])) for p in side if p.frames and p.nbytes]
        for side in (inputs, outputs)
    ]
    tables = [[(p.address, count, p.nbytes // count // ticks) for p, count in side] for side in rows]
    report("generating code")
    generated = entries.generate(plan, machine, ticks or 1, tables, pooled, timed)
    report("optimising code")
    module = backend.optimized(generated, machine)
    timings = [t for t in (*schedule.horizons, *schedule.outputs) if t and t.length is not None]
    artifact = Artifact(
        identity=_identity(pulsed),
        machine=machine,
        pulse=schedule.pulse,
        smallest_pulse=schedule.smallest_pulse,
        inputs=inputs,
        outputs=outputs,
        memories=memories,
        lead=schedule.lead,
        horizons=tuple((t.pulse, t.delay, in_length(t.length)) for t in timings),
        requirements=tuple((in_length(r.slack), r.exact, r.reason) for r in schedule.requirements),
        crops=schedule.crops,
        block_bytes=plan.block_bytes + timed * 8 * (len(plan.steps) + 1),
        pooled=pooled,
        stages=tuple(map(_summary, plan.steps)),
        bitcode=module.as_bitcode(),
        code=backend.object_code(module, machine),
        weights=plan.weights.data,
        initial=_initial(plan, memories).data,
        graph=pickle.dumps(pulsed),
    )
    return _settled(artifact, pulsed) if schedule.lead else artifact


def _identity(pulsed: Graph) -> str:
    return f"{pulsed.fingerprint()[:24]}-{cache.compiler_digest()[:12]}"


def _table_size(wire: Wire, readers: dict[Wire, Any]) -> int | None:
    """The largest table that an integer input indexes directly."""
    sizes = []
    for node in filter(None, readers[wire] if wire.dtype.kind in "iu" else ()):
        if isinstance(node.op, Take) and node.inputs[1] is wire:
            sizes.append(node.inputs[0].shape[node.op.axis])
        elif isinstance(node.op, Reshape | Transpose | Cast | Slice) and (
            size := _table_size(node.outputs[0], readers)
        ):
            sizes.append(size)
    return max(sizes, default=None)


def _initial(plan: Plan, memories: tuple[Memory, ...]) -> np.ndarray:
    block = np.zeros(plan.kept_bytes, np.uint8)
    blocks.clock(block)[abi.LENGTH] = ENDLESS
    for memory, planned in zip(memories, plan.memories):
        blocks.write_memory(block, memory, np.broadcast_to(planned.initial, memory.shape))
    return block


def _settled(artifact: Artifact, pulsed: Graph) -> Artifact:
    """With the state after the leading silence as its initial state. Code for another machine is not run."""
    static = [port for port in artifact.inputs if port.axis is None]
    if static:
        raise UsageError(f"settle= needs a value for input {static[0].name!r}: pin it with constants=")
    local = artifact if artifact.machine.local else None
    if local:
        block, native = blocks.fresh(local), Native(local)
        for _ in range(local.lead):
            native.step(block.ctypes.data, native.weights_address)
    else:
        local = build(pulsed, select())
        block = blocks.fresh(local)
    initial = np.array(artifact.initial)
    blocks.clock(initial)[:] = blocks.clock(block)
    for source, target in zip(local.memories, artifact.memories, strict=True):
        blocks.write_memory(initial, target, blocks.read_memory(block, source))
    return replace(artifact, initial=initial.data)


def _summary(step: Any) -> dict[str, Any]:
    if isinstance(step, Stage):
        tiles = [f"{c.kernel.kind} {c.kernel.rows}x{c.kernel.lanes}" for c in step.calls[:1]]
        work = {"multiply_adds": step.multiply_adds, "weight_bytes": step.weight_bytes}
        return {"nodes": step.origins, "kernel": tiles[0], **work}
    inner = [_summary(part) for part in step.body] if isinstance(step, Loop) else []
    scan = isinstance(step, Loop) and step.outside is None
    return {
        "nodes": step.origins,
        "kernel": f"scan of {step.count}" if scan else "boundary" if inner else "clock",
        "multiply_adds": sum(part["multiply_adds"] for part in inner) * (step.count if scan else 0),
        "weight_bytes": sum(part["weight_bytes"] for part in inner),
    }
