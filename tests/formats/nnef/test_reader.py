"""NNEF text as other tools write it: against tract where it has the op, else against NumPy."""

import re

import numpy as np
import pytest
from helpers.nnef_graphs import graph_of, lookahead, noise, recurrence
from helpers.nnef_texts import (
    AS_IN_TRACT,
    CELL,
    LENGTH,
    TRACT,
    X,
    model,
)
from helpers.support import assert_law, streamed
from helpers.tract_support import cut_into_pulses, needs_tract, real_frames, stepped, tract_convert, tract_run

import pulsejit
from pulsejit.formats import nnef


@needs_tract
@pytest.mark.parametrize(
    "body", AS_IN_TRACT, ids=lambda body: re.sub(r"\W+", "_", body.split("y = ")[-1])[:40]
)
def test_operations_mean_what_they_do_in_tract(tmp_path, body):
    folder = model(tmp_path, body, TRACT + CELL)
    assert_law(nnef.read(folder).run(X), tract_run(folder, [X]))


PADDED = np.pad(X, [(0, 0), (0, 0), (1, 1)], "edge")
BY_THE_SPECIFICATION = {
    "max_pool(x - 9.0, size = [1, 1, 2], padding = [(0, 0), (0, 0), (1, 0)])": np.dstack(
        [0 * X[..., 0], np.maximum(X[..., 1:], X[..., :-1]) - 9]
    ),
    "box(x, size = [1, 2, 1], stride = [1, 2, 1])": X[:, ::2] + X[:, 1::2],
    "box(x, size = [1, 1, 3], border = 'replicate')": PADDED[..., :-2] + X + PADDED[..., 2:],
    "debox(x, size = [1, 1, 2], stride = [1, 1, 2], normalize = true)": X.repeat(2, 2) / 2,
    "deconv(x, w(4, 4, 1))": np.einsum("bit,io->bot", X, noise(4, 4, 1)[..., 0] / 2),
    "round(floor(x) + 0.5)": np.floor(X) + 1,
    "slice(x, axes = [1, 2], begin = [-3, 2], end = [99, -1])": X[:, -3:, 2:-1],
    "slice(x, axes = [2], begin = [-2], end = [3], stride = [-2])": X[..., -2:3:-2],
    "[a, b] = split(x, axis = 1, ratios = [1, 3]); y = add_n([a, b, b]);": X[:, :1] + 2 * X[:, 1:],
    "-x ^ 2.0 + 1.0 - -x * 3.0 / 2.0": -(X**2) + 1 + X * 1.5,
    "select(x > 0.0 && !(x > 1.0) || false, x, constant(shape = [1, 1], value = [7.0]))": np.where(
        (X > 0) & (X <= 1), X, 7
    ),
    "tract_transformers_diag_gather(x, offset = 3, out_len = 5)": np.stack(
        [X[:, row, 3 - row : 8 - row] for row in range(4)], 1
    ),
    "x <= 0.5 == (x != x)": X > 0.5,
    "slice(x, axes = [2], begin = [2], end = [0])": X[..., 2:],
    "all_reduce(x > -1.0, axes = [1])": (X > -1).all(1, keepdims=True),
    "x * scaled(x, gains = [1.0] * 2 + [4.0, 8.0][:1])": X * X * 5,
    "scaled(x, twice = length_of(shape_of(x)) == 3)": X * 4,
    "x * 2.0 ^ 3.0 ^ 2.0": X * 64,
    "x * scalar(length_of([1] * 2 ^ 2))": X * 4,
    "x * scalar(length_of('abc'[1:] * 2 + string(10) + string(true)))": X * 10,
    "x * scalar('1.5') * scalar(integer('3') + integer(logical('')) + integer(-0.5))": X * 3,
    "x if (1, 2) in [(0, 0), (1, 2)] else -x": X,
    "x if 1 + 2 in [1, 2] else -x": -X,
    "x if [1, 2] == [1, 2, 3] || (1, 'a') != (1, 'a') else -x": -X,
    "a, b = x, x * 2.0; y = a - b;": -X,
    "gather(x, filled<integer>(value = 3), axis = 1)": X[:, [3, 3]],
    "x * (filled(value = 1) / filled(value = 2))[0]": X / 2,
    "cast<scalar>(cast<integer>(x * 3.0))": np.floor(X * 3),
    "gelu(x)": X / (1 + np.exp(-1.702 * X)),
    "selu(x, lambda = 2.0)": 2 * np.where(X < 0, 1.67326319 * np.expm1(X), X),
    "x + add_n([])": X,
    "tract_core_resize(x, sizes = [1, 4, 2 * T], coord_transformer = 'asymmetric')": X.repeat(2, 2),
    "concat([x, slice(x, axes = [2], begin = [0], end = [0], stride = [2])], axis = 2)": X,
    "pad(x, padding = [(0, 0), (2, -1), (1, 3)], border = 'reflect-even')": np.pad(
        X, [(0, 0), (2, 0), (1, 3)], "symmetric"
    )[:, :-1],
    "multilinear_upsample(x, factor = [2], border = 'constant')": np.apply_along_axis(
        lambda row: np.interp(np.arange(24) / 2 - 0.25, np.arange(-1, 13), np.pad(row, 1)), 2, X
    ),
    "nearest_downsample(x, factor = [3]) + area_downsample(x, factor = [3])": X[..., ::3]
    + X.reshape(1, 4, 4, 3).mean(3),
    "deconv(x, w(4, 1, 1), groups = 0, output_shape = [1, 2, T])": (X * noise(4, 1, 1)[..., 0] / 2)
    .reshape(1, 2, 2, 12)
    .sum(2),
    "separable_deconv(x, w(3, 1, 1), w(4, 3, 1))": np.einsum(
        "bit,io,o->bot", X, noise(4, 3, 1)[..., 0] / 2, noise(3, 1, 1).ravel() / 2
    ),
}
SCALED = """fragment scaled<? = scalar>(input: tensor<?>, gains: scalar[] = [1.0, 2.0],
    twice: logical = false) -> (output: tensor<?>) {  # a comment; with "quotes"
    total = add_n([for gain in gains, i in range_of(gains) if i > 0 yield input * gain]);
    output = total * scalar(2) if twice else total;
}
fragment filled<? = scalar>(value: ?) -> (output: tensor<?>) {
    output = constant<?>(shape = [2], value = [value]);
}"""


@pytest.mark.parametrize("body", BY_THE_SPECIFICATION)
def test_without_a_tract_extension_the_specification_holds(tmp_path, body):
    head = f"extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;\n{SCALED}"
    assert_law(nnef.read(model(tmp_path, body, head)).run(X), [BY_THE_SPECIFICATION[body]])


def test_a_gru_cell_is_the_epilogue_of_its_own_product(tmp_path):
    cell = "tract_core_gru_cell(w(2, 9), w(9, 3), w(9), w(2, 3), hidden = 3)"
    gates, weights, bias, state = (noise(*shape) / 2 for shape in [(2, 9), (9, 3), (9,), (2, 3)])
    (xz, xr, xn), (hz, hr, hn) = np.split(gates, 3, 1), np.split(state @ weights.T + bias, 3, 1)
    update, reset = 1 / (1 + np.exp(-xz - hz)), 1 / (1 + np.exp(-xr - hr))
    expected = (1 - update) * np.tanh(xn + reset * hn) + update * state
    assert_law(nnef.read(model(tmp_path, cell)).run(X), [expected])


def test_clamps_around_an_index_do_not_stop_a_stream(tmp_path):
    head = """fragment within(i: integer, n: integer) -> (j: integer)
        { j = tract_core_cast(min(max(0, select(i >= 0, 0, n) + i), n), to = 'tdim'); }"""
    body = f"{LENGTH} y = slice(x, axes = [2], begin = [within(2, n)], end = [within(n - 3, n)]);"
    program = pulsejit.compile(model(tmp_path, body, TRACT + head))
    assert_law(streamed(program, [X]), [X[..., 2:-3]])


@pytest.mark.parametrize(
    "body",
    [
        "c = conv(x, w(1, 4, 3), padding = [(2, 1)], stride = [2]);"
        " y = c + tract_core_broadcast(0.5, shape = [1, 1, T / 2 + 1]);",
        "c = conv(x, w(1, 4, 2), padding = [(0, 0)], stride = [2]);"
        " p = tract_core_range(0, tract_core_shape_of(c)[2], step = 1);"
        " y = c + tract_core_cast(unsqueeze(p, axes = [0, 1]), to = 'f32');",
        "concat([slice(pad(x, padding = [(0, 0), (0, 0), (1, 0)]), [2], [0], [T]), x], axis = 1)",
        "tract_core_cast(tract_core_cast(x * 30000.0, to = 'i16'), to = 'f32')",
    ],
    ids=["formula", "positions", "previous", "saturation"],
)
@needs_tract
def test_graphs_written_by_hand_for_tract_stream(tmp_path, body):
    assert_law(streamed(pulsejit.compile(model(tmp_path, body)), [X]), tract_run(tmp_path, [X]))


def test_a_running_sum_that_starts_from_a_zeroed_frame_streams(tmp_path):
    head = "fragment plus(frame: tensor<scalar>, old: tensor<scalar>) -> (new: tensor<scalar>)"
    body = """first = slice(x, axes = [2], begin = [0], end = [1]);
        y = tract_core_scan(body = 'plus', scan = [('frame', x, 2, 1)], full = [],
            state = [('old', first - first, 'new')], output = [('new', 'full', 2, 1)]);"""
    program = pulsejit.compile(model(tmp_path, body, TRACT + head + "{ new = old + frame; }"))
    assert_law(streamed(program, [X]), [X.cumsum(2)])


def test_options_apply_and_inputs_keep_the_declared_order(tmp_path):
    text = """version 1.0; graph g(b, i"a.1") -> (y) { i"a.1" = external(shape = [B, T]);
        b = external<integer>(shape = [1]); middle = i"a.1" * 2.0; y = middle + b; }"""
    (tmp_path / "graph.nnef").write_text(text)
    assert [(name, wire.dtype) for name, wire in nnef.read(tmp_path).inputs.items()] == [
        ("b", "i8"),
        ("a.1", "f4"),
    ]
    graph = pulsejit.load(tmp_path, dims={"B": 4}, constants={"b": 1}, outputs=["middle"])
    assert_law(graph.run(X[0]), [2 * X[0]])


def behind_a_delay(graph, x):
    x = lookahead(graph, graph.pad(graph.conv(x, noise(4, 4, 3)), 2, 1, 2, "edge"))
    return [graph.cumsum(x, 2), recurrence(graph, x)[0], graph.pool("max", x, [3], strides=2, pads=[(1, 1)])]


@needs_tract
def test_a_model_that_tract_pulsed_steps_as_it_does_there(tmp_path):
    source, path, x = tmp_path / "whole", tmp_path / "pulsed.nnef.tar", noise(1, 4, 40)
    graph_of(behind_a_delay).save(source)
    tract_convert(source, path, [], pulse=4)
    program = pulsejit.compile(path)
    assert all(port.delay for port in program.outputs)
    steps = cut_into_pulses(program, [x])
    expected = real_frames(program, tract_convert(source, path, steps, pulse=4))
    assert_law(real_frames(program, stepped(program, steps)), expected)
    stream, whole = program.stream(), graph_of(behind_a_delay).run(x)
    assert_law(stream.push(x), [y[..., : early.shape[2]] for y, early in zip(whole, expected)])
    with pytest.raises(pulsejit.Error, match="length"):
        stream.flush()


def test_a_pulse_mask(tmp_path):
    head = """extension tract_registry pulse; extension tract_pulse_streaming_symbol;
        fragment tract_core_properties() -> (properties: (string, tensor<scalar>)[])
        { properties = [("pulse.delay", [1]), ("pulse.input_axes", [2]), ("pulse.output_axes", [2])]; }"""
    body = "tract_pulse_mask(tract_pulse_delay(x, 2, 1, 0), axis = 2, begin = 3, end = S + 1, value = 7.0)"
    program = pulsejit.compile(model(tmp_path, body, head, "x = external(shape = [1, 4, 2]);"))
    assert program.outputs[0].delay == 1
    assert_law(program.stream().push(X), [np.where(np.arange(11) < 2, 7, X[..., :11])])
