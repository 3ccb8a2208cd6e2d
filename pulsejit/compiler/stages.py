"""A model at each stage of compiling, as text."""

import llvmlite.binding as llvm

from pulsejit.artifact.machine import Machine
from pulsejit.compiler import pipeline
from pulsejit.compiler.build import build, require_numeric_pulse
from pulsejit.compiler.narrowing import ready_to_lower
from pulsejit.errors import UsageError
from pulsejit.graph import Graph
from pulsejit.lower import lower, printing

STAGES = ("graph", "streamable", "pulsed", "optimized", "plan", "llvm")


def listing(
    graph: Graph,
    stage: str,
    machine: Machine,
    pulse: int | None = None,
    symbol: str | None = None,
    pooled: bool = False,
) -> str:
    """Compiles only as far as `stage`, so a model that is refused later still shows the stages before."""
    if stage not in STAGES:
        raise UsageError(f"there is no stage {stage!r}; the stages are: {', '.join(STAGES)}")
    if stage == "graph":
        return str(graph)
    if stage == "streamable":
        return str(graph if graph.schedule else pipeline.streamable(graph, symbol))
    pulsed = pipeline.pulsed(graph, pulse, symbol)
    if stage == "pulsed":
        return str(pulsed)
    if stage == "optimized":
        return str(ready_to_lower(pulsed, machine))
    if stage == "plan":
        require_numeric_pulse(pulsed)
        return printing.listing(lower(ready_to_lower(pulsed, machine), machine, pooled))
    return str(llvm.parse_bitcode(bytes(build(pulsed, machine, pooled).bitcode)))
