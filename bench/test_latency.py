"""Per-pulse latency of each model and each kernel, for pytest-benchmark to save and compare.

pytest bench --benchmark-autosave
pytest bench --benchmark-compare --benchmark-compare-fail=median:10%
"""

import numpy as np
import pytest
from helpers.models import graph_of, lstm, noise

import pulsejit
from bench import workloads

SHAPE = (1, 64, "T")
KERNELS = {
    "contraction": lambda g, x: g.conv(x, noise(64, 64, 3), pads=[(2, 0)]),
    "per-channel window": lambda g, x: g.conv(x, noise(64, 1, 15), pads=[(14, 0)], groups=64),
    "pool": lambda g, x: g.pool("max", x, [5], pads=[(4, 0)]),
    "fused map": lambda g, x: g.map("tanh", x) * g.map("sigmoid", x + 1),
    "reduction": lambda g, x: g.normalize(x, [1]),
    "fft": lambda g, x: g.rfft(g.transpose(x, (0, 2, 1))),
    "ring": lambda g, x: g.pad(x, 2, 1000, -1000),
    "boundary": lambda g, x: g.pad(x, 2, 3, 3, "reflect"),
    "overlap-add": lambda g, x: g.overlap_add(g.transpose(x, (0, 2, 1)), 1, 16),
    "scan": lambda g, x: lstm(g, x, 32),
}


def timed(benchmark, step, rounds):
    """One pulse per round, so that the maximum is the worst pulse."""
    benchmark.pedantic(step, rounds=rounds, warmup_rounds=50)
    if benchmark.stats:
        benchmark.extra_info["p99"] = float(np.percentile(benchmark.stats.stats.data, 99))


@pytest.mark.parametrize(
    "entry",
    workloads.shared() + workloads.captures() + workloads.own_models(),
    ids=lambda entry: entry["name"],
)
@pytest.mark.benchmark(group="models")
def test_model(benchmark, entry):
    timed(benchmark, workloads.stepper(entry), 1000)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.benchmark(group="kernels")
def test_kernel(benchmark, kernel):
    stream, x = pulsejit.compile(graph_of(SHAPE, KERNELS[kernel]), 32).stream(), noise(1, 64, 32)
    timed(benchmark, lambda: stream.step(x), 5000)
    assert np.isfinite(stream.outputs[0]).all()
