"""Narrow weights and products of words, at every width and on other processors, against NumPy in float."""

import os

import numpy as np
import pytest
from helpers.c_hosts import hosted, needs_aarch64, needs_armv7, needs_cc
from helpers.guard_pages import guarded_memory  # noqa: F401
from helpers.models import graph_of, lstm, noise
from helpers.rounding import decibels, forced
from helpers.support import assert_close, streamed
from helpers.web_hosts import needs_node, streamed_in_node

import pulsejit
from pulsejit.artifact.machine import WIDTHS, select
from pulsejit.compiler import pipeline, stages
from pulsejit.compiler.build import build
from pulsejit.lower import costs
from pulsejit.passes.narrow.formats import Format
from pulsejit.program import Program

SEEDS = range(*map(int, os.environ.get("PULSEJIT_TEST_SEEDS", "0:1").split(":")))
# What one product of Gaussian numbers leaves: 6 dB for each bit, less the room for peaks.
LEAST_SNR = {
    Format.INT16_WEIGHTS: 85,
    Format.INT8_WEIGHTS: 38,
    Format.INT16_PRODUCTS: 70,
    Format.INT8_BY_INT16_PRODUCTS: 38,
    Format.INT8_PRODUCTS: 35,
    Format.BFLOAT16_PRODUCTS: 48,
}
NARROWINGS = {  # the bytes that a weight needs, and how to make such weights
    "int8": (1, lambda w: np.clip(w * 40, -128, 127).astype(np.int8).astype("f")),
    "uint8": (1, lambda w: np.clip(w * 40 + 128, 0, 255).astype(np.uint8).astype("f")),
    "int16": (2, lambda w: (w * 3000).astype(np.int16).astype("f")),
    "float16": (2, lambda w: w.astype(np.float16).astype(np.float32)),
    "bfloat16": (2, lambda w: (w.view(np.uint32) & 0xFFFF0000).view(np.float32) * 2.0**40),
}
OTHERS = [
    pytest.param({"cpu": "x86-64-v3"}, marks=[needs_cc, pytest.mark.skipif(not select().x86, reason="x86")]),
    pytest.param({"cpu": "x86-64"}, marks=[needs_cc, pytest.mark.skipif(not select().x86, reason="x86")]),
    pytest.param({"target": "aarch64-linux-gnu"}, marks=needs_aarch64),
    pytest.param({"target": "aarch64-linux-gnu", "cpu": "cortex-a76"}, marks=needs_aarch64),
    pytest.param({"target": "armv7"}, marks=needs_armv7),
]


def random_products(seed, change=lambda x: x, weights=lambda w: w):
    """A convolution, a grouped one and a matrix product of random sizes. Returns the graph, a pulse and a signal."""
    rng, graph = np.random.default_rng(seed), pulsejit.Graph()
    channels, outputs, taps = (int(rng.integers(*span)) for span in ((9, 70), (2, 90), (2, 6)))
    stride, dilation = (int(rng.integers(1, 4)) for _ in range(2))
    x = change(graph.input("x", (1, 2 * channels, "T")))
    options = {"strides": stride, "dilations": dilation, "pads": [(taps * dilation, 1)]}
    graph.output("dense", graph.conv(x, weights(noise(outputs, 2 * channels, taps, seed=seed)), **options))
    graph.output("grouped", graph.conv(x, weights(noise(2 * outputs, channels, 1, seed=seed)), groups=2))
    odd = graph.transpose(graph.slice(x, 1, 0, channels | 1), (0, 2, 1))
    graph.output("matrix", graph.matmul(odd, weights(noise(channels | 1, 3 * outputs, seed=seed))))
    return graph, stride * int(rng.choice([1, 2, 5])), noise(1, 2 * channels, 61, seed=seed + 1)


def assert_snr(actual, expected, least):
    assert min(map(decibels, actual, expected)) > least


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("format", Format)
def test_each_format_leaves_its_share_of_error(format, width, seed):
    graph, pulse, x = random_products(1000 * seed + 20 * list(Format).index(format) + width)
    program = forced(graph, format, pulse, width=width)
    actual, expected = streamed(program, [x]), graph.run(x)
    assert_snr(actual, expected, LEAST_SNR[format])
    assert max(map(decibels, actual, expected)) < 110, "nothing was rounded"
    for again, first in zip(streamed(program, [x], seed=1), actual):
        np.testing.assert_array_equal(again, first)


@pytest.mark.parametrize("machine", OTHERS, ids=str)
@pytest.mark.parametrize("format", Format)
def test_an_export_is_right_with_or_without_the_instructions(format, machine, tmp_path):
    graph, pulse, x = random_products(list(Format).index(format))
    actual = hosted(forced(graph, format, pulse, **machine), [x], tmp_path)
    assert_snr(actual, graph.run(x), LEAST_SNR[format])


@needs_node
@pytest.mark.parametrize("format", [Format.INT16_PRODUCTS, Format.INT8_PRODUCTS, Format.BFLOAT16_PRODUCTS])
def test_webassembly_keeps_the_formats(format, tmp_path):
    graph, pulse, x = random_products(1)
    program = forced(graph, format, pulse)
    program.export(tmp_path / "model.wasm")
    actual, expected = streamed_in_node(tmp_path / "model.wasm", program, [x]), graph.run(x)
    assert_snr(actual, expected, LEAST_SNR[format])
    assert max(map(decibels, actual, expected)) < 110, "nothing was rounded"


@pytest.mark.parametrize("format", [Format.INT16_PRODUCTS, Format.INT8_PRODUCTS])
def test_a_quiet_frame_beside_a_loud_one_keeps_its_bits(format):
    graph = graph_of((1, 32, "T"), lambda g, x: g.conv(x, noise(32, 32, 3), pads=[(2, 0)]))
    x = noise(1, 32, 32) * np.repeat(np.float32([1e9, 1e-9, 0, 1]), 8)
    (actual,), (expected,) = streamed(forced(graph, format, 32), [x]), graph.run(x)
    for frames in (slice(0, 8), slice(10, 16), slice(24, 32)):
        assert_snr([actual[..., frames]], [expected[..., frames]], LEAST_SNR[format])
    assert not actual[..., 18:24].any()


@pytest.mark.parametrize("format", [Format.INT16_PRODUCTS, Format.INT8_PRODUCTS])
def test_sums_cannot_overflow_and_nan_is_kept(format):
    weights = np.sign(noise(600, 16))
    graph = graph_of(("T", 600), lambda g, x: g.matmul(x, weights))
    x = np.concatenate([weights.T, -weights.T, np.eye(1, 600), np.full((1, 600), np.nan)], dtype="f")
    (actual,) = streamed(forced(graph, format, 2), [x])
    assert_snr([actual[:-1]], [x[:-1] @ weights], LEAST_SNR[format])
    assert np.isnan(actual[-1]).all()


@pytest.mark.parametrize("format", [Format.INT16_WEIGHTS, Format.INT16_PRODUCTS])
def test_lanes_and_loops_take_formats(format):
    graph = graph_of((1, 40, "T"), lambda g, x: lstm(g, g.conv(x, noise(96, 40, 3) / 11, pads=[(2, 0)]), 64))
    pool, x = forced(graph, format, 2, lanes=3).pool(), noise(3, 1, 40, 8)
    lanes, made = [pool.open() for _ in x], []
    for start in range(0, 8, 2):
        for lane, signal in zip(lanes, x):
            lane.inputs[0][...] = signal[..., start : start + 2]
        pool.step()
        made.append([lane.outputs[0].copy() for lane in lanes])
    assert_snr(np.concatenate(made, -1), [graph.run(signal)[0] for signal in x], LEAST_SNR[format] - 5)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", NARROWINGS)
def test_narrow_weights_stay_narrow_and_exact(name, width):
    size, narrow = NARROWINGS[name]
    weights, x = narrow(noise(131, 250)), noise(7, 131)
    program = pulsejit.compile(graph_of(("T", 131), lambda g, x: g.matmul(x, weights)), 2, width=width)
    assert_close(streamed(program, [x]), [x.astype(float) @ weights])
    assert len(program.artifact.weights) < 1.1 * size * weights.size
    assert len(program.artifact.graph) < (2.1 if name == "uint8" else 1) * weights.size  # those are shifted
    assert any(np.array_equal(node.outputs[0].value, weights) for node in program.graph.nodes)


def test_bytes_with_a_zero_point_for_each_channel_stay_bytes():
    rng = np.random.default_rng(0)
    weights, x = (
        (rng.integers(256, size=(256, 131, 2)) - rng.integers(256, size=(256, 1, 1))),
        noise(1, 131, 9),
    )
    graph = graph_of((1, 131, "T"), lambda g, x: g.conv(x, weights.astype("f")))
    program = pulsejit.compile(graph)
    assert_close(streamed(program, [x]), graph.run(x))
    assert len(program.artifact.weights) < 1.1 * weights.size


@pytest.mark.parametrize("width", WIDTHS)
def test_24_bits_err_no_more_than_a_float32_sum(width, monkeypatch):
    def compiled(weights, most_bytes):
        monkeypatch.setattr(costs, "INT24_MODEL_BYTES", range(most_bytes))
        graph = graph_of(("T", 300), lambda g, x: g.matmul(x, weights))
        return Program(build(pipeline.pulsed(graph, 1, None), select(width=width)))

    weights, x = noise(300, 350), noise(20, 300)
    weights[7], x[:, 7] = weights[7] / 1e4, x[:, 7] * 1e4  # a large input has small weights
    wide, narrow = compiled(weights, 0), compiled(weights, 1 << 20)
    assert len(narrow.artifact.weights) < 0.8 * len(wide.artifact.weights)
    for signal in (x, x * np.float32(1e30), x * np.float32(1e-15)):
        wide_snr, narrow_snr = (
            decibels(streamed(each, [signal])[0].astype(float), signal.astype(float) @ weights)
            for each in (wide, narrow)
        )
        assert narrow_snr > wide_snr - 3
    weights[np.arange(350) % 300, np.arange(350)] = (
        1000  # one weight rules each sum, and the others would suffer
    )
    assert len(compiled(weights, 1 << 20).artifact.weights) >= weights.nbytes


def test_24_bits_leave_copies_exact(monkeypatch):
    monkeypatch.setattr(costs, "INT24_MODEL_BYTES", range(1 << 20))
    weights, x = noise(300, 350), noise(20, 300, seed=1)
    weights[:, :8] = np.eye(300, 8)
    graph = graph_of(("T", 300), lambda g, x: g.matmul(x, weights))
    (actual,) = streamed(Program(build(pipeline.pulsed(graph, 1, None), select())), [x])
    np.testing.assert_array_equal(actual[:, :8], x[:, :8])


@pytest.mark.parametrize("taps", [1, 3])
def test_24_bits_keep_a_floor(taps, monkeypatch):
    monkeypatch.setattr(costs, "INT24_MODEL_BYTES", range(1 << 20))
    weights, x = np.abs(noise(350, 300 // taps, taps)), np.zeros((1, 300 // taps, 6), "f")
    graph = graph_of((*x.shape[:2], "T"), lambda g, x: g.map("log", g.conv(g.map("max", x, 1e-30), weights)))
    program = Program(build(pipeline.pulsed(graph, 1, None), select()))
    assert_close(streamed(program, [x]), graph.run(x))


def test_one_wide_weight_keeps_them_all_wide():
    weights = np.rint(noise(131, 250) * 30)
    weights[-1, -1] = 0.1
    program = pulsejit.compile(graph_of(("T", 131), lambda g, x: g.matmul(x, weights)))
    assert len(program.artifact.weights) >= weights.nbytes


@pytest.mark.parametrize("machine", OTHERS, ids=str)
def test_narrow_weights_on_other_processors(machine, tmp_path):
    graph, x = pulsejit.Graph(), noise(5, 70)
    source = graph.input("x", ("T", 70))
    for name, (_, narrow) in NARROWINGS.items():
        graph.output(name, graph.matmul(source, narrow(noise(70, 75))))
    assert_close(hosted(pulsejit.compile(graph, **machine), [x], tmp_path), graph.run(x))


def whole_products(seed, low, high):
    def quantised(x):
        return x.graph.clip(x.graph.map("round", x * (high - low) / 3), low, high)

    return random_products(seed, quantised, NARROWINGS["int8"][1])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("width", "low", "high"), [(4, -128, 127), (8, 0, 255), (16, -3, 252), (16, -400, 400)]
)
def test_whole_numbers_multiply_exactly(width, low, high, seed):
    graph, pulse, x = whole_products(1000 * seed + width, low, high)
    for actual, expected in zip(streamed(pulsejit.compile(graph, pulse, width=width), [x]), graph.run(x)):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("machine", OTHERS, ids=str)
def test_whole_numbers_on_other_processors(machine, tmp_path):
    graph, pulse, x = whole_products(4, -3, 252)
    for actual, expected in zip(
        hosted(pulsejit.compile(graph, pulse, **machine), [x], tmp_path), graph.run(x)
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("machine", "function"),
    [
        ({"target": "x86_64-linux-gnu", "cpu": "znver4"}, "dot_uint8"),
        ({"target": "x86_64-linux-gnu"}, "dot_int16"),
        ({"target": "aarch64-linux-gnu", "cpu": "cortex-a76"}, "dot_int8"),
    ],
)
def test_whole_numbers_take_the_processors_dot_product(machine, function):
    graph, pulse, _ = whole_products(4, -3, 252)
    assert function in stages.listing(graph, "plan", select(**machine), 4 * pulse)
