"""Every native recipe against its NumPy reference, special values included."""

import itertools

import numpy as np
import onnxruntime
import pytest

import pulsejit
from pulsejit import Graph
from pulsejit.graph.op import DTYPES
from pulsejit.graph.pointwise import FUNCTIONS, Function

FLOATS = [
    0.0,
    -0.0,
    1,
    -1,
    2,
    -2,
    0.5,
    -0.5,
    2.5,
    3,
    -3,
    1e-4,
    -1e-4,
    1e-30,
    0.3,
    7.7,
    -9.3,
    20,
    -20,
    80,
    -80,
]
SPECIAL = [np.inf, -np.inf, np.nan]


def compiled(graph, *arrays):
    return pulsejit.compile(graph, state={}).stream().step(*arrays)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int32", "int8", "uint8", "uint64", "bool"])
def test_functions_match_numpy(dtype):
    kind = np.dtype(dtype).kind
    values = np.array(FLOATS + SPECIAL if kind == "f" else [0, 1, 2, 3, 7, 100, -1, -2, -7]).astype(dtype)
    pairs = np.array(list(itertools.product(values, repeat=2)), dtype)
    g = Graph()
    a, b = (g.input(name, [len(pairs)], dtype) for name in "ab")
    for name, function in FUNCTIONS.items():
        if kind in function.kinds:
            g.output(name, g.map(name, *(g.cast(a, bool), a, b)[-function.arity :]))
    for name, actual, expected in zip(g.outputs, compiled(g, *pairs.T), g.run(*pairs.T)):
        defined = np.ones(len(pairs), bool)
        if name in ("mod", "fmod", "floordiv", "div") and kind != "f":
            defined = pairs[:, 1] != 0
        elif name in ("pow", "mod", "fmod", "floordiv") and kind == "f":
            defined = np.isfinite(pairs).all(1) & (abs(pairs) > 0.1).all(1) & ~(abs(expected) > 1e37)
            defined &= ~((abs(expected) < 1e-37) & (name == "pow"))
            defined &= (name == "pow") | ~np.isin(pairs[:, 1], values[[14, 15, 16]])
        tolerance = 2e-5 if name == "pow" else 2e-6
        tolerance *= 1e-8 if dtype == "float64" and not name.startswith("single_") else 1
        np.testing.assert_allclose(actual[defined], expected[defined], tolerance, 1e-37, err_msg=name)


SERIES = ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos", "atan"]


def exported(graph, folder, *arrays):
    """The outputs of the graph's export to ONNX, in onnxruntime."""
    pulsejit.compile(graph, state={}).export(folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    clocks = {port.name: np.zeros(port.shape, np.int64) for port in session.get_inputs()}
    return session.run(list(graph.outputs), clocks | dict(zip(graph.inputs, arrays)))


def series_on(x):
    """A graph of every series, and NumPy's results in float64."""
    g = Graph()
    wire = g.input("x", x.shape, x.dtype)
    for name in SERIES:
        g.output(name, g.map(name, wire))
    with np.errstate(all="ignore"):
        return g, [FUNCTIONS[name].reference(x.astype(float)) for name in SERIES]


def spread(least, greatest):
    sizes = np.r_[np.geomspace(least, greatest, 4000), np.linspace(0, min(greatest, 709.7), 4000)]
    return np.r_[np.linspace(-30, 30, 20001), sizes, -sizes]


def test_series_are_accurate_in_float32():
    x = spread(1e-20, 80).astype("f")
    g, expected = series_on(x)
    for name, actual, wanted in zip(SERIES, compiled(g, x), expected):
        np.testing.assert_allclose(actual, wanted, rtol=6e-7, err_msg=name)


def test_series_have_the_range_and_precision_of_float64(tmp_path):
    x = spread(1e-300, 1e300)
    g, expected = series_on(x)
    for name, native, portable, wanted in zip(SERIES, compiled(g, x), exported(g, tmp_path, x), expected):
        is_angle = name in ("sin", "cos")
        resolved = abs(x) < 1e8 if is_angle else slice(None)
        np.testing.assert_allclose(native[resolved], wanted[resolved], 2e-15, 1e-307, err_msg=name)
        np.testing.assert_allclose(portable[resolved], wanted[resolved], 1e-13, 1e-15, err_msg=name)
        assert not is_angle or abs(native).max() < 1 + 1e-15


def test_powers_and_remainders_have_the_precision_of_float64():
    rng = np.random.default_rng(0)
    a = np.r_[np.exp(rng.uniform(-30, 30, 2000)), 2, 10, -3, 10, 1]
    b = np.r_[rng.uniform(-20, 20, 2000), 3, 12, 5, 300, 0.1]
    g = Graph()
    wires = [g.input(name, a.shape, "float64") for name in "ab"]
    for name in ("pow", "fmod"):
        g.output(name, g.map(name, *wires))
    power, remainder = compiled(g, a, b)
    np.testing.assert_allclose(power, a**b, 5e-15)
    assert power[-5:-2].tolist() == [8, 1e12, -243]
    np.testing.assert_array_equal(remainder, np.fmod(a, b))


def test_integer_powers_are_exact():
    pairs = [(3, 39), (2, 62), (-7, 3), (0, 0), (0, 64), (1, -5), (-1, -3), (-1, 1000), (2, -1), (-3, -2)]
    g = Graph()
    g.output("y", g.map("pow", *(g.input(name, [len(pairs)], "int64") for name in "ab")))
    for (actual,) in (compiled(g, *np.array(pairs).T), g.run(*np.array(pairs).T)):
        assert actual.tolist() == [int(a**b) for a, b in pairs]


def test_every_cast():
    g, values = Graph(), np.array([0, 1, 2.75, 100, 0.5])
    x = g.input("x", [5], "float64")
    for source, target in itertools.product(sorted(DTYPES, key=str), repeat=2):
        g.output(f"{source} to {target}", g.cast(g.cast(x, source), target))
    for actual, expected in zip(compiled(g, values), g.run(values)):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_new_function_needs_only_its_entry(monkeypatch, tmp_path):
    def recipe(m, x):
        mantissa, exponent = m.frexp(m.abs(x))
        return m.copysign(m.exp((m.log(mantissa) + exponent * np.log(2)) / 3), x)

    monkeypatch.setitem(FUNCTIONS, "cbrt", Function(1, "f", np.cbrt, None, recipe))
    g, x = Graph(), np.float32([-27, -0.3, 1e-9, 2, 5e8])
    g.output("y", g.map("cbrt", g.input("x", ["T"])))
    g.save(tmp_path / "cbrt.nnef.tgz")
    program = pulsejit.compile(tmp_path / "cbrt.nnef.tgz", len(x))
    program.export(tmp_path / "cbrt.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "cbrt.onnx")
    states = {port.name: np.zeros(port.shape, np.int64) for port in session.get_inputs()[1:]}
    for y, *_ in (g.run(x), program.stream().step(x), session.run(None, {"x": x, **states})):
        np.testing.assert_allclose(y, np.cbrt(x), rtol=2e-6)
