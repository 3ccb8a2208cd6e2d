"""Rewrites that only save time fire where they should, and nowhere else."""

import numpy as np
import pytest
from helpers.models import graph_of, noise
from helpers.support import assert_close, streamed

import pulsejit
from pulsejit.graph.composite import FFT
from pulsejit.passes.optimize.fourier import use_ffts


def work(program):
    return sum(stage["multiply_adds"] for stage in program.artifact.stages)


def dft_rows(size, points, interleaved=False):
    angles = 2 * np.pi * np.outer(np.arange(size // 2 + 1), np.arange(points)) / size
    rows = np.stack([np.cos(angles), np.sin(angles)], int(interleaved)).reshape(-1, points)
    return (rows * np.hanning(points) * np.linspace(1, 0.5, len(rows))[:, None]).astype("f")


USES = {
    "conv": lambda m: graph_of((1, 1, "T"), lambda g, x: g.conv(x, m[:, None], strides=100, pads=[(300, 9)])),
    "deconv": lambda m: graph_of(
        (1, len(m), "T"), lambda g, x: g.deconv(x, m[:, None], strides=100, pads=[(7, 3)])
    ),
    "forward product": lambda m: graph_of((m.shape[1], "T"), lambda g, x: g.matmul(m, x)),
    "inverse product": lambda m: graph_of((2, "T", len(m)), lambda g, x: g.matmul(x, m)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("size", "points", "interleaved"), [(512, 512, False), (400, 400, True), (512, 400, False)]
)
def test_a_dft_matrix_runs_as_an_fft(use, size, points, interleaved):
    exact = dft_rows(size, points, interleaved)
    trained = exact.copy()
    trained[40, 200] += 1e-3
    programs = []
    for matrix in (exact, trained):
        graph = USES[use](matrix)
        programs.append(pulsejit.compile(graph))
        x = noise(*programs[-1].inputs[0].with_frames(1234 if use == "conv" else 5))
        assert_close(streamed(programs[-1], [x]), graph.run(x))
    assert 2 * work(programs[0]) < work(programs[1])


@pytest.mark.parametrize(
    ("extent", "stride", "dilation", "taps"), [(1, 1, 1, 1), (2, 2, 1, 2), (3, 1, 4, 1), (3, 1, 1, 3)]
)
def test_taps_that_meet_only_padding_are_skipped(extent, stride, dilation, taps):
    geometry = {"strides": stride, "dilations": dilation, "pads": [(dilation, dilation)]}
    graph = graph_of((1, 16, extent), lambda g, x: g.conv(x, noise(16, 16, 3), **geometry))
    program, x = pulsejit.compile(graph, state={}), noise(1, 16, extent)
    assert_close(program.stream().step(x), graph.run(x))
    assert work(program) == 16 * 16 * taps * program.outputs[0].shape[2]


@pytest.mark.parametrize(
    ("pulse", "outputs", "geometry", "narrow"),
    [
        (1, 4, {"pads": [(4, 0), (1, 1)]}, True),
        (3, 2, {"pads": [(3, 5), (0, 0)], "dilations": (2, 1), "strides": (1, 2), "groups": 2}, True),
        (2, 2, {"pads": [(0, 0), (1, 1)]}, True),
        (2, 2, {"pads": [(4, 0), (1, 1)], "strides": (2, 1)}, False),
        (1, 64, {"pads": [(4, 0), (1, 1)]}, False),
    ],
)
def test_a_narrowing_convolution_keeps_partial_sums(pulse, outputs, geometry, narrow):
    weights = noise(outputs, 64 // geometry.get("groups", 1), 5, 3) / 8
    graph = graph_of((1, 64, "T", 40), lambda g, x: g.conv(g.map("tanh", x) + 1, weights, **geometry))
    program, x = pulsejit.compile(graph, pulse), noise(1, 64, 31, 40)
    x[0, 0, 12, 0] = np.nan
    (actual,), (expected,) = streamed(program, [x]), graph.run(x)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    assert_close([np.nan_to_num(actual)], [np.nan_to_num(expected)])
    assert (sum(np.prod(memory.shape) for memory in program.artifact.memories) < 64 * 40) == narrow


@pytest.mark.parametrize("mixed", [False, True])
def test_bins_that_reach_a_logarithm_one_by_one_keep_their_matrix(mixed):
    angles = 2 * np.pi * np.outer(np.arange(129), np.arange(256)) / 256
    matrix = np.r_[np.cos(angles), np.sin(angles)][:, None] * np.hanning(256)

    def build(g, x):
        parts = g.split_axis(g.conv(x, matrix, strides=64), 1, 2, 129)
        power = g.reduce("sum", parts * parts, [1], keepdims=False)
        return g.map("log", (g.conv(power, np.ones((4, 129, 1))) if mixed else power) + 1e-12)

    rewritten = use_ffts(graph_of((1, 1, "T"), build))
    assert any(isinstance(node.op, FFT) for node in rewritten.nodes) == mixed
