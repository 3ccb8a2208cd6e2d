"""From a pulsed graph to an artifact: optimise, lower, generate code, and settle."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pulsejit.artifact import abi, cache, graphs
from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.artifact.formula import ENDLESS
from pulsejit.artifact.machine import Machine, select
from pulsejit.codegen import backend, entries
from pulsejit.compiler.narrowing import ready_to_lower
from pulsejit.compiler.ports import describe_ports
from pulsejit.errors import UsageError
from pulsejit.graph import Graph
from pulsejit.graph.timing import Schedule
from pulsejit.lower import Plan, lower
from pulsejit.lower.plan import summary
from pulsejit.passes.narrow.formats import rounding_of
from pulsejit.passes.optimize.floors import needs_denormals
from pulsejit.runtime import states
from pulsejit.runtime.native import Native


def require_numeric_pulse(pulsed: Graph) -> Schedule:
    schedule = pulsed.schedule
    assert schedule
    if not isinstance(schedule.pulse, int):
        raise UsageError(f"the pulse {schedule.pulse} is symbolic: bind it with dims= to compile")
    return schedule


def build(
    pulsed: Graph,
    machine: Machine,
    pooled: bool = False,
    timed: bool = False,
    report: Callable[[str], object] = lambda stage: None,
    step: Graph | None = None,
) -> Artifact:
    """`report` hears of each stage as it begins. A `step` that is ready to lower stands in for the usual one."""
    schedule, rounding = require_numeric_pulse(pulsed), rounding_of(pulsed)
    report("lowering")
    graph = step or ready_to_lower(pulsed, machine)
    plan = lower(graph, machine, pooled)
    inputs, outputs = describe_ports(graph, plan)

    in_length = schedule.in_length
    timings = [t for t in (*schedule.horizons, *schedule.outputs) if t and t.length is not None]
    artifact = Artifact(
        identity=f"{pulsed.fingerprint()[:24]}-{cache.compiler_digest()[:12]}",
        machine=machine,
        pulse=int(schedule.pulse),
        smallest_pulse=schedule.smallest_pulse,
        inputs=inputs,
        outputs=outputs,
        memories=tuple(memory.placed() for memory in plan.memories),
        lead=schedule.lead,
        horizons=tuple((t.pulse, t.delay, in_length(t.length)) for t in timings),
        requirements=tuple((in_length(r.slack), r.exact, r.reason) for r in schedule.requirements),
        short_signals_raise=schedule.short_signals_raise,
        state_bytes=plan.state_bytes + timed * 8 * (len(plan.statements) + 1),
        pooled=pooled,
        stages=tuple(summary(statement)._asdict() for statement in plan.statements),
        index_checks=tuple(plan.index_checks),
        bitcode=b"",
        code=b"",
        weights=plan.weights.data,
        initial=_initial(plan, graph, inputs).data,
        graph=graphs.stored_pulsed(pulsed, plan.weights.data, plan.views),
        snr=rounding.snr,
        formats={name: str(format) for name, format in rounding.formats.items()},
    )
    report("generating code")
    generated = entries.generate(plan, artifact, timed, flush=not needs_denormals(graph))
    report("optimising code")
    bitcode, code = _compiled(str(generated), machine)
    artifact = replace(artifact, bitcode=bitcode, code=code)
    return _settled(artifact, pulsed) if schedule.lead else artifact


def _compiled(generated: str, machine: Machine) -> tuple[bytes, bytes]:
    """Bitcode and an object. They hold no weights, so a retrained model finds its own in the cache."""
    key = cache.key("code", machine, generated)
    if entry := cache.read(key):
        _, blobs = entry
        return bytes(blobs["bitcode"]), bytes(blobs["code"])
    module = backend.optimized(generated, machine)
    bitcode, code = module.as_bitcode(), backend.object_code(module, machine)
    cache.write(key, None, {"bitcode": bitcode, "code": code})
    return bitcode, code


def _initial(plan: Plan, graph: Graph, inputs: tuple[Port, ...]) -> np.ndarray:
    state = np.zeros(plan.scratch_address, np.uint8)
    states.clock(state)[abi.LENGTH] = ENDLESS
    for port in inputs:
        if port.has_initial:
            states.port_array(state, port)[...] = graph.initial_value(port.name)
    for memory in plan.memories:
        states.write_memory(state, memory.placed(), np.broadcast_to(memory.initial, memory.layout.shape))
    return state


def _settled(artifact: Artifact, pulsed: Graph) -> Artifact:
    """With the state after the leading silence as its initial state."""
    if artifact.machine.local:
        source, state, native = artifact, states.fresh(artifact), Native(artifact)
        for _ in range(artifact.lead):
            native.step(state.ctypes.data, native.weights_address)
        status, cause = states.header(state)[[abi.STATUS, abi.CAUSE]]
        # A knob that has no value yet stood at zero, which says nothing about the values that it will get.
        if status == abi.BAD_INDEX and all(port.frames or port.has_initial for port in artifact.inputs):
            raise UsageError(f"in the silence of settle=, {artifact.index_checks[cause]}")
    else:  # its code cannot run here, so the state comes from a build that can
        source = build(pulsed, select())
        state = states.fresh(source)
    initial = np.array(artifact.initial)
    states.clock(initial)[:] = states.clock(state)
    for settled, target in zip(source.memories, artifact.memories, strict=True):
        states.write_memory(initial, target, states.read_memory(state, settled))
    return replace(artifact, initial=initial.data)
