"""Lowering, from start to finish."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pulsejit import limits
from pulsejit.artifact.machine import Machine
from pulsejit.graph import Graph
from pulsejit.lower import costs, tiling
from pulsejit.lower.calls import TiledNest, Weights, tiled
from pulsejit.lower.emitter import Emitter
from pulsejit.lower.estimates import Estimates
from pulsejit.lower.fusion import fuse
from pulsejit.lower.memory_plan import OVERREACH, lay_out, place_scratch
from pulsejit.lower.plan import Plan
from pulsejit.lower.statements import Loop, Nest, Statement, leaves
from pulsejit.lower.walk import Walk
from pulsejit.passes.optimize.convolution_costs import weights_are_cached


def lower(graph: Graph, machine: Machine, pooled: bool = False) -> Plan:
    """Plan an optimized, pulsed graph. With `pooled`, products get a second form that many lanes share."""
    attempts, estimates = [], Estimates(machine)
    for trial in costs.LAYOUT_TRIALS:
        emitter = Emitter(estimates, trial.channel_bias)
        walk = Walk(emitter, graph)
        statements = fuse(emitter.statements, machine)
        attempts.append((_cycles(statements, machine) * trial.handicap, walk, statements))
    cycles, walk, statements = min(attempts, key=lambda attempt: attempt[0])
    limits.require("the estimated number of cycles in one step", int(cycles), limits.STEP_CYCLES)

    inputs = {name: port.place.buffer for name, port in zip(graph.inputs, walk.inputs)}
    outputs = {name: port.place.buffer for name, port in zip(graph.outputs, walk.outputs)}
    lasting = [*inputs.values(), *outputs.values(), *(memory.buffer for memory in walk.memories)]
    scratch_address = lay_out(lasting, OVERREACH)  # the header lies in the margin before them
    state_bytes = place_scratch(statements, scratch_address) + OVERREACH
    limits.require("the size in bytes of a stream's state", state_bytes, limits.STATE_BYTES)

    tiler = _Tiler(
        machine, Weights(weights_are_cached(graph)), pooled, _uses_to_run_alone(statements) if pooled else 0
    )
    finished = tiler.all_tiled(statements)
    weights = _laid_out(tiler.weights)
    return Plan(
        finished, inputs, outputs, walk.memories, scratch_address, state_bytes, weights, walk.index_checks,
        tiler.weights.views(),
    )  # fmt: skip


def _cycles(statements: Sequence[Statement[Nest]], machine: Machine) -> float:
    total = 0.0
    for statement in statements:
        if isinstance(statement, Loop) and statement.iterations:
            total += statement.iterations * _cycles(statement.body, machine)
        elif isinstance(statement, Nest):
            total += tiling.choose(statement, machine).cycles
    return total


def _uses_to_run_alone(statements: Sequence[Statement[Nest]]) -> int:
    """The farther away the weights are, the more uses of each it takes for a stream to do well alone."""
    read = {buffer for statement in leaves(statements) for buffer in statement.reads}
    total = sum(buffer.nbytes for buffer in read if buffer.data is not None)
    if total <= costs.LEVEL_ONE_BYTES:
        return 0
    return costs.USES_FROM_LEVEL_TWO if total <= costs.LEVEL_TWO_BYTES else costs.USES_FROM_FURTHER


@dataclass
class _Tiler:
    machine: Machine
    weights: Weights
    pooled: bool
    uses_to_run_alone: int

    def all_tiled(self, statements: Sequence[Statement[Nest]]) -> list[Statement[TiledNest]]:
        result: list[Statement[TiledNest]] = []
        for statement in statements:
            match statement:
                case Nest():
                    result.append(tiled(statement, self.machine, self.weights, self.uses_to_run_alone))
                case Loop(kind, depth, body, origins):
                    interleaved = self.pooled and self._waits_on_itself(statement)
                    result.append(Loop(kind, depth, self.all_tiled(body), origins, interleaved))
                case _:
                    result.append(statement)
        return result

    def _waits_on_itself(self, loop: Loop[Nest]) -> bool:
        """Whether a loop's time goes to the latency of its arithmetic, which other lanes' work could fill."""
        chain = sum(statement.arithmetic for statement in loop.body if isinstance(statement, Nest))
        if not loop.iterations or chain < costs.WAITING_LOOP_INSTRUCTIONS:
            return False
        return _cycles(loop.body, self.machine) <= costs.LOOK_AHEAD_CYCLES


def _laid_out(weights: Weights) -> np.ndarray:
    """All the weights as bytes, each buffer at its new address."""
    result = np.zeros(lay_out(weights.buffers.values(), OVERREACH) + OVERREACH, np.uint8)
    # Each buffer lets go of its own copy at once. The newest goes first, since a heap shrinks from its top.
    for buffer in reversed(weights.buffers.values()):
        place = result[buffer.address :][: buffer.nbytes].view(buffer.dtype)
        place[:] = buffer.data
        buffer.data = place
    return result
