"""Silence, constant frames, and values at the ends of each type's range."""

import math

import numpy as np
import onnx
import pytest
from helpers.models import graph_of, noise
from helpers.onnx_support import model_of
from helpers.support import onnx_session, streamed

import pulsejit
from pulsejit import Graph
from pulsejit.compiler.pipeline import optimize
from pulsejit.formats import functions

LOG_MEL_OF_SILENCE = math.log(1e-10)


def both_ways(model, *arrays, pulse=2):
    """The outputs of the stream, and those of `graph.run`."""
    graph = model if isinstance(model, Graph) else pulsejit.load(model)
    return streamed(pulsejit.compile(graph, pulse), arrays), graph.run(*arrays)


def written_out(g, x, mean, epsilon):
    centred = x - mean
    return centred / g.map("sqrt", g.reduce("mean", centred * centred, [1]) + epsilon)


def as_keras_writes_it(g, x, epsilon):
    mean = g.reduce("mean", x, [1])
    gain = 1 / g.map("sqrt", g.reduce("mean", (x - mean) ** 2, [1]) + epsilon)
    return x * gain + (0.0 - mean * gain)


def by_the_mean_square(g, x, epsilon):
    mean = g.reduce("mean", x, [1])
    return (x - mean) / g.map("sqrt", g.reduce("mean", x * x, [1]) - mean * mean + epsilon)


NORMS = {
    "named": lambda g, x, e: g.normalize(x, [1], e),
    "mean": lambda g, x, e: written_out(g, x, g.reduce("mean", x, [1]), e),
    "sum": lambda g, x, e: written_out(g, x, g.unsqueeze(g.reduce("sum", x, [1], False), 1) / x.shape[1], e),
    "inverse": lambda g, x, e: written_out(g, x, (1 / x.shape[1]) * g.reduce("sum", x, [1]), e),
    "keras": as_keras_writes_it,
    "mean square": by_the_mean_square,
}


@pytest.mark.parametrize(
    ("width", "epsilon", "dtype"), [(3, 1e-5, "f"), (40, 1e-12, "f"), (257, 1e-42, "f"), (41, 1e-40, "d")]
)
def test_the_norm_of_a_constant_frame_is_zero(width, epsilon, dtype):
    g = Graph()
    x = g.input("x", ("T", width), dtype)
    for name, norm in NORMS.items():
        g.output(name, norm(g, x, epsilon))
    levels = np.array([LOG_MEL_OF_SILENCE, 0, 0.1, 1234.567], dtype)
    frames = np.r_[np.repeat(levels[:, None], width, 1), noise(3, width)]
    varying = frames[4:].astype(float)
    expected = (varying - varying.mean(1)[:, None]) / np.sqrt(varying.var(1)[:, None] + epsilon)
    for outputs in both_ways(g, frames):
        for name, y in zip(NORMS, outputs, strict=True):
            assert not y[:4].any(), name
            np.testing.assert_allclose(y[4:], expected, atol=1e-5, err_msg=name)


def test_onnx_norms_of_constant_frames_are_zero_even_with_no_epsilon(tmp_path):
    body = """a = LayerNormalization<epsilon = 0.0, axis = 1>(x, one)
              b = InstanceNormalization<epsilon = 1e-20>(x, ones, zeros)
              c = GroupNormalization<epsilon = 1e-20, num_groups = 2>(x, ones, zeros)
              d = MeanVarianceNormalization<axes = [1, 2]>(x)"""
    model = model_of(body, "float[T,6,7] x", "a, b, c, d", 21, one=[1.0], ones=np.ones(6), zeros=np.zeros(6))
    pulsejit.load(model).save(tmp_path / "norms.nnef")
    for source in (model, tmp_path / "norms.nnef"):
        for outputs in both_ways(source, np.full((3, 6, 7), LOG_MEL_OF_SILENCE, "f")):
            assert not np.any(outputs)


def test_a_norm_in_a_recurrence_or_along_time_is_zero_too():
    def recurrence(g, x):
        def body(inner, total, frame):
            return [total + inner.normalize(frame, [0], 1e-12)] * 2

        return g.loop(body, [g.full([40], 0)], [x])[1]

    x = np.full((37, 40), LOG_MEL_OF_SILENCE, "f")
    assert not np.any(both_ways(graph_of(("T", 40), recurrence), x))
    assert not np.any(graph_of(("T", 40), lambda g, x: g.normalize(x, [0], 1e-12)).run(x))


def floored_outputs(g, x, floor):
    size = g.map("abs", x)
    floored = g.map("max", size, floor)
    yield g.map("log", floored)
    yield g.map("log", g.clip(size, floor, 1e30))
    yield g.map("log", size + floor)
    yield g.map("log", g.where(size < floor, floor, size))
    yield g.map("log", g.reduce("sum", floored * 2, [1]))
    yield g.map("log", g.matmul(floored, g.const(np.ones((2, 2)), x.dtype)))
    yield floored**0.01
    yield g.map("sqrt", x * x + floor) / math.sqrt(floor) / (size * floor**-0.5 + 1)
    yield x / floored
    yield (size + floor) / floored
    yield g.map("log", g.cast(floored, "float64"))
    yield g.cast(floored > 0, x.dtype)


@pytest.mark.parametrize(("floor", "dtype"), [(1e-38, "f"), (2.0**-149, "f"), (1e-300, "d"), (5e-324, "d")])
def test_a_tiny_floor_is_still_a_floor(floor, dtype):
    g = Graph()
    for index, y in enumerate(floored_outputs(g, g.input("x", ("T", 2), dtype), floor)):
        g.output(f"y{index}", y)
    actual, expected = both_ways(g, np.array([[0, 0], [0, 1], [-3, 0.01], [0, 0]], dtype))
    for name, got, wanted in zip(g.outputs, actual, expected, strict=True):
        assert np.isfinite(wanted).all()
        np.testing.assert_allclose(got, wanted, 1e-5, err_msg=name)


def test_a_floor_holds_when_arithmetic_makes_it_denormal_or_it_waits_in_a_history():
    def build(g, x):
        floored = g.map("max", x, 1e-20)
        return g.map("log", g.pool("sum", floored * floored, [3]))

    (y,), _ = both_ways(graph_of((1, 1, "T"), build), np.zeros((1, 1, 8), "f"))
    np.testing.assert_allclose(y, np.full((1, 1, 6), math.log(3e-40)), 1e-6)


def _smoothed(g, x, then):
    return g.loop(lambda body, state, frame: [then(body, state + frame)] * 2, [g.const(0.0)], [x])[1]


def _floor_into_a_loop(g, x, floor):
    def step(body, count, frame):
        return count + 1, body.map("log", frame * count)

    return g.loop(step, [g.const(1.0)], [g.map("max", x, floor)])[1]


ACROSS_A_LOOP = {
    "into a loop": (_floor_into_a_loop, np.arange(1, 7)),
    "out of a loop": (lambda g, x, f: g.map("log", _smoothed(g, x, lambda b, s: b.map("max", s, f))), 1),
    "through a running sum": (lambda g, x, f: g.map("log", g.cumsum(g.map("max", x, f), 0)), np.arange(1, 7)),
    "through a sum over time": (lambda g, x, f: g.map("log", g.reduce("sum", g.map("max", x, f), [0])), 6),
}


@pytest.mark.parametrize("name", ACROSS_A_LOOP)
def test_a_floor_holds_across_a_loop(name):
    (build, multiple), floor = ACROSS_A_LOOP[name], 2.0**-140
    for (y,) in both_ways(graph_of(("T",), lambda g, x: build(g, x, floor)), np.zeros(6, "f")):
        np.testing.assert_allclose(y, np.log(multiple * floor), 1e-6)


def cumulative_norm(g, x, spelling, epsilon):
    """Of `[channels, T]`, as Conv-TasNet and its followers write it."""
    frames = g.cast(g.range(1, x.shape[1]), "f")
    count = frames if spelling in ("means", "per channel") else frames * x.shape[0]

    def running_sum(y):
        if spelling != "per channel":
            y = g.reduce("mean" if spelling == "means" else "sum", y, [0])
        return g.cumsum(y, 1)

    total = running_sum(x)
    mean = total / count
    if spelling == "expanded":
        variance = (running_sum(x * x) - 2 * mean * total) / count + mean * mean
    elif spelling == "centred":
        variance = running_sum((x - mean) ** 2) / count
    else:
        variance = running_sum(x**2) / count - mean**2
    return (x - mean) / g.map("sqrt", variance + epsilon)


@pytest.mark.parametrize("spelling", ["plain", "expanded", "centred", "means", "per channel"])
def test_a_cumulative_norm_of_a_constant_is_zero(spelling):
    graph = graph_of((40, "T"), lambda g, x: cumulative_norm(g, x, spelling, 1e-12))
    program = pulsejit.compile(graph, 4)
    for level in (LOG_MEL_OF_SILENCE, 0.3):
        x = np.full((40, 3000), level, "f")
        np.testing.assert_array_equal([streamed(program, [x])[0], graph.run(x)[0]], 0)


def test_a_cumulative_norm_keeps_its_precision_beside_a_large_mean():
    x = noise(40, 50) + np.float32(1000)
    wide, count = x.astype("d"), 40 * np.arange(1, 51)
    mean = wide.sum(0).cumsum() / count
    expected = (wide - mean) / np.sqrt((wide**2).sum(0).cumsum() / count - mean**2 + 1e-8)
    for (y,) in both_ways(graph_of((40, "T"), lambda g, x: cumulative_norm(g, x, "plain", 1e-8)), x):
        np.testing.assert_allclose(y, expected, atol=1e-4)


def test_ordinary_floors_and_denormal_weights_stay_in_float32():
    def build(g, x):
        mixed = g.matmul(x, np.float32([[1, 1e-40], [1e-42, 1]])) + np.float32([1e-40, 1])
        return g.map("log", g.map("max", g.normalize(mixed, [1], 1e-12), np.finfo("f").smallest_normal))

    optimized = optimize(graph_of((4, 2), build))
    assert {wire.dtype.name for node in optimized.nodes for wire in node.outputs} == {"float32"}


def floats_between(low, high):
    return np.arange(*np.float32([low, high]).view("i"), dtype="i").view("f")


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("name", "start", "flat"), [("tanh", 6, 9), ("erf", 3, 4)])
def test_every_float32_near_a_limit_stays_within_it(name, start, flat, fused, monkeypatch, tmp_path):
    if not fused:  # as on a processor that has no fused multiply-add: a difference never fuses
        monkeypatch.setenv("PULSEJIT_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr("pulsejit.codegen.arithmetic.Arithmetic.fma", lambda m, a, b, c: a * b - -c)
    x = floats_between(start, flat + 0.01)
    stream = pulsejit.compile(graph_of(["T"], lambda g, x: g.map(name, x)), 4096).stream()
    for sign in (1, -1):
        (y,) = stream.push(sign * x[: len(x) // 4096 * 4096])
        assert (sign * y).max() == 1
        assert (sign * y[x[: len(y)] >= flat] == 1).all()


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_activations_reach_their_limits(dtype):
    g = Graph()
    x = g.input("x", ["T"], dtype)
    for name in ("tanh", "erf", "sigmoid"):
        g.output(name, g.map(name, x))
    g.output("gelu", functions.gelu(x))
    g.output("tanh_gelu", functions.tanh_gelu(x))
    gates = g.loop(
        lambda inner, h, frame: [inner.map("sigmoid", frame + h) * (h + 2)] * 2, [g.full([], 0, dtype)], [x]
    )
    g.output("gate", gates[1])
    x = np.array([-3e38, -1e10, -800, 800, 1e10, 3e38], dtype)
    (tanh, erf, sigmoid, gelu, tanh_gelu, gate), _ = both_ways(g, x)
    assert tanh.tolist() == erf.tolist() == [-1, -1, -1, 1, 1, 1]
    assert sigmoid.tolist() == [0, 0, 0, 1, 1, 1]
    assert gelu.tolist() == tanh_gelu.tolist() == np.maximum(x, 0).tolist()
    assert gate.tolist() == [0, 0, 0, 2, 4, 6]


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_unsigned_integers_wrap(bits, tmp_path):
    body = """m = Mul(x, a) sum = Add(m, a) difference = Sub(a, x) quotient = Div(x, a) rest = Mod(x, a)
              inverse = BitwiseNot(x) above = Greater(x, a) most = Max(x, a) signed = Cast<to = 3>(x)
              real = Cast<to = 11>(m) left = BitShift<direction = "LEFT">(x, n)
              right = BitShift<direction = "RIGHT">(x, n)"""
    modulus, a, dtype = 2**bits, 40503, f"uint{bits}"
    xs = [0, 1, 5000, modulus // 2, modulus - 7, modulus - 1]
    expected = {
        "sum": [(x * a + a) % modulus for x in xs],
        "difference": [(a - x) % modulus for x in xs],
        "quotient": [x // a for x in xs],
        "rest": [x % a for x in xs],
        "inverse": [modulus - 1 - x for x in xs],
        "above": [x > a for x in xs],
        "most": [max(x, a) for x in xs],
        "signed": [(x + 128) % 256 - 128 for x in xs],
        "real": [float(x * a % modulus) for x in xs],
        "left": [(x << 5) % modulus for x in xs],
        "right": [x >> 5 for x in xs],
    }
    model = model_of(body, f"{dtype}[T] x", ", ".join(expected), a=np.array(a, dtype), n=np.array(5, dtype))
    x = np.array(xs, dtype)
    pulsejit.load(model).save(tmp_path / "saved.nnef")
    pulsejit.compile(model, len(x)).export(tmp_path / "exported.onnx")
    session = onnx_session(tmp_path / "exported.onnx")
    feeds = {
        port.name: np.zeros(
            port.shape, onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        )
        for port, declared in zip(session.get_inputs(), onnx.load(tmp_path / "exported.onnx").graph.input)
    }
    exported = session.run(list(expected), feeds | {"x": x})
    for outputs in (*both_ways(model, x), pulsejit.load(tmp_path / "saved.nnef").run(x), exported):
        assert {name: y.tolist() for name, y in zip(expected, outputs, strict=True)} == expected


def test_unsigned_positions_and_lengths_wrap():
    body = """n = Size(x) r = Range(start, n, step) u = Cast<to = 12>(r) m = Mul(u, a) f = Cast<to = 1>(m)
              y = Add(x, f) v = Cast<to = 12>(n) w = Mul(v, a) z = Cast<to = 1>(w)"""
    model = model_of(body, "float[T] x", "y, z", start=0, step=1, a=np.uint32(2654435761))
    x = np.zeros(9, "f")
    for outputs in both_ways(model, x):
        for actual, expected in zip(outputs, onnx_session(model).run(None, {"x": x}), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_floats_outside_an_integer_type_cast_alike_in_a_stream_and_in_numpy():
    g = Graph()
    x = g.input("x", ["T"])
    for dtype in ("uint8", "int8", "uint16", "int32", "uint32", "int64", "uint64"):
        g.output(dtype, g.cast(x, dtype))
    actual, expected = both_ways(g, np.float32([-1.5, 300, 70000, -3e9, 1e19, 1e30, -np.inf, np.nan]))
    assert actual[0][:2].tolist() == [255, 44]
    assert [y.tolist() for y in actual] == [y.tolist() for y in expected]


def test_an_operand_that_an_integer_wire_cannot_hold_is_refused():
    g = Graph()
    x = g.input("x", ["T"], "uint8")
    for wrong in (
        lambda: g.map("max", x, 0.5),
        lambda: g.where(x > 1, x, -np.inf),
        lambda: g.clip(x, 0, 2.5),
    ):
        with pytest.raises(pulsejit.Error, match="would round"):
            wrong()
    with pytest.raises(pulsejit.Error, match="cannot hold the operand 300"):
        g.map("less", x, 300)
    g.output("y", g.map("min", x, 200.0) + -1)
    assert g.run([0, 255])[0].tolist() == [255, 199]


@pytest.mark.parametrize("bounds", ["zero", ", zero"])
def test_a_one_sided_clip_bounds_infinities_that_come_from_positions(bounds):
    body = f"""n = Size(x) r = Range(start, n, step) p = Cast<to = 1>(r) l = Log(p) i = Neg(l)
               both = Concat<axis = 0>(l, i) y = Clip(both, {bounds})"""
    model = model_of(body, "float[T] x", zero=0.0, start=0, step=1)
    x = np.zeros(3, "f")
    np.testing.assert_allclose(pulsejit.load(model).run(x), onnx_session(model).run(None, {"x": x}), 1e-6)
