"""Lowering, from start to finish."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pulsejit import limits
from pulsejit.artifact.machine import Machine
from pulsejit.graph import Graph
from pulsejit.lower import tiling
from pulsejit.lower.calls import Weights, stage
from pulsejit.lower.emitter import Emitter
from pulsejit.lower.expressions import arithmetic
from pulsejit.lower.fusion import fuse
from pulsejit.lower.memory_plan import OVERREACH, lay_out, place_scratch
from pulsejit.lower.plan import Plan
from pulsejit.lower.steps import Loop, Nest, leaves
from pulsejit.lower.walk import Walk

# Layouts are chosen greedily, so the whole graph is tried leaning hard to channels, barely, and away from
# them. Estimates are rough: the less usual layouts must win by a margin.
_LEANS = ((4.0, 1.0), (1.05, 1.02), (0.4, 1.04))
_LEVEL_ONE_BYTES, _LEVEL_TWO_BYTES = 32 << 10, 256 << 10
_LONG_CHAIN = 16  # vector instructions in an iteration: one activation
_OVERLAPPED_CYCLES = 1000  # a longer iteration is beyond the processor's look-ahead


def _cycles(steps: Sequence[Any], machine: Machine) -> float:
    total = 0.0
    for step in steps:
        if isinstance(step, Loop) and step.outside is None:
            total += step.count * _cycles(step.body, machine)
        elif isinstance(step, Nest):
            total += tiling.choose(step, machine).cost
    return total


def _sharing_threshold(steps: Sequence[Any]) -> int:
    """The farther away the weights are, the more uses of each it takes for a stream to do well alone."""
    constants = {buffer for step in leaves(steps) for buffer in step.reads if buffer.data is not None}
    total = sum(buffer.size * buffer.dtype.itemsize for buffer in constants)
    return 0 if total <= _LEVEL_ONE_BYTES else 2 if total <= _LEVEL_TWO_BYTES else 7


def _waits(loop: Loop, machine: Machine) -> bool:
    chain = sum(arithmetic(step.values) for step in loop.body if isinstance(step, Nest))
    return loop.outside is None and chain >= _LONG_CHAIN and _cycles(loop.body, machine) <= _OVERLAPPED_CYCLES


def lower(graph: Graph, machine: Machine, pooled: bool = False) -> Plan:
    """Plan an optimized, pulsed graph. With `pooled`, products get a second form that many streams share."""
    attempts = []
    for lean, handicap in _LEANS:
        emitter = Emitter(machine, lean)
        walk = Walk(emitter, graph)
        steps = fuse(emitter.steps, machine)
        attempts.append((_cycles(steps, machine) * handicap, walk, steps))
    cycles, walk, steps = min(attempts, key=lambda attempt: attempt[0])
    limits.require("the estimated number of cycles in one step", int(cycles), limits.STEP_CYCLES)

    pool_below = _sharing_threshold(steps) if pooled else 0
    weights = Weights()

    def stage_all(steps: list[Any]) -> None:
        for index, step in enumerate(steps):
            if isinstance(step, Loop):
                step.waits = pooled and _waits(step, machine)
                stage_all(step.body)
            elif isinstance(step, Nest):
                steps[index] = stage(step, machine, weights, pool_below)

    inputs, outputs = ([port.expression.buffer for port in ports] for ports in (walk.inputs, walk.outputs))
    kept = lay_out([*inputs, *outputs, *(memory.buffer for memory in walk.memories)], OVERREACH)
    size = place_scratch(steps, kept) + OVERREACH
    limits.require("the size in bytes of a stream's state", size, limits.STATE_BYTES)
    stage_all(steps)
    blob = np.zeros(lay_out(weights.buffers.values(), OVERREACH) + OVERREACH, np.uint8)
    for buffer in weights.buffers.values():
        assert buffer.data is not None
        blob[buffer.address :][: buffer.data.nbytes] = buffer.data.view(np.uint8)
    return Plan(steps, inputs, outputs, walk.memories, kept, size, blob, walk.index_checks)
