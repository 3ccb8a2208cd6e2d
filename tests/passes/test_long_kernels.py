"""A long kernel runs as products of spectra, and gives what NumPy's convolution does."""

import numpy as np
import pytest
from helpers.support import assert_close, streamed

import pulsejit

RNG = np.random.default_rng(0)


def compiled(weights, pads, groups, pulse):
    graph = pulsejit.Graph()
    x = graph.input("x", (1, weights.shape[1] * groups, "T"))
    graph.output("y", graph.conv(x, weights, pads=[pads], groups=groups))
    program = pulsejit.compile(graph, pulse)
    assert sum(stage["multiply_adds"] for stage in program.artifact.stages) < weights.size * pulse / 2
    return program


def convolved(x, weights, pads, groups):
    x = np.pad(x[0].astype(float), [(0, 0), pads]).reshape(groups, weights.shape[1], -1)
    inputs = np.repeat(x, len(weights) // groups, 0)
    rows = [sum(np.correlate(*pair) for pair in zip(*both)) for both in zip(inputs, weights)]
    return np.array([rows], np.float32)


@pytest.mark.parametrize(
    ("shape", "pads", "groups", "pulse"),
    [((1, 1, 4096), (4095, 0), 1, 64), ((3, 2, 1001), (500, 500), 1, 240), ((4, 1, 2000), (0, 0), 4, 1024)],
)
def test_equals_the_plain_sum(shape, pads, groups, pulse):
    weights = (RNG.standard_normal(shape) / 50).astype(np.float32)
    x = RNG.standard_normal((1, shape[1] * groups, 7003), np.float32)
    (actual,) = streamed(compiled(weights, pads, groups, pulse), [x])
    assert_close(actual, convolved(x, weights, pads, groups))


def test_a_nan_reaches_only_the_outputs_that_read_it():
    weights = (RNG.standard_normal((1, 1, 4096)) / 50).astype(np.float32)
    x = RNG.standard_normal((1, 1, 6000), np.float32)
    x[..., 101] = np.nan
    (actual,) = streamed(compiled(weights, (4095, 0), 1, 64), [x])
    expected = convolved(x, weights, (4095, 0), 1)
    assert np.array_equal(np.isnan(actual), np.isnan(expected))
    assert_close(np.nan_to_num(actual), np.nan_to_num(expected))
