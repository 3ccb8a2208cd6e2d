"""Where a step's time goes, and how that compares with what this machine can do."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from pulsejit.api import compile
from pulsejit.program import Program
from pulsejit.runtime.stream import Stream

_BATCHES = 15


@dataclass(frozen=True)
class Limits:
    multiply_adds: float  # per second
    weight_bytes: float  # per second, for weights too large to stay in the nearest caches

    def seconds(self, multiply_adds: float, weight_bytes: float) -> float:
        return max(multiply_adds / self.multiply_adds, weight_bytes / self.weight_bytes)


def _noisy(program: Program) -> Stream:
    stream, rng = program.stream(), np.random.default_rng(0)
    for port in stream.inputs:
        if port.dtype.kind == "f":
            port[...] = 0.1 * rng.standard_normal(port.shape)
    return stream


def _batch(stream: Stream, seconds: float) -> tuple[int, float]:
    """Step for about `seconds`; returns the steps, and the time that they took."""
    steps, start = 0, time.perf_counter()
    while not steps or time.perf_counter() - start < seconds:
        stream.engine.run_step()  # past the end of a table too: only the time matters here
        steps += 1
    return steps, time.perf_counter() - start


@cache
def limits() -> Limits:
    """Measured with two models that do nothing else: a dense convolution, and a 3 MB matrix-vector product."""
    from pulsejit.graph import Graph

    def best(outputs: int, inputs: int, taps: int, pulse: int) -> float:
        graph = Graph()
        weights = np.random.default_rng(0).standard_normal((outputs, inputs, taps))
        x = graph.transpose(graph.input("x", (1, "T", inputs)), (0, 2, 1))
        graph.output("y", graph.transpose(graph.conv(x, weights, pads=[(taps - 1, 0)]), (0, 2, 1)))
        stream = _noisy(compile(graph, pulse))
        return max(steps / seconds for steps, seconds in (_batch(stream, 0.01) for _ in range(_BATCHES)))

    return Limits(best(64, 64, 7, 240) * 64 * 64 * 7 * 240, best(3072, 256, 1, 1) * 3072 * 256 * 4)


def profile(model: object, pulse: int | None = None, **options: Any) -> list[dict[str, Any]]:
    """Time each fused kernel of `model`. `pulse` and `options` are as for `compile`.

    Returns a dict for each kernel, in the order that they run. A loop counts as one.

    Example:

        rows = profile("amp.nam", 64)
    """
    program = compile(model, pulse, profile=True, **options)
    stream, stages = _noisy(program), program.artifact.stages
    # After the state comes a count of cycles per statement, and one for no statement: the clock's own cost.
    counters = stream.engine.state[-8 * (len(stages) + 1) :].view(np.int64)
    samples = []
    for _ in range(_BATCHES):
        counters[:] = 0
        steps, _ = _batch(stream, 0.02)
        samples.append(counters / steps)
    cycles = np.median(samples, axis=0)
    cycles = np.maximum(cycles[:-1] - cycles[-1], 0.1)
    plain = _noisy(compile(model, pulse, **options))
    whole = np.median([seconds / steps for steps, seconds in (_batch(plain, 0.02) for _ in range(_BATCHES))])
    rows = []
    for stage, seconds in zip(stages, cycles / cycles.sum() * whole):
        least = limits().seconds(stage["multiply_adds"], stage["weight_bytes"])
        rows.append({**stage, "microseconds": float(seconds * 1e6), "share_of_limit": float(least / seconds)})
    return rows
